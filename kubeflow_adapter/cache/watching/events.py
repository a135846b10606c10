"""The things that code can be seen to do, and how they reach whoever is watching."""

import contextlib
import enum
import functools
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar


class Kind(str, enum.Enum):
    READ = "read a file"
    RAN_FILE = "ran a Python file"
    RAN_SCRIPT = "had a child process run a Python file"
    LOOKED_FOR = "asked whether a path exists"
    MEASURED = "asked for the status of a path, which has its size and its time"
    READ_LINK = "asked where a link leads"
    LISTED = "listed the paths that match a pattern"
    MADE = "made a file or a folder, or emptied a file"
    MADE_SCRATCH = "made a temporary file or folder"
    WROTE = "opened for writing, or removed, what was there before"
    APPENDED = "opened a file only to add to its end"
    CONNECTED = "connected to a service"
    MAY_FETCH = "may have got data in a way that cannot be checked"
    TRACKED = "used an experiment tracker"
    STARTED = "started a program"
    RAN_PROGRAM = "ran one of the system's programs, or any that was found by its name"
    VARIABLE = "read a variable"
    SET = "set a variable"
    NAME = "took a name from one of the user's modules"
    FUNCTION = "called one of the user's functions"
    REQUESTED = "sent an HTTP request, with this method"
    TOOK = "read or linked to another step's output by its path"
    LOGGED = "added to a real file, though its other writes are private"
    REFUSED = "was stopped, for this reason"
    # These tell how to take what follows.
    JOINED = "is watched from within, from now on"
    PAUSED = "began or ended work of our own"
    IGNORED = "has this place for its own use"
    TRACKS_AT = "has its tracker keep its files here"
    EXCUSED = "is about to open this path, run this program or connect to this port, and has told what that means"


class Event(NamedTuple):
    """One thing that code was seen to do."""

    kind: Kind
    subject: str  # An absolute path, a pattern, a host, a command line or the name of a variable.
    detail: str = ""  # What was found there at that moment. For NAME and FUNCTION, it is the name within the file.


Listener = Callable[[Event], None]
Value = TypeVar("Value")

_listeners: list[Listener] = []
_audited: dict[str, Callable[..., None]] = {}
_thread = threading.local()
_pauses: list[None] = []


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def tell(kind: Kind, subject: str, detail: str = "") -> None:
    with _observing():
        for listener in _listeners:
            listener(Event(kind, subject, detail))


def observe(observer: Callable[..., None], *arguments: Any) -> None:
    """Call an observer, unless one is at work in this thread: what an observer reads is not the user's doing."""
    if _listeners and not _pauses and not is_observing():
        # The call that is being observed will raise its own error for a bad argument.
        with _observing(), contextlib.suppress(TypeError, ValueError, OSError):
            observer(*arguments)


def is_observing() -> bool:
    return getattr(_thread, "is_observing", False)


def ignore(paths: Iterable[str]) -> None:
    """For the rest of the step, nothing counts that is at or under these paths, such as the local copy of an input."""
    for path in paths:
        tell(Kind.IGNORED, path)


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """What a step's process does within the block is our own work, such as staging its inputs."""
    _pauses.append(None)
    tell(Kind.PAUSED, "begins")
    try:
        yield
    finally:
        _pauses.pop()
        if not _pauses:
            tell(Kind.PAUSED, "ends")


@contextlib.contextmanager
def paused_around(manager: contextlib.AbstractContextManager[Value]) -> Iterator[Value]:
    """Entering and leaving a context are our own work. What happens within it is the step's."""
    with contextlib.ExitStack() as leaving, contextlib.ExitStack() as stack:
        with paused():
            value = stack.enter_context(manager)
        try:
            yield value
        finally:
            leaving.enter_context(paused())


@contextlib.contextmanager
def auditing(handlers: Mapping[str, Callable[..., None]]) -> Iterator[None]:
    """Pass the arguments of these audit events of Python's to their handlers."""
    _add_audit_hook()
    before = dict(_audited)
    _audited.update(handlers)
    try:
        yield
    finally:
        _audited.clear()
        _audited.update(before)


@contextlib.contextmanager
def guarding(guards: Mapping[str, Callable[..., object]]) -> Iterator[None]:
    """Like `auditing`, but before the handlers that there are. A guard stops a call by raising."""

    def guarded(guard: Callable[..., object], then: Callable[..., None] | None, *arguments: Any) -> None:
        if not (_pauses or is_observing()):
            with _observing():
                guard(*arguments)
        if then:
            then(*arguments)

    with auditing({name: functools.partial(guarded, guard, _audited.get(name)) for name, guard in guards.items()}):
        yield


@contextlib.contextmanager
def _observing() -> Iterator[None]:
    before, _thread.is_observing = is_observing(), True
    try:
        yield
    finally:
        _thread.is_observing = before


@functools.cache
def _add_audit_hook() -> None:
    """Python cannot remove a hook. It calls this one even for `id()`, so it has to do next to nothing."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _audited:
            _audited[event](*arguments)

    sys.addaudithook(hook)
