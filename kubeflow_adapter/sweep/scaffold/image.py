"""The files from which a user builds the image that pods run: Dockerfile, its requirements, and .dockerignore."""

import importlib.metadata
import os
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from kubeflow_adapter.code_digest import libraries
from kubeflow_adapter.files import absolute, local_among
from kubeflow_adapter.frontends.kfp.nodes import task_of
from kubeflow_adapter.frontends.kfp.python import PythonComponent
from kubeflow_adapter.pipeline import Node, Plan, Role
from kubeflow_adapter.pipeline.binding import variables_of
from kubeflow_adapter.runtime.loaded import LoadedPipeline
from kubeflow_adapter.store import names
from kubeflow_adapter.store.location import STATE_FOLDER, Location
from kubeflow_adapter.values import texts_in

DOCKERFILE = "Dockerfile"
LIGHT_DOCKERFILE = "light.Dockerfile"  # The template's own name. It is written as DOCKERFILE.
REQUIREMENTS = "image-requirements.txt"
IGNORE_FILE = ".dockerignore"

_ADAPTER = "kubeflow-adapter"
_THIS_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_PINNED_HEADER = """\
# The libraries of the image, at the versions that were installed where `kubeflow-adapter init` ran.
# Pods reuse that machine's steps as long as the versions agree. Add your own libraries as NAME==VERSION.
"""
_UNPINNED_HEADER = """\
# The libraries of the image. TFX was not installed where `kubeflow-adapter init` ran, so pip chooses the versions.
# Pods reuse another machine's steps only if the versions agree. Add your own libraries as NAME==VERSION.
"""
_LIGHT_HEADER = """\
# The libraries of the image, at the versions that were installed where `kubeflow-adapter init` ran.
# Add what your pipeline's file imports, as NAME==VERSION. If a trial is to be one pod, add what its tasks import too.
# For the algorithm sobol under --scheduler kubernetes, add scipy.
"""
_WITHOUT_MLMD = """\
# No ml-metadata fits this Python and this kfp, so pods cannot use a grpc:// store, such as KFP's own.
# Give them a database as their --store, or upgrade kfp, delete this file and run `init` again.
"""
_OLDER_PROTOBUF = {"3.10": [">=3.20.3,<5"], "3.11": [">=4.25.2,<5"]}  # For ml-metadata 1.16 and 1.17.
_ALWAYS_IGNORED = f"""\
# What stays out of the image: history, local runs, caches and virtual environments.
**/.git
**/{STATE_FOLDER}
**/__pycache__
**/.venv
.venv*
venv
.tox

# These name the commit, which is recorded with each step.
!.git/HEAD
!.git/packed-refs
!.git/refs/heads

# These files often hold secrets. Give pods their variables from a Kubernetes Secret.
**/.env
**/.env.*
**/*.env
**/.envrc
"""
_SQLITE_SUFFIXES = ("", "-journal", "-wal", "-shm")


@dataclass(frozen=True)
class Footprint:
    """The local files and folders that a pipeline uses, as absolute paths."""

    needed: frozenset[Path] = frozenset()  # Its code and its input data, which belong in the image.
    written: frozenset[Path] = frozenset()  # Its root, its store and its pushed models, which do not.
    packages: frozenset[str] = frozenset()  # What its KFP tasks have pip install.


def files_for(folder: Path, footprint: Footprint, *, keep_dockerfile: bool, light: bool = False) -> dict[str, str]:
    """The text of each image file to write into `folder`, by name.

    A requirements file or an ignore file that is there already is left out. With `keep_dockerfile`,
    so is a Dockerfile that is there already, along with the requirements that only ours would read.
    With `light`, the image has no TFX. It is for a plain KFP pipeline.
    """
    files = {}
    if not (keep_dockerfile and (folder / DOCKERFILE).exists()):
        templates = resources.files("kubeflow_adapter.examples")
        template = templates.joinpath(LIGHT_DOCKERFILE if light else DOCKERFILE).read_text(encoding="utf-8")
        files[DOCKERFILE] = template.replace("PYTHON_VERSION", _python_version())
        if not (folder / REQUIREMENTS).exists():
            files[REQUIREMENTS] = _light_requirements(footprint.packages) if light else _requirements()
    if not (folder / IGNORE_FILE).exists():
        files[IGNORE_FILE] = _ignore_file(folder.resolve(), footprint)
    return files


