"""A task's artifacts and output parameters, as they are stored. Each parameter is an artifact with no files."""

import json
from typing import Any

from kubeflow_adapter import redaction, storage
from kubeflow_adapter.errors import AdapterError
from kubeflow_adapter.frontends.kfp.task import Artifact, Json
from kubeflow_adapter.store import names
from kubeflow_adapter.store.client import json_of, set_texts, text_of
from kubeflow_adapter.store.queries import ArtifactType, StoredArtifact
from kubeflow_adapter.values import to_json

MAX_VALUE_BYTES = 2**20

Record = tuple[StoredArtifact, ArtifactType]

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
    stored = StoredArtifact(state=StoredArtifact.LIVE)
    set_texts(stored, {names.VALUE: _within_limit(value, f"output {name}")})
    return stored, ArtifactType(name=names.PARAMETER)


def of_artifact(name: str, artifact: Artifact, is_own: bool) -> Record:
    """`is_own` is False for one that was imported, whose files are not ours to look after."""
    stored = StoredArtifact(uri=artifact.uri, state=StoredArtifact.LIVE)
    texts = {names.KFP_SCHEMA: artifact.schema, names.KFP_NAME: artifact.name or name}
    set_texts(stored, texts | {names.KFP_METADATA: _within_limit(artifact.metadata, f"metadata of {name}")})
    if is_own and not _has_files(artifact.uri):
        set_texts(stored, {names.WITHOUT_FILES: "true"})
    return stored, ArtifactType(name=type_name_of(artifact.schema))


def value_in(stored: StoredArtifact) -> Any:
    return json.loads(redaction.revealed(text_of(stored, names.VALUE)) or "null")


def artifact_in(stored: StoredArtifact) -> Artifact:
    metadata = json_of(stored, names.KFP_METADATA, {})
    return Artifact(text_of(stored, names.KFP_SCHEMA), stored.uri, metadata, text_of(stored, names.KFP_NAME))


def _has_files(uri: str) -> bool:
    return storage.scheme_of(uri) in ("", "s3", "minio") and storage.exists(uri)


def _within_limit(value: Any, what: str) -> str:
    if len((text := to_json(value)).encode(errors="replace")) > MAX_VALUE_BYTES:
        raise AdapterError(f"Its {what} is over the limit of 1 MiB. Write it to an artifact's file instead.")
    return text
