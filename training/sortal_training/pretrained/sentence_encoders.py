"""Pretrained sentence encoders: in torch for training, or exported for serving."""

import random
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import structlog
import torch
from platformdirs import user_cache_path
from torch import Tensor, nn

from sortal_model.arrays import Floats, Ints, bounds_of
from sortal_model.errors import SortalError
from sortal_model.networks.transformer import Transformer
from sortal_model.runtime.exported import TRANSFORMER_FILE
from sortal_model.runtime.sentence_encoder import MOST_PIECES, SentenceEncoder
from sortal_model.runtime.sentence_pipeline import Card, SentencePipeline
from sortal_model.text.tokenizer import tokenize
from sortal_model.text.word_pieces import PieceTokenizer, WindowCutter, Windows
from sortal_training.fit.torch_setup import device, halved_precision, seeded
from sortal_training.pretrained.checked_export import export_transformer
from sortal_training.pretrained.encoders import (
    check_encoder,
    compute_model_digest,
    encoder_tokenizer,
    pretrained_encoder,
)
from sortal_training.pretrained.sentence_config import load_pipeline
from sortal_training.pretrained.trimming import needs_trimming, trimmed_tokenizer

log = structlog.get_logger()

# Everyday text with the usual marks. With some random pieces, it shows how large each layer's inputs get.
_SAMPLE = [
    "yes",
    "Where is my order? It was due on Monday, 12 May, and I've heard nothing!",
    "The committee, which met twice last year, said that profits rose by 4.5% to $310 million.",
    "a slow , dull film that never finds its feet .",
    "ERROR 503: cannot open /var/log/app.log (see https://example.com/help) ... please try again",
    "Dear team,\n\nThank you for your quick reply. "
    + "I would like to know what happens next, and when. " * 22,
]
_RANDOM_TEXTS = 24
# An export is checked on these, which do not set its quantization ranges.
_CHECK_TEXTS = [
    "thanks",
    "Can't log in",
    "I was charged twice for the same subscription last month.",
    "The parcel arrived damaged, and the driver left before I could say anything.",
    "How do I change the email address on my account?",
    "Shares fell 3% on Tuesday after the central bank raised interest rates again.",
    "WARN connection to db-2:5432 timed out after 30s, retrying (attempt 4/5)",
    "what a wonderful, funny and moving story",
    "Hello,\n\nWe ordered forty chairs in March for our new office. Only twelve have been delivered, two of them "
    "in the wrong colour, and the invoice lists all forty. I have phoned three times, and was promised a call "
    "back that never came. Please send the rest by Friday, or cancel the order and refund the difference."
    "\n\nKind regards,\nMaria",
]
_SAMPLED_TEXT_COUNT, _CHECKED_CHARACTER_COUNT = 8, 200


def pretrained_transformer(source: str, texts: Sequence[str], window: int) -> Transformer:
    """With only the word pieces of the scripts that `texts` use."""
    check_encoder(source)
    return _load_transformer(source, *trimmed_tokenizer(encoder_tokenizer(source), texts), window)


def _load_transformer(source: str, tokenizer: PieceTokenizer, token_ids: Ints, window: int) -> Transformer:
    """`token_ids` maps the ids of `tokenizer` to rows of the model's embedding table."""
    body = pretrained_encoder(source)
    table = body.get_input_embeddings().weight
    if token_ids.max() >= len(table):
        raise SortalError(
            f"the tokenizer of {source} has {token_ids.max() + 1:,} tokens, "
            f"but its embedding table has only {len(table):,} rows"
        )
    body.set_input_embeddings(nn.Embedding.from_pretrained(table[token_ids]))
    body.config.vocab_size = len(token_ids)
    return Transformer(body, WindowCutter(tokenizer, window))


