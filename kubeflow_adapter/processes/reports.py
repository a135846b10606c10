"""Carry what a step reports, from whichever of its processes, to the run that started it."""

import contextlib
import json
import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.pipeline import env

MAX_NAMES = 1000
MAX_VALUES = 100_000
Listener = Callable[[Mapping[str, str]], None]
FILE_VARIABLE = "KUBEFLOW_ADAPTER_METRICS_FILE"
_listeners: list[tuple[int, Listener]] = []


class Reports:
    """What one step reports. It goes through a file, which outlasts a crash and which any process can add to."""

    def __init__(self, listener: Listener) -> None:
        self.listener = listener  # Is called with each report of the step's main process, as it is made.
        self.metrics: dict[str, list[str]] = {}  # Each metric's values as exact text. It is filled by `close`.
        self.db_manager: str | None = None  # The last `db_manager_address` that the step gave.
        self._spool = tempfile.NamedTemporaryFile("r", encoding="utf-8", prefix="metrics-")  # noqa: SIM115
        self.file = self._spool.name

    def close(self) -> None:
        """Read what was reported. A second call does nothing."""
        if self._spool.closed:
            return
        with self._spool:
            count = 0
            for texts, address in (json.loads(line) for line in self._spool if line.endswith("\n")):
                count, self.db_manager = count + len(texts), address or self.db_manager
                if count > MAX_VALUES or len(self.metrics.keys() | texts.keys()) > MAX_NAMES:
                    limits = f"{MAX_NAMES:,} metrics and {MAX_VALUES:,} values"
                    raise BadInput(f"A step may report {limits}. Report less often.")
                for name, text in texts.items():
                    self.metrics.setdefault(name, []).append(text)


def tell_listener(texts: Mapping[str, str]) -> None:
    if _listeners:
        process, listener = _listeners[-1]
        if process == os.getpid():
            listener(texts)


def forget_reports() -> None:
    """For a step that starts over, so that its curves do not."""
    os.truncate(os.environ[FILE_VARIABLE], 0)


@contextlib.contextmanager
def reporting_to(file: str, listener: Listener) -> Iterator[None]:
    """Within the block, `report_metrics` writes to the file of a `Reports`, and then calls the listener."""
    _listeners.append((os.getpid(), listener))
    try:
        with env.applied({FILE_VARIABLE: file}):
            yield
    finally:
        _listeners.pop()


@dataclass(frozen=True)
class Reported:
    """Its sender waits for an answer: None to go on, or a `Stopped` to raise."""

    values: Mapping[str, str]


class Relay:
    """The `Listener` of a child. It shows each report to its parent, so that early stopping can end it right there."""

    def __init__(self, line: Connection) -> None:
        self._line = line
        self.lock = threading.Lock()  # The step may report from several threads.

    def __call__(self, values: Mapping[str, str]) -> None:
        with self.lock:
            self._line.send(Reported(values))
            stopped = self._line.recv()
        if stopped is not None:
            raise stopped
