import json
import signal
import time
from datetime import UTC, datetime

import pytest

from sortal import SortalError
from sortal_services.settings import load_settings
from support.commands import json_lines, run
from support.stream import numbered

OWN = ["--version", "v2", "--group"]


@pytest.fixture
def old_and_new(stream, quick_models):
    """Documents 100 to 299 are from the time that it returns."""
    stream.create(partitions=3).models = quick_models
    stream.make("again", 3)
    then = time.time() - 3600
    for start, count, at in ((0, 100, then - 60), (100, 200, then + 60)):
        stream.produce({"value": value, "timestamp_ms": int(1000 * at)} for value in numbered(count, start))
    return datetime.fromtimestamp(then, UTC).isoformat()


@pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])
@pytest.mark.slow
def test_workers_relabel_from_a_time_to_the_end_that_they_saw_and_exit(stream, old_and_new, delivery):
    flags = (
        *OWN,
        f"{stream.prefix}-again",
        "--start",
        old_and_new,
        "--exit",
        "--results-topic",
        stream.topic("again"),
    )
    theirs = {"delivery": delivery, "review_topic": stream.topic("results")}
    workers = [stream.start_worker(*flags, ready=False, **theirs) for _ in range(2)]
    for worker in workers:
        worker.await_event("model loaded")
    stream.produce(numbered(50, start=300))
    assert [worker.child.process.wait(60) for worker in workers] == [0, 0]
    results = json_lines(run("tail", "--exit", "--topic", stream.topic("again"), *stream.flags).stdout)
    assert sorted(int(each["id"]) for each in results) == list(range(100, 300))
    assert {each["model"] for each in results} == {"v2"}
    assert (stream.results(), stream.committed()) == ([], 0)

    assert stream.start_worker(*flags, ready=False, **theirs).child.process.wait(60) == 0
    assert len(stream.read("again")) == 250


@pytest.mark.slow
def test_it_refuses_whatever_may_be_the_live_workers(stream, old_and_new, tmp_path, monkeypatch):
    def refusal(*flags, **variables):
        env = {f"SORTAL_{name.upper()}": value for name, value in variables.items()}
        command = "worker", "--version", "v2", "--exit", "--models", stream.models, *stream.flags, *flags
        return run(*command, env=env, status=1).stderr

    again, live = stream.topic("again"), f"{stream.prefix}-live"
    assert "consumer group of its own" in refusal("--results-topic", again)
    assert "results topic of its own" in refusal("--group", "other")
    stream.start_worker(group=live, results_topic=again)
    stream.read("again", 1)
    assert "has live members" in refusal("--results-topic", stream.topic("other"), group=live)
    assert "has results of another group" in refusal("--group", "other", results_topic=again)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sortal.toml").write_text('group = "ours"\nreview_topic = "unsure"')
    assert "ours is the live workers'" in refusal("--results-topic", again)
    assert "unsure is the live workers'" in refusal("--group", "other", "--results-topic", "unsure")


def start_backlog(stream, version="v2", ready=False, **settings):
    flags = "--exit", "--group", f"{stream.prefix}-again", "--results-topic", stream.topic("again")
    return stream.start_worker(*flags, *["--version", version] * bool(version), ready=ready, **settings)


@pytest.mark.slow
def test_a_stopped_backlog_exits_with_an_error_and_continues_only_with_its_version(stream, quick_models):
    stream.create().models = quick_models
    stream.make("again")
    stream.produce(numbered(20))
    assert start_backlog(stream, delivery="exactly-once").child.process.wait(60) == 0
    stream.produce(numbered(20, start=20))
    for version in ("v1", None):
        worker = start_backlog(stream, version)
        assert worker.child.process.wait(60) == 1
        assert "error: this consumer group was begun with --version v2" in worker.log_path.read_text()

    stream.set_size_limit("again", 100)  # so that it cannot finish
    worker = start_backlog(stream, ready=True)
    assert worker.stop() == 128 + signal.SIGTERM
    stream.set_size_limit("again", 1_000_000)
    assert start_backlog(stream).child.process.wait(60) == 0
    results = [json.loads(record.value) for record in stream.read("again")]
    assert [(int(result["id"]), result["model"]) for result in results] == [(n, "v2") for n in range(40)]


@pytest.mark.slow
def test_replay_keeps_a_backlogs_dead_letters_apart_from_the_live_workers(stream, quick_models, monkeypatch):
    stream.create().models = quick_models
    for name in ("again", "retries"):
        stream.make(name)
    stream.produce([b'{"id": "t1", "body": "Where is my parcel?"}'])
    worker = stream.start_worker(group=f"{stream.prefix}-live")
    assert start_backlog(stream).child.process.wait(60) == 0
    stream.read("dead-letters", 2)
    assert worker.stop() == 0
    flags = "--results-topic", stream.topic("again"), "--group", f"{stream.prefix}-live"
    stopped_live_group = run(
        "worker", "--version", "v2", "--exit", "--models", stream.models, *stream.flags, *flags, status=1
    )
    assert "was begun with the champion" in stopped_live_group.stderr

    assert run("replay", *stream.flags).stdout == "1 wrong-shape: resent\n"
    replay_backlog = "replay", *stream.flags, "--group", f"{stream.prefix}-again"
    assert "is a backlog's" in run(*replay_backlog, status=1).stderr
    assert len(stream.read("documents")) == 2  # the original and one replay, which gives one live result

    monkeypatch.setenv("SORTAL_DOCUMENTS_TOPIC", ",".join(map(stream.topic, ("documents", "retries"))))
    assert run(*replay_backlog, "--to", stream.topic("retries")).stdout == "1 wrong-shape: resent\n"
    [resent] = stream.read("retries")
    assert "sortal.backlog" not in dict(resent.headers)


def test_tail_begins_at_a_time(stream, old_and_new):
    said = run(
        "tail", "--exit", "--start", old_and_new, "--topic", stream.topic("documents"), *stream.flags
    ).stdout
    assert sorted(int(each["id"]) for each in json_lines(said)) == list(range(100, 300))


def test_a_time_is_in_utc_unless_it_says_otherwise():
    assert load_settings(start="2027-01-31").start == datetime(2027, 1, 31, tzinfo=UTC)
    assert load_settings(start="2027-01-31T09:30+01:00").start == datetime(2027, 1, 31, 8, 30, tzinfo=UTC)
    for wrong in ("20270131", "yesterday"):
        with pytest.raises(SortalError, match="or a time such as"):
            load_settings(start=wrong)
