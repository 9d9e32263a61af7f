"""A record of the corrections topic on its way into the examples store, and how it is joined to its text."""

import re
from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass

from sortal_model.text.labels import joined, parted, text_key
from sortal_model.text.preparing import LONGEST_MARKUP, Refusal, refusal_for
from sortal_services.kafka.reading import open_topic
from sortal_services.kafka.topics import Topics
from sortal_services.messages.types import (
    AT_RANDOM,
    REVIEW_HEADER,
    UNDONE,
    UNSURE,
    Correction,
    Document,
    Record,
    Source,
    undone_source,
)
from sortal_services.serving.stored_columns import create_document_reader
from sortal_services.settings import Settings
from sortal_training.examples.example import LONGEST_LABEL

_ENOUGH_TO_BE_AMBIGUOUS = 2


@dataclass
class Arrival:
    record: Source
    at: int
    state: str = "invalid"
    note: str | None = None
    id: str | None = None
    label: str | None = None
    labels: str | None = None  # as `joined` writes them
    text: str | None = None
    source: Source | None = None
    review: str | None = None  # how the dashboard picked it

    @staticmethod
    def of(record: Record, correction: Correction | Refusal, at: int) -> Arrival:
        review = (dict(record.headers).get(REVIEW_HEADER) or b"").decode("utf-8", "replace")
        arrival = Arrival(
            Source.of(record), at, review=review if review in (AT_RANDOM, UNSURE, UNDONE) else None
        )
        if record.value is None:
            arrival.id = (record.key or b"").decode("utf-8", "replace")
            arrival.source = undone_source(record)
            return arrival
        if isinstance(correction, Refusal):
            arrival.note = correction.message
            return arrival
        arrival.source = correction.source
        label = None if correction.label is None else joined([str(correction.label)]) or None
        labels = None if correction.labels is None else joined(map(str, correction.labels))
        arrival.id = None if correction.id in (None, "") else str(correction.id)
        if correction.is_an_unchanged_result or any(name == "sortal.model" for name, _ in record.headers):
            arrival.note = "it is a result, not a correction"
        elif (label is None and labels is None) or any(
            len(each) > LONGEST_LABEL for each in [label or "", *parted(labels or "")]
        ):
            arrival.note = f"it needs a label of 1 to {LONGEST_LABEL} characters, or a list of labels"
        elif correction.text and correction.text.strip():
            arrival.label, arrival.labels = label, labels
            arrival.take_text(correction.text)
        elif arrival.id or arrival.source:
            arrival.label, arrival.labels = label, labels
            arrival.state, arrival.note = "unjoined", "Kafka holds no such document"
        else:
            arrival.note = "it has no id, source or text"
        return arrival

    def take_text(self, text: str) -> None:
        if refusal := refusal_for(text, LONGEST_MARKUP):  # a version that cleans may find little text in it
            self.state, self.note = "invalid", refusal.message
        else:
            self.state, self.note, self.text = "active", None, text

    def take_only_text(self, texts: Sequence[str]) -> None:
        if len(texts) == 1:
            self.take_text(texts[0])
        elif texts:
            self.state, self.note = (
                "ambiguous",
                "its id has had several texts; send it again with its source or text",
            )


async def join(arrivals: Sequence[Arrival], settings: Settings, made_again: Set[str]) -> None:
    """`made_again` are the documents topics in which a place has lately meant another record."""
    topics = Topics.of(settings).documents
    for arrival in arrivals:
        arrival.source = arrival.source or source_in(arrival.id or "", topics)
    sources = {each.source for each in arrivals if each.source}
    at_source, by_id = await find_documents(
        settings, sources, {each.id for each in arrivals if each.id and not each.source}
    )
    for arrival in arrivals:
        source = arrival.source
        if source is None:
            arrival.take_only_text(by_id.get(arrival.id or "", []))
            continue
        document, written = at_source.get(source, (None, 0))
        is_only_a_place = source.timestamp is None and arrival.id in (None, str(source))
        if is_only_a_place and (source.topic in made_again or written > arrival.at):
            arrival.state = "ambiguous"
            arrival.note = (
                "its place may have held another document; send it again with its result's whole source"
            )
        elif document is None:
            continue
        elif arrival.id in (None, own_id := document.id_at(source), str(source)):
            arrival.id = own_id
            arrival.take_text(document.text)
        else:  # a source is exact, so another document with the same id would be a guess
            arrival.note = "the document at its source has another id"


def source_in(id: str, topics: Sequence[str]) -> Source | None:
    """A document without an id is given its source as one."""
    match = re.fullmatch(r"(.+):(\d{1,9}):(\d{1,18})", id)
    return Source(match[1], int(match[2]), int(match[3])) if match and match[1] in topics else None


async def find_documents(
    settings: Settings, sources: Set[Source], ids: Set[str]
) -> tuple[dict[Source, tuple[Document, int]], dict[str, list[str]]]:
    """The documents at these sources with their timestamps, and the different texts that each of these ids has had."""
    documents = create_document_reader(settings)
    at_source: dict[Source, tuple[Document, int]] = {}
    by_id: defaultdict[str, dict[int, str]] = defaultdict(dict)
    for topic in Topics.of(settings).documents:
        async with open_topic(settings, topic) as reader:
            at_source |= await documents.read_at(reader, sources)
            # For an id, nothing short of reading the whole topic can tell.
            async for records in reader.read(reader.held if ids else {}):
                for document in map(documents.read, records):
                    if isinstance(document, Refusal) or document.id is None:
                        continue
                    if (id := str(document.id)) in ids and len(by_id[id]) < _ENOUGH_TO_BE_AMBIGUOUS:
                        by_id[id][text_key(document.text)] = document.text
    return at_source, {id: list(texts.values()) for id, texts in by_id.items()}
