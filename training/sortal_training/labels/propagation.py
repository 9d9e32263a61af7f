"""The effects of renames and merges on configuration that is keyed by label name: precision targets and routes."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from sortal_model.text.labels import normalised
from sortal_services.settings import Settings
from sortal_services.store.review import ReviewSettings, change_review
from sortal_training.examples.database import Database
from sortal_training.labels.renaming import Relabelling


def sync_precision_targets(database: Database, champion: str | None) -> None:
    """Copy the label changes to `review.json`, and move its targets to the current names.

    Workers read that file, and have no access to the examples store. A merged label gets the strictest target.
    """
    store = database.store

    def apply_changes(review: ReviewSettings) -> ReviewSettings:
        changes = [(change.old, change.new) for change in database.run(Relabelling.read).changes]
        if review.label_changes is not None:
            applied_count = len(review.label_changes)
        elif review.labels and (manifest := store.manifests().get(champion or "")):
            applied_count = manifest.lineage.label_changes  # earlier releases used the champion's names
        else:
            applied_count = len(changes)
        targets = dict(review.labels)
        for old, new in changes[applied_count:]:
            if old and new and (target := targets.pop(normalised(old), None)):
                targets[normalised(new)] = max(target, targets.get(normalised(new), 0))
        return replace(review, labels=targets, label_changes=changes)

    change_review(store.storage, apply_changes)


def describe_stale_routes(settings: Settings, renames: Iterable[tuple[str, str]]) -> Iterator[str]:
    """Yield a warning for each (old, new) pair whose results would leave the topic that `old` is routed to."""
    routes = {normalised(label): topic for label, topic in settings.routes.items()}
    for old, new in renames:
        if (topic := routes.get(normalised(old))) and routes.get(normalised(new)) != topic:
            yield (
                f"the route {old}={topic} does not apply to results labelled {new}; "
                f"add {new}={topic} to the workers' routes"
            )
