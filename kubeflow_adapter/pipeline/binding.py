"""Put values into a plan: into its variables, and into plain values that are named by a path."""

import contextlib
import copy
import dataclasses
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kubeflow_adapter.errors import BadInput, did_you_mean, listing, suggest
from kubeflow_adapter.pipeline.arguments import Typed, converted
from kubeflow_adapter.pipeline.plan import Node, Plan, Variable

HYPERPARAMETERS = "hyperparameters"
TYPES: dict[str, Any] = {"int": int, "float": float, "bool": bool, "str": str, "list": list, "dict": dict, "any": Any}

Path = Sequence[str | int]
"""A place within one node: the name of a parameter, followed by keys and indexes."""

ValueOf = Callable[[Variable], Any]

_MAX_DEPTH = 32


@dataclass(frozen=True)
class Binding:
    """Where the value that is given for a name goes."""

    name: str
    target: str  # A variable's name, or a path as the user wrote it.
    type: str  # A key of TYPES.
    default: Any = None
    nodes: Sequence[str] = ()
    path: Path = ()  # It is empty for a variable, which any number of nodes may use.
    choices: Sequence[str] = ()
    is_required: bool = False  # Whether the pipeline cannot run unless it is given a value.

    def stored(self) -> dict[str, Any]:
        """As a compiled task has it, which is as in format 1."""
        return {name: value for name, value in dataclasses.asdict(self).items() if name != "is_required"}

    def typed(self, value: Any) -> Any:
        """The value, converted to the type of its destination."""
        value = Typed(value) if isinstance(value, str) else value
        value = converted(value, TYPES[self.type], f"The parameter {self.name}")
        if self.choices and value not in self.choices:
            raise BadInput(f"The parameter {self.name} takes one of {listing(self.choices)}, not {value!r}.")
        return value


@dataclass(frozen=True)
class EntryBinding(Binding):
    """For one entry of the dict that a variable holds."""

    variable: str = ""
    keys: Path = ()


def variables_of(plan: Plan) -> dict[str, Binding]:
    found: dict[str, Binding] = {}
    for node in plan.nodes:
        for variable in node.variables:
            known = found.get(variable.name, Binding(variable.name, variable.name, variable.type, variable.default))
            nodes, is_required = [*known.nodes, node.id], variable.default is None and not variable.is_optional
            found[variable.name] = dataclasses.replace(known, nodes=list(dict.fromkeys(nodes)), is_required=is_required)
    return found | {v.name: Binding(v.name, v.name, v.type, v.default) for v in plan.inputs if v.name not in found}


def tunables(plan: Plan) -> list[Binding]:
    """Every variable, and every plain value that the pipeline sets."""
    found = list(variables_of(plan).values())
    for node in plan.nodes:
        for name, value in node.parsed_parameters().items():
            for path, leaf in _leaves(value, (name,)):
                target = ".".join(map(str, (node.id, *path)))
                found.append(Binding(target, target, type_of(leaf), leaf, [node.id], path))
    return found


def entries_of(variable: Binding, values: Mapping[str, Any]) -> list[Binding]:
    """A binding for each entry of a variable that holds a dict, or the JSON of one. `values` may give it."""
    whole = variable.typed(values[variable.name]) if variable.name in values else variable.default
    found: list[Binding] = []
    for keys, leaf in _leaves(_as_dict(whole), (), with_nulls=True):
        target = ".".join(map(str, (variable.target, *keys)))
        kind = "any" if type(leaf) is int else type_of(leaf)  # KFP does not tell 1 from 1.0 there.
        found.append(EntryBinding(target, target, kind, leaf, variable.nodes, variable=variable.target, keys=keys))
    return found


def single_values(plan: Plan, values: Mapping[str, Any]) -> list[Binding]:
    """Like `tunables`, with the entries of a variable that holds a dict in its place. `values` may give that dict."""
    return [one for whole in tunables(plan) for one in (None if whole.path else entries_of(whole, values)) or [whole]]


def bindings_for(
    plan: Plan,
    binding_at: Callable[[Node, str, Sequence[str]], Binding],
    names: Iterable[str],
    aliases: Mapping[str, Sequence[str]],
    arguments: Collection[str],
    values: Mapping[str, Any],
) -> list[Binding]:
    """The bindings of these names and of every alias, followed by those of the other variables.

    Args:
        binding_at: The front end's method of that name.
        arguments: Those of the pipeline's factory. A name that sets one has no binding in the plan.
        values: Those that are given, which may include a whole dict.
    """
    variables = variables_of(plan)
    found: dict[object, Binding] = {}
    for name in dict.fromkeys([*names, *aliases]):
        for target in aliases.get(name, [name]):
            binding = variables.get(target)
            if binding is None and target in arguments:
                continue
            if binding is None and (binding := _entry_of(plan, target, variables, values)) is None:
                node, keys = _split(plan, target, [*variables, *aliases], arguments)
                binding = binding_at(node, target, keys)
            place = (binding.nodes[0], *binding.path) if binding.path else target
            if place in found:
                raise BadInput(f"{found[place].name} and {name} both set {target}. Keep one of them.")
            found[place] = dataclasses.replace(binding, name=name)
    return [*found.values(), *(binding for name, binding in variables.items() if name not in found)]


