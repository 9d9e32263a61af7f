import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from sortal import Classifier, SortalError
from sortal_model.text.labels import text_key
from sortal_services.store.runs import read_runs
from sortal_training.examples.membership import Membership
from sortal_training.retraining import schedule
from support.commands import SORTAL, json_lines, run
from support.loop import LABELS, Loop, examples, made_up
from support.stream import document


def labels_given(loop, texts):
    with Classifier.load(loop.models) as classifier:
        return [result.label for result in classifier.classify(texts)]


@pytest.mark.usefixtures("few_epochs")
@pytest.mark.slow
def test_a_new_label_is_learnt_once_it_has_enough_examples(loop):
    loop.train(examples(each=150), recipe="fast", seed=3)
    assert "nothing is new" in loop.retrain().idle_because
    pink = made_up("pink", 80)
    loop.correct(pink[:9], "Pink")
    assert "nothing is new" in loop.retrain().idle_because
    assert {entry["state"] for entry in loop.unused()} == {"waiting"}

    loop.correct(pink[9:], "pink ")
    traffic = made_up("pink", 30, seed=1) + made_up("red", 70, seed=1)
    loop.stream.produce(document(str(n), text) for n, text in enumerate(traffic))
    assert loop.decisions() == ["passed"]
    assert labels_given(loop, traffic) == ["pink"] * 30 + ["red"] * 70
    shown = json.loads(loop.command("models", "show", "v2", "--json"))
    assert (shown["recipe"]["name"], shown["seed"], shown["lineage"]["warm_start"]) == ("fast", 3, True)
    traffic_change = shown["verdict"]["traffic"]
    assert (traffic_change["share"], {move["new"] for move in traffic_change["moves"]}) == (0.3, {"pink"})
    assert "30.0% of 100 recent documents" in loop.command("models", "show", "v2")
    first, second = (Membership.of(loop.store, name) for name in ("v1", "v2"))
    assert first.held_out < second.held_out and not second.held_out & second.learnt.keys()
    assert "nothing is new" in loop.retrain().idle_because

    run("examples", "delete", "c0", *loop.flags)
    assert loop.retrain().refitted == "v3" and loop.store.versions() == ["v1", "v3"]
    assert not loop.store.manifest("v3").lineage.warm_start
    assert text_key(pink[0]) in second.learnt.keys() - Membership.of(loop.store, "v3").learnt.keys()


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1], ids=["the training file's own texts", "new texts"])
def test_a_harmful_batch_is_set_aside_unlearnt_and_does_not_block_a_good_one(loop, seed):
    loop.train()
    loop.correct(made_up("red", 300 + 600 * seed, seed), "blue")
    said = run("retrain", "--strict", *loop.flags, status=3).stdout
    assert "set aside, since texts that were given blue look just like red" in said
    assert loop.store.versions() == ["v1"] and "nothing is new" in loop.retrain().idle_because

    loop.correct(made_up("red", 15, seed=4), "black")
    loop.correct(made_up("green", 20, seed=2), "green")
    loop.correct(made_up("pink", 50), "pink")
    assert loop.decisions() == ["passed"]
    assert labels_given(loop, [*made_up("red", 1, seed=5), *made_up("pink", 1, seed=5)]) == ["red", "pink"]
    assert {(entry["state"], entry["label"]) for entry in loop.unused()} == {
        ("set-aside", "blue"),
        ("set-aside", "black"),
    }
    assert len(loop.corrections()) == 70


@pytest.mark.slow
def test_a_harmful_batch_that_is_released_is_refused_twice_and_then_set_aside(loop):
    loop.train()
    loop.correct(made_up("red", 900, seed=1), "blue")
    loop.retrain()
    loop.command("examples", "release", "--version", "v1")
    assert loop.unused() == [] and loop.decisions() == ["worse"]
    assert loop.store.manifest("v2").verdict.harmed_labels == ["red"]
    assert "refused" in loop.retrain().idle_because and loop.store.champion() == "v1"

    loop.correct(made_up("pink", 50), "pink")
    assert loop.decisions() == ["worse", "passed"] and len(loop.corrections()) == 50
    loop.command("examples", "release", "--version", "v3")
    assert loop.decisions() == ["worse"]
    loop.command("models", "promote", "v5")
    loop.correct(made_up("green", 20, seed=3), "green")
    assert loop.decisions() == ["passed"]  # the gate does not look behind a person's choice


