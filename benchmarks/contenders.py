"""Trains a peer, and times one contender, a version or a peer, from Kafka to Kafka on one core."""

import argparse
import importlib
import os
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

import redis

from bench_stream import Stream, cpu_seconds, largest_megabytes, on_core
from common import numbered, words_in
from sortal.local.server import free_port
from sortal.local.servers import Servers
from sortal_services.processes import ONE_THREAD, Child
from sortal_services.settings import Settings
from sortal_services.subprocess_call import call_in_child

# A peer whose libraries conflict with ours can have them in a folder of its own.
_PEER_PATH = [str(Path(__file__).parent.absolute()), *filter(None, [os.environ.get("PEER_PACKAGES")])]
PEER_ENVIRONMENT = ONE_THREAD | {"PYTHONPATH": os.pathsep.join(_PEER_PATH)}
CORE = max(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Contender:
    name: str
    peer: str | None = None  # its module; None for a recipe
    rounds: int = 1  # each in a new process
    warm_up: int = 100  # documents
    least_words: int = 0  # the documents are sent again, each with a number of its own, to make so many
    most_words: int | None = None  # for one that is too slow to read all
    data: tuple[str, ...] = ("mr", "r8", "ohsumed", "imdb")


def trained_peer(options: argparse.Namespace, name: str, peer: str) -> Path:
    """Its folder, trained once."""
    folder = options.work.absolute() / name / peer
    if not (folder / "done").exists():
        folder.mkdir(parents=True, exist_ok=True)
        train = importlib.import_module(f"peers.{peer}").train
        call_in_child(Settings(), train, options.data / name, folder, environment=PEER_ENVIRONMENT)
        (folder / "done").touch()
    return folder


def leave_their_core() -> None:
    """This process keeps off it, and so do the servers and kcat that it starts from now on."""
    os.sched_setaffinity(0, os.sched_getaffinity(0) - {CORE} or {CORE})


def _start(contender: Contender, folder: Path, stream: Stream) -> Child:
    if not contender.peer:
        redis.Redis.from_url(stream.servers.redis.url).flushall()
        flags = "--models", folder, "--redis", stream.servers.redis.url, "--http", f"127.0.0.1:{free_port()}"
        return stream.start_worker(*flags, core=CORE)
    command = [
        sys.executable,
        "-m",
        "peers",
        contender.peer,
        folder,
        stream.servers.kafka.address,
        stream.prefix,
    ]
    return Child(on_core(CORE, command), env=os.environ | PEER_ENVIRONMENT)


def one_round(
    contender: Contender, folder: Path, servers: Servers, warm_up: list[dict], rows: list[dict]
) -> dict:
    stream, copies = Stream(servers), contender.least_words // words_in(rows)
    sent = rows + [row | {"id": f"copy-{row['id']}"} for row in numbered(rows, copies * len(rows))]
    stream.produce(warm_up)
    worker = _start(contender, folder, stream)
    try:
        stream.results(len(warm_up))
        counted = [worker] if contender.peer else [worker, servers.redis.child]
        spent = cpu_seconds(*counted)
        stream.produce(sent)
        results = {result["id"]: result for result in stream.results(len(warm_up) + len(sent))}
        spent, megabytes = cpu_seconds(*counted) - spent, largest_megabytes(worker)
    finally:
        worker.stop()
    right = statistics.mean(results[row["id"]]["label"] == row["label"] for row in rows)
    return {"cpu_seconds": spent / (1 + copies), "accuracy": right, "megabytes": megabytes}
