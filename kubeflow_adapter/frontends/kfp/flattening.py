"""Lift every task out of the groups and the nested pipelines around it, so that each one stands alone."""

import collections
import dataclasses
import graphlib
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.frontends.kfp import conditions, expressions as e, records
from kubeflow_adapter.frontends.kfp.spec import PipelineSpec
from kubeflow_adapter.frontends.kfp.task import WORKSPACE, Json
from kubeflow_adapter.pipeline import Channel, Variable
from kubeflow_adapter.store import names
from kubeflow_adapter.values import texts_in, with_texts

MAX_TASKS = 2000
MAX_DEPTH = 32

TYPES = {"NUMBER_INTEGER": "int", "NUMBER_DOUBLE": "float", "BOOLEAN": "bool", "STRING": "str", "LIST": "list"}
TYPES |= {"STRUCT": "dict"}

_GROUP = re.compile(r"(condition|condition-branches|for-loop|exit-handler)-\d+")
_PLACEHOLDER = re.compile(r"\{\{\$\.(?:inputs\.parameters\['(?P<input>[^']+)'\]|(?P<own>[\w.]+))\}\}")
_OF_THE_RUN = re.compile(r"pipeline_(job_(uuid|name|resource_name)|task_(uuid|name)|root)")
_WORKSPACE_PLACEHOLDER = "{{$.workspace_path}}"
_FIELD = re.compile(r'parseJson\(string_value\)\["(.*)"\]')
_AFTER_ANY_END = "ALL_UPSTREAM_TASKS_COMPLETED"

Outputs = Callable[[str], e.Expression]


@dataclass(frozen=True)
class Leaf:
    """A task that is a container or an importer."""

    id: str
    task: Json
    component: Json
    inputs: Mapping[str, e.Expression]  # Its parameters and its artifacts, by name.
    within: Sequence[e.Condition | e.Loop]  # The conditions and loops around it, outermost first.
    settings: Mapping[str, e.Expression]  # Where each value comes from that its Kubernetes settings take.
    upstream: Mapping[str, bool]  # Each leaf that must end first, with whether that may be in failure.
    is_exit_handler: bool


@dataclass(frozen=True)
class Flat:
    leaves: Sequence[Leaf]  # Each comes after those that it needs.
    returned: Mapping[str, e.Expression]  # The pipeline's own output parameters.
    constants: Mapping[str, tuple[Json, str]]  # For each input of a nested pipeline that can be set, its task and key.
    inputs: Sequence[Variable]


@dataclass(frozen=True)
class _Scope:
    """What the tasks of one group or pipeline have from the outside."""

    inputs: Callable[[str], e.Expression]
    path: tuple[str, ...] = ()  # The names of the groups and the pipelines that lead to it.
    within: tuple[e.Condition | e.Loop, ...] = ()
    upstream: Mapping[str, bool] = field(default_factory=dict)
    is_exit_handler: bool = False


@dataclass(frozen=True)
class _Lifted:
    leaves: Sequence[str]
    outputs: Outputs


def flattened(spec: PipelineSpec, defaults: Mapping[str, Any]) -> Flat:
    """`defaults` replace the pipeline's own."""
    root, flattener = spec.pipeline["root"], _Flattener(spec)
    definitions = root.get("inputDefinitions", {})
    for name, definition in definitions.get("artifacts", {}).items():
        if not definition.get("isOptional"):
            raise BadInput(f"{spec.name} takes the artifact {name}, which no run can give it. Use a dsl.importer.")
    parameters = definitions.get("parameters", {})
    inputs = {name: _variable(name, definition, defaults.get(name)) for name, definition in parameters.items()}
    outputs = flattener.dag(root, _Scope(lambda name: inputs.get(name, e.OneOf([])))).outputs
    returned = {name: outputs(name) for name in root["dag"].get("outputs", {}).get("parameters", {})}
    return Flat(flattener.leaves, returned, flattener.constants, [given.variable for given in inputs.values()])


def reference_in(setting: Json) -> str | None:
    """A name for the value that a Kubernetes setting takes from the pipeline, if it takes one."""
    if output := setting.get("taskOutputParameter"):
        return f"kubernetes {output['producerTask']} {output['outputParameterKey']}"
    return f"kubernetes {setting['componentInputParameter']}" if "componentInputParameter" in setting else None


