"""Faust's aiokafka driver, with batch-level fetching and our commit rule.

It uses private names of Faust and aiokafka, which is why both are pinned.
Unchanged, Faust can commit past work in flight, and spends over 100 µs on each record.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import structlog
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from aiokafka.errors import ConsumerStoppedError, KafkaError
from faust.transport.drivers import aiokafka as faust_driver
from faust.types import TP, ConsumerMessage

from sortal_model.arrays import runs_within
from sortal_model.runtime.batches import MOST_ITEMS, estimated_words
from sortal_services.kafka.clients import why_unreachable
from sortal_services.kafka.consumer import Consumer
from sortal_services.kafka.topics import Topics, missing_topics
from sortal_services.kafka.writer import WriteFailure
from sortal_services.settings import Settings
from sortal_services.tasks import loudly
from sortal_worker.flow import SLICES_A_BATCH
from sortal_worker.guarantees import AtLeastOnce
from sortal_worker.ledger import Ledger, Slice
from sortal_worker.partitions import Bounds, Partitions, VersionMismatch
from sortal_worker.status import Status

log = structlog.get_logger()

_REQUEST_SECONDS, _SECONDS_TO_BEGIN = 5, 10
_SECONDS_BETWEEN_BUSY_FETCHES = 0.03
_NEVER_MS = 2**31 - 1
# Unpacked. Each byte is held several times over, as a record, a text and a result.
_MOST_WORDS_HELD = estimated_words(16 << 20)


@dataclass(frozen=True)
class Shared:
    settings: Settings
    ledger: Ledger
    status: Status
    slice_words: Callable[[], int]  # it follows the version in service
    guarantee: AtLeastOnce
    bounds: Bounds
    client_id: str
    version: str  # as in `CommitMetadata`
    refusal: asyncio.Future[VersionMismatch]  # its result stops the worker


class StandIn(bytes):
    """Carries a whole slice through Faust as if it were one record's value."""

    slice: Slice


