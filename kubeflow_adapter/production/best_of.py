"""`--best-of`: take a sweep's winning parameters for a run."""

import dataclasses

from kubeflow_adapter import results
from kubeflow_adapter.errors import AdapterError, BadInput, listing
from kubeflow_adapter.frontends import in_store_of
from kubeflow_adapter.lineage import trials
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.runtime.provenance import RecordedSetup, with_secrets
from kubeflow_adapter.store import StoredExperiment, StoredTrial
from kubeflow_adapter.store.client import Store


def with_best_of(given: Setup, store: Store, experiment: StoredExperiment) -> tuple[Setup, list[str]]:
    """The setup with the parameters of the promoted trial, or else of the best, under its own. Also gives warnings."""
    trial = trials.last_promoted(store, experiment) or best_trial(store, experiment)
    recorded, name = setup_of_trial(store, experiment, trial), experiment.given_name
    then = recorded.setup if recorded else Setup(None)
    setup = dataclasses.replace(given, bind={**then.bind, **given.bind})
    # What is given now wins, under whichever name it sets the same thing.
    taken = {*given.arguments, *(target for known in given.parameters for target in setup.targets_of(known))}
    searched = trial.parameters
    values = {**with_secrets(then.parameters, given), **searched}
    values = {known: value for known, value in values.items() if taken.isdisjoint(setup.targets_of(known))}
    aliases = {known: paths for known, paths in then.bind.items() if known in {**values, **given.parameters}}
    source = {"experiment": name, "trial": trial.given_name}
    setup = dataclasses.replace(
        given, parameters={**values, **given.parameters}, bind={**aliases, **given.bind}, tuned_by=source
    )
    lacking = [f"--arg {known}" for known in then.arguments if known not in {**given.arguments, **setup.parameters}]
    RecordedSetup(Setup(None), recorded.env_digests if recorded else {}).check_secrets(setup)
    setup = dataclasses.replace(setup, reach=then.reach).scored_by(experiment.objective, searched)
    return setup, [f"{name} was swept with {listing(lacking)}, which is not given now"] if lacking else []


def best_trial(store: Store, experiment: StoredExperiment) -> StoredTrial:
    sweep = trials.read_sweep(store, experiment)
    if sweep.best is None:
        lack = "meets the constraints" if any(trial.unmet for trial in sweep.trials) else "has a result"
        raise AdapterError(f"No trial of {sweep.experiment} {lack}. See: kubeflow-adapter trials {sweep.experiment}")
    return next(trial for trial in store.trials_of(experiment) if trial.given_name == sweep.best)


def check_clear_winner(store: Store, experiment: StoredExperiment) -> None:
    """Before the best trial is served without being named."""
    sweep, choose = trials.read_sweep(store, experiment), "Choose with --trial NAME."
    for trial in store.trials_of(experiment):
        if trial.refusal and not trial.earlier_code:
            raise BadInput(f"{sweep.experiment} was refused: {trial.refusal} Then sweep again.")
    all_alike = [dataclasses.replace(trial, earlier_code=False) for trial in sweep.ranked()]
    top = results.best_of(all_alike, sweep.objective)
    if any(trial.name == top and trial.earlier_code for trial in sweep.trials):
        since = f"The best since is {sweep.best}" if sweep.best != top else "No trial since has a result"
        raise BadInput(f"The best score is that of {top}, which was made by earlier code. {since}", fix=choose)


def setup_of_trial(store: Store, experiment: StoredExperiment, trial: StoredTrial) -> RecordedSetup | None:
    """Once a sweep has been continued, its trials may not all have run with the same options."""
    for execution in store.executions_in(trial)[-1:] if experiment.round_number else ():
        record = execution.record
        if own := RecordedSetup.of_run(store, record.pipeline, record.run_id, with_values=False):
            return own
    return RecordedSetup.of(store, experiment)


def tuned(setup: Setup, experiment: str | None, namespace: str | None) -> tuple[Setup, list[str]]:
    """The setup with the winning parameters of an experiment, if one is named, and warnings about them."""
    if experiment is None:
        return setup, []
    return with_best_of(setup, *in_store_of(setup, lambda store: trials.find_experiment(store, experiment, namespace)))
