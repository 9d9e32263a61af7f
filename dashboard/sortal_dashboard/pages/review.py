"""The review page."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from heapq import nlargest
from itertools import islice
from typing import Annotated, Literal

from aiokafka.errors import KafkaError
from msgspec import Meta, Struct
from msgspec.structs import replace

from sortal_dashboard.pages.routing import Json, Shared, Work
from sortal_dashboard.review.desk import Decide, Desk, Key, Refused, Reopen, Undo
from sortal_dashboard.review.leases import Leases
from sortal_dashboard.review.queue import Item
from sortal_dashboard.stream.watcher import Watcher
from sortal_dashboard.versions import Versions
from sortal_model.errors import SortalError, cause_of
from sortal_model.text.labels import normalised
from sortal_model.text.preparing import Refusal, visible
from sortal_services.messages.types import Source
from sortal_services.statistics import wilson_interval

_SECONDS_TO_SAVE = 4  # after which the page hears that it must ask again
_MOST_LABELS = 2000

Keys = Annotated[list[Key], Meta(max_length=5000)]


class Turn(Struct):
    """All that a seat has to say, in one request, so that nothing of it can overtake the rest."""

    seat: Key
    acts: Annotated[list[Decide | Undo], Meta(max_length=100)] = []  # in order
    holding: Keys = []
    saving: Keys = []  # documents whose acts are not done
    skipped: Keys = []
    queue: Literal["unsure", "asked"] | None = "unsure"  # None: it wants no more


class HistoryQuestion(Struct):
    reviewer: str | None = None
    containing: str = ""
    most: Annotated[int, Meta(ge=1, le=2000)] = 10


class Review:
    def __init__(self, versions: Versions, watcher: Watcher, desk: Desk) -> None:
        self._versions, self._watcher, self._desk = versions, watcher, desk
        self._leases, self._standing = Leases(), Shared[Json]()
        self.works: dict[str, Work] = {"review": self._turn, "history": self._history, "reopen": self._reopen}

    async def _turn(self, turn: Turn) -> Json:
        done, hindrance = await self._carry_out(turn.acts)
        queue, decisions, skipped = self._watcher.queue, self._watcher.decisions, set(turn.skipped)
        queue.look_past(len(skipped) + len(self._leases))
        queues = {"unsure": queue.items(), "asked": queue.asked()}
        items = queues[turn.queue] if turn.queue else []
        wanted = [each for each in items if each.key not in skipped]
        holding = [key for key in turn.holding if not decisions.cover(key)]
        hand = self._leases.deal(turn.seat, holding, turn.saving, turn.queue, wanted)
        manifest = self._versions.champion
        names = (*islice(decisions.labels, _MOST_LABELS), *(manifest.labels if manifest else ()))
        return {
            "done": done,
            "hindrance": hindrance,
            "items": list(map(self._shown, hand.items)),
            "gone": [*hand.taken, *set(turn.holding).difference(holding)],
            "most": hand.most,
            "with_others": hand.with_others,
            "skipped": len(items) - len(wanted),
            "waiting": {"unsure": len(queues["unsure"]) + queue.unfetched, "asked": len(queues["asked"])},
            "labels": sorted({normalised(each): each for each in self._versions.names_today(names)}.values()),
            "decided": len(decisions),
            "estimate": await self._estimate(),
            "question": await self._question(),
        }

    async def _carry_out(self, acts: list[Decide | Undo]) -> tuple[dict[str, str | None], str | None]:
        """By key, why each act that is over was refused, if it was. And what holds up the rest."""
        done: dict[str, str | None] = {}
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_SECONDS_TO_SAVE):
                    for act in acts:
                        try:
                            await self._desk.carry_out(act)
                            done[act.key] = None
                        except Refused as refusal:
                            done[act.key] = str(refusal)
        except (SortalError, KafkaError, OSError) as error:
            return done, cause_of(error)
        return done, None

    def _shown(self, item: Item) -> Json:
        """With today's names for its labels."""
        manifest, result, scores = self._versions.champion, item.result, defaultdict[str, float](float)
        text = visible(item.text, manifest.cleaning) if manifest else item.text
        for label, score in result.scores.items():
            if name := self._versions.today(label):
                scores[name] = min(1, scores[name] + score)
        shown = {name: getattr(item, name) for name in ("key", "is_whole", "at_random", "copies", "asked_by")}
        return shown | {
            "result": replace(result, scores=scores),
            "given": self._versions.names_today(result.given),
            "text": item.text if isinstance(text, Refusal) else text,
        }

    async def _estimate(self) -> Json | None:
        champion = self._versions.pointer.champion
        sample = [
            own.was_right
            for _, own in self._watcher.decisions.reviewed(self._versions.erasures.keys)
            if own.at_random and own.model == champion
        ]
        if not sample:
            return None
        share = sum(sample) / len(sample)
        return {
            "accuracy": share,
            "count": len(sample),
            "interval": await asyncio.to_thread(wilson_interval, share, len(sample)),
        }

    async def _question(self) -> Json | None:
        """How far the decisions so far are from a verdict."""
        if not ((asked := self._versions.question) and (champion := self._versions.pointer.champion)):
            return None
        found = ((each.key, self._watcher.decisions.at(Source(*each.source))) for each in asked.disagreements)
        decided = {key: frozenset(own.labels) for key, own in found if own}
        about = {
            "version": asked.version,
            "is_unproven": asked.is_unproven,
            "asked": len(asked.disagreements),
            "decided": len(decided),
        }

        async def standing() -> Json:
            return about | dict(
                await asyncio.to_thread(self._versions.actions.standing, asked, champion, decided)
            )

        return await self._standing.of((*about.values(), *decided.items()), standing)

    async def _history(self, asked: HistoryQuestion) -> Json:
        wanted = normalised(asked.containing)
        found = (
            (each, own)
            for each, own in self._watcher.decisions.reviewed(self._versions.erasures.keys)
            if each.source
            and asked.reviewer in (None, own.reviewer)
            and (not wanted or wanted in normalised(" ".join((own.preview, *each.labels))))
        )
        # By time, since the topic's partitions are read one after another.
        latest = nlargest(asked.most + 1, found, lambda pair: pair[1].place.timestamp or 0)
        decisions = [own._asdict() | {"source": each.source, "labels": each.labels} for each, own in latest]
        return {"decisions": decisions[: asked.most], "has_more": len(decisions) > asked.most}

    async def _reopen(self, decided: Reopen) -> Json:
        """It changes nothing: the page then undoes the decision."""
        return {"item": self._shown(await self._desk.reopened(decided))}
