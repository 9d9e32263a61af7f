import json
import platform
import sys

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from safetensors.torch import load_file, save_file

from sortal_model.kernels import networks as kernels
from sortal_model.networks.layers import Dropout, Recurrent
from sortal_model.networks.lstm_gat import LstmGat
from sortal_model.networks.quantization import QuantizedRecurrent, clipping_range
from sortal_model.networks.tree_attention import TreeAttention
from sortal_model.parsing.parses import Parses
from sortal_model.recipes.presets import FAST, recipe_named
from sortal_model.runtime.exported import WEIGHTS_FILE, ExportedNetwork
from sortal_model.runtime.graphs import graphs_of, places_of
from sortal_model.runtime.onnx_graph import ExportedGraph
from sortal_model.runtime.word_vectors import WordVectors
from sortal_model.version.manifest import read_manifest
from sortal_training.fit.network import save_network
from sortal_training.fit.torch_setup import export
from support.commands import TEXTS, run


def test_a_word_attends_to_itself_its_head_and_its_dependents():
    attention = TreeAttention(1, heads=1, width=1)
    with torch.no_grad():
        attention.layer.lin.weight.fill_(1)
        attention.layer.att_src.zero_()
        attention.layer.att_dst.zero_()
    # A chain 0 - 1 - 2 rooted at 1, and a lone root. Equal scores make attention a mean.
    states = attention(torch.tensor([[1.0], [2.0], [6.0], [8.0]]), torch.tensor([1, 1, 1, 3]))
    assert states.flatten().tolist() == pytest.approx([1.5, 3, 4, 8])


MIXED = [*TEXTS[:60], " ".join(TEXTS[:90]), "x", "包裹包裹在哪里。我的包"]


@pytest.fixture
def saved(models, parser, tmp_path):
    def saved(name, **changes):
        plan, words = replace(recipe_named(name).network, **changes), parser.tokenize(MIXED)
        torch.manual_seed(0)
        tuned = [np.unique(words.keys)[::2]] if plan.tunes_vectors else []
        network = LstmGat(plan, WordVectors.load(models / "versions" / "v1"), 4, *tuned).eval()
        sharpness = 30 if plan.lstm_width else 3  # an LSTM's states are a tenth the size of vectors
        with torch.no_grad():
            for layer in network.encoder.layers:  # far from even attention
                layer.layer.att_src *= sharpness
                layer.layer.att_dst *= sharpness
                layer.layer.bias.normal_(std=0.1)
            for added in (network.places, network.table):
                if added is not None:
                    added.normal_(std=3)  # enough to saturate some gates
        save_network(network, words, tmp_path)
        return network, ExportedNetwork(tmp_path, plan)

    return saved


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [
        ("fast:bits=32", 1e-4),
        ("fast:size=small,bits=32", 1e-4),
        ("fast:vectors=tuned,bits=32,layers=0", 1e-4),
        ("fast:lstm=no,pooling=mean,heads=3,layers=1", 1e-4),
        ("paper", 1e-4),
        ("fast", 2e-3),
        ("paper:bits=8", 2e-3),
    ],
)
def test_the_kernels_agree_with_torch_and_torch_geometric(name, tolerance, saved, parser):
    network, served = saved(name, joins_letters=True)
    for texts in (["one"], MIXED):
        parses = parser.parse(texts)
        with torch.no_grad():
            np.testing.assert_allclose(served.score(parses), network(parses).numpy(), atol=tolerance)


@pytest.mark.parametrize("name", ["fast", "fast:bits=32", "paper"])
def test_a_text_has_exactly_the_same_logits_in_any_batch(name, saved, parser):
    (_, served), parses = saved(name), parser.parse(MIXED)
    together = served.score(parses)
    for chosen in ([0], [60], [61, 3, 62], range(62, 20, -1)):
        assert np.array_equal(served.score(parses.take(np.array(chosen))), together[list(chosen)])


def test_the_lstms_input_products_are_made_once_for_each_distinct_word(saved, parser, monkeypatch):
    (_, served), product, rows = saved("fast:layers=0"), kernels.product, []
    monkeypatch.setattr(
        kernels, "product", lambda inputs, panels: rows.append(len(inputs)) or product(inputs, panels)
    )
    served.score(parser.parse(["late parcel. " * 200] * 7))
    assert rows == [3, 3, 7]  # each direction, and then the output layer


