"""Redis behind a deadline. Whatever goes wrong, the caller sees only misses."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any

import structlog

from sortal_services.cache.client import PROBE_KEYS, SOCKET_SECONDS, RedisClient
from sortal_services.settings import Settings

log = structlog.get_logger()

_SECONDS_BETWEEN_PROBES = 1.0


class CacheConnection:
    """One background thread talks to Redis, so that the deadline also covers DNS and half-sent replies."""

    def __init__(self, settings: Settings, patient: bool = False) -> None:
        self._client = RedisClient(settings)
        self._ttl_seconds = settings.cache_ttl_seconds
        self._timeout_seconds = max(settings.cache_timeout_ms / 1000, SOCKET_SECONDS if patient else 0)
        self._thread = ThreadPoolExecutor(1, "cache")
        self._up = True
        self._refusing_writes = False
        self._next_probe = 0.0
        # Connecting takes several round trips, which the first batch should not be charged for.
        self._latest = self._start(partial(self._client.get, PROBE_KEYS))
        wait([self._latest], max(0.25, self._timeout_seconds))

    def get(self, keys: Sequence[bytes]) -> Sequence[bytes | None]:
        if self._up:
            try:
                if values := self._start(partial(self._client.get, keys)).result(self._timeout_seconds):
                    return values
            except TimeoutError:
                self._went_down(f"no answer within {self._timeout_seconds * 1000:g} ms")
        elif self._latest.done() and time.monotonic() >= self._next_probe:
            self._next_probe = time.monotonic() + _SECONDS_BETWEEN_PROBES
            self._start(self._probe)
        return [None] * len(keys)

    def put(self, values: Mapping[bytes, bytes]) -> None:
        """Returns at once; the write follows in the background."""
        if self._up:
            self._start(partial(self._write, values))

    def close(self) -> None:
        wait([self._latest], SOCKET_SECONDS if self._up else 0)
        self._thread.shutdown(wait=False, cancel_futures=True)
        self._client.close()

    def _start(self, request: Callable[[], Any]) -> Future[Any]:
        def guarded() -> Any:
            try:
                return request()
            except Exception as error:
                self._went_down(f"{type(error).__name__}: {error}")
                return None

        self._latest = self._thread.submit(guarded)
        return self._latest

    def _write(self, values: Mapping[bytes, bytes]) -> None:
        refusal = self._client.put(values, self._ttl_seconds)
        if refusal and not self._refusing_writes:
            log.warning("Redis refuses new parses", cause=type(refusal).__name__)
        self._refusing_writes = refusal is not None

    def _probe(self) -> None:
        """It reads as a batch does, so that the cache is not called back only to fail again."""
        self._client.get(PROBE_KEYS)  # reconnects, so that only a plain read is timed
        started = time.monotonic()
        self._client.get(PROBE_KEYS)
        if time.monotonic() - started < self._timeout_seconds:
            self._up = True
            log.info("the parse cache is back")

    def _went_down(self, cause: str) -> None:
        if self._up:
            self._up = False
            self._next_probe = time.monotonic() + _SECONDS_BETWEEN_PROBES
            log.warning("going on without the parse cache", cause=cause)
