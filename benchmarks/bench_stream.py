"""Topics of a benchmark's own, written and read with kcat, which shares no code with sortal."""

import asyncio
import json
import os
import subprocess
import time
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import psutil
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions

from common import SORTAL, Run, sortal
from sortal.local.servers import Servers
from sortal_services.kafka.topics import create_topics
from sortal_services.processes import Child
from sortal_services.settings import Settings


class Stream:
    def __init__(self, servers: Servers, partitions: int = 4) -> None:
        self.servers, self.prefix = servers, f"bench-{uuid.uuid4().hex[:8]}"
        self.flags = ["--brokers", servers.kafka.address, "--prefix", self.prefix]
        self._kcat = ["kcat", "-q", "-b", servers.kafka.address]
        asyncio.run(create_topics(Settings(brokers=[servers.kafka.address], prefix=self.prefix), partitions))
        self._documents, self.partitions = f"{self.prefix}.documents", partitions

    def add_partition(self) -> None:
        self.partitions += 1
        with AdminClient({"bootstrap.servers": self.servers.kafka.address}) as admin:
            admin.create_partitions([NewPartitions(self._documents, self.partitions)])[
                self._documents
            ].result()

    def delete_records(self, partition: int, before: int) -> None:
        with AdminClient({"bootstrap.servers": self.servers.kafka.address}) as admin:
            [deleted] = admin.delete_records([TopicPartition(self._documents, partition, before)]).values()
            deleted.result()

    def keys_in(self, partition: int) -> dict[int, str]:
        """Of the documents, by offset."""
        command = [
            *self._kcat,
            "-C",
            "-e",
            "-o",
            "beginning",
            "-f",
            "%o %k\n",
            "-t",
            self._documents,
            "-p",
            str(partition),
        ]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
        return {int(offset): key for offset, key in map(str.split, lines)}

    def start_worker(
        self,
        *flags: object,
        core: int | None = None,
        log: IO[bytes] | None = None,
        command: str = "worker",
        **variables: str,
    ) -> Child:
        words, quiet = [*SORTAL, command, *self.flags, *map(str, flags)], {"SORTAL_LOG_LEVEL": "warning"}
        return Child(
            on_core(core, words), env=os.environ | quiet | variables, stdout=subprocess.DEVNULL, stderr=log
        )

    def produce(self, rows: Iterable[dict]) -> None:
        lines = "".join(
            f"{row['id']}\t{json.dumps({'id': row['id'], 'text': row['text']})}\n" for row in rows
        )
        command = [*self._kcat, "-P", "-K", "\t", "-t", self._documents]
        subprocess.run(command, input=lines, text=True, check=True)

    def results(self, count: int | None = None) -> list[dict]:
        """Waits for `count` of them, or reads to the end. Each gains `at`, its time in milliseconds."""
        until = ["-c", str(count)] if count else ["-e"]
        command = [
            *self._kcat,
            "-C",
            "-o",
            "beginning",
            "-f",
            "%T %s\n",
            "-t",
            f"{self.prefix}.results",
            *until,
        ]
        lines = subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=1800
        ).stdout.splitlines()
        return [json.loads(value) | {"at": int(at)} for at, value in (line.split(" ", 1) for line in lines)]

    def records(self, topic: str) -> Iterator[tuple[str, str]]:
        """Each key and value, to the end."""
        command = [
            *self._kcat,
            "-C",
            "-e",
            "-o",
            "beginning",
            "-f",
            "%k %s\n",
            "-t",
            f"{self.prefix}.{topic}",
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as reader:
            yield from (line.partition(" ")[::2] for line in reader.stdout)

    def await_commits(self, patience_seconds: float = 120) -> None:
        """Until the group has committed everything, or has stood still for so long."""
        consumer = Consumer({"bootstrap.servers": self.servers.kafka.address, "group.id": self.prefix})
        places = [TopicPartition(self._documents, partition) for partition in range(self.partitions)]
        total = sum(consumer.get_watermark_offsets(place, 30)[1] for place in places)
        done, deadline = 0, time.monotonic() + patience_seconds
        while done < total and time.monotonic() < deadline:
            time.sleep(0.2)
            if (now := sum(max(0, place.offset) for place in consumer.committed(places, 30))) > done:
                done, deadline = now, time.monotonic() + patience_seconds
        consumer.close()


def family(*children: Child) -> list[psutil.Process]:
    parents = [psutil.Process(child.process.pid) for child in children]
    return [*parents, *(each for parent in parents for each in parent.children(recursive=True))]


def on_core(core: int | None, command: list) -> list:
    return command if core is None else ["taskset", "--cpu-list", str(core), *command]


def cpu_seconds_of(pid: int) -> float:
    """From Linux's clock for the process, which counts nanoseconds where /proc counts hundredths."""
    return time.clock_gettime(~pid << 3 | 2)


def cpu_seconds(*children: Child) -> float:
    return sum(cpu_seconds_of(process.pid) for process in family(*children))


def largest_megabytes(child: Child) -> int:
    return max(process.memory_info().rss for process in family(child)) >> 20


class Loop:
    def __init__(self, servers: Servers, folder: Path) -> None:
        self.stream, self._folder = Stream(servers), folder
        self.models = ["--models", folder / "models"]
        self._cache = ["--redis", servers.redis.url]

    def train(self, rows: list[dict]) -> Run:
        return sortal("train", self._file(rows), *self.models, *self._cache)

    def correct_and_retrain(self, rows: list[dict]) -> Run:
        sortal("correct", self._file(rows), *self.stream.flags)
        run = sortal("retrain", *self.models, *self.stream.flags, *self._cache)
        print("".join(f"  {line}\n" for line in run.output.splitlines() if line[0] != " "), end="")
        return run

    def scores(self, rows: list[dict], *flags: str) -> dict:
        return json.loads(sortal("evaluate", self._file(rows), "--json", *self.models, *flags).output)

    def results(self, rows: list[dict], *flags: str) -> list[dict]:
        return list(
            map(json.loads, sortal("classify", self._file(rows), *self.models, *flags).output.splitlines())
        )

    def mistakes(self, rows: list[dict]) -> list[dict]:
        results = self.results(rows)
        return [row for row, result in zip(rows, results, strict=True) if result["label"] != row["label"]]

    def _file(self, rows: list[dict]) -> Path:
        (path := self._folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path
