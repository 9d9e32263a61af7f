"""The engines that serve one version."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Protocol

import structlog

from sortal_model.runtime.batches import estimated_words
from sortal_model.runtime.counters import Counters, new_counters
from sortal_model.scoring.predictions import Predictions
from sortal_model.text.preparing import LONGEST_TEXT, Refusal
from sortal_services.processes import ONE_THREAD, python_child
from sortal_services.serving.batching import Answer, Batcher
from sortal_services.serving.blame import KNOWN_GOOD, ComputeFailure, one_by_one
from sortal_services.serving.codec import Answered, Batch, Codec, Items, Records
from sortal_services.settings import Settings
from sortal_services.store.version import Version

log = structlog.get_logger()

_LOADING_SECONDS = 600  # Stanza may have a model to download
_SECONDS_TO_FLUSH_THE_CACHE = 3


class EngineProcess:
    """For one thread at a time, but any thread may close it."""

    def __init__(self, folder: Path, settings: Settings, batch_words: int, when_idle: bool) -> None:
        self._folder, self._settings, self._batch_words, self._when_idle = (
            folder,
            settings,
            batch_words,
            when_idle,
        )
        self._closed = self._loaded = False
        self._spawn()

    def answer(self, batch: Batch) -> Answered:
        if self._closed:
            raise ComputeFailure("the pipeline is closed")
        if (status := self._child.process.poll()) is not None:
            log.warning("replacing a compute process", status=status)
            self._stop()
            self._spawn()
        if not self._loaded:
            self._ask((self._folder, self._settings), _LOADING_SECONDS)
            self._loaded = True
            if self._when_idle:  # not before, or on a busy machine it would never finish loading
                self._child.run_only_when_idle()
        # A long document may fill many batches by itself, and gets time to match.
        words = estimated_words(min(LONGEST_TEXT, batch.longest))
        return self._ask(batch, self._settings.compute_timeout_seconds * max(1, words / self._batch_words))

    def close(self, patience_seconds: float) -> None:
        self._closed = True
        self._stop(patience_seconds)

    def _spawn(self) -> None:
        self._connection, self._child = python_child("sortal_services.serving.engine", ONE_THREAD)
        self._loaded = False

    def _ask(self, request: object, seconds: float) -> Answered:
        try:
            self._connection.send(request)
            if not self._connection.poll(seconds):
                self._stop()
                raise ComputeFailure(f"no answer within {seconds:g} s")
            answer = self._connection.recv()
        except EOFError, OSError:
            raise ComputeFailure(f"the compute process ended with status {self._stop(1)}") from None
        if isinstance(answer, ComputeFailure):
            if not self._loaded:
                self._stop(1)
            raise answer
        return answer

    def _stop(self, patience_seconds: float = 0) -> int:
        self._connection.close()
        return self._child.stop(patience_seconds)


class _AnyEngine(Protocol):
    def answer(self, batch: Batch) -> Answered: ...


class EnginePool:
    """Loaded and warm once it is made. With no processes, one engine runs on a thread of this one."""

    def __init__(self, version: Version, settings: Settings, processes: int, when_idle: bool) -> None:
        self.version, self.batch_words = version, settings.batch_words or version.manifest.batch_words
        self._processes = [
            EngineProcess(version.folder, settings, self.batch_words, when_idle) for _ in range(processes)
        ]
        self._engines: list[_AnyEngine] = [*self._processes]
        self._threads: list[threading.Thread] = []
        self._own, self._codec = None, Codec(version.manifest, settings)
        warming = ThreadPoolExecutor(max(1, processes))
        try:
            if not processes:
                from sortal_services.serving.engine import Engine  # only such a pool needs ONNX Runtime here

                self._own = Engine(version.folder, settings)
                self._engines = [self._own]
            list(warming.map(lambda engine: engine.answer(self._batch_of([KNOWN_GOOD])), self._engines))
        except BaseException:
            self.close()
            raise
        finally:
            warming.shutdown(wait=False)

    def serve(self, batcher: Batcher) -> None:
        """Until the batcher is handed to another pool."""
        batcher.hand_to(self)
        for engine in self._engines:
            self._threads.append(
                thread := threading.Thread(None, self._work, "engine", (engine, batcher), daemon=True)
            )
            thread.start()

    def finish(self) -> None:
        """Close once the batches at work are answered."""
        self._join()
        self.close()

    def close(self) -> None:
        for process in self._processes:
            process.close(_SECONDS_TO_FLUSH_THE_CACHE)
        if self._own:
            self._join()  # native code must not be running when Python ends
            self._own.close()

    def _join(self) -> None:
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join()

    def _work(self, engine: _AnyEngine, batcher: Batcher) -> None:
        while (requests := batcher.take(self)) is not None:
            try:
                answers = self._answers(engine, [each.items for each in requests], batcher)
            except Exception as failure:
                for request in reversed(requests):
                    request.answer.set_exception(failure)
            else:
                # From the last, so that whoever wakes at the first finds the whole batch done.
                for request, answer in zip(reversed(requests), reversed(answers), strict=True):
                    request.answer.set_result(answer)

    def _batch_of(self, requests: Sequence[Items]) -> Batch:
        return Batch(requests, self.version.name, self.version.review_below)

    def _answers(self, engine: _AnyEngine, requests: Sequence[Items], batcher: Batcher) -> list[Answer]:
        batch, started = self._batch_of(requests), time.time()
        try:
            found, encoded, counters = engine.answer(batch)
        except ComputeFailure:
            # Decoded here, since the text to blame may end the process that holds the others.
            counters = new_counters()
            found, encoded = self._codec.answer(batch, partial(self._blaming, engine, counters), counters)
        if encoded and (size := sum(each.size for each in requests if isinstance(each, Records))):
            batcher.note_text_share(encoded.characters / size)
        spans = pairwise(accumulate(map(len, requests), initial=0))
        return [
            Answer(self.version, found, encoded, *span, {} if number else counters, started)
            for number, span in enumerate(spans)
        ]

    def _blaming(self, engine: _AnyEngine, counters: Counters, texts: Sequence[str]) -> Predictions:
        def predict(some: Sequence[str]) -> Predictions:
            found, _, own = engine.answer(self._batch_of([some]))
            for name, amount in own.items() if some is not KNOWN_GOOD else ():
                counters[name] += amount
            return found

        return Predictions.join(
            [
                Predictions.refusing(self.version.manifest, {0: own}) if isinstance(own, Refusal) else own
                for own in one_by_one(predict, texts)
            ]
        )
