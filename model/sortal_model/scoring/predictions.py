"""A batch's labels, scores and review flags, as arrays."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, chain
from typing import Any, Literal, get_args

import numpy as np

from sortal_model.arrays import Flags, Floats, Ints, ranking
from sortal_model.explain.evidence import Attribution, Evidence
from sortal_model.parsing.parses import Parses
from sortal_model.text.preparing import Refusal
from sortal_model.version.manifest import Manifest

SCORE_DECIMALS = 4
SCORES_SHOWN = 5
ReviewReason = Literal["unsure", "unfamiliar", "language"]
REVIEW_REASONS: tuple[ReviewReason | None, ...] = (None, *get_args(ReviewReason))
UNSURE, UNFAMILIAR, LANGUAGE = 1, 2, 3  # where several hold, the highest is given
_BY_TEXT = ("ranked", "scores", "given", "sureness", "other_reasons", "stages", "evidence")


@dataclass(frozen=True)
class Predictions:
    """What became of a batch. The arrays have a row for each text that is not refused."""

    labels: Sequence[str]  # the version's
    ranked: Ints  # [texts, shown] the best labels, best first
    scores: Floats  # [texts, shown]
    given: Ints | None  # [texts] how many of them are given; None if the version gives just one
    sureness: Floats  # [texts]
    other_reasons: Ints  # [texts] for review, that owe nothing to that
    stages: Ints  # [texts] the one that answered
    review_below: Floats  # [labels] a sureness
    evidence: list[list[Evidence]] | None = None  # if it was asked for
    refusals: Mapping[int, Refusal] = field(default_factory=dict)  # by their places in the batch, in order
    # With evidence, every word's weight for a label, or with None for the best. It does not leave the process.
    attribution: tuple[Parses, Callable[[int | None], Attribution]] | None = None

    def __len__(self) -> int:
        return len(self.ranked) + len(self.refusals)

    @cached_property
    def reasons(self) -> Ints:
        """[texts] for review, as places in REVIEW_REASONS. The strictest of a text's labels decides."""
        thresholds = self.review_below[self.ranked[:, 0]]
        if self.given is not None:
            thresholds = np.maximum(thresholds, (self.review_below[self.ranked] * self._is_given).max(axis=1))
        return np.maximum(self.other_reasons, (self.sureness < thresholds) * UNSURE)

    @property
    def _is_given(self) -> Flags:
        """[texts, shown]"""
        counts = np.ones(len(self.ranked), int) if self.given is None else self.given
        return np.arange(self.ranked.shape[1]) < counts[:, None]

    @property
    def needs_review(self) -> Flags:
        return self.reasons > 0

    @staticmethod
    def of(manifest: Manifest, logits: Floats, other_reasons: Ints, stages: Ints) -> Predictions:
        if not np.isfinite(logits).all():
            raise FloatingPointError("a score is not a number")
        probabilities = manifest.blend.probabilities(logits)
        sureness = manifest.blend.sureness(probabilities).round(SCORE_DECIMALS)
        given = (logits >= 0).sum(axis=1) if manifest.multi_label else None
        shown = SCORES_SHOWN if given is None else given.max(initial=SCORES_SHOWN)
        ranked = ranking(logits, int(shown))
        scores = np.take_along_axis(probabilities, ranked, axis=1).round(SCORE_DECIMALS)
        thresholds = np.full(len(manifest.labels), manifest.review_below)
        return Predictions(
            manifest.labels, ranked, scores, given, sureness, other_reasons, stages, thresholds
        )

    @staticmethod
    def refusing(manifest: Manifest, refusals: Mapping[int, Refusal]) -> Predictions:
        none = np.zeros((0, len(manifest.labels))), np.zeros(0, int), np.zeros(0, int)
        return replace(Predictions.of(manifest, *none), refusals=refusals)

    def label_counts(self) -> dict[str, int]:
        given = self.ranked[:, 0] if self.given is None else self.ranked[self._is_given]
        return {self.labels[label]: count for label, count in enumerate(np.bincount(given).tolist()) if count}

    def take(self, start: int, stop: int) -> Predictions:
        if stop - start == len(self):
            return self
        rows = slice(*(edge - bisect_left(list(self.refusals), edge) for edge in (start, stop)))
        taken: dict[str, Any] = {
            name: None if (own := getattr(self, name)) is None else own[rows] for name in _BY_TEXT
        }
        refusals = {place - start: own for place, own in self.refusals.items() if start <= place < stop}
        return replace(self, **taken, refusals=refusals, attribution=None)

    @staticmethod
    def join(batches: Sequence[Predictions]) -> Predictions:
        width, starts = (
            max(each.ranked.shape[1] for each in batches),
            accumulate(map(len, batches), initial=0),
        )
        refusals = {
            start + place: own
            for each, start in zip(batches, starts, strict=False)
            for place, own in each.refusals.items()
        }
        joined: dict[str, Any] = {}
        for name in _BY_TEXT:
            parts = [own for each in batches if (own := getattr(each, name)) is not None]
            if name in ("ranked", "scores"):
                parts = [np.pad(own, [(0, 0), (0, width - own.shape[1])]) for own in parts]
            joined[name] = (
                (list(chain(*parts)) if name == "evidence" else np.concatenate(parts)) if parts else None
            )
        return replace(batches[0], **joined, refusals=refusals, attribution=None)
