"""Tell the user's code, which counts by content, from libraries, which count by version."""

import functools
import importlib.metadata
import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from kubeflow_adapter.code_digest import installed

_STANDARD = sysconfig.get_path("stdlib") + os.sep
_OURS = str(Path(__file__).parents[1]) + os.sep
_EXAMPLES = _OURS + "examples" + os.sep
_INSTALLED = re.compile(r"(.*/(?:site|dist)-packages)/.*")

# What TFX's and TensorFlow's results depend on, though no user code names it.
ENGINE = (
    "apache-beam",
    "keras",
    "keras-tuner",
    "numpy",
    "tensorflow",
    "tensorflow-data-validation",
    "tensorflow-model-analysis",
    "tensorflow-transform",
    "tf-keras",
    "tfx-bsl",
)
_FORK_SAFE = (
    *ENGINE,
    "",
    "boto3",
    "botocore",
    "kfp",
    "tfx",
    "packaging",
    "pandas",
    "pyarrow",
    "scikit-learn",
    "scipy",
    "setuptools",
)


@dataclass(frozen=True)
class Library:
    name: str
    version: str


BUILT_IN = Library("", "")
"""Python's own modules and ours. The key has Python's version, and ours changes no result."""

# TFX has ten thousand modules, and a fork that looks into one copies its pages. So `read_ahead` does that once.
_known_as_libraries: set[ModuleType] = set()


@functools.cache
def library_of(path: str) -> Library | None:
    """The library that a file belongs to, or None if the file is the user's."""
    if path.startswith(_OURS):
        return None if path.startswith(_EXAMPLES) else BUILT_IN
    if (folder := _install_folder(path)) is None:
        return BUILT_IN if path.startswith(_STANDARD) else None
    within = path.removeprefix(folder + os.sep)
    records, line, top = _records(folder), f"\n{within},".encode(), within.partition("/")[0].lower() + "-"
    likeliest_first = sorted(records, key=lambda name: not name.lower().startswith(top))
    info = next((Path(folder, name) for name in likeliest_first if line in records[name]), None)
    if info is None or (_came_from_path_or_git(info) and not info.name.startswith("tfx-")):
        return None
    name, _, version = info.stem.partition("-")
    return Library(re.sub(r"[-_.]+", "-", name).lower(), version)


def is_editable(path: str) -> bool:
    """Whether someone may be editing the file. Quicker than `library_of`, so it suits every import."""
    return not _INSTALLED.fullmatch(path) and library_of(path) is None


@functools.cache
def is_users(path: str) -> bool:
    """Much the same as `library_of(path) is None`. It asks once for each installed package, so it suits every call."""
    within = _INSTALLED.fullmatch(path)
    if not within:
        return library_of(os.path.abspath(path)) is None
    package = path.removeprefix(within[1] + os.sep).partition(os.sep)[0]
    return package in _packages_from_path_or_git(within[1]) and library_of(path) is None


def users_modules() -> Iterator[tuple[str, ModuleType]]:
    """The imported modules that are the user's, each after its file."""
    for module in list(sys.modules.values()):
        if type(module) is ModuleType and module not in _known_as_libraries:
            file = vars(module).get("__file__")
            if type(file) is str and is_users(file):
                yield file, module


def is_framework(path: str) -> bool:
    """Whether a file is of a library that is slow to import, and known to be safe to fork after."""
    library = library_of(path)
    return library is not None and library.name in _FORK_SAFE


def read_ahead() -> None:
    """Read what is installed once, for every process forked from this one."""
    for folder in sys.path:
        if _install_folder(folder + os.sep):
            _records(folder)
            _packages_from_path_or_git(folder)
    for module in list(sys.modules.values()):
        if type(module) is ModuleType and type(file := vars(module).get("__file__")) is str and not is_users(file):
            _known_as_libraries.add(module)
    for name in (*ENGINE, "tfx"):
        version_of(name)
    installed.read_ahead()


@functools.cache
def version_of(name: str) -> str:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return "absent"


def platform() -> dict[str, str]:
    return {"tfx": version_of("tfx"), "python": f"{sys.version_info.major}.{sys.version_info.minor}"}


def _install_folder(path: str) -> str | None:
    """The folder of installed libraries that holds a file. `pip install --target` gives one any name."""
    if within := _INSTALLED.fullmatch(path):
        return within[1]
    if path.startswith(_STANDARD):
        return None
    searched = (os.path.normpath(folder) for folder in sys.path if os.path.isabs(folder))
    holders = [folder for folder in searched if path.startswith(folder + os.sep) and _holds_libraries(folder)]
    return max(holders, key=len, default=None)


@functools.cache
def _holds_libraries(folder: str) -> bool:
    """People patch what they vendor into their project. So that counts by content, unless it has TFX itself."""
    names = {info.partition("-")[0] for info in _records(folder)}
    is_in_project = Path(folder).is_relative_to(os.getcwd())
    return bool(names & {"tfx", "tensorflow"}) if is_in_project else bool(names)


def _came_from_path_or_git(info: Path) -> bool:
    # Conda builds its packages from a path too.
    installer = info / "INSTALLER"
    return (info / "direct_url.json").exists() and not (installer.exists() and "conda" in installer.read_text())


@functools.cache
def _packages_from_path_or_git(folder: str) -> set[str]:
    infos = [file.parent for file in Path(folder).glob("*.dist-info/direct_url.json")]
    records = (info / "RECORD" for info in infos if _came_from_path_or_git(info))
    lines = (line for record in records if record.exists() for line in record.read_text(encoding="utf-8").splitlines())
    return {re.split("[/,]", line)[0] for line in lines}


@functools.cache
def _records(folder: str) -> dict[str, bytes]:
    found = sorted(Path(folder).glob("*.dist-info/RECORD"))
    return {record.parent.name: b"\n" + record.read_bytes() for record in found}
