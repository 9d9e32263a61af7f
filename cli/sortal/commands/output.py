"""Data goes to standard output."""

import sys
from collections.abc import Iterable, Sequence


def print_json(*values: object) -> None:
    """A line for each, in one write."""
    from sortal_services.messages.types import encode_lines

    sys.stdout.buffer.write(encode_lines(values))


def print_lines(lines: Iterable[str]) -> None:
    from sortal_services.logs import printable

    for line in lines:
        print(printable(line))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table

    from sortal_services.logs import printable

    table = Table(*headings, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(f"{cell:.4f}" if isinstance(cell, float) else printable(str(cell)) for cell in row))
    # A pipe has no width, and nothing may be cut short there.
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 1000).print(
        table
    )
