"""Commands to show to the user. Each has what it needs to work where it is shown."""

import contextvars
import shlex
from collections.abc import Sequence

STORE_OPTIONS: contextvars.ContextVar[Sequence[str]] = contextvars.ContextVar("store_options", default=())
"""Those with which the user has named the store, if they did. The command line sets it."""

NAMESPACE: contextvars.ContextVar[str | None] = contextvars.ContextVar("namespace", default=None)
"""The one that the user gave. It leads to the store, while a task's own may be KFP's."""


def asking(*words: str, namespace: str | None = None) -> str:
    return shlex.join(["kubeflow-adapter", *words, *(["-n", namespace] if namespace else []), *STORE_OPTIONS.get()])


def from_the_shell(name: str) -> str:
    """The value of `--env` for a variable that must not be shown. The shell refuses the command if it lacks it."""
    return f'{name}="${{{name}:?}}"'


def completed(line: str) -> str:
    """For a line of a pod's, which may end in a command, and could not know how the user names the store."""
    return " ".join([line, *map(shlex.quote, STORE_OPTIONS.get())]) if "Log: kubeflow-adapter " in line else line
