"""The commit rule: an offset is committed only when the broker has accepted what came of every record before it.

The ledger trusts nothing between the fetch and the agent. If a slice goes missing on the way,
commits stop in front of it, and its records are read again by the partition's next owner.
"""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import islice

from aiokafka import TopicPartition

from sortal_services.messages.types import Record


class State(Enum):
    FETCHED = auto()
    TAKEN = auto()
    DELIVERED = auto()
    GIVEN_UP = auto()  # left uncommitted, for whoever reads the partition next


@dataclass(eq=False, slots=True)
class Slice:
    """Consecutive records of one partition."""

    partition: TopicPartition
    records: Sequence[Record]
    words: int
    end: int  # the offset to commit once it is delivered
    state: State = State.FETCHED


class Ledger:
    def __init__(self) -> None:
        self._open: defaultdict[TopicPartition, deque[Slice]] = defaultdict(deque)
        self._uncommitted: dict[TopicPartition, int] = {}

    def add(self, fetched: Slice) -> None:
        self._open[fetched.partition].append(fetched)

    def take(self, fetched: Slice) -> bool:
        """False if the slice was given up on its way."""
        if fetched.state is State.FETCHED:
            fetched.state = State.TAKEN
        return fetched.state is State.TAKEN

    def comes_next(self, slices: Sequence[Slice]) -> bool:
        """Whether these, of one partition, follow on from all that is delivered, with nothing missing."""
        return list(islice(self._open[slices[0].partition], len(slices))) == list(slices)

    def deliver(self, taken: Slice) -> None:
        if taken.state is not State.TAKEN:
            return
        taken.state = State.DELIVERED
        waiting = self._open[taken.partition]
        while waiting and waiting[0].state is State.DELIVERED:
            self._uncommitted[taken.partition] = waiting.popleft().end

    def pass_over(self, partition: TopicPartition, end: int) -> None:
        """Up to `end`, the partition has nothing more but transaction markers, aborted records and gaps."""
        if waiting := self._open[partition]:
            waiting[-1].end = end
        else:
            self._uncommitted[partition] = end

    def uncommitted(self) -> dict[TopicPartition, int]:
        return dict(self._uncommitted)

    def mark_committed(self, offsets: Mapping[TopicPartition, int]) -> None:
        for partition, offset in offsets.items():
            if self._uncommitted.get(partition) == offset:
                del self._uncommitted[partition]

    def words(self) -> int:
        """In all that is fetched and not yet let go."""
        return sum(each.words for each in self._slices())

    def in_flight(self) -> int:
        """How many records are taken and not delivered."""
        return sum(len(each.records) for each in self._slices() if each.state is State.TAKEN)

    def stop_taking(self) -> None:
        for each in self._slices():
            if each.state is State.FETCHED:
                each.state = State.GIVEN_UP

    def reset(self) -> None:
        """The partitions are no longer ours."""
        for each in self._slices():
            each.state = State.GIVEN_UP
        self._open.clear()
        self._uncommitted.clear()

    def _slices(self) -> list[Slice]:
        return [each for waiting in self._open.values() for each in waiting]
