"""Fits what counts as familiar, and finds the groups of unlabelled texts that are not."""

from dataclasses import replace

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from sortal_model.arrays import Floats, Ints
from sortal_model.runtime.sentence_encoder import unit
from sortal_model.scoring.novelty import Novelty
from sortal_training.calibration.blend import usual_by_label
from sortal_training.fit.targets import Targets
from sortal_training.teaching.heads import balancing, fit_head, nearest_rows

FEWEST_EXAMPLES = 30
_LEAST_TYPICAL = 0.05  # of texts that are like the examples, this share counts as unfamiliar
_FOLDS, _ENOUGH_UNSEEN = 5, 600
_SHRINKAGE = 0.3
_NEIGHBOURS = 10
_STRANGE_NEIGHBOURHOOD, _STRANGE_GROUP, _STRANGE_MEMBER = 0.7, 0.8, 0.4  # novelty scores
_SMALLEST_GROUP, _MOST_GROUPED, _MOST_GROUPS = 10, 3000, 50
_LOOSER_THAN_A_LABEL = 0.6
_COMMONER_THAN_IN_EXAMPLES = 2


def _unscaled(vectors: Floats, targets: Targets) -> Novelty:
    table, centre = targets.as_table(), vectors.mean(axis=0)
    sizes = table.sum(axis=0)[:, None]
    means = np.where(sizes > 0, table.T @ vectors / sizes.clip(1), centre)
    spread = vectors - centre - table / table.sum(axis=1, keepdims=True).clip(1) @ (means - centre)
    variances, axes = np.linalg.eigh(spread.T @ spread / len(vectors))
    whitening = axes / np.sqrt(variances.clip(0) + _SHRINKAGE * variances.mean() + 1e-9)
    head = fit_head(vectors, targets, centre, balancing(targets))
    return Novelty(head, means, whitening, np.ones(2), np.zeros(len(means)), means[:0])


def fit_novelty(vectors: Floats, targets: Targets, held_out: Floats, can_fold: bool = True) -> Novelty | None:
    """None if there are too few examples. One cannot fold those that the encoder was fine-tuned on."""
    whole = _unscaled(vectors, targets)
    unseen, folds = [whole.signs(held_out)], np.random.default_rng(0).permutation(len(vectors)) % _FOLDS
    for fold in range(_FOLDS if can_fold and len(vectors) >= FEWEST_EXAMPLES else 0):
        if sum(len(labels) for _, labels in unseen) >= _ENOUGH_UNSEEN:
            break
        other = _unscaled(vectors[folds != fold], targets[folds != fold])
        signs, labels = other.signs(vectors[folds == fold])
        # With fewer examples every text looks stranger, by as much as the held-out ones do.
        gap = (other.signs(held_out)[0] - unseen[0][0]).sum(axis=0) / max(1, len(held_out))
        unseen.append((signs - gap, labels))
    signs, labels = map(np.concatenate, zip(*unseen, strict=True))
    if len(labels) < FEWEST_EXAMPLES:
        return None
    scales = 1 / signs.std(axis=0).clip(1e-6)
    offsets = usual_by_label(signs @ scales, labels, targets.label_count)
    usual, limit = np.quantile(signs @ scales - offsets[labels], [0.5, 1 - _LEAST_TYPICAL], method="weibull")
    span = max(limit - usual, 1e-6)
    return replace(whole, scales=scales / span, offsets=(offsets + usual) / span)


def new_topics(novelty: Novelty, texts: Floats, examples: Floats) -> list[Ints]:
    """Groups of `texts` that fit no label, the largest first, each with its most typical members first.

    One text near an old label is hard to tell from that label's. But chance does not make all its neighbours strange.
    """
    if len(texts) < _SMALLEST_GROUP:
        return []
    scores, centred = novelty.score(texts), unit(texts - novelty.head.centre)
    around = scores[nearest_rows(centred, centred, _NEIGHBOURS + 1)[0]].mean(axis=1)
    seeds = np.flatnonzero(around > _STRANGE_NEIGHBOURHOOD)
    if len(seeds) < _SMALLEST_GROUP:
        return []
    seeds = seeds[:: -(-len(seeds) // _MOST_GROUPED)]
    # The labels show how broad a topic is meant to be.
    reach = 1 - _LOOSER_THAN_A_LABEL * _likeness_within_labels(novelty, examples)
    numbers = fcluster(linkage(centred[seeds], "average", "cosine"), reach, "distance")
    groups = [own for n in np.unique(numbers) if len(own := seeds[numbers == n]) > _SMALLEST_GROUP // 2]
    for _ in range(3):
        if not groups:
            break
        found = replace(novelty, topics=np.array([texts[own].mean(axis=0) for own in groups]))
        of_text, of_example = (
            np.where(around > _STRANGE_MEMBER, found.topic_of(texts), -1),
            found.topic_of(examples),
        )
        groups = [
            own
            for n in range(len(groups))
            if len(own := np.flatnonzero(of_text == n)) >= _SMALLEST_GROUP
            and scores[own].mean() > _STRANGE_GROUP
            and len(own) / len(texts) > _COMMONER_THAN_IN_EXAMPLES * np.mean(of_example == n)
        ]
    largest = sorted(groups, key=len, reverse=True)[:_MOST_GROUPS]
    to_a_label = (centred @ unit(novelty.means - novelty.head.centre).T).max(axis=1)
    return [
        own[np.argsort(to_a_label[own] - centred[own] @ unit(centred[own].mean(axis=0)))] for own in largest
    ]


def _likeness_within_labels(novelty: Novelty, examples: Floats) -> float:
    """The usual cosine between two examples of one label."""
    centred, labels = unit(examples - novelty.head.centre), novelty.signs(examples)[1]
    groups = (centred[labels == label] for label in np.unique(labels))
    cosines = [
        (np.sum(own.sum(axis=0) ** 2) / len(own) - 1) / (len(own) - 1) for own in groups if len(own) > 1
    ]
    return float(np.median(cosines or [1]))
