"""Unlabelled text from the documents topics. It is read when it is needed, and never stored."""

import asyncio
import math
import re
from collections import Counter, deque
from collections.abc import Callable, Container, Sequence, Set
from contextlib import aclosing
from itertools import chain
from typing import NamedTuple

from sortal_services.kafka.consumer import sizes_of
from sortal_services.kafka.reading import open_topic
from sortal_services.kafka.topics import Topics
from sortal_services.messages.types import Document, Source
from sortal_services.serving.stored_columns import create_document_reader
from sortal_services.settings.model import Settings
from sortal_training.examples.example import STREAM_ID, Example, is_among

_MOST_READ, _MOST_KEPT = 100_000, 20_000
_MOST_BYTES = 256 << 20
_STRETCHES = 20  # of each partition, from its oldest record to its newest
_LONGEST_KEPT = 100_000
_COPIES_KEPT = 3


def stream_size(settings: Settings) -> int:
    """How many documents the topics have ever had."""

    async def measure(topic: str) -> int:
        async with open_topic(settings, topic) as reader:
            return sum(held.stop for held in reader.held.values())

    return sum(asyncio.run(measure(topic)) for topic in Topics.of(settings).documents)


def sample_stream(settings: Settings, erased: Set[int]) -> list[Example]:
    """Spread over time and partitions. Of texts that differ only in numbers, case or punctuation, a few are kept."""
    topics, kept, copies = Topics.of(settings).documents, dict[int, Example](), Counter[int]()

    async def read(topic: str) -> None:
        documents = create_document_reader(settings)
        async with open_topic(settings, topic) as reader:
            share = min(1, _MOST_READ / len(topics) / max(1, sum(map(len, reader.held.values()))))
            for stretch in range(_STRETCHES):
                wanted, room = {}, _MOST_BYTES // len(topics) // _STRETCHES
                for partition, held in reader.held.items():
                    own = held[len(held) * stretch // _STRETCHES : len(held) * (stretch + 1) // _STRETCHES]
                    wanted[partition] = own[: math.ceil(share * len(own))]
                async with aclosing(reader.read(wanted)) as fetches:
                    async for records in fetches:
                        for document in map(documents.read, records):
                            if isinstance(document, Document) and len(document.text) <= _LONGEST_KEPT:
                                take(Example.of(document.text, [], STREAM_ID))
                        if (room := room - sum(sizes_of(records))) < 0:
                            break

    def take(text: Example) -> None:
        wording = hash(tuple(re.findall(r"[^\W\d]+", text.text[:2000].casefold())))
        if (
            text.key not in kept
            and copies[wording] < _COPIES_KEPT
            and not is_among(text.text, text.key, erased)
        ):
            kept[text.key] = text
            copies[wording] += 1

    for topic in topics:
        asyncio.run(read(topic))
    return sorted(kept.values(), key=lambda each: each.key)[:_MOST_KEPT]


class Recent(NamedTuple):
    source: Source
    text: Example


def latest_documents(
    settings: Settings, count: int, is_wanted: Callable[[int], bool] = lambda _: True, one_in: int = 1
) -> list[Recent]:
    """Oldest first, shared among the partitions. `is_wanted` takes a text's key, and holds for one in `one_in`."""
    topics, documents, found = Topics.of(settings).documents, create_document_reader(settings), list[Recent]()

    async def read(topic: str) -> None:
        async with open_topic(settings, topic) as reader:
            each = -(-count // len(topics) // max(1, sum(map(bool, reader.held.values()))))
            kept = {partition: deque[Recent](maxlen=each) for partition in reader.held}
            async for records in reader.read({n: held[-each * one_in :] for n, held in reader.held.items()}):
                for record in records:
                    document = documents.read(record)
                    if isinstance(document, Document) and len(document.text) <= _LONGEST_KEPT:
                        text = Example.of(document.text, [], STREAM_ID)
                        kept[record.partition] += [Recent(Source.of(record), text)] * is_wanted(text.key)
            found.extend(chain.from_iterable(kept.values()))

    for topic in topics:
        asyncio.run(read(topic))
    return sorted(found, key=lambda each: (each.source.timestamp or 0, each.source.offset))


def documents_at(
    sources: Sequence[Source], settings: Settings, erased_texts: Container[str]
) -> dict[Source, Document]:
    """Return the documents that Kafka still holds at `sources`, except those in `erased_texts`."""

    async def read(topic: str) -> dict[Source, tuple[Document, int]]:
        async with open_topic(settings, topic) as reader:
            return await create_document_reader(settings).read_at(reader, sources)

    return {
        source: document
        for topic in Topics.of(settings).documents
        for source, (document, _) in asyncio.run(read(topic)).items()
        if document.text not in erased_texts
    }
