"""Which language a text is in, by Compact Language Detector 2."""

import re
from collections.abc import Sequence
from functools import cache

import pycld2

_CHARACTERS_READ = 600
# It refuses control characters, and nothing past the first plane helps it.
_UNREADABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufdd0-\ufdef\ufffe-\U0010ffff]")
_USUAL_CODES = {"iw": "he", "jw": "jv", "nb": "no", "nn": "no"}


@cache
def plain_code(code: str) -> str:
    """`zh` for `zh-Hant`, and one code for a language that has two."""
    code = re.split("[-_]", code.strip().lower())[0]
    return _USUAL_CODES.get(code, code)


def _detect(text: str, guess: bool) -> list[str]:
    """The commonest first."""
    readable = _UNREADABLE.sub(" ", text[:_CHARACTERS_READ])
    is_reliable, _, found = pycld2.detect(readable, isPlainText=True, bestEffort=guess)
    codes = (plain_code(code) for _, code, _, _ in found if is_reliable or guess)
    return [code for code in codes if code not in ("un", "xx", "xxx", "zzp")]


def language_of(text: str) -> str | None:
    """None if it is too short or too mixed to tell."""
    return next(iter(_detect(text, guess=False)), None)


def likeliest_among(languages: Sequence[str], text: str) -> str:
    """The first, if it seems to be none of them."""
    own = {plain_code(language): language for language in reversed(languages)}
    return next((own[code] for code in _detect(text, guess=True) if code in own), languages[0])
