"""What TFX writes through the adapter has its long texts packed on PostgreSQL, as our own records have."""

from collections.abc import Iterator
from typing import Any

from google.protobuf.message import Message

from kubeflow_adapter.store import Packed, fitting


def pack(request: Message) -> None:
    for value in _custom_properties(request):
        if len(value.string_value.encode()) > fitting.LONGEST_INDEXED:
            packed = fitting.packed(value.string_value)
            value.proto_value.type_url, value.proto_value.value = packed.type_url, packed.content


def unpack(response: Message) -> None:
    for value in _custom_properties(response):
        if isinstance(text := fitting.unpacked(Packed(value.proto_value.type_url, value.proto_value.value)), str):
            value.string_value = text


def _custom_properties(message: Any) -> Iterator[Any]:
    for field, value in message.ListFields():
        if field.name == "custom_properties":
            yield from value.values()
        elif field.message_type and not field.message_type.GetOptions().map_entry:
            for inner in [value] if isinstance(value, Message) else value:
                yield from _custom_properties(inner)
