"""Fits the layer over pooled word vectors."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from sortal_model.arrays import Flags, Floats, write_arrays
from sortal_model.linear.pooled import POOLED_FILE, pooled
from sortal_model.runtime.sentence_encoder import Head
from sortal_model.runtime.word_vectors import WordVectors
from sortal_model.text.words import Words
from sortal_training.fit.corpus import Part
from sortal_training.fit.targets import Probabilities
from sortal_training.teaching.heads import balancing, fit_head

_MOST_EXAMPLES = 30_000
_WIDEST = 160  # as it is served. With no more labels than that, nothing is lost


class PooledLearner:
    def __init__(self, vectors: WordVectors, joins_letters: bool, train: Part) -> None:
        self._vectors, self._joins_letters = vectors, joins_letters
        self._examples, self._targets = self._features(train.words), train.targets
        self._lesson: tuple[Floats, Probabilities] | None = None

    def teach(self, texts: Sequence[Words], lesson: Probabilities) -> None:
        self._lesson = self._features(texts), lesson

    def on_folds(self, folds: Sequence[Flags]) -> list[Floats]:
        heads = (self._fitted(~fold) for fold in folds)
        return [
            self._examples[fold] @ head.weights + head.bias for fold, head in zip(folds, heads, strict=True)
        ]

    def save(self, folder: Path) -> None:
        head = self._fitted(np.ones(len(self._examples), bool))
        left, sizes, right = np.linalg.svd(head.weights, full_matrices=False)
        write_arrays(
            folder / POOLED_FILE,
            projection=(left * sizes)[:, :_WIDEST],
            weights=right[:_WIDEST],
            bias=head.bias,
        )

    def _features(self, batches: Sequence[Words]) -> Floats:
        return np.concatenate([pooled(self._vectors, words, self._joins_letters) for words in batches])

    def _fitted(self, chosen: Flags) -> Head:
        kept = np.random.default_rng(0).permutation(np.flatnonzero(chosen))[:_MOST_EXAMPLES]
        features, targets = self._examples[kept], self._targets[kept]
        weights = balancing(targets)
        if self._lesson:
            texts, lesson = self._lesson
            features, weights = np.concatenate([features, texts]), np.append(weights, np.ones(len(texts)))
            targets = lesson.after(targets)
        head = fit_head(features, targets, np.zeros(features.shape[1], np.float32), weights)
        # It was fitted on vectors of length 1, which a narrower table could not give.
        return replace(head, weights=head.weights / np.linalg.norm(features, axis=1).mean().clip(1e-9))
