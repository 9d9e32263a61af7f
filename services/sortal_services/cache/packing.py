"""A parse as bytes: a checksum, a width, then three numbers a word.

The numbers are the gap before the word (doubled, plus one if it opens a sentence), its length, and the
step to its head (plus 128). They take one byte each if all fit, and otherwise four.
"""

import zlib
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from sortal_model.arrays import Flags, Ints, bounds_of, owners
from sortal_model.parsing.parses import Parses
from sortal_model.text.words import Words

_CHECKSUM_BYTES = 4
_HEAD_SHIFT = 128


def _checksum(key: bytes, body: bytes) -> bytes:
    """Covers the key too, so a value that belongs to another text is noticed."""
    return zlib.crc32(body, zlib.crc32(key)).to_bytes(_CHECKSUM_BYTES, "little")


def pack(parses: Parses, keys: Sequence[bytes]) -> list[bytes]:
    words = parses.words
    follows_a_word = np.diff(words.text_of_word, prepend=-1) == 0
    gaps = words.starts - np.roll(words.ends, 1) * follows_a_word
    numbers = np.stack(
        [2 * gaps + words.opens_sentence, words.ends - words.starts, parses.to_head + _HEAD_SHIFT], 1
    )
    narrow = numbers.astype(np.uint8)
    wide_texts = set(words.text_of_word[np.flatnonzero(narrow != numbers) // 3].tolist())
    values = []
    for text, (first, last) in enumerate(pairwise(words.text_bounds.tolist())):
        if text in wide_texts:
            body = b"\4" + numbers[first:last].astype("<i4").tobytes()
        else:
            body = b"\1" + narrow[first:last].tobytes()
        values.append(_checksum(keys[text], body) + body)
    return values


def unpack(
    values: Sequence[bytes | None], keys: Sequence[bytes], texts: Sequence[str]
) -> tuple[Parses, Flags]:
    """The parses, and which of them are sound. The others must not be used."""
    blocks = [_numbers(value, key) for value, key in zip(values, keys, strict=True)]
    bounds = bounds_of([len(block) // 3 for block in blocks])
    marked_gaps, lengths, shifted_heads = np.concatenate(blocks, dtype=np.int64).reshape(-1, 3).T
    owner = owners(bounds)
    running = bounds_of((marked_gaps >> 1) + lengths)
    ends = running[1:] - running[bounds[owner]]
    words = Words(texts, bounds, ends - lengths, ends, (marked_gaps & 1).astype(np.bool_))
    parses = Parses(words, shifted_heads - _HEAD_SHIFT)

    # Anybody who can write to Redis can compute a checksum, so indices are checked as well.
    sentence, heads = np.cumsum(words.opens_sentence), parses.heads
    opens_text = np.arange(len(words)) == bounds[owner]
    fits = (marked_gaps >= 0) & (lengths > 0) & (ends <= np.array([len(text) for text in texts])[owner])
    fits &= words.opens_sentence | ~opens_text
    fits &= (
        (heads >= bounds[owner])
        & (heads < bounds[owner + 1])
        & (sentence.take(heads, mode="clip") == sentence)
    )
    sound = np.diff(bounds) > 0
    sound[owner[~fits]] = False
    return parses, sound


def _numbers(value: bytes | None, key: bytes) -> Ints:
    body = value[_CHECKSUM_BYTES:] if value else b""
    if value and body and value.startswith(_checksum(key, body)):
        width = body[0]
        if width in (1, 4) and (len(body) - 1) % (3 * width) == 0:
            return np.frombuffer(body, np.uint8 if width == 1 else "<i4", offset=1)
    return np.zeros(0, dtype=np.uint8)
