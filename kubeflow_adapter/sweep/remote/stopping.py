"""The part of `stop` that needs a cluster: for Katib, and for a loop of ours that cannot hear the store."""

import contextlib
import time
from collections.abc import Callable, Iterable

from kubeflow_adapter.cluster.job_status import ending_of, is_deleted
from kubeflow_adapter.cluster.kubernetes_api import Kubernetes, NoCluster
from kubeflow_adapter.cluster.workloads import KubeObject
from kubeflow_adapter.errors import BadInput, NotFound, suggest
from kubeflow_adapter.katib import progress, stopping as katib
from kubeflow_adapter.lineage import trials
from kubeflow_adapter.results import Stop
from kubeflow_adapter.store import StoredTrial, notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.sweep import endings
from kubeflow_adapter.sweep.remote.scheduler.loop_config import is_loop

_SECONDS_TO_EXIT = 30


def stop_workload(namespace: str, name: str, trial: str | None, store: Store | None, until: float) -> Stop | None:
    """None if the cluster has nothing of the kind running. It waits `until` a time of `time.monotonic`."""
    try:
        kubernetes = Kubernetes(namespace)
    except NoCluster:
        return None
    if _is_loop_running(kubernetes, name):
        if trial is not None:
            return None
        kubernetes.delete("Job", name, after_its_pods=True)
        return Stop(name, None, namespace, _waiting(lambda: kubernetes.find("Job", name) is None, until))
    experiment = kubernetes.find("Experiment", name)
    if experiment is None:
        return None
    if trial is not None:
        return _stop_trial(kubernetes, experiment, trial, store, until)
    if katib.has_ended(experiment):
        raise BadInput(f"{name} is not running. Katib has ended it.")
    held, has_ended = katib.suspend(kubernetes, experiment, until)
    if store and has_ended:
        for stored in filter(endings.is_unfinished, _stored(store, held, namespace)):
            endings.record_pause(store, stored, endings.SWEEP_WAS_STOPPED)
    return Stop(name, None, namespace, has_ended)


def end_loop(namespace: str, name: str, has_heard: bool) -> bool:
    """See that the loop's Job ends. It would replace a pod that was lost unheard. Returns whether it was deleted."""
    try:
        kubernetes = Kubernetes(namespace)
    except NoCluster:
        return False
    until = time.monotonic() + (_SECONDS_TO_EXIT if has_heard else 0)
    if _waiting(lambda: not _is_loop_running(kubernetes, name), until):
        return False
    kubernetes.delete("Job", name)
    return True


def _stop_trial(kubernetes: Kubernetes, experiment: KubeObject, name: str, store: Store | None, until: float) -> Stop:
    owner, namespace = experiment["metadata"]["name"], kubernetes.namespace
    own = {trial["metadata"]["name"]: trial for trial in progress.trials_of(kubernetes, experiment)}
    if name not in own:
        running = (known for known, trial in own.items() if not katib.has_ended(trial))
        raise NotFound(f"{owner} has no trial {name}. {suggest(name, running, 'Not ended')}")
    if store is None and _has_begun(kubernetes, name):  # It might yet store a result, and win by that.
        raise BadInput(f"{name} is in no store that can be reached from here", fix="Name its store with --store.")
    if not katib.kill(kubernetes, name):
        raise BadInput(f"{name} has ended already, so there is nothing to stop.")
    if store:
        for stored in _stored(store, [name], namespace):
            store.write_note(notes.stop_of_trial(stored.id), True)
    has_ended = _waiting(lambda: not katib.has_pods(kubernetes, name), until)
    if store:
        for stored in _stored(store, [name], namespace):  # Its pod may have begun only just now.
            endings.record_stop(store, stored)
    if katib.is_stopped(experiment):  # Katib gives its place to a new trial.
        katib.suspend(kubernetes, experiment, until)
    return Stop(owner, name, namespace, has_ended)


def _stored(store: Store, names: Iterable[str], namespace: str) -> list[StoredTrial]:
    found = []
    for name in names:
        with contextlib.suppress(NotFound):
            found.append(trials.find_trial(store, name, namespace))
    return found


def _has_begun(kubernetes: Kubernetes, job: str) -> bool:
    return any(pod["status"].get("phase") == "Running" for pod in kubernetes.pods(f"job-name={job}") or ())


def _is_loop_running(kubernetes: Kubernetes, name: str) -> bool:
    job = kubernetes.find("Job", name)
    return job is not None and is_loop(job) and not (ending_of(job) or is_deleted(job))


def _waiting(is_done: Callable[[], bool], until: float) -> bool:
    while not (done := is_done()) and time.monotonic() < until:
        time.sleep(0.5)
    return done
