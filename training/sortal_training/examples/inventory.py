"""Every text in the examples store, whichever version uses it, and the ids by which users know them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from sqlite3 import Connection

from msgspec import Struct

from sortal_model.text.labels import parted
from sortal_services.store.models import ModelStore
from sortal_training.examples.stored import history

_FILE_ID_PREFIX = "file:"
_FILE_NAME = re.compile(r"[^/]*\.[A-Za-z]\w*(?=:)")  # greedy: up to the last extension before a colon


class StoredText(Struct, omit_defaults=True):
    id: str | None
    text: str
    labels: list[str]  # as stored, before any rename
    origin: str  # file or correction
    versions: list[str] | None = None  # of a file's row: those whose training files contain it
    record: str | None = None  # of a correction


def list_stored_texts(db: Connection, store: ModelStore) -> Iterator[StoredText]:
    """Yield each distinct row of any training file, and then each correction that has a text."""
    collections_by_row = defaultdict[tuple[str, str, str], set[str]](set)
    query = "SELECT id, text, label, collection FROM file_examples ORDER BY rowid"
    for stored_id, text, label, collection in db.execute(query):
        collections_by_row[stored_id, text, label].add(collection)
    lineages = {name: manifest.lineage for name, manifest in store.manifests().items()}
    for (stored_id, text, label), collections in collections_by_row.items():
        versions = [name for name, lineage in lineages.items() if collections & {*lineage.collections}]
        yield StoredText(stored_id, text, parted(label), "file", versions)
    for entry in history(db):
        if entry.text is not None:
            labels = parted(entry.label or "") if entry.labels is None else entry.labels
            yield StoredText(entry.id, entry.text, labels, "correction", record=entry.record)


def parse_row_ids(stored_id: str) -> list[str]:
    """Return the possible values of ID in `file:NAME:ID`, where both NAME and ID may contain colons.

    NAME contains no slash. It ends no later than the last file extension, and a directory's may end at any colon.
    A (text, label) pair has no NAME, and its ID is only its position, which must not match a document's id.
    """
    if not stored_id.startswith(_FILE_ID_PREFIX) or stored_id.startswith(f"{_FILE_ID_PREFIX}:"):
        return []
    name_and_id = stored_id.removeprefix(_FILE_ID_PREFIX)
    file_name = _FILE_NAME.match(name_and_id)
    search_range = name_and_id[: file_name.end() + 1] if file_name else name_and_id.partition("/")[0]
    return [name_and_id[index + 1 :] for index, character in enumerate(search_range) if character == ":"]
