"""How far recent traffic is from what a version was trained on, and how sure a measured share is."""

from collections.abc import Mapping, Sequence

import numpy as np

from sortal_model.arrays import Floats
from sortal_model.version.manifest import Baseline

_MEMORY = 5000  # documents; older ones fade
_FEWEST_DOCUMENTS = 200


class Drift:
    def __init__(self, baseline: Baseline | None) -> None:
        self._baseline = baseline
        self._labels: dict[str, float] = {}
        self._sums: dict[str, float] = {}

    def observe(
        self, confidences: Sequence[float] | Floats, labels: Mapping[str, int], counters: Mapping[str, float]
    ) -> None:
        """Of some results: their confidences, and how often each label was given."""
        kept = (1 - 1 / _MEMORY) ** len(confidences)
        sums = {"documents": len(confidences), "confidence": float(np.sum(confidences)), **counters}
        self._sums, self._labels = _faded(self._sums, kept, sums), _faded(self._labels, kept, labels)

    def measures(self) -> dict[str, float]:
        """Empty until there is enough to go by."""
        baseline, sums = self._baseline, self._sums
        if baseline is None or (count := sums.get("documents", 0)) < _FEWEST_DOCUMENTS:
            return {}
        gaps = (abs(self._labels.get(label, 0) / count - share) for label, share in baseline.labels.items())
        measures = {"label": sum(gaps) / 2}
        if baseline.confidence is not None:
            measures["confidence"] = sums["confidence"] / count - baseline.confidence
        if baseline.unknown_words is not None and sums.get("words"):  # results alone do not tell
            measures["unknown_words"] = sums["unknown_words"] / sums["words"] - baseline.unknown_words
        return measures


def _faded(old: Mapping[str, float], kept: float, new: Mapping[str, float]) -> dict[str, float]:
    return {name: old.get(name, 0) * kept + new.get(name, 0) for name in {*old, *new}}


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    """At 95%, for a share of `count` examples."""
    from scipy.stats import binomtest  # takes half a second

    low, high = binomtest(round(share * count), count).proportion_ci(method="wilson")
    return float(low), float(high)
