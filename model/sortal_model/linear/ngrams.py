"""The linear part: TF-IDF of words, stems and word pairs, times a weight for each label."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file

from sortal_model.arrays import Flags, Floats, Ints, KeyIndex, Keys, write_arrays
from sortal_model.explain.evidence import Attribution
from sortal_model.kernels import ngrams as kernels
from sortal_model.kernels.arrays import weighted_rows
from sortal_model.parsing.parses import Parses
from sortal_model.recipes.plans import NgramPlan
from sortal_model.text.words import Words

_FILE = "ngrams.safetensors"


class Ngrams(NamedTuple):
    """In the order of their first words."""

    keys: Keys
    first_word: Ints
    is_pair: Flags
    text_bounds: Ints


class Counted(NamedTuple):
    ngrams: Ngrams
    columns: Ints  # of each; -1 if it is unknown
    # [texts, vocabulary] in CSR form, with log-scaled counts. Each row has length 1, and is in no order.
    rows: tuple[Floats, Ints, Ints]


def ngrams_of(words: Words, plan: NgramPlan) -> Ngrams:
    codes, letters = words.characters.codes, np.array(plan.letters, np.int64)
    return Ngrams(
        *kernels.ngrams(codes, *words.spans, words.keys, words.text_bounds, plan.stem_length, letters)
    )


class Tfidf:
    def __init__(self, plan: NgramPlan, vocabulary: Keys, idf: Floats) -> None:
        self.plan = plan
        self.vocabulary, self.idf = vocabulary, idf  # [n-grams]
        self._index = KeyIndex(vocabulary)
        # A kernel holds the GIL, so threads can share the counts.
        self._counts = np.zeros(1 + len(vocabulary), np.uint32)
        self._shares = np.zeros(1 + len(vocabulary), np.float32)

    def of(self, words: Words) -> Counted:
        ngrams = ngrams_of(words, self.plan)
        columns = self._index.find(ngrams.keys)
        rows = kernels.tfidf(
            columns, ngrams.first_word, ngrams.text_bounds, self.plan.lead_words, self.idf, self._counts
        )
        return Counted(ngrams, columns, rows)

    def credits(self, counted: Counted, added: Floats, words: int) -> Floats:
        """[words] each one's share of what the cells of the rows have `added`."""
        _, first_word, is_pair, bounds = counted.ngrams
        _, found, rows = counted.rows
        return kernels.credits(
            counted.columns, first_word, is_pair, bounds, added, found, rows, self._shares, words
        )


@dataclass(frozen=True)
class NgramScorer:
    tfidf: Tfidf
    weights: Floats  # [n-grams, labels]
    bias: Floats  # [labels]

    def __post_init__(self) -> None:
        count = len(self.tfidf.vocabulary)
        if (len(self.tfidf.idf), *self.weights.shape) != (count, count, len(self.bias)):
            raise ValueError("the weights do not fit the n-grams")

    def score(self, parses: Parses, activations: list[Counted] | None = None) -> Floats:
        """[texts, labels] margins."""
        counted = self.tfidf.of(parses.words)
        if activations is not None:
            activations.append(counted)
        return weighted_rows(*counted.rows, self.weights) + self.bias

    def attribution(
        self, parses: Parses, activations: Sequence[Counted], labels: Ints, slopes: Floats
    ) -> Attribution:
        [counted], found = activations, Attribution.none(len(parses.words))
        added = kernels.gains(*counted.rows, self.weights, labels.ravel(), slopes)
        found.words[:] = self.tfidf.credits(counted, added, len(parses.words))
        return found

    def save(self, folder: Path) -> None:
        tfidf = self.tfidf
        write_arrays(
            folder / _FILE, vocabulary=tfidf.vocabulary, idf=tfidf.idf, weights=self.weights, bias=self.bias
        )

    @staticmethod
    def load(folder: Path, plan: NgramPlan) -> NgramScorer:
        arrays = load_file(folder / _FILE)
        # With the commonest n-grams together, far less has to come from memory.
        order = np.argsort(arrays["idf"], kind="stable")
        vocabulary, idf, weights = (
            arrays[name].take(order, axis=0) for name in ("vocabulary", "idf", "weights")
        )
        return NgramScorer(Tfidf(plan, vocabulary, idf), weights, arrays["bias"])
