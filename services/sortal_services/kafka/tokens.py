"""OAuth tokens for Kafka, renewed before they run out."""

import asyncio
import math
import pkgutil
import threading
import time
from collections.abc import Callable
from functools import partial
from urllib.parse import quote_plus

from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaConnectionError

from sortal_model.errors import SortalError
from sortal_services.settings import Settings
from sortal_services.tls import tls_context

_RENEWED_AFTER = 0.7  # of a token's life
_SECONDS_TO_ANSWER = 10

Fetch = Callable[[], tuple[str, float]]  # a token, and its seconds of life; 0 if that is unknown


class NoToken(KafkaConnectionError):
    """As an error of its own kind, the Kafka client tries again."""


class Tokens(AbstractTokenProvider):
    """Asked for each new connection. A broker that checks expiry closes a connection when its token runs out."""

    def __init__(self, settings: Settings) -> None:
        name = settings.sasl_oauthbearer_callable
        self._fetch: Fetch = partial(_call, _resolve(name)) if name else partial(_ask_provider, settings)
        self._extensions = settings.sasl_oauthbearer_extensions
        self._lock = threading.Lock()
        self._token, self._renew_at, self._ends_at = "", -math.inf, -math.inf

    async def token(self) -> str:
        return await asyncio.to_thread(self._current)

    def extensions(self) -> dict[str, str]:
        return self._extensions

    def _current(self) -> str:
        with self._lock:
            if (now := time.time()) >= self._renew_at:
                try:
                    self._token, seconds = self._fetch()
                    self._renew_at, self._ends_at = now + _RENEWED_AFTER * seconds, now + seconds
                except NoToken:
                    if time.time() >= self._ends_at:
                        raise
            return self._token


def _resolve(name: str) -> Callable[[], object]:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise SortalError(
            f"the setting 'sasl_oauthbearer_callable' is module:function, found on PYTHONPATH: {error}"
        ) from None


def _call(function: Callable[[], object]) -> tuple[str, float]:
    try:
        answer = function()
    except Exception as error:  # its message may hold a secret
        raise NoToken(f"the token callable raised {type(error).__name__}") from None
    match answer:
        case str(token):
            return token, 0
        case (str(token), int(ends_ms) | float(ends_ms)):
            return token, ends_ms / 1000 - time.time()
    raise NoToken("the token callable must return a token, or a token and its expiry in Unix milliseconds")


def _ask_provider(settings: Settings) -> tuple[str, float]:
    """OIDC's client credentials grant."""
    import httpx

    url, client, secret = (
        settings.sasl_oauthbearer_token_endpoint_url,
        settings.sasl_oauthbearer_client_id,
        settings.sasl_oauthbearer_client_secret,
    )
    assert url and client and secret
    scope = {"scope": settings.sasl_oauthbearer_scope} if settings.sasl_oauthbearer_scope else {}
    try:
        response = httpx.post(
            url,
            data={"grant_type": "client_credentials", **scope},
            auth=(quote_plus(client), quote_plus(secret.get_secret_value())),
            verify=tls_context(settings.sasl_oauthbearer_ca_location),
            timeout=_SECONDS_TO_ANSWER,
        )
        if not response.is_success:
            raise NoToken(f"the token endpoint answers with the status {response.status_code}")
        answer = response.json()
        return str(answer["access_token"]), float(answer.get("expires_in", 0))
    except (httpx.HTTPError, OSError) as error:
        raise NoToken(f"cannot reach the token endpoint: {type(error).__name__}: {error}") from None
    except ValueError, KeyError, TypeError:
        raise NoToken("the token endpoint's answer holds no access_token") from None
