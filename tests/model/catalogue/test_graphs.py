"""The graphs that builders make, of texts small enough to work out by hand."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

from sortal_model.catalogue import parts
from sortal_model.catalogue.builders import build
from sortal_model.catalogue.graph import strongest
from sortal_model.catalogue.links import by_dimension, nearest_examples
from sortal_model.catalogue.networks.folding import CorpusGraph, FoldingIn, Links, Recording
from sortal_model.parsing.chain import ChainParser
from sortal_model.parsing.parses import Parses
from sortal_training.catalogue import relations
from sortal_training.catalogue.relations import colours_of, page_ranks
from sortal_training.catalogue.statistics import StatisticsFitter
from sortal_training.catalogue.topics import ladder


def read(*texts):
    return ChainParser().parse(texts)


def fitted(plan, *texts, labels=2):
    return StatisticsFitter([read(text) for text in texts], np.zeros(labels), None, 0).fit(plan)


def graph_of(plan, *texts, statistics=None):
    """And each node's word."""
    parses = read(*texts)
    graph = build(plan, parses, statistics)
    return graph, [[*parses.words.forms(), "*"][word] for word in graph.words]


def named(matrix, names):
    cells = matrix.tocoo()
    return {
        names[row] + names[column]: value
        for row, column, value in zip(*cells.coords, cells.data, strict=True)
    }


def vocabulary_of(statistics, letters):
    spelt = dict(zip(read(" ".join(letters)).words.keys.tolist(), letters, strict=True))
    return [spelt[key] for key in statistics.words.tolist()]


def sparse(rows):
    return csr_array(np.array(rows, np.float32))


def test_a_window_counts_meetings_of_distinct_words_within_a_text():
    graph, names = graph_of(parts.Window(3), "a b c a", "d")
    assert sorted(names) == [*"abcd"] and graph.bounds.tolist() == [0, 3, 4]
    assert named(graph.edges, names) == {"ab": 2, "ba": 2, "ac": 2, "ca": 2, "bc": 1, "cb": 1}


def test_a_word_hears_the_one_before_it_and_its_own_texts_master():
    graph, names = graph_of(parts.Window(2, directed=True, master=True), "a b", "c")
    assert names[2:] == ["*", "c", "*"]
    names[2] = "+"
    assert named(graph.edges, names) == dict.fromkeys(["ba", "a+", "+a", "b+", "+b", "c*", "*c"], 1)


def test_a_pair_has_a_weight_of_its_own_only_if_two_texts_have_it():
    plan = parts.Window(2, most_pairs=10)
    graph, names = graph_of(plan, "a b c", statistics=fitted(plan, "a b c", "a b").statistics)
    numbers = named(csr_array((graph.pairs + 2, graph.edges.indices, graph.edges.indptr)), names)
    assert {numbers["ab"], numbers["ba"]} == {2, 3} and numbers["bc"] == numbers["cb"] == 1


def test_windows_end_with_a_sentence_and_candidates_reach_into_the_next():
    graph, names = graph_of(parts.Window(3, by_sentence=True), "a b\n\nc\n\nd", "e")
    assert named(graph.edges, names).keys() == {"ab", "ba"}
    assert named(graph.candidates, names).keys() == {"ac", "bc", "ca", "cb", "cd", "dc"}


def test_hyperedges_are_sentences_and_topics():
    statistics = fitted(parts.Groups(), "a b c d").statistics
    in_topic = [[word in "ac", word == "d"] for word in vocabulary_of(statistics, "abcd")]
    graph, names = graph_of(
        parts.Groups(), "a b\n\nc x", "a", statistics=replace(statistics, related=sparse(in_topic))
    )
    groups = ["".join(sorted(np.array(names)[row > 0])) for row in graph.hyperedges.toarray()]
    assert groups == ["ab", "cx", "a", "ac", "a"]


def test_topics_gather_the_words_that_go_together():
    texts = ["a b c", "d e f"] * 20
    for statistics in (
        fitted(parts.Groups(3), *texts).statistics,
        fitted(parts.TextGraph(topics=2), *texts).statistics,
    ):
        words, topics = np.array(vocabulary_of(statistics, "abcdef")), statistics.related.toarray().T
        assert sorted("".join(sorted(words[topic > 0.9])) for topic in topics) == ["abc", "def"]


def test_fasttext_has_a_node_for_each_known_word_and_pair():
    statistics = fitted(parts.Ngrams(), "a b", "c").statistics
    graph, names = graph_of(parts.Ngrams(), "a b c", "x", "b a", statistics=statistics)
    assert names == [*"aabc", *"ba"] and graph.bounds.tolist() == [0, 4, 4, 6]
    assert len(set(graph.entries)) == len(statistics.words) == 4


