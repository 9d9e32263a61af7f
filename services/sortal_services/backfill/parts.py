"""From a task's files to chunks of rows, and from a chunk to a part of the output."""

import json
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import UNSET

from sortal_model.errors import SortalError
from sortal_model.runtime.batches import in_batches
from sortal_services.backfill.output import OUTPUT_SCHEMA, ROW_COUNTS_KEY, Part, create_string_array
from sortal_services.backfill.plan import File
from sortal_services.backfill.scheduling import ScheduledTask
from sortal_services.backfill.storage import Place
from sortal_services.files.columns import ReadOptions
from sortal_services.files.reading import read_file
from sortal_services.files.rows import Row
from sortal_services.serving.arrow import result_columns
from sortal_services.serving.batching import Answer
from sortal_services.serving.pipeline import Pipeline

# An output that is half done depends on these, so they must not change.
_ROWS_A_PART, _CHARACTERS_A_PART = 10_000, 8_000_000


@dataclass
class Chunk:
    """The rows of one part, by the column."""

    task: int
    number: int
    row_counts: dict[str, int] | None = None  # only in the last chunk: of each file that was read to its end
    failures: dict[str, str] = field(default_factory=dict)  # by name: why a file was not
    texts: list[str] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    metadata: list[bytes | None] = field(default_factory=list)
    problems: dict[int, str] = field(default_factory=dict)  # of the rows that could not be read


class Written(NamedTuple):
    task: int
    is_last: bool
    row_counts: Counter[str]  # by file name, like the next two
    error_counts: Counter[str]
    failures: dict[str, str]


def read_chunks(scheduled: ScheduledTask, source: Place, read_options: ReadOptions) -> Iterator[Chunk]:
    """Yield the chunks that are not written yet. A file that cannot be read does not stop the others."""
    task, written_part_numbers = scheduled
    chunk, characters = Chunk(task.number, 0), 0
    row_counts, failures = dict[str, int](), dict[str, str]()
    for file in task.files:
        name, number = file.name or source.path.rpartition("/")[2], 0
        try:
            for number, row in enumerate(_read_file_rows(file, source, read_options), 1):
                if len(chunk.texts) >= _ROWS_A_PART or characters >= _CHARACTERS_A_PART:
                    if chunk.number not in written_part_numbers:
                        yield chunk
                    chunk, characters = Chunk(task.number, chunk.number + 1), 0
                if row.problem:
                    chunk.problems[len(chunk.texts)] = f"{row.place}: {row.problem}"
                metadata = None if (raw := row.metadata) is UNSET else bytes(raw)
                chunk.texts.append(row.text)
                chunk.ids.append(row.id or f"{name}:{number}")
                chunk.files.append(name)
                chunk.metadata.append(metadata)
                characters += len(row.text) + len(row.id) + len(metadata or b"")
        except (SortalError, OSError) as error:
            failures[name] = str(error) if name in str(error) else f"{name}: {error}"
        else:
            row_counts[file.name] = number
    if failures and task.is_resumable:  # it stays unfinished, so a later run continues after its last part
        yield Chunk(task.number, chunk.number, failures=failures)
    elif chunk.number not in written_part_numbers:
        chunk.row_counts, chunk.failures = row_counts, failures
        yield chunk


def _read_file_rows(file: File, source: Place, read_options: ReadOptions) -> Iterator[Row]:
    remote = f"{source.path}/{file.name}".rstrip("/")
    with _on_this_machine(source, remote) as path:
        try:
            yield from read_file(path, file.name, read_options)
        except SortalError as error:
            raise SortalError(str(error).replace(str(path), remote)) from None


@contextmanager
def _on_this_machine(source: Place, path: str) -> Iterator[Path]:
    if source.is_local:
        yield Path(path)
        return
    with tempfile.TemporaryDirectory() as scratch:
        # Only its suffixes, since a key may be anything.
        source.files.get_file(
            path, str(copy := Path(scratch, "file" + "".join(Path(path).suffixes[-2:])[-40:]))
        )
        yield copy


def submit(chunk: Chunk, pipeline: Pipeline) -> list[Future[Answer]]:
    return list(map(pipeline.submit, in_batches(chunk.texts, pipeline.batch_words, len)))


def write_part(chunk: Chunk, answers: Sequence[Future[Answer]], output: Place) -> Written:
    is_last = chunk.row_counts is not None
    if chunk.failures and not is_last:
        return Written(chunk.task, False, Counter(), Counter(), chunk.failures)
    results = result_columns(answer.result() for answer in answers)
    columns = {
        "id": create_string_array(chunk.ids),
        **dict(zip(results.column_names, results.columns, strict=True)),
        "metadata": pa.array(chunk.metadata, pa.string()),
        "file": create_string_array(chunk.files),
    }
    if chunk.problems:  # such a row has no text, and so is refused as blank
        problems = create_string_array([chunk.problems.get(row) for row in range(len(chunk.texts))])
        columns["error"] = pc.coalesce(problems, columns["error"])
    metadata = {ROW_COUNTS_KEY: json.dumps(chunk.row_counts)} if is_last else {}
    table = pa.table(columns, OUTPUT_SCHEMA.with_metadata(metadata))
    Part(chunk.task, chunk.number, is_last).write_table(table, output)
    error_counts = Counter(compress(chunk.files, table["error"].is_valid().to_pylist()))
    return Written(chunk.task, is_last, Counter(chunk.files), error_counts, chunk.failures)
