"""Reads a topic without joining a group, so that no worker notices."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import datetime

import structlog
from aiokafka import TopicPartition
from aiokafka.errors import KafkaError, OffsetOutOfRangeError

from sortal_model.errors import SortalError
from sortal_services.kafka.consumer import Consumer, consuming
from sortal_services.kafka.positions import Position, Resumption, resume
from sortal_services.kafka.topics import missing_topics
from sortal_services.messages.types import Record, Source
from sortal_services.settings import Settings

log = structlog.get_logger()

_SECONDS_WITHOUT_PROGRESS = 60
_SECONDS_BETWEEN_LOOKS, _SECONDS_A_FETCH = 1, 0.2
# Up to this far apart, reading on is quicker than seeking.
_RECORDS_WORTH_A_SEEK = 500


class TopicReader:
    """`topic_id` and `held`, each partition's offsets, are as of the last look."""

    def __init__(self, consumer: Consumer, topic: str) -> None:
        self._consumer, self.topic, self.topic_id = consumer, topic, ""
        self.held: Mapping[int, range] = {}
        self.expired: Counter[int] = Counter()  # by partition, offsets that Kafka dropped during a `read`

    async def look_again(self) -> None:
        if (topic := (await self._consumer.describe([self.topic])).get(self.topic)) is None:
            raise missing_topics([self.topic])
        places = [TopicPartition(self.topic, partition) for partition in range(topic.partitions)]
        if (topic.id, topic.partitions) != (self.topic_id, len(self.held)):
            self._consumer.assign(places)
            self._go_to(dict.fromkeys(range(topic.partitions), 0))  # or aiokafka would ask where to begin
            self._go_to({})
        held = await self._consumer.held(places)
        self.topic_id, self.held = topic.id, {place.partition: own for place, own in held.items()}

    async def ids_of(self, topics: Sequence[str]) -> dict[str, str]:
        """Of any others that exist."""
        return {name: topic.id for name, topic in (await self._consumer.describe(topics)).items()}

    def resume(self, partition: int, saved: Position) -> Resumption:
        return resume(saved, self.held.get(partition, range(0)), self.topic_id)

    async def read(self, wanted: Mapping[int, range]) -> AsyncGenerator[list[Record]]:
        """The records at these offsets of these partitions. Each partition's come in order."""
        unread = {partition: offsets.start for partition, offsets in wanted.items() if offsets}
        topic_id, last_progress = self.topic_id, time.monotonic()
        self._go_to(unread)
        while unread:
            before = dict(unread)
            records = await self._fetch(unread)
            idle_seconds = time.monotonic() - last_progress
            if unread != before:
                last_progress = time.monotonic()
            elif idle_seconds > _SECONDS_WITHOUT_PROGRESS:
                raise SortalError(f"Kafka stopped answering while {self.topic} was being read")
            elif idle_seconds > _SECONDS_BETWEEN_LOOKS:
                await self.look_again()
                for partition, offset in before.items():
                    if (resumed := self.resume(partition, Position(offset, topic_id))).starts_over:
                        raise SortalError(f"{self.topic} was made again or cut short while it was being read")
                    unread[partition] = min(resumed.offset, wanted[partition].stop)
                    self.expired[partition] += unread[partition] - offset
                self._go_to(unread)
            for partition in [each for each, offset in unread.items() if offset >= wanted[each].stop]:
                self._consumer.pause(TopicPartition(self.topic, partition))
                del unread[partition]
            yield [record for record in records if record.offset < wanted[record.partition].stop]

    async def records_at(self, sources: Iterable[Source]) -> AsyncGenerator[tuple[Source, Record]]:
        """Those that this topic still holds. Another record in the same place is not taken for one."""
        at_place: dict[tuple[int, int], list[Source]] = {}
        for source in set(sources):
            if source.topic == self.topic and source.offset in self.held.get(source.partition, ()):
                at_place.setdefault((source.partition, source.offset), []).append(source)
        runs: list[tuple[int, range]] = []
        for partition, offset in sorted(at_place):
            near = runs and runs[-1][0] == partition and offset - runs[-1][1].stop < _RECORDS_WORTH_A_SEEK
            runs.append((partition, range(runs.pop()[1].start if near else offset, offset + 1)))
        for partition, offsets in runs:
            async for records in self.read({partition: offsets}):
                for record in records:
                    for source in at_place.get((partition, record.offset), ()):
                        if source.timestamp in (None, record.timestamp):
                            yield source, record

    async def record_at(self, source: Source) -> Record | None:
        found = [record async for _, record in self.records_at([source])]
        return found[0] if found else None

    async def since(self, start: str | datetime) -> dict[int, range]:
        """The part of `held` that a value of the setting `start` asks for."""
        offsets = await self._consumer.offsets_at([TopicPartition(self.topic, n) for n in self.held], start)
        return {n: range(offsets[TopicPartition(self.topic, n)], held.stop) for n, held in self.held.items()}

    async def follow(self, start: str | datetime) -> AsyncGenerator[list[Record]]:
        """Through outages, into new partitions, and into a topic that is made again. A list may be empty."""
        unread = {partition: min(own.start, own.stop) for partition, own in (await self.since(start)).items()}
        topic_id, looked, trouble = self.topic_id, time.monotonic(), None
        self._go_to(unread)
        while True:
            yield await self._fetch(unread)
            if time.monotonic() - looked < _SECONDS_BETWEEN_LOOKS:
                continue
            try:
                await self.look_again()
            except (KafkaError, SortalError) as error:
                if not trouble:
                    log.warning("waiting for Kafka", cause=(trouble := str(error)))
            else:
                resumed = {
                    partition: self.resume(partition, Position(unread.get(partition, held.start), topic_id))
                    for partition, held in self.held.items()
                }
                for loss in {each.loss for each in resumed.values() if each.loss}:
                    log.warning("records lost", topic=self.topic, cause=loss)
                unread = {partition: each.offset for partition, each in resumed.items()}
                topic_id, trouble = self.topic_id, None
                self._go_to(unread)
            looked = time.monotonic()

    def _go_to(self, offsets: Mapping[int, int]) -> None:
        """Only these partitions are fetched."""
        self._consumer.pause(*self._consumer.assignment())
        for partition, offset in offsets.items():
            self._consumer.seek(place := TopicPartition(self.topic, partition), offset)
            self._consumer.resume(place)

    async def _fetch(self, unread: dict[int, int]) -> list[Record]:
        """It moves `unread` on."""
        try:
            fetched = await self._consumer.fetch(_SECONDS_A_FETCH)
        except OffsetOutOfRangeError:
            await asyncio.sleep(_SECONDS_A_FETCH)  # the next look finds out why
            return []
        unread |= {place.partition: each.end for place, each in fetched.items()}
        return [record for each in fetched.values() for record in each.records]


@asynccontextmanager
async def open_topic(settings: Settings, topic: str) -> AsyncIterator[TopicReader]:
    # A broker answers one fetch at a time, so a long wait on an idle partition would hold up each seek.
    async with consuming(settings, fetch_max_wait_ms=20) as consumer:
        reader = TopicReader(consumer, topic)
        await reader.look_again()
        yield reader
