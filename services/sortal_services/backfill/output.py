"""The names and the schema of the Parquet parts in an output directory."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from sortal_services.backfill.storage import Place
from sortal_services.serving.arrow import RESULT_SCHEMA

OUTPUT_SCHEMA = pa.schema(
    [("id", pa.string()), *RESULT_SCHEMA, ("metadata", pa.string()), ("file", pa.string())]
)
# In the metadata of a task's last part: a JSON object with the row count of each file that was read to its end.
ROW_COUNTS_KEY = b"sortal.row_counts"
_PART_NAME = re.compile(r"part-(\d+)-(\d+)(-last)?\.parquet")


class Part(NamedTuple):
    task_number: int
    number: int
    is_last: bool

    @property
    def name(self) -> str:
        return f"part-{self.task_number:06}-{self.number:06}{'-last' * self.is_last}.parquet"

    def read_table(self, output: Place) -> Any:
        return pq.ParquetFile(pa.BufferReader(output.read(self.name))).read()

    def write_table(self, table: Any, output: Place) -> None:
        pq.write_table(table, buffer := pa.BufferOutputStream(), compression="zstd")
        output.write(self.name, buffer.getvalue().to_pybytes())


def list_parts(output: Place) -> defaultdict[int, list[Part]]:
    """Return the existing parts by task number, in order."""
    matches = filter(None, map(_PART_NAME.fullmatch, output.list_names()))
    parts_by_task = defaultdict[int, list[Part]](list)
    for part in sorted(Part(int(match[1]), int(match[2]), bool(match[3])) for match in matches):
        parts_by_task[part.task_number].append(part)
    return parts_by_task


def is_complete(parts: Sequence[Part]) -> bool:
    """Whether these are all of a task's parts."""
    return bool(parts) and parts[-1].is_last and parts[-1].number == len(parts) - 1


def create_string_array(values: Sequence[str | None]) -> Any:
    try:
        return pa.array(values, pa.string())
    except UnicodeEncodeError:  # a file's name may be any bytes
        return pa.array(
            [value and value.encode("utf-8", "backslashreplace") for value in values], pa.string()
        )
