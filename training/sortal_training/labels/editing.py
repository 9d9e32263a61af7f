"""What `sortal labels` does. Each function that takes a connection works inside a transaction."""

from collections import Counter
from collections.abc import Sequence
from sqlite3 import Connection

from msgspec import Struct

from sortal_model.errors import SortalError
from sortal_model.text.labels import joined, normalised
from sortal_training.examples.current import Current
from sortal_training.examples.example import LONGEST_LABEL
from sortal_training.labels.renaming import record

_NAMES_SHOWN = 30


class LabelEntry(Struct):
    label: str
    state: str  # serving; pending until the next retraining; waiting; or retired
    examples: int
    held_out: int  # of those
    former_names: list[str]
    resembles: str | None  # why it waits, if not for more examples


def list_labels(current: Current) -> list[LabelEntry]:
    split, today = current.merged.split, current.relabelling.as_written()
    sizes, held_out = (
        Counter(label for each in part for label in each.labels)
        for part in (split.everything, [*split.held_out, *split.held_out_corrections])
    )
    former = {old: today(old) for old, _, _ in current.relabelling.changes if old and today(old) != old}
    served = {label for label, name in current.names.items() if label == name}
    states = {label: "serving" if label in served else "pending" for label in sorted(sizes)}
    states |= dict.fromkeys(current.merged.waiting, "waiting") | {
        old: "retired" for old in former if not former[old]
    }
    sizes += current.merged.waiting
    return [
        LabelEntry(
            label,
            state,
            sizes[label],
            held_out[label],
            [old for old in former if former[old] == label],
            current.merged.resembles.get(label),
        )
        for label, state in states.items()
    ]


def rename(db: Connection, current: Current, old: str, new: str) -> str:
    [old], new = _known(current, [old]), _checked(new)
    if (taken := _in_use(current).get(normalised(new), old)) != old:
        raise SortalError(f"there is a label {taken!r} already; to join the two, use `sortal labels merge`")
    record(db, [(old, new)])
    return f"{old} is now {new}"


def merge(db: Connection, current: Current, sources: Sequence[str], target: str) -> str:
    target = _in_use(current).get(normalised(target)) or _checked(target)
    if not (sources := [label for label in _known(current, sources) if label != target]):
        raise SortalError("name the labels to merge, and then the one that they become")
    _leave_two(current, sources, {target})
    record(db, [(source, target) for source in sources])
    return f"{', '.join(sources)} merged into {target}"


def retire(db: Connection, current: Current, labels: Sequence[str]) -> str:
    labels = _known(current, labels)
    _leave_two(current, labels, set())
    record(db, [(label, None) for label in labels])
    return f"{', '.join(labels)} retired"


def accept(db: Connection, current: Current, labels: Sequence[str]) -> str:
    labels = _known(current, labels)
    if old := [label for label in labels if label not in current.merged.waiting]:
        raise SortalError(f"{old[0]!r} is not waiting")
    record(db, [(None, label) for label in labels])
    return f"{', '.join(labels)} accepted as new, and will be learnt once there are enough examples"


def reopen(db: Connection, current: Current, label: str) -> str:
    if current.relabelling.as_written()(label) == label:
        raise SortalError(f"{label!r} is no former or retired name")
    is_retired = current.relabelling.is_retired(label)
    record(db, [(None, label := _checked(label))])
    if is_retired:
        return f"{label} is reopened, and its stored examples are restored"
    return f"from now on, {label} in a correction or a training file is a label of its own"


def _in_use(current: Current) -> dict[str, str]:
    return {normalised(each.label): each.label for each in list_labels(current) if each.state != "retired"}


def _known(current: Current, labels: Sequence[str]) -> list[str]:
    in_use = _in_use(current)
    for label in labels:
        if normalised(label) not in in_use:
            raise SortalError(
                f"there is no label {label!r} among {', '.join(list(in_use.values())[:_NAMES_SHOWN])}"
            )
    return list(dict.fromkeys(in_use[normalised(label)] for label in labels))


def _checked(label: str) -> str:
    if not 0 < len(label := " ".join(joined([label]).split())) <= LONGEST_LABEL:
        raise SortalError(f"a label has from 1 to {LONGEST_LABEL} characters")
    return label


def _leave_two(current: Current, going: Sequence[str], coming: set[str]) -> None:
    learnt = {label for each in current.merged.split.train for label in each.labels}
    if len((learnt - set(going)) | coming) < 2:
        raise SortalError("that would leave fewer than 2 labels to tell apart")
