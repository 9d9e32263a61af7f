"""Follows the topics, in no consumer group. Under heavy traffic it reads the newest records and counts the rest."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NamedTuple

import structlog
from aiokafka import TopicPartition
from aiokafka.errors import GroupAuthorizationFailedError, KafkaError, TopicAuthorizationFailedError
from msgspec.structs import asdict, replace

from sortal_dashboard.review.history import MOST_REMEMBERED, Decisions
from sortal_dashboard.review.queue import ReviewQueue
from sortal_dashboard.stream.dead_letters import DeadLetters
from sortal_dashboard.stream.documents import KAFKA_IS_AWAY, Documents, Found
from sortal_dashboard.stream.live import SECONDS_SHOWN, Live
from sortal_dashboard.stream.results import TimedResult, result_in
from sortal_dashboard.stream.sampling import Sampler, Weighted
from sortal_dashboard.versions import Versions
from sortal_dashboard.why import Explainer
from sortal_model.errors import cause_of
from sortal_model.text.labels import text_key
from sortal_model.text.preparing import visible
from sortal_services.kafka.clients import CANNOT_REACH
from sortal_services.kafka.consumer import consuming, partitions_of
from sortal_services.kafka.replaying import places_in, replay_group
from sortal_services.kafka.topics import Topics
from sortal_services.messages.readers import CorrectionReader
from sortal_services.messages.results import result_reader
from sortal_services.messages.types import Correction, Result, Source
from sortal_services.settings import Settings
from sortal_services.tasks import loudly

log = structlog.get_logger()

_PAUSE_SECONDS, _LAG_SECONDS, _RETRY_SECONDS = 0.25, 2, 2
_SECONDS_FOR_COMMITS, _SECONDS_UNTIL_STALE = 15, 8
_RESULTS_AT_FIRST, _RESULTS_A_ROUND = 20_000, 2500


class _Workers(NamedTuple):
    members: int
    lag: int


class Watcher:
    def __init__(self, settings: Settings, versions: Versions) -> None:
        self.live, self.decisions, self.documents = (
            Live(),
            Decisions(),
            Documents(settings, versions.erasures),
        )
        self.queue = ReviewQueue(self.decisions, lambda key: key in versions.erasures.keys)
        self.explainer = Explainer(versions.store, settings)
        self.dead_letters = DeadLetters()
        self._troubles: dict[str, str] = {}  # by job
        self._went_well: dict[str, float] = {}  # when each job last did
        self._started = time.monotonic()
        self._workers: _Workers | None = None
        self._settings, self._topics, self._versions = settings, Topics.of(settings), versions
        self._corrections_read = asyncio.Condition()
        self._rounds_of_corrections = 0
        self._more_corrections = asyncio.Event()

    async def run(self) -> None:
        def sampler(topic: str, take: Callable[[Weighted], Awaitable[None]]) -> Sampler:
            return Sampler(self._settings, topic, take)

        topics, corrections = self._topics, CorrectionReader(self._settings)
        take_results = partial(self._take_results, result_reader(self._settings))
        jobs: dict[str, Callable[[], AsyncIterator[None]]] = {
            **{
                topic: partial(self._follow_results, sampler(topic, take_results)) for topic in topics.outputs
            },
            "corrections": partial(
                self._follow_corrections,
                sampler(topics.corrections, partial(self._take_corrections, corrections)),
            ),
            "dead letters": partial(
                self._follow_dead_letters, sampler(topics.dead_letters, self._take_dead_letters)
            ),
            "documents": self._fetch_texts,
            "workers": self._follow_workers,
            "models": self._follow_store,
            "labels": self._follow_labels,
            "erasures": self._follow_erasures,
            "the gate": self._follow_gate,
        }
        try:
            async with asyncio.TaskGroup() as group:
                for name, job in jobs.items():
                    group.create_task(self._keep_up(name, job))
        finally:
            await self.documents.close()
            self.explainer.close()

    @property
    def stale_seconds(self) -> float | None:
        """How old the stream's figures are, if they are too old to pass for the present's."""
        seconds = time.monotonic() - self._went_well.get(self._topics.results, self._started)
        return seconds if seconds > _SECONDS_UNTIL_STALE or self._topics.results in self._troubles else None

    @property
    def workers(self) -> _Workers | None:
        """None unless it is known as of now."""
        is_recent = time.monotonic() - self._went_well.get("workers", -math.inf) < _SECONDS_UNTIL_STALE
        return self._workers if is_recent and "workers" not in self._troubles else None

    @property
    def troubles(self) -> list[str]:
        """One outage stops every job that reads Kafka, and is told once, by whichever knows most."""
        causes = set(self._troubles.values()) | ({KAFKA_IS_AWAY} if self.stale_seconds else set())
        if unreachable := [cause for cause in causes if cause.startswith(CANNOT_REACH)]:
            causes = causes - set(unreachable) | {min(unreachable)}
        return sorted(causes - {KAFKA_IS_AWAY} or causes)

    async def read_corrections(self) -> None:
        """Returns when all that the topic held at the call has been seen."""
        # A round that is under way may have looked too early.
        wanted = self._rounds_of_corrections + 2
        async with self._corrections_read:
            while self._rounds_of_corrections < wanted:
                self._more_corrections.set()
                await self._corrections_read.wait()

    async def _keep_up(self, name: str, job: Callable[[], AsyncIterator[None]]) -> None:
        """A job yields after each round that went well. Whatever ends it, the page says so, and it starts again."""

        async def follow() -> None:
            async for _ in job():
                self._troubles.pop(name, None)
                self._went_well[name] = time.monotonic()

        while True:
            try:
                await loudly(follow())
            except Exception as error:
                cause = KAFKA_IS_AWAY if isinstance(error, KafkaError | TimeoutError) else cause_of(error)
                if name not in self._troubles:
                    log.warning("cannot follow", what=name, cause=cause)
                self._troubles[name] = cause
            await asyncio.sleep(_RETRY_SECONDS)

    async def _take_results(self, as_json: Callable[[bytes], bytes], records: Weighted) -> None:
        results = []
        for record, count in records:
            # A result with several labels may have gone to several routes.
            own = result_in(record, as_json)
            if own and (own.needs_review or record.topic not in self._topics.routes_for(own.given)[1:]):
                results.append((own, count))
                self.dead_letters.observe_result(record)
        champion, manifest = self._versions.pointer.champion, self._versions.champion
        self.live.observe(results, champion, manifest.baseline if manifest else None)
        self.queue.observe((result for result, _ in results), champion or "")

    async def _follow_results(self, sampler: Sampler) -> AsyncIterator[None]:
        since = datetime.now(UTC) - timedelta(seconds=SECONDS_SHOWN)
        async for _ in sampler.rounds(_RESULTS_AT_FIRST, _RESULTS_A_ROUND, since):
            await self._take_results(bytes, [])  # time passes, and champions change, without results too
            yield
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _take_corrections(self, reader: CorrectionReader, records: Weighted) -> None:
        # An Avro value may have to wait for its schema.
        read = await asyncio.to_thread(lambda: [(record, reader.read(record)) for record, _ in records])
        erased_texts = await self._versions.erasures.get_texts()
        for record, correction in read:
            if isinstance(correction, Correction) and correction.text in erased_texts:
                self.decisions.observe(record, replace(correction, text=None))
            else:
                self.decisions.observe(record, correction)

    async def _follow_corrections(self, sampler: Sampler) -> AsyncIterator[None]:
        async for _ in sampler.rounds(MOST_REMEMBERED, MOST_REMEMBERED):
            self._more_corrections.clear()
            async with self._corrections_read:
                self._rounds_of_corrections += 1
                self._corrections_read.notify_all()
            yield
            with suppress(TimeoutError):
                await asyncio.wait_for(self._more_corrections.wait(), _LAG_SECONDS)

    async def _take_dead_letters(self, records: Weighted) -> None:
        for record, count in records:
            self.dead_letters.observe(record, count)

    async def _follow_dead_letters(self, sampler: Sampler) -> AsyncIterator[None]:
        async for _ in sampler.rounds(_RESULTS_AT_FIRST, _RESULTS_A_ROUND):
            yield
            await asyncio.sleep(4 * _PAUSE_SECONDS)

    async def _fetch_texts(self) -> AsyncIterator[None]:
        while True:
            # Not before the decisions are known, or a decided document would show for a moment.
            queued = self.queue.without_text() if self._rounds_of_corrections else []
            latest = self.live.without_text()
            found = (
                await self.documents.at([result.source for result in (*latest, *queued)])
                if latest or queued
                else {}
            )
            for result, is_latest in (
                *((each, True) for each in latest),
                *((each, False) for each in queued),
            ):
                document, produced_at = found.get(result.source, (None, None))
                text = document.text if document and document.id_at(result.source) == result.id else None
                if is_latest:
                    manifest = self._versions.champion
                    shown = visible(text, manifest.cleaning) if text and manifest else text
                    self.live.take_text(
                        result,
                        shown if isinstance(shown, str) else None,
                        text_key(text) if text else None,
                        produced_at if text else None,
                    )
                else:
                    self.queue.take_text(result, text)
            yield
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _follow_workers(self) -> AsyncIterator[None]:
        settings, letters = self._settings, self._topics.dead_letters
        # They subscribe to nothing, so they never join. Unlike the admin client, they wait for a new coordinator.
        async with (
            consuming(settings, group_id=settings.workers_group) as group,
            consuming(settings, group_id=replay_group(settings)) as replays,
        ):
            while True:
                await self.documents.at([])
                held = {TopicPartition(*place): own for place, own in self.documents.held.items()}
                async with asyncio.timeout(_SECONDS_FOR_COMMITS):
                    lag = sum((await group.lag(held)).values())
                    self._workers = _Workers(
                        len((await group.describe_group(settings.workers_group)).clients), lag
                    )
                    with suppress(
                        GroupAuthorizationFailedError, TopicAuthorizationFailedError
                    ):  # only replay needs the right
                        commits = await replays.commits(partitions_of(await group.describe([letters])))
                        self.dead_letters.replayed = {
                            each.partition: places_in(own)[0] for each, own in commits.items()
                        }
                yield
                await asyncio.sleep(_LAG_SECONDS)

    async def _follow_labels(self) -> AsyncIterator[None]:
        while True:
            await asyncio.to_thread(self._versions.look_at_labels)
            yield
            await asyncio.sleep(2 * self._settings.champion_poll_seconds)

    async def _follow_erasures(self) -> AsyncIterator[None]:
        while True:
            await self._versions.erasures.refresh()
            yield
            await asyncio.sleep(self._settings.champion_poll_seconds)

    async def _follow_store(self) -> AsyncIterator[None]:
        prepared_for = None
        while True:
            await asyncio.to_thread(self._versions.look_again)
            champion, manifest = self._versions.pointer.champion, self._versions.champion
            if champion and manifest and champion != prepared_for and not manifest.parser.is_slow:
                await asyncio.to_thread(
                    self.explainer.prepare, prepared_for := champion
                )  # so that Why opens at once
            yield
            await asyncio.sleep(self._settings.champion_poll_seconds)

    async def _follow_gate(self) -> AsyncIterator[None]:
        """Queues the documents on which the champion differs from an unproven version, or from the shadow."""
        queued: object = None
        while True:
            question = self._versions.question
            name, sources = (
                (question.version, [Source(*each.source) for each in question.disagreements])
                if question
                else (None, [])
            )
            # Not before the decisions are known, as for the others.
            if self._rounds_of_corrections and (name, sources) != queued:
                self.queue.ask(
                    name, await self.results_for(await self.documents.at(sources)) if sources else []
                )
                queued = name, sources
            yield
            await asyncio.sleep(self._settings.champion_poll_seconds)

    async def results_for(self, found: Found) -> list[tuple[TimedResult, str]]:
        """The champion's, with their texts. Those that workers wrote may be another version's, or long gone."""
        if not (found and (champion := self._versions.pointer.champion)):
            return []
        texts, results = [document.text for document, _ in found.values()], []
        outcomes = await asyncio.to_thread(self.explainer.outcomes, texts, champion)
        for (source, (document, _)), own in zip(found.items(), outcomes, strict=True):
            if isinstance(own, Result):
                own.id, own.source, own.evidence = document.id_at(source), source, None
                results.append((TimedResult(**asdict(own)), document.text))
        return results
