"""The labels page, and asking for a retraining or a first version."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence, Set
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from sortal_dashboard.pages.routing import Json, Shared, Work, aside
from sortal_dashboard.versions import Label, LabelEdit, Versions
from sortal_model.errors import SortalError, cause_of
from sortal_model.text.labels import normalised
from sortal_services.store.retrainer import Request, change_retrainer

_SECONDS_BETWEEN_COUNTS = 5


class Wish(Struct):
    by: Annotated[str, Meta(max_length=40)] = ""
    labels: Annotated[list[tuple[Label, Annotated[str, Meta(max_length=2000)]]], Meta(max_length=1000)] = []


class Nothing(Struct):
    pass


class Naming(Struct):
    group: str
    label: Label
    members: Annotated[list[str], Meta(min_length=1)]  # those that were left ticked


class Labels:
    def __init__(self, versions: Versions) -> None:
        self._versions, self._actions = versions, versions.actions
        self._counts, self._suggestions = Shared[Sequence[object]](), Shared[list[dict[str, object]]]()
        self._erased_keys_at_search: Set[int] = frozenset()
        self._named: dict[object, str] = {}  # each group that has been sent, and as what
        self.works: dict[str, Work] = {
            "labels": self._list,
            "edit-labels": self._edit,
            "suggest": self._suggest,
            "suggestions": self._suggested,
            "name-group": self._name_group,
            "retrainer": self._retrainer,
            "retrain": self._retrain,
        }

    async def _list(self) -> Json:
        if not (manifest := self._versions.champion):
            return {"labels": [], "accuracy": {}}
        state = manifest.created, time.monotonic() // _SECONDS_BETWEEN_COUNTS
        labels = await self._counts.of(state, lambda: asyncio.to_thread(self._actions.labels))
        hits, sizes, report = Counter[str | None](), Counter[str | None](), manifest.insight
        for label, given, count in report.cells if report else ():
            name = self._versions.today(label)
            hits[name] += count * (name == self._versions.today(given))
            sizes[name] += count
        if report and report.sizes:  # the cells leave the rarest confusions out
            sizes = Counter()
            for label, count in report.sizes.items():
                sizes[self._versions.today(label)] += count
        return {
            "labels": labels,
            "accuracy": {name: min(1, hits[name] / own) for name, own in sizes.items() if name and own},
        }

    async def _edit(self, edit: LabelEdit) -> Json:
        done = await asyncio.to_thread(self._actions.edit_labels, edit)
        await asyncio.to_thread(self._versions.look_at_labels)
        self._counts.forget()
        return {"done": done}

    async def _suggest(self, _: Nothing) -> Json:
        self._suggestions.of(object(), self._find_suggestions)
        return await self._suggested()

    async def _find_suggestions(self) -> list[dict[str, object]]:
        self._erased_keys_at_search = (await self._versions.erasures.refresh()).keys
        return await aside(self._actions.suggest)

    async def _suggested(self) -> Json:
        if not ((task := self._suggestions.task) and task.done()):
            return {"state": "looking" if task else "not asked"}
        if error := task.exception():
            return {"state": "failed", "cause": cause_of(error)}
        if self._versions.erasures.keys != self._erased_keys_at_search:  # the groups may quote an erased text
            return {"state": "not asked"}
        return {
            "state": "found",
            "groups": [each | {"named": self._named.get(each["group"])} for each in task.result()],
        }

    async def _name_group(self, naming: Naming) -> Json:
        if earlier := self._named.get(naming.group):
            raise SortalError(f"that group has been sent already, as {earlier}")
        if not self._versions.today(naming.label):
            raise SortalError(f"{naming.label} is retired; reopen it first")
        self._named[naming.group] = naming.label
        try:
            return {
                "sent": await asyncio.to_thread(
                    self._actions.name_group, naming.group, naming.label, naming.members
                )
            }
        except Exception:
            del self._named[naming.group]
            raise

    async def _retrainer(self) -> Json:
        own = self._versions.retrainer
        return asdict(own) | {"is_alive": own.is_alive, "now": time.time()}

    async def _retrain(self, wish: Wish) -> Json:
        """The scheduled retrainer does the work, with its own memory and cores."""
        store, names = (
            self._versions.store,
            {" ".join(name.split()): meaning for name, meaning in wish.labels},
        )
        if self._versions.pointer.champion:
            if names:
                raise SortalError("there is a first version already")
        elif len(names) < 2 or len(set(map(normalised, names))) < len(wish.labels):
            raise SortalError("give at least two labels, each once")
        await asyncio.to_thread(store.check_writable)
        await asyncio.to_thread(
            change_retrainer, store.storage, lambda old: replace(old, request=Request(wish.by, names))
        )
        await asyncio.to_thread(self._versions.look_again)
        return await self._retrainer()
