"""Corrections that look wrong, or are behind a rollback or repeated refusals, must neither return nor block others."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from sqlite3 import Connection

from sortal_model.errors import SortalError
from sortal_services.store.models import ModelStore
from sortal_services.store.version import number_of
from sortal_training.examples.database import fact, set_fact
from sortal_training.examples.membership import Membership

REFUSALS_ALLOWED = 2
_RELEASED = "released"


def count_refusal(db: Connection, suspects: Iterable[int], version: str) -> int:
    """Returns how many corrections are set aside by it."""
    db.executemany("UPDATE corrections SET refusals = refusals + 1 WHERE number = ?", ([n] for n in suspects))
    rows = db.execute(
        "SELECT number FROM corrections WHERE state = 'active' AND refusals >= ?", [REFUSALS_ALLOWED]
    )
    return set_aside(db, {number: f"refused again in {version}" for (number,) in rows})


def set_aside(db: Connection, notes: Mapping[int, str]) -> int:
    """`notes` has each one's number, and why. Returns how many were in use."""
    return db.executemany(
        "UPDATE corrections SET state = 'set-aside', note = ? WHERE number = ? AND state = 'active'",
        ([note, number] for number, note in notes.items()),
    ).rowcount


def released(db: Connection) -> set[int]:
    """A person has vouched for these."""
    return {
        n
        for (n,) in db.execute(
            "SELECT number FROM corrections WHERE state = 'active' AND note = ?", [_RELEASED]
        )
    }


def follow_promotions(db: Connection, store: ModelStore) -> int:
    """Catch up with the pointer, which may have moved without the examples store. Returns how many were set aside."""
    history, count = store.pointer().history, 0
    done = fact(db, "promotions followed") or ""
    stamps = [step.at.isoformat() for step in history]
    for index in range(stamps.index(done) + 1 if done in stamps else 0, len(history)):
        new, old = history[index].version, history[max(0, index - 1)].version
        with suppress(SortalError):  # a version that is pruned or damaged has nothing to say
            _reinstate(db, Membership.of(store, new).corrections)
            undone = left_behind(db, store, old, new, history[index].by == "rollback")
            count += set_aside(db, dict.fromkeys(undone, f"{old} was rolled back"))
        set_fact(db, "promotions followed", stamps[index])
    return count


def left_behind(db: Connection, store: ModelStore, old: str, new: str, is_rollback: bool) -> set[int]:
    """The corrections that a change of champion from `old` to `new` sets aside."""
    if not is_rollback and number_of(new) >= number_of(old):
        return set()
    active = {number for (number,) in db.execute("SELECT number FROM corrections WHERE state = 'active'")}
    return active.intersection(Membership.of(store, old).corrections) - Membership.of(store, new).corrections


def release(db: Connection, ids: Sequence[str] | None, version: str | None) -> int:
    """Those with these ids, or those that this version's refusal or rollback set aside, or else all."""
    rows = db.execute("SELECT number, id, note FROM corrections WHERE state = 'set-aside'").fetchall()
    named = set(ids or ())
    chosen = [
        n for n, id, note in rows if (not named or id in named) and (not version or version in note.split())
    ]
    return release_numbers(db, chosen)


def release_numbers(db: Connection, numbers: Iterable[int]) -> int:
    chosen = set(numbers_set_aside(db)).intersection(numbers)
    _reinstate(db, chosen, _RELEASED)
    if chosen:
        set_fact(db, "last refused", "")  # so that the next run tries them again
    return len(chosen)


def numbers_set_aside(db: Connection) -> list[int]:
    return [number for (number,) in db.execute("SELECT number FROM corrections WHERE state = 'set-aside'")]


def _reinstate(db: Connection, numbers: Iterable[int], note: str | None = None) -> None:
    db.executemany(
        "UPDATE corrections SET state = 'active', note = ?, refusals = 0 "
        "WHERE number = ? AND (state = 'set-aside' OR state = 'active' AND refusals > 0)",
        ([note, number] for number in numbers),
    )
