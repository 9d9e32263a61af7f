"""From sentence vectors to labels: by regression where there are examples, and by clustering where there are names."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, log_softmax, softmax, xlogy

from sortal_model.arrays import Floats, Ints
from sortal_model.runtime.sentence_encoder import Head, unit
from sortal_training.fit.targets import Targets

_PENALTY = 0.05
_MOST_STEPS = 60
_SHARPNESS = 30  # a logit for each unit of cosine
_ROUNDS = 8
_NAMES_PULL = 0.5
_TEXTS_HALF_TRUSTED = 4
_LOPSIDED, _EVEN = 0.7, 0.85  # the effective number of labels, as a share of all


def fit_head(vectors: Floats, targets: Targets, centre: Floats, weights: Floats | None = None) -> Head:
    """Logistic regression on labels or on a teacher's probabilities, which scikit-learn's does not take."""
    table, inputs = targets.as_table(), np.pad(unit(vectors - centre), [(0, 0), (0, 1)], constant_values=1)
    weights = np.ones(len(table), np.float32) if weights is None else weights.astype(np.float32)

    def loss_and_slope(flat: Floats) -> tuple[float, Floats]:
        matrix = flat.reshape(inputs.shape[1], -1).astype(np.float32)
        logits = inputs @ matrix
        if targets.are_independent:
            losses, chances = -log_expit(-logits) - table * logits, expit(logits)
        else:
            logs = log_softmax(logits, axis=1)
            losses, chances = -table * logs, np.exp(logs)
        slope = inputs.T @ ((chances - table) * weights[:, None]) + _PENALTY * matrix
        return float(weights @ losses.sum(axis=1) + _PENALTY / 2 * flat @ flat), slope.ravel().astype(float)

    start = np.zeros((inputs.shape[1], targets.label_count))
    start[-1] = targets.prior() * targets.are_independent
    found = minimize(
        loss_and_slope, start.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": _MOST_STEPS}
    )
    matrix = found.x.reshape(start.shape).astype(np.float32)
    return Head(centre, matrix[:-1], matrix[-1])


def balancing(targets: Targets) -> Floats:
    """[examples] weights of mean 1 that go halfway to equal labels, so that a rare one is still chosen."""
    if targets.are_independent:
        return np.ones(len(targets))
    table = targets.as_table()
    weights = table @ table.sum(axis=0).clip(1) ** -0.5
    return weights / weights.mean()


def cluster_around(names: Floats, texts: Floats, examples: Floats, targets: Targets) -> Head:
    """Soft k-means of the unlabelled `texts`, in which each label's centre is tied to its name and its few examples.

    In a lopsided stream, a rare label's centre would wander into a common label's texts. So the less even the stream
    is, the more a label's share counts for it, and a centre that has come nearer to another name is sent back.
    """
    count, names, centre = len(names), unit(names - names.mean(axis=0)), texts.mean(axis=0)
    for _ in range(3):  # the middle of the labels, and not of the commonest one
        nearest = (unit(texts - centre) @ names.T).argmax(axis=1)
        sizes = np.bincount(nearest, minlength=count)
        centre = np.average(texts, 0, 1 / (sizes[nearest] + len(texts) / count / 10)).astype(np.float32)
    evenness = np.exp(-xlogy(sizes / len(texts), sizes / len(texts)).sum()) / count
    by_share = float(np.interp(evenness, [_LOPSIDED, _EVEN], [1, -0.3]))
    texts, own = unit(texts - centre), targets.as_table().T @ unit(examples - centre)
    anchors = unit(2 * names + own)
    pull = _NAMES_PULL * np.sqrt(1 + targets.as_table().sum(axis=0))[:, None]
    centres, bias = anchors, np.zeros(count)
    for _ in range(_ROUNDS):
        chances = softmax(_SHARPNESS * texts @ centres.T + bias, axis=1)
        means = unit(chances.T @ texts)
        if evenness < _LOPSIDED:
            means = np.where(
                ((means @ anchors.T).argmax(axis=1) == np.arange(count))[:, None], means, anchors
            )
        trust = 1 - _TEXTS_HALF_TRUSTED / (chances.sum(axis=0)[:, None] + _TEXTS_HALF_TRUSTED)
        centres = unit(trust * means + pull * anchors)
        bias = by_share * np.log(chances.mean(axis=0) + 0.5 / count)
    return Head(centre, _SHARPNESS * centres.T.astype(np.float32), (bias - bias.mean()).astype(np.float32))


def nearest_rows(queries: Floats, rows: Floats, count: int) -> tuple[Ints, Floats]:
    """[queries, count] the places of the nearest, in no order, and their cosines. Both are of length 1."""
    count, places, cosines = min(count, len(rows)), [], []
    for first in range(0, len(queries), 500):
        products = queries[first : first + 500] @ rows.T
        places.append(np.argpartition(products, -count, axis=1)[:, -count:].copy())
        cosines.append(np.take_along_axis(products, places[-1], axis=1))
    return np.concatenate(places), np.concatenate(cosines)
