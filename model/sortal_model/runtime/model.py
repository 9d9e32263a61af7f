"""A loaded version: texts in, predictions out."""

import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs

from sortal_model.arrays import Flags, Floats, Ints, ranking
from sortal_model.errors import SortalError
from sortal_model.explain.evidence import Attribution, evidence_of, in_the_sent_text
from sortal_model.parsing.builtin import GRAPH_FILE, PACKAGED_WEIGHTS, QUICK_GRAPH_FILE, TABLE_FILE
from sortal_model.parsing.parses import Parser, Parses
from sortal_model.runtime.counters import new_counters, timed
from sortal_model.runtime.graphs import graphs_of
from sortal_model.runtime.parts import open_parts
from sortal_model.runtime.sentence_encoder import ENCODER_FOLDER, EncoderScorer
from sortal_model.scoring.blend import ENCODER, NETWORK
from sortal_model.scoring.novelty import Novelty
from sortal_model.scoring.out_of_domain import DomainCheck
from sortal_model.scoring.predictions import UNFAMILIAR, UNSURE, Predictions
from sortal_model.text.cleaning import before_signature, cleaned
from sortal_model.text.preparing import Refusal, prepared
from sortal_model.version.manifest import PARSER_FOLDER, Manifest, read_manifest


@dataclass(frozen=True)
class _Scored:
    """One part's work, on the texts that reached it."""

    part: str
    texts: Ints  # their places in the batch
    parses: Parses
    output: Floats  # [texts, labels]
    activations: list[Any] | None


@dataclass(frozen=True)
class _Reading:
    parses: Parses  # of every text, with arcs where some stage needed them
    logits: Floats
    stages: Ints  # [texts] the one that answered
    is_novel: Flags
    scored: list[_Scored]


