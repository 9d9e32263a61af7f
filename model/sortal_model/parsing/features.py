"""What the built-in parser sees of a word: a few rows of one table."""

import numpy as np

from sortal_model.arrays import Ints, KeyIndex, Keys
from sortal_model.text.words import Words

HASHED_ROWS = 6000
_SHAPE_ROWS = 6 * 6 * 6 * 2
_SUFFIX_LENGTHS = (1, 2, 3)
_PREFIX_LENGTH = 3
UNKNOWN_WORD = HASHED_ROWS + _SHAPE_ROWS


def table_size(vocabulary: Keys) -> int:
    return UNKNOWN_WORD + 1 + len(vocabulary)


def shape_rows(words: Words) -> Ints:
    """[words] by the kinds of the first, second and last character."""
    starts, ends = words.spans
    short = words.lengths == 1
    first, second, last = (words.characters.kinds.take(at) for at in (starts, starts + ~short, ends - 1))
    return HASHED_ROWS + ((first.astype(np.int64) * 6 + second) * 6 + last) * 2 + short


def type_rows(words: Words, vocabulary: KeyIndex) -> Ints:
    """[types, features] the word itself, then its suffixes and its prefix."""
    starts, ends = words.type_spans
    characters = words.characters
    affixes = [characters.hash(np.maximum(starts, ends - length), ends) for length in _SUFFIX_LENGTHS]
    affixes.append(characters.hash(starts, np.minimum(ends, starts + _PREFIX_LENGTH)))
    # The high bits times the size: a remainder would cost a division.
    hashed = [
        ((keys >> np.uint64(32 - 4 * slot) & np.uint64(0xFFFFFFFF)) * np.uint64(HASHED_ROWS) >> np.uint64(32))
        for slot, keys in enumerate(affixes)
    ]
    word = UNKNOWN_WORD + 1 + vocabulary.find(words.type_keys)
    return np.stack([word, *hashed], axis=1, dtype=np.int32, casting="unsafe")
