"""Runs the challenger and the versions that it must match, and gives the verdict."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import closing
from typing import NamedTuple

import numpy as np
import structlog
from msgspec.structs import replace

from sortal_model.arrays import Floats
from sortal_model.errors import SortalError
from sortal_model.runtime.sentence_encoder import ENCODER_FOLDER
from sortal_model.text.preparing import prepared
from sortal_model.version.manifest import main_measure
from sortal_model.version.reports import Verdict
from sortal_services.messages.types import Result
from sortal_services.serving.pipeline import Pipeline
from sortal_services.settings import Settings
from sortal_services.store.models import ModelStore, Question
from sortal_services.store.version import Version
from sortal_training.examples.current import Current
from sortal_training.examples.example import NAME_ID, Example
from sortal_training.examples.membership import Membership
from sortal_training.examples.split import UNTAUGHT_ONE_IN, Split
from sortal_training.gate.contender import Contender
from sortal_training.gate.judging import (
    FEWEST_TRUSTED,
    Evidence,
    as_before_splits,
    judge,
    judge_disagreements,
)
from sortal_training.gate.leave_one_out import LeaveOneOut, new_corrections
from sortal_training.gate.pairing import Pairing, pair
from sortal_training.gate.statistics import Tally
from sortal_training.gate.traffic import Traffic

log = structlog.get_logger()

_MOST_COMPARED = 1000


def best_earlier(store: ModelStore) -> str | None:
    """Of the champions since a person last chose one, the best on the files' held-out examples."""
    manifests = store.manifests()
    names = [name for name in store.pointer().since_last_choice if name in manifests]
    return max(
        reversed(names),
        key=lambda name: (scores := manifests[name].scores).get(main_measure(scores), 0),
        default=None,
    )


def cross_validate(split: Split, champion: Version, current: Current) -> LeaveOneOut | None:
    """None if there is no new correction."""
    if not new_corrections(split, current.champion):
        return None
    manifest, folder = champion.manifest, champion.folder / ENCODER_FOLDER

    def vectors_of(examples: Sequence[Example]) -> Floats:
        from sortal_training.teaching.teacher import SentenceVectors  # brings torch

        texts = (prepared(each.text, manifest.cleaning) for each in examples)
        return SentenceVectors.served_from(folder).of(
            [dataclasses.replace(each, text=str(text)) for each, text in zip(examples, texts, strict=True)]
        )

    is_frozen = folder.is_dir() and manifest.teaching is not None and not manifest.teaching.serves_fine_tuned
    return LeaveOneOut(split, current.champion, manifest.cleaning, vectors_of if is_frozen else None)


def try_challenger(
    challenger: Version,
    champion: Version,
    current: Current,
    fitted_on: Split,
    scores: LeaveOneOut | None,
    drained: Set[str],
    store: ModelStore,
    settings: Settings,
) -> Verdict:
    split, manifest = current.merged.split, challenger.manifest
    traffic = _unseen_traffic(
        current, fitted_on, bool(manifest.teaching or champion.manifest.teaching), settings
    )
    examples = [*split.held_out, *split.held_out_corrections, *traffic.texts]
    new, old = (contender_of(version, examples, current, settings) for version in (challenger, champion))
    best = _earlier_contender(champion, [*split.held_out, *traffic.texts], current, store, settings)
    unsplit = as_before_splits(manifest.lineage.splits, new, split.held_out)

    cross_validated = on_new = None
    # It shows what the corrections do, and nothing of another recipe.
    if scores and scores.is_whole and manifest.recipe == champion.manifest.recipe:
        after, before = (
            scores.contender(own.name, table, own.labels, own.multi_label).renamed(unsplit)
            for own, table in ((new, scores.after), (old, scores.before))
        )
        cross_validated = pair(
            after, before, scores.trusted, "cross-validation", settings, drained, scores.handicap()
        )
        if len(scores.trusted) < FEWEST_TRUSTED:
            answers = contender_of(champion, scores.new[:_MOST_COMPARED], current, settings)
            on_new = pair(after, answers, scores.new, "new corrections", settings)
    learnt = [
        each
        for each in split.everything
        if not each.correction or each.correction in current.champion.corrections
    ]
    evidence = Evidence(
        pair(new.renamed(unsplit), old.renamed(unsplit), split.held_out, "files", settings, drained),
        pair(new, old, split.held_out_corrections, "corrections", settings),
        cross_validated,
        pair(new.renamed(unsplit), best.renamed(unsplit), split.held_out, "files", settings)
        if best
        else None,
        traffic.agreement(new, [old, best] if best else [old], settings.gate_label_margin),
        sum(not each.id.startswith(NAME_ID) for each in learnt),
        on_new,
    )
    only_relabelled = split.corrections <= current.champion.corrections and current.is_relabelled
    verdict = judge(evidence, settings.gate_margin, only_relabelled)
    asked = traffic.disagreements(new, old) if verdict.decision == "unproven" else []
    return replace(verdict, traffic=traffic.change(new, old), disagreements=asked)


