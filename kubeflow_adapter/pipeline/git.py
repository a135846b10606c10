"""The git commit that a pipeline's code comes from. It is recorded with each step, and is in no key."""

import contextlib
import os
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

# A sweep sets it for its trials, whose code is read once. An image may set it too.
VARIABLE = "KUBEFLOW_ADAPTER_GIT_COMMIT"

_SECONDS_AT_MOST = 30


def state_of(folder: str, sources: Iterable[str]) -> str:
    """The commit's hash, followed by `-dirty` or `-unchecked` where that applies. It is empty outside a checkout.

    A checkout is dirty if a tracked file has changed, or if one of the pipeline's `sources` is not tracked.
    """
    if os.environ.get(VARIABLE):
        return os.environ[VARIABLE]
    top = next((above for above in (Path(folder), *Path(folder).parents) if os.path.exists(above / ".git")), None)
    if top is None:
        return ""
    try:
        status = _git(top, "status", "--porcelain=v2", "--branch", "--untracked-files=no")
        own = [file for file in sources if Path(file).is_relative_to(top)]
        is_dirty = re.search("^[^#]", status, re.MULTILINE) or (own and _git(top, "ls-files", "--others", "--", *own))
    except (OSError, subprocess.SubprocessError):
        return _from_references(top / ".git")
    commit = re.search(r"^# branch\.oid (\w+)", status, re.MULTILINE)
    return f"{commit[1]}{'-dirty' if is_dirty else ''}" if commit else ""


def _git(top: Path, *words: str) -> str:
    command = ["git", "--no-optional-locks", "--literal-pathspecs", f"--git-dir={top / '.git'}", "-C", str(top), *words]
    done = subprocess.run(command, capture_output=True, check=True, timeout=_SECONDS_AT_MOST, errors="replace")
    return done.stdout


def _from_references(git_folder: Path) -> str:
    """An image has neither git nor the history. It has only the few files that name the commit."""
    with contextlib.suppress(OSError):
        head = (git_folder / "HEAD").read_text().strip().removeprefix("ref: ")
        if (git_folder / head).is_file():
            head = (git_folder / head).read_text().strip()
        elif head.startswith("refs/"):
            packed = (line.split() for line in (git_folder / "packed-refs").read_text().splitlines())
            head = next((words[0] for words in packed if words[1:] == [head]), "")
        return f"{head}-unchecked" if re.fullmatch("[0-9a-f]{40,64}", head) else ""
    return ""
