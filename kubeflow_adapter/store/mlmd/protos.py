"""Between ML Metadata's protos and our records."""

from collections.abc import Callable, Mapping
from typing import Any

from google.protobuf.message import Message
from ml_metadata.proto import metadata_store_pb2 as mlmd

from kubeflow_adapter.store import (
    ArtifactState,
    Execution,
    Packed,
    Record,
    RecordType,
    State,
    StoredArtifact,
    Value,
    structs,
)
from kubeflow_adapter.store.records.base import Kind

_FIELD_OF = {str: "string_value", bool: "bool_value", int: "int_value", float: "double_value"}


def record_from(kind: type[Kind], proto: Any) -> Kind:
    own = (proto.id, proto.type_id, proto.name, proto.external_id)
    values = (values_from(proto.properties), values_from(proto.custom_properties))
    record = kind(*own, *values, proto.create_time_since_epoch, proto.last_update_time_since_epoch)
    if isinstance(record, Execution):
        record.state = State(proto.last_known_state)
    elif isinstance(record, StoredArtifact):
        record.uri, record.type, record.state = proto.uri, proto.type, ArtifactState(proto.state)
    return record


def execution_from(proto: mlmd.Execution) -> Execution:
    return record_from(Execution, proto)


def artifact_from(proto: mlmd.Artifact) -> StoredArtifact:
    return record_from(StoredArtifact, proto)


def type_from(proto: Any) -> RecordType:
    return RecordType(proto.name, dict(proto.properties), getattr(proto, "base_type", 0), proto.version, proto.id)


def values_from(properties: Mapping[str, mlmd.Value]) -> dict[str, Value]:
    return {name: _value_from(value) for name, value in properties.items()}


def proto_of(record: Record) -> Any:
    if isinstance(record, StoredArtifact):
        proto = mlmd.Artifact(uri=record.uri or None, type=record.type or None, state=int(record.state) or None)
    else:
        proto = mlmd.Execution(last_known_state=int(record.state)) if isinstance(record, Execution) else mlmd.Context()
    own = {name: getattr(record, name) for name in ("id", "type_id", "name", "external_id")}
    own |= {"create_time_since_epoch": record.created_ms, "last_update_time_since_epoch": record.updated_ms}
    for name in filter(own.get, own):
        setattr(proto, name, own[name])
    for side in ("properties", "custom_properties"):
        for name, value in getattr(record, side).items():
            _set(getattr(proto, side)[name], value)
    return proto


def proto_of_type(kind: RecordType, proto_class: Any = mlmd.ArtifactType) -> Any:
    known = {"id": kind.id, "base_type": kind.base_type, "version": kind.version}
    return proto_class(name=kind.name, properties=kind.properties, **{n: v for n, v in known.items() if v})


def replace_text(message: Message, change: Callable[[str], str]) -> None:
    for field, value in message.ListFields():
        if isinstance(value, str):
            setattr(message, field.name, change(value))
        elif isinstance(value, Message):
            replace_text(value, change)
        elif field.type == field.TYPE_STRING:
            value[:] = list(map(change, value))
        elif field.message_type and field.message_type.GetOptions().map_entry:
            for key in [key for key in value if isinstance(value[key], Message)]:
                replace_text(value[key], change)
                if isinstance(key, str) and change(key) != key:
                    value[change(key)].CopyFrom(value[key])
                    del value[key]
        elif field.message_type:
            for item in value:
                replace_text(item, change)


def _value_from(value: mlmd.Value) -> Value:
    kind = value.WhichOneof("value")
    if kind == "proto_value":
        return Packed(value.proto_value.type_url, value.proto_value.value)
    return structs.plain(value) if kind else None


def _set(target: mlmd.Value, value: Value) -> None:
    if isinstance(value, Packed):
        target.proto_value.type_url, target.proto_value.value = value.type_url, value.content
    elif isinstance(value, dict):
        target.struct_value.SetInParent()
        target.struct_value.update(value)
    elif value is not None:
        setattr(target, next(field for kind, field in _FIELD_OF.items() if isinstance(value, kind)), value)
