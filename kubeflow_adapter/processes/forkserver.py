"""A process that does nothing but fork, so that each of its children starts from the same state.

A sweep has one that has imported TensorFlow, and forks it for each trial. A run has one that has loaded the
pipeline, and forks it for each step. The server never opens a store or starts a thread, because a fork that is made
after either can hang. When its owner is gone, it ends its children.
"""

import contextlib
import os
import signal
import socket
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from multiprocessing import reduction
from multiprocessing.connection import Connection, Pipe, wait
from typing import IO, Any

import psutil

from kubeflow_adapter.errors import AdapterError
from kubeflow_adapter.processes import forking, program
from kubeflow_adapter.processes.forking import GRACE_SECONDS


@dataclass(frozen=True)
class Ended:
    """The last message from a child. A negative status is the signal that ended it."""

    status: int


class ServerLost(AdapterError):
    """The fork server itself has ended."""


class Child:
    """One process of a fork server."""

    def __init__(self, server: "ForkServer", line: Connection, news: Connection) -> None:
        self._server, self._line, self._news = server, line, news
        self._pid: int | None = None
        self.ended: Ended | None = None

    @property
    def pid(self) -> int:
        if self._pid is None:
            self._pid = self._from_server()
        return self._pid

    @property
    def connections(self) -> list[Connection]:
        """Wait on these, with `multiprocessing.connection.wait`, to learn that `poll` may have a message."""
        return [connection for connection in (self._line, self._news) if not connection.closed]

    def send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # If the child is gone, `poll` will say how it ended.
            self._line.send(message)

    def poll(self) -> Any:
        """The child's next message, or None if there is none yet. After its last message comes `Ended`.

        Raises:
            ServerLost: The server was killed. So is this child, now.
        """
        while self.ended is None and self._news.poll():
            if self._pid is None:
                self._pid = self._from_server()
            else:
                self.ended = Ended(self._from_server())
                self._news.close()
        if not self._line.closed and self._line.poll():
            with contextlib.suppress(EOFError, OSError):
                return self._line.recv()
            self._line.close()
        if self.ended:
            self._line.close()
        return self.ended

    def receive(self, timeout: float | None = None) -> Any:
        """Like `poll`, but it waits for a message, or until the time is up."""
        while (message := self.poll()) is None:
            if not wait(self.connections, timeout):
                break
        return message

    def take_descriptor(self) -> int | str:
        """Wait for an open file that the child is about to send, or for its word on why there is none."""
        try:
            return self._line.recv() or reduction.recv_handle(self._line)
        except (EOFError, OSError):
            return "its process has ended"

    def signal(self, number: int) -> None:
        if self.ended is None:
            forking.send_signal(self.pid, number)

    def _from_server(self) -> int:
        try:
            return self._news.recv()
        except (EOFError, OSError):
            if self._pid is not None:
                forking.send_signal(self._pid, signal.SIGKILL)
            self.ended = Ended(-signal.SIGKILL)
            raise self._server.lost() from None


class ForkServer:
    """The owner's end. Make one with `spawned` or `forked`, and close it when you are done."""

    def __init__(self, pid: int, control: socket.socket, output: IO[bytes] | None = None) -> None:
        self._process, self._control, self._output = psutil.Process(pid), control, output
        self._requests = Connection(os.dup(control.fileno()))
        self._children: list[Child] = []

    @classmethod
    def spawned(cls, environment: Mapping[str, str], modules: Sequence[str]) -> "ForkServer":
        """A new Python process that imports these modules. Each of its children leads a process group of its own."""
        ours, theirs = socket.socketpair()
        output = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            server = cls(forking.spawn(theirs.fileno(), environment, output.fileno()), ours, output)
        server.preload(modules)
        return server

    @classmethod
    def forked(cls, inherited: object = None) -> "ForkServer":
        """A copy of this process as it is now. Its children stay in our process group, so a debugger works there."""
        ours, theirs = socket.socketpair()
        files = program.open_files()
        program.flush(files)  # Otherwise each child would write out its own copy of what is in their buffers.
        pid = os.fork()
        if pid == 0:
            ours.close()
            forking.serve(theirs, inherited, files, own_groups=False)
        theirs.close()
        return cls(pid, ours)

    def preload(self, modules: Sequence[str]) -> None:
        """Import libraries in the server, so that later children need not."""
        if modules:
            self._request(list(modules))

    def start(
        self,
        function: Callable[..., None],
        *arguments: object,
        log: str | None = None,
        streams: Sequence[int] = (1, 2),
        has_input: bool = False,
    ) -> Child:
        """Run `function(parent, *arguments)` in a new process. Its output is appended to `log`, or to `streams`.

        If it `has_input`, that is our own standard input.
        """
        (line, their_line), (news, their_news) = Pipe(), Pipe(duplex=False)
        with their_line, their_news, contextlib.ExitStack() as stack:
            if log is not None:
                streams = [stack.enter_context(open(log, "ab")).fileno()] * 2
            source = 0 if has_input else stack.enter_context(open(os.devnull, "rb")).fileno()
            self._request(None, [source, *streams, their_line.fileno(), their_news.fileno()])
        child = Child(self, line, news)
        child.send((function, arguments))
        self._children = [*(other for other in self._children if other.ended is None), child]
        return child

    def close(self) -> None:
        """End the server, and any child that is still running."""
        self._requests.close()
        self._control.close()
        running = [child for child in self._children if child.ended is None]
        with contextlib.suppress(psutil.TimeoutExpired, KeyboardInterrupt):
            self._process.wait(GRACE_SECONDS + 2 if running else 0)
        with contextlib.suppress(psutil.NoSuchProcess):
            self._process.kill()
        for child in running:
            with contextlib.suppress(ServerLost):
                while child.ended is None:  # It is killed, unless the server said that it had ended.
                    child.receive()
        with contextlib.suppress(ChildProcessError):
            os.waitpid(self._process.pid, 0)
        if self._output:
            self._output.close()

    def lost(self) -> ServerLost:
        status = self._process.wait()
        if self._output is None or not status or status < 0:
            return ServerLost("was killed")
        self._output.seek(0)
        last_line = self._output.read().decode(errors="replace").strip().rpartition("\n")[2][-300:]
        return ServerLost(f"failed ({last_line})")

    def _request(self, modules: list[str] | None, descriptors: Sequence[int] = ()) -> None:
        try:
            self._requests.send(modules)
            if descriptors:
                socket.send_fds(self._control, [b"."], descriptors)
        except OSError:
            raise self.lost() from None


def call_in_child(function: Callable[[], Any]) -> Any:
    """Call a function in a fork, and return or raise what it does. Whatever it opens leaves this process as it was."""
    ours, theirs = Pipe(duplex=False)
    program.flush()
    pid = os.fork()
    if pid == 0:
        program.run_and_exit(lambda: theirs.send(_outcome_of(function)))
    theirs.close()
    try:
        result, error = ours.recv()
    except EOFError:
        raise AdapterError("A helper process ended without an answer. Its output is above.") from None
    finally:
        ours.close()
        os.waitpid(pid, 0)
    if error is not None:
        raise error
    return result


def _outcome_of(function: Callable[[], Any]) -> tuple[Any, AdapterError | None]:
    try:
        return function(), None
    except AdapterError as error:
        return None, error
