"""/livez, /readyz and /metrics. Compute processes send their figures with each answer, so all are kept here."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from aiohttp import web
from numpy.typing import ArrayLike
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    InfoMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from sortal_model.arrays import Floats
from sortal_model.scoring.predictions import UNFAMILIAR
from sortal_model.text.preparing import Refusal
from sortal_services.serving.batching import Answer
from sortal_services.serving.champion import Follower
from sortal_services.serving.shadow import Shadow
from sortal_services.statistics import Drift
from sortal_services.store.runs import OUTCOMES
from sortal_services.store.shadow import Trial
from sortal_worker.status import Status

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_DRIFTS = {
    "label": "The share of recent results that would have to change label to match the training mix",
    "confidence": "Recent mean confidence, less that on the held-out examples",
    "unknown_words": "The recent share of words that training never saw, less that in the held-out examples",
}


type Stages = dict[str, tuple[float, float]]  # when each began, in Unix seconds, and how long it took


def stages_of(answer: Answer, decode: tuple[float, float], write: tuple[float, float]) -> Stages:
    """A cascade parses and scores by turns. Here each is summed, and they are laid end to end."""
    stages, started = {"decode": decode}, answer.started
    for stage in ("parse", "score"):
        if (seconds := answer.counters.get(f"{stage}_seconds")) is not None:
            stages[stage], started = (started, seconds), started + seconds
    return stages | {"write": write}


class _Histogram:
    """Takes a batch's values at once. prometheus_client's own takes a lock for each."""

    def __init__(self, bounds: Sequence[float]) -> None:
        self._bounds, self._counts, self._sum = bounds, np.zeros(len(bounds) + 1), 0.0

    def observe(self, values: ArrayLike) -> None:
        self._counts += np.bincount(np.searchsorted(self._bounds, values), minlength=len(self._counts))
        self._sum += float(np.asarray(values).sum())

    def add_to(self, family: HistogramMetricFamily, *labels: str) -> HistogramMetricFamily:
        names = [*(str(float(bound)) for bound in self._bounds), "+Inf"]
        family.add_metric(labels, list(zip(names, np.cumsum(self._counts).tolist(), strict=True)), self._sum)
        return family


class Metrics(Collector):
    def __init__(
        self, status: Status, follower: Follower, shadow: Shadow | None = None, command: str = "worker"
    ) -> None:
        self._status, self._follower, self._shadow, self._command = status, follower, shadow, command
        self.responses: Counter[tuple[str, ...]] = Counter()  # over HTTP, by status
        self._stages = {stage: _Histogram(_SECONDS) for stage in ("decode", "parse", "score", "write")}
        self._end_to_end = _Histogram((*_SECONDS[2:], 30, 60, 300, 1800))
        self._sizes = _Histogram((1, 2, 5, 10, 25, 50, 100, 250, 500, 1000))
        self._confidences = _Histogram((0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99))
        self._labels: Counter[tuple[str, ...]] = Counter()
        self._dead_letters: Counter[tuple[str, ...]] = Counter()
        self._cache = Counter({("hit",): 0, ("miss",): 0})
        self._reviews = self._unfamiliar = self._passed_on = self._encoded = 0
        self._drift_of, self._drift = "", Drift(None)

    def observe(
        self, answer: Answer, refusals: Iterable[tuple[Refusal, str]], arrivals: Floats, stages: Stages
    ) -> None:
        """A batch that is delivered. Each refusal comes with its stage, and `arrivals` are in Unix seconds."""
        counters = answer.counters
        for stage, (_, seconds) in stages.items():
            self._stages[stage].observe([seconds])
        predictions, version = answer.predictions, answer.version
        labels, confidences = predictions.label_counts(), predictions.scores[:, 0]
        self._labels.update({(label,): count for label, count in labels.items()})
        self._reviews += int(predictions.needs_review.sum())
        self._unfamiliar += int(np.count_nonzero(predictions.reasons == UNFAMILIAR))
        self._passed_on += int(counters.get("passed_on", 0))
        self._encoded += int(counters.get("encoded", 0))
        self._dead_letters.update((stage, refusal.cause) for refusal, stage in refusals)
        self._cache["miss",] += int(counters.get("cache_misses", 0))
        self._cache["hit",] += int(counters.get("cache_requests", 0) - counters.get("cache_misses", 0))
        self._sizes.observe([len(arrivals)])
        self._confidences.observe(confidences)
        self._end_to_end.observe(np.maximum(0, time.time() - arrivals[arrivals > 0]))
        if version.name != self._drift_of:
            self._drift_of, self._drift = version.name, Drift(version.manifest.baseline)
        self._drift.observe(confidences, labels, counters)

    def collect(self) -> Iterator[Metric]:
        status, follower = self._status, self._follower
        outcomes = {(name,): status.counts[f"{name}s"] for name in ("result", "dead_letter", "tombstone")}
        yield _counter("documents", "Records that are dealt with", ["outcome"], outcomes)
        yield _counter("predictions", "Results", ["label"], self._labels)
        yield _counter("needs_review", "Results that need review", [], {(): self._reviews})
        yield _counter(
            "unfamiliar", "Results for texts that are unlike every example", [], {(): self._unfamiliar}
        )
        yield _counter("passed_on", "Results from any stage but the first", [], {(): self._passed_on})
        yield _counter(
            "encoder_results", "Results from the encoder, the dearest stage", [], {(): self._encoded}
        )
        yield _counter("dead_letters", "Dead letters", ["stage", "cause"], self._dead_letters)
        for name, meaning, counts in (
            ("expired_records", "Records that Kafka dropped before they were read", status.expired),
            (
                "partition_resets",
                "Partitions read from the start, being made again or cut short",
                status.resets,
            ),
        ):
            yield _counter(name, meaning, ["topic"], {(topic,): n for topic, n in counts.items()})
        yield _counter("parse_cache_requests", "Texts looked for in Redis", ["result"], self._cache)
        yield _counter(
            "model_swaps",
            "New champions that were seen",
            ["outcome"],
            {(name,): n for name, n in follower.swaps.items()},
        )
        yield InfoMetricFamily("sortal_model", "The version in service", {"version": follower.model})
        ready = GaugeMetricFamily("sortal_ready", "1 while /readyz succeeds", labels=["command"])
        ready.add_metric([self._command], status.not_ready_because is None)
        yield ready

        stages = HistogramMetricFamily(
            "sortal_stage_duration_seconds", "A batch's time in a stage", labels=["stage"]
        )
        for stage, histogram in self._stages.items():
            histogram.add_to(stages, stage)
        yield stages
        yield self._end_to_end.add_to(
            HistogramMetricFamily("sortal_end_to_end_seconds", "From a record's timestamp to its outcome")
        )
        yield self._sizes.add_to(HistogramMetricFamily("sortal_batch_size", "Records in a batch"))
        yield self._confidences.add_to(HistogramMetricFamily("sortal_confidence", "Results' confidence"))

        lag = GaugeMetricFamily(
            "sortal_consumer_lag", "Records past the commit", labels=["topic", "partition"]
        )
        for (topic, partition), records in status.lag.items():
            lag.add_metric([topic, str(partition)], records)
        yield lag
        for name, value in self._drift.measures().items() if self._drift_of == follower.model else ():
            yield GaugeMetricFamily(f"sortal_{name}_drift", _DRIFTS[name], value)

        if self.responses:
            yield _counter("http_responses", "Answers to POST /classify", ["status"], self.responses)
        if self._shadow and (trial := self._shadow.trial):
            yield from _of_shadow(trial)

        runs = follower.runs
        yield _counter(
            "training_runs",
            "Retraining runs on this store",
            ["outcome"],
            {(name,): runs.outcomes.get(name, 0) for name in OUTCOMES},
        )
        yield _counter(
            "corrections", "Corrections taken into this store, as of its last run", [], {(): runs.corrections}
        )
        yield GaugeMetricFamily(
            "sortal_training_refusals_in_a_row",
            "Runs refused since the last promotion",
            runs.refusals_in_a_row,
        )
        if runs.last_success:
            yield GaugeMetricFamily(
                "sortal_last_training_success_timestamp_seconds",
                "When a run last ended without failing",
                runs.last_success,
            )


def _of_shadow(trial: Trial) -> Iterator[Metric]:
    figures = trial.figures
    yield InfoMetricFamily(
        "sortal_shadow", "The version on trial", {"version": trial.version, "against": trial.against}
    )
    outcomes = {"agreed": figures.documents - figures.changed, "changed": figures.changed}
    outcomes |= {"skipped": figures.skipped, "failed": figures.failed}
    yield _counter(
        "shadow_documents",
        "Documents picked for the shadow",
        ["outcome"],
        {(name,): n for name, n in outcomes.items()},
    )
    moves = {(each.old, each.new): each.count for each in figures.moves}
    yield _counter("shadow_label_changes", "The commonest of its changes", ["old", "new"], moves)
    sides = {("champion",): figures.champion, ("shadow",): figures.shadow}
    for name, meaning in (("needs_review", "Those that need review"), ("cpu_seconds", "What they cost")):
        yield _counter(
            f"shadow_{name}", meaning, ["by"], {side: getattr(own, name) for side, own in sides.items()}
        )


def _counter(name: str, meaning: str, labels: list[str], counts: Mapping[Any, float]) -> Metric:
    family = CounterMetricFamily(f"sortal_{name}", meaning, labels=labels)
    for values, count in counts.items():
        family.add_metric(values, count)
    return family


def with_probes(status: Status, collected: Metrics) -> web.Application:
    async def live(_: web.Request) -> web.Response:
        return web.Response(text="live\n")

    async def ready(_: web.Request) -> web.Response:
        cause = status.not_ready_because
        return web.Response(text=f"{cause or 'ready'}\n", status=503 if cause else 200)

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(collected), headers={"Content-Type": CONTENT_TYPE_LATEST})

    application = web.Application()
    application.add_routes([web.get("/metrics", metrics)])
    application.add_routes([web.get("/livez", live), web.get("/healthz", live), web.get("/readyz", ready)])
    return application
