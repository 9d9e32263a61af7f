"""The examples store: one SQLite file beside the versions."""

import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress

from sortal_model.errors import SortalError
from sortal_services.settings import Settings
from sortal_services.store.models import ModelStore
from sortal_services.store.storage import Conflict

FILE = "examples.sqlite"
_ATTEMPTS = 10

# Entry i takes a store from format i to format i + 1. A released entry never changes.
_MIGRATIONS = [
    """
    CREATE TABLE collections (name TEXT PRIMARY KEY, added REAL NOT NULL);
    CREATE TABLE file_examples (
        collection TEXT NOT NULL, key INTEGER NOT NULL, text TEXT NOT NULL, label TEXT NOT NULL, id TEXT NOT NULL
    );
    CREATE INDEX file_examples_by_collection ON file_examples (collection);
    CREATE TABLE corrections (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        record TEXT NOT NULL,  -- topic:partition:offset of the correction itself
        at INTEGER NOT NULL,  -- milliseconds, never falling within a partition
        state TEXT NOT NULL,  -- active, set-aside, unjoined, ambiguous, invalid or deleted
        note TEXT, id TEXT, label TEXT, key INTEGER, text TEXT, source TEXT,
        refusals INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX corrections_by_id ON corrections (id);
    CREATE TABLE positions (
        topic TEXT NOT NULL, partition INTEGER NOT NULL, next INTEGER NOT NULL,
        last_offset INTEGER NOT NULL, last_timestamp INTEGER NOT NULL, at INTEGER NOT NULL,
        PRIMARY KEY (topic, partition)
    );
    CREATE TABLE losses (topic TEXT NOT NULL, partition INTEGER NOT NULL, note TEXT NOT NULL);
    CREATE TABLE deleted (key INTEGER PRIMARY KEY);
    CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL)
    """,
    """
    CREATE TABLE label_changes (old TEXT, new TEXT, at INTEGER NOT NULL);
    ALTER TABLE corrections ADD COLUMN labels TEXT;  -- with character 31 between them
    ALTER TABLE corrections ADD COLUMN review TEXT;
    UPDATE corrections SET label = replace(label, char(31), ' ') WHERE instr(label, char(31))
    """,
]
FORMAT = len(_MIGRATIONS)


class Database:
    def __init__(self, store: ModelStore) -> None:
        self.store = store

    def exists(self) -> bool:
        """A first training run that fails can leave the file without a champion."""
        return self.store.champion() is not None or self.store.storage.read(FILE) is not None

    def run[Value](self, work: Callable[[sqlite3.Connection], Value]) -> Value:
        """As one transaction. On S3, `work` is run again if somebody else wrote meanwhile."""
        for _ in range(_ATTEMPTS):
            with suppress(Conflict):
                return self._attempt(work)
        raise SortalError(f"others keep changing {FILE} in {self.store.location}; try again")

    def _attempt[Value](self, work: Callable[[sqlite3.Connection], Value]) -> Value:
        try:
            with (
                self.store.storage.database(FILE) as path,
                closing(sqlite3.connect(path, timeout=300, isolation_level=None)) as db,
            ):
                db.execute("PRAGMA secure_delete = ON")  # a deleted text must not linger in a free page
                db.execute("BEGIN IMMEDIATE")
                self._migrate(db)
                value = work(db)
                db.execute("COMMIT")
                return value
        except sqlite3.DatabaseError as error:
            raise SortalError(f"{FILE} in {self.store.location}: {error}") from error

    def _migrate(self, db: sqlite3.Connection) -> None:
        [found] = db.execute("PRAGMA user_version").fetchone()
        if found > FORMAT:
            raise SortalError(
                f"{FILE} has format {found} and this sortal reads up to {FORMAT}; upgrade sortal"
            )
        for format_reached, script in enumerate(_MIGRATIONS[found:], found + 1):
            for statement in script.split(";"):  # executescript would end the transaction
                db.execute(statement)
            db.execute(f"PRAGMA user_version = {format_reached}")


def open_database(settings: Settings) -> Database:
    """For work that needs no champion."""
    if not (database := Database(ModelStore(settings))).exists():
        raise database.store.no_model()
    return database


def open_examples(settings: Settings) -> tuple[Database, str]:
    """With the champion's name."""
    store = ModelStore(settings)
    if (champion := store.champion()) is None:
        raise store.no_model()
    return Database(store), champion


def fact(db: sqlite3.Connection, name: str) -> str | None:
    row = db.execute("SELECT value FROM facts WHERE name = ?", [name]).fetchone()
    return row[0] if row else None


def set_fact(db: sqlite3.Connection, name: str, value: str) -> None:
    if fact(db, name) != value:
        db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", [name, value])
