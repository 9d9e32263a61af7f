"""Requests wait here for an engine, which takes as many as fill a batch. So batches grow just when engines are busy."""

import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace

from sortal_model.runtime.batches import CHARACTERS_PER_WORD, MOST_ITEMS
from sortal_model.scoring.predictions import Predictions
from sortal_model.text.preparing import Refusal
from sortal_services.messages.types import Outcome
from sortal_services.serving.blame import ComputeFailure
from sortal_services.serving.codec import Encoded, Items, Records, outcomes_of
from sortal_services.store.version import Version

_LEAST_TEXT_SHARE = 1 / 16  # which bounds a batch if the records suddenly change


@dataclass(frozen=True)
class Answer:
    """To one request: a stretch of the batch that it was in."""

    version: Version
    batch: Predictions
    encoded: Encoded | None  # of the whole batch, if it has records
    start: int
    stop: int
    counters: Mapping[str, float]  # of the whole batch, for its first request only
    started: float  # when an engine took the batch, in Unix seconds

    @property
    def predictions(self) -> Predictions:
        return self.batch.take(self.start, self.stop)

    def joined_to(self, later: Answer) -> Answer | None:
        """None unless that is the next stretch of the same batch."""
        return (
            replace(self, stop=later.stop) if later.batch is self.batch and later.start == self.stop else None
        )

    def outcomes(self) -> list[Outcome]:
        return outcomes_of(self.predictions, self.version.manifest, self.version.name)

    def outcomes_among(self, decoded: Sequence[object]) -> list[Outcome]:
        """It answers those of `decoded` that are not refusals already. Those that are keep their places."""
        if len(outcomes := self.outcomes()) == len(decoded):
            return outcomes
        found = iter(outcomes)
        return [each if isinstance(each, Refusal) else next(found) for each in decoded]


@dataclass(frozen=True)
class Request:
    items: Items
    size: float  # in batches
    due: float  # when it stops waiting for company
    answer: Future[Answer]


class Batcher:
    def __init__(self, engines: int, wait_seconds: float) -> None:
        self._engines, self._wait_seconds = engines, wait_seconds
        self._changed = threading.Condition()
        self._waiting: deque[Request] = deque()
        self._size, self._text_share = 0.0, 1.0
        self._served_by: object = None
        self._room: Future[None] | None = None

    def put(self, items: Items, batch_words: int) -> Future[Answer]:
        characters = items.size * self._text_share if isinstance(items, Records) else sum(map(len, items))
        size = max((characters // CHARACTERS_PER_WORD + len(items)) / batch_words, len(items) / MOST_ITEMS)
        request = Request(items, size, time.monotonic() + self._wait_seconds, Future())
        with self._changed:
            if self._served_by is None:
                raise ComputeFailure("the pipeline is closed")
            self._waiting.append(request)
            self._size += size
            self._changed.notify()
        return request.answer

    def note_text_share(self, share: float) -> None:
        """Of the bytes in the latest records. Those that are mostly metadata would otherwise make tiny batches."""
        self._text_share = max(share, _LEAST_TEXT_SHARE)

    def room(self) -> Future[None] | None:
        """None if there is room already."""
        with self._changed:
            if self._size >= self._engines and self._room is None:
                self._room = Future()
                self._room.set_running_or_notify_cancel()  # several may wait for it, so none may cancel it
            return self._room

    def take(self, pool: object) -> list[Request] | None:
        """Waits for a batch. None once the requests go to another pool."""
        with self._changed:
            while self._served_by is pool:
                seconds = self._waiting[0].due - time.monotonic() if self._waiting else None
                if seconds is not None and (seconds <= 0 or self._size >= 1):
                    return self._next_batch()
                self._changed.wait(seconds)
            return None

    def hand_to(self, pool: object | None) -> None:
        """With None it closes, and whatever waits fails."""
        with self._changed:
            self._served_by = pool
            self._changed.notify_all()
            while pool is None and self._waiting:
                for request in self._next_batch():
                    request.answer.set_exception(ComputeFailure("the pipeline is closed"))

    def _next_batch(self) -> list[Request]:
        batch, size = [], 0.0
        while self._waiting and size < 1:
            size += (request := self._waiting.popleft()).size
            if request.answer.set_running_or_notify_cancel():
                batch.append(request)
        self._size = self._size - size if self._waiting else 0
        if self._waiting:
            self._changed.notify()
        if self._room and self._size < self._engines:
            room, self._room = self._room, None
            room.set_result(None)
        return batch
