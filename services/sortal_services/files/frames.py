"""Tables in memory: those of pandas, Polars and Arrow, and a mapping from names to columns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from sortal_services.files.columns import ReadOptions
from sortal_services.files.records import read_records, select_record_columns
from sortal_services.files.rows import Row

_SLICE_ROW_COUNT = 2000


def is_frame(data: object) -> bool:
    if isinstance(data, Mapping):
        return all(
            isinstance(column, Iterable) and not isinstance(column, str | bytes | Mapping)
            for column in data.values()
        )
    return hasattr(type(data), "columns")  # a pandas Series has its index labels as attributes


def get_column_names(frame: Any) -> dict[str, object]:
    """Map each column's name as text to its key in `frame`, which in pandas may be a number."""
    keys = frame if isinstance(frame, Mapping) else getattr(frame, "column_names", frame.columns)
    return {str(key): key for key in keys}


def iterate_values(column: Any) -> Iterator[Any]:
    """Yield Python values. An Arrow column is converted in slices, so that it is never in memory twice."""
    if not hasattr(column, "to_pylist"):
        yield from column
        return
    for start in range(0, len(column), _SLICE_ROW_COUNT):
        yield from column.slice(start, _SLICE_ROW_COUNT).to_pylist()


def iterate_tuples(frame: Any, names: Sequence[str]) -> Iterator[tuple[Any, ...]]:
    keys = get_column_names(frame)
    return zip(*(iterate_values(frame[keys[name]]) for name in names), strict=True)


def read_frame(frame: Any, options: ReadOptions) -> Iterator[Row]:
    columns, names = select_record_columns(list(get_column_names(frame)), options)
    records = (dict(zip(names, values, strict=True)) for values in iterate_tuples(frame, names))
    return read_records(records, columns, options)
