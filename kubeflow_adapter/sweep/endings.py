"""Store how a trial ended. Its steps are summed up on its context, so that listing trials reads no execution."""

from collections.abc import Sequence

from kubeflow_adapter import results
from kubeflow_adapter.errors import BadInput, listing
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.lineage import trials
from kubeflow_adapter.lineage.steps import latest_attempts, metrics_of_run
from kubeflow_adapter.objective import Assignment
from kubeflow_adapter.results import RunResult, Step, Trial
from kubeflow_adapter.runtime.attempt import close_own_attempts
from kubeflow_adapter.runtime.run import Run
from kubeflow_adapter.runtime.scoring import check_one_giver
from kubeflow_adapter.runtime.stops import Terminated
from kubeflow_adapter.storage import is_out_of_order
from kubeflow_adapter.store import names
from kubeflow_adapter.store.attempts import mark_dead
from kubeflow_adapter.store.client import Store, json_of, text_of
from kubeflow_adapter.store.queries import Context
from kubeflow_adapter.store.trials import ensure_groups, update_context
from kubeflow_adapter.values import to_json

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
    metrics, objective, trial = metrics_of_run(result.steps), run.assignment.objective, run.groups[-1]
    if run.stopped:
        ended = end_trial(run.store, trial, results.EARLY_STOPPED, result.steps)
    elif result.failure:
        refused = next((step for step in result.steps if step.refused), None)
        cut_off = not refused and is_out_of_order(run.plan.root, result.failure.error or "")
        why = {names.CUT_OFF: cut_off or None, names.REFUSED: refused and refused.error}
        ended = end_trial(run.store, trial, results.FAILED, result.steps, **why)
    elif ambiguity := _ambiguity(run, result.steps):
        ended = end_trial(run.store, trial, results.FAILED, result.steps, error=ambiguity, **{names.REFUSED: ambiguity})
    elif objective and objective.metric not in metrics:
        error = f"it did not report {objective.metric}. It reported: {listing(sorted(metrics), 50)}."
        ended = end_trial(run.store, trial, results.FAILED, result.steps, error=error, **{names.LACKED_OBJECTIVE: True})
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


def lacked_objective(trial: Context) -> bool:
    """Whether all of a trial's steps succeeded, and none of them reported the objective."""
    return json_of(trial, names.OUTCOME, {}).get(names.LACKED_OBJECTIVE, False)


def was_cut_off(trial: Context) -> bool:
    """Whether the store, the disk or the sweep's time ran out under a trial. That says nothing about its parameters."""
    return json_of(trial, names.OUTCOME, {}).get(names.CUT_OFF, False)


def is_unfinished(trial: Context) -> bool:
    """Whether a sweep that resumes should start it again. Its pod is told to end when the sweep's Job is deleted."""
    was_told_to_end = json_of(trial, names.OUTCOME, {}).get(names.TOLD_TO_END, False)
    return (
        text_of(trial, names.STATE) in ("", results.RUNNING)
        or was_cut_off(trial)
        or was_told_to_end
        or bool(trials.refusal_of(trial))
    )


def record_crash(
    store: Store, trial: Context, cause: str, log: str | None, is_cut_off: bool = False, state: str = results.FAILED
) -> None:
    """For the sweep loop, when a trial's process is gone and has not stored an ending."""
    for execution in store.executions_in(trial):
        mark_dead(store, execution, cause)
    steps = latest_attempts(trials.steps_of(store, trial))
    end_trial(store, trial, state, steps, error=cause, log=log, **{names.CUT_OFF: is_cut_off or None})


def record_failure(store: Store, cause: str, was_told_to_end: bool = False) -> None:
    """Store that this pod's trial was cut short, unless it had ended. A new pod may still resume it."""
    trial = own_trial(store)
    if not text_of(trial, names.OUTCOME):
        _cut_short(store, trial, results.FAILED, cause, **{names.TOLD_TO_END: was_told_to_end or None})


def record_early_stop(store: Store) -> None:
    """Katib's decision counts, even if it came only after the trial's last step."""
    _cut_short(store, own_trial(store), results.EARLY_STOPPED, "Katib stopped it early")


def own_trial(store: Store) -> Context:
    """The context of the trial that this process's environment names."""
    return ensure_groups(store, Identity.from_environment(), Assignment.from_environment())[-1]


def _cut_short(store: Store, trial: Context, state: str, cause: str, **known: object) -> None:
    close_own_attempts(store, trial, cause)
    steps = latest_attempts(trials.steps_of(store, trial))
    end_trial(store, trial, state, steps, error=cause, pod=Identity.from_environment().pod_name, **known)


def end_trial(store: Store, trial: Context, state: str, steps: Sequence[Step], **known: object) -> Context:
    outcome = (
        trials.summary_of(steps)
        | _costs(trial, steps)
        | {name: value for name, value in known.items() if value is not None}
    )
    texts = {names.STATE: state, names.TRIAL_METRICS: to_json(metrics_of_run(steps)), names.OUTCOME: to_json(outcome)}
    return update_context(store, trial.id, texts)


def _costs(trial: Context, steps: Sequence[Step]) -> dict[str, object]:
    """A step that was reused costs what it did when it was computed."""
    done = [step for step in steps if step.execution_id and step.ended]
    seconds = {step.node: round(step.saved_seconds or step.seconds, 3) for step in done}
    if done and all(step.attempt == 1 for step in done):  # Otherwise the trial was resumed, maybe days later.
        first = min(step.started for step in done)
        seconds[""] = round(min(max(first - trial.create_time_since_epoch / 1000, 0), _LONGEST_START), 3)
    return {names.SECONDS: seconds, names.STORED: [step.node for step in done if step.succeeded]}
