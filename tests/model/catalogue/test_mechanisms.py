"""What defines each system, on a graph small enough to work out by hand."""

import math

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array
from torch_geometric.nn import APPNP, ChebConv, GCNConv, SGConv, SSGConv

from sortal_model.catalogue.graph import Graph
from sortal_model.catalogue.networks import (
    assembled,  # noqa: F401
)
from sortal_model.catalogue.networks.batch import Batch, CataloguePart, Context
from sortal_model.catalogue.networks.folding import CorpusGraph, FoldingIn, Links, Recording
from sortal_model.catalogue.networks.sequences import Lstm
from sortal_model.catalogue.networks.sparse import Sparse
from sortal_model.catalogue.parts import part
from sortal_model.catalogue.statistics import Statistics
from sortal_model.parsing.chain import ChainParser
from sortal_model.recipes.presets import recipe_named
from sortal_training.catalogue.network import assemble
from sortal_training.pretrained.sentence_encoders import pretrained_transformer
from sortal_training.pretrained.vector_sources import load_vectors

PATH = [[0, 1, 0], [1, 0, 1], [0, 1, 0]]  # 0 - 1 - 2
PATH_EDGES = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])


def sparse(rows):
    return csr_array(np.array(rows, np.float32))


def column(*values):
    return torch.tensor(values, dtype=torch.float32)[:, None]


def batch_of(*sizes, steps=(), words=None, **fields):
    nodes = np.arange(sum(sizes)) if words is None else np.array(words)
    return Batch(Graph(np.cumsum([0, *sizes]), nodes, **fields), None, steps=list(steps))


def made(plan, width, recipe, labels=1, **statistics):
    """With every weight at 1 and every bias at 0. The recipe must have a part of this kind."""
    assembly = recipe_named(recipe).assembly
    assert plan["part"] in [each["part"] for each in (*assembly.layers, assembly.readout)]
    context = Context(assembly, Statistics(np.zeros(labels, np.float32), **statistics), None)
    module = CataloguePart.made(plan, width, context).eval().requires_grad_(False)
    for name, weight in module.named_parameters():
        weight.fill_("bias" not in name)
    return module


def close(values, expected):
    np.testing.assert_allclose(values.detach().flatten(), np.ravel(expected), atol=1e-5)


def test_a_sparse_product_has_the_gradients_of_a_dense_one():
    matrix, dense = (
        sparse([[0, 2, 1], [0, 0, 0], [3, 0, 0], [1, 1, 0]]),
        torch.randn(3, 2, requires_grad=True),
    )
    edges, direction = Sparse(matrix), torch.randn(4, 2)
    weights = edges.weights.clone().requires_grad_()
    whole = torch.zeros(4, 3).index_put((edges.rows, edges.columns), weights)
    expected = torch.autograd.grad(whole @ dense, [dense, weights], direction)
    torch.testing.assert_close(
        torch.autograd.grad(edges.times(dense, weights), [dense, weights], direction), expected
    )
    torch.testing.assert_close(torch.autograd.grad(edges.times(dense), dense, direction)[0], expected[0])


def test_a_filter_reads_a_stretch_of_its_own_text():
    layer = made(part("Filters", spans=[2, 3], width=1), 1, "cnn")
    close(layer(column(1, 2, 4, 8), batch_of(3, 1)), [[3, 7], [6, 6], [4, 4], [8, 8]])


@pytest.mark.parametrize(
    ("recipe", "expected"), [("lstm", [[3, 30], [4, 40]]), ("bilstm", [[3, 10], [4, 40]])]
)
def test_an_lstm_is_read_where_each_direction_ends(recipe, expected):
    readout = made(recipe_named(recipe).assembly.readout, 2, recipe)
    close(readout.pooled(batch_of(3, 1, steps=[column(1, 2, 3, 4) * torch.tensor([1, 10])])), expected)


def test_an_lstm_reads_each_text_as_if_alone():
    layer = Lstm(2, None, width=4, both_ways=True)
    states = torch.randn(5, 2)
    alone = layer.lstm(states[3:, None], torch.tensor([2]))
    close(layer(states, batch_of(3, 2))[3:], alone.detach())


