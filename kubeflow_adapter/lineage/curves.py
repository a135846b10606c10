"""Every value that an experiment's trials reported, and not only the one that ranks them."""

from collections.abc import Sequence

from kubeflow_adapter.lineage import trials
from kubeflow_adapter.lineage.steps import latest_attempts, metrics_of_run
from kubeflow_adapter.store import StoredExperiment, StoredTrial
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.trials import metrics_of_trial

COLUMNS = ("trial", "metric", "epoch", "value")
FIRST_EPOCH = 1


def of_trial(store: Store, trial: StoredTrial) -> dict[str, Sequence[float]]:
    """Each metric's values, oldest first. Of a step that was tried several times, only the last attempt counts."""
    has_ended = trial.outcome  # Then its steps are summed up on its context.
    of_steps = {} if has_ended else metrics_of_run(latest_attempts(trials.steps_of(store, trial)))
    series = {**of_steps, **metrics_of_trial(store, trial)}
    return {name: [float(value) for value in values] for name, values in series.items()}


def rows(store: Store, experiment: StoredExperiment) -> list[tuple[str, str, int, float]]:
    """The `COLUMNS` of each value, with the trials in the order that they began."""
    return [
        (trial.given_name, metric, epoch, value)
        for trial in store.trials_of(experiment)
        for metric, values in sorted(of_trial(store, trial).items())
        for epoch, value in enumerate(values, FIRST_EPOCH)
    ]
