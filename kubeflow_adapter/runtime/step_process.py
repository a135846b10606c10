"""The process of one step: what runs inside it, and how the run that started it follows it."""

import contextlib
import ctypes
import dataclasses
import os
import signal
import sys
import time
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from multiprocessing import reduction
from multiprocessing.connection import Connection

from kubeflow_adapter import redaction
from kubeflow_adapter.cache.watching import seccomp, step, syscalls
from kubeflow_adapter.cache.watching.step import Observation
from kubeflow_adapter.errors import AdapterError, ServiceAway, StoreUnavailable
from kubeflow_adapter.files.system import Refused
from kubeflow_adapter.pipeline import Node
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.pipeline.user_code import describe
from kubeflow_adapter.processes import debugger, forking
from kubeflow_adapter.processes.forking import GRACE_SECONDS, Parent
from kubeflow_adapter.processes.forkserver import Ended, ForkServer, ServerLost
from kubeflow_adapter.processes.interpreter import ProgramFailed
from kubeflow_adapter.processes.log_filter import LogFilter
from kubeflow_adapter.processes.reports import Relay, Reported, Reports, reporting_to
from kubeflow_adapter.processes.signals import StepDied, Stopped, Terminated, on_sigterm, raise_terminated
from kubeflow_adapter.runtime.front_end import Loader, Produced, StepRequest
from kubeflow_adapter.runtime.loaded import LoadedPipeline, Surroundings, loading


class StepFailed(AdapterError):
    """The step's code raised an error in its own process, which has logged the traceback."""


@dataclass(frozen=True)
class Reload:
    """How to load the pipeline again, just as the run loaded it."""

    setup: Setup
    loader: Loader
    files: Mapping[str, bytes]
    surroundings: Surroundings
    digested: Sequence[Node]


@dataclass(frozen=True)
class _Watchable:
    """The step waits to hear whether we can read its memory at this address. If so, it sends its listener."""

    process: int
    address: int


@dataclass(frozen=True)
class _Finished:
    outcome: Produced | BaseException
    imported: Sequence[str]
    has_other_code: bool


class StepProcess:
    """The run's end."""

    def __init__(
        self,
        server: ForkServer,
        request: StepRequest,
        reports: Reports,
        imported: list[str],
        observation: Observation,
        streams: tuple[int, int],
        reload: Reload | None = None,
    ) -> None:
        self._listener, self._imported, self._observation = reports.listener, imported, observation
        self._outcome: Produced | BaseException | None = None
        self.has_other_code = False  # The step loaded the pipeline again, and got other code than the key has.
        # A filter takes away the right to gain privileges, unless its process has them already.
        needs_root = os.geteuid() and any(text.partition(" ")[0] == "sudo" for text in observation.texts)
        obstacle = "it runs in a container" if request.node.is_unwatched else step.obstacle()
        obstacle = obstacle or ("it uses sudo" if needs_root else "")
        observation.why_coarse = obstacle
        self._filter = LogFilter(*streams)
        try:
            arguments, has_input = (request, reports.file, reload, not obstacle), request.debugging.has_keyboard
            self._child = server.start(_main, *arguments, streams=self._filter.streams, has_input=has_input)
        except ServerLost:
            raise StepDied(-signal.SIGKILL) from None
        finally:
            self._filter.hand_over()

    @property
    def connections(self) -> list[Connection]:
        return self._child.connections

    def poll(self) -> Produced | None:
        """What the step produced, or None while its process is running. If the step failed, this raises."""
        try:
            while not isinstance(message := self._child.poll(), Ended):
                if message is None:
                    return None
                self._handle(message)
        except ServerLost:
            raise StepDied(-signal.SIGKILL) from None
        self._filter.finish()
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        if message.status == -signal.SIGTERM:
            raise Terminated
        if self._outcome is None or message.status != 0:
            raise StepDied(message.status)
        return self._outcome

    def stop(self) -> None:
        """End the process, if it is still running. It has a few seconds to clean up."""
        with contextlib.suppress(ServerLost):
            self._child.signal(signal.SIGTERM)
            deadline = time.monotonic() + GRACE_SECONDS
            while self._child.ended is None and time.monotonic() < deadline:
                if isinstance(self._child.receive(timeout=0.1), Reported | _Watchable):
                    self._child.send(None)
            self._child.signal(signal.SIGKILL)
            while self._child.ended is None:
                self._child.receive()

    def _handle(self, message: _Watchable | Reported | _Finished) -> None:
        if isinstance(message, _Watchable):
            self._child.send(can_read := syscalls.can_read(message.process, message.address))
            listener = self._child.take_descriptor() if can_read else syscalls.UNREADABLE
            if isinstance(listener, int):
                self._observation.supervise(listener, message.process)
            else:
                self._observation.why_coarse = listener
            return
        if isinstance(message, _Finished):
            self._outcome, self.has_other_code = message.outcome, message.has_other_code
            self._imported += message.imported
            return
        try:
            self._listener(message.values)
        except Terminated:
            raise
        except Stopped as stopped:
            self._child.send(Stopped(str(stopped)))
        else:
            self._child.send(None)


