"""Writes records in batches and waits until the brokers have accepted them."""

import asyncio
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from aiokafka import AIOKafkaProducer, OffsetAndMetadata, TopicPartition
from aiokafka.errors import (
    CorruptRecordException,
    KafkaError,
    MessageSizeTooLargeError,
    RecordListTooLargeError,
)
from confluent_kafka import murmur2  # aiokafka's own is in Python, and took a tenth of a worker's time
from msgspec import Struct

from sortal_model.arrays import runs_within
from sortal_model.errors import SortalError
from sortal_services.kafka.clients import connection_options
from sortal_services.kafka.positions import Position
from sortal_services.kafka.protocol import InvalidRecordError
from sortal_services.kafka.topics import read_topic_config, size_limit
from sortal_services.messages.types import LARGEST_RECORD, Headers, header_bytes
from sortal_services.settings import Settings

Place = tuple[str, int]  # a topic and a partition

# Event Hubs hangs up on a request of over 1,046,528 bytes, so only a topic that says it takes more gets more.
_LARGEST_USUAL_BATCH = 1_046_000
_KAFKAS_DEFAULT_LIMIT = 1_048_588
_REQUEST_BYTES = 900_000  # of records, for all partitions together
_BATCH_OVERHEAD, _PARTITION_OVERHEAD = 61, 320
_RECORD_OVERHEAD = 24  # at most; likewise for a header
_HEADER_OVERHEAD = 8
_SECONDS_FOR_A_COMMAND = 60
TRANSACTION_SECONDS = 30  # so long may a dead worker's transaction hold up readers, if no other takes over
# The last two are what a compacted topic says to a record without a key, before and since Kafka 2.4.
_REFUSALS = MessageSizeTooLargeError, RecordListTooLargeError, CorruptRecordException, InvalidRecordError


class WriteFailure(SortalError):
    pass


class Outgoing(Struct, gc=False):
    topic: str
    key: bytes | None
    value: bytes | None
    headers: Headers = ()
    lane: int = 0  # records without a key stay in order within a lane
    spare_key: str = ""  # for a compacted topic, if it has no key. By default one that no other record has
    accepted: bool = False

    @property
    def size(self) -> int:
        return _sizes_of([self])[0]


def _sizes_of(records: Sequence[Outgoing]) -> list[int]:
    headers = [tuple(each.headers) for each in records]
    # Results share theirs.
    rest = {own: _RECORD_OVERHEAD + header_bytes(own, _HEADER_OVERHEAD) for own in set(headers)}
    return [
        len(each.key or b"") + len(each.value or b"") + rest[own]
        for each, own in zip(records, headers, strict=True)
    ]


class _Batch(NamedTuple):
    place: Place
    records: list[Outgoing]
    size: int


class Writer:
    """One `write` at a time; that is what keeps a key's records in order through retries."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._producer: AIOKafkaProducer | None = None
        # Both are learnt when a topic first refuses something.
        self._limits: dict[str, int] = {}
        self._compacted: set[str] = set()

    async def write(self, records: Sequence[Outgoing]) -> None:
        """Mark each record that is accepted. Those left unmarked are too large for their topic.

        After a `WriteFailure`, calling again with the same records sends only what is missing.
        """
        waiting = [record for record in records if not record.accepted]
        try:
            while waiting and (refusals := await self._send(waiting)):
                await self.close()
                for topic, refusal in refusals.items():
                    await self._learn_from(refusal, topic, waiting)
                waiting = [record for record in waiting if not record.accepted]
        except (KafkaError, SortalError, OSError) as error:
            await self.close()
            topics = " or ".join(sorted({record.topic for record in waiting if not record.accepted}))
            raise WriteFailure(f"cannot write to {topics}: {error}") from error
        except asyncio.CancelledError:
            await self.close()
            raise

    def fits(self, record: Outgoing, spare: int = 0) -> bool:
        """As far as is known."""
        return record.size + spare <= self._room_in(record.topic)

    async def close(self) -> None:
        """The next write starts afresh: a refused batch leaves a gap in an idempotent producer's numbering."""
        producer, self._producer = self._producer, None
        if producer:
            # `stop` would wait for what is unsent, and its task would go on retrying that behind newer records.
            sender = producer._sender.sender_task
            while sender and not sender.done():
                sender.cancel()
                await asyncio.wait([sender], timeout=0.01)
            producer._closed = True
            await producer.client.close()

    async def _connected(self) -> AIOKafkaProducer:
        if self._producer is None:
            await self._connect()
        return self._producer

    async def _connect(self, **options: Any) -> None:
        self._producer = AIOKafkaProducer(
            **connection_options(self._settings),
            enable_idempotence=True,
            max_batch_size=4 * LARGEST_RECORD,
            **options,
        )
        await self._producer.start()

    async def _learn_from(self, refusal: KafkaError, topic: str, records: Sequence[Outgoing]) -> None:
        """Raises if there is nothing to do otherwise next time."""
        if isinstance(refusal, MessageSizeTooLargeError | RecordListTooLargeError):
            if not await self._read_limit(topic):
                raise WriteFailure(
                    f"it refuses records within its stated limit of {self._limits[topic]:,} bytes"
                )
        elif any(
            record.topic == topic and record.key is None and not record.accepted for record in records
        ) and await self._may_be_compacted(topic):
            self._compacted.add(topic)
        else:
            self._compacted.discard(topic)
            raise WriteFailure(f"it refuses records as invalid ({refusal.message}); see the broker's log")

    async def _may_be_compacted(self, topic: str) -> bool:
        """True unless the broker reports a `cleanup.policy` without `compact`, which takes DescribeConfigs."""
        _, policy = await read_topic_config(self._settings, topic, "cleanup.policy")
        return policy is None or "compact" in policy

    async def _read_limit(self, topic: str) -> bool:
        """Whether it is news."""
        known, stated = self._limits.get(topic), await size_limit(self._settings, topic)
        self._limits[topic] = stated if stated > _KAFKAS_DEFAULT_LIMIT else min(stated, _LARGEST_USUAL_BATCH)
        return self._limits[topic] != known

    async def _send(self, records: Sequence[Outgoing]) -> dict[str, KafkaError]:
        """Stops at the first request of which some topic refuses its part, for its size or as invalid."""
        producer = await self._connected()
        by_topic: defaultdict[str, list[Outgoing]] = defaultdict(list)
        for record in records:
            by_topic[record.topic].append(record)
        batches = []
        for topic, own in by_topic.items():
            batches += await self._in_batches(topic, own, len(await producer.partitions_for(topic)))
        for request in _requests(batches):
            sends = (_send_batch(producer, place, batch) for place, batch in request.items())
            errors = await asyncio.gather(*sends, return_exceptions=True)
            refusals = {topic: error for (topic, _), error in zip(request, errors, strict=True) if error}
            for error in refusals.values():
                if not isinstance(error, _REFUSALS):
                    raise error
            if refusals:
                return refusals
        return {}

    async def _in_batches(self, topic: str, records: Sequence[Outgoing], partitions: int) -> list[_Batch]:
        """Without the records that are too large for the topic."""
        for record in records if topic in self._compacted else ():
            if record.key is None:
                record.key = (record.spare_key or str(uuid.uuid4())).encode()
        sizes = np.array(_sizes_of(records))
        if sizes.max() > self._room_in(topic):
            try:
                await self._read_limit(topic)  # it may have been raised
            except SortalError:
                if topic in self._limits:
                    raise
                self._limits[topic] = 4 * LARGEST_RECORD  # with no right to read it, trying will tell
        # A key lands where a Java producer would put it.
        places = [
            each.lane % partitions if each.key is None else murmur2(each.key, partitions) for each in records
        ]
        room, batches = self._room_in(topic), []
        fitting = np.where(sizes <= room, places, -1)
        for partition in set(fitting.tolist()) - {-1}:
            own = np.flatnonzero(fitting == partition)
            for run, size in runs_within(sizes[own], min(room, _REQUEST_BYTES)):
                batches.append(_Batch((topic, partition), [records[n] for n in own[run].tolist()], size))
        return batches

    def _room_in(self, topic: str) -> int:
        """Bytes of records in one batch."""
        return self._limits.get(topic, _LARGEST_USUAL_BATCH) - _BATCH_OVERHEAD


