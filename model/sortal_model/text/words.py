"""The words and sentences of a batch of texts, as flat arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from sortal_model.arrays import Flags, Ints, KeyIndex, Keys, bounds_of, cut_evenly, owners
from sortal_model.kernels.arrays import shifted
from sortal_model.text.characters import Characters

WORDS_AT_ONCE = 24_000  # more than a usual batch has
# The heap that many passes leave behind grows to about twice what one of them takes, so each should be small.
_WORDS_IN_A_PASSAGE = 6_000


@dataclass(frozen=True)
class Words:
    texts: Sequence[str]
    text_bounds: Ints  # [texts + 1] text i has the words text_bounds[i]:text_bounds[i + 1]
    starts: Ints  # [words] character offsets within the word's own text
    ends: Ints  # [words]
    opens_sentence: Flags  # [words]
    known_characters: Characters | None = None  # saves making them again

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def sentence_bounds(self) -> Ints:
        return np.append(np.flatnonzero(self.opens_sentence), len(self))

    @cached_property
    def passage_bounds(self) -> Ints:
        """The texts' bounds, and cuts between sentences in any text too long for a network to hold at once."""
        if len(self) <= WORDS_AT_ONCE:
            return self.text_bounds
        cuts = cut_evenly(self.text_bounds, _WORDS_IN_A_PASSAGE)[:-1]
        cuts = cuts[np.diff(self.text_bounds)[self.text_of_word[cuts]] > WORDS_AT_ONCE]
        cuts = self.sentence_bounds[self.sentence_bounds.searchsorted(cuts)]
        return np.sort(np.append(self.text_bounds, np.setdiff1d(cuts, self.text_bounds)))

    @cached_property
    def text_of_word(self) -> Ints:
        return owners(self.text_bounds)

    @cached_property
    def place_in_text(self) -> Ints:
        return np.arange(len(self)) - np.repeat(self.text_bounds[:-1], np.diff(self.text_bounds))

    @cached_property
    def lengths(self) -> Ints:
        return self.ends - self.starts

    @cached_property
    def characters(self) -> Characters:
        return self.known_characters or Characters(self.texts)

    @cached_property
    def spans(self) -> tuple[Ints, Ints]:
        """Starts and ends as positions in `characters`."""
        bounds, shifts = self.text_bounds, self.characters.text_starts
        return shifted(self.starts, bounds, shifts), shifted(self.ends, bounds, shifts)

    @cached_property
    def keys(self) -> Keys:
        """[words] the hash of each folded word."""
        return self.characters.hash(*self.spans)

    @cached_property
    def _distinct(self) -> tuple[Keys, Ints]:
        # np.unique would sort the places as well, which takes several times as long.
        keys = np.sort(self.keys)
        distinct = np.append(keys[:1], keys[1:][keys[1:] != keys[:-1]])
        return distinct, KeyIndex(distinct).find(self.keys).astype(np.intp)

    @property
    def type_keys(self) -> Keys:
        """[types] the sorted key of each distinct folded word, or type."""
        return self._distinct[0]

    @property
    def types(self) -> Ints:
        """[words] indices into `type_keys`."""
        return self._distinct[1]

    @cached_property
    def type_spans(self) -> tuple[Ints, Ints]:
        """[types] the `spans` of one word of each type."""
        example = np.empty(len(self.type_keys), dtype=np.int64)
        example[self.types] = np.arange(len(self))
        return self.spans[0].take(example), self.spans[1].take(example)

    def spell_types(self, types: Ints) -> list[str]:
        starts, ends = (edge[types].tolist() for edge in self.type_spans)
        folded = self.characters.folded
        return [folded[start:end] for start, end in zip(starts, ends, strict=True)]

    def in_parts(self, bounds: Ints) -> Iterator[tuple[slice, Words]]:
        """Cut at some of `bounds`, so that a vector for every word of a part fits in memory, however long a text is.

        A part has every text, most of them with no words. Its `place_in_text` counts from its own start.
        """
        if len(self) <= WORDS_AT_ONCE:
            yield slice(0, len(self)), self
            return
        cuts = bounds[np.searchsorted(bounds, np.arange(0, len(self), WORDS_AT_ONCE))]
        for first, last in pairwise(np.union1d(cuts, len(self)).tolist()):
            own, text_bounds = slice(first, last), np.clip(self.text_bounds, first, last) - first
            yield (
                own,
                Words(
                    self.texts,
                    text_bounds,
                    self.starts[own],
                    self.ends[own],
                    self.opens_sentence[own],
                    self.characters,
                ),
            )

    def forms(self) -> list[str]:
        """Each word as it was written."""
        places = zip(self.text_of_word.tolist(), self.starts.tolist(), self.ends.tolist(), strict=True)
        return [self.texts[text][start:end] for text, start, end in places]

    @staticmethod
    def given(sentences: Sequence[Sequence[str]]) -> Words:
        """Words that somebody else has split. Each sentence becomes one text."""
        text_bounds = bounds_of([len(sentence) for sentence in sentences])
        lengths = np.array([len(word) for sentence in sentences for word in sentence], dtype=np.int64)
        running = bounds_of(lengths + 1)
        first_word = text_bounds[owners(text_bounds)]
        starts = running[:-1] - running[first_word]
        texts = [" ".join(sentence) for sentence in sentences]
        return Words(texts, text_bounds, starts, starts + lengths, first_word == np.arange(len(lengths)))
