"""aiokafka's consumer, bounded in bytes, and unable to skip records or stop without a word.

It uses private names, which is why aiokafka is pinned.
"""

import asyncio
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import datetime
from typing import Any, NamedTuple

from aiokafka import AIOKafkaConsumer, OffsetAndMetadata, TopicPartition
from aiokafka.client import CoordinationType
from aiokafka.consumer import fetcher
from aiokafka.errors import (
    ConsumerStoppedError,
    CoordinatorNotAvailableError,
    KafkaConnectionError,
    KafkaError,
)
from aiokafka.protocol.admin import DescribeGroupsRequest

from sortal_model.errors import SortalError
from sortal_services.kafka.clients import connection_options, why_unreachable
from sortal_services.kafka.positions import Position
from sortal_services.kafka.protocol import DescribeTopics, topics_in
from sortal_services.kafka.unpacking import FetchedBatches, in_runs
from sortal_services.messages.types import Record, header_bytes
from sortal_services.settings import Settings

fetcher.MemoryRecords = FetchedBatches

_UNPACKED_BYTES = 2 << 20  # from one call
_PREFETCHED_BYTES = 8 << 20  # still packed; as many again may be on their way
_RECORD_OVERHEAD, _HEADER_OVERHEAD = 500, 16
# A connection of its own, since a broker answers in order, and a fetch or a rebalance waits.
_SIDE_CONNECTION = 2


class Topic(NamedTuple):
    id: str
    partitions: int


def partitions_of(topics: Mapping[str, Topic]) -> list[TopicPartition]:
    return [TopicPartition(name, n) for name, topic in topics.items() for n in range(topic.partitions)]


class Group(NamedTuple):
    has_run: bool  # Kafka deletes a topic's commits with it, but remembers the group for some minutes
    clients: list[str]  # its members' client ids


class Fetched(NamedTuple):
    records: list[Record]
    sizes: list[int]
    end: int  # where reading goes on, which is past any markers and aborted records


def sizes_of(records: Iterable[Record]) -> list[int]:
    return [
        len(each.value or b"")
        + len(each.key or b"")
        + (header_bytes(each.headers, _HEADER_OVERHEAD) if each.headers else 0)
        for each in records
    ]


