"""The last hour of the stream, in a fixed amount of memory."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Container
from dataclasses import dataclass, field
from heapq import nlargest
from statistics import quantiles
from typing import NamedTuple

from sortal_dashboard.stream.results import TimedResult
from sortal_model.version.manifest import Baseline
from sortal_services.messages.types import Source
from sortal_services.statistics import Drift

SECONDS_SHOWN = 3600
_SLOT_SECONDS = 2
_SLOTS = SECONDS_SHOWN // _SLOT_SECONDS
_FEWEST_SLOTS_SHOWN, _MOST_BARS = 30, 60
_RATE_SLOTS = 5
_LABELS_A_SLOT, _LABELS_SHOWN = 50, 7
_LATEST = 10
_PREVIEW = 200


@dataclass
class _Slot:
    count: float = 0  # of all results, read or not
    for_review: float = 0
    labels: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, other: _Slot) -> None:
        self.count, self.for_review = self.count + other.count, self.for_review + other.for_review
        for label, count in other.labels.items():
            self.labels[label] += count


class _RecentResult(NamedTuple):
    result: TimedResult
    preview: str | None
    text_key: int | None


class Live:
    def __init__(self) -> None:
        self._slots: dict[int, _Slot] = {}
        self._newest: list[TimedResult] = []  # waiting for their text
        self._latest: dict[Source, _RecentResult] = {}
        self._latencies: deque[float] = deque(maxlen=300)
        self._drift_of, self._drift = "", Drift(None)
        self._colours: dict[str, int] = {}  # a label keeps its own for as long as it is shown

    def observe(
        self, results: list[tuple[TimedResult, float]], champion: str | None, baseline: Baseline | None
    ) -> None:
        """Each comes with how many it stands for."""
        now = int(time.time() // _SLOT_SECONDS)
        self._slots = {number: slot for number, slot in self._slots.items() if number > now - _SLOTS}
        for result, count in results:
            if (number := min(now, int(result.at // _SLOT_SECONDS))) > now - _SLOTS:
                slot = self._slots.get(number) or self._slots.setdefault(number, _Slot())
                slot.count += count
                slot.for_review += count * result.needs_review
                for label in result.given:
                    slot.labels[
                        label if label in slot.labels or len(slot.labels) < _LABELS_A_SLOT else ""
                    ] += count
        self._newest = sorted(
            [*self._newest, *(result for result, _ in results)], key=lambda result: result.at
        )[-_LATEST:]
        if champion != self._drift_of:
            self._drift_of, self._drift = champion or "", Drift(baseline)
        own = [result for result, _ in results if result.model == champion]
        self._drift.observe(
            [each.confidence for each in own], Counter(label for each in own for label in each.given), {}
        )

    def without_text(self) -> list[TimedResult]:
        """Each is handed out once."""
        newest, self._newest = self._newest, []
        return newest

    def take_text(
        self, result: TimedResult, text: str | None, text_key: int | None, produced_at: float | None
    ) -> None:
        """`text` may have been cleaned. `text_key` is that of the document's original text."""
        preview = text and " ".join(text[: 4 * _PREVIEW].split())[:_PREVIEW]
        self._latest[result.source] = _RecentResult(result, preview, text_key)
        self._latest = dict(sorted(self._latest.items(), key=lambda each: each[1][0].at)[-_LATEST:])
        if produced_at:
            self._latencies.append(max(0, result.at - produced_at / 1000))

    def view(self, erased_keys: Container[int | None]) -> dict[str, object]:
        now = int(time.time() // _SLOT_SECONDS)
        span = max(_FEWEST_SLOTS_SHOWN, now + 1 - min(self._slots, default=now))
        width = -(-span // _MOST_BARS)
        first = (now + 1 - span) // width * width
        bars = [_Slot() for _ in range(first, now + 1, width)]
        whole = _Slot()
        for number, slot in self._slots.items():
            bars[min(len(bars) - 1, (number - first) // width)].add(slot)
            whole.add(slot)
        labels = self._shown(nlargest(_LABELS_SHOWN, filter(None, whole.labels), whole.labels.__getitem__))
        recent = sum(
            self._slots[number].count for number in range(now - _RATE_SLOTS, now) if number in self._slots
        )
        cuts = quantiles(self._latencies, n=20, method="inclusive") if len(self._latencies) > 1 else None
        return {
            "rate": recent / (_RATE_SLOTS * _SLOT_SECONDS),
            "total": round(whole.count),
            "for_review": whole.for_review / whole.count if whole.count else None,
            "latency": {"median": cuts[9], "p95": cuts[-1]} if cuts else None,
            "drift": self._drift.measures(),
            "start": first * _SLOT_SECONDS,
            "bar_seconds": width * _SLOT_SECONDS,
            "labels": [
                {
                    "label": label,
                    "colour": self._colours[label],
                    "count": round(whole.labels[label]),
                    "share": share,
                }
                for label, share in zip(labels, _shares(whole, labels), strict=True)
            ],
            "bars": [{"count": bar.count, "shares": _shares(bar, labels)} for bar in bars],
            "latest": [
                {"result": result, "text": None if text_key in erased_keys else preview}
                for result, preview, text_key in reversed(self._latest.values())
            ],
        }

    def _shown(self, labels: list[str]) -> list[str]:
        """In the order of their colours."""
        kept = {label: colour for label, colour in self._colours.items() if label in labels}
        free = (colour for colour in range(_LABELS_SHOWN) if colour not in kept.values())
        self._colours = kept | dict(zip(sorted(set(labels) - kept.keys()), free, strict=False))
        return sorted(labels, key=self._colours.__getitem__)


def _shares(slot: _Slot, labels: list[str]) -> list[float]:
    total = sum(slot.labels.values()) or 1
    return [slot.labels.get(label, 0) / total for label in labels]
