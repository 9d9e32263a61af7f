"""Word vectors from an encoder that reads each word alone.

They know what "pancreatitis" means, which the sum of its pieces in the encoder's own table does not.
"""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import structlog
import torch
from filelock import FileLock
from platformdirs import user_cache_path
from safetensors.numpy import load_file
from torch import nn

from sortal_model.arrays import Floats, Ints, write_arrays
from sortal_model.runtime.word_vectors import LONGEST_WORD, WordVectors
from sortal_model.text.word_pieces import PieceTokenizer
from sortal_services.progress import progress_bar
from sortal_training.fit.torch_setup import device, halved_precision, seeded
from sortal_training.pretrained.encoders import (
    WEIGHTS_FILE,
    digest_of_file,
    encoder_file,
    encoder_tokenizer,
    pretrained_encoder,
)
from sortal_training.pretrained.trimming import trimmed_tokenizer

log = structlog.get_logger()

_PIECES_AT_ONCE = 1024


def vectors_from_encoder(source: str, whole_words: Mapping[int, str], texts: Sequence[str]) -> WordVectors:
    """`whole_words` maps a word's key to its spelling."""
    tokenizer, numbers = trimmed_tokenizer(encoder_tokenizer(source), texts)
    encoder = pretrained_encoder(source).to(device()).eval()
    of_pieces = _piece_vectors(source, encoder, tokenizer, numbers)
    keys = sorted(whole_words)
    pieces = tokenizer.of_either_case([whole_words[key][:LONGEST_WORD] for key in keys])
    several = [index for index, own in enumerate(pieces) if len(own) > 1]
    of_words = _read_alone(encoder, tokenizer, [numbers[pieces[index]].tolist() for index in several])
    table = (np.concatenate([of_pieces, of_words]) - of_pieces.mean(axis=0)) / np.sqrt(
        of_pieces.var(axis=0).mean()
    )
    is_cased = tokenizer.of_words(["Word"]) != tokenizer.of_words(["word"])
    return WordVectors(tokenizer, table, np.array(keys, np.uint64)[several], is_cased)


def _piece_vectors(source: str, encoder: Any, tokenizer: PieceTokenizer, numbers: Ints) -> Floats:
    """They depend on the encoder alone, so each is made once on a machine."""
    name = digest_of_file(encoder_file(source, WEIGHTS_FILE))
    kept = user_cache_path("sortal") / "pieces" / f"{name}.safetensors"
    # A row of zeros is not made yet.
    table = np.zeros((encoder.config.vocab_size, encoder.config.hidden_size), np.float16)
    if kept.exists():
        made = load_file(kept)["table"]
        table[: len(made)] = made
    if len(missing := numbers[~table[numbers].any(axis=1)]):
        log.info("making vectors for an encoder's word pieces, once", encoder=source, pieces=len(missing))
        table[missing] = _read_alone(encoder, tokenizer, missing[:, None].tolist())
        try:
            kept.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(kept.with_suffix(".lock")):
                write_arrays(kept.with_suffix(".part"), table=table)
                kept.with_suffix(".part").replace(kept)
        except OSError as error:
            log.warning("cannot keep them for the next training", cause=str(error))
    return table[numbers].astype(np.float32)


@torch.no_grad()
def _read_alone(encoder: Any, tokenizer: PieceTokenizer, words: Sequence[list[int]]) -> Floats:
    """[words, width] the mean of each word's states, at length 1."""
    opening, closing = tokenizer.marks()
    vectors = np.zeros((len(words), encoder.config.hidden_size), np.float32)
    by_length = sorted(range(len(words)), key=lambda index: len(words[index]))
    with seeded(0, one_thread=False), halved_precision(), progress_bar("Word vectors", len(words)) as advance:
        for length, group in groupby(by_length, lambda index: len(words[index])):
            alike = list(group)
            for part in np.array_split(alike, -(-len(alike) * (length + 2) // _PIECES_AT_ONCE)):
                pieces = torch.tensor([opening + words[index] + closing for index in part], device=device())
                states = encoder(input_ids=pieces).last_hidden_state.float().mean(dim=1)
                vectors[part] = nn.functional.normalize(states).cpu().numpy()
                advance(len(part))
    return vectors
