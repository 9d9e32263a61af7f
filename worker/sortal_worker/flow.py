"""The worker's loop: submit what arrives, deliver the answers in order, then let the offsets go."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise, starmap
from typing import NamedTuple

import numpy as np

from sortal_model.text.preparing import Refusal
from sortal_services.kafka.topics import Topics
from sortal_services.kafka.writer import WriteFailure
from sortal_services.messages.readers import DocumentReader
from sortal_services.messages.results import register_results, result_writer
from sortal_services.messages.types import Record, RegistryOutage
from sortal_services.serving.batching import Answer
from sortal_services.serving.blame import ComputeFailure
from sortal_services.serving.codec import Records
from sortal_services.serving.pipeline import Pipeline
from sortal_services.serving.shadow import Shadow
from sortal_services.settings import Settings
from sortal_worker.delivery import Delivery, Part
from sortal_worker.guarantees import AtLeastOnce
from sortal_worker.ledger import Ledger, Slice, State
from sortal_worker.metrics import Metrics, stages_of
from sortal_worker.status import Status
from sortal_worker.tracing import Tracer

SLICES_A_BATCH = 4
_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 3.0
_SLOW_WRITE_SECONDS = 10


@dataclass
class _Work:
    slices: list[Slice]
    counts: list[int]  # of each slice's `records`
    records: list[Record]  # without the tombstones
    values: list[bytes | Refusal]  # theirs, unframed
    started: float  # in Unix seconds
    unframing_seconds: float

    def absorb(self, later: _Work) -> None:
        self.slices += later.slices
        self.counts += later.counts
        self.records += later.records
        self.values += later.values
        self.unframing_seconds += later.unframing_seconds


class Observers(NamedTuple):
    """Each is told of what has been delivered, if it is wanted."""

    metrics: Metrics | None
    shadow: Shadow | None
    tracer: Tracer | None


class Flow:
    def __init__(
        self,
        settings: Settings,
        pipeline: Pipeline,
        guarantee: AtLeastOnce,
        ledger: Ledger,
        status: Status,
        observers: Observers,
        backlog_group: str | None,
    ) -> None:
        self._backlog_group = backlog_group
        self._documents, self._topics = DocumentReader(settings), Topics.of(settings)
        self._frame = register_results(settings, self._topics.outputs)
        self._encode_result = result_writer(settings, self._frame)
        self._pipeline, self._guarantee, self._ledger, self._status = pipeline, guarantee, ledger, status
        self._metrics, self._shadow, self._tracer = observers
        self._arrivals: asyncio.Queue[Slice] = asyncio.Queue(SLICES_A_BATCH)
        # The driver stops fetching before these grow too many.
        self._flying: deque[tuple[_Work, Future[Answer]]] = deque()
        self._flying_count = asyncio.Semaphore(0)

    async def accept(self, fetched: Slice) -> None:
        """Waits while the worker is full, which in the end stops the fetching."""
        await self._arrivals.put(fetched)

    async def submit_arrivals(self) -> None:
        while True:
            await self._pipeline.room()
            while self._status.trouble.keys() & {"classify", "write"}:
                await asyncio.sleep(_FIRST_PAUSE)
            if not self._ledger.take(arrival := await self._arrivals.get()):
                continue
            if self._documents.may_wait:
                work = await self._keep_trying(
                    "decode", [arrival], partial(asyncio.to_thread, self._unframe, arrival)
                )
            else:
                work = self._unframe(arrival)
            if work:
                self._flying.append((work, self._submit(work)))
                self._flying_count.release()

    async def deliver_answers(self) -> None:
        """In the order of their arrival, so one key's results leave in input order."""
        while True:
            work, answer = await self._next_batch()
            if isinstance(answer, ComputeFailure):
                self._status.report("classify", str(answer))
                if not (
                    again := await self._keep_trying("classify", work.slices, partial(self._classify, work))
                ):
                    continue
                answer = again
            await self._guarantee.pace()
            # One write takes all that is ready, or slow brokers would make small batches queue up.
            ready = [(work, answer)]
            while self._flying and (later := self._flying[0][1]).done() and not later.exception():
                work, answer = await self._next_batch()
                assert isinstance(answer, Answer)
                ready.append((work, answer))
            await self._deliver(ready)

    def _unframe(self, arrival: Slice) -> _Work:
        started, records = time.time(), [record for record in arrival.records if record.value is not None]
        values = self._documents.unframed_all(records)
        return _Work([arrival], [len(records)], records, values, started, max(0, time.time() - started))

    def _submit(self, work: _Work) -> Future[Answer]:
        return self._pipeline.submit(Records.of(work.records, work.values, self._frame))

    async def _classify(self, work: _Work) -> Answer:
        return await asyncio.wrap_future(self._submit(work))

    async def _next_batch(self) -> tuple[_Work, Answer | ComputeFailure]:
        """The oldest work, with all that shared its batch."""
        await self._flying_count.acquire()
        work, future = self._flying.popleft()
        answer: Answer | ComputeFailure
        try:
            answer = await asyncio.wrap_future(future)
        except ComputeFailure as failure:
            answer = failure
        while self._flying and (later := self._flying[0][1]).done():
            if (
                isinstance(answer, Answer)
                and not later.exception()
                and (both := answer.joined_to(later.result()))
            ):
                answer = both
            elif later.exception() is not answer:
                break
            await self._flying_count.acquire()
            work.absorb(self._flying.popleft()[0])
        return work, answer

    async def _deliver(self, ready: list[tuple[_Work, Answer]]) -> None:
        started, parts, made = time.time(), list[Part](), []
        for work, answer in ready:
            spans = self._tracer.of_records(work.records, work.started) if self._tracer else {}
            delivery = Delivery(self._topics, work.records, answer, self._encode_result, self._backlog_group)
            places = starmap(range, pairwise(accumulate(work.counts, initial=0)))
            parts += (Part(each, delivery, own) for each, own in zip(work.slices, places, strict=True))
            made.append((work, answer, delivery, spans))
        if (
            await self._keep_trying("write", [each.slice for each in parts], partial(self._write, parts))
            is None
        ):
            return
        write_seconds = max(0, time.time() - started)
        for work, answer, delivery, spans in made:
            delivery.log_dead_letters()
            dead, read = len(delivery.refusals), sum(len(each.records) for each in work.slices)
            self._status.counts.update(
                results=len(work.records) - dead,
                dead_letters=dead,
                tombstones=read - len(work.records),
                batches=1,
            )
            decoding = work.unframing_seconds + answer.counters.get("decode_seconds", 0)
            encoding = answer.counters.get("encode_seconds", 0)
            stages = stages_of(
                answer, (work.started, decoding), (started - encoding, encoding + write_seconds)
            )
            if self._metrics:
                stamps = np.array([record.timestamp for record in work.records])
                self._metrics.observe(answer, delivery.refusals.values(), stamps / 1000, stages)
            if self._shadow:
                self._shadow.offer(work.records, work.values, answer)
            if self._tracer and spans:
                self._tracer.link(list(spans.values()), stages, len(work.records))
                for place, span in spans.items():
                    refusal, _ = delivery.refusals.get(place, (None, ""))
                    self._tracer.describe(span, refusal or delivery.outcomes[place])
                    span.end()

    async def _write(self, parts: list[Part]) -> bool:
        # The producer retries an outage by itself, in silence.
        alarm = asyncio.get_running_loop().call_later(
            _SLOW_WRITE_SECONDS, self._status.report, "write", "the brokers are not accepting results"
        )
        try:
            await self._guarantee.write(parts)
        finally:
            alarm.cancel()
        return True

    async def _keep_trying[Value](
        self, stage: str, slices: list[Slice], attempt: Callable[[], Awaitable[Value]]
    ) -> Value | None:
        """None if the batch is given up first, by a rebalance or a shutdown."""
        pause = _FIRST_PAUSE
        try:
            while any(each.state is State.TAKEN for each in slices):
                try:
                    return await attempt()
                except (ComputeFailure, WriteFailure, RegistryOutage) as failure:
                    self._status.report(stage, str(failure))
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
            return None
        finally:
            self._status.clear(stage)
