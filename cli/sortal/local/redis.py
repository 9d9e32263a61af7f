from collections.abc import Sequence

from sortal.local.server import LOOPBACK, Server, find_program


class RedisServer(Server):
    """As a cache: bounded, and with nothing on disk."""

    name = "Redis"
    port_flag = "--redis-port"

    @property
    def url(self) -> str:
        return f"redis://{self.address}"

    def command(self) -> Sequence[str]:
        return [
            find_program("redis-server", "redis-server", "redis"),
            *("--bind", LOOPBACK, "--port", str(self.port), "--save", "", "--appendonly", "no"),
            *("--maxmemory", "256mb", "--maxmemory-policy", "allkeys-lru"),
        ]
