"""What `sortal serve` says of itself."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec
from msgspec import Struct

from sortal_services.messages.types import LARGEST_RECORD, Document, Result

MOST_DOCUMENTS = 10_000  # in one request


class Failure(Struct, omit_defaults=True):
    """In place of a result, or of a whole answer."""

    error: str
    cause: str
    id: str | None = None


def build_description(has_token: bool, text_fields: Sequence[str], id_field: str) -> dict[str, object]:
    """Return the OpenAPI document of a server that reads `text_fields` and `id_field`, which are dotted paths."""
    (document, result, failure), schemas = msgspec.json.schema_components(
        [Document, Result, Failure], ref_template="#/components/schemas/{name}"
    )
    schemas[Document.__name__] = _build_document_schema(text_fields, id_field)

    def body(meaning: str, schema: object) -> dict[str, object]:
        return {"description": meaning, "content": {"application/json": {"schema": schema}}}

    refusals = {
        "400": "The body is not JSON, or its one document is blank or has the wrong shape",
        "401": "The token is missing or wrong",
        "403": "There is no token, and the request came from a web page or by another name",
        "408": "The body stopped coming",
        "413": f"Past {LARGEST_RECORD:,} bytes or {MOST_DOCUMENTS:,} documents, or its one text is too long",
        "422": "The model fails on its one document",
        "429": "Too many documents or unread responses are waiting. Try again after Retry-After",
        "503": "The model fails on every document",
    }
    sent = {"oneOf": [document, {"type": "array", "items": document, "maxItems": MOST_DOCUMENTS}]}
    answered = {"oneOf": [result, {"type": "array", "items": {"oneOf": [result, failure]}}]}
    classify = {
        "operationId": "classify",
        "summary": "Label a document, or an array of them",
        "security": [{"token": []}] if has_token else [],
        "requestBody": body("A document, or an array of them", sent) | {"required": True},
        "responses": {
            "200": body("The result; or for an array, each document's result or failure, in order", answered),
            **{status: body(meaning, failure) for status, meaning in refusals.items()},
        },
    }
    probes = {
        "/livez": {"200": "The server runs"},
        "/readyz": {"200": "It can classify", "503": "Why it cannot"},
        "/metrics": {"200": "Prometheus metrics"},
    }
    paths = {
        path: {"get": {"responses": {status: {"description": meaning} for status, meaning in own.items()}}}
        for path, own in probes.items()
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "sortal", "version": version("sortal")},
        "paths": {"/classify": {"post": classify}, **paths},
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _build_document_schema(text_fields: Sequence[str], id_field: str) -> dict[str, Any]:
    schema: dict[str, Any] = {"title": Document.__name__, "type": "object"}
    for path in text_fields:
        _add_property(schema, path, {"type": "string" if len(text_fields) == 1 else ["string", "null"]})
    _add_property(schema, id_field, {"type": ["string", "integer", "null"]})
    _add_property(schema, "metadata", {})
    requirements = [requirement for path in text_fields for requirement in _build_requirements(path)]
    return schema | (requirements[0] if len(requirements) == 1 else {"anyOf": requirements})


def _add_property(schema: dict[str, Any], path: str, property_schema: dict[str, Any]) -> None:
    name, _, subpath = path.partition(".")
    child_schema = schema.setdefault("properties", {}).setdefault(name, {})
    if subpath:
        is_index = subpath.partition(".")[0].isdecimal()
        child_schema["type"] = ["object", "array"] if is_index else "object"
        _add_property(child_schema, subpath, property_schema)
    else:
        child_schema.update(property_schema)


def _build_requirements(path: str) -> list[dict[str, Any]]:
    """Return one schema for each way in which `path` can be present: as a literal name, or nested."""
    name, _, subpath = path.partition(".")
    requirements: list[dict[str, Any]] = [{"required": [path]}]
    if subpath:
        requirements.append(
            {"required": [name], "properties": {name: {"anyOf": _build_requirements(subpath)}}}
        )
    return requirements
