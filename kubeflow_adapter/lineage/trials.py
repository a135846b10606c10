"""Experiments and trials, read from the store alone."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TypeVar

from kubeflow_adapter import results
from kubeflow_adapter.cache import heartbeat
from kubeflow_adapter.errors import BadInput, NotFound, listing, suggest
from kubeflow_adapter.experiment.objective import Objective
from kubeflow_adapter.lineage.steps import latest_attempts, metrics_of_run, read_steps
from kubeflow_adapter.results import Confirmation, Metrics, Step, Sweep, Trial
from kubeflow_adapter.store import Context, Outcome, StoredExperiment, StoredTrial, names, notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.trials import metrics_of_trial, warnings_of
from kubeflow_adapter.values import duration, natural

Named = TypeVar("Named", StoredExperiment, StoredTrial)

_SILENCE = "it has shown no sign of life for {}. It was killed, or lost its node, or cannot reach the store"
_STALE = "the best trial, {}, was made by earlier code, so today's code may score otherwise with its parameters"
_UNCONFIRMED = "its winner is not confirmed yet. That follows once the search has come to a good end, and has time left"


def experiments_named(store: Store, name: str) -> list[StoredExperiment]:
    """Those of exactly this name, oldest first."""
    return [c for _, c in store.namesakes(StoredExperiment, names.EXPERIMENT, name) if c and c.given_name == name]


def _trials_named(store: Store, name: str) -> list[StoredTrial]:
    return [c for _, c in store.namesakes(StoredTrial, names.TRIAL, name) if c and c.given_name == name]


def find_experiment(store: Store, name: str, namespace: str | None = None) -> StoredExperiment:
    """The newest instance of a name, or with `name@instance`, that one."""
    plain, at, instance = name.partition("@")
    instances = [(context.instance, context) for context in experiments_named(store, plain)]
    found = [c for i, c in instances if at and i == instance] or [c for i, c in instances if i.startswith(instance)]
    if not at:  # A run that only had a trial's variables makes an experiment with no objective. It hides no sweep.
        found.sort(key=lambda context: bool(context.objective))
    if instances and (not found or (instance and len({c.instance for c in found}) > 1)):
        choices = dict.fromkeys(f"{plain}@{known}" for known, _ in instances)
        raise NotFound(f"{name} names no one experiment. Choose from: {listing(choices)}.")
    return _newest(store, names.EXPERIMENT, name, [(c.namespace, c) for c in found], namespace)


def find_trial(store: Store, name: str, namespace: str | None = None) -> StoredTrial:
    found = [
        ((store.experiment_of(trial) or StoredExperiment()).namespace, trial) for trial in _trials_named(store, name)
    ]
    return _newest(store, names.TRIAL, name, found, namespace)


def find_run_or_trial(store: Store, name: str, namespace: str | None = None) -> Context:
    if _trials_named(store, name):
        return find_trial(store, name, namespace)
    if run := store.find_group(names.RUN, name):
        return run
    known = (c.given_name or c.name for k in (names.RUN, names.TRIAL) for c in store.contexts_of_type(StoredTrial, k))
    raise NotFound(f"There is no run or trial {name} in {store.location}. {suggest(name, known)}")


def _newest(store: Store, kind: str, name: str, found: Sequence[tuple[str, Named]], namespace: str | None) -> Named:
    """The newest in the namespace, of contexts that are given with their namespaces, oldest first."""
    noun, namespaces = kind.removeprefix("katib_"), sorted({found_in for found_in, _ in found})
    if namespace is None and len(set(namespaces) - {""}) > 1:
        raise BadInput(f"The {noun} {name} is in {listing(filter(None, namespaces))}. Add --namespace.")
    if wanted := [context for found_in, context in found if namespace in (None, found_in)]:
        return wanted[-1]
    if namespaces:
        where = listing(found_in or "no namespace" for found_in in namespaces)
        raise NotFound(f"There is no {noun} {name} in the namespace {namespace}. It is in: {where}.")
    known = (context.given_name for context in store.contexts_of_type(StoredTrial, kind))
    raise NotFound(f"There is no {noun} {name} in {store.location}. {suggest(name.partition('@')[0], known)}")


def pipeline_of(store: Store, experiment: StoredExperiment) -> str:
    """The name of the pipeline that it sweeps. It is empty until a trial has begun a step."""
    steps = (step for trial in store.trials_of(experiment) for step in store.executions_in(trial))
    return next((step.record.pipeline for step in steps), "")


def steps_of(store: Store, context: Context) -> list[Step]:
    return read_steps(store, store.executions_in(context))


def last_promoted(store: Store, experiment: StoredExperiment) -> StoredTrial | None:
    """The trial that was last promoted, or rolled back to."""
    promoted = (trial for trial in store.trials_of(experiment) if trial.promoted_by)
    return max(promoted, key=lambda trial: trial.promoted_at, default=None)


def read_sweep(store: Store, experiment: StoredExperiment) -> Sweep:
    contexts = store.trials_of(experiment)
    name = experiment.given_name
    objective = next(filter(None, [experiment.objective, *(trial.objective for trial in contexts)]), None)
    trials = [read_trial(store, context, name, objective) for context in contexts]
    best = results.best_of(trials, objective)
    warnings = [_STALE.format(trial.name) for trial in trials if trial.name == best and trial.earlier_code]
    if best is None and any(trial.unmet and trial.state == results.SUCCEEDED for trial in trials):
        warnings.append(f"no trial meets the constraints on {listing(objective.constraints if objective else ())}")
    confirming, today = (
        store.note(notes.confirmation(experiment.id)) or {},
        store.note(notes.todays_values(experiment.id)),
    )
    warnings += [_UNCONFIRMED] * ("due" in confirming)
    as_today = {c.given_name for c in contexts if today and not c.earlier_code and has_values(c.parameters, today)}
    return Sweep(
        experiment=name,
        best=None,
        trials=[],
        objective=objective,
        namespace=experiment.namespace,
        instance=experiment.instance,
        created=experiment.created,
        ended_because=store.note(notes.ending(experiment.id)) or None,
        warnings=[*warnings_of(store, experiment), *warnings],
        awaits_confirmation="due" in confirming,
        today=next((trial.name for trial in results.ranked(trials, objective) if trial.name in as_today), None),
        confirmation=Confirmation.from_json(confirming["result"]) if "result" in confirming else None,
    ).with_trials(trials)


def has_values(parameters: Mapping[str, str], values: Mapping[str, str]) -> bool:
    """Whether each of a trial's `parameters` is as in `values`, however it is written."""
    return bool(parameters) and all(n in values and natural(t) == natural(values[n]) for n, t in parameters.items())


