"""The examples that the next version would be fitted on: the champion's files and the corrections, as one split."""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from sqlite3 import Connection

from sortal_model.errors import SortalError, type_and_place
from sortal_model.text.cleaning import Cleaning
from sortal_model.text.labels import normalised
from sortal_model.text.preparing import Refusal, prepared
from sortal_services.settings import Settings
from sortal_services.store.models import ModelStore
from sortal_training.examples import stored
from sortal_training.examples.database import FILE
from sortal_training.examples.example import MOST_LABELS, Example, respelt, spellings
from sortal_training.examples.membership import Membership
from sortal_training.examples.setting_aside import follow_promotions
from sortal_training.examples.split import Split, held_out_keys
from sortal_training.labels.new_labels import spelt_like, used_like
from sortal_training.labels.renaming import Relabelling, renamed


@dataclass(frozen=True)
class Merged:
    split: Split
    corrections: list[Example]  # those behind the split, superseded ones too
    waiting: Counter[str]  # new labels that are not learnt yet, and their examples
    resembles: Mapping[str, str]  # for some of those, the label that it cannot be told from
    held_back: Mapping[int | None, str]  # each correction that is not behind the split, and its new label

    def why_waiting(self, label: str) -> str:
        if label in self.resembles:
            return f"it cannot be told from {self.resembles[label]}; use `sortal labels merge` or `labels accept`"
        return "it has too few examples yet"


@dataclass(frozen=True)
class Admission:
    """What a new label needs."""

    examples: int
    accepted: Set[str]  # names that a person has given, normalised. They may resemble others
    cleaning: Cleaning


def merge(
    from_files: Sequence[Example],
    corrections: Sequence[Example],
    labels: Sequence[str],
    earlier: Membership,
    admission: Admission,
) -> Merged:
    """`corrections` are oldest first. `labels` and `earlier` are the champion's."""
    corrections = respelt(
        corrections, spellings((own for each in corrections for own in each.labels), known=labels)
    )
    # The latest for a document wins, and then the latest for a text. Different documents may share an id.
    by_source = {each.source or each.correction: each.correction for each in corrections}
    by_text = {
        each.key: each for each in corrections if by_source[each.source or each.correction] == each.correction
    }

    new = Counter(label for each in by_text.values() for label in each.labels if label not in labels)
    candidates = [label for label, _ in new.most_common(MOST_LABELS - len(labels))]
    enough = [label for label in candidates if new[label] >= admission.examples]
    resembles = {
        label: other
        for place, label in enumerate(candidates)
        if normalised(label) not in admission.accepted
        and (other := spelt_like(label, [*labels, *enough[:place]]))
    }
    if doubted := [
        label for label in enough if label not in resembles and normalised(label) not in admission.accepted
    ]:
        examples = [*(each for each in from_files if each.key not in by_text), *by_text.values()]
        known = {*labels, *doubted}
        resembles |= used_like(
            doubted, [each for each in examples if known.issuperset(each.labels)], admission.cleaning
        )
    admitted = set(enough) - resembles.keys()
    usable = admitted.union(labels)
    latest = {key: each for key, each in by_text.items() if usable.issuperset(each.labels)}

    held = held_out_keys([*from_files, *latest.values()], earlier)
    as_in_files = {(each.key, each.label) for each in from_files}
    changes = [each for each in latest.values() if (each.key, each.label) not in as_in_files]
    file_keys = {each.key for each in from_files}
    like_traffic = {
        each.key: each
        for each in changes
        if each.at_random and each.key in held and each.key not in file_keys
    }
    # Corrections never relabel what is held out of the files: a bad batch would mark its own work.
    split = Split(
        train=[
            *_not_overruled([each for each in from_files if each.key not in held], latest),
            *(each for each in changes if each.key not in held),
        ],
        held_out=[*(each for each in from_files if each.key in held), *like_traffic.values()],
        held_out_corrections=[each for each in changes if each.key in held and each.key not in like_traffic],
        corrections={
            each.correction for each in corrections if usable.issuperset(each.labels) and each.correction
        },
    )
    waiting = Counter({label: count for label, count in new.items() if label not in admitted})
    held_back = {
        each.correction: label for each in corrections for label in each.labels if label not in usable
    }
    return Merged(
        split, [each for each in corrections if usable.issuperset(each.labels)], waiting, resembles, held_back
    )


