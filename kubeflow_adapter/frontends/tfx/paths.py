"""Follow a path such as `Trainer.train_args.num_steps` into a component's parameters, and find its type."""

import dataclasses
import json
import typing
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from google.protobuf.descriptor import FieldDescriptor

from kubeflow_adapter.errors import BadInput, suggest
from kubeflow_adapter.pipeline import Node
from kubeflow_adapter.pipeline.binding import HYPERPARAMETERS, TYPES, Binding, is_encoded_object, type_of

_PROTO_TYPES = {
    FieldDescriptor.CPPTYPE_BOOL: "bool",
    FieldDescriptor.CPPTYPE_DOUBLE: "float",
    FieldDescriptor.CPPTYPE_FLOAT: "float",
    FieldDescriptor.CPPTYPE_STRING: "str",
    FieldDescriptor.CPPTYPE_ENUM: "str",
    FieldDescriptor.CPPTYPE_MESSAGE: "dict",
}


def binding_at(node: Node, accepted: Mapping[str, Any], target: str, parts: Sequence[str]) -> Binding:
    """`accepted` has the Python type of each parameter that the node's component accepts."""
    name, *keys = parts
    if name not in accepted:
        raise _wrong(target, node.id, name, accepted)
    kind, here, values = accepted[name], f"{node.id}.{name}", node.parsed_parameters()
    if name == HYPERPARAMETERS and kind is None:
        if not keys:
            raise BadInput(f"{target} needs a name after it, as in {target}.learning_rate.")
        return Binding(target, target, "any", None, [node.id], (name, ".".join(keys)))
    if name in node.open_parameters:
        raise BadInput(f"{here} is no plain value. Set the RuntimeParameter or the step that gives it.")
    if hasattr(kind, "DESCRIPTOR"):
        return _in_proto(Binding(target, target, "dict", values.get(name), [node.id], [name]), kind, keys, here)
    if keys and name not in node.json_parameters:
        raise BadInput(f"{here} is one value, and has no {keys[0]}. Write {here}.")
    declared = next((n for n, known in TYPES.items() if known is (typing.get_origin(kind) or kind)), "any")
    start = "dict" if name in node.json_parameters and declared == "str" else declared
    return _in_json(Binding(target, target, start, values.get(name), [node.id], [name]), keys, here)


def _in_json(binding: Binding, keys: Sequence[str], here: str) -> Binding:
    for key in keys:
        value = binding.default
        if isinstance(value, list) and key.isdigit() and int(key) < len(value):
            binding = _deeper(binding, int(key), value[int(key)])
        elif value is None or (isinstance(value, dict) and not is_encoded_object(value)):
            binding = _deeper(binding, key, (value or {}).get(key))
        else:
            raise BadInput(f"{here} holds {json.dumps(value)[:60]}, which has no {key}. Check the path.")
        here += f".{key}"
    if is_encoded_object(binding.default):
        raise BadInput(f"{here} is no plain value. If it is a RuntimeParameter, set it by its own name.")
    return binding


def _in_proto(binding: Binding, kind: Any, keys: Sequence[str], here: str) -> Binding:
    message, remaining = kind.DESCRIPTOR, list(keys)
    while remaining:
        key = remaining.pop(0)
        fields = {**message.fields_by_camelcase_name, **message.fields_by_name} if message else {}
        if key not in fields:
            raise _wrong(binding.target, here, key, message.fields_by_name if message else ())
        field, value = fields[key], binding.default or {}
        stored = field.camelcase_name if field.camelcase_name in value else field.name
        binding, here = _deeper(binding, stored, value.get(stored)), f"{here}.{key}"
        if field.message_type and field.message_type.GetOptions().map_entry:
            if not remaining:
                return dataclasses.replace(binding, type="dict")
            key, field = remaining.pop(0), field.message_type.fields_by_name["value"]
            binding = _deeper(binding, key, (binding.default or {}).get(key))
        elif _is_repeated(field):
            if not remaining:
                return dataclasses.replace(binding, type="list")
            binding = _in_json(dataclasses.replace(binding, default=binding.default or []), [remaining.pop(0)], here)
        if field.message_type and field.message_type.file.name == "google/protobuf/wrappers.proto":
            field = field.message_type.fields_by_name["value"]  # In JSON, a wrapper is its value.
            remaining = remaining[1:] if remaining[:1] == ["value"] else remaining
        message = field.message_type
        choices = list(field.enum_type.values_by_name) if field.enum_type else []
        binding = dataclasses.replace(binding, type=_PROTO_TYPES.get(field.cpp_type, "int"), choices=choices)
    return _in_json(binding, [], here)


def _deeper(binding: Binding, key: str | int, value: Any) -> Binding:
    return dataclasses.replace(binding, path=[*binding.path, key], default=value, type=type_of(value))


def _wrong(target: str, here: str, name: str, known: Iterable[str]) -> BadInput:
    return BadInput(
        f"{target} is no path: {here} has no {name}. {suggest(f'{here}.{name}', (f'{here}.{n}' for n in known))}"
    )


def _is_repeated(field: FieldDescriptor) -> bool:
    # The two TFX lines have versions of protobuf that say so in different ways.
    return field.is_repeated if hasattr(field, "is_repeated") else field.label == field.LABEL_REPEATED


def signature_of(component: Any) -> dict[str, Any]:
    """The type of each parameter that a component accepts. A `hyperparameters` input counts, as None."""
    if not hasattr(component, "spec"):
        return {
            name: type(value) if isinstance(value, int) else str for name, value in component.exec_properties.items()
        }
    takes_hyperparameters = {HYPERPARAMETERS: None} if HYPERPARAMETERS in component.spec.INPUTS else {}
    return takes_hyperparameters | {name: p.type for name, p in component.spec.PARAMETERS.items()}
