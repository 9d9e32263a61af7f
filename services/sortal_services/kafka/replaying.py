"""Sends dead letters back to be labelled again."""

import asyncio
from collections import Counter
from collections.abc import Container, Mapping, Sequence, Set
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import cached_property

import msgspec
import structlog
from aiokafka import OffsetAndMetadata, TopicPartition
from aiokafka.errors import GroupAuthorizationFailedError, KafkaError

from sortal_model.errors import SortalError
from sortal_services.kafka.commit_metadata import CHAMPION, CommitMetadata
from sortal_services.kafka.consumer import Consumer, consuming, partitions_of
from sortal_services.kafka.positions import Position
from sortal_services.kafka.reading import TopicReader, open_topic
from sortal_services.kafka.topics import Topics, require_topics
from sortal_services.kafka.writer import Outgoing, Writer, write_or_give_up
from sortal_services.messages.erased import has_erased_text
from sortal_services.messages.readers import DocumentReader
from sortal_services.messages.types import (
    BACKLOG_HEADER,
    CAUSES,
    ERROR_HEADER_PREFIX,
    ORIGIN_HEADER,
    REPLAYS_HEADER,
    STUB_HEADER,
    DeadLetter,
    Record,
    Unread,
    encode,
)
from sortal_services.serving.stored_columns import create_document_reader
from sortal_services.settings import Settings

log = structlog.get_logger()

MOST_REPLAYS = 3
_ANY_CAUSE, _TOPIC_ID = "*", "topic id"
_FAILURES_SHOWN = 20
_ERASED = "its text was erased"


@dataclass(frozen=True)
class Replay:
    causes: Set[str] = frozenset()  # none: all
    again: bool = False  # those that were replayed before, too
    to: str | None = None
    dry_run: bool = False


def replay_group(settings: Settings) -> str:
    return f"{settings.workers_group}.replay"


