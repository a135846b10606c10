"""What Python's audit events tell of files and processes.

Beside a supervisor, they add what a system call does not show: whose call it is, and the pattern behind a listing.
Without one, as while a pipeline loads, they are all that we see.
"""

import contextlib
import functools
import glob
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import Any

from kubeflow_adapter.cache.watching import callers, events, fingerprints
from kubeflow_adapter.cache.watching.accesses import Accesses
from kubeflow_adapter.cache.watching.events import Kind
from kubeflow_adapter.cache.watching.zones import Zone
from kubeflow_adapter.code_digest import is_source, libraries
from kubeflow_adapter.files import split_at_wildcard

_MAY_BE_SPECIAL = re.compile(r"/(etc|usr|var|lib)|.*(\.py$|mlruns|mlartifacts|wandb|\.git/)")
_HELPER_OF_TRACKERS = re.compile(r"git|uname|nvidia-smi|wandb.*|gpu_stats")


@contextlib.contextmanager
def watching(accesses: Accesses, is_supervised: bool = False, as_real: Callable[[str], str] = str) -> Iterator[None]:
    """`as_real` gives the path that a place in a private folder stands for."""
    audit = _Audit(accesses, is_supervised, as_real)
    absolute = audit.absolute
    observers: dict[str, Any] = {
        "exec": audit.executed,
        "subprocess.Popen": audit.started,
        "sqlite3.connect": audit.opened_database,
        "glob.glob/2": lambda pattern, _, folder, __: audit.matched(pattern, folder or "."),
        "pathlib.Path.glob": lambda folder, pattern: audit.matched(pattern, folder),
        "pathlib.Path.rglob": lambda folder, pattern: audit.matched(f"**/{pattern}", folder),
    }
    if not is_supervised:
        observers |= {
            "os.mkdir": lambda path, mode, _: accesses.made_folder(absolute(path), is_private=mode == 0o700),
            "os.symlink": lambda to, link, __: accesses.made_link(absolute(link), os.fsdecode(to)),
            "os.rename": lambda source, target, *_: accesses.copied(absolute(source), absolute(target), True),
            "os.link": lambda source, target, *_: accesses.copied(absolute(source), absolute(target)),
            "os.remove": lambda path, folder: accesses.removed(absolute(path)) if folder in (None, -1) else None,
            "os.posix_spawn": lambda _, words, __: _started(words),
            "os.exec": lambda _, words, __: _started(words),
            "os.system": _started,
        }
    handlers: dict[str, Any] = {
        name: functools.partial(events.observe, observer) for name, observer in observers.items()
    }
    with events.auditing(handlers | {"open": audit.opening, "os.listdir": audit.listing, "os.scandir": audit.listing}):
        sys.meta_path.insert(0, audit)
        try:
            yield
        finally:
            sys.meta_path.remove(audit)


def depends_on(path: str) -> None:
    """Tell of a file that stands for something which the step uses, though the step never opens it."""
    events.tell(Kind.READ, path, fingerprints.version(path))


