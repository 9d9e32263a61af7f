"""Writes reviewers' decisions to the corrections topic, each once however often it is sent."""

import asyncio
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from sortal_dashboard.review.history import Decision
from sortal_dashboard.review.queue import Item
from sortal_dashboard.stream.watcher import Watcher
from sortal_dashboard.versions import Label, Versions
from sortal_model.errors import SortalError
from sortal_model.text.labels import normalised
from sortal_services.kafka.reading import open_topic
from sortal_services.kafka.sending import correction_value
from sortal_services.kafka.topics import Topics
from sortal_services.kafka.writer import Outgoing, Writer
from sortal_services.messages.readers import CorrectionReader
from sortal_services.messages.types import (
    AT_RANDOM,
    DECISION_HEADER,
    REVIEW_HEADER,
    REVIEWED_HEADER,
    REVIEWER_HEADER,
    UNDONE,
    UNDONE_HEADER,
    UNSURE,
    Correction,
    Document,
    Source,
    encode,
)
from sortal_services.settings import Settings

_MOST_KEPT = 300

Key = Annotated[str, Meta(min_length=1, max_length=100)]
Labels = Annotated[list[Label], Meta(max_length=1000)]


class _Act(Struct, tag_field="act", tag=str.lower, kw_only=True):
    key: Key  # the page makes it once, and sends it with every try
    reviewer: Annotated[str, Meta(max_length=40)] = ""
    source: Source
    id: str  # the document's


class Decide(_Act):
    """It says all that was seen, so that it can be written by a server that has started again since."""

    labels: Labels
    several: bool = False
    model: Annotated[str, Meta(pattern=r"^\S{0,50}$")] = ""
    given: Labels = []  # by that version
    at_random: bool = False


class Undo(_Act):
    undoes: Key


class Reopen(Struct):
    """A decision, as the history gives it."""

    source: Source
    place: Source  # of its record
    model: str = ""
    at_random: bool = False


class Refused(SortalError):
    """Another try would not help."""


class Desk:
    def __init__(self, settings: Settings, watcher: Watcher, versions: Versions) -> None:
        self._settings, self._watcher, self._versions = settings, watcher, versions
        self._topic, self._writer = Topics.of(settings).corrections, Writer(settings)
        self._turn = asyncio.Lock()
        self._under_way: dict[str, asyncio.Task[None]] = {}
        self._lately: dict[Source, Item] = {}
        self._is_up_to_date = False  # with all that we may have written

    async def carry_out(self, act: Decide | Undo) -> None:
        """A caller that gives up leaves it running, since a write that Kafka is slow to accept may still land."""
        if self._watcher.decisions.has_seen(act.key):
            return
        if (task := self._under_way.get(act.key)) is None:
            task = self._under_way[act.key] = asyncio.create_task(self._in_turn(act))
            task.add_done_callback(
                lambda done: (self._under_way.pop(act.key), done.cancelled() or done.exception())
            )
        await asyncio.shield(task)

    async def reopened(self, decided: Reopen) -> Item:
        """The document of a decision, whose record has its text even if Kafka has dropped the document."""
        async with open_topic(self._settings, self._topic) as reader:
            record = await reader.record_at(decided.place)
        correction = (
            await asyncio.to_thread(CorrectionReader(self._settings).read, record) if record else None
        )
        erased_texts = await self._versions.erasures.refresh()
        found = (
            {decided.source: (Document(correction.text, correction.id), 0)}
            if isinstance(correction, Correction) and correction.text and correction.text not in erased_texts
            else await self._watcher.documents.at([decided.source])
        )
        for result, text in await self._watcher.results_for(found):
            return self._keep(Item.of(result, text, decided.at_random and decided.model == result.model))
        raise Refused("Kafka no longer holds that document, or its text was erased")

    async def close(self) -> None:
        for task in list(self._under_way.values()):
            task.cancel()
        await self._writer.close()

    def _keep(self, item: Item) -> Item:
        """So that it can go back into the queue if its decision is undone."""
        self._lately[item.result.source] = item
        if len(self._lately) > _MOST_KEPT:
            del self._lately[next(iter(self._lately))]
        return item

    async def _in_turn(self, act: Decide | Undo) -> None:
        async with self._turn:
            if not self._is_up_to_date:
                await self._watcher.read_corrections()
            if not self._watcher.decisions.has_seen(act.key):
                await (self._decide(act) if isinstance(act, Decide) else self._undo(act))

    async def _decide(self, act: Decide) -> None:
        if earlier := self._watcher.decisions.at(act.source):
            raise Refused(_who_decided(earlier))
        if not act.several and len(act.labels) != 1:
            raise Refused("this version gives each document one label")
        if retired := [label for label in act.labels if not self._versions.today(label)]:
            raise Refused(f"{retired[0]} is retired; it can be reopened under Labels")
        await self._versions.erasures.refresh()  # a decision on a text erased a moment ago is sent without it
        item = self._watcher.queue.item_at(act.source)
        text = item.text if item and self._keep(item).is_whole else None
        if text is None and (found := (await self._watcher.documents.at([act.source])).get(act.source)):
            text = found[0].text
        chosen, given = (
            {normalised(each) for each in self._versions.names_today(own)} for own in (act.labels, act.given)
        )
        headers = [
            (REVIEW_HEADER, (AT_RANDOM if act.at_random else UNSURE).encode()),
            (REVIEWED_HEADER, f"{act.model} {'right' if chosen == given else 'wrong'}".encode()),
        ]
        correction = Correction(None if act.several else act.labels[0], act.id, source=act.source)
        correction.labels = [*act.labels] if act.several else None
        # If it is too large for the topic with its text, retraining finds that by its source.
        for own in (text, None):
            try:
                value = correction_value(replace(correction, text=own), self._settings)
            except SortalError as error:
                raise Refused(str(error)) from None
            if await self._write(act, value, headers):
                return
        raise Refused(f"{self._topic} takes nothing so large")

    async def _undo(self, act: Undo) -> None:
        latest = self._watcher.decisions.at(act.source)
        if not (latest and latest.review and latest.review.key == act.undoes):
            raise Refused(f"{_who_decided(latest)} since" if latest else "that decision no longer holds")
        await self._write(act, None, [(REVIEW_HEADER, UNDONE.encode()), (UNDONE_HEADER, encode(act.source))])
        if item := self._lately.pop(act.source, None):
            self._watcher.queue.put_back(item)

    async def _write(self, act: Decide | Undo, value: bytes | None, headers: list[tuple[str, bytes]]) -> bool:
        """The queue goes by the topic alone, so this waits until the record has been read back."""
        headers = [*headers, (DECISION_HEADER, act.key.encode()), (REVIEWER_HEADER, act.reviewer.encode())]
        self._is_up_to_date = False
        await self._writer.write([record := Outgoing(self._topic, act.id.encode(), value, headers)])
        await self._watcher.read_corrections()
        self._is_up_to_date = True
        return record.accepted


def _who_decided(decision: Decision) -> str:
    who = decision.review.reviewer if decision.review else ""
    return f"{who or 'somebody else'} has called it {', '.join(decision.labels) or 'nothing'}"
