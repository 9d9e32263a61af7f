"""What every server of ours shares: where it listens, and who may ask."""

import asyncio
import hmac
import ipaddress
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import SecretStr
from yarl import URL

from sortal_model.errors import SortalError

_SHORTEST_TOKEN = 16


def host_and_port(address: str) -> tuple[str, int]:
    """A port alone is on loopback."""
    host, _, port = address.rpartition(":")
    return host.strip("[]") or "127.0.0.1", int(port)


def url_of(address: str) -> str:
    host, port = host_and_port(address)
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/"


class _DrainingRunner(web.AppRunner):
    """Lets the requests in progress finish, for up to `drain_seconds`, before aiohttp's shutdown begins.

    That shutdown discards all further input, so a handler would wait forever for the rest of a request body.
    """

    def __init__(self, application: web.Application, drain_seconds: float, **options: Any) -> None:
        super().__init__(application, access_log=None, shutdown_timeout=1, **options)
        self._drain_seconds, self._is_draining = drain_seconds, False
        self._request_tasks: set[asyncio.Task[Any]] = set()

        @web.middleware
        async def track_request(request: web.Request, handler: Handler) -> web.StreamResponse:
            if task := asyncio.current_task():  # it ends once the response is written
                self._request_tasks.add(task)
                task.add_done_callback(self._request_tasks.discard)
            return await handler(request)

        application.middlewares.insert(0, track_request)
        application.on_response_prepare.append(self._disable_keep_alive_if_draining)

    async def _disable_keep_alive_if_draining(self, _: web.Request, response: web.StreamResponse) -> None:
        if self._is_draining:
            response.force_close()
            response.headers["Connection"] = "close"

    async def cleanup(self) -> None:
        self._is_draining = True
        for site in self.sites:
            await site.stop()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._drain_seconds):
                while self._request_tasks:
                    await asyncio.wait(self._request_tasks)
        for task in self._request_tasks:
            task.cancel()
        await super().cleanup()


async def listen(
    application: web.Application, address: str, drain_seconds: float = 1, **options: Any
) -> web.AppRunner:
    runner = _DrainingRunner(application, drain_seconds, **options)
    await runner.setup()
    try:
        await web.TCPSite(runner, *host_and_port(address), backlog=1024).start()
    except (OSError, OverflowError) as error:
        raise SortalError(f"cannot listen on {address}: {error}") from None
    return runner


class Access:
    def __init__(
        self, server: str, address: str, token: SecretStr | None, names: Collection[str] = ()
    ) -> None:
        """Raises if the server would be open to the network. `names` are those that it has behind a proxy."""
        self._bound_to, _ = host_and_port(address)
        self._names = {name.lower() for name in names}
        secret, own = token.get_secret_value() if token else "", _address(self._bound_to)
        is_local = self._bound_to == "localhost" or bool(own and own.is_loopback)
        if (secret or names or not is_local) and len(secret) < _SHORTEST_TOKEN:
            variable = f"SORTAL_{server.upper()}_TOKEN"
            raise SortalError(
                f"beyond this machine `sortal {server}` needs a token of at least {_SHORTEST_TOKEN} characters; "
                f"set {variable} or {variable}_FILE"
            )
        self.has_token, self._token = bool(secret), secret.encode()

    def is_by_our_name(self, request: web.Request) -> bool:
        """Another site can point a name of its own at this address, but not a number or one of our names."""
        host = _host_of(f"http://{request.host}")
        return host in ("localhost", self._bound_to, *self._names) or bool(_address(host))

    def is_from_another_site(self, request: web.Request) -> bool:
        origin = request.headers.get("Origin")
        is_ours = (
            origin is None or origin.partition("://")[2] == request.host or _host_of(origin) in self._names
        )
        return not is_ours or request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")

    def lacks_token(self, request: web.Request) -> bool:
        # RFC 9110, section 11: the scheme is case-insensitive, and one or more spaces follow it.
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        is_valid = hmac.compare_digest(token.lstrip(" ").encode("utf-8", "replace"), self._token)
        return self.has_token and not (is_valid and scheme.lower() == "bearer")


@lru_cache(64)
def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


@lru_cache(64)
def _host_of(url: str) -> str:
    try:
        return URL(url).host or ""
    except ValueError:
        return ""
