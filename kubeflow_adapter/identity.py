"""Who is running: the pod, the KFP run and the Katib trial."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any


def _recorded(variable: str, stored_as: str) -> Any:
    return field(default=None, metadata={"variable": variable, "property": stored_as})


@dataclass(frozen=True)
class Identity:
    """Recorded on every execution, and never part of a cache key. What is unknown is None."""

    pod_name: str | None = _recorded("KFP_POD_NAME", "kfp_pod_name")
    pod_uid: str | None = _recorded("KFP_POD_UID", "kfp_pod_uid")
    run_id: str | None = _recorded("KFP_RUN_ID", "kfp_run_id")
    namespace: str | None = _recorded("KFP_NAMESPACE", "k8s_namespace")
    trial_name: str | None = _recorded("KATIB_TRIAL_NAME", "katib_trial_name")
    experiment_name: str | None = _recorded("KATIB_EXPERIMENT_NAME", "katib_experiment_name")

    @classmethod
    def from_environment(cls, environ: Mapping[str, str] = os.environ) -> "Identity":
        return cls(**{f.name: environ.get(f.metadata["variable"]) or None for f in fields(cls)})

    def environment(self) -> dict[str, str]:
        return self._known("variable")

    def properties(self) -> dict[str, str]:
        """The known values, under the names that they have on an execution."""
        return self._known("property")

    def _known(self, naming: str) -> dict[str, str]:
        return {f.metadata[naming]: value for f in fields(self) if (value := getattr(self, f.name))}


VARIABLES = tuple(f.metadata["variable"] for f in fields(Identity))
PROPERTIES = tuple(f.metadata["property"] for f in fields(Identity))
