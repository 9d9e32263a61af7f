import pytest
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from hypothesis import given, settings
from hypothesis import strategies as st

from sortal_services.kafka import unpacking
from sortal_services.kafka.unpacking import FetchedBatches
from sortal_services.messages.types import Unread

MAYBE = st.none() | st.binary(max_size=60)
RECORDS = st.lists(
    st.tuples(
        MAYBE,
        MAYBE | st.integers(0, 500).map(bytes),
        st.lists(st.tuples(st.text(max_size=4), MAYBE), max_size=3),
    ),
    min_size=1,
    max_size=6,
)


@settings(max_examples=400)
@given(st.integers(0, 4), RECORDS)
def test_records_come_out_as_they_went_in_whether_or_not_their_batch_is_streamed(codec, records):
    builder = DefaultRecordBatchBuilder(2, codec, 0, -1, -1, 0, 1 << 20)
    for offset, record in enumerate(records):
        builder.append(offset, 1000 - offset, *record)
    with pytest.MonkeyPatch.context() as patch:
        for name, size in (("_BYTES_AT_ONCE", 128), ("LARGEST_KEY_AND_HEADERS", 128), ("_LARGEST_KEPT", 400)):
            patch.setattr(unpacking, name, size)
        batches = FetchedBatches(bytes(builder.build()) * 2)
        read = [*batches.next_batch(), *batches.next_batch()]
    assert [(each.offset, each.timestamp) for each in read] == [
        (n, 1000 - n) for n in range(len(records))
    ] * 2
    for found, (key, value, headers) in zip(read, records * 2, strict=True):
        baggage = len(key or b"") + sum(len(name.encode()) + len(own or b"") + 2 for name, own in headers)
        size = baggage + len(value or b"")
        assert found.key == key
        if isinstance(found.value, Unread):
            assert size < found.value.size < size + 12 and (size > 388 or baggage > 116)
        else:
            assert (found.value, found.headers) == (value, headers) and size < 400 and baggage < 128
