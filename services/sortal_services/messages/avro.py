"""Avro values: any that the registry describes are read, and results are written."""

import json
from collections.abc import Mapping
from io import BytesIO
from typing import Any

import fastavro
import msgspec
from confluent_kafka.schema_registry.common.avro import parse_schema_with_repo
from fastavro.schema import fullname, to_parsing_canonical_form
from msgspec import UNSET, Raw
from msgspec.structs import replace

from sortal_services.messages.registry import Decode
from sortal_services.messages.types import Result, encode

SCHEMA_FORM = None
_ANY_JSON = ("metadata", "input")  # which Avro has no type for, so these are strings of JSON


def decoder(schema: str, referred_to: Mapping[str, str]) -> Decode:
    others = {name: json.loads(own) for name, own in referred_to.items()}
    whole = parse_schema_with_repo(
        schema, others | {fullname(own): own for own in others.values() if "name" in own}
    )
    plain = fastavro.parse_schema(json.loads(to_parsing_canonical_form(whole)))  # without its logical types

    def decode(payload: bytes, _: object) -> object:
        try:
            return fastavro.schemaless_reader(BytesIO(payload), whole)
        except OverflowError, ValueError:  # a sound value may have no Python form, as "never" in a timestamp
            return fastavro.schemaless_reader(BytesIO(payload), plain)

    return decode


def _record(name: str, required: Mapping[str, object], optional: Mapping[str, object]) -> dict[str, Any]:
    fields = [
        *({"name": field, "type": own} for field, own in required.items()),
        *({"name": field, "type": ["null", own], "default": None} for field, own in optional.items()),
    ]
    return {"type": "record", "name": name, "namespace": "sortal", "fields": fields}


def _array(items: object) -> dict[str, object]:
    return {"type": "array", "items": items}


RESULT_SCHEMA = _record(
    "Result",
    {
        "id": "string",
        "label": "string",
        "confidence": "double",
        "scores": {"type": "map", "values": "double"},
        "needs_review": "boolean",
        "model": "string",
    },
    {
        "labels": _array("string"),
        "stage": "string",
        "evidence": _array(
            _record(
                "Evidence",
                {"kind": "string", "text": "string", "start": "int", "end": "int", "weight": "double"},
                {"head": _array("int"), "dependent": _array("int")},
            )
        ),
        "review_reason": "string",
        "metadata": "string",
        "source": _record(
            "Source", {"topic": "string", "partition": "int", "offset": "long"}, {"timestamp": "long"}
        ),
        "input": "string",
    },
)
_results = fastavro.parse_schema(RESULT_SCHEMA)


def encode_result(result: Result) -> bytes:
    fields = msgspec.to_builtins(replace(result, metadata=UNSET, input=UNSET))
    fields |= {name: bytes(own).decode() for name in _ANY_JSON if (own := getattr(result, name)) is not UNSET}
    # A tuple would name a branch of the union.
    fastavro.schemaless_writer(payload := BytesIO(), _results, fields, disable_tuple_notation=True)
    return payload.getvalue()


def result_as_json(payload: bytes) -> bytes:
    fields: Any = fastavro.schemaless_reader(BytesIO(payload), _results)
    anything = {name: Raw(own.encode()) for name in _ANY_JSON if (own := fields.pop(name)) is not None}
    return encode(replace(msgspec.convert(fields, Result), **anything))
