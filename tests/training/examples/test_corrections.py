"""From the corrections topic into the examples store."""

import json
import time
from contextlib import closing

import pytest

from sortal import SortalError
from sortal_services.messages.types import encode
from sortal_training.examples import intake
from sortal_training.examples.database import Database
from sortal_training.examples.intake import take_in
from support.commands import eventually, json_lines, run
from support.loop import Loop, examples, made_up
from support.stream import Stream, document


@pytest.fixture
def loop(loop):
    loop.train()
    loop.take_in = lambda: take_in(Database(loop.store), loop.settings)
    return loop


def test_the_latest_for_a_text_wins_and_the_history_is_kept(loop):
    loop.send({"id": "a", "text": "one", "label": "red"}, timestamp_ms=2000)
    loop.send({"id": "a", "label": " GREEN "}, timestamp_ms=1000)  # a slow clock, but later in its partition
    loop.send({"id": 1, "text": "two", "label": "blue"}, partition=1, timestamp_ms=5000)
    loop.take_in()
    loop.send({"id": "1", "text": "two", "label": "red"}, timestamp_ms=4000)
    loop.take_in()
    loop.take_in()
    assert loop.corrections() == {"a": ("one", "green"), "1": ("two", "blue")}
    assert len(json_lines(loop.command("examples", "export", "--history"))) == 4
    assert (
        len(json_lines(loop.command("examples", "export"))) == len(examples()) + 2
    )  # the files have an id 1 too


def test_a_correction_without_text_is_joined_and_never_guessed(loop):
    values = [
        document("gone", "expired"),
        document("gone", "same id"),
        document("once", "only text"),
        document("once", "only text"),
    ]
    values += [document("twice", "first"), document("twice", "second"), b'{"text": "no id"}', b"not json"]
    loop.stream.produce({"value": value, "partition": 0} for value in values)
    loop.stream.expire("documents", 1)
    topic = loop.stream.topic("documents")

    def at(offset):
        return {"source": {"topic": topic, "partition": 0, "offset": offset}}

    asked = [{"id": "once"}, {"id": "twice"}, at(5), {"id": f"{topic}:0:6"}, {"id": "never"}]
    asked += [{"id": "gone", **at(0)}, {"id": "other", **at(4)}, {"id": "junk", **at(7)}]
    loop.send(*(each | {"label": "red"} for each in asked))
    loop.take_in()
    assert loop.corrections() == {
        "once": ("only text", "red"),
        "twice": ("second", "red"),
        f"{topic}:0:6": ("no id", "red"),
    }
    states = {entry["id"]: entry["state"] for entry in loop.unused()}
    assert states == {"twice": "ambiguous"} | dict.fromkeys(["never", "gone", "other", "junk"], "unjoined")


def test_results_and_rubbish_are_reported_and_not_learnt(loop):
    result = {"id": "r", "text": "x", "label": "red", "scores": {"red": 0.9, "blue": 0.1}}
    loop.send(result, {"label": "red"}, {"id": "a", "text": "x", "label": " "}, ["list"])
    loop.send({"id": "h", "text": "x", "label": "red"}, headers=[("sortal.model", b"v1")])
    loop.send(result | {"id": "edited", "label": "blue"})
    loop.stream.produce([b"\xff", {"key": b"tombstone", "value": None}], "corrections")
    loop.take_in()
    assert loop.corrections() == {"edited": ("x", "blue")}
    assert [entry["state"] for entry in loop.unused()] == ["invalid"] * 6


def test_correct_reads_ids_texts_and_edited_results(loop, tmp_path):
    loop.stream.produce(
        [{"value": document(id, f"text of {id}"), "partition": 0} for id in ("007", "b", "b")]
    )
    source = {"topic": loop.stream.topic("documents"), "partition": 0, "offset": 1}
    edited = {"id": "b", "label": "blue", "scores": {"red": 0.9}, "source": source}
    files = {
        "ids.csv": "ID;Label\n007;red\nskipped;\n",
        "one.csv": "text,label\nfirst,red\n",
        "two.csv": "text,label\nsecond,red\n",
        "results.jsonl": f"{json.dumps(edited)}\n{json.dumps(edited | {'label': 'red'})}\n",
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content)
        run("correct", tmp_path / name, *loop.stream.flags)
    loop.take_in()
    rows = json_lines(loop.command("examples", "export"))
    found = {(row["text"], row["label"]) for row in rows if row["origin"] == "correction"}
    assert found == {("text of 007", "red"), ("first", "red"), ("second", "red"), ("text of b", "blue")}


