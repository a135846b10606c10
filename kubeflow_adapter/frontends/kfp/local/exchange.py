"""What a task is told about its call, and what it answers."""

import contextlib
import json
import os
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kubeflow_adapter.errors import AdapterError
from kubeflow_adapter.files import absolute, exists, is_staged, is_within
from kubeflow_adapter.frontends.kfp import records
from kubeflow_adapter.frontends.kfp.python import PythonComponent
from kubeflow_adapter.frontends.kfp.task import Json, TaskArtifact, TaskCall, TaskResult, Values
from kubeflow_adapter.values import with_texts

_FOLDER_DEPTH = 3  # Under the root: TASK/OUTPUT/ATTEMPT.
_MOUNTS = {"s3": "s3", "minio": "minio", "gs": "gcs"}  # The folder that a pod has for each scheme.
_TRUTH = {"1": True, "t": True, "true": True, "0": False, "f": False, "false": False}
_READERS: dict[str, tuple[str, Callable[[str], Any], type]] = {
    "NUMBER_INTEGER": ("a whole number", int, int),
    "NUMBER_DOUBLE": ("a number", float, float),
    "BOOLEAN": ("true or false", lambda text: _TRUTH.get(text.lower()), bool),
    "LIST": ("a JSON list", json.loads, list),
    "STRUCT": ("a JSON object", json.loads, dict),
}


@dataclass(frozen=True)
class Exchange:
    """The files through which we and a task talk about one call."""

    call: TaskCall
    scratch: str
    places: Mapping[str, str]  # For the folder of each input and output, its path on this machine.

    @staticmethod
    def folder_for(call: TaskCall, output: str) -> str:
        """Each output has a folder around it, since tasks often write beside its path, as to `path + ".pkl"`."""
        return f"{call.root}/{call.task.name}/{output}/{call.folder_name}"

    @staticmethod
    def home_of(uri: str, root: str) -> str:
        """The folder that `folder_for` gave an artifact. For one from elsewhere, it is the artifact itself."""
        parts = uri.removeprefix(root + "/").split("/")
        return "/".join([root, *parts[:_FOLDER_DEPTH]]) if uri.startswith(root + "/") else uri

    def mount(self) -> str:
        """Link each copy from a bucket to where its artifact's `path` will be. Returns code to run in the task.

        In a pod, gs://bucket/key is at /gcs/bucket/key. We have no such folder, so that code moves it into ours.
        """
        linked: list[str] = []
        for uri in sorted(filter(is_staged, self.places)):
            if (link := self._mounted(uri)) and not is_within(link, linked):
                os.makedirs(os.path.dirname(link), exist_ok=True)
                os.symlink(self.places[uri], link)
                linked.append(link)
        prefixes = {f"_{name.upper()}_LOCAL_MOUNT_PREFIX": f"{self.scratch}/{name}/" for name in _MOUNTS.values()}
        return f"\nvars(__import__('sys').modules['kfp.dsl.types.artifact_types']).update({prefixes!r})\n"

    def written_elsewhere(self, result: TaskResult) -> dict[str, str]:
        """The outputs that the task has pointed at another place in a bucket and then written, with their paths."""
        uris = (artifact.uri for some in result.values.artifacts.values() for artifact in some)
        paths = {uri: self._mounted(uri) for uri in uris if is_staged(uri) and not is_within(uri, result.folders)}
        written = {uri: path for uri, path in paths.items() if _has_own_files(path)}
        # One that only hands on an input, or a part of it, has that input's copy at its path.
        return {uri: path for uri, path in written.items() if not (is_within(uri, self.places) and exists(uri))}

    def path_of(self, uri: str) -> str:
        """Where a program on this machine finds an artifact, after `mount`."""
        return self._mounted(uri) if is_staged(uri) else uri

    def moved(self, value: Any) -> Any:
        """Where no watcher can show a volume at its mount path, texts that have the path get the folder's own."""
        return with_texts(value, self.call.watch.working_copy.volumes.placed) if self.call.watch else value

    def _mounted(self, uri: str) -> str:
        """It is empty for a URL that would lead out of our folder."""
        scheme, _, rest = uri.partition("://")
        top = os.path.join(self.scratch, _MOUNTS[scheme])
        return path if is_within(path := os.path.normpath(f"{top}/{rest}"), [top]) else ""

    def executor_input(self) -> Json:
        given, task = self.call.given, self.call.task
        self._answer.parent.mkdir(exist_ok=True)  # `dsl.get_uri` gives paths in this folder.
        self._file_of("").mkdir(exist_ok=True)
        inputs = {name: [_described(a) for a in some] for name, some in given.artifacts.items()}
        outputs = {name: [_described(self._planned(name))] for name in task.outputs("artifacts")}
        return {
            "inputs": {"parameterValues": given.parameters, "artifacts": _listed(inputs)},
            "outputs": {
                "artifacts": _listed(outputs),
                "parameters": {name: {"outputFile": str(self._file_of(name))} for name in task.outputs("parameters")},
                "outputFile": str(self._answer),
            },
        }

    def outcome(self) -> TaskResult:
        task = self.call.task
        answer = self._answered()
        parameters = {n: v for n, v in answer.get("parameterValues", {}).items() if n in task.outputs("parameters")}
        is_container = PythonComponent.of(task) is None
        for name, definition in task.outputs("parameters").items():
            if is_container and name in parameters:
                continue
            if self._file_of(name).is_file():
                text = self._file_of(name).read_bytes().decode(errors="replace")
                parameters[name] = _parsed(name, text, definition.get("parameterType", ""))
            elif is_container:
                raise AdapterError(f"It wrote no file for its output {name}")
        told = {name: some["artifacts"][0] for name, some in answer.get("artifacts", {}).items()}
        artifacts = {name: [self._made(name, told.get(name, {}))] for name in task.outputs("artifacts")}
        return TaskResult(
            Values(self._moved_back(parameters), artifacts),
            folders=[self.folder_for(self.call, name) for name in artifacts],
        )

    def _answered(self) -> Json:
        if not self._answer.exists():
            return {}
        answer = _parsed("file", self._answer.read_bytes().decode(errors="replace").strip() or "{}", "STRUCT")
        return self._moved_back(answer)

    def _moved_back(self, value: Any) -> Any:
        return with_texts(value, self.call.watch.working_copy.volumes.with_mount_paths) if self.call.watch else value

    @property
    def _answer(self) -> Path:
        return Path(self.scratch, "outputs", "executor_output.json")

    def _file_of(self, parameter: str) -> Path:
        return Path(self.scratch, "parameters", parameter)

    def _planned(self, output: str) -> TaskArtifact:
        schema = records.schema_of(self.call.task.outputs("artifacts")[output])
        return TaskArtifact(schema, f"{self.folder_for(self.call, output)}/{output}", {}, output)

    def _made(self, output: str, told: Json) -> TaskArtifact:
        planned, folder = self._planned(output), self.folder_for(self.call, output)
        uri = told.get("uri") or planned.uri
        # KFP uploads a custom path to the artifact's own place. `dsl.get_uri` gives a path beside the answer.
        if told.get("custom_path"):
            _copy(told["custom_path"], os.path.join(self.places[folder], output))
            uri = planned.uri
        elif is_within(uri, [self.scratch]):
            _copy(uri, os.path.join(self.places[folder], os.path.basename(uri)))
            uri = f"{folder}/{os.path.basename(uri)}"
        elif not is_within(uri, self.places):
            uri = _named_by(uri)
        return TaskArtifact(planned.schema, absolute(uri), told.get("metadata", {}), told.get("name") or output)


