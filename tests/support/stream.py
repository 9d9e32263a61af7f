"""A test's own topics and workers, watched through plain aiokafka clients."""

import asyncio
import json
import os
import signal
import urllib.error
import urllib.request
import uuid
from contextlib import contextmanager
from functools import cached_property

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from prometheus_client.parser import text_string_to_metric_families

from sortal.local.server import free_port
from sortal_services.processes import Child
from support.commands import FAULTY, SORTAL, TEXTS, eventually


def document(id, text, **fields):
    return json.dumps({"id": id, "text": text, **fields}).encode()


def numbered(count, start=0):
    return [document(str(n), f"{TEXTS[n % len(TEXTS)]} {n}") for n in range(start, start + count)]


def error_header(record, name):
    return dict(record.headers)[f"__connect.errors.{name}"].decode()


class Worker:
    def __init__(self, command, environment, log_path):
        self.log_path, self.port = log_path, free_port()
        with log_path.open("wb") as log:
            self.child = Child([*command, f"--http={self.port}"], env=os.environ | environment, stderr=log)

    def events(self, name):
        lines = self.log_path.read_text().split("\n")[:-1]
        return [event for event in map(json.loads, lines) if event["event"] == name]

    def await_event(self, name, count=1):
        eventually(lambda: len(self.events(name)) >= count or self.child.process.poll() is not None)
        return self.events(name)[count - 1]

    def get(self, path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://127.0.0.1:{self.port}{path}", timeout=5) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def metrics(self):
        families = text_string_to_metric_families(self.get("/metrics")[1])
        return {
            (each.name.removeprefix("sortal_"), *each.labels.values()): each.value
            for family in families
            for each in family.samples
        }

    @contextmanager
    def paused(self):
        self.child.process.send_signal(signal.SIGSTOP)
        yield
        self.child.process.send_signal(signal.SIGCONT)

    def stop(self):
        return self.child.stop(40)

    def kill(self):
        self.child.process.send_signal(signal.SIGKILL)
        self.child.stop()


class Stream:
    def __init__(self, brokers, folder, models):
        """`models` is a store, or a function that returns one when it is first needed."""
        self.brokers, self.folder, self._models = brokers, folder, models
        self.prefix = f"test-{uuid.uuid4().hex[:8]}"
        self.flags = ["--brokers", brokers, "--prefix", self.prefix]
        self.workers = []

    @cached_property
    def models(self):
        return self._models() if callable(self._models) else self._models

    def create(self, partitions=1, **size_limits):
        def topic(name):
            limit = size_limits.get(name.replace("-", "_"))
            return NewTopic(
                self.topic(name),
                partitions,
                1,
                topic_configs={"max.message.bytes": str(limit)} if limit else {},
            )

        names = ("documents", "results", "corrections", "dead-letters")
        self.as_admin(lambda admin: admin.create_topics([topic(name) for name in names]))
        eventually(
            lambda: set(map(self.topic, names)) <= set(self.as_admin(lambda admin: admin.list_topics()))
        )
        return self

    def topic(self, name):
        return f"{self.prefix}.{name}"

    def set_size_limit(self, name, limit):
        self.configure(name, {"max.message.bytes": str(limit)})

    def configure(self, name, configs):
        resource = ConfigResource(ConfigResourceType.TOPIC, self.topic(name), configs)
        self.as_admin(lambda admin: admin.alter_configs([resource]))

    def expire(self, name, before, partition=0):
        place = TopicPartition(self.topic(name), partition)
        self.as_admin(lambda admin: admin.delete_records({place: RecordsToDelete(before)}))

    def grow(self, name, partitions):
        self.as_admin(lambda admin: admin.create_partitions({self.topic(name): NewPartitions(partitions)}))
        eventually(lambda: self.partitions(name) == partitions)

    def delete(self, name):
        self.as_admin(lambda admin: admin.delete_topics([self.topic(name)]))
        eventually(lambda: not self.partitions(name))

    def make(self, name, partitions=1):
        response = self.as_admin(
            lambda admin: admin.create_topics([NewTopic(self.topic(name), partitions, 1)])
        )
        assert response.topic_errors[0][1] == 0
        eventually(lambda: self.partitions(name) == partitions)

    def make_again(self, name, partitions=1):
        self.delete(name)
        self.make(name, partitions)

    def partitions(self, name):
        topics = self.as_admin(lambda admin: admin.describe_topics())
        return sum(len(each["partitions"]) for each in topics if each["topic"] == self.topic(name))

    def switch(self, name):
        return self.folder / name

    def start_worker(self, *flags, program=SORTAL, command="worker", ready=True, variables=None, **settings):
        settings = {"session_timeout_seconds": 3, "processes": 1} | settings
        if "models" not in settings:
            settings["models"] = self.models
        environment = {f"SORTAL_{name.upper()}": str(value) for name, value in settings.items()}
        environment |= {"PYTHONPATH": f"{FAULTY}:{FAULTY.parents[1]}", "FAULT_SWITCHES": str(self.folder)} | (
            variables or {}
        )
        log_path = self.folder / f"worker-{len(self.workers)}.log"
        self.workers.append(worker := Worker([*program, command, *self.flags, *flags], environment, log_path))
        if ready:
            worker.await_event("ready")
        return worker

    def produce(self, records, topic="documents", **producer_options):
        """Each record is a value, or the arguments of a `send`."""

        async def produce():
            options = {"linger_ms": 5, "max_request_size": 20 << 20} | producer_options
            async with AIOKafkaProducer(bootstrap_servers=self.brokers, **options) as producer:
                sends = [each if isinstance(each, dict) else {"value": each} for each in records]
                return await asyncio.gather(
                    *[await producer.send(self.topic(topic), **send) for send in sends]
                )

        return asyncio.run(produce())

    def read(self, topic, at_least=0, seconds=None, isolation="read_committed"):
        """All that the topic holds, once that is `at_least` records. It fails after a minute with no new one."""

        async def read():
            options = {
                "bootstrap_servers": self.brokers,
                "auto_offset_reset": "earliest",
                "fetch_max_wait_ms": 50,
                "isolation_level": isolation,
            }
            records = []
            async with (
                AIOKafkaConsumer(self.topic(topic), **options) as consumer,
                asyncio.timeout(seconds),
                asyncio.timeout(60) as silence,
            ):
                while True:
                    ends = await consumer.end_offsets(list(consumer.assignment()))
                    if len(records) >= at_least and all(
                        [await consumer.position(p) >= ends[p] for p in ends]
                    ):
                        return records
                    for fetched in (await consumer.getmany(timeout_ms=100)).values():
                        records += fetched
                        silence.reschedule(asyncio.get_running_loop().time() + 60)

        return asyncio.run(read())

    def results(self, at_least=0):
        return [json.loads(record.value) for record in self.read("results", at_least)]

    def ids(self, at_least=0):
        """Of the results, for `numbered` documents."""
        return sorted(int(result["id"]) for result in self.results(at_least))

    def committed(self, group=None):
        """Summed over the partitions."""

        async def committed():
            async with AIOKafkaConsumer(
                bootstrap_servers=self.brokers, group_id=group or self.prefix, enable_auto_commit=False
            ) as consumer:
                partitions = await consumer._client._wait_on_metadata(self.topic("documents"))
                return sum(
                    [
                        await consumer.committed(TopicPartition(self.topic("documents"), p)) or 0
                        for p in partitions
                    ]
                )

        return asyncio.run(committed())

    def close(self):
        for worker in self.workers:
            worker.kill()
            print(worker.log_path.read_text())

    def as_admin(self, request):
        async def ask():
            admin = AIOKafkaAdminClient(bootstrap_servers=self.brokers)
            await admin.start()
            try:
                return await request(admin)
            finally:
                await admin.close()

        return asyncio.run(ask())