def test_dependency_edges_run_both_ways():
    words = read("a b c").words
    graph = build(parts.Tokens(arcs=True), Parses(words, np.array([2, 1, 0])), None)
    assert named(graph.edges, "abc").keys() == {"ac", "ca", "bc", "cb"}


def test_the_text_graph_has_positive_pmi_between_words_and_tfidf_to_documents():
    # The windows are ab, bc, ab, d and d. So a and b meet in 2 of 5, and are in 2 and 3.
    whole = fitted(parts.TextGraph(window=2), "a b c", "a b", "d d", "d")
    names = vocabulary_of(whole.statistics, "abcd")
    assert named(whole.among_anchors[0], names) == pytest.approx(
        dict.fromkeys(["ab", "ba", "bc", "cb"], math.log(5 / 3))
    )
    assert whole.links.toarray()[2, names.index("d")] == pytest.approx(2 * math.log(5 / 2))
    assert whole.links.nnz == 7


def test_a_document_links_to_its_words_topics():
    plan = parts.TextGraph(topics=2)
    statistics = fitted(plan, "a b").statistics
    topics = sparse([[word == "a", word == "b"] for word in vocabulary_of(statistics, "ab")])
    graph, names = graph_of(plan, "a a a b", "x", "b", statistics=replace(statistics, related=topics))
    assert graph.as_rows(4).toarray()[:, 2:].tolist() == [[0.75, 0.25], [0, 0], [0, 1]]
    assert names[2:] == ["*", "*", "b", "*"]


def test_tensorgcn_also_joins_words_by_arcs_and_by_similarity():
    texts = ["a b", "a c", "c"]
    statistics = fitted(parts.TextGraph(), *texts).statistics
    by_arcs = relations.by_dependency([read(*texts)], statistics)
    assert named(by_arcs, vocabulary_of(statistics, "abc")) == {"ab": 1, "ba": 1, "ac": 0.5, "ca": 0.5}
    similar = relations.by_similarity(np.array([[2.0, 0], [3, 4], [-1, 0]]))
    np.testing.assert_allclose(similar.toarray(), [[0, 0.6, 0], [0.6, 0, 0], [0, 0, 0]], atol=1e-6)


def test_page_rank_reaches_a_word_through_a_document_and_colours_tell_places_apart():
    # Words 0 and 1 share document 3. Word 2 has document 4 to itself.
    edges = sparse([[0, 0, 0, 1, 0], [0, 0, 0, 1, 0], [0, 0, 0, 0, 1], [1, 1, 0, 0, 0], [0, 0, 1, 0, 0]])
    back = 0.5 * (1 / 4 + 1 / 16)  # after two steps, and after four
    expected = [[0.5 + back / 2, back / 2, 0], [back / 2, 0.5 + back / 2, 0], [0, 0, 0.5 + back]]
    np.testing.assert_allclose(page_ranks(edges, 3, restart=0.5).toarray(), expected)
    colours = colours_of(edges, 3)
    assert colours[0] == colours[1] != colours[2]


def test_a_sampled_graph_has_the_document_and_its_highest_ranked_words_even_those_that_it_lacks():
    plan = parts.Sampled(neighbours=2)
    statistics = fitted(parts.TextGraph(), "a b c").statistics
    names = vocabulary_of(statistics, "abc")
    ranks = sparse(
        [[{"aa": 3, "ab": 0.5, "ac": 1, "bb": 1}.get(row + column, 0) for column in names] for row in names]
    )
    graph, words = graph_of(plan, "x", "a", "b", statistics=replace(statistics, related=ranks))
    assert graph.bounds.tolist() == [0, 0, 3, 5]
    nodes = [[*names, "#"][entry] for entry in graph.entries]
    assert dict(zip(nodes[:3], zip(words, graph.weights, strict=True), strict=False)) == {
        "#": ("*", 0),
        "a": ("a", 0.75),
        "c": ("*", 0.25),
    }
    assert named(graph.edges, nodes).keys() == {"#a", "a#", "#c", "c#", "#b", "b#"}


@given(st.lists(st.lists(st.integers(0, 4), min_size=5, max_size=5), min_size=1), st.integers(1, 6))
def test_the_strongest_cells_are_kept(rows, most):
    for row, kept in zip(rows, strongest(sparse(rows), most).toarray().tolist(), strict=True):
        best = sorted(range(5), key=lambda column: -row[column])[:most]
        assert kept == [value * (column in best) for column, value in enumerate(row)]