class _ConsumerThread(faust_driver.AIOKafkaConsumerThread):
    partitions: Partitions

    def _create_worker_consumer(self, transport: Transport) -> Consumer:
        shared, settings = transport.shared, transport.shared.settings
        session_ms = int(settings.session_timeout_seconds * 1000)
        consumer = Consumer(
            settings,
            client_id=shared.client_id,
            group_id=settings.workers_group,
            partition_assignment_strategy=[RoundRobinPartitionAssignor],
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(1000, session_ms // 3),
            rebalance_timeout_ms=int((settings.drain_seconds + _REQUEST_SECONDS + 5) * 1000),
            # A worker that is held up must not leave the group: the pipeline has its own deadlines.
            max_poll_interval_ms=_NEVER_MS,
        )
        self.partitions = Partitions(
            consumer, Topics.of(settings).documents, shared.status, shared.bounds, shared.version
        )
        return consumer

    async def run[Value](
        self, work: Callable[[], Awaitable[Value]], seconds: float | None = _REQUEST_SECONDS
    ) -> Value:
        """From the main thread."""

        async def in_time() -> Value:
            async with asyncio.timeout(seconds):
                return await work()

        try:
            return await loudly(self.call_thread(in_time))
        except RuntimeError, ConsumerStoppedError:
            if self.consumer.leaving or self.app.should_stop:  # which cancels what the thread was doing
                raise KafkaError("the worker is stopping") from None
            raise


class _Consumer(faust_driver.Consumer):
    _thread: _ConsumerThread

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.shared: Shared = self.transport.shared
        self.connected = False  # the group has called, which shows that the consumer has started
        self.leaving = False
        self._beginning, self._failed_at = asyncio.Lock(), 0.0
        self._last_words = 0  # in the last fetch

    def _new_consumer_thread(self) -> _ConsumerThread:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def getmany(self, timeout: float) -> AsyncIterator[tuple[TP, ConsumerMessage]]:
        await self._flowing()
        partitions, ledger = self._thread.partitions, self.shared.ledger
        if self.leaving or ledger.words() > _MOST_WORDS_HELD:
            await self.sleep(0.01)
            return
        if not partitions.assignment:
            await self.begin()
        most = self.shared.slice_words()
        # What comes now would wait for an engine anyway, and tiny fetches take the time that the engines need.
        if self._last_words < SLICES_A_BATCH * most and ledger.words() > most / 2:
            await asyncio.sleep(_SECONDS_BETWEEN_BUSY_FETCHES)
        self._last_words = 0
        try:
            assignment, fetched = await self._thread.run(partial(partitions.fetch, timeout), None)
        except KafkaError as error:
            if self.leaving or self.app.should_stop:
                return
            self.shared.status.report("read", f"cannot read documents: {error}")
            self._failed_at = time.monotonic()
            await self.sleep(0.5)
            return
        # Not at the first good fetch, which may be of the other partitions.
        if time.monotonic() - self._failed_at > _REQUEST_SECONDS:
            self.shared.status.clear("read")

        async def is_ours() -> bool:
            # Faust would drop what arrives during a rebalance, even if it is the new assignment's.
            await self._flowing()
            return bool(assignment) and assignment is partitions.assignment and not self.leaving

        for partition, (records, sizes, end) in fetched.items():
            of_each = np.maximum(estimated_words(np.array(sizes, int)), most // MOST_ITEMS)
            for run, words in runs_within(of_each, most):
                if not await is_ours():
                    return
                self._last_words += words
                yield self._stand_in(Slice(partition, records[run], words, records[run.stop - 1].offset + 1))
            if await is_ours():
                ledger.pass_over(partition, end)

    async def _flowing(self) -> None:
        if not self.flow_active:
            await self.wait(self.can_resume_flow)

    def _stand_in(self, fetched: Slice) -> tuple[TP, ConsumerMessage]:
        self.shared.ledger.add(fetched)
        value, tp = StandIn(b"slice"), TP(*fetched.partition)
        value.slice = fetched
        # The offset is always 0, which turns off Faust's own search for gaps and repeats.
        return tp, ConsumerMessage(
            *tp, 0, 0.0, 0, [], None, value, None, tp=tp, generation_id=self.app.consumer_generation_id
        )

    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        self.connected = True
        self.shared.status.lag = {}
        await super().on_partitions_revoked(revoked)
        await self.shared.guarantee.give_up()

    async def perform_seek(self) -> None:
        """Faust calls this before it resumes. `begin` does its work."""

    async def leave(self) -> None:
        """Finish, commit and leave the group, before Faust begins to stop.

        Faust blocks this thread while it stops the consumer's, where a rebalance may be waiting for this one.
        """
        self.leaving = True
        await self.wait_empty()
        await self._thread.run(self._thread._ensure_consumer().stop, None)

    async def begin(self) -> None:
        """Nothing of an assignment is read until this has succeeded."""
        status, partitions = self.shared.status, self._thread.partitions
        async with self._beginning:
            if self.leaving or self.shared.refusal.done() or not (assignment := partitions.waiting):
                return
            try:
                await self.shared.guarantee.begin(assignment.tps, partitions)
                backlog = await self._thread.run(partial(partitions.begin, assignment), _SECONDS_TO_BEGIN)
            except WriteFailure:  # which is reported
                return
            except VersionMismatch as error:
                self.shared.refusal.set_result(error)
                return
            except (KafkaError, TimeoutError) as error:
                status.report("begin", f"cannot read or commit the starting offsets: {error!r}")
                return
            if backlog is not None:
                status.joined = True
                status.clear("begin")
                if not backlog:  # or else the next transaction will tell
                    status.clear("transaction")
                log.info(
                    "ready", partitions=sorted(tp.partition for tp in self.assignment()), backlog=backlog
                )

    async def check_brokers(self) -> None:
        if self.leaving:
            return
        settings, status = self.shared.settings, self.shared.status
        try:
            found = await self._thread.run(self._thread._ensure_consumer().topics)
        except KafkaError, TimeoutError:
            if not self.leaving:
                cause = await why_unreachable(settings)
                status.report("kafka", cause or "cannot reach Kafka at the addresses that it advertises")
            return
        topics = Topics.of(settings)
        if missing := [name for name in topics.for_workers if name not in found]:
            status.report("kafka", str(missing_topics(missing)))
        else:
            status.clear("kafka")
        if settings.http:
            with suppress(KafkaError, TimeoutError):  # a partition's leader may be on the move
                status.lag = await self._thread.run(self._thread.partitions.lag)

    async def is_done(self) -> bool:
        with suppress(KafkaError, TimeoutError):  # `check_brokers` reports an outage
            return self.shared.status.joined and await self._thread.run(self._thread.partitions.are_done)
        return False

    async def force_commit(self, topics: object = None, start_new_transaction: bool = True) -> bool:
        if not self.shared.ledger.uncommitted():
            return False
        thread = self._thread
        try:
            await self.shared.guarantee.commit(
                lambda offsets: thread.run(partial(thread.partitions.commit, offsets))
            )
        except (KafkaError, TimeoutError, WriteFailure) as error:
            log.warning(
                "cannot commit; what is past the last commit may be read again", cause=type(error).__name__
            )
            return False
        return True

    async def wait_empty(self) -> None:
        """Before a rebalance or an exit: finish what is in flight, unless that is hopeless, and commit."""
        ledger, status = self.shared.ledger, self.shared.status
        ledger.stop_taking()
        deadline = time.monotonic() + self.shared.settings.drain_seconds
        while ledger.in_flight() and not status.trouble and time.monotonic() < deadline:
            await asyncio.sleep(0.005)
        if unfinished := ledger.in_flight():
            log.warning("leaving documents uncommitted, to be read again", documents=unfinished)
        await self.maybe_wait_for_commit_to_finish()
        await self.commit()
        await self.shared.guarantee.give_up()

    # The ledger does the work of these three.

    def track_message(self, message: object) -> None:
        pass

    def ack(self, message: object) -> bool:
        return True

    def verify_event_path(self, now: float, tp: TP) -> None:
        pass


class Transport(faust_driver.Transport):
    Consumer = _Consumer
    shared: Shared
