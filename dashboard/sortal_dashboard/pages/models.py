"""The models page."""

import asyncio
from contextlib import closing, suppress
from datetime import datetime
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from sortal_dashboard.pages.routing import Json, Shared, Work, aside
from sortal_dashboard.stream.watcher import Watcher
from sortal_dashboard.versions import Versions
from sortal_model.errors import SortalError
from sortal_model.version.manifest import Manifest, main_measure
from sortal_services.serving.pipeline import Pipeline
from sortal_services.settings import Settings

_DOCUMENTS_TIMED, _FEWEST_TIMED, _CHARACTERS_TIMED = 300, 20, 20_000


class Named(Struct):
    version: str


class Confusion(Named):
    confusion: tuple[str, str] | None = None


class Change(Named):
    """Of champion. It names all that its maker saw."""

    champion: str | None
    created: datetime | None = None  # the version's
    is_rollback: bool = False


class Listing(Struct):
    most: Annotated[int, Meta(ge=1)] = 50


class Release(Struct):
    numbers: list[int]


class Models:
    def __init__(self, settings: Settings, versions: Versions, watcher: Watcher) -> None:
        self._settings = settings.model_copy(update={"redis": None, "explain": False})
        self._versions, self._actions, self._watcher = versions, versions.actions, watcher
        self._texts, self._timing = list[str](), Shared[None]()
        self._costs: dict[tuple[str, datetime], Json | None] = {}
        self._one_at_a_time = asyncio.Lock()
        self._rollback_target = Shared[str | None]()
        self.works: dict[str, Work] = {
            "models": self._list,
            "model": self._details,
            "costs": self._costs_so_far,
            "mistakes": self._mistakes,
            "consequences": self._consequences,
            "promote": self._change,
            "set-aside": self._set_aside,
            "release": self._release,
        }

    async def _list(self) -> Json:
        stored, trial, versions = self._versions.manifests, self._versions.trial, []
        for name, manifest in reversed(stored.items()):
            versions.append(
                {"version": name, "is_shadow": bool(trial and trial.version == name)}
                | (_summary(manifest) if manifest else {})
            )
        return {
            "versions": versions,
            "rolls_back_to": await self._get_rollback_target(),
            "trial": trial,
        }

    async def _get_rollback_target(self) -> str | None:
        """The search verifies checksums, so its result is cached until the pointer or the version list changes."""
        store, pointer = self._versions.store, self._versions.pointer
        try:
            return await self._rollback_target.of(
                (*pointer.history, *self._versions.manifests),
                lambda: aside(lambda: store.find_rollback_target(pointer)),
            )
        except SortalError, OSError:  # the version list must also load while the store is unreachable
            self._rollback_target.forget()
            return None

    async def _details(self, asked: Named) -> Json:
        manifest = await self._manifest(asked.version)
        parent = self._versions.manifests.get(manifest.lineage.parent or "")
        own, earlier = set(manifest.labels), set(parent.labels if parent else manifest.labels)
        return {
            "manifest": manifest,
            "new_labels": sorted(own - earlier),
            "gone_labels": sorted(earlier - own),
        }

    async def _manifest(self, name: str) -> Manifest:
        return self._versions.manifests.get(name) or await asyncio.to_thread(
            self._versions.store.manifest, name
        )

    async def _mistakes(self, asked: Confusion) -> Json:
        async with self._one_at_a_time:
            return {"mistakes": await aside(lambda: self._actions.mistakes(asked.version, asked.confusion))}

    async def _costs_so_far(self) -> Json:
        """Every version reads the same recent documents here, so that their figures can be compared."""
        stored = [(name, own.created) for name, own in self._versions.manifests.items() if own]
        if missing := [each for each in stored if each not in self._costs]:
            self._timing.of(object(), lambda: self._time(*missing[-1]))
        costs = [{"version": each[0]} | own for each in stored if (own := self._costs.get(each))]
        return {"costs": costs, "documents": len(self._texts), "left": len(missing)}

    async def _time(self, name: str, created: datetime) -> None:
        if len(self._texts) < _FEWEST_TIMED:
            found = (await self._watcher.documents.latest(_DOCUMENTS_TIMED)).values()
            texts = [own.text for own, _ in found if len(own.text) <= _CHARACTERS_TIMED]
            if len(texts) < _FEWEST_TIMED:
                return await asyncio.sleep(5)
            self._texts = texts
        self._costs[name, created] = await aside(lambda: self._cost_of(name))
        return None

    def _cost_of(self, name: str) -> Json | None:
        with suppress(SortalError, OSError):  # the list says what is wrong with a version
            version = self._versions.store.open(name)
            with closing(Pipeline(version, self._settings, processes=1)) as pipeline:
                # The second time, so that it knows the words, as a worker that has run for a while does.
                _, answers = ([own for _, own in pipeline.by_batch(self._texts, str)] for _ in range(2))
            recipe, stages = (
                version.manifest.recipe,
                np.concatenate([each.predictions.stages for each in answers]),
            )
            names = recipe.cascade.stages if recipe.cascade else [recipe.name]
            return {
                "stages": [
                    (own, float(np.mean(stages == number))) for number, own in enumerate(names) if len(stages)
                ],
                "seconds": sum(each.counters.get("cpu_seconds", 0) for each in answers) / len(self._texts),
            }
        return None

    async def _consequences(self, change: Change) -> Json:
        verdict, left = (await self._manifest(change.version)).verdict, 0
        if change.champion:
            with suppress(SortalError, OSError):  # a champion that is damaged must not stand in the way
                left = await asyncio.to_thread(
                    self._actions.left_behind, change.champion, change.version, change.is_rollback
                )
        return {
            "set_aside": left,
            "verdict": verdict and {"decision": verdict.decision, "reason": verdict.reason},
        }

    async def _change(self, change: Change) -> Json:
        if change.created not in (
            None,
            (await asyncio.to_thread(self._versions.store.manifest, change.version)).created,
        ):
            raise SortalError(f"{change.version} is no longer the version that you saw; nothing was changed")
        try:
            count = await asyncio.to_thread(
                self._actions.change_champion, change.version, change.is_rollback, change.champion
            )
        finally:
            self._rollback_target.forget()  # it may have been damaged or repaired since the search
            await asyncio.to_thread(self._versions.look_again)
        return {"set_aside": count}

    async def _set_aside(self, listing: Listing) -> Json:
        first, numbers = (
            await asyncio.to_thread(self._actions.set_aside, listing.most)
            if self._versions.manifests
            else ([], [])
        )
        return {"corrections": first, "numbers": numbers}

    async def _release(self, chosen: Release) -> Json:
        return {"released": await asyncio.to_thread(self._actions.release, chosen.numbers)}


def _summary(manifest: Manifest) -> Json:
    measure = main_measure(manifest.scores)
    return {
        "recipe": manifest.recipe.name,
        "created": manifest.created,
        "examples": manifest.trained_on,
        "measure": measure,
        "score": manifest.scores.get(measure),
        "macro_f1": manifest.scores.get("macro_f1"),
        "decision": manifest.verdict.decision if manifest.verdict else None,
    }
