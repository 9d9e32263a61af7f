"""Cross-validation with and without new corrections, and finding the wrong ones."""

import random
from dataclasses import replace

import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge

from sortal_training.examples.example import Example
from sortal_training.examples.split import split_examples
from sortal_training.gate.leave_one_out import LeaveOneOut
from sortal_training.gate.screening import Screening
from support.commands import TICKETS
from support.loop import made_up

EXAMPLES = [Example.of(row.text, row.label, row.id) for row in TICKETS]
TRUSTED, LATER = split_examples(EXAMPLES[:400]), EXAMPLES[400:]
LABELS = sorted({each.label for each in EXAMPLES})


def scored(corrections):
    numbered = [replace(each, correction=number) for number, each in enumerate(corrections, 1)]
    return LeaveOneOut(replace(TRUSTED, train=[*TRUSTED.train, *numbered]), TRUSTED.membership, "none")


def wrong(corrections, released=()):
    return Screening(scored(corrections), LABELS, (), released).wrong()


def mistakes():
    scores = scored(LATER)
    return [each for each in LATER if LABELS[scores.before[scores.row_of[each.key]].argmax()] != each.label]


def test_a_score_is_that_of_a_model_which_was_fitted_without_the_example():
    scores = scored(LATER[:50])
    features, row = scores._features[0], scores.row_of[scores.trusted[7].key]
    kernel, table = 1 + (features @ features.T).toarray(), np.zeros(scores.after.shape)
    for each in (*scores.trusted, *scores.new):
        table[scores.row_of[each.key], LABELS.index(each.label)] = 1
    for found, examples in ((scores.before, scores.trusted), (scores.after, [*scores.trusted, *scores.new])):
        others = [own for each in examples if (own := scores.row_of[each.key]) != row]
        model = KernelRidge(0.5, kernel="precomputed").fit(kernel[np.ix_(others, others)], table[others])
        assert found[row] == pytest.approx(model.predict(kernel[[row]][:, others])[0], abs=1e-3)


def test_honest_corrections_are_not_blamed_though_each_contradicts_the_champion():
    assert len(mistakes()) > 40 and not wrong(mistakes()) and not wrong(LATER)


def test_a_few_that_call_one_label_another_are_found_among_honest_ones_unless_released():
    honest = mistakes()
    bad = [replace(each, label="bug") for each in LATER if each.label == "login" and each not in honest][:15]
    found = wrong([*bad, *(each for each in honest if each.label != "bug")])
    assert found.keys() == set(range(1, 16)) and "given bug look just like login" in found[1]
    assert not wrong(bad, released=range(1, 16))


def test_a_batch_that_is_half_random_is_set_aside_whole():
    chance = random.Random(0)
    batch = [
        replace(each, label=chance.choice(LABELS)) if n % 2 else each for n, each in enumerate(LATER[:200])
    ]
    assert len(wrong(batch)) == 200


def test_texts_of_a_new_kind_vouch_for_each_other():
    logins = [each for each in LATER if each.label == "login"][:20]
    marked = zip(logins, made_up("outage", 20), strict=True)
    assert not wrong(
        [Example.of(f"Quantum portal v9 beta: {each.text} {mark}", "bug") for each, mark in marked]
    )