@dataclass(frozen=True)
class TorchSentenceEncoder:
    """A `SentenceEncoder` whose transformer can be fine-tuned and exported."""

    transformer: Transformer
    pipeline: SentencePipeline

    @staticmethod
    def load(source: str, texts: Sequence[str] | None = None) -> TorchSentenceEncoder:
        """With `texts`, a large vocabulary is trimmed to their scripts."""
        pipeline = load_pipeline(source)
        tokenizer = pipeline.tokenizer
        token_ids: Ints = np.arange(len(tokenizer))
        if texts is not None:
            tokenizer, token_ids = trimmed_tokenizer(tokenizer, texts, keep_complete_scripts=True)
        assert pipeline.card.max_tokens
        transformer = _load_transformer(
            source, tokenizer, token_ids, min(MOST_PIECES, pipeline.card.max_tokens)
        )
        return TorchSentenceEncoder(transformer, replace(pipeline, tokenizer=tokenizer))

    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        """Return differentiable [texts, width] vectors of length 1."""
        rows = [self.pipeline.tokenize(text).ids for text in texts]
        lengths = list(map(len, rows))
        indices = np.arange(sum(lengths))
        windows = Windows(np.concatenate(rows), bounds_of(lengths), indices)
        states = self.transformer.states_of(windows, indices, None).float()
        card = self.pipeline.card
        with torch.autocast(states.device.type, enabled=False):
            vectors = torch.stack(list(map(self._pool_states, states.split(lengths))))
            for weights, activation in zip(self.pipeline.dense_weights, card.dense_activations, strict=True):
                vectors = nn.functional.linear(vectors, *map(vectors.new_tensor, weights))
                vectors = vectors.tanh() if activation == "tanh" else vectors
            return nn.functional.normalize(vectors)

    def _pool_states(self, states: Tensor) -> Tensor:
        states = states[self.pipeline.get_pooling_start(len(states)) :]
        match self.pipeline.card.pooling:
            case "mean":
                return states.mean(dim=0)
            case "max":
                return states.amax(dim=0)
            case "first":
                return states[0]

    def freeze(self) -> SentenceEncoder:
        """For a teacher that only training runs."""
        transformer = self.transformer.to(device()).eval()

        @torch.no_grad()
        def compute_states(token_ids: Ints) -> Floats:
            with halved_precision():
                return transformer(torch.from_numpy(token_ids).to(device())).float().cpu().numpy()

        return SentenceEncoder(self.pipeline, compute_states)

    def export(self, texts: Sequence[str], output_directory: Path) -> None:
        """`texts` are samples of its future input, in addition to the built-in ones."""
        pipeline, generator = self.pipeline, random.Random(0)
        pieces = pipeline.tokenizer.pieces()
        noise = (
            " ".join(generator.choices(pieces, k=generator.randint(1, 40))) for _ in range(_RANDOM_TEXTS)
        )
        check_texts = [
            *_CHECK_TEXTS,
            *(text[:_CHECKED_CHARACTER_COUNT] for text in texts[:_SAMPLED_TEXT_COUNT]),
        ]
        with seeded(0, one_thread=False):
            export_transformer(
                self.transformer,
                tokenize([pipeline.card.prefix + text for text in (*_SAMPLE, *noise, *texts)]),
                lambda compute_states: SentenceEncoder(pipeline, compute_states).vectors(check_texts),
                output_directory,
                use_half_table=True,
            )
        pipeline.save(output_directory)


def in_torch(source: str) -> SentenceEncoder:
    return TorchSentenceEncoder.load(source).freeze()


def export_pretrained(source: str, texts: Sequence[str], output_directory: Path) -> None:
    """The export is cached, unless its vocabulary is trimmed to the scripts of `texts`."""
    pipeline = load_pipeline(source)
    card = pipeline.card
    log.info(
        "sentence encoder",
        encoder=source,
        prefix=card.prefix,
        pooling=card.pooling,
        max_tokens=card.max_tokens,
    )
    is_trimmed = needs_trimming(pipeline.tokenizer)
    cache_key = f"{compute_model_digest(source)}-{pipeline.compute_digest()}"
    cache_directory = user_cache_path("sortal") / "encoders" / version("sortal") / cache_key
    if not is_trimmed and (cache_directory / TRANSFORMER_FILE).is_file():
        shutil.copyfile(cache_directory / TRANSFORMER_FILE, output_directory / TRANSFORMER_FILE)
        pipeline.save(output_directory)
        return
    log.info("exporting the encoder", encoder=source)
    # A cached export serves every training, so it must not depend on this one's texts.
    sample = random.Random(0).sample(texts, min(len(texts), _SAMPLED_TEXT_COUNT)) if is_trimmed else []
    TorchSentenceEncoder.load(source, texts).export([text[:1000] for text in sample], output_directory)
    if not is_trimmed:
        with suppress(OSError):  # then it is done again next time
            cache_directory.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=cache_directory) as draft:
                copy = Path(shutil.copy(output_directory / TRANSFORMER_FILE, draft))
                copy.replace(cache_directory / TRANSFORMER_FILE)


def should_export_again(encoder_directory: Path, source: str) -> bool:
    """Whether a stored encoder predates format 6, and `source` is available to replace it."""
    if not Card.load(encoder_directory).is_legacy:
        return False
    try:
        check_encoder(source)
        load_pipeline(source)
    except SortalError as error:
        log.warning("keeping the champion's encoder, whose settings are unchecked", cause=str(error))
        return False
    return True
