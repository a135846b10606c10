"""Answers go to stdout, progress and errors to stderr, and TensorFlow's chatter to a file."""

import contextlib
import fcntl
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.files import write_text
from kubeflow_adapter.files.local import LocalFiles, check_temporary_folder
from kubeflow_adapter.results import Answer
from kubeflow_adapter.values import printable

_real_stderr: list[TextIO] = []


def answer(as_json: bool, document: object, lines: Iterable[str]) -> None:
    text = json.dumps(document, indent=2, allow_nan=False) if as_json else "\n".join(map(printable, lines)).rstrip()
    sys.stdout.flush()
    sys.stdout.buffer.write(f"{text}\n".encode(sys.stdout.encoding, errors="replace"))
    sys.stdout.flush()


def show(result: Answer, as_json: bool) -> None:
    answer(as_json, result.to_json(), result.lines())


def deliver(text: str, out: str | None, as_json: bool, document: object) -> None:
    """Write a text to a file, or else to stdout, where JSON takes its place if that was asked for."""
    if out not in (None, "-"):
        write_text(str(out), text)
        answer(as_json, document, [f"Wrote {out}"])
    elif as_json:
        answer(True, document, [])
    else:
        sys.stdout.buffer.write(text.encode())
        sys.stdout.flush()


def tell(message: str) -> None:
    lines = map(printable, message.split("\n"))
    print("\n".join(lines), file=_real_stderr[-1] if _real_stderr else sys.stderr, flush=True)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        tell(f"Warning: {warning}.")


class Diversion:
    """Where this process's own output is going."""

    def __init__(self, spool: Any) -> None:
        self._spool = spool

    def keep_in(self, path: Path) -> str | None:
        """Keep the output, past and future, in a file. Until then nothing is left behind."""
        if self._spool is None:
            return None
        try:
            LocalFiles().make_shared(str(path.parent))
            path.parent.mkdir(parents=True, exist_ok=True)
            with open(path, "ab") as log:
                with contextlib.suppress(OSError):  # `logs -f` learns from this that more may come.
                    fcntl.flock(log, fcntl.LOCK_SH)
                self._spool.seek(0)
                shutil.copyfileobj(self._spool, log)
                _point(log.fileno(), log.fileno())
        except (OSError, BadInput):  # With a remote root, the log would be in a pod's read-only working folder.
            warn([f"the steps' output is not kept, because {path} cannot be written"])
            return None
        return str(path)


@contextlib.contextmanager
def diverted(verbose: bool = False) -> Iterator[Diversion]:
    """Keep stdout for the answer. C++ libraries write to the descriptors, so those are what is moved."""
    check_temporary_folder()
    with open(os.dup(1), "w") as out, open(os.dup(2), "w", errors="replace") as err, tempfile.TemporaryFile() as spool:
        target = err if verbose else spool
        _point(target.fileno(), target.fileno())
        _real_stderr.append(err)
        try:
            yield Diversion(None if verbose else spool)
        finally:
            _real_stderr.pop()
            _point(out.fileno(), err.fileno())


def _point(out: int, err: int) -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):  # A log on a full disk must not keep the answer from the user.
            stream.flush()
    os.dup2(out, 1)
    os.dup2(err, 2)
