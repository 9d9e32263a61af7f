"""Where a worker goes on when records expire, partitions are added, or its topic is made again."""

import json
import subprocess
import time

import pytest
from confluent_kafka import Consumer, TopicPartition

from support.commands import SORTAL, eventually
from support.stream import numbered

pytestmark = pytest.mark.slow


def losses(worker):
    """Expired records, and partitions that were started over."""
    figures = worker.metrics().items()
    names = "expired_records_total", "partition_resets_total"
    return tuple(sum(value for (name, *_), value in figures if name == wanted) for wanted in names)


def to_partition(partition, values):
    return ({"value": value, "partition": partition} for value in values)


def set_commit(stream, offset, metadata=None):
    consumer = Consumer({"bootstrap.servers": stream.brokers, "group.id": stream.prefix})
    place = TopicPartition(stream.topic("documents"), 0, offset, *filter(None, [metadata]))
    consumer.commit(offsets=[place], asynchronous=False)
    consumer.close()


@pytest.mark.parametrize("start", ["earliest", "latest"])
def test_records_that_expired_unread_are_reported_once_and_the_rest_are_read(stream, start):
    worker = stream.create().start_worker("--start", start)
    stream.produce(numbered(10))
    eventually(lambda: stream.committed() == 10)
    assert worker.stop() == 0
    stream.produce(numbered(100, 10))
    stream.expire("documents", 20)

    worker = stream.start_worker("--start", start)
    assert stream.ids(100) == [*range(10), *range(20, 110)]
    assert [event["count"] for event in worker.events("records lost")] == [10]
    assert losses(worker) == (10, 0)
    assert worker.stop() == 0
    assert losses(stream.start_worker("--start", start)) == (0, 0)


def test_records_that_expire_under_a_running_worker_are_counted_exactly(stream):
    worker = stream.create().start_worker("--start", "latest", session_timeout_seconds=30)
    stream.produce(numbered(10))
    stream.read("results", 10)
    with worker.paused():
        time.sleep(0.6)  # until its last fetch is answered
        stream.produce(numbered(100, 10))
        stream.expire("documents", 50)
    assert stream.ids(70) == [*range(10), *range(50, 110)]
    assert losses(worker) == (40, 0)


def test_a_new_group_reports_nothing_that_expired_before_it(stream):
    stream.create().produce(numbered(10))
    stream.expire("documents", 4)
    worker = stream.start_worker()
    assert (stream.ids(6), losses(worker)) == (list(range(4, 10)), (0, 0))


def test_an_added_partition_is_read_whole_and_soon_even_by_a_group_that_began_at_the_end(stream):
    stream.create().produce(numbered(5, 1000))
    workers = [stream.start_worker("--start", "latest", ready=False) for _ in range(2)]
    for worker in workers:
        worker.await_event("ready")
    stream.grow("documents", 3)
    stream.produce([*to_partition(1, numbered(20)), *to_partition(2, numbered(20, 20))])
    stream.read("results", 40, seconds=15)
    assert [worker.stop() for worker in workers] == [0, 0]

    stream.grow("documents", 4)
    stream.produce(to_partition(3, numbered(20, 40)))
    stream.expire("documents", 5, partition=3)
    worker = stream.start_worker("--start", "latest")
    assert stream.ids(55) == [*range(40), *range(45, 60)]
    assert losses(worker) == (5, 0)


@pytest.mark.parametrize("seconds", [0.6, 5], ids=["within its session", "past its session"])
def test_a_topic_made_again_under_a_paused_worker_is_read_from_its_start(stream, seconds):
    worker = stream.create().start_worker("--start", "latest")
    stream.produce(numbered(100))
    eventually(lambda: stream.committed() == 100)
    with worker.paused():
        time.sleep(seconds)
        stream.make_again("documents")
        stream.produce(numbered(300, 100))
    eventually(lambda: stream.committed() == 300)
    assert stream.ids(400) == list(range(400))
    assert "made again" in worker.events("records lost")[0]["cause"] and losses(worker) == (0, 1)
    assert len({json.dumps(result["source"]) for result in stream.results()}) == 400


def test_a_worker_is_not_ready_while_its_topics_are_gone_and_goes_on_when_they_are_back(stream):
    worker = stream.create(partitions=3).start_worker("--start", "latest")
    stream.produce(numbered(100))
    eventually(lambda: stream.committed() == 100)
    for name in ("documents", "results"):
        stream.delete(name)
    eventually(lambda: f"{stream.topic('documents')} and " in worker.get("/readyz")[1], 15)
    for name in ("documents", "results"):
        stream.make(name, partitions=2)
    stream.produce(numbered(300, 100))
    assert stream.ids(300) == list(range(100, 400))
    eventually(lambda: worker.get("/readyz")[0] == 200)


def test_a_group_whose_commits_went_with_its_topic_is_not_taken_for_new(stream):
    assert stream.create().start_worker("--start", "latest").stop() == 0
    stream.make_again("documents")
    stream.produce(numbered(30))
    stream.start_worker("--start", "latest")
    assert stream.ids(30) == list(range(30))


@pytest.mark.parametrize(
    ("offset", "metadata", "first"),
    [(4, None, 4), (4, "another-cluster/0123", 4), (4, "{cluster}/0123", 0), (50, None, 0)],
    ids=["set by hand", "mirrored", "of an earlier topic", "past the end"],
)
def test_a_commit_is_followed_unless_it_cannot_be_of_this_log(stream, offset, metadata, first):
    stream.create().produce(numbered(10))
    cluster = stream.as_admin(lambda admin: admin.describe_cluster())["cluster_id"]
    set_commit(stream, offset, metadata and metadata.format(cluster=cluster))
    worker = stream.start_worker("--start", "latest")
    assert stream.ids(10 - first) == list(range(first, 10))
    assert losses(worker) == (0, first == 0)


def test_tail_follows_into_new_partitions_and_a_topic_that_is_made_again(stream):
    def shows(values):
        return [tail.stdout.readline().rstrip() for _ in values] == values

    stream.create().produce(numbered(5), "results")
    with subprocess.Popen([*SORTAL, "tail", *stream.flags], stdout=subprocess.PIPE) as tail:
        try:
            assert shows(numbered(5))
            stream.grow("results", 2)
            stream.produce(to_partition(1, numbered(3, 5)), "results")
            assert shows(numbered(3, 5))
            stream.make_again("results")
            stream.produce(numbered(3, 8), "results")
            assert shows(numbered(3, 8))
        finally:
            tail.terminate()