def test_a_store_of_five_examples_a_label_is_promoted_by_its_first_corrections(loop):
    loop.train(examples(each=5))
    for label in LABELS:
        loop.correct(made_up(label, 40, seed=1), label)
    [attempt] = loop.retrain().attempts
    assert attempt.promoted and "20 trusted examples, by cross-validation" in attempt.verdict.reason


@pytest.mark.slow
@pytest.mark.parametrize(("shift", "decision"), [(0, "passed"), (1, "worse")])
def test_an_undecided_gate_asks_for_disagreements_and_is_settled_by_them(loop, tmp_path, shift, decision):
    truth = loop.leave_undecided()
    assert read_runs(loop.store.storage).outcomes == {"undecided": 1} and loop.unused() == []
    asked = json_lines(loop.command("models", "disagreements", *loop.stream.flags))
    assert len(asked) == 40 and all(row["label"] == "" for row in asked)
    champions = labels_given(loop, [row["text"] for row in asked])
    for row, old in zip(asked, champions, strict=True):
        row["label"] = old if shift else truth[row["text"]]
    (file := tmp_path / "decided.jsonl").write_text("".join(json.dumps(row) + "\n" for row in asked))
    run("correct", file, *loop.stream.flags)
    [attempt] = loop.retrain().attempts
    assert (
        attempt.verdict.decision == decision and "40 documents on which they differ" in attempt.verdict.reason
    )
    assert loop.store.manifest("v3").checksums == loop.store.manifest("v2").checksums
    assert loop.store.champion() == ("v1" if shift else "v3")
    assert "no version is waiting" in run("models", "disagreements", *loop.flags, status=1).stderr


@pytest.mark.slow
def test_corrections_behind_a_rollback_do_not_return_until_released(loop):
    loop.train()
    pink = [{"id": n, "text": text, "label": "pink"} for n, text in enumerate(made_up("pink", 30))]
    loop.send(*pink, *pink)
    assert loop.decisions() == ["passed"]
    assert "60 corrections are set aside" in loop.command("models", "rollback")
    assert "no earlier champion" in run("models", "rollback", "--models", loop.models, status=1).stderr
    assert "nothing is new since v1" in loop.retrain().idle_because

    loop.correct(made_up("red", 5, seed=1), "red")
    assert loop.decisions() == ["passed"] and loop.store.manifest("v3").labels == sorted(LABELS)
    loop.command("examples", "release", "--all")
    assert loop.decisions() == ["passed"] and "pink" in loop.store.manifest("v4").labels


def test_pruning_keeps_the_champion_its_predecessor_and_the_newest(loop):
    for promote in (True, True, True, False, False, False):
        loop.train(examples(each=10), promote=promote)
    loop.retrain(keep_versions=2)
    assert loop.store.versions() == ["v2", "v3", "v5", "v6"]


def test_without_the_champions_examples_retraining_refuses(loop):
    loop.train()
    (Path(loop.models) / "examples.sqlite").unlink()
    loop.correct(made_up("red", 20, seed=1), "red")
    with pytest.raises(SortalError, match="examples of v1 are missing"):
        loop.retrain()


@pytest.mark.slow
def test_training_retraining_and_a_worker_share_nothing_but_s3(stream, s3_server, tmp_path, monkeypatch):
    def on_a_new_machine(name):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        monkeypatch.setenv("SORTAL_COPIES_DIR", str(tmp_path / name))

    loop = Loop(stream, f"s3://tests/{stream.prefix}")
    on_a_new_machine("training")
    loop.train()
    on_a_new_machine("worker")
    worker = stream.start_worker(models=loop.models)
    on_a_new_machine("retraining")
    loop.correct(made_up("pink", 30), "pink")
    assert run("retrain", *loop.flags).stdout.startswith("v2 is the champion")
    worker.await_event("swapped")
    stream.produce([document("1", made_up("pink", 1, seed=1)[0])])
    assert [(result["model"], result["label"]) for result in stream.results(1)] == [("v2", "pink")]
    loop.command("models", "rollback")
    assert worker.await_event("swapped", 2)["model"] == "v1"


