"""Corrections in formats that have 64-bit integers, timestamp types and default values."""

import base64
import io
import json
import struct
from types import SimpleNamespace
from urllib.parse import urlsplit

import fastavro
import pytest
from google.protobuf import text_format, timestamp_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

from sortal_services.messages.avro import RESULT_SCHEMA, encode_result
from sortal_services.messages.readers import CorrectionReader
from sortal_services.messages.types import Correction, Result, Source
from sortal_services.settings import Settings
from support.secured import json_server

TIMESTAMP = 1799088242948
SOURCE = Source("documents", 0, 2**53 + 1, TIMESTAMP)
PROTOBUF_SCHEMA = """name: "correction.proto" syntax: "proto3" dependency: "google/protobuf/timestamp.proto"
message_type { name: "Correction"
  field { name: "label" number: 1 type: TYPE_STRING }
  field { name: "labels" number: 2 type: TYPE_STRING label: LABEL_REPEATED }
  field { name: "id" number: 3 type: TYPE_STRING }
  field { name: "source" number: 4 type: TYPE_MESSAGE type_name: ".Source" } }
message_type { name: "Source"
  field { name: "topic" number: 1 type: TYPE_STRING }
  field { name: "partition" number: 2 type: TYPE_INT64 }
  field { name: "offset" number: 3 type: TYPE_INT64 }
  field { name: "timestamp" number: 4 %s } }"""
PROTOBUF_FILES = {
    1: text_format.Parse(PROTOBUF_SCHEMA % "type: TYPE_INT64", FileDescriptorProto()),
    2: text_format.Parse(
        PROTOBUF_SCHEMA % 'type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp"', FileDescriptorProto()
    ),
}
AVRO_SOURCE_FIELDS = [
    {"name": "topic", "type": "string"},
    {"name": "partition", "type": "int"},
    {"name": "offset", "type": "long"},
    {"name": "timestamp", "type": {"type": "long", "logicalType": "timestamp-millis"}},
]
AVRO_SCHEMA = {
    "type": "record",
    "name": "Correction",
    "fields": [
        {"name": "label", "type": "string"},
        {"name": "labels", "type": {"type": "array", "items": "string"}, "default": []},
        {"name": "source", "type": {"type": "record", "name": "Source", "fields": AVRO_SOURCE_FIELDS}},
    ],
}


def handle_registry_request(path, *_):
    schema_id = int(urlsplit(path).path.removeprefix("/schemas/ids/"))
    if file := PROTOBUF_FILES.get(schema_id):
        return 200, {"schema": base64.b64encode(file.SerializeToString()).decode(), "schemaType": "PROTOBUF"}
    return 200, {"schema": json.dumps({3: AVRO_SCHEMA, 4: RESULT_SCHEMA}[schema_id])}


@pytest.fixture(scope="module")
def read_correction(certificates):
    def read(value, corrections_format, **settings):
        registry = {"schema_registry_url": url, "schema_registry_ca_location": certificates.ca}
        reader = CorrectionReader(Settings(corrections_format=corrections_format, **registry, **settings))
        return reader.read(SimpleNamespace(topic="corrections", value=value, headers=()))

    with json_server(handle_registry_request, certificates) as url:
        yield read


def encode_protobuf(schema_id, **fields):
    pool = DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    pool.Add(PROTOBUF_FILES[schema_id])
    message = GetMessageClass(pool.FindMessageTypeByName("Correction"))(**fields)
    return struct.pack(">bIb", 0, schema_id, 0) + message.SerializeToString()


@pytest.mark.parametrize("settings", [{}, {"correction_text_field": "body"}], ids=["default", "configured"])
def test_a_protobuf_source_is_read_from_int64_timestamp_and_unset_fields(read_correction, settings):
    position = {"topic": SOURCE.topic, "offset": SOURCE.offset}
    for schema_id, source, expected in (
        (1, position | {"timestamp": TIMESTAMP}, SOURCE),
        (2, position | {"timestamp": {"seconds": TIMESTAMP // 1000, "nanos": 948_000_000}}, SOURCE),
        (1, position, Source(SOURCE.topic, 0, SOURCE.offset, None)),
        (1, {}, None),
        (1, None, None),
    ):
        value = encode_protobuf(schema_id, label="billing", id="t-17", source=source)
        correction = read_correction(value, "protobuf", **settings)
        assert (correction.label, correction.id, correction.source) == ("billing", "t-17", expected)


@pytest.mark.parametrize("settings", [{}, {"correction_text_field": "body"}], ids=["default", "configured"])
def test_an_empty_repeated_labels_field_does_not_override_label(read_correction, settings):
    for fields, expected in (
        ({"label": "billing"}, ("billing", None)),
        ({"labels": ["billing", "bug"]}, (None, ["billing", "bug"])),
        ({"label": "billing", "labels": ["bug"]}, ("billing", ["bug"])),
        ({}, (None, [])),  # no label applies
    ):
        correction = read_correction(encode_protobuf(1, id="t-17", **fields), "protobuf", **settings)
        assert (correction.label or None, correction.labels) == expected


def test_an_avro_correction_may_have_a_timestamp_type_and_default_labels(read_correction):
    source = {"topic": SOURCE.topic, "partition": 0, "offset": SOURCE.offset, "timestamp": TIMESTAMP}
    fastavro.schemaless_writer(payload := io.BytesIO(), AVRO_SCHEMA, {"label": "billing", "source": source})
    correction = read_correction(struct.pack(">bI", 0, 3) + payload.getvalue(), "avro")
    assert correction == Correction("billing", source=SOURCE)


def test_a_result_whose_labels_were_all_removed_still_means_no_label(read_correction):
    result = Result("t-17", "billing", 0.9, {"billing": 0.9}, False, "v1", labels=[])
    assert read_correction(struct.pack(">bI", 0, 4) + encode_result(result), "avro").labels == []
    assert read_correction(b'{"id": "t-17", "label": "billing", "labels": []}', "json").labels == []


@pytest.mark.parametrize("field", ["offset", "timestamp"])
def test_a_source_that_is_not_numeric_is_refused(read_correction, field):
    source = {"topic": "documents", "partition": 0, "offset": 41, field: "yesterday"}
    refusal = read_correction(json.dumps({"label": "billing", "source": source}).encode(), "json")
    assert refusal.cause == "wrong-shape" and "$.source" in refusal.message
