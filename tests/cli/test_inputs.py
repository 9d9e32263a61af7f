"""Every command reads a path as the same rows, and builds the same text from a row as training did."""

import json
import shutil
import urllib.request

import pandas
import pyarrow.parquet
import pytest

import sortal
from support.commands import SORTAL, json_lines, run
from support.exports import ROWS, encode_avro, encode_csv, encode_json_lines, encode_parquet, write_files
from support.stream import Worker

IDS = [row["id"] for row in ROWS]
LABELS = [row["label"] for row in ROWS]
# No default name finds the columns that the model is trained on, and `body` alone says nothing.
TICKETS = [{"id": row["id"], "issue": row["text"], "body": "Thanks", "label": row["label"]} for row in ROWS]


@pytest.fixture(scope="module")
def ticket_store(tmp_path_factory):
    directory = write_files(tmp_path_factory.mktemp("tickets"), {"a.csv": encode_csv(TICKETS)})
    sortal.train(
        directory / "a.csv", models=directory / "models", recipe="linear", text_column=["issue", "body"]
    )
    return directory / "models"


def read_values(stream, topic):
    return [json.loads(record.value) for record in stream.read(topic)]


def list_warnings(completed):
    return [event["event"] for event in json_lines(completed.stderr) if event["level"] == "warning"]


def test_every_command_reads_a_directory_of_parts_by_the_stored_columns(ticket_store, stream, tmp_path):
    parts = {
        "day=1/part-0.parquet": encode_parquet(TICKETS[:2]),
        "day=1/part-1.json": encode_json_lines(TICKETS[2:4]),
        "day=2/part-0.avro": encode_avro(TICKETS[4:]),
        "_SUCCESS": "",
    }
    source, flags = write_files(tmp_path / "in", parts), ["--models", ticket_store]
    expected = [(row["id"], f"{row['issue']}\n\nThanks") for row in TICKETS]

    classified = run("classify", source, *flags)
    assert [(row["id"], row["label"]) for row in json_lines(classified.stdout)] == list(
        zip(IDS, LABELS, strict=True)
    )
    assert [(event["event"], event["text"]) for event in json_lines(classified.stderr)] == [
        ("columns", ["issue", "body"])
    ]
    scores = json.loads(run("evaluate", source, "--json", *flags).stdout)
    assert (scores["count"], scores["accuracy"]) == (6, 1)
    run("backfill", source, tmp_path / "out", *flags)
    assert pyarrow.parquet.read_table(tmp_path / "out").sort_by("id")["label"].to_pylist() == LABELS

    stream.create()
    for command, topic in (("send", "documents"), ("correct", "corrections")):
        run(command, source, *flags, *stream.flags)
        assert [(value["id"], value["text"]) for value in read_values(stream, topic)] == expected

    store = ["--models", tmp_path / "models"]
    trained = run(
        "train", source, "--text-column", "issue", "--text-column", "body", "--recipe", "linear", *store
    )
    assert "text: issue + body" in trained.stdout
    exported = json_lines(run("examples", "export", *store).stdout)
    assert sorted(row["text"] for row in exported) == sorted(text for _, text in expected)


def test_a_file_without_a_stored_column_is_reported(ticket_store, tmp_path):
    source = write_files(tmp_path, {"a.csv": "body,label\nThanks,login\n"}) / "a.csv"
    for command in ("classify", "evaluate"):
        completed = run(command, source, "--models", ticket_store)
        assert list_warnings(completed) == ["text columns differ"] and "issue + body" in completed.stderr


def test_unreadable_files_in_a_directory_are_named_and_the_others_are_read(ticket_store, tmp_path):
    files = {"a.yml": "a: 1", "b.jsonl": encode_json_lines(TICKETS), "users.json": '[{"name": "Pat"}]'}
    source = write_files(tmp_path / "in", files)
    classified = run("classify", source, "--models", ticket_store, status=1)
    assert [row["id"] for row in json_lines(classified.stdout)] == IDS
    assert "a.yml: it is YAML" in classified.stderr and "users.json" in classified.stderr
    backfilled = run("backfill", source, tmp_path / "out", "--models", ticket_store, status=1)
    assert pyarrow.parquet.read_table(tmp_path / "out")["id"].to_pylist() == IDS
    assert "a.yml: it is YAML" in backfilled.stderr and "users.json" in backfilled.stderr
    assert "a.yml: it is YAML" in run("evaluate", source, "--models", ticket_store, status=1).stderr


def test_a_delta_table_is_refused(ticket_store, tmp_path):
    source = write_files(tmp_path, {"_delta_log/0.json": "{}", "part-0.parquet": encode_parquet(TICKETS)})
    assert "Delta Lake" in run("classify", source, "--models", ticket_store, status=1).stderr


def test_a_label_matches_whether_or_not_it_was_saved_as_a_float(tmp_path):
    files = {"a.csv": "text,label\na,1.0\nb,1.5\n", "b.csv": "text,label\na,1\n"}
    write_files(tmp_path, files)
    assert sortal.train(tmp_path / "a.csv", models=tmp_path / "models", recipe="linear").labels == [
        "1.0",
        "1.5",
    ]
    assert (
        json.loads(run("evaluate", tmp_path / "b.csv", "--json", "--models", tmp_path / "models").stdout)[
            "accuracy"
        ]
        == 1
    )


