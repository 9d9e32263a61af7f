"""Adding and reading stored examples. Each function works inside a transaction."""

import hashlib
import time
from collections.abc import Iterator, Sequence, Set
from itertools import starmap
from sqlite3 import Connection
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from sortal_model.text.labels import parted, text_key
from sortal_services.messages.types import AT_RANDOM
from sortal_training.examples.example import Example, is_among

# A training run adds its collection a moment before its version.
_SECONDS_BEFORE_ORPHANED = 3600


def collection_name(examples: Sequence[Example]) -> str:
    digest = hashlib.sha256()
    for example in examples:
        digest.update(repr((example.text, example.label, example.id)).encode())
    return digest.hexdigest()[:32]


def add_collection(db: Connection, name: str, examples: Sequence[Example]) -> None:
    is_new = not has_collection(db, name)
    db.execute("INSERT OR REPLACE INTO collections VALUES (?, ?)", [name, time.time()])
    if is_new:
        deleted = deleted_keys(db)
        rows = (
            (name, each.key, each.text, each.label, each.id)
            for each in examples
            if not is_among(each.text, each.key, deleted)
        )
        db.executemany("INSERT INTO file_examples VALUES (?, ?, ?, ?, ?)", rows)


def has_collection(db: Connection, name: str) -> bool:
    return db.execute("SELECT 1 FROM collections WHERE name = ?", [name]).fetchone() is not None


def drop_collections(db: Connection, but: Set[str]) -> None:
    old = db.execute("SELECT name FROM collections WHERE added < ?", [time.time() - _SECONDS_BEFORE_ORPHANED])
    orphans = [row for row in old if row[0] not in but]
    db.executemany("DELETE FROM file_examples WHERE collection = ?", orphans)
    db.executemany("DELETE FROM collections WHERE name = ?", orphans)


def file_examples(db: Connection, collection: str) -> list[Example]:
    query = "SELECT key, text, label, id FROM file_examples WHERE collection = ? ORDER BY rowid"
    return [_example(*row) for row in db.execute(query, [collection])]


def active_corrections(db: Connection, multi_label: bool) -> list[tuple[int, Example]]:
    """Oldest first, each with its time. Either field serves if the other is missing."""
    answer = "ifnull(labels, label)" if multi_label else "ifnull(label, labels)"
    columns = f"at, key, text, {answer}, ifnull(id, ''), number, review IS '{AT_RANDOM}', source"
    query = f"SELECT {columns} FROM corrections WHERE state = 'active' ORDER BY at, number"
    return [(at, _example(*row)) for at, *row in db.execute(query)]


def _example(key: int, text: str, *rest: Any) -> Example:
    return Example(key if text.isascii() else text_key(text), text, *rest)


def former_keys(db: Connection) -> dict[int, int]:
    """Today's key for each text that was stored with another. Before 0.5 a key took in invisible characters."""
    rows = (
        row
        for table in ("file_examples", "corrections")
        for row in db.execute(
            f"SELECT key, text FROM {table} WHERE length(text) < length(CAST(text AS BLOB))"
        )
    )
    return {key: today for key, text in rows if (today := text_key(text)) != key}


def deleted_keys(db: Connection) -> set[int]:
    return {key for (key,) in db.execute("SELECT key FROM deleted")}


class Entry(Struct):
    """A correction, as the history keeps it."""

    number: int
    state: str
    id: str | None
    label: str | None
    text: str | None
    source: str | None
    note: str | None
    record: str
    labels: list[str] | None


def history(db: Connection, state: str | None = None, most: int = -1) -> Iterator[Entry]:
    query = f"SELECT {', '.join(Entry.__struct_fields__)} FROM corrections WHERE state = ifnull(?, state)"
    rows = db.execute(f"{query} ORDER BY at, number LIMIT ?", [state, most])
    return (
        replace(each, labels=parted(each.labels)) if isinstance(each.labels, str) else each
        for each in starmap(Entry, rows)
    )


def losses(db: Connection) -> list[str]:
    return [
        f"{topic}, partition {partition}: {note}"
        for topic, partition, note in db.execute("SELECT * FROM losses")
    ]
