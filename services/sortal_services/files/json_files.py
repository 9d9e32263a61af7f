"""Splits JSON text that is not one value a line into its items."""

import json
import re
from collections.abc import Iterator

from sortal_model.errors import SortalError
from sortal_services.messages.types import DEEPEST_NESTING, LARGEST_RECORD

_SPACE = re.compile(r"\s*")
_READ_AT_ONCE = 1 << 20
_decode_value = json.JSONDecoder(parse_int=str).raw_decode


def split_json_items(pieces: Iterator[str]) -> Iterator[str]:
    """Yield the source text of each item in a sequence of arrays and objects, as paginated output and jq have."""
    scanner = _Scanner(pieces)
    while character := scanner.peek():
        if character == "{":
            yield scanner.read_item()
            scanner.skip(",")
        elif scanner.skip("["):
            while not scanner.skip("]"):
                yield scanner.read_item()
                if not scanner.skip(",") and scanner.peek() != "]":
                    raise SortalError(f"after item {scanner.item_count}, the JSON array has no ',' or ']'")
        else:
            raise SortalError(
                f"after item {scanner.item_count}, the file has no further JSON array or object"
            )


class _Scanner:
    def __init__(self, pieces: Iterator[str]) -> None:
        self._pieces, self._text, self._offset = pieces, "", 0
        self.item_count = 0

    def peek(self) -> str:
        """Return the next character that is not white space, or an empty string at the end."""
        while True:
            self._offset = _SPACE.match(self._text, self._offset).end()  # type: ignore[union-attr]
            if self._offset < len(self._text) or not self._fill_buffer():
                return self._text[self._offset : self._offset + 1]

    def skip(self, character: str) -> bool:
        """Consume `character` if it is next."""
        if is_next := self.peek() == character:
            self._offset += 1
        return is_next

    def read_item(self) -> str:
        self.item_count += 1
        while True:
            try:
                end = _decode_value(self._text, self._offset)[1]
            except RecursionError:
                raise SortalError(
                    f"item {self.item_count}: JSON may be nested {DEEPEST_NESTING} levels deep"
                ) from None
            except json.JSONDecodeError as error:
                if len(self._text) - self._offset > LARGEST_RECORD or not self._fill_buffer():
                    raise SortalError(
                        f"item {self.item_count} is not JSON ({error.msg}), or has over {LARGEST_RECORD:,} characters"
                    ) from None
            else:
                start, self._offset = self._offset, end
                return self._text[start:end]

    def _fill_buffer(self) -> bool:
        pieces, size = [], 0
        while size < _READ_AT_ONCE and (piece := next(self._pieces, None)) is not None:
            pieces.append(piece)
            size += len(piece)
        self._text, self._offset = self._text[self._offset :] + "".join(pieces), 0
        return bool(pieces)
