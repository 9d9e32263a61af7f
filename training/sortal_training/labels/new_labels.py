"""Whether a label that only corrections have is really new, a second name for an old one, or a part split from one.

After a split, the examples that nobody corrected still have the old label, whichever part they belong to.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from rapidfuzz.distance import OSA
from scipy.special import gammaincinv

from sortal_model.arrays import Floats
from sortal_model.text.cleaning import Cleaning
from sortal_model.text.labels import normalised
from sortal_training.examples.example import Example
from sortal_training.examples.split import ALWAYS_LEARNT, Split

FOLDS = 5
_TEXTS_FOR_A_CENTRE, _TEXTS_COMPARED, _LABELS_COMPARED = 20, 300, 3
# How well a classifier must rank the new label's texts above the old one's: the area under its ROC curve.
_LEAST_AREA, _STANDARD_ERRORS = 0.6, 2.5
_LEAST_PART = 0.1  # of the old label. Less, and the new one is simply a new class
_ODD_CORRECTIONS, _RISK = 0.1, 0.05


def spelt_like(new: str, labels: Iterable[str]) -> str | None:
    """Names that differ in a number, as `tier1` and `tier2` do, are meant to."""
    own = _letters(new)
    slips = 0 if len(own) < 4 else 1 if len(own) < 8 else 2
    distances = {
        label: OSA.distance(own, other)
        for label in labels
        if (other := _letters(label)) and re.findall(r"\d+", own) == re.findall(r"\d+", other)
    }
    return min(
        (label for label in distances if distances[label] <= slips), key=distances.__getitem__, default=None
    )


def _letters(label: str) -> str:
    return re.sub(r"(?<!\d)[\s_./-]+(?!\d)|[\s_]+", "", normalised(label))


def used_like(new: Sequence[str], examples: Sequence[Example], cleaning: Cleaning) -> dict[str, str]:
    """Those of the `new` labels whose texts cannot be told from an old label's, and that label."""
    by_label = defaultdict(list)
    for example in sorted(examples, key=lambda each: each.key):  # so that any few are a random sample
        for label in example.labels:
            by_label[label].append(example)
    found = {}
    for label, nearest in _nearest(new, by_label, cleaning).items():
        own, areas = by_label[label][:_TEXTS_COMPARED], {}
        for old in nearest:
            others = [each for each in by_label[old] if label not in each.labels][:_TEXTS_COMPARED]
            # A tag that is given together with another is not that other's second name.
            if min(len(own), len(others)) >= FOLDS and 2 * sum(old in each.labels for each in own) < len(own):
                of_own, of_others = margins_between(own, others, cleaning)
                area = float(np.sign(of_own[:, None] - of_others).mean() + 1) / 2
                error = math.sqrt((len(own) + len(others) + 1) / (12 * len(own) * len(others)))
                if area < max(_LEAST_AREA, 0.5 + _STANDARD_ERRORS * error):
                    areas[old] = area
        if areas:
            found[label] = min(areas, key=areas.__getitem__)
    return found


def _nearest(
    new: Sequence[str], by_label: Mapping[str, Sequence[Example]], cleaning: Cleaning
) -> dict[str, list[str]]:
    """For each new label, the old ones whose texts are most like its own."""
    old = [label for label in by_label if label not in new]
    if not (old and new):
        return {}
    samples = (by_label[label][:_TEXTS_FOR_A_CENTRE] for label in (*new, *old))
    centres = _features([" ".join(each.opening(cleaning)[:500] for each in sample) for sample in samples])
    order = np.argsort(-(centres[: len(new)] @ centres[len(new) :].T).toarray(), axis=1)
    return {
        label: [old[index] for index in own[:_LABELS_COMPARED]] for label, own in zip(new, order, strict=True)
    }


def margins_between(these: Sequence[Example], those: Sequence[Example], cleaning: Cleaning) -> list[Floats]:
    """For each of the two sets, how much its texts look like `these` to a classifier that has not seen them."""
    # They take a second to import, which a run without a new label need not spend.
    from sklearn.model_selection import StratifiedKFold, cross_val_predict
    from sklearn.svm import LinearSVC

    margins = cross_val_predict(
        LinearSVC(C=0.1, class_weight="balanced", random_state=0),
        _features([each.opening(cleaning) for each in (*these, *those)]),
        np.arange(len(these) + len(those)) < len(these),
        cv=StratifiedKFold(FOLDS, shuffle=True, random_state=0),
        method="decision_function",
    )
    return np.split(margins, [len(these)])


def _features(texts: Sequence[str]) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4), sublinear_tf=True).fit_transform(texts)


class LabelSplit(NamedTuple):
    new: str
    old: str
    left_out: int  # examples of the old label that look like the new


def stale_examples(split: Split, new: str, old: str, cleaning: Cleaning) -> tuple[set[int], float]:
    """The keys of those that have `old` from before there was `new` and look like it; and how many surely are so."""
    moved = [each for each in split.everything if new in each.labels]
    first = min((each.correction or 0 for each in moved), default=0)
    moved_keys = {each.key for each in moved}
    stayed = [each for each in split.everything if old in each.labels and each.key not in moved_keys]
    if min(len(moved), len(stayed)) < FOLDS:
        return set(), 0
    # Scored unseen, a corrected text and one of its kind that was not corrected are alike.
    of_moved, of_stayed = margins_between(moved, stayed, cleaning)
    border = np.quantile(of_moved, _ODD_CORRECTIONS)
    # Where the two kinds are well apart, the border is between them.
    if len(unlike := of_stayed[of_stayed < border]):
        border = min(border, (np.median(of_moved) + np.median(unlike)) / 2)
    like_moved = of_stayed >= border
    likeliest_last = (stayed[index] for index in np.argsort(of_stayed) if like_moved[index])
    stale = [each.key for each in likeliest_last if (each.correction or 0) < first]
    # Half of them look more like it than a typical correction does. So do a few mere neighbours, which among few
    # examples would pass for a tenth; hence the lower bound of a Poisson count.
    alike = int(np.sum(of_stayed >= np.median(of_moved)))
    count = min(len(stale), 2 * float(gammaincinv(alike, _RISK)) if alike else 0)
    kept = max(0, len(stale) - len(stayed) + 2 * ALWAYS_LEARNT)  # the old label keeps a few
    return set(stale[kept:]), count


def settle_splits(
    split: Split,
    earlier: Mapping[str, str],
    suspected: Mapping[str, str],
    learnt: Mapping[int, Set[str]],
    cleaning: Cleaning,
) -> tuple[list[LabelSplit], Split]:
    """The splits that hold, and the examples to fit on, without the stale ones.

    `learnt` has the labels that the champion was given for each text.
    """
    splits, stale = [], set()
    for new, old in {**suspected, **earlier}.items():
        found, count = stale_examples(split, new, old, cleaning)
        overruled = sum(new in each.labels and old in learnt.get(each.key, ()) for each in split.train)
        if new in earlier or count + overruled >= _LEAST_PART * sum(old in own for own in learnt.values()):
            splits.append(LabelSplit(new, old, len(found)))
            stale |= found
    # A held-out text that was itself moved is stale for certain.
    stale_held_out = stale | {
        each.key for each in split.held_out_corrections if any(own.new in each.labels for own in splits)
    }
    return splits, replace(
        split,
        train=[each for each in split.train if each.key not in stale],
        held_out=[each for each in split.held_out if each.key not in stale_held_out],
    )
