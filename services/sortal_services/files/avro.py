"""Avro object container files, as Kafka Connect writes them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import fastavro

from sortal_model.errors import SortalError
from sortal_services.files.columns import ReadOptions
from sortal_services.files.records import read_records, select_record_columns
from sortal_services.files.rows import Row
from sortal_services.files.unpacking import check_swelling


def read_avro(path: Path, options: ReadOptions) -> Iterator[Row]:
    try:
        with path.open("rb") as file:
            blocks = fastavro.block_reader(file)
            schema: Any = blocks.writer_schema
            # Kafka Connect wraps a nullable value in a union.
            branches = schema if isinstance(schema, list) else [schema]
            fields = [
                field for branch in branches if isinstance(branch, dict) for field in branch.get("fields", ())
            ]
            if not fields:
                raise SortalError("its Avro values are not records; write records with a field for the text")
            columns, names = select_record_columns(
                list(dict.fromkeys(field["name"] for field in fields)), options
            )
            records = ({name: record.get(name) for name in names} for record in _read_blocks(blocks, path))
            yield from read_records(records, columns, options)
    except SortalError:
        raise
    except Exception as error:  # each codec and each kind of damage raises its own
        raise SortalError(f"it is not a sound Avro file ({type(error).__name__})") from None


def _read_blocks(blocks: Any, path: Path) -> Iterator[dict[str, object]]:
    """Yield the records of `blocks`, without tombstones."""
    file_size, decompressed_size = path.stat().st_size, 0
    for block in blocks:
        decompressed_size += max(block.bytes_.getbuffer().nbytes, block.num_records)
        check_swelling(str(path), file_size, decompressed_size)
        yield from filter(None, block)
