"""The producer's sequence numbers, against the real broker."""

import asyncio
from contextlib import closing

import pytest
from aiokafka import TopicPartition

from sortal_services.kafka.positions import Position
from sortal_services.kafka.writer import Outgoing, TransactionalWriter, WriteFailure, Writer
from sortal_services.settings import Settings
from support.stream import Stream


@pytest.fixture
def stream(servers, tmp_path):
    with closing(Stream(servers.kafka.address, tmp_path, None).create()) as stream:
        # A broker accepts any first sequence number from a new producer, unless the log is empty.
        stream.produce([b"first"], "results")
        yield stream


async def set_sequence_number(writer, topic, sequence_number):
    producer = await writer._connected()
    producer._txn_manager._sequence_numbers[TopicPartition(topic, 0)] = sequence_number
    return producer


@pytest.mark.parametrize("is_transactional", [False, True], ids=["idempotent", "transactional"])
@pytest.mark.parametrize("records_before_wrap", [3, 4], ids=["between-batches", "within-a-batch"])
def test_sequence_numbers_wrap_to_zero(stream, is_transactional, records_before_wrap):
    topic, values = stream.topic("results"), [b"%d" % index for index in range(9)]

    async def write_batches():
        writer = Writer(Settings(brokers=stream.brokers, prefix=stream.prefix))
        if is_transactional:
            writer = TransactionalWriter(writer, TopicPartition(stream.topic("documents"), 0))
            await writer.fence()
        try:
            producer = await set_sequence_number(writer, topic, 2**31 - records_before_wrap)
            for start in range(0, len(values), 3):
                await writer.write([Outgoing(topic, None, value) for value in values[start : start + 3]])
                if is_transactional:
                    await writer.commit(Position(0, ""))
            assert writer._producer is producer  # a refusal would have replaced it
        finally:
            await writer.close()

    asyncio.run(write_batches())
    records = stream.read("results", 1 + len(values))[1:]
    assert [(record.key, record.value) for record in records] == [(None, value) for value in values]


def test_an_invalid_record_error_adds_no_keys_unless_the_topic_is_compacted(stream):
    topic = stream.topic("results")

    async def write_and_retry():
        writer, records = Writer(Settings(brokers=stream.brokers)), [Outgoing(topic, None, b"second")]
        try:
            await set_sequence_number(writer, topic, -5)
            with pytest.raises(WriteFailure, match="INVALID_RECORD"):
                await writer.write(records)
            await writer.write(records)
        finally:
            await writer.close()

    asyncio.run(write_and_retry())
    records = stream.read("results", 2)
    assert [(record.key, record.value) for record in records] == [(None, b"first"), (None, b"second")]