def footprint_of(loaded: LoadedPipeline) -> Footprint:
    """What a loaded pipeline reads and writes, whether it runs with its own root and store or with others."""
    plan, store = _with_defaults(loaded), loaded.store_location
    roots = {plan.root, *filter(None, [os.path.expanduser(loaded.front_end.own_root)])}
    # These are still left out when the root itself must stay, because code or data lie in it too.
    in_a_root = ["logs", "_wheels", *(node.id for node in plan.nodes)]
    written = roots | {os.path.join(root, name) for root in roots for name in in_a_root}
    written |= {folder for node in plan.nodes if (folder := node.serving_folder)}
    own_store = loaded.front_end.own_store
    for location in (store, Location.of(own_store or store)):
        if location.kind == "sqlite":
            written |= {f"{location.path}{suffix}" for suffix in _SQLITE_SUFFIXES}

    outputs = _local(written)
    inputs = _local([*loaded.front_end.sources.files, *(path for node in plan.nodes for path in _inputs(plan, node))])
    # A step may open any path that it is given. One that only repeats where outputs go is not an input.
    texts = (text for node in plan.nodes for text in texts_in(node.parsed_parameters()))
    mentioned = _local(text for text in texts if os.path.exists(text)) - outputs
    tasks = (task_of(node) for node in plan.nodes if plan.dialect.runs_on_kfp and node.role is Role.COMPONENT)
    wanted = (found for task in tasks if (own := PythonComponent.of(task)) for found in own.requirements())
    return Footprint(inputs | mentioned, outputs, frozenset(str(found) for found in wanted if found and not found.url))


def _has_tfx() -> bool:
    return _installed("tfx") is not None


def _python_version() -> str:
    """This Python, unless it is too new for TFX."""
    return _THIS_PYTHON if _has_tfx() or Version(_THIS_PYTHON) < Version("3.14") else "3.13"


def _requirements() -> str:
    """Everything that kubeflow-adapter[tfx] needs on Linux, with one library on each line."""
    adapter = _installed(_ADAPTER)
    direct = _dependencies(adapter, "tfx") if adapter else [Requirement("tfx")]
    if not _has_tfx():
        # What is installed here was chosen without regard to TFX's bounds, so pinning it would conflict with them.
        return _UNPINNED_HEADER + _lines(direct)
    # The versions of these libraries are in a step's key even if nothing requires them.
    engine = [Requirement(name) for name in libraries.ENGINE if _installed(name)]
    return _PINNED_HEADER + _lines(_pinned_closure([*direct, *engine]))


def _light_requirements(packages: Iterable[str]) -> str:
    """What kubeflow-adapter needs to reach any store and any root, KFP's own among them, and the tasks' packages.

    One that a task wants in another version than is here might conflict with ours, so that is left to its pod.
    """
    adapter, has_mlmd = _installed(_ADAPTER), _can_have_mlmd()
    extras = ["postgresql", "s3", *["mlmd"] * has_mlmd, *["kubernetes"] * bool(_installed("kfp-kubernetes"))]
    direct = [requirement for extra in extras for requirement in _dependencies(adapter, extra)] if adapter else []
    for wanted in map(Requirement, packages):
        here = _installed(wanted.name)
        direct += [wanted] if not wanted.specifier or (here and here.version in wanted.specifier) else []
    return _LIGHT_HEADER + ("" if has_mlmd else _WITHOUT_MLMD) + _lines(_pinned_closure(direct))


def _can_have_mlmd() -> bool:
    """Whether one of its releases fits both the image's Python and the protobuf that is pinned."""
    protobuf = _installed("protobuf")
    fitting = [">=6.31.1,<7", *_OLDER_PROTOBUF.get(_python_version(), ())]
    return protobuf is None or any(protobuf.version in SpecifierSet(bounds) for bounds in fitting)


def _pinned_closure(direct: Iterable[Requirement]) -> Iterator[Requirement]:
    """Pin these and all that they need. A library that is not installed here keeps its declared bounds."""
    pending = list(direct)
    visited: set[tuple[str, str]] = set()
    while pending:
        requirement = pending.pop()
        distribution = _installed(requirement.name)
        if distribution is None:
            yield requirement
            continue
        # A package index has no local versions, such as 2.1.0+cpu.
        yield Requirement(f"{requirement.name}=={Version(distribution.version).public}")
        for extra in ("", *requirement.extras):
            if (key := (canonicalize_name(requirement.name), extra)) not in visited:
                visited.add(key)
                pending += _dependencies(distribution, extra)


