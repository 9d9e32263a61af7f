"""The Schema Registry, and values in its wire format as JSON. This needs the avro or the protobuf extra.

Confluent's deserializers fetch and decode in one call, so their errors do not say whose fault they are. Here the
steps are apart. A value is refused only for its own bytes, or on the registry's word that it has no such schema.
"""

import re
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from http import HTTPStatus
from importlib import import_module
from typing import Any

import msgspec
from confluent_kafka.schema_registry import (
    RegisteredSchema,
    Schema,
    SchemaRegistryClient,
    SchemaRegistryError,
    dual_schema_id_deserializer,
)
from confluent_kafka.schema_registry.serde import SchemaId
from confluent_kafka.serialization import MessageField, SerializationContext, SerializationError

from sortal_model.errors import SortalError
from sortal_model.text.preparing import Refusal
from sortal_services.messages.types import Record, RegistryOutage
from sortal_services.settings import Settings
from sortal_services.tls import STRICT_PROFILE

_NO_SUCH_SCHEMA = 40403
_CONTEXT_PREFIX = re.compile(r":\.[^:]+:")  # as in `:.staging:tickets-value`
_DAMAGE = (SerializationError, struct.error, EOFError, IndexError, ValueError, OverflowError, RecursionError)

# A payload and, for Protobuf, the path to its message's type; to what JSON can hold.
type Decode = Callable[[bytes, Sequence[int] | None], object]


class _UnknownSchema(Exception):
    pass


class Registry:
    def __init__(self, settings: Settings) -> None:
        if not settings.schema_registry_url:
            raise SortalError("values with a schema need the setting 'schema_registry_url'")
        options: dict[str, object] = {"url": settings.schema_registry_url, "timeout": 5, "max.retries": 0}
        if settings.schema_registry_ca_location:
            options["ssl.ca.location"] = str(settings.schema_registry_ca_location)
        if password := settings.schema_registry_password:
            options["basic.auth.user.info"] = (
                f"{settings.schema_registry_username}:{password.get_secret_value()}"
            )
        try:
            self._client: Any = SchemaRegistryClient(options)
        except (ValueError, OSError) as error:
            raise SortalError(f"the Schema Registry settings cannot be used: {error}") from None
        self._client._rest_client.verify.verify_flags &= ~STRICT_PROFILE  # it takes no context of ours

    def check(self) -> None:
        with suppress(_UnknownSchema), _outages("a schema"):
            self._client.get_schema(1)

    def fetch_schema(self, schema_id: SchemaId, subject: str, form: str | None) -> RegisteredSchema:
        """Ids are unique only within a context, and the registry finds the context by `subject`."""
        # The client's `get_schema` drops the response's qualified subject, which references are relative to.
        fetch_json, query = self._client._rest_client.get, {"format": form} if form else {}
        path = f"schemas/guids/{schema_id.guid}" if schema_id.guid else f"schemas/ids/{schema_id.id}"
        if not schema_id.guid:
            try:
                return RegisteredSchema.from_dict(fetch_json(path, query | {"subject": subject}))
            except SchemaRegistryError as error:
                # The producer may use another subject name strategy, or the topic may be a mirror.
                if error.http_status_code != HTTPStatus.NOT_FOUND:
                    raise
        return RegisteredSchema.from_dict(fetch_json(path, query))

    def fetch_references(self, parent: RegisteredSchema, form: str | None) -> dict[str, str]:
        """Return the schemas that `parent` refers to, by reference name, each after its own references."""
        schemas: dict[str, str] = {}
        for reference in parent.schema.references or ():
            subject = reference.subject
            if not _get_context(subject):
                subject = _get_context(parent.subject) + subject
            with _outages(f"the subject {subject}, which a value's schema refers to"):
                child = self._client.get_version(subject, reference.version, deleted=True, fmt=form)
            schemas |= self.fetch_references(child, form) | {reference.name: child.schema.schema_str}
        return schemas

    def register(self, subjects: Sequence[str], text: str, kind: str) -> bytes:
        """Register the schema under each of `subjects`, and return the frame that is valid for all of them."""
        first, *others = [self._register_subject(subject, text, kind) for subject in subjects]
        for other in others:
            if other.schema_id != first.schema_id and _get_context(other.subject) != _get_context(
                first.subject
            ):
                raise SortalError(
                    f"the results' schema has the id {first.schema_id} in {first.subject} and {other.schema_id} "
                    f"in {other.subject}; register the subjects of all result topics in one context"
                )
        return SchemaId(kind, first.schema_id).id_to_bytes()

    def _register_subject(self, subject: str, text: str, kind: str) -> RegisteredSchema:
        """A schema that is already registered needs no write permission."""
        schema = Schema(text, kind)
        try:
            try:
                return self._client.lookup_schema(subject, schema)
            except SchemaRegistryError as error:
                if error.http_status_code != HTTPStatus.NOT_FOUND:
                    raise
                return self._client.register_schema_full_response(subject, schema)
        except Exception as error:
            cause = error.error_message if isinstance(error, SchemaRegistryError) else repr(error)
            raise SortalError(
                f"cannot register the results' schema as {subject}: {cause}; check the schema_registry_* settings, "
                "or have the schema from `sortal schema result` registered"
            ) from None


