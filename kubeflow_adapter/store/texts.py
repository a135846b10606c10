"""Change the texts within ML Metadata's messages."""

import copy
from collections.abc import Callable

from google.protobuf.message import Message
from ml_metadata.proto.metadata_store_pb2 import Artifact

from kubeflow_adapter import redaction
from kubeflow_adapter.store import names

# We or TFX go by these. A value such as `data` may be a part of any of them, and is no secret there.
_OUR_OWN = ("name", "pipeline_name", "producer_component", "state", "split_names", names.PUSHED_DESTINATION)
_OF_KFP = (names.KFP_NAME, names.KFP_SCHEMA, names.CONTENT, names.MANIFEST)


def replace_text(message: Message, change: Callable[[str], str]) -> None:
    for field, value in message.ListFields():
        if isinstance(value, str):
            setattr(message, field.name, change(value))
        elif isinstance(value, Message):
            replace_text(value, change)
        elif field.type == field.TYPE_STRING:
            value[:] = list(map(change, value))
        elif field.message_type and field.message_type.GetOptions().map_entry:
            for key in [key for key in value if isinstance(value[key], Message)]:
                replace_text(value[key], change)
                if isinstance(key, str) and change(key) != key:
                    value[change(key)].CopyFrom(value[key])
                    del value[key]
        elif field.message_type:
            for item in value:
                replace_text(item, change)


def without_secrets(artifact: Artifact) -> Artifact:
    artifact.uri = redaction.without_passwords(artifact.uri)
    for name, value in artifact.custom_properties.items():
        if value.string_value and name not in (*_OUR_OWN, *_OF_KFP):
            value.string_value = redaction.hidden(value.string_value)
    return artifact


def with_secrets(artifact: Artifact) -> Artifact:
    """A copy, for a step to use."""
    replace_text(artifact := copy.deepcopy(artifact), redaction.revealed)
    return artifact
