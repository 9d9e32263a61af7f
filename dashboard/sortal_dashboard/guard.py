"""Keeps out other sites that are open in the same browser, and whoever lacks the token."""

from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web

from sortal_services.listening import Access
from sortal_services.settings import Settings

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'; "
    "require-trusted-types-for 'script'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def guard_for(settings: Settings) -> Any:
    """A middleware. Raises if the page would be open to the network."""
    access = Access("dashboard", settings.dashboard_http, settings.dashboard_token, settings.dashboard_hosts)

    def refusal(request: web.Request) -> tuple[int, str] | None:
        if not access.is_by_our_name(request):
            return 403, "this is not a name of the dashboard; add it to 'dashboard_hosts'"
        if not request.path.startswith("/api/"):
            return None  # these files hold no data
        if access.is_from_another_site(request):
            return 403, "another site may not use the dashboard"
        if request.method != "GET" and request.content_type != "application/json":
            return 415, "send JSON"
        return (401, "the token is missing or wrong") if access.lacks_token(request) else None

    @web.middleware
    async def guard(
        request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        refused = refusal(request)
        response = (
            web.json_response({"error": refused[1]}, status=refused[0]) if refused else await handler(request)
        )
        response.headers.update(_HEADERS)
        return response

    return guard
