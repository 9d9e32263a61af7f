"""Excel workbooks."""

import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, time
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import Any

import openpyxl
from lxml import etree
from openpyxl.utils.cell import range_boundaries
from openpyxl.utils.escape import unescape

from sortal_model.errors import SortalError
from sortal_services.files.columns import NoSuchColumn, ReadOptions
from sortal_services.files.footers import Record
from sortal_services.files.formats import EXTRACT_ADVICE, create_format_error
from sortal_services.files.rows import Row
from sortal_services.files.tables import (
    ROWS_ABOVE_HEADER,
    ROWS_SAMPLED,
    columns_without_header,
    find_header,
    read_grid,
)
from sortal_services.files.unpacking import check_swelling

warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, which hold no data


def read_workbook(path: Path, options: ReadOptions) -> Iterator[Row]:
    try:
        with path.open("rb") as file:
            parts = zipfile.ZipFile(file).infolist()
            if not any(part.filename.startswith("xl/") for part in parts):
                raise create_format_error("a ZIP archive", EXTRACT_ADVICE)
            unpacked = sum(part.file_size for part in parts)
            check_swelling(str(path), path.stat().st_size, unpacked)
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as workbook:
                yield from _chosen_sheet(workbook.worksheets, options)
    except SortalError:
        raise
    except Exception as error:  # each kind of damage raises its own
        raise SortalError(f"it is not a sound xlsx workbook ({type(error).__name__})") from None


def _chosen_sheet(sheets: list[Any], options: ReadOptions) -> Iterator[Row]:
    """The one that is named, or else the only visible one that has the columns."""
    if name := options.settings.sheet:
        found = [sheet for sheet in sheets if sheet.title.strip().casefold() == name.strip().casefold()]
        found = found or [sheet for number, sheet in enumerate(sheets, 1) if str(number) == name]
        if not found:
            raise SortalError(f"there is no sheet {name!r} among {_titles(sheets)}")
    else:
        found = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    filled = [sheet for sheet in found if next(_read_filled_records(sheet), None)]
    headed = [sheet for sheet in filled if _has_header(sheet, options)] or filled
    if len(headed) > 1:
        raise SortalError(f"the rows could be in any of the sheets {_titles(headed)}; choose with --sheet")
    return _read_sheet(headed[0], options) if headed else iter(())


def _titles(sheets: list[Any]) -> str:
    return ", ".join(repr(sheet.title) for sheet in sheets)


def _has_header(sheet: Any, options: ReadOptions) -> bool:
    try:
        find_header([cells for _, cells in islice(_read_filled_records(sheet), ROWS_ABOVE_HEADER)], options)
    except NoSuchColumn:
        return False
    return True


def _read_sheet(sheet: Any, options: ReadOptions) -> Iterator[Row]:
    records = _fill_merged_cells(_read_records(sheet), _read_merged_ranges(sheet))
    head = list(islice(dropwhile(lambda record: not record[1], records), ROWS_SAMPLED))
    sample = [cells for _, cells in head if cells]
    try:
        header = sample[find_header(sample[:ROWS_ABOVE_HEADER], options)]
    except NoSuchColumn as missing:
        names, columns = columns_without_header(sample, options, missing)
    else:
        names = [name.strip() for name in header]
        head = list(dropwhile(lambda record: record[1] is not header, head))[1:]
        columns = options.select_columns(names)
    # A sheet may store no trailing empty cells, and a short row would look like a footer.
    padded = ((number, cells + [""] * (len(names) - len(cells))) for number, cells in chain(head, records))
    return read_grid(names, columns, padded, options, "row")


def _read_records(sheet: Any) -> Iterator[Record]:
    """An empty row has no cells."""
    sheet.reset_dimensions()  # some programs state too few rows, and those beyond would be lost
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = [_as_shown(cell) for cell in row]
        yield number, cells if any(map(str.strip, cells)) else []


def _read_filled_records(sheet: Any) -> Iterator[Record]:
    return (record for record in _read_records(sheet) if record[1])


def _read_merged_ranges(sheet: Any) -> dict[int, dict[int, int]]:
    """Return the last row of each merged range, by its first row and the index of its first column.

    openpyxl gives these only for a workbook that it holds whole in memory.
    """
    ranges = defaultdict[int, dict[int, int]](dict)
    with sheet._get_source() as source:
        for _, element in etree.iterparse(source, tag=("{*}row", "{*}mergeCell"), resolve_entities=False):
            if reference := element.get("ref"):
                first_column, first_row, _, last_row = range_boundaries(reference)
                ranges[first_row][first_column - 1] = last_row
            element.clear()
            while element.getprevious() is not None:
                del element.getparent()[0]
    return ranges


def _fill_merged_cells(records: Iterator[Record], ranges: dict[int, dict[int, int]]) -> Iterator[Record]:
    """Copy a merged cell's value to each of its rows that has other cells."""
    active: dict[int, tuple[int, str]] = {}  # the last row and the value, by column index
    for number, cells in records:
        active = {index: merged for index, merged in active.items() if merged[0] >= number}
        if cells and active:
            cells += [""] * (max(active) + 1 - len(cells))
            for index, (_, value) in active.items():
                cells[index] = value
        for index, last_row in ranges.get(number, {}).items():
            if index < len(cells):
                active[index] = last_row, cells[index]
        yield number, cells


def _as_shown(cell: Any) -> str:
    match value := None if cell.data_type == "e" else cell.value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case int() | float() if value == int(value):
            zeros = cell.number_format  # with "000", Excel shows 7 as 007
            return f"{int(value):0{len(zeros) if set(zeros) == {'0'} else 1}}"
        case datetime() if value.time() == time():
            return str(value.date())
    return unescape(str(value))
