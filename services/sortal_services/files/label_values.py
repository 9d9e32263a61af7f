"""Labels as tools export them: in objects, as marks under their names, or as vectors."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice

import structlog
from msgspec import Raw
from msgspec.structs import replace

from sortal_model.text.labels import strip_zero_fraction
from sortal_services.files.rows import Row
from sortal_services.messages.fields import decode_value, is_container

log = structlog.get_logger()

ROWS_SAMPLED = 5000
_HOLDERS = ("choices", "labels", "label", "name")  # the fields in which an object has its labels
_MARKS = dict.fromkeys(["true", "t", "yes", "y", "x", "✓", "✔"], 1.0) | dict.fromkeys(
    ["false", "f", "no", "n", "-", "nan", ""], 0.0
)
_UNKNOWN = -1


def labels_in_json(value: Raw | bytes | None, path: str) -> list[str] | None:
    """None if it is no list or object."""
    if value is None or not is_container(value):
        return None
    try:
        return labels_in(decode_value(value))
    except ValueError as error:
        raise ValueError(f"{path!r} holds {error}") from None


def labels_in(value: object) -> list[str]:
    """Raises ValueError for an object that has none."""
    if isinstance(value, Mapping):
        marks = {str(name): _mark(str("" if each is None else each)) for name, each in value.items()}
        holder = next((name for name in _HOLDERS if name in value), None)
        if None not in marks.values() and list(value) != [holder]:
            return [name for name, mark in marks.items() if mark and mark >= 0.5]
        if holder is None:
            fields = ", ".join(repr(name[:40]) for name in islice(marks, 10))
            raise ValueError(f"an object with {fields}; add a dot and the label's field to --label-column")
        return labels_in(value[holder])
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return [label for item in value for label in labels_in(item)]
    return [] if value is None else [str(value).lower() if isinstance(value, bool) else str(value)]


def with_marks_read(rows: Iterable[Row]) -> Iterator[Row]:
    """`[1, 0, 1]` becomes the names of its columns, or else its positions from 0.

    One row cannot tell marks from labels that are called 0 and 1, so the first rows decide for all.
    """
    rows = iter(rows)
    sample = list(islice(rows, ROWS_SAMPLED))
    width = _width_of_marks([row for row in sample if row.labels or row.label.strip()])
    for row in chain(sample, rows):
        if not row.labels:
            yield row
        elif width:
            yield _marked(row, row.labels, width)
        else:
            yield replace(row, labels=list(dict.fromkeys(filter(str.strip, row.labels))))


def convert_integral_labels(rows: Iterable[Row]) -> Iterator[Row]:
    """Turn the label `1.0` into `1`, unless the first rows also have a label such as `1.5`."""
    rows = iter(rows)
    sample = list(islice(rows, ROWS_SAMPLED))
    labels = {label.strip() for row in sample for label in row.labels or [row.label]} - {""}
    has_integral_float = any(label != strip_zero_fraction(label) for label in labels)
    if not has_integral_float or any(re.search(r"\d\.\d", strip_zero_fraction(label)) for label in labels):
        yield from chain(sample, rows)
        return
    for row in chain(sample, rows):
        integral_labels = row.labels and [strip_zero_fraction(label.strip()) for label in row.labels]
        yield replace(row, label=strip_zero_fraction(row.label.strip()), labels=integral_labels)


def _width_of_marks(sample: Sequence[Row]) -> int:
    """0 if the rows have names."""
    marked = [row for row in sample if row.labels and None not in map(_mark, row.labels)]
    widths = {len(row.labels or ()) for row in marked}
    if not marked or min(widths) < 2 or len(marked) < 0.9 * len(sample):
        return 0
    if not marked[0].label_columns:
        log.info("the labels are vectors of marks; each label is named by its position, from 0")
    return len(marked[0].labels or ())


def _marked(row: Row, cells: Sequence[str], width: int) -> Row:
    marks = [mark for mark in map(_mark, cells) if mark is not None]
    if len(marks) != width or len(cells) != width:
        return replace(
            row, problem=f"the other rows have {width} marks such as 0 and 1, and this one has not"
        )
    if set(marks) == {_UNKNOWN}:
        return replace(row, labels=None, is_rejected=True)
    names = row.label_columns or map(str, range(width))
    return replace(row, labels=[name for name, mark in zip(names, marks, strict=False) if mark >= 0.5])


def _mark(cell: str) -> float | None:
    """From 0 to 1, or `_UNKNOWN`. None if the cell is no mark."""
    if (word := cell.strip().casefold()) in _MARKS:
        return _MARKS[word]
    with suppress(ValueError):
        if 0 <= (number := float(word.replace(",", "."))) <= 1 or number == _UNKNOWN:
            return number
    return None
