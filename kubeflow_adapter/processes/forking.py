"""What runs inside a fork server. `forkserver.py` is the other end, which its owner holds."""

import contextlib
import gc
import importlib
import os
import signal
import socket
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any, NoReturn

from kubeflow_adapter.code_digest import libraries
from kubeflow_adapter.processes import generators, program

GRACE_SECONDS = 5  # How long a child has between SIGTERM and SIGKILL.


@dataclass(frozen=True)
class Parent:
    """What a child's function is given as its first argument."""

    line: Connection  # It leads to the owner of the server.
    inherited: Any  # The object that the server was forked with.


def spawn(descriptor: int, environment: Mapping[str, str], output: int) -> int:
    """Start a server in a new Python process, and return its id."""
    boot = (
        f"import socket, sys; sys.path[:] = {sys.path!r}; from {__name__} import serve; "
        f"serve(socket.socket(fileno={descriptor}))"
    )
    os.set_inheritable(descriptor, True)
    streams = [
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        (os.POSIX_SPAWN_DUP2, output, 1),
        (os.POSIX_SPAWN_DUP2, output, 2),
    ]
    # In a group of its own, Ctrl-C reaches only its owner, which then ends everything in order.
    command = [sys.executable, "-c", boot]
    return os.posix_spawn(sys.executable, command, {**os.environ, **environment}, file_actions=streams, setpgroup=0)


def serve(
    control: socket.socket, inherited: Any = None, files: Sequence[Any] = (), own_groups: bool = True
) -> NoReturn:
    server = _Server(control, inherited, files, own_groups)
    try:
        with contextlib.suppress(EOFError, OSError):
            program.with_room(server.serve)  # Its children have that room too.
    finally:
        server.end_children()
        os._exit(0)


def send_signal(pid: int, number: int) -> None:
    """Signal a child, and all of its process group if it leads one."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        try:
            os.killpg(pid, number)
        except ProcessLookupError:
            os.kill(pid, number)


def frameworks_imported_since(module: str) -> list[str]:
    """The modules that were imported after this one, and that a server can safely import for later children."""
    later = []
    for name in reversed(sys.modules):  # Even a look at the thousands before would copy their pages into this fork.
        if name == module:
            break
        later.append(name)
    files = {name: getattr(sys.modules.get(name), "__dict__", {}).get("__file__") for name in reversed(later)}
    # A pipeline's own module may be installed, or lie inside TFX, and must still be loaded by each trial.
    return [
        name
        for name, file in files.items()
        if isinstance(file, str) and libraries.is_framework(file) and ".examples" not in name
    ]


def newest_module() -> str:
    return next(reversed(sys.modules))


class _Server:
    def __init__(self, control: socket.socket, inherited: Any, files: Sequence[Any], own_groups: bool) -> None:
        self._control, self._requests = control, Connection(os.dup(control.fileno()))
        self._inherited, self._files, self._own_groups = inherited, files, own_groups
        self._children: dict[int, Connection] = {}  # Each one's id, and where to send the news of its end.
        self._woken, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        signal.set_wakeup_fd(self._waker.fileno(), warn_on_full_buffer=False)
        # A signal to the whole process group is for the owner and the children. The server reports how they end.
        ours = {signal.SIGCHLD: lambda *_: None, signal.SIGINT: signal.SIG_IGN, signal.SIGTERM: signal.SIG_IGN}
        self._handlers = {number: signal.signal(number, handler) for number, handler in ours.items()}  # type: ignore[arg-type]
        gc.freeze()  # Otherwise each child's garbage collector touches, and so copies, every page.

    def serve(self) -> None:
        while True:
            ready = wait([self._requests, self._woken])
            if self._woken in ready:
                self._woken.recv(4096)
                self._report_endings()
            if self._requests in ready:
                modules = self._requests.recv()
                if modules is None:
                    self._fork(*socket.recv_fds(self._control, 1, 5)[1])
                else:
                    self._import(modules)

    def end_children(self) -> None:
        for number in (signal.SIGTERM, signal.SIGKILL):
            for pid in self._children:
                send_signal(pid, number)
            deadline = time.monotonic() + GRACE_SECONDS
            while self._children and time.monotonic() < deadline:
                time.sleep(0.02)
                self._report_endings()

    def _report_endings(self) -> None:
        for pid in list(self._children):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                with contextlib.suppress(OSError):
                    os.killpg(pid, signal.SIGKILL)  # As in a pod, nothing that it started outlives it.
                with self._children.pop(pid) as news, contextlib.suppress(OSError):
                    news.send(os.waitstatus_to_exitcode(status))

    def _import(self, modules: Iterable[str]) -> None:
        with program.importing_quickly():
            for module in modules:
                with contextlib.suppress(Exception):  # The child that needs it will say what is wrong.
                    importlib.import_module(module)
            libraries.read_ahead()
            gc.freeze()

    def _fork(self, *descriptors: int) -> None:
        (*streams, line, news), pid = descriptors, os.fork()
        for number, stream in enumerate(streams):
            if pid == 0:
                os.dup2(stream, number)
            if pid or stream != number:
                os.close(stream)
        if pid == 0:
            os.close(news)
            program.run_and_exit(lambda: self._be_child(Connection(line)), self._files)
        os.close(line)
        if self._own_groups:
            with contextlib.suppress(OSError):  # Both sides do this, since either may be the first to rely on it.
                os.setpgid(pid, pid)
        self._children[pid] = Connection(news)
        with contextlib.suppress(OSError):
            self._children[pid].send(pid)

    def _be_child(self, line: Connection) -> None:
        if self._own_groups:
            os.setpgid(0, 0)
        signal.set_wakeup_fd(-1)
        for number, handler in self._handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)
        for end in (self._control, self._woken, self._waker):
            end.close()
        for connection in (self._requests, *self._children.values()):
            connection.close()
        os.set_inheritable(line.fileno(), False)
        generators.reseed()  # Otherwise every child would draw the same "random" numbers.
        function, arguments = line.recv()
        function(Parent(line, self._inherited), *arguments)
