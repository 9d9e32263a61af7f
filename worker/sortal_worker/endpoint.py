"""`sortal serve`: the HTTP server and its POST /classify handler."""

import asyncio
import time
from contextlib import AsyncExitStack, closing, suppress
from functools import cache, partial
from http import HTTPStatus
from typing import NamedTuple

import structlog
from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from sortal_model.text.preparing import Refusal
from sortal_services.listening import Access, listen, url_of
from sortal_services.messages.readers import DocumentDecoder, DocumentWithInput
from sortal_services.messages.text_columns import TextFieldSelector
from sortal_services.messages.types import LARGEST_RECORD, Document, Outcome, Result, encode
from sortal_services.processes import settle_memory
from sortal_services.serving.blame import ComputeFailure
from sortal_services.serving.champion import Follower
from sortal_services.serving.pipeline import Pipeline, available_cores
from sortal_services.settings import Settings
from sortal_services.tasks import loudly
from sortal_worker.metrics import Metrics, with_probes
from sortal_worker.openapi import MOST_DOCUMENTS, Failure, build_description
from sortal_worker.request_body import assign_ids, is_json_array, split_array
from sortal_worker.request_queue import RequestQueue
from sortal_worker.status import Status
from sortal_worker.tracing import Span, Tracer, tracing

log = structlog.get_logger()

_MAX_BUFFERED_BYTES = 8 * LARGEST_RECORD  # of all request and response bodies together
_TRANSFER_TIMEOUT_SECONDS = 30  # for each read of a request body and each write of a response body
_WRITE_CHUNK_BYTES = 64 * 1024
_TOO_LARGE = f"a request may have {LARGEST_RECORD:,} bytes and {MOST_DOCUMENTS:,} documents"


async def serve_http(settings: Settings) -> None:
    """Until it is cancelled. Requests that have begun are then answered."""
    access = Access("serve", settings.serve_http, settings.serve_token)
    status, processes = Status([]), settings.processes or available_cores()
    async with AsyncExitStack() as stack:
        follower = stack.enter_context(closing(Follower(settings, processes)))
        metrics, tracer = Metrics(status, follower, command="serve"), stack.enter_context(tracing())
        queue = RequestQueue(follower.pipeline, processes, status, metrics, tracer)

        async def describe(_: web.Request) -> web.Response:
            stored_columns = follower.pipeline.version.manifest.text_columns
            text_fields = TextFieldSelector(settings.explicit_text_field, stored_columns).accepted_paths
            description = build_description(access.has_token, text_fields, settings.id_field)
            return web.Response(body=encode(description), content_type="application/json")

        application = with_probes(status, metrics)
        endpoint = _Endpoint(settings, access, follower.pipeline, queue, metrics, tracer)
        application.router.add_post("/classify", endpoint.classify)
        application.router.add_get("/openapi.json", describe)
        tasks = [asyncio.create_task(loudly(queue.process_batches())) for _ in range(processes)]
        for task in tasks:
            stack.callback(task.cancel)
        # A caller who hangs up takes its documents out of the queue.
        runner = await listen(
            application, settings.serve_http, settings.drain_seconds, handler_cancellation=True
        )
        stack.push_async_callback(runner.cleanup)
        status.joined = True
        settle_memory()
        log.info("ready", model=follower.model, processes=processes)
        print(f"ready: {url_of(settings.serve_http)}", flush=True)
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()


class _Reply(NamedTuple):
    status: HTTPStatus
    body: bytes  # JSON


class _Refused(Exception):
    """A whole request is."""

    def __init__(self, status: HTTPStatus, cause: str, message: str, **headers: str) -> None:
        self.reply = _Reply(status, encode(Failure(message, cause)))
        self.headers = {name.replace("_", "-"): value for name, value in headers.items()}

    @staticmethod
    def because(refusal: Refusal) -> _Refused:
        return _Refused(_status_of(refusal), refusal.cause, refusal.message)


