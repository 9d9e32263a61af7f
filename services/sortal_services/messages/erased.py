"""Finds erased texts in the records that Kafka still holds."""

from collections.abc import Container, Iterator
from contextlib import suppress

from sortal_services.messages.fields import decode_value
from sortal_services.messages.readers import DocumentDecoder
from sortal_services.messages.types import Document


def has_erased_text(value: bytes, decoder: DocumentDecoder, erased_texts: Container[str]) -> bool:
    """Whether an erased text is the text of the document in `value`, any JSON string in it, or all of it.

    The last two are for a dead letter, which may not decode as a document.
    """
    if isinstance(document := decoder.decode(value), Document) and document.text in erased_texts:
        return True
    with suppress(ValueError, RecursionError):
        if any(text in erased_texts for text in _iterate_strings(decode_value(value))):
            return True
    return value.decode("utf-8", "replace") in erased_texts


def _iterate_strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iterate_strings(item)
