"""The dashboard after 100,000 and a million results: how long each page takes to load, and the server's memory."""

import sys
import time
from contextlib import closing
from pathlib import Path

from bench_stream import Stream, largest_megabytes
from common import arguments, numbered, report, rows_of, trained
from sortal.local.servers import local_servers
from sortal_services.settings import Settings

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.dashboard import Dashboard, chromium

_AT_ONCE = 100_000


def milliseconds_to_load(browser, url: str) -> int:
    """In a new tab, until the page has drawn its data."""
    with browser.new_page() as page:
        started = time.perf_counter()
        page.goto(url, wait_until="commit")
        page.wait_for_selector("[data-loaded]")
        return round(1000 * (time.perf_counter() - started))


options = arguments(__doc__).parse_args()
models, rows = trained(options, "mr"), rows_of(options.data / "mr" / "test.jsonl.gz")
with local_servers(Settings()) as servers:
    stream = Stream(servers)
    worker = stream.start_worker("--models", models)
    with closing(Dashboard([*stream.flags, "--models", models])) as dashboard, chromium() as browser:
        milliseconds_to_load(browser, dashboard.url)  # the browser's own start
        for sent in range(_AT_ONCE, 1_000_001, _AT_ONCE):
            stream.produce(numbered(rows, _AT_ONCE, sent))
            if sent in (100_000, 1_000_000):
                while dashboard.get("live")["total"] < sent:
                    time.sleep(0.5)
                source = "&".join(
                    f"{name}={value}"
                    for name, value in dashboard.get("live")["latest"][0]["result"]["source"].items()
                )
                pages = {
                    "live": "live",
                    "review": "review",
                    "why": f"why?{source}",
                    "labels": "labels",
                    "models": "models",
                }
                times = {
                    name.title(): milliseconds_to_load(browser, f"{dashboard.url}/#{path}")
                    for name, path in pages.items()
                }
                report(
                    "dashboard",
                    f"After {sent:,} results",
                    times | {"The server's memory, MB": largest_megabytes(dashboard.child)},
                )
    worker.stop(30)