def transactional_prefix(settings: Settings) -> str:
    return f"{settings.workers_group}:"


class TransactionalWriter(Writer):
    """For what comes of one input partition. After a failure it writes nothing until it has fenced again."""

    def __init__(self, like: Writer, partition: TopicPartition) -> None:
        """It shares what `like` learns of the topics, so that a second try is not refused for the same cause."""
        super().__init__(like._settings)
        self._limits, self._compacted, self._partition = like._limits, like._compacted, partition

    async def fence(self) -> None:
        """On return, any earlier writer's transaction has ended, and that writer can begin no other."""
        await self._connect(
            transactional_id="{}{}:{}".format(transactional_prefix(self._settings), *self._partition),
            transaction_timeout_ms=TRANSACTION_SECONDS * 1000,
        )

    async def commit(self, position: Position) -> None:
        """All that was written since the last commit, and the group's position, or neither."""
        producer, offsets = await self._connected(), {self._partition: OffsetAndMetadata(*position)}
        await producer.send_offsets_to_transaction(offsets, self._settings.workers_group)
        await producer.commit_transaction()

    async def _connected(self) -> AIOKafkaProducer:
        if self._producer is None:
            raise WriteFailure("it refused a record, which ended the transaction")
        if not self._producer._txn_manager.is_in_transaction():
            await self._producer.begin_transaction()
        return self._producer


def _requests(batches: Sequence[_Batch]) -> Iterator[dict[Place, list[Outgoing]]]:
    """At most one batch for each partition in each. aiokafka joins whatever is waiting for one broker."""
    request: dict[Place, list[Outgoing]] = {}
    in_request = 0
    for place, records, size in batches:
        if request and (place in request or in_request + size > _REQUEST_BYTES):
            yield request
            request, in_request = {}, 0
        request[place], in_request = records, in_request + size + _PARTITION_OVERHEAD
    if request:
        yield request


async def _send_batch(producer: AIOKafkaProducer, place: Place, records: Sequence[Outgoing]) -> None:
    batch, now = producer.create_batch(), time.time_ns() // 1_000_000
    append = batch._builder.append  # the compiled one, whose wrapper takes as long again
    kept = [append(offset, now, each.key, each.value, [*each.headers]) for offset, each in enumerate(records)]
    assert all(kept), "a record would have been lost"
    batch._relative_offset = len(records)
    await (await producer.send_batch(batch, place[0], partition=place[1]))
    for record in records:
        record.accepted = True


async def write_or_give_up(writer: Writer, records: Sequence[Outgoing]) -> None:
    """For a command, which should not wait out an outage as a worker does."""
    try:
        await asyncio.wait_for(writer.write(records), _SECONDS_FOR_A_COMMAND)
    except TimeoutError:
        raise WriteFailure(f"Kafka has accepted nothing for {_SECONDS_FOR_A_COMMAND} s") from None
