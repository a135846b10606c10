"""Which of a step's writes reach the real file, and which are private."""

import enum
import os
import re
import site
import sys
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from kubeflow_adapter.files.overlay import mounts
from kubeflow_adapter.files.paths import is_within


class Fate(enum.Enum):
    REAL = "everyone sees it"
    KEPT = "the later steps of its trial see it"
    DROPPED = "only the step sees it, as in a pod"


OF_TRACKERS = frozenset(("mlruns", "mlartifacts", "mlflow.db", "mlflow.db-journal", "mlflow.db-wal", "wandb", ".aim"))

_OF_THE_MACHINE = re.compile(r"/(proc|sys)/|/dev/(?!shm/)|/dev/shm/(sem\.|psm_|torch_|__KMP|nccl|joblib_)")
_OF_TRACKERS = re.compile(r"/(mlflow\.db-shm|\.neptune|\.cometml-runs|dvclive)/|tfevents")
_CACHE_IN_TEMPORARY = re.compile(r"(ray|tfhub_modules|\.keras)/|hsperfdata_|torchinductor_|matplotlib-|[^/]*\.cache/")
_CACHE_IN_HOME = re.compile(r"\.[^/]*/.|(nltk_data|scikit_learn_data|tensorflow_datasets|seaborn-data|Library/Caches)/")
# These may hold a password, so they must not be stored either.
_SETTING_IN_HOME = re.compile(
    r"(?!.*cache)\.(aws|azure|docker|gnupg|kaggle|kube|ssh|local/bin|config(?!/(matplotlib|wandb|mlflow)))/|\.[^/]*/$"
)
_CACHE_VARIABLE = re.compile(r"\w*CACHE\w*|(HF|TORCH|KERAS)_HOME|MPLCONFIGDIR|WANDB_DIR|(NLTK|SCIKIT_LEARN)_DATA")
_COMPILED = re.compile(r"(.*)/__pycache__/([^/.]+)\.[^/]*\.pyc(\.\d+)?")  # Python writes it under a number first.
_LIKE_A_LOG = re.compile(r"(?i)(^|[/._-])logs?([/._-]|$)")


@dataclass
class Policy:
    """Paths are taken with their links resolved."""

    is_private: bool = False  # If not, the step writes where it likes, except into a Python environment.
    own: list[str] = field(default_factory=list)  # Its outputs, and whatever else is its alone or is ours.
    inputs: Sequence[str] = ()  # The outputs of other steps that it is given.
    texts: Collection[str] = ()  # Those of its source and its parameters.
    logs: set[str] = field(default_factory=set)  # The real files that its trial has appended to.
    added: set[str] = field(default_factory=set)  # The paths that the step has added to a cache.
    volumes: Sequence[str] = ()  # The folders that stand for its volumes. They hold no log or cache that trials share.

    def __post_init__(self) -> None:
        self._home, self._here = (_folder(path) for path in (os.path.expanduser("~"), os.getcwd()))
        self._temporary = tuple(map(_folder, {"/tmp", "/var/tmp", "/dev/shm", tempfile.gettempdir()}))
        caches = (value for name, value in os.environ.items() if _CACHE_VARIABLE.fullmatch(name) and value[:1] == "/")
        self._caches = tuple(cache for cache in map(_folder, caches) if not self._here.startswith(cache))
        prefixes = {sys.prefix, sys.base_prefix, site.USER_BASE or sys.prefix}
        self._programs = tuple(_folder(f"{prefix}/{name}") for prefix in prefixes for name in ("bin", "conda-meta"))
        self._has_installed = False
        self.own, self.inputs = list(map(os.path.realpath, self.own)), list(map(os.path.realpath, self.inputs))

    def fate(self, path: str) -> Fate:
        whole = path + "/"
        if _OF_THE_MACHINE.match(whole) or (is_within(path, self.own) and not is_within(path, self.inputs)):
            return Fate.REAL
        if "/__pycache__/" in whole:
            is_of_real = os.path.isdir(whole.partition("/__pycache__/")[0]) and not self._has_installed
            return Fate.REAL if is_of_real else Fate.DROPPED
        if mounts.is_virtual(path):
            return Fate.DROPPED if is_within(path, [mounts.FOR_A_STEP]) else Fate.KEPT
        if self._is_of_python(whole):
            return Fate.DROPPED
        if not self.is_private:
            return Fate.REAL
        if is_within(path, self.inputs):
            return Fate.DROPPED
        if self.is_in_volume(path):
            return Fate.KEPT
        in_project = self._here not in ("/", self._home) and whole.startswith(self._here)
        within = whole.removeprefix(self._here[:-1]) if in_project else whole
        if _OF_TRACKERS.search(within) or OF_TRACKERS.intersection(within.split("/")):
            return Fate.REAL
        if self.is_in_cache(path):
            return self._fate_in_cache(path)
        if in_project:
            return Fate.KEPT
        if whole.startswith(self._home) and _SETTING_IN_HOME.match(whole, len(self._home)):
            return Fate.DROPPED
        in_temporary = (whole.removeprefix(folder) for folder in self._temporary if whole.startswith(folder))
        return Fate.REAL if any(map(_CACHE_IN_TEMPORARY.match, in_temporary)) else Fate.KEPT

    def is_in_volume(self, path: str) -> bool:
        return bool(self.volumes) and (mounts.is_virtual(path) or is_within(path, self.volumes))

    def is_in_cache(self, path: str) -> bool:
        whole = path + "/"
        is_outside = self._here in ("/", self._home) or not whole.startswith(self._here)
        name = whole.removeprefix(self._home) if is_outside and whole.startswith(self._home) else ""
        return whole.startswith(self._caches) or bool(_CACHE_IN_HOME.match(name) and not _SETTING_IN_HOME.match(name))

    def _fate_in_cache(self, path: str) -> Fate:
        """A step may add to a cache. To write over what is there may be to write over another trial's checkpoint."""
        path = re.sub(r"-(journal|wal|shm)$", "", path)
        if not os.path.lexists(path):
            self.added.add(path)
        return Fate.REAL if path in self.added or os.path.isdir(path) or path.endswith("lock") else Fate.KEPT

    def add_scratch(self, path: str) -> None:
        """For a path that is being made for its owner alone. If its name was drawn at random, no other step has it."""
        folder, name = os.path.split(path)
        if folder + "/" in self._temporary and len(name) >= 6 and not any(name in text for text in self.texts):
            self.own.append(path)

    def add_tracker(self, path: str) -> None:
        self.own += [os.path.realpath(path) + ending for ending in ("", "-journal", "-wal", "-shm")]

    def looks_like_log(self, path: str) -> bool:
        return bool(_LIKE_A_LOG.search(path.removeprefix(self._here)))

    def _is_of_python(self, whole: str) -> bool:
        """An environment that the step makes itself is its own. The system's `bin` is not Python's alone."""
        found = re.match(r".*/lib(64)?/python3[\d.]*/(site|dist)-packages/", whole)
        if found and (os.path.isdir(found[0]) or found[0][:-1] == site.USER_SITE):
            self._has_installed = True
            return True
        return (self._has_installed or sys.prefix != sys.base_prefix) and whole.startswith(self._programs)


def source_of(compiled: str) -> str:
    """The module that a `.pyc` file was made from. It is empty for any other path."""
    found = _COMPILED.fullmatch(compiled)
    return f"{found[1]}/{found[2]}.py" if found else ""


def _folder(path: str) -> str:
    return os.path.realpath(path).rstrip("/") + "/"
