"""Protobuf documents, and results in Avro or JSON Schema, against Confluent's own serializers."""

import base64
import json
import struct
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import any_pb2, text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from hypothesis import given
from hypothesis import strategies as st

from sortal_services.messages.avro import RESULT_SCHEMA
from sortal_services.messages.readers import DocumentReader
from sortal_services.messages.types import RegistryOutage, Result
from sortal_services.settings import Settings
from sortal_services.tls import STRICT_PROFILE
from support.commands import TEXTS, json_lines, run
from support.secured import json_server
from support.stream import document

NOTE = """syntax: "proto3" package: "help" dependency: "google/protobuf/any.proto"
message_type { name: "Note"
  field { name: "long_body" number: 1 type: TYPE_STRING }
  field { name: "extra" number: 2 type: TYPE_MESSAGE type_name: ".google.protobuf.Any" } }"""
TICKETS = """syntax: "proto3" dependency: "note.proto"
message_type { name: "Ping" field { name: "text" number: 1 type: TYPE_STRING } }
message_type { name: "Outer" nested_type { name: "Ticket"
  field { name: "number" number: 1 type: TYPE_INT64 }
  field { name: "note" number: 2 type: TYPE_MESSAGE type_name: ".help.Note" } } }"""
REFERENCE = {"name": "note.proto", "subject": "notes", "version": 1}


def described(path, *_):
    """As a registry does, it gives descriptors only when it is asked for them."""
    url = urlsplit(path)
    source, more = {
        "/schemas/ids/7": (TICKETS, {"references": [REFERENCE]}),
        "/subjects/notes/versions/1": (NOTE, {"id": 3, **REFERENCE}),
    }.get(url.path, (None, None))
    if source is None:
        return 404, {"error_code": 40403, "message": "Schema not found"}
    compiled = base64.b64encode(text_format.Parse(source, FileDescriptorProto()).SerializeToString()).decode()
    is_asked = parse_qs(url.query).get("format") == ["serialized"]
    return 200, {"schema": compiled if is_asked else 'syntax = "proto3";', "schemaType": "PROTOBUF", **more}


def field(number, data):
    assert len(data) < 128
    return bytes([number << 3 | 2, len(data)]) + data


def ticket(text, extra=b""):
    # The path to its type is [1, 0], in zigzag numbers after their count.
    return struct.pack(">bI", 0, 7) + b"\4\2\0" + b"\x08\x2a" + field(2, field(1, text.encode()) + extra)


def registry_settings(url, certificates):
    return {"schema_registry_url": url, "schema_registry_ca_location": certificates.ca}


def protobuf_settings(url, certificates):
    fields = {"format": "protobuf", "text_field": "note.long_body,text", "id_field": "number"}
    return fields | registry_settings(url, certificates)


def record(value):
    return SimpleNamespace(topic="documents", value=value, headers=())


@pytest.fixture(scope="module")
def reader(certificates):
    with json_server(described, certificates) as url:
        yield DocumentReader(Settings(**protobuf_settings(url, certificates)))


def test_protobuf_is_read_by_its_index_and_references(reader):
    assert reader.read(record(b"\0\0\0\0\7\0" + field(1, b"hi"))).text == "hi"
    unknown = field(2, any_pb2.Any(type_url="type/other.Thing", value=b"1").SerializeToString())
    for value in (ticket("hello"), ticket("hello", unknown)):
        assert (reader.read(record(value)).id, reader.read(record(value)).text) == ("42", "hello")
    assert reader.read(record(b"\0\0\0\0\x08\0")).cause == "unknown-schema"


@given(
    st.sampled_from([b"", b"\0\0\0\0\7", b"\0\0\0\0\7\0", b"\0\0\0\0\7\4\2\0\x12"]), st.binary(max_size=24)
)
def test_damaged_protobuf_is_refused_and_never_taken_for_an_outage(reader, start, rest):
    read = reader.read(record(start + rest))
    assert hasattr(read, "text") or read.cause in ("wrong-format", "unknown-schema", "blank")


def test_a_registry_that_gives_no_descriptors_is_at_fault_and_not_the_document(certificates):
    with json_server(lambda path, *_: described(path.partition("?")[0]), certificates) as url:
        reader = DocumentReader(Settings(**protobuf_settings(url, certificates)))
        with pytest.raises(RegistryOutage, match="format=serialized"):
            reader.read(record(ticket("hello")))


def test_the_avro_schema_has_every_field_of_a_result():
    assert [each["name"] for each in RESULT_SCHEMA["fields"]] == list(Result.__struct_fields__)


class Subjects:
    def __init__(self, may_write=True):
        self.schemas, self._may_write = {}, may_write

    def __call__(self, path, authorization, body):
        _, kind, name, *rest = urlsplit(path).path.split("/")
        if kind == "schemas" and rest == ["20"]:
            return 200, next(iter(self.schemas.values()))
        if kind != "subjects" or not body:
            return described(path)
        if rest and not self._may_write:
            return 403, {"error_code": 40301, "message": "User is denied"}
        if rest:
            self.schemas[name] = json.loads(body)
        if name not in self.schemas:
            return 404, {"error_code": 40401, "message": "Subject not found"}
        return 200, {"id": 20, "subject": name, "version": 1, **self.schemas[name]}


@pytest.mark.parametrize("results_format", ["avro", "json-schema"])
def test_results_are_written_with_a_registered_schema(stream, certificates, results_format):
    stream.create().produce([document("1", TEXTS[0], metadata={"a": [1]})])
    with json_server(subjects := Subjects(), certificates) as url:
        stream.start_worker(
            results_format=results_format, explain=True, **registry_settings(url, certificates)
        )
        [written] = stream.read("results", 1)
        client = SchemaRegistryClient({"url": url, "ssl.ca.location": str(certificates.ca)})
        client._rest_client.verify.verify_flags &= ~STRICT_PROFILE
        options = {"schema_registry_client": client, "conf": {"subject.name.strategy.type": "TOPIC"}}
        decode = (
            AvroDeserializer(**options) if results_format == "avro" else JSONDeserializer(None, **options)
        )
        result = decode(written.value, SerializationContext(written.topic, MessageField.VALUE))
    assert list(subjects.schemas) == [f"{written.topic}-value"]
    [shown] = json_lines(
        run("tail", "--exit", *stream.flags, env={"SORTAL_RESULTS_FORMAT": results_format}).stdout
    )
    assert shown["metadata"] == {"a": [1]} and shown["evidence"] and shown["source"]["offset"] == 0
    assert all(result[name] == shown[name] for name in ("id", "label", "scores", "source"))


@pytest.mark.slow
def test_a_schema_that_may_not_be_registered_stops_the_worker_at_its_start(
    stream, certificates, quick_models
):
    stream.create().produce([ticket("I was charged twice")])
    with json_server(subjects := Subjects(may_write=False), certificates) as url:
        settings = protobuf_settings(url, certificates) | {"results_format": "avro", "models": quick_models}
        variables = {f"SORTAL_{name.upper()}": str(value) for name, value in settings.items()}
        assert "User is denied" in run("worker", *stream.flags, env=variables, status=1).stderr
        subjects.schemas[f"{stream.topic('results')}-value"] = {
            "schema": run("schema", "result", "--avro").stdout
        }
        stream.start_worker(**settings)
        [shown] = json_lines(run("tail", "--count", 1, *stream.flags, env=variables).stdout)
    assert (shown["id"], shown["label"]) == ("42", "billing")
