"""The folders that stand in for a task's volumes on this machine."""

import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kubeflow_adapter.errors import BadInput, suggest
from kubeflow_adapter.files import is_within
from kubeflow_adapter.files.overlay.mounts import FOR_A_RUN, FOR_A_STEP, Mount
from kubeflow_adapter.frontends.kfp import expressions as e, nodes
from kubeflow_adapter.frontends.kfp.flattening import Leaf, reference_in
from kubeflow_adapter.frontends.kfp.task import CREATE_CLAIM, WORKSPACE, Json, Task, TaskCall, TaskResult, Values
from kubeflow_adapter.pipeline import Node

_KINDS = {"pvcMount": "claim", "secretAsVolume": "Secret", "configMapAsVolume": "ConfigMap"}
_NAMES = ("pvcNameParameter", "secretNameParameter", "configMapNameParameter")
_EMPTY = ("emptyDirMounts", "genericEphemeralVolume")


class NoFolder(BadInput):
    """Nothing stands in for a volume."""


@dataclass(frozen=True)
class _Wanted:
    """One entry of a task's Kubernetes settings."""

    kind: str
    path: str
    name: e.Expression
    reference: str | None  # The parameter of the node that has the name, unless that is a constant.
    entry: Json


class Volumes:
    """Those of one pipeline.

    Args:
        given: What `--mount` says: by the name of a claim, a Secret or a ConfigMap, its folder.
    """

    def __init__(self, leaves: Sequence[Leaf], plan: Sequence[Node], has_workspace: bool, given: Mapping[str, str]):
        self._given, self._has_workspace = given, has_workspace
        self._wanted = {
            leaf.id: list(_wanted_by(node.definition.task, leaf)) for leaf, node in zip(leaves, plan, strict=True)
        }
        makers = (leaf for leaf, node in zip(leaves, plan, strict=True) if node.definition.task.image == CREATE_CLAIM)
        # One that is cloned, or bound to a volume that exists, does not begin empty.
        self._makers = [leaf for leaf in makers if not leaf.inputs.keys() & {"data_source", "volume_name"}]
        names = [wanted.name for some in self._wanted.values() for wanted in some]
        if all(isinstance(name, e.Constant) for name in names):
            known = [str(name.value) for name in names]  # type: ignore[attr-defined]
            for name in (name for name in given if name not in known):
                raise BadInput(f"--mount names {name}, which no task mounts. {suggest(name, known, 'They mount')}")

    def mounts_of(self, node: Node) -> list[Mount]:
        """Those whose names are known by now. One that has no folder is `BadInput`."""
        task: Task = node.definition.task
        mounts = (
            [Mount(WORKSPACE, f"{FOR_A_RUN}/workspace")] if self._has_workspace and nodes.uses_workspace(node) else []
        )
        for number, entry in enumerate(entry for kind in _EMPTY for entry in task.kubernetes.get(kind, ())):
            if (path := _path_in(task, entry)) != "/dev/shm" and not _is_needed_here(path):
                mounts.append(Mount(path, f"{FOR_A_STEP}/{number}"))
        for wanted in self._wanted[task.name]:
            name = node.parameters.get(wanted.reference) if wanted.reference else wanted.name.value  # type: ignore[attr-defined]
            if name and (folder := self._folder_of(task, wanted, str(name))):
                within = os.path.normpath(os.path.join(folder, wanted.entry.get("subPath", "")))
                if not is_within(within, [folder]):
                    raise BadInput(f"The sub_path of {task.name} leads out of {name}. Give one within it.")
                if within != os.path.realpath(wanted.path) and _is_needed_here(wanted.path):
                    cause = f"{task.name} mounts {name} at {wanted.path}, which would hide what it needs to run here"
                    raise BadInput(cause, fix=f"Work from another folder, or use --mount {name}={wanted.path}.")
                mounts.append(Mount(wanted.path, within))
        return mounts

    def _folder_of(self, task: Task, wanted: _Wanted, name: str) -> str:
        if name in self._given:
            if not os.path.isdir(folder := self._given[name]):
                raise BadInput(f"--mount gives {folder} for {name}, which is no folder. Check the path.")
            return os.path.realpath(folder)
        others = (other for some in self._wanted.values() for other in some if other.name == wanted.name)
        paths = [other.path for other in others if other.kind == wanted.kind and not other.entry.get("subPath")]
        if wanted.kind == "claim" and (maker := self._maker_of(wanted.name)):
            return next(map(os.path.realpath, filter(_is_needed_here, paths)), f"{FOR_A_RUN}/{maker}")
        if (folder := next(filter(os.path.isdir, paths), "")) or wanted.entry.get("optional"):
            return folder and os.path.realpath(folder)
        cause = f"{task.name} mounts the {wanted.kind} {name} at {wanted.path}, which this machine does not have"
        raise NoFolder(cause, fix=f"Give a folder in its place: --mount {name}=FOLDER.")

    def _maker_of(self, name: e.Expression) -> str:
        """The CreatePVC task that gives this name, or that is given the same."""
        producers = {part.channel.producer for part in name.parts() if isinstance(part, e.TaskOutput)}
        makers = (leaf for leaf in self._makers if leaf.id in producers or leaf.inputs.get("pvc_name") == name)
        return next((leaf.id for leaf in makers), "")


def claim_made_by(call: TaskCall) -> TaskResult:
    """KFP draws a new name for each run. Ours is always the same, so that the steps which are told it can be reused."""
    given = call.given.parameters
    return TaskResult(Values({"name": given.get("pvc_name") or call.task.name + given.get("pvc_name_suffix", "")}))


def _wanted_by(task: Task, leaf: Leaf) -> Iterator[_Wanted]:
    for kind, entry in ((kind, entry) for key, kind in _KINDS.items() for entry in task.kubernetes.get(key, ())):
        # Newer SDKs write the name a second time, as a parameter.
        written: Any = next((entry[key] for key in _NAMES if key in entry), entry)
        constant = (
            written.get("runtimeValue", written).get("constant")
            or entry.get("secretName")
            or entry.get("configMapName")
        )
        reference = reference_in(written)
        name = leaf.settings[reference] if reference else e.Constant(constant)
        yield _Wanted(kind, _path_in(task, entry), name, reference, entry)


def _path_in(task: Task, entry: Json) -> str:
    """Kubernetes takes a relative one from the top."""
    if (path := os.path.normpath("/" + str(entry.get("mountPath", "")).lstrip("/"))) == "/":
        raise BadInput(f"{task.name} mounts a volume at /. Give it a folder of its own.")
    return path


def _is_needed_here(path: str) -> bool:
    needed = (os.getcwd(), tempfile.gettempdir(), sys.prefix, sys.base_prefix)
    return any(is_within(os.path.realpath(folder), [os.path.realpath(path)]) for folder in needed)
