"""Cells that hold several labels: `a, b`, `a|b`, `["a", "b"]` and the like."""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import structlog
from msgspec.structs import replace

from sortal_model.text.labels import normalised
from sortal_services.files.label_values import (
    ROWS_SAMPLED,
    convert_integral_labels,
    labels_in,
    labels_in_json,
    with_marks_read,
)
from sortal_services.files.rows import Row

log = structlog.get_logger()

LITERALLY = "none"
# Where a file has two of these, the earlier parts the labels, and the later may be within one.
_SEPARATORS = ("|", ";", "；", "\n", ",", "，", "、")
_OTHER_SEPARATOR = re.compile(r"[^\w\s.'’()-]+")
_NUMBERS = re.compile(r"-?[\d.]+(\s+-?[\d.]+)+")  # as NumPy prints them
_LONGEST_CELL = 20_000
_QUOTED = r"""(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")"""


def with_labels(
    rows: Iterable[Row], multi_label: bool, separator: str | None, known: Collection[str] = ()
) -> Iterator[Row]:
    """The rows with their labels as names, without those that an annotator turned down."""
    rejected = []
    rows = with_marks_read(with_label_lists(rows, separator, known) if multi_label else rows)
    for row in convert_integral_labels(rows):
        if row.is_rejected:
            rejected.append(row.place)
        else:
            yield row
    if rejected:
        cause = "marked as rejected, ignored, discarded or unknown"
        log.warning("rows left out", cause=cause, count=len(rejected), first=", ".join(rejected[:5]))


def with_label_lists(
    rows: Iterable[Row], separator: str | None, known: Collection[str] = ()
) -> Iterator[Row]:
    """Each row with its `labels`. A `known` label is never cut."""
    rows = iter(rows)
    sample = list(islice(rows, ROWS_SAMPLED))
    cutter = _Cutter({row.label for row in sample}, separator, known)
    for row in chain(sample, rows):
        yield (
            row
            if row.labels is not None or not row.label.strip()
            else replace(row, labels=cutter.cut(row.label))
        )


def plainly_lists(cells: Collection[str]) -> bool:
    """Whether a column's distinct cells are bracketed lists, or mostly join labels that other cells have too.

    `Food, drink` and `billing|refund` are not lists unless `drink` and `refund` turn up elsewhere.
    """
    if 2 * sum(parse_bracketed_list(cell) is not None for cell in cells) > len(cells):
        return True
    cutter = _Cutter(cells, None, (), at_spaces=False)
    lists = {frozenset(map(normalised, cutter.cut(cell))) for cell in cells}
    uses = Counter(label for labels in lists for label in labels)
    several = [labels for labels in lists if len(labels) > 1]
    alone = any(len(labels) == 1 and uses[min(labels)] > 1 for labels in lists)
    joining = sum(sum(uses[label] > 1 for label in labels) >= 2 for labels in several)
    return alone and 2 * joining >= max(1, len(several))


class _Cutter:
    def __init__(
        self, cells: Collection[str], separator: str | None, known: Collection[str], at_spaces: bool = True
    ) -> None:
        self._whole = set(map(normalised, known))
        cells = [
            cell
            for cell in cells
            if normalised(cell) not in self._whole and parse_bracketed_list(cell) is None
        ]
        found = next((each for each in _SEPARATORS if any(each in cell.strip() for cell in cells)), None)
        self._given, self._separator = (
            separator,
            separator or found or _joining(cells, self._whole, at_spaces),
        )
        self._met = self._whole | {normalised(part) for cell in cells for part in self._at_separator(cell)}

    def cut(self, cell: str) -> list[str]:
        if normalised(cell) in self._whole or self._given == LITERALLY:
            return [cell]
        if (labels := parse_bracketed_list(cell)) is not None:
            return labels
        if _NUMBERS.fullmatch(cell.strip()):
            return cell.split()
        return [
            label.strip()
            for part in self._at_separator(cell)
            for label in self._further(part)
            if label.strip()
        ]

    def _at_separator(self, cell: str) -> list[str]:
        return cell.split(self._separator) if self._separator else [cell]

    def _further(self, part: str) -> list[str]:
        """People mix separators. Another one counts if it stands between labels that the file has."""
        smaller = [each for each in re.split("|".join(map(re.escape, _SEPARATORS)), part) if each.strip()]
        is_list = not self._separator or all(normalised(each) in self._met for each in smaller)
        return smaller if is_list and not self._given and normalised(part) not in self._whole else [part]


def _joining(cells: Collection[str], known: Collection[str], at_spaces: bool) -> str | None:
    """Any other mark is the separator if it mostly joins labels that stand alone too, as doccano's `#` does."""
    alone = {*known, *map(normalised, cells)}
    marks = Counter(mark for cell in cells for mark in set(_OTHER_SEPARATOR.findall(cell)))
    for mark in [*(mark for mark, _ in marks.most_common(5)), *[" "] * at_spaces]:
        lists = [list(map(normalised, cell.split(mark))) for cell in cells if mark in cell.strip()]
        uses = Counter(chain(alone, *map(set, lists)))
        joins = sum(all(part and uses[part] > 1 for part in parts) for parts in lists)
        if any(map(alone.issuperset, lists)) and 2 * joins > len(lists):
            return mark
    return None


def parse_bracketed_list(cell: str) -> list[str] | None:
    """As JSON, Python, NumPy or PostgreSQL writes a list, or as the first two write an object."""
    cell = cell.strip()
    if cell[:1] + cell[-1:] not in ("[]", "{}", "()") or len(cell) > _LONGEST_CELL:
        return None
    if ":" in cell:
        for read in (lambda: labels_in_json(cell.encode(), ""), lambda: labels_in(parse_literal(cell))):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return read()
    if _NUMBERS.fullmatch(cell[1:-1].strip()):
        return cell[1:-1].split()
    items = re.findall(rf"{_QUOTED}|[^,\s][^,]*", cell[1:-1])
    if cell[0] == "(" and "," not in cell and items:
        return None  # such as "(none)"
    return [_unquoted(item) if re.fullmatch(_QUOTED, item) else item.strip() for item in items]


def _unquoted(item: str) -> str:
    try:
        return parse_literal(item.replace("\\/", "/")).encode("utf-16", "surrogatepass").decode("utf-16")
    except SyntaxError, ValueError:
        return item[1:-1]


def parse_literal(source: str) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(source)
