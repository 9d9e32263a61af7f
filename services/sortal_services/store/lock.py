"""An expiring lock in the model store, so that two retraining runs cannot collide."""

import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import msgspec
from msgspec import Struct

from sortal_model.errors import SortalError
from sortal_services.store.storage import Conflict, Storage

_FILE = "retraining.lock"
_FREE = b"{}"
_RENEWALS_IN_A_TERM = 10
# Clocks on different machines are trusted no further than this.
_LARGEST_CLOCK_ERROR = 600


class Busy(Exception):
    """Another run holds the lock, and is alive."""


class _Claim(Struct):
    host: str = "another run"
    token: str = ""
    renewed: float = 0
    seconds: float = 0


@contextmanager
def retraining_lock(storage: Storage, seconds: float) -> Iterator[Callable[[], None]]:
    """Yields a check, which raises if the lock has been lost. Call it before anything that must not be done twice."""
    lease = _Lease(storage, seconds)
    lease.acquire()
    done = threading.Event()

    def keep() -> None:
        while not done.wait(seconds / _RENEWALS_IN_A_TERM):
            with suppress(Exception):  # the next may succeed, and the run's own check raises if none has
                lease.renew()

    actions = threading.Thread(target=keep, daemon=True)
    actions.start()
    try:
        yield lease.renew
    finally:
        done.set()
        actions.join()
        with suppress(OSError, SortalError):
            lease.write(_FREE)


class _Lease:
    def __init__(self, storage: Storage, seconds: float) -> None:
        self._storage, self._seconds = storage, seconds
        self._token = uuid.uuid4().hex
        self._writing = threading.Lock()

    def acquire(self) -> None:
        """A holder is dead if a whole term passes, by our own clock, without a renewal."""
        seen = self._storage.read(_FILE)
        holder = _decode(seen)
        long_gone = time.time() - holder.renewed > holder.seconds + _LARGEST_CLOCK_ERROR
        deadline = time.monotonic() + (0 if long_gone else holder.seconds)
        while time.monotonic() < deadline:
            time.sleep(holder.seconds / _RENEWALS_IN_A_TERM / 4)
            if (now := self._storage.read(_FILE)) != seen:
                if now not in (None, _FREE):
                    raise Busy(_decode(now).host)
                seen = now
                break
        try:
            self._storage.replace(_FILE, self._claim(), seen)
        except Conflict:
            raise Busy(_decode(self._storage.read(_FILE)).host) from None

    def renew(self) -> None:
        self.write(self._claim())

    def write(self, data: bytes) -> None:
        with self._writing, suppress(Conflict):
            if _decode(stored := self._storage.read(_FILE)).token == self._token:
                return self._storage.replace(_FILE, data, stored)
        raise SortalError("this run stalled and another took over its lock; nothing was promoted")

    def _claim(self) -> bytes:
        return msgspec.json.encode(_Claim(socket.gethostname(), self._token, time.time(), self._seconds))


def _decode(stored: bytes | None) -> _Claim:
    try:
        return msgspec.json.decode(stored or _FREE, type=_Claim)
    except msgspec.DecodeError:
        return _Claim()
