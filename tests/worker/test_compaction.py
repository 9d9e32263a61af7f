import json
import subprocess
import sys
import uuid

import pytest
from confluent_kafka import Producer

from support.commands import TEXTS, eventually, json_lines, run
from support.stream import document, numbered

pytestmark = pytest.mark.slow
# In a process of its own, where sortal has not mended aiokafka.
READ_COMMITTED = """
import aiokafka, asyncio, sys
async def read():
    options = {"isolation_level": "read_committed", "auto_offset_reset": "earliest", "fetch_max_wait_ms": 20}
    async with aiokafka.AIOKafkaConsumer(sys.argv[2], bootstrap_servers=sys.argv[1], **options) as consumer:
        await consumer.getmany(timeout_ms=1000)
asyncio.run(read())
"""


def test_a_control_batch_that_compaction_has_emptied_is_read_past(stream):
    def abort_one():
        """As when a producer dies and its successor starts. Kafka then keeps the batch of the marker for good."""
        first, successor = (
            Producer({"bootstrap.servers": stream.brokers, "transactional.id": stream.prefix}) for _ in "12"
        )
        first.init_transactions()
        first.begin_transaction()
        first.produce(stream.topic("documents"), document("aborted", "x"), b"key")
        first.flush()
        successor.init_transactions()

    def aiokafka_is_stuck():
        stream.produce([{"key": uuid.uuid4().bytes, "value": document(len(sent), TEXTS[0])}])
        sent.append(len(sent))
        plain = [sys.executable, "-c", READ_COMMITTED, stream.brokers, stream.topic("documents")]
        return "did not contain any records" in subprocess.run(plain, capture_output=True, text=True).stderr

    eager = {"segment.ms": "1", "min.cleanable.dirty.ratio": "0", "delete.retention.ms": "0"}
    stream.create().configure("documents", {"cleanup.policy": "compact", **eager})
    abort_one()
    sent = []
    eventually(aiokafka_is_stuck)
    stream.start_worker()
    assert stream.ids(len(sent)) == sent
    tailed = run("tail", "--exit", "--topic", stream.topic("documents"), *stream.flags).stdout
    assert [each["id"] for each in json_lines(tailed)] == sent


def test_compacted_topics_take_what_has_no_key(stream):
    stream.create(partitions=2)
    for name in ("results", "dead-letters", "corrections"):
        stream.configure(name, {"cleanup.policy": "compact"})
    values = [*numbered(3), {"key": b"own", "value": document("3", TEXTS[0])}, b"junk", *numbered(2, 4)]
    sent = stream.produce(values)
    worker = stream.start_worker()
    keys = {json.loads(each.value)["id"]: each.key for each in stream.read("results", 6)}
    assert keys == {"0": b"0", "1": b"1", "2": b"2", "3": b"own", "4": b"4", "5": b"5"}
    [letter] = stream.read("dead-letters", 1)
    assert letter.key.decode() == f"{sent[4].topic}:{sent[4].partition}:{sent[4].offset}"
    assert worker.stop() == 0 and not worker.events("not ready; retrying")

    run("replay", *stream.flags)
    assert [each.key for each in stream.read("documents") if each.value == b"junk"] == [None, None]
    run("correct", "-", *stream.flags, input="text,label\nfirst,red\nsecond,red\n")
    assert len({each.key for each in stream.read("corrections", 2)}) == 2
