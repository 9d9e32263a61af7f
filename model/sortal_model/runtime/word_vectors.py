"""Word vectors. A word that has none of its own gets the sum of its word pieces', so that any word has one."""

from itertools import chain, repeat
from pathlib import Path

import numpy as np
from safetensors import safe_open

from sortal_model.arrays import Floats, Ints, Keys, bounds_of, find, write_arrays
from sortal_model.kernels.arrays import weighted_rows
from sortal_model.parsing.chain import is_unspaced
from sortal_model.text.word_pieces import PieceTokenizer
from sortal_model.text.words import Words

LONGEST_WORD = 48
_FILE = "vectors.safetensors"
_REMEMBERED_WORDS = 80_000
_ROWS_AT_ONCE = 2048
NO_WORDS: Keys = np.zeros(0, np.uint64)


class WordVectors:
    def __init__(
        self,
        tokenizer: PieceTokenizer,
        table: Floats,
        whole_words: Keys = NO_WORDS,
        either_case: bool = False,
    ) -> None:
        self.tokenizer = tokenizer
        self.table = table  # [pieces + whole words, width]
        self.whole_words = whole_words  # sorted
        self._either_case = either_case
        self._piece_count = len(table) - len(whole_words)
        self._row_of: dict[int, int] = {}  # words that were met, and their rows in `_met`
        self._met: Floats = table[:0]

    def look_up(self, words: Words, joins_letters: bool = False) -> tuple[Floats, Ints]:
        """[distinct, width] vectors, and which of them is each word's.

        With `joins_letters`, a letter of a script without spaces gets the vector of the piece that it is in.
        """
        vectors = self._of_types(words)
        if not joins_letters or not len(letters := np.flatnonzero(is_unspaced(words))):
            return vectors, words.types
        starts, ends = (edge[letters] for edge in words.spans)
        opens_run = np.append(True, starts[1:] != ends[:-1]) | words.opens_sentence[letters]
        runs = zip(starts[opens_run].tolist(), ends[np.roll(opens_run, -1)].tolist(), strict=True)
        pieces = self.tokenizer.at_each_character([words.characters.folded[start:end] for start, end in runs])
        distinct, which = np.unique(pieces[bounds_of(ends - starts)[:-1]], return_inverse=True)
        of_word = words.types.copy()
        of_word[letters] = len(vectors) + which
        return np.concatenate([vectors, self.table[distinct]]), of_word

    def _of_types(self, words: Words) -> Floats:
        keys = words.type_keys.tolist()
        if len(self._row_of) + len(keys) > len(self._met):
            self._row_of = {}
            self._met = np.empty((max(len(keys), _REMEMBERED_WORDS), self.table.shape[1]), self.table.dtype)
        rows = np.fromiter(map(self._row_of.get, keys, repeat(-1)), np.int64, len(keys))
        if len(new := np.flatnonzero(rows < 0)):
            rows[new] = len(self._row_of) + np.arange(len(new))
            self._met[rows[new]] = self._made(words, new)
            self._row_of.update(zip(words.type_keys[new].tolist(), rows[new].tolist(), strict=True))
        return self._met.take(rows, axis=0)

    def _made(self, words: Words, types: Ints) -> Floats:
        whole = find(self.whole_words, words.type_keys[types])
        vectors = self.table.take(self._piece_count + whole, axis=0)
        spellings = [word[:LONGEST_WORD] for word in words.spell_types(types[whole < 0])]
        pieces_of = self.tokenizer.of_either_case if self._either_case else self.tokenizer.of_words
        vectors[whole < 0] = self._sums(pieces_of(spellings))
        return vectors

    def keeping(self, words: Keys) -> WordVectors:
        """Without the vectors of any other whole words."""
        kept = np.isin(self.whole_words, words)
        rows = np.concatenate([np.ones(self._piece_count, bool), kept])
        return WordVectors(self.tokenizer, self.table[rows], self.whole_words[kept], self._either_case)

    def _sums(self, pieces: list[list[int]]) -> Floats:
        counts = np.fromiter(map(len, pieces), np.int32, len(pieces))
        # A sum of k unrelated vectors is about √k times as long as one.
        weights = np.repeat(np.maximum(counts, 1) ** -0.5, counts).astype(np.float32)
        rows = np.fromiter(chain.from_iterable(pieces), np.int32, len(weights))
        table = self.table.take(rows, axis=0)
        return weighted_rows(weights, np.arange(len(rows)), bounds_of(counts), table)

    def save(self, folder: Path) -> None:
        self.tokenizer.save(folder)
        write_arrays(
            folder / _FILE,
            table=self.table.astype(np.float16),
            whole_words=self.whole_words,
            either_case=np.array([self._either_case]),
        )

    @staticmethod
    def load(folder: Path, projection: Floats | None = None) -> WordVectors:
        """Projecting the table once saves projecting every word."""
        with safe_open(folder / _FILE, "numpy") as file:
            stored, names = file.get_slice("table"), file.keys()
            count = stored.get_shape()[0]
            parts = (
                stored[start : min(count, start + _ROWS_AT_ONCE)].astype(np.float32)
                for start in range(0, count, _ROWS_AT_ONCE)
            )
            table = np.concatenate([part if projection is None else part @ projection for part in parts])
            whole_words = file.get_tensor("whole_words") if "whole_words" in names else NO_WORDS  # format 1
            either_case = "either_case" in names and bool(file.get_tensor("either_case")[0])  # from format 3
        return WordVectors(PieceTokenizer.load(folder), table, whole_words, either_case)


def has_vectors(folder: Path) -> bool:
    return (folder / _FILE).is_file()
