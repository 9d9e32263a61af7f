"""Hands documents out, so that no two reviewers have the same."""

import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sortal_dashboard.review.queue import Item

LEASE_SECONDS = 30
_LARGEST_HAND = 8  # enough that a fast typist never waits for a slow network
_SECONDS_AT_WORK = 5


class _Lease(NamedTuple):
    keys: set[str]
    renewed: float
    queue: str | None  # that it draws from


class Hand(NamedTuple):
    items: list[Item]  # to add to it
    taken: list[str]  # what it held that another seat has now
    most: int  # its share. It gives back any more that it has not shown
    with_others: int  # of the queue


class Leases:
    """A seat is one browser tab. A document stays its own until it stops naming it, or is silent for too long."""

    def __init__(self) -> None:
        self._by_seat: dict[str, _Lease] = {}

    def __len__(self) -> int:
        return sum(len(each.keys) for each in self._by_seat.values())

    def deal(
        self,
        seat: str,
        holding: Collection[str],
        saving: Collection[str],
        queue: str | None,
        items: Sequence[Item],
    ) -> Hand:
        now = time.monotonic()
        self._by_seat = {
            name: own
            for name, own in self._by_seat.items()
            if name != seat and now - own.renewed < LEASE_SECONDS
        }
        theirs = {key for own in self._by_seat.values() for key in own.keys}
        seats = 1 + sum(
            own.queue == queue and now - own.renewed < _SECONDS_AT_WORK for own in self._by_seat.values()
        )
        most, kept = min(_LARGEST_HAND, max(1, -(-len(items) // seats))), set(holding) - theirs
        free = [each for each in items if each.key not in theirs]
        new = [each for each in free if each.key not in kept and each.key not in saving][
            : max(0, most - len(kept))
        ]
        self._by_seat[seat] = _Lease({*kept, *saving, *(each.key for each in new)}, now, queue)
        return Hand(new, [key for key in holding if key in theirs], most, len(items) - len(free))
