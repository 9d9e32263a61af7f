import asyncio
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from sortal.local.kafka import KafkaServer
from sortal.local.redis import RedisServer
from sortal.local.server import free_port
from sortal_services.kafka.topics import create_topics
from sortal_services.settings import Settings

_PARTITIONS = 4


@dataclass(frozen=True)
class Servers:
    kafka: KafkaServer
    redis: RedisServer

    def wait(self) -> None:
        """Raises if a server stops."""
        while True:
            time.sleep(0.5)
            self.kafka.check()
            self.redis.check()


@contextmanager
def local_servers(
    settings: Settings,
    kafka_port: int | None = None,
    redis_port: int | None = None,
    folder: Path | None = None,
) -> Iterator[Servers]:
    """Running, with the topics made. Ports default to free ones, and the folder to a temporary one."""
    with ExitStack() as stack:
        folder = folder or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sortal-")))
        redis = RedisServer(folder / "redis", redis_port or free_port())
        kafka = KafkaServer(folder / "kafka", kafka_port or free_port())
        for server in (redis, kafka):
            stack.callback(server.stop)
            server.start()
        asyncio.run(create_topics(settings.model_copy(update={"brokers": [kafka.address]}), _PARTITIONS))
        yield Servers(kafka, redis)
