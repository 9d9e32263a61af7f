"""From the parts' outputs to probabilities, and when a stage may answer by itself."""

import math
from collections.abc import Mapping

import numpy as np
from msgspec import Struct

from sortal_model.arrays import Flags, Floats, ranking

NGRAMS, POOLED, NETWORK, ENCODER = "ngrams", "pooled", "network", "encoder"
Outputs = Mapping[str, Floats]  # each part's [texts, labels]


class Blend(Struct, frozen=True):
    """What each part's output is multiplied by; and, where a text may have several labels, when each is given."""

    weights: dict[str, float]  # by the part's name
    # The linear part's margins are mostly near -1, and a step up from there says far more than one past 0.
    bend: float = 0.0
    # [labels] both empty if a text has just one. The bias calibrates; a threshold is a calibrated probability.
    bias: list[float] = []
    thresholds: list[float] = []
    bonus: float = 0.0  # for a text's best label, where nearly every text has one

    def logits(self, outputs: Outputs) -> Floats:
        """[texts, labels] with each label's threshold moved to 0."""
        if NGRAMS in self.weights and self.bend:
            outputs = {**outputs, NGRAMS: _arcsinh(self.bend * (outputs[NGRAMS] + 1)) / math.asinh(self.bend)}
        logits = np.zeros(outputs[next(iter(self.weights))].shape)
        for part, weight in self.weights.items():
            logits += weight * outputs[part]
        if self.thresholds:
            logits += np.array(self.bias) + np.log(1 / np.array(self.thresholds) - 1)
            logits[np.arange(len(logits)), logits.argmax(axis=1)] += self.bonus
        return logits

    def slopes(self, part: str, output: Floats) -> Floats:
        """How much a logit has gained for each unit of the part's output; under a bend, on its way up from -1."""
        if part != NGRAMS or not self.bend:
            return np.full(output.shape, self.weights.get(part, 0.0))
        rise = np.maximum(abs(output + 1) * self.bend, 1e-6)
        return self.weights.get(part, 0) * np.arcsinh(rise) / rise * self.bend / np.arcsinh(self.bend)

    def leads(self, outputs: Outputs, logits: Floats | None = None) -> Floats:
        """[texts] by how much the best label beats the next; for several, how near any comes to its threshold."""
        first, *others = self.weights
        if not (others or self.thresholds):
            logits = outputs[first]
        elif logits is None:
            logits = self.logits(outputs)
        if self.thresholds:
            return np.abs(logits).min(axis=1)
        best, second = np.take_along_axis(logits, ranking(logits, 2), axis=1).T
        return best - second

    def probabilities(self, logits: Floats) -> Floats:
        return (1 + np.tanh(logits / 2)) / 2 if self.thresholds else softmax(logits)

    def sureness(self, probabilities: Floats) -> Floats:
        """[texts] the chance that the label is right; for several, the F1 to expect of those that are given."""
        if not self.thresholds:
            return probabilities.max(axis=1)
        given, thresholds = probabilities >= 0.5, np.array(self.thresholds)
        shifted_back = probabilities * thresholds
        probabilities = shifted_back / (shifted_back + (1 - probabilities) * (1 - thresholds))
        expected = 2 * (probabilities * given).sum(axis=1) / (given + probabilities).sum(axis=1).clip(1e-9)
        return np.where(given.any(axis=1), expected, (1 - probabilities).prod(axis=1))


def _arcsinh(values: Floats) -> Floats:
    """numpy's own takes ten times as long with AVX2."""
    return np.copysign(np.log(abs(values) + np.sqrt(values * values + 1)), values)


def softmax(logits: Floats) -> Floats:
    raised = np.exp(logits - logits.max(axis=1, keepdims=True))
    return raised / raised.sum(axis=1, keepdims=True)


class Suspicion(Struct, frozen=True):
    """Two cheap signs of a topic that nobody taught: a best logit that is low for its label, and new words."""

    below: list[float]  # [labels] for their sum
    known_weight: float

    def holds(self, logits: Floats, known: Floats) -> Flags:
        """`known` is [texts] the share of each one's letters that is in known words."""
        return logits.max(axis=1) + self.known_weight * known < np.take(self.below, logits.argmax(axis=1))


class Stage(Struct, frozen=True):
    """It answers where its blend is sure, and passes the other texts on to the next."""

    blend: Blend
    sure_above: float | None = (
        None  # a lead. None: there were too few examples to fit it, so every text goes on
    )
    passed_on: float = 0  # the share that went on, of the examples that it was fitted on
    suspicion: Suspicion | None = None

    def is_suspect(self, logits: Floats, known: Floats) -> Flags:
        return self.suspicion.holds(logits, known) if self.suspicion else np.zeros(len(logits), bool)

    def passes_on(self, outputs: Outputs, logits: Floats, known: Floats) -> Flags:
        """`logits` are its blend's, of these outputs."""
        is_unsure = self.blend.leads(outputs, logits) <= (
            np.inf if self.sure_above is None else self.sure_above
        )
        return is_unsure | self.is_suspect(logits, known)
