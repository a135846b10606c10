"""Start trials on this machine, in forks of a process that has imported their libraries."""

import contextlib
import signal
from collections.abc import Collection
from dataclasses import dataclass
from multiprocessing.connection import wait

from kubeflow_adapter.experiment.objective import Assignment
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.pipeline import git
from kubeflow_adapter.processes import devices
from kubeflow_adapter.processes.forking import GRACE_SECONDS
from kubeflow_adapter.processes.forkserver import Child, Ended, ServerLost
from kubeflow_adapter.processes.signals import describe_ending
from kubeflow_adapter.store.location import log_folder
from kubeflow_adapter.sweep.local import worker
from kubeflow_adapter.sweep.local.children import Imported
from kubeflow_adapter.sweep.local.inspection import Ready
from kubeflow_adapter.sweep.local.worker import Declined, Idle, Order
from kubeflow_adapter.sweep.starter import Event, TrialExited


@dataclass
class _Place:
    """Where one trial at a time runs."""

    gpus: str
    worker: Child | None = None  # It may be idle.
    libraries: int = 0  # How many the server had imported when it forked that worker.
    trial: str = ""
    order: Order | None = None
    last_words: TrialExited | Declined | None = None  # They are passed on once the worker is gone.
    is_told_to_end: bool = False


class ForkedTrials:
    """The `TrialStarter` of a local sweep. Its methods are described there."""

    def __init__(self, ready: Ready, at_once: int) -> None:
        self._server, self._setup, self._inspection = ready.server, ready.setup, ready.inspection
        self._logs = log_folder(ready.inspection.snapshot.root) / ready.inspection.preview.experiment
        self._places = list(map(_Place, devices.shares(ready.inspection.gpus, at_once) or [""] * at_once))
        self._imported: set[str] = set()
        self._dismissed: list[Child] = []  # Workers that have been told to end.

    def running(self) -> Collection[str]:
        return ()  # The trials of a local sweep end with it.

    def start(self, identity: Identity, assignment: Assignment) -> None:
        busy = [place.gpus for place in self._places if place.trial]
        place = min((place for place in self._places if not place.trial), key=lambda place: busy.count(place.gpus))
        self._logs.mkdir(parents=True, exist_ok=True)
        place.trial, place.is_told_to_end = str(identity.trial_name), False
        place.order = Order(identity.environment() | assignment.environment(), str(self._logs / f"{place.trial}.log"))
        if place.worker and place.worker.poll() is None and place.libraries == len(self._imported):
            place.worker.send(place.order)
        else:
            self._start_worker(place)

    def stop(self, name: str) -> None:
        (place,) = (place for place in self._places if place.trial == name)
        assert place.worker is not None
        place.worker.signal(signal.SIGKILL if place.is_told_to_end else signal.SIGTERM)
        place.is_told_to_end = True

    def next_event(self, timeout: float | None) -> tuple[str, Event] | None:
        while True:
            busy = [place for place in self._places if place.trial]
            for place, name in [(place, place.trial) for place in busy]:
                if event := self._news_of(place):
                    return name, event
            if not wait([line for place in busy if place.worker for line in place.worker.connections], timeout):
                return None

    def close(self) -> None:
        """Let the idle workers end as programs do, with their exit handlers."""
        idle = [*self._dismissed, *(place.worker for place in self._places if place.worker and not place.trial)]
        for child in idle:
            child.send(None)
        with contextlib.suppress(ServerLost):
            for child in idle:
                while not isinstance(child.receive(GRACE_SECONDS), Ended | None):
                    pass

    def _start_worker(self, place: _Place) -> None:
        assert place.order is not None
        if place.worker:
            place.worker.send(None)
            self._dismissed = [
                child for child in (*self._dismissed, place.worker) if not isinstance(child.poll(), Ended)
            ]
        # The sweep's own pod may have a namespace, which is not the trial's.
        own = {"KFP_NAMESPACE": "", git.VARIABLE: self._inspection.commit, devices.SHARE: place.gpus}
        arguments = (self._setup, self._inspection, own, place.order)
        place.worker = self._server.start(worker.work, *arguments, log=place.order.log)
        place.libraries, place.last_words = len(self._imported), None

    def _news_of(self, place: _Place) -> Event | None:
        while place.worker and place.order and (message := place.worker.poll()) is not None:
            if isinstance(message, Imported):
                self._server.preload([module for module in message.modules if module not in self._imported])
                self._imported.update(message.modules)
            elif isinstance(message, Idle):
                if not place.is_told_to_end:  # Otherwise its signal is on the way.
                    place.trial = ""
                    return TrialExited()
                place.last_words = TrialExited()
            elif isinstance(message, TrialExited | Declined):
                place.last_words = place.last_words or message
            elif not isinstance(message, Ended):
                return message
            elif isinstance(place.last_words, Declined) and not place.is_told_to_end:
                self._start_worker(place)
            else:
                place.trial, place.worker, was_killed = "", None, message.status in (-signal.SIGKILL, -signal.SIGTERM)
                if isinstance(place.last_words, TrialExited):
                    return place.last_words
                return TrialExited(describe_ending(message.status), was_killed, place.order.log)
        return None
