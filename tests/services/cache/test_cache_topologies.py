"""The parse cache on a Redis Cluster, and behind Sentinel."""

import signal
from contextlib import ExitStack

import pytest
import redis
from structlog.testing import capture_logs

from sortal.commands.doctor import examine
from sortal.local.redis import RedisServer
from sortal.local.server import LOOPBACK, Server, free_port
from sortal_model.runtime.counters import new_counters
from sortal_services.cache.parser import with_cache
from sortal_services.settings import Settings
from support.commands import TEXTS, eventually
from support.outages import OUTAGES, Link
from support.secured import PASSWORD
from support.trees import as_lists

pytestmark = pytest.mark.slow


class Node(RedisServer):
    def __init__(self, folder, *options):
        super().__init__(folder, free_port())
        self.options = [*map(str, options), "--requirepass", PASSWORD, "--masterauth", PASSWORD]
        self.client = redis.Redis(LOOPBACK, self.port, password=PASSWORD)

    def command(self):
        return [*super().command(), *self.options]


class Sentinel(RedisServer):
    def __init__(self, folder, master):
        Server.__init__(self, folder, free_port())
        self.master = master

    def command(self):
        own = [
            f"monitor main {LOOPBACK} {self.master.port} 1",
            f"auth-pass main {PASSWORD}",
            "down-after-milliseconds main 500",
        ]
        lines = [
            f"bind {LOOPBACK}",
            f"port {self.port}",
            "requirepass other",
            *(f"sentinel {each}" for each in own),
        ]
        (self.folder / "sentinel.conf").write_text("\n".join(lines) + "\n")
        return [super().command()[0], "sentinel.conf", "--sentinel"]


@pytest.fixture
def started():
    def start(server):
        server.start()
        stack.callback(server.stop)
        return server

    with ExitStack() as stack:
        yield start


def hits(cached, parser):
    cached.counters.clear()
    assert as_lists(cached.parse(TEXTS)) == as_lists(parser.parse(TEXTS))
    return cached.counters["cache_requests"] - cached.counters["cache_misses"]


def redis_finding(settings):
    nowhere = settings.model_copy(update={"brokers": [f"{LOOPBACK}:{free_port()}"]})
    return next(each for each in examine(nowhere) if each.check == "Redis")


def test_one_node_of_a_cluster_leads_to_all_of_it(parser, started, tmp_path):
    buses = [free_port() for _ in range(3)]
    nodes = [
        started(Node(tmp_path / str(bus), "--cluster-enabled", "yes", "--cluster-port", bus)) for bus in buses
    ]
    for number, node in enumerate(nodes):
        node.client.execute_command("CLUSTER ADDSLOTSRANGE", number * 5462, min(16383, number * 5462 + 5461))
        node.client.execute_command("CLUSTER MEET", LOOPBACK, nodes[0].port, buses[0])
    eventually(lambda: all(node.client.cluster("info")["cluster_state"] == "ok" for node in nodes))
    settings = Settings(redis=nodes[0].url, redis_password=PASSWORD, cache_timeout_ms=2000)

    with capture_logs() as said, with_cache(parser, settings, new_counters()) as cached:
        assert (hits(cached, parser), hits(cached, parser)) == (0, len(TEXTS))
        assert not said and all(node.client.dbsize() > len(TEXTS) / 8 for node in nodes)
        assert redis_finding(settings) == ("ok", "Redis", "the cluster takes reads and writes")

        nodes[1].child.stop()
        for _ in range(30):
            hits(cached, parser)
        assert [each["event"] for each in said] == ["going on without the parse cache"]
        assert redis_finding(settings).state == "problem"
        nodes[1].start()
        eventually(lambda: hits(cached, parser) == len(TEXTS))


def test_the_cache_follows_sentinel_to_a_new_master(parser, started, tmp_path):
    master = started(Node(tmp_path / "master", "--repl-diskless-sync-delay", 0))
    replica = started(Node(tmp_path / "replica", "--replicaof", LOOPBACK, master.port))
    eventually(lambda: replica.client.info("replication")["master_link_status"] == "up")
    sentinel = started(Sentinel(tmp_path / "sentinel", master))
    url = f"redis+sentinel://{LOOPBACK}:{free_port()},{sentinel.address}/main/2"
    settings = Settings(
        redis=url, redis_password=PASSWORD, redis_sentinel_password="other", cache_timeout_ms=500
    )

    with with_cache(parser, settings, new_counters()) as cached:
        assert (hits(cached, parser), hits(cached, parser)) == (0, len(TEXTS))
        eventually(lambda: replica.client.info("keyspace").get("db2", {}).get("keys") == len(TEXTS))
        master.child.process.send_signal(signal.SIGSTOP)
        assert hits(cached, parser) == 0
        eventually(lambda: hits(cached, parser) == len(TEXTS))
    assert redis_finding(settings).state == "ok"
    for wrong in (
        {"redis_sentinel_password": PASSWORD, "redis": url},
        {"redis": sentinel.url, "redis_password": "other"},
    ):
        finding = redis_finding(Settings(**wrong))
        assert finding.state == "problem" and "sentinel" in finding.detail and PASSWORD not in finding.detail


@pytest.mark.parametrize("outage", OUTAGES)
def test_an_outage_is_logged_once_and_caching_resumes(parser, redis_server, outage):
    link = Link(redis_server.port)
    settings = Settings(redis=f"redis://{link.address}", cache_timeout_ms=500)
    with capture_logs() as said, with_cache(parser, settings, new_counters()) as cached:
        eventually(lambda: hits(cached, parser) == len(TEXTS))
        link.cut(outage)
        assert not any(hits(cached, parser) for _ in range(30))
        link.mend()
        eventually(lambda: hits(cached, parser) == len(TEXTS))
    link.close()
    assert [each["event"] for each in said] == ["going on without the parse cache", "the parse cache is back"]
