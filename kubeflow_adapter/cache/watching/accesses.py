"""What an access to a path means for a step. System calls and Python's audit events both come through here."""

import contextlib
import glob
import os
import re
from collections.abc import Collection

from kubeflow_adapter.cache.watching import fingerprints
from kubeflow_adapter.cache.watching.events import Event, Kind, Listener
from kubeflow_adapter.cache.watching.fingerprints import ABSENT, FOLDER, PIPE
from kubeflow_adapter.cache.watching.zones import Zone, Zones
from kubeflow_adapter.files import is_within
from kubeflow_adapter.files.overlay.policy import source_of
from kubeflow_adapter.files.overlay.view import View

_OF_THE_KERNEL = re.compile(r"/(proc/|sys/|dev/(?!shm/))")
WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


class Accesses:
    """Each method takes absolute paths, and is called before the access is made.

    Args:
        searched: Folders in which the front end looks for data that the key has already.
        named: Paths that count even among the system's own files.
        root: That of the pipeline's outputs.
    """

    def __init__(
        self,
        zones: Zones,
        tell: Listener,
        searched: Collection[str] = (),
        named: Collection[str] = (),
        view: View | None = None,
        root: str = "",
    ) -> None:
        self._view, self._root = View() if view is None else view, root and root + "/"
        self.zones, self._tell, self._searched = zones, tell, searched
        self.named = {os.path.normpath(path) for path in named if path.startswith("/")}
        self._real: dict[str, str] = {}  # By folder. Resolving each path anew would take most of the time.
        self._links: tuple[str, ...] = ()  # Those that the step made.

    def opened(self, path: str, flags: int, is_private: bool = False, read_as: Kind = Kind.READ) -> None:
        """`is_private` says that a file which this makes is for its owner alone, as a temporary one is."""
        self._note_taken(path)
        for form in self._forms_of(path):
            version = self._version(form)
            if version == FOLDER or (version == ABSENT and not flags & os.O_CREAT):
                self.looked_for(form)
            elif version == PIPE:
                if not flags & os.O_WRONLY:
                    self._tell(Event(Kind.CONNECTED, f"the pipe {os.path.basename(form)}"))
            elif is_private and flags & os.O_EXCL and self.zones.is_temporary(form):
                self._tell(Event(Kind.MADE_SCRATCH, form))
            elif flags & os.O_TRUNC or (flags & os.O_EXCL and version == ABSENT):
                self._tell(Event(Kind.MADE, form))
            else:
                if not flags & os.O_WRONLY:
                    self._tell(Event(read_as, form, version))
                if flags & os.O_APPEND:
                    self._tell(Event(Kind.APPENDED, form, version))
                elif flags & WRITES:
                    self._tell(Event(Kind.MADE if version == ABSENT else Kind.WROTE, form, version))

    def looked_for(self, path: str, kind: Kind = Kind.LOOKED_FOR) -> None:
        if not self.zones.is_on_the_way(path):
            for form in self._forms_of(path):
                if not is_within(form, self._searched):
                    self._tell(Event(kind, form, self._version(form)))

    def read_link(self, path: str) -> None:
        if self._counts(path) and not self.zones.is_on_the_way(path) and self._is_link(path):
            self._tell(Event(Kind.READ_LINK, path))

    def listed(self, folder: str, pattern: str = "*") -> None:
        for form in self._forms_of(folder):
            if not is_within(form, self._searched):
                whole = os.path.join(glob.escape(form), pattern)
                self._tell(Event(Kind.LISTED, whole, fingerprints.of_listing(whole, self._view)))

    def made_folder(self, path: str, is_private: bool = False) -> None:
        if self._counts(path) and not self.zones.is_on_the_way(path):
            is_scratch = is_private and self.zones.is_temporary(path)
            if os.path.lexists(self._view.find(path, follow=False)):
                self.looked_for(path)
            else:
                self._tell(Event(Kind.MADE_SCRATCH if is_scratch else Kind.MADE, path))

    def made_link(self, path: str, target: str = "") -> None:
        self._note_taken(os.path.normpath(os.path.join(os.path.dirname(path), target)))
        self._view.forget_links()
        self._real.clear()
        if self._counts(path):
            self._links += (path + "/",)
            self._tell(Event(Kind.MADE, path))

    def removed(self, path: str) -> None:
        if self._is_link(path):
            self._real.clear()
        if self._counts(path):
            self._tell(Event(Kind.WROTE, path, self._version(path)))

    def copied(self, source: str, target: str, is_move: bool = False) -> None:
        """By a hard link, or by a rename. Either gives the target all that the source holds."""
        self._real.clear()
        if not (self._counts(source) or self._counts(target)):
            return
        if self._is_link(source):
            self.made_link(target)
        top = self._view.resolve(source, follow=False)
        for within in (path.removeprefix(top) for path in self._view.walk(top)):
            self.opened(source + within, os.O_RDONLY)
            if self._counts(target + within):
                self._tell(Event(Kind.MADE, target + within))
            if is_move:
                self.removed(source + within)

    def _forms_of(self, path: str) -> list[str]:
        """The path as it was given, if that counts. A link that the step made or was given stands for its target."""
        zone = self.zones.of(path)
        if zone is Zone.LIBRARY or (zone is Zone.SYSTEM and not self._counts(path, zone)):
            return []
        given = [path] if self._counts(path, zone) else []
        if given and not (self._links and (path + "/").startswith(self._links)):
            return given
        folder, name = os.path.split(path)
        if _OF_THE_KERNEL.match(path):  # Its links would lead elsewhere for us than for the step.
            return given
        if folder not in self._real:
            self._real[folder] = self._view.resolve(folder)
        real = self._view.resolve(path) if self._is_link(path) else os.path.join(self._real[folder], name)
        return [real] if real != path and self._counts(real) else given

    def _counts(self, path: str, zone: Zone | None = None) -> bool:
        zone = zone or self.zones.of(path)
        if zone is Zone.TRACKER:
            self._tell(Event(Kind.TRACKED, "its tracker's files"))
        return zone is Zone.ORDINARY or (zone is Zone.SYSTEM and path in self.named)

    def _version(self, path: str) -> str:
        return fingerprints.version(self._view.find(path))

    def _is_link(self, path: str) -> bool:
        return os.path.islink(self._view.find(path, follow=False))

    def _note_taken(self, path: str) -> None:
        """ROOT/NODE/OUTPUT/ATTEMPT is what `gc` frees."""
        if self._root and path.startswith(self._root) and not self.zones.is_ignored(path):
            self._tell(Event(Kind.TOOK, self._root + "/".join(path[len(self._root) :].split("/")[:3])))


def drop_if_outdated(compiled: str, zones: Zones, view: View) -> None:
    """Python trusts a `.pyc` file after an edit that keeps the source's size within the second."""
    source = source_of(compiled)
    if source and zones.of(source) is Zone.ORDINARY and view.find(compiled) == compiled:
        with contextlib.suppress(OSError):
            if view.is_private(source) or os.stat(source).st_ctime_ns > os.stat(compiled).st_mtime_ns:
                os.unlink(compiled)
