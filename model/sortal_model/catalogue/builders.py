"""From a batch's words to the graphs that its builder describes."""

from dataclasses import replace
from functools import cache

import networkx
import numpy as np
from scipy.sparse import csr_array, vstack

from sortal_model.arrays import Ints, KeyIndex, Keys, bounds_of, cut_evenly, find, owners, ranges
from sortal_model.catalogue import parts
from sortal_model.catalogue.graph import (
    NONE,
    Graph,
    arcs_of,
    counted,
    distinct_words,
    known_words,
    pair_keys,
    short_sentences,
)
from sortal_model.catalogue.links import folded_in, sampled_graph
from sortal_model.catalogue.parts import Window
from sortal_model.catalogue.statistics import Statistics
from sortal_model.kernels.ngrams import scramble
from sortal_model.linear.ngrams import ngrams_of
from sortal_model.parsing.parses import Parses
from sortal_model.recipes.plans import NgramPlan
from sortal_model.text.words import Words

# A text with more distinct words is cut into runs, where a graph over all of them would be quadratic or slow.
_NODES_IN_A_RUN = 256
WORDS_AND_PAIRS = NgramPlan()


def build(plan: parts.Builder, parses: Parses, statistics: Statistics) -> Graph:
    words = parses.words
    match plan:
        case parts.Whole():
            return Graph(np.arange(len(words.texts) + 1), np.full(len(words.texts), NONE))
        case parts.Tokens():
            return _tokens(plan, parses)
        case parts.Ngrams():
            return _ngrams(words, statistics)
        case parts.Window():
            return window_graph(plan, words, statistics)
        case parts.Related():
            return _related(plan, words, statistics)
        case parts.Ranked():
            return _ranked(plan, words, statistics)
        case parts.Groups():
            return _groups(words, statistics)
        case parts.SimilarWords():
            return known_words(words, statistics)
        case parts.TextGraph():
            return folded_in(plan, parses, statistics)
        case parts.Sampled():
            return sampled_graph(plan, words, statistics)


def _tokens(plan: parts.Tokens, parses: Parses) -> Graph:
    words = parses.words
    graph = arcs_of(parses) if plan.arcs else Graph(words.text_bounds, np.arange(len(words)))
    return replace(graph, rows=short_sentences(words))


def _ngrams(words: Words, statistics: Statistics) -> Graph:
    keys, first_word, *_ = ngrams_of(words, WORDS_AND_PAIRS)
    entries = statistics.word_index.find(keys)
    known = np.flatnonzero(entries != NONE)
    return Graph(np.searchsorted(first_word[known], words.text_bounds), first_word[known], entries[known])


def _groups(words: Words, statistics: Statistics) -> Graph:
    graph, node_of_word = distinct_words(words, words.text_of_word)
    sentences = words.sentence_bounds
    of_sentences = counted(owners(sentences), node_of_word, (len(sentences) - 1, len(graph)))
    entries = statistics.word_index.find(words.keys[graph.words])
    known = np.flatnonzero(entries != NONE)
    topics = statistics.related[entries[known]].tocoo()
    members = known[topics.row]
    present, hyperedge = np.unique(graph.texts[members] << 32 | topics.col, return_inverse=True)
    of_topics = counted(hyperedge, members, (len(present), len(graph)))
    return replace(graph, hyperedges=vstack([of_sentences, of_topics], format="csr"))


def window_graph(plan: Window, words: Words, statistics: Statistics) -> Graph:
    """An edge's weight is how often its words share a window."""
    runs = owners(short_sentences(words)) if plan.by_sentence else words.text_of_word
    graph, node_of_word = distinct_words(words, runs)
    edges = _meetings(node_of_word, runs, plan.size, len(graph))
    graph = replace(graph, edges=edges if plan.directed else edges + edges.T)
    if plan.wider:
        wide = _meetings(node_of_word, runs, plan.wider, len(graph))
        graph = replace(graph, more_edges=[wide + wide.T], rows=cut_evenly(graph.bounds, _NODES_IN_A_RUN))
    if plan.most_pairs:
        graph = replace(
            graph,
            entries=statistics.word_index.find(words.keys[graph.words]),
            pairs=statistics.pair_index.find(pair_keys(graph, words)[0]),
        )
    if plan.by_sentence:
        graph = replace(graph, candidates=_across_sentences(graph, runs[graph.words]))
    return _with_masters(graph) if plan.master else graph


def _meetings(node_of_word: Ints, runs: Ints, window: int, nodes: int) -> csr_array:
    """[nodes, nodes] how often each has the other shortly before it."""
    near = [np.flatnonzero(runs[apart:] == runs[:-apart]) for apart in range(1, window)]
    earlier = node_of_word[np.concatenate(near)]
    later = node_of_word[np.concatenate([first + apart for apart, first in enumerate(near, 1)])]
    return counted(later, earlier, (nodes, nodes))


