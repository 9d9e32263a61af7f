"""Tells when a text is unlike all that a version learnt from: gibberish, another script or another language."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from sortal_model.arrays import Floats, Ints, KeyIndex, Keys, bounds_of, find, ranges
from sortal_model.kernels import tokens
from sortal_model.kernels.arrays import sums
from sortal_model.runtime.counters import Counters
from sortal_model.scoring.predictions import LANGUAGE, UNFAMILIAR
from sortal_model.text.languages import language_of
from sortal_model.text.words import Words
from sortal_model.version.manifest import EXAMPLES_FILE

_LEAST_FAMILIAR_SHARE = 0.55
# Only a text with less of its letters in known words is worth asking the language of.
_KNOWN_SHARE_OF_OWN_LANGUAGE = 0.75


def letter_counts(words: Words) -> Ints:
    """[words] each word's length; 0 for numbers and punctuation, which are alike in any text."""
    return tokens.letter_counts(words.characters.kinds, *words.spans)


def share_of(counted: Floats | Ints, letters: Ints) -> Floats:
    """[texts] of each text's letters. 1 if it has none."""
    return np.where(letters > 0, counted / np.maximum(letters, 1), 1)


def trigrams_of(words: Words, chosen: Ints) -> Keys:
    """For each letter of the chosen words, a key for it and its neighbours in the word."""
    starts, ends = (edge[chosen] for edge in words.spans)
    codes = words.characters.codes[ranges(starts, ends - starts)].astype(np.uint64)
    bounds = bounds_of(ends - starts)
    before, after = np.roll(codes, 1), np.roll(codes, -1)
    before[bounds[:-1]] = after[bounds[1:] - 1] = 0
    return before << np.uint64(42) | codes << np.uint64(21) | after


@dataclass(frozen=True)
class DomainCheck:
    words: Keys  # sorted
    trigrams: Keys | None = None  # sorted; only the usual ones. Format 1 has none
    least_known: Floats | None = None  # [1] the share of a text's letters that must be in known words

    @cached_property
    def _index(self) -> KeyIndex:
        return KeyIndex(self.words)

    def known_share(self, words: Words) -> Floats:
        """[texts] of each one's letters."""
        letters, bounds = letter_counts(words), words.text_bounds
        return share_of(sums(letters * (self._index.find(words.keys) >= 0), bounds), sums(letters, bounds))

    def reasons(self, words: Words, languages: Collection[str], counters: Counters) -> Ints:
        """[texts] why each is out of domain, or 0. Counts `words` and `unknown_words`."""
        letters, bounds = letter_counts(words), words.text_bounds
        unknown = np.flatnonzero(self._index.find(words.keys) < 0)
        unknown_bounds, new_letters = np.searchsorted(unknown, bounds), letters.take(unknown)
        counters["words"] += int(np.count_nonzero(letters))
        counters["unknown_words"] += int(np.count_nonzero(new_letters))
        out_of_domain = np.diff(unknown_bounds) == np.diff(bounds)
        if self.trigrams is None or self.least_known is None:
            return out_of_domain * UNFAMILIAR
        in_all = sums(letters, bounds)
        known = in_all - sums(new_letters, unknown_bounds)
        known_share = share_of(known, in_all)
        doubtful = known_share < _LEAST_FAMILIAR_SHARE
        if doubtful.any():
            # A new word that is spelt as the known ones are, such as a name or a term, is familiar too.
            doubted = unknown[np.repeat(doubtful, np.diff(unknown_bounds)) & (new_letters > 0)]
            usual = find(self.trigrams, trigrams_of(words, doubted)) >= 0
            familiar = np.bincount(
                np.repeat(words.text_of_word[doubted], letters[doubted]), usual, len(known)
            )
            out_of_domain |= share_of(known + familiar, in_all) < _LEAST_FAMILIAR_SHARE
        reasons = (out_of_domain | (known_share < self.least_known)) * UNFAMILIAR
        for text in np.flatnonzero(known_share < _KNOWN_SHARE_OF_OWN_LANGUAGE).tolist() if languages else ():
            if language_of(words.texts[text]) not in (None, *languages):
                reasons[text] = LANGUAGE
        return reasons

    @staticmethod
    def load(folder: Path) -> DomainCheck:
        arrays = load_file(folder / EXAMPLES_FILE)
        return DomainCheck(arrays["words"], arrays.get("trigrams"), arrays.get("least_known"))
