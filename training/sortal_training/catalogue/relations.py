"""How the words of a vocabulary relate: by edges, and by their places in the corpus's graph.

Edges are symmetric [words, words] matrices without loops.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from scipy.sparse import csr_array, eye_array
from sklearn.neighbors import kneighbors_graph
from sklearn.utils.extmath import randomized_svd

from sortal_model.arrays import Flags, Floats, Ints, ranges
from sortal_model.catalogue.graph import averaging, counted, strongest
from sortal_model.catalogue.links import at_length_one
from sortal_model.catalogue.statistics import COLOURS, Statistics
from sortal_model.kernels.ngrams import scramble
from sortal_model.parsing.parses import Parses
from sortal_model.text.words import Words

_MOST_EDGES = 5_000_000  # the pairs that met least often go first
_SIMILAR_WORDS = 16
# Whole rows of PageRank would be quadratic in the graph's size.
_KEPT_IN_A_ROW = 16
_STEPS = 4
_COLOURING_ROUNDS = 2
_LEAST_NPMI = 0.2
_AXES = 64


def _together(batches: Sequence[Words], statistics: Statistics, window: int) -> tuple[csr_array, int]:
    """[words, words] how many sliding windows have both, and how many windows there are."""
    window_count = 0

    def meetings() -> Iterator[csr_array]:
        nonlocal window_count
        for words in batches:
            windows = _windows(words, statistics, window)
            window_count += windows.shape[0]
            yield (windows.T @ windows).tocsr()

    return _sum(meetings()), window_count


def by_pmi(
    batches: Sequence[Words], statistics: Statistics, window: int, normalised: bool = False
) -> csr_array:
    """Pointwise mutual information over sliding windows, where it is positive. If `normalised`, it is at most 1."""
    together, window_count = _together(batches, statistics, window)
    alone, pairs = together.diagonal(), together.tocoo()
    information = np.log(pairs.data * (window_count / alone[pairs.row]) / alone[pairs.col])
    if normalised:
        information /= np.log(window_count / pairs.data).clip(1e-9)
    kept = (pairs.row < pairs.col) & (information > (_LEAST_NPMI if normalised else 1e-6))
    if (count := np.count_nonzero(kept)) > _MOST_EDGES // 2:
        kept &= pairs.data >= np.quantile(pairs.data[kept], 1 - _MOST_EDGES / 2 / count) + 1
    return _both_ways(pairs, information, kept)


def by_counts(batches: Sequence[Words], statistics: Statistics, window: int) -> csr_array:
    """The share of the rarer word's windows that have the other."""
    together, _ = _together(batches, statistics, window)
    alone, pairs = together.diagonal(), together.tocoo()
    return _both_ways(
        pairs, pairs.data / np.minimum(alone[pairs.row], alone[pairs.col]), pairs.row < pairs.col
    )


def _windows(words: Words, statistics: Statistics, size: int) -> csr_array:
    """[windows, words] which of the vocabulary each has. A text that is shorter than one is one."""
    entries = statistics.word_index.find(words.keys)
    known = np.flatnonzero(entries >= 0)
    bounds = np.searchsorted(known, words.text_bounds)
    lengths = np.diff(bounds)
    counts = np.maximum(lengths - size + 1, lengths > 0)
    sizes = np.repeat(np.minimum(lengths, size), counts)
    members = entries[known][ranges(ranges(bounds[:-1], counts), sizes)]
    return counted(
        np.repeat(np.arange(len(sizes)), sizes), members, (len(sizes), len(statistics.words))
    ).sign()


def by_dependency(batches: Sequence[Parses], statistics: Statistics) -> csr_array:
    """The share of the rarer word's uses in which an arc joins the two."""
    size = len(statistics.words)
    uses = np.zeros(size)

    def arcs() -> Iterator[csr_array]:
        for parses in batches:
            own = statistics.word_index.find(parses.words.keys)
            heads = own[parses.heads]
            uses[:] += np.bincount(own[own >= 0], minlength=size)
            known = (own >= 0) & (heads >= 0)
            yield counted(np.minimum(own, heads)[known], np.maximum(own, heads)[known], (size, size))

    pairs = _sum(arcs()).tocoo()
    shares = np.minimum(1, pairs.data / np.minimum(uses[pairs.row], uses[pairs.col]))
    return _both_ways(pairs, shares, pairs.row < pairs.col)


def by_similarity(vectors: Floats) -> csr_array:
    """The cosine, where one of two words is among the other's nearest."""
    return _nearest(at_length_one(vectors), lambda distances: (1 - distances**2 / 2).clip(0))


def by_distance(vectors: Floats) -> csr_array:
    """Likewise, but nearest by Euclid, and falling from 1 with that distance."""
    return _nearest(vectors, lambda distances: np.exp(-distances / (distances.mean() + 1e-9)))


def _nearest(vectors: Floats, weights: Callable[[Floats], Floats]) -> csr_array:
    if len(vectors) < 2:
        return csr_array((len(vectors), len(vectors)), dtype=np.float32)
    nearest = csr_array(kneighbors_graph(vectors, min(_SIMILAR_WORDS, len(vectors) - 1), mode="distance"))
    nearest.data = weights(nearest.data)
    return nearest.maximum(nearest.T).astype(np.float32)


def _both_ways(pairs: csr_array, weights: Floats, kept: Flags) -> csr_array:
    upper = csr_array(
        (weights[kept].astype(np.float32), (pairs.row[kept], pairs.col[kept])), shape=pairs.shape
    )
    return upper + upper.T


def _sum(matrices: Iterable[csr_array]) -> csr_array:
    """Like is added to like, since adding each to one growing total would take quadratic time."""
    totals: list[csr_array] = []
    for matrix in matrices:
        totals.append(matrix)
        while len(totals) > 1 and totals[-2].nnz <= 2 * totals[-1].nnz:
            totals.append(totals.pop() + totals.pop())
    return sum(reversed(totals[:-1]), totals[-1])


def page_ranks(edges: csr_array, words: int, restart: float) -> csr_array:
    """[words, words] where a walk that keeps returning to each word spends most time."""
    walk = strongest(averaging(edges), _KEPT_IN_A_ROW)
    ranks = home = restart * eye_array(edges.shape[0], words, dtype=np.float32, format="csr")
    for _ in range(_STEPS):
        ranks = strongest(home + (1 - restart) * walk @ ranks, _KEPT_IN_A_ROW)
    return ranks[:words]


def colours_of(edges: csr_array, words: int) -> Ints:
    """[words] Weisfeiler-Lehman colours. They are hashed, since numbering them would tell the examples' order."""
    colours = scramble(1 + (np.arange(edges.shape[0]) < words).astype(np.uint64))
    joined = (edges != 0).astype(np.uint64)
    for _ in range(_COLOURING_ROUNDS):
        colours = scramble(colours * np.uint64(3) + joined @ colours)
    return (colours[:words] % COLOURS).astype(np.int64)


def main_axes(rows: Floats | csr_array, seed: int) -> Floats:
    """[columns, width] the leading singular vectors, and zeros where there are too few."""
    axes = np.zeros((rows.shape[1], _AXES), np.float32)
    if count := min(_AXES, *rows.shape):
        axes[:, :count] = randomized_svd(rows, count, random_state=seed)[2].T
    return axes
