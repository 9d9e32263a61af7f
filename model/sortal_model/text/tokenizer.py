"""English words and sentences, split as Universal Dependencies splits them. The rules are in `kernels.tokens`."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from sortal_model.arrays import Flags, Ints, cut_evenly
from sortal_model.kernels import tokens
from sortal_model.kernels.arrays import shifted
from sortal_model.text.characters import Characters
from sortal_model.text.words import Words

# Parsing is quadratic in a sentence's length, and some texts have no punctuation at all.
LONGEST_SENTENCE = 64
_PAST_THE_LAST_LETTER = 0x40000


@cache
def _classes() -> Ints:
    characters = np.arange(_PAST_THE_LAST_LETTER, dtype=np.uint32).view("U1")
    return (
        (np.strings.isalnum(characters) | (characters == "_")) * np.uint8(tokens.IS_WORD)
        + np.strings.isdecimal(characters) * np.uint8(tokens.IS_DIGIT)
        + np.strings.isspace(characters) * np.uint8(tokens.IS_SPACE)
    )


def tokenize(texts: Sequence[str], more_breaks: Callable[[Characters], Flags] | None = None) -> Words:
    """`more_breaks` marks each character after which a word must end."""
    characters = Characters(texts)
    codes, kinds, breaks = characters.codes, characters.kinds, np.zeros(0, np.bool_)
    spans = tokens.word_spans(codes, kinds, _classes(), more_breaks(characters) if more_breaks else breaks)
    opens = tokens.sentence_openings(codes, kinds, *spans)
    opens[cut_evenly(np.append(np.flatnonzero(opens), len(opens)), LONGEST_SENTENCE)[:-1]] = True
    text_bounds = np.searchsorted(spans[0], characters.text_starts)
    starts, ends = (shifted(edge, text_bounds, -characters.text_starts) for edge in spans)
    return Words(texts, text_bounds, starts, ends, opens, characters)
