"""Two workers under steady load, while the champion is changed back and forth."""

import asyncio
import json
import shutil
import tempfile
import threading
import time
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from aiokafka import AIOKafkaProducer

from bench_stream import Stream
from common import arguments, report, rows_of, sortal, trained
from sortal.local.servers import local_servers
from sortal_services.settings import Settings

parser = arguments(__doc__)
parser.add_argument("--rate", type=int, default=200, help="documents a second")
parser.add_argument("--swaps", type=int, default=6)
options = parser.parse_args()
texts = [row["text"] for row in rows_of(options.data / "r8" / "test.jsonl.gz")]
done, sent = threading.Event(), 0


async def produce_steadily(stream: Stream) -> None:
    global sent
    async with AIOKafkaProducer(bootstrap_servers=stream.servers.kafka.address) as producer:
        started = time.monotonic()
        while not done.is_set():
            value = json.dumps({"id": sent, "text": f"{texts[sent % len(texts)]} {sent}"}).encode()
            await producer.send(f"{stream.prefix}.documents", value, partition=sent % 4)
            sent += 1
            await asyncio.sleep(started + sent / options.rate - time.monotonic())


with tempfile.TemporaryDirectory() as scratch, local_servers(Settings()) as servers:
    models = shutil.copytree(trained(options, "r8"), Path(scratch) / "models")
    # The same weights under another name cost as much to copy, verify and load.
    shutil.copytree(models / "versions" / "v1", models / "versions" / "v2")
    stream = Stream(servers)
    workers = [stream.start_worker("--models", models, "--redis", servers.redis.url) for _ in range(2)]
    time.sleep(12)  # for the group to settle
    load = threading.Thread(target=asyncio.run, args=[produce_steadily(stream)])
    load.start()
    for swap in range(options.swaps):
        time.sleep(8)
        sortal("models", "promote", f"v{2 - swap % 2}", "--models", models)
    time.sleep(8)
    done.set()
    load.join()
    stream.results(sent)
    for worker in workers:
        worker.stop(30)
    results, history = stream.results(), json.loads((models / "champion.json").read_text())["history"][1:]

# Each partition has one worker, so the slowest partition shows the slowest worker.
partitions = [
    sorted((r["at"], r["model"]) for r in results if r["source"]["partition"] == p) for p in range(4)
]
delays = []
for step in history:
    promoted = datetime.fromisoformat(step["at"]).timestamp() * 1000
    firsts = (
        next(at for at, model in each if at > promoted and model == step["version"]) for each in partitions
    )
    delays.append(round((max(firsts) - promoted) / 1000, 2))
ids = {result["id"] for result in results}
report(
    "swapping",
    f"{options.swaps} promotions",
    {
        "Documents": sent,
        "Lost": sent - len(ids),
        "Repeated": len(results) - len(ids),
        "Longest until both serve, s": max(delays),
        "Longest gap in a partition, ms": max(b[0] - a[0] for each in partitions for a, b in pairwise(each)),
    },
)
