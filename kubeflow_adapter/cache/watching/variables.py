"""See which environment variables are read."""

import contextlib
import functools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from kubeflow_adapter import identity, redaction
from kubeflow_adapter.cache.watching import callers, events
from kubeflow_adapter.cache.watching.events import Kind
from kubeflow_adapter.files import is_within, local_among
from kubeflow_adapter.pipeline import env
from kubeflow_adapter.values import digest

ALL = "*"
"""Stands for the set of names, which code depends on if it goes through the whole environment."""

TRACKER = "MLFLOW_TRACKING_URI"  # MLflow sets it whenever it is told where to log.

# These differ from one shell or pod to the next. They count only if the user's code asks for one by its name.
_OF_THE_MACHINE = re.compile(
    r"_|HOME|USER|LOGNAME|PYTHON.*|(LD_LIBRARY_)?PATH|(OLD)?PWD|SHLVL|(COLOR)?TERM.*|TMPDIR|TMUX.*"
    r"|(SSH|XDG|DBUS|KUBERNETES|KFP|KATIB|ARGO|PYTEST|MAKE|MFLAGS).*|.*_NUM_(INTRAOP_)?THREADS"
    r"|.*_SERVICE_(HOST|PORT.*)|.*_PORT(_[0-9]+_(TCP|UDP).*)?"
)
# They read many settings of their own, such as thread counts, which a sweep sets and a run does not.
_FRAMEWORKS = ("tensorflow", "keras", "tf_keras", "tfx", "apache_beam", "numpy", "absl", "google", "grpc", "joblib")
# Beam builds thousands of argument parsers in each step, and argparse reads these for every option.
_OF_THE_TERMINAL = frozenset(("COLUMNS", "LINES", "LANGUAGE", "LANG", "LC_ALL", "LC_MESSAGES"))
# Scripts mention these in passing, and what they lead to counts by itself.
_OF_THE_SHELL = re.compile(r"_|PYTHONPATH|PATH|(OLD)?PWD|SHLVL|TMPDIR|.*_NUM_(INTRAOP_)?THREADS")
_LIKE_A_VARIABLE = re.compile(r"""(?:\$[{(]?|(?i:env)\w*(?:\.get)?[\s.(\[{"']+)([A-Za-z_]\w*)|\b([A-Z][A-Z0-9_]*)\b""")
_ALIAS, _MOST_ALIASES = "#", 500
_PASSING_IT_ON = ("os", "collections", "collections.abc", "_collections_abc", "string", "copy")


def never_counts(name: str) -> bool:
    """Whether a variable is identity, is one of ours, is a credential, or comes from `--secret`."""
    is_identity = name in identity.VARIABLES or name == "HOSTNAME"
    is_secret = name in redaction.CREDENTIALS or name in os.environ.get(redaction.SECRET_NAMES, "").split(",")
    return is_identity or is_secret or name.startswith(env.OWN_PREFIX)


def value_that_counts(name: str, environ: Mapping[str, str]) -> str | None:
    """Which GPUs a step sees makes no difference, unless it is none."""
    value = environ.get(name)
    return None if name == env.GPUS and value and value[0] != "-" else value


def names_that_count(environ: Mapping[str, str]) -> list[str]:
    names = set(environ) - _OF_THE_TERMINAL - {env.GPUS}
    return sorted(name for name in names if not never_counts(name) and not _OF_THE_MACHINE.fullmatch(name))


def mentioned_in(texts: Iterable[str]) -> set[str]:
    """The variables that a child process may have read, given its command line and its files.

    A word that is no variable today may be one tomorrow. It may also be a password, so it is kept as an `alias`.
    """
    words, likely = set[str](), set[str]()
    for text in texts:
        words.update(re.findall(r"[A-Za-z_]\w+|[A-Z]", text))
        likely.update(upper or marked for marked, upper in _LIKE_A_VARIABLE.findall(text))
    unset = {alias(word) for word in likely - os.environ.keys() if not _OF_THE_SHELL.fullmatch(word)}
    found = {name for name in (words | likely) & os.environ.keys() if not _OF_THE_SHELL.fullmatch(name)}
    return found | (unset if len(unset) <= _MOST_ALIASES else {ALL})


def tell_of_tracker(name: str, value: str) -> None:
    path = re.sub(r"^(file:(//)?|sqlite:///)", "", value) if name == TRACKER else ""
    if path and local_among([path]) and not is_within(os.getcwd(), [os.path.abspath(path)]):
        events.tell(Kind.TRACKS_AT, os.path.abspath(path))


def alias(name: str) -> str:
    return f"{_ALIAS}{digest(name)[:6]}"


def name_behind(name: str, environ: Mapping[str, str]) -> str:
    """For an alias, the variable that now has it, if any does. Any other name stays as it is."""
    return _aliases(tuple(environ)).get(name, name) if name.startswith(_ALIAS) else name


@functools.lru_cache(maxsize=2)
def _aliases(names: Sequence[str]) -> dict[str, str]:
    return {alias(name): name for name in names}


@contextlib.contextmanager
def watching() -> Iterator[None]:
    plain: Any = type(os.environ)
    watcher = _Watcher()

    class Watched(plain):
        def __getitem__(self, name: str) -> str:
            if name not in _OF_THE_TERMINAL:
                events.observe(watcher.read, name)
            return plain.__getitem__(self, name)

        def __iter__(self) -> Iterator[str]:
            events.observe(watcher.read, ALL)
            return plain.__iter__(self)

        def __setitem__(self, name: str, value: str) -> None:
            watcher.replaced.add(name)
            plain.__setitem__(self, name, value)
            events.observe(events.tell, Kind.SET, name, digest(name, value))
            tell_of_tracker(name, value)

        def __delitem__(self, name: str) -> None:
            plain.__delitem__(self, name)
            events.observe(events.tell, Kind.SET, name, digest(name, None))

    class WatchedBytes(plain):
        def __getitem__(self, name: bytes) -> bytes:
            events.observe(watcher.read, os.fsdecode(name))
            return plain.__getitem__(self, name)

    os.environ.__class__, os.environb.__class__ = Watched, WatchedBytes
    try:
        yield
    finally:
        os.environ.__class__ = os.environb.__class__ = plain


def _is_read_for_a_framework() -> bool:
    """Or for the standard library. This looks only at the top of the stack, and so is much quicker than `caller`."""
    for frame in callers.frames():
        module = str(frame.f_globals.get("__name__"))
        if module not in _PASSING_IT_ON and not (module == "posixpath" and frame.f_code.co_name == "expandvars"):
            return (callers.is_standard(module) or module.startswith(_FRAMEWORKS)) and not callers.is_users(frame)
    return True


class _Watcher:
    def __init__(self) -> None:
        self.replaced: set[str] = set()  # Reading one of these back says nothing about the environment outside.
        self._has_seen_all = False

    def read(self, name: str) -> None:
        if name in self.replaced or _is_read_for_a_framework() or (asker := callers.caller()) is None:
            return
        if asker.passes_through(*callers.TRACKERS):
            return
        readers = [m for m, function in asker.chain if m not in _PASSING_IT_ON and function != "expandvars"]
        self._has_seen_all |= name == ALL
        is_asked_for = asker.is_for_user and not readers and not self._has_seen_all
        if is_asked_for or not _OF_THE_MACHINE.fullmatch(name):
            events.tell(Kind.VARIABLE, name)
