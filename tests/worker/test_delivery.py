"""The rules of delivery, against real Kafka."""

import asyncio
import json
import sys
import time

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.partitioner import DefaultPartitioner

from support.commands import FAST_STORE, TEXTS, UNSEEN, eventually, json_lines, run, write_rows
from support.stream import document, error_header, numbered


def test_a_sent_file_comes_back_once_with_the_labels_that_classify_gives(stream, models, tmp_path):
    file = write_rows(tmp_path / "tickets.jsonl", UNSEEN)
    run("topics", "--create", *stream.flags)
    run("send", file, *stream.flags)
    worker = stream.start_worker(processes=2)
    assert worker.events("ready")[0]["backlog"] == len(UNSEEN)
    assert worker.get("/readyz")[0] == worker.get("/livez")[0] == 200
    run("tail", "--count", len(UNSEEN), *stream.flags)
    assert worker.stop() == 0

    streamed = sorted(
        json_lines(run("tail", "--exit", *stream.flags).stdout), key=lambda result: result["id"]
    )
    expected = json_lines(run("classify", file, "--models", models).stdout)
    assert [(r["id"], r["label"]) for r in streamed] == [(r["id"], r["label"]) for r in expected]
    assert [r["confidence"] for r in streamed] == pytest.approx([r["confidence"] for r in expected], abs=1e-3)
    assert stream.committed() == len(UNSEEN)


@pytest.mark.slow
def test_a_result_keeps_key_headers_metadata_and_each_keys_order(stream):
    stream.create(partitions=3)
    headers = [("traceparent", b"00-ab"), ("twice", b"1"), ("twice", None), ("sortal.label", b"stale")]
    value = (
        b'{"text": "Where is my parcel?", "metadata": {"big": 123456789012345678901234567890}, "other": 1}'
    )
    [sent] = stream.produce([{"key": b"first", "value": value, "headers": headers}])
    # Long and short by turns, so that batches finish out of order.
    texts = [TEXTS[0] * 200 if n % 40 == 0 else TEXTS[1] for n in range(1200)]
    stream.produce({"key": b"k%d" % (n % 7), "value": document(n, text)} for n, text in enumerate(texts))
    stream.start_worker(processes=2, batch_words=500)

    records = stream.read("results", 1201)
    [first] = [record for record in records if record.key == b"first"]
    result = json.loads(first.value)
    assert result["id"] == f"{sent.topic}:{sent.partition}:0"
    assert result["source"] == {
        "topic": sent.topic,
        "partition": sent.partition,
        "offset": 0,
        "timestamp": sent.timestamp,
    }
    assert result["metadata"] == {"big": 123456789012345678901234567890}
    assert (result["label"], result["model"], len(result["scores"])) == ("shipping", "v1", 5)
    assert list(first.headers) == [*headers[:3], ("sortal.label", b"shipping"), ("sortal.model", b"v1")]
    for key in range(7):
        mine = [record for record in records if record.key == b"k%d" % key]
        assert [json.loads(record.value)["id"] for record in mine] == [str(n) for n in range(key, 1200, 7)]
        assert {record.partition for record in mine} == {DefaultPartitioner()(b"k%d" % key, [0, 1, 2], [])}


@pytest.mark.parametrize("committed_before", [0, 10])
def test_nothing_is_committed_past_a_stalled_record(stream, committed_before):
    stream.create().switch("stall").touch()
    worker = stream.start_worker(processes=2, batch_words=100)
    stream.produce(numbered(committed_before))
    eventually(lambda: stream.committed() == committed_before)
    stream.produce([document("stalled", "STALL here"), *numbered(200, start=10)])
    eventually(stream.switch("stalled").exists)
    time.sleep(2.5)  # two rounds of commits
    assert stream.committed() == committed_before

    worker.kill()
    stream.switch("stall").unlink()
    stream.start_worker()
    eventually(lambda: stream.committed() == committed_before + 201)
    expected = {"stalled", *map(str, range(committed_before)), *map(str, range(10, 210))}
    assert {result["id"] for result in stream.results()} == expected


