"""Tiny encoders, saved as the hub has them."""

import json
import re
import shutil
import string
from collections import Counter

import torch
import transformers
from safetensors.torch import save_file
from tokenizers import BertWordPieceTokenizer, ByteLevelBPETokenizer
from tokenizers.processors import TemplateProcessing

from sortal_training.pretrained.encoders import encoder_file
from support.commands import TRAINING

_MARKS = ["[CLS]", "[PAD]", "[SEP]", "[UNK]"]


def _word_pieces(texts):
    """The library's trainer gives another vocabulary in each process."""
    words = Counter(re.findall(r"[a-z]+", " ".join(texts).lower()))
    letters = [*string.ascii_lowercase, *string.digits]
    pieces = [*_MARKS, *letters, *string.punctuation, *(f"##{letter}" for letter in letters)]
    pieces += [word for word, _ in words.most_common(800) if len(word) > 1]
    return BertWordPieceTokenizer({piece: number for number, piece in enumerate(pieces)})


def _byte_pairs(texts):
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(texts, 900, special_tokens=_MARKS, show_progress=False)
    return tokenizer


def write_encoder(folder, kind="bert", **settings):
    tokenizer = (_byte_pairs if kind == "roberta" else _word_pieces)([row.text for row in TRAINING])
    tokenizer.post_processor = TemplateProcessing(
        "[CLS] $A [SEP]", special_tokens=[("[CLS]", 0), ("[SEP]", 2)]
    )
    usual = {
        "hidden_size": 64,
        "num_hidden_layers": 1,
        "num_attention_heads": 8,  # with two, [CLS] often learns to hear only one cue of several
        "intermediate_size": 64,
        "pad_token_id": 1,
    }
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=tokenizer.get_vocab_size(), **usual | settings
    )
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def copy_of(source, folder):
    folder.mkdir()
    for name in ("config.json", "model.safetensors", "tokenizer.json"):
        shutil.copy(encoder_file(source, name), folder)
    return folder


def write_json(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))


def write_modules(directory, *class_names, pooling=None, **transformer_settings):
    """Add sentence-transformers' files for a Transformer, a Pooling and then `class_names`."""
    modules = [
        {"path": f"{index}_{name}" if index else "", "type": f"sentence_transformers.models.{name}"}
        for index, name in enumerate(["Transformer", "Pooling", *class_names])
    ]
    write_json(directory / "modules.json", modules)
    write_json(directory / "1_Pooling" / "config.json", pooling or {"pooling_mode_mean_tokens": True})
    write_json(directory / "sentence_bert_config.json", transformer_settings)
    return directory


def write_dense(directory, in_features, out_features, **settings):
    """Write a Dense module with random weights, and return its linear layer."""
    write_json(
        directory / "config.json", {"in_features": in_features, "out_features": out_features} | settings
    )
    torch.manual_seed(0)
    linear = torch.nn.Linear(in_features, out_features, settings.get("bias", True))
    tensors = {f"linear.{name}": tensor for name, tensor in linear.state_dict().items()}
    save_file(tensors, directory / "model.safetensors")
    return linear
