"""Texts like the real ones, for a teacher to label. They show the network words that the real ones lack."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from sortal_model.runtime.sentence_encoder import unit
from sortal_model.runtime.word_vectors import WordVectors
from sortal_model.text.tokenizer import tokenize
from sortal_model.text.words import Words
from sortal_training.examples.example import STREAM_ID, Example
from sortal_training.teaching.heads import nearest_rows

_MOST_TEXTS, _TEXTS_AN_EXAMPLE, _WORDS_OF_A_TEXT = 45_000, 20, 60
_FEWEST_WORDS, _MOST_WORDS = 150_000, 450_000  # that there is time for
_SWAPPED, _DROPPED, _CUT, _SPLICED = 0.25, 0.08, 0.15, 0.25
_NEAR_WORDS = 12
_ONE_OFF_TOPIC_IN, _COMMON_WORDS = 12, 6000
_LONG_WORD = re.compile(r"[^\W\d]{4,}")


def variations_of(batches: Sequence[Words], vectors: WordVectors | None, seed: int) -> list[Example]:
    """Some words are swapped for near ones or dropped. Some texts are cut short, or spliced with another."""
    random, texts, near = np.random.default_rng(seed), list[list[tuple[str, str]]](), dict[str, list[str]]()
    for words in batches:
        starts, ends = words.starts.tolist(), words.ends.tolist()
        for text, (first, last) in zip(words.texts, pairwise(words.text_bounds.tolist()), strict=True):
            # Each word, with what stands before it.
            places = range(first, min(last, first + _WORDS_OF_A_TEXT))
            texts.append(
                [
                    (text[ends[n - 1] if n > first else 0 : starts[n]], text[starts[n] : ends[n]])
                    for n in places
                ]
            )
    if vectors:
        near = _near_words(
            sorted({word.lower() for text in texts for _, word in text if word.isalpha()}), vectors
        )
    size = max(1, sum(map(len, texts)))
    budget = min(_MOST_WORDS, _FEWEST_WORDS + 2 * size)
    count = min(_MOST_TEXTS, _TEXTS_AN_EXAMPLE * len(texts), budget * len(texts) // size)
    found = {}
    for first, second in random.integers(len(texts), size=(count, 2)).tolist():
        own, other, how = texts[first], texts[second], random.random()
        if how < _SPLICED:
            own = own[: (len(own) + 1) // 2] + other[len(other) // 2 :]
        elif how < _SPLICED + _CUT:
            own = own[random.integers(len(own) // 2 + 1) :]
        parts = []
        for (before, word), lot, which in zip(own, *random.random((2, len(own))).tolist(), strict=True):
            if lot < _SWAPPED and (others := near.get(word.lower())):
                word = others[int(which * len(others))]
            parts.append((before + word) * (lot < 1 - _DROPPED))
        if text := "".join(parts).strip():
            found[text] = Example.of(text, [], STREAM_ID)
    return list(found.values())


def off_topic(texts: Sequence[Example], vectors: WordVectors, seed: int) -> list[Example]:
    """Some of the texts, with only their shortest words left. The others are drawn from the commonest pieces."""
    random = np.random.default_rng(seed)
    pieces = (piece.lstrip("▁Ġ") for piece in vectors.tokenizer.pieces())
    words = [piece for piece in pieces if _LONG_WORD.fullmatch(piece)][:_COMMON_WORDS]
    made = (
        _LONG_WORD.sub(lambda _: words[random.integers(len(words))], each.text)
        for each in (texts[::_ONE_OFF_TOPIC_IN] if words else ())
        if _LONG_WORD.search(each.text)
    )
    return [Example.of(text, [], STREAM_ID) for text in made]


def _near_words(words: Sequence[str], vectors: WordVectors) -> dict[str, list[str]]:
    """Among the pieces that are whole words."""
    pieces = vectors.tokenizer.pieces()
    rows = [row for row, piece in enumerate(pieces) if piece.lstrip("▁Ġ").isalpha() and len(piece) > 1]
    if len(rows) <= _NEAR_WORDS or not words:
        return {}
    own, of_word = vectors.look_up(tokenized := tokenize(words))
    nearest = nearest_rows(
        unit(own[of_word[tokenized.text_bounds[:-1]]]), unit(vectors.table[rows]), _NEAR_WORDS
    )[0]
    return {
        word: [pieces[rows[n]].lstrip("▁Ġ") for n in found]
        for word, found in zip(words, nearest.tolist(), strict=True)
    }
