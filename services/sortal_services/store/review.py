"""An operator's targets and reviewers' decisions, which move the review thresholds of versions that never change."""

from collections.abc import Callable
from datetime import datetime

import msgspec
import numpy as np
from msgspec import Struct

from sortal_model.arrays import Floats
from sortal_model.errors import SortalError
from sortal_model.scoring.review import Mark, Marks
from sortal_model.text.labels import normalised
from sortal_model.version.manifest import Manifest
from sortal_services.store.storage import Storage, update
from sortal_services.store.version import Version

FILE = "review.json"


class Decisions(Struct, frozen=True):
    """On one version's results."""

    version: str
    created: datetime  # a store that was emptied and filled again has another of that name
    at_random: list[Mark]
    queued: list[Mark]


class ReviewSettings(Struct, frozen=True):
    precision: float | None = None  # None: the one that each version was trained for
    labels: dict[str, float] = {}  # keyed by the normalised name after all `label_changes`
    decisions: Decisions | None = None
    # A copy of the examples store's (old, new) pairs, oldest first. None in a file of an earlier release.
    label_changes: list[tuple[str | None, str | None]] | None = None

    def __post_init__(self) -> None:
        if not all(share is None or 0 < share < 1 for share in (self.precision, *self.labels.values())):
            raise SortalError("a precision is a share between 0 and 1, such as 0.98")

    def get_current_names(self, manifest: Manifest) -> dict[str, str]:
        """Map each label of `manifest` to its normalised name after later renames and merges."""
        names = {label: normalised(label) for label in manifest.labels}
        for old, new in (self.label_changes or [])[manifest.lineage.label_changes :]:
            if old and new:
                old_name, new_name = normalised(old), normalised(new)
                names = {label: new_name if name == old_name else name for label, name in names.items()}
        return names


class Threshold(Struct, frozen=True):
    label: str | None  # None: of every label that has no target of its own
    precision: float | None  # None: a version of format 1 has no target
    review_below: float
    promised: bool
    automatic: float | None  # the share to expect, if any example tells


def read_review(storage: Storage) -> ReviewSettings:
    return _decoded(storage.read(FILE))


def change_review(storage: Storage, change: Callable[[ReviewSettings], ReviewSettings]) -> None:
    def changed(seen: bytes | None) -> bytes | None:
        return None if (new := change(old := _decoded(seen))) == old else msgspec.json.encode(new)

    update(storage, FILE, changed)


def _decoded(data: bytes | None) -> ReviewSettings:
    try:
        return msgspec.json.decode(data or b"{}", type=ReviewSettings)
    except (msgspec.DecodeError, UnicodeDecodeError, SortalError) as error:
        raise SortalError(
            f"the store's {FILE} cannot be read: {error}. Remove it, and set the precision again"
        ) from None


def thresholds_of(version: Version, settings: ReviewSettings) -> list[Threshold]:
    """The general one comes first."""
    manifest, decisions = version.manifest, settings.decisions
    if decisions and (decisions.version, decisions.created) != (version.name, manifest.created):
        decisions = None
    trained, own = manifest.review, Marks.load(version.folder)
    at_random, queued = map(Marks.of, (decisions.at_random, decisions.queued) if decisions else ((), ()))

    def threshold(label: str | None, target: float | None) -> Threshold:
        old, recent, unsure = (
            each[each.labels == manifest.labels.index(label)] if label else each
            for each in (own, at_random, queued)
        )
        marks = old.followed_by(recent).with_queued(unsure)
        # A version of an earlier format has only the threshold to show for its hold-out.
        is_as_trained = not label and target == (trained and trained.target) and not (decisions and len(own))
        below = manifest.review_below if is_as_trained or not target else marks.threshold_for(target)
        promised = (
            trained.promised if trained and is_as_trained else bool(target and marks.supports(below, target))
        )
        if target and len(recent) and recent.refutes(below, target):  # traffic is no longer like the examples
            marks = recent.with_queued(unsure)
            below = max(below, marks.threshold_for(target))
            promised = marks.supports(below, target)
        automatic = (
            round(float(np.average(marks.sureness >= below, weights=marks.weights)), 4)
            if marks.weights.sum()
            else None
        )
        return Threshold(label, target, below, promised, automatic)

    targets = {normalised(label): target for label, target in settings.labels.items()}
    return [
        threshold(None, settings.precision or (trained.target if trained else None)),
        *(
            threshold(label, targets[name])
            for label, name in settings.get_current_names(manifest).items()
            if name in targets
        ),
    ]


def review_below(version: Version, settings: ReviewSettings) -> Floats:
    """[labels]"""
    found = {each.label: each.review_below for each in thresholds_of(version, settings)}
    return np.array([found.get(label, found[None]) for label in version.manifest.labels])
