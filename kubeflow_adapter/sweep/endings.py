"""Store how a trial ended. Its steps are summed up on its context, so that listing trials reads no execution."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

from kubeflow_adapter import results
from kubeflow_adapter.cache.index import lease_of
from kubeflow_adapter.errors import BadInput, listing
from kubeflow_adapter.experiment.objective import Assignment
from kubeflow_adapter.files import is_out_of_order
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.lineage import trials
from kubeflow_adapter.lineage.steps import latest_attempts, metrics_of_run
from kubeflow_adapter.pipeline.env import LOG_VARIABLE
from kubeflow_adapter.pipeline.scoring import check_one_giver
from kubeflow_adapter.processes.signals import Terminated
from kubeflow_adapter.results import RunResult, Step, Trial
from kubeflow_adapter.runtime.run import Run
from kubeflow_adapter.runtime.step import shared_failure
from kubeflow_adapter.runtime.step.attempt import close_own_attempts
from kubeflow_adapter.store import Outcome, StoredTrial, notes
from kubeflow_adapter.store.attempts import mark_dead
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.shared_steps import SharedFailure
from kubeflow_adapter.store.trials import ensure_trial

SWEEP_WAS_STOPPED = "its sweep was stopped"

_LONGEST_START = 60  # If a trial takes longer than this to reach its first step, it was waiting for a node.


def conclude(run: Run, result: RunResult) -> Trial:
    """Store the ending of a trial whose run came to its end.

    Raises:
        Terminated, StepDied: It was ended by a signal. Only whoever started it can tell whether it should go on.
    """
    if isinstance(run.stopped, Terminated):
        raise run.stopped
    if run.death is not None and run.death.status < 0:
        raise run.death
    metrics, objective, trial = metrics_of_run(result.steps), run.assignment.objective, run.trial
    assert trial is not None
    if run.stopped:
        ended = end_trial(run.store, trial, results.EARLY_STOPPED, result.steps)
    elif result.failure:
        refused = next((step for step in result.steps if step.refused), None)
        is_held_up = any(shared_failure.holding_up(run, s.node) for s in result.steps if s.state == results.FAILED)
        cut_off = not refused and (is_held_up or is_out_of_order(run.plan.root, result.failure.error or ""))
        ended = end_trial(
            run.store, trial, results.FAILED, result.steps, cut_off=cut_off, refused=refused and refused.error
        )
    elif ambiguity := _ambiguity(run, result.steps):
        ended = end_trial(run.store, trial, results.FAILED, result.steps, error=ambiguity, refused=ambiguity)
    elif objective and objective.metric not in metrics:
        error = f"it did not report {objective.metric}. It reported: {listing(sorted(metrics), 50)}."
        ended = end_trial(run.store, trial, results.FAILED, result.steps, error=error, lacked_objective=True)
    else:
        ended = end_trial(run.store, trial, results.SUCCEEDED, result.steps)
    return trials.read_trial(run.store, ended)


def _ambiguity(run: Run, steps: Sequence[Step]) -> str:
    try:
        for metric in run.metrics:
            givers = (step.node for step in steps if step.counts_for.get(metric) in step.metrics)
            check_one_giver(run.plan, metric, sorted(set(map(run.plan.node_id_of, givers))))
    except BadInput as error:
        return str(error)
    return ""


def is_unfinished(trial: StoredTrial) -> bool:
    """Whether a sweep that resumes should start it again. Its pod is told to end when the sweep's Job is deleted."""
    outcome = trial.outcome or Outcome()
    return trial.state in ("", results.RUNNING) or outcome.cut_off or outcome.told_to_end or bool(outcome.refused)


def was_stopped(trial: StoredTrial) -> bool:
    return trial.outcome is not None and trial.outcome.error == results.TRIAL_STOPPED


def record_crash(store: Store, trial: StoredTrial, cause: str, log: str | None, is_cut_off: bool = False) -> None:
    """For the sweep loop, when a trial's process is gone and has not stored an ending."""
    _close(store, trial, results.FAILED, cause, log=log, cut_off=is_cut_off)


