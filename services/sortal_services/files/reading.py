"""Turns a path into rows, for every command: a file of any format that sortal reads, or a directory."""

import dataclasses
import io
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

import structlog
from msgspec.structs import replace

from sortal_model.errors import SortalError
from sortal_services.files.columns import ReadOptions
from sortal_services.files.fasttext import is_fasttext_line, read_fasttext
from sortal_services.files.formats import (
    JSON_SUFFIXES,
    SIGNATURE_BYTES,
    TABLE_SUFFIXES,
    ContainerFormat,
    detect_container_format,
    is_html_document,
)
from sortal_services.files.json_files import split_json_items
from sortal_services.files.listing import list_input_files
from sortal_services.files.mail import MAX_READ_BYTES, create_mail_row, has_mime_headers, read_mbox
from sortal_services.files.objects import read_objects
from sortal_services.files.rows import Row
from sortal_services.files.separated import has_header, read_separated, starts_as_table
from sortal_services.files.tables import ROWS_ABOVE_HEADER
from sortal_services.files.text import (
    content_suffix,
    decode_pieces,
    describe,
    open_as_regular_file,
    open_input,
    whole_lines,
)
from sortal_services.messages.types import LARGEST_RECORD

log = structlog.get_logger()

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_JSON_ROWS_START = re.compile(r'(\[\s*)?\{\s*"')


def read_rows(path: Path, options: ReadOptions) -> Iterator[Row]:
    """Yield the rows of a file, a directory or standard input, in constant memory.

    A row without an id gets its number from 1, after its file's name if that is in a directory. Where an id can
    stand for the text, none is made up. An unreadable file raises `SortalError`, or in a directory is a row with
    `is_unreadable_file`.
    """

    def read_numbered_rows(name: str) -> Iterator[Row]:
        rows = read_file(path / name, name, options)
        return number_rows(rows, name and f"{name}:") if options.needs_text else rows

    if not path.is_dir():
        yield from read_numbered_rows("")
        return
    from fsspec.implementations.local import LocalFileSystem

    listing = list_input_files(LocalFileSystem(), str(path))
    for file in listing.files:
        try:
            for row in read_numbered_rows(file.name):
                yield row if row.place == file.name else replace(row, place=f"{file.name}, {row.place}")
        except SortalError as error:
            yield Row(file.name, id=file.name, problem=str(error), is_unreadable_file=True)
    for message in listing.errors:
        yield Row(path.name, problem=message, is_unreadable_file=True)


def read_file(path: Path, name: str, options: ReadOptions) -> Iterator[Row]:
    """Yield the rows of one file. `name` is its path within the input directory, or empty if it is the input."""
    try:
        yield from _read_by_format(path, name, _add_path_columns(options, name))
    except SortalError as error:
        source = describe(path)
        raise SortalError(str(error) if source in str(error) else f"{source}: {error}") from None


def number_rows(rows: Iterator[Row], prefix: str) -> Iterator[Row]:
    """Give each row without an id its number from 1, after `prefix`."""
    return (row if row.id else replace(row, id=f"{prefix}{number}") for number, row in enumerate(rows, 1))


def _add_path_columns(options: ReadOptions, name: str) -> ReadOptions:
    """A directory named `key=value` is a Hive partition. Any other directory at the top is a label."""
    directories = PurePosixPath(name).parts[:-1]
    if not options.needs_label or not directories:
        return options
    partitions = (match.groups() for match in map(re.compile(r"(\w+)=(.*)").fullmatch, directories) if match)
    path_columns = {key: "" if value == _HIVE_NULL else unquote(value) for key, value in partitions}
    directory_label = "" if directories[0].partition("=")[0] in path_columns else directories[0]
    return dataclasses.replace(options, path_columns=path_columns, directory_label=directory_label)


def _read_by_format(path: Path, name: str, options: ReadOptions) -> Iterator[Row]:
    suffix = content_suffix(path)
    with open_input(path) as stream:
        start = stream.peek(SIGNATURE_BYTES)
        if container := detect_container_format(start[:SIGNATURE_BYTES], suffix):
            with open_as_regular_file(path, stream) as regular_path:
                yield from _import_reader(container)(regular_path, options)
        elif suffix == ".eml" or (
            suffix not in (*TABLE_SUFFIXES, *JSON_SUFFIXES) and has_mime_headers(start)
        ):
            # Among documents without a suffix, a mail stays whole, as those without MIME headers do.
            data = stream.read(MAX_READ_BYTES)
            yield create_mail_row(data, name or "message 1", name, options, extracts_body=suffix == ".eml")
        else:
            yield from _read_text(stream, path, name, options)


def _import_reader(container: ContainerFormat) -> Callable[[Path, ReadOptions], Iterator[Row]]:
    """Each of these libraries takes a while to import."""
    match container:
        case "xlsx":
            from sortal_services.files.workbooks import read_workbook

            return read_workbook
        case "parquet":
            from sortal_services.files.parquet import read_parquet

            return read_parquet
        case "avro":
            from sortal_services.files.avro import read_avro

            return read_avro
    return read_mbox


def _read_text(stream: io.BufferedReader[Any], path: Path, name: str, options: ReadOptions) -> Iterator[Row]:
    """Text in no known format is one document in a directory, and otherwise one document a line."""
    pieces, suffix = decode_pieces(stream, describe(path), options.settings.encoding), content_suffix(path)
    head: list[str] = []
    for piece in islice(pieces, ROWS_ABOVE_HEADER):
        head.append(piece)
        if len(piece) > LARGEST_RECORD:
            break
    start = "".join(piece[:1000] for piece in head).lstrip()
    first_line = next(_locate_lines(head), ("", ""))[1]
    lines = whole_lines(chain(head, pieces), describe(path))
    is_table, is_html = suffix in TABLE_SUFFIXES, is_html_document(start, suffix)
    is_json = suffix in JSON_SUFFIXES or _JSON_ROWS_START.match(start) or (start.startswith("{") and not name)
    if is_json and not is_table:
        if start.startswith("[") or (start.startswith("{") and first_line.endswith(("{", "[", ","))):
            items = enumerate(split_json_items(chain(head, pieces)), 1)
            return read_objects(
                (
                    (f"item {number}", f'{{"text":{item}}}' if item[0] == '"' else item)
                    for number, item in items
                ),
                options,
            )
        return read_objects(_locate_lines(lines), options)
    if is_fasttext_line(first_line, allows_trailing_label=not is_table):
        return read_fasttext(head, _locate_lines(lines), options.needs_label)
    is_table = is_table or (not is_html and starts_as_table(head, options))
    if is_html or (name and not is_table):
        return iter([Row(name or "the page", "".join(lines), options.get_path_label(), name)])
    if first_line and (
        is_table or options.needs_label or options.settings.text_column or has_header(first_line, options)
    ):
        return read_separated(list(islice(lines, ROWS_ABOVE_HEADER)), lines, options)
    log.info("no header was found, so each line is a document")
    return (Row(location, line) for location, line in _locate_lines(lines))


def _locate_lines(lines: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield the location and the text of each line that is not blank."""
    return ((f"line {number}", text) for number, line in enumerate(lines, 1) if (text := line.strip()))
