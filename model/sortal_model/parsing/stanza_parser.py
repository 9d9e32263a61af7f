"""Stanza's parser, for any language that it has."""

import hashlib
import logging
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import stanza
from stanza.resources.common import DEFAULT_MODEL_DIR

from sortal_model.arrays import bounds_of, cut_evenly
from sortal_model.errors import SortalError
from sortal_model.parsing.parses import Parses, tie_pieces
from sortal_model.text.words import Words

_PARSING_STEPS = "pos,lemma,depparse"
# Stanza's memory grows with the square of a sentence's length, and it sets no limit itself.
_LONGEST_PIECE = 128
# Its tokenizer is quadratic in a run without spaces, so it reads passages that end at the best break.
_PASSAGE = re.compile(r".{1,4000}\Z|.{500,4000}(?:[.!?]\s|。|\n\n)|.{500,4000}\s|.{4000}", re.DOTALL)


class StanzaParser:
    def __init__(self, language: str, folder: Path | None = None) -> None:
        """With no `folder`, the language is downloaded into Stanza's own unless it is already there."""
        self._pipeline = _load(language, folder)
        digest = hashlib.sha256()
        for setting, value in sorted(self._pipeline.config.items()):
            if setting.endswith("_path") and Path(value).is_file():
                with Path(value).open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
        self.identity = f"stanza-1-{language}-{digest.hexdigest()[:16]}+{stanza.__version__}"

    def tokenize(self, texts: Sequence[str]) -> Words:
        return self._read(texts)[0]

    def attach(self, words: Words) -> Parses:
        return self._attach(words, [[form] for form in words.forms()])

    def parse(self, texts: Sequence[str]) -> Parses:
        return self._attach(*self._read(texts))

    def _read(self, texts: Sequence[str]) -> tuple[Words, list[list[str]]]:
        """Also what each word stands for, as French "du" stands for "de le"."""
        found = [list(self._words_of(text)) or [_as_one_word(text)] * bool(text.strip()) for text in texts]
        flat = [word for words in found for word in words]
        starts, ends, opens = np.array([word[:3] for word in flat], dtype=np.int64).reshape(-1, 3).T
        words = Words(texts, bounds_of([len(words) for words in found]), starts, ends, opens.astype(bool))
        return words, [word[3] for word in flat]

    def _words_of(self, text: str) -> Iterator[tuple[int, int, bool, list[str]]]:
        # One text a call: its neighbours in a batch then cannot move a boundary.
        for passage in _PASSAGE.finditer(text):
            if passage[0].isspace():
                continue
            for sentence in self._pipeline(passage[0], processors="tokenize").sentences:
                spans = [span for token in sentence.tokens for span in _spans_of(token)]
                for index, (start, end, parts) in enumerate(spans):
                    yield passage.start() + start, passage.start() + end, index == 0, parts

    def _attach(self, words: Words, parts: list[list[str]]) -> Parses:
        pieces = list(pairwise(cut_evenly(words.sentence_bounds, _LONGEST_PIECE).tolist()))
        to_head = np.zeros(len(words), dtype=np.int64)
        if pieces:
            forms = ([form for word in parts[first:last] for form in word] for first, last in pieces)
            document = stanza.Document(
                [[{"id": (n,), "text": form} for n, form in enumerate(piece, 1)] for piece in forms]
            )
            parsed = self._pipeline(document, processors=_PARSING_STEPS)
            for (first, last), sentence in zip(pieces, parsed.sentences, strict=True):
                heads = [word.head - 1 for word in sentence.words]
                to_head[first:last] = merge_parts(heads, [len(word) for word in parts[first:last]])
        tie_pieces(to_head, words.sentence_bounds)
        return Parses(words, to_head)


def merge_parts(heads: list[int], sizes: list[int]) -> list[int]:
    """Steps to the head for words made of `sizes` parts, given each part's head, or -1 for the root.

    A word follows its part nearest the root, which keeps the sentence a tree.
    """

    def depth(part: int) -> int:
        return 0 if heads[part] < 0 else 1 + depth(heads[part])

    word_of = np.repeat(np.arange(len(sizes)), sizes)
    highest = [min(range(first, last), key=depth) for first, last in pairwise(bounds_of(sizes))]
    return [0 if heads[part] < 0 else int(word_of[heads[part]]) - word for word, part in enumerate(highest)]


def _spans_of(token: Any) -> list[tuple[int, int, list[str]]]:
    forms = [word.text for word in token.words]
    if (
        len(forms) == 1
        or "".join(forms) != token.text
        or len(token.text) != token.end_char - token.start_char
    ):
        return [(token.start_char, token.end_char, forms)]
    edges = (token.start_char + bounds_of([len(form) for form in forms])).tolist()
    return [(start, end, [form]) for (start, end), form in zip(pairwise(edges), forms, strict=True)]


def _as_one_word(text: str) -> tuple[int, int, bool, list[str]]:
    return len(text) - len(text.lstrip()), len(text.rstrip()), True, [text.strip()[:100]]


def _load(language: str, folder: Path | None) -> Any:
    logging.getLogger("stanza").setLevel(logging.ERROR)
    home = folder or Path(DEFAULT_MODEL_DIR)
    steps = ["tokenize", *_PARSING_STEPS.split(",")]
    # Stanza adds this step itself only for the languages that its own index lists.
    if (home / language / "mwt").is_dir():
        steps.append("mwt")
    try:
        return stanza.Pipeline(
            lang=language,
            dir=str(home),
            processors=",".join(steps),
            # The default would ask the network at every start, and replace weights that have changed.
            download_method=None if folder else stanza.DownloadMethod.REUSE_RESOURCES,
            allow_unknown_language=folder is not None,
            use_gpu=False,
        )
    except Exception as error:
        place = f"from {folder}" if folder else "by downloading it (--parser-dir reads a folder instead)"
        raise SortalError(f"cannot load Stanza's {language!r} model {place}: {error}") from error
