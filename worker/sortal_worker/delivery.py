"""What a record becomes, a result or a dead letter, and how the broker is brought to accept that."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from itertools import chain, compress
from operator import attrgetter
from typing import NamedTuple

import structlog
from msgspec.structs import replace

from sortal_model.text.preparing import Refusal
from sortal_services.kafka.topics import Topics
from sortal_services.kafka.writer import Outgoing, WriteFailure, Writer
from sortal_services.messages.types import (
    BACKLOG_HEADER,
    ERROR_HEADER_PREFIX,
    STUB_HEADER,
    STUB_TIME_HEADER,
    Headers,
    Outcome,
    Record,
    Result,
    Source,
    Unread,
    encode,
)
from sortal_services.serving.batching import Answer
from sortal_worker.ledger import Slice

log = structlog.get_logger()

# A topic with no room for an ordinary key, id and trace header is at fault itself.
_ORDINARY_BAGGAGE = 256
_OURS = ("sortal.label", "sortal.model", STUB_HEADER, STUB_TIME_HEADER, BACKLOG_HEADER)
_SCHEMA_HEADER = "__value_schema_id"  # on a result, it would name the wrong schema
_LONGEST_STUB_KEY = 256


class Delivery:
    """Some records, and what is written for each."""

    def __init__(
        self,
        topics: Topics,
        records: Sequence[Record],
        answer: Answer,
        encode_result: Callable[[Result], bytes],
        backlog_group: str | None,
    ) -> None:
        self._backlog_group = backlog_group
        self.records, self._topics, self._answer, self._encode_result = records, topics, answer, encode_result
        self.refusals: dict[int, tuple[Refusal, str]] = {}  # by the record's place, each with its stage
        self._stubs: set[int] = set()
        self._copies: dict[int, list[Outgoing]] = {}  # for the routes of a result's other labels
        encoded, found, own = answer.encoded, answer.predictions, slice(answer.start, answer.stop)
        assert encoded
        labels, reviews = found.ranked[:, 0].tolist(), found.needs_review.tolist()
        for place in found.refusals:
            labels.insert(place, 0)
            reviews.insert(place, False)
        # By columns, so that the usual record takes no line of ours.
        columns = (
            map((topics.results, topics.review).__getitem__, reviews),
            map(attrgetter("key"), records),
            encoded.values[own],
            map(_label_headers_of(tuple(found.labels), answer.version.name).__getitem__, labels),
            map(attrgetter("partition"), records),
            encoded.ids[own],
        )
        self._outgoing = list(map(Outgoing, *columns, strict=True))
        for place in compress(range(len(records)), map(attrgetter("headers"), records)):
            kept = (each for each in _passed_on(records[place]) if each[0] != _SCHEMA_HEADER)
            self._outgoing[place].headers = (*kept, *self._outgoing[place].headers)
        if topics.routes:
            self._route()
        for place, refusal in found.refusals.items():
            stage = "decode" if answer.start + place in encoded.undecoded else "classify"
            self._outgoing[place] = self._refused(place, refusal, stage)

    @cached_property
    def outcomes(self) -> list[Outcome]:
        """With nothing of their documents."""
        return self._answer.outcomes()

    def _route(self) -> None:
        for place, (result, outgoing) in enumerate(zip(self.outcomes, self._outgoing, strict=True)):
            if isinstance(result, Result) and not result.needs_review:
                outgoing.topic, *others = self._topics.routes_for(result.given)
                if others:
                    self._copies[place] = [replace(outgoing, topic=each) for each in others]

    def outgoing(self, places: range) -> list[Outgoing]:
        """For the records at these places."""
        if not self._copies:
            return self._outgoing[places.start : places.stop]
        return [each for place in places for each in (self._outgoing[place], *self._copies.get(place, ()))]

    def shrink(self, places: range, writer: Writer) -> None:
        """Whatever was too large to write gives way to something smaller."""
        for place in places:
            if too_large := [each for each in self.outgoing(range(place, place + 1)) if not each.accepted]:
                self._outgoing[place] = self._smaller(place, too_large[0], writer)
                self._copies.pop(place, None)

    def _refused(self, place: int, refusal: Refusal, stage: str) -> Outgoing:
        """A record that is refused again, or that was too large to read, gets a stub."""
        record = self.records[place]
        if place in self.refusals or isinstance(record.value, Unread):
            self._stubs.add(place)
        self.refusals[place] = refusal, stage
        letter = (_stub if place in self._stubs else _dead_letter)(
            self._topics.dead_letters, record, refusal, stage
        )
        if self._backlog_group:
            letter.headers = (*letter.headers, (BACKLOG_HEADER, self._backlog_group.encode()))
        return letter

    def _smaller(self, place: int, too_large: Outgoing, writer: Writer) -> Outgoing:
        topic = too_large.topic
        if place in self.refusals:
            if place not in self._stubs:
                return self._refused(place, *self.refusals[place])
        elif writer.fits(self._bare(place, topic), spare=_ORDINARY_BAGGAGE):
            message = (
                f"with its key, headers, metadata and copied fields, the result is too large for {topic}"
            )
            return self._refused(place, Refusal("result-too-large", message), "write")
        raise WriteFailure(f"{topic} takes nothing of {too_large.size:,} bytes; raise its max.message.bytes")

    def _bare(self, place: int, topic: str) -> Outgoing:
        """As the result would be if its document brought nothing of its own along."""
        result = self.outcomes[place]
        assert isinstance(result, Result)
        result = replace(result, id=str(source := Source.of(self.records[place])), source=source)
        return Outgoing(topic, None, self._encode_result(result), _label_headers(result.label, result.model))

    def log_dead_letters(self) -> None:
        dead = [(refusal.cause, place) for place, (refusal, _) in self.refusals.items()]
        first = dict(reversed(dead))
        for cause, count in Counter(cause for cause, _ in dead).items():
            log.warning(
                "dead letters", cause=cause, count=count, first=str(Source.of(self.records[first[cause]]))
            )


class Part(NamedTuple):
    """What a delivery has for one slice."""

    slice: Slice
    delivery: Delivery
    places: range


async def write(parts: Sequence[Part], writer: Writer) -> None:
    """After a `WriteFailure`, calling again goes on where it stopped."""
    while True:
        records = list(chain.from_iterable(each.delivery.outgoing(each.places) for each in parts))
        await writer.write(records)
        if all(map(attrgetter("accepted"), records)):
            return
        for each in parts:
            each.delivery.shrink(each.places, writer)


def _passed_on(record: Record) -> list[tuple[str, bytes | None]]:
    """Without those left by an earlier trip through sortal, which would now mislead."""
    return [header for header in record.headers if header[0] not in _OURS]


def _label_headers(label: str, model: str) -> Headers:
    return ("sortal.label", label.encode()), ("sortal.model", model.encode())


@lru_cache(2)
def _label_headers_of(labels: tuple[str, ...], model: str) -> list[Headers]:
    return [_label_headers(label, model) for label in labels]


def _dead_letter(topic: str, record: Record, refusal: Refusal, stage: str) -> Outgoing:
    kept = [header for header in _passed_on(record) if not header[0].startswith(ERROR_HEADER_PREFIX)]
    headers = kept + _error_headers(record, refusal, stage)
    return Outgoing(topic, record.key, record.value, headers, record.partition, str(Source.of(record)))


def _stub(topic: str, record: Record, refusal: Refusal, stage: str) -> Outgoing:
    """In place of a dead letter that is too large to write."""
    key = record.key if len(record.key or b"") <= _LONGEST_STUB_KEY else None
    headers = [
        *_error_headers(record, refusal, stage),
        (STUB_HEADER, b"true"),
        (STUB_TIME_HEADER, b"%d" % record.timestamp),
    ]
    source = Source.of(record)
    return Outgoing(
        topic, key, encode({"stub": True, "source": source}), headers, record.partition, str(source)
    )


def _error_headers(record: Record, refusal: Refusal, stage: str) -> list[tuple[str, bytes | None]]:
    fields = {
        "topic": record.topic,
        "partition": record.partition,
        "offset": record.offset,
        "connector.name": "sortal",
        "stage": stage,
        "exception.class.name": refusal.cause,
        "exception.message": refusal.message,
    }
    return [(ERROR_HEADER_PREFIX + name, str(value).encode()) for name, value in fields.items()]