class Replayer:
    """Where each cause has got to is kept as a consumer group's offset metadata, so no letter is resent twice."""

    def __init__(self, settings: Settings, plan: Replay, erased_texts: Container[str]) -> None:
        self._erased_texts = erased_texts
        self._settings, self._plan, self._topics = settings, plan, Topics.of(settings)
        if plan.to and plan.to not in self._topics.documents:
            raise SortalError(f"--to must be a topic that workers read: {', '.join(self._topics.documents)}")
        if unknown := sorted(plan.causes - set(CAUSES)):
            raise SortalError(f"there is no cause {unknown[0]!r}; choose from {', '.join(CAUSES)}")
        self.counts: Counter[tuple[str, str]] = Counter()  # by cause and what became of it
        self.failures = 0
        self._resources = AsyncExitStack()
        self._writer = Writer(settings)
        self._originals: dict[str, TopicReader] = {}
        self._backlog_group: str | None = None  # whose dead letters are resent; None for the live workers'

    async def run(self) -> None:
        """Only as far as the topic's end now, so one that dies again waits for another run."""
        await require_topics(self._settings, self._topics.documents)
        if await self._is_backlog_group():
            self._backlog_group = self._settings.workers_group
            if not (self._plan.to or self._plan.dry_run):
                raise SortalError(
                    f"the group {self._backlog_group} is a backlog's, and live workers would label its dead "
                    "letters again; name a documents topic that only the backlog reads with --to"
                )
        async with self._resources as resources:
            resources.push_async_callback(self._writer.close)
            letters = await resources.enter_async_context(
                open_topic(self._settings, self._topics.dead_letters)
            )
            group = await resources.enter_async_context(
                consuming(self._settings, group_id=replay_group(self._settings))
            )
            try:
                group.assign(
                    places := [TopicPartition(letters.topic, partition) for partition in letters.held]
                )
                group.pause(*places)
                for partition in letters.held:
                    await self._replay_partition(letters, partition, group)
            except KafkaError as error:
                raise SortalError(
                    f"cannot keep the place in the group {replay_group(self._settings)}: {error}"
                ) from None

    async def _is_backlog_group(self) -> bool:
        async with consuming(self._settings, group_id=self._settings.workers_group) as consumer:
            with suppress(GroupAuthorizationFailedError):  # replay needs no right on the workers' group
                commits = await consumer.commits(
                    partitions_of(await consumer.describe(self._topics.documents))
                )
                versions = {CommitMetadata.decode(commit.metadata).version for commit in commits.values()}
                return bool(versions - {CHAMPION, None})
        return False

    async def _replay_partition(self, letters: TopicReader, partition: int, group: Consumer) -> None:
        place, held = TopicPartition(letters.topic, partition), letters.held[partition]
        done, topic_id = places_in((await group.commits([place])).get(place))
        if done:
            resumed = letters.resume(partition, Position(max(done.values()), topic_id))
            if resumed.loss:
                log.warning("dead letters lost", partition=partition, cause=resumed.loss)
            if resumed.starts_over:
                done = {}

        async def reached(offset: int) -> None:
            done.update(
                {cause: max(offset, done.get(cause, 0)) for cause in self._plan.causes or [_ANY_CAUSE]}
            )
            if not self._plan.dry_run:
                saved = encode({**done, _TOPIC_ID: letters.topic_id}).decode()
                await group.commit({place: OffsetAndMetadata(done.get(_ANY_CAUSE, held.start), saved)})

        before = {} if self._plan.again else dict(done)
        await reached(held.start)  # so that a missing right shows before anything is sent
        async for records in letters.read(
            {partition: range(max(held.start, before.get(_ANY_CAUSE, 0)), held.stop)}
        ):
            read = (
                (record, DeadLetter.of(record))
                for record in records
                if get_backlog_group(record) == self._backlog_group
            )
            await self._resend(
                [
                    (record, letter)
                    for record, letter in read
                    if not has_passed(before, letter.cause, record.offset)
                    and (not self._plan.causes or letter.cause in self._plan.causes)
                ]
            )
            if records:
                await reached(records[-1].offset + 1)

    async def _resend(self, letters: Sequence[tuple[Record, DeadLetter]]) -> None:
        made = [await self._document(*each) for each in letters]
        if not self._plan.dry_run:
            await write_or_give_up(self._writer, [each for each in made if isinstance(each, Outgoing)])
        for (_, letter), each in zip(letters, made, strict=True):
            if isinstance(each, Outgoing) and (each.accepted or self._plan.dry_run):
                self.counts[letter.cause, "would be resent" if self._plan.dry_run else "resent"] += 1
                continue
            why = each if isinstance(each, str) else "it is too large for its topic"
            self.counts[letter.cause, f"not resent: {why}"] += 1
            if why == _ERASED:
                continue
            self.failures += 1
            if self.failures <= _FAILURES_SHOWN:
                log.warning("not resent", source=str(letter.source), cause=why)

    async def _document(self, record: Record, letter: DeadLetter) -> Outgoing | str:
        """A string says why there is none."""
        source = letter.source
        if source is None or source.topic not in self._topics.documents:
            return "it is not from a topic that these workers read"
        if STUB_HEADER in dict(record.headers):
            if source.topic not in self._originals:
                opened = open_topic(self._settings, source.topic)
                self._originals[source.topic] = await self._resources.enter_async_context(opened)
            if (original := await self._originals[source.topic].record_at(source)) is None:
                return "it is a stub, and Kafka no longer holds its original"
            record = original
        if isinstance(record.value, Unread):
            return "it is too large to read"
        if bool(self._erased_texts) and await asyncio.to_thread(self._is_erased, record):
            return _ERASED
        own, count = dict(record.headers), replays_of(record)
        if count >= MOST_REPLAYS and not self._plan.again:
            return f"it has died after each of {MOST_REPLAYS} replays; --again overrides this"
        ours = {
            ORIGIN_HEADER: own.get(ORIGIN_HEADER) or str(source).encode(),
            REPLAYS_HEADER: b"%d" % (count + 1),
        }
        kept = [
            each
            for each in record.headers
            if each[0] not in (*ours, BACKLOG_HEADER) and not each[0].startswith(ERROR_HEADER_PREFIX)
        ]
        key = None if record.key == str(source).encode() else record.key  # a compacted topic made it have one
        return Outgoing(
            self._plan.to or source.topic, key, record.value, [*kept, *ours.items()], source.partition
        )

    @cached_property
    def _documents(self) -> DocumentReader:
        return create_document_reader(self._settings)

    def _is_erased(self, record: Record) -> bool:
        """This may wait for the model store and the Schema Registry."""
        value = self._documents.unframed(record)
        return isinstance(value, bytes) and has_erased_text(
            value, self._documents.decoder, self._erased_texts
        )


def get_backlog_group(letter: Record) -> str | None:
    """Return the consumer group of the backlog that wrote this dead letter, or None if a live worker did."""
    return (dict(letter.headers).get(BACKLOG_HEADER) or b"").decode("utf-8", "replace") or None


def has_passed(places: Mapping[str, int], cause: str, offset: int) -> bool:
    """Whether replays have gone past a letter of this cause."""
    return offset < max(places.get(_ANY_CAUSE, 0), places.get(cause, 0))


def replays_of(record: Record) -> int:
    return int(count) if (count := dict(record.headers).get(REPLAYS_HEADER) or b"").isdigit() else 0


def places_in(commit: OffsetAndMetadata | None) -> tuple[dict[str, int], str]:
    """Each cause's offset, and the id of the topic that they are in."""
    if commit is None:
        return {}, ""
    try:
        saved = msgspec.json.decode(commit.metadata, type=dict[str, int | str])
    except msgspec.DecodeError:  # somebody has set the offset with Kafka's own tools
        return {_ANY_CAUSE: commit.offset}, ""
    topic_id = str(saved.pop(_TOPIC_ID, ""))
    return {cause: int(offset) for cause, offset in saved.items()}, topic_id
