"""Writes and reads results in the `results_format`."""

import json
from collections.abc import Callable, Sequence

import msgspec

from sortal_services.messages.readers import extra_for
from sortal_services.messages.types import Result, encode, schema_of
from sortal_services.settings import Settings

_FRAME = 5  # bytes: a zero, which no JSON begins with, and the schema's id


def result_schema(results_format: str) -> str:
    if results_format != "avro":
        return schema_of("result")
    with extra_for("avro"):
        from sortal_services.messages.avro import RESULT_SCHEMA
    return json.dumps(RESULT_SCHEMA, indent=2)


def register_results(settings: Settings, topics: Sequence[str]) -> bytes:
    """It registers the schema for each topic, where there is one. Gives the frame that names it."""
    if (chosen := settings.results_format) == "json":
        return b""
    with extra_for(chosen):
        from sortal_services.messages.registry import Registry
    registry, kind = Registry(settings), "AVRO" if chosen == "avro" else "JSON"
    return registry.register([f"{topic}-value" for topic in topics], result_schema(chosen), kind)


def result_writer(settings: Settings, frame: bytes) -> Callable[[Result], bytes]:
    payload_of: Callable[[Result], bytes] = encode
    if settings.results_format == "avro":
        with extra_for("avro"):
            from sortal_services.messages.avro import encode_result as payload_of
    return (lambda result: frame + payload_of(result)) if frame else payload_of


def result_reader(settings: Settings) -> Callable[[bytes], bytes]:
    """From a value to JSON. One that was written before the format changed is still read."""
    if is_avro := settings.results_format == "avro":
        with extra_for("avro"):
            from sortal_services.messages.avro import result_as_json

    def as_json(value: bytes) -> bytes:
        if not value.startswith(b"\0"):
            return value
        try:
            return result_as_json(value[_FRAME:]) if is_avro else value[_FRAME:]
        except EOFError, IndexError, ValueError, OverflowError, msgspec.ValidationError:
            return value[_FRAME:]

    return as_json