def path_in_pod(uri: str) -> str:
    scheme, _, rest = uri.partition("://")
    return f"/{_MOUNTS[scheme]}/{rest}" if scheme in _MOUNTS else uri


def _described(artifact: TaskArtifact) -> Json:
    return {
        "name": artifact.name,
        "type": {"schemaTitle": artifact.schema},
        "uri": artifact.uri,
        "metadata": artifact.metadata,
    }


def _listed(artifacts: Mapping[str, list[Json]]) -> Json:
    return {name: {"artifacts": some} for name, some in artifacts.items()}


def _named_by(path: str) -> str:
    """In a pod, to set an artifact's `path` to /gcs/bucket/key is to name gs://bucket/key."""
    for scheme, name in _MOUNTS.items():
        if path.startswith(f"/{name}/") and not os.path.lexists(path):
            return f"{scheme}://{path.removeprefix(f'/{name}/')}"
    return path


def _has_own_files(path: str) -> bool:
    """Beside the folders and links that `mount` has made."""
    within = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    return os.path.isfile(path) or not all(map(os.path.islink, within))


def _copy(source: str, target: str) -> None:
    if os.path.isdir(source):
        shutil.copytree(source, target, dirs_exist_ok=True)
    elif os.path.exists(source):
        shutil.copyfile(source, target)


def _parsed(name: str, text: str, kind: str) -> Any:
    """What a task wrote to a `dsl.OutputPath`, as KFP's launcher reads it."""
    if kind not in _READERS:
        return text
    what, read, expected = _READERS[kind]
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(value := read(text.strip()), expected):
            return value
    raise AdapterError(f"It wrote {text!r:.80} to its output {name}, which is not {what}")
