"""The model store, as last seen."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from typing import Annotated, Literal, Protocol

from msgspec import Meta, Struct

from sortal_dashboard.erasures import ErasedTexts, Erasures
from sortal_model.errors import SortalError
from sortal_model.version.manifest import Manifest
from sortal_services.store.models import ModelStore, Question, awaiting_decisions
from sortal_services.store.pointer import Pointer
from sortal_services.store.retrainer import Retrainer, read_retrainer
from sortal_services.store.shadow import Trial

type Renaming = Callable[[str], str | None]  # a label's name today; None if it is retired
Label = Annotated[str, Meta(max_length=200, pattern=r"\S")]


class LabelEdit(Struct):
    action: Literal["rename", "merge", "retire", "accept", "reopen"]
    labels: Annotated[list[Label], Meta(min_length=1)]
    name: str = ""  # that they are to have


class StoreActions(Protocol):
    """What needs the examples store. It lives with training, which this package does not import."""

    def change_champion(self, version: str, is_rollback: bool, seen: str | None) -> int:
        """Unless the champion is no longer the one `seen`. Returns how many corrections were set aside."""

    def left_behind(self, old: str, new: str, is_rollback: bool) -> int:
        """How many corrections that change would set aside."""

    def set_aside(self, most: int) -> tuple[Sequence[object], list[int]]:
        """The first, and the numbers of all."""

    def release(self, numbers: Sequence[int]) -> int: ...

    def mistakes(self, version: str, confusion: tuple[str, str] | None) -> Sequence[object]: ...

    def standing(
        self, asked: Question, champion: str, decided: Mapping[int, Set[str]]
    ) -> Mapping[str, object]: ...

    def load_erased_texts(self) -> ErasedTexts: ...

    def renaming(self) -> Renaming: ...

    def labels(self) -> Sequence[object]: ...

    def edit_labels(self, edit: LabelEdit) -> str: ...

    def suggest(self) -> list[dict[str, object]]: ...

    def name_group(self, group: str, label: str, members: Sequence[str]) -> int: ...


class Versions:
    def __init__(self, store: ModelStore, actions: StoreActions) -> None:
        self.store, self.actions, self.pointer = store, actions, Pointer()
        self.manifests: dict[str, Manifest | None] = {}  # None for one that is damaged
        self.trial: Trial | None = None
        self.retrainer = Retrainer()
        self.today: Renaming = lambda label: label
        self.erasures = Erasures(actions.load_erased_texts)
        self._turn = threading.Lock()

    @property
    def champion(self) -> Manifest | None:
        return self.manifests.get(self.pointer.champion or "")

    @property
    def question(self) -> Question | None:
        return awaiting_decisions(self.manifests, self.pointer.champion, self.trial, self.erasures.keys)

    def look_again(self) -> None:
        """A version never changes and its name is never reused, so its manifest is read once."""
        with self._turn:
            pointer, retrainer = self.store.pointer(), read_retrainer(self.store.storage)
            manifests = {name: self.manifests.get(name) for name in self.store.versions()}
            for name in [name for name, own in manifests.items() if own is None]:
                with suppress(SortalError):
                    manifests[name] = self.store.manifest(name)
            self.pointer, self.manifests, self.trial, self.retrainer = (
                pointer,
                manifests,
                self.store.trial(),
                retrainer,
            )

    def look_at_labels(self) -> None:
        """Apart from the rest, since a retraining run may hold the examples store for a while."""
        if self.pointer.champion:
            self.today = self.actions.renaming()

    def names_today(self, labels: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(filter(None, map(self.today, labels))))
