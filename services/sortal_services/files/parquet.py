"""Parquet files."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow
import pyarrow.compute
from pyarrow.parquet import ParquetFile

from sortal_model.errors import SortalError
from sortal_services.files.columns import ReadOptions
from sortal_services.files.records import is_path_within, read_records, select_record_columns
from sortal_services.files.rows import Row
from sortal_services.files.unpacking import allowed_size, check_swelling

_ROWS_AT_ONCE = 256
_BUFFER_BYTES = 1 << 20


def read_parquet(path: Path, options: ReadOptions) -> Iterator[Row]:
    try:
        with path.open("rb") as source, ParquetFile(source, buffer_size=_BUFFER_BYTES) as file:
            columns, names = select_record_columns(file.schema_arrow.names, options)
            _check_decoded_size(path, source, file, names)
            class_names = {name: classes for name in columns.labels if (classes := _class_names(file, name))}
            batches = file.iter_batches(_ROWS_AT_ONCE, columns=names, use_threads=False)
            records = (
                record | {name: _name_classes(record[name], classes) for name, classes in class_names.items()}
                for batch in batches
                for record in batch.to_pylist(maps_as_pydicts="lossy")
            )
            yield from read_records(records, columns, options)
    except (pyarrow.ArrowException, OSError, UnicodeError, TypeError) as error:
        raise SortalError(f"it is not a sound Parquet file ({type(error).__name__})") from None


def _check_decoded_size(path: Path, source: BinaryIO, file: ParquetFile, read: Sequence[str]) -> None:
    """The sizes that a file states are those before its dictionaries and runs are spelt out."""
    packed = path.stat().st_size
    leaves = {
        n: leaf for n, leaf in enumerate(file.schema) if any(is_path_within(leaf.path, name) for name in read)
    }
    chunks = [
        file.metadata.row_group(group).column(n) for group in range(file.num_row_groups) for n in leaves
    ]
    stated = [max(1, chunk.total_uncompressed_size, chunk.num_values) for chunk in chunks]
    check_swelling(str(path), packed, sum(stated))
    # No value is larger than its chunk. A list may repeat one any number of times, so it stays encoded.
    rows = min(4096, allowed_size(packed) // max(stated, default=1))
    in_lists = [leaf.path for leaf in leaves.values() if leaf.max_repetition_level]
    encoded, size = ParquetFile(source, buffer_size=_BUFFER_BYTES, read_dictionary=in_lists), 0
    for batch in encoded.iter_batches(rows, columns=read, use_threads=False):
        check_swelling(str(path), packed, size := size + sum(map(_decoded_size, batch.columns)))


def _decoded_size(values: Any) -> int:
    if isinstance(values, pyarrow.StructArray):
        return sum(map(_decoded_size, values.flatten()))
    if isinstance(values, pyarrow.DictionaryArray) and not pyarrow.types.is_primitive(values.type.value_type):
        return pyarrow.compute.binary_length(values.dictionary).take(values.indices).sum().as_py() or 0
    return _decoded_size(values.values) if hasattr(values, "values") else values.nbytes


def _class_names(file: ParquetFile, column: str) -> Sequence[str]:
    """Hugging Face stores a ClassLabel as numbers, and their names beside the schema."""
    try:
        feature = json.loads(file.schema_arrow.metadata[b"huggingface"])["info"]["features"][column]
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        return list(feature["names"])
    except AttributeError, LookupError, RecursionError, TypeError, ValueError:
        return ()


def _name_classes(value: object, classes: Sequence[str]) -> object:
    if isinstance(value, list):
        return None if value == [-1] else [_name_classes(item, classes) for item in value]
    if isinstance(value, int | float) and value.is_integer() and value < len(classes):
        return classes[int(value)] if value >= 0 else None
    return value
