"""Rows from JSON objects."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import Any

import msgspec
from msgspec.structs import replace

from sortal_model.errors import SortalError
from sortal_model.text.labels import strip_zero_fraction
from sortal_model.text.preparing import Refusal
from sortal_model.version.manifest import DEFAULT_TEXT_COLUMNS
from sortal_services.files.columns import Columns, NoSuchColumn, ReadOptions, has_text_column
from sortal_services.files.formats import create_format_error
from sortal_services.files.label_values import labels_in_json
from sortal_services.files.rows import Row, is_rejection
from sortal_services.messages.fields import (
    Fields,
    decode_value,
    field_at,
    is_container,
    list_field_names,
    objects,
    text_at,
    text_of,
)
from sortal_services.messages.text_columns import select_stored_columns
from sortal_services.messages.types import decode_json

type LocatedFields = tuple[str, Fields | Refusal]

_MAX_OBJECTS_WITHOUT_COLUMNS = 100


def read_objects(items: Iterable[tuple[str, str]], options: ReadOptions) -> Iterator[Row]:
    """Each item is a location and the JSON that is there."""
    decoded = ((location, decode_json(text, objects)) for location, text in items)
    head = list(islice(decoded, 2))
    if head and not isinstance(first := head[0][1], Refusal):
        _reject_wrapper(first, options, is_only_object=len(head) == 1)
    yield from read_fields(chain(head, decoded), options)


def read_fields(items: Iterator[LocatedFields], options: ReadOptions) -> Iterator[Row]:
    """An object is read by its own field names, or else by those of the first object that has the columns."""
    selector = _ColumnSelector(options)
    # A few odd objects are bad rows. If the file opens with nothing else, a flag is missing.
    head = []
    for location, fields in islice(items, _MAX_OBJECTS_WITHOUT_COLUMNS):
        head.append((location, fields))
        if isinstance(file_columns := selector.select(fields), Columns):
            break
    else:
        if head:
            raise SortalError(f"{head[0][0]}: {selector.select(head[0][1])}")
        return
    requires_stored_columns = _uses_stored_columns(file_columns, options)
    previous_selection = columns = None
    for location, fields in chain(head, items):
        if isinstance(fields, Refusal):
            yield Row(location, problem=fields.message)
            continue
        selection = selector.select(fields)
        if columns is None or selection is not previous_selection:
            previous_selection, columns = selection, file_columns
            if isinstance(selection, Columns) and (
                not requires_stored_columns or _uses_stored_columns(selection, options)
            ):
                columns = selection
            options.log_columns(columns)
        yield _create_row(location, fields, columns, options)


def _uses_stored_columns(columns: Columns, options: ReadOptions) -> bool:
    return tuple(options.stored_columns) not in ((), DEFAULT_TEXT_COLUMNS) and bool(
        select_stored_columns(columns.texts, options.stored_columns)
    )


class _ColumnSelector:
    def __init__(self, options: ReadOptions) -> None:
        self._options, self._paths = options, options.nested_paths
        self._select_by_names = lru_cache(256)(self._select_uncached)

    def select(self, fields: Fields | Refusal) -> Columns | str:
        """Return the columns of an object, or the reason that it has none."""
        if isinstance(fields, Refusal):
            return fields.message
        names = list_field_names(fields, self._paths) if self._paths else tuple(fields)
        columns = self._select_by_names(names)
        if (
            isinstance(columns, Columns)
            and columns.has_inferred_title
            and is_container(fields[columns.texts[0]])
        ):
            return self.select({name: value for name, value in fields.items() if name != columns.texts[0]})
        return columns

    def _select_uncached(self, names: tuple[str, ...]) -> Columns | str:
        try:
            return self._options.select_columns(names, is_object=True)
        except NoSuchColumn as error:
            return str(error)


def _create_row(location: str, fields: Fields, columns: Columns, options: ReadOptions) -> Row:
    row_id = ""
    try:
        row_id = text_at(fields, columns.id)
        if row_id.endswith(".0") and bytes(field_at(fields, columns.id or "") or b"") == row_id.encode():
            row_id = strip_zero_fraction(row_id)  # a number, as opposed to the string "1.0"
        text = text_of(fields, columns.texts)
        # Training leaves such a row out as blank, and reports that.
        if (
            not text
            and not options.needs_label
            and all(field_at(fields, path) is None for path in columns.texts)
        ):
            raise ValueError(f"it has no field {' or '.join(columns.texts)}")
        row = Row(location, text, columns.path_label, row_id, fields)  # type: ignore[arg-type]
        return _add_labels(row, columns.labels) if columns.labels else row
    except ValueError as error:
        return Row(location, id=row_id, problem=str(error))


def _add_labels(row: Row, paths: Sequence[str]) -> Row:
    answer, status = (
        "" if name in paths else bytes(row.fields.get(name, b"")).decode("utf-8", "replace").strip('"')
        for name in ("answer", f"{paths[0]}.status")
    )
    if is_rejection(answer, status):
        row = replace(row, is_rejected=True)
    lists = [labels_in_json(field_at(row.fields, path), path) for path in paths]
    cells = [
        [text_at(row.fields, path)] if labels is None else labels
        for path, labels in zip(paths, lists, strict=True)
    ]
    if lists == [None]:
        return replace(row, label=cells[0][0])
    has_list = any(labels is not None for labels in lists)
    return replace(row, labels=list(chain(*cells)), label_columns=() if has_list else paths)


def _reject_wrapper(fields: Fields, options: ReadOptions, is_only_object: bool) -> None:
    """Refuse a file whose first object holds the rows, and so is not a row itself."""
    columns = _ColumnSelector(ReadOptions(options.settings, stored_columns=options.stored_columns)).select(
        fields
    )
    if isinstance(columns, Columns):
        if is_only_object and all(is_container(field_at(fields, path)) for path in columns.texts):
            raise create_format_error(
                "JSON with one list or object for each column",
                'write one object for each row, as with pandas\' to_json(orient="records")',
            )
        # A response may have a `message` or a `description` beside its rows, but a document has an id.
        if not is_only_object or columns.id or options.settings.text_column or "text" in fields:
            return
    if not options.needs_text and ("id" in fields or "source" in fields):
        return
    path = _find_nested_rows({name: decode_value(value) for name, value in fields.items()}, options)
    if path and (is_only_object or "id" not in fields):
        selector = "".join(f"[{msgspec.json.encode(key).decode()}]" for key in path).replace("'", "\\u0027")
        raise create_format_error(
            f"JSON with its rows nested under the key {'.'.join(path)!r}",
            f"extract them with `jq -c '.{selector}[]' FILE > rows.jsonl`, and name any column within a row",
        )


def _find_nested_rows(value: dict[str, Any], options: ReadOptions) -> list[str]:
    """Return the keys that lead to a list of objects with a text column, or an empty list."""
    named = {
        key for path in (*options.settings.text_column, *options.stored_columns) for key in path.split(".")
    }

    def has_text(item: object) -> bool:
        return isinstance(item, dict) and (
            has_text_column(list(item)) or not named.isdisjoint(item) or any(map(has_text, item.values()))
        )

    for key, item in value.items():
        if isinstance(item, list) and item and has_text(item[0]):
            return [key]
        if isinstance(item, dict) and (path := _find_nested_rows(item, options)):
            return [key, *path]
    return []