def test_a_failure_saves_neither_examples_nor_positions(loop, monkeypatch):
    loop.correct(made_up("red", 25, seed=1), "red")
    monkeypatch.setattr(intake, "_RECORDS_A_ROUND", 10)
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        keys = iter(range(15))
        patch.setattr(intake, "text_key", lambda _: next(keys))
        loop.take_in()
    assert len(loop.corrections()) == 10
    loop.take_in()
    assert len(json_lines(loop.command("examples", "export", "--history"))) == 25


def test_records_lost_to_retention_or_with_their_topic_are_reported(loop):
    loop.correct(made_up("red", 5, seed=1), "red")
    loop.stream.expire("corrections", 3)
    loop.take_in()
    assert "3 records were removed" in loop.command("examples", "list")

    names = [loop.stream.topic(name) for name in ("documents", "results", "corrections", "dead-letters")]
    loop.stream.as_admin(lambda admin: admin.delete_topics(names))
    eventually(lambda: not set(names) & set(loop.stream.as_admin(lambda admin: admin.list_topics())))
    loop.stream.create(partitions=2)
    loop.correct(made_up("red", 8, seed=2), "red")
    loop.take_in()
    assert len(loop.corrections()) == 2 + 8
    assert "made again" in loop.command("examples", "list")


def test_a_topic_made_again_is_read_from_its_start_even_if_the_old_place_looks_the_same(loop):
    def correct(count, seed):
        loop.send(*({"text": text, "label": "red"} for text in made_up("red", count, seed)), timestamp_ms=now)

    now = int(time.time() * 1000)
    correct(5, seed=1)
    loop.take_in()
    loop.stream.make_again("corrections")
    correct(8, seed=2)
    assert loop.take_in() == 5 + 8
    loop.stream.grow("corrections", 3)
    loop.send({"text": "in a new partition", "label": "red"}, partition=2)
    assert loop.take_in() == 5 + 8 + 1
    assert loop.command("examples", "list").count("made again") == 1


def test_a_correction_is_never_joined_to_another_record_in_its_place(loop):
    def produce(*texts):
        sent = loop.stream.produce(
            {"value": json.dumps({"text": each}).encode(), "partition": 0} for each in texts
        )
        return [
            {"topic": topic, "partition": 0, "offset": each.offset, "timestamp": sent[0].timestamp}
            for each in sent
        ]

    def bare(source):
        return {name: source[name] for name in ("topic", "partition", "offset")}

    def correct(*corrections):
        loop.send(*(each | {"label": "red"} for each in corrections))

    topic = loop.stream.topic("documents")
    old = [*produce("old 0"), *produce("old 1"), *produce("old 2"), *produce("old 3")]
    correct({"source": bare(old[0])})  # before the store has ever seen the topic
    loop.stream.make_again("documents")
    first = produce("first 0")
    loop.take_in()
    assert (loop.corrections(), [each["state"] for each in loop.unused()]) == ({}, ["ambiguous"])
    correct({"source": first[0]})
    loop.take_in()

    loop.stream.make_again("documents")
    new = [*produce("new 0"), *produce("new 1"), *produce("new 2"), *produce("new 3")]
    loop.stream.expire("documents", 1)
    correct({"source": old[1]}, {"source": bare(old[2])}, {"id": f"{topic}:0:2"}, {"source": new[3]})
    correct({"source": new[0]})  # it has expired, and the store has another text for its place
    loop.take_in()
    assert loop.corrections() == {f"{topic}:0:0": ("first 0", "red"), f"{topic}:0:3": ("new 3", "red")}
    assert sorted(each["state"] for each in loop.unused()) == ["ambiguous"] * 3 + ["unjoined"] * 2


def learnt(loop):
    rows = json_lines(loop.command("examples", "export"))
    return {row["text"]: row["label"] for row in rows if row["origin"] == "correction"}


