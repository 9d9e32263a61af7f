"""Leaves out the notes that a report has below its table."""

import re
from collections.abc import Iterable, Iterator, Sequence

import structlog

log = structlog.get_logger()

type Record = tuple[int, list[str]]  # a line's or a row's number, and its cells

_MAX_FOOTER_ROW_COUNT = 20
_TOTALS_ROW = re.compile(r"(?i)(grand )?totals?:?(\t[-+\d.,% ]+)+|\(\d+ rows?( affected)?\)")


def drop_footer(
    records: Iterable[Record], width: int, text_indices: Sequence[int], unit: str
) -> Iterator[Record]:
    """Yield the `records` that are not empty, without a footer, which is logged.

    A footer ends the file, and has a row of totals or notes. Notes follow an empty row and have one filled cell,
    where every row of the table has several. If that cell is a text in a row of the table's `width`, two empty
    rows must precede it.
    """
    pending: list[Record] = []
    empty_row_count, has_table_row, has_sparse_row = 0, False, False
    for record in records:
        cells = record[1]
        if not (filled_cells := list(filter(None, map(str.strip, cells)))):
            empty_row_count += 1
            continue
        is_sparse = len(filled_cells) == 1
        if has_table_row and len(pending) < _MAX_FOOTER_ROW_COUNT:
            is_like_data = (
                is_sparse and len(cells) >= width and any(cells[index].strip() for index in text_indices)
            )
            is_note = (
                is_sparse
                and not has_sparse_row
                and (pending or empty_row_count >= (2 if is_like_data else 1))
            )
            if is_note or _TOTALS_ROW.fullmatch("\t".join(filled_cells)):
                pending.append(record)
                continue
        if pending:
            yield from pending
        has_sparse_row = has_sparse_row or is_sparse or bool(pending)
        pending, empty_row_count, has_table_row = [], 0, True
        yield record
    if pending:
        cause = "they are a footer below the table"
        log.warning("rows left out", cause=cause, count=len(pending), first=f"{unit} {pending[0][0]}")
