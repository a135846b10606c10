"""The one way to send a dataclass to a pod: as JSON with a `version`."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, TypeVar

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.values import from_fields

Own = TypeVar("Own", bound="Carried")


def values_in_pod(names: Iterable[str]) -> dict[str, str]:
    """Only the names of `--env` are carried. The values are the pod's own variables."""
    return {name: os.environ.get(name, "") for name in names}


@dataclass(frozen=True, kw_only=True)
class Carried:
    """Manifests and compiled YAML outlive a release. So add fields with defaults, and never rename one."""

    VARIABLE: ClassVar[str]  # The pod's variable that holds it.
    version: int = 1  # An image refuses a higher one than it knows.

    @classmethod
    def from_fields(cls: type[Own], fields: Mapping[str, Any]) -> Own:
        if fields.get("version", 1) > cls.version:
            raise BadInput("This was written by a newer kubeflow-adapter. Upgrade the one in the image.")
        return from_fields(cls, fields)

    @classmethod
    def from_environment(cls: type[Own], environ: Mapping[str, str] = os.environ) -> Own:
        if cls.VARIABLE not in environ:
            raise BadInput("This command is for the Jobs that `manifest` writes. To run a pipeline, use `run`.")
        try:
            return cls.from_fields(json.loads(environ[cls.VARIABLE]))
        except BadInput:
            raise
        except (ValueError, TypeError, AttributeError):
            raise BadInput(f"{cls.VARIABLE} is damaged. Write the manifest again.") from None

    def fields(self) -> dict[str, Any]:
        return asdict(self)

    def environment(self) -> dict[str, str]:
        return {self.VARIABLE: json.dumps(self.fields(), sort_keys=True)}
