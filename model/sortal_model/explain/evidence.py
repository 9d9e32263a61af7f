"""The words and arcs that drove a label."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
from msgspec import Struct

from sortal_model.arrays import Flags, Floats, Ints, owners
from sortal_model.kernels.arrays import largest
from sortal_model.parsing.parses import Parses
from sortal_model.text.normalising import Offsets, UnicodeForm
from sortal_model.text.words import Words

_MOST_WORDS, _MOST_ARCS = 6, 2
_LEAST_SHARE_OF_STRONGEST = 0.1
# Evidence is a stretch of text, and a longer one would hide what in it mattered.
_LONGEST_ARC, _LONGEST_WORD = 4, 100


class Evidence(Struct, frozen=True, omit_defaults=True, gc=False):
    kind: Literal["word", "arc"]
    text: str  # for an arc, from the first of its two words to the second
    start: int  # in characters
    end: int
    weight: float
    head: tuple[int, int] | None = None  # an arc's two words
    dependent: tuple[int, int] | None = None


@dataclass(frozen=True)
class Attribution:
    """[words] each. Weights are in log-odds of the text's best label: against the next best, if only one is given."""

    words: Floats
    arcs: Floats  # what passed between the word and its head
    attention: Floats  # that the two pay each other, from 0 to 1

    @staticmethod
    def none(count: int) -> Attribution:
        return Attribution(*np.zeros((3, count)))


def evidence_of(parses: Parses, attribution: Attribution) -> list[list[Evidence]]:
    """For each text its words, strongest first, and then its arcs likewise."""
    words = parses.words
    is_short = words.lengths <= _LONGEST_WORD
    chosen = _strongest(words, attribution.words, is_short, _MOST_WORDS)
    bounds = chosen.searchsorted(words.text_bounds)  # they are in order by text, which is enough
    starts, ends = words.starts[chosen].tolist(), words.ends[chosen].tolist()
    said = [
        words.texts[text][start:end]
        for text, start, end in zip(owners(bounds).tolist(), starts, ends, strict=True)
    ]
    weights = attribution.words[chosen].round(4).tolist()
    kinds: list[Literal["word"]] = ["word"] * len(said)
    made = list(map(Evidence, kinds, said, starts, ends, weights, strict=True))
    found = [made[first:last] for first, last in pairwise(bounds.tolist())]

    if not attribution.arcs.any():
        return found
    heads = parses.heads
    is_near = is_short & is_short[heads] & (abs(parses.to_head) <= _LONGEST_ARC)
    chosen = _strongest(words, attribution.arcs, is_near, _MOST_ARCS)
    both = (column[own].tolist() for own in (chosen, heads[chosen]) for column in (words.starts, words.ends))
    arcs = zip(
        words.text_of_word[chosen].tolist(), attribution.arcs[chosen].round(4).tolist(), *both, strict=True
    )
    for text, weight, start, end, head_start, head_end in arcs:
        first, last = min(start, head_start), max(end, head_end)
        stretch = words.texts[text][first:last]
        found[text].append(
            Evidence("arc", stretch, first, last, weight, (head_start, head_end), (start, end))
        )
    return found


def in_the_sent_text(evidence: list[Evidence], sent: str, form: UnicodeForm) -> list[Evidence]:
    """`evidence` was found in the normal form of `sent`."""
    span, moved = Offsets(sent, form).span, []
    for each in evidence:
        start, end = span(each.start, each.end)
        words = (each.head and span(*each.head), each.dependent and span(*each.dependent))
        moved.append(Evidence(each.kind, sent[start:end], start, end, each.weight, *words))
    return moved


def _strongest(words: Words, weights: Floats, allowed: Flags, most: int) -> Ints:
    """Up to `most` words of each text, by text and then by weight."""
    # Rounded, so that the last bits, which a batch may change, do not decide between equals.
    rounded, bounds = weights * 1e4, words.text_bounds
    np.rint(rounded, out=rounded)[~allowed] = 0
    within = largest(rounded, bounds, most).reshape(-1, most)
    places = within + bounds[:-1, None]
    found = np.zeros(places.shape)
    found[within >= 0] = rounded[places[within >= 0]]
    return places[(found > 0) & (found >= _LEAST_SHARE_OF_STRONGEST * found[:, :1])]
