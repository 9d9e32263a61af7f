"""One form for all texts that read the same, and the way back to the text that was sent."""

import re
import unicodedata
from bisect import bisect_right
from itertools import accumulate
from typing import Literal

import regex

# NFKC is for new versions. Those that were fitted on texts as they came get NFC, which leaves "…", "²" and
# the joiners of Persian or emoji as they learnt them.
UnicodeForm = Literal["NFKC", "NFC"]

_INVISIBLE = {
    "NFKC": regex.compile(r"\p{Default_Ignorable_Code_Point}+"),
    "NFC": regex.compile(
        r"\p{Default_Ignorable_Code_Point}+(?<![^\p{Latin}\s\p{DI}][\u200c\u200d\ufe00-\ufe0f]{1,2})"
    ),
}
_LIGATURE = re.compile("[\ufb00-\ufb06]")
# Ordering a letter's marks takes time that grows as their square. Unicode's stream-safe format allows 30.
_PILE_OF_MARKS = regex.compile(r"([\p{Mark}\p{Grapheme_Extend}]{30})[\p{Mark}\p{Grapheme_Extend}]+")
_PIECE = re.compile(r".{1,100}\S*", re.DOTALL)  # nothing composes with the space that follows


def normal_form(text: str, form: UnicodeForm = "NFKC") -> str:
    if text.isascii():
        return text
    text = _INVISIBLE[form].sub("", text)
    if not unicodedata.is_normalized(form, text):
        text = unicodedata.normalize(form, _PILE_OF_MARKS.sub(r"\1", text))
    if form == "NFC":
        return _LIGATURE.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
    return text.replace(
        " \u0301", "'"
    )  # which is what NFKC makes of an acute accent that stands for an apostrophe


class Offsets:
    """From places in a text's normal form to places in the text."""

    def __init__(self, text: str, form: UnicodeForm) -> None:
        self._form, self._pieces = form, _PIECE.findall(text)
        self._starts = [0, *accumulate(map(len, self._pieces))]
        self._normal_starts = [0, *accumulate(len(normal_form(piece, form)) for piece in self._pieces)]

    def span(self, start: int, end: int) -> tuple[int, int]:
        """It takes in the whole of any character that became several."""
        last, is_exact = self._last_before(end)
        return self._last_before(start)[0], last + (not is_exact)

    def _last_before(self, place: int) -> tuple[int, bool]:
        """The longest beginning whose normal form ends by `place`, and whether it ends just there."""
        number = min(bisect_right(self._normal_starts, place), len(self._pieces)) - 1
        piece, within = self._pieces[number], place - self._normal_starts[number]

        def normal_length(length: int) -> int:
            return len(normal_form(piece[:length], self._form))

        length = bisect_right(range(len(piece) + 1), within, key=normal_length) - 1
        return self._starts[number] + length, normal_length(length) == within
