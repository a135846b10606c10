"""From the leaves of a KFP pipeline to the nodes of a plan."""

import dataclasses
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.frontends.kfp import backend_key, expressions as e, records, texts
from kubeflow_adapter.frontends.kfp.flattening import TYPES, Flat, Leaf
from kubeflow_adapter.frontends.kfp.literals import Literals
from kubeflow_adapter.frontends.kfp.python import PythonComponent
from kubeflow_adapter.frontends.kfp.spec import PipelineSpec
from kubeflow_adapter.frontends.kfp.task import WORKSPACE, Json, Task
from kubeflow_adapter.pipeline import Declaration, Input, Node, Output, Role
from kubeflow_adapter.pipeline.declare import declaration_in
from kubeflow_adapter.store import names
from kubeflow_adapter.values import digest

URI = "uri"  # The input of an importer.


@dataclass(frozen=True)
class Definition:
    """What a KFP node has beyond the plan's own fields."""

    task: Task  # For an importer, its `container` is the importer's spec.
    parameters: Mapping[str, e.Expression]  # Those that are not constants, and so are not in the node yet.
    artifacts: Mapping[str, e.Expression]
    within: Sequence[e.Condition | e.Loop]  # The conditions and loops around it, outermost first.
    metric_names: Mapping[str, Sequence[str]]  # For each numeric output, the names that it has as a metric.
    cache_key: str = ""  # What `set_caching_options` was given. People change it to have a task computed again.
    variables: Mapping[str, Any] = field(default_factory=dict)  # The pipeline's inputs, once they are known.
    obstacle: Exception | None = None  # What resolving a step of it is to raise.

    def type_of(self, parameter: str) -> str:
        return TYPES.get(self.task.inputs("parameters").get(parameter, {}).get("parameterType", ""), "any")

    def default_of(self, parameter: str) -> Any:
        return self.task.inputs("parameters").get(parameter, {}).get("defaultValue")


def nodes_of(spec: PipelineSpec, flat: Flat, enable_cache: bool) -> list[Node]:
    """A node for each leaf, in their order."""
    nodes = [_node(spec, leaf, position, flat.returned) for position, leaf in enumerate(flat.leaves)]
    if not any(node.cache for node in nodes if node.role is Role.COMPONENT):  # It is off for the whole pipeline.
        return [dataclasses.replace(node, cache=enable_cache) for node in nodes]
    return [node if node.cache else dataclasses.replace(node, cache=True, is_uncached=True) for node in nodes]


def task_of(node: Node) -> Task:
    return node.definition.task


def python_of(node: Node) -> PythonComponent | None:
    """None for a container, an importer or a node of another front end."""
    return PythonComponent.of(task_of(node)) if isinstance(node.definition, Definition) else None


def inputs_set_by(node: Node, variable: str) -> list[str]:
    given = node.definition.parameters.items()
    return [name for name, value in given if isinstance(value, e.PipelineInput) and value.variable.name == variable]


def literals_set_in(node: Node) -> dict[str, Any]:
    """They are among its parameters, so that `trace` shows them."""
    task: Task = node.definition.task
    others = {n: v for n, v in node.parameters.items() if n not in task.inputs("parameters")}
    component = PythonComponent.of(task) if others else None
    return {n: v for n, v in others.items() if component and component.literals.get(n)}


def task_as_run(node: Node) -> Task:
    """With the values that were given for its literals in its source."""
    task: Task = node.definition.task
    if not (values := literals_set_in(node)):
        return task
    *command, source = task.container["command"]
    command.append(Literals.of(source).source_with(values))
    return dataclasses.replace(task, container={**task.container, "command": command})


def uses_workspace(node: Node) -> bool:
    """As on KFP, only a task that is told of it has it."""
    words = " ".join(task_of(node).words)
    return "$.workspace_path" in words or WORKSPACE in f"{words} {node.parameters} {node.definition.parameters}"


def takes_artifacts(node: Node) -> bool:
    return bool(node.definition.artifacts)


def never_reused(node: Node) -> Node:
    return dataclasses.replace(node, declared=dataclasses.replace(node.declared, reuse=False))


def with_values(node: Node, values: Mapping[str, Any]) -> Node:
    """An input without a value is left to the function's own default."""
    definition: Definition = node.definition
    given = {name: _as_input(value, definition.type_of(name)) for name, value in values.items() if value is not None}
    as_json = {n: json.dumps(v) for n, v in given.items() if n in node.json_parameters or isinstance(v, list | dict)}
    node = dataclasses.replace(node, json_parameters=sorted({*node.json_parameters, *as_json}))
    return node.with_parameters(given | as_json)


def values_of(node: Node) -> dict[str, Any]:
    literals = literals_set_in(node)
    inputs = {name: value for name, value in node.parameters.items() if name not in literals}
    return {name: json.loads(str(value)) if name in node.json_parameters else value for name, value in inputs.items()}


def _as_input(value: Any, kind: str) -> Any:
    """KFP lets a `str` input take any value, such as a loop's item, and hands it over as text."""
    return texts.as_text(value) if kind == "str" else records.typed(value, kind)


