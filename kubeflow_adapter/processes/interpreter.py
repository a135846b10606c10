"""Run a module as `python -m` does: in the step's own process, or in a new one that is watched in the same way.

This file is both ends. The new process may have other packages than ours, protobuf too, so it imports little.
"""

import contextlib
import logging
import os
import runpy
import subprocess
import sys
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

from kubeflow_adapter.cache.watching import events, step
from kubeflow_adapter.cache.watching.code_use import LoadedCode
from kubeflow_adapter.cache.watching.step import Watch
from kubeflow_adapter.code_digest import Code, Sources
from kubeflow_adapter.errors import AdapterError
from kubeflow_adapter.processes import debugger, reports
from kubeflow_adapter.processes.debugger import Debugging
from kubeflow_adapter.processes.program import exit_quickly
from kubeflow_adapter.processes.signals import StepDied

_BOOT = f"import sys; sys.path.append({str(Path(__file__).parents[2])!r}); from {__name__} import serve; serve()"
_RUNNERS = (__name__, "runpy", "__main__", "kfp.")


class ProgramFailed(AdapterError):
    """The program raised an error. Its `traceback` starts at the user's code, and is what the log is to show."""

    def __init__(self, error: str, traceback: str, fix: str = "") -> None:
        super().__init__(error, fix=fix)
        self.traceback = traceback

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return ProgramFailed, (str(self), self.traceback)


@dataclass(frozen=True)
class Program:
    """A module to run, with its command line."""

    module: str
    arguments: Sequence[str]


@dataclass(frozen=True)
class _Request:
    program: Program
    import_path: Sequence[str]
    sources: Mapping[str, bytes]
    watch: Watch
    debugging: Debugging


def run_here(program: Program) -> None:
    arguments, path = sys.argv, list(sys.path)
    sys.argv = [program.module, *program.arguments]
    sys.path.insert(0, os.getcwd())

    def is_worth_logging(record: logging.LogRecord) -> bool:  # Its own chatter is about our temporary files.
        return record.module != program.module.rpartition(".")[2] or record.levelno > logging.INFO

    logging.root.addFilter(is_worth_logging)
    try:
        runpy.run_module(program.module, run_name="__main__")
    except (Exception, SystemExit) as error:
        if not (isinstance(error, SystemExit) and not error.code):
            raise _failure(error) from error
    finally:
        sys.argv, sys.path[:] = arguments, path
        logging.root.removeFilter(is_worth_logging)


def run_anew(
    program: Program, python: str, variables: Mapping[str, str], sources: Mapping[str, bytes], watch: Watch
) -> None:
    """Run a program in a new interpreter, on the `sources` that the key has. It is watched, and can report."""
    (line, far_end), keyboard = Pipe(), debugger.keyboard()
    command = [python, "-c", _BOOT, str(far_end.fileno())]
    with (
        events.paused(),  # Until the new process tells that it is watched.
        line,
        subprocess.Popen(
            command, env={**os.environ, **variables}, stdin=keyboard, pass_fds=[far_end.fileno()]
        ) as process,
    ):
        far_end.close()
        try:
            failure = _converse(
                line, process, _Request(program, list(sys.path), dict(sources), watch, debugger.current())
            )
        except BaseException:
            process.terminate()
            raise
    if failure or process.returncode:
        raise failure or StepDied(process.returncode)


def _converse(line: Connection, process: "subprocess.Popen[bytes]", request: _Request) -> ProgramFailed | None:
    """Pass on each report as it is made."""
    with contextlib.suppress(EOFError, ConnectionError):
        line.send(request)
        while (is_ready := line.poll(0.2)) or process.poll() is None:  # Its workers may keep the line open.
            if is_ready:
                if isinstance(message := line.recv(), ProgramFailed):
                    return message
                reports.tell_listener(message.values)
                line.send(None)
    return None


_until_exit = contextlib.ExitStack()  # The program's threads and exit handlers may still read and report.


def serve() -> None:
    """The far end."""
    line = Connection(int(sys.argv[1]))
    os.set_inheritable(line.fileno(), False)
    request: _Request = line.recv()
    sys.path += [folder for folder in request.import_path if folder not in sys.path]

    debugger.reserve_keyboard()
    _until_exit.enter_context(debugger.ready(request.debugging))
    _until_exit.enter_context(Sources(request.sources).serving())
    _until_exit.enter_context(reports.reporting_to(os.environ[reports.FILE_VARIABLE], reports.Relay(line)))
    _until_exit.enter_context(step.watching(request.watch, Code(), LoadedCode({}, {})))
    try:
        run_here(request.program)
    except ProgramFailed as error:
        line.send(error)
    exit_quickly()


def _failure(error: BaseException) -> ProgramFailed:
    """The frames that lead to the user's code tell them nothing."""
    frames = error.__traceback__
    while frames and str(frames.tb_frame.f_globals.get("__name__")).startswith(_RUNNERS):
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames or error.__traceback__))
    debugger.after_failure(error, text)
    return ProgramFailed(f"{type(error).__name__}: {error}".removesuffix(": "), text)
