import hashlib
import json
import shutil
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest

from sortal import SortalError
from sortal.local.server import free_port
from sortal_model.text.labels import text_key
from sortal_services.messages.types import Source
from sortal_services.store.models import ModelStore
from sortal_training.examples import example
from sortal_training.examples.database import Database
from sortal_training.examples.inventory import parse_row_ids
from sortal_training.examples.membership import Membership
from sortal_training.labels.suggestions import _remember
from support.commands import json_lines, run
from support.loop import examples, made_up
from support.stream import document

SECRET = "red1 red2 my passport number"


def having(loop, text):
    return [name for name in loop.store.versions() if text_key(text) in Membership.of(loop.store, name).keys]


def delete(loop, *names, **options):
    return run("examples", "delete", *names, *loop.flags, **options)


def test_an_erased_text_leaves_no_trace_and_does_not_return(loop):
    loop.train([(SECRET, "red"), *examples()])
    loop.correct([SECRET], "blue")
    loop.retrain()
    assert delete(loop, "file::1").stdout == "2 deleted\n"
    loop.correct([SECRET.upper().replace("PASS", "PASS\xad")], "red")
    printed = run("retrain", *loop.flags).stdout
    assert printed.startswith("v3 is the champion") and "erased texts: v1, v2" in printed
    assert loop.store.versions() == ["v3"] and "nothing is new" in loop.retrain().idle_because
    assert "no earlier champion" in run("models", "rollback", "--models", loop.models, status=1).stderr
    loop.train([(SECRET, "red"), *examples()], promote=True)
    assert having(loop, SECRET) == []
    assert b"port number" not in (Path(loop.models) / "examples.sqlite").read_bytes().lower()