DIE_AFTER = """
import importlib, os, signal, sys
module, owner, name = sys.argv.pop(1).split(":")
target = importlib.import_module(module)
target = getattr(target, owner) if owner else target
real = getattr(target, name)
def dying(*args, **kwargs):
    real(*args, **kwargs)
    os.kill(os.getpid(), signal.SIGKILL)
setattr(target, name, dying)
from sortal.main import main
main()
"""
STAGES = [
    "sortal_training.examples.intake::_save",
    "sortal_training.retraining.run::fit",
    "sortal_training.retraining.run::try_challenger",
    "shutil::copyfile",
    "sortal_services.store.folder::_flush",
    "sortal_services.store.models:ModelStore:add",
    "sortal_services.store.models:ModelStore:promote",
]


@pytest.mark.slow
def test_a_run_that_is_killed_at_any_stage_leaves_everything_whole(loop):
    loop.train()
    loop.correct(made_up("pink", 30), "pink")
    for stage in STAGES:
        environment = {"SORTAL_LOCK_SECONDS": "1"}
        run(
            "-c",
            DIE_AFTER,
            stage,
            "retrain",
            *loop.flags,
            program=[sys.executable],
            status=-signal.SIGKILL,
            env=environment,
        )
        assert [loop.store.open(name).name for name in loop.store.versions()]
    assert "nothing is new" in loop.retrain().idle_because
    assert labels_given(loop, made_up("pink", 1, seed=1)) == ["pink"]
    assert len(loop.command("examples", "export", "--history").splitlines()) == 30
    assert not list(Path(loop.models).glob(".draft-folder*"))


def test_of_two_runs_at_once_only_one_trains(loop):
    loop.train()
    loop.correct(made_up("pink", 30), "pink")
    runs = [
        subprocess.Popen([*SORTAL, "retrain", *loop.flags], stdout=subprocess.PIPE, text=True)
        for _ in range(2)
    ]
    assert sorted(each.communicate()[0][:13] for each in runs) == ["nothing to do", "v2 is the cha"]
    assert [each.returncode for each in runs] == [0, 0] and loop.store.versions() == ["v1", "v2"]


@pytest.mark.slow
@pytest.mark.parametrize("room", [0, 100_000, 1_000_000])
def test_a_full_disk_fails_cleanly_and_the_next_run_works(loop, room):
    """A limit on the size of files stands in for the disk: the lock, the examples or the version then fails."""
    loop.train()
    loop.correct(made_up("pink", 30), "pink")
    limited = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room})); import sortal.__main__"
    failed = run("-c", limited, "retrain", *loop.flags, program=[sys.executable], status=1)
    assert failed.stderr.splitlines()[-1].startswith("error: ") and "Traceback" not in failed.stderr
    assert loop.store.versions() == ["v1"]
    assert loop.decisions() == ["passed"] and len(loop.corrections()) == 30


@pytest.mark.timeout(150)
@pytest.mark.slow
def test_a_schedule_takes_in_between_ticks_and_retrains_at_each(loop):
    loop.train()
    command = [*SORTAL, "retrain", "--schedule", "* * * * * *", *loop.flags]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | {"PYTHONUNBUFFERED": "1"}
    ) as job:
        try:
            assert job.stdout.readline().startswith("nothing to do")
            loop.correct(made_up("pink", 30), "pink")
            assert any(line.startswith("v2 is the champion") for line in job.stdout)
        finally:
            job.terminate()
    assert job.returncode == 0

    loop.correct(made_up("red", 3, seed=1), "red")
    with subprocess.Popen(
        [*SORTAL, "retrain", "--schedule", "0 0 29 2 *", *loop.flags], stderr=subprocess.PIPE, text=True
    ) as job:
        try:
            assert any("corrections taken in" in line for line in job.stderr)
        finally:
            job.terminate()
    assert len(loop.corrections()) == 33
    with pytest.raises(SortalError, match="not a cron expression"):
        schedule.next_tick("daily", 0)


def test_relabelling_a_label_with_very_few_held_out_examples_is_refused(loop):
    loop.train([*examples(), *examples(["pink"], each=30)])
    held_out = Membership.of(loop.store, "v1").held_out
    assert 1 <= sum(text_key(text) in held_out for text in made_up("pink", 30)) <= 3
    loop.correct(made_up("pink", 30, seed=1), "blue")
    assert sum(loop.retrain().wrong.values()) == 30
    loop.command("examples", "release", "--all")
    [attempt] = loop.retrain().attempts
    assert attempt.verdict.harmed_labels == ["pink"]
