"""Each change goes from the command, through retraining, to a worker that keeps running."""

import json
import random
import re
from dataclasses import replace

import pytest

from sortal import Classifier
from sortal_training.examples.example import Example
from sortal_training.examples.split import Split
from sortal_training.labels.new_labels import settle_splits, spelt_like
from sortal_training.labels.renaming import Change, Relabelling
from support.commands import TICKETS, json_lines, run
from support.loop import LABELS, examples, made_up
from support.stream import document


def served_after_retraining(loop, kinds, **settings):
    """The labels that a worker gives each kind of text, once it has swapped."""
    worker = loop.stream.start_worker(models=loop.models, champion_poll_seconds=0.1)
    assert loop.decisions(**settings) == ["passed"]
    worker.await_event("swapped")
    texts = [(kind, text) for kind in kinds for text in made_up(kind, 10, seed=9)]
    loop.stream.produce(document(kind, text) for kind, text in texts)
    results = loop.stream.results(len(texts))
    return {kind: {each["label"] for each in results if each["id"] == kind} for kind in kinds}


def listed(loop):
    return {each["label"]: each for each in json.loads(loop.command("labels", "list", "--json"))}


@pytest.mark.slow
@pytest.mark.usefixtures("few_epochs")
def test_a_renamed_label_keeps_its_examples_and_takes_corrections_under_its_old_name(loop):
    loop.train(examples(each=200), recipe="fast")
    before = listed(loop)["red"]
    loop.command("labels", "rename", "RED", "scarlet")
    assert listed(loop)["scarlet"] == before | {
        "label": "scarlet",
        "state": "pending",
        "former_names": ["red"],
    }
    loop.correct(made_up("red", 5, seed=1), "Red")
    assert served_after_retraining(loop, ["red", "blue"]) == {"red": {"scarlet"}, "blue": {"blue"}}
    assert loop.store.manifest("v2").lineage.warm_start
    assert {label for _, label in loop.corrections().values()} == {"scarlet"}
    assert listed(loop)["scarlet"]["state"] == "serving" and "nothing is new" in loop.retrain().idle_because


@pytest.mark.slow
def test_merged_labels_become_one_even_with_too_few_examples_to_prove_anything(loop):
    loop.train(examples(each=40))
    loop.command("labels", "merge", "green", "blue", "--into", "cool")
    assert served_after_retraining(loop, LABELS[:3]) == {"red": {"red"}, "green": {"cool"}, "blue": {"cool"}}
    held_out = {row["label"] for row in json_lines(loop.command("examples", "export")) if row["held_out"]}
    assert held_out == {"red", "black", "cool"}


@pytest.mark.slow
def test_a_retired_label_is_never_given_and_corrections_do_not_bring_it_back(loop):
    loop.train()
    loop.command("labels", "retire", "black")
    loop.correct(made_up("black", 30, seed=1), "black")
    served = served_after_retraining(loop, ["red", "black"])
    assert served["red"] == {"red"} and "black" not in served["black"]
    assert {entry["note"] for entry in loop.unused()} == {"its label is retired"}
    assert loop.train().labels == ["blue", "green", "red"]
    loop.command("labels", "reopen", "black")
    assert "black" in loop.train().labels


@pytest.mark.slow
def test_a_label_is_split_by_correcting_a_part_of_it(loop):
    loop.train([*examples(), *((text, "blue") for text in made_up("navy", 400))])
    loop.correct(made_up("navy", 60), "navy")
    assert served_after_retraining(loop, ["blue", "navy"]) == {"blue": {"blue"}, "navy": {"navy"}}
    assert loop.store.manifest("v2").lineage.splits == {"navy": "blue"}
    loop.correct(made_up("navy", 30, seed=1), "navy")
    assert loop.decisions() == ["passed"]


def test_a_split_is_announced_with_what_it_leaves_out(loop):
    loop.train([*examples(), *((text, "blue") for text in made_up("navy", 400))])
    loop.correct(made_up("navy", 60), "navy")
    said = re.search(r"navy is split from blue: (\d+) examples", run("retrain", *loop.flags).stdout)
    assert 300 <= int(said[1]) <= 345 and "navy is split from blue" in loop.command("models", "show", "v2")


@pytest.mark.slow
@pytest.mark.parametrize(("name", "kind"), [("bleu", "blue"), ("azure", "blue"), ("Blues", "pink")])
def test_a_new_label_that_cannot_be_told_from_an_old_one_waits_to_be_merged_or_accepted(loop, name, kind):
    loop.train()
    loop.correct(made_up(kind, 20, seed=1), name)
    assert (
        f"the new label {name} (20) waits: it cannot be told from blue" in run("retrain", *loop.flags).stdout
    )
    assert loop.store.versions() == ["v1"]
    assert (listed(loop)[name]["state"], listed(loop)[name]["resembles"]) == ("waiting", "blue")
    assert [("told from blue" in each["note"]) for each in loop.unused()] == [True] * 20
    loop.command("labels", *(["merge", name, "blue"] if kind == "blue" else ["accept", name]))
    assert loop.decisions() == ["passed"] and loop.unused() == []
    given = Classifier.load(loop.models).classify(made_up(kind, 20, seed=2))
    assert {each.label for each in given} == {"blue" if kind == "blue" else name}


def test_a_new_name_on_a_random_part_of_a_label_is_no_split_even_if_accepted(loop):
    loop.train()
    loop.correct(made_up("blue", 150), "bleu")
    assert loop.decisions() == []
    loop.command("labels", "accept", "bleu")
    assert loop.decisions() == ["worse"]