def read_trial(
    store: Store, context: StoredTrial, experiment: str | None = None, objective: Objective | None = None
) -> Trial:
    """The experiment's `objective` may have other constraints than it had when the trial ran."""
    if experiment is None and (parent := store.experiment_of(context)):
        experiment = parent.given_name
    state, outcome = context.state, context.outcome
    metrics: Metrics = metrics_of_trial(store, context)
    if outcome is None:  # It has not ended, or it is a workload of the user's, which never says that it has.
        steps = latest_attempts(steps_of(store, context))
        metrics, outcome = {**metrics_of_run(steps), **metrics}, summary_of(steps)
        state = state or _state_shown_by(steps, bool(metrics))
        last_write = max((step.ended or step.started for step in steps), default=0)
        if state == results.RUNNING and (seconds := heartbeat.silence_of(store, context, last_write)):
            state, outcome = results.SILENT, dataclasses.replace(outcome, error=_SILENCE.format(duration(seconds)))
    objective = objective or context.objective or Objective(metric="")
    texts = context.text_parameters or ()
    series = {name: [float(value) for value in values] for name, values in metrics.items()}
    at_best = objective.at_best(series)
    return Trial(
        name=context.given_name,
        state=state,
        parameters={n: v if n in texts else natural(v) for n, v in context.parameters.items()},
        metrics={name: objective.reduce(name, values) for name, values in series.items()},
        metrics_at_best=at_best,
        earlier_code=bool(context.earlier_code),
        unmet=list(objective.violations(at_best)) if state == results.SUCCEEDED else [],
        gone=context.is_gone,
        experiment=experiment,
        started=context.created,
        promoted=bool(context.promoted_by),
        **{f.name: getattr(outcome, f.name) for f in dataclasses.fields(Trial) if hasattr(outcome, f.name)},
    )


def summary_of(steps: Sequence[Step]) -> Outcome:
    failure = next((step for step in steps if step.state == results.FAILED), None)
    made = [artifact for step in steps for artifact in step.made() if artifact.type == names.MODEL]
    last = failure or next((step for step in reversed(steps) if step.execution_id), None)
    return Outcome(
        model=made[-1].path if made else None,
        error=failure.error if failure else None,
        failed_step=failure.node if failure else None,
        pod=last.pod if last else None,
        log=last.log if last else None,
        computed=sum(step.state == results.EXECUTED for step in steps),
        reused=sum(step.state == results.REUSED for step in steps),
        saved_seconds=sum(step.saved_seconds for step in steps),
        ended=max(step.ended or 0 for step in steps) if last and last.ended else None,
    )


def _state_shown_by(steps: Sequence[Step], has_metrics: bool) -> str:
    if any(step.ended is None for step in steps) or not (steps or has_metrics):
        return results.RUNNING
    return results.SUCCEEDED if all(step.succeeded for step in steps) else results.FAILED
