"""The arguments of a factory, which is a function that makes a pipeline."""

import inspect
import typing
from collections.abc import Mapping
from typing import Any

from kubeflow_adapter.errors import BadInput, listing, suggest
from kubeflow_adapter.pipeline.arguments import converted
from kubeflow_adapter.pipeline.binding import TYPES, Binding


def keywords(factory: Any, label: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments, each converted to the type that the factory declares for it."""
    named = _named_parameters(factory)
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in _parameters(factory))
    for name in arguments:
        if name not in named and not takes_any:
            raise BadInput(f"{label} has no argument {name}. {suggest(name, named, 'It takes')}")
    if missing := [name for name in required(factory) if name not in arguments]:
        raise BadInput(f"{label} needs {listing(missing, 100)}. Give each as --arg NAME=VALUE, or in --args-file.")
    hints = {name: _annotation(factory, parameter) for name, parameter in named.items()}
    return {name: converted(value, hints.get(name, Any), f"The argument {name}") for name, value in arguments.items()}


def required(factory: Any) -> list[str]:
    return [name for name, parameter in _named_parameters(factory).items() if parameter.default is parameter.empty]


def bindings(factory: Any) -> dict[str, Binding]:
    """A binding for each argument. It is empty for anything that is not a function."""
    found = {}
    for name, parameter in _named_parameters(factory).items():
        hint = _annotation(factory, parameter)
        kind = next((known for known, plain in TYPES.items() if hint in (plain, typing.Optional[plain])), "any")  # noqa: UP045
        default = parameter.default if isinstance(parameter.default, str | int | float) else None
        found[name] = Binding(name, name, kind, default, is_required=parameter.default is parameter.empty)
    return found


def _parameters(factory: Any) -> list[inspect.Parameter]:
    return list(inspect.signature(factory).parameters.values()) if callable(factory) else []


def _named_parameters(factory: Any) -> dict[str, inspect.Parameter]:
    return {p.name: p for p in _parameters(factory) if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def _annotation(factory: Any, parameter: inspect.Parameter) -> Any:
    """Its declared type, or else the type of its default."""
    hint = parameter.annotation
    if hint is parameter.empty:
        return Any if parameter.default is None or parameter.default is parameter.empty else type(parameter.default)
    try:
        # One at a time, so that a name imported only for type checkers spoils no other.
        holder = type("Holder", (), {"__annotations__": {"hint": hint}})
        hint = typing.get_type_hints(holder, getattr(inspect.unwrap(factory), "__globals__", {}))["hint"]
    except NameError:
        return Any
    return typing.Optional[hint] if parameter.default is None else hint  # noqa: UP045
