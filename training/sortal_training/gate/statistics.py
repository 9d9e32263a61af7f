"""Statistics for two models scored on the same examples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from scipy.optimize import brentq
from scipy.special import bdtr

from sortal_model.arrays import Flags, Floats

CONFIDENCE = 0.9
_RESAMPLES = 1000
_Z = NormalDist().inv_cdf(CONFIDENCE)


@dataclass(frozen=True)
class Tally:
    count: int
    gained: int  # right only in the new model
    lost: int  # right only in the old

    @staticmethod
    def of(was_right: Flags, is_right: Flags) -> Tally:
        return Tally(len(was_right), int(np.sum(is_right & ~was_right)), int(np.sum(was_right & ~is_right)))

    @property
    def change(self) -> float:
        return (self.gained - self.lost) / max(1, self.count)

    @property
    def lower_bound(self) -> float:
        """Of the true change in accuracy, by Tango's score interval, which holds even with no disagreement."""
        if self.lost == self.count:
            return -1.0

        def excess(change: float) -> float:
            linear = (2 * self.count - self.gained + self.lost) * change - self.gained - self.lost
            constant = -self.lost * change * (1 - change)
            lost_share = (math.sqrt(max(0, linear**2 - 8 * self.count * constant)) - linear) / (
                4 * self.count
            )
            spread = math.sqrt(max(0, self.count * (2 * lost_share + change * (1 - change))))
            return self.gained - self.lost - self.count * change - _Z * spread

        return float(brentq(excess, -1 + 1e-9, self.change - 1e-9))

    @property
    def chance_of_such_a_loss(self) -> float:
        """If the two were equally good: the one-sided sign test."""
        return float(bdtr(self.gained, self.gained + self.lost, 0.5))


def clear_losses(tallies: Sequence[Tally]) -> list[bool]:
    """Which are beyond chance, allowing for how many are tested.

    This is Bonferroni's correction with Tarone's refinement: a tally with too few disagreements
    ever to be significant does not count against the others.
    """
    allowed = 1 - CONFIDENCE
    smallest_possible = [0.5 ** (tally.gained + tally.lost) for tally in tallies]
    tests = 1
    while sum(chance < allowed / tests for chance in smallest_possible) > tests:
        tests += 1
    return [tally.chance_of_such_a_loss < allowed / tests for tally in tallies]


@dataclass(frozen=True)
class F1Tally(Tally):
    """An example is gained or lost if fewer or more of its labels are wrong."""

    changes: Floats  # in F1: on the examples, and then on each resampling of them

    @property
    def change(self) -> float:
        return float(self.changes[0])

    @property
    def lower_bound(self) -> float:
        # Resampling cannot show a disagreement that a few examples happen to lack.
        unseen = Tally(self.count, 0, 0).lower_bound
        return min(float(np.quantile(self.changes[1:], 1 - CONFIDENCE)), self.change + unseen)

    @property
    def chance_of_such_a_loss(self) -> float:
        return float(np.mean(self.changes[1:] >= 0))


def micro_and_macro(truth: Flags, old: Flags, new: Flags) -> tuple[F1Tally, F1Tally]:
    """Each is [examples, labels]."""
    count = len(truth)
    weights = np.vstack([np.ones(count), np.random.default_rng(0).poisson(1, (_RESAMPLES, count))])
    micro, macro = [], []
    for given in (old, new):
        hits, sizes = (
            weights @ (2.0 * (given & truth)),
            weights @ (1.0 * given + truth),
        )  # [resamples, labels]
        present = weights @ (1.0 * truth) > 0
        micro.append(hits.sum(axis=1) / sizes.sum(axis=1).clip(1))
        macro.append((hits / sizes.clip(1) * present).sum(axis=1) / present.sum(axis=1).clip(1))
    fewer = (old != truth).sum(axis=1) - (new != truth).sum(axis=1)
    counts = count, int(np.sum(fewer > 0)), int(np.sum(fewer < 0))
    return F1Tally(*counts, micro[1] - micro[0]), F1Tally(*counts, macro[1] - macro[0])


def by_label(truth: Flags, old: Flags, new: Flags) -> list[Tally]:
    """Over the examples that have the label or are given it, so a label that is given too often is harmed too."""
    was_right, is_right = old == truth, new == truth
    columns = (truth | old | new), is_right & ~was_right, was_right & ~is_right
    return [Tally(*counts) for counts in zip(*(each.sum(axis=0).tolist() for each in columns), strict=True)]
