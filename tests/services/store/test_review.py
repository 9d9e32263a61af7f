"""Thresholds that change while the version does not."""

import json
import random

import pytest

from sortal import Classifier
from support.commands import eventually, run
from support.loop import LABELS, examples, made_up
from support.stream import document


def blurred(count, seed):
    """Each has some words of another label, so that confidence varies."""
    chance = random.Random(seed)
    return [
        (
            " ".join(
                f"{label if chance.random() < 0.6 else chance.choice(LABELS)}{chance.randrange(30)}"
                for _ in range(5)
            ),
            label,
        )
        for label in LABELS * (count // 4)
    ]


def automatic(loop, pairs, label=None):
    results = Classifier.load(loop.models).classify(text for text, _ in pairs)
    rights = [
        each.label == true
        for each, (_, true) in zip(results, pairs, strict=True)
        if not each.needs_review and label in (None, each.label)
    ]
    return len(rights), sum(rights) / max(1, len(rights))


def thresholds(loop, *words):
    return json.loads(loop.command("models", "precision", *words, "--json"))


@pytest.mark.slow
def test_an_operator_sets_the_precision_of_all_labels_or_of_one_and_workers_follow(loop):
    loop.train(blurred(3000, 0), target_precision=0.9)
    traffic, stored = blurred(4000, 1), loop.store.open().manifest
    count, precision = automatic(loop, traffic)
    assert 0.89 < precision < 0.93
    worker = loop.stream.start_worker(models=loop.models, champion_poll_seconds=0.05)

    [general] = thresholds(loop, 0.97)
    fewer, precision = automatic(loop, traffic)
    assert precision > 0.96 and fewer < count and abs(general["automatic"] - fewer / 4000) < 0.04
    results = Classifier.load(loop.models).classify(text for text, _ in traffic)
    text = next(
        text
        for (text, _), each in zip(traffic, results, strict=True)
        if each.needs_review and each.confidence > stored.review_below
    )

    def is_reviewed():
        loop.stream.produce([document("a", text)])
        return worker.metrics().get(("needs_review_total",))

    eventually(is_reviewed)

    thresholds(loop, "--reset")
    assert automatic(loop, traffic)[0] == count
    assert [each["label"] for each in thresholds(loop, 0.98, "--label", "RED")] == [None, "red"]
    assert automatic(loop, traffic, "red")[1] > 0.97 > automatic(loop, traffic, "blue")[1]
    assert loop.store.versions() == ["v1"] and loop.store.open().manifest == stored

    loop.command("labels", "rename", "red", "crimson")
    assert loop.decisions() == ["passed"]
    assert [(each["label"], each["precision"]) for each in thresholds(loop)] == [
        (None, 0.9),
        ("crimson", 0.98),
    ]


def test_what_is_no_precision_or_no_label_is_refused(loop):
    loop.train()
    for words, cause in (
        (["98"], "such as 0.98"),
        (["0", "--label", "red"], "such as 0.98"),
        (["0.9", "--label", "pink"], "no label"),
    ):
        assert cause in run("models", "precision", *words, "--models", loop.models, status=1).stderr
    assert "0.95" in loop.command("models", "precision")


def test_a_random_sample_that_belies_the_threshold_raises_it_but_corrections_to_mistakes_do_not(
    loop, monkeypatch
):
    monkeypatch.setattr("sortal_training.retraining.run._Run._attempt", lambda _: "it is held back")
    loop.train(examples())
    [before] = thresholds(loop)
    loop.correct(made_up("red", 60, seed=1), "blue")
    loop.retrain()
    assert thresholds(loop) == [before] and before["promised"]

    sample = [
        {"text": text, "label": "blue" if n % 4 == 0 else label}
        for n, (text, label) in enumerate(examples(each=25, seed=2))
    ]
    loop.send(*sample, headers=[("sortal.review", b"random")])
    loop.retrain()
    [after] = thresholds(loop)
    assert after["review_below"] > 0.95 > before["review_below"] and not after["promised"]