def _node(spec: PipelineSpec, leaf: Leaf, position: int, returned: Mapping[str, e.Expression]) -> Node:
    label = leaf.component["executorLabel"]
    executor, is_importer = spec.executors[label], "importer" in spec.executors[label]
    if not (is_importer or "container" in executor):
        raise BadInput(f"{leaf.id} is neither a component nor an importer, so it cannot run. Remove it.")
    container, declared = _apart(executor["importer" if is_importer else "container"])
    task = Task(leaf.id, leaf.component, container, spec.kubernetes_of(label), leaf.task.get("retryPolicy", {}))
    _check_supported(task)
    accepted = task.inputs("parameters")
    # The compiler adds an input for each value in an f-string. Only an image or a limit needs one of those by itself.
    named = re.findall(r"inputs\.parameters\['([^']+)'\]", str({k: v for k, v in container.items() if k != "command"}))
    parameters: dict[str, e.Expression] = {name: e.Constant(d.get("defaultValue")) for name, d in accepted.items()}
    parameters |= {name: value for name, value in leaf.inputs.items() if name in accepted or name in named}
    parameters |= leaf.settings
    artifacts = {name: value for name, value in leaf.inputs.items() if name in task.inputs("artifacts")}
    later = {name: value for name, value in parameters.items() if not isinstance(value, e.Constant)}
    caching = leaf.task.get("cachingOptions", {})
    definition = Definition(
        task, later, artifacts, leaf.within, _metric_names(task, returned), caching.get("cacheKey", "")
    )
    parts = [part for whole in (*later.values(), *artifacts.values(), *leaf.within) for part in whole.parts()]
    node = Node(
        id=leaf.id,
        role=Role.IMPORTER if is_importer else Role.COMPONENT,
        type_name=names.IMPORTER_TASK if is_importer else names.TASK,
        position=position,
        upstream=sorted(leaf.upstream),
        tolerates=sorted(other for other, is_tolerated in leaf.upstream.items() if is_tolerated),
        is_conditional=bool(leaf.within),
        is_exit_handler=leaf.is_exit_handler,
        tidies_up=backend_key.deletes_claim(task),
        at_once=min((part.at_once for part in leaf.within if isinstance(part, e.Loop) and part.at_once), default=0),
        inputs={name: given for name, value in (later | artifacts).items() if (given := _input(value)).channels},
        outputs=dict(_outputs(definition)),
        json_parameters=[name for name in accepted if definition.type_of(name) in ("list", "dict")],
        open_parameters=list(parameters),
        variables=list({p.variable.name: p.variable for p in parts if isinstance(p, e.PipelineInput)}.values()),
        cache=bool(caching.get("enableCache")) or is_importer,
        declared=declared,
        reads_data=is_importer,
        secret_variables=task.variables_from("secretAsEnv"),
        definition=definition,
    )
    node = with_values(node, {name: value.value for name, value in parameters.items() if isinstance(value, e.Constant)})
    return never_reused(node) if leaf.is_exit_handler else node


def _apart(container: Json) -> tuple[Json, Declaration]:
    """A declaration travels in a task's variables. It is no part of the task itself."""
    declared, others = declaration_in({entry["name"]: entry.get("value", "") for entry in container.get("env", ())})
    rest = {key: value for key, value in container.items() if key != "env"}
    return rest | (
        {"env": [{"name": name, "value": value} for name, value in others.items()]} if others else {}
    ), declared


def _check_supported(task: Task) -> None:
    kinds = (definition.get("parameterType", "") for definition in task.inputs("parameters").values())
    if "TASK_CONFIG" in kinds:
        cause = f"{task.name} uses a dsl.TaskConfig, which is not supported"
        raise BadInput(cause, fix="Pass parameters and artifacts instead.")


def _input(value: e.Expression) -> Input:
    return Input(list(dict.fromkeys(part.channel for part in value.parts() if isinstance(part, e.TaskOutput))))


def _outputs(definition: Definition) -> Iterator[tuple[str, Output]]:
    for name, written in definition.task.outputs("artifacts").items():
        yield name, Output(records.type_name_of(records.schema_of(written)), digest(written))
    for name, written in definition.task.outputs("parameters").items():
        yield name, Output(names.PARAMETER, digest(written, definition.metric_names.get(name)))


def _metric_names(task: Task, returned: Mapping[str, e.Expression]) -> dict[str, list[str]]:
    """A number goes by TASK.OUTPUT, by its own name, and by the name under which the pipeline returns it."""
    found = {}
    for key, written in task.outputs("parameters").items():
        if TYPES.get(written.get("parameterType", "")) in ("int", "float"):
            as_returned = [name for name, value in returned.items() if _is_output(value, task.name, key)]
            found[key] = sorted({f"{task.name}.{key}", *as_returned, *([] if key in returned else [key])})
    return found


def _is_output(value: e.Expression, node: str, key: str) -> bool:
    match value:
        case e.TaskOutput(channel):
            return (channel.producer, channel.output) == (node, key)
        case e.When(_, inner):
            return _is_output(inner, node, key)
        case e.OneOf(options):
            return any(_is_output(option, node, key) for option in options)
    return False