def test_text_level_gnn_blends_a_word_with_its_strongest_weighted_neighbour():
    keys = np.arange(3, dtype=np.uint64)
    layer = made(part("MaxBlend", steps=1), 1, "text-level-gnn", words=keys, pairs=keys[:1])
    layer.pair_weights.copy_(torch.tensor([1, 5]))
    layer.own_shares.copy_(column(0, 0, math.log(3), 0))  # halves, but three quarters for the second word
    batch = batch_of(3, edges=sparse(PATH), entries=np.arange(3), pairs=np.array([-1, 0, -1, -1]))
    close(layer(column(1, 2, 4), batch), [(1 + 2) / 2, 0.75 * 2 + 0.25 * max(5 * 1, 4), (4 + 2) / 2])


@pytest.mark.parametrize(("recipe", "heard"), [("texting", [2, 5, 2] / np.sqrt(2)), ("mpad", [2, 2.5, 2])])
def test_a_gru_cell_takes_in_the_normalised_neighbours(recipe, heard):
    weights = recipe_named(recipe).assembly.layers[0].get("weights", "symmetric")
    layer, own = made(part("Gated", steps=1, weights=weights), 1, recipe), np.array([1, 2, 4]) / 10
    gate = 1 / (1 + np.exp(-np.divide(heard, 10) - own))
    expected = gate * own + (1 - gate) * np.tanh(np.divide(heard, 10) + gate * own)
    close(layer(column(*own), batch_of(3, edges=sparse(PATH))), expected)


def test_texting_adds_the_mean_and_the_maximum_of_gated_words():
    readout = made(recipe_named("texting").assembly.readout, 1, "texting")
    gated = math.tanh(1) / (1 + math.exp(-1))
    close(readout(batch_of(2, steps=[column(0, 1)])), [gated / 2 + gated])


def test_mpad_reads_the_words_and_the_master_after_each_step():
    readout = made(part("Attend", with_master=True), 1, "mpad")
    steps = [column(9, 9, 9), column(0, 1, 5), column(2, 2, 7)]
    attended = 1 / (1 + math.exp(-math.tanh(1)))
    close(readout.pooled(batch_of(3, words=[0, 1, -1], steps=steps)), [attended, 5, 2, 7])


def test_dadgnn_mixes_the_powers_of_its_attention():
    layer = made(part("Diffuse", hops=2, heads=1), 1, "dadgnn")
    layer.scores.weight.zero_()  # even attention: 6, 0, 0 becomes 3, 2, 0 and then 5/2, 5/3, 1
    layer.hop_shares.copy_(torch.tensor([1, 1, 2]).log())
    diffused = np.array([6 + 3 + 5, 2 + 10 / 3, 2]) / 4
    close(layer(column(6, 0, 0), batch_of(3, edges=sparse(PATH))), diffused + np.array([6, 0, 0]))


def test_textssl_adds_only_the_edges_that_pass_its_threshold_and_draws_them_in_training():
    layer = made(part("LearntEdges", threshold=0.5, temperature=1), 1, "textssl")
    layer.scores.weight.copy_(column(0, math.log(3)))  # a sender of 1 has 3/4, and one of -1 has 1/4
    candidates, states = sparse([[0, 1, 1], [1, 0, 0], [1, 0, 0]]), column(0, 1, -1)
    edges, weights = layer.chosen(states, Sparse(candidates))
    assert edges.edge_index.tolist() == [[1], [0]]
    close(weights, [0.5])
    close(layer(states, batch_of(3, edges=0 * candidates, candidates=candidates)), [0.5 / 1.5, 2, 0])
    torch.manual_seed(0)
    draws = [layer.train().chosen(states, Sparse(candidates))[0].columns.tolist() for _ in range(400)]
    assert [np.mean([sender in each for each in draws]) for sender in (1, 2)] == pytest.approx(
        [0.75, 0.25], abs=0.07
    )


def test_hypergat_attends_to_a_hyperedges_words_and_then_to_a_words_hyperedges():
    layer = made(part("HyperAttention", width=1), 1, "hypergat")
    layer.to_hyperedges.att_src.fill_(math.log(3))  # so of 1 and 2 it makes 7/4, and of 2 and 4 it makes 19/5
    layer.to_nodes.att_src.zero_()
    batch = batch_of(3, hyperedges=sparse([[1, 1, 0], [0, 1, 1]]))
    close(layer(column(1, 2, 4), batch), [7 / 4, (7 / 4 + 19 / 5) / 2, 19 / 5])


