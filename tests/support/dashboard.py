"""A running dashboard, and a browser for it."""

import os
import shutil
import subprocess
import uuid
from contextlib import contextmanager

import httpx
from playwright.sync_api import sync_playwright

from sortal.local.server import free_port
from sortal_services.processes import Child
from support.commands import SORTAL, eventually

_OFFLINE = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


class Dashboard:
    def __init__(self, flags, **settings):
        self._flags, self.port = flags, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._environment = os.environ | {
            f"SORTAL_{name.upper()}": str(value) for name, value in settings.items()
        }
        self.client = httpx.Client(base_url=self.url, trust_env=False, timeout=60)
        self.start()

    def start(self):
        command = [*SORTAL, "dashboard", "--http", str(self.port), *map(str, self._flags)]
        self.child = Child(command, env=self._environment, stdout=subprocess.PIPE)
        assert self.child.process.stdout.readline().startswith(b"ready")

    def close(self):
        assert self.child.stop(15) == 0
        self.child.process.stdout.close()

    def get(self, path):
        return self.client.get(f"/api/{path}").raise_for_status().json()

    def post(self, path, **body):
        return self.client.post(f"/api/{path}", json=body).json()

    def turn(self, seat="test", **said):
        return self.post("review", seat=seat, **said)

    def queue(self, size, **said):
        return eventually(lambda: len(items := self.turn(**said)["items"]) == size and items)

    def act(self, act, item, key=None, **fields):
        """Returns why it was refused, if it was."""
        key, result = key or uuid.uuid4().hex, item["result"]
        sent = {"act": act, "key": key, "source": result["source"], "id": result["id"], **fields}
        return eventually(lambda: self.turn(acts=[sent], queue=None)["done"])[key]


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        program = shutil.which("chromium") or shutil.which("chromium-browser")
        # Chromium's sandbox does not start as root.
        yield playwright.chromium.launch(
            executable_path=program, args=_OFFLINE, chromium_sandbox=os.geteuid() != 0
        )


@contextmanager
def retrainer(loop):
    """Its schedule all but never comes."""
    child = Child([*SORTAL, "retrain", "--schedule", "0 0 29 2 *", *loop.flags])
    try:
        yield
    finally:
        child.stop(30)


def slow_link(milliseconds, lost=0):
    """A script that delays requests and answers, and loses that share of the answers after the server has acted."""
    return f"""
        const direct = fetch;
        const wait = () => new Promise((done) => setTimeout(done, {milliseconds} * (0.5 + Math.random())));
        window.fetch = async (...given) => {{
          await wait();
          const response = await direct(...given);
          await wait();
          if (Math.random() < {lost}) throw new TypeError("the connection was lost");
          return response;
        }};
    """
