"""Lists the input files under a local or S3 path, for every command."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from sortal_model.errors import SortalError

type _FileInfo = dict[str, Any]  # as fsspec's `info` returns it

_HIDDEN_NAME = re.compile(
    r"(\.|__MACOSX).*|Thumbs\.db|desktop\.ini"
    # Markers of Spark and Hadoop. Any other name with a leading underscore is data.
    r"|_SUCCESS|_temporary|_(common_|spark_)?metadata|_(committed|started)_.*|.*_\$folder\$"
    r"|_backfill\.(json|parquet)",
    re.DOTALL,
)
# By format: a path inside such a table, and the Spark expression that reads the table's current rows.
_TABLE_FORMATS = {
    "a Delta Lake": (r"_delta_log(/.*)?", 'spark.read.format("delta").load(TABLE)'),
    "an Apache Hudi": (r"\.hoodie(/.*)?", 'spark.read.format("hudi").load(TABLE)'),
    "an Apache Iceberg": (
        r"metadata/(v\d+|\d+-[0-9a-f-]{36})(\.gz)?\.metadata\.json(\.gz)?",
        "spark.table(TABLE)",
    ),
}
_PARTITION_SUFFIX = re.compile(r"(/data)?(/[^/=]+=[^/]*)*$")


class InputFile(Struct, frozen=True, array_like=True):
    """A backfill's plan stores these, so the order of the fields is part of its format."""

    name: str  # relative to the root; empty if the root is this file
    size: int
    fingerprint: str  # the ETag on S3, otherwise the modification time


class DirectoryListing(NamedTuple):
    files: list[InputFile]  # sorted by path components
    errors: list[str]  # one message for each unreadable subdirectory or dangling link


def list_input_files(filesystem: Any, root: str) -> DirectoryListing:
    """List the files under `root` on an fsspec `filesystem`, without hidden files and markers.

    Raises `SortalError` if `root` is missing or unreadable, or if it holds or is part of a table whose
    data files alone give wrong rows.
    """
    root = filesystem._strip_protocol(root)
    errors: list[str] = []
    try:
        root_info = filesystem.info(root)
        if root_info["type"] != "directory":
            return DirectoryListing([_create_input_file("", root_info)], [])
        if "file" in filesystem.protocol:
            entries = dict(_walk_local_directory(filesystem, root, errors))
        else:  # one flat listing takes far fewer requests than one for each prefix
            entries = filesystem.find(root, detail=True)
    except FileNotFoundError:
        raise SortalError(f"{root} does not exist") from None
    except OSError as error:
        raise SortalError(_format_error(root, error)) from None
    _reject_table_formats([*entries, *_list_enclosing_table(filesystem, root)])
    files = [
        _create_input_file(name, info)
        for path, info in entries.items()
        if info["type"] == "file"
        and not path.endswith("/")  # a directory placeholder on S3
        and not is_hidden((name := path.removeprefix(root).lstrip("/")).split("/"))
    ]
    return DirectoryListing(sorted(files, key=lambda file: file.name.split("/")), sorted(errors))


def is_hidden(parts: Sequence[str]) -> bool:
    """Whether any of the path components in `parts` is a hidden name or a marker."""
    return any(map(_HIDDEN_NAME.fullmatch, parts))


def _create_input_file(name: str, info: _FileInfo) -> InputFile:
    return InputFile(name, info["size"], str(info.get("ETag") or info.get("mtime")))


def _format_error(path: str, error: OSError) -> str:
    return f"cannot read {path}: {error.strerror or error}"


def _walk_local_directory(filesystem: Any, root: str, errors: list[str]) -> Iterator[tuple[str, _FileInfo]]:
    """Yield the path and info of every entry, with links resolved, and append failures to `errors`.

    A directory is entered once, by its real path if that is under `root`, so a link such as
    `latest -> 2026-03` repeats no file. A link to an ancestor of `root` is a cycle, and is not entered.
    """
    visited = set(Path(root).resolve().parents)
    pending = deque([root])
    while pending:
        directory = pending.popleft()
        if (real_directory := Path(directory).resolve()) in visited:
            continue
        visited.add(real_directory)
        try:
            entries = filesystem.ls(directory, detail=True)
        except OSError as error:
            if directory == root:
                raise
            errors.append(_format_error(directory, error))
            continue
        for entry in sorted(entries, key=lambda entry: entry["name"]):
            path, info = entry["name"], entry
            if not is_hidden([path.rpartition("/")[2]]):
                if entry["islink"]:
                    try:
                        info = filesystem.info(path)
                    except OSError as error:
                        errors.append(_format_error(f"{path}, a link to {entry['destination']}", error))
                if info["type"] == "directory":
                    pending.insert(len(pending) if entry["islink"] else 0, path)
            yield path, info


def _list_enclosing_table(filesystem: Any, root: str) -> list[str]:
    """If `root` is named like a table's partition or data directory, list where the table's log would be."""
    paths: list[str] = []
    if (table := _PARTITION_SUFFIX.sub("", root)) not in (root, ""):
        for directory in (table, f"{table}/metadata"):
            with suppress(OSError):
                paths += filesystem.ls(directory, detail=False)
    return paths


def _reject_table_formats(paths: Sequence[str]) -> None:
    for table_format, (pattern, expression) in _TABLE_FORMATS.items():
        if match := next(filter(None, map(re.compile(f"/{pattern}$").search, paths)), None):
            raise SortalError(
                f"{match.string[: match.start()]} is {table_format} table, whose data files also hold deleted"
                " and outdated rows; export its current rows to Parquet, as with Spark's"
                f" {expression}.write.parquet(DIRECTORY), and use that directory"
            )
