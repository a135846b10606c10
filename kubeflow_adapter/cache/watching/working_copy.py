"""Where system calls cannot be watched, a trial's step runs in a copy of the working folder, with its own TMPDIR.

Python's audit events stop its other writes. What native code and child processes write elsewhere goes unseen.
"""

import collections
import contextlib
import json
import os
import re
import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kubeflow_adapter.cache.watching import callers, events
from kubeflow_adapter.cache.watching.accesses import WRITES
from kubeflow_adapter.cache.watching.events import Kind
from kubeflow_adapter.cache.watching.volume_copies import VolumeCopies
from kubeflow_adapter.cache.watching.zones import BY_PRODUCTS
from kubeflow_adapter.files import is_within
from kubeflow_adapter.files.overlay.policy import Fate
from kubeflow_adapter.files.overlay.privacy import Privacy
from kubeflow_adapter.files.overlay.view import copy, stamp_of, stamps_in
from kubeflow_adapter.pipeline import env

MOST_FILES, MOST_BYTES = 2000, 2**28  # What is beyond these is linked, and not copied.

_INSTALLS = re.compile(
    r"\b(pip[\d.]*|conda|mamba)\b.* (un)?install\b(?!.* (--target|-t|--dry-run)\b)|\buv (add|sync)\b"
)
_OUTSIDE = re.compile(r"""(?:(>+) *["']?|[ ="'])(/[\w./-]+)""")


