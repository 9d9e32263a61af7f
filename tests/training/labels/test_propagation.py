"""Precision targets and routes are keyed by label name, so renames and merges affect them."""

import json
from contextlib import closing
from pathlib import Path

import pytest

from support.commands import run
from support.dashboard import Dashboard
from support.loop import examples


@pytest.fixture
def loop(loop):
    loop.train(examples(each=20))
    return loop


def get_targets(loop, *arguments):
    thresholds = json.loads(loop.command("models", "precision", *arguments, "--json"))
    return {threshold["label"]: threshold["precision"] for threshold in thresholds if threshold["label"]}


def rename_and_retrain(loop, *renames):
    for old, new in renames:
        loop.command("labels", "rename", old, new)
    assert loop.decisions() == ["passed"]


def test_a_precision_target_survives_a_rollback_across_a_rename(loop):
    get_targets(loop, 0.99, "--label", "blue")
    rename_and_retrain(loop, ("red", "crimson"), ("blue", "navy"))
    get_targets(loop, 0.98, "--label", "crimson")
    assert get_targets(loop, 0.9, "--label", "navy") == {"crimson": 0.98, "navy": 0.9}
    loop.command("models", "rollback")
    assert get_targets(loop) == {"red": 0.98, "blue": 0.9}
    get_targets(loop, "--reset", "--label", "blue")
    get_targets(loop, 0.97, "--label", "red")
    assert get_targets(loop, 0.96, "--label", "crimson") == {"red": 0.96}
    loop.command("models", "promote", "v2")
    assert get_targets(loop) == {"crimson": 0.96}


def test_precision_targets_follow_swapped_names_and_a_merge_takes_the_strictest(loop):
    for label, target in (("red", 0.99), ("blue", 0.8), ("green", 0.9), ("black", 0.97)):
        get_targets(loop, target, "--label", label)
    loop.command("labels", "merge", "green", "black", "--into", "dark")
    rename_and_retrain(loop, ("red", "temporary"), ("blue", "red"), ("temporary", "blue"))
    assert get_targets(loop) == {"blue": 0.99, "red": 0.8, "dark": 0.97}
    loop.command("models", "rollback")
    assert get_targets(loop) == {"red": 0.99, "blue": 0.8, "green": 0.97, "black": 0.97}


def test_precision_targets_of_an_earlier_release_survive_a_rollback(loop):
    rename_and_retrain(loop, ("red", "crimson"), ("blue", "navy"))
    # That release left a stale target under each old name. The target of `navy` has been reset since.
    review = {"precision": None, "labels": {"red": 0.99, "crimson": 0.9, "blue": 0.98}, "decisions": None}
    (Path(loop.models) / "review.json").write_text(json.dumps(review))
    assert get_targets(loop) == {"crimson": 0.9}
    loop.command("models", "rollback")
    assert get_targets(loop) == {"red": 0.9}


def test_a_rename_or_merge_warns_of_a_route_that_uses_the_old_name(loop, monkeypatch):
    def get_stderr(*arguments):
        return run(*arguments, "--models", loop.models).stderr

    monkeypatch.setenv("SORTAL_ROUTES", "Red=urgent,green=other,blue=cold,navy=cold")
    assert "add crimson=urgent to the workers' routes" in get_stderr("labels", "rename", "red", "crimson")
    assert "route" not in get_stderr("labels", "rename", "blue", "navy")
    assert "the route green=other does not apply" in get_stderr("labels", "merge", "green", "black")
    assert loop.decisions() == ["passed"]
    monkeypatch.setenv("SORTAL_ROUTES", "crimson=urgent")
    assert "add red=urgent to the workers' routes" in get_stderr("models", "rollback")


def test_a_rename_in_the_dashboard_moves_the_target_and_warns_of_the_route(loop):
    get_targets(loop, 0.98, "--label", "red")
    with closing(Dashboard(loop.flags, routes=f"red={loop.stream.topic('results')}")) as dashboard:
        response = dashboard.post("edit-labels", action="rename", labels=["red"], name="crimson")
    assert "does not apply to results labelled crimson" in response["done"]
    assert json.loads((Path(loop.models) / "review.json").read_text())["labels"] == {"crimson": 0.98}
