"""Run the part of a file that launches its pipeline, in a forked process that can change nothing."""

import ast
import contextlib
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from multiprocessing import Pipe
from types import ModuleType
from typing import NoReturn, TypeVar

from kubeflow_adapter.cache.watching import callers, events
from kubeflow_adapter.code_digest import EndEarly
from kubeflow_adapter.code_digest.notebooks import place_of
from kubeflow_adapter.errors import AdapterError
from kubeflow_adapter.frontends.kfp.calls import Heard, hearing
from kubeflow_adapter.frontends.scripts import confinement, statements
from kubeflow_adapter.pipeline import runners

SECONDS = 30
_SECONDS_AFTERWARDS = 0.2  # Of computing, once each call in the source has been made. A loop may make one again.
_SAFE_TO_QUOTE = (KeyError, ImportError, NameError, FileNotFoundError, SyntaxError)  # Others may hold a secret.

Result = TypeVar("Result")


@dataclass(frozen=True)
class Obstacle:
    """Something that the code did not get past as it would have on its own."""

    cause: str  # As in "line 12 connects to a service".
    calls_before: int  # How many calls had been heard by then.
    error: BaseException | None = None


class Rehearsal:
    """Its attributes are filled in only in the forked process.

    Attributes:
        read: The files that the code read, each with the number of calls that had been heard by then.
    """

    def __init__(self, module: ModuleType, heard: Heard, folder: str) -> None:
        self._module, self._heard, self._folder = module, heard, folder
        self.obstacles: list[Obstacle] = []
        self.read: dict[str, int] = {}
        self._is_over = False

    def apart(self, work: Callable[[], Result]) -> Result | None:
        """What `work` returns or raises there. None if that process died, or hung in native code."""
        near, far = Pipe(duplex=False)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # It is about threads, and a hang is provided for.
            child, end = os.fork(), os._exit
        if not child:
            try:
                far.send(self._confined(work, far.fileno()))
            finally:
                end(0)
        far.close()
        try:
            outcome = near.recv() if near.poll(SECONDS + 10) else None
        except EOFError:
            outcome = None
        finally:
            near.close()
            with contextlib.suppress(ProcessLookupError, ChildProcessError):
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
        if isinstance(outcome, AdapterError):
            raise outcome
        return outcome

    def run(self, body: Sequence[ast.stmt], is_done: Callable[[], bool]) -> None:
        """Call this within `work`. It runs the statements as `python FILE` would."""
        file, home = str(self._module.__file__), vars(self._module)
        home["__name__"], sys.modules["__main__"], self._is_over = "__main__", self._module, False

        def end_soon_if_done(_: object) -> None:
            if is_done():
                signal.setitimer(signal.ITIMER_PROF, _SECONDS_AFTERWARDS)

        def go_on(_: object) -> None:
            if self._is_over or is_done():
                raise EndEarly

        signal.alarm(SECONDS)
        try:
            with runners.held_back(end_soon_if_done):
                if self._heard.is_notebook:
                    statements.run(body, file, home, go_on, lambda mishap: self._note(mishap.error))
                else:
                    exec(compile(ast.Module(list(body), []), file, "exec", dont_inherit=True), home)
        except BaseException as error:
            self._note(error)
        finally:
            signal.alarm(0)
            signal.setitimer(signal.ITIMER_PROF, 0)

    def _confined(self, work: Callable[[], Result], line: int) -> Result | AdapterError:
        sys.settrace(None)  # Nothing that happens here counts for a key.
        os.chdir(self._folder)
        signal.set_wakeup_fd(-1)
        for timer in (signal.SIGALRM, signal.SIGPROF):
            signal.signal(timer, self._time_is_up)
        self._heard.is_rehearsal = True
        with events.paused(), hearing(self._heard):
            home = vars(self._module)
            self._pretences = confinement.confine(home, self._heard.written, [line], self._refuse, self._reading)
            try:
                return work()
            except AdapterError as error:
                return type(error)(str(error))

    def _reading(self, path: str) -> None:
        self.read.setdefault(path, len(self._heard.calls))

    def _time_is_up(self, *_: object) -> NoReturn:
        self._is_over = True
        self._stop(f"is not done after {SECONDS} s")

    def _refuse(self, deed: str) -> NoReturn:
        if any(frame.f_code.co_name == "<module>" for frame in callers.library_frames()):
            raise PermissionError(deed)  # A library tries many things as it is imported, and does without them.
        self._stop(deed)

    def _stop(self, deed: str) -> NoReturn:
        """It is noted here, since the code may catch the exception and go on with other values."""
        frame = next(filter(callers.is_users, callers.frames()), None)
        place = self._place(frame.f_code.co_filename, frame.f_lineno) if frame else "it"
        self.obstacles.append(Obstacle(f"{place} {deed}", len(self._heard.calls)))
        raise EndEarly

    def _note(self, error: BaseException) -> None:
        frames = list(traceback.walk_tb(error.__traceback__))
        places = [self._place(frame.f_code.co_filename, line) for frame, line in frames if callers.is_users(frame)]
        place = places[-1] if places else "it"
        if isinstance(error, EndEarly):
            return
        if isinstance(error, SystemExit):
            is_usage = str(frames[-1][0].f_globals.get("__name__")).startswith(("argparse", "click", "typer", "absl"))
            cause = f"{place} {'needs command-line arguments' if is_usage else 'exits'}" if error.code else ""
        else:
            detail = f": {error!s:.100}" if isinstance(error, _SAFE_TO_QUOTE) else ""
            cause = f"{place} fails with {type(error).__name__}{detail}"
        if cause:
            failure = error if isinstance(error, Exception) else None
            self.obstacles.append(Obstacle(cause, len(self._heard.calls), failure))

    def _place(self, file: str, line: int) -> str:
        return place_of(file, line) + ("" if file == self._module.__file__ else f" of {os.path.basename(file)}")
