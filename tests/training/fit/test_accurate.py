import json
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sortal import Classifier, SortalError, train
from sortal_model.networks.lstm_gat import LstmGat
from sortal_model.networks.transformer import Transformer
from sortal_model.recipes.presets import ACCURATE
from sortal_model.runtime.exported import ExportedNetwork
from sortal_model.text.tokenizer import tokenize
from sortal_model.text.word_pieces import WindowCutter
from sortal_training.fit.network import save_network
from sortal_training.fit.options import DEFAULT_ENCODER
from sortal_training.pretrained.encoders import encoder_tokenizer, pretrained_encoder
from support.commands import TEXTS, TRAINING, UNSEEN, pairs
from support.encoders import copy_of, write_encoder

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    return {kind: str(write_encoder(tmp_path_factory.mktemp(kind), kind)) for kind in ("bert", "roberta")}


def test_accurate_is_distilled_and_then_retrained_without_its_encoder(loop, parser, tmp_path):
    encoder = copy_of(DEFAULT_ENCODER, tmp_path / "encoder")
    config = encoder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"num_hidden_layers": 2}))  # to be quick
    loop.train(pairs(TRAINING), recipe="accurate:depth=1", encoder=encoder)
    shutil.rmtree(encoder)
    with Classifier.load(loop.models) as classifier:
        results = classifier.classify(TEXTS)
        # Its own network, apart from the linear part that would hide a failure to learn.
        network = ExportedNetwork(loop.store.open("v1").folder, ACCURATE.network).score(parser.parse(TEXTS))
        guesses = np.array(classifier.labels)[network.argmax(axis=1)]
        assert np.mean(guesses == [row.label for row in UNSEEN]) > 0.7
        for text, result in zip(TEXTS[:20], results, strict=False):
            assert classifier.classify([text])[0].scores == pytest.approx(result.scores, abs=1e-3)
        assert classifier.classify(["\u200b \ud800"])[0].needs_review
    loop.correct([row.text for row in UNSEEN if row.label == "login"][:10], "login")
    [attempt] = loop.retrain(gate_margin=0.2).attempts
    assert attempt.promoted and loop.store.manifest("v2").lineage.warm_start
    for version in ("v1", "v2"):
        assert Transformer.blank(loop.store.open(version).folder, 256).depth == 1


@pytest.mark.parametrize("kind", ["bert", "roberta"])
def test_the_export_agrees_with_torch_and_sees_the_last_window(kind, encoders, parser, tmp_path, monkeypatch):
    plan = ACCURATE.network
    cutter = WindowCutter(encoder_tokenizer(encoders[kind]), plan.transformer.window)
    network = LstmGat(plan, Transformer(pretrained_encoder(encoders[kind]), cutter), labels=3).eval()
    save_network(network, parser.tokenize(TEXTS), tmp_path)
    long = "the " * 700
    parses = parser.parse([*TEXTS[:9], "x", long + "password " * 40, long + "parcel " * 40])
    served = ExportedNetwork(tmp_path, plan).score(parses)
    with torch.no_grad():
        np.testing.assert_allclose(served, network(parses).numpy(), atol=0.01)
    assert np.abs(served[-1] - served[-2]).max() > 0.005
    monkeypatch.setattr("sortal_model.text.words.WORDS_AT_ONCE", 100)
    np.testing.assert_allclose(ExportedNetwork(tmp_path, plan).score(parses), served, atol=1e-4)
    assert not any(encoders[kind].encode() in file.read_bytes() for file in tmp_path.iterdir())


@given(texts=st.lists(st.lists(st.sampled_from(["my", "password", "parcel", "."]), min_size=1), min_size=1))
def test_each_word_points_to_its_own_piece_in_a_window_that_fits(encoders, texts):
    tokenizer = encoder_tokenizer(encoders["bert"])
    words = tokenize([" ".join(text) for text in texts])
    windows = WindowCutter(tokenizer, 5).cut(words)
    assert np.diff(windows.bounds).max() <= 5
    assert set(windows.pieces[windows.bounds[:-1]]) == {0} and set(
        windows.pieces[windows.bounds[1:] - 1]
    ) == {2}
    assert windows.pieces[windows.of_word].tolist() == [own[0] for own in tokenizer.of_words(words.forms())]


def test_a_cut_text_keeps_no_arc_to_a_word_that_is_gone(parser):
    cut = parser.parse(["The big red dog barked loudly.", "Hi", *TEXTS[:30]]).leading(3)
    assert cut.words.texts[:2] == ["The big red", "Hi"]
    assert (cut.words.text_of_word[cut.heads] == cut.words.text_of_word).all()


def test_an_encoder_that_cannot_be_used_names_the_cause(encoders, tmp_path):
    own_code = shutil.copytree(encoders["bert"], tmp_path / "own")
    (own_code / "config.json").write_text('{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}')
    (own_code / "own.py").write_text("raise SystemExit('it ran')")
    for options, cause in [
        ({"recipe": "accurate", "encoder": own_code}, "transformers has built in"),
        ({"recipe": "accurate", "encoder": "no such thing"}, "not a folder or a name"),
        ({"recipe": "fast", "encoder": encoders["bert"]}, "add --recipe accurate"),
    ]:
        with pytest.raises(SortalError, match=cause):
            train(pairs(TRAINING[:20]), models=tmp_path / "models", **options)
