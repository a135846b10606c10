"""`promote`: take one trial or run into production."""

import dataclasses
import itertools

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.frontends import in_store_of
from kubeflow_adapter.lineage import trials
from kubeflow_adapter.pipeline import runners
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.production import candidates
from kubeflow_adapter.production.candidates import Candidate
from kubeflow_adapter.production.deployment import Terms
from kubeflow_adapter.production.loading import loaded_for
from kubeflow_adapter.results import RunResult
from kubeflow_adapter.runtime.run import Observer
from kubeflow_adapter.store import notes
from kubeflow_adapter.store.client import Store


def promote_trial(
    given: Setup,
    experiment: str | None,
    trial: str | None,
    namespace: str | None,
    observer: Observer | None,
    terms: Terms,
) -> RunResult:
    """`promote`, in this process."""
    if runners.hand_over():
        return RunResult("", [])
    if not (experiment or trial):
        raise BadInput("Name the experiment whose best trial to promote, or a trial or a run with --trial.")

    def find(store: Store) -> Candidate:
        context = trials.find_experiment(store, experiment, namespace) if experiment else None
        return candidates.choose(store, context, trial, namespace)

    store, chosen = in_store_of(given, find)
    if not terms.anyway:
        candidates.check_confirmed(store, chosen, terms.is_chosen)
    run_id = next_run_id(store, chosen)
    with loaded_for(store, chosen, given, store.executions_in(chosen.context)) as ready:
        candidates.check_succeeded(store, chosen, but_for=[node.id for node in ready.plan.nodes if node.is_later])
        named = None if experiment is None else trials.find_experiment(store, experiment, namespace)
        result = ready.promote(run_id, named or store.experiment_of(chosen.context), terms, observer)
    stale = [f"{chosen.name} was made by earlier code"] if chosen.trial and chosen.trial.earlier_code else []
    return dataclasses.replace(result, warnings=[*result.warnings, *stale])


def next_run_id(store: Store, candidate: Candidate) -> str:
    """A promotion that did not come to its end is resumed. Otherwise each one is a run of its own."""
    first = f"promote-{candidate.context.name}"
    run_ids = itertools.chain([first], (f"{first}-{number}" for number in itertools.count(2)))
    # The first release noted the end of a promotion only on its trial.
    noted = candidate.trial and candidate.trial.promoted_by
    return next(run_id for run_id in run_ids if run_id != noted and not store.note(notes.promotion_ending(run_id)))
