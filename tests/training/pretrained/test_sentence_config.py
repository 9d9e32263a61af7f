"""Sentence vectors match a reference that is computed here with transformers, or the model is refused."""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub.constants
import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoModel

from sortal import SortalError, train
from sortal_model.text.word_pieces import PieceTokenizer
from sortal_training.examples.example import Example
from sortal_training.fit.options import DEFAULT_ENCODER
from sortal_training.pretrained import sentence_cache, trimming
from sortal_training.pretrained.encoders import encoder_file
from sortal_training.pretrained.sentence_config import PINNED_CARDS, load_pipeline, read_configuration
from sortal_training.pretrained.sentence_encoders import TorchSentenceEncoder, in_torch
from sortal_training.teaching.teacher import SentenceVectors
from support.commands import TEXTS, TRAINING, pairs
from support.encoders import write_dense, write_encoder, write_json, write_modules

SAMPLE_TEXTS = ["Hi", *TEXTS[:3], " ".join(TEXTS[:80]), "my" + " " * 9000 + "Password is wrong"]
MODEL_FILE = "config_sentence_transformers.json"


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    return {kind: write_encoder(tmp_path_factory.mktemp(kind), kind) for kind in ("bert", "roberta")}


@pytest.fixture
def bert(originals, tmp_path):
    return shutil.copytree(originals["bert"], tmp_path / "bert")


@pytest.fixture
def roberta(originals, tmp_path):
    return shutil.copytree(originals["roberta"], tmp_path / "roberta")


@pytest.fixture(autouse=True)
def disable_bfloat16(monkeypatch):
    monkeypatch.setattr("sortal_training.fit.torch_setup.has_bfloat16", lambda: False)


def pool_mean(states):
    return states.mean(dim=0)


def assert_vectors_match(directory, pool=pool_mean, max_length=512, preprocess=str, source=None):
    """Check both the serving code and the differentiable code that fine-tuning uses."""
    tokenizer, model = (
        Tokenizer.from_file(str(directory / "tokenizer.json")),
        AutoModel.from_pretrained(directory),
    )
    tokenizer.enable_truncation(max_length)
    encoder = TorchSentenceEncoder.load(source or str(directory))
    with torch.no_grad():
        inputs = [torch.tensor([tokenizer.encode(preprocess(text)).ids]) for text in SAMPLE_TEXTS]
        vectors = torch.stack([pool(model(token_ids).last_hidden_state[0]) for token_ids in inputs])
        expected = torch.nn.functional.normalize(vectors)
        np.testing.assert_allclose(encoder.freeze().vectors(SAMPLE_TEXTS), expected, atol=1e-5)
        np.testing.assert_allclose(encoder.embed_texts(SAMPLE_TEXTS).cpu(), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "model_max_length", "expected_length"),
    [
        ({"max_seq_length": 128}, 512, 128),
        ({"max_seq_length": 384}, 128, 384),
        ({"max_seq_length": 128, "tokenizer_args": {"model_max_length": 40}}, 512, 40),
        ({"processor_kwargs": {"model_max_length": 40}}, 512, 40),
        ({"max_seq_length": None}, 100, 100),
        ({}, int(1e30), 512),
        ({"max_seq_length": 9000}, 9000, 512),
    ],
)
def test_the_length_limit_comes_from_the_configuration(bert, settings, model_max_length, expected_length):
    write_modules(bert, **settings)
    tokenizer_config = {"model_max_length": model_max_length, "tokenizer_class": "PreTrainedTokenizerFast"}
    write_json(bert / "tokenizer_config.json", tokenizer_config)
    assert_vectors_match(bert, max_length=expected_length)


def test_the_length_limit_is_found_under_an_old_filename(bert):
    write_modules(bert, max_seq_length=20)
    (bert / "sentence_bert_config.json").rename(bert / "sentence_distilbert_config.json")
    assert_vectors_match(bert, max_length=20)


def test_a_plain_model_gets_mean_pooling_over_all_of_its_positions(bert, roberta):
    assert_vectors_match(bert, max_length=512)
    assert_vectors_match(roberta, max_length=510)  # its first position is 2


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ({"embedding_dimension": 64, "pooling_mode": "cls"}, lambda states: states[0]),
        ({"pooling_mode": ["max"]}, lambda states: states.amax(dim=0)),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda states: states[0]),
        (
            {"word_embedding_dimension": 64, "pooling_mode_max_tokens": True},
            lambda states: states.amax(dim=0),
        ),
        ({"pooling_mode": "mean", "pooling_mode_cls_token": True}, pool_mean),
        ({"pooling_mode_mean_tokens": False}, pool_mean),
    ],
)
def test_pooling_is_read_in_both_spellings(bert, pooling, pool):
    assert_vectors_match(write_modules(bert, pooling=pooling), pool)


def test_dense_modules_are_applied_in_order(bert):
    write_modules(bert, "Dense", "Dense", "Normalize")
    first = write_dense(bert / "2_Dense", 64, 32, activation_function="torch.nn.modules.activation.Tanh")
    identity = "torch.nn.modules.linear.Identity"
    second = write_dense(bert / "3_Dense", 32, 16, bias=False, activation_function=identity)
    assert_vectors_match(bert, lambda states: second(first(pool_mean(states)).tanh()))


