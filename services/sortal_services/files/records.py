"""Rows from typed records, as Parquet files, Avro files and data frames have them."""

import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Raw

from sortal_model.text.preparing import Refusal
from sortal_services.files.columns import Columns, ReadOptions
from sortal_services.files.objects import read_fields
from sortal_services.files.rows import RESULT_COLUMNS, Row
from sortal_services.messages.fields import Fields

_UUID_BYTES = 16


def select_record_columns(names: Sequence[str], options: ReadOptions) -> tuple[Columns, list[str]]:
    """Select the columns from a schema's `names`, and return them with the names that must be read."""
    paths = [path for path in options.nested_paths if path not in names and path.partition(".")[0] in names]
    columns = options.select_columns([*names, *paths], is_object=True)
    used_paths = {*columns.texts, *columns.labels, columns.id or "", "metadata", "answer", *RESULT_COLUMNS}
    used_paths |= {f"{label}.status" for label in columns.labels}
    return columns, [name for name in names if any(is_path_within(path, name) for path in used_paths)]


def is_path_within(path: str, name: str) -> bool:
    return path == name or path.startswith(f"{name}.")


def read_records(
    records: Iterable[Mapping[str, object]], columns: Columns, options: ReadOptions
) -> Iterator[Row]:
    """Read `records` as the JSON objects with the same values are read."""
    numbered = enumerate(records, 1)
    return read_fields(
        ((f"row {number}", _encode_record(record, columns)) for number, record in numbered), options
    )


def _encode_record(record: Mapping[str, object], columns: Columns) -> Fields | Refusal:
    fields = {}
    for name, value in record.items():
        try:
            if isinstance(value, bytes):
                value = (
                    _format_binary(value) if name not in (*columns.texts, *columns.labels) else value.decode()
                )
            fields[name] = Raw(_encode(value))
        except UnicodeError:
            return Refusal("not-utf-8", f"the column {name!r} does not hold UTF-8 text")
    return fields


def _format_binary(value: bytes) -> str:
    """Return a binary id as its text if it is printable ASCII, or else as a UUID or in hexadecimal."""
    if value.isascii() and value.decode().isprintable():
        return value.decode()
    return str(uuid.UUID(bytes=value)) if len(value) == _UUID_BYTES else value.hex()


def _convert_value(value: Any) -> object:
    """Convert a NumPy, pandas or Polars value to a built-in one."""
    if is_missing_value(value):
        return None
    for method in ("tolist", "to_list"):
        if hasattr(value, method):
            return getattr(value, method)()
    return str(value)


def is_missing_value(value: object) -> bool:
    """Whether `value` is None, NaN, or pandas' `NA` or `NaT`."""
    return (
        value is None
        or (isinstance(value, float) and value != value)
        or type(value).__name__ in ("NAType", "NaTType")
    )


_encode = msgspec.json.Encoder(enc_hook=_convert_value).encode
