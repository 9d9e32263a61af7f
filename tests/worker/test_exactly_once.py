import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import Producer

from support.commands import TEXTS, eventually, run
from support.stream import document, error_header, numbered


@pytest.fixture
def start(stream, quick_models):
    return lambda **options: stream.start_worker("--delivery", "exactly-once", models=quick_models, **options)


def test_results_dead_letters_and_offsets_commit_together_in_order(stream, start):
    stream.create(partitions=3)
    sent = [{"key": b"%d" % (n % 7), "value": value} for n, value in enumerate(numbered(3000))]
    stream.produce([*sent, b"junk", {"key": b"gone", "value": None}])
    worker = start()
    records = stream.read("results", 3000)
    for key in {each.key for each in records}:
        assert [int(json.loads(each.value)["id"]) for each in records if each.key == key] == [
            *range(int(key), 3000, 7)
        ]
    assert [each.value for each in stream.read("dead-letters", 1)] == [b"junk"]
    eventually(lambda: stream.committed() == 3002)
    assert worker.stop() == 0 and not worker.events("not ready; retrying")


def test_what_an_earlier_owner_left_open_is_aborted_and_done_again(stream, start):
    stream.create().produce(numbered(10))
    own_id = f"{stream.prefix}:{stream.topic('documents')}:0"
    earlier = Producer({"bootstrap.servers": stream.brokers, "transactional.id": own_id})
    earlier.init_transactions(30)
    earlier.begin_transaction()
    earlier.produce(stream.topic("results"), b'{"id": "0"}')
    earlier.flush(30)
    start()
    assert stream.ids(10) == list(range(10))
    assert len(stream.read("results", isolation="read_uncommitted")) == 11
    with pytest.raises(Exception, match=r"(?i)fenced"):
        earlier.commit_transaction(30)


def test_a_worker_that_is_fenced_goes_on_from_the_commit(stream, start):
    stream.create().produce(numbered(5))
    worker = start()
    stream.results(5)
    own_id = f"{stream.prefix}:{stream.topic('documents')}:0"
    Producer({"bootstrap.servers": stream.brokers, "transactional.id": own_id}).init_transactions(30)
    stream.produce(numbered(5, start=5))
    assert stream.ids(10) == list(range(10))
    assert "fenced" in worker.events("not ready; retrying")[0]["cause"]
    eventually(lambda: worker.get("/readyz")[0] == 200)


def test_a_refused_write_is_aborted_and_its_neighbours_are_not_repeated(stream, start):
    stream.create(results=2000)
    stream.produce([*numbered(3), document("large", TEXTS[0], metadata="x" * 3000), *numbered(3, start=3)])
    start()
    assert stream.ids(6) == list(range(6))
    [dead] = stream.read("dead-letters", 1)
    assert error_header(dead, "exception.class.name") == "result-too-large"
    eventually(lambda: stream.committed() == 7)


def test_the_markers_of_a_transactional_producer_are_committed(stream, start):
    stream.create()
    start()
    producer = Producer({"bootstrap.servers": stream.brokers, "transactional.id": stream.prefix})
    producer.init_transactions(30)
    for value, end in zip(
        numbered(2), (producer.commit_transaction, producer.abort_transaction), strict=True
    ):
        producer.begin_transaction()
        producer.produce(stream.topic("documents"), value)
        producer.flush(30)
        end(30)
    eventually(lambda: stream.committed() == 4)
    assert stream.ids(1) == [0]


def test_topics_names_the_added_right_only_where_it_is_needed():
    assert "transactional-id" not in run("topics").stdout
    said = run("topics", "--delivery", "exactly-once", "--group", "g", "--msk").stdout
    assert "g:*" in said and "AlterTransactionalId" in said


@pytest.mark.slow
def test_kills_and_a_worker_that_wakes_too_late_repeat_nothing(stream, start):
    stream.create(partitions=4)
    sleeper, victim, count, chance = start(), start(), 0, random.Random(0)

    def produce_until_done():
        nonlocal count
        while not stream.switch("done").exists():
            stream.produce(numbered(2000, start=count))
            count += 2000

    with ThreadPoolExecutor() as pool:
        producing = pool.submit(produce_until_done)
        try:
            for _ in range(3):
                time.sleep(1 + chance.random())
                victim.kill()
                victim = start()
                time.sleep(1 + chance.random())
                with sleeper.paused():
                    eventually(lambda victim=victim: len(victim.events("ready")[-1]["partitions"]) == 4)
                    time.sleep(0.5)
        finally:
            stream.switch("done").touch()
        producing.result()
    eventually(lambda: stream.committed() == count)
    assert stream.ids(count) == list(range(count))
