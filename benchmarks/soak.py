"""A long stream through two workers while everything around them fails, audited with kcat.

One worker is killed again and again. The other never is, so that its memory shows any leak. Needs no data set.
Partitions are added, and records are deleted ahead of the workers. Exits 1 if a document is mislabelled, or has
neither an outcome nor a place in a loss that a worker reported.
"""

import argparse
import json
import random
import signal
import tempfile
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil

from bench_stream import Stream, family
from common import report
from sortal import Classifier, train
from sortal.demo.stage import tickets
from sortal.local.servers import Servers, local_servers
from sortal_services.processes import Child
from sortal_services.settings import Settings
from sortal_services.store.models import ModelStore

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--documents", type=int, default=1_000_000)
parser.add_argument("--kills", type=int, default=20)
parser.add_argument("--swaps", type=int, default=50)
parser.add_argument("--restarts", type=int, default=2, help="of the broker, and as many of Redis")
parser.add_argument("--partitions", type=int, default=3, help="added, one at a time")
parser.add_argument("--expiries", type=int, default=3, help="times that unread records are deleted")
parser.add_argument("--pauses", type=int, default=5, help="of one worker, until its partitions have moved")
parser.add_argument("--delivery", default="at-least-once")
parser.add_argument("--recipe", default="fast")
parser.add_argument("--seconds", type=float, default=400, help="over which documents and faults are spread")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--write", action="store_true", help="put the figures in docs/benchmarks.md")
options = parser.parse_args()

TICKETS = tickets()
BAD_ONE_IN = 5000
OUTAGE_SECONDS = 15  # longer than the group's time-out
STALL_SECONDS = 6
Place = tuple[int, int]  # a partition and an offset


def text_of(number: int) -> str:
    """Each has a word that no other has."""
    return "" if number % BAD_ONE_IN == 0 else f"{TICKETS[number % len(TICKETS)].text} ref{number:x}q"


def produce(stream: Stream, broker_is_up: threading.Lock) -> None:
    """Not while the broker is down, where the producer's own repeats would blur the count of ours."""
    started, step = time.monotonic(), 5000
    for first in range(0, options.documents, step):
        time.sleep(max(0, started + options.seconds * first / options.documents - time.monotonic()))
        with broker_is_up:
            stream.produce(
                {"id": str(n), "text": text_of(n)} for n in range(first, min(first + step, options.documents))
            )


def megabytes(worker: Child) -> list[int]:
    """The worker's own process, and its largest compute process."""
    sizes = []
    for process in family(worker):
        with suppress(psutil.Error):
            sizes.append(process.memory_info().rss >> 20)
    return [sizes[0], max(sizes[1:])]


def expire_unread(
    stream: Stream, workers: list[Child], broker_is_up: threading.Lock, partition: int
) -> dict[int, Place]:
    """Holds the workers still until a backlog builds, and deletes most of it. Returns where each document was."""
    for worker in workers:
        worker.process.send_signal(signal.SIGSTOP)
    time.sleep(STALL_SECONDS)
    with broker_is_up:
        held = stream.keys_in(partition)
        before = max(held) - 100
        stream.delete_records(partition, before)
    for worker in workers:
        worker.process.send_signal(signal.SIGCONT)
    return {int(key): (partition, offset) for offset, key in held.items() if offset < before}


