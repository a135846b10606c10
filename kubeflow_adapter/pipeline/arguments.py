"""Give text from the command line, or a value from a file, the type that its destination has."""

import collections.abc
import contextlib
import decimal
import enum
import json
import re
import types
import typing
from pathlib import PurePath
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import Message

from kubeflow_adapter.errors import BadInput, listing
from kubeflow_adapter.files import documents
from kubeflow_adapter.values import as_text, natural

_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_SEQUENCES = (list, tuple, set, collections.abc.Sequence, collections.abc.Iterable, collections.abc.Collection)
_NUMBER = re.compile(r"[+-]?([0-9]+(_[0-9]+)*\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")


class Typed(str):
    """Text typed after a flag. Unlike a string from a file or from Python, it may spell any value."""


def converted(value: Any, kind: Any, subject: str) -> Any:
    """`subject` opens the message of a refusal: "The argument epochs"."""
    origin, members = typing.get_origin(kind) or kind, typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return _one_of(value, members, subject)
    if origin is typing.Annotated:
        return converted(value, members[0], subject)
    if origin is typing.Literal:
        return _choice(value, {as_text(member): member for member in members}, subject)
    if origin in (str, int, float, bool):
        return _scalar(value, origin, subject)
    if origin in _SEQUENCES:
        items = _items(value, subject)
        each_its_own = origin is tuple and len(members) == len(items) and ... not in members
        kinds = members if each_its_own else (members[:1] or (Any,)) * len(items)
        items = [converted(item, of, f"{subject}'s item") for item, of in zip(items, kinds, strict=True)]
        return origin(items) if origin in (tuple, set) else items
    if origin in (dict, collections.abc.Mapping, collections.abc.MutableMapping):
        of_keys, of_values = members or (Any, Any)
        pairs = _mapping(value, subject).items()
        return {converted(k, of_keys, subject): converted(v, of_values, f"{subject}.{k}") for k, v in pairs}
    if isinstance(origin, type) and origin is not Any and not isinstance(value, origin):
        if issubclass(origin, Message):
            return _proto(value, origin, subject)
        if issubclass(origin, enum.Enum):
            return _choice(value, {as_text(m.value): m for m in origin} | dict(origin.__members__), subject)
        if issubclass(origin, PurePath):
            return origin(_scalar(value, str, subject))
    if isinstance(value, Typed):
        return documents.plain(_parsed(value, subject)) if value[:1] in ("[", "{") else natural(str(value))
    return documents.plain(value)


def recordable(value: Any) -> Any:
    """An argument as JSON that `restored` gives back, with what is known of how it was written."""
    if isinstance(value, Message):
        return recordable(json_format.MessageToDict(value, preserving_proto_field_name=True))
    if isinstance(value, collections.abc.Mapping):
        return {"mapping": {str(name): recordable(item) for name, item in value.items()}}
    if isinstance(value, list | tuple):
        return [recordable(item) for item in value]
    if isinstance(value, Typed | documents.Number):
        return {"typed" if isinstance(value, Typed) else "number": str(value)}
    if isinstance(value, PurePath | enum.Enum):
        return value.name if isinstance(value, enum.Enum) else str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    raise BadInput(f"A {type(value).__name__} cannot reach a trial as an argument. Build it inside the factory.")


def as_typed(value: Any) -> str:
    """An argument as it would be typed after a flag."""
    plain = restored(recordable(value))
    return str(plain) if isinstance(plain, str) else as_text(documents.plain(plain))


def restored(value: Any) -> Any:
    if isinstance(value, list):
        return [restored(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "mapping" in value:
        return {name: restored(item) for name, item in value["mapping"].items()}
    return Typed(value["typed"]) if "typed" in value else documents.Number(value["number"])


def _scalar(value: Any, kind: type, subject: str) -> Any:
    text = as_text(value)
    if kind is str and not (value is None or isinstance(value, list | dict)):
        return str(text)
    if kind is bool and text.strip().lower() in _TRUTH:
        return _TRUTH[text.strip().lower()]
    if kind in (int, float) and _NUMBER.fullmatch(text.strip()):
        number = decimal.Decimal(text.strip())
        if kind is float and abs(number) < 1.79e308:
            return float(number)
        if kind is int and abs(number) < 2**63 and number == int(number):
            return int(number)
    wanted = {str: "text", bool: "true or false", int: "a whole number", float: "a number"}[kind]
    hint = " Write a decimal point, and no comma." if re.fullmatch(r"-?\d+,\d+", text) else ""
    raise BadInput(f"{subject} takes {wanted}, not {text[:80]!r}.{hint}")


def _one_of(value: Any, kinds: tuple[Any, ...], subject: str) -> Any:
    spells_none = isinstance(value, Typed) and (value in ("None", "null") or (not value and str not in kinds))
    if type(None) in kinds and (value is None or spells_none):
        return None
    written = type(natural(value) if isinstance(value, Typed | documents.Number) else value)
    *others, last = sorted((k for k in kinds if k is not type(None)), key=lambda k: (k is not written, k is str))
    for kind in others:
        with contextlib.suppress(BadInput):
            return converted(value, kind, subject)
    return converted(value, last, subject)


def _choice(value: Any, choices: dict[str, Any], subject: str) -> Any:
    if as_text(value) not in choices:
        raise BadInput(f"{subject} takes one of {listing(choices)}, not {as_text(value)!r}.")
    return choices[as_text(value)]


def _items(value: Any, subject: str) -> list[Any]:
    if isinstance(value, str):
        value = _parsed(value, subject) if value.startswith("[") else [Typed(v) for v in value.split(",") if value]
    if not isinstance(value, list | tuple | set):
        raise BadInput(f"{subject} takes a list, such as [a, b], not {as_text(value)[:80]!r}.")
    return list(value)


def _mapping(value: Any, subject: str) -> dict[Any, Any]:
    found = _parsed(value, subject) if isinstance(value, str) else value
    if not isinstance(found, collections.abc.Mapping):
        raise BadInput(f"{subject} takes a mapping, such as {{name: value}}, not {as_text(value)[:80]!r}.")
    return dict(found)


def _proto(value: Any, kind: Any, subject: str) -> Any:
    try:
        return json_format.Parse(json.dumps(documents.plain(_mapping(value, subject))), kind())
    except json_format.ParseError as error:
        raise BadInput(f"{subject} is not a {kind.__name__}: {' '.join(str(error).split())}") from None


def _parsed(text: str, subject: str) -> Any:
    return next(iter(documents.parse(str(text), subject)), None)
