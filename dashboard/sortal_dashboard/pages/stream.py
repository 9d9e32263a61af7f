"""The live page, and Why."""

import asyncio

from msgspec import Struct

from sortal_dashboard.pages.routing import Json, Work
from sortal_dashboard.stream.watcher import Watcher
from sortal_dashboard.versions import Versions
from sortal_model.errors import SortalError
from sortal_services.kafka.replaying import Replay, Replayer
from sortal_services.messages.types import Source
from sortal_services.settings import Settings

_WAITING_SHOWN, _PREVIEW = 15, 300


class Cause(Struct):
    cause: str


class WhyQuestion(Struct):
    text: str = ""
    source: Source | None = None
    model: str | None = None
    label: str | None = None


class Stream:
    def __init__(self, settings: Settings, versions: Versions, watcher: Watcher) -> None:
        self._settings, self._versions, self._watcher = settings, versions, watcher
        self._replaying = asyncio.Lock()
        self.works: dict[str, Work] = {
            "live": self._live,
            "waiting": self._waiting,
            "why": self._why,
            "replay": self._replay,
        }

    async def _live(self) -> Json:
        watcher, history = self._watcher, self._versions.pointer.history[-20:]
        return watcher.live.view(self._versions.erasures.keys) | {
            "swaps": [{"version": step.version, "at": step.at.timestamp()} for step in history],
            "stale_seconds": watcher.stale_seconds,
            "lag": watcher.workers and watcher.workers.lag,
            "workers": watcher.workers and watcher.workers.members,
            "dead_letters": watcher.dead_letters.view(),
        }

    async def _waiting(self) -> Json:
        """For a store with no model."""
        documents = self._watcher.documents
        texts = [own.text[:_PREVIEW] for own, _ in (await documents.latest(_WAITING_SHOWN)).values()]
        return {"texts": texts, "count": sum(map(len, documents.held.values()))}

    async def _why(self, question: WhyQuestion) -> Json:
        if source := question.source:
            if not (found := (await self._watcher.documents.at([source])).get(source)):
                raise SortalError("Kafka no longer holds that document, or its text was erased")
            question.text = found[0].text
        is_stored = bool(self._versions.manifests.get(question.model or ""))
        if (name := question.model if is_stored else self._versions.pointer.champion) is None:
            raise self._versions.store.no_model()
        explained = await asyncio.to_thread(
            self._watcher.explainer.explain, question.text, name, question.label
        )
        return explained | {"text": question.text, "in_place_of": None if is_stored else question.model}

    async def _replay(self, chosen: Cause) -> Json:
        replayer = Replayer(
            self._settings, Replay(frozenset([chosen.cause])), await self._versions.erasures.refresh()
        )
        async with self._replaying:
            await replayer.run()
        return {"fates": [f"{count:,} {fate}" for (_, fate), count in sorted(replayer.counts.items())]}