class _Flattener:
    def __init__(self, spec: PipelineSpec) -> None:
        self._spec = spec
        self.leaves: list[Leaf] = []
        self.constants: dict[str, tuple[Json, str]] = {}
        self._count_of: collections.Counter[str] = collections.Counter()
        for count, name in enumerate(self._leaf_names(spec.pipeline["root"], 0)):
            if count == MAX_TASKS:
                raise BadInput(f"{spec.name} has more than the limit of {MAX_TASKS:,} tasks. Use a ParallelFor.")
            self._count_of[name] += 1

    def dag(self, component: Json, scope: _Scope) -> _Lifted:
        tasks, lifted = component["dag"].get("tasks", {}), dict[str, _Lifted]()
        for name in _in_order(tasks):
            lifted[name] = self._task(name, tasks[name], scope, lifted)
        declared = component["dag"].get("outputs", {})

        def output(key: str) -> e.Expression:
            if key in declared.get("artifacts", {}):
                selectors = declared["artifacts"][key]["artifactSelectors"]
            else:
                selector = declared["parameters"][key]
                selectors = selector.get("valueFromOneof", {}).get("parameterSelectors") or [
                    selector["valueFromParameter"]
                ]
            keys = [(s["producerSubtask"], s.get("outputArtifactKey") or s["outputParameterKey"]) for s in selectors]
            options = [lifted[task].outputs(name) for task, name in keys]
            return options[0] if len(options) == 1 else e.OneOf(options)

        return _Lifted([leaf for task in lifted.values() for leaf in task.leaves], output)

    def _task(self, name: str, task: Json, outer: _Scope, siblings: Mapping[str, _Lifted]) -> _Lifted:
        component, trigger = self._component_of(task), task.get("triggerPolicy", {})
        given = _Inputs(name, task, outer, siblings)
        is_tolerant = trigger.get("strategy") == _AFTER_ANY_END
        own = {leaf: is_tolerant for other in _dependencies(task) for leaf in siblings[other].leaves}
        handles_exit = is_tolerant and any(other.startswith("exit-handler-") for other in _dependencies(task))
        condition, loop = given.condition(trigger.get("condition")), given.loop("/".join((*outer.path, name)))
        scope = _Scope(
            lambda key: given.or_default(key, component, loop),
            (*outer.path, name),
            (*outer.within, *(part for part in (condition, loop) if part)),
            {**outer.upstream, **own},
            outer.is_exit_handler or handles_exit,
        )
        if "dag" in component:
            if not _GROUP.fullmatch(name):
                prefix = ".".join(_pipelines_in(scope.path))
                keys = given.make_constants_tunable(component, prefix)
                self.constants |= {f"{prefix}.{key}": (task, key) for key in keys}
            inner = self.dag(component, scope)
        else:
            inner = self._leaf(task, component, scope, given)

        def output(key: str) -> e.Expression:
            value = inner.outputs(key)
            if loop:
                value = e.Collected(loop, value, key in component.get("outputDefinitions", {}).get("artifacts", {}))
            return e.When(condition, value) if condition else value

        return _Lifted(inner.leaves, output)

    def _leaf(self, task: Json, component: Json, scope: _Scope, given: "_Inputs") -> _Lifted:
        name = scope.path[-1]
        node = name if self._count_of[name] == 1 else ".".join(_pipelines_in(scope.path))
        inputs = {key: scope.inputs(key) for key in given.names}
        settings = given.settings(self._spec.kubernetes_of(component["executorLabel"]))
        self.leaves.append(
            Leaf(node, task, component, inputs, scope.within, settings, scope.upstream, scope.is_exit_handler)
        )
        artifacts = component.get("outputDefinitions", {}).get("artifacts", {})
        loops = [part.name for part in scope.within if isinstance(part, e.Loop)]

        def output(key: str) -> e.Expression:
            kind = records.type_name_of(records.schema_of(artifacts[key])) if key in artifacts else names.PARAMETER
            return e.TaskOutput(Channel(kind, node, key), loops)

        return _Lifted([node], output)

    def _component_of(self, task: Json) -> Json:
        return self._spec.pipeline["components"][task["componentRef"]["name"]]

    def _leaf_names(self, component: Json, depth: int) -> Iterator[str]:
        if depth > MAX_DEPTH:
            raise BadInput(f"{self._spec.name} nests deeper than the limit of {MAX_DEPTH} groups. Flatten it.")
        for name, task in component["dag"].get("tasks", {}).items():
            inner = self._component_of(task)
            yield from self._leaf_names(inner, depth + 1) if "dag" in inner else [name]


