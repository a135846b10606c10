"""Keep an experiment's report current. The store is read only while somebody looks, and never by a request's thread."""

import contextvars
import math
import threading
import time
from collections.abc import Callable

from kubeflow_adapter.errors import AdapterError
from kubeflow_adapter.render import changes, report
from kubeflow_adapter.render.log_ends import LogEnds
from kubeflow_adapter.store import StoredExperiment
from kubeflow_adapter.store.client import Store

# A store that is away keeps its caller waiting for minutes before it says so.
_SECONDS_OF_SILENCE, _SECONDS_TO_MAKE_A_PAGE = 5, 30
_RESTS = 4  # After a look, it rests so many times as long, to leave the machine and the store to the sweep.
_LONGEST_REST = 15


class Follower:
    def __init__(self, store: Store, find: Callable[[Store], StoredExperiment]) -> None:
        self._store, self._find, self._file = store, find, changes.file_of(store)
        self._stamps, self._logs = changes.Stamps(), LogEnds()
        self._context = contextvars.copy_context()  # It says how the page's commands name the store.
        self._lock, self._look = threading.Lock(), threading.Thread()
        self._content: report.Content | None = None
        self._stamp: object = None
        self._problem, self._rests_until = "", 0.0
        self._overdue_at = math.inf

    def current(self, patience: float, at_once: bool = False) -> tuple[report.Content | None, str]:
        """The latest content, and why it may be out of date. It waits up to `patience` seconds for a new look."""
        with self._lock:
            if not self._look.is_alive() and (at_once or time.monotonic() >= self._rests_until):
                self._look = threading.Thread(target=self._context.run, args=[self._try_looking], daemon=True)
                self._look.start()
            look = self._look
        look.join(patience)
        if time.monotonic() > self._overdue_at:
            return self._content, f"The store {self._store.location} does not answer."
        return self._content, self._problem

    def _try_looking(self) -> None:
        self._overdue_at = time.monotonic() + _SECONDS_OF_SILENCE
        began, worked = time.monotonic(), time.thread_time()
        try:
            self._take_a_look()
            self._problem = ""
            spent = min(time.monotonic() - began, time.thread_time() - worked + 0.5)  # An outage is no work.
            self._rests_until = time.monotonic() + min(_RESTS * spent, _LONGEST_REST)
        except Exception as error:  # The page says so, and the next look may succeed.
            self._problem = str(error) if isinstance(error, AdapterError) else f"{type(error).__name__}: {error}"
        finally:
            self._overdue_at = math.inf

    def _take_a_look(self) -> None:
        if (file := changes.file_of(self._store)) != self._file:
            self._store = Store.open(self._store.location, create=False)
            self._file, self._stamps = file, changes.Stamps()
        experiment = self._find(self._store)
        # It is taken first, so whatever is written while the page is made shows in the next one.
        stamp = self._stamps.of(self._store, experiment, self._content.running if self._content else ())
        self._overdue_at = time.monotonic() + _SECONDS_TO_MAKE_A_PAGE
        if stamp != self._stamp:
            self._content, self._stamp = report.content_of(self._store, experiment, self._logs), stamp
