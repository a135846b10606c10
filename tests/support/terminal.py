"""Type at a command, on a real terminal."""

import contextlib
import os
import pty
import sys

import psutil

from tests.support.zygote import eventually


def converse(arguments, keys):
    """For a workspace's `python`. It types each key at a prompt of pdb's, prints the screen, and exits as they do."""
    from kubeflow_adapter.cli import main

    pid, screen = pty.fork()
    if not pid:
        sys.stdin = open(0, closefd=False)  # noqa: SIM115
        try:
            main(arguments)
        except SystemExit as ended:
            os._exit(ended.code or 0)
    seen, typed = b"", 0
    with contextlib.suppress(OSError):
        while more := os.read(screen, 4096):
            seen += more
            if seen.count(b"(Pdb) ") > typed:
                _wait_until_it_reads(screen)
                os.write(screen, keys[typed].encode() + b"\n" * keys[typed].isprintable())
                typed += 1
    print(seen.decode().replace("\r\n", "\n"))
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _wait_until_it_reads(screen):
    """Python does not notice a Ctrl-C that comes after it has shown a prompt and before it has begun to read."""
    eventually(lambda: psutil.Process(os.tcgetpgrp(screen)).status() == psutil.STATUS_SLEEPING)


def typing_at(workspace, *arguments, keys=(), status=0):
    code = f"from tests.support.terminal import converse; converse({list(arguments)!r}, {list(keys)!r})"
    return workspace.python(code, status).out
