"""Pretrained word vectors: from an encoder, or from a GloVe or word2vec text file."""

import gzip
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from safetensors import safe_open
from tokenizers import Tokenizer
from tokenizers.models import WordPiece
from tokenizers.pre_tokenizers import WhitespaceSplit

from sortal_model.arrays import Floats
from sortal_model.errors import SortalError
from sortal_model.runtime.batches import in_batches
from sortal_model.runtime.word_vectors import WordVectors
from sortal_model.text.tokenizer import tokenize
from sortal_model.text.word_pieces import PieceTokenizer
from sortal_model.text.words import WORDS_AT_ONCE
from sortal_training.fit.options import DEFAULT_ENCODER
from sortal_training.pretrained.encoders import (
    WEIGHTS_FILE,
    can_be_run,
    encoder_file,
    encoder_tokenizer,
    names_an_encoder,
)
from sortal_training.pretrained.word_vectors import vectors_from_encoder

# Such files list words from the commonest down. Rarer ones are kept if the examples use them.
_COMMON_WORDS_KEPT = 50_000
_LONGEST_MADE_PIECE = 4
_FEWEST_WORDS_FOR_A_PIECE = 5


def load_vectors(source: str, whole_words: Mapping[int, str], texts: Sequence[str]) -> WordVectors:
    """`whole_words` are the keys and spellings of those that should have a vector of their own."""
    path = Path(source).expanduser()
    if path.is_file():
        tokenizer_json, table = _with_pieces(_read_text_file(path, _words_in(texts)))
        vectors = WordVectors(PieceTokenizer(tokenizer_json), table)
    elif not names_an_encoder(source):
        raise SortalError(f"--vectors {source} is not a file, a folder or a name like {DEFAULT_ENCODER}")
    elif (own_table := _table_only(source)) is not None:
        vectors = WordVectors(encoder_tokenizer(source), own_table)
    else:
        vectors = vectors_from_encoder(source, whole_words, texts)
    # Rounded as a version stores it, so that training sees what serving will.
    vectors.table = vectors.table.astype(np.float16).astype(np.float32)
    return vectors


def _words_in(texts: Sequence[str]) -> set[str]:
    """As they will be looked up: folded, and without the punctuation beside them."""
    batches = map(tokenize, in_batches(texts, WORDS_AT_ONCE, len))
    return {word for words in batches for word in words.spell_types(np.arange(len(words.type_keys)))}


def _standardised(table: Floats) -> Floats:
    centred = table - table.mean(axis=0)
    return centred / (centred.std() + 1e-9)


def _table_only(source: str) -> Floats | None:
    """The word-piece table of a model that cannot be run as an encoder; None if it can."""
    with safe_open(encoder_file(source, WEIGHTS_FILE), "pt") as weights:
        names = weights.keys()
        tables = [
            name for name in names if re.search(r"(word_embeddings|wte|embed_tokens|shared)\.weight$", name)
        ]
        if len(names) > 1 and can_be_run(source):
            return None
        if not tables and len(names) > 1:
            raise SortalError(f"{source} has no table of word-piece vectors")
        return _standardised(weights.get_tensor((tables or names)[0]).float().numpy())


def _read_text_file(path: Path, words_in_use: set[str]) -> dict[str, Floats]:
    vectors: dict[str, Floats] = {}
    width = 0
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig", errors="replace") as lines:
        for number, line in enumerate(lines, 1):
            word, _, rest = line.replace("\t", " ", 1).partition(" ")
            word = word.lower()  # in a cased file the commonest spelling comes first, and wins
            if word in vectors or (len(vectors) >= _COMMON_WORDS_KEPT and word not in words_in_use):
                continue
            values = rest.split()
            is_word2vec_header = number == 1 and len(values) == 1
            has_spaces_in_word = 0 < width < len(values)
            if not line.strip() or is_word2vec_header or has_spaces_in_word:
                continue
            width = width or len(values)
            try:
                vectors[word] = np.asarray_chkfinite(values, dtype=np.float32).reshape(max(width, 2))
            except ValueError:
                raise SortalError(
                    f"{path}, line {number}: expected a word and its numbers, as in a GloVe or word2vec text file"
                ) from None
    if not vectors:
        raise SortalError(f"{path} holds no vectors")
    return vectors


def _with_pieces(vectors: dict[str, Floats]) -> tuple[str, Floats]:
    """Add word pieces, each the mean of the words that hold it, so that a new word can be spelt out."""
    table = _standardised(np.stack(list(vectors.values())))
    holders: defaultdict[str, list[int]] = defaultdict(list)
    for row, word in enumerate(vectors):
        for start in range(len(word)):
            for end in range(start + 1, min(len(word), start + _LONGEST_MADE_PIECE) + 1):
                holders[("##" if start else "") + word[start:end]].append(row)
    pieces = {
        piece: table[rows].mean(axis=0)
        for piece, rows in holders.items()
        if piece not in vectors and (len(rows) >= _FEWEST_WORDS_FOR_A_PIECE or len(piece.lstrip("#")) == 1)
    }
    pieces["[UNK]"] = table.mean(axis=0)
    numbers = {piece: row for row, piece in enumerate([*vectors, *pieces])}
    tokenizer = Tokenizer(WordPiece(numbers, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = WhitespaceSplit()
    return tokenizer.to_str(), np.concatenate([table, np.stack(list(pieces.values()))])
