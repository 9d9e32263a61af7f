"""The parts of Kafka's protocol that aiokafka lacks."""

from collections.abc import Sequence
from io import BytesIO
from typing import Any

from aiokafka import TopicPartition, errors
from aiokafka.producer.transaction_manager import TransactionManager
from aiokafka.protocol.admin import DescribeGroupsRequest_v3, DescribeGroupsResponse_v3
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.metadata import MetadataRequest_v4
from aiokafka.protocol.types import Array, Boolean, CompactArray, CompactString, Int16, Int32, Schema, String

_METADATA, _DESCRIBE_GROUPS = 3, 15
_NO_ID = bytes(16)


class InvalidRecordError(errors.BrokerResponseError):
    errno, message = 87, "INVALID_RECORD"


errors.kafka_errors[InvalidRecordError.errno] = InvalidRecordError


def _increment_sequence_number(
    manager: TransactionManager, partition: TopicPartition, increment: int
) -> None:
    """Kafka's sequence numbers wrap from 2**31 - 1 to 0. aiokafka's wrap to -2**31, which brokers reject."""
    manager._sequence_numbers[partition] = (manager._sequence_numbers[partition] + increment) % 2**31


TransactionManager.increment_sequence_number = _increment_sequence_number


class _Uuid:
    encode = bytes

    @staticmethod
    def decode(data: BytesIO) -> str:
        """Empty if the broker has none."""
        return "" if (id := data.read(len(_NO_ID))) == _NO_ID else id.hex()


def _metadata_schema(with_ids: bool) -> Schema:
    """Version 10 has the ids, and like all from 9 it is written compactly, and may carry tagged fields."""
    text, array = (CompactString("utf-8"), CompactArray) if with_ids else (String("utf-8"), Array)
    id, tags = ([("id", _Uuid)], ()) if with_ids else ([], None)
    partitions = array(
        ("error_code", Int16),
        *((name, Int32) for name in ("partition", "leader", "leader_epoch")),
        *((name, array(Int32)) for name in ("replicas", "isr", "offline_replicas")),
        tagged_fields=tags,
    )
    topic = ("error_code", Int16), ("topic", text), *id, ("is_internal", Boolean), ("partitions", partitions)
    return Schema(
        ("throttle_time_ms", Int32),
        (
            "brokers",
            array(("id", Int32), ("host", text), ("port", Int32), ("rack", text), tagged_fields=tags),
        ),
        ("cluster_id", text),
        ("controller_id", Int32),
        ("topics", array(*topic, ("authorized_operations", Int32), tagged_fields=tags)),
        ("cluster_authorized_operations", Int32),
        tagged_fields=tags,
    )


_FLAGS = [(name, Boolean) for name in ("create_topics", "cluster_operations", "topic_operations")]


class _MetadataResponse_v8(Response):
    API_KEY, API_VERSION, SCHEMA = _METADATA, 8, _metadata_schema(with_ids=False)


class _MetadataResponse_v10(Response):
    API_KEY, API_VERSION, SCHEMA = _METADATA, 10, _metadata_schema(with_ids=True)


class _MetadataRequest_v8(RequestStruct):
    API_KEY, API_VERSION, RESPONSE_TYPE = _METADATA, 8, _MetadataResponse_v8
    SCHEMA = Schema(("topics", Array(String("utf-8"))), *_FLAGS)


class _MetadataRequest_v10(RequestStruct):
    API_KEY, API_VERSION, RESPONSE_TYPE = _METADATA, 10, _MetadataResponse_v10
    SCHEMA = Schema(
        ("topics", CompactArray(("id", _Uuid), ("topic", CompactString("utf-8")), tagged_fields=())),
        *_FLAGS,
        tagged_fields=(),
    )


class DescribeTopics(Request[MetadataRequest_v4 | _MetadataRequest_v8 | _MetadataRequest_v10]):
    """Metadata that creates no topic. From version 8 it can say what the asker may do, and from 10 it has ids."""

    API_KEY = _METADATA

    def __init__(self, topics: Sequence[str], with_rights: bool = False) -> None:
        self._topics, self._flags = topics, (False, False, with_rights)

    def build(self, request_struct_class: Any) -> Any:
        if request_struct_class is _MetadataRequest_v10:
            return request_struct_class([(_NO_ID, topic) for topic in self._topics], *self._flags)
        return request_struct_class(self._topics, *self._flags[: len(request_struct_class.SCHEMA) - 1])


def topics_in(response: Response) -> list[dict[str, Any]]:
    """Each topic's fields by name. Which there are depends on the version."""
    schema = response.SCHEMA
    names = schema.fields[schema.names.index("topics")].array_of.names
    return [dict(zip(names, topic, strict=True)) for topic in response.topics]


class _DescribeGroupsRequest_v3(DescribeGroupsRequest_v3):
    RESPONSE_TYPE = DescribeGroupsResponse_v3  # aiokafka reads it as version 2, which has no rights


class DescribeGroup(Request[_DescribeGroupsRequest_v3]):
    """With what the asker may do."""

    API_KEY = _DESCRIBE_GROUPS

    def __init__(self, group: str) -> None:
        self._group = group

    def build(self, request_struct_class: Any) -> Any:
        return request_struct_class([self._group], True)
