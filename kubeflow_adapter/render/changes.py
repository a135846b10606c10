"""Tell whether an experiment's report would differ, in far fewer reads than it takes to make it."""

import contextlib
import os
import time
from collections.abc import Sequence

from kubeflow_adapter import results
from kubeflow_adapter.lineage import trials
from kubeflow_adapter.render.log_ends import SECONDS_TO_SETTLE
from kubeflow_adapter.store import StoredExperiment, StoredTrial, notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.trials import warnings_of

_NOTES = (notes.confirmation, notes.ending, notes.setup, notes.todays_values)


class Stamps:
    def __init__(self) -> None:
        self._reports: dict[int, int] = {}

    def of(self, store: Store, experiment: StoredExperiment, running: Sequence[str]) -> object:
        """A value that equals the one before unless something has changed. It reads the steps of only these trials."""
        contexts = store.trials_of(experiment, with_repeats=True)
        at_work = [context for context in contexts if context.given_name in running]
        # A workload of the user's own never stores an ending, and may add a step or a metric at any time.
        open_ended = [c for c in contexts if not (c.outcome or c.repeat or c.given_name in running)]
        return [
            experiment,
            contexts,
            store.notes(note(experiment.id) for note in _NOTES),
            warnings_of(store, experiment),
            [(store.executions_in(c), repr(trials.read_trial(store, c, experiment.given_name))) for c in at_work],
            open_ended and (store.backend.last_execution_id(), self._count_reports(store, open_ended)),
            [c.id for c in contexts if c.state == results.FAILED and time.time() - c.updated < SECONDS_TO_SETTLE + 1],
        ]

    def _count_reports(self, store: Store, contexts: Sequence[StoredTrial]) -> int:
        known = {context.id: self._reports.get(context.id, 0) for context in contexts}
        following = store.notes([*notes.loose_metrics(trial_id), count + 1] for trial_id, count in known.items())
        for (trial_id, count), note in zip(known.items(), following, strict=True):
            if note:
                self._reports[trial_id], _ = store.last_note(notes.loose_metrics(trial_id), count + 1)
        return sum(self._reports.values())


def file_of(store: Store) -> int | None:
    """Which file a SQLite store's path leads to. A connection would go on reading one that was moved or replaced."""
    if store.location.kind == "sqlite":
        with contextlib.suppress(OSError):
            return os.stat(store.location.path).st_ino
    return None
