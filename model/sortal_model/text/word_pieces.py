"""A pretrained encoder's tokenizer as a version keeps it, and the windows of pieces that a transformer reads."""

import re
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from sortal_model.arrays import Ints, bounds_of, cut_evenly, owners
from sortal_model.text.words import Words

_FILE = "pieces.json"
_HALF_A_PAIR = re.compile("[\ud800-\udfff]")


class PieceTokenizer:
    def __init__(self, tokenizer_json: str) -> None:
        self.json = tokenizer_json
        self._tokenizer = Tokenizer.from_str(tokenizer_json)
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()

    def __len__(self) -> int:
        return self._tokenizer.get_vocab_size()

    def pieces(self) -> list[str]:
        """In the order of their numbers, which is about that of their frequency."""
        numbers = self._tokenizer.get_vocab()
        return sorted(numbers, key=numbers.__getitem__)

    def of_words(self, words: list[str]) -> list[list[int]]:
        # Byte-level tokenizers mark the start of a word with the space before it.
        spaced = [" " + word for word in words]
        return [found.ids for found in self._tokenizer.encode_batch_fast(spaced, add_special_tokens=False)]

    def of_either_case(self, words: list[str]) -> list[list[int]]:
        """With a capital, where that takes fewer pieces: an encoder may know German nouns, or names, only so."""
        both = zip(self.of_words(words), self.of_words([word.capitalize() for word in words]), strict=True)
        return [min(pair, key=len) for pair in both]

    def at_each_character(self, runs: list[str]) -> Ints:
        """For the runs end to end, the piece that each character is in. The first piece if it is in none."""
        found, bounds = (
            self._tokenizer.encode_batch(runs, add_special_tokens=False),
            bounds_of(list(map(len, runs))),
        )
        pieces = np.fromiter(chain([0], *(each.ids for each in found)), np.int64)
        starts = np.fromiter((start for each in found for start, _ in each.offsets), np.int64)
        starts += np.repeat(bounds[:-1], list(map(len, found)))
        last_begun = np.searchsorted(starts, np.arange(bounds[-1]), side="right")
        return pieces[last_begun * (np.append(-1, starts)[last_begun] >= bounds[owners(bounds)])]

    def with_ends(self, text: str) -> tuple[list[int], list[int]]:
        """The pieces, and the character offset at which each ends."""
        found = self._tokenizer.encode(_HALF_A_PAIR.sub("\ufffd", text), add_special_tokens=False)
        return found.ids, [end for _, end in found.offsets]

    def marks(self) -> tuple[list[int], list[int]]:
        """The pieces that go before a text, and after it."""
        found = self._tokenizer.encode("a")
        own = [index for index, is_mark in enumerate(found.special_tokens_mask) if not is_mark]
        return found.ids[: own[0]], found.ids[own[-1] + 1 :]

    def save(self, folder: Path) -> None:
        (folder / _FILE).write_text(self.json, encoding="utf-8")

    @staticmethod
    def load(folder: Path) -> PieceTokenizer:
        return PieceTokenizer((folder / _FILE).read_text(encoding="utf-8"))


@dataclass(frozen=True)
class Windows:
    pieces: Ints  # [pieces] every window, with the marks that the encoder expects around it, end to end
    bounds: Ints  # [windows + 1]
    of_word: Ints  # [words] where in `pieces` each word begins


class WindowCutter:
    def __init__(self, tokenizer: PieceTokenizer, window: int) -> None:
        self.tokenizer = tokenizer
        self._opening, self._closing = tokenizer.marks()
        self._room = window - len(self._opening) - len(self._closing)

    def cut(self, words: Words) -> Windows:
        texts, of_word = [], []
        for text, (first, last) in zip(words.texts, pairwise(words.text_bounds.tolist()), strict=True):
            pieces, ends = self.tokenizer.with_ends(text[: words.ends[last - 1]] if last > first else "")
            # A tokenizer may drop a word, or a whole text. Then a neighbour, or a mark, stands in.
            texts.append(pieces or self._closing or [0])
            of_word.append(np.searchsorted(ends[:-1], words.starts[first:last], side="right"))
        text_bounds = bounds_of([len(pieces) for pieces in texts])
        bare, bounds = list(chain.from_iterable(texts)), cut_evenly(text_bounds, self._room)
        marked = [self._opening + bare[start:end] + self._closing for start, end in pairwise(bounds.tolist())]
        place = np.concatenate(of_word) + text_bounds[words.text_of_word]
        marks_before = owners(bounds)[place] * (len(self._opening) + len(self._closing)) + len(self._opening)
        return Windows(np.concatenate(marked), bounds_of(list(map(len, marked))), place + marks_before)

    @staticmethod
    def load(folder: Path, window: int) -> WindowCutter:
        return WindowCutter(PieceTokenizer.load(folder), window)
