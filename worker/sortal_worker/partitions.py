"""The worker's partitions: where each begins, what Kafka dropped unread, and how far behind it is.

A position changes in one way only. Whatever puts one in doubt ends the assignment, so that work in flight is
finished and committed; the next assignment then goes on from the commits, each of which names its topic's id.
All of this runs on the consumer's thread.
"""

import asyncio
import time
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter
from typing import Any, NamedTuple

import structlog
from aiokafka import TopicPartition
from aiokafka.errors import KafkaError, NoOffsetForPartitionError, OffsetOutOfRangeError

from sortal_model.errors import SortalError
from sortal_services.kafka.commit_metadata import CHAMPION, CommitMetadata
from sortal_services.kafka.consumer import Consumer, Fetched, Topic, partitions_of
from sortal_services.kafka.positions import Position, Resumption, is_made_again, resume
from sortal_worker.status import Status

log = structlog.get_logger()

_SECONDS_BETWEEN_CHECKS, _SECONDS_FOR_A_CHECK = 0.5, 1


class Bounds(NamedTuple):
    start: str | datetime  # for a group that has no commit
    ends: Mapping[TopicPartition, int] | None  # where reading stops


class VersionMismatch(SortalError):
    """The group's offsets were committed for another version, so continuing would mix two in its results."""


@dataclass(frozen=True, eq=False)
class _Begun:
    assignment: object


