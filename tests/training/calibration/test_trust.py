import random
import string

import numpy as np
import pytest

from sortal import Classifier, SortalError, train
from sortal_model.recipes.presets import LINEAR
from sortal_model.scoring.review import Marks, allowed
from sortal_model.text.preparing import Refusal
from sortal_services.messages.types import Result
from sortal_training.calibration.cross_validation import cross_validated, held_out_weights
from sortal_training.calibration.review import borrowed, examples_needed, review_of
from sortal_training.evaluation.evaluate import evaluate
from sortal_training.examples.example import Example
from sortal_training.examples.split import Split
from sortal_training.fit.corpus import Corpus
from sortal_training.fit.linear import fit_ngrams
from sortal_training.fit.options import FitOptions
from support.commands import TEXTS, TRAINING, json_lines, pairs, run, write_rows
from support.loop import LABELS, examples


def answers(random, count, overconfidence=0.0):
    confidences = (1 - random.beta(0.4, 3, count) / 2).round(4)
    return confidences, random.random(count) < confidences - overconfidence


@pytest.mark.parametrize(("target", "overconfidence"), [(0.95, 0), (0.98, 0), (0.95, 0.03)])
def test_a_promised_precision_holds_on_new_examples(target, overconfidence):
    random = np.random.default_rng(0)
    traffic, traffic_right = answers(random, 200_000, overconfidence)
    precisions = []
    for _ in range(200):
        threshold, review = fit_review(*answers(random, 700, overconfidence), target)
        if review.promised:
            precisions.append(traffic_right[traffic >= threshold].mean())
            assert (traffic >= threshold).mean() > 0.02
    assert len(precisions) > 100
    assert np.mean(np.array(precisions) >= allowed(target)) > 0.9


def test_nothing_is_promised_from_too_few_examples():
    def promised(count):
        return fit_review(np.full(count, 0.999), np.ones(count), 0.98)[1].promised

    assert examples_needed(0.98) == 95
    assert [promised(count) for count in (0, 94, 95)] == [False, False, True]


def test_an_unsure_result_needs_review_however_good_the_others_are():
    confidences = np.append(np.full(500, 0.999), 0.3)
    threshold, review = fit_review(confidences, np.ones(501), 0.95)
    assert (threshold, review.automatic) == (0.5, 500)


def marks(confidences, right):
    return Marks(np.zeros(len(right), int), confidences, right.astype(float), np.ones(len(right)))


def fit_review(confidences, right, target):
    return review_of(own := marks(confidences, right), own, target)


def test_a_small_hold_out_borrows_the_evidence_of_a_cross_validation():
    random = np.random.default_rng(0)
    traffic, is_right = answers(random, 100_000, 0.04)
    errors = []
    for _ in range(100):
        proxy = marks(*answers(random, 1500, 0.04))
        own = proxy[np.arange(60)]
        both = own.followed_by(borrowed(own, proxy, 60, traffic[:1000]))
        errors.append([is_right[traffic >= each.threshold_for(0.92)].mean() < 0.91 for each in (own, both)])
        assert (
            both.supports(threshold := both.threshold_for(0.92), 0.92) and (traffic >= threshold).mean() > 0.7
        )
    alone, helped = np.mean(errors, axis=0)
    assert helped < 0.05 and helped < alone / 2


def test_where_confidence_is_shown_to_be_too_high_the_threshold_rises_past_the_target():
    confidences = np.linspace(0.95, 1, 400).round(4)
    assert marks(confidences, (confidences > 0.99) | (np.arange(400) % 3 > 0)).threshold_for(0.95) > 0.98
    assert marks(confidences, np.arange(400) % 2 == 0).threshold_for(0.95) > 1


def test_queued_decisions_tell_how_right_their_band_is_and_nothing_of_those_above():
    sample = marks(np.repeat([0.99, 0.75], [270, 30]), np.arange(300) < 290)
    for right, precision in ((1, 0.999), (0, 0.902)):
        both = sample.with_queued(marks(np.full(2000, 0.75), np.full(2000, right)))
        assert np.average(both.right, weights=both.weights) == pytest.approx(precision, abs=0.002)
        assert (both.threshold_for(0.95) <= 0.75) == right and both.supports(0.8, 0.97)