def test_the_layout_of_sentence_transformers_6_is_read(bert):
    text_modality = {"method": "forward", "method_output_name": "last_hidden_state"}
    settings = {"transformer_task": "feature-extraction", "module_output_name": "token_embeddings"}
    write_modules(bert, modality_config={"text": text_modality}, **settings)
    write_json(bert / "pool" / "config.json", {"pooling_mode": "cls", "include_prompt": True})
    modules = [
        {"path": "", "type": "sentence_transformers.base.modules.transformer.Transformer"},
        {"path": "pool", "type": "sentence_transformers.sentence_transformer.modules.pooling.Pooling"},
    ]
    write_json(bert / "modules.json", modules)
    write_json(bert / MODEL_FILE, {"model_type": "SentenceTransformer", "prompts": {"query": "find: "}})
    assert_vectors_match(bert, lambda states: states[0])


@pytest.mark.parametrize("name", ["classification", "query"])
def test_a_prompt_is_tokenized_together_with_the_text(roberta, name):
    """In a byte-level vocabulary, the prompt's trailing space belongs to the text's first token."""
    write_modules(roberta, max_seq_length=64)
    write_json(
        roberta / MODEL_FILE, {"prompts": {"query": "find: ", name: "my: "}, "default_prompt_name": "query"}
    )
    assert_vectors_match(roberta, max_length=64, preprocess=lambda text: "my: " + text)


def test_include_prompt_false_excludes_the_prompt_from_pooling(bert):
    write_modules(bert, pooling={"pooling_mode": "mean", "include_prompt": False})
    assert_vectors_match(bert)
    write_json(bert / MODEL_FILE, {"prompts": {"classification": "my password: "}})
    assert_vectors_match(
        bert, lambda states: pool_mean(states[4:]), preprocess=lambda text: "my password: " + text
    )


def test_do_lower_case_applies_to_a_cased_tokenizer(roberta):
    write_modules(roberta, max_seq_length=64, do_lower_case=True)
    assert_vectors_match(roberta, max_length=64, preprocess=str.lower)


def test_tokenizer_config_overrides_tokenizer_json(bert):
    assert load_pipeline(str(bert)).tokenize("Password").ids != [0, 3, 2]
    settings = {"tokenizer_class": "BertTokenizer", "do_lower_case": False}
    write_json(bert / "tokenizer_config.json", settings)
    assert load_pipeline(str(bert)).tokenize("Password").ids == [0, 3, 2]  # [CLS] [UNK] [SEP]
    with pytest.raises(SortalError, match="its embedding table has only"):  # BertTokenizer adds [MASK]
        in_torch(str(bert))


def test_the_e5_prefix_depends_on_the_files_and_not_on_the_directory_name(bert, tmp_path):
    assert load_pipeline(str(shutil.copytree(bert, tmp_path / "e5-small-v2"))).card.prefix == ""
    (bert / "README.md").write_text('# Each input text should start with "query: " or "passage: ".')
    assert load_pipeline(str(bert)).card.prefix == "query: "

    (copy := tmp_path / "copy").mkdir()
    for filename in ("config.json", "model.safetensors", "tokenizer.json"):
        (copy / filename).symlink_to(encoder_file(DEFAULT_ENCODER, filename))
    assert load_pipeline(str(copy)).card == PINNED_CARDS[DEFAULT_ENCODER]


@pytest.mark.slow
@pytest.mark.parametrize("source", PINNED_CARDS)
def test_a_pinned_card_equals_the_published_configuration(source):
    assert read_configuration(source) == (PINNED_CARDS[source], (), False)


@pytest.mark.parametrize(
    ("filename", "content", "cause"),
    [
        ("1_Pooling/config.json", {"pooling_mode": "lasttoken"}, "lasttoken"),
        ("1_Pooling/config.json", {"pooling_mode_weightedmean_tokens": True}, "weightedmean"),
        ("1_Pooling/config.json", {"pooling_mode": ["cls", "mean"]}, r"cls \+ mean"),
        ("1_Pooling/config.json", {"pooling_mode_median": True}, "pooling_mode_median"),
        ("1_Pooling/config.json", "not an object", "1_Pooling/config.json is invalid"),
        ("1_Pooling/config.json", None, "has no 1_Pooling/config.json"),
        ("modules.json", None, "modules.json is missing"),
        ("modules.json", [{"path": "", "type": "custom.Transformer"}], "custom.Transformer"),
        ("2_Dense/model.safetensors", None, "has no 2_Dense/model.safetensors"),
        ("2_Dense/config.json", {"in_features": 64, "out_features": 8, "use_residual": True}, "use_residual"),
        ("2_Dense/config.json", {"activation_function": "torch.nn.GELU"}, "GELU"),
        ("sentence_bert_config.json", {"transformer_task": "fill-mask"}, "transformer_task"),
        ("sentence_bert_config.json", {"config_args": {"num_hidden_layers": 2}}, "num_hidden_layers"),
        ("sentence_bert_config.json", {"processing_kwargs": {"text": {}}}, "processing_kwargs"),
        ("tokenizer_config.json", {"truncation_side": "left"}, "truncation_side"),
        (MODEL_FILE, {"truncate_dim": 4}, "truncate_dim"),
        (MODEL_FILE, {"model_type": "SparseEncoder"}, "SparseEncoder"),
    ],
)
def test_an_unsupported_or_missing_setting_is_refused_by_name(bert, filename, content, cause):
    write_dense(write_modules(bert, "Dense") / "2_Dense", 64, 8)
    if content is None:
        (bert / filename).unlink()
    else:
        write_json(bert / filename, content)
    with pytest.raises(SortalError, match=cause):
        load_pipeline(str(bert))


