"""ML Metadata has PostgreSQL index every text property, and an index refuses a value of over 2,704 bytes.

So a long text is stored there as a proto, which has no index.
"""

from collections.abc import Collection, Iterator
from typing import Any

from google.protobuf import wrappers_pb2
from google.protobuf.message import Message

LONGEST = 2000  # In bytes.

MARK = "kubeflow-adapter/text"


def pack(request: Message, only: Collection[str] = ()) -> None:
    for name, value in _custom_properties(request):
        if len(value.string_value.encode()) > LONGEST and (not only or name in only):
            content = wrappers_pb2.StringValue(value=value.string_value).SerializeToString()
            value.proto_value.type_url, value.proto_value.value = f"{MARK}/google.protobuf.StringValue", content


def unpack(response: Message) -> None:
    for _, value in _custom_properties(response):
        if value.HasField("proto_value") and value.proto_value.type_url.startswith(MARK):
            value.string_value = wrappers_pb2.StringValue.FromString(value.proto_value.value).value


def _custom_properties(message: Any) -> Iterator[tuple[str, Any]]:
    for field, value in message.ListFields():
        if field.name == "custom_properties":
            yield from value.items()
        elif field.message_type and not field.message_type.GetOptions().map_entry:
            for inner in [value] if isinstance(value, Message) else value:
                yield from _custom_properties(inner)
