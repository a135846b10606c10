"""Trials that are still running, or have a log, and what a sweep's loop would note."""

import contextlib

from kubeflow_adapter import record_step
from kubeflow_adapter.lineage import trials
from kubeflow_adapter.pipeline import env
from kubeflow_adapter.sweep import endings
from tests.support import sweeps


class Recorder(sweeps.Recorder):
    @contextlib.contextmanager
    def running(self, name, parameters):
        identity, assignment = self._orders(name, parameters)
        with env.applied(identity.environment() | assignment.environment()), record_step("train", store=self.store):
            yield


def fail(recorder, name, parameters, error, log):
    """With None for its `log`, the file is not on this machine."""
    recorder.trial(name, parameters, error=error)
    context, path = trials.find_trial(recorder.store, name), recorder.folder / f"{name}.log"
    if log is not None:
        path.write_text(log)
    endings.end_trial(recorder.store, context, "failed", trials.steps_of(recorder.store, context), log=str(path))


def note(recorder, subject, value):
    recorder.store.revise_note(subject(trials.find_experiment(recorder.store, "e").id), value)
