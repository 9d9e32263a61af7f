"""Training on 25,000 and 250,000 documents: the CPU seconds of an epoch and of all else, and the peak memory.

The documents are made of two halves of AG News descriptions that share a label. Both trainings run at once on one
core, the smaller with a tenth of its time, so that the machine's drift falls on both alike. Each has two epochs, and
the second is timed.
"""

import json
import os
import random
import subprocess
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench_stream import cpu_seconds_of
from common import SORTAL, arguments, report, rows_of, written

NICENESS = {25_000: 9, 250_000: 0}  # by the number of documents

options = arguments(__doc__).parse_args()
by_label, chance = defaultdict(list), random.Random(0)
for row in rows_of(options.data / "agnews" / "train.jsonl.gz"):
    by_label[row["label"]].append(row["text"].split())


def spliced() -> dict:
    label = chance.choice(list(by_label))
    first, second = chance.sample(by_label[label], 2)
    return {"text": " ".join(first[: len(first) // 2] + second[len(second) // 2 :]), "label": label}


def measure(count: int, niceness: int, file: Path) -> None:
    command = ["nice", f"-{niceness}", *SORTAL, "train", file, "--recipe", "fast:epochs=2"]
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    environment = os.environ | {"SORTAL_LOG_FORMAT": "json", "SORTAL_MODELS": str(file.with_suffix(""))}
    with subprocess.Popen(command, env=environment, **streams) as child:
        first, second = (
            cpu_seconds_of(child.pid) for line in child.stderr if json.loads(line)["event"] == "epoch"
        )
        usage = os.wait4(child.pid, 0)[2]
    figures = {
        "CPU seconds an epoch": second - first,
        "All else, CPU seconds": usage.ru_utime + usage.ru_stime - 2 * (second - first),
        "Peak memory, MB": usage.ru_maxrss / 1024,
    }
    report("training-scale", f"{count:,} documents", figures)


os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as threads:
    files = [
        written([spliced() for _ in range(count)], Path(scratch) / f"{count}.jsonl") for count in NICENESS
    ]
    list(threads.map(measure, NICENESS, NICENESS.values(), files))
