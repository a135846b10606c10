"""Write the KFP pipeline that holds one call of one task: its parameters are constants, and its inputs are imported."""

import dataclasses
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.files import scheme_of
from kubeflow_adapter.frontends.kfp.task import Json, Task, TaskArtifact, TaskCall

SCHEMES = ("s3", "minio", "gs", "oci")  # Those that KFP's launcher can fetch.

_EXECUTOR_INPUT = ["--executor_input", "{{$}}"]
# KFP's importer gives one artifact, so each member of a list is imported as an input of its own. This script then
# adds a second "inputs" to the JSON that KFP hands a Python component, and Python's parser keeps the last.
_WITH_OUR_INPUTS = r'inputs=$1; shift; exec "$@" --executor_input "${0%?},\"inputs\":$inputs}"'
_PLACEHOLDER = re.compile(
    r"\{\{\s*(\$[.}]|=|(workflow|inputs|outputs|tasks|steps|pod|node|lastRetry)\.|(item|retries)\b)"
)
_TIMES = re.compile(r"resourceTtl\w*|activeDeadlineSeconds")
_MAX_ARGUMENT_BYTES = 120 * 1024  # Linux stops at 128 KiB for one argument.


def check(task: Task, variables: Mapping[str, str]) -> None:
    """Refuse, before any step, a task that `spec_of` could not write."""
    if (lists := _list_inputs(task)) and list(task.container.get("args", ()))[:2] != _EXECUTOR_INPUT:
        raise BadInput(
            f"{task.name} takes a list of artifacts as {lists[0]}, which on a cluster only a Python component can",
            fix="Make it one, or merge the list in a Python component before it.",
        )
    for name, value in variables.items():
        _as_text(value, f"The value of --env {name}")


def spec_of(
    call: TaskCall, variables: Mapping[str, str], secrets: Mapping[str, str], config: Json | None = None
) -> tuple[Json, Json | None]:
    """The pipeline spec, and the platform spec if it needs one. `config` is that of the whole pipeline."""
    task, name = with_variables(call.task, variables, secrets), _kfp_name(call.task.name)
    parameters = {
        key: {"runtimeValue": {"constant": _as_text(value, f"The input {key} of {task.name}")}}
        for key, value in call.given.parameters.items()
        if value is not None
    }
    imported = _inputs_to_import(call)
    component = {**task.component, "executorLabel": f"exec-{name}"}
    container, settings = dict(task.container), dict(task.kubernetes)
    if mounts := settings.get("pvcMount"):
        settings["pvcMount"] = list(map(_with_claim_as_constant, mounts))
    if _list_inputs(task):
        definitions = {key: {"artifactType": _type_of(artifact)} for key, artifact in imported.items()}
        component["inputDefinitions"] = {**component["inputDefinitions"], "artifacts": definitions}
        arguments = [_inputs_as_json(call), *container["command"], *container["args"][2:]]
        container |= {"command": ["sh", "-c", _WITH_OUR_INPUTS], "args": [_EXECUTOR_INPUT[1], *arguments]}
    if max(len(json.dumps(part)) for part in (parameters, *container.get("args", ()))) > _MAX_ARGUMENT_BYTES:
        raise BadInput(f"The inputs of {task.name} are over the 120 KiB that KFP can pass on. Use an artifact.")

    components = {f"comp-{name}": component}
    executors: dict[str, Json] = {f"exec-{name}": {"container": container}}
    tasks, artifacts = {}, {}
    for number, (key, artifact) in enumerate(imported.items(), 1):
        importer = f"{name}-input-{number}"
        outputs = {"artifacts": {"artifact": {"artifactType": _type_of(artifact)}}}
        components[f"comp-{importer}"] = {"executorLabel": f"exec-{importer}", "outputDefinitions": outputs}
        executors[f"exec-{importer}"] = {"importer": _importer_of(artifact, f"The input {key} of {task.name}")}
        tasks[importer] = _uncached(importer)
        artifacts[key] = {"taskOutputArtifact": {"producerTask": importer, "outputArtifactKey": "artifact"}}
    own = {"dependentTasks": list(tasks), "inputs": {"parameters": parameters, "artifacts": artifacts}}
    # Only KFP can tell a lost pod from a failed one.
    tasks[name] = _uncached(name) | own | ({"retryPolicy": task.retry_policy} if task.retries_only_lost_pods else {})

    pipeline = {
        # KFP fills its cache even for a task that does not use it. Under the pipeline's own name, the user's
        # ordinary runs would find our trials' outputs there.
        "pipelineInfo": {"name": _kfp_name(f"kubeflow-adapter-{call.pipeline}")},
        "schemaVersion": "2.1.0",
        "components": components,
        "deploymentSpec": {"executors": executors},
        "root": {"dag": {"tasks": tasks}},
    }
    kubernetes: dict[str, Json] = {"deploymentSpec": {"executors": {f"exec-{name}": settings}}} if settings else {}
    if times := {key: value for key, value in (config or {}).items() if _TIMES.fullmatch(key)}:
        kubernetes["pipelineConfig"] = times
    return pipeline, {"platforms": {"kubernetes": kubernetes}} if kubernetes else None


