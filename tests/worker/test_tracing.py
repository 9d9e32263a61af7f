import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import httpx
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as otlp_grpc

from sortal.local.server import free_port
from sortal_worker.tracing import Sampler
from support.commands import TEXTS
from support.stream import document, numbered

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
SAMPLED, UNSAMPLED = (f"00-{TRACE}-{PARENT}-{flags}".encode() for flags in ("01", "00"))


@contextmanager
def over_http(received):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            received.append(otlp.ExportTraceServiceRequest.FromString(body))
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        server.shutdown()


@contextmanager
def over_grpc(received):
    class Service(otlp_grpc.TraceServiceServicer):
        def Export(self, request, _):
            received.append(request)
            return otlp.ExportTraceServiceResponse()

    otlp_grpc.add_TraceServiceServicer_to_server(Service(), server := grpc.server(ThreadPoolExecutor(1)))
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}", "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}
    server.stop(0).wait()


def spans_in(received):
    return [
        span
        for each in received
        for own in each.resource_spans
        for scope in own.scope_spans
        for span in scope.spans
    ]


@pytest.mark.parametrize("collector", [over_http, pytest.param(over_grpc, marks=pytest.mark.slow)])
def test_a_sampled_document_continues_its_trace_and_its_result_carries_that_on(stream, collector):
    received, sampling = [], {"OTEL_TRACES_SAMPLER": "parentbased_always_off", "NO_PROXY": "127.0.0.1"}
    with collector(received) as variables:
        worker = stream.create().start_worker(variables=variables | sampling)
        stream.produce(
            [
                {
                    "value": document("secret-id", TEXTS[0]),
                    "headers": [("traceparent", SAMPLED), ("tracestate", b"a=b")],
                },
                {"value": document("2", TEXTS[1]), "headers": [("traceparent", UNSAMPLED)]},
                {"value": document("3", TEXTS[2]), "headers": [("traceparent", b"\xff nonsense")]},
                {"value": b"junk", "headers": [("traceparent", SAMPLED)]},
            ]
        )
        first, second, third = (dict(each.headers) for each in stream.read("results", 3))
        [dead] = stream.read("dead-letters", 1)
        assert worker.stop() == 0
    by_id = {span.span_id: span for span in spans_in(received)}
    result, refused = (span for span in by_id.values() if span.trace_id.hex() == TRACE)
    assert result.parent_span_id.hex() == PARENT and refused.status.code == refused.status.STATUS_CODE_ERROR
    assert (first["traceparent"], first["tracestate"]) == (
        f"00-{TRACE}-{result.span_id.hex()}-01".encode(),
        b"a=b",
    )
    assert refused.span_id.hex().encode() in dict(dead.headers)["traceparent"]
    assert (second["traceparent"], third["traceparent"]) == (UNSAMPLED, b"\xff nonsense")
    assert {each.key: each.value.string_value for each in result.attributes}["sortal.label"] == first[
        "sortal.label"
    ].decode()
    stages = [by_id[link.span_id] for link in result.links]
    assert [each.name for each in stages] == ["decode", "parse", "score", "write"]
    assert all(
        result.start_time_unix_nano <= each.start_time_unix_nano < result.end_time_unix_nano
        for each in stages
    )
    sent = b"".join(each.SerializeToString() for each in received)
    assert b"sortal" in sent and b"secret-id" not in sent and TEXTS[0][:20].encode() not in sent


def test_a_request_continues_its_trace(stream, quick_models):
    with over_http(received := []) as variables:
        server = stream.start_worker(
            command="serve", models=quick_models, variables=variables | {"NO_PROXY": "127.0.0.1"}
        )
        url = f"http://127.0.0.1:{server.port}/classify"
        response = httpx.post(url, json={"text": TEXTS[0]}, headers={"traceparent": SAMPLED}, trust_env=False)
        assert server.stop() == 0
    [span] = (each for each in spans_in(received) if each.parent_span_id.hex() == PARENT)
    assert span.links and span.span_id.hex() in response.headers["traceparent"]


def test_a_collector_that_is_away_costs_no_result(stream, quick_models):
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}", "NO_PROXY": "127.0.0.1"}
    stream.create().produce(numbered(5000))
    stream.start_worker(models=quick_models, variables=variables)
    assert stream.ids(5000) == list(range(5000))


def test_a_ratio_goes_by_the_trace_id_or_by_the_parent_as_its_name_says():
    low = f"00-{TRACE[:16]}{'0' * 15}1-{PARENT}-00".encode()
    headers = [[("traceparent", each)] for each in (SAMPLED, low)]
    assert Sampler("traceidratio", "0.01").among(headers) == [1]
    assert Sampler("parentbased_traceidratio", "0.01").among(headers) == [0]
    assert 800 < len(Sampler("parentbased_traceidratio", "0.01").among([()] * 100_000)) < 1200
