"""The installed libraries, and which of them require which. `importlib.metadata` is too slow to ask for every hit."""

import functools
import os
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

INDIFFERENT_TO_DOCSTRINGS = frozenset(
    """absl-py apache-beam joblib keras keras-tuner kfp lightgbm matplotlib ml-pipelines-sdk numpy pandas pillow
    protobuf pyarrow pyyaml requests scikit-learn scipy tensorflow tensorflow-data-validation tensorflow-metadata
    tensorflow-model-analysis tensorflow-transform tf-keras tfx tfx-bsl torch torchvision xgboost""".split()  # noqa: SIM905
)
"""Any other library may make something of the docstring of a function that it is given, such as a prompt."""


class Distribution(NamedTuple):
    name: str
    version: str
    path: str  # Its .dist-info folder.


def versions() -> Mapping[str, str]:
    return {name: found.version for name, found in _on_path().items()}


def is_on_path(distribution: Distribution) -> bool:
    return _on_path().get(distribution.name) == distribution


def providing(folder: str, package: str, file: str) -> list[Distribution]:
    """Which of a folder's libraries a file is from. Many may share one package, as they do `google`."""
    found, line = _by_package(folder).get(package, []), file.removeprefix(folder + "/") + ","
    return found if len(found) < 2 else [one for one in found if line in _text(one.path, "RECORD")]


def with_requirements(names: Iterable[str]) -> dict[str, str]:
    """The versions of these libraries, and of all that they cannot do without. Ours changes no result."""
    found, pending, known = {}, set(names), _on_path()
    while pending:
        if (name := pending.pop()) in known and name not in found and name != "kubeflow-adapter":
            found[name] = known[name].version
            pending.update(_required_by(known[name].path))
    return dict(sorted(found.items()))


def read_ahead() -> None:
    for found in _on_path().values():
        _required_by(found.path)
        _by_package(os.path.dirname(found.path))


def _on_path() -> Mapping[str, Distribution]:
    return _first_in(tuple(folder for folder in sys.path if os.path.isabs(folder)))


@functools.lru_cache(maxsize=8)
def _first_in(folders: tuple[str, ...]) -> Mapping[str, Distribution]:
    return {found.name: found for folder in reversed(folders) for found in _distributions_in(folder)}


@functools.cache
def _distributions_in(folder: str) -> list[Distribution]:
    named = ((*info.stem.partition("-")[::2], str(info)) for info in sorted(Path(folder).glob("*.dist-info")))
    return [Distribution(_normal(name), version, path) for name, version, path in named]


@functools.cache
def _by_package(folder: str) -> Mapping[str, list[Distribution]]:
    found: dict[str, list[Distribution]] = {}
    for distribution in _distributions_in(folder):
        for package in set(re.findall(r"^(\w+)(?:/|\.py|\.[\w.-]*so,)", _text(distribution.path, "RECORD"), re.M)):
            found.setdefault(package, []).append(distribution)
    return {package: some for package, some in found.items() if package != "__pycache__"}


@functools.cache
def _required_by(path: str) -> list[str]:
    lines = re.findall(r"^Requires-Dist: *([\w.-]+)(.*)", _text(path, "METADATA"), re.MULTILINE)
    return [_normal(name) for name, rest in lines if "extra" not in rest.partition(";")[2]]


def _text(folder: str, name: str) -> str:
    return Path(folder, name).read_text(encoding="latin-1") if os.path.isfile(f"{folder}/{name}") else ""


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
