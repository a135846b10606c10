"""`submit`: create an Experiment on a cluster, and follow it from here."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from kubeflow_adapter.cluster import forwarding, prerequisites, waiting
from kubeflow_adapter.cluster.job_status import ending_of, is_deleted
from kubeflow_adapter.cluster.kubernetes_api import Kubernetes, condition_of
from kubeflow_adapter.cluster.settings import Cluster
from kubeflow_adapter.cluster.waiting import LeftRunning, Unfinished
from kubeflow_adapter.cluster.workloads import KubeObject, mapping_at
from kubeflow_adapter.errors import AdapterError, BadInput
from kubeflow_adapter.experiment import spec
from kubeflow_adapter.katib import progress, stopping
from kubeflow_adapter.lineage import trials
from kubeflow_adapter.pipeline import runners
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.results import Sweep, Trial, commands
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.location import Location
from kubeflow_adapter.store.shared_steps import SharedFailure, SharedSteps
from kubeflow_adapter.sweep.options import SweepOptions
from kubeflow_adapter.sweep.remote import under_katib
from kubeflow_adapter.sweep.remote.manifest import manifest_for
from kubeflow_adapter.sweep.remote.scheduler import following
from kubeflow_adapter.sweep.remote.scheduler.loop_config import is_loop
from kubeflow_adapter.sweep.remote.surroundings import Surroundings
from kubeflow_adapter.sweep.remote.trial_job import StoreAccess
from kubeflow_adapter.sweep.watcher import Watcher
from kubeflow_adapter.values import Duration


def submit(
    setup: Setup,
    experiment: str | os.PathLike[str] | Mapping[str, Any],
    cluster: Cluster,
    *,
    namespace: str | None = None,
    wait: bool = False,
    watcher: Watcher | None = None,
    seed: int | None = None,
    restart: bool = False,
    continue_: bool = False,
    retry_failed: bool = False,
    learn_from: str | None = None,
    time_limit: Duration | None = None,
) -> Sweep:
    """Create the Experiment on the cluster of your kubeconfig, once it is seen to have all that the sweep needs.

    A namespace that was provisioned gives the store, the root and the volume. A sweep that was stopped is resumed.
    `seed`, `restart`, `continue_`, `retry_failed`, `learn_from` and `time_limit` are as for `manifest`.

    Args:
        setup: The pipeline, and how to run it.
        experiment: A Katib Experiment, as a file's path or as a mapping.
        cluster: How the pods are set up.
        namespace: In place of the Experiment's own, or else the kubeconfig's.
        wait: Follow it to its end, and return its trials. Otherwise the result has none.
        watcher: Hears of each trial, and of what the Experiment is stuck on.

    Raises:
        SweepFailed: No trial gave a result, whatever Katib's own condition says, or too many failed. Or the
            Experiment has been stuck for too long, in which case it is left on the cluster.
    """
    if runners.hand_over():
        return Sweep("", None, [])
    watcher = watcher or Watcher()
    options = SweepOptions(seed, restart, continue_, retry_failed, learn_from, time_limit)  # type: ignore[arg-type]
    document, source = spec.document_of(experiment)
    kubernetes = Kubernetes(namespace or mapping_at(document, "metadata").get("namespace"), watcher.warn)
    around = Surroundings.seen(kubernetes, cluster)
    written = manifest_for(setup, document, source, cluster, kubernetes.namespace, options, around, is_for_one_use=True)
    store = _StoreInCluster(kubernetes, written.store)
    prerequisites.check(kubernetes, written.jobs, store.pods_here())
    store.check()
    for choice in around.choices:
        watcher.said(choice)
    for warning in written.warnings:
        watcher.warn(warning)
    name, objective = written.document["metadata"]["name"], written.assignment.objective
    assert objective is not None
    sweep, kind = (
        Sweep(name, None, [], objective, kubernetes.namespace, written.assignment.instance),
        written.document["kind"],
    )
    if kind == "Job":
        _remove_finished_loop(kubernetes, name)
        created = kubernetes.create(written.document)
    elif (found := kubernetes.find("Experiment", name)) and stopping.is_stopped(found):
        sweep = dataclasses.replace(sweep, instance=under_katib.resume(kubernetes, found, written.document))
        watcher.said(f"Resuming {name}, which was stopped.")
    else:
        progress.wait_for_earlier_service(kubernetes, name, watcher.warn)
        kubernetes.create(written.document)
    how_to_stop = f"To stop it, run: {commands.asking('stop', name, namespace=kubernetes.namespace)}"
    if not wait:
        watcher.said(how_to_stop)
        return sweep
    try:
        if kind == "Job":
            return following.follow(kubernetes, created, watcher, store.progress) or store.finished(sweep)
        watcher.began(written.preview, objective, written.document["spec"].get("maxTrialCount"), [], None)
        return under_katib.follow(kubernetes, sweep, written.calls_kfp, watcher, store)
    except KeyboardInterrupt:
        raise LeftRunning(f"Stopped waiting, but the sweep {name} goes on. {how_to_stop}") from None


def _remove_finished_loop(kubernetes: Kubernetes, name: str) -> None:
    """All of its state is in the store, so the next Job goes on from it, as `sweep` does when it is run again."""
    found = kubernetes.find("Job", name)
    if found is None or not is_loop(found):
        return
    if not (ending_of(found) or is_deleted(found)):
        stop = commands.asking("stop", name, namespace=kubernetes.namespace)
        fix = f"Follow it with: kubectl logs --follow job/{name} -n {kubernetes.namespace}\nOr stop it with: {stop}"
        raise BadInput(f"The sweep {name} is still running", fix=fix)
    kubernetes.delete("Job", name)


class _StoreInCluster:
    """A sweep's store, as far as it can be seen from here. A wait does not depend on that."""

    def __init__(self, kubernetes: Kubernetes, access: StoreAccess) -> None:
        self._kubernetes, self._access = kubernetes, access
        self._service = forwarding.service_of(kubernetes, Location.of(access.url))

    def pods_here(self) -> list[KubeObject]:
        """Those that count against the sweep's quota."""
        if not self._service or self._service["metadata"]["namespace"] != self._kubernetes.namespace:
            return []
        return forwarding.pods_behind(self._kubernetes, self._service) or []

    def progress(self) -> Unfinished:
        """Its obstacles are what keeps the database's pod from running."""
        pods = forwarding.pods_behind(self._kubernetes, self._service) if self._service else None
        if not self._service or pods is None or any(condition_of(pod, ["Ready"]) for pod in pods):
            return Unfinished([], is_working=True)
        name, events = self._service["metadata"]["name"], self._kubernetes.warnings_since(self._service)
        found = [obstacle for pod in pods for obstacle in waiting.of_pod(pod, events)]
        unmade = waiting.of_events(f"the store {name}", events, lambda about: about.startswith(name))
        return Unfinished(found if pods else list(unmade), is_working=False)

    def check(self) -> None:
        for obstacle in (found for found in self.progress().obstacles if found.needs_a_fix):
            raise BadInput(f"The store cannot start, as {obstacle}", fix="Mend that, and submit again.")

    def trial(self, name: str) -> Trial | None:
        with contextlib.suppress(AdapterError):
            store = self._opened()
            return trials.read_trial(store, trials.find_trial(store, name, self._kubernetes.namespace))
        return None

    def shared_failure(self, trial: str) -> SharedFailure | None:
        with contextlib.suppress(AdapterError):
            store = self._opened()
            experiment = store.experiment_of(trials.find_trial(store, trial, self._kubernetes.namespace))
            return SharedSteps.of(store, experiment.id).failure if experiment else None
        return None

    def finished(self, sweep: Sweep) -> Sweep:
        with contextlib.suppress(AdapterError):
            store = self._opened()
            return trials.read_sweep(store, trials.find_experiment(store, sweep.experiment, sweep.namespace))
        because = "its Job is complete. Its log has been rotated, so ask `trials` for the result"
        return dataclasses.replace(sweep, ended_because=because)

    def _opened(self) -> Store:
        if self._service is None:  # From here, its address may be that of something else.
            raise AdapterError("The store is no Service of this cluster.")
        url, *secrets = dataclasses.astuple(self._access)
        return Store.open(forwarding.reachable(self._kubernetes, Location.of(url), *secrets), create=False)
