"""Keep this process from changing anything outside itself, for good. Its files seem to be written, and are not."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection
from typing import Any

from kubeflow_adapter.cache.watching import callers, seccomp
from kubeflow_adapter.cache.watching.accesses import WRITES
from kubeflow_adapter.files.in_memory import MemoryFiles, replaced
from kubeflow_adapter.frontends.stand_in import StandIn

_MOST_SLEEPS = 100
_STARTS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork", "os.forkpty")
_REACHES = ("socket.connect", "socket.sendto", "socket.sendmsg", "socket.getaddrinfo", "socket.gethostbyname")
_CHANGES = ("remove", "rmdir", "mkdir", "rename", "link", "symlink", "truncate", "chmod", "chown", "utime")
_REFUSED = {
    **dict.fromkeys(_STARTS, "starts a program"),
    **dict.fromkeys(_REACHES, "connects to a service"),
    **dict.fromkeys((f"os.{name}" for name in _CHANGES), "changes a file"),
    **dict.fromkeys(("os.kill", "os.killpg"), "signals a process"),
}


def confine(
    home: dict[str, Any],
    written: dict[str, bytes],
    kept: Collection[int],
    refuse: Callable[[str], None],
    reading: Callable[[str], None],
) -> contextlib.ExitStack:
    """The caller must hold on to what this returns.

    Args:
        home: The namespace of the code that is to run.
        written: The files that are in memory, by path.
        kept: The descriptors that stay open.
        refuse: Is told what the code was about to do, and must raise.
        reading: Is told of each file that is read from the disk.
    """
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in set(map(int, os.listdir("/dev/fd"))).difference(kept):  # Logs and connections, above all.
        os.dup2(nowhere, descriptor)
    sys.stdin, sys.stdout, sys.stderr = (open(nowhere, mode, closefd=False) for mode in "rww")  # noqa: SIM115
    sys.dont_write_bytecode = True
    stack = contextlib.ExitStack()
    stack.enter_context(MemoryFiles(written, keeps_writes=True).serving())
    for owner, name, function in _pretences(written, nowhere, refuse):
        if home.get(name) is getattr(owner, name):
            home[name] = function
        stack.enter_context(replaced(owner, name, function))

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            if arguments[2] & WRITES:
                refuse("changes a file")
            reading(os.path.abspath(os.fsdecode(arguments[0])))
        elif event in _REFUSED or (event == "sqlite3.connect" and arguments[0] != ":memory:"):
            refuse(_REFUSED.get(event, "opens a database"))

    sys.addaudithook(audit)
    if not seccomp.obstacle():
        with contextlib.suppress(OSError):  # Then only native code is not held back.
            seccomp.forbid_changes()
    return stack


def _pretences(
    written: dict[str, bytes], nowhere: int, refuse: Callable[[str], None]
) -> list[tuple[Any, str, Callable[..., Any]]]:
    """What a launcher does on its way to submitting has to seem to work."""
    plain_open, plain_stat, plain_run = os.open, os.stat, subprocess.run
    folders, sleeps = set(), iter(range(_MOST_SLEEPS))

    def open_(path: Any, flags: int, *more: Any, **options: Any) -> int:
        return os.dup(nowhere) if flags & WRITES else plain_open(path, flags, *more, **options)

    def stat(path: Any, **options: Any) -> os.stat_result:
        place = "" if isinstance(path, int) else os.path.abspath(os.fsdecode(path))
        return plain_stat(__file__ if place in written else "/" if place in folders else path, **options)

    def rename(source: Any, target: Any, **_: object) -> None:
        with open(source, "rb") as file:
            written[os.path.abspath(target)] = file.read()

    def temporary(mode: str = "w+b", *, suffix: str = "", **_: object) -> Any:
        return open(tempfile.mktemp(suffix), mode)

    def run(*arguments: Any, **options: Any) -> Any:
        frame = next(f for f in callers.frames() if f.f_globals["__name__"] not in (__name__, "subprocess"))
        return StandIn() if callers.is_users(frame) else plain_run(*arguments, **options)

    def sleep(_: float) -> None:
        if next(sleeps, None) is None:
            refuse("waits for something")

    return [
        (os, "open", open_),
        (os, "stat", stat),
        (os, "mkdir", lambda path, *_, **__: folders.add(os.path.abspath(path))),
        *((os, name, rename) for name in ("rename", "replace")),
        *((os, name, lambda *_, **__: 0) for name in ("remove", "unlink", "rmdir", "chmod", "utime", "system")),
        *((shutil, name, lambda *_, **__: None) for name in ("rmtree", "copystat")),
        (subprocess, "call", lambda *_, **__: 0),
        (subprocess, "run", run),
        (tempfile, "NamedTemporaryFile", temporary),
        (time, "sleep", sleep),
    ]
