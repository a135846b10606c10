"""What the Job of a sweep's loop is to do. It reaches the pod in one variable, as JSON."""

import copy
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kubeflow_adapter.cluster import jobs, roles, workloads
from kubeflow_adapter.cluster.carried import Carried
from kubeflow_adapter.cluster.workloads import KubeObject
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.katib import admission, manifests
from kubeflow_adapter.store.location import Location

COMMAND = ("python3", "-m", "kubeflow_adapter", "loop")
OWNER_LABEL = "kubeflow-adapter/loop"  # On each Job that a loop makes, and on its pods: the uid of the loop's Job.
RESULT_PREFIX = "Result: "  # It begins the line of the loop's log that has the whole sweep, as JSON.

_MAX_BYTES = 120 * 1024  # Linux stops at 128 KiB for one variable.
_MOST_LOST_PODS = 20
_RESOURCES = {"requests": {"cpu": "100m", "memory": "256Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}}


@dataclass(frozen=True)
class LoopConfig(Carried):
    """The Experiment, and how its trials' Jobs are made."""

    VARIABLE = "KUBEFLOW_ADAPTER_LOOP"

    experiment: Mapping[str, Any]
    trial: KubeObject  # The Job of each trial, without its name and its assignment.
    primary: str  # The name of the container that runs the pipeline.
    store: str  # The store's URL, as pods reach it.
    options: Mapping[str, Any]  # The fields of `SweepOptions`.
    retain: bool = False  # Whether the Jobs of finished trials are kept.

    def given_to(self, job: KubeObject, *arguments: str) -> KubeObject:
        """A copy of a Job that runs the loop's command, with this configuration."""
        job = json.loads(admission.PLACEHOLDER.sub("loop", json.dumps(manifests.plain(job))))  # It is no trial.
        text = manifests.inert(self.environment()[self.VARIABLE])
        if len(text) > _MAX_BYTES:
            raise BadInput("The Experiment and --env are over the 120 KiB that a pod can be given. Shorten them.")
        dict(workloads.containers(job))[self.primary]["command"] = [*COMMAND, *arguments]
        workloads.set_variables(job, workloads.pod_identity(), {self.primary: [{"name": self.VARIABLE, "value": text}]})
        return manifests.plain(job)


def is_loop(job: KubeObject) -> bool:
    return any(container.get("command") == list(COMMAND) for _, container in workloads.containers(job))


def loop_job(config: LoopConfig, pod: KubeObject) -> KubeObject:
    """The loop's Job. Its `pod` is set up as a trial's is, so that it reaches the store in the same way."""
    store = Location.of(config.store)
    pod = jobs.without_one_node_claims(pod, config.primary) if store.is_server and not store.options else pod
    job, metadata = config.given_to(pod), config.experiment["metadata"]
    job["metadata"] = {key: value for key, value in metadata.items() if key in ("name", "namespace", "labels")}
    job["spec"].pop("activeDeadlineSeconds", None)
    job["spec"]["backoffLimit"] = _MOST_LOST_PODS
    job["spec"]["template"]["spec"] |= {"serviceAccountName": roles.SWEEP_ACCOUNT, "automountServiceAccountToken": True}
    job["spec"]["template"]["metadata"]["labels"][workloads.EXPERIMENT_LABEL] = metadata["name"]
    dict(workloads.containers(job))[config.primary]["resources"] = copy.deepcopy(_RESOURCES)
    return job
