import json

import pytest

from sortal import SortalError
from sortal_model.recipes.presets import recipe_named
from sortal_services.statistics import wilson_interval
from sortal_training.evaluation.comparison import sample_of, set_test_aside
from sortal_training.evaluation.table import Row, mark_best
from sortal_training.examples.example import Example
from support.commands import TRAINING, UNSEEN, run, write_rows

pytestmark = pytest.mark.slow


def test_compare_agrees_with_evaluate_saves_its_runs_and_says_what_was_not_run(tmp_path):
    file, test = write_rows(tmp_path / "a.jsonl", TRAINING), write_rows(tmp_path / "b.jsonl", UNSEEN)
    flags = "compare", file, "--test", test, "--out", tmp_path / "out", "--recipe", "linear"
    [row] = json.loads(run(*flags, "--json", "--keep-models").stdout)
    [store] = (path for path in (tmp_path / "out" / "runs").iterdir() if path.is_dir())
    scores = json.loads(run("evaluate", test, "--models", store, "--json").stdout)
    assert (row["accuracy"], row["macro_f1"]) == (scores["accuracy"], scores["macro_f1"])
    assert row["interval"][0] < row["accuracy"] < row["interval"][1] and row["best_trade_off"]
    assert row["documents_per_second"] > 100 and 20 < row["serving_megabytes"] < 300
    assert (tmp_path / "out" / "comparison.png").read_bytes().startswith(b"\x89PNG")

    # Equal timings show that the run was not made again.
    again, missing = json.loads(run(*flags, "--recipe", "paper", "--saved-only", "--json").stdout)
    assert again == row and (missing["accuracy"], missing["not_run"]) == (None, "no saved result")
    assert run(*flags, "--seeds", 2).stderr.count('"finished"') == 1

    write_rows(test, UNSEEN[1:])
    assert "not run" in run(*flags, "--saved-only").stdout


def test_a_recipe_that_fails_does_not_stop_the_others(tmp_path):
    file = write_rows(tmp_path / "a.jsonl", TRAINING)
    recipes = "--recipe", "fast", "--recipe", "linear", "--vectors", "missing.txt"
    fast, linear = json.loads(run("compare", file, *recipes, "--out", tmp_path, "--json", status=1).stdout)
    assert "missing.txt is not a file" in fast["not_run"]
    assert linear["count"] == pytest.approx(len(TRAINING) / 5, abs=5)


def test_no_text_is_both_learnt_and_tested_and_no_label_is_lost():
    examples = [Example.of(row.text, row.label) for row in TRAINING]
    examples += [Example.of(each.text.upper(), each.label) for each in examples] + [Example.of("one", "rare")]
    learnt, tested = set_test_aside(examples)
    assert not {each.key for each in learnt} & {each.key for each in tested}
    assert set(set_test_aside(examples[::-1])[1]) == set(tested)
    few, more = sample_of(learnt, 0.001), sample_of(learnt, 0.5)
    assert {each.label for each in few} == {each.label for each in examples}
    assert set(few) < set(more) and len(more) == pytest.approx(len(learnt) / 2, abs=8)


def test_the_best_trade_offs_are_those_that_nothing_beats_on_both_counts():
    figures = [(0.9, 10), (0.8, 100), (0.8, 50), (0.7, 100), (None, None)]
    rows = [Row(recipe="", accuracy=accuracy, documents_per_second=speed) for accuracy, speed in figures]
    mark_best(rows)
    assert [row.best_trade_off for row in rows] == [True, True, False, False, False]


def test_the_interval_is_wilsons():
    assert wilson_interval(37 / 50, 50) == pytest.approx((0.6045, 0.8413), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("quick", "no recipe"),
        ("linear:edges=none", "no parts that can be changed"),
        ("fast:colour=2", "no part"),
        ("paper:size=small", "only fast"),
        ("fast:heads=0", "1 to"),
    ],
)
def test_a_wrong_recipe_names_the_cause(name, cause):
    with pytest.raises(SortalError, match=cause):
        recipe_named(name)
