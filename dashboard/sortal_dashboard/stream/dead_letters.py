"""The documents that are dead now: each once, however often it has been replayed."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from sortal_services.kafka.replaying import MOST_REPLAYS, get_backlog_group, has_passed, replays_of
from sortal_services.messages.types import CAUSES, ORIGIN_HEADER, STUB_HEADER, DeadLetter, Record

_MOST_KEPT, _PREVIEW = 50_000, 200


@dataclass(slots=True)
class _Letter:
    cause: str
    message: str
    partition: int
    offset: int
    replays: int
    is_stub: bool
    count: float  # itself, and those that it stands for


class DeadLetters:
    def __init__(self) -> None:
        self.replayed: Mapping[int, Mapping[str, int]] = {}  # by partition, as `places_in` gives them
        self._letters: dict[bytes, _Letter] = {}  # by where its document first stood
        self._mended: dict[bytes, int] = {}  # by the replay that got a result

    def observe(self, record: Record, count: float) -> None:
        if get_backlog_group(record):  # the page shows live traffic, and its replay would skip this
            return
        letter, headers, replays = DeadLetter.of(record), dict(record.headers), replays_of(record)
        first = headers.get(ORIGIN_HEADER) or str(letter.source or (record.partition, record.offset)).encode()
        if (earlier := self._letters.get(origin := first[:_PREVIEW])) and earlier.replays > replays:
            return
        if len(self._letters) >= _MOST_KEPT:
            count += self._letters.pop(next(iter(self._letters))).count
        message = f"{letter.message[:_PREVIEW]} ({origin.decode('utf-8', 'replace')})"
        cause = letter.cause if letter.cause in CAUSES else "unknown"
        self._letters.pop(origin, None)
        self._letters[origin] = _Letter(
            cause, message, record.partition, record.offset, replays, STUB_HEADER in headers, count
        )

    def observe_result(self, record: Record) -> None:
        if origin := dict(record.headers).get(ORIGIN_HEADER):
            self._mended[origin[:_PREVIEW]] = replays_of(record)
            if len(self._mended) > _MOST_KEPT:
                del self._mended[next(iter(self._mended))]

    def view(self) -> list[dict[str, object]]:
        counts, latest = defaultdict[str, float](float), {}
        for origin, letter in self._letters.items():
            # Not every result is read. But a letter that was resent, and failed again, would be here anew.
            is_resent = (
                letter.replays < MOST_REPLAYS
                and not letter.is_stub
                and has_passed(self.replayed.get(letter.partition, {}), letter.cause, letter.offset)
            )
            if not is_resent and self._mended.get(origin, -1) < letter.replays:
                counts[letter.cause] += letter.count
                latest[letter.cause] = letter
        return [
            {
                "cause": cause,
                "count": round(count),
                "latest": latest[cause].message,
                "replays": latest[cause].replays,
            }
            for cause, count in sorted(counts.items())
        ]
