"""Erasing texts from the examples store, and finding the versions that have learnt them."""

from collections.abc import Iterable, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from sqlite3 import Connection

from sortal_model.text.labels import text_key
from sortal_model.version.manifest import DamagedVersion
from sortal_services.store.models import ModelStore
from sortal_training.examples.database import Database
from sortal_training.examples.example import is_among
from sortal_training.examples.inventory import parse_row_ids
from sortal_training.examples.membership import Membership
from sortal_training.examples.stored import deleted_keys, former_keys
from sortal_training.pretrained.sentence_cache import forget_vectors


@dataclass(frozen=True)
class ErasedTexts:
    """Kafka may still hold these texts, so whatever outputs a document must check it against them."""

    keys: Set[int] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.keys)

    def __contains__(self, text: object) -> bool:
        return bool(self.keys) and isinstance(text, str) and is_among(text, text_key(text), self.keys)


def load_erased_texts(database: Database) -> ErasedTexts:
    return ErasedTexts(database.run(deleted_keys)) if database.exists() else ErasedTexts()


@dataclass
class Erasure:
    count: int = 0  # of the copies that went
    unknown: list[str] = field(default_factory=list)
    ambiguous: dict[str, list[str]] = field(default_factory=dict)  # each name, and a better one for each text


def erase(db: Connection, names: Sequence[str], texts: Iterable[str], all_of_a_name: bool) -> Erasure:
    """Delete every copy of `texts`, and of the texts that `names` identify.

    A name is a training row's id, with or without its `file:NAME:` prefix, or a correction's id, source or record.
    """
    found: dict[str, list[tuple[int | None, int | None, str | None, bool]]] = {name: [] for name in names}
    for stored_id, key in db.execute("SELECT id, key FROM file_examples"):
        for name in found.keys() & {stored_id, *parse_row_ids(stored_id)}:
            found[name].append((key, None, None if name == stored_id else stored_id, False))
    query = "SELECT id, source, record, key, number, state = 'deleted' FROM corrections"
    for id, source, record, key, number, is_gone in db.execute(query):
        for name in found.keys() & {id, source, source and source.partition("@")[0], record}:
            found[name].append((key, number, record, is_gone))

    outcome, keys, numbers, today = Erasure(), set(map(text_key, texts)), [], former_keys(db)
    if keys:  # a user may give only the body of a text that is stored with its title
        query = "SELECT text, key FROM file_examples UNION ALL SELECT text, key FROM corrections WHERE text NOT NULL"
        keys |= {key for text, key in db.execute(query) if is_among(text, key, keys)}
    for name, rows in found.items():
        own = {
            today.get(key, key): record for key, _, record, is_gone in rows if key is not None and not is_gone
        }
        if not rows:
            outcome.unknown.append(name)
        elif len(own) > 1 and not all_of_a_name:
            outcome.ambiguous[name] = list(dict.fromkeys(filter(None, own.values())))
        else:
            keys.update(own)
            numbers += [[number] for key, number, _, is_gone in rows if key is None and not is_gone]
    db.executemany("INSERT OR IGNORE INTO deleted VALUES (?)", ([key] for key in keys))
    outcome.count = db.executemany(f"{_BLANK} number = ?", numbers).rowcount + sweep(db)
    return outcome


_BLANK = (
    "UPDATE corrections SET state = 'deleted', note = NULL, text = NULL, label = NULL, labels = NULL "
    "WHERE state != 'deleted' AND"
)


def sweep(db: Connection) -> int:
    """Removes whatever has an erased text, under today's key or a former one. Returns how many rows."""
    if deleted := deleted_keys(db):
        twins = (pair for pair in former_keys(db).items() if not deleted.isdisjoint(pair))
        db.executemany("INSERT OR IGNORE INTO deleted VALUES (?)", [[key] for pair in twins for key in pair])
        forget_vectors(deleted_keys(db))
    rows = db.execute("DELETE FROM file_examples WHERE key IN deleted").rowcount
    return rows + db.execute(f"{_BLANK} key IN deleted").rowcount


def versions_with_erased(db: Connection, store: ModelStore) -> list[str]:
    """Those that were fitted on an erased text, or from the weights of one that was. Oldest first."""
    sweep(db)
    deleted, found = deleted_keys(db), []
    for name, manifest in store.manifests().items() if deleted else ():
        with suppress(DamagedVersion):  # which cannot serve
            has_its_weights = manifest.lineage.warm_start and manifest.lineage.parent in found
            if has_its_weights or not deleted.isdisjoint(Membership.of(store, name).keys):
                found.append(name)
    return found
