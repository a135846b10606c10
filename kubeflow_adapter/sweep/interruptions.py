"""What ends a sweep or its trials from outside the loop: `stop`, and the failure of a step that all trials share."""

import contextlib
import time
from collections.abc import Collection

from kubeflow_adapter.cache.index import Index
from kubeflow_adapter.errors import StoreUnavailable
from kubeflow_adapter.store import notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.shared_steps import SharedFailure, SharedSteps

PAUSE = 0.25  # Seconds between two looks at the store.


class Interruptions:
    """For a loop that holds its experiment's lock. Each look is one query, however many trials there have been."""

    def __init__(self, store: Store, experiment_id: int) -> None:
        turn = Index(store, notes.sweep_lock(experiment_id)).head().generation
        self._store, self._next_look = store, 0.0
        self._subjects = [notes.stop_of_sweep(experiment_id, turn), notes.shared_steps(experiment_id)]
        self.is_sweep_stopped = False
        self.stopped_trials: set[int] = set()
        self.failure: SharedFailure | None = None

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_look

    def look(self, trial_ids: Collection[int]) -> None:
        with contextlib.suppress(StoreUnavailable):  # The trials may outlast that.
            sweep, shared, *trials = self._store.notes([*self._subjects, *map(notes.stop_of_trial, trial_ids)])
            self.is_sweep_stopped, self.failure = bool(sweep), self.failure or SharedSteps.from_note(shared).failure
            self.stopped_trials.update(trial for trial, asked in zip(trial_ids, trials, strict=True) if asked)
        self._next_look = time.monotonic() + PAUSE
