"""What the dashboard asks of the retrainer, and what that says of itself. They share nothing but the store."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from sortal_model.errors import cause_of
from sortal_services.progress import latest_step
from sortal_services.store.storage import Storage, decoded, update

SECONDS_BETWEEN_SIGNS = 10  # of life, from a schedule that waits
_SECONDS_BETWEEN_REPORTS = 2
_FILE = "retrainer.json"
_LINES_KEPT = 30


class Request(Struct, frozen=True):
    by: str
    labels: dict[str, str] = {}  # names and descriptions, for a store's first version


class Run(Struct, frozen=True):
    started: float  # Unix seconds, as are the other times
    step: str = ""
    share: float | None = None  # of that step
    ended: float | None = None
    said: list[str] = []
    failure: str | None = None


class Retrainer(Struct, frozen=True):
    request: Request | None = None
    run: Run | None = None  # the latest
    seen: float = 0  # when it last wrote
    next_run: float | None = None  # of its schedule

    @property
    def is_alive(self) -> bool:
        is_meant_to_be = self.next_run or (self.run and not self.run.ended)
        return bool(is_meant_to_be) and time.time() - self.seen < 4 * SECONDS_BETWEEN_SIGNS


def read_retrainer(storage: Storage) -> Retrainer:
    return decoded(storage.read(_FILE), Retrainer) or Retrainer()


def change_retrainer(storage: Storage, change: Callable[[Retrainer], Retrainer]) -> None:
    update(storage, _FILE, lambda seen: msgspec.json.encode(change(decoded(seen, Retrainer) or Retrainer())))


def tell(storage: Storage, **fields: object) -> None:
    """A sign of life. These are only for show, so one that cannot be written fails nothing."""
    with suppress(OSError):
        change_retrainer(storage, lambda old: replace(old, seen=time.time(), **fields))


@contextmanager
def reporting(storage: Storage) -> Iterator[tuple[Request | None, list[str]]]:
    """Around a run. It yields the request that the run answers, and a list for what the run has to say."""
    request, run, said, done = (
        read_retrainer(storage).request,
        Run(time.time()),
        list[str](),
        threading.Event(),
    )

    def keep_reporting() -> None:
        while not done.wait(_SECONDS_BETWEEN_REPORTS):
            tell(storage, run=replace(run, step=latest_step.title, share=latest_step.share))

    tell(storage, run=run, **({"request": None} if request else {}))
    (reporter := threading.Thread(target=keep_reporting, daemon=True)).start()
    failure = None
    try:
        yield request, said
    except BaseException as error:
        failure = cause_of(error) if isinstance(error, Exception) else "it was stopped"
        raise
    finally:
        done.set()
        reporter.join()
        tell(storage, run=replace(run, ended=time.time(), said=said[:_LINES_KEPT], failure=failure))
