"""Results, as the dashboard keeps them."""

from collections.abc import Callable

import msgspec
from msgspec import UNSET

from sortal_services.messages.types import Record, Result, Source

_LONGEST_ID, _LONGEST_NAME, _MOST_LABELS = 4000, 200, 1000


class TimedResult(Result, kw_only=True):
    source: Source
    at: float = 0  # Unix seconds

    @property
    def sureness(self) -> float:
        """With several labels, of the one that is nearest its threshold."""
        if self.labels is None:
            return self.confidence
        return 0.5 + min((abs(score - 0.5) for score in self.scores.values()), default=0)


_decoder = msgspec.json.Decoder(TimedResult)


def result_in(record: Record, as_json: Callable[[bytes], bytes]) -> TimedResult | None:
    """Anybody who may write to the topic decides what is in it, so sizes are checked."""
    try:
        result = _decoder.decode(as_json(record.value or b""))
    except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
        return None
    result.at = record.timestamp / 1000
    result.metadata, result.input, result.stage, result.evidence = UNSET, UNSET, None, None
    names, shares = (
        [result.label, *result.given, *result.scores, result.model],
        [result.confidence, *result.scores.values()],
    )
    is_small = (
        len(result.id) <= _LONGEST_ID
        and len(names) <= 2 * _MOST_LABELS + 2
        and max(map(len, names)) <= _LONGEST_NAME
    )
    return result if is_small and min(shares) >= 0 and max(shares) <= 1 else None
