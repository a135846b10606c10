"""Take secrets out of what the user's code prints, on its way to the log."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any

from kubeflow_adapter import redaction


class LogFilter:
    """For a step's process. A filter is a process too, so that a server which the step leaves behind can go on."""

    def __init__(self, out: int, err: int) -> None:
        self._filters: list[subprocess.Popen[bytes]] = []
        self.streams = [
            out,
            err,
        ]  # The descriptors of the step's output and errors. Without secrets, it needs no filter.
        if secrets := redaction.for_filter():
            output = self._start(out, secrets)
            self.streams = [output, output if os.path.sameopenfile(out, err) else self._start(err, secrets)]

    def hand_over(self) -> None:
        """Call this once the step has its descriptors."""
        for process in self._filters:
            assert process.stdin is not None
            process.stdin.close()

    def finish(self) -> None:
        for process in self._filters:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.5)

    def _start(self, target: int, secrets: dict[str, str]) -> int:
        command = [sys.executable, "-IS", redaction.__file__]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=target, start_new_session=True)
        assert process.stdin is not None
        process.stdin.write(json.dumps(secrets).encode() + b"\n")
        process.stdin.flush()
        self._filters.append(process)
        return process.stdin.fileno()


class _Rewording:
    def __init__(self, stream: Any, reword: Callable[[str], str]) -> None:
        self._stream, self._reword = stream, reword

    def write(self, text: str) -> int:
        self._stream.write(self._reword(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def for_python(reword: Callable[[str], str] = redaction.scrubbed) -> Iterator[None]:
    """For the user's code that runs in this process."""
    out, err = _Rewording(sys.stdout, reword), _Rewording(sys.stderr, reword)
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        yield