def test_self_attention_stays_in_its_row():
    layer = made(part("SelfAttention", heads=1), 1, "syntax-capsule")
    close(
        layer(column(0, 1, 5), batch_of(3, rows=np.array([0, 2, 3]))), [0.5, 1 + 1 / (1 + math.exp(-1)), 10]
    )


def test_tg_transformer_has_weights_for_documents_and_a_graph_residual():
    layer = made(part("SelfAttention", heads=1, typed=True, graph_residual=True), 1, "tg-transformer")
    layer.of_words.weight.copy_(column(0, 0, 1))
    layer.of_documents.weight.copy_(column(0, 0, 10))
    fields = {"rows": np.array([0, 2]), "entries": np.array([-1, 0]), "edges": sparse([[0, 1], [1, 0]])}
    heard, residual = (10 * 1 + 2) / 2, (100 + 300) / 2
    close(
        layer(column(1, 2), batch_of(2, steps=[column(100, 300)], **fields)),
        np.array([1, 2]) + heard + residual,
    )


def test_a_node_is_routed_to_the_capsule_that_it_agrees_with():
    readout = made(part("Capsules", width=1, rounds=2), 1, "syntax-capsule", labels=2)
    readout.output["votes"].copy_(column(1, 0)[..., None])
    # The first round gives capsules of 1 and 0. Squashed to 1/2, the first agrees with the vote by 1/2.
    close(readout.routed(torch.ones(1, 1, 1), torch.ones(1, 1, 1)), [2 / (1 + math.exp(-0.5)), 0])


def test_graph_cnn_filters_are_chebyshev_polynomials_of_the_laplacian():
    statistics = {"words": np.arange(3, dtype=np.uint64), "related": sparse(PATH)}
    readout = made(part("Spectral", terms=3, filters=1), 1, "graph-cnn", **statistics)
    readout.filters.copy_(torch.tensor([1, 10, 100]))
    # The terms of 1, 0, 0 are itself; 0, -1/√2, 0; and 0, 0, 1.
    close(readout.filtered(column(1, 0, 0)), [1, -10 / math.sqrt(2), 100])
    reference = ChebConv(1, 1, K=3, bias=False).requires_grad_(False)
    for linear, weight in zip(reference.lins, readout.filters[0], strict=True):
        linear.weight.fill_(weight)
    close(
        readout.filtered(column(1, -2, 4)) / 100, reference(column(1, -2, 4), PATH_EDGES, lambda_max=2) / 100
    )


@pytest.mark.parametrize(
    ("plan", "recipe", "reference"),
    [
        (part("Convolve", width=1), "textgcn", lambda: GCNConv(1, 1, bias=False)),
        (part("Hops", count=2), "sgc", lambda: SGConv(1, 1, K=2, bias=False)),
        (
            part("Hops", count=2, mean=True, restart=0.25),
            "s2gc",
            lambda: SSGConv(1, 1, 0.25, K=2, bias=False),
        ),
    ],
)
def test_convolutions_agree_with_torch_geometric(plan, recipe, reference):
    reference = reference().requires_grad_(False)
    reference.lin.weight.fill_(1)
    states = column(1, 2, 4)
    close(made(plan, 1, recipe)(states, batch_of(3, edges=sparse(PATH))), reference(states, PATH_EDGES))


def test_in_tensorgcn_a_copy_hears_the_other_two():
    close(made(part("Exchange"), 1, "tensorgcn")(column(1, 2, 4).T, None), [6, 5, 3])


def test_nmgc_keeps_the_least_of_its_hops():
    # One hop takes 6, 0, 0 to 3, √6, 0, and the next to 5/2, 5/√6, 1.
    layer = made(part("LeastHop", count=2), 1, "nmgc")
    close(layer(column(6, 0, 0), batch_of(3, edges=sparse(PATH))), [5 / 2, 5 / math.sqrt(6), 0])


def test_each_of_textgtls_graphs_reads_the_states_from_all_three():
    layer = made(part("Convolve", width=1, fused=True), 1, "textgtl")
    apart, joined = sparse([[0, 0], [0, 0]]), sparse([[0, 1], [1, 0]])
    batch = batch_of(2, edges=apart, more_edges=[joined, apart])
    close(layer(torch.tensor([[1.0, 2, 4], [0, 0, 1]]), batch), [[7, 4, 7], [1, 4, 1]])


