"""fastText's lines, such as `__label__billing I was charged twice`."""

import re
from collections.abc import Iterable, Iterator, Sequence

from sortal_services.files.rows import Row

LABEL_PREFIX = "__label__"
_LABEL = re.compile(r"(?<!\S)__label__(\S+)")
_LABEL_IN_TABLE = re.compile(r"(?<![^\s,;|])__label__([^\s,;|]+)[,;|]?")
_QUOTED_LINE = re.compile(r'"((?:[^"]|"")*+)"')


def is_fasttext_line(line: str, allows_trailing_label: bool) -> bool:
    line = _unquote_line(line)
    return line.startswith(LABEL_PREFIX) or (allows_trailing_label and bool(_LABEL.search(line)))


def read_fasttext(head: Sequence[str], lines: Iterable[tuple[str, str]], needs_label: bool) -> Iterator[Row]:
    """Read `lines`, each a location and its text. `head` has the first lines, which show how a label ends."""
    pattern = _select_label_pattern([_unquote_line(line.strip()) for line in head if LABEL_PREFIX in line])
    for location, quoted_line in lines:
        line = _unquote_line(quoted_line)
        names = (name.rstrip(",;|") or name for name in pattern.findall(line))
        labels = list(dict.fromkeys(names)) if needs_label else []
        # fastText's own sample files have a comma between the label and the text.
        text = pattern.sub("", line).strip().removeprefix(", ")
        yield Row(location, text, labels=labels) if len(labels) > 1 else Row(location, text, "".join(labels))


def _unquote_line(line: str) -> str:
    """A CSV writer quotes the lines that have a comma or a quote."""
    return match[1].replace('""', '"') if (match := _QUOTED_LINE.fullmatch(line)) else line


def _select_label_pattern(lines: Sequence[str]) -> re.Pattern[str]:
    """A label ends at a separator if every line has one there, and what follows it is no part of a name."""
    whole, cut = ({tuple(pattern.findall(line)) for line in lines} for pattern in (_LABEL, _LABEL_IN_TABLE))
    is_separated = len(whole) > len(cut) or all(labels[-1][-1] in ",;|" for labels in whole if labels)
    return _LABEL_IN_TABLE if is_separated and not whole & cut else _LABEL