def record_pause(store: Store, trial: StoredTrial, cause: str, log: str | None = None) -> None:
    """The same, for a trial that ended only because its sweep did, and that goes on when the sweep does."""
    _close(store, trial, results.EARLY_STOPPED, cause, log=log, cut_off=True)


def record_held_up(store: Store, trial: StoredTrial, failure: SharedFailure, log: str | None) -> None:
    """Only the trial that ran the shared step has its error. None has ended for good."""
    if trial.given_name == failure.trial:
        _close(store, trial, results.FAILED, failure.error, failed_step=failure.step, log=log, cut_off=True)
    else:
        record_pause(store, trial, f"it needs {failure.step}, which failed in {failure.trial}", log)


def record_stop(store: Store, trial: StoredTrial, log: str | None = None) -> None:
    """For `stop --trial`, over any ending that the trial has stored."""
    if not was_stopped(store.trial(trial.id)):
        _close(store, trial, results.EARLY_STOPPED, results.TRIAL_STOPPED, log=log)


def _close(store: Store, trial: StoredTrial, state: str, cause: str, **known: object) -> None:
    for execution in store.executions_in(trial):
        if execution.is_running and (held := lease_of(store, execution)):
            held[0].release(held[1])
        mark_dead(store, execution, cause)
    end_trial(store, trial, state, latest_attempts(trials.steps_of(store, trial)), error=cause, **known)


def record_failure(store: Store, cause: str, was_told_to_end: bool = False) -> None:
    """Store that this pod's trial was cut short, unless it had ended. A new pod may still resume it."""
    trial = own_trial(store)
    if not trial.outcome:
        _cut_short(store, trial, results.FAILED, cause, told_to_end=was_told_to_end)


def record_early_stop(store: Store) -> None:
    """Katib's decision counts, even if it came only after the trial's last step."""
    _cut_short(store, own_trial(store), results.EARLY_STOPPED, "Katib stopped it early")


def own_trial(store: Store) -> StoredTrial:
    """The context of the trial that this process's environment names."""
    return ensure_trial(store, Identity.from_environment(), Assignment.from_environment())


def _cut_short(store: Store, trial: StoredTrial, state: str, cause: str, **known: object) -> None:
    close_own_attempts(store, trial, cause)
    steps = latest_attempts(trials.steps_of(store, trial))
    pod, log = Identity.from_environment().pod_name, os.environ.get(LOG_VARIABLE)
    end_trial(store, trial, state, steps, error=cause, pod=pod, log=log, **known)


def end_trial(store: Store, trial: StoredTrial, state: str, steps: Sequence[Step], **known: Any) -> StoredTrial:
    """`known` has fields of the `Outcome`. One that is None is left to the steps."""
    if store.note(notes.stop_of_trial(trial.id)):  # Even if it has come to its end meanwhile.
        state = results.EARLY_STOPPED
        known = {"error": results.TRIAL_STOPPED, "pod": known.get("pod"), "log": known.get("log")}
    given = _costs(trial, steps) | {name: value for name, value in known.items() if value is not None}
    with store.editing(trial) as ended:
        ended.state, ended.metrics = state, metrics_of_run(steps)
        ended.outcome = dataclasses.replace(trials.summary_of(steps), **given)
    return ended


def _costs(trial: StoredTrial, steps: Sequence[Step]) -> dict[str, Any]:
    """A step that was reused costs what it did when it was computed."""
    done = [step for step in steps if step.execution_id and step.ended]
    seconds = {step.node: round(step.saved_seconds or step.seconds, 3) for step in done}
    if done and all(step.attempt == 1 for step in done):  # Otherwise the trial was resumed, maybe days later.
        first = min(step.started for step in done)
        looking_up = sum(step.seconds for step in done if step.state == results.REUSED)
        seconds[""] = round(min(max(first - trial.created, 0), _LONGEST_START) + looking_up, 3)
    return {"seconds": seconds, "stored": [step.node for step in done if step.succeeded]}
