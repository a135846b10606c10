"""Set each step's output apart in its run's log, so that `logs` can find it."""

import contextlib
import os
import tempfile
import threading

from kubeflow_adapter.processes import program
from kubeflow_adapter.processes.commands import pass_on

_turns = threading.Lock()


class StepOutput:
    """Writes the `marks` before and after all that a step prints.

    A step that runs beside others prints to a file, from which we pass on whatever is new, between marks.
    """

    def __init__(self, marks: tuple[bytes, bytes] | None, is_alone: bool) -> None:
        self._marks, self._ended = marks, threading.Event()
        self.streams = (1, 2)  # The descriptors for the step's output and errors.
        self._copier: threading.Thread | None = None
        if marks and is_alone:
            _write(marks[0])
        elif marks:
            spool = tempfile.TemporaryFile("ab+")  # noqa: SIM115
            self.streams = (spool.fileno(), spool.fileno())
            self._copier = threading.Thread(target=self._copy, args=[spool, *marks], daemon=True)
            self._copier.start()

    def close(self) -> None:
        """A second call does nothing."""
        marks, self._marks = self._marks, None
        self._ended.set()
        if self._copier:
            self._copier.join()
        elif marks:
            _write(marks[1])

    def _copy(self, spool: contextlib.AbstractContextManager[object], beginning: bytes, end: bytes) -> None:
        done, is_last = 0, False
        with spool:
            while not is_last:
                is_last = self._ended.wait(0.5)
                while news := os.pread(self.streams[0], 2**20, done):
                    done += len(news)
                    _write(beginning + news + end)


def _write(content: bytes) -> None:
    with _turns, contextlib.suppress(OSError):  # A log on a full disk must not fail the step.
        program.flush()
        pass_on(2, content)
