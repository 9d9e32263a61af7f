"""From the text that was sent to the text that a model reads, or to a refusal."""

from msgspec import Struct

from sortal_model.text.cleaning import Cleaning, TooDeep, cleaned
from sortal_model.text.normalising import UnicodeForm, normal_form

LONGEST_TEXT = 500_000  # characters
_LONGEST_NORMAL_FORM = 600_000  # one character can become up to 18
LONGEST_MARKUP = 8 * 1024 * 1024  # before cleaning, attachments and all


class Refusal(Struct, frozen=True):
    cause: str  # one of a few fixed words
    message: str  # never quotes the text


def refusal_for(text: str, longest: int = LONGEST_TEXT) -> Refusal | None:
    if len(text) > longest:
        return Refusal("too-large", f"the text has {len(text):,} characters; the limit is {longest:,}")
    if not text or text.isspace():
        return Refusal("blank", "the text is blank")
    return None


def visible(text: str, cleaning: Cleaning) -> str | Refusal:
    """The text as a person reads it."""
    if cleaning != "none":
        if refusal := refusal_for(text, LONGEST_MARKUP):
            return refusal
        try:
            text = cleaned(text, cleaning)
        except TooDeep as error:
            return Refusal("too-deep", str(error))
    return refusal_for(text) or text


def prepared(text: str, cleaning: Cleaning, form: UnicodeForm = "NFKC") -> str | Refusal:
    """The text as a model reads it."""
    if isinstance(seen := visible(text, cleaning), Refusal) or seen.isascii():
        return seen
    return refusal_for(normal := normal_form(seen, form), _LONGEST_NORMAL_FORM) or normal
