"""The plan in an output directory: the version, the reading options, and the files of each task."""

import base64
import json
import zlib
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Struct

from sortal_model.errors import SortalError
from sortal_services.backfill.output import OUTPUT_SCHEMA
from sortal_services.backfill.storage import Place
from sortal_services.files.listing import InputFile

# The settings that decide what the rows are.
READING = {"text_column", "id_column", "text_field", "id_field", "encoding", "sheet", "explain"}
# Polars reads every file in a directory, so the plan is the metadata of a Parquet file with no rows.
_PLAN_FILE, _PLAN_KEY = "_backfill.parquet", b"sortal.plan"
_JSON_PLAN_FILE = "_backfill.json"  # the earlier format, migrated when the plan is saved
_MAX_PLAN_BYTES = 2**31 - 1


class File(InputFile, frozen=True):
    checksum: str = (
        ""  # of a local file's first and last bytes; on S3, the fingerprint identifies the content
    )


class Task(Struct):
    """Files that are read one after another into one sequence of parts.

    A file stays in `files` for as long as the parts may hold rows of it.
    """

    number: int
    files: list[File]
    # Reading again gives the same parts, so only the missing ones need to be written. That is not so for
    # several files, where a read error shifts all later rows, nor for the tasks of another release or version.
    is_resumable: bool = False
    is_pending: bool = False  # the rows that it replaces have not been removed yet

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)


class Plan(Struct):
    version: str
    digest: str  # the version's
    review_below: tuple[float, ...]
    options: dict[str, Any]  # the input, and all else that decides what the rows are
    tasks: list[Task] = []
    store: str | None = None  # the address of the version's model store


class PlanFile:
    def __init__(self, output: Place) -> None:
        self._output = output
        self._stored_data: bytes | None = None

    def load(self) -> Plan | None:
        """Return None if the output directory is empty or does not exist."""
        output = self._output
        names = [name for name in output.list_names() if not name.startswith(".")]
        try:
            if _PLAN_FILE in names:
                self._stored_data = output.read(_PLAN_FILE)
                return _decode_plan(self._stored_data)
            if _JSON_PLAN_FILE in names:
                return msgspec.json.decode(output.read(_JSON_PLAN_FILE), type=Plan)
        except (ValueError, LookupError, TypeError, zlib.error, msgspec.DecodeError) as error:
            raise SortalError(f"the backfill plan in {output.path} is damaged: {error}") from None
        if names or output.files.isfile(output.path):
            raise SortalError(f"{output.path} holds other files; name an empty or new output directory")
        return None

    def check_unchanged(self) -> None:
        """Raise `SortalError` if another process has saved a plan since this one was loaded or saved."""
        output = self._output
        data = output.read(_PLAN_FILE) if output.files.exists(f"{output.path}/{_PLAN_FILE}") else None
        if data != self._stored_data:
            raise SortalError(
                f"another backfill is writing to {output.path}; run this again when it has ended"
            )

    def save(self, plan: Plan) -> None:
        self.check_unchanged()
        if (data := _encode_plan(plan)) != self._stored_data:
            self._output.write(_PLAN_FILE, data)
            self._stored_data = data
        if self._output.files.exists(f"{self._output.path}/{_JSON_PLAN_FILE}"):
            self._output.delete(_JSON_PLAN_FILE)


def _encode_plan(plan: Plan) -> bytes:
    text = json.dumps(msgspec.to_builtins(plan))  # msgspec rejects a file name that is not UTF-8
    with pq.ParquetWriter(buffer := pa.BufferOutputStream(), OUTPUT_SCHEMA) as writer:
        writer.add_key_value_metadata({_PLAN_KEY: base64.b64encode(zlib.compress(text.encode()))})
    return buffer.getvalue().to_pybytes()


def _decode_plan(data: bytes) -> Plan:
    metadata = pq.ParquetFile(pa.BufferReader(data), thrift_string_size_limit=_MAX_PLAN_BYTES).metadata
    return msgspec.convert(json.loads(zlib.decompress(base64.b64decode(metadata.metadata[_PLAN_KEY]))), Plan)
