"""The gate's rules. docs/learning.md states them for users."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from sortal_model.version.reports import Verdict
from sortal_training.examples.example import Example
from sortal_training.gate.contender import Contender
from sortal_training.gate.pairing import Pairing
from sortal_training.gate.statistics import clear_losses
from sortal_training.gate.traffic import Agreement
from sortal_training.labels.renaming import Renaming

# The margin is for what the evidence cannot rule out. A loss that is actually seen may be only this part of it.
_SEEN_PART_OF_MARGIN = 1 / 3
_LEAST_LEFT_BY_A_SPLIT = 0.15
FEWEST_TRUSTED = 20
# So many examples may decide.
_FEWEST = {"files": 50, "cross-validation": FEWEST_TRUSTED, "corrections": 10, "new corrections": 50}


@dataclass(frozen=True)
class Evidence:
    held_out: Pairing
    corrections: Pairing  # held out too. Being mostly the champion's mistakes, they flatter any challenger
    cross_validated: Pairing | None = None
    best_earlier: Pairing | None = None
    agreement: Agreement | None = None
    trusted: int = 0  # examples that the champion has, held out or not
    # The champion's answers against cross-validation's. That model is weaker than the challenger, so cannot refuse it.
    new_corrections: Pairing | None = None

    @property
    def pairings(self) -> list[Pairing]:
        return list(filter(None, (self.held_out, self.cross_validated, self.best_earlier, self.corrections)))

    @property
    def deciding(self) -> list[Pairing]:
        """Corrections decide only for a champion that has next to nothing else to show."""
        if self.trusted < FEWEST_TRUSTED:
            return _large_enough(self.corrections, self.new_corrections)
        return _large_enough(self.cross_validated, self.held_out)[:1]


def _large_enough(*pairings: Pairing | None) -> list[Pairing]:
    return [each for each in pairings if each and each.overall.count >= _FEWEST[each.examples]]


def judge(evidence: Evidence, margin: float, only_relabelled: bool = False) -> Verdict:
    """With `only_relabelled`, no correction is on trial, so a lack of evidence does not hold the change back."""

    def verdict(
        decision: Literal["passed", "worse", "unproven"], reason: str, harmed: Sequence[str] = ()
    ) -> Verdict:
        return Verdict(decision, reason, [each.recorded() for each in evidence.pairings], list(harmed))

    for each in evidence.pairings:
        if each.harmed and each is not evidence.corrections:
            return verdict("worse", _harm_in_words(each), list(each.harmed))
    for each in evidence.pairings:
        allowed = each.allowed(margin)
        is_lower = each.is_clearly_lower and each.change < -margin * (
            1 if each is evidence.corrections else _SEEN_PART_OF_MARGIN
        )
        is_macro_lower = each.macro and each.macro.change < -margin and clear_losses([each.macro])[0]
        # Small losses must not add up.
        if is_lower or is_macro_lower or (each is evidence.best_earlier and each.change < -allowed):
            return verdict("worse", f"{each}, which is more than chance")
    held_out, deciding, agreement = evidence.held_out, evidence.deciding, evidence.agreement
    if only_relabelled and held_out.change >= -max(margin, 1 / max(1, held_out.overall.count)):
        return verdict("passed", f"only the labels changed: {held_out}")
    if safe := [each for each in deciding if _is_safe(each, margin)]:
        return verdict("passed", _in_words(safe[0], margin))
    if agreement and agreement.is_close and agreement.risk <= margin:
        return verdict("passed", f"{agreement}, {_risking(agreement.risk, margin)}")
    return verdict(
        "unproven", _in_words(deciding[0], margin) if deciding else "there are too few examples to judge it"
    )


def judge_disagreements(decided: Pairing, asked: Pairing, margin: float) -> Verdict | None:
    """In `asked`, a document that nobody has decided counts as lost. None if the decisions do not settle it."""
    if decided.is_clearly_lower and decided.change < -margin * _SEEN_PART_OF_MARGIN:
        return Verdict("worse", f"{decided}, which is more than chance", [decided.recorded()])
    return (
        Verdict("passed", _in_words(asked, margin), [asked.recorded()]) if _is_safe(asked, margin) else None
    )


def _is_safe(pairing: Pairing, margin: float) -> bool:
    allowed = pairing.allowed(margin)
    return pairing.risk <= allowed and pairing.change >= -allowed * _SEEN_PART_OF_MARGIN


def _in_words(pairing: Pairing, margin: float) -> str:
    allowed = pairing.allowed(margin)
    if pairing.risk <= allowed and not _is_safe(pairing, margin):
        return f"{pairing}, where a loss of {100 * allowed * _SEEN_PART_OF_MARGIN:.1f} may show"
    return f"{pairing}, {_risking(pairing.risk, allowed)}"


def _risking(risk: float, allowed: float) -> str:
    return f"with a risk of losing {100 * risk:.1f} points where {100 * allowed:.1f} are allowed"


def _harm_in_words(pairing: Pairing) -> str:
    return f"{pairing}, and {'; '.join(f'{label!r} {how}' for label, how in pairing.harmed.items())}"


def as_before_splits(
    splits: Mapping[str, str], challenger: Contender, from_files: Sequence[Example]
) -> Renaming:
    """The files know only the label that a new one was split from, so the new one counts as that.

    One that takes nearly all of the old label is no split, and gets no such allowance.
    """
    parts = Counter(splits.values())

    def survives(old: str) -> bool:
        own = [each.key for each in from_files if old in each.labels and each.key in challenger.answers]
        return sum(old in challenger.answers[key].given for key in own) >= _LEAST_LEFT_BY_A_SPLIT * len(own)

    allowed = {new: old for new, old in splits.items() if parts[old] > 1 or survives(old)}

    def origin(label: str) -> str:
        for _ in allowed:  # a part may have been split again
            label = allowed.get(label, label)
        return label

    return origin