def test_a_new_text_hears_the_frozen_graph_and_sends_nothing():
    # Two words, joined by 1, and a document with an edge of 2 to the first. Their degrees are 4, 2 and 3.
    recording = Recording([CorpusGraph(sparse([[0, 1], [1, 0]]), sparse([[2, 0]]), one_way=False)])
    adjacency = np.array([[1, 1, 2], [1, 1, 0], [2, 0, 1]]) / np.sqrt(np.outer([4, 2, 3], [4, 2, 3]))
    first = np.array([1, 10, 100])
    second = adjacency @ first
    spread = recording.spread(recording.spread(torch.tensor(first).float()[:, None]))
    np.testing.assert_allclose(spread.flatten(), adjacency @ second, rtol=1e-5)

    # One with an edge of 3 to the second word, and so a degree of 4; and a copy of the one in the graph.
    folding = FoldingIn([Links(sparse([[0, 3], [2, 0]]), one_way=False)], recording.sent)
    heard = folding.spread(folding.spread(torch.tensor([[7.0], [100.0]]))).flatten()
    once = 3 / math.sqrt(4 * 2) * first[1] + 7 / 4
    np.testing.assert_allclose(heard, [3 / math.sqrt(4 * 2) * second[1] + once / 4, spread[2, 0]], rtol=1e-5)


def test_in_hetegcn_words_hear_only_words_and_a_document_only_its_words():
    graph = CorpusGraph(sparse([[0, 1], [1, 0]]), sparse([[3, 4]]), one_way=True)
    heard, _ = graph.propagate(torch.tensor([[1.0], [10], [100]]))
    np.testing.assert_allclose(heard.flatten(), [5.5, 5.5, 0.6 * 1 + 0.8 * 10], rtol=1e-5)


def test_each_view_has_its_own_edges_and_degrees():
    views, links, states = (
        [sparse([[0, 1], [1, 0]]), sparse([[0, 5], [5, 0]])],
        sparse([[2, 1]]),
        torch.randn(3, 4),
    )
    graphs = [CorpusGraph(own, links, False) for own in views]
    apart = [own.propagate(half)[0] for own, half in zip(graphs, states.chunk(2, 1), strict=True)]
    torch.testing.assert_close(Recording(graphs).spread(states), torch.cat(apart, dim=1))


def table_of(statistics, letters, *views):
    names = vocabulary_of(statistics, letters)
    return replace(
        statistics,
        related=sparse([[own.get(row + column, 0) for own in views for column in names] for row in names]),
    )


def test_mlgnn_has_a_small_window_and_a_wide_one():
    graph, names = graph_of(parts.Window(2, wider=3), "a b c d")
    assert named(graph.edges, names).keys() == {"ab", "ba", "bc", "cb", "cd", "dc"}
    assert named(graph.more_edges[0] - graph.edges, names).keys() == {"ac", "ca", "bd", "db"}


def test_each_graph_of_the_vocabulary_is_cut_down_to_the_texts_own_words():
    plan = parts.Related(("pmi", "counts"))
    statistics = table_of(fitted(plan, "a b c d").statistics, "abcd", {"ab": 2, "ad": 5}, {"cb": 3})
    graph, names = graph_of(plan, "a b c x", "d", statistics=statistics)
    assert named(graph.edges, names) == {"ab": 2, "ba": 2}
    assert named(graph.more_edges[0], names) == {"bc": 3, "cb": 3}


def test_regnn_adds_adjacent_words_and_a_master_to_the_pmi_edges():
    plan = parts.Related(("pmi",), adjacent=True)
    statistics = table_of(fitted(plan, "a b c").statistics, "abc", {"ac": 2})
    graph, names = graph_of(plan, "a b c", statistics=statistics)
    edges = {pair: weight for pair, weight in named(graph.edges, names).items() if pair[0] < pair[1]}
    assert edges == {"ab": 1, "bc": 1, "ac": 2, "*a": 1, "*b": 1, "*c": 1}


def test_the_commonest_words_are_no_content_words():
    plan = parts.Related(("pmi",), content_words=True)
    statistics = fitted(plan, "the", " ".join(f"the w{number}" for number in range(1000))).statistics
    assert sorted(graph_of(plan, "the w7 new", statistics=statistics)[1]) == ["new", "w7"]


def test_words_also_relate_by_counts_by_npmi_and_by_distance():
    # The windows are ab, bc, ab, d and d.
    words = [read("a b c", "a b", "d d", "d").words]
    statistics = fitted(parts.TextGraph(), "a b c d").statistics
    names = vocabulary_of(statistics, "abcd")
    assert named(relations.by_counts(words, statistics, 2), names) == dict.fromkeys(
        ["ab", "ba", "bc", "cb"], 1
    )
    npmi = named(relations.by_pmi(words, statistics, 2, normalised=True), names)
    assert (npmi["ab"], npmi["bc"]) == pytest.approx(math.log(5 / 3) / np.log([5 / 2, 5]))
    near = relations.by_distance(np.array([[0.0], [1], [3]])).toarray()
    np.testing.assert_allclose(near[0], [0, math.exp(-1 / 2), math.exp(-3 / 2)], rtol=1e-5)


