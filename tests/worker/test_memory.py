"""Whatever arrives within the limits, no process of a default worker passes 500 MB."""

import random
import re
import sys
from pathlib import Path

import psutil
import pytest

from support.commands import TEXTS, eventually, json_lines, run
from support.stream import document, error_header

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]


def peak_megabytes(worker):
    parent = psutil.Process(worker.child.process.pid)
    statuses = (Path(f"/proc/{each.pid}/status").read_text() for each in (parent, *parent.children()))
    return max(int(re.search(r"VmHWM:\s*(\d+)", each)[1]) for each in statuses) / 1000


def one_batch(megabytes):
    return {
        "compression_type": "zstd",
        "max_batch_size": megabytes << 20,
        "max_request_size": 1 << 30,
        "linger_ms": 500,
    }


@pytest.mark.parametrize(
    "batching", [{"compression_type": "zstd"}, one_batch(1000)], ids=["apart", "in one batch"]
)
def test_a_backlog_that_unpacks_to_gigabytes(stream, batching):
    stream.create(partitions=3).switch("stall").touch()
    heavy = document("heavy", f"STALL {TEXTS[0]}", unused="x" * 890_000)
    stream.produce([{"value": heavy, "partition": 0}] * 800 + [heavy] * 200, **batching)
    worker = stream.start_worker()
    eventually(stream.switch("stalled").exists)
    eventually(lambda: any(name == "consumer_lag" for name, *_ in worker.metrics()))  # seconds later
    stream.switch("stall").unlink()
    assert len(stream.results(1000)) == 1000
    assert peak_megabytes(worker) < 500


def test_a_backlog_in_many_partitions(stream):
    stream.create().switch("stall").touch()
    stream.grow("documents", 450)
    heavy = document("heavy", f"STALL {TEXTS[0]}", unused="x" * 990_000)
    for first in range(0, 450, 30):
        stream.produce({"value": heavy, "partition": partition} for partition in range(first, first + 30))
    worker = stream.start_worker()
    eventually(lambda: any(name == "consumer_lag" for name, *_ in worker.metrics()))
    stream.switch("stall").unlink()
    assert len(stream.results(450)) == 450
    assert peak_megabytes(worker) < 500
    stream.delete("documents")


def test_the_longest_texts_with_the_most_sentences_and_the_most_different_words(stream):
    choose = random.Random(0).randrange
    symbols = "".join(chr(choose(0x20000, 0x10FFFF)) for _ in range(500_000))
    ideographs = "。".join(chr(choose(0x4E00, 0x9FFF)) for _ in range(250_000))
    texts = ["a\n\n" * 160_000, "A!" * 250_000, "a," * 250_000, symbols, ideographs]
    stream.create(documents=8 << 20).produce(document(n, text) for n, text in enumerate(texts))
    worker = stream.start_worker()
    assert stream.ids(len(texts)) == list(range(len(texts)))
    assert peak_megabytes(worker) < 500


def test_the_largest_values_are_read_and_larger_records_become_stubs(stream):
    largest = document("largest", TEXTS[0], unused="😀" + "x" * 8_380_000).replace(
        rb"\ud83d\ude00", "😀".encode()
    )
    too_long = largest.replace(b'"text"', b'"other"').replace(b'"unused"', b'"text"')
    oversized = [
        {"key": b"k", "value": b"x" * (600 << 20)},
        {"value": b"{}", "headers": [("", None)] * 3_000_000},
    ]
    stream.create().produce(
        [*[largest, too_long] * 30, *oversized, document("last", TEXTS[0])], **one_batch(200)
    )
    worker = stream.start_worker()
    assert [result["id"] for result in stream.results(31)] == ["largest"] * 30 + ["last"]
    letters = stream.read("dead-letters", 32)
    assert {error_header(each, "exception.class.name") for each in letters} == {"too-large"}
    assert [(each.key, error_header(each, "offset")) for each in letters[30:]] == [(b"k", "60"), (None, "61")]
    assert peak_megabytes(worker) < 500
    assert (
        "the record has 629,145,"
        in json_lines(run("tail", "--dead-letters", "--exit", *stream.flags).stdout)[30]["message"]
    )
