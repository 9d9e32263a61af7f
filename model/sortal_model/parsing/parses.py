"""What a parser returns: flat arrays for a whole batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from sortal_model.arrays import Ints, bounds_of, ranges
from sortal_model.text.words import Words


@dataclass(frozen=True)
class Parses:
    words: Words
    # [words] from each word to its head, in words; 0 for a sentence's root. Being relative,
    # these stay right when texts are regrouped.
    to_head: Ints

    @property
    def heads(self) -> Ints:
        """[words] each head's index in the batch. A root is its own head."""
        return np.arange(len(self.words)) + self.to_head

    def take(self, chosen: Ints) -> Parses:
        """The parses of some of the texts, in the order given."""
        words = self.words
        lengths = words.text_bounds[chosen + 1] - words.text_bounds[chosen]
        kept = ranges(words.text_bounds[chosen], lengths)
        texts = [words.texts[index] for index in chosen.tolist()]
        return Parses(
            Words(
                texts, bounds_of(lengths), words.starts[kept], words.ends[kept], words.opens_sentence[kept]
            ),
            self.to_head[kept],
        )

    def leading(self, count: int) -> Parses:
        """Each text cut to its first `count` words. A word whose head is cut off becomes a root."""
        words = self.words
        lengths = np.minimum(np.diff(words.text_bounds), count)
        kept, bounds = ranges(words.text_bounds[:-1], lengths), bounds_of(lengths)
        ends = np.append(0, words.ends[kept])[bounds[1:]].tolist()
        texts = [text[:end] for text, end in zip(words.texts, ends, strict=True)]
        head_is_kept = self.heads[kept] < np.repeat(words.text_bounds[:-1] + lengths, lengths)
        return Parses(
            Words(texts, bounds, words.starts[kept], words.ends[kept], words.opens_sentence[kept]),
            self.to_head[kept] * head_is_kept,
        )

    def stretch(self, first: int, last: int) -> Parses:
        """Whole sentences of one text, by their words' places in the batch, as a text of their own."""
        words, own = self.words, slice(first, last)
        start = words.starts[first]
        text = words.texts[words.text_of_word[first]][start : words.ends[last - 1]]
        places = words.starts[own] - start, words.ends[own] - start
        return Parses(
            Words([text], bounds_of([last - first]), *places, words.opens_sentence[own]), self.to_head[own]
        )

    @staticmethod
    def without_arcs(words: Words) -> Parses:
        return Parses(words, np.zeros(len(words), np.int64))

    @staticmethod
    def join(parts: Sequence[Parses]) -> Parses:
        words = [part.words for part in parts]
        return Parses(
            Words(
                [text for part in words for text in part.texts],
                bounds_of(np.concatenate([np.diff(part.text_bounds) for part in words])),
                np.concatenate([part.starts for part in words]),
                np.concatenate([part.ends for part in words]),
                np.concatenate([part.opens_sentence for part in words]),
            ),
            np.concatenate([part.to_head for part in parts]),
        )


def tie_pieces(to_head: Ints, sentence_bounds: Ints) -> None:
    """Where a sentence was parsed in pieces, hang each later piece's root from the one before."""
    roots = np.flatnonzero(to_head == 0)
    later = np.diff(np.searchsorted(sentence_bounds, roots, side="right")) == 0
    to_head[roots[1:][later]] = -np.diff(roots)[later]


class Parser(Protocol):
    @property
    def identity(self) -> str:
        """Changes whenever the weights, the tokenizer or a setting could change a parse."""

    def tokenize(self, texts: Sequence[str]) -> Words: ...

    def attach(self, words: Words) -> Parses:
        """Find heads for these words, keeping their sentences. Each sentence becomes one tree."""

    def parse(self, texts: Sequence[str]) -> Parses: ...