def _list_inputs(task: Task) -> list[str]:
    return [name for name, definition in task.inputs("artifacts").items() if definition.get("isArtifactList")]


def _inputs_to_import(call: TaskCall) -> dict[str, TaskArtifact]:
    lists = _list_inputs(call.task)
    return {
        f"{name}-{index}" if name in lists else name: artifact
        for name, members in call.given.artifacts.items()
        for index, artifact in enumerate(members)
    }


def with_variables(task: Task, variables: Mapping[str, str], secrets: Mapping[str, str]) -> Task:
    """The task with more variables. Each of `secrets` has its `SECRET/KEY`. The task's own win over both kinds."""
    container, settings = dict(task.container), dict(task.kubernetes)
    own = {variable["name"] for variable in container.get("env", ())}
    own |= {field["name"] for field in settings.get("fieldPathAsEnv", ())}
    for source in (*settings.get("secretAsEnv", ()), *settings.get("configMapAsEnv", ())):
        own |= {pair["envVar"] for pair in source.get("keyToEnv", ())}
    for name, value in variables.items():
        if name not in own:
            entry = {"name": name, "value": _as_text(value, f"The value of --env {name}")}
            container["env"] = [*container.get("env", ()), entry]
    for name, source in secrets.items():
        if name not in own:
            secret, key = source.split("/")
            entry = {"secretName": secret, "keyToEnv": [{"secretKey": key, "envVar": name}]}
            settings["secretAsEnv"] = [*settings.get("secretAsEnv", ()), entry]
    return dataclasses.replace(task, container=container, kubernetes=settings)


def _with_claim_as_constant(mount: Json) -> Json:
    """A mount names its claim in an older field too, and that has a form of its own for a constant."""
    if "runtimeValue" not in mount:
        return mount
    return {key: value for key, value in mount.items() if key != "runtimeValue"} | mount["runtimeValue"]


def _importer_of(artifact: TaskArtifact, subject: str) -> Json:
    if scheme_of(artifact.uri) not in SCHEMES:
        raise BadInput(f"{subject} is at {artifact.uri!r}, which KFP cannot fetch. Put it on s3://, minio:// or gs://.")
    metadata = {name: value for name, value in artifact.metadata.items() if value is not None}  # KFP refuses a null.
    return {
        "artifactUri": {"constant": _as_text(artifact.uri, subject)},
        "typeSchema": _type_of(artifact),
        "metadata": _as_text(metadata, f"{subject}, in its metadata,"),
        "reimport": True,
    }


def _inputs_as_json(call: TaskCall) -> str:
    def listed(members: Sequence[TaskArtifact]) -> list[Json]:
        return [{"name": a.name, "uri": a.uri, "type": _type_of(a), "metadata": _wrapped(a)} for a in members]

    defined = call.task.inputs("parameters").items()
    defaults = {name: definition["defaultValue"] for name, definition in defined if "defaultValue" in definition}
    inputs = {
        "parameterValues": defaults | {name: v for name, v in call.given.parameters.items() if v is not None},
        "artifacts": {name: {"artifacts": listed(members)} for name, members in call.given.artifacts.items()},
    }
    # Both can occur only within a JSON string, where these escapes mean the same.
    return json.dumps(inputs).replace("$", "\\u0024").replace("{{", "{\\u007b")


def _wrapped(artifact: TaskArtifact) -> Json:
    """Its metadata as KFP would give it, with each list and each mapping inside a mapping of one key."""
    wrappers: dict[type, str] = {list: "list", dict: "struct"}
    return {k: {wrappers[type(v)]: v} if type(v) in wrappers else v for k, v in artifact.metadata.items()}


def _as_text(value: Any, subject: str) -> Any:
    """A value in the form that reaches the task's container unchanged."""
    if isinstance(value, Mapping):
        return {_as_text(key, subject): _as_text(item, subject) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_text(item, subject) for item in value]
    if not isinstance(value, str):
        return value
    if _PLACEHOLDER.search(value):  # Neither KFP nor Argo has a way to escape one.
        raise BadInput(
            f"{subject} has a placeholder in double braces, which KFP would replace",
            fix="Encode the value, or pass it in an artifact.",
        )
    # Kubernetes expands $(NAME) and halves $$ twice over: in the pod of KFP's driver, and then in the task's.
    return value.replace("$", "$$$$") if re.search(r"\$[$(]", value) else value


def _type_of(artifact: TaskArtifact) -> Json:
    return {"schemaTitle": artifact.schema, "schemaVersion": "0.0.1"}


def _uncached(name: str) -> dict[str, Any]:
    return {"taskInfo": {"name": name}, "componentRef": {"name": f"comp-{name}"}, "cachingOptions": {}}


def _kfp_name(name: str) -> str:
    """Argo wants a task's name to begin with a letter, and both it and KFP add to the name."""
    plain = re.sub("[^a-z0-9]+", "-", name.lower())[:80].strip("-")
    return plain if plain[:1].isalpha() else f"task-{plain}".strip("-")
