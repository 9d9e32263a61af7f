"""Which examples are learnt from, and which are held out."""

from collections import Counter
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, replace

from sortal_training.examples.example import Example, digest_of
from sortal_training.examples.membership import Membership

_HELD_OUT_ONE_IN = 10
MOST_HELD_OUT = 5000  # from files, and as many again from corrections
ALWAYS_LEARNT = 5  # of each label
UNTAUGHT_ONE_IN = 12  # of the unlabelled texts, by their keys. They show how a student does on new ones


@dataclass(frozen=True)
class Split:
    train: Sequence[Example]
    held_out: Sequence[Example]  # from files and from random review, and so like real traffic
    held_out_corrections: Sequence[Example] = ()  # mostly a champion's mistakes, and some are wrong
    corrections: Set[int] = frozenset()
    unlabelled: Sequence[Example] = ()  # from files
    streamed: Sequence[Example] = ()  # likewise, from the documents topics. They are never stored

    @property
    def everything(self) -> list[Example]:
        """That is labelled."""
        return [*self.train, *self.held_out, *self.held_out_corrections]

    @property
    def digest(self) -> str:
        return digest_of([*self.everything, *self.unlabelled])

    def with_unlabelled(self, texts: Iterable[Example]) -> Split:
        """Each once, and none that has a label: a held-out text must stay out of the graph."""
        labelled = {each.key for each in self.everything}
        return replace(
            self, unlabelled=list({each.key: each for each in texts if each.key not in labelled}.values())
        )

    def with_streamed(self, texts: Iterable[Example]) -> Split:
        known = {each.key for each in (*self.everything, *self.unlabelled)}
        return replace(self, streamed=[each for each in texts if each.key not in known])

    @property
    def membership(self) -> Membership:
        learnt: dict[int, set[str]] = {}
        for example in self.train:
            learnt.setdefault(example.key, set()).update(example.labels)
        held_out = {example.key for example in (*self.held_out, *self.held_out_corrections)}
        return Membership(
            learnt, held_out, self.corrections, {each.key for each in (*self.unlabelled, *self.streamed)}
        )


def held_out_keys(examples: Sequence[Example], earlier: Membership) -> set[int]:
    """A text keeps the role that it had `earlier`; a new one gets its role from its hash."""
    held = {example.key for example in examples if example.key in earlier.held_out}
    learnt = {example.key for example in examples if example.key in earlier.learnt}
    counts = Counter(
        label
        for _, label in {
            (each.key, label) for each in examples if each.key in learnt for label in each.labels
        }
    )
    for example in examples:
        is_new = example.key not in learnt
        if example.key not in held and any(
            counts[label] < (ALWAYS_LEARNT if is_new else 1) for label in example.labels
        ):
            learnt.add(example.key)
            counts.update(example.labels)
    from_files = {example.key for example in examples if example.correction is None}
    for keys in (from_files, {example.key for example in examples} - from_files):
        candidates = sorted(key for key in keys - learnt - held if key % _HELD_OUT_ONE_IN == 0)
        held.update(candidates[: max(0, MOST_HELD_OUT - len(held & keys))])
    return held


def split_examples(examples: Sequence[Example]) -> Split:
    held = held_out_keys(examples, Membership())
    return Split(
        [each for each in examples if each.key not in held], [each for each in examples if each.key in held]
    )
