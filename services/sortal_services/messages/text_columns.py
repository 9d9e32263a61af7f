"""Matches the text columns that a version stores with an input's columns. Files, topics and HTTP share this."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import cache, lru_cache

import structlog

from sortal_model.version.manifest import DEFAULT_TEXT_COLUMNS
from sortal_services.messages.fields import Fields, field_at, list_field_names

log = structlog.get_logger()

_MAX_CACHED_NAME_CHARACTERS = 10_000  # of all of a message's field names


class TextFieldSelector:
    """Selects the fields of a message that hold its text: `configured_paths` if set, else by `stored_columns`."""

    def __init__(self, configured_paths: Sequence[str], stored_columns: tuple[str, ...]) -> None:
        self._configured_paths, self._stored_columns = tuple(configured_paths), stored_columns
        self._nested_paths = [path for path in stored_columns if "." in path]
        self.accepted_paths = self._configured_paths or tuple(
            dict.fromkeys(stored_columns + DEFAULT_TEXT_COLUMNS)
        )
        self.is_always_default = self.accepted_paths == DEFAULT_TEXT_COLUMNS
        if self._configured_paths:
            _log_mismatch(self._configured_paths, stored_columns)

    def select(self, fields: Fields) -> tuple[str, ...]:
        """Return the paths to join, or an empty tuple if `fields` has none of `accepted_paths`."""
        if self._configured_paths:
            has_any = any(field_at(fields, path) is not None for path in self._configured_paths)
            return self._configured_paths if has_any else ()
        names = list_field_names(fields, self._nested_paths) if self._nested_paths else tuple(fields)
        if sum(map(len, names)) > _MAX_CACHED_NAME_CHARACTERS:
            return _select_and_log(names, self._stored_columns)
        return _select_cached(names, self._stored_columns)

    def selects_default(self, documents: Iterable[Fields]) -> bool:
        """Whether the text of all `documents` is in `text`. It consumes them only if that depends on them."""
        return self.is_always_default or all(
            self.select(fields) == DEFAULT_TEXT_COLUMNS for fields in documents
        )


def _select_and_log(names: tuple[str, ...], stored_columns: tuple[str, ...]) -> tuple[str, ...]:
    if selected_columns := select_stored_columns(names, stored_columns):
        _log_mismatch(tuple(map(normalize_column_name, selected_columns)), stored_columns)
    return selected_columns


_select_cached = lru_cache(256)(_select_and_log)


@cache  # once in a process
def _log_mismatch(selected_columns: tuple[str, ...], stored_columns: tuple[str, ...]) -> None:
    if mismatch := describe_mismatch(selected_columns, stored_columns):
        log.warning("text columns differ", detail=mismatch)


def normalize_column_name(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.casefold())


def select_stored_columns(names: Collection[str], stored_columns: Sequence[str]) -> tuple[str, ...]:
    """Return the `names` that hold the text for a version that was trained on `stored_columns`.

    An input that lacks some of them may have the whole text in `text`, which then takes priority.
    The result is empty if `names` has neither.
    """
    spellings = {normalize_column_name(name): name for name in names}
    matches = tuple(
        match
        for column in stored_columns
        if (match := column if column in names else spellings.get(normalize_column_name(column)))
    )
    if len(matches) < len(stored_columns) and "text" in spellings:
        return (spellings["text"],)
    return matches


def find_missing_columns(selected_columns: Sequence[str], stored_columns: Sequence[str]) -> list[str]:
    """Return the `stored_columns` that are not selected. A path such as `ticket.body` matches `body`."""
    selected_names = set(map(_get_leaf_name, selected_columns))
    return [column for column in stored_columns if _get_leaf_name(column) not in selected_names]


def describe_mismatch(selected_columns: Sequence[str], stored_columns: Sequence[str]) -> str | None:
    """Say how `selected_columns` differ from `stored_columns`, or return None if they give the same text."""
    selected_names, stored_names = (
        tuple(map(_get_leaf_name, columns)) for columns in (selected_columns, stored_columns)
    )
    is_single_text = len(stored_names) == 1 and selected_names == DEFAULT_TEXT_COLUMNS
    if is_single_text or stored_names in ((), DEFAULT_TEXT_COLUMNS, selected_names):
        return None
    return (
        f"the model was trained on {' + '.join(stored_columns)}, "
        f"but the text is read from {' + '.join(selected_columns)}"
    )


def _get_leaf_name(path: str) -> str:
    return normalize_column_name(path.rpartition(".")[2])