class _Audit:
    def __init__(self, accesses: Accesses, is_supervised: bool, as_real: Callable[[str], str]) -> None:
        self._accesses, self._is_supervised, self._as_real = accesses, is_supervised, as_real

    def absolute(self, path: Any) -> str:
        return self._as_real(os.path.abspath(os.fsdecode(path)))

    def opening(self, path: Any, _mode: object, flags: int) -> None:
        """The supervisor sees to all but Python's files and the system's. A step may open a great many others."""
        is_plain = self._is_supervised and type(path) is str and not _MAY_BE_SPECIAL.match(path)
        if not (is_plain or isinstance(path, int)):
            events.observe(self._opened, path, flags)

    def _opened(self, path: Any, flags: int) -> None:
        zone = self._accesses.zones.of(path := self.absolute(path))
        if zone is Zone.TRACKER and not flags & (os.O_WRONLY | os.O_CREAT):
            _read_from_tracker()
        if "/.git/" in path and _is_for_tracker():  # It notes the commit, which no result depends on.
            events.tell(Kind.EXCUSED, path)
            return
        if zone is Zone.LIBRARY or (self._is_supervised and zone is not Zone.SYSTEM and path[-3:] != ".py"):
            return
        asker, is_read = callers.caller(), not flags & (os.O_WRONLY | os.O_CREAT)
        if zone is Zone.SYSTEM and asker and asker.is_users_own_call:
            self._accesses.named.add(path)
        if asker or not (is_read or self._is_supervised):
            self._accesses.opened(path, flags, is_private=True)

    def opened_database(self, name: Any) -> None:
        path = os.fsdecode(name).removeprefix("file:").partition("?")[0]
        if self._accesses.zones.of(self.absolute(path)) is Zone.TRACKER:
            _read_from_tracker()
        elif path not in ("", ":memory:") and not self._is_supervised:
            self._accesses.opened(self.absolute(path), os.O_RDWR | os.O_CREAT)
            self._accesses.opened(self.absolute(path + "-wal"), os.O_RDWR)

    def started(self, program: Any, words: Any, *_: object) -> None:
        if _HELPER_OF_TRACKERS.fullmatch(name := os.path.basename(os.fsdecode(program))) and _is_for_tracker():
            events.tell(Kind.EXCUSED, name)
            events.tell(Kind.TRACKED, "its tracker")
        elif not self._is_supervised:
            _started(words)

    def executed(self, code: object) -> None:
        """Python runs a module's top level with `exec`, however it was found."""
        if isinstance(code, CodeType) and code.co_name == "<module>" and is_source(code.co_filename):
            path = self.absolute(code.co_filename)
            if libraries.is_users(path) and self._accesses.zones.of(path) is not Zone.NOWHERE:
                events.tell(Kind.RAN_FILE, path, fingerprints.version(path))

    def listing(self, folder: Any) -> None:
        if self._is_supervised and events.is_observing():  # The supervisor sees an observer's own listings too.
            events.tell(Kind.EXCUSED, self.absolute(folder))
        events.observe(self._listed, folder)

    def _listed(self, folder: Any) -> None:
        if isinstance(folder, int) or self._accesses.zones.of(folder := self.absolute(folder or ".")) is Zone.LIBRARY:
            return
        if self._accesses.zones.of(folder) is Zone.TRACKER:
            _read_from_tracker()
        asker = callers.caller()
        # A glob has raised an event with its pattern, which says more exactly what it depends on.
        is_excused = not asker or asker.passes_through("glob") or any(_is_path_glob(*link) for link in asker.chain)
        if self._is_supervised and is_excused:
            events.tell(Kind.EXCUSED, folder)
        elif not (self._is_supervised or is_excused):
            self._accesses.listed(folder)

    def matched(self, pattern: Any, folder: Any) -> None:
        whole = os.path.normpath(os.path.join(glob.escape(self.absolute(folder)), os.fsdecode(pattern)))
        if callers.caller() is None:
            return
        if self._is_supervised:  # It looks for us, since it would take our own looks for the step's.
            events.tell(Kind.LISTED, whole)
        else:
            listed(self._accesses, whole)

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> None:
        """An import looks in each folder of its path. A module that is put there later may be found in its place."""
        events.observe(self._looked_for_module, name, path or sys.path)

    def _looked_for_module(self, name: str, folders: Sequence[str]) -> None:
        asker = callers.caller(is_import=True)
        if asker is None or not asker.is_users_own_call or callers.is_standard(name):
            return
        for folder in map(os.path.abspath, folders):
            stem = os.path.join(folder, name.rpartition(".")[2])
            if libraries.is_editable(stem + ".py") and os.path.isdir(folder):
                for path in (f"{stem}.py", f"{stem}/__init__.py"):
                    self._accesses.looked_for(path)


def listed(accesses: Accesses, pattern: str) -> None:
    folder, rest = split_at_wildcard(pattern)
    if rest:
        accesses.listed(folder, rest)
    else:
        accesses.looked_for(folder)


def _is_for_tracker() -> bool:
    return any(str(frame.f_globals.get("__name__")).startswith(callers.TRACKERS) for frame in callers.library_frames())


def _read_from_tracker() -> None:
    """Its files never count while it reads them itself."""
    if (asker := callers.caller()) and asker.is_for_user and not asker.passes_through(*callers.TRACKERS):
        events.tell(Kind.MAY_FETCH, "it reads its tracker's files")


def _started(words: Any) -> None:
    if (asker := callers.caller()) and asker.is_for_user:
        line = shlex.join(map(os.fsdecode, words)) if isinstance(words, list | tuple) else os.fsdecode(words)
        events.tell(Kind.STARTED, line)


def _is_path_glob(module: str, function: str) -> bool:
    return module.startswith("pathlib") and function.endswith("glob")
