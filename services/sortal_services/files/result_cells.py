"""A result's structured columns, after a program has saved them as the text of CSV or spreadsheet cells."""

from collections.abc import Mapping
from contextlib import suppress

from msgspec import Raw

from sortal_services.files.label_lists import parse_bracketed_list, parse_literal
from sortal_services.messages.fields import objects
from sortal_services.messages.types import encode


def parse_result_cells(cells: Mapping[str, str]) -> dict[str, Raw]:
    """Return the JSON fields that `cells` stand for. A cell that cannot be parsed is left out."""
    fields = {name: Raw(encode(cells[name])) for name in ("confidence", "model") if name in cells}
    for name in ("scores", "source"):
        if mapping := _parse_mapping(cells.get(name, "").strip()):
            fields[name] = Raw(encode(mapping))
    if (labels := parse_bracketed_list(cells.get("labels", ""))) is not None:
        fields["labels"] = Raw(encode(labels))
    return fields


def _parse_mapping(cell: str) -> dict[str, object]:
    """Parse a JSON object, a Python dict, or the list of pairs that pandas makes of a Parquet map."""
    with suppress(ValueError, RecursionError):
        return dict(objects.decode(cell))
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return {
            str(key): value
            for key, value in dict(parse_literal(cell)).items()
            if isinstance(value, str | int | float)
        }
    return {}
