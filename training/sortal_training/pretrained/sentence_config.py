"""Reads a model's sentence-transformers configuration. A setting that we cannot reproduce is an error.

The schemas follow sentence-transformers 6.4 and the earlier spellings that it loads. They forbid unknown fields,
so a setting of a later release is refused instead of ignored.
"""

import re
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

import msgspec
import torch
from msgspec import Meta, Struct
from safetensors.torch import load_file
from tokenizers import Tokenizer, normalizers

from sortal_model.errors import SortalError
from sortal_model.networks.transformer import CONFIG_FILE, blank_encoder
from sortal_model.runtime.sentence_pipeline import Activation, Card, DenseWeights, Pooling, SentencePipeline
from sortal_model.text.word_pieces import PieceTokenizer
from sortal_training.fit.options import DEFAULT_ENCODER, MULTILINGUAL_ENCODER
from sortal_training.pretrained.encoders import (
    WEIGHTS_FILE,
    check_encoder,
    digest_of_file,
    encoder_file,
    encoder_tokenizer,
    find_encoder_file,
)

# E5's configuration has no prompt. Only its model card, in this sentence, asks for one.
_E5_PREFIX = "query: "
_E5_INSTRUCTION = b'Each input text should start with "query: " or "passage: "'
_DEFAULT_WEIGHTS_DIGEST = "45bfa60070649aae2244fbc9d5085377"  # identifies a copy that has no model card
# The files of a pinned revision cannot change, so these need no download.
PINNED_CARDS = {
    DEFAULT_ENCODER: Card(_E5_PREFIX, max_tokens=512),
    MULTILINGUAL_ENCODER: Card(max_tokens=128),
}

_MODULES_FILE, _MODEL_FILE, _TOKENIZER_FILE = (
    "modules.json",
    "config_sentence_transformers.json",
    "tokenizer_config.json",
)
_TRANSFORMER_FILES = [
    f"sentence_{architecture}_config.json"
    for architecture in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
]
_SUPPORTED_MODULES = re.compile(r"Transformer, Pooling(, Dense)*(, Normalize)?")
_POOLING_MODES: dict[str, Pooling] = {"mean": "mean", "cls": "first", "max": "max"}

type _TokenCount = Annotated[int, Meta(gt=2)]


