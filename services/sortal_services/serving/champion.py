"""Follows the champion: each new one is copied, verified, loaded and warmed up aside, and then swapped in."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

import structlog

from sortal_model.errors import SortalError
from sortal_model.text.labels import normalised
from sortal_services.serving.pipeline import Pipeline
from sortal_services.settings import Settings
from sortal_services.store.models import ModelStore
from sortal_services.store.pointer import Pointer
from sortal_services.store.runs import Runs, read_runs
from sortal_services.store.version import Version

log = structlog.get_logger()

# A refused version may only have been half copied, so it is tried again, ever more rarely.
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 2, 120
_POLLS_BETWEEN_READS = 10  # of all but the pointer


class Follower:
    def __init__(self, settings: Settings, processes: int, only: str | None = None) -> None:
        """Starts on the champion or, failing that, on the last good version. Raises if there is none.

        With `only`, it serves that version and follows nothing.
        """
        self._settings, self.swaps, self.runs = settings, Counter(done=0, refused=0), Runs()
        self._store = ModelStore(settings)
        self._stopping = threading.Event()
        self._settled: Pointer | None = None
        self._refused: Pointer | None = None
        self._retry_at, self._retry_seconds = 0.0, 0.0
        self._store_answers, self._read_more_at = True, 0.0
        failures: list[Exception] = []
        for candidate in [partial(self._store.open, only, copy=True)] if only else self._candidates(failures):
            try:
                if version := candidate():
                    self.pipeline = Pipeline(version, settings, processes, settings.batch_wait_ms / 1000)
                    break
            except (SortalError, OSError) as failure:
                failures.append(failure)
        else:
            raise failures[0]
        if failures:
            log.warning("starting on the last good version", cause=str(failures[0]))
        self.model = self.pipeline.version.name
        if not only:
            self._now_serving()
            threading.Thread(target=self._follow, name="champion", daemon=True).start()

    def close(self) -> None:
        self._stopping.set()
        self.pipeline.close()

    def _candidates(self, failures: list[Exception]) -> Iterator[Callable[[], Version | None]]:
        store = self._store
        try:
            line = store.pointer().line
            if not line:
                failures.append(store.no_model())
                store.storage.check_reachable()
                return  # a store that is there and empty has no use for an old copy
        except (SortalError, OSError) as failure:
            failures.append(failure)
            line = []
        openers: list[Callable[[], Version | None]] = [partial(store.open, name, copy=True) for name in line]
        yield from [*openers[:1], store.copies.last_good, *openers[1:]]

    def _follow(self) -> None:
        while not self._stopping.wait(self._settings.champion_poll_seconds):
            pointer = self._read_pointer()
            too_soon = pointer == self._refused and time.monotonic() < self._retry_at
            if pointer is None or pointer == self._settled or too_soon:
                continue
            try:
                self._swap(pointer)
            except Exception as error:  # whatever it is, the version in service must go on
                self._refuse(pointer, error)

    def _read_pointer(self) -> Pointer | None:
        try:
            pointer = self._store.pointer()
            if pointer.champion is None:
                raise self._store.no_model()
            if time.monotonic() >= self._read_more_at:
                self._store.set_thresholds(self.pipeline.version)
                self.runs = read_runs(self._store.storage) if self._settings.http else self.runs
                self._read_more_at = (
                    time.monotonic() + _POLLS_BETWEEN_READS * self._settings.champion_poll_seconds
                )
        except Exception as error:
            if self._store_answers:
                log.warning("cannot read the model store", cause=str(error), serving=self.model)
            self._store_answers = False
            return None
        if not self._store_answers:
            log.info("the model store is back")
        self._store_answers = True
        return pointer

    def _swap(self, pointer: Pointer) -> None:
        started, version = time.monotonic(), self._store.open(pointer.champion, copy=True)
        if version.folder != self.pipeline.version.folder:
            self.pipeline.swap(version)
            log.info(
                "swapped",
                model=version.name,
                was=self.model,
                seconds=round(time.monotonic() - started, 2),
            )
            self.swaps["done"] += 1
            self._now_serving()
        self._settled, self._refused = pointer, None

    def _refuse(self, pointer: Pointer, error: Exception) -> None:
        if pointer != self._refused and not self._stopping.is_set():
            log.error("version refused", model=pointer.champion, cause=str(error), serving=self.model)
            self.swaps["refused"] += 1
            self._refused, self._retry_seconds = pointer, _FIRST_RETRY_SECONDS
        self._retry_at = time.monotonic() + self._retry_seconds
        self._retry_seconds = min(2 * self._retry_seconds, _LAST_RETRY_SECONDS)

    def _now_serving(self) -> None:
        self.model = self.pipeline.version.name
        manifest = self.pipeline.version.manifest
        if self._settings.clean not in ("none", manifest.cleaning):
            log.warning(
                "'clean' takes effect at training, and this version keeps its own", its=manifest.cleaning
            )
        labels = {normalised(label) for label in manifest.labels}
        if unknown := [label for label in self._settings.routes if normalised(label) not in labels]:
            log.warning("routes for labels that this version does not have", labels=unknown)
        self._store.copies.mark_good(self.pipeline.version)
