"""`FileSystem`: all that the product does with the files at a path or a URL."""

import contextlib
import os
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Protocol

from kubeflow_adapter.errors import AdapterError, BadInput
from kubeflow_adapter.files.paths import split_at_wildcard

HIDDEN = ".pushing-"  # A model server looks only at the folders whose names are numbers.
ABANDONED_AFTER = 24 * 3600

Version = tuple[int, int | str]
"""A file's size, with a mark of its content or the time of its last change."""


class NoFileSystem(AdapterError):
    """The URL names something other than files, such as a table at bq://."""


@dataclass(frozen=True)
class Tree:
    """What is at or under a path."""

    files: list[str] = field(default_factory=list)
    folders: dict[str, str] = field(default_factory=dict)  # Empty ones, with ".", and repeated links, with their way.
    versions: dict[str, Version] = field(default_factory=dict)  # Where the listing has told them already.
    tensorflows_times: dict[str, int] = field(default_factory=dict)  # Earlier releases knew files at gs:// by these.


@dataclass(frozen=True)
class Draft:
    """A local folder to write a model into. `publish` makes a folder in it the newest version, and returns its name."""

    folder: str
    publish: Callable[[str], str]


class FileSystem(Protocol):
    """The files of one scheme. A subclass inherits each method that has a body here."""

    is_local: bool = False  # Whether its paths are on this machine's disks, with their links, inodes and volumes.
    is_staged: bool = False  # Whether steps are given local copies of its files.
    is_open_to_tensorflow: bool = True  # Whether TensorFlow and Beam can be given its paths as they are.

    def exists(self, path: str) -> bool: ...

    def is_folder(self, path: str) -> bool: ...

    def names_in(self, folder: str) -> list[str]:
        """Those of its files and folders. A folder that is not there has none."""

    def version(self, file: str) -> Version: ...

    def tree(self, base: str, patterns: Sequence[str] = ()) -> Tree:
        """What the patterns match within `base`, which may then have wildcards. With none, all at or under it."""

    def remove(self, folder: str) -> None:
        """It follows no link. A folder that another process removes meanwhile is no fault."""

    def check_url(self, folder: str) -> None:
        """Raise `BadInput` if outputs could never be written at such a URL. It opens nothing."""
        return

    def check_writable(self, folder: str) -> None:
        """Raise `BadInput` if outputs could not be written there."""

    def download(self, file: str) -> str:
        """The path of a local file with that name and content, which outlasts the call."""

    def glob(self, base: str, pattern: str) -> list[str]:
        """The files and folders that Beam, TensorFlow or Python would match. Their `*` can match a leading dot."""
        found, parts = [base], [part for part in pattern.split("/") if part not in ("", ".")]
        for position, part in enumerate(parts):
            if "**" in part:  # It goes to any depth, as `*` does for `fnmatch`.
                rest = "/".join(parts[position:]).replace("**/", "*")
                return [
                    p for top in found for p in _all_in(top, self.tree(top)) if fnmatchcase(p[len(top) + 1 :], rest)
                ]
            is_wild = re.search(r"[*?\[]", part)
            names = ((top, name) for top in found for name in (self.names_in(top) if is_wild else [part]))
            found = [os.path.join(top, name) for top, name in names if fnmatchcase(name, part) or name == part]
        return list(filter(os.path.lexists if self.is_local else self.exists, found))

    def bytes_under(self, path: str) -> int:
        tree = self.tree(path)
        return sum((tree.versions.get(file) or self.version(file))[0] for file in tree.files)

    def resolved(self, path: str) -> str:
        """The one spelling that all paths of a file have in common."""
        return path.rstrip("/")

    def versions_in(self, folder: str) -> list[int]:
        """The versions of a model in a serving folder, lowest first."""
        return sorted(int(name) for name in self.names_in(folder) if name.isascii() and name.isdigit())

    def new_version(self, folder: str, may_take: Callable[[int], bool]) -> AbstractContextManager[Draft] | None:
        """A way to add a whole version to a serving folder at once, if any. `may_take` must agree on its number."""
        return None

    def unfinished_uploads(self, folder: str) -> list[str]:
        """The files under a folder of which only some parts have arrived. No listing shows them."""
        return []

    def is_missing(self, path: str) -> bool:
        """Whether there is surely nothing at the start of a path that may have wildcards. It waits only in a pod."""
        return False

    def is_away(self, error: str) -> bool:
        """Whether a step's error says, in our own words, that this file system did not answer."""
        return False

    def make_shared(self, folder: str) -> None:
        """In a pod, make a folder that pods of other users can add to."""
        return

    def local_copy(self, path: str, patterns: Sequence[str] = ()) -> AbstractContextManager[str]:
        """A path at which a step can read a file or a folder, or what `patterns` match in it. It may be shared."""
        return contextlib.nullcontext(path)

    def written_to(self, path: str) -> AbstractContextManager[str]:
        """A path at which a step can write a new file or folder. It reaches `path` if the block raises no error."""
        return contextlib.nullcontext(path)

    def move_in(self, folder: str, path: str) -> None:
        """Have what a local folder holds at a new path. Unless it `is_staged`, the two must be the same already."""
        return

    def write_over(self, local: str, path: str) -> None:
        """The same for a file or a folder, which stays, and a path where there may be others. It removes none."""
        return


def _all_in(top: str, tree: Tree) -> set[str]:
    names = (Path(path[len(top) :].lstrip("/")) for path in (*tree.files, *tree.folders))
    return {os.path.join(top, name) for path in names for name in (path, *path.parents) if name.name}


def matched(system: FileSystem, base: str, patterns: Sequence[str]) -> list[str]:
    """The files and folders from which `tree` starts."""
    fixed, wild = split_at_wildcard(base)
    tops = {path for pattern in patterns for path in system.glob(fixed, os.path.join(wild, pattern))}
    tops |= {path for pattern in patterns if wild for path in system.glob(base, pattern)}  # A name may hold a bracket.
    return sorted(tops) if patterns else [base]


class Refused(BadInput):
    """A server has answered with an error. `code` is its name for that."""

    code = ""


class Denied(Refused):
    """There are no credentials, or they do not suffice."""
