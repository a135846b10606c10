"""`promote`: take one trial or run into production."""

import contextlib
import dataclasses
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kubeflow_adapter.errors import BadInput, StoreUnavailable
from kubeflow_adapter.frontends import in_store_of
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.lineage import trials
from kubeflow_adapter.pipeline import runners
from kubeflow_adapter.pipeline.reference import reference_to
from kubeflow_adapter.pipeline.setup import PipelineLike, Setup
from kubeflow_adapter.production import candidates
from kubeflow_adapter.production.candidates import Candidate
from kubeflow_adapter.production.deployment import Terms
from kubeflow_adapter.production.loading import loaded_for
from kubeflow_adapter.results import RunResult
from kubeflow_adapter.runtime.run import Observer
from kubeflow_adapter.store import notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.location import StoreLike


def promote(
    pipeline: PipelineLike,
    experiment: str | None = None,
    *,
    trial: str | None = None,
    namespace: str | None = None,
    observer: Observer | None = None,
    anyway: bool = False,
    arguments: Mapping[str, Any] | None = None,
    parameters: Mapping[str, Any] | None = None,
    bind: Mapping[str, str | Sequence[str]] | None = None,
    store: StoreLike = None,
    root: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    until: str | None = None,
    cache: bool = True,
    enable_cache: bool = False,
    deploy_steps: Sequence[str] = (),
    reuse: Sequence[str] = (),
    allow: Sequence[str] = (),
    on_host: bool = False,
    mounts: Mapping[str, str | os.PathLike[str]] | None = None,
) -> RunResult:
    """Serve the model of the confirmed or the best trial, or of a named trial or run, and make it the baseline.

    Its outputs are taken by id, so the model that is pushed is the one that was measured, whatever has been edited
    since. If it is served already, nothing happens.

    `arguments`, `parameters`, `bind`, `root`, `on_host` and `mounts` are as in `Setup`, and default to the sweep's.
    So are `store`, `env`, `until`, `cache`, `enable_cache`, `deploy_steps`, `reuse` and `allow`. Give the store and any
    secrets again.

    Args:
        pipeline: The pipeline that was swept: `file.py:name`, `module:name`, a `Pipeline` or its factory.
        experiment: The experiment's name, or `name@instance` for an earlier one. With `trial`, it may be left out.
        trial: The trial or the run to promote, in place of the best.
        namespace: It is needed only if several namespaces have an experiment of that name.
        observer: Hears of each step.
        anyway: Serve a model that was rolled back, scores worse than the served one, or was not confirmed.

    Raises:
        BadInput: Nothing was run.
        RunFailed: A step failed, or the model was not blessed.
    """
    given = (arguments or {}, parameters or {}, bind or {}, store, root, env or {}, until, cache, enable_cache)
    setup = Setup(
        pipeline, *given, deploy_steps=deploy_steps, reuse=reuse, allow=allow, on_host=on_host, mounts=mounts or {}
    )
    setup = setup.importable() if reference_to(pipeline) else setup
    return promote_trial(setup, experiment, trial, namespace, observer, Terms(trial is not None, anyway))


def promote_trial(
    given: Setup,
    experiment: str | None,
    trial: str | None,
    namespace: str | None,
    observer: Observer | None,
    terms: Terms,
) -> RunResult:
    """`promote`, for a caller that has a `Setup`."""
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
    with _noting_refusal(store, run_id), loaded_for(store, chosen, given, store.executions_in(chosen.context)) as ready:
        candidates.check_succeeded(store, chosen, but_for=[node.id for node in ready.plan.nodes if node.is_later])
        named = None if experiment is None else trials.find_experiment(store, experiment, namespace)
        result = ready.promote(run_id, named or store.experiment_of(chosen.context), terms, observer)
    stale = [f"{chosen.name} was made by earlier code"] if chosen.trial and chosen.trial.earlier_code else []
    return dataclasses.replace(result, warnings=[*result.warnings, *stale])


@contextlib.contextmanager
def _noting_refusal(store: Store, run_id: str) -> Iterator[None]:
    """For whoever waits for this pod."""
    try:
        yield
    except BadInput as error:
        if Identity.from_environment().pod_name and not isinstance(error, StoreUnavailable):
            store.revise_note(notes.promotion_refusal(run_id), str(error))
        raise


def next_run_id(store: Store, candidate: Candidate) -> str:
    """A promotion that did not come to its end is resumed. Otherwise each one is a run of its own."""
    first = f"promote-{candidate.context.name}"
    run_ids = itertools.chain([first], (f"{first}-{number}" for number in itertools.count(2)))
    # The first release noted the end of a promotion only on its trial.
    noted = candidate.trial and candidate.trial.promoted_by
    return next(run_id for run_id in run_ids if run_id != noted and not store.note(notes.promotion_ending(run_id)))
