"""Which version is the shadow, and what workers have seen of it. It holds no text."""

from collections import Counter
from datetime import UTC, datetime

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from sortal_model.version.reports import MOST_ASKED, Disagreement, Move
from sortal_services.store.storage import Storage, decoded, update

USUAL_SHARE = 0.1
_FILE = "shadow.json"
_MOST_MOVES = 200  # many more than are shown, so that one which grows common is seldom lost on its way


class Side(Struct, frozen=True):
    """One version's part in the documents that both have labelled."""

    needs_review: int = 0
    cpu_seconds: float = 0

    def __add__(self, other: Side) -> Side:
        return Side(self.needs_review + other.needs_review, self.cpu_seconds + other.cpu_seconds)


class Figures(Struct, frozen=True):
    documents: int = 0  # that both have labelled
    changed: int = 0
    skipped: int = 0  # the shadow was behind
    failed: int = 0
    champion: Side = Side()
    shadow: Side = Side()
    moves: list[Move] = []  # commonest first
    disagreements: list[Disagreement] = []  # the first

    def __add__(self, later: Figures) -> Figures:
        moves = Counter[tuple[str, str]]()
        for each in (*self.moves, *later.moves):
            moves[each.old, each.new] += each.count
        summed = ("documents", "changed", "skipped", "failed", "champion", "shadow")
        return Figures(
            **{name: getattr(self, name) + getattr(later, name) for name in summed},
            moves=[Move(*pair, count) for pair, count in moves.most_common(_MOST_MOVES)],
            disagreements=topped_up(self.disagreements, later.disagreements),
        )


class Trial(Struct, frozen=True):
    version: str
    share: float  # of the documents
    since: datetime
    against: str = ""  # the champion that the figures compare it with
    figures: Figures = Figures()


def topped_up(asked: list[Disagreement], more: list[Disagreement]) -> list[Disagreement]:
    """With each text once."""
    distinct: dict[int, Disagreement] = {}
    for each in (*asked, *more):
        distinct.setdefault(each.key, each)
    return list(distinct.values())[:MOST_ASKED]


def read_trial(storage: Storage) -> Trial | None:
    return decoded(storage.read(_FILE), Trial)


def begin_trial(storage: Storage, version: str, share: float = USUAL_SHARE) -> None:
    update(storage, _FILE, lambda _: msgspec.json.encode(Trial(version, share, datetime.now(UTC))))


def end_trial(storage: Storage, version: str) -> None:
    """If that is the shadow."""
    update(
        storage,
        _FILE,
        lambda seen: b"null" if (own := decoded(seen, Trial)) and own.version == version else None,
    )


def add_figures(storage: Storage, seen: Trial) -> None:
    """`seen` has one worker's latest. They begin again under another champion."""

    def added(stored: bytes | None) -> bytes | None:
        if not (trial := decoded(stored, Trial)) or (trial.version, trial.since) != (
            seen.version,
            seen.since,
        ):
            return None
        earlier = trial.figures if trial.against == seen.against else Figures()
        return msgspec.json.encode(replace(seen, figures=earlier + seen.figures))

    update(storage, _FILE, added)
