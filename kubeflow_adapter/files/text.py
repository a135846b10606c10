"""The small text files that a user names: an Experiment, a manifest, a report."""

import os
import sys
from pathlib import Path

from kubeflow_adapter.errors import BadInput

MAX_FILE_BYTES = 2**20


def read_text(path: str | Path) -> str:
    """Read UTF-8 text, with or without a byte order mark. `-` is standard input."""
    try:
        with open(sys.stdin.fileno() if path == "-" else path, encoding="utf-8-sig", closefd=path != "-") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > MAX_FILE_BYTES:
        raise BadInput(f"{path} is larger than the limit of 1 MiB. Is it the right file?")
    if "\0" in text:
        raise BadInput(f"{path} holds NUL bytes, as UTF-16 does. Save it as UTF-8.")
    return text


def write_text(path: str | Path, text: str) -> None:
    """Write a local file whole or not at all."""
    target = Path(path)
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        if target.exists() and not target.is_file():  # A pipe or device cannot be replaced.
            target.write_text(text, encoding="utf-8")
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_text(text, encoding="utf-8")
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}. Choose another path.") from None
