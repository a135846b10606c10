"""`submit`: create an Experiment on a cluster, and follow it from here."""

import dataclasses
import itertools
import os
from collections.abc import Mapping
from typing import Any

from kubeflow_adapter import results
from kubeflow_adapter.cluster.kubernetes_api import Kubernetes, condition_of
from kubeflow_adapter.cluster.settings import KUBERNETES, Cluster
from kubeflow_adapter.cluster.waiting import Stuck, Unfinished, wait_for
from kubeflow_adapter.cluster.workloads import KubeObject
from kubeflow_adapter.experiment.objective import Objective
from kubeflow_adapter.katib import progress
from kubeflow_adapter.pipeline import runners
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.results import Sweep, Trial
from kubeflow_adapter.sweep.options import SweepOptions
from kubeflow_adapter.sweep.remote import plain_kfp
from kubeflow_adapter.sweep.remote.manifest import manifest_for
from kubeflow_adapter.sweep.remote.scheduler import following
from kubeflow_adapter.sweep.watcher import SweepFailed, Watcher
from kubeflow_adapter.values import Duration, natural

_STATES = {
    "Succeeded": results.SUCCEEDED,
    "EarlyStopped": results.EARLY_STOPPED,
    **dict.fromkeys(("Failed", "Killed", "MetricsUnavailable"), results.FAILED),
}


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
    """Create the Experiment on the cluster of your kubeconfig.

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
    written = manifest_for(setup, experiment, cluster, namespace, options, is_for_one_use=True)
    metadata, objective = written.document["metadata"], written.assignment.objective
    assert objective is not None
    kubernetes = Kubernetes(metadata.get("namespace"))
    for warning in written.warnings:
        watcher.warn(warning)
    sweep = Sweep(metadata["name"], None, [], objective, kubernetes.namespace, written.assignment.instance)
    if cluster.scheduler == KUBERNETES:
        created = kubernetes.create_job(written.document)
        return following.follow(kubernetes, created, watcher) if wait else sweep
    progress.wait_for_earlier_service(kubernetes, sweep.experiment, watcher.warn)
    kubernetes.create_experiment(written.document)
    if not wait:
        return sweep
    watcher.began(written.preview, objective, written.document["spec"].get("maxTrialCount"), [], None)
    seen: dict[str, Trial] = {}
    template = written.document["spec"]["trialTemplate"]
    job, primary = template["trialSpec"], template["primaryContainerName"]
    read_logs = cluster.trial_kind == "kfp" or plain_kfp.uses_kfp(job, primary)
    changes = kubernetes.follow(sweep.experiment)

    def look() -> dict[str, str] | Unfinished:
        (found, listed), before = next(changes), dict(seen)
        for trial in (_trial_of(item, sweep, objective) for item in listed):
            if trial.name not in seen:
                watcher.trial_began(trial.name, {name: str(value) for name, value in trial.parameters.items()})
            if trial.state != results.RUNNING and (trial.name not in seen or seen[trial.name].state == results.RUNNING):
                watcher.trial_ended(trial)
            seen[trial.name] = trial
        if ending := condition_of(found, ("Succeeded", "Failed")):
            return ending
        running = [item["metadata"]["name"] for item in listed if not condition_of(item, tuple(_STATES))]
        now = progress.of_experiment(kubernetes, found, running, read_logs)
        return Unfinished(now.obstacles, now.is_working or seen != before)

    try:
        ending = wait_for("it", look, watcher.warn, itertools.repeat(0.2))
    except Stuck as stuck:
        remove = f"kubectl delete experiment {sweep.experiment} -n {sweep.namespace}"
        ending = {"type": "Failed", "message": f"{stuck} It goes on if you mend that. To remove it, run: {remove}"}
    because = ending.get("message") or ending.get("reason") or f"Katib says {ending['type']}"
    done = list(seen.values())
    sweep = dataclasses.replace(sweep, objective=objective, ended_because=because).with_trials(done)
    if ending["type"] == "Failed" or sweep.best is None:
        raise SweepFailed(
            sweep, because if ending["type"] == "Failed" else f"no trial gave a number for {objective.metric}"
        )
    return sweep


def _trial_of(item: KubeObject, sweep: Sweep, objective: Objective) -> Trial:
    name, ending = item["metadata"]["name"], condition_of(item, tuple(_STATES))
    state, metrics = _STATES.get(ending.get("type", ""), results.RUNNING), {}
    for observed in (item.get("status", {}).get("observation") or {}).get("metrics") or ():
        value = natural(observed.get(objective.strategy(observed["name"]), ""))
        if not isinstance(value, str):
            metrics[observed["name"]] = float(value)
    said = (ending.get("message") or ending.get("type", "")).rstrip(".")
    cause = f"{said}. For the step and its error: kubeflow-adapter trials {sweep.experiment}"
    parameters = {given["name"]: natural(given["value"]) for given in item["spec"].get("parameterAssignments", ())}
    return Trial(name, state, parameters, metrics, sweep.experiment, error=cause if state == results.FAILED else None)