class _Inputs:
    """Reads what a task is given. Each input is read only if it is used, since the compiler also writes dead ones."""

    def __init__(self, name: str, task: Json, outer: _Scope, siblings: Mapping[str, _Lifted]) -> None:
        self._name, self._task, self._outer, self._siblings = name, task, outer, siblings
        self._written = {**task.get("inputs", {}).get("parameters", {}), **task.get("inputs", {}).get("artifacts", {})}
        self._variables: dict[str, e.Expression] = {}
        self.names = list(self._written)

    def or_default(self, key: str, component: Json, loop: e.Loop | None) -> e.Expression:
        if loop and key == self._iterator()["itemInput"]:
            return loop
        if key in self._variables:
            return self._variables[key]
        definition = component.get("inputDefinitions", {}).get("parameters", {}).get(key, {})
        default = [e.Constant(definition["defaultValue"])] if "defaultValue" in definition else []
        if key not in self._written:
            return default[0] if default else e.OneOf([])
        given = self._read(self._written[key])
        return e.OneOf([given, *default]) if default and "dag" in component else given

    def make_constants_tunable(self, component: Json, prefix: str) -> list[str]:
        """A nested pipeline is a task too, so each of its constant inputs can be set as TASK.INPUT."""
        for key, definition in component.get("inputDefinitions", {}).get("parameters", {}).items():
            given = self._read(self._written[key]) if key in self._written else e.Constant(None)
            if isinstance(given, e.Constant):
                self._variables[key] = _variable(f"{prefix}.{key}", definition, given.value)
        return list(self._variables)

    def condition(self, text: str | None) -> e.Condition | None:
        if not text:
            return None
        comparisons = conditions.parse(text, self._name)
        used = {operand.name for c in comparisons for operand in (c.left, c.right) if operand.name}
        return e.Condition(comparisons, {name: self._read(self._written[name]) for name in sorted(used)})

    def loop(self, name: str) -> e.Loop | None:
        if not (items := self._iterator().get("items")):
            return None
        at_once = self._task.get("iteratorPolicy", {}).get("parallelismLimit", 0)
        if "raw" in items:
            return e.Loop(name, self._with_placeholders(json.loads(items["raw"])), at_once)
        return e.Loop(name, self._read(self._written[items.get("inputParameter") or items["inputArtifact"]]), at_once)

    def settings(self, kubernetes: Any) -> dict[str, e.Expression]:
        if isinstance(kubernetes, dict) and (name := reference_in(kubernetes)):
            return {name: self._read(kubernetes)}
        inner = (
            kubernetes.values() if isinstance(kubernetes, dict) else kubernetes if isinstance(kubernetes, list) else []
        )
        return {name: value for part in inner for name, value in self.settings(part).items()}

    def _iterator(self) -> Json:
        return self._task.get("parameterIterator") or self._task.get("artifactIterator") or {}

    def _read(self, written: Json) -> e.Expression:
        if output := written.get("taskOutputParameter") or written.get("taskOutputArtifact"):
            key = output.get("outputParameterKey") or output["outputArtifactKey"]
            value = self._siblings[output["producerTask"]].outputs(key)
        elif status := written.get("taskFinalStatus"):
            value = e.FinalStatus(status["producerTask"], self._siblings[status["producerTask"]].leaves)
        elif "runtimeValue" in written:
            value = self._with_placeholders(written["runtimeValue"]["constant"])
        else:
            value = self._outer.inputs(written.get("componentInputArtifact") or written["componentInputParameter"])
        selector = _FIELD.fullmatch(written.get("parameterExpressionSelector", ""))
        return e.Field(value, selector[1]) if selector else value

    def _with_placeholders(self, constant: Any) -> e.Expression:
        constant = with_texts(constant, lambda text: text.replace(_WORKSPACE_PLACEHOLDER, WORKSPACE))
        values: dict[str, e.Expression] = {}
        for found in (found for text in texts_in(constant) for found in _PLACEHOLDER.finditer(text)):
            if found["input"] in self._written:
                values[found[0]] = self._read(self._written[found["input"]])
            elif found["own"] and _OF_THE_RUN.fullmatch(found["own"]):
                values[found[0]] = e.OfTheRun(found["own"])
            else:
                raise BadInput(f"{self._name} uses {found[0]}, which has no value here. Pass it as an input instead.")
        return e.Text(constant, values) if values else e.Constant(constant)


def _variable(name: str, definition: Json, given: Any) -> e.PipelineInput:
    variable = Variable(name, TYPES.get(definition.get("parameterType", ""), "any"))
    default = definition.get("defaultValue") if given is None else given
    default = records.typed(default, variable.type)
    return e.PipelineInput(
        dataclasses.replace(variable, default=default, is_optional=bool(definition.get("isOptional")))
    )


def _pipelines_in(path: Sequence[str]) -> list[str]:
    return [name for name in path if not _GROUP.fullmatch(name)]


def _dependencies(task: Json) -> list[str]:
    given = (value for kind in task.get("inputs", {}).values() for value in kind.values())
    producers = (part["producerTask"] for value in given for part in value.values() if "producerTask" in _keys_of(part))
    return sorted({*task.get("dependentTasks", ()), *producers})


def _keys_of(value: object) -> Sequence[str]:
    return list(value) if isinstance(value, dict) else []


def _in_order(tasks: Json) -> list[str]:
    """A spec does not keep the order in which its tasks were written. This is by depth, and then by name."""
    sorter, ordered = graphlib.TopologicalSorter({name: _dependencies(task) for name, task in tasks.items()}), []
    sorter.prepare()
    while ready := sorted(sorter.get_ready()):
        ordered += ready
        sorter.done(*ready)
    return ordered
