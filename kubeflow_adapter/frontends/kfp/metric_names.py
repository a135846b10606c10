"""The metrics that a task gives, as far as its source tells."""

import ast
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from kubeflow_adapter.frontends.kfp.execution import METRICS_TYPES
from kubeflow_adapter.frontends.kfp.python import PythonComponent
from kubeflow_adapter.frontends.kfp.task import Task
from kubeflow_adapter.pipeline import Node

HANDED_ON = "an input"  # Among the origins of a value that the task only repeats.

_TRACKERS = ("mlflow", "wandb", "experiment", "run", "client")  # Their `log_metric` gives us nothing.


@dataclass
class Logged:
    """The metrics that a task's source logs or returns."""

    values: dict[str, list[str]] = field(default_factory=dict)  # By name, the words of what it is computed from.
    has_others: bool = False  # Whether it may also give names that it computes, or that code elsewhere has.
    texts: frozenset[str] = frozenset()  # All the texts in its source.


def logged_by(node: Node) -> Logged:
    task: Task = node.definition.task
    outputs = {name for name, output in node.outputs.items() if output.artifact_type in METRICS_TYPES}
    if (component := PythonComponent.of(task)) is None:
        returned = [name for known in node.definition.metric_names.values() for name in known]
        return Logged({name: [] for name in returned}, has_others=bool(outputs))
    tree, found = component.tree, Logged(texts=component.texts)
    for name, value in _pairs(tree, outputs):
        if isinstance(name, ast.Constant) and isinstance(name.value, str):
            found.values.setdefault(name.value, _origins(value, tree, node.inputs))
        else:
            found.has_others = True
    found.has_others |= bool(outputs and not found.values) or "report_each_epoch" in component.source
    returns = [part.value for part in ast.walk(tree) if isinstance(part, ast.Return)]
    words = [*_origins(returns[-1], tree), component.function] if returns and len(node.outputs) else []
    for key, known in node.definition.metric_names.items():
        found.values |= {name: words if key == "Output" else [] for name in known}
    return found


def _pairs(tree: ast.AST, outputs: set[str]) -> Iterator[tuple[ast.AST | None, ast.AST | None]]:
    """The name and the value of each metric. None stands for a name that cannot be told."""
    for part in ast.walk(tree):
        match part:
            case ast.Call(func=ast.Attribute(value=owner, attr="log_metric")) if outputs:
                if ast.unparse(owner) in outputs or not ast.unparse(owner).startswith(_TRACKERS):
                    given = [*part.args, *(k.value for k in sorted(part.keywords, key=lambda k: k.arg or "")), None]
                    yield given[0], given[min(1, len(given) - 1)]
            case ast.Call(func=ast.Name(id="report_metrics") | ast.Attribute(attr="report_metrics")):
                yield from _entries([*part.args, *(keyword.value for keyword in part.keywords), None][0])
            case ast.Call(func=ast.Attribute(value=owner, attr="update")) if _is_metadata(owner, outputs):
                yield from _entries([*part.args, None][0])
            case ast.Assign(targets=[ast.Subscript(value=owner, slice=name)]) if _is_metadata(owner, outputs):
                yield name, part.value
            case ast.Assign(targets=[owner]) if _is_metadata(owner, outputs):
                yield from _entries(part.value)
            case ast.Call():  # A helper that is handed the output may log anything to it.
                given = [*part.args, *(keyword.value for keyword in part.keywords)]
                yield from ((None, None) for value in given if isinstance(value, ast.Name) and value.id in outputs)


def _entries(mapping: ast.AST | None) -> Iterator[tuple[ast.AST | None, ast.AST | None]]:
    yield from zip(mapping.keys, mapping.values, strict=True) if isinstance(mapping, ast.Dict) else [(None, None)]


def _is_metadata(owner: ast.AST, outputs: Collection[str]) -> bool:
    return isinstance(owner, ast.Attribute) and owner.attr == "metadata" and ast.unparse(owner.value) in outputs


def _origins(value: ast.AST | None, tree: ast.AST, inputs: Collection[str] = ()) -> list[str]:
    """The variables and the functions that hand a value on as it is, or only rounded, nearest first."""
    assigned = {ast.unparse(part.targets[0]): part.value for part in ast.walk(tree) if isinstance(part, ast.Assign)}
    words: list[str] = []
    while value is not None:
        match value:
            case ast.Name(id=name) if name in inputs and name not in assigned:
                return [*words, name, HANDED_ON]
            case ast.Subscript(value=owner) | ast.Call(func=ast.Attribute(value=owner, attr="get")) if _is_metadata(
                owner, inputs
            ):
                return [*words, HANDED_ON]
            case ast.Name(id=name):
                words.append(name)
                value = assigned.pop(name, None)
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
                words.append(name)
                is_wrapper = name in ("float", "round", "sqrt", "mean", "item", "abs")
                inputs = inputs if name in ("float", "round") else ()
                value = (value.args or [getattr(value.func, "value", None)])[0] if is_wrapper else None  # type: ignore[list-item]
            case ast.BinOp(op=ast.Pow() | ast.Mult() | ast.Div(), right=ast.Constant()):
                value, inputs = value.left, ()
            case _:
                break
    return words
