"""The metrics that a task gives, as far as its source tells."""

import ast
import dataclasses
import functools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from kubeflow_adapter.experiment.objective import KATIBS_FORMAT
from kubeflow_adapter.frontends.kfp import printed, scores
from kubeflow_adapter.frontends.kfp.python import PythonComponent
from kubeflow_adapter.frontends.kfp.task import Task
from kubeflow_adapter.pipeline import Node, Role
from kubeflow_adapter.pipeline.scoring import Gives
from kubeflow_adapter.values import digest

HANDED_ON = "an input"  # Among the origins of a value that the task only repeats.
ON_TRAINING_DATA = "the rows that it learned from"  # Among those of one that is measured on these.

_TRACKERS = ("mlflow", "wandb", "experiment", "run", "client")  # Their `log_metric` gives us nothing.
_STARTS_PROGRAMS = re.compile(r"subprocess|os\.system")

Origins = dict[str, list[str]]
"""By the name of a metric, the words of what it is computed from."""
_Pair = tuple[ast.AST | None, ast.AST | None]


@dataclass
class Logged:
    """The metrics that a task's source shows."""

    values: Origins = field(default_factory=dict)  # Those that it logs, returns, or writes to an output for metrics.
    has_others: bool = False  # Whether it may also log names that it computes, or that code elsewhere has.
    stored: Origins = field(default_factory=dict)  # Those in other outputs' metadata, or in a dict that it returns.
    stores_others: bool = False
    lines: Sequence[tuple[str, list[str]]] = ()  # Those that it prints, each with the origins of its last value.
    prints_others: bool = False
    texts: frozenset[str] = frozenset()  # All the texts in its source.
    whole_numbers: Collection[str] = ()  # Those of `values` that it returns as an int.

    def gives(self, metric: str, formats: Sequence[str]) -> Gives:
        """`formats` are the Experiment's own. With those, any step may be the one that prints."""
        if HANDED_ON in self.values.get(metric, ()):
            return Gives.AGAIN
        if metric in self.values or (self.has_others and self._has_words_of(metric)):
            return Gives.YES
        if metric in self.stored or (self.stores_others and self._has_words_of(metric)):
            return Gives.NO if HANDED_ON in self.stored.get(metric, ()) else Gives.STORES
        if (origins := self.printed(formats or [KATIBS_FORMAT]).get(metric)) is not None:
            return Gives.NO if HANDED_ON in origins else Gives.PRINTS
        return Gives.MAYBE if self.has_others else Gives.MAY_PRINT if formats or self.prints_others else Gives.NO

    def printed(self, formats: Sequence[str]) -> Origins:
        return {name: origins for line, origins in self.lines for name in printed.metrics_in(line, formats)}

    def _has_words_of(self, metric: str) -> bool:
        return metric in self.texts or self.texts.issuperset(metric.split("."))


def logged_by(node: Node) -> Logged:
    task: Task = node.definition.task
    outputs, returned = scores.outputs_for_metrics(task), node.definition.metric_names
    whole = [
        name for key, known in returned.items() if "INTEGER" in str(task.outputs("parameters")[key]) for name in known
    ]
    if (component := PythonComponent.of(task)) is None:
        # What follows `name=` in a script is a value. An option such as `--name=1` is not printed.
        echoed = re.findall(r"(?:echo|print)[^\n;|&>]*", " ".join(task.words))
        names = re.findall(r"(?<![\w$-])[A-Za-z][\w-]*=", " ".join(echoed))
        lines = [(name + printed.SAMPLE, list[str]()) for name in names]
        values: Origins = {name: [] for known in returned.values() for name in known}
        return Logged(values, bool(outputs), lines=lines, prints_others=bool(task.words), whole_numbers=whole)
    others = frozenset(task.outputs("artifacts").keys() - outputs)
    gives_dict = any(written.get("parameterType") == "STRUCT" for written in task.outputs("parameters").values())
    found = _read(task.name, component.source, frozenset(outputs), others, gives_dict, frozenset(node.inputs))
    last = [part.value for part in ast.walk(component.tree) if isinstance(part, ast.Return)][-1:]
    words = [*_origins(last[0], component.tree), component.function] if last else []
    numbers = {name: words if key == "Output" else [] for key, known in returned.items() for name in known}
    return dataclasses.replace(found, values=found.values | numbers, whole_numbers=whole)


