"""What a builder knows of the training texts. It is fitted once, and no document that is served changes it."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file
from scipy.sparse import csr_array

from sortal_model.arrays import Floats, Ints, KeyIndex, Keys, write_arrays

_FILE = "statistics.safetensors"
_SPARSE_PARTS = ("data", "indices", "indptr", "shape")
COLOURS = 256


def _no_keys() -> Keys:
    return np.zeros(0, np.uint64)


def _no_floats() -> Floats:
    return np.zeros(0, np.float32)


@dataclass(frozen=True)
class Statistics:
    prior: Floats  # [labels] logits for a text of which nothing is known
    words: Keys = field(default_factory=_no_keys)  # the vocabulary, sorted
    idf: Floats = field(default_factory=_no_floats)  # [words]
    pairs: Keys = field(default_factory=_no_keys)  # sorted
    vectors: Floats = field(default_factory=_no_floats)  # [words, width] pretrained
    colours: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # [words] below COLOURS
    common: Keys = field(default_factory=_no_keys)  # sorted; they stand in for a stop list
    # [words or pairs for each likeness in turn, width] a text's vector is the sum of its rows, at length 1.
    axes: Floats = field(default_factory=_no_floats)
    examples: Floats = field(default_factory=_no_floats)  # [likenesses, examples, width] their vectors
    # [words, words or topics] as the builder needs: relations side by side, PageRank or the words' topics.
    related: csr_array = field(default_factory=lambda: csr_array((0, 0), dtype=np.float32))

    @cached_property
    def word_index(self) -> KeyIndex:
        return KeyIndex(self.words)

    @cached_property
    def pair_index(self) -> KeyIndex:
        return KeyIndex(self.pairs)

    @cached_property
    def example_vectors(self) -> Floats:
        """As wide as a product is quick in."""
        return self.examples.astype(np.float32)

    def save(self, folder: Path) -> None:
        dense = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "related"}
        write_arrays(folder / _FILE, **dense, **{name: getattr(self.related, name) for name in _SPARSE_PARTS})

    @staticmethod
    def load(folder: Path) -> Statistics:
        arrays = load_file(folder / _FILE)
        *contents, shape = map(arrays.pop, _SPARSE_PARTS)
        return Statistics(**arrays, related=csr_array(tuple(contents), shape=tuple(shape)))
