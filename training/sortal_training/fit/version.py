"""From a split of examples to a version's folder."""

from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime
from itertools import compress
from pathlib import Path

import numpy as np
import structlog

from sortal_model.arrays import Floats
from sortal_model.parsing.parses import Parser
from sortal_model.recipes.plans import Recipe
from sortal_model.runtime.batches import estimated_words
from sortal_model.runtime.counters import Counters, new_counters
from sortal_model.runtime.model import keep_parser
from sortal_model.scoring.review import NEVER_AUTOMATIC
from sortal_model.text.labels import joined
from sortal_model.version.manifest import FORMAT, PARSER_FOLDER, Baseline, Lineage, Manifest, checksums
from sortal_model.version.reports import TrainingReport
from sortal_training.calibration.review import cells_of, cutoffs_of, review_of
from sortal_training.evaluation.scores import Scores, score
from sortal_training.examples.split import Split
from sortal_training.fit.corpus import Corpus, within_budget
from sortal_training.fit.options import FitOptions, StartingPoint

log = structlog.get_logger()


def fit(
    recipe: Recipe,
    split: Split,
    parser: Parser,
    folder: Path,
    options: FitOptions,
    lineage: Lineage,
    start_from: StartingPoint | None = None,
) -> Manifest:
    """Write a version into the empty `folder`. Storing and promoting it are the store's steps."""
    # scikit-learn takes a second to import, which a retraining run with nothing to do need not spend.
    from sortal_training.fit.stages import fit_parts

    more = {"unlabelled": count} if (count := len(split.unlabelled) + len(split.streamed)) else {}
    more["expected_minutes"] = _expected_minutes(
        recipe, split, options, bool(start_from and start_from.learnt)
    )
    log.info("training", recipe=recipe.name, examples=len(split.train), held_out=len(split.held_out), **more)
    corpus = Corpus.of(split, parser, recipe, options)
    parts = fit_parts(recipe, corpus, folder, options, start_from)
    *cascade, last = parts.stages
    probabilities = last.blend.probabilities(parts.logits)

    languages, domain = list(options.languages), parts.domain
    counters = new_counters()
    out_of_domain = np.concatenate(
        [
            np.zeros(0, bool),
            *(domain.reasons(each, languages, counters) > 0 for each in corpus.held_out.words),
        ]
    )
    parts.marks.sureness[np.flatnonzero(out_of_domain)] = NEVER_AUTOMATIC
    parts.marks.save(folder)
    sizes = corpus.held_out.targets.marks(parts.logits)[1]
    held_out = replace(parts.marks[np.arange(len(sizes))], weights=sizes)
    scores, linear_scores = (_scores(each, corpus) for each in (parts.logits, parts.linear))
    if options.target_precision:
        review_below, review = review_of(parts.marks, held_out, options.target_precision)
    else:
        assert start_from
        review_below, review = start_from.version.manifest.review_below, None

    if options.parser.name == "builtin":
        keep_parser(
            start_from.version.folder / PARSER_FOLDER if start_from else options.parser.folder, folder
        )
    membership = split.membership
    if start_from and start_from.learnt:
        membership = replace(membership, inherited=start_from.learnt.keys - membership.keys)
    membership.write(folder, corpus.labels, domain)
    manifest = Manifest(
        format=FORMAT,
        created=datetime.now(UTC).replace(microsecond=0),
        recipe=recipe,
        labels=corpus.labels,
        text_columns=options.text_columns,
        cleaning=options.cleaning,
        unicode_form="NFKC",
        parser=options.parser,
        parser_identity=parser.identity,
        vectors=options.source_for(recipe.plan),
        languages=languages,
        seed=options.seed,
        blend=last.blend,
        suspicion=last.suspicion,
        cascade=cascade,
        teaching=parts.teaching,
        review_below=review_below,
        review=review,
        trained_on=len(corpus.train.examples),
        held_out=len(corpus.held_out.examples),
        scores=_headlines(scores, options),
        linear_scores=_headlines(linear_scores, options),
        baseline=_baseline(corpus, probabilities, counters),
        insight=TrainingReport(
            parts.epochs,
            cells_of(scores),
            cutoffs_of(held_out),
            {label: own.support for label, own in scores.labels.items()},
        ),
        lineage=lineage,
        checksums=checksums(folder),
    )
    manifest.write(folder)
    return manifest


def _expected_minutes(recipe: Recipe, split: Split, options: FitOptions, is_warm: bool) -> int:
    """On two recent cores; a slow machine can take three times as long."""
    words = sum(estimated_words(len(each.text)) for each in split.train)
    seconds = words / 100_000
    if plan := recipe.plan:
        epochs = 1 if is_warm else min(15, plan.schedule.most_epochs)
        is_wide = recipe.network is not None and recipe.network.is_wide
        if recipe.network and plan.transformer and plan.transformer.depth and not is_warm:
            epochs += recipe.network.distilling_epochs
        words_a_second = 1000 if plan.transformer else 10_000 if is_wide else 70_000
        seconds += 20 + min(words * epochs, plan.schedule.most_words or np.inf) / words_a_second
    if options.teacher:
        unlabelled = within_budget([*split.unlabelled, *split.streamed])
        taught = sum(estimated_words(len(each.text)) for each in unlabelled)
        if taught or 400 <= len(split.train) <= 3000:  # and their variations
            taught += min(450_000, 150_000 + 2 * (words + taught), 20 * (words + taught))
        seconds += 10 + (min(words, 2_000_000) + taught) / 8000 + min(5_000_000, 8 * taught) / 40_000
        if not is_warm and len(split.held_out) >= 40:  # fine-tuning
            seconds += 20 + min(3 * words, 450_000) / 1300 + min(words, 2_000_000) / 8000
    return int(seconds // 60) + 1


def _baseline(corpus: Corpus, probabilities: Floats, counters: Counters) -> Baseline:
    examples = [
        each for each in (*corpus.train.examples, *corpus.held_out.examples) if each.correction is None
    ]
    counts = Counter(label for each in examples for label in each.labels)
    return Baseline(
        {label: round(counts[label] / max(1, len(examples)), 5) for label in corpus.labels},
        round(float(probabilities.max(axis=1).mean()), 4) if len(probabilities) else None,
        round(counters["unknown_words"] / counters["words"], 4) if counters["words"] else None,
    )


def _scores(logits: Floats, corpus: Corpus) -> Scores:
    given = (compress(corpus.labels, row) for row in corpus.held_out.targets.given(logits))
    pairs = zip(corpus.held_out.examples, given, strict=True)
    return score(((each.label, joined(own)) for each, own in pairs), with_unpaired=True)


def _headlines(scores: Scores, options: FitOptions) -> dict[str, float]:
    measures = [*["micro_f1"] * options.multi_label, "accuracy", "macro_f1", "weighted_f1"]
    return {name: round(getattr(scores, name), 4) for name in measures if scores.count}
