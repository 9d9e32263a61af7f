"""The steps around a sentence encoder's transformer: tokenization before it, pooling and dense layers after it."""

import hashlib
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import numpy as np
from msgspec import Struct
from safetensors.numpy import load_file

from sortal_model.arrays import Floats, write_arrays
from sortal_model.text.word_pieces import PieceTokenizer

_CARD_FILE, _DENSE_FILE = "card.json", "dense.safetensors"
_CHARACTERS_PER_TOKEN = 12  # a generous estimate, so that the tail of a long text need not be tokenized
_LEGACY_MAX_TOKENS = 256

type Pooling = Literal["mean", "first", "max"]
type Activation = Literal["identity", "tanh"]


class Card(Struct, frozen=True):
    """A sentence encoder's settings. The defaults are those of versions before format 6."""

    prefix: str = ""
    pooling: Pooling = "mean"
    max_tokens: int | None = None  # including the prefix and the special tokens
    pools_prefix: bool = True
    dense_activations: tuple[Activation, ...] = ()  # one per dense layer

    @property
    def is_legacy(self) -> bool:
        """Whether it predates format 6, and so may differ from the model's own configuration."""
        return self.max_tokens is None

    @staticmethod
    def load(directory: Path) -> Card:
        return msgspec.json.decode((directory / _CARD_FILE).read_bytes(), type=Card)


class DenseWeights(NamedTuple):
    weight: Floats  # [output width, input width]
    bias: Floats  # [output width]


class Tokens(NamedTuple):
    ids: list[int]  # the transformer's input
    text_start: int  # the index in `ids` of the first token after the prefix
    end_offsets: list[int]  # for the tokens of the text itself, their end offsets in it


@dataclass(frozen=True)
class SentencePipeline:
    tokenizer: PieceTokenizer
    card: Card
    dense_weights: tuple[DenseWeights, ...] = ()

    @cached_property
    def _special_token_ids(self) -> tuple[list[int], list[int]]:
        return self.tokenizer.marks()

    def tokenize(self, text: str) -> Tokens:
        """Tokenize the prefix and `text` as one string, and keep the first `card.max_tokens` tokens."""
        if (max_tokens := self.card.max_tokens) is None:
            return self._tokenize_legacy(text)
        prefix, character_limit = self.card.prefix, _CHARACTERS_PER_TOKEN * max_tokens
        ids, end_offsets = self.tokenizer.with_ends(prefix + text[:character_limit])
        # The cut can change the tokens near it, so it must lie well after the last token that is kept.
        while character_limit < len(text) and len(ids) < 1.5 * max_tokens:
            character_limit *= 4
            ids, end_offsets = self.tokenizer.with_ends(prefix + text[:character_limit])
        opening, closing = self._special_token_ids
        capacity = max_tokens - len(opening) - len(closing)
        prefix_length = bisect_right(end_offsets, len(prefix))
        return Tokens(
            (opening + ids[:capacity] + closing) or [0],
            len(opening) + prefix_length,
            [offset - len(prefix) for offset in end_offsets[prefix_length:capacity]],
        )

    def _tokenize_legacy(self, text: str) -> Tokens:
        """The heads of versions before format 6 were fitted to these tokens."""
        opening, closing = self._special_token_ids
        opening = opening + self.tokenizer.with_ends(self.card.prefix.rstrip())[0]
        ids, end_offsets = self.tokenizer.with_ends(text[: _CHARACTERS_PER_TOKEN * _LEGACY_MAX_TOKENS])
        capacity = _LEGACY_MAX_TOKENS - len(opening) - len(closing)
        return Tokens((opening + ids[:capacity] + closing) or [0], len(opening), end_offsets[:capacity])

    def get_pooling_start(self, token_count: int) -> int:
        """Return the index of the first token that is pooled, in an input of `token_count` tokens."""
        if self.card.pools_prefix or not self.card.prefix:
            return 0
        prefix_length = len(self._special_token_ids[0]) + len(self.tokenizer.with_ends(self.card.prefix)[0])
        return min(prefix_length, token_count - 1)

    def pool_states(self, states: Floats) -> Floats:
        """[texts, tokens, width] states to [texts, output width] vectors, which are not normalized."""
        states = states[:, self.get_pooling_start(states.shape[1]) :]
        match self.card.pooling:
            case "mean":
                vectors = states.mean(axis=1)
            case "max":
                vectors = states.max(axis=1)
            case "first":
                vectors = states[:, 0]
        for (weight, bias), activation in zip(self.dense_weights, self.card.dense_activations, strict=True):
            vectors = vectors @ weight.T + bias
            vectors = np.tanh(vectors) if activation == "tanh" else vectors
        return vectors

    def compute_digest(self) -> str:
        """Hash everything here that affects a text's vector."""
        digest = hashlib.sha256(msgspec.json.encode(self.card) + self.tokenizer.json.encode())
        for weight, bias in self.dense_weights:
            digest.update(weight.tobytes() + bias.tobytes())
        return digest.hexdigest()[:32]

    def save(self, output_directory: Path) -> None:
        self.tokenizer.save(output_directory)
        (output_directory / _CARD_FILE).write_bytes(msgspec.json.encode(self.card))
        tensors: dict[str, Floats] = {}
        for index, (weight, bias) in enumerate(self.dense_weights):
            tensors |= {f"{index}.weight": weight, f"{index}.bias": bias}
        if tensors:
            write_arrays(output_directory / _DENSE_FILE, **tensors)

    @staticmethod
    def load(directory: Path) -> SentencePipeline:
        card = Card.load(directory)
        tensors = load_file(directory / _DENSE_FILE) if card.dense_activations else {}
        dense_weights = tuple(
            DenseWeights(tensors[f"{index}.weight"], tensors[f"{index}.bias"])
            for index in range(len(card.dense_activations))
        )
        return SentencePipeline(PieceTokenizer.load(directory), card, dense_weights)
