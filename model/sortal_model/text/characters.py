"""A batch of texts as one array of characters, so that no Python code runs per word."""

import unicodedata
from collections.abc import Sequence
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from sortal_model.arrays import Ints, Keys, bounds_of
from sortal_model.kernels import ngrams, tokens
from sortal_model.kernels.tokens import DIGIT, IDEOGRAPH, LOWER, SPACE, SYMBOL, UPPER

# A blank line on both sides of each text: nothing runs into the next, and the first is like the rest.
_BETWEEN_TEXTS = "\n\n"
_TABLE_SIZE = 0x20000
_PLAIN_PUNCTUATION = dict(zip("‘’‛`´“”„‐‑−", "'''''\"\"\"---", strict=True))
_IDEOGRAPHS = [(0x3040, 0x30FF), (0x3400, 0x9FFF), (0xF900, 0xFAFF)]


@cache
def _tables() -> tuple[NDArray[np.uint8], NDArray[np.uint32]]:
    """The kind and the folded form of each code point."""
    folded = np.arange(_TABLE_SIZE, dtype=np.uint32)
    characters = folded.view("U1")
    kinds = np.full(_TABLE_SIZE, SYMBOL, dtype=np.uint8)
    kinds[np.strings.isalpha(characters)] = LOWER
    kinds[np.strings.isdecimal(characters)] = DIGIT
    kinds[np.strings.isupper(characters)] = UPPER
    kinds[np.strings.isspace(characters)] = SPACE
    # Accents and vowel signs belong to their word. Above this range they are rare.
    kinds[[code for code in range(0x2100) if unicodedata.category(chr(code))[0] == "M"]] = LOWER
    kinds[[ord("_"), 0xAD]] = LOWER
    for first, last in _IDEOGRAPHS:
        kinds[first : last + 1] = IDEOGRAPH
    capitals = np.flatnonzero(kinds == UPPER)
    folded[capitals] = [ord(chr(code).lower()[0]) for code in capitals]
    folded[0xFF01:0xFF5F] = folded[0x21:0x7F]  # full-width forms
    folded[0xD800:0xE000] = 0xFFFD  # half of a surrogate pair
    for fancy, plain in _PLAIN_PUNCTUATION.items():
        folded[ord(fancy)] = ord(plain)
    return kinds, folded


class Characters:
    """Text i starts at the position `text_starts[i]`."""

    def __init__(self, texts: Sequence[str]) -> None:
        lengths = np.fromiter(map(len, texts), np.int64, len(texts))
        self.text_starts = bounds_of(lengths + len(_BETWEEN_TEXTS)) + len(_BETWEEN_TEXTS)
        joined = _BETWEEN_TEXTS.join(["", *texts, "\n" * ngrams.READ_AT_ONCE])
        codes = np.frombuffer(joined.encode("utf-32-le", "surrogatepass"), dtype=np.uint32)
        # The codes are in lower case with plain quotes, and as many as the original's, so offsets hold for both.
        self.kinds, self.codes = tokens.fold(codes, *_tables())

    @cached_property
    def folded(self) -> str:
        return str(self.codes.data, "utf-32-le")

    def hash(self, starts: Ints, ends: Ints) -> Keys:
        """A 64-bit key for each folded span, the same wherever the span stands. Versions store these."""
        return ngrams.hashes(self.codes, starts, ends)
