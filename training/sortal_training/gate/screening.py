"""Finds wrong corrections before they are learnt.

A text that is rightly corrected from A to B was a near miss: it looks more like B than A's own examples do. One that is
wrongly corrected looks just like them. How near a near miss comes is measured on the trusted examples' own mistakes, so
where there are too few examples to tell, nothing is blamed.
"""

from collections import defaultdict
from collections.abc import Container

import numpy as np

from sortal_model.arrays import Flags, Floats, Ints
from sortal_training.gate.leave_one_out import LeaveOneOut

_FEWEST = 3  # to be blamed together, or to be compared with
_LOG_ODDS = 5.0  # that it takes to blame some
_ODD_SHARE = 0.1  # of honest corrections may look like anything
_USUAL_RANK, _USUAL_COUNT = 0.9, 3  # of a near miss, until there are mistakes to go by
_NOISE_OF_COMPARING = (
    0.3  # a group is ranked among the same few examples, so its members' evidence is not all new
)
_RANK_OF_A_KIND = 0.8
_SHARES, _RANDOM_SHARE = np.linspace(_ODD_SHARE, 1, 19), 0.3


class Screening:
    def __init__(
        self,
        scores: LeaveOneOut,
        known: Container[str | None],
        splits: Container[tuple[str | None, str | None]],
        released: Container[int],
    ) -> None:
        """Corrections to new labels are not judged, nor those that a person has `released`.

        `splits` has the (old, new) labels whose examples are meant to overlap.
        """
        new = [each for each in scores.new if each.label in known and each.correction not in released]
        self._examples, self._labels = [*scores.trusted, *new], scores.labels
        rows = [scores.row_of[each.key] for each in self._examples]
        self._before, self._after = scores.before[rows], scores.after[rows]
        self._given = np.searchsorted(
            np.array(scores.labels, object), [each.label for each in self._examples]
        )
        self._expected, self._is_new = (
            self._before.argmax(axis=1),
            np.arange(len(rows)) >= len(scores.trusted),
        )
        moves = defaultdict(list)
        for place in np.flatnonzero(self._given != self._expected).tolist():
            moves[int(self._expected[place]), int(self._given[place])].append(place)
        self._moves = {
            (old, new): np.array(places)
            for (old, new), places in moves.items()
            if (self._labels[old], self._labels[new]) not in splits
        }

    def wrong(self) -> dict[int, str]:
        """The numbers of the corrections that are to be set aside, and why."""
        found = self._called_another()
        rest = self._is_new & ~np.isin(np.arange(len(self._examples)), list(found))
        if why := self._why_random(rest):
            found |= dict.fromkeys(np.flatnonzero(rest).tolist(), why)
        return {number: why for place, why in found.items() if (number := self._examples[place].correction)}

    def drained(self) -> set[str]:
        """The label, if any, from which most of the changes take texts for one other, and give few back."""
        counts = {move: int(self._is_new[places].sum()) for move, places in self._moves.items()}
        return {
            self._labels[old]
            for (old, new), count in counts.items()
            if count >= _FEWEST and 2 * (count - counts.get((new, old), 0)) > sum(counts.values())
        }

    def _called_another(self) -> dict[int, str]:
        ranks, found = np.full(len(self._examples), np.nan), dict[int, str]()
        for (old, new), places in self._moves.items():
            ranks[places] = self._ranks_in(self._before, old, new, places)
        log_odds = -np.log(_honest_density(ranks, self._is_new))
        for (old, new), places in self._moves.items():
            own, compared = places[self._is_new[places]], int(self._rightly(old).sum())
            if min(len(own), compared) < _FEWEST:
                continue
            evidence = log_odds[own].sum() * compared / (compared + _NOISE_OF_COMPARING * len(own))
            # Texts of a kind that is new to the champion are no near misses, but they vouch for each other.
            if evidence > _LOG_ODDS and self._ranks_in(self._after, old, new, own).mean() < _RANK_OF_A_KIND:
                # Of such a batch, some will have been taken for a third label.
                alike = np.flatnonzero(self._is_new & (self._given == new))
                why = f"texts that were given {self._labels[new]} look just like {self._labels[old]}"
                found |= dict.fromkeys((alike if 3 * len(own) > len(alike) else own).tolist(), why)
        return found

    def _why_random(self, chosen: Flags) -> str | None:
        ranks = np.full(len(self._examples), np.nan)
        for (_, new), places in self._moves.items():
            ranks[places] = _ranks(
                self._before[places, new], self._before[~self._is_new & (self._given != new), new]
            )
        honest = _honest_density(ranks, self._is_new)[chosen]
        wrong = (_SHARES[:, None] - _ODD_SHARE) / (1 - _ODD_SHARE)
        likelihoods = np.log(wrong + (1 - wrong) * honest).sum(axis=1)
        share = _SHARES[likelihoods.argmax()]
        if share >= _RANDOM_SHARE and likelihoods.max() - likelihoods[0] > _LOG_ODDS:
            return f"about {share:.0%} of the batch's changes look random"
        return None

    def _rightly(self, label: int) -> Flags:
        return ~self._is_new & (self._given == label) & (self._expected == label)

    def _ranks_in(self, scores: Floats, old: int, new: int, places: Ints) -> Floats:
        """From 0 to 1, how much they look like `new`, among the trusted examples of `old`."""
        leads = scores[:, new] - scores[:, old]
        return _ranks(leads[places], leads[self._rightly(old)])


def _ranks(values: Floats, others: Floats) -> Floats:
    if len(others) < _FEWEST:
        return np.full(len(values), np.nan)
    return (np.searchsorted(np.sort(others), values) + 0.5) / (len(others) + 1)


def _honest_density(ranks: Floats, is_new: Flags) -> Floats:
    """How much likelier each rank is for an honest correction than for a wrong one, whose rank could be any."""
    usual = ranks[~is_new & ~np.isnan(ranks)]
    mean = max(0.5, (float(usual.sum()) + _USUAL_COUNT * _USUAL_RANK) / (len(usual) + _USUAL_COUNT))
    power = mean / (1 - mean)  # of the distribution Beta(power, 1), which has that mean
    return np.where(np.isnan(ranks), 1, _ODD_SHARE + (1 - _ODD_SHARE) * power * ranks ** (power - 1))
