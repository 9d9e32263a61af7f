"""For any language: words and sentences by rule, with each word joined to the one before it."""

import unicodedata
from collections.abc import Sequence
from functools import cache

import numpy as np

from sortal_model.arrays import Flags
from sortal_model.kernels.tokens import IDEOGRAPH
from sortal_model.parsing.parses import Parses
from sortal_model.text import tokenizer
from sortal_model.text.characters import Characters
from sortal_model.text.words import Words

# Thai and Lao, Burmese, Khmer. Like Chinese and Japanese, they put no spaces between words.
_UNSPACED_ALPHABETS = [(0x0E00, 0x0EFF), (0x1000, 0x109F), (0x1780, 0x17FF)]
_LETTER, _MARK = 1, 2


class ChainParser:
    """Without spaces, each letter is a word, with its marks. The n-grams and the vectors then find the real ones."""

    identity = "chain-1"

    def tokenize(self, texts: Sequence[str]) -> Words:
        return tokenizer.tokenize(texts, _breaks_between_letters)

    def attach(self, words: Words) -> Parses:
        return chain_of(words)

    def parse(self, texts: Sequence[str]) -> Parses:
        return chain_of(self.tokenize(texts))


def chain_of(words: Words) -> Parses:
    return Parses(words, words.opens_sentence - 1)


def is_unspaced(words: Words) -> Flags:
    """[words] which are in a script that has no spaces."""
    characters, starts = words.characters, words.spans[0]
    in_alphabet = _unspaced_kinds().take(characters.codes.take(starts), mode="clip") > 0
    return in_alphabet | (characters.kinds.take(starts) == IDEOGRAPH)


@cache
def _unspaced_kinds() -> np.ndarray:
    kinds = np.zeros(_UNSPACED_ALPHABETS[-1][1] + 2, np.uint8)
    for first, last in _UNSPACED_ALPHABETS:
        for code in range(first, last + 1):
            kinds[code] = {"L": _LETTER, "M": _MARK}.get(unicodedata.category(chr(code))[0], 0)
    return kinds


def _breaks_between_letters(characters: Characters) -> Flags:
    kinds = _unspaced_kinds().take(characters.codes, mode="clip")
    return (kinds[1:] == _LETTER) | ((kinds[1:] == 0) & (kinds[:-1] > 0))
