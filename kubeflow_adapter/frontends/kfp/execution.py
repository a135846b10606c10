"""Carry out one step of a KFP pipeline, and turn what it gave into artifacts and metrics."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from kubeflow_adapter.frontends.kfp import expressions as e, nodes, records, scores, texts
from kubeflow_adapter.frontends.kfp.flattening import TYPES, reference_in
from kubeflow_adapter.frontends.kfp.task import Task, TaskArtifact, TaskCall, TaskResult, TaskRunner, Values
from kubeflow_adapter.pipeline import Plan, Role
from kubeflow_adapter.runtime.front_end import Produced, StepRequest
from kubeflow_adapter.runtime.metrics import exact_texts, report_metrics


def execute(plan: Plan, runner: TaskRunner, request: StepRequest) -> Produced:
    node, values = request.node, nodes.values_of(request.node)
    task: Task = dataclasses.replace(nodes.task_as_run(node), name=node.id)
    if node.role is Role.IMPORTER:
        return _produced(request, _imported(task, values))
    task = dataclasses.replace(task, kubernetes=_with_settings(task.kubernetes, values))
    for name, expression in node.definition.parameters.items():
        if name in values and any(isinstance(part, e.FinalStatus) for part in expression.parts()):
            values[name] = runner.final_status(values[name])
    artifacts = {name: list(map(records.artifact_in, request.inputs[name])) for name in node.definition.artifacts}
    given = Values({name: value for name, value in values.items() if not name.startswith("kubernetes ")}, artifacts)
    call = TaskCall(task, given, plan.name, request.run_id, plan.root, request.folder_name, request.watch, node.printed)
    return _produced(request, runner.run(call))


def _imported(task: Task, values: Mapping[str, Any]) -> TaskResult:
    metadata = texts.filled(task.container.get("metadata", {}), texts.placeholders_of(values))
    schemas = {name: records.schema_of(written) for name, written in task.outputs("artifacts").items()}
    return TaskResult(
        Values({}, {name: [TaskArtifact(schema, values[nodes.URI], metadata)] for name, schema in schemas.items()})
    )


def _with_settings(setting: Any, values: Mapping[str, Any]) -> Any:
    """The Kubernetes settings, with a constant wherever they took a value from the pipeline."""
    if isinstance(setting, list):
        return [_with_settings(item, values) for item in setting if not _lacks_value(item, values)]
    if not isinstance(setting, dict):
        return setting
    inner = {key: _with_settings(item, values) for key, item in setting.items() if not _lacks_value(item, values)}
    if name := reference_in(setting):
        rest = {
            key: item for key, item in inner.items() if key not in ("taskOutputParameter", "componentInputParameter")
        }
        return rest | {"runtimeValue": {"constant": values.get(name)}}
    return inner


def _lacks_value(setting: Any, values: Mapping[str, Any]) -> bool:
    """KFP leaves out a Secret or a toleration whose input has no value. It would refuse a null in its place."""
    parts = [setting, *setting.values()] if isinstance(setting, dict) else []
    references = (reference_in(part) for part in parts if isinstance(part, dict))
    return any(name and values.get(name) is None for name in references)


def _produced(request: StepRequest, outcome: TaskResult) -> Produced:
    node, place_of = request.node, request.watch.working_copy.volumes.placed if request.watch else str
    outputs: dict[str, list[records.Record]] = {}
    metrics: dict[str, Any] = {}
    for name, value in outcome.values.parameters.items():
        value = records.typed(value, TYPES.get(node.definition.task.outputs("parameters")[name]["parameterType"], ""))
        outputs[name] = [records.of_parameter(name, value)]
        metrics |= dict.fromkeys(node.definition.metric_names.get(name, ()), value)
    for name, artifacts in outcome.values.artifacts.items():
        outputs[name] = [
            records.of_artifact(name, artifact, node.role is Role.COMPONENT, outcome.folders) for artifact in artifacts
        ]
    if node.role is not Role.COMPONENT:
        return Produced(outputs)
    reported = scores.scores_in(outcome, metrics, place_of)
    incidental = scores.incidental_in(outcome, reported)
    for line in outcome.printed:
        if only_printed := {name: value for name, value in line.items() if name not in reported}:
            report_metrics(only_printed)
    return Produced(outputs, {}, exact_texts(reported | incidental), outcome.folders, outcome.ran_as, list(incidental))
