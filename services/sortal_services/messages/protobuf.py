"""Protobuf values, by the descriptors that the registry has compiled."""

import binascii
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from confluent_kafka.schema_registry.common.protobuf import _init_pool
from google.protobuf import json_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from sortal_services.messages.registry import Decode
from sortal_services.messages.types import RegistryOutage

SCHEMA_FORM = "serialized"
_OWN_NAME = "the value's schema"


def decoder(schema: str, referred_to: Mapping[str, str]) -> Decode:
    _init_pool(pool := DescriptorPool())  # the well-known types, which no schema brings along
    for name, text in (*referred_to.items(), (_OWN_NAME, schema)):
        try:
            file = FileDescriptorProto.FromString(binascii.a2b_base64(text, strict_mode=True))
        except ValueError:
            raise RegistryOutage(
                "the Schema Registry must give Protobuf schemas with format=serialized"
            ) from None
        file.name = name
        try:
            pool.FindFileByName(name)
        except KeyError:
            pool.Add(file)

    @lru_cache(256)
    def class_at(path: tuple[int, ...]) -> Any:
        names, among = [file.package] if file.package else [], file.message_type
        for index in path:
            if index < 0:
                raise IndexError(index)
            names.append(among[index].name)
            among = among[index].nested_type
        return GetMessageClass(pool.FindMessageTypeByName(".".join(names)))

    def decode(payload: bytes, path: Sequence[int] | None) -> object:
        try:
            return _as_object(class_at(tuple(path or [0])).FromString(payload), pool)
        except DecodeError:
            raise ValueError("the payload does not fit its schema") from None

    return decode


def _as_object(message: Any, pool: DescriptorPool) -> object:
    """Fields keep their own names. One that JSON cannot hold, such as an `Any` of an unknown type, is left out."""

    def whole(own: Any) -> object:
        return json_format.MessageToDict(
            own,
            always_print_fields_with_no_presence=True,
            preserving_proto_field_name=True,
            descriptor_pool=pool,
        )

    def clear_the_unfit(own: Any) -> None:
        for field, value in own.ListFields():
            if field.message_type and not field.is_repeated and "google." not in field.message_type.full_name:
                clear_the_unfit(value)
            elif field.message_type:
                try:
                    whole(type(own)(**{field.name: value}))
                except json_format.Error, TypeError, ValueError:
                    own.ClearField(field.name)

    try:
        return whole(message)
    except json_format.Error, TypeError, ValueError:
        clear_the_unfit(message)
        return whole(message)
