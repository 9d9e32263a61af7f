"""Labelled examples from users' files, and what is wrong with them. No row is dropped in silence."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import structlog
from msgspec.structs import replace

from sortal_model.errors import SortalError
from sortal_model.text.labels import spelt_out
from sortal_model.text.preparing import Refusal, prepared
from sortal_services.files.columns import ReadOptions
from sortal_services.files.formats import JSON_SUFFIXES
from sortal_services.files.frames import read_frame
from sortal_services.files.label_lists import LITERALLY, plainly_lists, with_labels
from sortal_services.files.reading import number_rows, read_rows
from sortal_services.files.rows import Row
from sortal_services.files.text import content_suffix, describe, read_lines
from sortal_services.settings import Settings
from sortal_training.examples.example import LONGEST_LABEL, NAME_ID, Example, with_one_spelling
from sortal_training.examples.split import ALWAYS_LEARNT

log = structlog.get_logger()

_PLACES_SHOWN = 5
ABOUT_LISTS = "train with --multi-label, or take each list as one label with --label-separator none"
_ABOUT_NAMES = (
    f"--labels takes two or more names of up to {LONGEST_LABEL} characters, "
    "one a line or in a table with the columns label and description"
)
_SHOWN = 5
_DOMINANT_SHARE = 0.9
_SYNTAX = re.compile(
    r"""[\[{]\s*["'] | ["']\s*[\]}] | ["']\s*:\s*["'\[{] | ^:\s*["'\[{]   # of JSON or Python
    | ^<(\w+)>.*</\1><\1> | __label__ | \[object\ \w+\] | \bobject\ at\ 0x | \w\[\]$""",
    re.VERBOSE,
)


class TrainingData(NamedTuple):
    examples: list[Example]
    text_selections: list[Sequence[str]]  # each list of columns that was joined into a text


def labelled_rows(
    rows: Iterable[Row], source_name: str, options: ReadOptions, known: Collection[str] = ()
) -> Iterator[Row]:
    """The rows that are labelled, each with its `labels`. A row that cannot be read stops the file."""
    settings, multi_label, unlabelled, blank = options.settings, options.multi_label, [], 0
    for row in _sound(source_name, with_labels(rows, multi_label, settings.label_separator, known)):
        if not multi_label and row.labels is not None:
            if settings.label_separator != LITERALLY and len(row.labels) > 1:
                raise SortalError(
                    f"{source_name}, {row.place}: it has {len(row.labels)} labels; {ABOUT_LISTS}"
                )
            row = replace(row, label=", ".join(row.labels), labels=None)
        if row.labels is None and row.label.strip():
            row = replace(row, labels=[row.label])
        elif row.labels is None and multi_label and not row.fields:  # a table has no other way to say "none"
            row, blank = replace(row, labels=[]), blank + 1
        if row.labels is None:
            unlabelled.append(row.place)
        elif max(map(len, row.labels), default=0) > LONGEST_LABEL:
            raise SortalError(
                f"{source_name}, {row.place}: a label may have {LONGEST_LABEL} characters; check --label-column"
                + ("" if multi_label else ", or add --multi-label")
            )
        else:
            yield row
    _report(source_name, "no label", unlabelled)
    if blank:
        log.info("empty cells are taken to mean that no label applies", file=source_name, count=blank)


def read_examples(
    source: Path | Any, settings: Settings, multi_label: bool, stored_columns: Sequence[str] = ()
) -> TrainingData:
    """Read the labelled rows of a path or a data frame."""
    options = ReadOptions(settings, needs_label=True, multi_label=multi_label, stored_columns=stored_columns)
    if isinstance(source, Path):
        rows, source_name, file_name = (
            read_rows(source, options),
            describe(source),
            source.name or source.resolve().name,
        )
    else:
        rows, source_name, file_name = number_rows(read_frame(source, options), ""), "the data frame", "frame"
    examples = _readable(source_name, file_name, labelled_rows(rows, source_name, options), settings)
    if (
        not multi_label
        and settings.label_separator != LITERALLY
        and plainly_lists({example.label for example in examples})
    ):
        raise SortalError(f"{source_name}: its label column holds lists; {ABOUT_LISTS}")
    return TrainingData(examples, options.column_log.text_selections)


def read_unlabelled(path: Path, settings: Settings, stored_columns: Sequence[str]) -> TrainingData:
    """Any labels that the file has are ignored."""
    options = ReadOptions(settings, stored_columns=stored_columns)
    rows = _sound(describe(path), read_rows(path, options))
    if not (
        texts := _readable(describe(path), path.name, (replace(row, labels=[]) for row in rows), settings)
    ):
        raise SortalError(f"{describe(path)}: it has no texts for --unlabelled")
    return TrainingData(texts, options.column_log.text_selections)


def read_label_names(path: Path, settings: Settings) -> list[Example]:
    """One name a line, or a table of names and descriptions. Each becomes its label's first example."""
    for name, description in product(("label", "name"), ("description", "text", None)):
        columns = {"label_column": [name], "text_column": [description or name], "id_column": None}
        with suppress(SortalError):
            options = ReadOptions(settings.model_copy(update=columns), needs_label=description is not None)
            rows = list(_sound(describe(path), read_rows(path, options)))
            pairs = [(row.label, row.text) if description else (row.text, "") for row in rows]
            break
    else:
        lines = [line.strip() for line in read_lines(path, settings.encoding)]
        _reject_structured_names(path, lines)
        is_table = content_suffix(path) in (".csv", ".tsv")
        cells = (
            csv.reader(lines, delimiter=max("\t,;", key="".join(lines).count))
            if is_table
            else ([line] for line in lines)
        )
        pairs = [(row[0], " ".join(row[1:])) for row in cells if row]
    examples = [name_as_example(name, description) for name, description in pairs if name.strip()]
    if (
        len({each.label for each in examples}) < 2
        or max(len(each.label) for each in examples) > LONGEST_LABEL
    ):
        raise SortalError(f"{describe(path)}: {_ABOUT_NAMES}")
    if wordless := [each.label for each in examples if not any(map(str.isalnum, each.text))]:
        raise SortalError(
            f"{describe(path)}: {wordless[0]!r} has no word to learn from; remove it, or give it a description"
        )
    return examples


def _reject_structured_names(path: Path, lines: Sequence[str]) -> None:
    """The lines of YAML, XML or JSON are no names."""
    start, suffix = "".join(lines[:2]), content_suffix(path)
    if suffix in (*JSON_SUFFIXES, ".yaml", ".yml", ".toml", ".xml") or start.startswith(
        ("{", '["', "[{", "<?xml")
    ):
        raise SortalError(f"{describe(path)}: its format is not supported; {_ABOUT_NAMES}")


def name_as_example(name: str, description: str = "") -> Example:
    name, description = name.strip(), description.strip()
    return Example.of(
        f"{spelt_out(name)}: {description}" if description else spelt_out(name), name, NAME_ID + name
    )


def _sound(source_name: str, rows: Iterable[Row]) -> Iterator[Row]:
    for row in rows:
        if row.is_unreadable_file:
            raise SortalError(f"{row.problem}; fix it, or move it out of {source_name}")
        if row.problem:
            raise SortalError(f"{source_name}, {row.place}: {row.problem}")
        yield row


def _readable(source_name: str, file_name: str, rows: Iterable[Row], settings: Settings) -> list[Example]:
    refused, examples = defaultdict(list), []
    for row in rows:
        if isinstance(refusal := prepared(row.text, settings.clean), Refusal):
            refused[refusal.cause].append(row.place)
        else:
            examples.append(Example.of(row.text, row.labels or [], f"file:{file_name}:{row.id}"))
    for cause, places in refused.items():
        _report(source_name, f"{cause} text", places)
    return examples


def _report(source_name: str, cause: str, places: list[str]) -> None:
    if places:
        first = ", ".join(places[:_PLACES_SHOWN])
        log.warning("rows left out", file=source_name, cause=cause, count=len(places), first=first)


def checked(examples: list[Example], settings: Settings) -> list[Example]:
    """With one spelling for each label."""
    examples = with_one_spelling(examples)
    if settings.label_separator != LITERALLY:
        _refuse_what_is_no_names(examples)
    _report_problems(examples)
    return examples


def _refuse_what_is_no_names(examples: Sequence[Example]) -> None:
    """The last guard against a file whose labels have a shape that was misread."""
    sizes = Counter(label for each in examples for label in each.labels)
    # One odd name among sound ones is somebody's choice.
    if len(scraps := list(filter(_is_a_scrap, sizes))) >= max(2, len(sizes) / 3):
        row = next(each for each in examples if scraps[0] in each.labels)
        saw = (
            f"labels such as {', '.join(map(repr, scraps[:_SHOWN]))} (in {_row_of(row)}) are scraps of syntax"
        )
    elif len(sizes) > 1 and min(sizes.values()) >= _DOMINANT_SHARE * len(examples):
        saw = f"nearly every row has the same labels, {', '.join(map(repr, list(sizes)[:_SHOWN]))}"
    else:
        return
    raise SortalError(
        f"{saw}; give each row just the names of its labels, or take them as they are with --label-separator none"
    )


def _is_a_scrap(label: str) -> bool:
    """`1)`, `:(` and `[0, 10)` are names."""
    label = label.replace("\x1b[", "")
    opened, closed = (sum(map(label.count, marks)) for marks in ("[{(", "]})"))
    return bool(_SYNTAX.search(label)) or (opened != closed and not set(label).isdisjoint("[]{}"))


def _report_problems(examples: Sequence[Example]) -> None:
    copies = defaultdict(list)
    for example in examples:
        copies[example.key].append(example)
    if conflicts := [same for same in copies.values() if len({each.label for each in same}) > 1]:
        first = "; ".join(map(_describe_conflict, conflicts[:_SHOWN]))
        log.warning("texts with different labels; each label is learnt", count=len(conflicts), first=first)
    if repeats := sum(len(same) - len({each.label for each in same}) for same in copies.values()):
        log.info("rows that repeat another; a text's copies are all learnt or all held out", count=repeats)
    sizes = Counter(label for _, label in {(each.key, label) for each in examples for label in each.labels})
    named = {each.label for each in examples if each.id.startswith(NAME_ID)}
    if tiny := [
        (own, size) for own, size in sizes.most_common()[::-1] if size <= ALWAYS_LEARNT and own not in named
    ]:
        first = ", ".join(f"{label} ({size})" for label, size in tiny[:_SHOWN])
        log.warning("labels with too few texts to learn well or to score", count=len(tiny), first=first)
    if len(sizes) > 3 and sizes.keys() == set(map(str, range(-1, len(sizes) - 1))):
        log.warning("-1 is learnt as a label; if it means that a row has none, leave its cell empty")
    for label, size in sizes.most_common(1):
        if len(sizes) > 1 and size >= _DOMINANT_SHARE * sizes.total():
            share = round(size / sizes.total(), 3)
            log.warning("one label has most texts; judge by macro F1, not accuracy", label=label, share=share)


def _describe_conflict(same: Sequence[Example]) -> str:
    rows = {"+".join(each.labels): _row_of(each) for each in reversed(same)}
    return " and ".join(f"{row} ({label})" for label, row in reversed(list(rows.items())[-2:]))


def _row_of(example: Example) -> str:
    return example.id.removeprefix("file:").lstrip(":")