def _across_sentences(graph: Graph, sentence: Ints) -> csr_array:
    """From each node to all of the sentences before and after its own. All of the text's would be quadratic."""
    borders = np.searchsorted(sentence, sentence[:, None] + np.arange(-1, 3))  # [nodes, 4]
    borders = borders.clip(graph.bounds[graph.texts, None], graph.bounds[graph.texts + 1, None])
    starts, lengths = borders[:, ::2], borders[:, 1::2] - borders[:, ::2]
    columns = ranges(starts.ravel(), lengths.ravel())
    contents = np.ones(len(columns), np.float32), columns, bounds_of(lengths.sum(axis=1))
    return csr_array(contents, shape=(len(graph), len(graph)))


def _with_masters(graph: Graph) -> Graph:
    """Each text's last node."""
    assert graph.edges is not None
    bounds = graph.bounds + np.arange(len(graph.bounds))
    moved, masters, edges = (
        np.arange(len(graph)) + graph.texts,
        bounds[graph.texts + 1] - 1,
        graph.edges.tocoo(),
    )
    shape = bounds[-1], bounds[-1]
    spokes = counted(moved, masters, shape)
    among_words = csr_array((edges.data, (moved[edges.row], moved[edges.col])), shape=shape)
    return Graph(
        bounds, np.insert(graph.words, graph.bounds[1:], NONE), edges=among_words + spokes + spokes.T
    )


def _related(plan: parts.Related, words: Words, statistics: Statistics) -> Graph:
    graph, node_of_word = distinct_words(words, words.text_of_word)
    if plan.content_words:
        kept = np.flatnonzero(find(statistics.common, words.keys[graph.words]) == NONE)
        graph = Graph(np.searchsorted(kept, graph.bounds), graph.words[kept])
    size, entries = len(statistics.words), statistics.word_index.find(words.keys[graph.words])
    known = np.flatnonzero(entries != NONE)
    # A row of the table is short, so going through it is linear in the text, as trying every pair is not.
    cells = statistics.related[entries[known]].tocoo()
    view, entry = np.divmod(cells.col, size)
    nodes = KeyIndex(_in_text(graph.texts[known], entries[known]))
    other = nodes.find(_in_text(graph.texts[known[cells.row]], entry))
    views = []
    for number in range(len(plan.relations)):
        own = np.flatnonzero((other != NONE) & (view == number))
        edges = csr_array((cells.data[own], (known[cells.row[own]], known[other[own]])), (len(graph),) * 2)
        views.append(edges.maximum(edges.T))
    if not plan.adjacent:
        return replace(graph, edges=views[0], more_edges=views[1:])
    beside = _meetings(node_of_word, words.text_of_word, 2, len(graph))
    return _with_masters(replace(graph, edges=views[0] + beside + beside.T))


def _in_text(texts: Ints, entries: Ints) -> Keys:
    return scramble((texts << 32 | entries).astype(np.uint64))


def _ranked(plan: parts.Ranked, words: Words, statistics: Statistics) -> Graph:
    """Nodes are in the order of rank. An edge's weight is the sender's share of its two words' TF-IDF."""
    graph, _ = distinct_words(words, words.text_of_word)
    assert graph.weights is not None
    idf = np.append(statistics.idf, statistics.idf.max())  # a new word is as rare as any
    weights = graph.weights * idf[statistics.word_index.find(words.keys[graph.words])]
    order, runs = np.lexsort((-weights, graph.texts)), cut_evenly(graph.bounds, _NODES_IN_A_RUN)
    each = (
        _havel_hakimi(size, plan.most_edges) + first for first, size in zip(runs, np.diff(runs), strict=False)
    )
    hearing, sending = np.concatenate([np.zeros((0, 2), np.int64), *each]).T
    shares = weights[order[sending]] / (weights[order[sending]] + weights[order[hearing]])
    edges = csr_array((2 * shares, (hearing, sending)), shape=(len(graph), len(graph)))  # as a loop has 1
    return Graph(graph.bounds, graph.words[order], edges=edges)


@cache
def _havel_hakimi(nodes: int, most_edges: int) -> Ints:
    """[edges, 2] both ways. Degrees fall evenly from the first node to 1, and are lowered until a graph has them."""
    degrees = np.ceil(min(most_edges, nodes - 1) * np.arange(nodes, 0, -1) / nodes).astype(int)
    while not networkx.is_graphical(degrees.tolist()):
        degrees[np.count_nonzero(degrees == degrees[0]) - 1] -= 1
    return np.array(networkx.havel_hakimi_graph(degrees.tolist()).to_directed().edges, np.int64).reshape(
        -1, 2
    )
