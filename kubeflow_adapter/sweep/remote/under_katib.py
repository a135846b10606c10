"""`submit` under Katib: resume an Experiment that was stopped, and follow one by its Trials."""

import dataclasses
import itertools
import json
from typing import Any, Protocol

from kubeflow_adapter import results
from kubeflow_adapter.cluster import workloads
from kubeflow_adapter.cluster.job_status import JobWatch
from kubeflow_adapter.cluster.kubernetes_api import Kubernetes, condition_of
from kubeflow_adapter.cluster.waiting import Stuck, Unfinished, wait_for
from kubeflow_adapter.cluster.workloads import KubeObject
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.experiment.objective import EXPERIMENT_VARIABLE, Objective
from kubeflow_adapter.katib import progress, stopping
from kubeflow_adapter.results import Sweep, Trial, commands
from kubeflow_adapter.store.shared_steps import SharedFailure
from kubeflow_adapter.sweep.endings import SWEEP_WAS_STOPPED
from kubeflow_adapter.sweep.remote.instructions import OTHER_CODE, Instructions
from kubeflow_adapter.sweep.watcher import ENDS_THE_SWEEP, SweepFailed, Watcher
from kubeflow_adapter.values import natural

_STATES = {
    "Succeeded": results.SUCCEEDED,
    "EarlyStopped": results.EARLY_STOPPED,
    **dict.fromkeys(("Failed", "Killed", "MetricsUnavailable"), results.FAILED),
}


class StoreFromAfar(Protocol):
    """A sweep's store, which may not answer from here."""

    def progress(self) -> Unfinished:
        """Its obstacles are what keeps the store away."""

    def trial(self, name: str) -> Trial | None: ...

    def shared_failure(self, trial: str) -> SharedFailure | None: ...


def resume(kubernetes: Kubernetes, stopped: KubeObject, wanted: KubeObject) -> str:
    """Returns the instance of the experiment, which is still that of the one that was `stopped`."""
    name, (then, instance), (now, _) = stopped["metadata"]["name"], _work_of(stopped), _work_of(wanted)
    if not then["code"]:  # `manifest` writes none.
        now["code"] = then["code"]
    if changed := [part for part in then if then[part] != now[part]]:
        fix = f"Put that back, or start anew after: kubectl delete experiment {name} -n {kubernetes.namespace}"
        raise BadInput(f"Cannot resume {name}, because it had another {changed[0]}", fix=fix)
    stopping.resume(kubernetes, stopped, wanted)
    return instance


def _work_of(experiment: KubeObject) -> tuple[dict[str, Any], str]:
    """What its trials do, by the names that a person knows, and its instance."""
    spec, template = experiment["spec"], experiment["spec"]["trialTemplate"]
    container = dict(workloads.containers(template["trialSpec"]))[template["primaryContainerName"]]
    variables = {entry["name"]: entry.get("value") or entry.get("valueFrom") for entry in container.get("env", ())}
    assignment, job = (json.loads(variables.pop(n, "{}")) for n in (EXPERIMENT_VARIABLE, Instructions.VARIABLE))
    work = {
        "image": container.get("image"),
        "objective or search space": assignment.get("digest"),
        "algorithm": spec["algorithm"]["algorithmName"],
        "code": job.get("code"),
        "set of options": (job.get("setup"), job.get("store"), variables, container.get("resources")),
    }
    return work, assignment.get("instance", "")