def test_gfn_convolves_each_graph_alone_and_then_fuses_them():
    apart, joined = sparse([[0, 0], [0, 0]]), sparse([[0, 1], [1, 0]])
    batch, states = batch_of(2, edges=joined, more_edges=[apart] * 3), torch.tensor([[2.0, 1, 1, 1], [0] * 4])
    heard = made(part("Restart", count=1, share=0.5), 1, "gfn")(states, batch)
    close(heard, [[1.5, 1, 1, 1], [0.5, 0, 0, 0]])
    close(made(part("Dense", width=1), 1, "gfn")(heard, batch), [4.5, 0.5])


def test_t_vgae_serves_its_means_and_in_training_draws_and_must_tell_edges_from_other_pairs():
    layer = made(part("AutoEncode", weight=1), 2, "t-vgae", words=np.arange(2, dtype=np.uint64))
    graph = CorpusGraph(sparse([[0, 0], [0, 0]]), sparse([[3, 0]]), one_way=True)

    def run(first, second):
        return layer(torch.tensor([[first, -9], [second, -9], [0.0, 0]]), Recording([graph]))[2]

    close(run(2, 5), [2])  # its one word's mean
    assert layer.loss == 0
    torch.manual_seed(0)
    layer.train()
    assert np.std([float(run(2, 5)) for _ in range(300)]) == pytest.approx(math.exp(2 - 3), rel=0.15)
    run(2, 2)
    alike = float(layer.loss)
    run(2, -2)
    assert layer.loss < alike - 1


def test_agnn_hears_most_from_the_neighbour_that_points_its_way():
    layer = made(part("CosineAttention"), 1, "knn-gcn")
    layer.sharpness.fill_(math.log(2))  # so a like counts 2, and an opposite 1/2
    heard = layer(column(1, 2, -4), batch_of(3, edges=sparse(PATH)))
    close(heard, [3 / 2, (2 * 1 + 2 * 2 - 4 / 2) / 4.5, (2 / 2 - 2 * 4) / 2.5])


def test_products_along_edges_have_the_gradients_of_dense_ones():
    edges, inputs = Sparse(sparse([[0, 2, 1], [3, 0, 0]])), [torch.randn(2, 4), torch.randn(3, 4)]
    hearing, sending = (each.requires_grad_() for each in inputs)
    direction = torch.randn(3)
    torch.testing.assert_close(
        torch.autograd.grad(edges.products(hearing, sending), inputs, direction),
        torch.autograd.grad((hearing @ sending.T)[edges.rows, edges.columns], inputs, direction),
    )


def test_hgat_weighs_types_and_then_nodes():
    layer = made(part("DualAttention", width=1), 1, "hgat", words=np.arange(2, dtype=np.uint64))
    for linear, weight in zip(layer.weights, [1, 1, 10], strict=True):
        linear.weight.fill_(weight)
    # Entities of 1 and 3 have a mean of 2, and so count 4 times as much as a document. There is no topic.
    layer.scores.weight.copy_(column(0, 0, 0, 0, math.log(2), 0, 0, 1))
    links, anchors = sparse([[1, 1] + [0] * 20]), column(1, 3, *[0] * 20)
    weights = np.exp([0.8 * 1, 0.8 * 3, 0.2 * 5])
    close(
        layer(column(0.5), FoldingIn([Links(links, False)], [anchors])), weights @ [1, 3, 5] / weights.sum()
    )


def test_mlgnn_takes_the_strongest_in_the_small_window_and_attends_over_the_wide_one():
    batch = batch_of(3, edges=sparse(PATH), more_edges=[sparse([[0, 1, 1], [1, 0, 1], [1, 1, 0]])])
    bottom, middle = made(part("MaxNeighbour"), 1, "mlgnn"), made(part("GraphAttention", heads=1), 1, "mlgnn")
    bottom.own_share.zero_()
    close(bottom(column(1, 2, 4), batch), [1.5, 3, 3])
    middle.scores.weight.copy_(column(0, math.log(2)))
    close(middle(column(1, 2, 4), batch), np.array([1, 2, 4]) + (2 * 1 + 4 * 2 + 16 * 4) / 22)


