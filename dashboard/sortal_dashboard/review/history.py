"""What people have already decided, as the corrections topic has it."""

import hashlib
from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import regex
from msgspec.structs import replace

from sortal_dashboard.stream.results import TimedResult
from sortal_model.text.labels import normalised, text_key
from sortal_model.text.preparing import Refusal
from sortal_services.messages.types import (
    AT_RANDOM,
    DECISION_HEADER,
    REVIEW_HEADER,
    REVIEWED_HEADER,
    REVIEWER_HEADER,
    UNDONE,
    Correction,
    Record,
    Source,
    undone_source,
)

MOST_REMEMBERED = 100_000
CHARACTERS_KEPT = 20_000  # of a text
_PREVIEW, _LONGEST_NAME = 120, 200
_MEANINGFUL = regex.compile(r"[\p{L}\p{M}]+|\p{So}")


def wording_of(text: str) -> str:
    """The same for texts that differ only in numbers, case and punctuation. One word more may be a "not"."""
    words = _MEANINGFUL.findall(normalised(text[:CHARACTERS_KEPT])) or [text[:CHARACTERS_KEPT]]
    return _digest(" ".join(words))


def key_of(source: Source) -> str:
    return _digest(source.with_time)


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode("utf-8", "replace"), digest_size=8).hexdigest()


class Review(NamedTuple):
    """How a decision was made in the dashboard."""

    key: str
    reviewer: str
    preview: str
    place: Source  # of its record
    model: str
    at_random: bool
    was_right: bool


@dataclass(frozen=True, slots=True)
class Decision:
    id: int  # a hash of it
    source: Source | None
    labels: tuple[str, ...]
    keys: tuple[str, ...]  # by which the queue knows its document
    review: Review | None
    text_key: int | None  # of the text that `review` has a preview of


class Decisions:
    def __init__(self) -> None:
        self.labels = Counter[str]()  # of those that were made in the dashboard, and still hold
        self._latest: dict[Source | int, Decision] = {}  # for each document, oldest first
        self._keys = Counter[str]()
        self._seen: dict[str, None] = {}  # what was sent, whether or not it still holds

    def __len__(self) -> int:
        return len(self._latest)

    def observe(self, record: Record, correction: Correction | Refusal) -> None:
        headers = {
            name: (value or b"")[:_LONGEST_NAME].decode("utf-8", "replace") for name, value in record.headers
        }
        if key := headers.get(DECISION_HEADER):
            if key in self._seen:
                return
            self._seen[key] = None
        if headers.get(REVIEW_HEADER) == UNDONE:
            id = hash((record.key or b"").decode("utf-8", "replace"))
            with_that_id = (own for own, each in reversed(self._latest.items()) if each.id == id)
            self._forget(undone_source(record) or next(with_that_id, id))
        elif isinstance(correction, Correction):
            self._remember(_decision_in(record, correction, headers))
        if len(self._latest) > MOST_REMEMBERED:
            self._forget(next(iter(self._latest)))
        if len(self._seen) > MOST_REMEMBERED:
            del self._seen[next(iter(self._seen))]

    def has_seen(self, key: str) -> bool:
        return key in self._seen

    def cover(self, key: str) -> bool:
        """Whether the document with this key in the queue is decided."""
        return key in self._keys

    def at(self, source: Source) -> Decision | None:
        # A correction's source may have no timestamp.
        return self._latest.get(source) or self._latest.get(replace(source, timestamp=None))

    def has(self, result: TimedResult) -> bool:
        return bool(self.at(result.source)) or hash(result.id) in self._latest

    def reviewed(self, erased_keys: Container[int | None]) -> Iterator[tuple[Decision, Review]]:
        """The preview of a text in `erased_keys` is blank."""
        for decision in self._latest.values():
            if review := decision.review:
                yield decision, review._replace(preview="") if decision.text_key in erased_keys else review

    def _remember(self, decision: Decision) -> None:
        self._forget(document := decision.source or decision.id)
        self._latest[document] = decision
        self._keys.update(decision.keys)
        self.labels.update(decision.labels if decision.review else ())

    def _forget(self, document: Source | int) -> None:
        if decision := self._latest.pop(document, None):
            for counts, own in (
                (self._keys, decision.keys),
                (self.labels, decision.labels if decision.review else ()),
            ):
                for each in own:
                    if left := counts.pop(each) - 1:
                        counts[each] = left


def _decision_in(record: Record, correction: Correction, headers: dict[str, str]) -> Decision:
    source, text, review = correction.source, correction.text or "", None
    if REVIEW_HEADER in headers:
        place, (model, _, judged) = Source.of(record), headers.get(REVIEWED_HEADER, "").partition(" ")
        review = Review(
            headers.get(DECISION_HEADER) or str(place),
            headers.get(REVIEWER_HEADER, ""),
            " ".join(text[: 4 * _PREVIEW].split())[:_PREVIEW],
            place,
            model,
            headers[REVIEW_HEADER] == AT_RANDOM,
            judged == "right",
        )
    given = [correction.label] if correction.labels is None else correction.labels
    return Decision(
        hash(str(correction.id if correction.id is not None else source or text)),
        source,
        tuple(str(label)[:_LONGEST_NAME] for label in given if label is not None),
        (*([key_of(source)] if source else ()), *([wording_of(text)] if text else ())),
        review,
        text_key(text) if review else None,
    )
