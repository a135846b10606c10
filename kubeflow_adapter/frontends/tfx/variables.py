"""Find the RuntimeParameters in a node's proto, and put values in their place."""

import json
from collections.abc import Iterator
from typing import Any

from google.protobuf.message import Message
from tfx.proto.orchestration.pipeline_pb2 import PipelineNode, Value

from kubeflow_adapter.pipeline import Variable
from kubeflow_adapter.pipeline.binding import ValueOf
from kubeflow_adapter.values import as_text

_IR_TYPES = {1: "int", 2: "float", 3: "str"}


def used_by(ir: PipelineNode) -> list[Variable]:
    found: list[Variable] = []

    def record(variable: Variable) -> int:
        found.append(variable)
        return 0

    scratch = PipelineNode()
    scratch.CopyFrom(ir)
    substitute(scratch, record)
    return found


def set_value(holder: Value, value: object) -> None:
    if isinstance(value, bool):
        holder.schema.value_type.boolean_type.SetInParent()
    field = {int: "int_value", float: "double_value"}.get(type(value), "string_value")
    setattr(holder.field_value, field, as_text(value) if field == "string_value" else value)


def substitute(ir: PipelineNode, value_of: ValueOf) -> None:
    # The channels are left alone. Their only RuntimeParameter is the run id, which TFX's compiler puts there.
    parts = (ir.parameters, ir.outputs, *(graph for _, graph in sorted(ir.inputs.input_graphs.items())))
    for holder in (value for part in parts for value in _values_in(part)):
        if holder.HasField("runtime_parameter"):
            parameter = holder.runtime_parameter
            field = parameter.default_value.WhichOneof("value")
            default = getattr(parameter.default_value, field) if field else None
            set_value(holder, value_of(Variable(parameter.name, _IR_TYPES[parameter.type], default)))
        elif "RuntimeParameter" in (text := holder.field_value.string_value) and (parsed := _json_in(text)):
            replaced = _within(parsed, value_of)
            if replaced != parsed:
                nested = isinstance(replaced, dict | list)
                holder.field_value.string_value = json.dumps(replaced, sort_keys=True) if nested else as_text(replaced)


def _within(value: Any, value_of: ValueOf) -> Any:
    """TFX writes a nested RuntimeParameter as a JSON object, or as that object's text."""
    if isinstance(value, str) and "RuntimeParameter" in value and _is_parameter(parsed := _json_in(value)):
        value = parsed
    if _is_parameter(value):
        kind = (value.get("ptype") or {}).get("__class__", "any")
        return value_of(Variable(value["name"], kind, value.get("default")))
    if isinstance(value, dict):
        return {key: _within(item, value_of) for key, item in value.items()}
    return [_within(item, value_of) for item in value] if isinstance(value, list) else value


def _is_parameter(value: Any) -> bool:
    return isinstance(value, dict) and value.get("__class__") == "RuntimeParameter" and "name" in value


def _json_in(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return None


def _values_in(message: Message) -> Iterator[Value]:
    if "runtime_parameter" in message.DESCRIPTOR.fields_by_name and "field_value" in message.DESCRIPTOR.fields_by_name:
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            if isinstance(value, Message):
                members = [value]
            elif field.message_type.GetOptions().map_entry:
                members = [value[key] for key in sorted(value)]
            else:
                members = value
            yield from (found for member in members if isinstance(member, Message) for found in _values_in(member))