def _not_overruled(examples: Sequence[Example], latest: dict[int, Example]) -> list[Example]:
    kept = [each for each in examples if latest.get(each.key, each).label == each.label]
    # A label keeps one example, so that its loss is for the gate to judge and stops no run.
    labels_left = {label for each in kept for label in each.labels}
    last = {label: each for each in examples for label in each.labels if label not in labels_left}
    return kept + list(dict.fromkeys(last.values()))


@dataclass(frozen=True)
class Current:
    merged: Merged
    champion: Membership  # with today's names
    multi_label: bool
    relabelling: Relabelling
    names: Mapping[str, str | None]  # today's, for each of the champion's labels
    unusable: Mapping[int, str]  # the numbers of corrections that do not suit it, and why
    former_keys: Mapping[int, int]
    restored_labels: Sequence[str]  # reopened labels of the training files that the champion lacks

    def why_waiting(self, correction: int) -> str:
        label = self.merged.held_back[correction]
        return f"the label {label} is new, and {self.merged.why_waiting(label)}"

    @property
    def is_relabelled(self) -> bool:
        return bool(self.restored_labels) or any(label != name for label, name in self.names.items())


def current_examples(
    db: Connection, store: ModelStore, champion: str, settings: Settings, only_its_own: bool = False
) -> Current:
    """With `only_its_own`, no correction or change of labels that the champion has not had."""
    follow_promotions(db, store)
    manifest, former_keys = store.manifest(champion), stored.former_keys(db)
    membership = Membership.of(store, champion).rekeyed(former_keys)
    [latest] = db.execute("SELECT ifnull(max(number), 0) FROM corrections").fetchone()
    has_files = all(stored.has_collection(db, name) for name in manifest.lineage.collections)
    if not has_files or latest < max(membership.corrections, default=0):
        raise SortalError(
            f"the examples of {champion} are missing from {FILE} in {store.location}; "
            "restore that file, or run `sortal train FILE --promote`"
        )
    relabelling, multi_label = Relabelling.read(db), manifest.multi_label
    if only_its_own:
        relabelling = Relabelling(relabelling.changes[: manifest.lineage.label_changes])
    names = {label: relabelling.of_version(manifest)(label) for label in manifest.labels}
    from_files = stored.file_examples(db, manifest.lineage.collection)
    from_files = renamed(from_files, relabelling.since(manifest.lineage.file_changes), multi_label)
    corrections, unusable = [], {}
    for at, correction in stored.active_corrections(db, multi_label):
        assert correction.correction
        if only_its_own and correction.correction not in membership.corrections:
            continue
        if why := _why_unreadable(correction.text, manifest.cleaning):
            unusable[correction.correction] = why
        elif not multi_label and len(correction.labels) != 1:
            unusable[correction.correction] = "the champion gives just one label; see `train --multi-label`"
        elif kept := renamed([correction], relabelling.as_written(at), multi_label):
            corrections += kept
        else:
            unusable[correction.correction] = "its label is retired"
    labels, membership = list(dict.fromkeys(filter(None, names.values()))), membership.renamed(names)
    restored_labels = sorted({label for example in from_files for label in example.labels}.difference(labels))
    if only_its_own and restored_labels:  # an earlier release trained this version, and restored nothing
        from_files = renamed(from_files, {label: label for label in labels}.get, multi_label)
        restored_labels = []
    accepted = {normalised(change.new) for change in relabelling.changes if change.new}
    admission = Admission(settings.new_label_examples, accepted, manifest.cleaning)
    merged = merge(from_files, corrections, [*labels, *restored_labels], membership, admission)
    if manifest.lineage.unlabelled:
        unlabelled = stored.file_examples(db, manifest.lineage.unlabelled)
        merged = replace(merged, split=merged.split.with_unlabelled(unlabelled))
    return Current(
        merged, membership, multi_label, relabelling, names, unusable, former_keys, restored_labels
    )


def _why_unreadable(text: str, cleaning: Cleaning) -> str | None:
    try:
        return found.message if isinstance(found := prepared(text, cleaning), Refusal) else None
    except Exception as error:  # whatever one correction holds, the others must still be learnt
        return f"its text cannot be read ({type_and_place(error)})"