def bind(
    plan: Plan,
    with_variables: Callable[[Node, ValueOf], Node],
    bindings: Sequence[Binding],
    values: Mapping[str, Any],
    ignoring: Collection[str] = (),
) -> Plan:
    """A copy of the plan with the values in place. A variable that is given no value takes its default.

    Args:
        with_variables: The front end's method of that name.
        ignoring: The nodes to leave as they are, since they will not run.
    """
    given = [(binding, binding.typed(values[binding.name])) for binding in bindings if binding.name in values]
    by_name = {binding.target: value for binding, value in given if not binding.path}
    running = [node for node in plan.nodes if node.id not in ignoring]
    needed = {v.name for node in running for v in node.variables if v.default is None and not v.is_optional}
    if missing := sorted(needed - set(by_name)):
        raise BadInput(f"No value or default for {listing(missing)}. Give each as --param NAME=VALUE.")

    def value_of(variable: Variable) -> Any:
        value = by_name.get(variable.name, variable.default)
        for binding, entry in given:
            if isinstance(binding, EntryBinding) and binding.variable == variable.name:
                value = _with_entry(value, binding.keys, entry)
        if value is None and variable.is_optional:
            return None
        return converted(value, TYPES[variable.type], f"The parameter {variable.name}")

    bound = {}
    for node in running:
        if node.variables:
            node = with_variables(node, value_of)
        for binding, value in given:
            if binding.path and node.id in binding.nodes:
                node = _with_value(node, binding.path, value)
        bound[node.id] = node
    return plan.with_nodes(bound.get(node.id, node) for node in plan.nodes)


def with_pinned(plan: Plan, pinned: Mapping[str, Any]) -> Plan:
    """The plan with these values in place of its own plain ones. A path that it does not have is passed over."""
    nodes = {node.id: node for node in plan.nodes}
    for binding in tunables(plan) if pinned else ():
        if binding.path and binding.target in pinned:
            nodes[binding.nodes[0]] = _with_value(nodes[binding.nodes[0]], binding.path, pinned[binding.target])
    return plan.with_nodes(nodes.values())


def type_of(value: object) -> str:
    return type(value).__name__ if type(value).__name__ in TYPES else "any"


def is_encoded_object(value: object) -> bool:
    """Whether a JSON value stands for an object, such as a variable, and is not plain data."""
    return isinstance(value, dict | str) and "__tfx_object_type__" in value


def _entry_of(plan: Plan, target: str, variables: Mapping[str, Binding], values: Mapping[str, Any]) -> Binding | None:
    """None if the name does not start with a variable, or may also start with a node."""
    owners = [variable for name, variable in variables.items() if target.startswith(name + ".")]
    entries = {entry.target: entry for owner in owners for entry in entries_of(owner, values)}
    if target in entries or not owners or any(target.startswith(node.id + ".") for node in plan.nodes):
        return entries.get(target)
    owner = owners[0].name
    if owners[0].default is None and owner not in values:
        raise BadInput(f"{owner} has no value to find {target} in", fix=f"Give it as --param {owner}=JSON.")
    raise BadInput(f"{owner} has no entry {target.removeprefix(owner + '.')}. {suggest(target, entries, 'It has')}")


def _as_dict(value: Any) -> dict[str, Any]:
    if isinstance(value, str) and value.lstrip().startswith("{"):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(value)
    return copy.deepcopy(value) if isinstance(value, dict) else {}


def _with_entry(value: Any, keys: Path, entry: Any) -> Any:
    inner: Any
    inner = whole = _as_dict(value)
    for key in keys[:-1]:
        inner = inner[key]
    inner[keys[-1]] = None if entry in ("None", "null") else entry
    return json.dumps(whole) if isinstance(value, str) else whole


def _split(plan: Plan, target: str, names: Sequence[str], arguments: Collection[str]) -> tuple[Node, list[str]]:
    """The node that a path starts with, and the rest of its parts."""
    owners = [node for node in plan.nodes if target.startswith(node.id + ".")]
    if not owners:
        sentences = [
            f"The pipeline has no parameter {target}.",
            did_you_mean(target, [*names, *arguments, *(binding.name for binding in tunables(plan))]),
            f"{plan.dialect.variables}: {listing(names)}.",
            f"Its factory's arguments: {listing(arguments)}." if arguments else "",
            f"A path starts with a node: {listing(node.id for node in plan.nodes)}.",
        ]
        raise BadInput(" ".join(filter(None, sentences)))
    node = max(owners, key=lambda owner: len(owner.id))
    keys = target.removeprefix(node.id + ".").replace("[", ".").replace("]", "").split(".")
    if len(keys[1:]) > _MAX_DEPTH or "" in keys[1:]:
        raise BadInput(f"{target[:200]} has an empty part, or more than {_MAX_DEPTH} parts. Check its dots.")
    return node, keys


def _with_value(node: Node, path: Sequence[Any], value: Any) -> Node:
    name, *keys = path
    if name == HYPERPARAMETERS and name not in node.json_parameters and len(keys) == 1:
        return dataclasses.replace(node, hyperparameters={**node.hyperparameters, keys[0]: value})
    if not keys:
        return node.with_parameters({name: value})
    inner = whole = node.parsed_parameters().get(name) or {}
    for key in keys[:-1]:
        if isinstance(inner, dict) and inner.get(key) is None:
            inner[key] = {}
        inner = inner[key]
    inner[keys[-1]] = value
    return node.with_parameters({name: json.dumps(whole, sort_keys=True)})


def _leaves(value: Any, path: Path, with_nulls: bool = False) -> Iterator[tuple[Path, Any]]:
    if (value is None and not with_nulls) or is_encoded_object(value):
        return
    if not isinstance(value, dict | list):
        yield path, value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _leaves(item, (*path, key), with_nulls)
