"""One Redis, a cluster, or the master that sentinels name, behind the same two calls."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import unquote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.exceptions import ClusterCrossSlotError, ClusterDownError, MovedError
from redis.retry import Retry

from sortal_model.errors import SortalError
from sortal_services.settings import Settings
from sortal_services.tls import STRICT_PROFILE

SOCKET_SECONDS = 2.0
# In a cluster one MGET reads one slot, so keys are gathered into few enough that a batch takes few commands.
_SLOTS = 64
# Between them they fall in each of those slots.
PROBE_KEYS = [b"sortal:probe:%d" % number for number in range(400)]
_SENTINEL_PORT = 26379


class RedisClient:
    """It connects at its first call."""

    def __init__(self, settings: Settings) -> None:
        assert settings.redis
        self._settings, self._url = settings, settings.redis.get_secret_value()
        try:
            self.server: Any = self._from_sentinels() if "+sentinel:" in self._url[:20] else self._from_url()
        except ValueError:
            raise SortalError(
                "the setting 'redis' is not a valid URL; give a password as 'redis_password'"
            ) from None

    @property
    def is_cluster(self) -> bool:
        return isinstance(self.server, redis.RedisCluster)

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        if not self.is_cluster:
            try:
                return self.server.mget(keys)
            except ClusterCrossSlotError, ClusterDownError, MovedError:  # only a cluster's node says these
                node, self.server = (
                    self.server,
                    self._from_url(redis.RedisCluster, require_full_coverage=False),
                )
                node.close()
        return self.server.mget_nonatomic([_in_slot(key) for key in keys])

    def put(self, values: Mapping[bytes, bytes], seconds: int) -> Exception | None:
        """Returns the first refusal. A full or read-only server refuses writes, and is still worth reading."""
        pipeline, is_cluster = self.server.pipeline(transaction=False), self.is_cluster
        for key, value in values.items():
            pipeline.execute_command("SET", _in_slot(key) if is_cluster else key, value, "EX", seconds)
        return next((reply for reply in pipeline.execute(False) if isinstance(reply, Exception)), None)

    def close(self) -> None:
        self.server.close()

    def _from_url(self, kind: Any = redis.Redis, **options: object) -> Any:
        return kind.from_url(self._url, **self._options(), **self._login(), **options)

    def _from_sentinels(self) -> redis.Redis:
        """redis+sentinel://[USER:PASSWORD@]HOST[:PORT],HOST[:PORT]/MASTER[/DATABASE]"""
        url, settings = urlsplit(self._url), self._settings
        hosts = [urlsplit(f"//{each}") for each in url.netloc.rpartition("@")[2].split(",")]
        master, _, database = url.path.strip("/").partition("/")
        if not master or not all(each.hostname for each in hosts):
            raise SortalError(
                "the setting 'redis' names sentinels as in redis+sentinel://host-1,host-2:26379/mymaster"
            )
        options: dict[str, Any] = self._options() | {"ssl": url.scheme.startswith("rediss")}
        password = settings.redis_sentinel_password
        sentinels = redis.Sentinel(
            [(str(each.hostname), each.port or _SENTINEL_PORT) for each in hosts],
            sentinel_kwargs=options | {"password": password and password.get_secret_value()},
        )
        in_url: dict[str, Any] = {
            name: unquote(given) for name in ("username", "password") if (given := getattr(url, name))
        }
        return sentinels.master_for(
            unquote(master), db=int(database or 0), **options, **self._login() | in_url
        )

    def _options(self) -> dict[str, Any]:
        settings = self._settings
        seconds = max(SOCKET_SECONDS, settings.cache_timeout_ms / 1000)
        options: dict[str, Any] = {
            "protocol": 2,  # old servers and proxies speak it too
            "socket_timeout": seconds,
            "socket_connect_timeout": seconds,
            "retry": Retry(NoBackoff(), 0),
        }
        if self._url.startswith("rediss"):
            files = (
                settings.redis_ca_location,
                settings.redis_certificate_location,
                settings.redis_key_location,
            )
            options |= zip(("ssl_ca_certs", "ssl_certfile", "ssl_keyfile"), files, strict=True)
            options |= {"ssl_cert_reqs": "required", "ssl_check_hostname": True}
            options["ssl_exclude_verify_flags"] = [STRICT_PROFILE]
        return options

    def _login(self) -> dict[str, Any]:
        password = self._settings.redis_password
        return {
            "username": self._settings.redis_username,
            "password": password and password.get_secret_value(),
        }


def _in_slot(key: bytes) -> bytes:
    return b"%s{%d}" % (key, zlib.crc32(key) % _SLOTS)
