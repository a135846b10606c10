"""`--best-of`: take a sweep's winning parameters for a run."""

import dataclasses

from kubeflow_adapter import results
from kubeflow_adapter.cluster.stores import find_store
from kubeflow_adapter.errors import AdapterError, BadInput, listing
from kubeflow_adapter.frontends import in_store_of
from kubeflow_adapter.lineage import trials
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.results import commands
from kubeflow_adapter.results.confirmations import BETTER
from kubeflow_adapter.runtime.provenance import RecordedSetup, with_secrets
from kubeflow_adapter.store import StoredExperiment, StoredTrial, notes
from kubeflow_adapter.store.client import Store


def with_best_of(given: Setup, store: Store, experiment: StoredExperiment, anyway: bool) -> tuple[Setup, list[str]]:
    """The setup with the parameters of the promoted trial, or else of the best, under its own. Also gives warnings."""
    trial, warnings = trials.last_promoted(store, experiment) or best_trial(store, experiment), []
    if not trial.promoted_by and (doubt := why_unconfirmed(store, experiment, trial, is_chosen=False)):
        if not anyway:
            raise BadInput(doubt, fix=f"To run with the values of {trial.given_name} all the same, add --anyway.")
        warnings.append(doubt)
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
    return setup, warnings + [f"{name} was swept with {listing(lacking)}, which is not given now"] * bool(lacking)


def best_trial(store: Store, experiment: StoredExperiment) -> StoredTrial:
    """The confirmed winner, if there is one."""
    sweep = trials.read_sweep(store, experiment)
    if sweep.winner is None:
        lack = "meets the constraints" if any(trial.unmet for trial in sweep.trials) else "has a result"
        see = commands.asking("trials", sweep.experiment, namespace=commands.NAMESPACE.get())
        raise AdapterError(f"No trial of {sweep.experiment} {lack}. See: {see}")
    return next(trial for trial in store.trials_of(experiment) if trial.given_name == sweep.winner.name)


def why_unconfirmed(store: Store, experiment: StoredExperiment, trial: StoredTrial, is_chosen: bool) -> str:
    """It is empty unless the Experiment asks for `confirm`, and that speaks against serving the trial."""
    confirming, name = store.note(notes.confirmation(experiment.id)) or {}, experiment.given_name
    if "due" in confirming and not is_chosen:
        return f"The winner of {name} is not confirmed yet. Its sweep is still running, has failed, or ran out of time"
    if "result" not in confirming or confirming["result"]["verdict"] == BETTER:
        return ""
    is_today = trials.has_values(trial.parameters, store.note(notes.todays_values(experiment.id)) or {})
    if is_today:
        return "" if is_chosen else f"No trial of {name} was shown to beat today's values, which {trial.given_name} has"
    return f"{name}: {confirming['result']['explanation'].rstrip('.')}"


def check_clear_winner(store: Store, experiment: StoredExperiment) -> None:
    """Before the best trial is served without being named."""
    sweep, choose = trials.read_sweep(store, experiment), "Choose with --trial NAME."
    for trial in store.trials_of(experiment, with_repeats=True):
        if trial.refusal and not trial.earlier_code:
            raise BadInput(f"{sweep.experiment} was refused: {trial.refusal} Then sweep again.")
    if sweep.confirmation and sweep.confirmation.winner:
        return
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


def tuned(setup: Setup, experiment: str | None, namespace: str | None, anyway: bool = True) -> tuple[Setup, list[str]]:
    """The setup with the winning parameters of an experiment, if one is named, and warnings about them.

    Without `anyway`, values that were not shown to be better are refused.
    """
    if experiment is None:
        return setup, []
    asked = dataclasses.replace(setup, store=find_store(setup.store, namespace, only_asks=True).store)
    store, found = in_store_of(asked, lambda store: trials.find_experiment(store, experiment, namespace))
    return with_best_of(setup, store, found, anyway)
