"""Selects the text, label and id among a file's columns."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import structlog

from sortal_model.errors import SortalError
from sortal_model.version.manifest import DEFAULT_TEXT_COLUMNS, Manifest
from sortal_services.messages.text_columns import (
    describe_mismatch,
    normalize_column_name,
    select_stored_columns,
)
from sortal_services.settings import Settings

log = structlog.get_logger()

# Within a role, a name in an earlier group wins; two from one group are ambiguous.
_DEFAULT_NAMES = {
    "text": (
        "text",
        "body content message document review sentence tweet abstract",
        "description",
        "comment",
    ),
    "label": (
        "label",
        "category class target labels",
        "intent topic sentiment tag",
        "tags topics categories cats accept",
    ),
    "id": ("id", "docid documentid ticketid messageid uuid"),
}
_TITLE_NAMES = ("title", "subject", "headline", "summary", "shortdescription")
_MAX_LOGGED_SELECTIONS = 10


class NoSuchColumn(SortalError):
    pass


class Columns(NamedTuple):
    """The names as the file spells them, or their numbers from 1."""

    texts: Sequence[str]
    labels: Sequence[str]
    id: str | None
    path_label: str = ""  # every row's label, where it is in the file's path and `labels` is empty
    has_inferred_title: bool = False  # the first of `texts`, which nobody named
    is_partial: bool = False  # `texts` are only some of the stored columns


class ColumnLog:
    """Logs each distinct selection of columns once, for one input of any number of files."""

    def __init__(self) -> None:
        self._selections: dict[tuple[object, ...], Sequence[str]] = {}

    @property
    def text_selections(self) -> list[Sequence[str]]:
        return list(self._selections.values())

    def record(self, columns: Columns, stored_columns: Sequence[str]) -> None:
        labels = ["(directory name)"] if columns.path_label else list(columns.labels)
        key = tuple(columns.texts), tuple(labels), columns.id
        if key in self._selections or len(self._selections) >= _MAX_LOGGED_SELECTIONS:
            return
        self._selections[key] = columns.texts
        selection = {"text": list(columns.texts), "label": labels, "id": columns.id}
        log.info("columns", **{role: names for role, names in selection.items() if names})
        if columns.texts and (mismatch := describe_mismatch(columns.texts, stored_columns)):
            log.warning("text columns differ", detail=f"{mismatch}; name the columns with --text-column")


@dataclass(frozen=True)
class ReadOptions:
    """What a command requires of an input, and what is known about its columns."""

    settings: Settings
    needs_label: bool = False
    needs_text: bool = True  # if false, an id or a source is sufficient
    multi_label: bool = False
    stored_columns: Sequence[str] = ()  # the text columns of the version that the rows are for
    path_columns: Mapping[str, str] = field(default_factory=dict)  # a file's Hive partition keys and values
    directory_label: str = ""  # for a file that has no label column
    column_log: ColumnLog = field(default_factory=ColumnLog, compare=False)

    @staticmethod
    def for_version(settings: Settings, manifest: Manifest | None) -> ReadOptions:
        """Options that build the same text from a row as the training of `manifest` did."""
        if manifest is None:
            return ReadOptions(settings)
        settings = settings.model_copy(update={"clean": manifest.cleaning})
        return ReadOptions(settings, multi_label=manifest.multi_label, stored_columns=manifest.text_columns)

    @property
    def named_columns(self) -> list[str]:
        """The columns that the user has named."""
        settings = self.settings
        return [name for name in (*settings.text_column, *settings.label_column, settings.id_column) if name]

    @property
    def nested_paths(self) -> list[str]:
        """The paths into objects that a selection can use."""
        paths = (*self.named_columns, *self.settings.text_field, self.settings.id_field, *self.stored_columns)
        return [path for path in dict.fromkeys(paths) if "." in path]

    def get_path_label(self) -> str:
        """Return the label that the path gives a file without columns, or an empty string."""
        if self.path_columns:
            with suppress(NoSuchColumn):
                return self.path_columns[self._select_labels(list(self.path_columns), [])[0]]
        return self.directory_label

    def log_columns(self, columns: Columns) -> None:
        self.column_log.record(columns, self.stored_columns)

    def select_columns(self, names: Sequence[str], is_object: bool = False) -> Columns:
        """Select among a header's `names` or, with `is_object`, among an object's field names and paths."""
        settings, header = self.settings, names
        # A number fits any row, and so cannot show which row is the header.
        if not is_object and (is_plainly_a_header(header) or not all(map(str.isdecimal, self.named_columns))):
            names = [
                *header,
                *(name for name in dict.fromkeys(self.named_columns) if _is_index(name, header)),
            ]
        if settings.id_column:
            id_column: str | None = _find_one(names, settings.id_column, "id")
        elif is_object and settings.id_field in names:
            id_column = settings.id_field
        else:
            id_column = next(iter(_find_candidates(header, "id")), None)
        try:
            columns = self._select_texts(names, is_object)
        except NoSuchColumn:
            if self.needs_text or settings.text_column or not (id_column or "source" in names):
                raise
            columns = Columns([], [], None)
        if columns.is_partial and not self.needs_text and (id_column or "source" in names):
            columns = Columns([], [], None)  # the document's own text is complete
        columns = columns._replace(id=id_column)
        return self._add_labels(columns, names) if self.needs_label else columns

    def _select_texts(self, names: Sequence[str], is_object: bool) -> Columns:
        """In priority order: `text_column`, `text_field`, the stored columns and the default names."""
        settings = self.settings
        if settings.text_column:
            return Columns([_find_one(names, name, "text") for name in settings.text_column], [], None)
        if is_object and (fields := select_stored_columns(names, settings.explicit_text_field)):
            return Columns(fields, [], None)
        stored = [
            _find_one(names, name, "text") for name in select_stored_columns(names, self.stored_columns)
        ]
        if stored and len(stored) == len(self.stored_columns):
            return Columns(stored, [], None)
        try:
            inferred = self._infer_texts(names)
        except SortalError:
            if not stored:
                raise
        else:
            # A title beside a renamed body is closer to the training text than the title alone.
            if set(stored) <= set(inferred.texts):
                return inferred
        return Columns(stored, [], None, is_partial=True)

    def _infer_texts(self, names: Sequence[str]) -> Columns:
        body = _find_one(names, _find_default(names, "text"), "text")
        normalized_names = list(map(normalize_column_name, names))
        label_names = {
            normalize_column_name(name) for option in self.settings.label_column for name in option.split(",")
        }
        label_names |= {
            normalize_column_name(names[int(name) - 1]) for name in label_names if _is_index(name, names)
        }
        for title in _TITLE_NAMES:
            if normalized_names.count(title) == 1 and title not in label_names:
                return Columns(
                    [names[normalized_names.index(title)], body], [], None, has_inferred_title=True
                )
        return Columns([body], [], None)

    def _add_labels(self, columns: Columns, names: Sequence[str]) -> Columns:
        path_names = [name for name in self.path_columns if name not in names]
        try:
            labels = self._select_labels([*names, *path_names], columns.texts)
        except NoSuchColumn:
            if self.settings.label_column or not self.directory_label:
                raise
            return columns._replace(path_label=self.directory_label)
        if set(labels).isdisjoint(path_names):
            return columns._replace(labels=labels)
        if len(labels) > 1:
            raise SortalError(
                f"of the label columns {_format_names(labels)}, a partition key must be the only one"
            )
        return columns._replace(path_label=self.path_columns[labels[0]])

    def _select_labels(self, names: Sequence[str], texts: Sequence[str]) -> list[str]:
        if requested := self.settings.label_column:
            if len(requested) == 1 and not _find_matches(names, requested[0]):
                requested = [part.strip() for part in requested[0].split(",")]
            labels = [name for requested_name in requested for name in _find_all(names, requested_name)]
        else:
            others = [name for name in names if name not in texts]
            # A result has both `label` and `labels`.
            plural = _find_matches(others, "labels")
            labels = [_find_default(plural if plural and self.multi_label else others, "label", names)]
        if both := set(labels) & set(texts):
            raise SortalError(f"{min(both)!r} cannot be both the text and the label")
        # pandas saves a repeated column as `Labels`, `Labels.1` and so on.
        repeats = (name for name in names if re.sub(r"\.\d+$", "", name) in labels)
        return list(dict.fromkeys([*labels, *repeats]))


def select_training_columns(selections: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """Return the text columns that a version stores, from the `selections` of its training files.

    The longest selection wins, because a JSON row may omit an empty title. Every version accepts `text`.
    """
    named = (tuple(names) for names in selections if not any(map(str.isdecimal, names)))
    return max(filter(DEFAULT_TEXT_COLUMNS.__ne__, named), key=len, default=DEFAULT_TEXT_COLUMNS)


def find_indices(selected: Sequence[str], names: Sequence[str]) -> list[int]:
    """Return the indices from 0 of the `selected` names or numbers. A repeated name has several."""
    return [
        index
        for column in selected
        for index in [index for index, name in enumerate(names) if name == column] or [int(column) - 1]
    ]


def is_plainly_a_header(cells: Sequence[str]) -> bool:
    default_names = [
        normalize_column_name(cell)
        for cell in cells
        if any(_find_candidates([cell], role) for role in _DEFAULT_NAMES)
    ]
    return len(default_names) > 1 or "text" in default_names or "label" in default_names


def has_text_column(names: Sequence[str]) -> bool:
    return bool(_find_candidates(names, "text"))


def _is_index(column: str, names: Sequence[str]) -> bool:
    return column not in names and bool(re.fullmatch(r"[1-9]\d{0,4}", column)) and int(column) <= len(names)


def _find_candidates(names: Sequence[str], role: str) -> list[str]:
    groups = (
        [name for name in names if normalize_column_name(name) in group.split()]
        for group in _DEFAULT_NAMES[role]
    )
    return next(filter(None, groups), [])


def _find_default(names: Sequence[str], role: str, listed_names: Sequence[str] = ()) -> str:
    candidates = list(dict.fromkeys(_find_candidates(names, role)))
    if not candidates:
        hint = ", repeated if each label has a column" if role == "label" else ""
        raise NoSuchColumn(
            f"no {role} column among {_format_names(listed_names or names)}; name it with --{role}-column{hint}"
        )
    if len(candidates) > 1:
        raise SortalError(
            f"the {role} could be any of {_format_names(candidates)}; choose with --{role}-column"
        )
    return candidates[0]


def _find_matches(names: Sequence[str], column: str) -> list[str]:
    return [name for name in names if name == column] or [
        name for name in names if normalize_column_name(name) == normalize_column_name(column)
    ]


def _find_all(names: Sequence[str], column: str) -> list[str]:
    if not (matches := _find_matches(names, column)):
        raise NoSuchColumn(f"there is no column {column!r} among {_format_names(names)}")
    return matches


def _find_one(names: Sequence[str], column: str, role: str) -> str:
    if len(matches := _find_all(names, column)) > 1:
        numbers = " or ".join(str(index + 1) for index in find_indices(list(dict.fromkeys(matches)), names))
        raise SortalError(
            f"{len(matches)} columns are called {column!r}; choose with --{role}-column {numbers}"
        )
    return matches[0]


def _format_names(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:40] if name) or "none"
