"""The trial or the run whose model is to be served."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from kubeflow_adapter import results
from kubeflow_adapter.errors import BadInput, NotFound, suggest
from kubeflow_adapter.lineage import trials
from kubeflow_adapter.lineage.steps import latest_attempts, record_of
from kubeflow_adapter.runtime.best_of import best_trial, check_clear_winner, setup_of_trial
from kubeflow_adapter.runtime.recorded import RecordedSetup
from kubeflow_adapter.store import names
from kubeflow_adapter.store.client import Store, json_of, text_of
from kubeflow_adapter.store.queries import Context


@dataclass(frozen=True)
class Candidate:
    """
    Attributes:
        context: That of the trial, or of the run.
        values: A trial's searched values.
    """

    name: str
    context: Context
    recorded: RecordedSetup | None
    values: Mapping[str, str] = field(default_factory=dict)
    is_trial: bool = False

    @property
    def trial_id(self) -> int | None:
        return self.context.id if self.is_trial else None


def choose(store: Store, experiment: Context | None, name: str | None, namespace: str | None = None) -> Candidate:
    """The trial or the run of this name, or else the experiment's best trial."""
    if name is None:
        assert experiment is not None
        best = best_trial(store, experiment)
        check_clear_winner(store, experiment)
        return of_trial(store, best)
    if experiment is None:
        context = trials.find_run_or_trial(store, name, namespace)
        return of_trial(store, context) if text_of(context, names.NAME) else of_run(store, context, name)
    own = {text_of(trial, names.NAME): trial for trial in store.children_of(experiment)}
    if name in own:
        return of_trial(store, own[name])
    if run := store.find_group(names.RUN, name):
        return of_run(store, run, name)
    raise NotFound(f"{text_of(experiment, names.NAME)} has no trial {name}, nor is that a run. {suggest(name, own)}")


def of_run(store: Store, run: Context, run_id: str) -> Candidate:
    records = [record_of(store, execution) for execution in store.executions_in(run)[-1:]]
    if records and records[0].trial_id:
        return of_trial(store, store.context(records[0].trial_id))
    return Candidate(run_id, run, RecordedSetup.of_run(store, records[0].pipeline, run_id) if records else None)


def check_succeeded(store: Store, candidate: Candidate, but_for: Collection[str]) -> None:
    """A run may have failed in the steps that a promotion runs anyway, which `but_for` has."""
    if candidate.is_trial:
        experiment = store.parent_of(candidate.context)
        trial = trials.read_trial(
            store, candidate.context, objective=trials.objective_of(experiment or candidate.context)
        )
        state = f"outside the constraint on {trial.unmet[0]}" if trial.unmet else trial.state
    else:
        steps = latest_attempts(trials.steps_of(store, candidate.context))
        state = (
            results.SUCCEEDED
            if all(
                step.succeeded or step.node.rstrip(".0123456789") in but_for or step.node in but_for for step in steps
            )
            else results.FAILED
        )
    if state != results.SUCCEEDED:
        raise BadInput(f"{candidate.name} is {state}, so it cannot be promoted. Choose one that succeeded.")


def of_trial(store: Store, trial: Context) -> Candidate:
    experiment = store.parent_of(trial)
    recorded = setup_of_trial(store, experiment, trial) if experiment else None
    return Candidate(text_of(trial, names.NAME), trial, recorded, json_of(trial, names.PARAMETERS, {}), is_trial=True)
