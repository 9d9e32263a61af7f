"""Weighs a stage's parts against each other, which also calibrates its confidence and gives each tag its threshold."""

from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace
from scipy.optimize import minimize
from scipy.special import expit, log_expit, log_softmax, logit

from sortal_model.arrays import Flags, Floats, Ints
from sortal_model.scoring.blend import NGRAMS, Blend, Outputs, Stage, Suspicion
from sortal_training.fit.targets import Targets, score_of

_PULL_TO_USUAL = 4.0
_LEAST_WEIGHT = 0.01
_HITS_GRANTED = 5
_SHARPEST_BEND = 7.0
_FEWEST_FOR_A_THRESHOLD, _ENOUGH_TO_SEE_A_GAIN = 30, 300
_GAIN_GIVEN_UP, _NO_GAIN, _DEAR_GAIN = 0.04, 0.001, 0.005
LEAST_PASSED_ON = 0.01
_COSTLY_SHARE, _MOST_GIVEN_UP = 0.25, 0.2  # to pass on no more than the first, the second may be given up
# Half of it where the student has been taught on a stream with no new topic, or has no encoder.
_SUSPECT_SHARE = 0.05
_NEW_WORDS_SAY, _LEAST_SPREAD = 0.5, 0.05
_TEXTS_HALF_TRUSTED = 10
_USUAL = {NGRAMS: 4.0}  # any other part gives logits, and 1
_TAGS_PULL_TO_USUAL = 2.0
_PULL_TO_COMMON_BIAS = 2.0
_CANDIDATES = np.linspace(0.1, 0.7, 25)
_USUAL_THRESHOLD = 0.3
# A label's threshold is halfway from the usual one to its own best when it has so many examples to go by.
_EXAMPLES_HALF_TRUSTED = 10
_EXAMPLES_HALF_LEARNT = 20
_BONUS = 1.5
_NEARLY_ALL = 0.99


def fit_blend(
    parts: Outputs,
    labels: Targets,
    importance: Floats,
    learnt: Targets,
    earlier: Blend | None,
    shares: Mapping[str, float] | None = None,
) -> Blend:
    """`parts` holds each part's output on examples that it was not fitted on.

    With few examples it stays near the `earlier` blend, or else near these `shares` of the say. Without
    those, a part's share goes by how far it beats guessing.
    """
    if labels.are_independent:
        return fit_thresholds(parts, labels.values, learnt.values)
    # In cross-validation on seven data sets, the best bend grew with the number of labels in this way.
    bend = min(_SHARPEST_BEND, labels.label_count / 2 - 1)
    # What to stay near when there is little to fit on.
    shares = shares or _by_skill(parts, labels)
    start = {name: (4 + bend / 2 if name == NGRAMS else 1) * shares[name] for name in parts}
    start |= earlier.weights if earlier and earlier.bend == bend else {}
    usual = np.log([max(_LEAST_WEIGHT, start[name]) for name in parts])

    def blend_of(log_weights: Floats) -> Blend:
        return Blend(dict(zip(parts, np.exp(log_weights).tolist(), strict=True)), bend)

    def loss(log_weights: Floats) -> float:
        chances = log_softmax(blend_of(log_weights).logits(parts), axis=1)[
            np.arange(len(labels)), labels.values
        ]
        return float(_PULL_TO_USUAL * np.sum((log_weights - usual) ** 2) - chances @ importance)

    return blend_of((minimize(loss, usual, method="Nelder-Mead").x if len(labels) else usual).round(4))


def _by_skill(parts: Outputs, labels: Targets) -> dict[str, float]:
    by_chance = len(labels) / labels.label_count
    skills = {
        name: _HITS_GRANTED + max(0, int(np.sum(own.argmax(axis=1) == labels.values)) - by_chance)
        for name, own in parts.items()
    }
    return {name: own / sum(skills.values()) for name, own in skills.items()}


def usual_by_label(values: Floats, labels: Ints, count: int) -> Floats:
    """[labels] the mean of each one's values. With few of them, it is near the mean of all."""
    sums, sizes = np.bincount(labels, values - values.mean(), count), np.bincount(labels, minlength=count)
    return values.mean() + sums / (sizes + _TEXTS_HALF_TRUSTED)


def suspicion_of(logits: Floats, known: Floats, sparingly: bool) -> Suspicion | None:
    """It holds for the least typical few of these texts. `known` is each one's share of known letters."""
    if len(logits) < _FEWEST_FOR_A_THRESHOLD:
        return None
    best, labels = logits.max(axis=1), logits.argmax(axis=1)
    weight = (
        round(float(_NEW_WORDS_SAY * best.std() / max(float(known.std()), _LEAST_SPREAD)), 4)
        if known.std()
        else 0
    )
    usual = usual_by_label(signs := best + weight * known, labels, logits.shape[1])
    gap = np.quantile(signs - usual[labels], _SUSPECT_SHARE / (1 + sparingly))
    return Suspicion((usual + gap).round(4).tolist(), weight)


def passing_on(share: float, stage: Stage, leads: Floats) -> Stage:
    """The stage, made to pass on that share of the examples that have these leads, and that it was not fitted on."""
    if len(leads) * share < 1:
        return Stage(stage.blend, None, 1)
    sure_above = max(0, round(float(np.quantile(leads, share)), 4))
    return replace(stage, sure_above=sure_above, passed_on=round(float(np.mean(leads <= sure_above)), 4))