def _get_context(subject: str | None) -> str:
    """Return the context prefix of `subject`, which is empty for the default context."""
    match = _CONTEXT_PREFIX.match(subject or "")
    return match[0] if match else ""


class WireFormat:
    def __init__(self, settings: Settings, value_format: str) -> None:
        self._format, self._kind = value_format, value_format.upper()
        self._decoders: dict[object, Decode | None] = {}
        if value_format != "json-schema":
            self._registry, self._codec = Registry(settings), import_module(f"{__package__}.{value_format}")

    def as_json(self, record: Record) -> bytes | Refusal:
        context = SerializationContext(record.topic, MessageField.VALUE, list(record.headers))
        try:
            payload = dual_schema_id_deserializer(record.value, context, named := SchemaId(self._kind)).read()
            if self._format == "json-schema":
                return payload
            if decode := self._get_decoder(named, record.topic):
                return msgspec.json.encode(decode(payload, named.message_indexes))
            cause = "its schema is of another kind"
        except _UnknownSchema:
            return Refusal("unknown-schema", "the Schema Registry has no schema with this value's id")
        except _DAMAGE as error:  # its message may quote the value
            cause = type(error).__name__
        return Refusal(
            "wrong-format", f"the value is not {self._format} in Schema Registry's format: {cause}"
        )

    def _get_decoder(self, schema_id: SchemaId, topic: str) -> Decode | None:
        """None if the schema is of another kind."""
        identifier, subject = schema_id.guid or schema_id.id, f"{topic}-value"
        if (key := (subject, identifier)) not in self._decoders:
            with _outages(f"the schema {identifier} of the subject {subject}"):
                form, decode = self._codec.SCHEMA_FORM, None
                registered = self._registry.fetch_schema(schema_id, subject, form)
                if (registered.schema.schema_type or "AVRO") == self._kind:
                    references = self._registry.fetch_references(registered, form)
                    decode = self._codec.decoder(registered.schema.schema_str, references)
            self._decoders[key] = decode
        return self._decoders[key]


@contextmanager
def _outages(wanted: str) -> Iterator[None]:
    try:
        yield
    except RegistryOutage, _UnknownSchema:
        raise
    except SchemaRegistryError as error:
        if error.error_code == _NO_SUCH_SCHEMA:
            raise _UnknownSchema from None
        cause = f"it answers with the status {error.http_status_code}"
        if error.http_status_code == HTTPStatus.FORBIDDEN:
            raise RegistryOutage(
                f"the Schema Registry denies the right to read {wanted}; have it granted"
            ) from None
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
    else:
        return
    raise RegistryOutage(
        f"cannot get {wanted} from the Schema Registry: {cause}; check the schema_registry_* settings"
    )
