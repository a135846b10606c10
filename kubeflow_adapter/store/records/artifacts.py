"""An artifact as it is stored, whether we, stock TFX or KFP wrote it."""

import dataclasses
import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kubeflow_adapter import redaction
from kubeflow_adapter.store import names
from kubeflow_adapter.store.records.base import Record, Value, as_json, as_mapping, flag, text

PUSHED_DESTINATION, PUSHED_VERSION = "pushed_destination", "pushed_version"
BLESSED, JUDGED_ID = "blessed", "current_model_id"
_COLLECTED, _CONTENT = "kubeflow_adapter_collected", "kubeflow_adapter_content"
_SCHEMA, _MANIFEST = "kubeflow_adapter_schema", "kubeflow_adapter_manifest"
_OF_TFX = ("name", "pipeline_name", "producer_component", "state")
# Notes on who made an artifact, and what became of it. The fingerprint has the times of an ExampleGen's files.
_OF_ITS_HISTORY = (*_OF_TFX, "tfx_version", "input_fingerprint", _COLLECTED)
# We or TFX go by these. A value such as `data` may be a part of any of them, and is no secret there.
_NEVER_SECRET = (*_OF_TFX, "split_names", PUSHED_DESTINATION, "display_name", _SCHEMA, _CONTENT, _MANIFEST)


class ArtifactState(enum.IntEnum):
    """These are ML Metadata's numbers."""

    UNKNOWN, PENDING, LIVE, MARKED_FOR_DELETION, DELETED, ABANDONED, REFERENCE = range(7)


@dataclass
class StoredArtifact(Record):
    """A file, a folder or a value that a step gave."""

    family = "artifact"

    uri: str = ""
    type: str = ""  # The name of its type.
    state: ArtifactState = ArtifactState.LIVE

    content = text(_CONTENT)  # The digest of its files, when it was published.
    was_collected = flag(_COLLECTED)  # Whether `gc` changed its state.
    is_without_files = flag("kubeflow_adapter_without_files")  # As for a KFP artifact that holds only metadata.
    saved_as = text("kubeflow_adapter_saved_as")  # If its files lie beside its URI, their name there, or a dot.
    pushed_to = text(PUSHED_DESTINATION)
    schema = text(_SCHEMA)  # With `display_name` and `metadata`, what a plain KFP task said of it.
    display_name = text("display_name")
    metadata = as_mapping("kubeflow_adapter_metadata")
    value = as_json("value")  # That of a KFP task's output parameter.
    manifest = as_mapping(_MANIFEST)  # For a step's private files, all that a file cannot say.

    @property
    def has_files(self) -> bool:
        """Whether there was anything at its URI when it was made."""
        return bool(self.uri) and not self.is_without_files

    @property
    def is_live(self) -> bool:
        return self.state is ArtifactState.LIVE

    @property
    def is_declined_push(self) -> bool:
        """A Pusher has an output even if it pushed nothing."""
        return self.type == names.PUSHED_MODEL and not _number(self.custom_properties.get("pushed", 1))

    @property
    def verdict(self) -> bool | None:
        """For a blessing, whether its model was blessed."""
        is_verdict = self.type == names.MODEL_BLESSING and BLESSED in self.custom_properties
        return self.custom_properties[BLESSED] == 1 if is_verdict else None

    @property
    def judged_id(self) -> int:
        """For a blessing, the id of its model. It is 0 for any other artifact."""
        return _number(self.custom_properties.get(JUDGED_ID)) if self.type == names.MODEL_BLESSING else 0

    @judged_id.setter
    def judged_id(self, model_id: int) -> None:
        self.custom_properties[JUDGED_ID] = model_id

    @property
    def span(self) -> int | None:
        span = self.custom_properties.get("span", self.properties.get("span"))
        return None if span is None else _number(span)

    def readable_values(self) -> dict[str, Value]:
        """The metadata that can change the result of a step which takes it."""
        return self.properties | {n: v for n, v in self.custom_properties.items() if n not in _OF_ITS_HISTORY}

    def metadata_from_kfp(self) -> dict[str, Any]:
        """For an artifact that KFP's own launcher stored. It wraps lists and mappings, and has no booleans."""

        def plain(value: Value) -> Any:
            if isinstance(value, dict):
                return value.get("list", value.get("struct", value))
            return bool(value) if isinstance(value, int) else value

        # KFP adds that one for its own use. It says where the credentials are.
        return {n: plain(v) for n, v in sorted(self.custom_properties.items()) if n != "store_session_info"}

    def as_new(self) -> "StoredArtifact":
        """Another artifact with the same files and properties. It is not stored yet."""
        own = {"properties": dict(self.properties), "custom_properties": dict(self.custom_properties)}
        return StoredArtifact(type_id=self.type_id, uri=self.uri, type=self.type, **own)  # type: ignore[arg-type]

    def without_secrets(self) -> "StoredArtifact":
        hidden = {
            name: redaction.hidden(value) if value and isinstance(value, str) and name not in _NEVER_SECRET else value
            for name, value in self.custom_properties.items()
        }
        return dataclasses.replace(self, uri=redaction.without_passwords(self.uri), custom_properties=hidden)

    def lacking_secret(self) -> str:
        """What was hidden when it was stored, and has not been given again. It is empty if there is nothing."""
        return redaction.lacking_in([*map(self.text, self.custom_properties), self.uri])


Artifacts = Mapping[str, Sequence[StoredArtifact]]
"""Artifacts by the name of an input or an output."""


def all_of(artifacts: Artifacts) -> list[StoredArtifact]:
    return [artifact for members in artifacts.values() for artifact in members]


def _number(value: Value) -> int:
    return value if isinstance(value, int) else 0
