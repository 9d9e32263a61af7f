import json
from types import SimpleNamespace

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sortal_model.text.preparing import Refusal
from sortal_services.messages.readers import CorrectionReader, DocumentDecoder, DocumentReader, origin_of
from sortal_services.messages.types import (
    DEEPEST_NESTING,
    MESSAGES,
    Correction,
    DeadLetter,
    Document,
    encode,
    schema_of,
)
from sortal_services.settings import Settings
from support.commands import ROOT

USUAL = DocumentReader(Settings())
SHAPED = Settings(text_field="t.0,t.x", id_field="t.1", copy_fields="t.0", correction_label_field="t.x")
FRAMED = DocumentReader(Settings(format="json-schema"))
JSON = st.recursive(
    st.none() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["t", "x", "0", "source"]), inner),
)


def record(value, headers=()):
    return SimpleNamespace(topic="topic", value=value, headers=headers)


def decode_document(value):
    return USUAL.read(record(value))


@given(st.binary() | st.text('{}[]":,\\tex ud8\0').map(str.encode) | JSON.map(encode))
def test_any_bytes_are_a_message_or_a_refusal(value):
    for reader in (USUAL, FRAMED, DocumentReader(SHAPED), CorrectionReader(SHAPED)):
        assert isinstance(reader.read(record(value)), Document | Correction | Refusal)
    headers = [(f"__connect.errors.{name}", value) for name in ("topic", "partition", "offset")]
    assert DeadLetter.of(record(b"", headers)).source is None


def test_json_schema_values_need_no_registry():
    assert FRAMED.read(record(b'\0\0\0\0\7{"text": "a", "id": 1}')) == Document("a", 1)
    assert FRAMED.read(record(b'{"text": "not framed"}')).cause == "wrong-format"


@pytest.mark.parametrize("message", MESSAGES)
def test_the_schemas_in_the_docs_are_those_of_the_code(message):
    schema = json.loads(schema_of(message))
    assert json.loads((ROOT / "docs" / "schemas" / f"{message}.json").read_text()) == schema
    assert not jsonschema.Draft202012Validator(schema).is_valid({"id": "1"})


@given(
    st.text(),
    st.recursive(
        st.none() | st.integers() | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    ),
)
def test_text_and_metadata_come_through_unchanged(text, metadata):
    sent = {"text": text, "metadata": metadata}
    assert json.loads(encode(decode_document(json.dumps(sent).encode()))) == sent


def test_half_an_emoji_is_replaced_and_a_whole_one_kept():
    assert decode_document(rb'{"text": "\ud83d\ude00 \\ud83d \ud83d"}').text == "😀 \\ud83d \ufffd"


def test_only_real_nesting_counts_towards_the_limit():
    def nested(depth):
        return json.dumps({"text": '\\"[' * 500, "metadata": json.loads("[" * depth + "]" * depth)}).encode()

    assert isinstance(decode_document(nested(DEEPEST_NESTING - 1)), Document)
    assert decode_document(nested(DEEPEST_NESTING)).cause == "too-deep"


ODD = st.sampled_from(
    [
        b'"\\ud83d"',
        b'"\xff"',
        b'"\xc3\xa9"',
        b'""',
        b"0",
        b"null",
        b"[" * 99 + b"]" * 99,
        b"[" * 100 + b"]" * 100,
    ]
)
FIELDS = st.dictionaries(
    st.sampled_from([b"text", b"id", b"metadata", b"other", b"\xff"]), ODD | st.just(b'"a"')
)


@settings(max_examples=600)
@given(st.lists(st.tuples(FIELDS, st.sampled_from([(), [("sortal.origin", b"t:0:1")]])), max_size=2))
def test_a_run_of_records_is_read_as_each_would_be_alone(given_fields):
    records = [
        record(
            b"{%s}" % b",".join(b'"%s":%s' % pair for pair in ({b"text": b'"hi"'} | fields).items()), headers
        )
        for fields, headers in given_fields
    ]
    decoded = DocumentDecoder(Settings()).decode_all(
        USUAL.unframed_all(records), list(map(origin_of, records))
    )
    assert decoded == list(map(USUAL.read, records))
