"""Run a module as `python -m` does: in the step's own process, or in a new one that is watched in the same way.

This file is both ends. The new process may have other packages than ours, protobuf too, so it imports little.
"""

import contextlib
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
from kubeflow_adapter.processes import reports
from kubeflow_adapter.processes.signals import StepDied

_BOOT = f"import sys; sys.path.append({str(Path(__file__).parents[2])!r}); from {__name__} import serve; serve()"


class ProgramFailed(AdapterError):
    """The program raised an error."""


@dataclass(frozen=True)
class Program:
    """A module to run, with its command line."""

    module: str
    arguments: Sequence[str]
    users_file: str  # One that we wrote the user's code into. An error is placed by the text of its line there.


@dataclass(frozen=True)
class _Request:
    program: Program
    import_path: Sequence[str]
    sources: Mapping[str, bytes]
    watch: Watch


@dataclass(frozen=True)
class _Failure:
    error: str
    traceback: str


def run_here(program: Program) -> None:
    arguments, path = sys.argv, list(sys.path)
    sys.argv = [program.module, *program.arguments]
    sys.path.insert(0, os.getcwd())
    try:
        runpy.run_module(program.module, run_name="__main__")
    except (Exception, SystemExit) as error:
        if not (isinstance(error, SystemExit) and not error.code):
            raise ProgramFailed(_described(error, program.users_file)) from error
    finally:
        sys.argv, sys.path[:] = arguments, path


def run_anew(
    program: Program, python: str, variables: Mapping[str, str], sources: Mapping[str, bytes], watch: Watch
) -> None:
    """Run a program in a new interpreter, on the `sources` that the key has. It is watched, and can report."""
    line, far_end = Pipe()
    command = [python, "-c", _BOOT, str(far_end.fileno())]
    with (
        events.paused(),  # Until the new process tells that it is watched.
        line,
        subprocess.Popen(command, env={**os.environ, **variables}, pass_fds=[far_end.fileno()]) as process,
    ):
        far_end.close()
        try:
            failure = _converse(line, process, _Request(program, list(sys.path), dict(sources), watch))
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
                if isinstance(message := line.recv(), _Failure):
                    failure = ProgramFailed(message.error)
                    failure.__cause__ = AdapterError(
                        message.traceback
                    )  # The step logs it, without the values of --env.
                    return failure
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

    _until_exit.enter_context(Sources(request.sources).serving())
    _until_exit.enter_context(reports.reporting_to(os.environ[reports.FILE_VARIABLE], reports.Relay(line)))
    _until_exit.enter_context(step.watching(request.watch, Code(), LoadedCode({}, {})))
    try:
        run_here(request.program)
    except ProgramFailed as error:
        line.send(_Failure(str(error), "".join(traceback.format_exception(error.__cause__))))


def _described(error: BaseException, file: str) -> str:
    lines = [frame.line for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    place = f" (at `{lines[-1]:.120}`)" if lines and lines[-1] else ""
    return f"{type(error).__name__}: {error}".removesuffix(": ") + place
