"""What `sortal train` does: split the examples, fit a version and store it."""

import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import structlog

from sortal_model.errors import SortalError
from sortal_model.recipes.plans import Recipe
from sortal_model.version.manifest import Lineage, Manifest
from sortal_services.cache.parser import with_cache
from sortal_services.settings import Settings
from sortal_services.store.models import ChampionChanged, ModelStore
from sortal_services.store.pointer import Pointer
from sortal_training.examples import stored
from sortal_training.examples.database import Database
from sortal_training.examples.example import NAME_ID, Example, is_among
from sortal_training.examples.files import checked
from sortal_training.examples.split import split_examples
from sortal_training.fit.languages import suited
from sortal_training.fit.options import Choices
from sortal_training.fit.version import fit
from sortal_training.labels.renaming import Relabelling, renamed

log = structlog.get_logger()


@dataclass(frozen=True)
class Trained:
    version: str
    champion: bool
    labels: list[str]
    scores: dict[str, float]  # on the held-out examples
    manifest: Manifest = field(repr=False)


def train_version(
    examples: list[Example],
    recipe: Recipe,
    choices: Choices,
    settings: Settings,
    promote: bool,
    unlabelled: Sequence[Example] = (),
) -> Trained:
    """With only the labels' names for examples, and no `unlabelled` texts, it reads some from the topics."""
    if not examples:
        raise SortalError(
            "there are no labelled examples to train on; give a file of some, or the labels' names with --labels"
        )
    started = time.monotonic()
    store = ModelStore(settings)
    store.check_writable()
    database = Database(store)
    deleted, relabelling = database.run(lambda db: (stored.deleted_keys(db), Relabelling.read(db)))
    examples = checked(_with_todays_names(relabelling, _without(deleted, examples), choices), settings)
    changes = len(relabelling.changes)
    split = split_examples(examples).with_unlabelled(_without(deleted, unlabelled))
    if not unlabelled and all(each.id.startswith(NAME_ID) for each in examples):
        split = split.with_streamed(_from_the_topics(settings, deleted))
    choices = replace(choices, wants_teaching=bool(unlabelled) or examples[0].id.startswith(NAME_ID))
    # A few names cannot tell the language.
    recipe, options = suited(
        recipe, choices, [*examples, *split.unlabelled, *split.streamed] if recipe.can_be_taught else examples
    )
    lineage = Lineage(
        stored.collection_name(examples),
        split.digest,
        label_changes=changes,
        file_changes=changes,
        unlabelled=stored.collection_name(split.unlabelled) if split.unlabelled else None,
    )
    with (
        tempfile.TemporaryDirectory() as folder,
        with_cache(options.parser.open(), settings, patient=True) as parser,
    ):
        manifest = fit(recipe, split, parser, Path(folder), options, lineage)
        for collection, rows in zip(lineage.collections, (examples, split.unlabelled), strict=False):
            database.run(partial(stored.add_collection, name=collection, examples=rows))
        name = store.add(Path(folder))
    if promote:
        store.promote(name, "train", store.pointer())
    else:
        with suppress(ChampionChanged):
            store.promote(name, "train", seen=Pointer())  # only if there is no champion
    champion = store.champion() == name
    log.info(
        "stored",
        version=name,
        champion=champion,
        seconds=round(time.monotonic() - started),
        **manifest.scores,
    )
    return Trained(name, champion, manifest.labels, manifest.scores, manifest)


def _from_the_topics(settings: Settings, deleted: set[int]) -> list[Example]:
    from sortal_training.examples.stream import sample_stream

    try:
        texts, cause = sample_stream(settings, deleted), "the documents topics are empty"
    except SortalError as error:
        texts, cause = [], str(error)
    if not texts:
        log.warning(
            "there is no unlabelled text, so each document will get the nearest name; see --unlabelled",
            cause=cause,
        )
    return texts


def _without(deleted: set[int], examples: Sequence[Example]) -> list[Example]:
    kept = [example for example in examples if not is_among(example.text, example.key, deleted)]
    if len(kept) < len(examples):
        log.warning(
            "rows left out", cause="their text was deleted from this store", count=len(examples) - len(kept)
        )
    return kept


def _with_todays_names(relabelling: Relabelling, examples: list[Example], choices: Choices) -> list[Example]:
    today = relabelling.as_written()
    labels = {label for each in examples for label in each.labels}
    if changed := {label: today(label) or "retired" for label in sorted(labels) if today(label) != label}:
        log.warning("labels that were changed in this store; see `sortal labels list`", changed=changed)
    return renamed(examples, today, choices.options.multi_label)
