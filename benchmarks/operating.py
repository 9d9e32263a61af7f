"""What exactly once, a shadow and traces cost a worker; `sortal serve` beside it; and `backfill` beside `classify`."""

import asyncio
import json
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import product
from pathlib import Path
from statistics import median

from bench_stream import Stream, cpu_seconds, cpu_seconds_of, largest_megabytes
from common import arguments, numbered, report, rows_of, sortal, trained, written
from sortal.local.servers import local_servers
from sortal_services.settings import Settings
from timing import Started, capacity, latencies, start

_BACKLOGS = {"fast": 20_000, "linear": 200_000}
_ROUNDS = 3


def by_cpu(stream: Stream, worker: Started, own_rows: list[dict], count: int) -> tuple[float, float]:
    """Documents a second, and a CPU second."""
    spent = cpu_seconds(worker.child)
    return capacity(stream, own_rows, count), count / (cpu_seconds(worker.child) - spent)


def delivery() -> None:
    for recipe, partitions in (("fast", 12), ("linear", 12), ("fast", 200)):
        for guarantee in ("at-least-once", "exactly-once"):
            with ExitStack() as stack:
                stream, count = Stream(servers, partitions), _BACKLOGS[recipe]
                worker = start(stream, stack, trained(options, "r8", recipe), "--delivery", guarantee)
                capacity(stream, rows, count // 2)
                figures = dict(
                    zip(
                        ("Documents a second", "A CPU second"),
                        by_cpu(stream, worker, rows, count),
                        strict=True,
                    )
                )
                figures |= latencies(stream, rows, 200)
                figures |= {
                    "In the group after, s": worker.seconds_to_join,
                    "Largest process, MB": largest_megabytes(worker.child),
                }
                report(
                    "delivery", f"`{recipe}`, {partitions} partitions, {guarantee.replace('-', ' ')}", figures
                )


def shadow() -> None:
    """By turns, since a p99 drifts."""
    models = shutil.copytree(trained(options, "r8"), scratch / "shadowed")
    shutil.copytree(models / "versions" / "v1", models / "versions" / "v2")
    found = {"No shadow": [], "A shadow on a tenth": []}
    with ExitStack() as stack:
        start(stream := Stream(servers), stack, models)
        latencies(stream, rows, 900)
        for _, (name, flag) in product(range(_ROUNDS), zip(found, ("--off", "v2"), strict=True)):
            sortal("models", "shadow", flag, "--models", models)
            time.sleep(2)
            found[name].append(latencies(stream, rows, 200))
    for name, own in found.items():
        report(
            "latency",
            f"{name}, by turns",
            {heading: median(each[heading] for each in own) for heading in own[0]},
        )


@contextmanager
def collector() -> Iterator[str]:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response_only(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def traces() -> None:
    """The worker's own process does all of the tracing, and its share of the CPU time drifts less than the whole."""
    sampling = {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.01"}
    for recipe, count in _BACKLOGS.items():
        with collector() as url, ExitStack() as stack:
            on = sampling | {
                "OTEL_EXPORTER_OTLP_ENDPOINT": url,
                "NO_PROXY": "127.0.0.1",
                "OTEL_BSP_SCHEDULE_DELAY": "500",
            }
            shares = []
            for variables in ({}, on):
                worker = start(
                    stream := Stream(servers), stack, trained(options, "r8", recipe), core=1, **variables
                )
                capacity(stream, rows, count // 10)
                whole, own = cpu_seconds(worker.child), cpu_seconds_of(worker.child.process.pid)
                capacity(stream, rows, count)
                whole, own = cpu_seconds(worker.child) - whole, cpu_seconds_of(worker.child.process.pid) - own
                shares.append(whole / (whole - own))
        report(
            "traces", f"`{recipe}`", {"More CPU time at 1% sampling, %": 100 * (shares[1] / shares[0] - 1)}
        )


async def call(address: str, bodies: Iterator[bytes], waits: list[float]) -> None:
    """A bare caller, since any library's would cost more than the server."""
    reader, writer = await asyncio.open_connection(*address.split(":"))
    for body in bodies:
        started = time.perf_counter()
        writer.write(
            b"POST /classify HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
        )
        head = await reader.readuntil(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200")
        await reader.readexactly(int(head.partition(b"Content-Length: ")[2].split()[0]))
        waits.append(time.perf_counter() - started)
    writer.close()


def http() -> None:
    models, short = trained(options, "mr"), rows_of(options.data / "mr" / "test.jsonl.gz")

    async def callers(count: int, documents: int, first: int) -> list[float]:
        values = [
            json.dumps({"id": row["id"], "text": row["text"]}).encode()
            for row in numbered(short, documents, first)
        ]
        bodies, waits = iter(values), []
        await asyncio.gather(*(call(server.address, bodies, waits) for _ in range(count)))
        return waits

    os.sched_setaffinity(0, {0})
    with ExitStack() as stack:
        worker = start(stream := Stream(servers), stack, models, core=1)
        capacity(stream, short, 5000)
        report(
            "http", "The Kafka worker", {"Documents a CPU second": by_cpu(stream, worker, short, 40_000)[1]}
        )
        server = start(stream, stack, models, core=1, command="serve")
        asyncio.run(callers(64, 5000, 10**8))
        for count, documents in ((1, 2000), (64, 40_000)):
            spent = cpu_seconds(server.child)
            waits = asyncio.run(callers(count, documents, (1 + count) * 10**8))
            speed = documents / (cpu_seconds(server.child) - spent)
            report(
                "http",
                f"{count} at a time",
                {"Documents a CPU second": speed, "Median, ms": 1000 * median(waits)},
            )
    os.sched_setaffinity(0, cores)


def backfill() -> None:
    for recipe, count, ways in (
        ("fast", 200_000, ("classify", "backfill", "backfill --ray local")),
        ("linear", 100_000, ("backfill",)),
        ("linear", 1_000_000, ("classify", "backfill")),
    ):
        file = written(numbered(rows, count), scratch / "rows.jsonl")
        for way in ways:
            command, *flags = way.split()
            out = [tempfile.mkdtemp(dir=scratch)] * (command == "backfill")
            run = sortal(
                command, file, *out, *flags, "--models", trained(options, "r8", recipe), keep_output=False
            )
            figures = {
                "Documents a second": count / run.seconds,
                "Peak memory, MB": None if flags else run.megabytes,
            }
            report("backfill", f"`{way}`, `{recipe}`, {count:,} documents", figures)


PARTS = {each.__name__: each for each in (backfill, delivery, shadow, traces, http)}
parser = arguments(__doc__)
parser.add_argument("parts", nargs="*", default=list(PARTS))
options, cores = parser.parse_args(), os.sched_getaffinity(0)
rows = rows_of(options.data / "r8" / "test.jsonl.gz")
with tempfile.TemporaryDirectory() as folder, local_servers(Settings()) as servers:
    scratch = Path(folder)
    for name in options.parts:
        PARTS[name]()