class WorkingCopy:
    def __init__(self, privacy: Privacy, working_folder: str, volumes: VolumeCopies) -> None:
        self._privacy, self._view, self._policy = privacy, privacy.view, privacy.policy
        self.volumes = volumes
        self._work, self._temporary = f"{privacy.working_copy}/work", f"{privacy.working_copy}/tmp"
        self._originals = {
            self._work: os.path.realpath(working_folder).rstrip("/"),
            self._temporary: os.path.dirname(privacy.working_copy),
        }
        self._stamps = Path(privacy.working_copy, "stamps.json")

    def with_real_paths(self, text: str) -> str:
        for place, folder in self._originals.items() if self._policy.is_private else ():
            text = text.replace(place, folder)
        return self.volumes.with_real_paths(text)

    def within_copy(self, text: str) -> str:
        """For a parameter, which may be an absolute path."""
        if is_within(text, [mount.path for mount in self._privacy.mounts]):
            return text  # The front end moves it into its volume.
        for place, folder in self._originals.items() if self._policy.is_private else ():
            is_there = place == self._work or text in self._view or not os.path.lexists(text)
            if folder and is_within(text, [folder]) and is_there and self._policy.fate(text) is Fate.KEPT:
                if place == self._temporary and os.path.isdir(os.path.dirname(text)):
                    os.makedirs(place + os.path.dirname(text)[len(folder) :], exist_ok=True)
                return place + text[len(folder) :]
        return text

    def enter(self) -> None:
        """This is the step's end. A task may go on in a new interpreter, which is in the copy already."""
        self.volumes.make()
        if self._policy.is_private and not self._stamps.exists():
            self._make()
            os.chdir(self._work)

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        handlers: dict[str, Any] = {
            "open": lambda path, _, flags: self._opening(path, flags),
            "sqlite3.connect": lambda name: self._opening(name, os.O_RDWR, is_database=True),
            "os.rename": lambda source, target, *_: list(map(self._changing, (source, target))),
            "subprocess.Popen": lambda _, words, *__: self._starting(words),
            "os.system": self._starting,
            **dict.fromkeys(("os.symlink", "os.link"), lambda _, target, *__: self._changing(target)),
            **dict.fromkeys(("os.chmod", "os.truncate", "shutil.rmtree"), lambda path, *_: self._changing(path)),
            # One that is relative to a descriptor is within a tree that `rmtree` has been let into.
            **dict.fromkeys(
                ("os.remove", "os.rmdir"), lambda path, at: self._changing(path if at in (None, -1) else at)
            ),
            "os.mkdir": lambda path, *_: None if os.path.isdir(path) else self._changing(path, is_folder=True),
        }
        with contextlib.ExitStack() as stack:
            if self._policy.is_private:
                stack.enter_context(env.applied({"TMPDIR": self._temporary, "PWD": self._work}))
                stack.callback(setattr, tempfile, "tempdir", tempfile.tempdir)
                tempfile.tempdir = self._temporary
            stack.enter_context(events.guarding(handlers))
            yield

    def take_changes(self) -> None:
        """This is the run's end. What the step did in the copy goes into its view."""
        self.volumes.take_changes()
        if not (self._policy.is_private and self._stamps.exists()):
            return
        before, now = json.loads(self._stamps.read_text(encoding="utf-8")), stamps_in(self._originals)
        for place in sorted(before.keys() - now.keys(), reverse=True):
            if self._policy.fate(path := self.with_real_paths(place)) is Fate.KEPT:
                self._view.remove(path)
        for place in sorted(place for place, stamp in now.items() if before.get(place) != stamp):
            path = self.with_real_paths(place)
            if os.path.islink(place) and os.readlink(place) == path:
                continue
            if self._policy.fate(path) is Fate.REAL:
                copy(place, path)
            elif os.path.isfile(place) or os.path.isdir(place) or os.path.islink(place):
                self._view.remove(path)
                copy(place, self._view.own(path))

    def _make(self) -> None:
        files = size = 0
        pending = collections.deque([self._work])
        for folder in self._originals:
            os.makedirs(folder, exist_ok=True)
        while pending:  # Shallow files first, since those are the ones that steps write over.
            folder = pending.popleft()
            for name in self._view.names_in(self.with_real_paths(folder) or "/"):
                if name == "__pycache__":  # Another trial may have compiled its own module of the same name.
                    continue
                path = self.with_real_paths(place := f"{folder}/{name}")
                source, files = self._view.place_of(path), files + 1
                is_tool = name in BY_PRODUCTS or name == ".git" or os.path.exists(f"{path}/pyvenv.cfg")
                is_real = is_tool or self._policy.fate(path) is not Fate.KEPT or path.endswith(".log")
                size += 0 if is_real or os.path.isdir(source) else min(os.lstat(source).st_size, MOST_BYTES // 8)
                is_large = files > MOST_FILES or size > MOST_BYTES or os.lstat(source).st_size > MOST_BYTES // 8
                is_odd = os.path.islink(source) or not (os.path.isdir(source) or os.path.isfile(source))
                is_shut = not os.access(source, os.R_OK) or is_within(self._privacy.working_copy, [path])
                if (is_real or is_large or is_odd or is_shut) and not self._view.under(path) and path not in self._view:
                    os.symlink(source, place)
                else:
                    copy(source, place)
                    pending += [place] if self._view.is_folder(path) else []
        temporary = self._originals[self._temporary]
        for name, source in sorted(self._view.under(temporary).items()):
            if source and not is_within(f"{temporary}/{name}", [self._originals[self._work]]):
                copy(source, f"{self._temporary}/{name}")
        self._stamps.write_text(json.dumps(stamps_in(self._originals)), encoding="utf-8")

    def _opening(self, given: Any, flags: int, is_database: bool = False) -> None:
        if isinstance(given, int) or given in ("", ":memory:"):
            return
        name = os.fsdecode(given).removeprefix("file:").partition("?")[0] if is_database else os.fsdecode(given)
        place = os.path.realpath(name)
        path, is_copy = self.with_real_paths(place), self._is_copy(place)
        if not flags & (os.O_WRONLY | os.O_TRUNC) and not is_copy:
            self._stop(
                self._privacy.cannot("read", path) if path in self._view else self._privacy.why_not_to_read(path)
            )
        if self._privacy.is_log(path, flags) and not self._has_changed(place):
            if not self._policy.is_in_cache(path):
                self._policy.logs.add(path)
                events.tell(Kind.LOGGED, path)
            self._share(place, path)
        elif flags & WRITES and not (is_database and not is_copy and os.path.exists(path)):
            if os.path.islink(name) and self._is_copy(link := os.path.abspath(name)) and self._is_private(path):
                copy(place, link)  # It was too large to copy beforehand.
            self._changing(os.path.realpath(name))

    def _changing(self, given: Any, is_folder: bool = False) -> None:
        if isinstance(given, int):
            return
        folder, name = os.path.split(os.path.abspath(os.fsdecode(given)))
        place = os.path.join(os.path.realpath(folder), name)
        path = self.with_real_paths(place)
        if self._is_copy(place):
            if self._policy.fate(path) is Fate.REAL and name not in BY_PRODUCTS and "__pycache__" not in place:
                self._share(place, path, is_folder)
        elif self._is_private(path):
            self._stop(self._privacy.cannot("change", path) if self._policy.is_private else self._installs(path))

    def _share(self, place: str, path: str, is_folder: bool = False) -> None:
        if place != path and not os.path.islink(place) and os.path.isdir(os.path.dirname(place)):
            os.makedirs(path if is_folder else os.path.dirname(path), exist_ok=True)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(place)
            os.symlink(path, place)

    def _starting(self, words: Any) -> None:
        line = shlex.join(map(os.fsdecode, words)) if isinstance(words, list | tuple) else os.fsdecode(words)
        if _INSTALLS.search(line):
            self._stop(self._installs("your Python environment"))
        for sign, named in _OUTSIDE.findall(line) if self._policy.is_private else ():
            path = os.path.realpath(named)
            is_written = sign == ">" or (not sign and path.startswith("/tmp/") and not os.path.lexists(path))
            if is_written and not self._is_copy(path) and self._is_private(path):
                self._stop(self._privacy.cannot("change", path))

    def _installs(self, what: str) -> str:
        return f"{self._privacy.node} was stopped as it was about to change {what}. Use packages_to_install."

    def _has_changed(self, place: str) -> bool:
        """Whether the step has written a file of the copy itself."""
        if not (self._is_copy(place) and os.path.exists(place)):
            return False
        return json.loads(self._stamps.read_text(encoding="utf-8")).get(place) != list(stamp_of(place))

    def _is_copy(self, place: str) -> bool:
        return bool(self._privacy.working_copy) and is_within(place, [self._privacy.working_copy])

    def _is_private(self, path: str) -> bool:
        if self._policy.fate(path) is Fate.KEPT and self._policy.is_in_cache(path):  # A library may renew its own.
            return bool((asker := callers.caller()) and asker.is_users_own_call)
        return self._policy.fate(path) is not Fate.REAL

    def _stop(self, cause: str) -> None:
        if cause:
            events.tell(Kind.REFUSED, cause)
            raise PermissionError(cause)