def follow(kubernetes: Kubernetes, sweep: Sweep, read_logs: bool, watcher: Watcher, store: StoreFromAfar) -> Sweep:
    seen: dict[str, Trial] = {}
    objective, watch = sweep.objective, JobWatch(kubernetes, watcher.warn)
    assert objective is not None

    def hear(trial: Trial) -> None:
        if trial.name not in seen:
            watcher.trial_began(trial.name, {name: str(value) for name, value in trial.parameters.items()})
        elif seen[trial.name].state != results.RUNNING:
            seen[trial.name] = seen[trial.name] if trial.state == results.FAILED else trial
            return
        if trial.state == results.FAILED and (own := store.trial(trial.name)) and own.error:  # Katib knows no cause.
            trial = dataclasses.replace(own, state=results.FAILED)
            if OTHER_CODE in own.error:  # Every other trial would say the same.
                kubernetes.delete("Experiment", sweep.experiment)
                raise BadInput(own.error)
            if failure := store.shared_failure(trial.name):
                kubernetes.delete("Experiment", sweep.experiment)
                culprit = store.trial(failure.trial) or trial
                watcher.trial_ended(dataclasses.replace(culprit, state=results.FAILED, error=ENDS_THE_SWEEP))
                kept = [*(other for other in seen.values() if other.state == results.SUCCEEDED), culprit]
                failed = dataclasses.replace(sweep, ended_because=failure.ending).with_trials(kept)
                raise SweepFailed(failed, failure.ending)
        if trial.state != results.RUNNING:
            watcher.trial_ended(trial)
        seen[trial.name] = trial

    def look() -> dict[str, str] | Unfinished:
        found, before = kubernetes.get("Experiment", sweep.experiment), dict(seen)
        for item in progress.trials_of(kubernetes, found):
            hear(_trial_of(item, sweep, objective))
        if ending := condition_of(found, ("Succeeded", "Failed")):
            return ending
        if stopping.is_stopped(found):
            return {"type": "Stopped", "message": results.SWEEP_STOPPED}
        running = [name for name, trial in seen.items() if trial.state == results.RUNNING]
        away = store.progress()
        now = away if away.obstacles else progress.of_experiment(kubernetes, watch, found, running, read_logs)
        kubernetes.await_change(found)
        return Unfinished(now.obstacles, now.is_working or seen != before)

    try:
        ending = wait_for("it", look, watcher.warn, itertools.repeat(0.2))
    except Stuck as stuck:
        remove = f"kubectl delete experiment {sweep.experiment} -n {sweep.namespace}"
        ending = {"type": "Failed", "message": f"{stuck} It goes on if you mend that. To remove it, run: {remove}"}
    because = ending.get("message") or ending.get("reason") or f"Katib says {ending['type']}"
    if ending["type"] == "Stopped":
        held = (trial for trial in seen.values() if trial.state == results.RUNNING)
        seen |= {t.name: dataclasses.replace(t, state=results.EARLY_STOPPED, error=SWEEP_WAS_STOPPED) for t in held}
    sweep = dataclasses.replace(sweep, ended_because=because).with_trials(list(seen.values()))
    if ending["type"] == "Failed" or (sweep.best is None and ending["type"] != "Stopped"):
        cause = because if ending["type"] == "Failed" else f"no trial gave a number for {objective.metric}"
        raise SweepFailed(sweep, cause)
    return sweep


def _trial_of(item: KubeObject, sweep: Sweep, objective: Objective) -> Trial:
    name, ending = item["metadata"]["name"], condition_of(item, tuple(_STATES))
    state, metrics = _STATES.get(ending.get("type", ""), results.RUNNING), {}
    for observed in (item.get("status", {}).get("observation") or {}).get("metrics") or ():
        value = natural(observed.get(objective.strategy(observed["name"]), ""))
        if not isinstance(value, str):
            metrics[observed["name"]] = float(value)
    said = (ending.get("message") or ending.get("type", "")).rstrip(".")
    cause = (
        f"{said}. For the step and its error: {commands.asking('trials', sweep.experiment, namespace=sweep.namespace)}"
    )
    parameters = {given["name"]: natural(given["value"]) for given in item["spec"].get("parameterAssignments", ())}
    if ending.get("reason") == stopping.KILLED_BY_US:
        return Trial(name, results.EARLY_STOPPED, parameters, metrics, sweep.experiment, error=results.TRIAL_STOPPED)
    return Trial(name, state, parameters, metrics, sweep.experiment, error=cause if state == results.FAILED else None)
