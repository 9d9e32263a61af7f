"""Changing the champion by hand, and removing old versions with the training files that only they used."""

from functools import partial

import structlog

from sortal_model.errors import SortalError
from sortal_services.serving.pipeline import Pipeline
from sortal_services.settings import Settings
from sortal_services.store.models import ChampionChanged, ModelStore
from sortal_services.store.review import read_review
from sortal_training.examples.database import Database
from sortal_training.examples.setting_aside import follow_promotions
from sortal_training.examples.stored import drop_collections
from sortal_training.gate.trial import best_earlier
from sortal_training.labels.propagation import describe_stale_routes, sync_precision_targets

log = structlog.get_logger()


def change_champion(
    settings: Settings, version: str | None, is_rollback: bool = False, seen: str | None = None
) -> tuple[str, int]:
    """Returns the champion, and how many corrections were set aside.

    A rollback goes to the latest earlier champion that is intact. It is refused if that is not `version`. Any change
    is refused if the champion is not the one `seen`.
    """
    store = ModelStore(settings)
    pointer = store.pointer()
    if seen not in (None, pointer.champion):
        raise ChampionChanged(
            f"somebody has made {pointer.champion} the champion meanwhile; nothing was changed"
        )
    name = store.find_rollback_target(pointer) if is_rollback else version
    if name is None:
        raise SortalError(f"there is no earlier champion in {store.location} that is intact to go back to")
    if version not in (None, name):
        raise SortalError(f"a rollback now goes to {name}, not {version}; nothing was changed")
    # Workers would refuse a version that does not load and answer, so it is refused here first.
    Pipeline(store.open(name), settings).close()
    if name != pointer.champion:
        store.promote(name, "rollback" if is_rollback else "promote", pointer)
    database, set_aside_count = Database(store), 0
    try:
        set_aside_count = database.run(partial(follow_promotions, store=store))
        sync_precision_targets(database, pointer.champion)
        current_names = read_review(store.storage).get_current_names(store.manifest(name))
        for warning in describe_stale_routes(settings, ((new, old) for old, new in current_names.items())):
            log.warning(warning)
    except (SortalError, OSError) as error:
        log.warning("the next retraining run will update corrections and precision targets", cause=str(error))
    return name, set_aside_count


def prune(store: ModelStore, database: Database, newest_kept: int) -> None:
    """The champion, its predecessor, the shadow and the best version that the gate compares with are always kept."""
    database.run(partial(follow_promotions, store=store))  # which needs the versions that are about to go
    best = best_earlier(store)
    for name in store.versions()[:-newest_kept]:
        # Read again for each, since somebody may promote an old version at any moment.
        pointer, trial = store.pointer(), store.trial()
        latest = (step.version for step in pointer.history[-2:])
        if name not in {*pointer.line[:2], *latest, best, trial and trial.version}:
            store.remove(name)
            log.info("pruned", version=name)
    manifests = store.manifests()
    if len(manifests) == len(store.versions()):  # a damaged version may yet be mended
        used = {name for each in manifests.values() for name in each.lineage.collections}
        database.run(partial(drop_collections, but=used))