class _Endpoint:
    def __init__(
        self,
        settings: Settings,
        access: Access,
        pipeline: Pipeline,
        queue: RequestQueue,
        metrics: Metrics,
        tracer: Tracer | None,
    ) -> None:
        self._pipeline = pipeline
        self._get_decoder = cache(partial(DocumentDecoder, settings.model_copy(update={"format": "json"})))
        self._access, self._queue, self._metrics, self._tracer = access, queue, metrics, tracer
        self._id_field, self._buffered_bytes = settings.id_field, 0

    async def classify(self, request: web.Request) -> web.Response:
        span, headers, body = None, dict[str, str](), bytearray()
        try:
            self._admit(request)
            if self._tracer:
                span, headers = self._tracer.of_request(request.headers)
            await self._read_into(body, request)
            reply = await self._answer(bytes(body), span)
        except _Refused as refused:
            reply, headers = refused.reply, headers | refused.headers
        except asyncio.CancelledError:
            if span:
                span.end()
            raise
        finally:
            self._buffered_bytes -= len(body)
            body.clear()
        self._metrics.responses[str(reply.status.value),] += 1
        if span:
            span.set_attribute("http.response.status_code", reply.status.value)
            span.end()
        return await self._write_reply(request, reply, headers)

    async def _write_reply(
        self, request: web.Request, reply: _Reply, headers: dict[str, str]
    ) -> web.Response:
        """Count `reply.body` as buffered until the kernel has accepted all of it.

        The response object never gets the body, because aiohttp would write it without a timeout and
        retain it for as long as the connection is idle.
        """
        headers = headers | {"Content-Length": str(len(reply.body))}
        response = web.Response(status=reply.status, headers=headers, content_type="application/json")
        if (transport := request.transport) is None:  # the client has disconnected
            return response
        transport.set_write_buffer_limits(0)  # `drain` then waits for an empty write buffer
        self._buffered_bytes += len(reply.body)
        try:
            with suppress(ConnectionError):
                await response.prepare(request)
                for offset in range(0, len(reply.body), _WRITE_CHUNK_BYTES):
                    async with asyncio.timeout(_TRANSFER_TIMEOUT_SECONDS):
                        await response.write(reply.body[offset : offset + _WRITE_CHUNK_BYTES])
                        await request.writer.drain()
        except TimeoutError:
            transport.abort()
        finally:
            self._buffered_bytes -= len(reply.body)
        return response

    def _admit(self, request: web.Request) -> None:
        access = self._access
        if access.lacks_token(request):
            raise _Refused(
                HTTPStatus.UNAUTHORIZED,
                "no-token",
                "the token is missing or wrong",
                WWW_Authenticate="Bearer",
            )
        if not access.has_token and (
            access.is_from_another_site(request) or not access.is_by_our_name(request)
        ):
            message = "without a token, only programs on this machine may ask, at localhost or its address"
            raise _Refused(HTTPStatus.FORBIDDEN, "another-site", message)
        if (request.content_length or 0) > LARGEST_RECORD:
            raise _Refused.because(Refusal("too-large", _TOO_LARGE))
        self._check_room()

    def _check_room(self) -> None:
        if self._queue.is_full or self._buffered_bytes > _MAX_BUFFERED_BYTES:
            raise _Refused(
                HTTPStatus.TOO_MANY_REQUESTS, "full", "too many documents are waiting", Retry_After="1"
            )

    async def _read_into(self, body: bytearray, request: web.Request) -> None:
        """Bytes count as they come, so that a caller who only promises many takes no room."""
        content = request.content
        try:
            while not content.at_eof():
                # As a rule it is all there already, and a timer costs as much as the rest of this.
                more = content.read_nowait() or await asyncio.wait_for(
                    content.readany(), _TRANSFER_TIMEOUT_SECONDS
                )
                body += more
                self._buffered_bytes += len(more)
                if len(body) > LARGEST_RECORD:
                    raise _Refused.because(Refusal("too-large", _TOO_LARGE))
                self._check_room()
        except TimeoutError:
            message = f"nothing of the body came for {_TRANSFER_TIMEOUT_SECONDS} s"
            raise _Refused(HTTPStatus.REQUEST_TIMEOUT, "too-slow", message) from None
        except web.RequestPayloadError, HttpProcessingError:
            raise _Refused(HTTPStatus.BAD_REQUEST, "not-json", "the body is not encoded as it says") from None

    async def _answer(self, body: bytes, span: Span | None) -> _Reply:
        arrived, is_array = time.time(), is_json_array(body)
        values = split_array(body) if is_array else [body]
        if isinstance(values, Refusal):
            raise _Refused.because(values)
        if len(values) > MOST_DOCUMENTS:
            raise _Refused.because(Refusal("too-large", _TOO_LARGE))
        decoder = self._get_decoder(self._pipeline.version.manifest.text_columns)
        decoded = decoder.decode_all(values, [None] * len(values))
        try:
            outcomes = await self._queue.classify(decoded, arrived, span)
        except ComputeFailure as failure:
            raise _Refused(HTTPStatus.SERVICE_UNAVAILABLE, "model-failed", str(failure)) from None
        answers: list[Result | Failure] = []
        ids = assign_ids(values, decoded, self._id_field)
        for id, document, outcome in zip(ids, decoded, outcomes, strict=True):
            if isinstance(outcome, Result) and isinstance(document, Document):
                outcome.id, outcome.metadata = id, document.metadata
                if isinstance(document, DocumentWithInput):
                    outcome.input = document.input
                answers.append(outcome)
            elif isinstance(outcome, Refusal):
                answers.append(Failure(outcome.message, outcome.cause, id))
        if is_array:
            return _Reply(HTTPStatus.OK, encode(answers))
        if self._tracer and span:
            self._tracer.describe(span, outcomes[0])
        return _Reply(_status_of(outcomes[0]), encode(answers[0]))


def _status_of(outcome: Outcome) -> HTTPStatus:
    if isinstance(outcome, Result):
        return HTTPStatus.OK
    return {
        "too-large": HTTPStatus.CONTENT_TOO_LARGE,
        "model-failed": HTTPStatus.UNPROCESSABLE_CONTENT,
    }.get(outcome.cause, HTTPStatus.BAD_REQUEST)
