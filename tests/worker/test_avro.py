import io
import json
import struct
import uuid
from types import SimpleNamespace

import fastavro
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sortal.commands.doctor import examine
from sortal_services.messages.readers import DocumentReader
from sortal_services.messages.types import RegistryOutage
from sortal_services.settings import Settings
from support.commands import TEXTS, eventually, run
from support.outages import OUTAGES, Link
from support.secured import PASSWORD, basic, json_server
from support.stream import document, error_header

TICKET = {
    "type": "record",
    "name": "Ticket",
    "fields": [
        {"name": "number", "type": "long"},
        {"name": "body", "type": ["null", "string"]},
        {"name": "opened", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    ],
}
ORDER = {"type": "record", "name": "Order", "fields": [{"name": "ticket", "type": "help.Ticket"}]}
NOTE = {"type": "record", "name": "Note", "fields": [{"name": "body", "type": "string"}]}
REFERENCE = {"name": "help.Ticket", "subject": "tickets", "version": 1}
ANSWERS = {
    "/schemas/ids/7": {"schema": json.dumps(TICKET)},
    "/schemas/ids/8": {"schema": json.dumps(ORDER), "references": [REFERENCE]},
    "/schemas/ids/9": {"schema": json.dumps(NOTE)},
    "/schemas/ids/10": {"schema": 'syntax = "proto3";', "schemaType": "PROTOBUF"},
    "/subjects/tickets/versions/1": {
        "schema": json.dumps(TICKET | {"namespace": "help"}),
        "id": 3,
        **REFERENCE,
    },
}


def answering(path, *_):
    found = ANSWERS.get(path.partition("?")[0])
    return (200, found) if found else (404, {"error_code": 40403, "message": "Schema not found"})


def bare(number, opened=0):
    fastavro.schemaless_writer(
        out := io.BytesIO(), TICKET, {"number": number, "body": TEXTS[0], "opened": opened}
    )
    return out.getvalue()


def framed(schema, number, opened=0):
    return struct.pack(">bI", 0, schema) + bare(number, opened)


def avro_settings(url, certificates):
    registry = {"schema_registry_url": url, "schema_registry_ca_location": certificates.ca}
    return {"format": "avro", "text_field": "body,ticket.body", "id_field": "number", **registry}


def record(value, *headers):
    return SimpleNamespace(topic="documents", value=value, headers=headers)


@pytest.fixture(scope="module")
def reader(certificates):
    with json_server(answering, certificates) as url:
        yield DocumentReader(Settings(**avro_settings(url, certificates)))


def test_sound_values_are_read_however_short_or_odd(reader):
    assert reader.read(record(b"\4hi", ("__value_schema_id", b"\0\0\0\0\x09"))).text == "hi"
    assert reader.read(record(framed(7, 1, opened=2**63 - 1))).text == TEXTS[0]
    assert reader.read(record(framed(8, 1))).text == TEXTS[0]
    assert reader.read(record(framed(10, 1))).cause == "wrong-format"


@given(st.sampled_from([b"", b"\0\0\0\0\7", b"\0\0\0\0\x08", b"\0\0\0\0\7\2\2"]), st.binary(max_size=24))
def test_damaged_bytes_are_refused_and_never_taken_for_an_outage(reader, start, rest):
    read = reader.read(record(start + rest))
    assert hasattr(read, "text") or read.cause in ("wrong-format", "unknown-schema", "blank")


@pytest.mark.parametrize(
    "answer",
    [
        (200, None),
        (200, {}),
        (200, {"schema": "{"}),
        (200, {"schema": '"Gone"'}),
        (404, {}),
        (500, []),
        (429, {}),
    ],
    ids=str,
)
def test_an_answer_that_makes_no_sense_is_an_outage(certificates, answer):
    with json_server(lambda *_: answer, certificates) as url, pytest.raises(RegistryOutage):
        DocumentReader(Settings(**avro_settings(url, certificates))).read(record(framed(7, 1)))


@pytest.mark.slow
@pytest.mark.parametrize("outage", OUTAGES)
def test_a_registry_that_is_away_makes_no_dead_letter(stream, certificates, outage):
    stream.create().produce(framed(7, number) for number in range(50))
    with json_server(answering, certificates) as url:
        link = Link(int(url.rpartition(":")[2]))
        link.cut(outage)
        settings = avro_settings(f"https://{link.address}", certificates)
        worker = stream.start_worker(**settings)
        eventually(lambda: "Schema Registry" in worker.get("/readyz")[1])
        variables = {f"SORTAL_{name.upper()}": str(value) for name, value in settings.items()}
        doctor = run("doctor", *stream.flags, "--models", stream.models, env=variables, status=1)
        assert "problem  Schema Registry" in doctor.stdout and not doctor.stderr
        assert (stream.committed(), stream.read("dead-letters")) == (0, [])
        link.mend()
        assert stream.ids(50) == list(range(50))
        link.close()


@pytest.mark.slow
def test_a_subject_that_may_not_be_read_is_named_by_the_worker_and_by_doctor(stream, certificates):
    def registry(path, *_):
        is_denied = path.startswith("/subjects") and not granted
        return (403, {"error_code": 40301, "message": "User is denied"}) if is_denied else answering(path)

    granted, said = False, "denies the right to read the subject tickets"
    stream.create().produce([framed(8, 1)])
    with json_server(registry, certificates) as url:
        settings = avro_settings(url, certificates)
        worker = stream.start_worker(**settings)
        eventually(lambda: said in worker.get("/readyz")[1])
        whole = Settings(**settings, brokers=stream.brokers, prefix=stream.prefix, models=str(stream.models))
        assert [said in each.detail for each in examine(whole) if each.state == "problem"] == [True]
        granted = True
        assert len(stream.results(1)) == 1
    assert "each subject that they refer to" in run("topics", env={"SORTAL_FORMAT": "avro"}).stdout


def test_avro_values_are_read_and_an_absent_registry_is_waited_out(stream, certificates):
    is_down, guid = True, uuid.uuid4()

    def registry(path, authorization, _):
        if is_down or authorization != basic("sortal"):
            return 404, {"error_code": 404, "message": "this is only a proxy"}
        if path.partition("?")[0] in ("/schemas/ids/7", f"/schemas/guids/{guid}"):
            return 200, {"schema": json.dumps(TICKET)}
        return 404, {"error_code": 40403, "message": "Schema not found"}

    by_header = {"value": bare(2), "headers": [("__value_schema_id", b"\1" + guid.bytes)]}
    stream.create().produce(
        [framed(7, 1), by_header, framed(8, 3), framed(7, 4)[:20], document("5", "plain JSON")]
    )
    with json_server(registry, certificates) as url:
        login = {"url": url, "username": "sortal", "password": PASSWORD, "ca_location": certificates.ca}
        flags = "--format", "avro", "--text-field", "body", "--id-field", "number", "--copy-fields", "*"
        worker = stream.start_worker(
            *flags, **{f"schema_registry_{name}": value for name, value in login.items()}
        )
        eventually(lambda: "Schema Registry" in worker.get("/readyz")[1])
        assert (stream.committed(), stream.read("dead-letters")) == (0, [])
        is_down = False
        first, second = stream.read("results", 2)
        causes = [error_header(each, "exception.class.name") for each in stream.read("dead-letters", 3)]
    assert json.loads(first.value)["input"] == {
        "number": 1,
        "body": TEXTS[0],
        "opened": "1970-01-01T00:00:00Z",
    }
    assert json.loads(second.value)["id"] == "2"
    assert "__value_schema_id" not in dict(
        second.headers
    )  # it would have a consumer read the result as a ticket
    assert causes == ["unknown-schema", "wrong-format", "wrong-format"]