@pytest.mark.parametrize(
    "name",
    [
        "lstm.backward.weight_hh_l0",
        "lstm.onward.weight_ih_l0",
        "layers.0.layer.lin.weight",
        "layers.1.layer.bias",
    ],
)
def test_weights_of_the_wrong_size_never_reach_a_kernel(name, saved, parser, tmp_path):
    saved("fast")
    weights = load_file(tmp_path / WEIGHTS_FILE)
    weights[f"encoder.{name}"] = weights[f"encoder.{name}"][..., :8].contiguous()
    save_file(weights, tmp_path / WEIGHTS_FILE)
    with pytest.raises(ValueError, match="cannot reshape"):
        ExportedNetwork(tmp_path, FAST.network).score(parser.parse(TEXTS))


@pytest.mark.parametrize("step", [-1, 2])
def test_a_head_outside_the_batch_never_reaches_a_kernel(step, saved, parser):
    with pytest.raises(IndexError):
        saved("fast")[1].score(Parses(parser.tokenize(["late parcel"]), np.array([step, 0])))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other architectures have one build")
def test_a_processor_without_avx2_gives_the_same_answers(models, classifier, monkeypatch):
    script = (
        "import json, sys, sortal\n"
        f"results = sortal.Classifier.load({str(models)!r}).classify({TEXTS[:20]!r})\n"
        "print(json.dumps([[each.scores for each in results], [name for name in sys.modules if '_compiled_' in name]]))"
    )
    monkeypatch.setenv("NPY_DISABLE_CPU_FEATURES", "X86_V3")
    scores, [library] = json.loads(run("-c", script, program=[sys.executable]).stdout)
    assert library.endswith("_generic")
    for found, expected in zip(scores, classifier.classify(TEXTS[:20]), strict=True):
        assert found == pytest.approx(expected.scores, abs=2e-4)


@pytest.mark.parametrize("both_ways", [True, False])
def test_the_parsers_lstm_in_8_bits_is_close_and_exactly_the_same_in_any_batch(both_ways, tmp_path):
    torch.manual_seed(0)
    trained, lengths = Recurrent(10, 28, both_ways), torch.tensor([9, 4, 1, 7])
    # Rows of very different sizes, which a scale taken from the batch would round differently.
    inputs = torch.randn(9, 4, 10) * torch.tensor([3, 0.1, 1, 0.5])[:, None] * torch.linspace(0.2, 2, 10)
    quantized = QuantizedRecurrent(trained, clipping_range(inputs.flatten(0, 1)))
    export(quantized, {"inputs": (inputs, 2), "lengths": (lengths, 1)}, tmp_path / "lstm.onnx")
    graph, exact = ExportedGraph(tmp_path / "lstm.onnx"), trained(inputs, lengths).detach()
    together = graph(inputs=inputs.numpy(), lengths=lengths.numpy())
    for row, length in enumerate(lengths.tolist()):
        np.testing.assert_allclose(together[:length, row], exact[:length, row], atol=0.03)
        alone = graph(inputs=inputs[:length, [row]].numpy(), lengths=np.array([length]))
        assert np.array_equal(alone[:, 0], together[:length, row])
    inputs[:, 0] *= 1000
    assert np.array_equal(graph(inputs=inputs.numpy(), lengths=lengths.numpy())[:, 1:], together[:, 1:])


def test_the_default_recipe_is_served_as_it_was_trained(models, parser):
    folder, parses = models / "versions" / "v1", parser.parse(TEXTS)
    network = LstmGat(FAST.network, WordVectors.load(folder), len(read_manifest(folder).labels)).eval()
    network.load_state_dict(load_file(folder / WEIGHTS_FILE))
    served = torch.from_numpy(ExportedNetwork(folder, FAST.network).score(parses))
    assert (served.softmax(1) - network(parses).softmax(1)).abs().max() < 0.005


@pytest.mark.parametrize(("edges", "heads"), [("chain", [0, 0, 1, 3, 3, 5]), ("none", [0, 1, 2, 3, 4, 5])])
def test_other_graphs_stay_within_sentences(edges, heads, parser):
    parses = graphs_of(["Dogs bark. Cats too", "Hi"], parser, recipe_named(f"fast:edges={edges}").network)
    assert parses.heads.tolist() == heads
    assert places_of(parses.words).tolist() == [0, 0, 0, 1, 1, 0]


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    values = Dropout(0.3)(torch.ones(100_001, 8))
    assert (values == 0).float().mean(dim=0).tolist() == pytest.approx([0.3] * 8, abs=0.01)
    assert values.mean().item() == pytest.approx(1, abs=0.01)


def test_serving_never_imports_torch(models):
    script = (
        "import sys, sortal, sortal_worker.app, sortal_services.serving.engine\n"
        f"print(sortal.Classifier.load({str(models)!r}).classify(['Where is my parcel?'])[0].label)\n"
        "print(sorted({'torch', 'torch_geometric', 'sklearn', 'stanza'} & sys.modules.keys()))"
    )
    assert run("-c", script, program=[sys.executable]).stdout.splitlines() == ["shipping", "[]"]
