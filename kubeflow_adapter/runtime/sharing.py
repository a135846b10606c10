"""What a run shares with others through the store. It is settled and checked as the run begins."""

import contextlib
from collections.abc import Sequence

from kubeflow_adapter import results
from kubeflow_adapter.cache import key
from kubeflow_adapter.errors import AdapterError, StoreUnavailable, listing
from kubeflow_adapter.lineage import trials
from kubeflow_adapter.pipeline import Node
from kubeflow_adapter.results import Change
from kubeflow_adapter.runtime import inputs
from kubeflow_adapter.runtime.inputs import data_of, frozen_data_of
from kubeflow_adapter.runtime.run import Run
from kubeflow_adapter.store import Parts, StoredExperiment, instances, notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.facts import Facts


def freeze_inputs(run: Run, nodes: Sequence[Node]) -> None:
    """An experiment's first trial records the history and the data that all of its trials will see."""

    def freeze_all() -> bool:
        for node in nodes:
            inputs.freeze_history(run, node)
            with contextlib.suppress(Exception):  # If the data is at fault, its step will say so.
                frozen_data_of(run, node, run.facts)
        return True

    if run.rules.freezes_inputs:
        run.facts.frozen(notes.everything(), freeze_all)
    check_loaded_files(run)


def check_loaded_files(run: Run) -> None:
    if run.rules.freezes_inputs:
        refuse_changes(run.facts.changes_to(_loaded_files(run)))


def refuse_changes(changes: Sequence[Change]) -> None:
    """A trial that saw other files than the earlier trials did could not be compared with them."""
    if changes:
        cause = key.summary(changes)
        raise AdapterError(f"Since the experiment began, {cause}. Put it back, or see --continue and --restart.")


def check_namespace(run: Run) -> None:
    """Record that the run's namespace uses the pipeline's name, and warn if another does too."""
    namespace, series = run.identity.namespace, notes.namespaces(run.plan.name)
    if namespace is None:
        return
    known = run.store.appended_notes(series)
    if namespace not in known:
        for new in {namespace, *_namespaces_of_last_steps(run)}.difference(known):
            run.store.append_note(series, new)
    for warning in namespace_warnings(run.store, run.plan.name, namespace):
        run.warn(warning)


def namespace_warnings(store: Store, pipeline: str, namespace: str) -> list[str]:
    """ML Metadata has no tenants. TFX's Resolvers find history by the pipeline's name alone."""
    others = sorted(set(store.appended_notes(notes.namespaces(pipeline))) - {namespace})
    if not others:
        return []
    return [
        f"the pipeline {pipeline} has also run in the namespace {listing(others)} on this store, so they share "
        "a baseline. If those are not your runs, rename your pipeline or use another store"
    ]


def check_data(run: Run, nodes: Sequence[Node]) -> None:
    """Keep a trial from quietly using the data of an earlier Experiment that came from the same manifest.

    This is for trials that have no other way to tell. Call it before the trial is stored.
    """
    store, identity, assignment = run.store, run.identity, run.assignment
    if not (run.rules.freezes_inputs and instances.is_in_doubt(identity, assignment)):
        return
    own = instances.known_instance_of(store, identity, assignment)
    number, latest = instances.latest(store, identity, assignment)
    (experiment,) = store.contexts_for(
        StoredExperiment, [instances.experiment_subject(identity, latest if own is None else own)]
    )
    changes = _data_changes(run, experiment, nodes) if experiment else []
    if not (experiment and changes):
        return
    cause = f"since {identity.experiment_name} began, {key.summary(changes)}"
    if own is not None or any(trial.state == results.RUNNING for trial in trials.read_sweep(store, experiment).trials):
        run.warn(f"{cause}. Its trials keep the old data. To use the new, give the Experiment a new name")
    else:
        instance = instances.begin_after(store, identity, assignment, number)
        run.warn(f"{cause}. So its later trials use the new data, and are kept apart as the instance {instance}")


def _data_changes(run: Run, experiment: StoredExperiment, nodes: Sequence[Node]) -> list[Change]:
    before: dict[str, str] = {}
    now: dict[str, str] = {}
    for node in nodes:
        try:
            frozen = frozen_data_of(run, node, Facts(run.store, experiment.id))
            now |= data_of(run, node, {}, Facts(run.store)).digests
        except StoreUnavailable:
            raise
        except Exception:  # If the data is at fault, its step will say so.
            continue
        before |= frozen.digests
    loaded = Facts(run.store, experiment.id).changes_to(_loaded_files(run))
    return key.changes({"data": before}, {"data": now}) + loaded


def _loaded_files(run: Run) -> Parts:
    return run.loading.contents(run.store) if run.loading else {}


def _namespaces_of_last_steps(run: Run) -> set[str]:
    """Runs of an earlier release did not record their namespace for the pipeline, but their steps have it."""
    last = run.store.notes(notes.last_computed(run.plan.name, node.id) for node in run.plan.nodes)
    executions = run.store.executions(filter(None, last)).values()
    return {execution.namespace for execution in executions} - {""}
