"""The ways in which a step is ended from outside."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

from kubeflow_adapter.errors import AdapterError


class Stopped(BaseException):
    """Ends a step from outside. No `except Exception` in the user's code can swallow it."""


class Terminated(Stopped):
    """The process got SIGTERM."""

    def __init__(self, message: str = "it was ended by SIGTERM") -> None:
        super().__init__(message)


class StepDied(AdapterError):
    """A step's process ended without a result. A negative `status` is the signal that ended it."""

    def __init__(self, status: int) -> None:
        super().__init__(describe_ending(status))
        self.status = status

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return StepDied, (self.status,)


def describe_ending(status: int) -> str:
    if status == -signal.SIGKILL:
        return "its process was killed by SIGKILL, most likely for lack of memory"
    if status < 0:
        return f"its process was killed by {signal.Signals(-status).name}"
    return f"its process exited with status {status}"


_replaced: list[tuple[Any, Any]] = []  # Each handler of ours that is installed, with the one that it replaced.
_forking = threading.local()


@contextlib.contextmanager
def on_sigterm(react: Callable[[], None]) -> Iterator[None]:
    """Call `react` on the first SIGTERM within the block. A second one must not cut the cleaning up short.

    A process that is forked within the block does not inherit this, so `terminate` ends it as usual.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    has_reacted = False

    def handle(*_: object) -> None:
        nonlocal has_reacted
        if not has_reacted:
            has_reacted = True
            react()

    before = signal.signal(signal.SIGTERM, handle)
    _replaced.append((handle, before))
    try:
        yield
    finally:
        _replaced[:] = [pair for pair in _replaced if pair[0] is not handle]
        if signal.getsignal(signal.SIGTERM) is handle:
            signal.signal(signal.SIGTERM, before)


def raise_terminated() -> None:
    raise Terminated


def _hold_sigterm() -> None:
    """Otherwise a SIGTERM that reaches a new child at once would go to our handler, and be lost."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def _release_sigterm() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _remove_our_handlers() -> None:
    while _replaced:
        ours, before = _replaced.pop()
        if signal.getsignal(signal.SIGTERM) is ours:
            signal.signal(signal.SIGTERM, before)
    _release_sigterm()


os.register_at_fork(before=_hold_sigterm, after_in_parent=_release_sigterm, after_in_child=_remove_our_handlers)