def test_a_worker_and_retraining_read_documents_by_the_stored_columns(ticket_store, loop):
    stream = loop.stream
    shutil.copytree(ticket_store, loop.models)
    documents = [
        {"id": "stored", "Issue": "My password expired", "body": "Thanks"},
        {"id": "joined", "text": "My password expired\n\nThanks"},
        {"id": "partial", "body": "Thanks"},
        {"id": "neither", "comment": "My password expired"},
    ]
    stream.produce({"value": json.dumps(document).encode(), "partition": 0} for document in documents)
    worker = stream.start_worker(models=loop.models)
    stored, joined, partial = stream.results(3)
    assert stored["label"] == "login" and stored["scores"] == joined["scores"] != partial["scores"]
    [dead_letter] = stream.read("dead-letters", 1)
    assert (
        b"no field issue or body or text" in dict(dead_letter.headers)["__connect.errors.exception.message"]
    )
    assert any("read from body" in event["detail"] for event in worker.events("text columns differ"))

    loop.send(
        {"id": "stored", "label": "billing"},
        {"id": "new", "issue": "A crate", "body": "Hi", "label": "shipping"},
    )
    [attempt] = loop.retrain().attempts
    assert loop.store.manifest(attempt.version).text_columns == ("issue", "body")
    run("models", "promote", attempt.version, "--models", loop.models)
    assert loop.corrections() == {
        "stored": ("My password expired\n\nThanks", "billing"),
        "new": ("A crate\n\nHi", "shipping"),
    }


def test_serve_reads_and_describes_the_stored_columns(ticket_store, tmp_path):
    server = Worker([*SORTAL, "serve", "--models", ticket_store, "--processes=1"], {}, tmp_path / "log")
    try:
        server.await_event("ready")
        request = urllib.request.Request(
            f"http://127.0.0.1:{server.port}/classify", json.dumps(TICKETS).encode()
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            assert [result["label"] for result in json.load(response)] == LABELS
        schema = json.loads(server.get("/openapi.json")[1])["components"]["schemas"]["Document"]
        assert schema["properties"].keys() >= {"issue", "body", "text"}
    finally:
        server.kill()


def test_doctor_compares_the_text_that_workers_read_with_the_stored_columns(
    ticket_store, stream, monkeypatch
):
    def run_doctor(status):
        lines = run("doctor", "--models", ticket_store, *stream.flags, status=status).stdout.splitlines()
        return " ".join(line for line in lines if "text columns" in line)

    stream.create().produce([b'{"body": "Thanks"}'])
    assert "trained on issue + body, but the text is read from body" in run_doctor(status=1)
    monkeypatch.setenv("SORTAL_TEXT_FIELD", "body")
    assert "name the same columns in 'text_field'" in run_doctor(status=1)
    monkeypatch.setenv("SORTAL_TEXT_FIELD", "ticket.issue,ticket.body")
    assert run_doctor(status=0).startswith("ok")


@pytest.mark.parametrize("multi_label", [False, True])
def test_correct_sends_only_the_changed_rows_of_a_backfill(stream, tmp_path, multi_label):
    source = write_files(tmp_path, {"a.csv": encode_csv(ROWS)}) / "a.csv"
    sortal.train(source, models=tmp_path / "models", recipe="linear", multi_label=multi_label)
    run("backfill", source, tmp_path / "out", "--models", tmp_path / "models")
    table = pyarrow.parquet.read_table(tmp_path / "out")
    column, new_value = ("labels", ["login", "shipping"]) if multi_label else ("label", "shipping")
    edited = pyarrow.Table.from_pylist(
        [table.to_pylist()[0] | {column: new_value}, *table.to_pylist()[1:]], table.schema
    )
    pyarrow.parquet.write_table(edited, tmp_path / "arrow.parquet")
    edited.to_pandas().to_csv(tmp_path / "pairs.csv")
    edited.to_pandas().to_excel(tmp_path / "pairs.xlsx")
    frame = pandas.read_parquet(tmp_path / "arrow.parquet", to_pandas_kwargs={"maps_as_pydicts": "strict"})
    frame.to_parquet(tmp_path / "pandas.parquet")
    frame.to_csv(tmp_path / "dicts.csv")
    frame.drop(columns="scores").to_csv(tmp_path / "no-scores.csv")

    flags = [*stream.create().flags, *["--multi-label"] * multi_label]
    names = ["arrow.parquet", "pairs.csv", "pairs.xlsx", "pandas.parquet", "dicts.csv"]
    for name in ["out", *names]:
        assert list_warnings(run("correct", tmp_path / name, *flags)) == ["rows left out"]
    assert "--confirm" in run("correct", tmp_path / "no-scores.csv", *flags, status=1).stderr
    assert [(value["id"], value[column]) for value in read_values(stream, "corrections")] == [
        ("t1", new_value)
    ] * len(names)