def with_signatures(node: Node) -> Node:
    """Format 1 has results that lack the metrics in their files and their metadata. They must not be reused."""
    if node.role is not Role.COMPONENT or not _may_have_unlogged(node):
        return node
    outputs = {
        name: dataclasses.replace(o, signature=digest(o.signature, "scores")) for name, o in node.outputs.items()
    }
    return dataclasses.replace(node, outputs=outputs)


def _may_have_unlogged(node: Node) -> bool:
    task: Task = node.definition.task
    text, outputs = " ".join(task.words), scores.outputs_for_metrics(task)
    is_written = any(re.search(rf"{re.escape(name)}('\]|: OutputPath|\.path)", text) for name in outputs)
    return is_written or ".metadata" in text or "STRUCT" in str(task.outputs("parameters"))


@functools.lru_cache(maxsize=256)
def _read(
    task: str, source: str, outputs: frozenset[str], others: frozenset[str], gives_dict: bool, inputs: frozenset[str]
) -> Logged:
    component = PythonComponent(task, source, (), (), ())
    tree = component.tree

    def named(pairs: Iterator[_Pair]) -> tuple[Origins, bool]:
        found, has_others = Origins(), False
        for name, value in pairs:
            if isinstance(name, ast.Constant) and isinstance(name.value, str):
                found.setdefault(name.value, _origins(value, tree, inputs))
            else:
                has_others = True
        return found, has_others

    values, has_others = named(_pairs(tree, outputs))
    stored, stores_others = named(_stored_pairs(tree, others, gives_dict))
    has_others |= bool(outputs and not values) or "report_each_epoch" in source
    lines = [(line, _origins(shown[-1], tree, inputs) if shown else []) for line, shown in printed.lines_of(tree)]
    starts_programs = bool(_STARTS_PROGRAMS.search(source))
    return Logged(values, has_others, stored, stores_others, lines, starts_programs, component.texts)


def _pairs(tree: ast.AST, outputs: Collection[str]) -> Iterator[_Pair]:
    """The name and the value of each metric. None stands for a name that cannot be told."""
    yield from _in_metadata(tree, outputs)
    is_written = False
    for part in ast.walk(tree):
        match part:
            case ast.Call(func=ast.Attribute(value=owner, attr="log_metric")) if outputs:
                if ast.unparse(owner) in outputs or not ast.unparse(owner).startswith(_TRACKERS):
                    given = [*part.args, *(k.value for k in sorted(part.keywords, key=lambda k: k.arg or "")), None]
                    yield given[0], given[min(1, len(given) - 1)]
                    yield from _looped_over(given[0], tree)
            case ast.Call(func=ast.Name(id="report_metrics") | ast.Attribute(attr="report_metrics")):
                yield from _entries([*part.args, *(keyword.value for keyword in part.keywords), None][0], tree)
            case ast.Attribute(value=ast.Name(id=name), attr="path" | "uri") if name in outputs:
                is_written = True
            case ast.Call():  # A helper that is handed the output may log anything to it. So may `open` write.
                given = [*part.args, *(keyword.value for keyword in part.keywords)]
                is_written |= any(isinstance(value, ast.Name) and value.id in outputs for value in given)
    if is_written:
        yield None, None
        calls = (part for part in ast.walk(tree) if isinstance(part, ast.Call) and part.args)
        dumps = [call for call in calls if ast.unparse(call.func).endswith(("json.dump", "json.dumps"))]
        for call in dumps:
            yield from _entries(call.args[0], tree)
        for line, shown in printed.lines_of(tree, to_files=True):
            yield from ((ast.Constant(name), shown[-1]) for name in scores.labelled_in(line) if shown)
            if line.strip() == printed.SAMPLE and len(outputs) == 1 and shown and not dumps:
                yield ast.Constant(min(outputs)), shown[-1]


def _stored_pairs(tree: ast.AST, outputs: Collection[str], gives_dict: bool) -> Iterator[_Pair]:
    yield from _in_metadata(tree, outputs)
    for part in ast.walk(tree):
        match part:
            case ast.Return() if gives_dict:
                yield from _entries(part.value, tree)
            case ast.keyword(arg="metadata") if outputs:  # Of an artifact that it returns.
                yield from _entries(part.value, tree)


