"""The held-out texts behind a version's confusions. A version keeps no text, so it is run on them again."""

from contextlib import closing
from typing import NamedTuple

from sortal_services.messages.types import Result
from sortal_services.serving.pipeline import Pipeline
from sortal_services.settings import Settings
from sortal_services.store.models import ModelStore
from sortal_training.evaluation.scores import confusions_in
from sortal_training.examples.current import current_examples
from sortal_training.examples.database import Database

_MOST_READ, _MOST_SHOWN, _CHARACTERS_SHOWN = 3000, 30, 2000


class Mistake(NamedTuple):
    text: str
    labels: list[str]
    given: list[str]


def mistakes_of(settings: Settings, name: str, confusion: tuple[str, str] | None) -> list[Mistake]:
    """Those of one confusion, or any."""
    store, found = ModelStore(settings), list[Mistake]()
    split = (
        Database(store)
        .run(lambda db: current_examples(db, store, name, settings, only_its_own=True))
        .merged.split
    )
    examples = [
        each for each in split.held_out if not (confusion and confusion[0]) or confusion[0] in each.labels
    ]
    with closing(
        Pipeline(store.open(name), settings.model_copy(update={"redis": None}), processes=1)
    ) as pipeline:
        for each, own in pipeline.stream(examples[:_MOST_READ], lambda each: each.text):
            if not isinstance(own, Result):
                continue
            made = confusions_in(set(each.labels), set(own.given))
            if made and confusion in (None, *made):
                found.append(Mistake(each.text[:_CHARACTERS_SHOWN], each.labels, own.given))
            if len(found) == _MOST_SHOWN:
                break
    return found
