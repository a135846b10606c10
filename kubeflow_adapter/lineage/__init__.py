"""Questions about past runs. All are answered from the store alone, without TensorFlow."""

import os
from typing import Any

from kubeflow_adapter.lineage import backward, trials
from kubeflow_adapter.lineage.answers import Sweep, Trace, Why
from kubeflow_adapter.store import names
from kubeflow_adapter.store.client import Store


class Lineage:
    """Ask a store what made a model.

        trace = Lineage("metadata.sqlite").trace("serving/1767000000")
        print(trace.trial.parameters, trace.sources)

    A name that the store lacks raises `NotFound`, which offers the near names.

    Args:
        store: A URL, a SQLite path, an MLMD configuration or a `KubeflowMetadataAdapter`.
    """

    def __init__(self, store: Any = None) -> None:
        self._store = Store.open(store, create=False)

    def experiments(self) -> list[Sweep]:
        """Every instance of every experiment, oldest first."""
        return [trials.read_sweep(self._store, found) for found in trials.all_of(self._store, names.EXPERIMENT)]

    def trials(self, experiment: str, namespace: str | None = None) -> Sweep:
        """The newest experiment of a name. `name@instance` picks an earlier one."""
        return trials.read_sweep(self._store, trials.find_experiment(self._store, experiment, namespace))

    def trace(self, artifact: int | str | os.PathLike[str], *, reusers: bool = False) -> Trace:
        """Follow an id, or a path in or under an artifact or a pushed model, back to the data.

        With `reusers`, each step lists all who reused it, which takes longer the more there are.
        """
        return backward.trace(self._store, backward.find_artifact(self._store, artifact), reusers)

    def why(self, run_or_trial: str, node: str) -> Why:
        """What had changed since the node was last computed, or whose result it reused."""
        return backward.why(self._store, run_or_trial, node)
