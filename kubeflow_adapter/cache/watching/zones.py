"""Which paths count for a step, by where they are."""

import enum
import os
import re
import sys
import tempfile
from collections.abc import Iterable

from kubeflow_adapter.code_digest import libraries
from kubeflow_adapter.files import local_among
from kubeflow_adapter.files.overlay.policy import OF_TRACKERS
from kubeflow_adapter.store.names import STATE_FOLDER_NAME


class Zone(enum.Enum):
    ORDINARY = "it counts"
    SYSTEM = "it counts only if the user's code opens it, or names it"
    LIBRARY = "its library counts, by version"
    TRACKER = "it counts only for code that reads from a tracker"
    NOWHERE = "it never counts"


BY_PRODUCTS = frozenset(("__pycache__", STATE_FOLDER_NAME, ".DS_Store", ".ipynb_checkpoints"))

# The machine, the pod and its secrets; what libraries build for speed; and what SQLite and Python keep beside files.
_NEVER = re.compile(
    r"/(proc/|sys/|dev/(?!shm/)|dev/shm/(sem\.|psm_|torch_|__KMP)|(var/)?run/secrets/|etc/(podinfo/|hostname/)"
    r"|(var/)?tmp/(hsperfdata_|torchinductor_|matplotlib-))"
    r"|.*(/__pycache__|\.(egg|dist)-info|-shm|/<[^/]*>|/__editable__[^/]*)/"
)
_SPECIAL_NAME = re.compile("|".join([r"-(info|shm)$|^<|\.py$", *map(re.escape, BY_PRODUCTS | OF_TRACKERS)]))
_NEVER_IN_HOME = re.compile(
    r"\.(aws|azure|boto|docker|kube|ssh|netrc|pgpass|git-credentials|databrickscfg|nv|triton|\w+_history)/"
    r"|\.config/(gcloud|kfp|mlflow|wandb)/|\.cache/huggingface/(token|stored_tokens)/"
    r"|\.cache/(pip|uv|matplotlib|fontconfig|numba|torch/kernels|wandb)/|\..*\.lock/$"
)
_OF_THE_SYSTEM = re.compile(
    r"/(etc/([^/]*/$|ssl/|pki/|fonts/|alternatives/|ld\.so|python)|usr/(local/)?(s?bin|lib|share|include|cuda)"
    r"|s?bin/|lib(32|64)?/|var/(cache|lib/(dpkg|sss))/|(var/)?run/(nscd|systemd|dbus)/|nix/store/|System/|Library/)"
    r"|.*(/lib(64)?/python3[\d.]*(\.zip)?/|\.so(\.[\d.]+)?/$|/(glibc-hwcaps|pyvenv\.cfg|openssl\.cnf)/)"
)


class Zones:
    """Tells which zone a path lies in.

    Args:
        project: The pipeline's folder and the working folder. Nothing in them is taken for the system's.
        ignored: Paths that count in another way, such as a step's inputs, or not at all.
    """

    def __init__(self, project: Iterable[str], ignored: Iterable[str] = ()) -> None:
        self._home = _as_folder(os.path.expanduser("~"))
        self._project = tuple({_as_folder(folder) for folder in project} - {"/", self._home})
        self._python = tuple({_as_folder(sys.prefix), _as_folder(sys.base_prefix)} - {"/usr/", "/usr/local/", "/"})
        self._temporary = {"/tmp", "/var/tmp", "/dev/shm", tempfile.gettempdir()}
        self._ignored: tuple[str, ...] = ()
        self._trackers: tuple[str, ...] = ()
        self._is_plain: dict[str, bool] = {}
        self._ways = {folder for path in (*self._project, self._home, *self._python) for folder in _folders_to(path)}
        self._ways |= {*map(os.path.abspath, sys.path), *self._temporary}
        self.ignore(ignored)

    def ignore(self, paths: Iterable[str]) -> None:
        local = {form for path in local_among(paths) for form in (path, os.path.realpath(path))}
        self._ignored += tuple(map(_as_folder, local))
        self._ways.update(folder for path in local for folder in _folders_to(path))

    def add_tracker(self, path: str) -> None:
        self._trackers += tuple(path + end for end in ("/", "-journal/", "-wal/"))

    def of(self, path: str) -> Zone:
        whole = path + "/"
        if whole.startswith(self._ignored):
            return Zone.NOWHERE
        if whole.startswith(self._trackers):
            return Zone.TRACKER
        if "-packages/" in whole and not libraries.is_users(path):
            return Zone.LIBRARY
        # A step may read a great many files in one folder. Their names seldom make a difference.
        folder, _, name = path.rpartition("/")
        if folder not in self._is_plain:
            is_plain = folder.count("/") > 2 and folder + "/" != self._home and libraries.is_editable(folder + "/")
            self._is_plain[folder] = is_plain and self._zone_of(folder) is Zone.ORDINARY
        return Zone.ORDINARY if self._is_plain[folder] and not _SPECIAL_NAME.search(name) else self._zone_of(path)

    def _zone_of(self, path: str) -> Zone:
        whole = path + "/"
        if _NEVER.match(whole) or f"/{STATE_FOLDER_NAME}/" in whole:
            return Zone.NOWHERE
        project = next((folder for folder in self._project if whole.startswith(folder)), "")
        if not project and whole.startswith(self._home) and _NEVER_IN_HOME.match(whole, len(self._home)):
            return Zone.NOWHERE
        if not OF_TRACKERS.isdisjoint(whole.removeprefix(project).split("/")):
            return Zone.TRACKER
        if any(whole.startswith(python) and not project.startswith(python) for python in self._python):
            return Zone.SYSTEM
        if not project and _OF_THE_SYSTEM.match(whole):
            return Zone.SYSTEM
        return Zone.ORDINARY if libraries.is_users(path) else Zone.LIBRARY

    def is_ignored(self, path: str) -> bool:
        return (path + "/").startswith(self._ignored)

    def is_on_the_way(self, path: str) -> bool:
        """Whether a folder only leads to the project, an input or an output. That it exists says nothing."""
        return path in self._ways

    def is_temporary(self, path: str) -> bool:
        return os.path.dirname(path) in self._temporary

    def is_in_project(self, path: str) -> bool:
        return path.startswith(self._project) or (not self._project and not is_in_home_cache(path))


def is_in_home_cache(path: str) -> bool:
    """As in ~/.cache or ~/.keras. A project that lives in such a folder is no cache."""
    home, here = _as_folder(os.path.expanduser("~")), _as_folder(os.getcwd())
    return path.startswith(home + ".") and (not path.startswith(here) or home.startswith(here))


def _as_folder(path: str) -> str:
    return path.rstrip("/") + "/"


def _folders_to(path: str) -> Iterable[str]:
    parts = path.rstrip("/").split("/")
    return ("/".join(parts[:end]) or "/" for end in range(1, len(parts) + 1))
