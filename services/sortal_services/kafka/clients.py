"""Kafka clients, set up alike for every command."""

import asyncio
import os
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import aiokafka.client
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.conn import AIOKafkaConnection, collect_hosts, create_conn
from aiokafka.errors import (
    KafkaConnectionError,
    KafkaError,
    SaslAuthenticationFailed,
    UnsupportedSaslMechanismError,
)
from aiokafka.protocol.metadata import MetadataRequest

from sortal_model.errors import SortalError
from sortal_services.kafka.security import security_options
from sortal_services.kafka.tokens import NoToken
from sortal_services.settings import Settings

CANNOT_REACH = "cannot reach Kafka at"
_SECONDS_TO_DIAGNOSE = 4

# Where the cluster allows it, a client would otherwise make a deleted topic again, before its operator could.
aiokafka.client.MetadataRequest = partial(MetadataRequest, allow_auto_topic_creation=False)


def connection_options(settings: Settings) -> dict[str, Any]:
    return {
        "bootstrap_servers": settings.brokers,
        "client_id": "sortal",
        "request_timeout_ms": 30_000,
        "metadata_max_age_ms": 10_000,  # how soon a new partition is noticed
        "connections_max_idle_ms": 180_000,  # Azure drops one that is idle for 240 s, and tells neither end
        **security_options(settings),
    }


@asynccontextmanager
async def administration(settings: Settings) -> AsyncIterator[AIOKafkaAdminClient]:
    # It would fetch every topic's metadata, which none of its callers waits for.
    admin = AIOKafkaAdminClient(**connection_options(settings) | {"metadata_max_age_ms": 180_000})
    try:
        await admin.start()
        yield admin
    except KafkaError as error:
        raise SortalError(await why_unreachable(settings) or f"a request to Kafka failed: {error}") from None
    finally:
        await admin.close()


@asynccontextmanager
async def one_connection(settings: Settings, broker: str) -> AsyncIterator[AIOKafkaConnection]:
    [(host, port, _)] = collect_hosts([broker])
    timeout_ms = _SECONDS_TO_DIAGNOSE * 1000
    connection = await create_conn(host, port, request_timeout_ms=timeout_ms, **security_options(settings))
    try:
        yield connection
    finally:
        connection.close()


async def why_unreachable(settings: Settings) -> str | None:
    """None if some broker answers. The client gives one error for every cause, so this connects again to see which."""
    causes = await asyncio.gather(*(trouble_with(settings, broker) for broker in settings.brokers))
    return f"{CANNOT_REACH} {','.join(settings.brokers)}: {causes[0]}" if all(causes) else None


async def trouble_with(settings: Settings, broker: str) -> str | None:
    connected = False
    try:
        async with one_connection(settings, broker) as connection:
            connected = True
            # aiokafka takes a refused token for a login, and the broker's refusal for an empty answer.
            if not (await connection.send(MetadataRequest([]))).brokers:
                raise KafkaConnectionError
    except NoToken as error:
        return str(error.args[0])
    except ssl.SSLCertVerificationError as error:
        return f"its certificate is not trusted ({error.verify_message}); check 'ssl_ca_location' and the host's name"
    except SaslAuthenticationFailed:
        return f"it refuses these credentials for {settings.mechanism}; check 'sasl_username' and 'sasl_password'"
    except UnsupportedSaslMechanismError:
        return f"it does not offer {settings.mechanism}; check 'sasl_mechanism'"
    except ssl.SSLError, ConnectionResetError, KafkaError:
        if connected and settings.mechanism == "OAUTHBEARER":
            return "it refuses the OAuth token"
        return f"it does not take {settings.protocol} from here; check 'security_protocol' and any client certificate"
    except OSError as error:
        cause = "no answer" if isinstance(error, TimeoutError) else _in_words(error)
        return f"{cause}; set --brokers, or start one with `sortal local`"
    return None


def _in_words(error: OSError) -> str:
    if isinstance(error, socket.gaierror):
        return "no host has that name"
    return os.strerror(error.errno).lower() if error.errno else "no connection"
