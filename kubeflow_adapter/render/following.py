"""Keep an experiment's report current. The store is read only while somebody looks, and never by a request's thread."""

import contextvars
import threading
import time
from collections.abc import Callable

from kubeflow_adapter.errors import AdapterError
from kubeflow_adapter.render import changes, report
from kubeflow_adapter.render.log_ends import LogEnds
from kubeflow_adapter.store import StoredExperiment
from kubeflow_adapter.store.client import Store

_SECONDS_OF_SILENCE = 5  # A store that is away keeps its caller waiting for minutes before it says so.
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
        self._asked_at: float | None = None  # When the store was asked what it has not answered yet.

    def current(self, patience: float, at_once: bool = False) -> tuple[report.Content | None, str]:
        """The latest content, and why it may be out of date. It waits up to `patience` seconds for a new look."""
        with self._lock:
            if not self._look.is_alive() and (at_once or time.monotonic() >= self._rests_until):
                self._look = threading.Thread(target=self._context.run, args=[self._try_looking], daemon=True)
                self._look.start()
            look = self._look
        look.join(patience)
        if (asked_at := self._asked_at) and time.monotonic() - asked_at > _SECONDS_OF_SILENCE:
            return self._content, f"The store {self._store.location} does not answer."
        return self._content, self._problem

    def _try_looking(self) -> None:
        began = self._asked_at = time.monotonic()
        try:
            self._take_a_look()
            self._problem = ""
            self._rests_until = time.monotonic() + min(_RESTS * (time.monotonic() - began), _LONGEST_REST)
        except Exception as error:  # The page says so, and the next look may succeed.
            self._problem = str(error) if isinstance(error, AdapterError) else f"{type(error).__name__}: {error}"
        finally:
            self._asked_at = None

    def _take_a_look(self) -> None:
        if (file := changes.file_of(self._store)) != self._file:
            self._store = Store.open(self._store.location, create=False)
            self._file, self._stamps = file, changes.Stamps()
        experiment = self._find(self._store)
        # It is taken first, so whatever is written while the page is made shows in the next one.
        stamp = self._stamps.of(self._store, experiment, self._content.running if self._content else ())
        self._asked_at = None
        if stamp != self._stamp:
            self._content, self._stamp = report.content_of(self._store, experiment, self._logs), stamp
