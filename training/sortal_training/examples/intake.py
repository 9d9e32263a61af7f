"""Moves new records of the corrections topic into the examples store."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from sqlite3 import Connection
from typing import NamedTuple

import msgspec
import structlog
from msgspec import Struct

from sortal_model.errors import SortalError
from sortal_model.text.labels import text_key
from sortal_services.kafka.positions import Position, Resumption, is_made_again
from sortal_services.kafka.reading import TopicReader, open_topic
from sortal_services.kafka.topics import Topics
from sortal_services.messages.readers import CorrectionReader
from sortal_services.messages.types import UNDONE, Source, encode
from sortal_services.serving.stored_columns import read_champion_columns
from sortal_services.settings import Settings
from sortal_training.examples.arrivals import Arrival, join
from sortal_training.examples.database import Database, fact, set_fact
from sortal_training.examples.example import is_among
from sortal_training.examples.stored import deleted_keys

log = structlog.get_logger()

_RECORDS_A_ROUND = 50_000  # of each partition
_DAYS_IN_DOUBT = 30  # after a documents topic is made again, a correction may still mean the old one
_TOPICS = "topics"  # a fact


class _Bookmark(NamedTuple):
    next: int
    # The last record read. It shows another topic of the same name where ids cannot, as on another cluster.
    last_offset: int = -1
    last_timestamp: int = 0
    at: int = 0


class _Known(Struct, frozen=True):
    """A topic, as the store last saw it."""

    id: str = ""
    made_again_at: float = 0


class _Places(NamedTuple):
    bookmarks: dict[int, _Bookmark]  # in the corrections topic
    topics: dict[str, _Known]
    corrections_topics: set[str]  # that it has read. Before 0.5 there could be several


class _Round(NamedTuple):
    arrivals: list[Arrival]
    places: _Places
    losses: list[tuple[int, str]]
    is_last: bool


def take_in(database: Database, settings: Settings, moved: bool = False) -> int:
    """Returns how many the store has ever taken in. With `moved`, these become its topics, whatever they were."""
    topic = Topics.of(settings).corrections
    while True:
        before, count = database.run(lambda db: (_places(db, topic), _count(db)))
        found = asyncio.run(_read(settings, before, moved))
        if found.places == before:
            return count
        if database.run(partial(_save, topic=topic, before=before, found=found)):
            _report(found, topic)
            if found.is_last:
                return count + sum(each.review != UNDONE for each in found.arrivals)


def _count(db: Connection) -> int:
    return db.execute("SELECT count(*) FROM corrections").fetchone()[0]


def _places(db: Connection, topic: str) -> _Places:
    query = f"SELECT partition, {', '.join(_Bookmark._fields)} FROM positions WHERE topic = ?"
    return _Places(
        {partition: _Bookmark(*rest) for partition, *rest in db.execute(query, [topic])},
        msgspec.json.decode(fact(db, _TOPICS) or "{}", type=dict[str, _Known]),
        {name for (name,) in db.execute("SELECT topic FROM positions")},
    )


def _refuse_other_topics(before: _Places, topics: Topics, topic_id: str) -> None:
    """Another team's corrections would be learnt, and could not be told from the store's own afterwards."""
    documents = before.topics.keys() - before.corrections_topics
    # A topic's id begins with its cluster's.
    clusters = {
        each.partition("/")[0] for each in (before.topics.get(topics.corrections, _Known()).id, topic_id)
    }
    if before.corrections_topics and topics.corrections not in before.corrections_topics:
        difference = (
            f"its corrections from {', '.join(sorted(before.corrections_topics))}, not {topics.corrections}"
        )
    elif documents and documents.isdisjoint(topics.documents):
        difference = f"its documents from {', '.join(sorted(documents))}, not {', '.join(topics.documents)}"
    elif len(clusters - {""}) > 1:
        difference = "its corrections from another Kafka cluster"
    else:
        return
    raise SortalError(
        f"this store takes {difference}; check --models, --prefix and --brokers, or if its topics have moved, "
        "run `sortal examples follow` with the same flags"
    )


async def _read(settings: Settings, before: _Places, moved: bool) -> _Round:
    topics, arrivals, bookmarks, losses = Topics.of(settings), [], {}, []
    known = {
        name: before.topics[name] for name in (topics.corrections, *topics.documents) if name in before.topics
    }
    corrections = CorrectionReader(settings, read_champion_columns(settings))
    async with open_topic(settings, topics.corrections) as reader:
        if not moved:
            _refuse_other_topics(before, topics, reader.topic_id)
        saved_id = known.get(reader.topic, _Known()).id
        known[reader.topic] = _Known(reader.topic_id)
        for name, topic_id in (await reader.ids_of(topics.documents)).items():
            last = known.get(name, _Known())
            known[name] = _Known(
                topic_id, time.time() if is_made_again(last.id, topic_id) else last.made_again_at
            )
        for partition in reader.held:
            bookmarks[partition], loss = await _resume(
                reader, partition, before.bookmarks.get(partition), saved_id
            )
            losses += [(partition, loss)] if loss else []
        ends = {partition: held.stop for partition, held in reader.held.items()}
        wanted = {each: range(bookmarks[each].next, end)[:_RECORDS_A_ROUND] for each, end in ends.items()}
        reader.expired.clear()
        async for records in reader.read(wanted):
            for record in records:
                # Producers' clocks differ, but within a partition the order is known.
                at = max(record.timestamp, bookmarks[record.partition].at)
                bookmarks[record.partition] = _Bookmark(
                    record.offset + 1, record.offset, record.timestamp, at
                )
                arrival = Arrival.of(record, corrections.read(record), at)
                if record.value is not None or arrival.review == UNDONE:
                    arrivals.append(arrival)
        for partition, offsets in wanted.items():
            bookmarks[partition] = bookmarks[partition]._replace(next=offsets.stop)
            if loss := Resumption(offsets.stop, reader.expired[partition]).loss:
                losses.append((partition, loss))
    if textless := [arrival for arrival in arrivals if arrival.state == "unjoined"]:
        lately = time.time() - _DAYS_IN_DOUBT * 86400
        await join(textless, settings, {name for name, each in known.items() if each.made_again_at > lately})
    is_last = all(wanted[partition].stop >= end for partition, end in ends.items())
    return _Round(arrivals, _Places(bookmarks, known, {topics.corrections}), losses, is_last)


async def _resume(
    reader: TopicReader, partition: int, saved: _Bookmark | None, saved_id: str
) -> tuple[_Bookmark, str | None]:
    """Where to go on, and what was lost if anything."""
    saved, saved_id = (saved, saved_id) if saved else (_Bookmark(0), "")
    resumed = reader.resume(partition, Position(saved.next, saved_id))
    last = await reader.record_at(Source(reader.topic, partition, saved.last_offset))
    if last and last.timestamp != saved.last_timestamp:
        resumed = Resumption(reader.held[partition].start, starts_over=True)
    return _Bookmark(resumed.offset) if resumed.starts_over else saved._replace(
        next=resumed.offset
    ), resumed.loss


def _save(db: Connection, topic: str, before: _Places, found: _Round) -> bool:
    """Examples and read positions together, so that a crash can neither skip a correction nor repeat one."""
    if _places(db, topic) != before:
        return False  # another process took these in meanwhile
    deleted = deleted_keys(db)
    for arrival in sorted(found.arrivals, key=lambda arrival: arrival.at):
        source = arrival.source.with_time if arrival.source else None
        if arrival.review == UNDONE:
            _undo(db, arrival.id, source)
            continue
        id = arrival.id or (str(arrival.source) if arrival.source else None)
        if arrival.state == "unjoined":
            arrival.take_only_text(_earlier_texts(db, id, source))
        key = None if arrival.text is None else text_key(arrival.text)
        if is_deleted := key is not None and is_among(arrival.text or "", key, deleted):
            arrival.state, arrival.note = "deleted", "its text was deleted earlier"
        kept = (None, None, None) if is_deleted else (arrival.label, arrival.labels, arrival.text)
        db.execute(
            "INSERT INTO corrections (record, at, state, note, id, key, source, review, label, labels, text) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [
                str(arrival.record),
                arrival.at,
                arrival.state,
                arrival.note,
                id,
                key,
                source,
                arrival.review,
                *kept,
            ],
        )
    db.executemany("INSERT INTO losses VALUES (?, ?, ?)", ([topic, *loss] for loss in found.losses))
    rows = ([topic, partition, *bookmark] for partition, bookmark in found.places.bookmarks.items())
    db.execute("DELETE FROM positions")
    db.executemany("INSERT INTO positions VALUES (?, ?, ?, ?, ?, ?)", rows)
    set_fact(db, _TOPICS, encode(found.places.topics).decode())
    return True


def _undo(db: Connection, id: str | None, source: str | None) -> None:
    """With a source, every copy of that decision goes, since a retry may have written it twice."""
    decided = "id = :id AND review NOT NULL AND state IN ('active', 'set-aside')"
    which = (
        "source = :source" if source else f"number = (SELECT max(number) FROM corrections WHERE {decided})"
    )
    db.execute(
        f"UPDATE corrections SET state = 'invalid', note = 'it was undone' WHERE {decided} AND {which}",
        {"id": id, "source": source},
    )


def _earlier_texts(db: Connection, id: str | None, source: str | None) -> Sequence[str]:
    """A second thought about a document may come after Kafka has dropped it, but the store has its text."""
    # A source without a timestamp fits any record in its place.
    same = "(:source IS NULL OR source = :source OR instr(source, :source || '@') = 1)"
    query = f"SELECT text FROM corrections WHERE id = :id AND {same} AND text NOT NULL GROUP BY key"
    return [text for (text,) in db.execute(query, {"id": id, "source": source})]


def _report(found: _Round, topic: str) -> None:
    for partition, loss in found.losses:
        log.warning("corrections lost", topic=topic, partition=partition, cause=loss)
    if usable := sum(arrival.state == "active" for arrival in found.arrivals):
        log.info("corrections taken in", count=usable)
    unusable = Counter(
        (each.state, each.note) for each in found.arrivals if each.state != "active" and each.review != UNDONE
    )
    for (state, note), count in unusable.most_common(20):
        log.warning(
            "corrections not usable; see `sortal examples list`", state=state, cause=note, count=count
        )
