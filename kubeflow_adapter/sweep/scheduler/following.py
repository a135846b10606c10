"""`submit --wait`: follow a sweep's loop by its log, so that the store need not be reachable from here."""

import json
import math
import time
from typing import Any

from kubeflow_adapter.errors import AdapterError, BadInput
from kubeflow_adapter.katib import progress
from kubeflow_adapter.kube import workloads
from kubeflow_adapter.kube.client import Kubernetes
from kubeflow_adapter.kube.obstacles import Patience, Stuck
from kubeflow_adapter.kube.workloads import KubeObject
from kubeflow_adapter.objective import Objective
from kubeflow_adapter.results import Sweep, Trial
from kubeflow_adapter.sweep.scheduler.charter import COMMAND, OWNER_LABEL, RESULT_PREFIX
from kubeflow_adapter.sweep.scheduler.jobs import ending_of
from kubeflow_adapter.sweep.watcher import SweepFailed, Watcher

_ERROR_PREFIX = "Error: "


def follow(kubernetes: Kubernetes, created: KubeObject, watcher: Watcher) -> Sweep:
    name, patience = created["metadata"]["name"], Patience("it", watcher.warn)
    container = next(n for n, found in workloads.containers(created) if found.get("command") == list(COMMAND))
    lines_read: dict[str, int] = {}
    sweep, error = None, ""
    while True:
        job, pods = kubernetes.job(name), kubernetes.pods(f"job-name={name}") or ()
        for pod in (pod["metadata"]["name"] for pod in pods):
            for line in kubernetes.log_lines(pod, container)[lines_read.setdefault(pod, 0) :]:
                lines_read[pod] += 1
                if line.startswith(RESULT_PREFIX):
                    sweep = _sweep_from(json.loads(line.removeprefix(RESULT_PREFIX)))
                elif line.startswith(_ERROR_PREFIX):
                    error = line.removeprefix(_ERROR_PREFIX)
                else:
                    watcher.said(line)
        if ending := ending_of(job):
            break
        try:
            _check_progress(kubernetes, job, container, patience)
        except Stuck as stuck:
            remove = f"kubectl delete job {name} -n {kubernetes.namespace}"
            raise Stuck(f"{name} failed: {stuck} It goes on if you mend that. To remove it, run: {remove}") from None
        time.sleep(2)
    if sweep and ending["type"] == "Complete":
        return sweep
    if sweep:
        raise SweepFailed(sweep, error.removeprefix(f"{name} failed: ").rstrip("."))
    if error and BadInput.exit_status in (_exit_status(pod, container) for pod in pods):
        raise BadInput(error)
    raise AdapterError(error or f"{name} ended with no result. See: kubectl logs -n {kubernetes.namespace} job/{name}")


def _exit_status(pod: KubeObject, container: str) -> int | None:
    states = {own["name"]: own["state"] for own in pod["status"].get("containerStatuses", ())}
    return states.get(container, {}).get("terminated", {}).get("exitCode")


def _check_progress(kubernetes: Kubernetes, loop: KubeObject, container: str, patience: Patience) -> None:
    """While the loop has Jobs of its own, it only waits for them."""
    own = [job for job in kubernetes.jobs(f"{OWNER_LABEL}={loop['metadata']['uid']}").values() if not ending_of(job)]
    found = [progress.of_job(kubernetes, job, container) for job in own] or [progress.of_job(kubernetes, loop)]
    patience.check([obstacle for now in found for obstacle in now.obstacles], any(now.is_working for now in found))


def _sweep_from(document: dict[str, Any]) -> Sweep:
    def trial_from(fields: dict[str, Any]) -> Trial:
        for name in ("metrics", "metrics_at_best"):
            fields[name] = {metric: math.nan if value is None else value for metric, value in fields[name].items()}
        return _known(Trial, fields)

    trials, objective = list(map(trial_from, document["trials"])), _known(Objective, document["objective"])
    return _known(Sweep, {**document, "trials": trials, "objective": objective})


def _known(kind: Any, fields: dict[str, Any]) -> Any:
    """The image may have a newer release."""
    return kind(**{name: value for name, value in fields.items() if name in kind.__dataclass_fields__})
