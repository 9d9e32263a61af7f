"""OpenTelemetry spans for sampled documents, set up by the usual OTEL_* variables. No span holds text, a key or an id.

Sampling is decided here for a batch at once, since the SDK would spend microseconds on turning each span down.
"""

import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np
import structlog

from sortal_model.errors import SortalError
from sortal_model.text.preparing import Refusal
from sortal_services.messages.types import Headers, Outcome, Record
from sortal_worker.metrics import Stages

log = structlog.get_logger()

type Span = Any

_PARENT, _STATE = "traceparent", "tracestate"
_TRACEPARENT = re.compile(rb"\s*(?!ff)[0-9a-f]{2}-[0-9a-f]{16}([0-9a-f]{16})-[0-9a-f]{16}-([0-9a-f]{2})")
_EXPORTERS = {"http/protobuf": "http", "grpc": "grpc"}


@contextmanager
def tracing() -> Iterator[Tracer | None]:
    """None, and nothing imported, unless the variables ask for traces."""
    exporter = _variable("TRACES_EXPORTER") or ("otlp" if _of_otlp("ENDPOINT") else "none")
    if exporter == "none" or _variable("SDK_DISABLED") == "true":
        yield None
        return
    try:
        provider = _provider(exporter, _of_otlp("PROTOCOL") or "http/protobuf")
        tracer = Tracer(provider)
    except (ImportError, SortalError) as error:
        # A cluster may set these variables for every program in it, so they stop nothing.
        cause = "install sortal as '.[otel]'" if isinstance(error, ImportError) else str(error)
        log.warning("traces are off", cause=cause)
        yield None
        return
    try:
        yield tracer
    finally:
        provider.shutdown()


def _variable(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip().lower()


def _of_otlp(name: str) -> str:
    return _variable(f"EXPORTER_OTLP_TRACES_{name}") or _variable(f"EXPORTER_OTLP_{name}")


def _provider(exporter: str, protocol: str) -> Any:
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from opentelemetry.sdk.trace.sampling import ALWAYS_ON

    if "otlp" not in exporter.split(",") or protocol not in _EXPORTERS:
        raise SortalError(f"only OTLP is supported, over {' or '.join(_EXPORTERS)}")
    module = import_module(f"opentelemetry.exporter.otlp.proto.{_EXPORTERS[protocol]}.trace_exporter")
    resource = Resource.create({"service.name": "sortal"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(ALWAYS_ON, resource, shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(module.OTLPSpanExporter()))
    return provider


class Sampler:
    """The specification's six."""

    def __init__(self, name: str, argument: str) -> None:
        self._follows_parent = name.startswith("parentbased_")
        shares = {"always_on": "1", "always_off": "0", "traceidratio": argument or "1"}
        try:
            self._share = float(shares[name.removeprefix("parentbased_")])
        except KeyError, ValueError:
            raise SortalError(f"the sampler {name} {argument} is not supported") from None
        self._random = np.random.default_rng()

    def among(self, headers: Sequence[Headers]) -> list[int]:
        """The places of those that are sampled."""
        sampled = self._random.random(len(headers)) < self._share
        for place, own in enumerate(headers) if any(headers) else ():
            if own and (parent := _TRACEPARENT.match(dict(own).get(_PARENT) or b"")):
                sampled[place] = (
                    int(parent[2], 16) & 1
                    if self._follows_parent
                    else int(parent[1], 16) < self._share * 2**64
                )
        return np.flatnonzero(sampled).tolist()


class Tracer:
    def __init__(self, provider: Any) -> None:
        from opentelemetry import trace
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        self._sampler = Sampler(
            _variable("TRACES_SAMPLER") or "parentbased_always_on", _variable("TRACES_SAMPLER_ARG")
        )
        self._api, self._tracer, self._w3c = (
            trace,
            provider.get_tracer("sortal"),
            TraceContextTextMapPropagator(),
        )

    def _start(
        self, name: str, kind: str, headers: Headers, started: float, attributes: dict[str, Any]
    ) -> tuple[Span, dict[str, str]]:
        """A span that continues the trace in `headers`, and the headers that carry it on."""
        given = {key: value.decode("latin-1") for key, value in headers if value and key in (_PARENT, _STATE)}
        span = self._tracer.start_span(
            name,
            self._w3c.extract(given),
            self._api.SpanKind[kind],
            attributes,
            start_time=int(started * 1e9),
        )
        onward: dict[str, str] = {}
        self._w3c.inject(onward, self._api.set_span_in_context(span))
        return span, onward

    def of_records(self, records: Sequence[Record], started: float) -> dict[int, Span]:
        """Spans for some, by their places. Those records' headers now name their spans."""
        spans = {}
        for place in self._sampler.among([each.headers for each in records]):
            record = records[place]
            attributes = {
                "messaging.system": "kafka",
                "messaging.operation.type": "process",
                "messaging.destination.name": record.topic,
                "messaging.destination.partition.id": str(record.partition),
                "messaging.kafka.offset": record.offset,
            }
            spans[place], onward = self._start(
                f"process {record.topic}", "CONSUMER", record.headers, started, attributes
            )
            others = [header for header in record.headers if header[0] not in onward]
            record.headers = [*others, *((key, value.encode()) for key, value in onward.items())]
        return spans

    def of_request(self, headers: Mapping[str, str]) -> tuple[Span | None, dict[str, str]]:
        """A span if it is sampled, and the headers for its response."""
        own = [
            (name, headers[name].encode("utf-8", "replace")) for name in (_PARENT, _STATE) if name in headers
        ]
        if not self._sampler.among([own]):
            return None, {}
        attributes = {"http.request.method": "POST", "http.route": "/classify"}
        return self._start("POST /classify", "SERVER", own, time.time(), attributes)

    def link(self, spans: Sequence[Span], stages: Stages, size: int) -> None:
        """To the stages of their batch, which is a trace of its own since it serves many."""
        times = {name: (int(start * 1e9), int((start + own) * 1e9)) for name, (start, own) in stages.items()}
        attributes = {"messaging.batch.message_count": size}
        batch = self._tracer.start_span("batch", attributes=attributes, start_time=times["decode"][0])
        for name, (start, end) in times.items():
            stage = self._tracer.start_span(name, self._api.set_span_in_context(batch), start_time=start)
            stage.end(end)
            for span in spans:
                span.add_link(stage.get_span_context())
        batch.end(times["write"][1])

    def describe(self, span: Span, outcome: Outcome) -> None:
        if isinstance(outcome, Refusal):
            span.set_attribute("error.type", outcome.cause)
            span.set_status(self._api.StatusCode.ERROR)
        else:
            shown = ("label", "confidence", "needs_review", "model", "stage")
            span.set_attributes(
                {f"sortal.{name}": own for name in shown if (own := getattr(outcome, name)) is not None}
            )
