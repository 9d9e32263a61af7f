"""Splits the body of a POST /classify into documents, and gives each an id."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Sequence
from contextlib import suppress

import msgspec
from msgspec import Raw

from sortal_model.text.preparing import Refusal
from sortal_services.messages.fields import text_at
from sortal_services.messages.readers import Decoded
from sortal_services.messages.types import Document, decode_body

_ITEM_PREFIX = re.compile(r"\s*[\[,]\s*")
_array_decoder = msgspec.json.Decoder(list[Raw])
# Unlike msgspec, this accepts NaN, Infinity and unpaired surrogates. Numbers keep their spelling.
_lenient_decoder = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)


def is_json_array(body: bytes) -> bool:
    return body.removeprefix(BOM_UTF8).lstrip().startswith(b"[")


def split_array(body: bytes) -> list[bytes] | Refusal:
    """Return each item's bytes without validating them, so that an invalid item fails alone.

    `body` is refused only if a syntax error makes the boundaries of its items ambiguous.
    """
    with suppress(msgspec.DecodeError, RecursionError):
        return list(map(bytes, _array_decoder.decode(body)))
    with suppress(json.JSONDecodeError, RecursionError):
        return _split_leniently(body.decode("utf-8-sig", "surrogateescape"))
    items = decode_body(body, _array_decoder)  # for the cause and message of the refusal
    return items if isinstance(items, Refusal) else list(map(bytes, items))


def _split_leniently(text: str) -> list[bytes]:
    items, end = [], 0
    for _ in range(len(_lenient_decoder.decode(text))):
        start = _ITEM_PREFIX.match(text, end).end()  # type: ignore[union-attr]
        end = _lenient_decoder.raw_decode(text, start)[1]
        items.append(text[start:end].encode("utf-8", "surrogateescape"))
    return items


def assign_ids(values: Sequence[bytes], documents: Sequence[Decoded], id_field: str) -> list[str]:
    """Return the id of each of `documents`, which were decoded from `values`, including the refused ones.

    The default is the 1-based index, prefixed with `#` until it differs from every id in the request.
    """
    ids = [
        ("" if document.id is None else str(document.id))
        if isinstance(document, Document)
        else _read_id(value, id_field)
        for value, document in zip(values, documents, strict=True)
    ]
    explicit_ids = set(ids)
    for index, id in enumerate(ids):
        if not id:
            ids[index] = str(index + 1)
            while ids[index] in explicit_ids:
                ids[index] = f"#{ids[index]}"
    return ids


def _read_id(value: bytes, id_field: str) -> str:
    """Return the id in the JSON of a refused document, or an empty string if it has no scalar id."""
    with suppress(ValueError, RecursionError):
        if isinstance(fields := _lenient_decoder.decode(value.decode("utf-8-sig", "replace")), dict):
            return text_at({name: Raw(json.dumps(field)) for name, field in fields.items()}, id_field)
    return ""
