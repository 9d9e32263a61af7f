"""A text's edges into the frozen graph of the corpus: to its words and topics, and to the examples most like it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, vstack

from sortal_model.arrays import Floats, Ints, find, owners
from sortal_model.catalogue.graph import (
    NONE,
    Graph,
    arcs_of,
    averaging,
    counted,
    known_words,
    pair_keys,
    strongest,
)
from sortal_model.catalogue.parts import Likeness, Nearest, Sampled, TextGraph
from sortal_model.catalogue.statistics import Statistics
from sortal_model.parsing.parses import Parses
from sortal_model.text.words import Words

_TEXTS_AT_ONCE = 256  # each has a cosine with every example
_FADING_OVER = 0.01


def folded_in(plan: TextGraph, parses: Parses, statistics: Statistics, own: Ints | None = None) -> Graph:
    """In training, `own` [texts] is each one's place among the examples, or NONE."""
    graph = links_of(plan, parses.words, statistics)
    if not plan.nearest:
        return graph
    likenesses = plan.nearest.likenesses
    vectors = list(text_vectors(likenesses, parses, statistics))
    views = [
        nearest_examples(plan.nearest, *pair, np.full(graph.text_count, NONE) if own is None else own)
        for pair in zip(vectors, statistics.example_vectors, strict=True)
    ]
    if plan.streams:
        views = by_dimension(views[0], vectors[0], statistics.example_vectors[0], plan.streams)
    return replace(graph, nearest=views)


def links_of(plan: TextGraph, words: Words, statistics: Statistics) -> Graph:
    """A node for each anchor that a text has an edge to: its words by TF-IDF, and its topics by their shares."""
    counts = known_words(words, statistics)
    assert counts.weights is not None and counts.entries is not None
    links = replace(counts, weights=counts.weights * statistics.idf[counts.entries])
    if not plan.topics:
        return links
    assert links.weights is not None
    shares = averaging(counts.as_rows(len(statistics.words)) @ statistics.related).sorted_indices()
    if plan.likeliest_topics:
        shares = strongest(shares, plan.likeliest_topics)
    places = links.bounds[1:][owners(shares.indptr)]
    return Graph(
        links.bounds + shares.indptr,
        np.insert(links.words, places, NONE),
        np.insert(counts.entries, places, len(statistics.words) + shares.indices),
        np.insert(links.weights, places, shares.data),
    )


def sampled_graph(plan: Sampled, words: Words, statistics: Statistics) -> Graph:
    """A star around each text's first node, which is the document. A text with no known word has no nodes."""
    links, size = links_of(plan.graph, words, statistics), len(statistics.words)
    assert links.entries is not None
    # A walk from a document goes on from one of its words, so its PageRank is a mixture of theirs.
    ranks = averaging(strongest(links.as_rows(size) @ statistics.related, plan.neighbours))
    texts, has_words = owners(ranks.indptr), np.diff(ranks.indptr) > 0
    own = find(
        (links.texts * size + links.entries).astype(np.uint64),
        (texts * size + ranks.indices).astype(np.uint64),
    )
    places, documents_before = ranks.indptr[:-1][has_words], np.append(0, np.cumsum(has_words))
    bounds = ranks.indptr + documents_before
    spokes = counted(
        np.arange(len(texts)) + documents_before[texts + 1], bounds[texts], (bounds[-1], bounds[-1])
    )
    return Graph(
        bounds,
        np.insert(np.append(links.words, NONE)[own], places, NONE),
        np.insert(ranks.indices, places, NONE),
        np.insert(ranks.data, places, 0),
        edges=spokes + spokes.T,
        rows=bounds,
    )


def features_of(likeness: Likeness, parses: Parses, statistics: Statistics) -> csr_array:
    """[texts, words] TF-IDF, or [texts, pairs] how often an arc joins each."""
    if likeness != "arcs":
        return links_of(TextGraph(), parses.words, statistics).as_rows(len(statistics.words))
    keys, texts = pair_keys(arcs_of(parses), parses.words)
    pairs = statistics.pair_index.find(keys)
    return counted(
        texts[pairs != NONE], pairs[pairs != NONE], (len(parses.words.texts), len(statistics.pairs))
    )


def text_vectors(
    likenesses: tuple[Likeness, ...], parses: Parses, statistics: Statistics
) -> Iterator[Floats]:
    """[texts, width] for each likeness, at length 1."""
    first = 0
    for likeness in likenesses:
        features = features_of(likeness, parses, statistics)
        used = np.unique(features.indices)
        yield at_length_one(features[:, used] @ statistics.axes[first + used].astype(np.float32))
        first += features.shape[1]


def at_length_one(vectors: Floats) -> Floats:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)


def nearest_examples(plan: Nearest, vectors: Floats, examples: Floats, own: Ints) -> csr_array:
    """[texts, examples] weighted by the cosine.

    An edge fades out as the first example that is left out draws level. At a step, the last bits of a batch's
    product could change a text's scores.
    """
    rows = []
    for first in range(0, len(vectors), _TEXTS_AT_ONCE):
        cosines = np.pad(vectors[first : first + _TEXTS_AT_ONCE] @ examples.T, [(0, 0), (0, plan.count + 1)])
        cosines[np.arange(len(cosines)), own[first : first + _TEXTS_AT_ONCE]] = 0  # NONE is in the padding
        level = np.partition(cosines, -plan.count - 1)[:, -plan.count - 1]
        texts, near = np.nonzero(cosines > level[:, None])
        weights = cosines[texts, near] * np.minimum(1, (cosines[texts, near] - level[texts]) / _FADING_OVER)
        rows.append(csr_array((plan.weight * weights, (texts, near)), shape=(len(cosines), len(examples))))
    return vstack(rows, format="csr")


def by_dimension(edges: csr_array, hearing: Floats, sending: Floats, count: int) -> list[csr_array]:
    """ME-GCN's edges (Wang and others, 2022): in stream t, each is scaled by tanh(1 / |u[t] - v[t]|).

    The vectors are of length 1, and are stretched so that a dimension's spread is about 1.
    """
    gaps = (
        abs(hearing[owners(edges.indptr), :count] - sending[edges.indices, :count]) * hearing.shape[1] ** 0.5
    )
    scales = np.tanh(1 / gaps.clip(1e-3)).T
    return [csr_array((edges.data * own, edges.indices, edges.indptr), shape=edges.shape) for own in scales]
