"""Where a model went. Nobody declares that, so it is told from what the deploy steps were given and wrote."""

import enum
import os
import re
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from kubeflow_adapter import storage
from kubeflow_adapter.errors import listing
from kubeflow_adapter.observation.places import is_in_home_cache
from kubeflow_adapter.values import natural

_NAMES_A_PLACE = re.compile(
    r"(?i)endpoint|ur[il]|target|namespace|dest|stage|env|bucket|path|host|alias|project|region|cluster|serv|dir|folder"
)
_NAMES_NO_PLACE = re.compile(
    r"(?i)tag|version|release|revision|build|label|commit|desc|note|message|author|token|passw|secret|key|run_?id"
)

Settings = frozenset[tuple[str, str]]
"""Names with their values. Those of variables are digests."""


class Relation(enum.Enum):
    SAME, OTHER, UNCLEAR = range(3)


@dataclass(frozen=True)
class Destination:
    """
    Attributes:
        folder: The pipeline's.
        files: Those that were written. It is empty for a service, for an attempt that failed, and for one to come.
    """

    folder: str
    settings: Settings
    code: frozenset[str]
    files: frozenset[str] = frozenset()
    read: Mapping[str, str] = field(default_factory=dict)  # The variables that were read, beyond those of `--env`.

    def relation_to(self, other: "Destination", settled: Iterable[str] = ()) -> Relation:
        """`settled` are the names of settings that the user has just given, and so has chosen a destination by."""
        shared = self.files & other.files
        if shared and (shared in (self.files, other.files) or any(map(os.path.islink, shared))):
            return Relation.SAME
        differing = self.settings ^ other.settings
        differing |= {(name, own) for name, own in self.read.items() if other.read.get(name, own) != own}
        differing = frozenset(setting for setting in differing if not _NAMES_NO_PLACE.search(setting[0]))
        files = self.files | other.files
        if any(name in settled or _locates(name, value, files) for name, value in differing):
            return Relation.OTHER
        if self.folder != other.folder and not shared and (self.is_in_project or other.is_in_project):
            return Relation.OTHER
        is_same_code = self.code == other.code
        if self.files and other.files and not shared:  # Each model may get a folder of its own.
            tops = [{os.path.dirname(os.path.dirname(file)) for file in one.files} for one in (self, other)]
            return (
                Relation.SAME
                if is_same_code and not differing
                else Relation.UNCLEAR
                if tops[0] & tops[1]
                else Relation.OTHER
            )
        if self.folder != other.folder and not (shared or is_same_code):
            return Relation.UNCLEAR
        return Relation.SAME if files or not differing else Relation.UNCLEAR

    @property
    def is_in_project(self) -> bool:
        return any(storage.is_within(file, [self.folder]) for file in self.files)

    def __str__(self) -> str:
        shown = (name if name.isupper() else f"{name}={value}" for name, value in sorted(self.settings))
        return listing(sorted(self.files), 2) if self.files else listing(shown, 4) if self.settings else self.folder


def settings_of(parts: Mapping[str, Mapping[str, str]], of_the_model: Iterable[str]) -> Settings:
    """From a deploy step's key. A number is no place, nor is a value that the model was made with."""
    known = set(of_the_model)
    texts = {
        (name, value)
        for name, value in parts.get("parameters", {}).items()
        if (isinstance(natural(value), str) and value not in known) or _NAMES_A_PLACE.search(name)
    }
    of_task = {(n.removeprefix("variable "), v) for n, v in parts.get("code", {}).items() if n.startswith("variable ")}
    return frozenset({*texts, *of_task, *parts.get("environment", {}).items()})


def is_scratch(path: str, folder: str) -> bool:
    is_temporary = os.path.dirname(path) in ("/tmp", tempfile.gettempdir()) and not storage.is_within(path, [folder])
    return is_temporary or is_in_home_cache(path)


def _locates(name: str, value: str, files: frozenset[str]) -> bool:
    if not files:
        return bool(_NAMES_A_PLACE.search(name))
    last = os.path.basename(value.strip('"').rstrip("/"))
    return len(last) > 1 and any(last in file for file in files)