def test_documents_that_share_an_id_are_corrected_undone_and_erased_apart(loop):
    texts = ["first file's", "second file's", "third file's"]
    sent = loop.stream.produce({"value": document("1", text), "partition": 0} for text in texts)
    sources = [{"topic": each.topic, "partition": 0, "offset": each.offset} for each in sent]
    loop.send(
        *({"id": "1", "source": each, "label": "red"} for each in sources),
        headers=[("sortal.review", b"unsure")],
    )
    loop.send({"id": "1", "source": sources[1], "text": "second, edited", "label": "blue"})
    undo = [("sortal.review", b"undone"), ("sortal.undone", encode(sources[0]))]
    loop.stream.produce([{"key": b"1", "value": None, "headers": undo, "partition": 0}], "corrections")
    loop.take_in()
    assert learnt(loop) == {"second, edited": "blue", "third file's": "red"}

    record = f"{loop.stream.topic('corrections')}:0:2"
    refused = run("examples", "delete", "1", *loop.flags, status=1)
    assert refused.stdout == "0 deleted\n" and record in refused.stderr and "--all" in refused.stderr
    assert run("examples", "delete", record, *loop.flags).stdout == "1 deleted\n"
    assert learnt(loop) == {"second, edited": "blue"}
    assert run("examples", "delete", "1", "--all", *loop.flags).stdout == "3 deleted\n"


def test_a_person_can_confirm_results(loop, tmp_path):
    rows = [
        {"id": text, "text": text, "label": label, "scores": {"red": 0.9, "blue": 0.1}}
        for text, label in (("kept", "red"), ("changed", "blue"))
    ]
    (tmp_path / "checked.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert "add --confirm" in run("correct", tmp_path / "checked.jsonl", *loop.stream.flags).stderr
    loop.take_in()
    assert learnt(loop) == {"changed": "blue"}
    run("correct", tmp_path / "checked.jsonl", "--confirm", *loop.stream.flags)
    loop.take_in()
    assert learnt(loop) == {"changed": "blue", "kept": "red"}


def test_a_store_refuses_other_topics_until_it_is_told_that_they_moved(loop, servers, tmp_path):
    loop.take_in()
    with closing(Stream(servers.kafka.address, tmp_path, loop.models)) as stream:
        other = Loop(stream, loop.models)
        other.correct(["another team's"], "red")
        said = run("retrain", *other.flags, status=1).stderr
        assert loop.stream.topic("corrections") in said and "sortal examples follow" in said
        with pytest.raises(SortalError, match="takes its documents from"):
            loop.retrain(documents_topic=[stream.topic("documents")])
        assert learnt(loop) == {}
        run("examples", "follow", *other.flags)
        assert learnt(loop) == {"another team's": "red"} and other.retrain().attempts
        with pytest.raises(SortalError, match="takes its corrections from"):
            loop.take_in()
        # As it would be if it had been read on another cluster.
        Database(loop.store).run(
            lambda db: db.execute("""UPDATE facts SET value = replace(value, '"id":"', '"id":"x')""")
        )
        with pytest.raises(SortalError, match="another Kafka cluster"):
            other.retrain()


def test_no_single_correction_stops_retraining_and_each_unusable_one_is_listed(loop):
    loop.train(clean="email", promote=True)
    attached = (
        "Content-Type: multipart/mixed; boundary=b\n\n--b\n\nred1 red2\n--b\nContent-Type: image/png\n\n"
    )
    usable = {
        "attachment": attached + "AAAA\n" * 130_000,
        "charset": "Content-Type: text/plain; charset=undefined\nContent-Transfer-Encoding: base64\n\ncmVkMQ==",
        "subject": "Subject: =?utf-7?q?+2AA-?=\n\nred1",
        "number": f"<p>red1 &#{'1' * 5000};</p>",
        "no words": "\0",
    }
    unusable = {
        "blank": "<p> </p>",
        "unseen": "\u200b",
        "deep": "<div>" * 3000 + "</div>",
        "long": "a " * 300_000,
    }
    loop.send(*({"id": id, "text": text, "label": "red"} for id, text in (usable | unusable).items()))
    far = {"topic": loop.stream.topic("documents"), "partition": -(10**30), "offset": 10**30}
    loop.send(
        {"id": "label", "text": "red1", "label": "\u200b"}, {"id": 10**30, "source": far, "label": "red"}
    )
    assert loop.decisions() == ["passed"]
    assert loop.corrections().keys() == usable.keys()
    assert {each["id"] for each in loop.unused()} == {*unusable, "label", str(10**30)}
