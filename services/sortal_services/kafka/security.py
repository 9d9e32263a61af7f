"""TLS and SASL, as the Kafka client takes them."""

import ssl
from typing import Any

from sortal_model.errors import SortalError
from sortal_services.kafka.tokens import Tokens
from sortal_services.settings import Settings
from sortal_services.tls import tls_context


def security_options(settings: Settings) -> dict[str, Any]:
    protocol = settings.protocol
    options: dict[str, Any] = {"security_protocol": protocol}
    if protocol.endswith("SSL"):
        options["ssl_context"] = _client_context(settings)
    if protocol.startswith("SASL"):
        options["sasl_mechanism"] = settings.mechanism
        if settings.mechanism == "OAUTHBEARER":
            options["sasl_oauth_token_provider"] = Tokens(settings)
        else:
            assert settings.sasl_password
            options["sasl_plain_username"] = settings.sasl_username
            options["sasl_plain_password"] = settings.sasl_password.get_secret_value()
    return options


def _client_context(settings: Settings) -> ssl.SSLContext:
    try:
        context = tls_context(settings.ssl_ca_location)
    except OSError as error:
        raise SortalError(
            f"the setting 'ssl_ca_location' must be a PEM file of certificates: {error}"
        ) from None
    context.check_hostname = settings.ssl_check_hostname
    if settings.ssl_certificate_location:
        # With None, OpenSSL would ask for a password on the terminal.
        password = settings.ssl_key_password.get_secret_value() if settings.ssl_key_password else ""
        try:
            context.load_cert_chain(settings.ssl_certificate_location, settings.ssl_key_location, password)
        except OSError as error:
            raise SortalError(
                "the client certificate cannot be loaded; check 'ssl_certificate_location', 'ssl_key_location' "
                f"and 'ssl_key_password': {error}"
            ) from None
    return context
