"""`export --mlflow`: a sweep as a parent run, with a child run for each trial.

Nothing about an export is kept in our store. Tags on the runs say which sweep and trial they stand for, so
an export can be repeated from any machine, and after it was killed.
"""

from kubeflow_adapter.lineage import trials
from kubeflow_adapter.render.mlflow import connection, contents, limits, registry, writing
from kubeflow_adapter.results import Export
from kubeflow_adapter.store import StoredExperiment
from kubeflow_adapter.store.client import Store


def export(store: Store, experiment: StoredExperiment, uri: str, into: str | None, register: str | None) -> Export:
    address, sweep = connection.Address(uri), trials.read_sweep(store, experiment)
    into = sweep.experiment if into is None else into
    limits.check_experiment_name(into)
    # A model that cannot be registered is refused before anything is written.
    promoted = None if register is None else registry.promoted_model(store, experiment, register)
    if promoted and address.registers_in_unity_catalog:
        promoted = registry.for_unity_catalog(promoted)
    fitter, key = limits.Fitter(), contents.key_of(experiment)
    with connection.opened(address) as client:
        writer = writing.Writer(client, writing.ensure_experiment(client, into), key)
        parent = fitter.fitted(contents.of_sweep(sweep, key))
        parent_id = writer.begin(parent)
        children = contents.of_trials(store, experiment, sweep, parent_id)
        runs = [writer.write(fitter.fitted(child)) for child in children]
        writer.write(parent)  # It ends last, so that a parent that has ended has its children.
        run_ids = {run.trial: run.run_id for run in runs}
        version = registry.register(client, promoted, run_ids[promoted.trial], key) if promoted else None
    warnings = [*fitter.warnings(), *writer.warnings]
    if version and version.run_id != run_ids[version.trial]:
        warnings.append(
            f"version {version.version} of {version.name} links to the earlier run {version.run_id}, which may have "
            "been deleted with its files. To register the model anew, delete that version and export again"
        )
    return Export(
        experiment=sweep.experiment,
        uri=address.shown,
        mlflow_experiment=into,
        mlflow_experiment_id=writer.experiment_id,
        run_id=parent_id,
        runs=runs,
        model_version=version,
        warnings=warnings,
    )
