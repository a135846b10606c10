"""Store experiments and trials, with the metrics and the warnings that belong to no step."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from kubeflow_adapter.experiment.objective import Assignment
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.store import Context, StoredExperiment, StoredTrial, names, notes
from kubeflow_adapter.store.backend import external_id
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.instances import experiment_subject, instance_of


@dataclass(frozen=True)
class Groups:
    """The experiment and the trial of an identity, as far as it has them."""

    experiment: StoredExperiment | None = None
    trial: StoredTrial | None = None

    @property
    def contexts(self) -> list[Context]:
        return [context for context in (self.experiment, self.trial) if context]


def ensure_experiment(store: Store, identity: Identity, assignment: Assignment) -> StoredExperiment:
    subject, new = experiment_subject(identity, assignment.instance), StoredExperiment()
    if stored := store.contexts_for(StoredExperiment, [subject])[0]:
        return stored
    new.given_name, new.namespace = identity.experiment_name or "", identity.namespace or ""
    new.instance, new.digest, new.objective = assignment.instance, assignment.digest, assignment.objective
    return store.ensure_context(names.EXPERIMENT, new.given_name, subject, new)


def ensure_groups(store: Store, identity: Identity, assignment: Assignment) -> Groups:
    assignment = replace(assignment, instance=instance_of(store, identity, assignment))
    experiment = ensure_experiment(store, identity, assignment) if identity.experiment_name else None
    if not identity.trial_name:
        return Groups(experiment)
    subject = [*experiment_subject(identity, assignment.instance), identity.trial_name]
    if (trial := store.contexts_for(StoredTrial, [subject])[0]) is None:
        new = StoredTrial()
        new.given_name, new.experiment = identity.trial_name, external_id(subject[:-1]) if experiment else ""
        new.parameters, new.objective = dict(assignment.parameters), assignment.objective
        if assignment.repeat:
            new.repeat = assignment.repeat
        trial = store.ensure_context(names.TRIAL, identity.trial_name, subject, new)
    if experiment and store.experiment_of(trial) is None:
        store.add_trial(experiment, trial)
    return Groups(experiment, trial)


def ensure_trial(store: Store, identity: Identity, assignment: Assignment) -> StoredTrial:
    trial = ensure_groups(store, identity, assignment).trial
    assert trial is not None
    return trial


def append_metrics(store: Store, identity: Identity, assignment: Assignment, series: Mapping[str, list[str]]) -> None:
    """Store metrics that belong to no step. Several workers of one trial may do so at once."""
    store.append_note(notes.loose_metrics(ensure_trial(store, identity, assignment).id), series)


def metrics_of_trial(store: Store, trial: StoredTrial) -> dict[str, list[str]]:
    """The metrics of a trial that has ended. Until it ends, only those that it reported outside any step."""
    metrics = dict(trial.metrics)
    if trial.outcome is None:
        for series in store.appended_notes(notes.loose_metrics(trial.id)):
            for name, values in series.items():
                metrics.setdefault(name, []).extend(values)
    return metrics


def add_warning(store: Store, experiment: Context, warning: str) -> None:
    """Keep a trial's warning with its experiment, since few people read the log of every pod."""
    if warning not in warnings_of(store, experiment):
        store.append_note(notes.warnings(experiment.id), warning)


def warnings_of(store: Store, experiment: Context) -> list[str]:
    return list(dict.fromkeys(store.appended_notes(notes.warnings(experiment.id))))
