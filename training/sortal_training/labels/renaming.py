"""Renamed, merged and retired labels. Stored examples keep their first names, and are read through these changes."""

import time
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from sqlite3 import Connection
from typing import NamedTuple

from sortal_model.text.labels import joined, normalised
from sortal_model.version.manifest import Manifest
from sortal_training.examples.example import Example

Renaming = Callable[[str], str | None]  # None: it is retired


class Change(NamedTuple):
    old: str | None  # None: the new name, which was retired or in doubt, is a label of its own
    new: str | None  # None: the old one is retired
    at: int  # milliseconds


@dataclass(frozen=True)
class Relabelling:
    changes: Sequence[Change] = ()  # oldest first

    @staticmethod
    def read(db: Connection) -> Relabelling:
        return Relabelling(
            [Change(*row) for row in db.execute("SELECT old, new, at FROM label_changes ORDER BY rowid")]
        )

    def since(self, count: int) -> Renaming:
        """For names that the first `count` changes have already been applied to."""

        @cache
        def today(name: str) -> str | None:
            is_retired = False
            for old, new, _ in self.changes[count:]:
                if is_retired:  # only reopening affects it: another label may have taken its name meanwhile
                    is_retired = not (old is None and new and normalised(new) == normalised(name))
                elif old is not None and normalised(old) == normalised(name):
                    name, is_retired = new or name, new is None
            return None if is_retired else name

        return today

    def is_retired(self, name: str) -> bool:
        """Whether `name` itself is retired, as opposed to being a former name of a retired label."""
        for old, new, _ in reversed(self.changes):
            if not (old and new) and normalised(old or new or "") == normalised(name):
                return new is None
        return False

    def of_version(self, manifest: Manifest) -> Renaming:
        return self.since(manifest.lineage.label_changes)

    def as_written(self, at: int | None = None) -> Renaming:
        """For names that somebody wrote at that time, or now. They may have been out of date even then."""
        count = (
            len(self.changes) if at is None else bisect_right(self.changes, at, key=lambda change: change.at)
        )

        def today(name: str) -> str | None:
            key = normalised(name)
            for index in reversed(range(count)):
                old, new, _ = self.changes[index]
                if new is not None and normalised(new) == key:
                    break
                if old is not None and normalised(old) == key:
                    return self.since(index)(name)
            return self.since(count)(name)

        return cache(today)


def record(db: Connection, changes: Iterable[tuple[str | None, str | None]]) -> None:
    [latest] = db.execute("SELECT ifnull(max(at), 0) FROM label_changes").fetchone()
    at = max(latest, round(time.time() * 1000))
    db.executemany("INSERT INTO label_changes VALUES (?, ?, ?)", ((*change, at) for change in changes))


def renamed(examples: Iterable[Example], today: Renaming, multi_label: bool) -> list[Example]:
    """An example whose only possible label is retired goes too."""
    answers = ((each, joined(filter(None, map(today, each.labels)))) for each in examples)
    return [
        each if answer == each.label else replace(each, label=answer)
        for each, answer in answers
        if answer or multi_label
    ]
