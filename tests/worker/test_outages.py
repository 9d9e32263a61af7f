import signal
from contextlib import closing

import psutil
import pytest
import redis

from sortal.local.servers import local_servers
from sortal_services.settings import Settings
from support.commands import TEXTS, eventually
from support.stream import Stream, document

pytestmark = pytest.mark.slow


def test_redis_changes_nothing_but_speed(stream, redis_server, classifier):
    stream.create().start_worker(redis=redis_server.url)
    client, texts, seen = redis.Redis.from_url(redis_server.url), TEXTS[:30], 0
    expected = classifier.classify(texts)

    def results_are_unchanged():
        nonlocal seen
        stream.produce(document(str(n), text) for n, text in enumerate(texts))
        results = stream.results(seen + len(texts))[seen:]
        seen += len(texts)
        assert [result["label"] for result in results] == [each.label for each in expected]
        assert [r["confidence"] for r in results] == pytest.approx(
            [each.confidence for each in expected], abs=1e-3
        )
        return True

    def caching_resumes():
        client.flushall()
        eventually(lambda: results_are_unchanged() and client.dbsize() == len(texts))

    caching_resumes()
    redis_server.child.process.send_signal(signal.SIGSTOP)
    assert results_are_unchanged() and results_are_unchanged()
    redis_server.child.process.send_signal(signal.SIGCONT)
    caching_resumes()

    redis_server.stop()
    assert results_are_unchanged()
    redis_server.start()
    caching_resumes()

    keys = client.keys()
    values = client.mget(keys)
    client.mset({keys[0]: b"junk", keys[1]: values[1][:-3], keys[2]: values[3], keys[3]: b""})
    client.delete(keys[4])
    client.rpush(keys[4], "a list")
    eventually(lambda: results_are_unchanged() and client.mget(keys) == values)
    assert stream.read("dead-letters") == []


def test_a_broker_outage_is_waited_out(models, tmp_path):
    with (
        local_servers(Settings()) as servers,
        closing(Stream(servers.kafka.address, tmp_path, models)) as stream,
    ):
        stream.create(partitions=2).switch("stall").touch()
        worker = stream.start_worker()
        stream.produce(document(str(n), f"STALL {text}") for n, text in enumerate(TEXTS))
        eventually(stream.switch("stalled").exists)
        servers.kafka.child.stop()
        stream.switch("stall").unlink()
        eventually(lambda: "cannot reach Kafka" in worker.get("/readyz")[1])

        servers.kafka.start()
        eventually(lambda: worker.get("/readyz")[0] == 200 and stream.committed() == len(TEXTS), 120)
        assert {result["id"] for result in stream.results()} == set(map(str, range(len(TEXTS))))
        assert stream.read("dead-letters") == []


def test_a_killed_worker_takes_even_a_hung_compute_process_with_it(stream):
    worker = stream.create().start_worker()
    stream.produce([document("1", "HANG")])
    eventually(stream.switch("stalled").exists)
    children = psutil.Process(worker.child.process.pid).children(recursive=True)
    assert children
    worker.child.process.kill()
    eventually(lambda: not any(child.is_running() and child.status() != "zombie" for child in children), 10)
