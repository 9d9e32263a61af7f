"""A challenger and an earlier version, side by side on the same examples."""

import math
from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass

import numpy as np

from sortal_model.arrays import Flags
from sortal_model.version.reports import Comparison, Examples
from sortal_services.settings import Settings
from sortal_training.examples.example import Example
from sortal_training.gate.contender import Contender
from sortal_training.gate.statistics import Tally, by_label, clear_losses, micro_and_macro

_ENOUGH_FOR_THE_MARGIN = 500
_HANDICAP_OF_A_LABEL = 5  # times the overall one, which may all fall on a few labels
_IN_WORDS = {
    "files": "held-out examples",
    "corrections": "held-out corrections",
    "cross-validation": "trusted examples, by cross-validation",
    "new corrections": "new corrections, by cross-validation",
    "disagreements": "documents on which they differ",
}


@dataclass(frozen=True)
class Pairing:
    against: str
    examples: Examples
    overall: Tally
    harmed: dict[str, str]  # each such label, and how
    macro: Tally | None = None  # where a text may have several labels; `overall` is then micro F1
    handicap: float = 0  # what the challenger loses here, and would not in traffic
    share: float = 1  # of all documents, that these stand for

    @property
    def change(self) -> float:
        return self.share * self.overall.change + self.handicap

    @property
    def risk(self) -> float:
        """The largest loss that cannot be ruled out."""
        return max(0, -self.share * self.overall.lower_bound - self.handicap)

    @property
    def is_clearly_lower(self) -> bool:
        tally = self.overall
        spared = Tally(tally.count, tally.gained, max(0, tally.lost - round(self.handicap * tally.count)))
        return clear_losses([spared if self.handicap else tally])[0]

    def allowed(self, margin: float) -> float:
        """A few examples can rule out little, and a champion that has so few has most to gain."""
        return min(
            1, margin * math.sqrt(max(1, _ENOUGH_FOR_THE_MARGIN * self.share / max(1, self.overall.count)))
        )

    def recorded(self) -> Comparison:
        tally, bound = self.overall, self.share * self.overall.lower_bound + self.handicap
        return Comparison(
            self.against,
            self.examples,
            tally.count,
            tally.gained,
            tally.lost,
            round(bound, 4),
            round(self.change, 4),
        )

    def __str__(self) -> str:
        macro = f" of micro F1 and {points(self.macro.change)} of macro F1" if self.macro else ""
        examples = f"{self.overall.count:,} {_IN_WORDS[self.examples]}"
        return f"{points(self.change)}{macro} against {self.against} on {examples}"


def points(change: float) -> str:
    return f"{100 * change:+.1f} points"


def pair(
    challenger: Contender,
    old: Contender,
    examples: Sequence[Example],
    kind: Examples,
    settings: Settings,
    drained: Set[str] = frozenset(),
    handicap: float = 0,
) -> Pairing:
    """A `drained` label's loss need not be beyond chance."""
    examples = [each for each in examples if each.key in old.answers and each.key in challenger.answers]
    if is_multi_label := challenger.multi_label:  # the examples were tagged before there were other tags
        labels, excused = sorted(old.labels), set[str]()
    else:
        labels = sorted({*old.labels, *challenger.labels, *(each.label for each in examples)})
        excused = _may_lose_to_new_labels(challenger, old, examples, settings.gate_new_label_share)
    truth, was, now = (
        _table(rows, labels)
        for rows in (
            [each.labels for each in examples],
            [old.given(each) for each in examples],
            [challenger.given(each, old.labels if each.label in excused else None) for each in examples],
        )
    )
    margin, harmed, tallies = settings.gate_label_margin, {}, by_label(truth, was, now)
    for label, tally, is_clear, recall in zip(
        labels, tallies, clear_losses(tallies), by_label(truth, was & truth, now & truth), strict=True
    ):
        # With one label, a text that this one wrongly takes is another's loss.
        is_lower = is_clear and tally.change < -margin - _HANDICAP_OF_A_LABEL * handicap
        is_drained = label in drained and recall.change < -margin and recall.lost - recall.gained > 1
        if is_drained or (is_lower and (is_multi_label or recall.change < -margin)):
            own = tally if is_multi_label else recall
            harmed[label] = f"lost {own.lost} and gained {own.gained} of {own.count}"
    if is_multi_label:
        micro, macro = micro_and_macro(truth, was, now)
        return Pairing(old.name, kind, micro, harmed, macro, handicap)
    overall = Tally.of((was & truth).sum(axis=1) > 0, (now & truth).sum(axis=1) > 0)
    return Pairing(old.name, kind, overall, harmed, None, handicap)


def _table(rows: Sequence[Sequence[str]], labels: Sequence[str]) -> Flags:
    """[rows, labels]"""
    number, table = {label: n for n, label in enumerate(labels)}, np.zeros((len(rows), len(labels)), bool)
    for row, own in zip(table, rows, strict=True):
        row[[number[label] for label in own if label in number]] = True
    return table


def _may_lose_to_new_labels(
    challenger: Contender, old: Contender, examples: Sequence[Example], share: float
) -> set[str]:
    """Old labels that are judged as if the new ones did not exist, since those take only a fair share.

    Examples that were labelled before a class existed have another label, even where they belong to it.
    """
    known = [each for each in examples if each.label in old.labels]
    support = Counter(each.label for each in known)
    taken = Counter(each.label for each in known if old.labels.isdisjoint(challenger.given(each)))
    if taken.total() > share / 2 * len(known):
        return set()
    return {label for label in support if taken[label] <= max(1, share * support[label])}