@pytest.mark.slow
def test_one_failing_document_is_blamed_and_a_failing_model_is_not(stream):
    stream.create().produce([document("bad-1", "POISON secret words"), *numbered(20)])
    worker = stream.start_worker()
    stream.read("results", 20)
    stream.produce([*numbered(10, 20), document("bad-2", "more POISON"), *numbered(10, 30)])
    assert [result["id"] for result in stream.results(40)] == list(map(str, range(40)))
    dead = stream.read("dead-letters", 2)
    assert [json.loads(record.value)["id"] for record in dead] == ["bad-1", "bad-2"]
    assert {error_header(record, "exception.class.name") for record in dead} == {"model-failed"}
    eventually(lambda: stream.committed() == 42)

    stream.switch("fail-all").touch()
    stream.produce(numbered(20, 40))
    eventually(lambda: worker.get("/readyz")[0] == 503)
    time.sleep(2.5)
    assert "fails on every document" in worker.get("/readyz")[1]
    assert (stream.committed(), len(stream.read("dead-letters")), len(stream.results())) == (42, 2, 40)

    stream.switch("fail-all").unlink()
    assert len(stream.results(60)) == 60
    eventually(lambda: worker.get("/readyz")[0] == 200)
    assert "secret" not in worker.log_path.read_text()


