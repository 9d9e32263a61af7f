"""What the new corrections do to the trusted examples, each scored by a model that has learnt all the others.

The model is ridge regression, for which leaving one out needs no fitting: with G the inverse of the penalised kernel,
example i gets y[i] - (G y)[i] / G[i, i]. So every example is evidence, at the cost of two inversions.
"""

from collections import Counter
from collections.abc import Callable, Sequence, Set
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
from scipy.linalg import inv
from scipy.sparse import issparse, vstack

from sortal_model.arrays import Floats
from sortal_model.parsing.chain import ChainParser
from sortal_model.recipes.presets import USUAL_NGRAMS
from sortal_model.runtime.batches import in_batches
from sortal_model.runtime.sentence_encoder import unit
from sortal_model.text.cleaning import Cleaning
from sortal_model.text.labels import joined
from sortal_services.messages.types import Result
from sortal_training.examples.example import NAME_ID, Example
from sortal_training.examples.membership import Membership
from sortal_training.examples.split import Split
from sortal_training.fit.linear import features_of, fit_tfidf
from sortal_training.fit.targets import targets_of
from sortal_training.gate.contender import Contender

_MOST_TRUSTED, _MOST_LEARNT = 3000, 4500
_WORDS_AT_ONCE = 100_000
_PENALTY = 0.5
_LABELS_KEPT, _GIVEN_FROM = 20, 0.4
_HANDICAP = 0.35

VectorsOf = Callable[[Sequence[Example]], Floats]


class LeaveOneOut:
    """`before` and `after` are [texts, labels] scores, without the new corrections and with them."""

    def __init__(
        self, split: Split, champion: Membership, cleaning: Cleaning, vectors_of: VectorsOf | None = None
    ) -> None:
        """`vectors_of` is a sentence encoder that has learnt none of these."""
        self.new = new_corrections(split, champion)
        kept = {each.key: each for each in split.everything if not _is_new(each, champion)}
        overruled = [
            replace(each, label=joined(champion.learnt[each.key]))
            for each in self.new
            if each.key in champion.learnt and each.key not in kept
        ]
        sample = _evenly_by_label(list(kept.values()))
        added = sorted((each for each in self.new if each.key not in kept), key=lambda each: each.key)
        self.is_whole, room = len(sample) == len(kept), _MOST_LEARNT - len(sample)
        self.trusted = [each for each in sample if not each.id.startswith(NAME_ID)]

        rows = list({each.key: each for each in (*self.new, *sample)}.values())
        self.row_of = {each.key: row for row, each in enumerate(rows)}
        self.labels = sorted({label for each in (*rows, *self.new, *overruled) for label in each.labels})
        batches = list(
            map(
                ChainParser().tokenize,
                in_batches((each.opening(cleaning) for each in rows), _WORDS_AT_ONCE, len),
            )
        )
        tfidf = fit_tfidf(USUAL_NGRAMS, batches, len(self.labels))
        self._features: list[Any] = [vstack([features_of(tfidf, words) for words in batches], format="csr")]
        if vectors_of:
            vectors = vectors_of(rows)
            self._features.append(unit(vectors - vectors.mean(axis=0)))
        self.before = self._scores([*sample, *overruled[:room]])
        self.after = self._scores([*sample, *added[:room]])

    def _scores(self, learnt: Sequence[Example]) -> Floats:
        rows, table = (
            [self.row_of[each.key] for each in learnt],
            targets_of(learnt, self.labels, True).as_table(),
        )
        kernel = 1 + sum(_dense(own[rows] @ own[rows].T) for own in self._features)  # the 1 is for a bias
        inverse = inv(
            kernel + _PENALTY * np.eye(len(rows), dtype=np.float32), overwrite_a=True, assume_a="pos"
        )
        duals = inverse @ table  # [learnt, labels]
        scores = duals.sum(axis=0) + sum(own @ (own[rows].T @ duals) for own in self._features)
        scores[rows] = table - duals / inverse.diagonal()[:, None]
        return np.where(table.any(axis=0), scores, -1)  # a label that it has not learnt comes last

    def contender(self, name: str, scores: Floats, labels: Set[str], multi_label: bool) -> Contender:
        """Its answers for the trusted examples, and for some of the new."""
        answers = {}
        for each in (*self.trusted, *self.new[:_MOST_TRUSTED]):
            own = scores[self.row_of[each.key]]
            best = {self.labels[n]: float(own[n].clip(1e-6)) for n in np.argsort(-own)[:_LABELS_KEPT]}
            given = [label for label, score in best.items() if score >= _GIVEN_FROM] if multi_label else None
            answers[each.key] = Result("", next(iter(best)), 0, best, False, name, given)
        return Contender(name, labels, answers, multi_label)

    def handicap(self) -> float:
        """How much accuracy `after` loses on the trusted examples only for the way that corrections are chosen.

        They mend the mistakes of a champion that had learnt the example which is left out, and so they push against
        it. The formula is fitted to simulated rounds on six sets; it is small unless nearly all are to mistakes.
        """
        best = self.before[[self.row_of[each.key] for each in self.new]].argmax(axis=1)
        known = {label for each in self.trusted for label in each.labels}
        missed = fmean(
            self.labels[own] not in each.labels and not known.isdisjoint(each.labels)
            for own, each in zip(best, self.new, strict=True)
        )
        return _HANDICAP * missed**3 * len(self.new) / (len(self.new) + len(self.trusted))


def new_corrections(split: Split, champion: Membership) -> list[Example]:
    return [each for each in split.everything if _is_new(each, champion)]


def _is_new(example: Example, champion: Membership) -> bool:
    return example.correction is not None and example.correction not in champion.corrections


def _evenly_by_label(examples: Sequence[Example]) -> list[Example]:
    """Of too many, the commonest labels lose some."""
    counts, ranked = Counter[str](), []
    for each in sorted(examples, key=lambda each: each.key):
        counts[each.label] += 1
        ranked.append((counts[each.label], each))
    return [each for _, each in sorted(ranked, key=lambda pair: pair[0])[:_MOST_TRUSTED]]


def _dense(matrix: Any) -> Floats:
    return matrix.toarray() if issparse(matrix) else matrix
