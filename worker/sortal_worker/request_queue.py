"""The queue of `sortal serve`, which puts the documents of many requests in one batch."""

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from sortal_model.runtime.batches import MOST_ITEMS, estimated_words, in_batches
from sortal_model.text.preparing import Refusal
from sortal_services.messages.readers import Decoded
from sortal_services.messages.types import Document, Outcome
from sortal_services.serving.blame import KNOWN_GOOD, ComputeFailure
from sortal_services.serving.pipeline import Pipeline
from sortal_worker.metrics import Metrics, stages_of
from sortal_worker.status import Status
from sortal_worker.tracing import Span, Tracer

_MAX_QUEUED_BATCHES = 16  # per compute process
_RETRY_INTERVAL_SECONDS = 1


@dataclass(slots=True)
class _Piece:
    """At most a batch of one request."""

    decoded: Sequence[Decoded]
    size: float  # in batches
    arrived: float  # in Unix seconds
    decode_seconds: float
    span: Span | None
    outcomes: asyncio.Future[list[Outcome]]


class RequestQueue:
    """Requests are joined here, and not by the pipeline, so that the event loop too works once for each batch."""

    def __init__(
        self, pipeline: Pipeline, processes: int, status: Status, metrics: Metrics, tracer: Tracer | None
    ) -> None:
        self._pipeline, self._status, self._metrics, self._tracer = pipeline, status, metrics, tracer
        self._pieces: deque[_Piece] = deque()
        self._size, self._capacity, self._arrival = 0.0, processes * _MAX_QUEUED_BATCHES, asyncio.Event()

    @property
    def is_full(self) -> bool:
        return self._size >= self._capacity

    async def classify(self, decoded: Sequence[Decoded], arrived: float, span: Span | None) -> list[Outcome]:
        """A large request queues up again for each batch, so that it holds no small one up for long."""
        words, decode_seconds = self._pipeline.batch_words, max(0, time.time() - arrived)
        batches = list(in_batches(decoded, words, _count_characters))
        sizes = [
            max(estimated_words(sum(map(_count_characters, batch))) / words, len(batch) / MOST_ITEMS)
            for batch in batches
        ]
        outcomes: list[Outcome] = []
        in_flight: deque[_Piece] = deque()
        self._size += sum(sizes)
        try:
            for batch, size in zip(batches, sizes, strict=True):
                future = asyncio.get_running_loop().create_future()
                in_flight.append(
                    piece := _Piece(batch, size, arrived, decode_seconds / len(batches), span, future)
                )
                self._pieces.append(piece)
                self._arrival.set()
                if len(in_flight) * _MAX_QUEUED_BATCHES >= self._capacity:  # one for each process
                    outcomes += await in_flight.popleft().outcomes
            while in_flight:
                outcomes += await in_flight.popleft().outcomes
        finally:
            self._size -= sum(sizes)
            for piece in in_flight:
                piece.outcomes.cancel()
        return outcomes

    async def process_batches(self) -> None:
        """One of these runs for each compute process."""
        while True:
            pieces, size = [], 0.0
            while self._pieces and size < 1:
                if not (piece := self._pieces.popleft()).outcomes.cancelled():
                    pieces.append(piece)
                    size += piece.size
            if pieces:
                await self._process_batch(pieces)
            elif self._status.trouble:  # a server that is not ready gets no requests, so probe the model
                await asyncio.sleep(_RETRY_INTERVAL_SECONDS)
                with suppress(ComputeFailure):
                    await asyncio.wrap_future(self._pipeline.submit(KNOWN_GOOD))
                    self._status.clear("classify")
            else:
                self._arrival.clear()
                await self._arrival.wait()

    async def _process_batch(self, pieces: Sequence[_Piece]) -> None:
        decoded = list(chain.from_iterable(piece.decoded for piece in pieces))
        texts = [document.text for document in decoded if isinstance(document, Document)]
        try:
            answer = await asyncio.wrap_future(self._pipeline.submit(texts))
        except ComputeFailure as failure:
            self._status.report("classify", str(failure))
            for piece in pieces:
                if not piece.outcomes.done():
                    piece.outcomes.set_exception(failure)
            return
        self._status.clear("classify")
        started, outcomes = time.time(), answer.outcomes_among(decoded)
        remaining = iter(outcomes)
        for piece in pieces:
            piece_outcomes = list(islice(remaining, len(piece.decoded)))
            if not piece.outcomes.done():
                piece.outcomes.set_result(piece_outcomes)
        refusals = [
            (outcome, "decode" if outcome is document else "classify")
            for document, outcome in zip(decoded, outcomes, strict=True)
            if isinstance(outcome, Refusal)
        ]
        self._status.counts.update(
            results=len(decoded) - len(refusals), dead_letters=len(refusals), batches=1
        )
        decoding = pieces[0].arrived, sum(piece.decode_seconds for piece in pieces)
        stages = stages_of(answer, decoding, (started, max(0, time.time() - started)))
        arrivals = np.repeat([piece.arrived for piece in pieces], [len(piece.decoded) for piece in pieces])
        self._metrics.observe(answer, refusals, arrivals, stages)
        if self._tracer and (
            spans := [piece.span for piece in pieces if piece.span and not piece.outcomes.cancelled()]
        ):
            self._tracer.link(spans, stages, len(decoded))


def _count_characters(decoded: Decoded) -> int:
    return len(decoded.text) if isinstance(decoded, Document) else 0
