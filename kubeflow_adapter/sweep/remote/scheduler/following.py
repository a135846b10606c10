"""`submit --wait`: follow a sweep's loop by its log, so that the store need not be reachable from here."""

import itertools
import json
import math
import time
from collections.abc import Callable
from typing import Any

from kubeflow_adapter.cluster import waiting, workloads
from kubeflow_adapter.cluster.job_status import JobWatch, ending_of, pods_of
from kubeflow_adapter.cluster.kubernetes_api import Kubernetes
from kubeflow_adapter.cluster.waiting import LOG_PREFIX, Stuck, Unfinished, wait_for
from kubeflow_adapter.cluster.workloads import KubeObject
from kubeflow_adapter.errors import AdapterError, BadInput
from kubeflow_adapter.experiment.objective import Objective
from kubeflow_adapter.results import Confirmation, Sweep, Trial, commands
from kubeflow_adapter.sweep.remote.scheduler.loop_config import COMMAND, OWNER_LABEL, RESULT_PREFIX
from kubeflow_adapter.sweep.watcher import SweepFailed, Watcher
from kubeflow_adapter.values import from_fields

_ERROR_PREFIX = "Error: "
_OVERLAP = 30  # Seconds of a log that are fetched again, so that no line falls between two fetches.


class _Log:
    """A pod's log, of which only the newest part is fetched. Lines are told apart by their times: it may be rotated."""

    def __init__(self, kubernetes: Kubernetes, pod: str, container: str) -> None:
        self._kubernetes, self._pod, self._container = kubernetes, pod, container
        self._fetched: float | None = None
        self._seen: set[str] = set()

    def new_lines(self) -> list[str]:
        now = time.time()  # It goes on while a laptop sleeps.
        window = {} if self._fetched is None else {"since_seconds": max(int(now - self._fetched), 0) + _OVERLAP}
        if (text := self._kubernetes.log(self._pod, self._container, timestamps=True, **window)) is None:
            return []
        whole = text.split("\n")[:-1]
        new = [line.partition(" ")[2] for line in whole if line not in self._seen]
        self._fetched, self._seen = now, {*self._seen, *whole}
        return new


def follow(
    kubernetes: Kubernetes, created: KubeObject, watcher: Watcher, of_store: Callable[[], Unfinished]
) -> Sweep | None:
    """None if it has ended well, and its log no longer has the result. `of_store` says what keeps the store away."""
    name = created["metadata"]["name"]
    container = next(n for n, found in workloads.containers(created) if found.get("command") == list(COMMAND))
    logs: dict[str, _Log] = {}
    last: dict[str, str] = {}  # By prefix.
    pods: list[KubeObject] = []
    watch = JobWatch(kubernetes, watcher.warn)

    def look() -> dict[str, str] | Unfinished:
        job = kubernetes.get("Job", name)
        pods[:] = pods_of(job, kubernetes.pods(f"job-name={name}") or ())
        for pod in sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"]):
            own = pod["metadata"]["name"]
            for line in logs.setdefault(own, _Log(kubernetes, own, container)).new_lines():
                prefix = next(filter(line.startswith, (RESULT_PREFIX, _ERROR_PREFIX, LOG_PREFIX, "")))
                last[prefix] = line.removeprefix(prefix)
                if not prefix:
                    watcher.said(commands.completed(line))
        if ending := ending_of(job):
            return ending
        if (away := of_store()).obstacles:
            return away
        trials = [
            own for own in kubernetes.listed("Job", f"{OWNER_LABEL}={job['metadata']['uid']}") if not ending_of(own)
        ]
        loop = watch.look([job], None if trials else container)
        if trials and loop.is_working:  # It only waits for them.
            return watch.look(trials, container)
        return waiting.together(
            [Unfinished(loop.obstacles, loop.is_working and not loop.obstacles), watch.look(trials)]
        )

    try:
        ending = wait_for("it", look, watcher.warn, itertools.repeat(1))
    except Stuck as stuck:
        remove = f"kubectl delete job {name} -n {kubernetes.namespace}"
        raise Stuck(f"{name} failed: {stuck} It goes on if you mend that. To remove it, run: {remove}") from None
    result, error = last.get(RESULT_PREFIX), last.get(_ERROR_PREFIX, "")
    sweep = _sweep_from(json.loads(result)) if result else None
    if ending["type"] == "Complete":
        return sweep
    if sweep:
        raise SweepFailed(sweep, error.removeprefix(f"{name} failed: ").rstrip("."))
    if error and BadInput.exit_status in (_exit_status(pod, container) for pod in pods):
        raise BadInput(error)
    cause = f"{name} ended with no result: {ending.get('message', ending['type']).rstrip('.')}"
    raise AdapterError(error or f"{cause}. See: kubectl logs -n {kubernetes.namespace} job/{name}")


def _exit_status(pod: KubeObject, container: str) -> int | None:
    states = {own["name"]: own["state"] for own in pod["status"].get("containerStatuses", ())}
    return states.get(container, {}).get("terminated", {}).get("exitCode")


def _sweep_from(document: dict[str, Any]) -> Sweep:
    def trial_from(fields: dict[str, Any]) -> Trial:
        for name in ("metrics", "metrics_at_best"):
            fields[name] = {metric: math.nan if value is None else value for metric, value in fields[name].items()}
        return from_fields(Trial, fields)

    trials, objective = list(map(trial_from, document["trials"])), from_fields(Objective, document["objective"])
    confirmation = Confirmation.from_json(verdict) if (verdict := document.get("confirmation")) else None
    return from_fields(Sweep, document, trials=trials, objective=objective, confirmation=confirmation)