class Partitions:
    def __init__(
        self, consumer: Consumer, names: Sequence[str], status: Status, bounds: Bounds, version: str
    ) -> None:
        """`version` is as in `CommitMetadata`."""
        self._version = version
        self._consumer, self._names, self._status = consumer, names, status
        self._start, self._ends = bounds
        self._begun: _Begun | None = None
        self._topics: dict[str, Topic] = {}  # as they were when the assignment began
        self._last_ids: dict[str, str] = {}  # also of those that are gone
        self._out_of_range: set[TopicPartition] = set()
        self._reported: dict[TopicPartition, tuple[Position | None, Position]] = {}
        self._check: asyncio.Task[dict[str, Topic] | None] | None = None
        self._checked_at = 0.0

    @property
    def assignment(self) -> object | None:
        """The current one, once it has begun. It is another object each time that it begins."""
        begun = self._begun
        return begun if begun and begun.assignment is self._consumer.current_assignment else None

    @property
    def waiting(self) -> Any:
        """aiokafka's assignment, if it has yet to begin."""
        return None if self.assignment else self._consumer.current_assignment

    def begin_again(self) -> None:
        """From the commits, with no rebalance. Any thread may call this."""
        self._begun = None

    def position(self, partition: TopicPartition, offset: int) -> Position:
        return self._add_version(Position(offset, self._last_ids[partition.topic]))

    async def begin(self, assignment: object) -> int | None:
        """Returns the backlog, or None if the assignment has ended meanwhile."""
        consumer = self._consumer
        topics = await consumer.describe(self._names)
        every = partitions_of(topics)
        commits, unversioned = await self._read_commits(every)
        if self._start == "latest" and not commits:
            # All at once, so that no other worker takes the group for an old one and its own partitions for new.
            ends = await consumer.end_offsets(every)
            commits = {each: Position(ends[each], topics[each.topic].id) for each in every}
            await self._commit_positions(commits)
        self._start = "earliest" if self._start == "latest" else self._start
        held = await consumer.held(consumer.assignment() & set(every))
        starts, committed_topics = {}, {each.topic for each in commits}
        # A time is the same for every worker, so each sees to its own partitions.
        new = held.keys() - commits.keys() if isinstance(self._start, datetime) else ()
        chosen = await consumer.offsets_at(new, self._start) if new else {}
        for each, offsets in held.items():
            topic_id = topics[each.topic].id
            resumed = (
                Resumption(chosen[each])
                if each in chosen
                else self._resumed(each, commits.get(each), each.topic in committed_topics, offsets, topic_id)
            )
            starts[each] = Position(resumed.offset, topic_id)
            if resumed.loss and self._reported.get(each) != (commits.get(each), starts[each]):
                self._reported[each] = commits.get(each), starts[each]  # in case the commit below fails
                self._status.report_loss(each.topic, each.partition, resumed)
        await self._commit_positions(
            {
                partition: start
                for partition, start in starts.items()
                if start != commits.get(partition) or partition in unversioned
            }
        )
        if (
            held.keys() - commits.keys()
        ):  # a worker of another version may have begun other partitions meanwhile
            await self._read_commits(every)
        if assignment is not consumer.current_assignment:
            return None
        for each in consumer.assignment():
            consumer.seek(each, starts[each].offset if each in starts else 0)
        # The rest are at their ends, or their topic has gone meanwhile.
        unread = {
            each for each, own in starts.items() if self._ends is None or own.offset < self._ends.get(each, 0)
        }
        consumer.pause(*consumer.assignment() - unread)
        consumer.resume(*unread)
        self._begun, self._topics, self._check = _Begun(assignment), topics, None
        self._last_ids |= {name: topic.id for name, topic in topics.items()}
        self._out_of_range.clear()
        return sum(max(0, held[each].stop - start.offset) for each, start in starts.items())

    async def fetch(self, seconds: float) -> tuple[object | None, dict[TopicPartition, Fetched]]:
        """Records, and the assignment that they belong to. They are void if that is no longer the current one."""
        try:
            fetched = await self._consumer.fetch(seconds)
        except (OffsetOutOfRangeError, NoOffsetForPartitionError) as error:
            if self.assignment and isinstance(error, OffsetOutOfRangeError):
                self._out_of_range.update(error.args[0])
                self._consumer.rejoin()
            return None, {}
        assignment = self.assignment
        if assignment and self._ends is not None:
            fetched = {each: self._up_to(self._ends[each], each, own) for each, own in fetched.items()}
        if assignment and await self._topics_have_changed() and assignment is self.assignment:
            self._consumer.rejoin()
        return assignment, fetched

    async def commit(self, offsets: Mapping[TopicPartition, int]) -> None:
        await self._consumer.commit_positions(
            {each: self.position(each, own) for each, own in offsets.items()}
        )

    async def are_done(self) -> bool:
        """Whether the whole group has reached the ends, since a worker that dies leaves its share to the others."""
        ends = self._ends or {}
        held = await self._consumer.held(ends)
        unread = await self._consumer.lag(
            {each: range(own.start, min(own.stop, ends[each])) for each, own in held.items()}
        )
        return not any(unread.values())

    async def lag(self) -> dict[tuple[str, int], int]:
        """It asks the brokers, so it keeps growing while the worker is held up and fetches nothing."""
        return await self._consumer.lag(await self._consumer.held(self._consumer.assignment()))

    async def _read_commits(
        self, partitions: Sequence[TopicPartition]
    ) -> tuple[dict[TopicPartition, Position], set[TopicPartition]]:
        """Return the commits, and the partitions whose commit names no version. Raises `VersionMismatch`."""
        positions, unversioned = {}, set()
        for partition, commit in (await self._consumer.commits(partitions)).items():
            version, topic_id = CommitMetadata.decode(commit.metadata)
            if version is None:
                unversioned.add(partition)
            elif version != self._version:
                raise VersionMismatch(
                    f"this consumer group was begun with {_format_version(version)}, and this worker has "
                    f"{_format_version(self._version)}; give the same --version, or name another --group"
                )
            positions[partition] = Position(commit.offset, topic_id)
        return positions, unversioned

    async def _commit_positions(self, positions: Mapping[TopicPartition, Position]) -> None:
        await self._consumer.commit_positions(
            {partition: self._add_version(position) for partition, position in positions.items()}
        )

    def _add_version(self, position: Position) -> Position:
        """Return the offset and the metadata to commit."""
        return Position(position.offset, CommitMetadata(self._version, position.topic_id).encode())

    def _up_to(self, end: int, partition: TopicPartition, fetched: Fetched) -> Fetched:
        if fetched.end < end:
            return fetched
        self._consumer.pause(partition)
        count = bisect_left(fetched.records, end, key=attrgetter("offset"))
        return Fetched(fetched.records[:count], fetched.sizes[:count], end)

    def _resumed(
        self, partition: TopicPartition, commit: Position | None, is_added: bool, held: range, topic_id: str
    ) -> Resumption:
        """`is_added`: other partitions of its topic have commits."""
        if commit:
            # A commit can be past an open transaction. Only the leader's refusal shows that the log is shorter.
            end = held.stop if partition in self._out_of_range else max(held.stop, commit.offset)
            return resume(commit, range(held.start, end), topic_id)
        if is_made_again(self._last_ids.get(partition.topic, ""), topic_id):
            return Resumption(held.start, starts_over=True)
        return Resumption(held.start, expired=held.start if is_added else 0)

    async def _topics_have_changed(self) -> bool:
        """A fetch names its topic, and so goes on into another of the same name as if nothing had happened."""
        is_due = time.monotonic() - self._checked_at > _SECONDS_BETWEEN_CHECKS
        if self._check is None or (self._check.done() and is_due):
            self._check, self._checked_at = asyncio.create_task(self._described()), time.monotonic()
            # A silent broker holds nothing up for long. What is read meanwhile is at worst read again.
            await asyncio.wait([self._check], timeout=_SECONDS_FOR_A_CHECK)
        return (
            self._check is not None
            and self._check.done()
            and self._check.result() not in (None, self._topics)
        )

    async def _described(self) -> dict[str, Topic] | None:
        try:
            return await self._consumer.describe(self._names)
        except KafkaError:  # the worker's own look at the brokers reports it
            return None


def _format_version(version: str) -> str:
    name, _, digest = version.partition("@")
    return "the champion (no --version)" if version == CHAMPION else f"--version {name} (digest {digest})"
