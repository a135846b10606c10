"""The first process of a Job's pod. It sees to it that the store has the truth about the trial, however that ends.

The work is done in a child, which may be killed for memory, crash, or be too busy in native code to hear SIGTERM.
This process stays small, and opens the store only if the child could not record the ending itself.
"""

import contextlib
import os
import signal
import sys

from kubeflow_adapter.errors import AdapterError
from kubeflow_adapter.experiment.objective import Assignment
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.katib.sidecar import Sidecar
from kubeflow_adapter.processes.signals import describe_ending
from kubeflow_adapter.sweep.remote.instructions import Instructions
from kubeflow_adapter.sweep.remote.kept_log import KeptLog

START_AGAIN = os.EX_TEMPFAIL
"""The exit status for a server that is away. A Job fails for good on 1 and 2, and starts a new pod on any other."""

TERMINATED = 128 + signal.SIGTERM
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
        """Returns True in the child, and False in the supervisor."""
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
        return self._child == 0

    def wait(self) -> None:
        ended = None
        while ended != self._child:  # Process 1 also inherits orphans, and has to reap them.
            ended, status = os.wait()
        self._child, self._status = None, os.waitstatus_to_exitcode(status)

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


def supervise(root: str | None) -> None:
    """Returns only in the child process, which is to do the Job's work. Its output is kept under the `root`."""
    supervisor, identity, assignment = PodSupervisor(), Identity.from_environment(), Assignment.from_environment()
    sidecar = Sidecar(identity.trial_name, assignment.collector)
    sidecar.create_file()
    log = None
    with contextlib.suppress(AdapterError, OSError):  # The work will say what is wrong with the root.
        log = KeptLog(root, identity.pod_name) if root and identity.pod_name else None
    if supervisor.fork():
        if log:
            log.write_here()
        return
    with log.copying() if log else contextlib.nullcontext():
        supervisor.wait()
    if supervisor.exit_status == 0:
        sidecar.wait_until_it_has_read()
    stopped_early = sidecar.stopped_the_trial()
    if identity.trial_name and (stopped_early or supervisor.exit_status not in (0, START_AGAIN)):
        try:
            _record_ending(supervisor, stopped_early)
        except AdapterError as error:
            print(f"Could not record how the trial ended: {error}", file=sys.stderr)
    if stopped_early:
        sidecar.hand_marker_to_shell()
        print("Katib stopped this trial early.", file=sys.stderr)
        sys.exit(0)
    # Whatever a step made of SIGTERM, the trial is not at fault, and a new pod should resume it.
    sys.exit(TERMINATED if supervisor.was_told_to_end and supervisor.exit_status else supervisor.exit_status)


def _record_ending(supervisor: PodSupervisor, stopped_early: bool) -> None:
    from kubeflow_adapter.store.client import Store
    from kubeflow_adapter.sweep import endings

    store = Store.open(Instructions.from_environment().store)
    if stopped_early:
        endings.record_early_stop(store)
    else:
        endings.record_failure(store, supervisor.cause, supervisor.was_told_to_end)
