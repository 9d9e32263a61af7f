"""Fetches the documents that results came from."""

import asyncio
from collections.abc import Collection
from contextlib import AsyncExitStack, suppress

from aiokafka.errors import KafkaError

from sortal_dashboard.erasures import Erasures
from sortal_model.errors import SortalError
from sortal_services.kafka.reading import TopicReader, open_topic
from sortal_services.kafka.topics import Topics
from sortal_services.messages.readers import DocumentDecoder, DocumentReader
from sortal_services.messages.types import Document, Source
from sortal_services.serving.stored_columns import read_champion_columns
from sortal_services.settings import Settings

KAFKA_IS_AWAY = "Kafka does not answer"
_SECONDS = 15

type Found = dict[Source, tuple[Document, int]]  # each with its timestamp


class Documents:
    def __init__(self, settings: Settings, erasures: Erasures) -> None:
        self._erasures = erasures
        self._settings, self._document_reader = settings, DocumentReader(settings)
        self._readers: list[TopicReader] = []
        self._resources, self._turn = AsyncExitStack(), asyncio.Lock()

    async def at(self, sources: Collection[Source]) -> Found:
        """Those that Kafka holds in a documents topic, except erased ones."""
        found: Found = {}
        async with self._turn:
            with suppress(SortalError, OSError):  # while the model store is away, the last columns apply
                stored_columns = await asyncio.to_thread(read_champion_columns, self._settings)
                self._document_reader.decoder = DocumentDecoder(self._settings, stored_columns)
            try:
                async with asyncio.timeout(_SECONDS):
                    for reader in await self._opened():
                        found |= await self._document_reader.read_at(reader, sources)
            except KafkaError, TimeoutError:
                await self.close()
                raise SortalError(KAFKA_IS_AWAY) from None
        erased_texts = await self._erasures.get_texts() if found else ()
        return {source: entry for source, entry in found.items() if entry[0].text not in erased_texts}

    async def latest(self, count: int) -> Found:
        await self.at([])
        each = count // max(1, sum(map(bool, self.held.values()))) + 1
        found = await self.at(
            [Source(*place, offset) for place, own in self.held.items() for offset in own[-each:]]
        )
        return dict(sorted(found.items(), key=lambda pair: -pair[1][1])[:count])

    @property
    def held(self) -> dict[tuple[str, int], range]:
        """As of the last fetch."""
        return {
            (each.topic, partition): own for each in self._readers for partition, own in each.held.items()
        }

    async def close(self) -> None:
        self._readers = []
        await self._resources.aclose()

    async def _opened(self) -> list[TopicReader]:
        for reader in self._readers:
            await reader.look_again()
        for topic in Topics.of(self._settings).documents[len(self._readers) :]:
            self._readers.append(await self._resources.enter_async_context(open_topic(self._settings, topic)))
        return self._readers
