"""Schema ids are unique only within a registry context."""

import io
import json
import struct
from types import SimpleNamespace
from urllib.parse import parse_qs, unquote, urlsplit

import fastavro
import pytest

from sortal import SortalError
from sortal_services.messages.readers import DocumentReader
from sortal_services.messages.results import register_results
from sortal_services.settings import Settings
from support.secured import json_server

NOT_FOUND = 404, {"error_code": 40403, "message": "Schema not found"}


def build_schema(name, **field_types):
    fields = [{"name": field, "type": field_type} for field, field_type in field_types.items()]
    return {"type": "record", "name": name, "fields": fields}


# With their fields swapped, a value decodes under the wrong schema without an error.
TEXT_FIRST = build_schema("Ticket", text="string", id="string")
ID_FIRST = build_schema("Ticket", id="string", text="string")
TICKET_REFERENCE = {"name": "Ticket", "subject": "ticket", "version": 1}
SUBJECTS = {  # the default context comes first
    "chat-value": {"id": 1, "schema": TEXT_FIRST},
    "ticket": {"id": 1, "schema": TEXT_FIRST},
    "billing-value": {"id": 5, "schema": {}},
    "bugs-value": {"id": 5, "schema": {}},
    ":.team:mail-value": {"id": 1, "schema": ID_FIRST},
    ":.team:ticket": {"id": 1, "schema": ID_FIRST},
    ":.team:orders-value": {
        "id": 2,
        "schema": build_schema("Order", ticket="Ticket"),
        "references": [TICKET_REFERENCE],
    },
    ":.team:results-value": {"id": 3, "schema": {}},
}


def handle_registry_request(path, *_):
    """Look up as Confluent's registry does: an unqualified subject in every context, and no subject in the default.

    An id that is not registered under the requested subject is not found, as with a context in the URL.
    """
    url = urlsplit(path)
    _, resource, *segments = map(unquote, url.path.split("/"))
    [subject] = [segments[0]] if resource == "subjects" else parse_qs(url.query).get("subject", [None])
    for name, entry in SUBJECTS.items():
        has_subject = subject in (name, name.rpartition(":")[2]) if subject else not name.startswith(":")
        if has_subject and (resource == "subjects" or entry["id"] == int(segments[1])):
            version = {"subject": name, "version": 1} if subject else {}
            return 200, entry | version | {"schema": json.dumps(entry["schema"])}
    return NOT_FOUND


@pytest.fixture(scope="module")
def settings(certificates):
    with json_server(handle_registry_request, certificates) as url:
        yield Settings(
            format="avro",
            results_format="avro",
            text_field="text,ticket.text",
            schema_registry_url=url,
            schema_registry_ca_location=certificates.ca,
        )


def read_ticket(reader, topic, schema_id, schema):
    fastavro.schemaless_writer(payload := io.BytesIO(), schema, {"id": "t-17", "text": "charged twice"})
    value = struct.pack(">bI", 0, schema_id) + payload.getvalue()
    return reader.read(SimpleNamespace(topic=topic, value=value, headers=()))


def test_one_id_is_resolved_in_the_context_of_each_topic(settings):
    reader = DocumentReader(settings)
    for topic, schema in (("chat", TEXT_FIRST), ("mail", ID_FIRST), ("chat", TEXT_FIRST)):
        assert read_ticket(reader, topic, 1, schema).text == "charged twice"


def test_a_reference_is_resolved_in_the_context_of_its_parent(settings):
    # A record with one field has the same encoding as that field.
    assert read_ticket(DocumentReader(settings), "orders", 2, ID_FIRST).text == "charged twice"


def test_a_schema_that_is_not_registered_under_the_topic_is_found_by_id(settings):
    reader = DocumentReader(settings)
    assert read_ticket(reader, "mirror.chat", 1, TEXT_FIRST).text == "charged twice"
    assert read_ticket(reader, "mirror.chat", 9, TEXT_FIRST).cause == "unknown-schema"


def test_result_topics_must_share_a_context(settings):
    assert register_results(settings, ["billing", "bugs"]) == struct.pack(">bI", 0, 5)
    with pytest.raises(SortalError, match=r"3 in :\.team:results-value and 5 in billing-value"):
        register_results(settings, ["results", "billing"])
