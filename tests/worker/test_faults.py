"""The faults that need a worker to be killed, starved or held up. `benchmarks/soak.py` has them at full size."""

import asyncio
import os
import random
import shutil
import time

import psutil
import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy

from sortal import Classifier
from support.commands import FAST_STORE, SORTAL, TEXTS, eventually
from support.stream import document, error_header

pytestmark = pytest.mark.slow


def test_kills_at_random_moments_lose_nothing(stream):
    labels, count = [result.label for result in Classifier.load(FAST_STORE).classify(TEXTS)], 60_000
    stream.create(partitions=3).models = FAST_STORE
    stream.produce({"key": b"%d" % n, "value": document(n, TEXTS[n % len(TEXTS)])} for n in range(count))
    for seed in range(3):
        worker = stream.start_worker(session_timeout_seconds=1.5)
        time.sleep(random.Random(seed).uniform(0.1, 1.2))
        worker.kill()
    assert stream.committed() < count
    stream.start_worker()
    eventually(lambda: stream.committed() == count, seconds=180)
    found = {
        (int(record.key), dict(record.headers)["sortal.label"].decode()) for record in stream.read("results")
    }
    assert found == {(n, labels[n % len(TEXTS)]) for n in range(count)}


def test_a_compacted_topic_has_gaps_and_leaves_no_lag(stream):
    stream.create()
    compact = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
    stream.configure("documents", compact)
    sent = 0

    def compacted():
        nonlocal sent
        stream.produce({"key": b"%d" % (n % 7), "value": document(sent + n, TEXTS[n])} for n in range(20))
        sent += 20
        return len(stream.read("documents")) < sent

    eventually(compacted)
    stream.start_worker()
    eventually(lambda: stream.committed() == sent)
    assert {str(record.offset) for record in stream.read("documents")} <= {
        each["id"] for each in stream.results()
    }


def test_an_idle_spare_takes_over(stream):
    workers = [stream.create().start_worker(), stream.start_worker()]
    time.sleep(5)  # past the session's time-out; the poll interval has no end
    [owner] = (each for each in workers if each.events("ready")[-1]["partitions"])
    owner.kill()
    stream.produce([document("1", TEXTS[0])])
    assert [result["id"] for result in stream.results(1)] == ["1"]


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_header_name_that_is_not_utf_8_does_not_stall_its_partition(stream, compression):
    class Name(str):
        def encode(self, *_):
            return b"caf\xe9"

    async def produce():
        async with AIOKafkaProducer(bootstrap_servers=stream.brokers) as producer:
            batch = producer.create_batch()
            # The compiled builder would encode the name itself.
            batch._builder = _DefaultRecordBatchBuilderPy(2, int(bool(compression)), 0, -1, -1, 0, 1 << 20)
            for n, headers in enumerate([[], [(Name("cafe"), b"1")], []]):
                batch.append(key=None, value=document(n, TEXTS[0]), timestamp=None, headers=headers)
            await (await producer.send_batch(batch, stream.topic("documents"), partition=0))

    stream.create().produce([document("first", TEXTS[0])])
    asyncio.run(produce())
    stream.start_worker()
    assert [result["id"] for result in stream.results(4)] == ["first", "0", "1", "2"]
    assert ("caf\ufffd", b"1") in stream.read("results")[2].headers


def test_slow_hung_and_killed_processes_disturb_neither_probes_nor_the_group(stream):
    stream.create().switch("stall").touch()
    worker = stream.start_worker()
    stream.produce([document("slow", "STALL")])
    eventually(stream.switch("stalled").exists)
    for _ in range(10):  # longer than the session's time-out
        started = time.monotonic()
        assert [worker.get(path)[0] for path in ("/livez", "/readyz", "/metrics")] == [200] * 3
        assert time.monotonic() - started < 1
        time.sleep(0.5)
    [compute] = (
        each for each in psutil.Process(worker.child.process.pid).children() if "-m" in each.cmdline()
    )
    compute.kill()
    stream.switch("stall").unlink()
    stream.produce([document("deadly", "CRASH"), document("after", TEXTS[0])])
    assert [result["id"] for result in stream.results(2)] == ["slow", "after"]
    assert [error_header(each, "offset") for each in stream.read("dead-letters", 1)] == ["1"]
    assert len(worker.events("ready")) == 1


@pytest.mark.skipif(not shutil.which("taskset"), reason="needs Linux")
def test_it_serves_with_no_internet_and_keeps_to_the_cores_that_it_is_given(stream, tmp_path):
    stream.switch("offline").touch()
    one_core = ["env", f"HOME={tmp_path}", "taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    worker = stream.create().start_worker(program=[*one_core, *SORTAL], processes="")
    stream.produce([document("1", TEXTS[0])])
    assert len(stream.results(1)) == worker.events("model loaded")[0]["processes"] == 1
    assert not stream.switch("went-online").exists()