def try_on_decisions(
    asked: Question, champion: str, decided: Mapping[int, Set[str]], settings: Settings
) -> Verdict | None:
    """For a version that was unproven, from labels by their texts' keys. None if they do not settle it."""
    return _judged(asked, champion, _tally_of(asked, decided), settings)


class Standing(NamedTuple):
    gained: int  # of the decided documents, those that only the new version has right
    lost: int
    decision: str | None  # that the next run would come to
    needed: int | None  # more gains that would make it pass; None if too few documents are left


def standing_of(
    asked: Question, champion: str, decided: Mapping[int, Set[str]], settings: Settings
) -> Standing:
    tally = _tally_of(asked, decided)
    verdicts = (
        _judged(asked, champion, Tally(tally.count + more, tally.gained + more, tally.lost), settings)
        for more in range(1 + len(asked.disagreements) - tally.count)
    )
    needed = next((more for more, own in enumerate(verdicts) if own and own.decision == "passed"), None)
    now = _judged(asked, champion, tally, settings)
    return Standing(tally.gained, tally.lost, now.decision if now else None, needed)


def _tally_of(asked: Question, decided: Mapping[int, Set[str]]) -> Tally:
    rights = [
        [set(own) == decided[each.key] for own in (each.old, each.new)]
        for each in asked.disagreements
        if each.key in decided
    ]
    return Tally.of(*np.array(rights, bool).reshape(-1, 2).T)


def _judged(asked: Question, champion: str, tally: Tally, settings: Settings) -> Verdict | None:
    if not tally.count:
        return None
    # Corrections that came of themselves are to the champion's mistakes, so the others must not be left out.
    missing = len(asked.disagreements) - tally.count
    on_decided, on_all = (
        Pairing(champion, "disagreements", own, {}, share=asked.share)
        for own in (tally, Tally(tally.count + missing, tally.gained, tally.lost + missing))
    )
    return judge_disagreements(on_decided, on_all, settings.gate_margin)


def _unseen_traffic(current: Current, fitted_on: Split, is_taught: bool, settings: Settings) -> Traffic:
    known, fitted = current.champion, fitted_on.membership
    labelled = {each.key for each in current.merged.split.everything}
    taught = {*known.unlabelled, *known.inherited, *fitted.unlabelled} if is_taught else set()
    return Traffic(
        settings,
        lambda key: key not in labelled and (key not in taught or key % UNTAUGHT_ONE_IN == 0),
        UNTAUGHT_ONE_IN if is_taught else 1,
    )


def contender_of(
    version: Version, examples: Iterable[Example], current: Current, settings: Settings
) -> Contender:
    """Its answers, with today's names for its labels."""
    distinct, manifest = {example.key: example for example in examples}.values(), version.manifest
    with closing(Pipeline(version, settings)) as pipeline:
        outcomes = pipeline.stream(distinct, lambda example: example.text)
        answers = {example.key: outcome for example, outcome in outcomes if isinstance(outcome, Result)}
    contender = Contender(version.name, set(manifest.labels), answers, manifest.multi_label)
    return contender.renamed(current.relabelling.of_version(manifest))


def _earlier_contender(
    champion: Version, examples: Sequence[Example], current: Current, store: ModelStore, settings: Settings
) -> Contender | None:
    name = best_earlier(store)
    if name is None or name == champion.name:
        return None
    try:
        version, learnt = store.open(name), Membership.of(store, name).rekeyed(current.former_keys).learnt
    except SortalError as error:
        log.warning("cannot compare with the best earlier version", cause=str(error))
        return None
    unseen = (example for example in examples if example.key not in learnt)
    return contender_of(version, unseen, current, settings)
