"""Stays up: takes in corrections between ticks, and retrains at each, or when the dashboard asks."""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

import structlog
from cronsim import CronSim, CronSimError
from dateutil import tz
from msgspec.structs import replace

from sortal_model.errors import SortalError, cause_of
from sortal_services.settings import Settings
from sortal_services.store.models import ModelStore
from sortal_services.store.retrainer import SECONDS_BETWEEN_SIGNS, read_retrainer, tell
from sortal_training.examples.database import Database
from sortal_training.examples.intake import take_in

log = structlog.get_logger()

# Joining by id reads the whole documents topic, which must not become all that the brokers do.
_REST_FOR_EACH_SECOND_OF_INTAKE = 10
_SECONDS_BETWEEN_LOOKS = 2


def next_tick(expression: str, after: float) -> float:
    """In local time. As in cron, a fixed hour that a change of the clocks repeats or skips comes once."""
    try:
        ticks = (tick.timestamp() for tick in CronSim(expression, datetime.fromtimestamp(after, tz.gettz())))
        return next(tick for tick in ticks if tick > after)
    except (CronSimError, StopIteration) as error:
        raise SortalError(
            f"--schedule {expression!r} is not a cron expression like '0 3 * * *': {error}"
        ) from None


def run_on_schedule(expression: str, settings: Settings, run: Callable[[], int]) -> None:
    """`run` retrains once and returns an exit status. No failure ends the schedule."""
    store = ModelStore(settings)
    tick = next_tick(expression, time.time())
    store.check_writable()
    while True:
        log.info("waiting", next_run=datetime.fromtimestamp(tick).astimezone().isoformat())
        next_intake = next_sign = 0.0
        while (remaining := tick - time.time()) > 0 and not _is_asked(store):
            if time.monotonic() >= next_sign:
                tell(store.storage, next_run=tick)
                next_sign = time.monotonic() + SECONDS_BETWEEN_SIGNS
            if time.monotonic() >= next_intake:
                next_intake = _take_in(Database(store), settings)
            else:
                time.sleep(min(remaining, _SECONDS_BETWEEN_LOOKS))
        if status := run():
            log.error("the run failed", status=status)
            _note_failure(store, status)
        if remaining <= 0 or time.time() >= tick:
            tick = next_tick(expression, max(tick, time.time()))  # the clock may have been set back meanwhile


def _is_asked(store: ModelStore) -> bool:
    with suppress(OSError):  # taking in reports a store that is away
        return read_retrainer(store.storage).request is not None
    return False


def _note_failure(store: ModelStore, status: int) -> None:
    """For a run that was killed, and so could not say so itself."""
    with suppress(OSError):
        if (run := read_retrainer(store.storage).run) and not run.ended:
            tell(store.storage, run=replace(run, ended=time.time(), failure=f"it ended with status {status}"))
    time.sleep(_SECONDS_BETWEEN_LOOKS)  # it may have left its request behind


def _take_in(database: Database, settings: Settings) -> float:
    """Returns when to do so again."""
    started = time.monotonic()
    try:
        take_in(database, settings)
    except Exception as error:
        log.error("cannot take in corrections", cause=cause_of(error))
        return time.monotonic() + settings.intake_seconds
    return started + max(
        settings.intake_seconds, _REST_FOR_EACH_SECOND_OF_INTAKE * (time.monotonic() - started)
    )
