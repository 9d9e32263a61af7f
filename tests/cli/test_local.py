import re
import signal
import subprocess

import psutil
import pytest
import redis

from sortal.local.server import free_port
from support.commands import SORTAL, eventually, run


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda ending: ending.name)
def test_local_servers_listen_on_loopback_and_end_with_the_command(ending, tmp_path):
    kafka_port, redis_port = free_port(), free_port()
    command = [
        *SORTAL,
        "local",
        f"--kafka-port={kafka_port}",
        f"--redis-port={redis_port}",
        f"--dir={tmp_path}",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as local:
        try:
            assert local.stdout.readline().startswith("ready")
            children = psutil.Process(local.pid).children(recursive=True)
            listening = [
                c.laddr.ip for child in children for c in child.net_connections() if c.status == "LISTEN"
            ]
            assert {ip.removeprefix("::ffff:") for ip in listening} == {"127.0.0.1"}
            assert int(redis.Redis("127.0.0.1", redis_port).config_get("maxmemory")["maxmemory"]) > 0
            run("send", "-", "--brokers", f"127.0.0.1:{kafka_port}", input="hello\n")
            assert "--redis-port" in run("local", "--redis-port", redis_port, status=1).stderr
        finally:
            local.send_signal(ending)
    assert local.returncode == (0 if ending == signal.SIGTERM else -ending)
    eventually(lambda: not any(child.is_running() and child.status() != "zombie" for child in children), 10)


@pytest.mark.slow
@pytest.mark.timeout(2700)
def test_the_demo_runs_and_ignores_the_users_settings():
    done = run("demo", "--exit", env={"SORTAL_PREFIX": "elsewhere"})
    shown = done.stdout
    assert not re.search("warning|error", done.stderr, re.IGNORECASE), done.stderr
    assert "v2 is the champion" in shown and "v3 is the champion" in shown
    assert re.search(r"words: .*return", shown)
    assert "v2 ✓ returns" not in shown and shown.count("v3 ✓ returns") > 5