def log_error(error: BaseException, variables: Mapping[str, str]) -> None:
    """Print a traceback, without the values of these variables. A server's outage or refusal needs none."""
    if isinstance(error, ServiceAway | Refused):
        return
    text = error.traceback if isinstance(error, ProgramFailed) else "".join(traceback.format_exception(error))
    with contextlib.suppress(OSError):
        print(redaction.scrubbed(text, variables), end="", file=sys.stderr, flush=True)


# The rest runs in the step's process.

_until_exit = contextlib.ExitStack()  # The step's threads and exit handlers may still import and report.


def _main(parent: Parent, request: StepRequest, metrics_file: str, reload: Reload | None, may_filter: bool) -> None:
    newest, has_other_code = forking.newest_module(), False
    loaded: LoadedPipeline = parent.inherited
    outcome: Produced | BaseException
    reporter = Relay(parent.line)
    os.environ.update(request.variables)
    debugger.reserve_keyboard()
    if may_filter and request.watch and _hand_over_system_calls(parent.line):
        request = dataclasses.replace(request, watch=dataclasses.replace(request.watch, is_supervised=True))
    os.register_at_fork(after_in_child=parent.line.close)
    try:
        with on_sigterm(raise_terminated):
            if reload is not None:
                loaded = _load_again(reload)
                has_other_code = not any(node.code.entries == request.node.code.entries for node in loaded.digested)
            _until_exit.enter_context(reporting_to(metrics_file, reporter))
            _until_exit.enter_context(debugger.ready(request.debugging))
            request = _until_exit.enter_context(loaded.running(request))
            outcome = loaded.front_end.execute(request)
    except (Stopped, KeyboardInterrupt, StoreUnavailable, StepDied) as error:
        outcome = error
    except BaseException as error:
        if not (isinstance(error, ProgramFailed) and request.debugging.stops_at_failure):  # That has stopped already.
            log_error(error, (reload or loaded).setup.env)
            debugger.after_failure(error)
        outcome = StepFailed(describe(error))
    with reporter.lock, contextlib.suppress(OSError):  # The run may be gone.
        parent.line.send(_Finished(outcome, forking.frameworks_imported_since(newest), has_other_code))


def _hand_over_system_calls(line: Connection) -> bool:
    """This comes first, since a filter reaches only the threads that are started after it."""
    sample = ctypes.create_string_buffer(1)
    line.send(_Watchable(os.getpid(), ctypes.addressof(sample)))
    if not line.recv():
        return False
    try:
        listener = seccomp.install()
    except OSError as error:
        line.send(seccomp.refusal(error.errno or 0))
        return False
    line.send(None)
    reduction.send_handle(line, listener, 0)
    os.close(listener)
    return True


def _load_again(reload: Reload) -> LoadedPipeline:
    reload.surroundings.restore()
    loaded = _until_exit.enter_context(loading(reload.setup, reload.loader, reload.files))
    for node in reload.digested:
        loaded.with_own_code(node)
    return loaded
