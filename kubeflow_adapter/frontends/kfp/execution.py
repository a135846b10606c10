"""Carry out one step of a KFP pipeline, and turn what it gave into artifacts and metrics."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from kubeflow_adapter.frontends.kfp import nodes, records
from kubeflow_adapter.frontends.kfp.evaluation import filled
from kubeflow_adapter.frontends.kfp.flattening import TYPES, reference_in
from kubeflow_adapter.frontends.kfp.task import Task, TaskArtifact, TaskCall, TaskResult, TaskRunner, Values
from kubeflow_adapter.pipeline import Node, Plan, Role
from kubeflow_adapter.runtime.front_end import Produced, StepRequest
from kubeflow_adapter.runtime.metrics import exact_texts

METRICS_TYPES = ("system.Metrics", "system.ClassificationMetrics")


def execute(plan: Plan, runner: TaskRunner, request: StepRequest) -> Produced:
    node, values = request.node, nodes.values_of(request.node)
    task: Task = dataclasses.replace(node.definition.task, name=node.id)
    if node.role is Role.IMPORTER:
        return _produced(node, _imported(task, values))
    task = dataclasses.replace(task, kubernetes=_with_settings(task.kubernetes, values))
    artifacts = {name: list(map(records.artifact_in, request.inputs[name])) for name in node.definition.artifacts}
    given = Values({name: value for name, value in values.items() if not name.startswith("kubernetes ")}, artifacts)
    call = TaskCall(task, given, plan.name, request.run_id, plan.root, request.folder_name, request.watch)
    return _produced(node, runner.run(call))


def _imported(task: Task, values: Mapping[str, Any]) -> TaskResult:
    placeholders = {f"{{{{$.inputs.parameters['{name}']}}}}": value for name, value in values.items()}
    metadata = filled(task.container.get("metadata", {}), placeholders)
    schemas = {name: records.schema_of(written) for name, written in task.outputs("artifacts").items()}
    return TaskResult(
        Values({}, {name: [TaskArtifact(schema, values[nodes.URI], metadata)] for name, schema in schemas.items()})
    )


def _with_settings(setting: Any, values: Mapping[str, Any]) -> Any:
    """The Kubernetes settings, with a constant wherever they took a value from the pipeline."""
    if isinstance(setting, list):
        return [_with_settings(item, values) for item in setting]
    if not isinstance(setting, dict):
        return setting
    inner = {key: _with_settings(item, values) for key, item in setting.items()}
    if name := reference_in(setting):
        rest = {
            key: item for key, item in inner.items() if key not in ("taskOutputParameter", "componentInputParameter")
        }
        return rest | {"runtimeValue": {"constant": values.get(name)}}
    return inner


def _produced(node: Node, outcome: TaskResult) -> Produced:
    outputs: dict[str, list[records.Record]] = {}
    metrics: dict[str, Any] = {}
    for name, value in outcome.values.parameters.items():
        value = records.typed(value, TYPES.get(node.definition.task.outputs("parameters")[name]["parameterType"], ""))
        outputs[name] = [records.of_parameter(name, value)]
        metrics |= dict.fromkeys(node.definition.metric_names.get(name, ()), value)
    for name, artifacts in outcome.values.artifacts.items():
        outputs[name] = [records.of_artifact(name, artifact, node.role is Role.COMPONENT) for artifact in artifacts]
        for artifact in (artifact for artifact in artifacts if artifact.schema in METRICS_TYPES):
            metrics |= artifact.metadata
    numbers = {name: value for name, value in metrics.items() if type(value) in (int, float)}
    reported = exact_texts(numbers) if node.role is Role.COMPONENT else {}
    return Produced(outputs, {}, reported, outcome.folders, outcome.ran_as)
