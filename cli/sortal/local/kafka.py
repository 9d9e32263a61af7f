"""One Apache Kafka node, as both broker and KRaft controller, from the jars that its makers publish."""

import os
import subprocess
from collections.abc import Sequence

import jgo
import structlog
from filelock import FileLock
from platformdirs import user_cache_path

from sortal.local.server import LOOPBACK, Server, find_program, free_port
from sortal_model.errors import SortalError

log = structlog.get_logger()

_RELEASE = "4.4.0"
_JARS = f"org.apache.kafka:kafka_2.13:{_RELEASE}+org.slf4j:slf4j-simple:1.7.36"
_CLUSTER_ID = "c29ydGFsLWxvY2FsLWthZg"
_ONE_SMALL_NODE = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
    "log.dirs": "data",
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "log.cleaner.backoff.ms": 1000,
    "log.cleaner.dedupe.buffer.size": 16 << 20,
}


class KafkaServer(Server):
    name = "Kafka"
    port_flag = "--kafka-port"
    format_options: Sequence[str] = ()

    def properties(self) -> dict[str, object]:
        controller = f"{LOOPBACK}:{free_port()}"
        return _ONE_SMALL_NODE | {
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "advertised.listeners": f"PLAINTEXT://{self.address}",
            "controller.quorum.voters": f"1@{controller}",
        }

    def command(self) -> Sequence[str]:
        (self.folder / "server.properties").write_text(
            "".join(f"{k}={v}\n" for k, v in self.properties().items())
        )
        java = [
            find_program("java", "default-jre-headless", "openjdk"),
            *("-Xmx512m", "-XX:+UseSerialGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"),
            *("-cp", _class_path()),
        ]
        if not (self.folder / "data" / "meta.properties").exists():
            options = "-t", _CLUSTER_ID, "-c", "server.properties", *self.format_options
            storage = [*java, "kafka.tools.StorageTool", "format", *options]
            formatted = subprocess.run(storage, cwd=self.folder, capture_output=True, text=True)
            if formatted.returncode:
                cause = " ".join((formatted.stderr or formatted.stdout).splitlines()[:2])
                raise SortalError(f"Kafka, which needs Java 17 or later, cannot prepare its folder: {cause}")
        return [*java, "kafka.Kafka", "server.properties"]


def _class_path() -> str:
    cache = user_cache_path("sortal", ensure_exists=True) / f"kafka-{_RELEASE}"
    with FileLock(cache.parent / "kafka.lock"):
        if not (cache / "complete").exists():
            log.info("downloading Apache Kafka", release=_RELEASE, to=str(cache))
            try:
                jgo.build(_JARS, cache_dir=cache)
            except Exception as error:
                raise SortalError(f"cannot download Apache Kafka {_RELEASE}: {error}") from error
            (cache / "complete").touch()
    # jgo sorts the jars into two folders, and its own class path lists only one.
    return os.pathsep.join(sorted({f"{jar.parent}/*" for jar in cache.rglob("*.jar")}))