def train_from_file(loop, path, texts_by_id):
    rows = [{"id": row_id, "text": text, "label": "red"} for row_id, text in texts_by_id.items()]
    rows += [
        {"id": f"n-{index}", "text": text, "label": label}
        for index, (text, label) in enumerate(examples(each=6))
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    loop.command("train", path, "--recipe", "linear")


def export_all(loop):
    return {row["text"]: row for row in json_lines(loop.command("examples", "export", "--all"))}


def test_a_training_row_is_erased_by_the_id_in_its_file(loop, tmp_path):
    texts_by_id = {"t-17": SECRET, "crm:t-17": "red1 second", "urn:ticket:9": "red1 third"}
    train_from_file(loop, tmp_path / "tickets 10:15.jsonl", texts_by_id)
    assert "called '9'" in delete(loop, "9", status=1).stderr
    assert delete(loop, "t-17", "urn:ticket:9").stdout == "2 deleted\n"
    assert export_all(loop).keys() & texts_by_id.values() == {"red1 second"}


def test_an_id_that_a_training_row_shares_with_a_correction_names_both_texts(loop, tmp_path):
    train_from_file(loop, tmp_path / "tickets.jsonl", {"t-17": SECRET})
    loop.send({"id": "t-17", "text": "red1 edited", "label": "red"})
    completed = delete(loop, "t-17", status=1)
    assert completed.stdout == "0 deleted\n"
    assert f"file:tickets.jsonl:t-17, {loop.stream.topic('corrections')}:0:0" in completed.stderr
    assert delete(loop, "t-17", "--all").stdout == "2 deleted\n"
    assert export_all(loop).keys().isdisjoint([SECRET, "red1 edited"])


@pytest.mark.parametrize(
    ("name", "row_id", "wrong_id"),
    [
        ("tickets.csv", "ticket:17", "17"),
        ("2026-03-02T10:15:00.csv.gz", "ticket:17", "17"),
        ("a.csv:b.csv", "t-17", "17"),
        ("export v1.2 10:15", "billing/a:b.txt", "b.txt"),
        ("10:15", "part-0.parquet:3", "parquet:3"),
        ("export.jsonl", "file:tickets.csv:a:b", "b"),
    ],
)
def test_a_row_id_is_parsed_from_a_stored_id_with_colons(name, row_id, wrong_id):
    row_ids = parse_row_ids(f"file:{name}:{row_id}")
    assert row_id in row_ids and wrong_id not in row_ids


def test_the_texts_of_an_unpromoted_version_are_listed_and_erased(loop, tmp_path):
    train_from_file(loop, tmp_path / "tickets.jsonl", {})
    train_from_file(loop, tmp_path / "tickets.jsonl", {"t-17": SECRET})
    loop.send({"id": "c-1", "text": "pink1 waiting", "label": "pink"})
    loop.command("examples", "follow", *loop.stream.flags)
    assert SECRET not in loop.command("examples", "export")
    rows = export_all(loop)
    assert len(rows) == 26 and rows[made_up("red", 1)[0]]["versions"] == ["v1", "v2"]
    assert rows[SECRET] == {
        "id": "file:tickets.jsonl:t-17",
        "text": SECRET,
        "labels": ["red"],
        "origin": "file",
        "versions": ["v2"],
    }
    assert rows["pink1 waiting"]["record"] == f"{loop.stream.topic('corrections')}:0:0"
    assert delete(loop, "t-17", "c-1").stdout == "2 deleted\n" and len(export_all(loop)) == 24


def test_the_texts_of_a_failed_first_run_are_listed_and_erased(loop, monkeypatch):
    def fail_to_add(store, directory):
        raise SortalError("no space is left")

    assert "no model" in run("examples", "export", "--all", "--models", loop.models, status=1).stderr
    monkeypatch.setattr(ModelStore, "add", fail_to_add)
    with pytest.raises(SortalError, match="no space"):
        loop.train([(SECRET, "red"), *examples(each=6)])
    assert export_all(loop)[SECRET]["versions"] == []
    assert delete(loop, "1", status=1).stdout == "0 deleted\n"  # a position among pairs is no id
    assert delete(loop, "file::1").stdout == "1 deleted\n" and SECRET not in export_all(loop)


def test_the_name_of_an_erased_shadow_is_not_reused(loop):
    loop.train(examples(each=40))
    loop.correct([SECRET, *made_up("red", 3, seed=1)], "red")
    assert "v2 has passed, and is the shadow" in run("retrain", "--no-promote", *loop.flags).stdout
    delete(loop, "c0")
    stdout = run("retrain", "--no-promote", *loop.flags).stdout
    assert "erased texts: v2" in stdout and "v3 has passed" in stdout
    assert loop.store.versions() == ["v1", "v3"]


def test_naming_a_group_does_not_produce_an_erased_text(loop):
    loop.train(examples(each=6))
    loop.stream.produce(
        {"value": document(text[:4], text), "partition": 0} for text in (SECRET, "pink1 other")
    )
    sources = [Source(loop.stream.topic("documents"), 0, offset) for offset in range(2)]
    Database(loop.store).run(lambda db: _remember(db, {"both": sources, "first": sources[:1]}))
    delete(loop, "--text", SECRET.upper())
    assert run("labels", "name", "both", "pink", *loop.flags).stdout.startswith("1 corrections are sent")
    assert "were erased" in run("labels", "name", "first", "pink", *loop.flags, status=1).stderr
    assert [json.loads(record.value)["text"] for record in loop.stream.read("corrections")] == ["pink1 other"]


def test_erased_disagreements_are_neither_printed_nor_counted_against_the_challenger(loop):
    labels_by_text = loop.leave_undecided()
    rows = json_lines(run("models", "disagreements", *loop.flags).stdout)
    delete(loop, *(f"--text={row['text']}" for row in rows[:25]))
    assert json_lines(run("models", "disagreements", *loop.flags).stdout) == rows[25:]
    loop.send(*({"text": row["text"], "label": labels_by_text[row["text"]]} for row in rows[25:]))
    [attempt] = loop.retrain().attempts
    assert attempt.promoted and "15 documents on which they differ" in attempt.verdict.reason


def test_an_erased_body_is_erased_under_any_title(loop):
    loop.train([(f"Passport\n\n{SECRET}", "red"), *examples(each=10)])
    assert delete(loop, "--text", SECRET).stdout == "1 deleted\n"
    loop.train([(f"Another title\n\n{SECRET}", "red"), *examples(each=10)])
    assert SECRET not in loop.command("examples", "export", "--all")


def test_replay_and_tail_withhold_an_erased_text(loop):
    loop.train([(SECRET, "red"), *examples(each=10)])
    texts, stream = [SECRET, "red1 red2"], loop.stream
    for field in ("text", "body"):  # results, and then dead letters
        values = [json.dumps({field: text}).encode() for text in texts]
        stream.produce({"value": value, "partition": 0} for value in values)
    worker = stream.start_worker(models=loop.models, copy_fields="*")
    assert len(stream.read("results", 2)) == len(stream.read("dead-letters", 2)) == 2
    worker.kill()
    delete(loop, "file::1")

    results = json_lines(run("tail", "--exit", *loop.flags).stdout)
    assert [result.get("input") for result in results] == [None, {"text": texts[1]}]
    assert run("replay", *loop.flags).stdout.splitlines() == [
        "1 wrong-shape: not resent: its text was erased",
        "1 wrong-shape: resent",
    ]
    assert len(stream.read("documents")) == 5


def test_what_waits_in_kafka_is_erased_too_and_every_other_name_is_reported(loop):
    loop.train()
    loop.send({"id": "g1", "text": "red1 one", "label": "red"})
    loop.retrain()
    loop.send({"id": "g2", "text": SECRET, "label": "red"})
    done = delete(loop, "g1", "g2", "g3", status=1)
    assert done.stdout == "2 deleted\n" and "called 'g3';" in done.stderr
    loop.retrain()
    assert loop.corrections() == {} and having(loop, SECRET) == having(loop, "red1 one") == []


def test_the_gate_neither_stops_an_erasure_nor_lets_anything_in_with_it(loop):
    loop.train([(SECRET, "red"), *examples(each=40)])
    loop.correct(made_up("green", 5, seed=1), "green")
    assert loop.decisions() == ["passed"]
    loop.correct(made_up("red", 200, seed=1), "blue")
    loop.command("labels", "rename", "black", "dark")
    delete(loop, "--text", SECRET)
    before = Membership.of(loop.store, "v2")
    report = loop.retrain()
    assert (report.refitted, report.removed, sum(report.wrong.values())) == ("v3", ["v1", "v2"], 200)
    assert ["dark" in loop.store.manifest(name).labels for name in ("v3", "v4")] == [False, True]
    assert Membership.of(loop.store, "v4").corrections == before.corrections
    after = Membership.of(loop.store, "v3")
    assert after.learnt == {key: own for key, own in before.learnt.items() if key != text_key(SECRET)}
    assert after.corrections == before.corrections and having(loop, SECRET) == []


def test_an_erasure_does_not_wait_for_kafka(loop):
    loop.train([(SECRET, "red"), *examples(each=40)])
    away = ["--models", loop.models, "--brokers", f"127.0.0.1:{free_port()}"]
    done = run("examples", "delete", "file::1", "g2", *away, status=1)
    assert done.stdout == "1 deleted\n" and "'g2'; its correction may still be in Kafka" in done.stderr
    assert "cannot reach Kafka" in run("retrain", *away, status=1).stderr
    assert loop.store.versions() == ["v2"] and having(loop, SECRET) == []


@pytest.mark.usefixtures("few_epochs")
@pytest.mark.slow
def test_a_version_that_only_inherited_the_weights_goes_too(loop):
    loop.train([(SECRET, "pink"), *examples(each=40)], recipe="fast")
    loop.command("labels", "retire", "pink")
    assert loop.decisions() == ["passed"] and loop.store.manifest("v2").lineage.warm_start
    assert text_key(SECRET) not in Membership.of(loop.store, "v2").learnt
    shutil.rmtree(Path(loop.models) / "versions" / "v1")
    delete(loop, "file::1")
    assert loop.retrain().removed == ["v2"] and not loop.store.manifest("v3").lineage.warm_start


def test_a_champion_that_cannot_be_fitted_without_the_text_fails_the_run(loop):
    loop.train([(SECRET, "red"), *examples(["blue"], each=10)])
    delete(loop, "file::1")
    with pytest.raises(SortalError, match="v1 has learnt erased texts, and cannot be fitted again"):
        loop.retrain()


def test_keys_that_took_in_invisible_characters_still_match(loop, monkeypatch):
    def as_released(text):
        return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "big") >> 1

    hyphenated = [(text.replace("word", "wo\xadrd"), label) for text, label in examples(each=100)]
    erased, later = hyphenated.pop()[0], hyphenated[0][0]
    with monkeypatch.context() as patch:
        patch.setattr(example, "text_key", as_released)
        loop.train(hyphenated)
    with closing(sqlite3.connect(Path(loop.models) / "examples.sqlite")) as db, db:
        db.execute("INSERT INTO deleted VALUES (?)", [as_released(erased)])
    held_out = Membership.of(loop.store, "v1").held_out
    loop.correct([erased, "black1 new"], "black")
    delete(loop, "--text", later.replace("\xad", ""))
    loop.retrain()
    assert list(loop.corrections()) == ["c1"] and "v1" not in loop.store.versions()
    assert having(loop, later) == having(loop, erased) == []
    still = {text_key(text) for text, _ in hyphenated[1:] if as_released(text) in held_out}
    assert still and still <= Membership.of(loop.store, "v2").held_out


@pytest.mark.parametrize(("folder", "file"), [(0o755, 0o600), (0o2775, 0o660)])
def test_only_those_who_may_write_the_examples_may_read_them(loop, folder, file):
    Path(loop.models).mkdir()
    Path(loop.models).chmod(folder)
    loop.train(examples(each=10))
    path = Path(loop.models) / "examples.sqlite"
    assert stat.S_IMODE(path.stat().st_mode) == file
    path.chmod(file | 0o044)
    loop.unused()
    assert stat.S_IMODE(path.stat().st_mode) == file