def keeping_the_gain(
    stage: Stage, later: Blend, parts: Outputs, known: Floats, targets: Targets, is_taught: bool
) -> Stage | None:
    """The stage, made to pass on as few texts as keep nearly all of the `later` one's gain. None if there is none.

    `targets` are those of the first texts. The others need none: a gain is expected where the later stage
    disagrees, by as much as it prefers its own answer. A stage that `is_taught` on real text is nearly as good as its
    teacher, and the last half point would double its cost, so it does without that.
    """
    own = stage.blend
    before, after = (blend.logits(parts) for blend in (own, later))
    if len(before) < _FEWEST_FOR_A_THRESHOLD:
        return Stage(own, None, 1)
    leads = np.where(
        stage.is_suspect(before, known), -1, own.leads(parts)
    )  # a suspect goes on whatever its lead
    chances, labelled = later.probabilities(after), slice(len(targets))
    if targets.are_independent:
        gains = (abs(2 * chances - 1) * ((before >= 0) != (after >= 0))).sum(axis=1)
    else:
        gains = chances.max(axis=1) - chances[np.arange(len(leads)), before.argmax(axis=1)]
    is_seen = len(targets) < _ENOUGH_TO_SEE_A_GAIN or score_of(after[labelled], targets) >= score_of(
        before[labelled], targets
    )
    if len(leads) >= _ENOUGH_TO_SEE_A_GAIN and not (is_seen and gains.mean() > _NO_GAIN):
        return None
    # Among a few texts, one sure mistake would set the share. The stage's own doubts say where gains tend to be.
    doubts, trust = 1 - own.sureness(own.probabilities(before)), min(1, len(leads) / _ENOUGH_TO_SEE_A_GAIN)
    gains = trust * gains + (1 - trust) * doubts * gains.sum() / max(float(doubts.sum()), 1e-9)
    kept = np.cumsum(gains[np.argsort(leads)])

    def share_losing(part: float) -> float:
        lost = max(part * kept[-1], (_DEAR_GAIN if is_taught else _NO_GAIN) * len(leads))
        return max(LEAST_PASSED_ON, float(np.searchsorted(kept, kept[-1] - lost) + 1) / len(leads))

    # A loss that so many examples show is real, and no speed is worth over half a point of it.
    is_measured = len(targets) >= _ENOUGH_TO_SEE_A_GAIN
    most = min(_MOST_GIVEN_UP, _DEAR_GAIN / float(gains.mean())) if is_measured else _MOST_GIVEN_UP
    share = float(np.clip(_COSTLY_SHARE, share_losing(most), share_losing(_GAIN_GIVEN_UP)))
    # Among a few texts, the last that gains comes earlier than it will in a stream.
    return passing_on(min(1, max(share, 10 / len(leads))), stage, leads)


def fit_thresholds(parts: Mapping[str, Floats], truth: Flags, learnt: Flags) -> Blend:
    """`parts` and `truth` are [unseen examples, labels]. `learnt` is the truth of the training examples."""
    commonness = np.log(learnt.sum(axis=0) + 1)
    weights, bias = _calibrated(parts, truth, commonness - commonness.mean())
    chances = expit(sum(weights[name] * part for name, part in parts.items()) + bias)
    # Half of the truth is the probability itself, which steadies a label that has few examples.
    soft = (truth + chances) / 2
    scores = [
        2 * (soft * given).sum(axis=0) / (soft.sum(axis=0) + given.sum(axis=0) + 1e-9)
        for given in (chances >= candidate for candidate in _CANDIDATES)
    ]
    # Among equals, the nearest to the usual.
    best = _CANDIDATES[
        np.argmax(np.array(scores) - 1e-6 * abs(_CANDIDATES - _USUAL_THRESHOLD)[:, None], axis=0)
    ]
    trust = truth.sum(axis=0) / (truth.sum(axis=0) + _EXAMPLES_HALF_TRUSTED)
    thresholds = _USUAL_THRESHOLD + trust * (best - _USUAL_THRESHOLD)
    # A label that was learnt from a handful never gets a high probability, and its F1 gains most from a guess.
    learning = learnt.sum(axis=0) / (learnt.sum(axis=0) + _EXAMPLES_HALF_LEARNT)
    thresholds = expit(logit(thresholds) + np.log(learning / learning.max()))
    bonus = _BONUS if learnt.any(axis=1).mean() >= _NEARLY_ALL else 0
    return Blend(weights, bias=bias.round(4).tolist(), thresholds=thresholds.round(4).tolist(), bonus=bonus)


def _calibrated(
    parts: Mapping[str, Floats], truth: Flags, commonness: Floats
) -> tuple[dict[str, float], Floats]:
    """A logistic regression in which the labels share all but a small bias of their own."""
    inputs = np.stack([*parts.values(), np.broadcast_to(commonness, truth.shape), np.ones(truth.shape)])
    usual = np.array(
        [*(_USUAL.get(name, 1) / len(parts) for name in parts), 0, 0, *np.zeros(len(commonness))]
    )
    pull = np.repeat([_TAGS_PULL_TO_USUAL, _PULL_TO_COMMON_BIAS], [len(inputs), len(commonness)])

    def loss_and_slope(values: Floats) -> tuple[float, Floats]:
        logits = np.tensordot(values[: len(inputs)], inputs, 1) + values[len(inputs) :]
        errors = expit(logits) - truth
        loss = pull @ (values - usual) ** 2 - log_expit(np.where(truth, logits, -logits)).sum()
        return loss, 2 * pull * (values - usual) + np.append(
            np.tensordot(inputs, errors, 2), errors.sum(axis=0)
        )

    bounds = [(0.01, None)] * len(parts) + [(None, None)] * (len(usual) - len(parts))
    values = minimize(loss_and_slope, usual, jac=True, method="L-BFGS-B", bounds=bounds).x
    by_commonness, common, *own = values[len(parts) :]
    weights = dict(zip(parts, values.round(4).tolist(), strict=False))
    return weights, by_commonness * commonness + common + np.array(own)
