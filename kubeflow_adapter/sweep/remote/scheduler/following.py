"""`submit --wait`: follow a sweep's loop by its log, so that the store need not be reachable from here."""

import itertools
import json
import math
from typing import Any

from kubeflow_adapter.cluster import job_status, workloads
from kubeflow_adapter.cluster.job_status import ending_of
from kubeflow_adapter.cluster.kubernetes_api import Kubernetes
from kubeflow_adapter.cluster.waiting import Stuck, Unfinished, wait_for
from kubeflow_adapter.cluster.workloads import KubeObject
from kubeflow_adapter.errors import AdapterError, BadInput
from kubeflow_adapter.experiment.objective import Objective
from kubeflow_adapter.results import Confirmation, Sweep, Trial
from kubeflow_adapter.sweep.remote.scheduler.loop_config import COMMAND, OWNER_LABEL, RESULT_PREFIX
from kubeflow_adapter.sweep.watcher import SweepFailed, Watcher
from kubeflow_adapter.values import from_fields

_ERROR_PREFIX = "Error: "


def follow(kubernetes: Kubernetes, created: KubeObject, watcher: Watcher) -> Sweep:
    name = created["metadata"]["name"]
    container = next(n for n, found in workloads.containers(created) if found.get("command") == list(COMMAND))
    logs: dict[str, list[str]] = {}  # By pod.
    pods: list[KubeObject] = []

    def look() -> dict[str, str] | Unfinished:
        job, pods[:] = kubernetes.job(name), kubernetes.pods(f"job-name={name}") or ()
        for pod in (pod["metadata"]["name"] for pod in pods):
            lines = kubernetes.log_lines(pod, container) or logs.get(pod, [])
            for line in lines[len(logs.get(pod, ())) :]:
                if not line.startswith((RESULT_PREFIX, _ERROR_PREFIX)):
                    watcher.said(line)
            logs[pod] = lines  # It may be shorter than before, if the log was rotated.
        return ending_of(job) or _progress_of(kubernetes, job, container)

    def last_line(prefix: str) -> str:
        lines = [line for own in logs.values() for line in own if line.startswith(prefix)]
        return lines[-1].removeprefix(prefix) if lines else ""

    try:
        ending = wait_for("it", look, watcher.warn, itertools.repeat(2))
    except Stuck as stuck:
        remove = f"kubectl delete job {name} -n {kubernetes.namespace}"
        raise Stuck(f"{name} failed: {stuck} It goes on if you mend that. To remove it, run: {remove}") from None
    result, error = last_line(RESULT_PREFIX), last_line(_ERROR_PREFIX)
    sweep = _sweep_from(json.loads(result)) if result else None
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


def _progress_of(kubernetes: Kubernetes, loop: KubeObject, container: str) -> Unfinished:
    """While the loop has Jobs of its own, it only waits for them."""
    own = [job for job in kubernetes.jobs(f"{OWNER_LABEL}={loop['metadata']['uid']}").values() if not ending_of(job)]
    found = [job_status.of_job(kubernetes, job, container) for job in own] or [job_status.of_job(kubernetes, loop)]
    return Unfinished([obstacle for now in found for obstacle in now.obstacles], any(now.is_working for now in found))


def _sweep_from(document: dict[str, Any]) -> Sweep:
    def trial_from(fields: dict[str, Any]) -> Trial:
        for name in ("metrics", "metrics_at_best"):
            fields[name] = {metric: math.nan if value is None else value for metric, value in fields[name].items()}
        return from_fields(Trial, fields)

    trials, objective = list(map(trial_from, document["trials"])), from_fields(Objective, document["objective"])
    confirmation = Confirmation.from_json(verdict) if (verdict := document.get("confirmation")) else None
    return from_fields(Sweep, document, trials=trials, objective=objective, confirmation=confirmation)
