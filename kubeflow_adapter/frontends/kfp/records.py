"""A task's artifacts and output parameters, as they are stored. Each parameter is an artifact with no files."""

import contextlib
from collections.abc import Sequence
from typing import Any

from kubeflow_adapter import redaction
from kubeflow_adapter.cache.watching import events
from kubeflow_adapter.errors import AdapterError, BadInput
from kubeflow_adapter.files import exists, is_at_hand, matching
from kubeflow_adapter.frontends.kfp.task import Json, TaskArtifact
from kubeflow_adapter.store import RecordType, StoredArtifact, names
from kubeflow_adapter.values import to_json

MAX_VALUE_BYTES = 2**20

Record = tuple[StoredArtifact, RecordType]

_KNOWN_TYPES = {"system.Model": names.MODEL, "system.Dataset": names.DATASET}  # Lineage knows these by name.


def schema_of(definition: Json) -> str:
    return definition.get("artifactType", {}).get("schemaTitle") or "system.Artifact"


def type_name_of(schema: str) -> str:
    return _KNOWN_TYPES.get(schema, schema)


def typed(value: Any, kind: str) -> Any:
    """A number as the type that its input declares. Any other value stays as it is."""
    if kind == "float" and type(value) is int:
        return float(value)
    return int(value) if kind == "int" and type(value) is float and value.is_integer() else value


def of_parameter(name: str, value: Any) -> Record:
    stored = StoredArtifact()
    stored.value = _within_limit(value, f"output {name}")
    return stored, RecordType(names.PARAMETER)


def of_artifact(name: str, artifact: TaskArtifact, is_own: bool, folders: Sequence[str]) -> Record:
    """`is_own` is False for one that was imported, whose files are not ours to look after.

    `folders` are those that were made for the task's outputs.
    """
    stored = StoredArtifact(uri=artifact.uri)
    stored.schema, stored.display_name = artifact.schema, artifact.name or name
    stored.metadata = _within_limit(artifact.metadata, f"metadata of {name}")
    if is_own and not _has_files(artifact.uri):
        stored.is_without_files = True
        if (around := artifact.uri.rpartition("/")[0]) in folders and (saved := _saved_in(around)):
            stored.saved_as = saved
    return stored, RecordType(type_name_of(artifact.schema))


def value_in(stored: StoredArtifact) -> Any:
    return stored.with_texts(redaction.revealed).value


def artifact_in(stored: StoredArtifact) -> TaskArtifact:
    metadata = stored.metadata
    return TaskArtifact(stored.schema, stored.uri, metadata, stored.display_name)


def _has_files(uri: str) -> bool:
    with events.paused(), contextlib.suppress(BadInput):  # A task may name a bucket that we cannot look into.
        return is_at_hand(uri) and exists(uri)
    return False


def _saved_in(folder: str) -> str:
    """A task often saves to `path + ".pkl"`. If it saved several files so, the folder stands for them."""
    with events.paused():
        found = {file[len(folder) + 1 :].partition("/")[0] for file in matching(folder)}
    return "." if len(found) > 1 else next(iter(found), "")


def _within_limit(value: Any, what: str) -> Any:
    if len(to_json(value).encode(errors="replace")) > MAX_VALUE_BYTES:
        raise AdapterError(f"Its {what} is over the limit of 1 MiB. Write it to an artifact's file instead.")
    return value