class Model:
    def __init__(self, folder: Path) -> None:
        self.manifest = read_manifest(folder)
        self.counters = new_counters()
        self._parts, self._stages = open_parts(folder, self.manifest), self.manifest.stages
        self._domain, self._novelty = DomainCheck.load(folder), Novelty.load(folder / ENCODER_FOLDER)

    def predict(self, texts: Sequence[str], parser: Parser, explain: bool = False) -> Predictions:
        manifest = self.manifest
        readable = [prepared(text, manifest.cleaning, manifest.unicode_form) for text in texts]
        accepted = [text for text in readable if isinstance(text, str)]
        refusals = (
            {}
            if len(accepted) == len(texts)
            else {n: own for n, own in enumerate(readable) if isinstance(own, Refusal)}
        )
        if not accepted:
            return Predictions.refusing(manifest, refusals)
        reading = self._read(accepted, parser, explain)
        self.counters["passed_on"] += int(np.count_nonzero(reading.stages))
        self.counters["encoded"] += sum(len(each.texts) for each in reading.scored if each.part == ENCODER)
        swayed = self._swayed_by_signature(accepted, reading.logits, parser)
        with timed(self.counters, "score"):
            reasons = self._domain.reasons(reading.parses.words, manifest.languages, self.counters)
            reasons = np.max([reasons, reading.is_novel * UNFAMILIAR, swayed * UNSURE], axis=0)
            predictions = Predictions.of(manifest, reading.logits, reasons, reading.stages)
            if not explain:
                return replace(predictions, refusals=refusals) if refusals else predictions
            attribution = partial(self._attribution, reading)
            sent = (cleaned(text, manifest.cleaning) for n, text in enumerate(texts) if n not in refusals)
            evidence = [
                own if text == read else in_the_sent_text(own, text, manifest.unicode_form)
                for own, text, read in zip(
                    evidence_of(reading.parses, attribution(None)), sent, accepted, strict=True
                )
            ]
            return replace(
                predictions, refusals=refusals, evidence=evidence, attribution=(reading.parses, attribution)
            )

    def predict_by_every_stage(self, texts: Sequence[str], parser: Parser, explain: bool) -> Predictions:
        """It raises if any part is broken, even one that a cascade would not have asked."""
        for part in self._parts.keys() - self._stages[0].blend.weights:
            self._parts[part].score(self._graphs_for([part], texts, parser))
        return self.predict(texts, parser, explain)

    def _graphs_for(self, parts: Collection[str], texts: Sequence[str], parser: Parser) -> Parses:
        with timed(self.counters, "parse"):
            return graphs_of(texts, parser, self.manifest.recipe.plan if NETWORK in parts else None)

    def _read(self, texts: Sequence[str], parser: Parser, explain: bool) -> _Reading:
        logits, stages = np.empty((len(texts), len(self.manifest.labels))), np.zeros(len(texts), int)
        waiting, outputs, scored = np.arange(len(texts)), dict[str, Floats](), list[_Scored]()
        is_novel = np.zeros(len(texts), bool)
        for number, stage in enumerate(self._stages):
            added = [part for part in stage.blend.weights if part not in outputs]
            parses = self._graphs_for(
                added, [texts[n] for n in waiting.tolist()] if number else texts, parser
            )
            if scored and NETWORK in added:
                scored[0].parses.to_head[(stages == number)[scored[0].parses.words.text_of_word]] = (
                    parses.to_head
                )
            with timed(self.counters, "score"):
                for part in added:
                    activations: list[Any] | None = [] if explain else None
                    if self._novelty and isinstance(scorer := self._parts[part], EncoderScorer):
                        vectors = scorer.encoder.vectors(parses.words.texts)
                        outputs[part] = scorer.head.logits(vectors)
                        is_novel[waiting] = self._novelty.score(vectors) > 1
                    else:
                        outputs[part] = self._parts[part].score(parses, activations)
                    scored.append(_Scored(part, waiting, parses, outputs[part], activations))
                logits[waiting] = own_logits = stage.blend.logits(outputs)
                known = self._domain.known_share(parses.words) if stage.suspicion else np.zeros(0)
                if stage is self._stages[-1]:
                    is_novel[waiting] |= stage.is_suspect(own_logits, known)
                    break
                if not (unsure := stage.passes_on(outputs, own_logits, known)).any():
                    break
                waiting, outputs = waiting[unsure], {part: own[unsure] for part, own in outputs.items()}
                stages[waiting] += 1
        return _Reading(scored[0].parses, logits, stages, is_novel, scored)

    def _swayed_by_signature(self, texts: Sequence[str], logits: Floats, parser: Parser) -> Flags:
        """[texts] Those whose labels would be others without their signature."""
        swayed = np.zeros(len(texts), bool)
        unsigned = {
            n: own
            for n, text in enumerate(texts)
            if "\n--" in text and (own := before_signature(text)) != text
        }
        if unsigned:
            whole, part = logits[list(unsigned)], self._read(list(unsigned.values()), parser, False).logits
            differs = ((whole >= 0) != (part >= 0)).any(axis=1) & self.manifest.multi_label
            swayed[list(unsigned)] = differs | (whole.argmax(axis=1) != part.argmax(axis=1))
        return swayed

    def _attribution(self, reading: _Reading, label: int | None) -> Attribution:
        """For each text's best label, or else for this one."""
        words, signs = reading.parses.words, np.array([1.0] if self.manifest.multi_label else [1.0, -1.0])
        best = ranking(
            np.where(np.arange(len(self.manifest.labels)) == label, np.inf, reading.logits), len(signs)
        )
        total = None
        for each in reading.scored:
            labels = best[each.texts]
            output = np.take_along_axis(each.output, labels, axis=1)
            by_stage = [stage.blend.slopes(each.part, output) for stage in self._stages]
            slopes = np.choose(reading.stages[each.texts, None], by_stage) * signs
            own = self._parts[each.part].attribution(each.parses, each.activations or [], labels, slopes)
            if total is None:  # the first part read every text
                total = own
                continue
            places = np.isin(words.text_of_word, each.texts) if len(each.texts) < len(best) else slice(None)
            for whole, part in zip(vars(total).values(), vars(own).values(), strict=True):
                whole[places] += part
        assert total
        return total


def open_parser(folder: Path, manifest: Manifest, stanza_folder: Path | None = None) -> Parser:
    """The parser that a version was trained with. `stanza_folder` says where Stanza's files now are."""
    choice = manifest.parser
    weights = folder / PARSER_FOLDER if choice.name == "builtin" else stanza_folder or choice.folder
    parser = structs.replace(choice, folder=str(weights) if weights else None).open()
    # After a "+" comes the release of a library, which may change.
    if parser.identity.partition("+")[0] != manifest.parser_identity.partition("+")[0]:
        raise SortalError(
            f"this version was trained with the parser {manifest.parser_identity}, not "
            f"{parser.identity}; point --parser-dir at the same files, or train again"
        )
    return parser


def keep_parser(weights: Path | str | None, folder: Path) -> None:
    """Copy the built-in parser into a version, so that an upgrade cannot change its answers."""
    (folder / PARSER_FOLDER).mkdir()
    for name in (GRAPH_FILE, QUICK_GRAPH_FILE, TABLE_FILE, "NOTICE.md"):
        if (file := Path(weights or PACKAGED_WEIGHTS) / name).exists():
            shutil.copyfile(file, folder / PARSER_FOLDER / name)
