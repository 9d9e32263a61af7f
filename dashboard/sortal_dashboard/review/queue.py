"""The documents most worth a person's time: the least sure, with a random sample mixed in."""

import hashlib
import heapq
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice

from sortal_dashboard.review.history import CHARACTERS_KEPT, Decisions, key_of, wording_of
from sortal_dashboard.stream.results import TimedResult
from sortal_model.text.labels import text_key
from sortal_services.messages.types import Source

_ONE_IN = 10  # of the queue is from the random sample
_MOST_WAITING, _USUALLY_READY, _MOST_SAMPLED = 2000, 100, 50
_TEXTS_AT_ONCE, _SAMPLES_READY = 40, 12


@dataclass
class Item:
    result: TimedResult
    text: str
    is_whole: bool
    key: str  # shared by the documents that one decision stands for
    at_random: bool
    text_key: int  # of the whole text
    copies: int = 0  # documents of the same wording that are folded into it
    asked_by: str | None = None  # the version that it would tell from the champion

    @staticmethod
    def of(result: TimedResult, text: str, at_random: bool = False, asked_by: str | None = None) -> Item:
        # The gate counts each of the documents that it asks about.
        key = key_of(result.source) if asked_by else wording_of(text)
        return Item(
            result,
            text[:CHARACTERS_KEPT],
            len(text) <= CHARACTERS_KEPT,
            key,
            at_random,
            text_key(text),
            asked_by=asked_by,
        )


def _lot_of(source: Source) -> float:
    """From 0 to 1. It owes nothing to the document or its result, and is the same after a restart."""
    return int.from_bytes(hashlib.blake2b(str(source).encode(), digest_size=6).digest()) / 2**48


class ReviewQueue:
    def __init__(self, decisions: Decisions, is_erased: Callable[[int], bool]) -> None:
        """`is_erased` takes a `text_key`."""
        self._is_erased = is_erased
        self._decisions, self._champion = decisions, ""
        self._waiting: dict[Source, TimedResult] = {}  # for their text
        self._sampled: dict[Source, TimedResult] = {}  # the lowest lots, lowest first
        self._ready: dict[str, Item] = {}  # by key
        self._most_ready = _USUALLY_READY
        self._ready_samples: dict[Source, Item] = {}
        self._asked: dict[Source, Item] = {}

    def ask(self, version: str | None, documents: Iterable[tuple[TimedResult, str]]) -> None:
        """These are a queue of their own, in place of any that another version asked for."""
        self._asked = {result.source: Item.of(result, text, asked_by=version) for result, text in documents}

    def observe(self, results: Iterable[TimedResult], champion: str) -> None:
        self._champion = champion
        for result in results:
            if not self._decisions.has(result):
                is_drawn = result.model == champion and _lot_of(result.source) < 1 / _ONE_IN
                (self._sampled if is_drawn else self._waiting)[result.source] = result
        if len(self._waiting) > 2 * _MOST_WAITING:
            self._waiting = {
                each.source: each
                for each in heapq.nsmallest(_MOST_WAITING, self._waiting.values(), self._rank)
            }
        # What an earlier version said tells nothing about this one's accuracy.
        self._waiting |= {
            source: result for source, result in self._sampled.items() if result.model != champion
        }
        drawn = sorted(
            (source for source, result in self._sampled.items() if result.model == champion), key=_lot_of
        )
        decided = {source for source, item in self._ready_samples.items() if not self.is_open(item)}
        is_open = (
            source
            for source in drawn
            if source not in decided and not self._decisions.has(self._sampled[source])
        )
        self._sampled = {source: self._sampled[source] for source in islice(is_open, _MOST_SAMPLED)}
        self._ready_samples = {
            source: item for source, item in self._ready_samples.items() if source in self._sampled
        }

    def without_text(self) -> list[TimedResult]:
        open_items = self._open_items()
        worst = self._rank(open_items[-1].result) if len(open_items) >= self._most_ready else None
        best = heapq.nsmallest(_TEXTS_AT_ONCE, self._waiting.values(), self._rank)
        samples = [
            result
            for source, result in islice(self._sampled.items(), _SAMPLES_READY)
            if source not in self._ready_samples
        ]
        return [*samples, *(result for result in best if worst is None or self._rank(result) < worst)]

    def take_text(self, result: TimedResult, text: str | None) -> None:
        """None if Kafka no longer holds the document."""
        self._waiting.pop(result.source, None)
        if not text:
            self._sampled.pop(result.source, None)
            return
        item = Item.of(result, text, at_random=result.source in self._sampled)
        if item.at_random:
            self._ready_samples[result.source] = item
        elif (twin := self._ready.get(item.key)) and not self._is_erased(twin.text_key):
            twin.copies += twin.result.source != result.source
        elif self.is_open(item):
            self._ready[item.key] = item
            if len(self._ready) > 2 * self._most_ready:
                kept = self._open_items()
                self._ready = {each.key: each for each in kept[: self._most_ready]}
                self._waiting |= {each.result.source: each.result for each in kept[self._most_ready :]}

    def look_past(self, count: int) -> None:
        """So many are skipped or in somebody's hands, and others must be ready behind them."""
        self._most_ready = max(self._most_ready, min(_MOST_WAITING, _USUALLY_READY + count))

    def item_at(self, source: Source) -> Item | None:
        among_ready = (each for each in self._ready.values() if each.result.source == source)
        item = self._asked.get(source) or self._ready_samples.get(source) or next(among_ready, None)
        return None if item and self._is_erased(item.text_key) else item

    def put_back(self, item: Item) -> None:
        if item.at_random:
            self._sampled = {item.result.source: item.result} | self._sampled
            self._ready_samples[item.result.source] = item
        elif not item.asked_by:  # which has never left
            self._ready[item.key] = item

    def is_open(self, item: Item) -> bool:
        return not (
            self._is_erased(item.text_key)
            or self._decisions.cover(item.key)
            or self._decisions.has(item.result)
        )

    def asked(self) -> list[Item]:
        return list(filter(self.is_open, self._asked.values()))

    def items(self) -> list[Item]:
        """Each wording once."""
        samples = {
            item.key: item
            for source in self._sampled
            if (item := self._ready_samples.get(source)) and self.is_open(item)
        }
        queue = [each for each in self._open_items() if each.key not in samples]
        # By the count of decisions, so that each sample keeps its place in line as the queue moves.
        first = (_ONE_IN // 2 - len(self._decisions)) % _ONE_IN
        for number, item in enumerate(samples.values()):
            queue.insert(first + number * _ONE_IN, item)
        return [each for each in queue if each.result.source not in self._asked]

    @property
    def unfetched(self) -> int:
        """Those whose texts are not here yet."""
        return len(self._waiting) + len(self._sampled) - len(self._ready_samples)

    def _open_items(self) -> list[Item]:
        return sorted(filter(self.is_open, self._ready.values()), key=lambda item: self._rank(item.result))

    def _rank(self, result: TimedResult) -> tuple[bool, bool, float]:
        """What needs review comes first; within that, the champion's results."""
        return not result.needs_review, result.model != self._champion, result.sureness
