"""Keeps up with a topic at any rate, by reading some of its records and letting each stand for others."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from datetime import datetime
from itertools import batched

from sortal_services.kafka.positions import Position
from sortal_services.kafka.reading import TopicReader, open_topic
from sortal_services.messages.types import Record
from sortal_services.settings import Settings

_RECORDS_AT_ONCE = 2000  # before a request gets its turn
_STRETCHES, _STRETCHES_A_ROUND, _RECORDS_A_STRETCH = 60, 10, 200  # of the past that is too long to read whole

type Weighted = list[tuple[Record, float]]  # each record with how many it stands for


class Sampler:
    """A record stands for as many as there are offsets in its stretch for each that was read.

    That leaves out transactions' markers and aborted records, which have offsets too.
    """

    def __init__(self, settings: Settings, topic: str, take: Callable[[Weighted], Awaitable[None]]) -> None:
        """Records that `take` raises at come again."""
        self._settings, self._topic, self._take = settings, topic, take
        self._next: dict[int, Position] = {}
        self._past: list[dict[int, range]] = []  # that is still to be sampled, oldest first

    async def rounds(self, at_first: int, a_round: int, since: datetime | None = None) -> AsyncIterator[None]:
        """It begins with the last `at_first` records, and then samples any before them that are `since` that time."""
        async with open_topic(self._settings, self._topic) as reader:
            while True:
                is_first, spans, wanted = not self._next, {}, {}
                for partition, held in reader.held.items():
                    saved = self._next.get(partition)
                    if saved is None or (resumed := reader.resume(partition, saved)).starts_over:
                        spans[partition] = wanted[partition] = held[-(at_first // len(reader.held) + 1) :]
                        self._next[partition] = Position(wanted[partition].start, reader.topic_id)
                    else:
                        spans[partition] = range(resumed.offset, held.stop)
                        wanted[partition] = spans[partition][-(a_round // len(reader.held) + 1) :]
                await self._read(reader, spans, wanted)
                self._next = {each: Position(own.stop, reader.topic_id) for each, own in spans.items()}
                yield
                if is_first and since:
                    recent = await reader.since(since)
                    self._past = _stretches(
                        {each: range(own.start, spans[each].start) for each, own in recent.items()}
                    )
                for _ in range(min(len(self._past), _STRETCHES_A_ROUND)):
                    spans, some = self._past.pop(), _RECORDS_A_STRETCH // len(reader.held) + 2
                    await self._read(reader, spans, {each: own[:some] for each, own in spans.items()})
                await reader.look_again()

    async def _read(
        self, reader: TopicReader, spans: Mapping[int, range], wanted: Mapping[int, range]
    ) -> None:
        weights = {each: len(spans[each]) / len(own) for each, own in wanted.items() if own}
        async for records in reader.read(wanted):
            for some in batched(records, _RECORDS_AT_ONCE, strict=False):
                await self._take([(record, weights[record.partition]) for record in some])
                for each, end in {record.partition: record.offset + 1 for record in some}.items():
                    self._next[each] = max(self._next[each], Position(end, reader.topic_id))
                await asyncio.sleep(0)


def _stretches(past: Mapping[int, range]) -> list[dict[int, range]]:
    return [
        {
            each: own[len(own) * number // _STRETCHES : len(own) * (number + 1) // _STRETCHES]
            for each, own in past.items()
        }
        for number in range(_STRETCHES)
    ]
