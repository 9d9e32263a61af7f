"""More evidence for calibration than a small hold-out has, from models that each leave out a part of the examples."""

from collections.abc import Iterator, Sequence

import numpy as np

from sortal_model.arrays import Flags, Floats
from sortal_training.examples.example import NAME_ID
from sortal_training.fit.corpus import Part
from sortal_training.fit.linear import FittedNgrams, fit_machines
from sortal_training.fit.targets import Targets

_ENOUGH_SCORED = 3000
_ENOUGH_HELD_OUT = 2000
_ENOUGH_FROM_FILES = 50
_LARGEST_CORRECTION = 3


def folds_of(train: Part, count: int) -> list[Flags]:
    """The examples that each model leaves out and is scored on."""
    # Corrections are harder than traffic, so they are scored only where there is little else, and err on the safe side.
    is_scored = np.array(
        [each.correction is None and not each.id.startswith(NAME_ID) for each in train.examples]
    )
    if is_scored.sum() < _ENOUGH_FROM_FILES:
        is_scored |= [each.correction is not None for each in train.examples]
    # By the text's hash, so that its copies share a fold.
    numbers = np.where(is_scored, [(each.key >> 32) % count for each in train.examples], -1)
    folds = (numbers == number for number in range(count))
    # A label's last examples stay in, since no model could get them right.
    folds = (fold & _learnable(train.targets, train.targets[~fold]) for fold in folds)
    return [fold for fold in folds if fold.any()]


def _learnable(targets: Targets, learnt: Targets) -> Flags:
    missing = [label for label in range(targets.label_count) if not learnt.having(label).any()]
    return ~np.any([np.zeros(len(targets), bool), *map(targets.having, missing)], axis=0)


def linear_on_folds(linear: FittedNgrams, train: Part, folds: Sequence[Flags], seed: int) -> Iterator[Floats]:
    """[left out, labels] margins for each fold."""
    features = linear.features
    for fold in folds:
        weights, bias = fit_machines(features[~fold], train.targets[~fold], seed)
        yield features[fold] @ weights + bias


def cross_validated(linear: FittedNgrams, train: Part, held_out: int, seed: int) -> tuple[Floats, Targets]:
    """Margins and true labels for as many examples as so many `held_out` ones are short of enough."""
    folds = folds_of(train, 10) if held_out < _ENOUGH_HELD_OUT else []
    folds = folds[: int(np.searchsorted(np.cumsum([held_out, *map(sum, folds)]), _ENOUGH_SCORED))]
    margins = [np.zeros((0, train.targets.label_count)), *linear_on_folds(linear, train, folds, seed)]
    return np.concatenate(margins), train.targets[np.arange(0)].followed_by(
        *(train.targets[fold] for fold in folds)
    )


def held_out_weights(missed: Flags, missed_on_folds: Flags) -> Floats:
    """Weights of mean 1 that make the hold-out as hard as all examples. Both mark what the linear part gets wrong.

    A few hundred examples can be off by two points of accuracy, and confidence fitted on them would be too. The
    linear part is quick enough to score thousands, and texts that are hard for it are hard for any recipe.
    """
    if not 0 < missed.sum() < len(missed):
        return np.ones(len(missed))
    share = np.append(missed, missed_on_folds).mean()
    odds_ratio = share / (1 - share) * (~missed).sum() / missed.sum()
    weights = np.where(missed, np.clip(odds_ratio, 1 / _LARGEST_CORRECTION, _LARGEST_CORRECTION), 1)
    return weights / weights.mean()