def test_in_gtnt_a_higher_tfidf_gives_more_edges_and_more_say():
    plan = parts.Ranked(most_edges=3)
    graph, names = graph_of(
        plan, "d c c b b b a a a a e e e e e", statistics=fitted(plan, "a b c d e").statistics
    )
    assert names == [*"eabcd"] and np.diff(graph.edges.indptr).tolist() == [3, 2, 2, 2, 1]
    assert (graph.edges[1, 0], graph.edges[0, 1]) == pytest.approx([2 * 5 / 9, 2 * 4 / 9])


def test_a_text_hears_its_nearest_examples_but_not_itself_and_an_edge_fades_at_a_tie():
    examples, plan = (
        np.array([[1, 0], [0.8, 0.6], [0.6, 0.8], [0.6, -0.8]]),
        parts.Nearest(("tfidf",), 2, 0.5),
    )
    edges = nearest_examples(plan, np.array([[1.0, 0], [1, 0], [0, 0]]), examples, np.array([-1, 0, -1]))
    np.testing.assert_allclose(edges.toarray(), [[0.5, 0.4, 0, 0], [0, 0.4, 0, 0], [0, 0, 0, 0]])


def test_textgtls_graphs_join_texts_by_their_words_and_by_their_arcs():
    plan = parts.TextGraph((), nearest=parts.Nearest(("tfidf", "arcs"), 1))
    statistics = fitted(plan, "c b a d", "a b c e f", "c e f", "a d").statistics
    by_words, by_arcs = graph_of(plan, "c a e b f", statistics=statistics)[0].nearest
    assert by_words.indices.tolist() == [1] and not by_arcs.nnz  # the chain's arcs are all new
    assert graph_of(plan, "x d a", statistics=statistics)[0].nearest[1].indices.tolist() == [3]


def test_no_unlabelled_text_is_among_the_examples_that_a_version_keeps():
    plan = parts.TextGraph((), nearest=parts.Nearest(("tfidf",), 1))
    whole = StatisticsFitter([read("a b", "b c")], np.zeros(2), None, 0, [read("a c")]).fit(plan)
    assert whole.statistics.examples.shape[1] == 2 and whole.links.shape[0] == 3


def test_in_me_gcn_each_dimension_weighs_the_same_edges_in_its_own_way():
    first, second = by_dimension(sparse([[2]]), np.array([[1.0, 0, 0, 0]]), np.array([[0, 0.25, 0, 0]]), 2)
    assert (first[0, 0], second[0, 0]) == pytest.approx([2 * math.tanh(1 / 2), 2 * math.tanh(2)])


def test_a_new_text_hears_examples_as_a_text_in_the_graph_does():
    # No anchors. Documents 0 and 2 send, and 1 hears both.
    links = sparse([[0, 1], [1, 2], [0, 0]])
    recording = Recording([CorpusGraph(sparse(np.zeros((0, 0))), links, False, np.array([0, 2]))])
    spread = recording.spread(states := torch.tensor([[1.0], [10], [100]]))
    assert float(spread[1]) == pytest.approx(1 / math.sqrt(4 * 2) + 10 / 4 + 2 * 100 / math.sqrt(4 * 1))
    torch.testing.assert_close(
        FoldingIn([Links(links[[1]], False)], recording.sent).spread(states[1:2]), spread[1:2]
    )
    assert recording.neighbours(states)[0].matrix.toarray().tolist() == [[1, 0, 1], [1, 1, 2], [0, 0, 1]]


def test_in_hgat_a_text_has_only_its_likeliest_topics_and_words_have_none():
    plan = parts.TextGraph(topics=2, likeliest_topics=1)
    whole = fitted(plan, *["a b c", "d e f"] * 20)
    assert not whole.among_anchors[0][:, 6:].nnz
    graph, _ = graph_of(plan, "a b d", "d", statistics=whole.statistics)
    assert sorted(graph.as_rows(8)[:, 6:].indices) == [0, 1]


def test_dhtg_makes_coarser_topics_of_finer_ones():
    # Four pairs of words. The first two pairs also go together a little, as do the last two.
    table = np.kron(np.eye(4), np.full((2, 2), 3)) + np.kron(np.eye(2), np.ones((4, 4)))
    shares, to_words, between = (each.toarray() for each in ladder(sparse(table), (4, 2), 0))
    fine, coarse = shares[:, :4].argmax(axis=1), shares[:, 4:].argmax(axis=1)
    assert len(set(fine)) == 4 and (fine[::2] == fine[1::2]).all()
    assert sorted([coarse[:4].tolist(), coarse[4:].tolist()]) == [[0] * 4, [1] * 4]
    assert not to_words[:, 4:].any() and (between[fine, 4 + coarse] > 0.9).all()
    assert between[fine[0], fine[2]] > 2 * between[fine[0], fine[4]]  # by cosine, within a level