@pytest.mark.parametrize(
    ("new", "old"),
    [
        ("Villaeg", "Village"),
        ("log-in", "login"),
        ("refunds", "refund"),
        ("tier2", None),
        ("bag", None),
        ("C#", None),
    ],
)
def test_a_slip_of_spelling_is_told_from_a_different_name(new, old):
    assert spelt_like(new, ["Village", "login", "refund", "tier1", "bug", "C++", "C"]) == old


def test_tags_are_merged_and_retired_within_each_example(loop):
    pairs = zip(examples(each=100), examples(LABELS[::-1], each=100, seed=1), strict=True)
    loop.train([(f"{a} {b}", [first, second]) for (a, first), (b, second) in pairs], multi_label=True)
    loop.command("labels", "merge", "green", "blue")
    loop.command("labels", "retire", "black")
    assert loop.decisions() == ["passed"]
    assert {tuple(row["labels"]) for row in json_lines(loop.command("examples", "export"))} == {
        ("red",),
        ("blue",),
    }
    assert Classifier.load(loop.models).labels == ["blue", "red"]


@pytest.mark.slow
def test_a_change_that_makes_no_sense_is_refused(loop):
    loop.train(examples(each=10))
    for words, cause in [
        (("rename", "rde", "x"), "no label 'rde' among"),
        (("rename", "red", "Blue"), "labels merge"),
        (("rename", "red", " "), "from 1 to 200"),
        (("merge", "red"), "name the labels"),
        (("retire", "red", "green", "blue"), "fewer than 2"),
    ]:
        assert cause in run("labels", *words, "--models", loop.models, status=1).stderr


@pytest.mark.parametrize(
    ("written_at", "name", "today"),
    [
        (0, "a", "b"),
        (0, "B", "a"),
        (99, "a", "a"),
        (99, "b", "b"),
        (99, "tmp", "b"),
        (0, "c", "c"),
        (0, "d", None),
        (99, "d", None),
        (99, "c", "c"),
    ],
)
def test_a_name_means_what_it_did_when_it_was_written(written_at, name, today):
    swap = [Change("a", "tmp", 1), Change("b", "a", 2), Change("tmp", "b", 3)]
    retirements = [Change("c", None, 4), Change("d", None, 4), Change(None, "c", 5)]
    assert Relabelling([*swap, *retirements]).as_written(written_at)(name) == today


def test_a_retired_label_is_unaffected_by_another_label_that_takes_its_name():
    changes = [Change("a", None, 1), Change("b", "a", 2), Change("a", "c", 3)]
    assert list(map(Relabelling(changes).since(0), "ab")) == [None, "c"]
    assert list(map(Relabelling([*changes, Change(None, "A", 4)]).since(0), "ab")) == ["a", "c"]


def export_examples(loop):
    return sorted(json_lines(loop.command("examples", "export")), key=lambda row: row["id"])


@pytest.mark.parametrize(
    ("recipe", "multi_label"),
    [("linear", False), ("linear", True), pytest.param("fast", False, marks=pytest.mark.slow)],
)
@pytest.mark.usefixtures("few_epochs")
def test_reopening_a_retired_label_restores_its_examples(loop, recipe, multi_label):
    rows = [(text, [label] if multi_label else label) for text, label in examples(each=30)]
    loop.train(rows, recipe=recipe, multi_label=multi_label)
    original_examples = export_examples(loop)
    loop.command("labels", "retire", "black")
    assert loop.decisions() == ["passed"] and "black" not in loop.store.manifest("v2").labels
    assert "examples are restored" in loop.command("labels", "reopen", "BLACK")
    assert (listed(loop)["black"]["state"], listed(loop)["black"]["examples"]) == ("pending", 30)
    assert loop.decisions() == ["passed"] and export_examples(loop) == original_examples
    results = Classifier.load(loop.models).classify(made_up("black", 10, seed=9))
    assert {result.label for result in results} == {"black"}


def test_reopening_before_retraining_loses_no_example_or_correction(loop):
    loop.train(examples(each=30))
    loop.command("labels", "retire", "black")
    loop.correct(made_up("black", 2, seed=1), "black")
    loop.command("labels", "reopen", "black")
    loop.retrain()
    assert listed(loop)["black"]["examples"] == 32 and loop.unused() == []
    assert loop.store.manifest("v2").labels == sorted(LABELS)


def test_a_new_topic_is_not_taken_for_a_split_of_its_nearest_label():
    known = [Example.of(row.text, row.label) for row in TICKETS if row.label != "returns"][80:]
    returns = [row.text for row in TICKETS if row.label == "returns"][:45]
    corrections = [replace(Example.of(text, "returns"), correction=n) for n, text in enumerate(returns, 1)]
    split, learnt = Split([*known, *corrections], []), Split(known, []).membership.learnt
    assert settle_splits(split, {}, {"returns": "shipping"}, learnt, "none") == ([], split)


@pytest.mark.parametrize(("mixed_in", "least", "most"), [(0, 0, 4), (15, 34, 40)])
def test_among_few_examples_chance_look_alikes_make_no_split_but_a_real_part_does(mixed_in, least, most):
    def is_split(chance):
        old, new = ([row.text for row in TICKETS if row.label == own] for own in ("shipping", "returns"))
        new = chance.sample(new, 20 + mixed_in)
        known = [Example.of(text, "shipping") for text in chance.sample(old, 30 - mixed_in) + new[20:]]
        moved = [replace(Example.of(text, "returns"), correction=n) for n, text in enumerate(new[:20], 1)]
        learnt = Split(known, []).membership.learnt
        return bool(
            settle_splits(Split([*known, *moved], []), {}, {"returns": "shipping"}, learnt, "none")[0]
        )

    assert least <= sum(is_split(random.Random(seed)) for seed in range(40)) <= most
