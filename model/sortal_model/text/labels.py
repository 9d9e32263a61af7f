"""A text's labels as one string, so that a set of them is stored, compared and counted as a single label is."""

import hashlib
import re
from collections.abc import Iterable

from sortal_model.text.normalising import normal_form

_BETWEEN = "\x1f"
_INTEGRAL_FLOAT = re.compile(r"(-?(?:0|[1-9]\d*))\.0")


def normalised(text: str) -> str:
    return " ".join(normal_form(text).casefold().split())


def normalize_label(label: str) -> str:
    """Return the form in which spellings of one label are equal: in any case and spacing, and `1.0` as `1`."""
    return strip_zero_fraction(normalised(label))


def strip_zero_fraction(value: str) -> str:
    """Return `1` for `1.0`, which is how pandas writes an integer in a column that has a missing value."""
    return match[1] if value.endswith(".0") and (match := _INTEGRAL_FLOAT.fullmatch(value)) else value


def joined(labels: Iterable[str]) -> str:
    return _BETWEEN.join(
        sorted({label.replace(_BETWEEN, " ") for label in labels if normal_form(label).strip()})
    )


def parted(answer: str) -> list[str]:
    return answer.split(_BETWEEN) if answer else []


def spelt_out(label: str) -> str:
    """`card_lost` and `CardLost` as `card lost`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", label).lower()


def text_key(text: str) -> int:
    """The same for texts that read the same but for case or spacing, on any machine."""
    return key_of(normalised(text))


def key_of(text: str) -> int:
    digest = hashlib.sha256(text.encode("utf-8", "replace")).digest()
    return int.from_bytes(digest[:8], "big") >> 1
