"""How often a version is right at each sureness, and so below which a result needs review."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from sortal_model.arrays import Flags, Floats, Ints, write_arrays

NEVER_AUTOMATIC = -1.0  # as the sureness of a text that needs review for another reason
DOUBT = 0.1  # the chance that a threshold which is just short of the target looks good enough
# Below this a label is likelier wrong than right, however well the others make up for it.
LOWEST_THRESHOLD = 0.5
# A curve through all the examples is steadier than a count of a few mistakes. It has so much say for each, and in all.
_SAY_OF_SURENESS, _MOST_SAY_OF_SURENESS = 2, 600
_ENOUGH_FOR_A_PROMISE = 500  # examples. With fewer, to insist on one would leave little automatic
_PULL_TO_SURENESS, _STEPS = 3, 30
_SLACK = 0.2  # a promise allows this share more mistakes than the target does
_BANDS = (0, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)  # of sureness
_FILE = "marks.safetensors"
Mark = tuple[int, float, float, float]


def allowed(target: float) -> float:
    return target - _SLACK * (1 - target)


@dataclass(frozen=True)
class Marks:
    """[examples] each, for a version's answers to texts that it has not learnt."""

    labels: Ints  # the best one that it gave
    sureness: Floats
    right: Floats
    weights: Floats  # with these they are like traffic. Their sum is how many examples they are worth

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, chosen: Ints | Flags) -> Marks:
        return Marks(*(own[chosen] for own in vars(self).values()))

    def followed_by(self, other: Marks) -> Marks:
        return Marks(*map(np.append, vars(self).values(), vars(other).values(), strict=True))

    def _tally(self, threshold: float) -> tuple[float, float]:
        """The hits and misses among the automatic."""
        weights = self.weights * (self.sureness >= threshold)
        return max(0.0, float(weights @ self.right)), max(0.0, float(weights @ (1 - self.right)))

    def supports(self, threshold: float, target: float) -> bool:
        """By Clopper and Pearson's lower bound."""
        hits, misses = self._tally(threshold)
        return bool(_beta_quantile(hits, misses + 1, DOUBT) >= allowed(target))

    def refutes(self, threshold: float, target: float) -> bool:
        hits, misses = self._tally(threshold)
        return bool(_beta_quantile(hits + 1, misses, 1 - DOUBT / 2) < target)

    def _calibrated(self) -> Floats:
        """[examples] the chance that each is right, by Platt's scaling of its sureness. Newton's method fits that."""
        own = self.sureness.clip(1e-4, 1 - 1e-4)
        inputs, weights = (
            np.stack([np.log(own / (1 - own)), np.ones(len(own))]),
            self.weights * (self.sureness >= 0),
        )
        change = np.zeros(2)
        for _ in range(_STEPS):
            chances = (1 + np.tanh((inputs[0] + change @ inputs) / 2)) / 2
            slope = inputs @ (weights * (self.right - chances)) - _PULL_TO_SURENESS * change
            curvature = (inputs * weights * chances * (1 - chances)) @ inputs.T + _PULL_TO_SURENESS * np.eye(
                2
            )
            step = np.linalg.solve(curvature, slope)
            change += step / max(1, 4 * abs(step).max())
        return chances

    def threshold_for(self, target: float) -> float:
        """The lowest at which these examples support `target`.

        If there is none, the target itself is enough, unless they show that sureness is not calibrated.
        """
        own = self[np.argsort(-self.sureness, kind="stable")]
        count, misses, expected = np.cumsum(
            own.weights * np.stack([np.ones(len(own)), 1 - own.right, 1 - own._calibrated()]), axis=1
        )
        say = np.minimum(_SAY_OF_SURENESS, _MOST_SAY_OF_SURENESS / count.clip(1))
        all_misses = misses + say * expected
        is_met = (
            (misses <= (1 - target) * count)
            & (own.sureness >= LOWEST_THRESHOLD)
            & (np.diff(own.sureness, append=-2) < 0)  # a threshold cannot part equal confidences
        )
        supported = is_met & (
            _beta_quantile(count * (1 + say) - all_misses, all_misses + 0.5, DOUBT) >= target
        )
        if self.weights.sum() >= _ENOUGH_FOR_A_PROMISE:
            supported &= _beta_quantile(count - misses, misses + 1, DOUBT) >= allowed(target)
        lowest = own.sureness[supported].min(initial=np.inf)
        if lowest == own.sureness[own.sureness >= LOWEST_THRESHOLD].min(initial=1):
            return LOWEST_THRESHOLD
        if self.refutes(target, target):  # over 1, nothing is automatic
            return float(min(lowest, own.sureness[is_met].min(initial=1.0001)))
        return float(min(lowest, target))

    def with_queued(self, queued: Marks) -> Marks:
        """Those were chosen for being unsure. They tell how right each band of sureness is, but not how common.

        So each band keeps its weight, which is to weigh every example by the inverse of its chance of being there.
        """
        both = self.followed_by(queued)
        bands = np.digitize(both.sureness, _BANDS)
        before, after = (np.bincount(bands[: len(own)], own.weights, len(_BANDS) + 1) for own in (self, both))
        return replace(both, weights=both.weights * before[bands] / after[bands].clip(1e-9))

    def save(self, folder: Path) -> None:
        write_arrays(folder / _FILE, **vars(self))

    @staticmethod
    def load(folder: Path) -> Marks:
        """A version from before format 5 has none."""
        return Marks(**load_file(folder / _FILE)) if (folder / _FILE).is_file() else Marks.of([])

    @staticmethod
    def of(rows: Sequence[Mark]) -> Marks:
        labels, *others = np.array(rows, float).reshape(-1, 4).T
        return Marks(labels.astype(int), *others)


def _beta_quantile(hits: Floats | float, misses: Floats | float, chance: float) -> Floats:
    from scipy.special import betaincinv  # a worker that keeps the version's own threshold never needs it

    return betaincinv(hits, misses, chance)
