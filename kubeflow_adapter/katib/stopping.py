"""Stop and resume under Katib, which has no call for either.

Katib starts a trial only when another has ended. So while the running trials' Jobs are suspended, the Experiment
stands still, and its algorithm forgets nothing. One trial is stopped by the condition `Killed`, which is no failure.
"""

import contextlib
import datetime
import time

from kubeflow_adapter.cluster.job_status import ending_of, is_deleted, unfinished_pods
from kubeflow_adapter.cluster.kubernetes_api import Kubernetes, Missing, condition_of
from kubeflow_adapter.cluster.workloads import KubeObject
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.katib import progress

KILLED_BY_US = "StoppedByUser"  # The reason of a stopped Trial's condition.
COUNTS = ("maxTrialCount", "parallelTrialCount", "maxFailedTrialCount")  # Katib lets nothing else be changed.

_STOPPED = "kubeflow-adapter/stopped"  # An annotation of the Experiment.
_ENDINGS = ("Succeeded", "Failed", "Killed", "EarlyStopped", "MetricsUnavailable")
_PAUSE = 0.5


def has_ended(item: KubeObject) -> bool:
    """For an Experiment or a Trial."""
    return bool(condition_of(item, _ENDINGS)) or is_deleted(item)


def is_stopped(experiment: KubeObject) -> bool:
    return bool(experiment["metadata"].get("annotations", {}).get(_STOPPED)) and not has_ended(experiment)


def suspend(kubernetes: Kubernetes, experiment: KubeObject, until: float) -> tuple[list[str], bool]:
    """Returns the trials that it holds, and whether all stands still by the time `until`, of `time.monotonic`."""
    name, spec = experiment["metadata"]["name"], experiment["spec"]
    if (kind := spec["trialTemplate"].get("trialSpec", {}).get("kind")) != "Job":
        fix = f"Stop one with --trial, or end it for good: kubectl delete experiment {name} -n {kubernetes.namespace}"
        raise BadInput(f"Only Jobs can be suspended, and each trial of {name} is a {kind or 'template'}", fix=fix)
    _annotate(kubernetes, name, "true")
    while True:
        trials = progress.trials_of(kubernetes, experiment)
        running = [trial["metadata"]["name"] for trial in trials if not has_ended(trial)]
        held = [trial for trial in running if _suspend_job(kubernetes, trial)]
        # Until each free place is taken, Katib may start another.
        places = min(spec.get("parallelTrialCount", 3), spec.get("maxTrialCount", 2**31) - len(trials) + len(running))
        is_full = len(held) >= max(places, len(running)) or has_ended(kubernetes.get("Experiment", name))
        is_still = is_full and not any(has_pods(kubernetes, trial) for trial in held)
        if is_still or time.monotonic() >= until:
            return held, is_still
        time.sleep(_PAUSE)


def resume(kubernetes: Kubernetes, experiment: KubeObject, wanted: KubeObject) -> None:
    """It gets the counts of the `wanted` Experiment."""
    name, spec = experiment["metadata"]["name"], wanted["spec"]
    if counts := {key: spec.get(key) for key in COUNTS if spec.get(key) != experiment["spec"].get(key)}:
        kubernetes.patch("Experiment", name, {"spec": counts})
    for trial in progress.trials_of(kubernetes, experiment):
        if not has_ended(trial):
            with contextlib.suppress(Missing):
                kubernetes.patch("Job", trial["metadata"]["name"], {"spec": {"suspend": False}})
    _annotate(kubernetes, name, None)


def kill(kubernetes: Kubernetes, name: str) -> bool:
    """Returns False if the Trial has ended by itself."""
    now = datetime.datetime.now(datetime.timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
    killed = {"type": "Killed", "status": "True", "reason": KILLED_BY_US, "message": "Trial was stopped"}
    killed |= {"lastUpdateTime": now, "lastTransitionTime": now}
    while not has_ended(trial := kubernetes.get("Trial", name)):
        earlier = (trial.get("status") or {}).get("conditions") or ()
        conditions = [own | {"status": "False"} if own["type"] == "Running" else own for own in earlier]
        version = {"resourceVersion": trial["metadata"]["resourceVersion"]}  # Katib may be ending it just now.
        status = {"conditions": [*conditions, killed], "completionTime": now}
        try:
            kubernetes.patch("Trial", name, {"metadata": version, "status": status}, "status")
        except BadInput:
            if kubernetes.get("Trial", name)["metadata"]["resourceVersion"] == version["resourceVersion"]:
                raise
            continue
        kubernetes.delete("Job", name, after_its_pods=True)  # Katib would let a retained one run on.
        return True
    return False


def has_pods(kubernetes: Kubernetes, job: str) -> bool:
    return bool(unfinished_pods(kubernetes.pods(f"job-name={job}") or ()))


def _suspend_job(kubernetes: Kubernetes, name: str) -> bool:
    """Returns False if there is none yet, or if it has ended."""
    job = kubernetes.find("Job", name)
    if job is None or ending_of(job):
        return False
    if not job["spec"].get("suspend"):
        with contextlib.suppress(Missing):
            kubernetes.patch("Job", name, {"spec": {"suspend": True}})
    return True


def _annotate(kubernetes: Kubernetes, name: str, value: str | None) -> None:
    kubernetes.patch("Experiment", name, {"metadata": {"annotations": {_STOPPED: value}}})
