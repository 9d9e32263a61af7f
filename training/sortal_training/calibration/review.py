"""Gathers the evidence for the review threshold, and draws the curve of precision against automation."""

import math
from dataclasses import replace

import numpy as np

from sortal_model.arrays import Floats
from sortal_model.scoring.blend import Blend
from sortal_model.scoring.predictions import SCORE_DECIMALS
from sortal_model.scoring.review import DOUBT, NEVER_AUTOMATIC, Marks, allowed
from sortal_model.version.manifest import Review
from sortal_model.version.reports import Cutoff
from sortal_training.evaluation.scores import Scores
from sortal_training.fit.targets import Targets

_MOST_CONFUSIONS = 300
_CUTOFFS = 50
_FEWEST_TO_MATCH, _ENOUGH_WITHOUT_A_PROXY = 20, 1000
_MISTAKES_HALF_TRUSTED = 4


def examples_needed(target: float) -> int:
    """The fewest automatic examples that could support `target`, if all were right."""
    return math.ceil(math.log(DOUBT) / math.log(allowed(target)))


def marks_of(blend: Blend, logits: Floats, targets: Targets) -> Marks:
    sureness = blend.sureness(blend.probabilities(logits)).round(SCORE_DECIMALS)
    return Marks(logits.argmax(axis=1), sureness, *targets.marks(logits))


def borrowed(own: Marks, proxy: Marks, held_out: int, sureness: Floats) -> Marks:
    """What another model's evidence says of a version that is too dear to cross-validate.

    `own` are the version's held-out examples, and the `proxy` begins with so many of its own. Those show how many of
    its mistakes the version makes. Its n-th surest answer then stands for the version's, whose `sureness` is known.
    """
    if len(own) >= _ENOUGH_WITHOUT_A_PROXY or len(sureness) < _FEWEST_TO_MATCH:
        return Marks.of([])
    expected = np.sum(1 - proxy.right[:held_out]) * len(own) / held_out if held_out else np.sum(1 - own.right)
    ratio = (np.sum(1 - own.right) + _MISTAKES_HALF_TRUSTED) / (expected + _MISTAKES_HALF_TRUSTED)
    folded = proxy[np.arange(held_out, len(proxy))]
    ranks = (np.argsort(np.argsort(folded.sureness)) + 0.5) / max(1, len(folded))
    return replace(
        folded,
        sureness=np.quantile(sureness, ranks, method="weibull").round(SCORE_DECIMALS),
        right=1 - ratio * (1 - folded.right),
        weights=folded.weights * min(ratio, 1 / ratio) ** 3,  # the less alike they are, the less it tells
    )


def review_of(evidence: Marks, held_out: Marks, target: float) -> tuple[float, Review]:
    threshold = evidence.threshold_for(target)
    automatic = held_out[held_out.sureness >= threshold]
    precision = float(automatic.right @ automatic.weights) / max(0.5, float(automatic.weights.sum()))
    promised = evidence.supports(threshold, target)
    return threshold, Review(target, promised, len(automatic), round(len(automatic) * precision))


def cutoffs_of(held_out: Marks) -> list[Cutoff]:
    own = held_out[np.argsort(-held_out.sureness, kind="stable")]
    own = own[own.sureness != NEVER_AUTOMATIC]
    hits, sizes = np.cumsum([own.right * own.weights, own.weights], axis=1)
    lasts = sorted({-(-len(own) * step // _CUTOFFS) - 1 for step in range(1, _CUTOFFS + 1)} - {-1})
    return [
        Cutoff(
            float(own.sureness[last]),
            round((last + 1) / len(held_out), 4),
            round(float(hits[last] / sizes[last]), 4),
        )
        for last in lasts
    ]


def cells_of(scores: Scores) -> list[tuple[str, str, int]]:
    hits = [
        (label, label, round(own.recall * own.support)) for label, own in scores.labels.items() if own.recall
    ]
    return hits + [(each.label, each.predicted, each.count) for each in scores.confusions[:_MOST_CONFUSIONS]]
