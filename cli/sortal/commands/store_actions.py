"""What the dashboard may do to the model store."""

from collections.abc import Callable, Mapping, Sequence, Set
from functools import partial
from sqlite3 import Connection

from msgspec.structs import asdict

from sortal_dashboard.versions import LabelEdit
from sortal_model.errors import SortalError
from sortal_services.settings import Settings
from sortal_services.store.models import ModelStore, Question
from sortal_services.subprocess_call import call_in_child
from sortal_training.evaluation.mistakes import Mistake, mistakes_of
from sortal_training.examples import setting_aside
from sortal_training.examples.current import Current, current_examples
from sortal_training.examples.database import Database
from sortal_training.examples.erasure import ErasedTexts, load_erased_texts
from sortal_training.examples.stored import Entry, history
from sortal_training.gate.trial import standing_of
from sortal_training.labels import editing, suggestions
from sortal_training.labels.propagation import describe_stale_routes, sync_precision_targets
from sortal_training.labels.renaming import Relabelling, Renaming
from sortal_training.retraining.versions import change_champion

_CHARACTERS_SHOWN = 2000


class TrainingStoreActions:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._database = settings, Database(ModelStore(settings))

    def change_champion(self, version: str, is_rollback: bool, seen: str | None) -> int:
        return change_champion(self._settings, version, is_rollback, seen)[1]

    def left_behind(self, old: str, new: str, is_rollback: bool) -> int:
        store = self._database.store
        return len(self._database.run(lambda db: setting_aside.left_behind(db, store, old, new, is_rollback)))

    def set_aside(self, most: int) -> tuple[list[Entry], list[int]]:
        entries, numbers = self._database.run(
            lambda db: (list(history(db, "set-aside", most)), setting_aside.numbers_set_aside(db))
        )
        for entry in entries:
            entry.text = entry.text and entry.text[:_CHARACTERS_SHOWN]
        return entries, numbers

    def release(self, numbers: Sequence[int]) -> int:
        return self._database.run(partial(setting_aside.release_numbers, numbers=numbers))

    def mistakes(self, version: str, confusion: tuple[str, str] | None) -> list[Mistake]:
        return mistakes_of(self._settings, version, confusion)

    def standing(
        self, asked: Question, champion: str, decided: Mapping[int, Set[str]]
    ) -> Mapping[str, object]:
        return standing_of(asked, champion, decided, self._settings)._asdict()

    def load_erased_texts(self) -> ErasedTexts:
        return load_erased_texts(self._database)

    def renaming(self) -> Renaming:
        return self._database.run(Relabelling.read).as_written()

    def labels(self) -> list[editing.LabelEntry]:
        return self._with_examples(lambda _, current: editing.list_labels(current))

    def edit_labels(self, edit: LabelEdit) -> str:
        labels, name = edit.labels, edit.name
        if edit.action in ("rename", "reopen") and len(labels) != 1:
            raise SortalError(f"{edit.action} takes one label")
        edits: dict[str, Callable[[Connection, Current], str]] = {
            "rename": partial(editing.rename, old=labels[0], new=name),
            "merge": partial(editing.merge, sources=labels, target=name),
            "retire": partial(editing.retire, labels=labels),
            "accept": partial(editing.accept, labels=labels),
            "reopen": partial(editing.reopen, label=labels[0]),
        }
        done = self._with_examples(edits[edit.action])
        if edit.action in ("rename", "merge"):
            sync_precision_targets(self._database, self._database.store.champion())
            return "; ".join(
                [done, *describe_stale_routes(self._settings, ((label, name) for label in labels))]
            )
        return done

    def suggest(self) -> list[dict[str, object]]:
        """In a process of its own, which gives the encoder's memory back."""
        return [
            asdict(each)
            | {
                "members": [
                    (row.place, row.text[:_CHARACTERS_SHOWN])
                    for row in suggestions.members_of(self._settings, each.group)
                ]
            }
            for each in call_in_child(self._settings, suggestions.suggest, self._settings)
        ]

    def name_group(self, group: str, label: str, members: Sequence[str]) -> int:
        return suggestions.name_group(self._settings, group, label, set(members))

    def _with_examples[Value](self, work: Callable[[Connection, Current], Value]) -> Value:
        if (champion := (store := self._database.store).champion()) is None:
            raise store.no_model()
        return self._database.run(lambda db: work(db, current_examples(db, store, champion, self._settings)))
