"""Times a running worker."""

import json
import time
from contextlib import ExitStack
from itertools import count as counting
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
from confluent_kafka import Consumer, Producer, TopicPartition

from bench_stream import Stream
from common import numbered
from sortal.local.server import free_port
from sortal_services.processes import Child

_SECONDS = 15
_sent = counting(0, 1_000_000)


def latencies(stream: Stream, rows: list[dict], rate: float, halfway=lambda: None) -> dict:
    """Counted from when each document was due, so that a sender which falls behind hides nothing."""
    brokers = {"bootstrap.servers": stream.servers.kafka.address}
    producer = Producer({**brokers, "linger.ms": 0 if rate < 1000 else 5})
    consumer = Consumer({**brokers, "group.id": "latency", "fetch.wait.max.ms": 10})
    places = [TopicPartition(f"{stream.prefix}.results", partition) for partition in range(stream.partitions)]
    for place in places:
        place.offset = consumer.get_watermark_offsets(place, 30)[1]
    consumer.assign(places)
    producer.list_topics(f"{stream.prefix}.documents")
    consumer.poll(1)
    values = [json.dumps(row) for row in numbered(rows, round(rate * _SECONDS), next(_sent))]
    started, sent, waits = time.perf_counter(), 0, []
    while len(waits) < len(values):
        while sent < min(len(values), (time.perf_counter() - started) * rate):
            producer.produce(f"{stream.prefix}.documents", values[sent], str(sent))
            if (sent := sent + 1) == len(values) // 2:
                halfway()
        records = consumer.consume(500, 0.001 if rate < 1000 else 0.004)
        waits += [time.perf_counter() - started - int(record.key()) / rate for record in records]
    consumer.close()
    producer.flush()
    return dict(
        zip(("Median, ms", "p99, ms"), (np.quantile(waits, [0.5, 0.99]) * 1000).tolist(), strict=True)
    )


def capacity(stream: Stream, rows: list[dict], count: int = 20_000) -> float:
    """Documents a second, between the first and the last result of a backlog."""
    before = len(stream.results())
    stream.produce(numbered(rows, count, next(_sent)))
    times = sorted(result["at"] for result in stream.results(before + count))[before:]
    return count / (times[-1] - times[0]) * 1000


class Started(NamedTuple):
    child: Child
    address: str
    seconds_to_load: float  # until it answered a probe
    seconds_to_join: float


def start(stream: Stream, stack: ExitStack, models: Path, *flags: object, **options) -> Started:
    """Returns when the worker has joined its group."""
    address, started, loaded = f"127.0.0.1:{free_port()}", time.perf_counter(), None
    worker = stream.start_worker(
        "--models", models, "--redis", stream.servers.redis.url, "--http", address, *flags, **options
    )
    stack.callback(worker.stop, 30)
    with httpx.Client(base_url=f"http://{address}", trust_env=False) as client:
        while True:
            try:
                ready = client.get("/readyz").is_success
                loaded = loaded or time.perf_counter() - started
                if ready:
                    return Started(worker, address, loaded, time.perf_counter() - started)
            except httpx.TransportError:
                pass
            time.sleep(0.02)
