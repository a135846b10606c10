"""A plain KFP pipeline's own YAML, with values built in. It needs nothing of ours to run."""

import copy
import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from kubeflow_adapter import redaction
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.files import documents
from kubeflow_adapter.frontends.kfp import flattening, nodes
from kubeflow_adapter.frontends.kfp.front_end import KfpFrontEnd
from kubeflow_adapter.frontends.kfp.spec import PipelineSpec
from kubeflow_adapter.pipeline import Plan, Variable
from kubeflow_adapter.pipeline.binding import bind
from kubeflow_adapter.runtime.loaded import LoadedPipeline


def yaml_of(loaded: LoadedPipeline) -> str:
    """The values of the pipeline's inputs become their defaults. All others are written where they were found."""
    if not isinstance(loaded.front_end, KfpFrontEnd):
        raise BadInput("Each task of a TFX pipeline needs an image with its code", fix="Give one with --image.")
    spec, values = copy.deepcopy(loaded.front_end.spec), loaded.setup.parameters
    # An input that is given no value stays one that each run must give.
    relaxed = (dataclasses.replace(node, variables=list(map(_optional, node.variables))) for node in loaded.plan.nodes)
    bound = bind(loaded.plan.with_nodes(relaxed), loaded.front_end.with_variables, loaded.bindings(values), values)
    _build_in(spec, loaded.plan, bound)
    root = {"defaultPipelineRoot": loaded.plan.root} if loaded.setup.root else {}
    return documents.dump({**spec.pipeline, **root}, *([{"platforms": spec.platforms}] if spec.platforms else []))


def _optional(variable: Variable) -> Variable:
    return dataclasses.replace(variable, is_optional=True)


def _build_in(spec: PipelineSpec, loaded: Plan, bound: Plan) -> None:
    flat, edits = flattening.flattened(spec, {}), _Edits()
    inputs = spec.pipeline["root"].get("inputDefinitions", {}).get("parameters", {})
    for leaf, before, after in zip(flat.leaves, loaded.nodes, bound.nodes, strict=True):
        for name, value in after.definition.variables.items():
            if value is not None and name in inputs:
                inputs[name] |= {"defaultValue": _checked(name, value), "isOptional": True}
            elif value is not None:
                edits.set_constant(name, *flat.constants[name], value)
        for name, value in nodes.values_of(after).items():
            if name in after.definition.task.inputs("parameters") and name not in before.definition.parameters:
                if value != nodes.values_of(before).get(name):
                    edits.set_constant(f"{leaf.id}.{name}", leaf.task, name, value)
                else:
                    edits.keep(f"{leaf.id}.{name}", leaf.task, name, value)
        if command := nodes.task_as_run(after).container.get("command"):
            container = spec.executors[leaf.component["executorLabel"]]["container"]
            edits.keep(leaf.id, container, "command", command)
            container["command"] = command


@dataclass
class _Edits:
    """Two calls of a nested pipeline may share its part of the spec, which can then hold only one value."""

    _made: dict[tuple[int, str], tuple[str, Any]] = field(default_factory=dict)

    def keep(self, name: str, holder: Mapping[str, Any], key: str, value: Any) -> None:
        other, earlier = self._made.setdefault((id(holder), key), (name, value))
        if earlier != value:
            fix = "Make that value an input of the nested pipeline, or give both the same with --param."
            raise BadInput(f"{other} and {name} differ, and KFP's YAML has one place for both", fix=fix)

    def set_constant(self, name: str, task: Any, key: str, value: Any) -> None:
        self.keep(name, task, key, value)
        written = task.setdefault("inputs", {}).setdefault("parameters", {})
        written[key] = {"runtimeValue": {"constant": _checked(name, value)}}


def _checked(name: str, value: Any) -> Any:
    if redaction.hidden(value) != value:
        raise BadInput(f"{name} has a secret, which the YAML would show", fix=f"Build in another with --param {name}=.")
    return value
