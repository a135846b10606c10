"""Start trials on this machine, as forks of a process that has imported TensorFlow."""

import signal
from collections.abc import Collection
from multiprocessing.connection import wait

from kubeflow_adapter.experiment.objective import Assignment
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.pipeline import git
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.processes.forkserver import Child, Ended, ForkServer
from kubeflow_adapter.processes.signals import describe_ending
from kubeflow_adapter.store.location import log_folder
from kubeflow_adapter.sweep.local import children
from kubeflow_adapter.sweep.local.children import Imported, Inspection
from kubeflow_adapter.sweep.starter import Event, TrialExited


class ForkedTrials:
    """The `TrialStarter` of a local sweep. Its methods are described there."""

    def __init__(self, server: ForkServer, setup: Setup, inspection: Inspection) -> None:
        self._server, self._setup, self._inspection = server, setup, inspection
        self._logs = log_folder(inspection.snapshot.root) / inspection.preview.experiment
        self._running: dict[str, Child] = {}
        self._last_words: dict[str, TrialExited] = {}
        self._told_to_end: set[str] = set()

    def running(self) -> Collection[str]:
        return ()  # The trials of a local sweep end with it.

    def start(self, identity: Identity, assignment: Assignment) -> None:
        name, inspection = str(identity.trial_name), self._inspection
        # The sweep's own pod may have a namespace, which is not the trial's.
        variables = (
            {"KFP_NAMESPACE": "", git.VARIABLE: inspection.commit} | identity.environment() | assignment.environment()
        )
        self._logs.mkdir(parents=True, exist_ok=True)
        arguments = (self._setup, inspection.files, inspection.is_safe_to_fork, variables, self._log(name))
        self._running[name] = self._server.start(children.run_trial, *arguments, log=self._log(name))

    def stop(self, name: str) -> None:
        self._running[name].signal(signal.SIGKILL if name in self._told_to_end else signal.SIGTERM)
        self._told_to_end.add(name)

    def next_event(self, timeout: float | None) -> tuple[str, Event] | None:
        while True:
            for name, child in self._running.items():
                while (message := child.poll()) is not None:
                    if isinstance(message, Imported):
                        self._server.preload(message.modules)
                    elif isinstance(message, TrialExited):
                        self._last_words[name] = message  # It is passed on once the process is gone.
                    elif isinstance(message, Ended):
                        return name, self._exit_of(name, message.status)
                    else:
                        return name, message
            if not wait([connection for child in self._running.values() for connection in child.connections], timeout):
                return None

    def _exit_of(self, name: str, status: int) -> TrialExited:
        del self._running[name]
        was_killed = status in (-signal.SIGKILL, -signal.SIGTERM)
        return self._last_words.pop(name, None) or TrialExited(describe_ending(status), was_killed, self._log(name))

    def _log(self, name: str) -> str:
        return str(self._logs / f"{name}.log")
