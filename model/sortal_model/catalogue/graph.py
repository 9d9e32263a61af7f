"""What every builder returns, and sparse matrices for it. In an adjacency matrix, a row is the node that hears."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array

from sortal_model.arrays import Floats, Ints, Keys, bounds_of, cut_evenly, owners
from sortal_model.catalogue.statistics import Statistics
from sortal_model.kernels.ngrams import scramble
from sortal_model.parsing.parses import Parses
from sortal_model.text.tokenizer import LONGEST_SENTENCE
from sortal_model.text.words import Words

NONE = -1


@dataclass(frozen=True)
class Graph:
    """The graphs of a batch's texts, side by side. Nothing in one depends on another."""

    bounds: Ints  # [texts + 1] each text's nodes
    words: Ints  # [nodes] the batch's first word that each stands for, or NONE
    entries: Ints | None = None  # [nodes] its place in the vocabulary, or NONE. Topics come after the words
    weights: Floats | None = None  # [nodes] how strongly its text has it
    edges: csr_array | None = None  # [nodes, nodes]
    more_edges: Sequence[csr_array] = ()  # of the further graphs that the nodes are in
    pairs: Ints | None = None  # [edges] each one's place among the numbered pairs, or NONE
    candidates: csr_array | None = None  # [nodes, nodes] edges that a layer may add
    hyperedges: csr_array | None = None  # [hyperedges, nodes]
    rows: Ints | None = None  # bounds of the short runs of nodes that may all attend to each other
    nearest: Sequence[csr_array] = ()  # [texts, examples] for each view of a corpus's graph

    def __len__(self) -> int:
        return len(self.words)

    @property
    def text_count(self) -> int:
        return len(self.bounds) - 1

    @cached_property
    def texts(self) -> Ints:
        """[nodes]"""
        return owners(self.bounds)

    def as_rows(self, columns: int) -> csr_array:
        """[texts, entries] the nodes' weights."""
        return csr_array((self.weights, self.entries, self.bounds), shape=(self.text_count, columns))


def short_sentences(words: Words) -> Ints:
    """Their bounds. Stanza's can be of any length, and some layers are quadratic in it."""
    return cut_evenly(words.sentence_bounds, LONGEST_SENTENCE)


def distinct_words(words: Words, run_of_word: Ints) -> tuple[Graph, Ints]:
    """A node for each distinct word of each run, weighted by its count; and each word's node."""
    _, first, node_of_word, counts = np.unique(
        run_of_word << 32 | words.types, return_index=True, return_inverse=True, return_counts=True
    )
    bounds = np.searchsorted(words.text_of_word[first], np.arange(len(words.texts) + 1))
    return Graph(bounds, first, weights=counts.astype(np.float32)), node_of_word


def known_words(words: Words, statistics: Statistics) -> Graph:
    """A node for each word of the vocabulary that a text has, in the vocabulary's order, weighted by its count."""
    graph, _ = distinct_words(words, words.text_of_word)
    assert graph.weights is not None
    entries = statistics.word_index.find(words.keys[graph.words])
    known = np.flatnonzero(entries != NONE)
    return Graph(
        np.searchsorted(known, graph.bounds), graph.words[known], entries[known], graph.weights[known]
    )


def arcs_of(parses: Parses) -> Graph:
    """A node for each word, joined to its head and its dependents."""
    count, dependents = len(parses.words), np.flatnonzero(parses.to_head)
    arcs = counted(dependents, parses.heads[dependents], (count, count))
    return Graph(parses.words.text_bounds, np.arange(count), edges=arcs + arcs.T)


def pair_keys(graph: Graph, words: Words) -> tuple[Keys, Ints]:
    """[edges] a key for each one's two words, and its text."""
    assert graph.edges is not None
    keys, hearing = words.keys[graph.words], owners(graph.edges.indptr)
    return scramble(keys[hearing] * np.uint64(3) + keys[graph.edges.indices]), graph.texts[hearing]


def counted(rows: Ints, columns: Ints, shape: tuple[int, int]) -> csr_array:
    """How often each cell is named."""
    return csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape=shape)


def with_loops(edges: csr_array) -> csr_array:
    return edges + eye_array(edges.shape[0], dtype=np.float32, format="csr")


def _powers(sums: Floats, power: float) -> csr_array:
    return diags_array(np.where(sums > 0, sums, 1).astype(np.float32) ** power, format="csr")


def averaging(matrix: csr_array) -> csr_array:
    """Each row that is not empty sums to 1."""
    return _powers(matrix.sum(axis=1), -1) @ matrix


def symmetric(edges: csr_array) -> csr_array:
    """Each edge over the root of its two nodes' degrees."""
    scale = _powers(edges.sum(axis=1), -0.5)
    return scale @ edges @ scale


def strongest(matrix: csr_array, most: int) -> csr_array:
    """The `most` largest of each row's cells, which must be positive. Among equals, the first columns."""
    matrix = matrix.sorted_indices()
    rows = owners(matrix.indptr)
    # Positive floats sort as their bits do.
    order = np.argsort((rows << 32) - matrix.data.astype(np.float32).view(np.int32), kind="stable")
    kept = np.sort(order[np.arange(len(order)) - matrix.indptr[rows] < most])
    bounds = bounds_of(np.minimum(np.diff(matrix.indptr), most))
    return csr_array((matrix.data[kept], matrix.indices[kept], bounds), shape=matrix.shape)
