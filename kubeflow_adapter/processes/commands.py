"""Run a step's command line to its end. Its output goes to the step's log."""

import contextlib
import os
import select
import subprocess
from collections.abc import Callable, Mapping, Sequence

from kubeflow_adapter.errors import AdapterError
from kubeflow_adapter.processes.signals import describe_ending

_KEPT_BYTES = 2**15
_SECONDS_TO_END = 1


class CommandFailed(AdapterError):
    """Its message has the last line of its `errors`."""

    def __init__(self, status: int, errors: str) -> None:
        said = errors.strip().rpartition("\n")[2][-500:]
        super().__init__(describe_ending(status) + (f": {said}" if said else ""))
        self.errors = errors


def run(
    words: Sequence[str], variables: Mapping[str, str], folder: str = ".", reword: Callable[[bytes], bytes] = bytes
) -> None:
    """`variables` are its whole environment. Its errors pass through `reword` on their way to the log."""
    try:
        process = subprocess.Popen(words, env=variables, cwd=folder, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE)
    except OSError as error:
        raise AdapterError(f"{words[0]} could not be started: {error.strerror}") from None
    assert process.stderr is not None
    errors, last = process.stderr.fileno(), b""
    with process:
        try:
            # A server that it leaves behind may keep the pipe open.
            while (is_ready := select.select([errors], [], [], 0.2)[0]) or process.poll() is None:
                if is_ready and not (more := os.read(errors, 2**16)):
                    break
                if is_ready:
                    pass_on(2, reword(more))
                    last = (last + more)[-_KEPT_BYTES:]
            process.wait()
        except BaseException:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_SECONDS_TO_END)
            process.kill()
            raise
    if process.returncode:
        raise CommandFailed(process.returncode, last.decode(errors="replace"))


def pass_on(descriptor: int, content: bytes) -> None:
    with open(descriptor, "wb", closefd=False) as stream:
        stream.write(content)
