"""Logs go to standard error: readable on a terminal, JSON otherwise. They never hold a document's text."""

import logging
import re
import sys
import time
from collections import Counter
from typing import Any

import structlog
from structlog.typing import EventDict

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_REPEAT_SECONDS = 10
# Libraries log these as faults. The first two sortal says itself, with what to do; the others are routine.
_NOISE = re.compile(
    r"Unable connect to|Unable to request metadata from|Missing sensor state|GroupCoordinatorNotAvailableError"
    r"|Marking the coordinator dead|because it is rebalancing|retrying\. Error: .*NotLeaderForPartition"
)


def printable(text: str) -> str:
    """Users' text, unable to steer a terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


class _FoldRepeats(logging.Filter):
    """During an outage the Kafka client logs the same line a hundred times a second."""

    def __init__(self) -> None:
        super().__init__()
        self._last_shown: dict[tuple[str, int], float] = {}
        self._hidden: Counter[tuple[str, int]] = Counter()

    def filter(self, record: logging.LogRecord) -> bool:
        if isinstance(record.msg, dict):  # one of our own
            return True
        if _NOISE.search(record.getMessage()):
            return False
        place, now = (record.pathname, record.lineno), time.monotonic()
        if now - self._last_shown.get(place, -_REPEAT_SECONDS) < _REPEAT_SECONDS:
            self._hidden[place] += 1
            return False
        self._last_shown[place] = now
        if hidden := self._hidden.pop(place, 0):
            record.repeats = hidden
        return True


class _CurrentStderr(logging.Handler):
    """A progress bar replaces sys.stderr for a while, to keep log lines above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record) + "\n", end="", file=sys.stderr, flush=True)


def _escape_values(_logger: Any, _method: str, event: EventDict) -> EventDict:
    return {
        name: printable(value) if isinstance(value, str) and name != "exception" else value
        for name, value in event.items()
    }


def configure_logs(log_format: str = "auto", level: str = "info") -> None:
    readable = log_format == "text" or (log_format == "auto" and sys.stderr.isatty())
    shared: list[Any] = [
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper("%H:%M:%S" if readable else "iso", utc=not readable),
        structlog.processors.format_exc_info,  # a plain traceback: a rich one would show local variables
    ]
    renderers: list[Any] = [structlog.processors.JSONRenderer()]
    if readable:
        renderers = [
            _escape_values,
            structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty(), sort_keys=False),
        ]
    structlog.configure(
        processors=[*shared, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=lambda *_: logging.getLogger("sortal"),
        wrapper_class=structlog.make_filtering_bound_logger(level),
    )
    handler = _CurrentStderr()
    handler.addFilter(_FoldRepeats())
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[
                *shared,
                structlog.stdlib.add_logger_name,
                structlog.stdlib.ExtraAdder(["repeats"]),
            ],
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *renderers],
        )
    )
    # Libraries stay at WARNING whatever the level: below it, Faust logs whole records.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("sortal").setLevel(logging.DEBUG)
    logging.captureWarnings(True)
