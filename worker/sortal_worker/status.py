"""What the worker says of itself: its counts, and whether it can do its job."""

import time
from collections import Counter
from collections.abc import Sequence

import structlog

from sortal_services.kafka.positions import Resumption

log = structlog.get_logger()

_SECONDS_BETWEEN_REMINDERS = 30


class Status:
    def __init__(self, topics: Sequence[str]) -> None:
        self.joined = False
        self.counts: Counter[str] = Counter()  # results, dead_letters, tombstones, batches
        self.lag: dict[tuple[str, int], int] = {}  # by topic and partition
        # By topic. The keys never change, since the consumer's thread counts while a scrape reads.
        self.expired, self.resets = dict.fromkeys(topics, 0), dict.fromkeys(topics, 0)
        self.trouble: dict[str, str] = {}  # stage: cause
        self._reported: dict[str, float] = {}

    def report(self, stage: str, cause: str) -> None:
        now = time.monotonic()
        if self.trouble.get(stage) != cause or now - self._reported[stage] > _SECONDS_BETWEEN_REMINDERS:
            log.error("not ready; retrying", stage=stage, cause=cause)
            self._reported[stage] = now
        self.trouble[stage] = cause

    def report_loss(self, topic: str, partition: int, resumed: Resumption) -> None:
        self.expired[topic] += resumed.expired
        self.resets[topic] += resumed.starts_over
        counted = {"count": resumed.expired} if resumed.expired else {}
        log.warning(
            "records lost",
            topic=topic,
            partition=partition,
            cause=resumed.loss,
            **counted,
            going_on_at=resumed.offset,
        )

    def clear(self, stage: str) -> None:
        if self.trouble.pop(stage, None):
            log.info("recovered", stage=stage)

    @property
    def not_ready_because(self) -> str | None:
        return "; ".join(self.trouble.values()) or (None if self.joined else "not yet in the consumer group")