@pytest.mark.parametrize("class_names", [["LayerNorm"], ["Normalize", "Dense"]])
def test_training_refuses_an_unsupported_module(bert, class_names, tmp_path):
    write_modules(bert, *class_names)
    with pytest.raises(SortalError, match=", ".join(["Pooling", *class_names])):
        train(pairs(TRAINING[:20]), models=tmp_path / "models", recipe="linear", teacher=bert)


@pytest.fixture
def hub(bert, tmp_path, monkeypatch):
    """A local server with the hub's download protocol. `errors` maps a filename to an HTTP status."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            filename = self.path.split("/", 5)[5]
            path = bert / filename
            status = server.errors.get(filename, 200 if path.is_file() else 404)
            content = path.read_bytes() if status == 200 else b""
            self.send_response(status)
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("ETag", filename.replace("/", "-"))
            self.send_header("Content-Length", len(content))
            if status == 404 and server.sends_error_code:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.errors, server.sends_error_code = {}, True
        url = f"http://127.0.0.1:{server.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", url)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("filename", ["1_Pooling/config.json", "modules.json", "sentence_bert_config.json"])
def test_a_failed_download_is_an_error_and_not_a_default(bert, hub, filename):
    write_modules(bert, pooling={"pooling_mode_cls_token": True})
    hub.errors[filename] = 403
    with pytest.raises(SortalError, match=f"cannot download {filename} of test/encoder"):
        load_pipeline("test/encoder")


@pytest.mark.parametrize("sends_error_code", [True, False], ids=["hub", "mirror"])
def test_a_file_that_the_repository_lacks_is_optional(bert, hub, sends_error_code):
    hub.sends_error_code = sends_error_code
    write_modules(bert, pooling={"pooling_mode": "cls"}, max_seq_length=32)
    assert_vectors_match(bert, lambda states: states[0], max_length=32, source="test/encoder")


def test_a_downloaded_configuration_needs_no_further_request(bert, hub):
    write_modules(bert, max_seq_length=32)
    expected = load_pipeline("test/encoder").card
    hub.errors = dict.fromkeys(["modules.json", MODEL_FILE, "README.md", "tokenizer_config.json"], 403)
    assert load_pipeline("test/encoder").card == expected


def test_cached_vectors_are_not_reused_under_other_settings(roberta, tmp_path, monkeypatch):
    monkeypatch.setattr(sentence_cache, "user_cache_path", lambda _: tmp_path)
    examples = [Example.of(text, "label", "") for text in SAMPLE_TEXTS]
    old_identity = "weights Card(prefix='', pooling='mean')"
    sentence_cache.cached_vectors(old_identity, examples, lambda texts: np.ones((len(texts), 64)))

    def assert_cache_is_correct():
        encoder = in_torch(str(roberta))
        vectors = SentenceVectors(encoder, "weights", 1).of(examples)
        np.testing.assert_allclose(vectors, encoder.vectors(SAMPLE_TEXTS), atol=1e-3)

    for settings in (
        {"max_seq_length": 64},
        {"max_seq_length": 16},
        {"max_seq_length": 16, "do_lower_case": True},
    ):
        write_modules(roberta, **settings)
        assert_cache_is_correct()
    write_modules(roberta, "Dense")
    for has_bias in (True, False):
        write_dense(roberta / "2_Dense", 64, 8, bias=has_bias)
        assert_cache_is_correct()


def test_trimming_keeps_the_tokens_of_new_words_in_the_examples_scripts(monkeypatch):
    monkeypatch.setattr(trimming, "_MOST_PIECES", 10)
    letters = [(letter, -5.0) for letter in "abcdefgh"]
    tokenizer = Tokenizer(
        models.Unigram([("<unk>", 0.0), *letters, ("ab", -1.0), ("fed", -9.0), ("да", -1.0)], 0)
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    original = PieceTokenizer(tokenizer.to_str())
    trimmed, token_ids = trimming.trimmed_tokenizer(original, ["ab c"], keep_complete_scripts=True)
    assert token_ids[trimmed.with_ends("fed ab")[0]].tolist() == original.with_ends("fed ab")[0]
    assert "да" not in dict(json.loads(trimmed.json)["model"]["vocab"])
