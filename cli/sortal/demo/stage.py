"""The demo's worker, and what it puts on the screen."""

import asyncio
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec
from rich.console import Console
from rich.text import Text

from sortal.local.server import free_port
from sortal.local.servers import Servers
from sortal_model.errors import SortalError
from sortal_services.files.columns import ReadOptions
from sortal_services.files.reading import read_rows
from sortal_services.files.rows import Row
from sortal_services.kafka.reading import open_topic
from sortal_services.kafka.sending import send_documents
from sortal_services.kafka.topics import Topics
from sortal_services.messages.types import Result
from sortal_services.processes import Child
from sortal_services.settings import Settings, load_settings

TICKETS = Path(__file__).parent / "tickets.jsonl"
_SHOWN = 40
_console = Console(highlight=False, markup=False, emoji=False)


def tickets() -> list[Row]:
    return list(read_rows(TICKETS, ReadOptions(Settings.model_construct(), needs_label=True)))


class Stage:
    def __init__(self, servers: Servers, folder: Path) -> None:
        self._flags = {
            "models": str(folder / "models"),
            "brokers": servers.kafka.address,
            "redis": servers.redis.url,
        }
        # The user's own settings may name a real cluster, so they are kept out of sight.
        for name in [name for name in os.environ if name.upper().startswith("SORTAL_")]:
            del os.environ[name]
        os.chdir(folder)
        os.environ["SORTAL_COPIES_DIR"] = str(folder / "copies")
        self.settings, self.redis_url = load_settings(**self._flags), servers.redis.url
        self._worker: Child | None = None
        self._dashboard: Child | None = None
        self._retrainer: Child | None = None
        self._port = free_port()

    @staticmethod
    def heading(text: str) -> None:
        _console.print(f"\n{text}", style="bold")

    @staticmethod
    def say(text: str) -> None:
        _console.print(text, soft_wrap=True)

    def start_worker(self) -> None:
        self._worker = self._start("worker", "--processes=1")

    def start_dashboard(self) -> None:
        self._dashboard = self._start("dashboard", f"--http={self._port}")
        self.say(f"The dashboard is at http://127.0.0.1:{self._port}/")

    def _start(self, *words: str) -> Child:
        flags = [f"--{name}={value}" for name, value in self._flags.items()]
        environment = os.environ | {"SORTAL_LOG_LEVEL": "warning"}
        return Child(
            [sys.executable, "-P", "-m", "sortal", *words, *flags], env=environment, stdout=subprocess.DEVNULL
        )

    async def stream(self, rows: Sequence[Row], pausing_until: str | None = None) -> list[Result]:
        """The first go one at a time and are shown; slowly, until the named version answers. The rest go at once."""
        results: dict[str, Result] = {}
        async with open_topic(self.settings, Topics.of(self.settings).results) as reader:
            fetches = reader.follow("latest")

            async def answered(some: Sequence[Row]) -> None:
                await send_documents(some, self.settings)
                while not all(row.id in results for row in some):
                    found = (
                        msgspec.json.decode(record.value or b"", type=Result)
                        for record in await anext(fetches)
                    )
                    results.update((result.id, result) for result in found)
                    if self._worker is None or self._worker.process.poll() is not None:
                        raise SortalError("the demo's worker stopped")

            for row in rows[:_SHOWN]:
                await answered([row])
                _show(result := results[row.id], row)
                await asyncio.sleep(
                    0.5 if pausing_until not in (None, result.model) else 0.04 * _console.is_terminal
                )
            await answered(rows[_SHOWN:])
        own = [results[row.id] for row in rows]
        right = sum(result.label == row.label for result, row in zip(own, rows, strict=True))
        unsure, encoded = sum(each.needs_review for each in own), sum(each.stage == "encoder" for each in own)
        self.say(
            f"{right} of {len(own)} right; {unsure} marked for review (?); "
            f"{encoded / len(own):.0%} went on to the encoder"
        )
        return own

    def invite(self) -> None:
        self._retrainer = self._start("retrain", "--schedule=0 3 * * *")  # for the dashboard's "Retrain now"
        sortal, brokers = Path(sys.executable).with_name("sortal"), self._flags["brokers"]
        self.heading("Still running. Try these in another terminal, and press Ctrl-C here to stop.")
        self.say(f'  echo "Where is my parcel?" | {sortal} send - --brokers {brokers}')
        self.say(f"  {sortal} tail --brokers {brokers}")
        self.say(f"Or watch, review and ask why at http://127.0.0.1:{self._port}/")

    def close(self) -> None:
        for child in filter(None, (self._retrainer, self._dashboard, self._worker)):
            child.stop(30)


def _show(result: Result, ticket: Row) -> None:
    right = result.label == ticket.label
    line = Text.assemble(
        (f"{result.model} ", "dim"),
        (f"{'✓' if right else '✗'} {result.label:<9}", "green" if right else "red"),
        f"{result.confidence:4.0%}{'?' if result.needs_review else ' '} ",
        " ".join(ticket.text.split()),
    )
    _console.print(line, no_wrap=True, overflow="ellipsis")
