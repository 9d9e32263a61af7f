"""CSV and TSV, as spreadsheets and scripts save them."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice

from sortal_model.errors import SortalError
from sortal_services.files.columns import NoSuchColumn, ReadOptions, is_plainly_a_header
from sortal_services.files.footers import Record
from sortal_services.files.rows import Row
from sortal_services.files.tables import (
    ROWS_SAMPLED,
    columns_without_header,
    evened,
    find_header,
    read_grid,
)
from sortal_services.messages.types import LARGEST_RECORD

_SEPARATORS = "\t,;|"
_MAX_HEADER_CHARACTERS = 10_000
_MAX_TITLE_LINE_COUNT = 3  # above the header, in a file whose name does not say that it is a table
_BACKSLASH_ESCAPE = re.compile(r'\\([\\"])')

csv.field_size_limit(max(csv.field_size_limit(), LARGEST_RECORD))


def header_among(head: Sequence[str], options: ReadOptions) -> tuple[int, str, list[str]]:
    """The number of the line that names the columns, its separator and its names."""
    candidates = [
        (number, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
        for number, line in enumerate(head, 1)
        if line.strip()
        for separator in sorted(_SEPARATORS, key=line.count, reverse=True)
    ]
    number, separator, names = candidates[find_header([cells for _, _, cells in candidates], options)]
    return number, separator, [name.strip() for name in names]


def has_header(first_line: str, options: ReadOptions) -> bool:
    """Only the first line counts: among plain lines, a later one that happens to say "text" is a document."""
    try:
        header_among([first_line[:_MAX_HEADER_CHARACTERS]], options)
    except NoSuchColumn:
        return False
    return True


def starts_as_table(head: Sequence[str], options: ReadOptions) -> bool:
    """Whether a text file is a table of several columns. A document too may begin with a word such as "Review"."""
    lines = [line[:_MAX_HEADER_CHARACTERS] for line in head if line.strip()]
    text_options = ReadOptions(options.settings, stored_columns=options.stored_columns)
    for index, header in enumerate(lines[:-1][: _MAX_TITLE_LINE_COUNT + 1]):
        separator = max(_SEPARATORS, key=header.count)
        names = [
            name.strip() for name in next(csv.reader([header], delimiter=separator, skipinitialspace=True))
        ]
        # Below a title, every line must fit, because a document may quote a table.
        rows = lines[index + 1 :] if index else lines[1:2]
        if len(names) < 2 or any(row.count(separator) != len(names) - 1 and '"' not in row for row in rows):
            continue
        is_named = not {*options.named_columns, *options.stored_columns}.isdisjoint(names)
        if is_named or is_plainly_a_header(names) or (separator == "\t" and has_header(header, text_options)):
            return True
    return False


def read_separated(head: Sequence[str], rest: Iterator[str], options: ReadOptions) -> Iterator[Row]:
    try:
        number, separator, names = header_among(head, options)
    except NoSuchColumn as missing:
        head = [*head, *islice(rest, ROWS_SAMPLED)]
        separator, sample = _likeliest_split(head)
        names, columns = columns_without_header(sample, options, missing)
        number = 0
    else:
        columns = options.select_columns(names)
    records = _records(islice(chain(head, rest), number, None), separator, len(names), number)
    hint = f"a text with {separator!r} or a line break needs quotes"
    return read_grid(names, columns, records, options, "line", hint)


def _likeliest_split(lines: Sequence[str]) -> tuple[str, list[list[str]]]:
    """The separator that cuts nearly every row into as many cells, and those rows."""
    first = next(line for line in lines if line.strip())
    for separator in (each for each in _SEPARATORS if each in "".join(lines[:20])):
        width = len(first.split(separator))
        rows: list[list[str]] = []
        with suppress(SortalError):  # the sample may end inside a quoted cell
            rows.extend(
                cells for _, cells in _records(lines, separator, width, 0) if any(map(str.strip, cells))
            )
        widths = list(map(len, evened(rows)))
        if rows and widths[0] > 1 and widths.count(widths[0]) >= 0.9 * len(rows):
            return separator, rows
    return "\0", [cells for _, cells in _lenient_records(lines, "\0", 1, 0) if cells[0].strip()]


def _records(lines: Iterable[str], separator: str, width: int, lines_before: int) -> Iterator[Record]:
    if width == 1:
        return _lenient_records(lines, "\0", 1, lines_before)
    if separator == "\t":
        return _lenient_records(lines, "\t", width, lines_before)
    return _strict_records(lines, separator, lines_before)


def _strict_records(lines: Iterable[str], separator: str, lines_before: int) -> Iterator[Record]:
    """From the first record that is valid only with Spark's `\\"` for a quote, the file is read that way."""
    source, record_lines = iter(lines), list[str]()

    def track_lines(lines: Iterable[str]) -> Iterator[str]:
        for line in lines:
            record_lines.append(line)
            yield line

    def parse_lines(lines: Iterable[str]) -> Iterator[Record]:
        nonlocal lines_before
        for cells in csv.reader(track_lines(lines), delimiter=separator, strict=True, skipinitialspace=True):
            yield lines_before + 1, cells
            lines_before += len(record_lines)
            record_lines.clear()

    try:
        try:
            yield from parse_lines(source)
        except csv.Error:
            if not any('\\"' in line for line in record_lines):
                raise
            remaining_lines = chain(record_lines.copy(), source)
            record_lines.clear()
            yield from parse_lines(map(_replace_backslash_escapes, remaining_lines))
    except csv.Error as error:
        raise SortalError(
            f'line {lines_before + 1}: {error}; a quote inside a quoted cell is written twice ("")'
        ) from None


def _replace_backslash_escapes(line: str) -> str:
    """Spark escapes only within quoted cells."""
    if '"' not in line:
        return line
    return _BACKSLASH_ESCAPE.sub(lambda match: '""' if match[1] == '"' else "\\", line)


def _lenient_records(lines: Iterable[str], separator: str, width: int, lines_before: int) -> Iterator[Record]:
    """Spreadsheets quote such files and scripts do not, so a quote opens a cell only if it closes properly."""
    source = iter(lines)
    ahead: deque[str] = deque()

    def from_here() -> Iterator[str]:
        yield from list(ahead)
        for line in source:
            ahead.append(line)
            yield line

    number = lines_before + 1
    while (first := next(from_here(), None)) is not None:
        cells, used = first.rstrip("\r\n").split(separator), 1
        if any(cell.startswith('"') for cell in cells):
            reader = csv.reader(islice(from_here(), 10_000), delimiter=separator, strict=True)
            try:
                quoted = next(reader)
            except csv.Error:
                quoted = []
            spanned = list(islice(ahead, reader.line_num))
            each_is_a_row = (
                width > 1 and len(spanned) > 1 and all(line.count(separator) == width - 1 for line in spanned)
            )
            if len(quoted) >= width and not each_is_a_row:
                cells, used = quoted, len(spanned)
        yield number, cells
        number += used
        for _ in range(used):
            ahead.popleft()
