"""Where a model went. Nobody declares that, so it is told from what the deploy steps were given and wrote."""

import enum
import os
import re
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from kubeflow_adapter.cache.watching.zones import is_in_home_cache
from kubeflow_adapter.errors import listing
from kubeflow_adapter.files import has_url, is_within
from kubeflow_adapter.values import natural

_NAMES_A_PLACE = re.compile(
    r"(?i)endpoint|ur[il]|target|namespace|dest|stage|env|bucket|path|host|alias|project|region|cluster|serv|dir|folder"
    r"|prod|(^|_)port"
)
_NAMES_NO_PLACE = re.compile(
    r"(?i)(^|[._])(tags?|version|release|revision|build|labels?|commit|desc|description|notes?|message|author|run_?id"
    r"|token|password|secret|key)$"
)

Settings = frozenset[tuple[str, str]]
"""Names with their values. Those of variables are digests."""


class Relation(enum.Enum):
    SAME, OTHER, UNCLEAR = range(3)


@dataclass(frozen=True)
class Destination:
    """Where one serving has put its model, or would."""

    folder: str  # The pipeline's.
    settings: Settings
    components: frozenset[str]
    code: frozenset[str]
    files: frozenset[str] = frozenset()  # Those written. None are for a service, a failed attempt, or one to come.
    read: Mapping[str, str] = field(default_factory=dict)  # The variables that were read, beyond those of `--env`.

    def relation_to(self, other: "Destination", settled: Iterable[str] = ()) -> Relation:
        """`settled` are the names of settings that the user has just given, and so has chosen a destination by."""
        files, shared = self.files | other.files, self.files & other.files
        if shared and shared == files:
            return Relation.SAME
        differing = self.settings ^ other.settings
        differing |= {(name, own) for name, own in self.read.items() if other.read.get(name, own) != own}
        differing = frozenset(setting for setting in differing if not _NAMES_NO_PLACE.search(setting[0]))
        if any(name in settled or _locates(name, value, files) for name, value in differing):
            # Versions may each have a folder, and a link that leads to the one that is served.
            return Relation.UNCLEAR if any(map(os.path.islink, shared)) else Relation.OTHER
        is_elsewhere = self.folder != other.folder and not shared
        if is_elsewhere and (self.is_in_project or other.is_in_project):
            return Relation.OTHER
        is_same_code = self.code == other.code
        if self.files and other.files:
            if not differing and (shared or is_same_code):
                return Relation.SAME
            tops = [{os.path.dirname(os.path.dirname(file)) for file in one.files} for one in (self, other)]
            may_be_one = shared or (tops[0] & tops[1] and not self.components.isdisjoint(other.components))
            return Relation.UNCLEAR if may_be_one else Relation.OTHER
        if (is_elsewhere and not is_same_code) or self.components.isdisjoint(other.components):
            return Relation.UNCLEAR
        has_other_text = any(isinstance(natural(value), str) for _, value in differing)
        return Relation.UNCLEAR if has_other_text and not files else Relation.SAME

    @property
    def is_in_project(self) -> bool:
        return any(is_within(file, [self.folder]) for file in self.files)

    def __str__(self) -> str:
        shown = (name if name.isupper() else f"{name}={value}" for name, value in sorted(self.settings))
        return listing(sorted(self.files), 2) if self.files else listing(shown, 4) if self.settings else self.folder


def settings_of(parts: Mapping[str, Mapping[str, str]], of_the_model: Iterable[str], folder: str) -> Settings:
    """From a deploy step's key. A value that the model was made with is no place, unless its name says so."""
    known = set(of_the_model)
    texts = {
        (name, _as_path(value, folder))
        for name, value in parts.get("parameters", {}).items()
        if value not in known or _NAMES_A_PLACE.search(name)
    }
    of_task = {(n.removeprefix("variable "), v) for n, v in parts.get("code", {}).items() if n.startswith("variable ")}
    return frozenset({*texts, *of_task, *parts.get("environment", {}).items()})


def is_scratch(path: str, folder: str) -> bool:
    is_temporary = os.path.dirname(path) in ("/tmp", tempfile.gettempdir()) and not is_within(path, [folder])
    return is_temporary or is_in_home_cache(path)


def _as_path(value: str, folder: str) -> str:
    """One spelling for `prod`, `./prod/` and its absolute form."""
    text = value.strip('"')
    if has_url([text]) or "/" not in text:
        return text.rstrip("/")
    return os.path.normpath(text).removeprefix(folder + "/")


def _locates(name: str, value: str, files: frozenset[str]) -> bool:
    if not files:
        return bool(_NAMES_A_PLACE.search(name))
    last = os.path.basename(value)
    return len(last) > 1 and any(last in file for file in files)
