"""Pooled word vectors under one layer. It knows the words that no example had, and costs little more than n-grams."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from sortal_model.arrays import Floats, Ints
from sortal_model.explain.evidence import Attribution
from sortal_model.kernels.arrays import weighted_rows
from sortal_model.parsing.parses import Parses
from sortal_model.runtime.word_vectors import WordVectors
from sortal_model.text.words import Words

POOLED_FILE = "pooled.safetensors"
# A sum of n words' vectors is about n to this power long: they are neither unrelated, nor all alike.
_GROWTH = 0.7


def _scales(words: Words) -> Floats:
    """[texts]"""
    return np.diff(words.text_bounds).clip(1).astype(np.float32) ** -_GROWTH


def _looked_up(
    vectors: WordVectors, words: Words, joins_letters: bool
) -> Iterator[tuple[slice, Words, Floats, Ints]]:
    for own, part in words.in_parts(words.sentence_bounds):
        yield own, part, *vectors.look_up(part, joins_letters)


def pooled(vectors: WordVectors, words: Words, joins_letters: bool) -> Floats:
    """[texts, width]"""
    sums = [
        weighted_rows(np.ones(len(part), np.float32), of_word, part.text_bounds, table)
        for _, part, table, of_word in _looked_up(vectors, words, joins_letters)
    ]
    return sum(sums[1:], sums[0]) * _scales(words)[:, None]


class PooledScorer:
    """The layer is kept as two factors, the first of which is applied to the table of vectors once."""

    def __init__(self, folder: Path, joins_letters: bool) -> None:
        arrays = load_file(folder / POOLED_FILE)
        self._vectors, self._joins_letters = WordVectors.load(folder, arrays["projection"]), joins_letters
        self._weights, self._bias = arrays["weights"], arrays["bias"]  # [width, labels], [labels]

    def score(self, parses: Parses, activations: object = None) -> Floats:
        return pooled(self._vectors, parses.words, self._joins_letters) @ self._weights + self._bias

    def attribution(self, parses: Parses, activations: object, labels: Ints, slopes: Floats) -> Attribution:
        words, found = parses.words, Attribution.none(len(parses.words))
        gains = np.einsum("tf,tfw->tw", slopes * _scales(words)[:, None], self._weights.T[labels]).astype(
            np.float32
        )
        for own, part, table, of_word in _looked_up(self._vectors, words, self._joins_letters):
            found.words[own] = np.einsum("nw,nw->n", table[of_word], gains[part.text_of_word])
        return found
