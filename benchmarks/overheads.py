"""What surrounds the model: the cache, starting a command, a second process, and a large file."""

import statistics
import tempfile
import time
from pathlib import Path

import redis

from bench_stream import cpu_seconds
from common import TITLES, arguments, numbered, report, rows_of, sortal, trained, written
from sortal.local.redis import RedisServer
from sortal.local.server import free_port
from sortal_model.parsing.builtin import BuiltinParser
from sortal_model.runtime.batches import in_batches
from sortal_model.runtime.model import Model
from sortal_services.cache.parser import with_cache
from sortal_services.settings import Settings

_ROUNDS = 5


def cache(name: str, server: RedisServer) -> None:
    """CPU time of this process and of Redis."""
    model, parser = Model(trained(options, name) / "versions" / "v1"), BuiltinParser(quick=True)
    texts = list(dict.fromkeys(row["text"] for row in rows_of(options.data / name / "test.jsonl.gz")))[:2000]
    batches, client = (
        list(in_batches(texts, model.manifest.batch_words, len)),
        redis.Redis.from_url(server.url),
    )

    def seconds(work, settings: Settings, sparing: bool = False) -> float:
        with with_cache(parser, settings, sparing=sparing) as cached:
            if sparing:  # as a worker is once it has seen that nothing repeats
                cached.parse([f"text {number}" for number in range(3000)])
                time.sleep(0.2)
            started = time.process_time() + cpu_seconds(server.child)
            for batch in batches:
                work(batch, cached)
        return time.process_time() + cpu_seconds(server.child) - started

    def parse(batch: list[str], cached) -> None:
        cached.parse(batch)

    without, with_redis, rounds = Settings(), Settings(redis=server.url), []
    for _ in range(_ROUNDS):
        client.flushall()
        # The parser is timed alone, since the whole model's time varies by more than the cache adds.
        alone = seconds(parse, without)
        missing = (seconds(parse, with_redis, sparing=True) - alone) / seconds(model.predict, without)
        client.flushall()
        empty = client.info("memory")["used_memory"]
        seconds(parse, with_redis)
        hit = seconds(parse, with_redis) / alone
        rounds.append((missing, hit, (client.info("memory")["used_memory"] - empty) / len(texts)))
    miss, hit, size = map(statistics.median, zip(*rounds, strict=True))
    report(
        "cache",
        TITLES[name],
        {
            "A hit, as % of a parse": round(100 * hit),
            "Added when nothing hits, %": 100 * miss,
            "Redis bytes a document": round(size),
        },
    )


def commands(scratch: Path) -> None:
    def median_seconds(*flags: object) -> float:
        return statistics.median(sortal(*flags).seconds for _ in range(_ROUNDS))

    classify, rows = (
        ["classify", "--models", trained(options, "r8")],
        rows_of(options.data / "r8" / "test.jsonl.gz"),
    )
    one = written(rows[:1], scratch / "one.jsonl")
    report("commands", "`sortal --help`", {"Seconds": median_seconds("--help")})
    report("commands", "One document", {"Seconds": median_seconds(*classify, one)})
    for count, processes in ((10_000, 2), (100_000, 1), (100_000, 2)):
        run = sortal(
            *classify, written(numbered(rows, count), scratch / "many.jsonl"), "--processes", processes
        )
        report(
            "commands",
            f"{count:,} documents, `--processes {processes}`",
            {"Seconds": run.seconds, "Peak memory, MB": run.megabytes},
        )


options = arguments(__doc__).parse_args()
with tempfile.TemporaryDirectory() as folder:
    commands(Path(folder))  # first: a child's peak memory starts at this process's
    server = RedisServer(Path(folder) / "redis", free_port())
    server.start()
    try:
        for name in ("mr", "r8", "ohsumed"):
            cache(name, server)
    finally:
        server.stop()
