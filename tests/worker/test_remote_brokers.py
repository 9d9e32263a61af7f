"""A broker behind a network that fails, with a hosted service's habits."""

import json
import subprocess
import sys
import time
from contextlib import closing

import pytest

from support.commands import SORTAL, TEXTS, eventually
from support.dashboard import Dashboard
from support.outages import OUTAGES, RemoteKafka
from support.stream import Stream, document, error_header, numbered

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    server = RemoteKafka(tmp_path_factory.mktemp("kafka"))
    server.start()
    yield server
    server.link.close()
    server.stop()


@pytest.fixture
def stream(kafka, models, tmp_path):
    with closing(Stream(kafka.address, tmp_path, models)) as opened:
        opened.flags[1] = kafka.link.address
        yield opened
    kafka.link.mend()


@pytest.mark.parametrize("outage", OUTAGES)
def test_the_worker_the_dashboard_and_tail_outlast_an_outage(kafka, stream, models, outage):
    stream.create(partitions=2).produce(numbered(20))
    worker = stream.start_worker()
    with (
        closing(Dashboard([*stream.flags, "--models", models])) as dashboard,
        subprocess.Popen([*SORTAL, "tail", "--count=40", *stream.flags], stdout=subprocess.PIPE) as tail,
    ):
        try:
            eventually(lambda: dashboard.get("live")["total"] == stream.committed() == 20)
            tailed = [tail.stdout.readline() for _ in range(20)]
            kafka.link.cut(outage)
            stream.produce(numbered(20, 20))
            eventually(lambda: "cannot reach Kafka" in worker.get("/readyz")[1], 20)
            eventually(lambda: dashboard.get("live")["troubles"], 20)
            time.sleep(35)  # past every request's time-out
            assert dashboard.get("live")["troubles"] and worker.get("/readyz")[0] == 503

            kafka.link.mend()
            assert stream.ids(40) == list(range(40))
            eventually(lambda: (live := dashboard.get("live"))["total"] == 40 and not live["troubles"])
            eventually(lambda: dashboard.get("live")["lag"] == 0 and worker.get("/readyz")[0] == 200)
            tailed += tail.communicate(timeout=60)[0].splitlines()
            assert sorted(int(json.loads(line)["id"]) for line in tailed) == list(range(40))
        finally:
            tail.kill()
    assert stream.read("dead-letters") == [] and worker.stop() == 0


def test_no_request_is_larger_than_event_hubs_takes(stream):
    stream.create(partitions=8)
    values = [{"key": b"%d" % n, "value": document(n, TEXTS[0], metadata="m" * 200_000)} for n in range(40)]
    for value in values:
        stream.produce([value])
    # With its error headers it fits the topic, and not a request.
    stream.produce([{"value": b"x" * 1_046_300, "partition": 0}])
    stream.start_worker(batch_words=2_000_000, batch_wait_ms=1000)
    assert stream.ids(40) == list(range(40))
    [letter] = stream.read("dead-letters", 1)
    assert error_header(letter, "exception.class.name") == "not-json" and json.loads(letter.value)["stub"]


def test_a_deleted_topic_is_left_for_its_operator_to_make_again(stream, models):
    worker = stream.create().start_worker()
    stream.produce(numbered(5))
    with closing(Dashboard([*stream.flags, "--models", models])) as dashboard:
        eventually(lambda: dashboard.get("live")["total"] == 5)
        for name in ("documents", "results"):
            stream.delete(name)
        eventually(lambda: "does not exist" in worker.get("/readyz")[1])
        eventually(lambda: "does not exist" in str(dashboard.get("live")["troubles"]))
        for name in ("documents", "results"):
            stream.make(name, partitions=2)
        stream.produce(numbered(30, 5))
        eventually(lambda: (live := dashboard.get("live"))["total"] == 35 and not live["troubles"])
        stream.grow("results", 3)
        stream.produce([{"value": stream.read("results")[0].value, "partition": 2}], "results")
        eventually(lambda: dashboard.get("live")["total"] == 36, 10)


@pytest.mark.parametrize(
    "breakage",
    [
        "from aiokafka.consumer.fetcher import Fetcher; Fetcher._proc_fetch_request = fail",
        "from aiokafka.consumer.group_coordinator import GroupCoordinator as G; G._maybe_do_autocommit = fail",
        "from sortal_worker.guarantees import AtLeastOnce; AtLeastOnce.write = leak_a_cancellation",
    ],
    ids=["fetching", "the group", "writing"],
)
def test_a_worker_exits_if_one_of_its_tasks_dies(stream, breakage):
    program = f"""
import asyncio
async def fail(*_): raise ZeroDivisionError
async def leak_a_cancellation(*_): raise asyncio.CancelledError
{breakage}
import sortal.__main__"""
    stream.create().produce(numbered(5))
    worker = stream.start_worker(program=[sys.executable, "-c", program], ready=False)
    assert worker.child.process.wait(40) == 1
    assert (stream.committed(), stream.read("dead-letters")) == (0, [])
