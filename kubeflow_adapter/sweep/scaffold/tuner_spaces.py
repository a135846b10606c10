"""The search space that a module file declares for Keras Tuner, read from its text."""

import ast
import contextlib
from collections.abc import Iterator
from typing import Any

from kubeflow_adapter import search
from kubeflow_adapter.code_digest import Syntax
from kubeflow_adapter.search import Space
from kubeflow_adapter.values import as_text

_RANGE = ("name", "min_value", "max_value", "step", "sampling")
_SIGNATURES = {
    "Float": _RANGE,
    "Int": _RANGE,
    "Choice": ("name", "values"),
    "Fixed": ("name", "value"),
    "Boolean": ("name",),
}


def spaces_in(source: bytes) -> dict[str, Space] | None:
    """By name. None if any is computed, such as `hp.Int(f"units_{i}", ...)`, since the list would then be partial."""
    found = {}
    for kind, given in _calls(Syntax.of(source).tree):
        if not given.keys() >= set(_SIGNATURES[kind][:3]):
            return None
        found[given["name"]] = _space(kind, given)
    return found


def _calls(tree: ast.AST) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each with those of its arguments that are written out."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and (kind := getattr(node.func, "attr", "")) in _SIGNATURES:
            written: dict[Any, ast.expr] = {
                **dict(zip(_SIGNATURES[kind], node.args, strict=False)),
                **{k.arg: k.value for k in node.keywords},
            }
            given = {}
            for name, value in written.items():
                with contextlib.suppress(ValueError):
                    given[str(name)] = ast.literal_eval(value)
            yield kind, given


def _space(kind: str, given: dict[str, Any]) -> Space:
    if kind in ("Float", "Int"):
        is_log = given.get("sampling") == "log"
        ranged: Any = search.double if kind == "Float" else search.int
        step, distribution = (None, "logUniform") if is_log else (given.get("step"), None)
        return ranged(given["min_value"], given["max_value"], step, distribution)
    values = given.get("values") or ([given["value"]] if kind == "Fixed" else [True, False])
    return search.categorical(map(as_text, values))
