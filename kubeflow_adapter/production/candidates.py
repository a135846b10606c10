"""The trial or the run whose model is to be served."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from kubeflow_adapter import results
from kubeflow_adapter.errors import BadInput, NotFound, suggest
from kubeflow_adapter.lineage import trials
from kubeflow_adapter.lineage.steps import latest_attempts
from kubeflow_adapter.production.best_of import best_trial, check_clear_winner, setup_of_trial, why_unconfirmed
from kubeflow_adapter.runtime.provenance import RecordedSetup
from kubeflow_adapter.store import Context, StoredExperiment, StoredTrial, names
from kubeflow_adapter.store.client import Store


@dataclass(frozen=True)
class Candidate:
    """A trial or a run that may be promoted."""

    name: str
    context: Context  # That of the trial, or of the run.
    recorded: RecordedSetup | None
    values: Mapping[str, str] = field(default_factory=dict)  # A trial's searched values.

    @property
    def trial(self) -> StoredTrial | None:
        return self.context if isinstance(self.context, StoredTrial) else None


def choose(
    store: Store, experiment: StoredExperiment | None, name: str | None, namespace: str | None = None
) -> Candidate:
    """The trial or the run of this name, or else the experiment's winner."""
    if name is None:
        assert experiment is not None
        best = best_trial(store, experiment)
        check_clear_winner(store, experiment)
        return of_trial(store, best)
    if experiment is None:
        context = trials.find_run_or_trial(store, name, namespace)
        return of_trial(store, context) if isinstance(context, StoredTrial) else of_run(store, context, name)
    own = {trial.given_name: trial for trial in store.trials_of(experiment, with_repeats=True)}
    if name in own:
        return of_trial(store, own[name])
    if run := store.find_group(names.RUN, name):
        return of_run(store, run, name)
    raise NotFound(f"{experiment.given_name} has no trial {name}, nor is that a run. {suggest(name, own)}")


def of_run(store: Store, run: Context, run_id: str) -> Candidate:
    records = [store.record_of(execution) for execution in store.executions_in(run)[-1:]]
    if records and records[0].trial_id:
        return of_trial(store, store.trial(records[0].trial_id))
    return Candidate(run_id, run, RecordedSetup.of_run(store, records[0].pipeline, run_id) if records else None)


def check_succeeded(store: Store, candidate: Candidate, but_for: Collection[str]) -> None:
    """A run may have failed in the steps that a promotion runs anyway, which `but_for` has."""
    if stored := candidate.trial:
        trial = trials.read_trial(store, stored, objective=(store.experiment_of(stored) or stored).objective)
        state = f"outside the constraint on {trial.unmet[0]}" if trial.unmet else trial.state
    else:
        steps = latest_attempts(trials.steps_of(store, candidate.context))
        failed = (step.node for step in steps if not step.succeeded)
        is_sound = all(node in but_for or node.rstrip(".0123456789") in but_for for node in failed)
        state = results.SUCCEEDED if is_sound else results.FAILED
    if state != results.SUCCEEDED:
        raise BadInput(f"{candidate.name} is {state}, so it cannot be promoted. Choose one that succeeded.")


def check_confirmed(store: Store, candidate: Candidate, is_chosen: bool) -> None:
    experiment = store.experiment_of(candidate.trial) if candidate.trial else None
    if experiment and candidate.trial and (doubt := why_unconfirmed(store, experiment, candidate.trial, is_chosen)):
        raise BadInput(doubt, fix=f"To serve {candidate.name} all the same, add --anyway.")


def of_trial(store: Store, trial: StoredTrial) -> Candidate:
    if trial.repeat:
        fix = f"Promote {trial.repeat.of}." if trial.repeat.of else "To serve those, use `run`."
        values = trial.repeat.of or "today's values"
        raise BadInput(f"{trial.given_name} only repeats {values} on another seed", fix=fix)
    experiment = store.experiment_of(trial)
    recorded = setup_of_trial(store, experiment, trial) if experiment else None
    return Candidate(trial.given_name, trial, recorded, trial.parameters)
