"""How a request reaches a page's function, and what every answer has."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Mapping
from concurrent.futures import Future
from typing import Any, get_type_hints

import msgspec
from aiohttp import web
from aiokafka.errors import KafkaError

from sortal_dashboard.stream.documents import KAFKA_IS_AWAY
from sortal_dashboard.stream.watcher import Watcher
from sortal_dashboard.versions import Versions
from sortal_model.errors import SortalError, cause_of
from sortal_model.text.preparing import Refusal
from sortal_services.messages.types import decode_body, encode

type Json = dict[str, Any]
# One that takes an argument is a POST, whose body has that argument's type. The others are GETs.
type Work = Callable[..., Awaitable[Json]]


def routes_for(works: Mapping[str, Work], versions: Versions, watcher: Watcher) -> list[web.RouteDef]:
    def route(path: str, work: Work) -> web.RouteDef:
        decoders = [
            msgspec.json.Decoder(shape) for name, shape in get_type_hints(work).items() if name != "return"
        ]

        async def answer(request: web.Request) -> web.Response:
            try:
                body, status = await work(*[_decoded(await request.read(), each) for each in decoders]), 200
            except (SortalError, OSError, KafkaError) as error:
                body, status = (
                    {"error": KAFKA_IS_AWAY if isinstance(error, KafkaError) else cause_of(error)},
                    400,
                )
            body |= {"champion": versions.pointer.champion, "troubles": watcher.troubles}
            return web.Response(body=encode(body), status=status, content_type="application/json")

        return web.route("POST" if decoders else "GET", f"/api/{path}", answer)

    return [route(*each) for each in works.items()]


def _decoded(data: bytes, decoder: msgspec.json.Decoder[Any]) -> Any:
    body = decode_body(data, decoder)
    if isinstance(body, Refusal):
        raise SortalError(body.message)
    return body


async def aside[Value](work: Callable[[], Value]) -> Value:
    """For work that may take minutes. Unlike asyncio's threads, this one does not hold up the server's exit."""
    outcome = Future[Value]()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(work())
            except Exception as error:
                outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(outcome)


class Shared[Value]:
    """Slow work that every open page wants. It is done once for each state of what it depends on."""

    def __init__(self) -> None:
        self._state: Hashable = None
        self.task: asyncio.Task[Value] | None = None

    def of(self, state: Hashable, work: Callable[[], Coroutine[Any, Any, Value]]) -> asyncio.Task[Value]:
        """Work that is under way is not begun again, even for a later state."""
        if self.task is None or (self.task.done() and state != self._state):
            self._state, self.task = state, asyncio.create_task(work())
            self.task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return self.task

    def forget(self) -> None:
        self.task = None