def _in_metadata(tree: ast.AST, outputs: Collection[str]) -> Iterator[_Pair]:
    for part in ast.walk(tree):
        match part:
            case ast.Call(func=ast.Attribute(value=owner, attr="update")) if _is_metadata(owner, outputs):
                yield from ((ast.Constant(keyword.arg), keyword.value) for keyword in part.keywords)
                yield from (pair for given in part.args for pair in _entries(given, tree))
            case ast.Assign(targets=[ast.Subscript(value=owner, slice=name)]) if _is_metadata(owner, outputs):
                yield name, part.value
                yield from _looped_over(name, tree)
            case ast.Assign(targets=[owner]) if _is_metadata(owner, outputs):
                yield from _entries(part.value, tree)


def _looped_over(name: ast.AST | None, tree: ast.AST) -> Iterator[_Pair]:
    """As in `for name, value in scores.items()`."""
    for part in ast.walk(tree) if isinstance(name, ast.Name) else ():
        match part:
            case ast.For(target=ast.Tuple(elts=[ast.Name(id=key), _]), iter=ast.Call(func=ast.Attribute(value=held))):
                yield from _entries(held, tree) if key == getattr(name, "id", "") else ()


def _entries(mapping: ast.AST | None, tree: ast.AST, prefix: str = "") -> Iterator[_Pair]:
    """With the names that `scores.py` gives to those within others."""
    if isinstance(mapping, ast.Name):
        yield None, None
        for part in (part for part in ast.walk(tree) if isinstance(part, ast.Assign | ast.AnnAssign)):
            match part.targets[0] if isinstance(part, ast.Assign) else part.target:
                case ast.Name(id=mapping.id) if isinstance(part.value, ast.Dict) and not prefix:
                    yield from _entries(part.value, ast.Pass())
                case ast.Subscript(value=ast.Name(id=mapping.id), slice=entry) if not prefix:
                    yield entry, part.value
    elif not isinstance(mapping, ast.Dict):
        yield None, None
    for key, value in zip(mapping.keys, mapping.values, strict=True) if isinstance(mapping, ast.Dict) else ():
        name = key.value if isinstance(key, ast.Constant) and isinstance(key.value, str) else None
        if name and isinstance(value, ast.Dict):
            yield from _entries(value, tree, "" if name == "metrics" else f"{prefix}{name}.")
        elif name == "metrics" and isinstance(value, ast.List):  # As KFP v1 has them.
            for entry in value.elts:
                fields: Mapping[object, ast.AST | None] = {
                    getattr(k, "value", None): v for k, v in _entries(entry, tree)
                }
                yield fields.get("name"), fields.get("numberValue")
        elif not (isinstance(value, ast.Constant) and isinstance(value.value, str)) or (not prefix and name == "name"):
            yield ast.Constant(name and prefix + name), value


def _is_metadata(owner: ast.AST, outputs: Collection[str]) -> bool:
    return isinstance(owner, ast.Attribute) and owner.attr == "metadata" and ast.unparse(owner.value) in outputs


def _is_on_training_data(call: ast.Call) -> bool:
    given = " ".join(map(ast.unparse, call.args)).lower()
    return "train" in given and not re.search("test|val|hold", f"{ast.unparse(call.func)} {given}")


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
            case ast.Subscript(slice=ast.Constant(value=str(key))):
                words.append(key)
                value = value.value if isinstance(value.value, ast.Attribute) else None
            case ast.Subscript():
                value = value.value
            case ast.Attribute(attr=name):
                words.append(name)
                value = None
            case ast.Name(id=name):
                words.append(name)
                value = assigned.pop(name, None)
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
                is_wrapper = name in ("float", "round", "sqrt", "mean", "item", "abs", "str", "max", "min")
                words += [] if is_wrapper else [name, *[ON_TRAINING_DATA] * _is_on_training_data(value)]
                inputs = inputs if name in ("float", "round", "str") else ()
                value = (value.args or [getattr(value.func, "value", None)])[0] if is_wrapper else None  # type: ignore[list-item]
            case ast.BinOp(op=ast.Pow() | ast.Mult() | ast.Div(), right=ast.Constant()):
                value, inputs = value.left, ()
            case _:
                break
    return words
