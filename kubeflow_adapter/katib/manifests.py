"""Write the Job that runs a trial or a promotion, and the Experiment around it."""

import copy
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from kubeflow_adapter.cluster import jobs, roles, workloads
from kubeflow_adapter.cluster.workloads import Entry, KubeObject
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.experiment.objective import EXPERIMENT_VARIABLE, Assignment
from kubeflow_adapter.experiment.spec import Experiment
from kubeflow_adapter.katib import admission, collectors, sidecar
from kubeflow_adapter.redaction import SECRET_NAMES

_PROGRAM = ["python3", "-m", "kubeflow_adapter"]
_CONDITION = 'status.conditions.#(type=="{}")#|#(status=="True")#'
_KUBECTLS = "kubectl.kubernetes.io/last-applied-configuration"


def rbac(namespace: str) -> str:
    """The YAML of the roles that `submit` and its trials need in this `namespace`."""
    return roles.yaml_for(namespace)


def base_job(experiment: Experiment) -> tuple[KubeObject, str, list[str]]:
    """The user's own Job template or an empty one, its primary container's name, and what of it is replaced."""
    template = experiment.spec.trial_template
    if template is None or not (template.trial_spec or template.config_map):
        pod = {"spec": {"containers": [{"name": "trial"}]}}
        return {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": pod}}, "trial", []
    job = copy.deepcopy(template.trial_spec or {"kind": "ConfigMap"})
    if job.get("kind") != "Job":
        raise BadInput(
            f"The trial template is a {job.get('kind')}, and a pipeline runs in a Job. "
            "Remove the template, or keep your own workload and use `inject`."
        )
    found = dict(workloads.containers(job))
    primary = template.primary_container_name or (next(iter(found)) if len(found) == 1 else "")
    replaced = [field for field in ("image", "command", "args") if found.get(primary, {}).pop(field, None)]
    return job, primary, [f"the {field} of the container {primary} was replaced" for field in replaced]


def with_work(
    job: KubeObject, primary: str, instructions: Mapping[str, str], env: Mapping[str, str], command: str = "job"
) -> KubeObject:
    """A copy of the Job that runs one of our commands.

    Args:
        instructions: Variables that hold JSON. Nothing goes into the command, which Katib's `sh -c` could spoil.
    """
    job = copy.deepcopy(dict(job))
    dict(workloads.containers(job))[primary]["command"] = [*_PROGRAM, command]
    entries = [{"name": name, "value": inert(text)} for name, text in instructions.items()]
    workloads.set_variables(job, [*literals(env), *workloads.pod_identity()], {primary: entries})
    return plain(job)


def around(
    experiment: Experiment, job: KubeObject, primary: str, assignment: Assignment, retain: bool | None
) -> KubeObject:
    """The user's Experiment, with this Job as its trial template and Katib's defaults written out."""
    document, template = experiment.document(), experiment.spec.trial_template
    spec, searched = document["spec"], [parameter.name for parameter in experiment.spec.parameters]
    used = set(admission.PLACEHOLDER.findall(json.dumps(job, ensure_ascii=False)))
    declared = spec.get("trialTemplate", {}).get("trialParameters", ())
    kept = [entry for entry in declared if entry.get("name") in used or entry.get("reference") in searched]
    jobs.set_primary(job, primary, trial_variables(searched, assignment, kept))
    if assignment.collector["kind"] != collectors.PUSH:
        dict(workloads.containers(job))[primary].update(sidecar.under_wrapper([*_PROGRAM, "job"]))
    if retain is None and template is not None:
        retain = template.retain
    # Katib would delete a stopped trial's Job before it has the trial's numbers, and then wait for them for ever.
    retain = retain or bool(experiment.spec.early_stopping)
    spec["trialTemplate"] = {
        **({"retain": True} if retain else {}),
        "primaryContainerName": primary,
        "successCondition": _CONDITION.format("Complete"),
        "failureCondition": _CONDITION.format("Failed"),
        "trialParameters": kept,
        "trialSpec": plain(job),
    }
    collector = assignment.collector
    spec["metricsCollectorSpec"] = {"collector": {"kind": collector["kind"]}}
    if collector["kind"] == collectors.FILE:
        spec["metricsCollectorSpec"]["source"] = {
            "fileSystemPath": {"kind": "File", "path": collector["path"], "format": collector["format"]}
        }
    spec.setdefault("parallelTrialCount", 3)
    document["metadata"].get("annotations", {}).pop(_KUBECTLS, None)
    return document


def trial_variables(searched: Sequence[str], assignment: Assignment, declared: list[KubeObject]) -> list[Entry]:
    """The variables of a trial's identity and assignment. Each parameter that `declared` lacks is added to it."""
    placeholders = {}
    for parameter in searched:
        name = next((entry.get("name") for entry in declared if entry.get("reference") == parameter), None)
        if name is None:
            name = re.sub(r"\W", "_", parameter, flags=re.ASCII)
            while any(entry.get("name") == name for entry in declared):
                name += "_"
            declared.append({"name": name, "reference": parameter})
        placeholders[parameter] = f"${{trialParameters.{name}}}"
    variables = replace(assignment, parameters=placeholders).environment()
    variables[EXPERIMENT_VARIABLE] = inert(variables[EXPERIMENT_VARIABLE])
    return [*workloads.trial_identity(), *({"name": name, "value": value} for name, value in variables.items())]


def suggestion_service(experiment: Experiment, workload: KubeObject) -> str:
    """The Service whose address tells trials which Experiment they are of, or "" if its address would not."""
    pod = workloads.mapping_at(workload, "spec", "template", "spec")
    # Under FromVolume, Katib makes the Service again each time that the Experiment is resumed.
    if experiment.spec.resume_policy == "FromVolume" or pod.get("enableServiceLinks") is False:
        return ""
    return f"{experiment.metadata.name}-{experiment.spec.algorithm.algorithm_name}"


def literals(env: Mapping[str, str], in_experiment: bool = True) -> list[Entry]:
    for name, value in env.items():
        if in_experiment and "${trialParameters." in value:
            raise BadInput(f"Katib would take the value of {name} for a placeholder. Remove its ${{trialParameters.")
    return [workloads.literal(name, value) for name, value in env.items()]


def without_values(job: KubeObject, primary: str) -> tuple[KubeObject, list[str]]:
    """The Job as it may be stored for `promote`, and the variables left out: any of them may be a password."""
    job = copy.deepcopy(dict(job))
    container = dict(workloads.containers(job))[primary]
    job["spec"]["template"]["spec"]["containers"] = [container]
    dropped = []
    for holder in (container, *workloads.mappings_at(job, "spec", "template", "spec", "initContainers", "*")):
        literal = [entry for entry in holder.get("env") or () if "value" in entry and entry["name"] != SECRET_NAMES]
        dropped += [entry["name"] for entry in literal if entry != jobs.HOME]
        holder["env"] = [entry for entry in holder.get("env") or () if entry not in literal]
    return json.loads(admission.PLACEHOLDER.sub("promotion", json.dumps(plain(job)))), dropped


def plain(job: Any) -> Any:
    """Without the empty lists and values that Katib's webhook refuses, and which mean nothing."""
    if isinstance(job, dict):
        cleaned = {key: plain(value) for key, value in job.items() if not (key == "value" and value == "")}
        if "name" in cleaned and not isinstance(cleaned.get("value", ""), str):
            cleaned["value"] = json.dumps(cleaned["value"])
        return {key: value for key, value in cleaned.items() if value != [] and value is not None}
    return [plain(item) for item in job] if isinstance(job, list) else str(job) if isinstance(job, str) else job


def inert(json_text: str) -> str:
    """The same JSON, with no `$` left for Katib or Kubernetes to find."""
    return json_text.replace("$", "\\u0024")
