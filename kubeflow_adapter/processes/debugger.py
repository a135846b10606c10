"""pdb for the user's code, whose output goes to a log. Where nobody can type, a breakpoint is an error."""

import contextlib
import fcntl
import functools
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

import wrapt

from kubeflow_adapter.cache.watching import events
from kubeflow_adapter.code_digest import is_source, libraries
from kubeflow_adapter.processes import program

ANY_STEP = "kubeflow-adapter debug PIPELINE RUN_OR_TRIAL STEP"


@dataclass(frozen=True)
class Debugging:
    """What a breakpoint or a failure leads to."""

    has_keyboard: bool = False  # Whether pdb may read this process's standard input.
    stops_at_failure: bool = False
    command: str = ANY_STEP  # What to offer in place of a breakpoint.


class NoDebugger(RuntimeError):
    """A breakpoint was reached where nobody can type."""


_sessions: list[Debugging] = []
_keyboard = 0


def is_at_terminal() -> bool:
    """Not in the background, where reading would stop the whole command."""
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return os.isatty(0)


def current() -> Debugging:
    return _sessions[-1] if _sessions else Debugging()


def keyboard() -> int:
    """The descriptor that pdb reads."""
    return _keyboard


def reserve_keyboard() -> None:
    """Leave the step no input, as in a pod. It would wait for an answer to a question that only its log shows."""
    global _keyboard
    _keyboard = os.dup(0)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)


@contextlib.contextmanager
def ready(debugging: Debugging) -> Iterator[None]:
    """Within the block, `breakpoint()` and `pdb.set_trace()` are ours."""
    _hook_pdb()
    before = sys.breakpointhook
    if os.environ.get("PYTHONBREAKPOINT") != "0":
        sys.breakpointhook = lambda *_, **__: _stop_in(sys._getframe(1))
    _sessions.append(debugging)
    try:
        yield
    finally:
        _sessions.pop()
        sys.breakpointhook = before


def after_failure(error: BaseException, told: str = "") -> None:
    """Under `debug`, print what is `told`, and stop in the innermost of the user's frames."""
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
    if current().stops_at_failure and type(error).__name__ != "BdbQuit":
        print(told, end="", file=sys.stderr, flush=True)
        debugger = _debugger()
        depth = next((n for n, file in enumerate(reversed(files)) if is_source(file) and libraries.is_users(file)), 0)
        debugger.cmdqueue += [f"up {depth}"] * bool(depth)
        debugger.reset()
        debugger.interaction(None, error.__traceback__)


@functools.cache
def _hook_pdb() -> None:
    def set_trace(plain: Any, _: object, arguments: Any, keywords: Any) -> None:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith("wrapt"):
            frame = frame.f_back
        if _sessions:
            _stop_in(frame)
        else:
            plain(*arguments, **keywords)

    wrapt.register_post_import_hook(lambda pdb: wrapt.wrap_function_wrapper(pdb, "set_trace", set_trace), "pdb")


def _stop_in(frame: FrameType) -> None:
    if not current().has_keyboard:
        raise NoDebugger(f"It reached a breakpoint, and has no terminal. To stop there, run: {current().command}")
    events.tell(events.Kind.MAY_FETCH, "a debugger stopped in it")  # What is typed there can change its result.
    _debugger().set_trace(frame)


def _debugger() -> Any:
    with events.paused():
        import pdb

        class Debugger(pdb.Pdb):
            def interaction(self, *where: Any) -> None:
                with _at_keyboard():
                    super().interaction(*where)

        return Debugger(nosigint=True)


@contextlib.contextmanager
def _at_keyboard() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        streams = {0: _keyboard}
        if os.isatty(_keyboard):
            stack.callback(os.close, terminal := os.open(os.ttyname(_keyboard), os.O_RDWR | os.O_NOCTTY))
            fcntl.flock(terminal, fcntl.LOCK_EX)  # Steps that run side by side take turns.
            stack.enter_context(_in_foreground(terminal))
            streams |= {1: terminal, 2: terminal}
        program.flush()
        for stream, target in streams.items():
            stack.callback(os.close, before := os.dup(stream))
            stack.callback(os.dup2, before, stream)
            os.dup2(target, stream)
        stack.callback(program.flush)
        yield


@contextlib.contextmanager
def _in_foreground(terminal: int) -> Iterator[None]:
    """Alone there, so that Ctrl-C clears the prompt, and does not end the command that waits for the step."""

    def hand_to(group: int) -> None:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
        os.tcsetpgrp(terminal, group)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # Only our controlling terminal has a foreground to hand over.
            stack.callback(hand_to, os.tcgetpgrp(terminal))
            if (group := os.getpgrp()) != os.getpid():
                os.setpgid(0, 0)
                stack.callback(os.setpgid, 0, group)
            hand_to(os.getpgrp())
        if threading.current_thread() is threading.main_thread():  # The shell would not learn of a Ctrl-Z.
            stack.callback(signal.signal, signal.SIGTSTP, signal.signal(signal.SIGTSTP, signal.SIG_IGN))
        yield
