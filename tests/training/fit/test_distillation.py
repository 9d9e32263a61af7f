import numpy as np
import onnx
import pytest
import torch

from sortal_model.networks.lstm_gat import LstmGat
from sortal_model.networks.transformer import Transformer
from sortal_model.recipes.presets import ACCURATE
from sortal_model.runtime.exported import TRANSFORMER_FILE, transformer_graph
from sortal_model.text.word_pieces import WindowCutter
from sortal_training.fit.distillation import distilled
from sortal_training.fit.epochs import Labelled
from sortal_training.fit.network import save_network
from sortal_training.fit.targets import OneLabel
from sortal_training.fit.torch_setup import seeded
from sortal_training.pretrained.encoders import encoder_tokenizer, pretrained_encoder
from support.commands import TEXTS, TRAINING
from support.encoders import write_encoder

pytestmark = pytest.mark.slow

PIECES = torch.randint(4, 200, (3, 40), generator=torch.Generator().manual_seed(0))


def four_layers(folder, kind, **settings):
    # With the usual small weights, a layer would hardly change its input.
    source = str(write_encoder(folder, kind, num_hidden_layers=4, initializer_range=0.15, **settings))
    return Transformer(pretrained_encoder(source), WindowCutter(encoder_tokenizer(source), 256)).eval()


@pytest.mark.parametrize(("kind", "layers"), [("bert", "encoder.layer"), ("modernbert", "layers")])
def test_a_copy_with_fewer_layers_reads_as_if_the_others_were_skipped(kind, layers, tmp_path):
    whole = four_layers(tmp_path, kind, **({"local_attention": 8} if kind == "modernbert" else {}))
    fewer = whole.keeping([0, 1, 3]).eval()
    assert fewer.depth == 3 and not torch.allclose(fewer(PIECES), whole(PIECES), atol=0.01)
    whole.body.get_submodule(layers)[2].register_forward_hook(lambda _, inputs, __: inputs[0])
    torch.testing.assert_close(fewer(PIECES), whole(PIECES))


def test_a_student_comes_nearer_to_its_teacher_on_new_texts(parser, tmp_path):
    deep, texts, new = four_layers(tmp_path, "bert"), [row.text for row in TRAINING], parser.tokenize(TEXTS)
    lesson = Labelled(parser.parse(texts), OneLabel(np.arange(len(texts)) % 2, 2))  # labels that say nothing
    wanted = deep.of_words(new)
    with seeded(0) as random:
        student, _ = distilled(LstmGat(ACCURATE.network, deep, labels=2), 2, lesson, random)
    before, after = (
        (each.eval().of_words(new) - wanted).square().mean()
        for each in (deep.keeping([0, 3]), student.source)
    )
    assert student.source.depth == 2 and after < 0.7 * before
    assert torch.equal(deep.of_words(new), wanted)


@pytest.mark.parametrize(
    ("kind", "settings", "fused"),
    [("bert", {}, 2), ("modernbert", {"local_attention": 8}, 2), ("mpnet", {}, 0)],
)
def test_exported_attention_hears_what_torch_does_in_any_batch(kind, settings, fused, parser, tmp_path):
    source = four_layers(tmp_path / "encoder", kind, **settings).keeping([0, 1]).eval()
    save_network(LstmGat(ACCURATE.network, source, labels=2), parser.tokenize(TEXTS), tmp_path)
    operators = [node.op_type for node in onnx.load(tmp_path / TRANSFORMER_FILE).graph.node]
    assert operators.count("MultiHeadAttention") == fused
    graph = transformer_graph(tmp_path)
    served, wanted = graph(pieces=PIECES.numpy()), source(PIECES).detach().numpy()
    assert np.mean((served - wanted) ** 2) < 0.01 * wanted.var()
    assert np.array_equal(graph(pieces=PIECES[-1:].numpy()), served[-40:])
