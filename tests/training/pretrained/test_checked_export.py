"""Every export agrees with the float model, and a stored encoder keeps its answers."""

import json
import shutil

import numpy as np
import onnx
import pytest
import torch
from safetensors.torch import load_file, save_file

from sortal import Classifier, SortalError
from sortal_model.networks.lstm_gat import LstmGat
from sortal_model.recipes.presets import ACCURATE
from sortal_model.runtime.exported import TRANSFORMER_FILE, ExportedNetwork
from sortal_model.runtime.sentence_encoder import EncoderScorer, Head, SentenceEncoder
from sortal_model.runtime.sentence_pipeline import Card
from sortal_services.settings import Settings
from sortal_services.store.models import ModelStore
from sortal_training.examples.example import Example
from sortal_training.examples.split import Split
from sortal_training.fit.corpus import Corpus
from sortal_training.fit.network import save_network
from sortal_training.fit.options import FitOptions, StartingPoint
from sortal_training.pretrained import checked_export, sentence_cache, sentence_encoders
from sortal_training.pretrained.sentence_encoders import export_pretrained, in_torch, pretrained_transformer
from sortal_training.teaching.teacher import Teacher
from support.commands import RELEASED, TEXTS
from support.encoders import write_dense, write_encoder, write_json, write_modules
from support.recipes import cued

SAMPLE_TEXTS = [*TEXTS[:20], " ".join(TEXTS[:80])]
RELEASED_STORE = RELEASED / "encoder-5" / "store"


@pytest.fixture(autouse=True)
def isolate_caches(tmp_path, monkeypatch):
    for module in (sentence_cache, sentence_encoders):
        monkeypatch.setattr(module, "user_cache_path", lambda _: tmp_path / "cache")


def write_encoder_with_outlier(directory, producer, consumer):
    """One input of the layer `consumer` is huge. The layer ignores it, but it ruins the 8-bit range."""
    path = write_encoder(directory, intermediate_size=128, initializer_range=0.08) / "model.safetensors"
    tensors = load_file(path)
    tensors[f"encoder.layer.0.{producer}.bias"][0] = 5000
    tensors[f"encoder.layer.0.{consumer}.weight"][:, 0] = 0
    save_file(tensors, path)
    return str(directory)


def count_quantized_layers(directory):
    return sum(
        node.op_type == "MatMulIntegerToFloat" for node in onnx.load(directory / TRANSFORMER_FILE).graph.node
    )


def assert_export_matches(source, output_directory):
    output_directory.mkdir()
    export_pretrained(str(source), [], output_directory)
    actual = SentenceEncoder.load(output_directory).vectors(SAMPLE_TEXTS)
    assert (actual * in_torch(str(source)).vectors(SAMPLE_TEXTS)).sum(axis=1).min() > 0.995


def test_an_export_stores_its_settings_and_stays_in_8_bits_if_that_is_accurate(tmp_path, monkeypatch):
    source = write_encoder(tmp_path / "source")
    write_modules(source, "Dense", pooling={"pooling_mode": "max"}, max_seq_length=40)
    write_dense(source / "2_Dense", 64, 16)
    assert_export_matches(source, tmp_path / "first")
    assert count_quantized_layers(tmp_path / "first") == 6

    monkeypatch.delattr(checked_export, "export")
    assert_export_matches(source, tmp_path / "cached")
    config = json.loads((source / "config.json").read_text())
    write_json(source / "config.json", config | {"hidden_act": "relu"})
    with pytest.raises(
        NameError, match="export"
    ):  # the same weights in another architecture are a cache miss
        export_pretrained(str(source), [], tmp_path)


def test_a_sentence_encoder_that_8_bits_would_damage_is_served_in_mixed_precision(tmp_path):
    source = write_encoder_with_outlier(tmp_path / "source", "intermediate.dense", "output.dense")
    assert_export_matches(source, tmp_path / "export")
    assert count_quantized_layers(tmp_path / "export") == 5


@pytest.mark.slow
def test_a_network_transformer_that_any_quantization_would_damage_is_served_in_float(tmp_path, parser):
    source = write_encoder_with_outlier(tmp_path / "source", "attention.self.value", "attention.output.dense")
    network = LstmGat(ACCURATE.network, pretrained_transformer(source, TEXTS, 256), labels=3).eval()
    save_network(network, parser.tokenize(TEXTS), tmp_path)
    parses = parser.parse(SAMPLE_TEXTS)
    with torch.no_grad():
        expected = network(parses).numpy()
    np.testing.assert_allclose(ExportedNetwork(tmp_path, ACCURATE.network).score(parses), expected, atol=1e-3)
    assert count_quantized_layers(tmp_path) == 0


