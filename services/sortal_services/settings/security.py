"""The settings that say how to connect, and the rules that keep a half-made choice from meaning plain text."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, BeforeValidator, FilePath, SecretStr, field_validator, model_validator
from pydantic_settings import NoDecode

# Each can also be read from the file that NAME_file names.
SECRETS = (
    *("sasl_password", "ssl_key_password", "sasl_oauthbearer_client_secret"),
    *("redis", "redis_password", "redis_sentinel_password", "schema_registry_password"),
    *("dashboard_token", "serve_token"),
)


def _pairs(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    pairs = [part.rpartition("=") for part in value.split(",") if part.strip()]
    if not all(name.strip() for name, _, _ in pairs):
        raise ValueError("expected NAME=VALUE, or several with commas between")
    return {name.strip(): given.strip() for name, _, given in pairs}


FromPairs = BeforeValidator(_pairs)
_AnyCase = BeforeValidator(lambda value: value.upper() if isinstance(value, str) else value)


class Security(BaseModel):
    security_protocol: Annotated[
        Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] | None, _AnyCase
    ] = None
    ssl_ca_location: FilePath | None = None
    ssl_check_hostname: bool = True
    ssl_certificate_location: FilePath | None = None
    ssl_key_location: FilePath | None = None
    ssl_key_password: SecretStr | None = None
    ssl_key_password_file: Path | None = None

    sasl_mechanism: Annotated[
        Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] | None, _AnyCase
    ] = None
    sasl_username: str | None = None
    sasl_password: SecretStr | None = None
    sasl_password_file: Path | None = None
    sasl_oauthbearer_token_endpoint_url: str | None = None
    sasl_oauthbearer_client_id: str | None = None
    sasl_oauthbearer_client_secret: SecretStr | None = None
    sasl_oauthbearer_client_secret_file: Path | None = None
    sasl_oauthbearer_scope: str | None = None
    sasl_oauthbearer_ca_location: FilePath | None = None
    sasl_oauthbearer_callable: str | None = None
    sasl_oauthbearer_extensions: Annotated[dict[str, str], NoDecode, FromPairs] = {}

    redis: SecretStr | None = None  # the URL may hold a password
    redis_file: Path | None = None
    redis_username: str | None = None
    redis_password: SecretStr | None = None
    redis_password_file: Path | None = None
    redis_sentinel_password: SecretStr | None = None
    redis_sentinel_password_file: Path | None = None
    redis_ca_location: FilePath | None = None
    redis_certificate_location: FilePath | None = None
    redis_key_location: FilePath | None = None

    schema_registry_url: str | None = None
    schema_registry_username: str | None = None
    schema_registry_password: SecretStr | None = None
    schema_registry_password_file: Path | None = None
    schema_registry_ca_location: FilePath | None = None

    dashboard_token: SecretStr | None = None
    dashboard_token_file: Path | None = None
    serve_token: SecretStr | None = None
    serve_token_file: Path | None = None

    @property
    def protocol(self) -> str:
        """Unless it is given, any TLS or SASL setting turns TLS on."""
        return self.security_protocol or (
            "SASL_SSL" if self._given("sasl_") else "SSL" if self._given("ssl_") else "PLAINTEXT"
        )

    @property
    def mechanism(self) -> str:
        return self.sasl_mechanism or ("OAUTHBEARER" if self._given("sasl_oauthbearer_") else "PLAIN")

    def _given(self, start: str) -> str | None:
        fields = Security.model_fields.items()
        return next(
            (
                name
                for name, field in fields
                if name.startswith(start) and getattr(self, name) != field.default
            ),
            None,
        )

    @field_validator("redis")
    @classmethod
    def _check_redis(cls, url: SecretStr | None) -> SecretStr | None:
        if url is None or url.get_secret_value().lower() in ("", "none"):
            return None
        if not url.get_secret_value().startswith(
            ("redis://", "rediss://", "unix://", "redis+sentinel://", "rediss+sentinel://")
        ):
            raise ValueError("expected a URL such as redis://127.0.0.1:6379")
        return url

    @field_validator("sasl_oauthbearer_token_endpoint_url", "schema_registry_url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        if url and "@" in url:
            raise ValueError(
                "a name and a password have settings of their own, which keep the password out of logs"
            )
        if url and not (url.startswith(("http://", "https://")) and urlsplit(url).hostname):
            raise ValueError("expected a URL that starts with https://")
        return url

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        protocol = self.protocol
        for start, is_used in (("ssl_", protocol.endswith("SSL")), ("sasl_", protocol.startswith("SASL"))):
            if not is_used and (name := self._given(start)):
                raise ValueError(
                    f"{name!r} is set, but 'security_protocol' is {protocol}, which would ignore it"
                )
        needed = ["ssl_certificate_location"] if self.ssl_key_location else []
        if protocol.startswith("SASL") and self.mechanism != "OAUTHBEARER":
            needed += ["sasl_username", "sasl_password"]
        elif protocol.startswith("SASL") and not self.sasl_oauthbearer_callable:
            needed += [
                f"sasl_oauthbearer_{name}" for name in ("token_endpoint_url", "client_id", "client_secret")
            ]
        if missing := [name for name in needed if not getattr(self, name)]:
            raise ValueError(f"{protocol} as it is set up here also needs {' and '.join(map(repr, missing))}")
        endpoint = urlsplit(self.sasl_oauthbearer_token_endpoint_url or "")
        if (
            endpoint.scheme == "http"
            and protocol == "SASL_SSL"
            and endpoint.hostname not in ("localhost", "127.0.0.1", "::1")
        ):
            raise ValueError(
                "'sasl_oauthbearer_token_endpoint_url' must be https://, or the secret would travel as plain text"
            )
        redis_tls = self.redis_ca_location or self.redis_certificate_location or self.redis_key_location
        if redis_tls and self.redis and not self.redis.get_secret_value().startswith("rediss"):
            raise ValueError("Redis is given a certificate, so its URL must start with rediss://")
        if self.schema_registry_ca_location and (self.schema_registry_url or "").startswith("http://"):
            raise ValueError(
                "the Schema Registry is given a certificate, so its URL must start with https://"
            )
        return self