def test_a_hold_out_that_is_too_easy_is_weighted_to_be_as_hard_as_the_rest(parser):
    choose = random.Random(0).random
    noisy = [Example.of(text, label if choose() < 0.8 else LABELS[0]) for text, label in examples()]
    train = Corpus.of(Split(noisy, []), parser, LINEAR, FitOptions()).train
    missed = np.arange(100) < 8
    margins, targets = cross_validated(
        fit_ngrams(LINEAR.ngrams, train.words, train.targets, 0), train, 100, 0
    )
    weights = held_out_weights(missed, margins.argmax(axis=1) != targets.values)
    assert weights.mean() == pytest.approx(1)
    assert 0.14 < np.mean(weights * missed) < 0.21  # three quarters of a fifth have a wrong label


@pytest.mark.slow
def test_training_says_what_is_wrong_first_and_what_it_can_promise_last(tmp_path):
    file = write_rows(tmp_path / "a.jsonl", TRAINING)
    with file.open("a") as more:
        more.write('{"id": "a", "text": "Secret words", "label": "bug"}\n')
        more.write('{"id": "b", "text": "secret  WORDS", "label": "lonely"}\n')
    flags = file, "--models", tmp_path / "m", "--recipe", "linear", "--target-precision"
    done = run("train", *flags, 0.99)
    columns, conflict, tiny, languages, started = json_lines(done.stderr)[:5]
    assert (columns["text"], columns["label"]) == (["text"], ["label"])
    assert (conflict["first"], tiny["first"]) == ("a.jsonl:a (bug) and a.jsonl:b (lonely)", "lonely (1)")
    assert languages["found"] == "en" and started["event"] == "training" and "ecret" not in done.stderr
    assert "too little data to promise a precision of 0.99" in done.stdout
    output = run("train", *flags, 0.7).stdout
    assert "are automatic" in output and "too little" not in output
    with pytest.raises(SortalError, match=r"such as 0\.98"):
        train(pairs(TRAINING), models=tmp_path / "m", target_precision=98)


def test_a_network_is_shown_beside_the_linear_recipe(models, tmp_path):
    linear = train(pairs(TRAINING), models=tmp_path, recipe="linear").scores
    assert f"linear has {linear['accuracy']:.4f}" in run("models", "show", "v1", "--models", models).stdout


def test_gibberish_and_other_scripts_need_review_even_beside_a_telling_word(tmp_path):
    train(pairs(TRAINING), models=tmp_path, recipe="linear", target_precision=0.5)
    choose = random.Random(0).choices
    noise = [" ".join("".join(choose(string.ascii_lowercase, k=6)) for _ in range(8)) for _ in range(50)]
    scripts = [
        "Не могу войти в личный кабинет уже второй день",
        "我的账户已经两天无法登录了请尽快帮我处理一下这个问题",
    ]
    with Classifier.load(tmp_path) as classifier:
        out_of_domain = classifier.classify(f"{text} password" for text in [*noise, *scripts])
        assert all(result.needs_review for result in out_of_domain)
        assert [result.review_reason for result in out_of_domain] == ["unfamiliar"] * 50 + ["language"] * 2
        assert np.mean([result.confidence > 0.5 for result in out_of_domain]) > 0.9  # so it is not for doubt
        sure = [result for result in classifier.classify(TEXTS) if result.confidence >= 0.5]
        assert np.mean([result.needs_review for result in sure]) < 0.02
        unsure = [result for result in classifier.classify(TEXTS) if result.confidence < 0.5]
        assert np.mean([result.review_reason == "unsure" for result in unsure]) > 0.8


def test_calibration_error_is_the_gap_between_confidence_and_accuracy():
    sure, unsure = Result("", "a", 0.9, {}, False, "v1"), Result("", "a", 0.5, {}, True, "v1")
    given = [("A", sure)] * 7 + [("b", sure)] * 3 + [("a", unsure), ("b", unsure)] * 5
    scores = evaluate([*given, *[("a", Refusal("blank", ""))] * 5], ["a", "b"])
    assert (scores.calibration_error, scores.automatic, scores.automatic_precision) == pytest.approx(
        (0.1, 0.4, 0.7)
    )
