"""Fields of a JSON object by path, as in `ticket.comments.0.body`. Files and topics share this."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from msgspec import Raw

Fields = Mapping[str, Raw]

objects = msgspec.json.Decoder(dict[str, Raw])
_strings, _QUOTE = msgspec.json.Decoder(str), ord('"')
decode_value = msgspec.json.Decoder(float_hook=str).decode  # so that a number keeps its spelling
_NULL = Raw(b"null")
_containers: msgspec.json.Decoder[Any] = msgspec.json.Decoder(dict[str, Raw] | list[Raw])


def field_at(fields: Fields, path: str) -> Raw | None:
    """A name that itself has dots is tried first."""
    if path in fields:
        return fields[path]
    name, _, rest = path.partition(".")
    if not rest or not is_container(fields.get(name)):
        return None
    inner = _containers.decode(fields[name])
    return field_at(
        inner if isinstance(inner, dict) else {str(n): each for n, each in enumerate(inner)}, rest
    )


def list_field_names(fields: Fields, paths: Iterable[str]) -> tuple[str, ...]:
    """Return the names of `fields`, followed by those `paths` that lead into one of them or into a null."""
    nested_paths = (
        path
        for path in paths
        if path not in fields
        and (root := fields.get(path.partition(".")[0])) is not None
        and (root == _NULL or field_at(fields, path) is not None)
    )
    return (*fields, *nested_paths)


def is_container(value: Raw | bytes | None) -> bool:
    """Whether `value` is a JSON array or object."""
    return value is not None and memoryview(value)[0] in b"[{"


def text_at(fields: Fields, path: str | None) -> str:
    """Empty if it is absent or null. A number keeps its spelling. Raises ValueError for a list or an object."""
    if (found := field_at(fields, path) if path else None) is None:
        return ""
    if (raw := bytes(found))[0] == _QUOTE:
        return _strings.decode(raw)
    if raw[0] in b"[{":
        raise ValueError(f"{path!r} holds a list or an object, not one value")
    return "" if raw == b"null" else raw.decode()


def list_at(fields: Fields, path: str | None) -> list[str] | None:
    """None if what is there is no list. Raises ValueError for a list of lists or objects."""
    raw = field_at(fields, path) if path else None
    if path is None or raw is None or memoryview(raw)[0] != ord("["):
        return None
    return [text for item in _containers.decode(raw) if (text := text_at({path: item}, path)).strip()]


def text_of(fields: Fields, paths: Iterable[str]) -> str:
    return join_texts([text_at(fields, path) for path in paths])


def join_texts(parts: Iterable[str]) -> str:
    """With a blank line between, so that a subject is a sentence of its own."""
    return "\n\n".join(filter(str.strip, parts))


def nested(values: Mapping[str, object]) -> dict[str, Any]:
    """An object that has these values at these paths. A value that is None or unset is left out."""
    whole: dict[str, Any] = {}
    for path, value in values.items():
        if value is not None and value is not msgspec.UNSET:
            *outer, name = path.split(".")
            part = whole
            for step in outer:
                part = part.setdefault(step, {})
            part[name] = value
    return whole