def run(
    stream: Stream,
    servers: Servers,
    store: ModelStore,
    models: Path,
    log: IO[bytes],
    deleted: dict[int, Place],
) -> dict[str, object]:
    def start() -> Child:
        flags = "--models", models, "--redis", servers.redis.url, "--processes", 1, "--start", "latest"
        return stream.start_worker(*flags, "--delivery", options.delivery, log=log)

    choose, broker_is_up = random.Random(options.seed), threading.Lock()
    counts = {
        "kill": options.kills,
        "pause": options.pauses,
        "swap": options.swaps,
        "broker": options.restarts,
        "redis": options.restarts,
        "partition": options.partitions,
        "expiry": options.expiries,
        "memory": 10,
    }
    faults = sorted(
        ((n + choose.random()) / count, name) for name, count in counts.items() for n in range(count)
    )
    steady, victim, memory = start(), start(), []
    time.sleep(8)
    producer = threading.Thread(target=produce, args=[stream, broker_is_up], daemon=True)
    producer.start()
    started = time.monotonic()
    for share, fault in faults:
        time.sleep(max(2, started + share * options.seconds - time.monotonic()))
        if fault == "kill":
            victim.process.kill()
            victim.stop()
            victim = start()
        elif fault == "pause":
            victim.process.send_signal(signal.SIGSTOP)
            time.sleep(OUTAGE_SECONDS)
            victim.process.send_signal(signal.SIGCONT)
        elif fault == "swap":
            store.promote("v2" if store.champion() == "v1" else "v1", "promote", store.pointer())
        elif fault == "broker":
            with broker_is_up:
                servers.kafka.child.stop()  # SIGKILL
                time.sleep(OUTAGE_SECONDS)
                servers.kafka.start()
        elif fault == "redis":
            servers.redis.child.stop()
            time.sleep(2)
            servers.redis.start()
        elif fault == "partition":
            stream.add_partition()
        elif fault == "expiry":
            deleted |= expire_unread(stream, [steady, victim], broker_is_up, choose.randrange(4))
        else:
            memory.append([round(time.monotonic() - started), *megabytes(steady)])
    producer.join()
    stream.await_commits()
    seconds = round(time.monotonic() - started)
    memory.append([seconds, *megabytes(steady)])
    return {
        "took_seconds": seconds,
        "exits": [each.stop(40) for each in (steady, victim)],
        "seconds_and_megabytes": memory,
    }


def audit(stream: Stream, models: Path, log: str, deleted: dict[int, Place]) -> dict[str, int]:
    seen: Counter[int] = Counter()
    answers = defaultdict(set)
    wrong = 0
    for key, value in stream.records("results"):
        result = json.loads(value)
        seen[int(key)] += 1
        wrong += result["id"] != key
        answers[result["model"]].add((int(key), result["label"], result["confidence"]))
    for version, given in answers.items():
        with Classifier.load(models, version, processes=2) as classifier:
            expected = classifier.classify(text_of(number) for number, _, _ in given)
        for (_, label, confidence), right in zip(given, expected, strict=True):
            # To within 0.001, either of two labels can be the best.
            wrong += (
                max(abs(right.confidence - confidence), abs(right.scores.get(label, -1) - confidence)) > 0.001
            )
    dead = [int(key) for key, _ in stream.records("dead-letters")]
    seen.update(dead)
    events = (json.loads(line) for line in log.splitlines() if '"records lost"' in line)
    reported = {
        (each["partition"], offset)
        for each in events
        for offset in range(each["going_on_at"] - each.get("count", 0), each["going_on_at"])
    }
    missing = [number for number in range(options.documents) if number not in seen]
    expired = sum(deleted.get(number) in reported for number in missing)
    return {
        "lost": len(missing) - expired,
        "expired_unread": expired,
        # More than that only by results that were written and not yet committed when their records went.
        "reported_expired": len(reported),
        "mislabelled": wrong,
        "repeated": seen.total() - len(seen),
        "dead_letters": len(set(dead)),
        "wrongly_dead": sum(number % BAD_ONE_IN != 0 for number in dead),
        **{f"results_from_{version}": len(given) for version, given in sorted(answers.items())},
    }


with tempfile.TemporaryDirectory() as scratch, local_servers(Settings()) as servers:
    models = Path(scratch) / "models"
    # With other labels, so that an answer under the wrong version's name cannot pass.
    for spelt in (str.lower, str.upper):
        train([(row.text, spelt(row.label)) for row in TICKETS[:300]], models=models, recipe=options.recipe)
    stream = Stream(servers)
    log, deleted = Path(scratch) / "workers.log", {}
    with log.open("ab") as file:
        figures = run(stream, servers, ModelStore(Settings(models=str(models))), models, file, deleted)
    found = audit(stream, models, log.read_text(), deleted)
print(json.dumps(vars(options) | found | figures))
counts = {"Lost": "lost", "Deleted unread, and reported": "expired_unread", "Mislabelled": "mislabelled"} | {
    "Repeated": "repeated",
    "Dead letters": "dead_letters",
    "Wrongly so": "wrongly_dead",
}
report(
    "soak",
    f"{options.documents:,} documents, {options.delivery.replace('-', ' ')}",
    {heading: found[name] for heading, name in counts.items()},
)
is_repeated = found["repeated"] and options.delivery == "exactly-once"
raise SystemExit(1 if is_repeated or found["lost"] or found["mislabelled"] or found["wrongly_dead"] else 0)