def test_an_export_that_is_wrong_at_every_precision_is_refused_and_not_cached(tmp_path, monkeypatch):
    def export_another_model(module, inputs, path):
        shutil.copyfile(RELEASED_STORE / "versions" / "v1" / "encoder" / TRANSFORMER_FILE, path)

    monkeypatch.setattr(checked_export, "export", export_another_model)
    with pytest.raises(SortalError, match="differs from the original even in float32"):
        export_pretrained(str(write_encoder(tmp_path / "source")), [], tmp_path)
    assert not (tmp_path / "cache" / "encoders").exists()


@pytest.mark.parametrize("pools_prefix", [True, False])
def test_evidence_goes_to_the_words_that_the_encoder_read(tmp_path, parser, pools_prefix):
    directory = shutil.copytree(RELEASED_STORE / "versions" / "v1" / "encoder", tmp_path / "encoder")
    card = {"prefix": "my ", "max_tokens": 6, "pools_prefix": pools_prefix}
    write_json(directory / "card.json", card)
    Head(np.zeros(64, np.float32), np.eye(64, 1, dtype=np.float32), np.zeros(1, np.float32)).save(directory)
    scorer, parses = EncoderScorer(directory), parser.parse(["the to the to the"])
    [(_, [states])] = scorer.encoder.states(parses.words.texts)  # [CLS] m y the to [SEP]
    start = 0 if pools_prefix else 4  # "my " alone is three tokens
    expected = np.where(np.arange(6) >= start, states[:, 0], 0) / np.linalg.norm(states[start:].sum(axis=0))
    attribution = scorer.attribution(parses, None, np.array([[0]]), np.array([[1.0]]))
    np.testing.assert_allclose(attribution.words, [*expected[3:5], 0, 0, 0], atol=1e-5)


def load_released_answers():
    return json.loads(RELEASED_STORE.with_name("answers.json").read_text())


def assert_has_released_vectors(encoder_directory):
    answers = load_released_answers()
    vectors = SentenceEncoder.load(encoder_directory).vectors([answer["text"] for answer in answers])
    np.testing.assert_allclose(vectors, [answer["vector"] for answer in answers], atol=1e-3)


def test_a_released_encoder_keeps_its_answers_and_evidence():
    answers = load_released_answers()
    results = Classifier.load(RELEASED_STORE, explain=True).classify(answer["text"] for answer in answers)
    for answer, result in zip(answers, results, strict=True):
        assert result.stage == answer["stage"]
        assert result.scores == pytest.approx(answer["scores"], abs=1e-3)
        assert [evidence.weight for evidence in result.evidence] == pytest.approx(answer["weights"], abs=1e-3)
    assert_has_released_vectors(RELEASED_STORE / "versions" / "v1" / "encoder")


def retrain_released_encoder(source, is_warm_start, parser, tmp_path):
    """Return the directory of the encoder that a challenger of the released version would serve."""
    champion = ModelStore(Settings(models=str(RELEASED_STORE))).open("v1")
    split = Split([Example.of(text, label, "") for text, label in cued(60)], [])
    options = FitOptions(encoder=str(source), teacher=str(source))
    start = StartingPoint(champion, split.membership if is_warm_start else None, champion.manifest.labels)
    corpus = Corpus.of(split, parser, champion.manifest.recipe, options)
    Teacher(corpus, options, start, tmp_path, is_served=True).save(tmp_path / "challenger")
    return tmp_path / "challenger" / "encoder"


@pytest.fixture
def released_source(tmp_path):
    source = write_encoder(tmp_path / "e5-small-tiny", "roberta")
    write_dense(source / "2_Dense", 64, 16)
    return write_modules(source, "Dense", pooling={"pooling_mode": "cls"}, max_seq_length=32)


def test_a_warm_start_keeps_a_released_encoder(released_source, parser, tmp_path):
    assert_has_released_vectors(retrain_released_encoder(released_source, True, parser, tmp_path))


def test_retraining_from_scratch_replaces_a_released_encoder(released_source, parser, tmp_path):
    directory = retrain_released_encoder(released_source, False, parser, tmp_path)
    assert Card.load(directory) == Card("", "first", 32, dense_activations=("tanh",))
    assert EncoderScorer(directory).score(parser.parse(TEXTS[:2])).shape == (2, 3)


@pytest.mark.parametrize("is_deleted", [True, False], ids=["deleted", "refused"])
def test_retraining_from_scratch_needs_no_usable_source(released_source, is_deleted, parser, tmp_path):
    write_modules(released_source, "LayerNorm")
    if is_deleted:
        shutil.rmtree(released_source)
    assert_has_released_vectors(retrain_released_encoder(released_source, False, parser, tmp_path))
