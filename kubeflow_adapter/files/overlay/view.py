"""The files as one step sees them. A *path* is as the step names it, and a *place* is where that really is."""

import collections
import errno
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator

from kubeflow_adapter.files.paths import is_within
from kubeflow_adapter.identity import Identity

_GONE = ""  # The place of a path that has been removed. No call finds anything there.
_OF_THE_KERNEL = re.compile(r"/(proc|sys)/|/dev/(?!shm)")  # Their links lead elsewhere for us than for the step.
_MOST_LINKS = 40


class View:
    """With nothing in it, it shows the real files.

    Args:
        project: The pipeline's folder. Paths within it are stored relative to it, so that it can be moved.
        folder: Where the step's own files go. It is made when the first is written.
        moved: Gives the path at which to show one that a layer names.
    """

    def __init__(self, project: str = "/", folder: str = "", moved: Callable[[str], str] = str) -> None:
        self._moved = moved
        self._project, self.folder = os.path.realpath(project).rstrip("/"), folder
        self._places: dict[str, str] = {}
        self._names: dict[str, set[str]] = collections.defaultdict(set)  # By folder, those that `_places` has.
        self._ways: dict[str, set[str]] = collections.defaultdict(set)  # By folder, the paths that lead to those.
        self._layers = [folder] if folder else []
        self._mounts: dict[str, str] = {}  # By the path at which each is found.
        self._resolved: dict[str, str] = {}
        self.inherited: list[str] = []  # The digests of the layers that the steps before this one left.
        self.written: set[str] = set()  # The paths that this step has changed or removed.
        self.copied: dict[str, tuple[int, int]] = {}  # The size and the time of each file that began as a copy.

    def __bool__(self) -> bool:
        return bool(self._places)

    def __contains__(self, path: str) -> bool:
        return path in self._places

    def name_of(self, path: str) -> str:
        """Its name within a layer."""
        return f"project{path[len(self._project) :]}" if path.startswith(self._project + "/") else f"other{path}"

    def path_named(self, name: str) -> str:
        top, _, rest = name.partition("/")
        return self._moved(f"{self._project if top == 'project' else ''}/{rest}".rstrip("/") or "/")

    def path_at(self, place: str) -> str:
        """A process that has entered or opened a private folder knows it by its place, and a volume by its mount."""
        layer = next((layer for layer in self._layers if place.startswith(layer + "/")), None)
        path = self.path_named(place[len(layer) + 1 :]) if layer else place
        for mounted, folder in sorted(self._mounts.items(), reverse=True):
            if is_within(path, [mounted]) and not is_within(path, [folder]):
                return folder + path[len(mounted) :]
        return path

    def without_places(self, text: str) -> str:
        for layer in self._layers:
            text = text.replace(f"{layer}/project", self._project).replace(f"{layer}/other", "")
        return text

    def add_layer(self, folder: str, digest: str) -> None:
        self._layers.append(folder)
        self.inherited.append(digest)

    def mount(self, path: str, folder: str) -> None:
        """Unlike a link, a mount is followed by every call."""
        self._mounts[path] = folder
        self._resolved.clear()

    def put(self, path: str, place: str = _GONE) -> None:
        self._places[path] = place
        folder, name = os.path.split(path)
        self._names[folder].add(name)
        self._resolved.clear()
        while path != "/" and path not in self._ways[folder := os.path.dirname(path)]:
            self._ways[folder].add(path)
            path = folder

    def forget(self, path: str) -> None:
        """From now on it is the real one."""
        if self._places.pop(path, None) is not None:
            self._names[os.path.dirname(path)].remove(os.path.basename(path))
        self.written.discard(path)
        self._resolved.clear()

    def place_of(self, path: str) -> str:
        """For a path that has been resolved."""
        if path in self._places:
            return self._places[path]
        return _GONE if self._places and self._hides(os.path.dirname(path)) else path

    def find(self, path: str, follow: bool = True) -> str:
        """The place of any path. One that has nothing to do with the view is given back as it is."""
        if not self._places:
            return path
        resolved = self.resolve(path, follow)
        place = self.place_of(resolved)
        return path if place == resolved == os.path.realpath(path) else place

    def is_private(self, path: str) -> bool:
        return bool(self._places) and self.resolve(path) in self._places

    def resolve(self, path: str, follow: bool = True, links: int = 0) -> str:
        """Like `os.path.realpath`. Without `follow`, a link at the very end stays."""
        folder, name = os.path.split(path.rstrip("/") or "/")
        if not name or links > _MOST_LINKS:
            return path
        if folder not in self._resolved:
            self._resolved[folder] = self.resolve(folder, links=links)
        folder = self._resolved[folder]
        if name in (".", ".."):
            return folder if name == "." else os.path.dirname(folder)
        path = os.path.join(folder, name)
        if path in self._mounts:
            return self._mounts[path]
        if follow and not _OF_THE_KERNEL.match(path) and os.path.islink(place := self.place_of(path)):
            return self.resolve(os.path.join(folder, self.path_at(os.readlink(place))), links=links + 1)
        return path

    def forget_links(self) -> None:
        """Call this when a real link may be about to change."""
        self._resolved.clear()

    def changes_in(self, folder: str) -> bool:
        return bool(self._names.get(folder)) or folder in self._places

    def names_in(self, folder: str) -> list[str]:
        real = os.listdir(folder) if os.path.isdir(folder) and not self._hides(folder) else []
        names = {*real, *self._names.get(folder, ())}
        return sorted(name for name in names if self.place_of(os.path.join(folder, name)) != _GONE)

    def under(self, folder: str) -> dict[str, str]:
        """The place of each private path within a folder. That of a removed one is empty."""
        paths = [self.resolve(folder)] if self._places else []
        for path in paths:
            paths += self._ways.get(path, ())
        return {path[len(paths[0].rstrip("/")) + 1 :]: self._places[path] for path in paths[1:] if path in self._places}

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(place := self.place_of(path)) and not os.path.islink(place)

    def walk(self, path: str) -> Iterator[str]:
        """A path and all that is within it, each folder before its contents."""
        yield path
        for name in self.names_in(path) if self.is_folder(path) else ():
            yield from self.walk(os.path.join(path, name))

    def own(self, path: str, with_content: bool = True) -> str:
        """A place where the step can change a path. If there was nothing, the caller must make it."""
        mine, found = os.path.join(self.folder, self.name_of(path)), self.place_of(path)
        if found == mine:
            return mine
        if not self.is_folder(parent := os.path.dirname(path)):
            raise OSError(errno.ENOTDIR if os.path.exists(self.place_of(parent)) else errno.ENOENT, "", path)
        if found == path and not self._may_write(path):
            raise OSError(errno.EACCES, "", path)
        os.makedirs(os.path.dirname(mine), exist_ok=True)
        if self.is_folder(path):
            os.makedirs(mine, exist_ok=True)
        elif os.path.lexists(found) and with_content:
            shutil.copy2(found, mine, follow_symlinks=False)
            self.copied[path] = stamp_of(mine)
        elif os.path.isfile(found):
            os.close(os.open(mine, os.O_CREAT | os.O_WRONLY, os.stat(found).st_mode | 0o200))
        self.put(path, mine)
        self.written.add(path)
        return mine

    def _may_write(self, path: str) -> bool:
        """What the step could not write for real, it must not seem to. In a pod, the project counts as writable."""
        if Identity.from_environment().pod_name and is_within(path, {self._project, os.getcwd()} - {"", "/"}):
            return True
        return os.access(path, os.W_OK) if os.path.exists(path) else self._may_write(os.path.dirname(path))

    def remove(self, path: str) -> None:
        """One file or link, or a folder that is empty."""
        mine = os.path.join(self.folder, self.name_of(path))
        if self.place_of(path) == path and not self._may_write(os.path.dirname(path)):
            raise OSError(errno.EACCES, "", path)
        if os.path.lexists(mine):
            shutil.rmtree(mine) if os.path.isdir(mine) and not os.path.islink(mine) else os.unlink(mine)
        self.put(path)
        self.written.add(path)
        self.copied.pop(path, None)

    def make_real(self, path: str) -> None:
        """For a write that everyone is to see, though the path or its folder is private so far."""
        if (parent := os.path.dirname(path)) in self._places and self.is_folder(parent):
            self.make_real(parent)
        if self._places.get(path):
            copy(self._places[path], path)
        if path in self._places:
            self.forget(path)

    def _hides(self, folder: str) -> bool:
        """Whether what is really under a path is out of sight, as when a link to a folder has been removed."""
        while folder not in self._places:
            if folder == (folder := os.path.dirname(folder)):
                return False
        is_merged = self.is_folder(folder) and os.path.isdir(folder) and not os.path.islink(folder)
        return not is_merged or self._hides(os.path.dirname(folder))


def copy(source: str, target: str) -> None:
    """One file, link or folder, without what is in it. A reader of the target finds the old file or the new."""
    if os.path.isdir(source) and not os.path.islink(source):
        os.makedirs(target, exist_ok=True)
        return
    os.makedirs(os.path.dirname(target), exist_ok=True)
    shutil.copy2(source, partial := f"{target}.{os.urandom(4).hex()}.partial", follow_symlinks=False)
    os.replace(partial, target)


def stamp_of(place: str) -> tuple[int, int]:
    status = os.lstat(place)
    return status.st_size, status.st_mtime_ns


def stamps_in(tops: Iterable[str]) -> dict[str, list[int]]:
    """Of all that is within these folders. That of a folder is empty."""
    levels = (level for top in tops for level in os.walk(top))
    places = (os.path.join(parent, name) for parent, folders, files in levels for name in (*folders, *files))
    return {p: [] if os.path.isdir(p) and not os.path.islink(p) else list(stamp_of(p)) for p in places}
