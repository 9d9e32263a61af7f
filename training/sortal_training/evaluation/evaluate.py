"""Scores a version's answers: how often they are right, and whether their confidence can be believed."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path

import numpy as np
import structlog
from msgspec.structs import asdict

from sortal_model.errors import SortalError
from sortal_model.text.labels import joined, normalize_label
from sortal_services.files.columns import ReadOptions
from sortal_services.files.reading import read_rows
from sortal_services.files.text import describe
from sortal_services.messages.types import Outcome, Result
from sortal_services.serving.rows import classify_rows
from sortal_services.settings import Settings
from sortal_services.store.version import Version
from sortal_training.evaluation.scores import Scores, score
from sortal_training.examples.files import labelled_rows

log = structlog.get_logger()

_BINS = 15


class Evaluation(Scores):
    calibration_error: float  # the mean gap between confidence and accuracy, over equal ranges of confidence
    automatic: float  # the share that needs no review
    automatic_precision: float | None  # the share of those that is right; with several labels, their micro F1


def evaluate(answers: Iterable[tuple[Sequence[str], Outcome]], known: Sequence[str]) -> Evaluation:
    """`answers` pairs each text's true labels, in any spelling, with what a version that knows `known` said."""
    spellings = {normalize_label(label): label for label in known}
    gaps = np.zeros(_BINS)
    automatic: Counter[tuple[str, str]] = Counter()

    @cache
    def spelt(label: str) -> str:
        return spellings.setdefault(normalize_label(label), label.strip())

    def pairs() -> Iterator[tuple[str, str | None]]:
        for labels, outcome in answers:
            right = list(map(spelt, labels))
            if not isinstance(outcome, Result):
                yield joined(right), None
                continue
            pair = joined(right), joined(outcome.given)
            gaps[min(_BINS - 1, int(outcome.confidence * _BINS))] += outcome.confidence - (
                outcome.label in right
            )
            automatic[pair] += not outcome.needs_review
            yield pair

    scores = score(pairs())
    return Evaluation(
        **asdict(scores),
        calibration_error=float(np.abs(gaps).sum()) / max(1, scores.count - scores.refused),
        automatic=automatic.total() / max(1, scores.count),
        automatic_precision=score(automatic.elements()).micro_f1 if automatic.total() else None,
    )


def evaluate_file(path: Path, version: Version, settings: Settings) -> Evaluation:
    known = version.manifest.labels
    options = replace(ReadOptions.for_version(settings, version.manifest), needs_label=True)
    rows = labelled_rows(read_rows(path, options), describe(path), options, known)
    outcomes = chain.from_iterable(classify_rows(rows, version, settings))
    scores = evaluate(((row.labels or [], outcome) for row, outcome in outcomes), known)
    if not scores.count:
        raise SortalError(f"{describe(path)} has no labelled rows")
    if unknown := sorted(scores.labels.keys() - known):
        log.warning(f"{version.name} does not know some labels", count=len(unknown), first=unknown[:5])
    return scores