def _dependencies(distribution: importlib.metadata.Distribution, extra: str) -> list[Requirement]:
    """What a library requires inside the image, which may differ from what it requires on this machine."""
    python = _python_version()
    image = {
        "extra": extra,
        "os_name": "posix",
        "platform_machine": "x86_64",
        "platform_system": "Linux",
        "sys_platform": "linux",
        "python_version": python,
        "python_full_version": f"{python}.99",  # The base image's tag follows the newest patch release.
    }
    declared = map(Requirement, distribution.requires or ())
    return [requirement for requirement in declared if not requirement.marker or requirement.marker.evaluate(image)]


def _installed(name: str) -> importlib.metadata.Distribution | None:
    try:
        return importlib.metadata.distribution(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def _lines(requirements: Iterable[Requirement]) -> str:
    """Merge the requirements on each library into one line without markers, and sort the lines."""
    merged: dict[str, Requirement] = {}
    for requirement in requirements:
        name = canonicalize_name(requirement.name)
        line = merged.setdefault(name, Requirement(name))
        line.extras |= requirement.extras
        line.specifier &= requirement.specifier
    return "".join(f"{merged[name]}\n" for name in sorted(merged))


def _ignore_file(folder: Path, footprint: Footprint) -> str:
    needed = {*footprint.needed, folder / "wheels", folder / REQUIREMENTS}
    # A folder with Python files at its top holds code, which a step may import only when it runs.
    written = [path for path in footprint.written if not any(path.glob("*.py"))]
    unwanted = {
        path
        for path in (*written, *_virtual_environments(folder))
        if folder in path.parents and not any(other.is_relative_to(path) for other in needed)
    }
    state = folder / STATE_FOLDER
    # State folders are always ignored, at any depth.
    unlisted = [path for path in unwanted if STATE_FOLDER.name not in path.relative_to(folder).parts]
    outermost = [path for path in unlisted if unwanted.isdisjoint(path.parents)]
    sections = {
        "# The pipeline's outputs, and the virtual environments that were found here.": [
            _pattern(path.relative_to(folder)) for path in sorted(outermost)
        ],
        "# The pipeline reads these, so they go into the image after all.": [
            "!" + _pattern(path.relative_to(folder)) for path in sorted(needed) if state in path.parents
        ],
    }
    text = _ALWAYS_IGNORED
    for comment, patterns in sections.items():
        if patterns:
            text += "\n".join(["", comment, *patterns, ""])
    return text


def _virtual_environments(folder: Path) -> list[Path]:
    """Those of venv and conda under any name, down to two levels. A deeper search could crawl through much data."""
    patterns = ("*/pyvenv.cfg", "*/*/pyvenv.cfg", "*/conda-meta", "*/*/conda-meta")
    return [marker.parent for pattern in patterns for marker in folder.glob(pattern)]


def _pattern(path: Path) -> str:
    """A line of an ignore file that matches this relative path and no other."""
    # Builders turn a line into a regular expression, and some of them pass its operators through unescaped.
    escaped = re.sub(r"[\\*?\[\]!#^$+(){}|]", r"\\\g<0>", path.as_posix())
    # A line cannot hold a line break, and builders strip the white space at its ends.
    return re.sub(r"^\s|\s$", r"[\g<0>]", re.sub(r"[\r\n]", "?", escaped))


def _with_defaults(loaded: LoadedPipeline) -> Plan:
    """Give RuntimeParameters their defaults. A node with one that has no default stays as it is."""
    parameters = variables_of(loaded.plan).values()
    incomplete = {node_id for parameter in parameters if parameter.default is None for node_id in parameter.nodes}
    return loaded.bound([], {}, ignoring=incomplete)


def _inputs(plan: Plan, node: Node) -> Iterator[str]:
    """The paths that a node is known to read, whether or not they exist yet."""
    for name, value in node.parameters.items():
        if name in ("module_file", *names.SOURCE_PARAMETERS):
            yield str(value)
        elif name == "module_path" or name.endswith("_fn"):
            yield os.path.join(plan.folder, *str(value).split("."))
    for path in node.declared.files:
        yield absolute(path, plan.folder)


def _local(paths: Iterable[str]) -> frozenset[Path]:
    """The paths that are not URLs, made absolute. A symbolic link counts both as itself and as its target."""
    whole = [Path(os.path.abspath(path)) for path in local_among(filter(None, paths))]
    return frozenset(form for path in whole for form in (path.resolve(), path.parent.resolve() / path.name))
