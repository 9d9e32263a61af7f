"""Counts and seconds, by name, that some work adds up for the metrics."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

Counters = defaultdict[str, float]


def new_counters() -> Counters:
    return defaultdict(float)


@contextmanager
def timed(counters: Counters, stage: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    counters[f"{stage}_seconds"] += time.perf_counter() - started
