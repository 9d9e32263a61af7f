"""A worker with default settings on R8: its start, its capacity, and the time from produce to result at fixed rates."""

import signal
from contextlib import ExitStack

from bench_stream import Stream, largest_megabytes
from common import arguments, report, rows_of, trained
from contenders import CORE, leave_their_core
from sortal.local.servers import local_servers
from sortal_services.settings import Settings
from timing import capacity, latencies, start

options = arguments(__doc__).parse_args()
models, rows = trained(options, "r8"), rows_of(options.data / "r8" / "test.jsonl.gz")
with local_servers(Settings()) as servers:
    with ExitStack() as stack:
        worker, _, seconds, _ = start(stream := Stream(servers), stack, models)
        capacity(stream, rows)  # Java compiles the broker's code as it runs
        most = capacity(stream, rows)
        report(
            "capacity",
            "One worker with its defaults",
            {
                "Documents a second": most,
                "Ready after, s": seconds,
                "Largest process, MB": largest_megabytes(worker),
            },
        )
        report(
            "capacity",
            "The same, on four times the backlog",
            {"Documents a second": capacity(stream, rows, 80_000)},
        )
        latencies(stream, rows, 900)  # and its code for many small requests
        report("latency", "200 documents a second", latencies(stream, rows, 200))
        report("latency", "70% of capacity", latencies(stream, rows, 0.7 * most))
        redis = servers.redis.child.process
        paused = latencies(stream, rows, 200, lambda: redis.send_signal(signal.SIGSTOP))
        report("latency", "200 a second, with Redis paused halfway", paused)
        redis.send_signal(signal.SIGCONT)
    for workers in (1, 2):
        with ExitStack() as stack:
            stream = Stream(servers)
            for _ in range(workers):
                start(stream, stack, models, "--processes", 1)
            report(
                "capacity", f"{workers} of one process each", {"Documents a second": capacity(stream, rows)}
            )

leave_their_core()
with local_servers(Settings()) as servers, ExitStack() as stack:
    start(stream := Stream(servers), stack, models, core=CORE)
    capacity(stream, rows)
    latencies(stream, rows, 900)
    most = capacity(stream, rows)
    report("capacity", "One worker, on a core to itself", {"Documents a second": most})
    report("latency", "70% of capacity, on a core to itself", latencies(stream, rows, 0.7 * most))