class _Schema(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class _Module(Struct, frozen=True):
    type: str
    path: str

    @property
    def class_name(self) -> str:
        """The library's classes have moved between its packages. Any other class keeps its full name."""
        return self.type.rpartition(".")[2] if self.type.startswith("sentence_transformers.") else self.type

    def get_path(self, filename: str) -> str:
        return str(PurePosixPath(self.path, filename))


class _ModelConfig(Struct, frozen=True):
    """The library itself ignores the other fields of this file when it computes vectors."""

    model_type: Literal["SentenceTransformer"] = "SentenceTransformer"
    prompts: dict[str, str | None] = {}
    default_prompt_name: str | None = None
    truncate_dim: None = None


class _TokenizerConfig(Struct, frozen=True):
    model_max_length: float | None = None  # 1e30 stands for no limit
    truncation_side: Literal["right"] = "right"


class _LoaderArguments(_Schema, frozen=True):
    trust_remote_code: bool = False  # the library discards it


class _TokenizerArguments(_LoaderArguments, frozen=True):
    model_max_length: _TokenCount | None = None


class _TextModality(_Schema, frozen=True):
    method: Literal["forward"]
    method_output_name: Literal["last_hidden_state"]


class _Modalities(_Schema, frozen=True):
    text: _TextModality


class _TransformerConfig(_Schema, frozen=True):
    max_seq_length: _TokenCount | None = None
    do_lower_case: bool = False
    transformer_task: Literal["feature-extraction"] = "feature-extraction"
    modality_config: _Modalities | None = None
    module_output_name: Literal["token_embeddings"] = "token_embeddings"
    processing_kwargs: _Schema | None = None
    model_args: _LoaderArguments | None = None
    model_kwargs: _LoaderArguments | None = None
    config_args: _LoaderArguments | None = None
    config_kwargs: _LoaderArguments | None = None
    tokenizer_args: _TokenizerArguments | None = None
    processor_kwargs: _TokenizerArguments | None = None
    # These do not affect the result of `encode`.
    trust_remote_code: Any = None
    unpad_inputs: Any = None
    query_length: Any = None
    document_length: Any = None
    query_expansion: Any = None


class _PoolingConfig(_Schema, frozen=True):
    embedding_dimension: int | None = None
    word_embedding_dimension: int | None = None
    include_prompt: bool = True
    pooling_mode: str | list[str] | None = None  # overrides the flags
    pooling_mode_cls_token: bool = False
    pooling_mode_max_tokens: bool = False
    pooling_mode_mean_tokens: bool = False
    pooling_mode_mean_sqrt_len_tokens: bool = False
    pooling_mode_weightedmean_tokens: bool = False
    pooling_mode_lasttoken: bool = False

    def get_modes(self) -> list[str]:
        if self.pooling_mode is not None:
            return [self.pooling_mode] if isinstance(self.pooling_mode, str) else self.pooling_mode
        flags = {
            "cls": self.pooling_mode_cls_token,
            "max": self.pooling_mode_max_tokens,
            "mean": self.pooling_mode_mean_tokens,
            "mean_sqrt_len_tokens": self.pooling_mode_mean_sqrt_len_tokens,
            "weightedmean": self.pooling_mode_weightedmean_tokens,
            "lasttoken": self.pooling_mode_lasttoken,
        }
        return [mode for mode, is_set in flags.items() if is_set] or ["mean"]


class _DenseConfig(_Schema, frozen=True):
    in_features: int
    out_features: int
    bias: bool = True
    activation_function: Literal[
        "torch.nn.modules.activation.Tanh",
        "torch.nn.Tanh",
        "torch.nn.modules.linear.Identity",
        "torch.nn.Identity",
    ] = "torch.nn.Tanh"
    module_input_name: Literal["sentence_embedding"] = "sentence_embedding"
    module_output_name: Literal["sentence_embedding"] | None = None
    use_residual: bool = False


class UnsupportedEncoderError(SortalError):
    def __init__(self, source: str, cause: str) -> None:
        super().__init__(
            f"cannot reproduce the sentence-transformers vectors of {source}: {cause}; "
            "choose another model with --encoder or --teacher"
        )


def load_pipeline(source: str) -> SentencePipeline:
    """`source` is a hub name or a directory."""
    if card := PINNED_CARDS.get(source):
        return SentencePipeline(encoder_tokenizer(source), card)
    check_encoder(source)
    card, dense_weights, lowercases = read_configuration(source)
    return SentencePipeline(_load_tokenizer(source, lowercases), card, dense_weights)


def read_configuration(source: str) -> tuple[Card, tuple[DenseWeights, ...], bool]:
    """Return the card, the weights of the dense layers, and whether the text is lowercased."""
    modules = _read_modules(source)
    if not modules:  # a plain transformers model, which the library pools by the mean
        return (
            Card(_read_prefix(source, _ModelConfig()), max_tokens=_read_max_tokens(source, None)),
            (),
            False,
        )

    model = _read_optional(source, _MODEL_FILE, _ModelConfig) or _ModelConfig()
    candidates = (_read_optional(source, filename, _TransformerConfig) for filename in _TRANSFORMER_FILES)
    transformer = next(filter(None, candidates), _TransformerConfig())
    arguments = transformer.tokenizer_args or transformer.processor_kwargs or _TokenizerArguments()
    pooling_file = modules[1].get_path(CONFIG_FILE)
    pooling = _read_required(source, pooling_file, _PoolingConfig)
    if (mode := " + ".join(pooling.get_modes())) not in _POOLING_MODES:
        raise UnsupportedEncoderError(
            source, f"{pooling_file} has the pooling mode '{mode}', and only mean, cls or max is supported"
        )
    dense_layers = [_read_dense_layer(source, module) for module in modules if module.class_name == "Dense"]
    card = Card(
        _read_prefix(source, model),
        _POOLING_MODES[mode],
        _read_max_tokens(source, arguments.model_max_length or transformer.max_seq_length),
        pooling.include_prompt,
        tuple(activation for _, activation in dense_layers),
    )
    return card, tuple(weights for weights, _ in dense_layers), transformer.do_lower_case


def _decode[Config](source: str, filename: str, path: Path, schema: type[Config]) -> Config:
    try:
        return msgspec.json.decode(path.read_bytes(), type=schema)
    except msgspec.DecodeError as error:
        raise UnsupportedEncoderError(source, f"{filename} is invalid or unsupported ({error})") from error


def _read_required[Config](source: str, filename: str, schema: type[Config]) -> Config:
    return _decode(source, filename, encoder_file(source, filename), schema)


def _read_optional[Config](source: str, filename: str, schema: type[Config]) -> Config | None:
    path = find_encoder_file(source, filename)
    return _decode(source, filename, path, schema) if path else None


def _read_modules(source: str) -> list[_Module]:
    modules = _read_optional(source, _MODULES_FILE, list[_Module])
    if modules is None:
        # In an incomplete copy, the library would ignore these files, and so not compute what the authors meant.
        for filename in ("1_Pooling/config.json", _TRANSFORMER_FILES[0], _MODEL_FILE):
            if find_encoder_file(source, filename):
                raise UnsupportedEncoderError(source, f"it has {filename}, but {_MODULES_FILE} is missing")
        return []
    if not _SUPPORTED_MODULES.fullmatch(class_names := ", ".join(module.class_name for module in modules)):
        raise UnsupportedEncoderError(
            source,
            f"{_MODULES_FILE} lists [{class_names}], and the supported sequence is "
            "Transformer, Pooling, any number of Dense, and an optional Normalize",
        )
    if modules[0].path:
        raise UnsupportedEncoderError(source, f"its Transformer is in the subdirectory {modules[0].path}")
    return modules


def _read_prefix(source: str, model: _ModelConfig) -> str:
    for name in ("classification", model.default_prompt_name):
        if name and (prompt := model.prompts.get(name)) is not None:
            return prompt
    model_card = find_encoder_file(source, "README.md")
    is_e5 = (model_card and _E5_INSTRUCTION in model_card.read_bytes()) or (
        digest_of_file(encoder_file(source, WEIGHTS_FILE)) == _DEFAULT_WEIGHTS_DIGEST
    )
    return _E5_PREFIX if is_e5 else ""


def _read_max_tokens(source: str, max_seq_length: int | None) -> int:
    """Without `max_seq_length`, the lower of the tokenizer's limit and the model's applies."""
    tokenizer = _read_optional(source, _TOKENIZER_FILE, _TokenizerConfig) or _TokenizerConfig()
    with torch.device("meta"):
        body = blank_encoder(encoder_file(source, CONFIG_FILE))
    limits = (
        [max_seq_length]
        if max_seq_length
        else [tokenizer.model_max_length, getattr(body.config, "max_position_embeddings", None)]
    )
    # A longer input would overrun the position table. RoBERTa's positions start after its padding index.
    for name, table in body.named_modules():
        if name.endswith("position_embeddings") and isinstance(table, torch.nn.Embedding):
            limits.append(table.num_embeddings - (0 if table.padding_idx is None else table.padding_idx + 1))
    if not (finite_limits := [limit for limit in limits if limit and 0 < limit < 1e20]):
        raise UnsupportedEncoderError(source, "it sets no max_seq_length, and has no other length limit")
    return int(min(finite_limits))


def _read_dense_layer(source: str, module: _Module) -> tuple[DenseWeights, Activation]:
    config_file = module.get_path(CONFIG_FILE)
    config = _read_required(source, config_file, _DenseConfig)
    if config.use_residual:
        raise UnsupportedEncoderError(source, f"{config_file} sets use_residual, which is not supported")
    tensors = load_file(encoder_file(source, module.get_path(WEIGHTS_FILE)))
    bias = tensors["linear.bias"] if config.bias else torch.zeros(config.out_features)
    weights = DenseWeights(tensors["linear.weight"].float().numpy(), bias.float().numpy())
    return weights, "tanh" if config.activation_function.endswith("Tanh") else "identity"


def _load_tokenizer(source: str, lowercases: bool) -> PieceTokenizer:
    path = encoder_file(source, "tokenizer.json")
    if find_encoder_file(source, _TOKENIZER_FILE):  # its settings override those of tokenizer.json
        from transformers import AutoTokenizer

        find_encoder_file(source, "special_tokens_map.json")  # downloads it, if there is one
        try:
            loaded: Any = AutoTokenizer.from_pretrained(path.parent, trust_remote_code=False)
            tokenizer = loaded.backend_tokenizer
        except Exception as error:
            cause = f"transformers has no fast tokenizer for its {_TOKENIZER_FILE} ({type(error).__name__})"
            raise UnsupportedEncoderError(source, cause) from error
    else:
        tokenizer = Tokenizer.from_file(str(path))
    if lowercases:
        steps = [normalizers.Lowercase(), *([tokenizer.normalizer] if tokenizer.normalizer else [])]
        tokenizer.normalizer = normalizers.Sequence(steps)
    return PieceTokenizer(tokenizer.to_str())
