"""Sentence vectors of stored examples, kept on this machine so that retraining need not compute them again.

A vector gives away much of its text, so the file is private, and an erased text's vectors go with it.
"""

import hashlib
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress

import numpy as np
import structlog
from platformdirs import user_cache_path

from sortal_model.arrays import Floats
from sortal_training.examples.example import Example

log = structlog.get_logger()

_MOST_VECTORS = 250_000  # about 250 MB of the default encoder's; the oldest go first


@contextmanager
def _opened(create: bool) -> Iterator[sqlite3.Connection]:
    path = user_cache_path("sortal") / "sentences.sqlite"
    if create:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", timeout=60, uri=True)) as db, db:
        db.execute("PRAGMA secure_delete = ON")
        db.execute("CREATE TABLE IF NOT EXISTS vectors (name BLOB UNIQUE, key INTEGER, vector BLOB)")
        yield db


def cached_vectors(
    encoder: str, examples: Sequence[Example], compute: Callable[[Sequence[str]], Floats]
) -> Floats:
    """`encoder` tells its vectors from any other's. They are rounded alike whether they were kept or not."""
    names = [
        hashlib.sha256(f"{encoder} {each.text}".encode("utf-8", "replace")).digest()[:16] for each in examples
    ]
    found: dict[bytes, bytes] = {}
    with suppress(OSError, sqlite3.Error), _opened(create=False) as db:
        for name in names:
            found.update(db.execute("SELECT name, vector FROM vectors WHERE name = ?", [name]))
    if missing := {name: each for name, each in zip(names, examples, strict=True) if name not in found}:
        made = compute([each.text for each in missing.values()]).astype(np.float16)
        found.update(zip(missing, map(bytes, made), strict=True))
        try:
            with _opened(create=True) as db:
                rows = ((name, each.key, found[name]) for name, each in missing.items())
                db.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)", rows)
                db.execute(
                    "DELETE FROM vectors WHERE rowid <= (SELECT max(rowid) FROM vectors) - ?", [_MOST_VECTORS]
                )
        except (OSError, sqlite3.Error) as error:
            log.warning("cannot keep sentence vectors for the next training", cause=str(error))
    return (
        np.frombuffer(b"".join(map(found.__getitem__, names)), np.float16)
        .reshape(len(names), -1)
        .astype(np.float32)
    )


def forget_vectors(keys: Iterable[int]) -> None:
    with suppress(OSError, sqlite3.Error), _opened(create=False) as db:
        db.execute("CREATE TEMP TABLE erased (key INTEGER PRIMARY KEY)")
        db.executemany("INSERT INTO erased VALUES (?)", ([key] for key in keys))
        db.execute("DELETE FROM vectors WHERE key IN erased")
