"""`submit --wait` under Katib: follow an Experiment by its Trials."""

import dataclasses
import itertools
from collections.abc import Callable

from kubeflow_adapter import results
from kubeflow_adapter.cluster.job_status import JobWatch
from kubeflow_adapter.cluster.kubernetes_api import Kubernetes, condition_of
from kubeflow_adapter.cluster.waiting import Stuck, Unfinished, wait_for
from kubeflow_adapter.cluster.workloads import KubeObject
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.experiment.objective import Objective
from kubeflow_adapter.katib import progress
from kubeflow_adapter.results import Sweep, Trial, commands
from kubeflow_adapter.sweep.remote.instructions import OTHER_CODE
from kubeflow_adapter.sweep.watcher import SweepFailed, Watcher
from kubeflow_adapter.values import natural

_STATES = {
    "Succeeded": results.SUCCEEDED,
    "EarlyStopped": results.EARLY_STOPPED,
    **dict.fromkeys(("Failed", "Killed", "MetricsUnavailable"), results.FAILED),
}


def follow(
    kubernetes: Kubernetes,
    sweep: Sweep,
    read_logs: bool,
    watcher: Watcher,
    of_store: Callable[[], Unfinished],
    stored: Callable[[str], Trial | None],
) -> Sweep:
    """`of_store` says what keeps the store away, and `stored` gives a trial as the store has it, if it can."""
    seen: dict[str, Trial] = {}
    objective, watch = sweep.objective, JobWatch(kubernetes, watcher.warn)
    assert objective is not None

    def hear(trial: Trial) -> None:
        if trial.name not in seen:
            watcher.trial_began(trial.name, {name: str(value) for name, value in trial.parameters.items()})
        elif seen[trial.name].state != results.RUNNING:
            seen[trial.name] = seen[trial.name] if trial.state == results.FAILED else trial
            return
        if trial.state == results.FAILED and (own := stored(trial.name)) and own.error:  # Katib knows no cause.
            trial = dataclasses.replace(own, state=results.FAILED)
            if OTHER_CODE in own.error:  # Every other trial would say the same.
                kubernetes.delete("Experiment", sweep.experiment)
                raise BadInput(own.error)
        if trial.state != results.RUNNING:
            watcher.trial_ended(trial)
        seen[trial.name] = trial

    def look() -> dict[str, str] | Unfinished:
        found, before = kubernetes.get("Experiment", sweep.experiment), dict(seen)
        for item in progress.trials_of(kubernetes, found):
            hear(_trial_of(item, sweep, objective))
        if ending := condition_of(found, ("Succeeded", "Failed")):
            return ending
        running = [name for name, trial in seen.items() if trial.state == results.RUNNING]
        away = of_store()
        now = away if away.obstacles else progress.of_experiment(kubernetes, watch, found, running, read_logs)
        kubernetes.await_change(found)
        return Unfinished(now.obstacles, now.is_working or seen != before)

    try:
        ending = wait_for("it", look, watcher.warn, itertools.repeat(0.2))
    except Stuck as stuck:
        remove = f"kubectl delete experiment {sweep.experiment} -n {sweep.namespace}"
        ending = {"type": "Failed", "message": f"{stuck} It goes on if you mend that. To remove it, run: {remove}"}
    because = ending.get("message") or ending.get("reason") or f"Katib says {ending['type']}"
    sweep = dataclasses.replace(sweep, ended_because=because).with_trials(list(seen.values()))
    if ending["type"] == "Failed" or sweep.best is None:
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
    return Trial(name, state, parameters, metrics, sweep.experiment, error=cause if state == results.FAILED else None)