class Consumer(AIOKafkaConsumer):
    """It never commits or picks a position by itself, and skips the records of aborted transactions."""

    def __init__(self, settings: Settings, **options: Any) -> None:
        super().__init__(
            **connection_options(settings) | options,
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level="read_committed",
        )
        self._asked: int | None = None  # the broker at the far end of the side connection

    async def start(self) -> None:
        await super().start()
        self._plan_requests = self._fetcher._get_actions_per_node
        self._fetcher._get_actions_per_node = self._plan_within_memory

    async def stop(self) -> None:
        # It cancels its tasks, and one that was waiting out an outage passes the cancellation on to its caller.
        await asyncio.gather(super().stop(), return_exceptions=True)
        for task in self._fetcher._pending_tasks if self._fetcher else ():
            task.cancel()
        await self._client.close()

    @property
    def current_assignment(self) -> object | None:
        """Another object after each rebalance, and None during one."""
        return (
            None
            if self._subscription.reassignment_in_progress
            else self._subscription.subscription.assignment
        )

    def rejoin(self) -> None:
        """Ends the current assignment."""
        self._subscription.begin_reassignment()
        self._client.force_metadata_update()
        self._coordinator.request_rejoin()

    async def fetch(self, seconds: float) -> dict[TopicPartition, Fetched]:
        self._check_alive()
        if fetched := self._take():
            return fetched
        arrival = self._fetcher._create_fetch_waiter()
        await asyncio.wait([arrival], timeout=seconds)
        if not arrival.cancel():
            arrival.result()
        return self._take()

    async def describe(self, topics: Sequence[str]) -> dict[str, Topic]:
        """Those that exist, as of now."""
        brokers = [broker.nodeId for broker in self._client.cluster.brokers()]
        failure: KafkaError = KafkaConnectionError("no broker is known")
        for broker in sorted(brokers, key=lambda broker: broker != self._asked):
            try:
                response = await self._client.send(broker, DescribeTopics(topics), group=_SIDE_CONNECTION)
            except KafkaError as error:
                failure = error
                continue
            self._asked = broker
            return {
                each["topic"]: Topic(
                    f"{response.cluster_id}/{each['id']}" if each.get("id") else "", len(each["partitions"])
                )
                for each in topics_in(response)
                if each["partitions"]
            }
        raise failure

    async def describe_group(self, name: str) -> Group:
        try:
            coordinator = await self._client.coordinator_lookup(CoordinationType.GROUP, name)
        except CoordinatorNotAvailableError:  # as on a new cluster
            return Group(False, [])
        response = await self._client.send(coordinator, DescribeGroupsRequest([name]), group=_SIDE_CONNECTION)
        [(_, _, state, protocol_type, _, members, *_)] = response.groups
        return Group(
            state in ("Stable", "Empty") and bool(protocol_type), [client for _, client, *_ in members]
        )

    async def held(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, range]:
        """The offsets that Kafka holds, up to any open transaction."""
        starts, ends = await self.beginning_offsets(partitions), await self.end_offsets(partitions)
        return {each: range(starts[each], max(starts[each], ends[each])) for each in partitions}

    async def offsets_at(
        self, partitions: Collection[TopicPartition], start: str | datetime
    ) -> dict[TopicPartition, int]:
        """Where reading begins, for any value of the setting `start`."""
        if start == "earliest":
            return await self.beginning_offsets(partitions)
        ends = await self.end_offsets(partitions)  # first, so that no record can fall between the two
        if not isinstance(start, datetime):
            return ends
        found = await self.offsets_for_times(dict.fromkeys(partitions, max(0, int(start.timestamp() * 1000))))
        return {each: own.offset if (own := found.get(each)) else end for each, end in ends.items()}

    async def lag(self, held: Mapping[TopicPartition, range]) -> dict[tuple[str, int], int]:
        """How many of these offsets are past the group's commits."""
        done = {each: commit.offset for each, commit in (await self.commits(held)).items()}
        return {each: len(range(max(own.start, done.get(each, 0)), own.stop)) for each, own in held.items()}

    async def commits(
        self, partitions: Collection[TopicPartition]
    ) -> dict[TopicPartition, OffsetAndMetadata]:
        """The public call leaves the metadata out."""
        return await self._coordinator.fetch_committed_offsets(list(partitions))

    async def commit_positions(self, positions: Mapping[TopicPartition, Position]) -> None:
        """Of any partitions. The public call takes only our own."""
        offsets = {partition: OffsetAndMetadata(*position) for partition, position in positions.items()}
        await self._coordinator.commit_offsets(self._subscription.subscription.assignment, offsets)

    def _check_alive(self) -> None:
        if self._closed:
            raise ConsumerStoppedError
        in_group = [self._coordinator._coordination_task] if self._group_id else []
        for task in (self._fetcher._fetch_task, self._client._sync_task, *in_group):
            if task.done():
                cause = None if task.cancelled() else task.exception()
                raise RuntimeError("one of the Kafka client's tasks has ended") from cause
        try:
            self._coordinator.check_errors()
        except KafkaError:
            self._coordinator.request_rejoin()  # nothing else starts the heartbeat again
            raise

    def _take(self) -> dict[TopicPartition, Fetched]:
        """A partition's fetch is used up before the next is begun, so only one batch at a time is half unpacked."""
        waiting, room = self._fetcher._records, _UNPACKED_BYTES
        taken: dict[TopicPartition, Fetched] = {}
        for partition, arrived in list(waiting.items()) if self.current_assignment else ():
            is_error = isinstance(arrived, fetcher.FetchError)
            if room <= 0 or (is_error and taken):
                break
            del waiting[partition]
            self._fetcher._notify(self._fetcher._wait_consume_future)
            if is_error:
                arrived.check_raise()
            if not arrived.check_assignment(partition):
                continue
            records, sizes = list[Record](), list[int]()
            try:
                for run in in_runs(arrived._partition_records):
                    records += run
                    sizes += (own := sizes_of(run))
                    if (room := room - sum(own) - _RECORD_OVERHEAD * len(run)) <= 0:
                        waiting[partition] = arrived
                        waiting.move_to_end(partition, last=False)
                        break
            except Exception as error:
                # For the next call. To raise now would drop the records in hand, whose positions have moved on.
                place = (
                    f"{partition.topic}:{partition.partition}:{arrived._partition_records.next_fetch_offset}"
                )
                failure = KafkaError(f"the batch at {place} cannot be unpacked: {type(error).__name__}")
                waiting[partition] = fetcher.FetchError(error=failure, backoff=0)
            arrived._update_position()
            taken[partition] = Fetched(records, sizes, arrived._partition_records.next_fetch_offset)
        return taken

    def _plan_within_memory(self, assignment: object) -> tuple[Any, ...]:
        """Unchanged, it holds a megabyte for every partition, however many there are."""
        brokers = max(1, len(self._client.cluster.brokers()))
        self._fetcher._fetch_max_bytes = max(1 << 20, _PREFETCHED_BYTES // brokers)
        fetches, *rest = self._plan_requests(assignment)
        unpacking = (getattr(each, "_partition_records", None) for each in self._fetcher._records.values())
        is_full = sum(each._records.packed_bytes for each in unpacking if each) >= _PREFETCHED_BYTES
        return [] if is_full else fetches, *rest


@asynccontextmanager
async def consuming(settings: Settings, **options: Any) -> AsyncIterator[Consumer]:
    consumer = Consumer(settings, **options)
    try:
        await consumer.start()
        yield consumer
    except KafkaError as error:
        raise SortalError(await why_unreachable(settings) or f"a request to Kafka failed: {error}") from error
    finally:
        await consumer.stop()


async def workers_group(settings: Settings) -> Group:
    """Asked before joining it."""
    async with consuming(settings) as consumer:
        return await consumer.describe_group(settings.workers_group)
