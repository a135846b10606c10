"""Give each push a version of its own, and leave no half-written version behind."""

import contextlib
import copy
import functools
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

from tfx import types
from tfx.components.pusher.executor import Executor
from tfx.proto import pusher_pb2
from tfx.utils import import_utils, proto_utils

from kubeflow_adapter.errors import AdapterError
from kubeflow_adapter.files import exists, file_system_for, removed_on_failure
from kubeflow_adapter.files.system import Draft
from kubeflow_adapter.frontends.tfx.launcher import TfxArtifacts
from kubeflow_adapter.runtime.front_end import StepRequest
from kubeflow_adapter.store import notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.records.artifacts import PUSHED_DESTINATION, PUSHED_VERSION

_STOCK_EXECUTOR = "tfx.components.pusher.executor.Executor"
DESTINATION = "push_destination"


@contextlib.contextmanager
def pushing(request: StepRequest, parameters: dict[str, Any], outputs: TfxArtifacts) -> Iterator[None]:
    """Run a node within this block, and update `outputs` there. It does nothing for a node that pushes no files."""
    node = request.node
    folder = node.serving_folder
    if folder is None:
        yield
        return
    store = functools.cache(lambda: Store.open(request.store))

    def may_take(version: int) -> bool:
        owner = store().write_note(notes.model_version(folder, version), request.execution_id)
        return owner == request.execution_id

    system = file_system_for(folder)
    system.make_shared(folder)
    executor = node.definition.executor_path
    # A subclass may use the folder in its own way, so it is given another only if it could not open that one.
    is_pusher = system.is_staged and issubclass(import_utils.import_class_by_path(executor), Executor)
    new_version = system.new_version(folder, may_take) if is_pusher or executor == _STOCK_EXECUTOR else None
    if new_version is None:
        with _in_a_free_version(folder, may_take):
            yield
        return
    with new_version as draft:
        _redirect(parameters, draft.folder)
        yield
        _publish(outputs, draft, folder)


def _redirect(parameters: dict[str, Any], folder: str) -> None:
    given = parameters[DESTINATION]
    is_text = isinstance(given, str)
    destination = proto_utils.json_to_proto(given, pusher_pb2.PushDestination()) if is_text else copy.deepcopy(given)
    destination.filesystem.base_directory = folder
    parameters[DESTINATION] = proto_utils.proto_to_json(destination) if is_text else destination


def _publish(outputs: TfxArtifacts, draft: Draft, folder: str) -> None:
    pushed = [artifact for members in outputs.values() for artifact in members if _destination_of(artifact)]
    if set(map(_destination_of, pushed)) != set(file_system_for(draft.folder).glob(draft.folder, "*")):
        cause = f"Nothing was pushed to {folder}, because its executor did not write just the version that it named"
        raise AdapterError(cause, fix="Have it write one folder, and mark that as pushed.")
    for artifact in pushed:
        version = draft.publish(_destination_of(artifact))
        artifact.set_string_custom_property(PUSHED_DESTINATION, os.path.join(folder, version))
        artifact.set_string_custom_property(PUSHED_VERSION, version)


def _destination_of(artifact: types.Artifact) -> str:
    return artifact.get_string_custom_property(PUSHED_DESTINATION)


@contextlib.contextmanager
def _in_a_free_version(folder: str, may_take: Callable[[int], bool]) -> Iterator[None]:
    """Pusher names a version by the second. If that folder exists it copies nothing, and reports success."""
    while True:
        now = int(time.time())
        claimed = (now, now + 1)  # The next second may begin before Pusher looks.
        paths = [os.path.join(folder, str(version)) for version in claimed]
        if not any(map(exists, paths)) and all(map(may_take, claimed)):
            break
        time.sleep(1 - time.time() % 1)
    with removed_on_failure(paths):
        yield