def test_gtnt_attends_more_to_the_more_important_word():
    layer = made(part("GraphAttention", heads=1, weighted=True), 1, "gtnt")
    layer.scores.weight.zero_()
    heard = layer(column(1, 6), batch_of(2, edges=sparse([[0, 0.5], [1.5, 0]])))
    close(heard, [1 + (1 + 0.5 * 6) / 1.5, 6 + (1.5 * 1 + 6) / 2.5])


def test_dagnn_keeps_a_share_of_its_input_at_each_hop():
    layer = made(part("Restart", count=2, share=0.25), 1, "dagnn")
    reference = APPNP(K=2, alpha=0.25)(column(1, 2, 4), PATH_EDGES)
    close(layer(column(1, 2, 4), batch_of(3, edges=sparse(PATH))), reference)


def test_diffpool_gives_clusters_the_states_and_edges_of_their_nodes():
    readout = made(part("Clusters", count=2), 1, "dagnn")
    readout.assign.weight.copy_(column(100, -100))
    batch = batch_of(3, 1, edges=sparse(np.zeros((4, 4))), steps=[column(1, 3, -5, 0)])
    states, edges = readout.coarsened(batch)
    close(states, [[2, -5], [0, 0]])
    close(edges, [np.eye(2), np.full((2, 2), 0.5)])


def test_in_dagnn_a_step_helps_the_critic_tell_domains_apart_and_makes_the_network_hide_them(small_sources):
    examples, others = (ChainParser().parse([text]) for text in ("card refund", "parcel login"))
    plan, vectors = recipe_named("dagnn").assembly, load_vectors(str(small_sources / "vectors.txt"), {}, [])

    def change_in_loss(stepped):
        torch.manual_seed(0)
        network = assemble(plan, [examples], [others], np.zeros(2, np.float32), vectors, 0).eval()
        network.of_examples(examples, np.arange(1))
        (before := network.extra_loss()).backward()
        torch.optim.SGD(network.get_submodule(stepped).parameters(), 0.1).step()
        return (network.extra_loss() - before).item()

    assert change_in_loss("_critic") < 0 < change_in_loss("encoder")


def test_regnn_feeds_a_gru_cell_by_additive_attention():
    layer = made(part("GatedAttention", steps=1, inner=1), 1, "regnn")
    weights = np.exp(np.tanh([[0, 1], [1, 2]]))
    heard, own = weights[:, 1] / weights.sum(axis=1), np.array([0, 1])
    gate = 1 / (1 + np.exp(-heard - own))
    expected = gate * own + (1 - gate) * np.tanh(heard + gate * own)
    close(layer(column(0, 1), batch_of(2, edges=sparse([[0, 1], [1, 0]]))), expected)


def test_igcn_tells_words_apart_by_ending_and_shape(small_sources):
    vectors = load_vectors(str(small_sources / "vectors.txt"), {}, [])
    context = Context(recipe_named("igcn").assembly, Statistics(np.zeros(1)), vectors)
    encoder = CataloguePart.made(part("TaggedVectors", width=1, tag_width=1), context)
    encoder.tags.data.normal_()
    words = ChainParser().tokenize(["walked talked walks Walked"])
    walked, talked, walks, capital = encoder(Batch(Graph(words.text_bounds, np.arange(4)), words))[:, 1]
    assert walked == talked and len({float(each.detach()) for each in (walked, walks, capital)}) == 3


def test_vgcn_bert_reads_vectors_made_from_a_texts_words_and_their_neighbours_in_the_vocabulary(
    small_sources,
):
    words = ChainParser().tokenize(["a b x"])
    statistics = Statistics(np.zeros(1), words.keys[:2], related=sparse([[0, 1], [1, 0]]))
    source = pretrained_transformer(str(small_sources / "encoder"), words.texts, 16).eval()
    context = Context(recipe_named("vgcn-bert").assembly, statistics, source)
    encoder = CataloguePart.made(part("GraphTokens", count=2, width=1), context).requires_grad_(False)
    encoder.table.copy_(column(2, 6))
    encoder.outward.weight.copy_(column(1, 10))
    close(rows := encoder.rows_of(words), [4, 4, 0])
    close(encoder.tokens(torch.tensor([[[1.0, 0], [2, -1], [9, 9]]]), rows[None]), [[12, 0], [120, 0]])
    with_graph = encoder(Batch(None, words))
    encoder.table.zero_()
    assert not torch.allclose(with_graph, encoder(Batch(None, words)), atol=1e-4)