@pytest.mark.slow
def test_each_bad_value_is_one_dead_letter_with_its_cause(stream):
    bad = [
        (b"", "blank"),
        (b"  \n", "blank"),
        (document("x", " \t\u3000"), "blank"),
        (b'{"text": "caf\xe9"}', "not-utf-8"),
        (b'{"text": "ok", "metadata": "\xff"}', "not-utf-8"),
        (b"plain words", "not-json"),
        (b'{"text": "cut sho', "not-json"),
        (b"null", "wrong-shape"),
        (b'["text"]', "wrong-shape"),
        (b'{"body": "hello"}', "wrong-shape"),
        (b'{"text": 5}', "wrong-shape"),
        (b'{"text": "hi", "id": {}}', "wrong-shape"),
        (b'{"text": "hi", "metadata": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", "too-deep"),
        (document("x", "word " * 120_000), "too-large"),
    ]
    good = numbered(len(bad))
    mixed = [value for (wrong, _), right in zip(bad, good, strict=True) for value in (wrong, right)]
    stream.create().produce(
        {"key": b"k", "value": value, "headers": [("a", b"b")]} for value in [*mixed, None]
    )
    worker = stream.start_worker()
    eventually(lambda: stream.committed() == len(mixed) + 1)

    assert [result["id"] for result in stream.results()] == list(map(str, range(len(bad))))
    dead = stream.read("dead-letters")
    assert [(record.value, error_header(record, "exception.class.name")) for record in dead] == bad
    assert [error_header(record, "offset") for record in dead] == list(map(str, range(0, len(mixed), 2)))
    assert {(r.key, r.headers[0], error_header(r, "topic")) for r in dead} == {
        (b"k", ("a", b"b"), stream.topic("documents"))
    }
    shown = json_lines(run("tail", "--dead-letters", "--exit", *stream.flags).stdout)
    assert [line["cause"] for line in shown] == [cause for _, cause in bad]
    worker.stop()
    assert worker.events("stopped")[0]["tombstones"] == 1


def test_what_is_too_large_to_write_does_not_stall_its_partition(stream):
    stream.create(results=2000)
    just_fits = b"x" * (1024 * 1024 - 100)
    stream.produce([just_fits, document("heavy", "hello", metadata="m" * 3000), *numbered(50)])
    stream.start_worker()
    eventually(lambda: stream.committed() == 52)
    assert [result["id"] for result in stream.results()] == list(map(str, range(50)))
    dead = {error_header(record, "exception.class.name"): record for record in stream.read("dead-letters")}
    assert dead.keys() == {"not-json", "result-too-large"}
    assert dict(dead["not-json"].headers)["sortal.stub"] == b"true"
    assert json.loads(dead["not-json"].value)["source"]["offset"] == 0


def test_a_topic_that_takes_no_result_blames_no_document(stream):
    stream.create(results=100).produce(numbered(5))
    worker = stream.start_worker()
    eventually(lambda: "max.message.bytes" in worker.get("/readyz")[1])
    time.sleep(2)
    assert (stream.committed(), stream.read("dead-letters")) == (0, [])
    stream.set_size_limit("results", 100_000)
    assert [result["id"] for result in stream.results(5)] == list(map(str, range(5)))


@pytest.mark.slow
def test_a_backlog_fills_batches_and_a_lone_record_waits_only_the_limit(stream):
    backlog = numbered(10_000)
    stream.create(partitions=3).produce(backlog)
    worker = stream.start_worker(models=FAST_STORE, batch_wait_ms=500, batch_words=8000)
    stream.read("results", 10_000)
    [sent] = stream.produce([document("lone", TEXTS[0])])
    [lone] = [record for record in stream.read("results", 10_001) if b'"lone"' in record.value]
    assert lone.timestamp - sent.timestamp < 500 + 1000
    worker.stop()
    words = sum(len(json.loads(value)["text"]) / 6 + 1 for value in backlog)
    assert words / 10_000 <= worker.events("stopped")[0]["batches"] <= words / 8000 + 2


def test_a_document_with_no_known_word_keeps_its_place(stream, classifier):
    texts = ["zzxqj vvkw", TEXTS[0], "☃ ☃", TEXTS[1], "ꙮꙮ 你好"]
    stream.create().produce(document(str(n), text) for n, text in enumerate(texts))
    stream.start_worker()
    results = stream.results(5)
    assert [(r["id"], r["label"]) for r in results] == [
        (str(n), classifier.classify([text])[0].label) for n, text in enumerate(texts)
    ]
    assert all(result["needs_review"] for result in results[::2])


def test_aborted_transactions_give_nothing_and_leave_no_lag(stream):
    async def produce():
        async with AIOKafkaProducer(
            bootstrap_servers=stream.brokers, transactional_id=stream.prefix
        ) as producer:
            for n, value in enumerate(numbered(40)):
                await producer.begin_transaction()
                await producer.send_and_wait(stream.topic("documents"), value)
                await (producer.commit_transaction() if n % 2 else producer.abort_transaction())

    stream.create()
    asyncio.run(produce())
    stream.start_worker()
    eventually(lambda: stream.committed() == 80)
    assert [result["id"] for result in stream.results()] == list(map(str, range(1, 40, 2)))


@pytest.mark.slow
def test_workers_that_join_and_leave_under_load_repeat_nothing(stream):
    stream.create(partitions=4).produce(
        {"key": b"%d" % n, "value": v} for n, v in enumerate(numbered(60_000))
    )
    first, second = stream.start_worker(models=FAST_STORE), stream.start_worker(models=FAST_STORE)
    assert first.stop() == 0
    assert 0 < first.events("stopped")[0]["results"] < 60_000
    eventually(lambda: stream.committed() == 60_000)
    assert second.stop() == 0
    assert sorted(int(result["id"]) for result in stream.results()) == list(range(60_000))


@pytest.mark.slow
def test_a_group_that_starts_at_the_end_skips_only_what_was_there(stream):
    stream.create().produce(numbered(5))
    stream.start_worker("--start", "latest", "--format", "text").kill()
    stream.produce([b"Where is my parcel?"])
    stream.start_worker("--start", "latest", "--format", "text")
    assert [(r["source"]["offset"], r["label"]) for r in stream.results(1)] == [(5, "shipping")]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"SORTAL_PREFIX": "absent"}, "absent.documents"),
        ({"SORTAL_RESULTS_TOPIC": "sortal.documents"}, "feed outputs back"),
        ({"SORTAL_MODELS": "nowhere"}, "no model in nowhere"),
        ({"SORTAL_START": "middle"}, "'start'"),
    ],
)
def test_a_worker_that_cannot_start_says_why_in_one_line(servers, models, settings, said):
    environment = {"SORTAL_BROKERS": servers.kafka.address, "SORTAL_MODELS": str(models)} | settings
    [line] = run("worker", env=environment, status=1).stderr.splitlines()
    assert said in line


@pytest.mark.slow
def test_sigterm_at_any_moment_of_a_rebalance_exits_cleanly(stream):
    stream.create(partitions=4).produce(numbered(2000))
    older = stream.start_worker()
    for delay in (0, 0.3, 0.6, 0.9, 1.2):
        newer = stream.start_worker(ready=False)
        newer.await_event("model loaded")
        time.sleep(1 + delay)  # it joins after a second, and the other hears of that within one more
        assert older.stop() == 0
        eventually(
            lambda worker=newer: any(len(event["partitions"]) == 4 for event in worker.events("ready"))
        )
        older = newer
    assert len(stream.results(2000)) == 2000


@pytest.mark.slow
def test_an_unforeseen_error_ends_the_worker_with_nothing_committed(stream):
    broken = "import sortal_worker.delivery as delivery; del delivery._label_headers; import sortal.__main__"
    worker = stream.create().start_worker(program=[sys.executable, "-c", broken])
    stream.produce(numbered(5))
    assert worker.child.process.wait(40) == 1
    assert (stream.committed(), stream.read("dead-letters")) == (0, [])
