"""Do a pod's work in a child process, so that a process is left to record how the work ended.

The child may be killed for memory, crash in a library, or be too busy in native code to hear SIGTERM.
"""

import contextlib
import os
import signal
import sys

from kubeflow_adapter.processes.signals import describe_ending

_SECONDS_TO_END = 15  # Kubernetes kills the whole pod 30 s after SIGTERM, unless the pod asks for longer.


class PodSupervisor:
    """Create it early: as process 1 of a container, a program ignores SIGTERM until it has a handler."""

    def __init__(self) -> None:
        self.was_told_to_end = False
        self._child: int | None = None
        self._status = 0
        self._handlers = {signal.SIGTERM: self._pass_on_sigterm, signal.SIGALRM: self._kill_child}
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def fork(self) -> bool:
        """Returns True in the child, at once. Returns False in the supervisor, when the child has ended."""
        sys.stdout.flush()
        sys.stderr.flush()
        signal.pthread_sigmask(signal.SIG_BLOCK, self._handlers)  # Each process first has to know which it is.
        self._child = os.fork()
        if self._child == 0:
            for number in self._handlers:
                signal.signal(number, signal.SIG_DFL)
        elif self.was_told_to_end:
            self._pass_on_sigterm()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, self._handlers)
        if self._child == 0:
            return True
        ended = None
        while ended != self._child:  # Process 1 also inherits orphans, and has to reap them.
            ended, status = os.wait()
        self._child, self._status = None, os.waitstatus_to_exitcode(status)
        return False

    @property
    def exit_status(self) -> int:
        """The child's, as a shell would give it."""
        return self._status if self._status >= 0 else 128 - self._status

    @property
    def cause(self) -> str:
        """Why the child ended before its work did."""
        if self.was_told_to_end:
            return "its pod was told to end: it was deleted, evicted, or past its deadline"
        return describe_ending(self._status)

    def _pass_on_sigterm(self, *_: object) -> None:
        self.was_told_to_end = True
        self._signal_child(signal.SIGTERM)
        signal.alarm(_SECONDS_TO_END)

    def _kill_child(self, *_: object) -> None:
        self._signal_child(signal.SIGKILL)

    def _signal_child(self, number: int) -> None:
        if self._child:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._child, number)
