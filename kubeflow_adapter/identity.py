"""Who is running: the pod, the KFP run and the Katib trial."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

_VARIABLE_OF = {
    "pod_name": "KFP_POD_NAME",
    "pod_uid": "KFP_POD_UID",
    "run_id": "KFP_RUN_ID",
    "namespace": "KFP_NAMESPACE",
    "trial_name": "KATIB_TRIAL_NAME",
    "experiment_name": "KATIB_EXPERIMENT_NAME",
}
VARIABLES = tuple(_VARIABLE_OF.values())
PROPERTY_OF = {  # On an execution. These are stored, and documented.
    "pod_name": "kfp_pod_name",
    "pod_uid": "kfp_pod_uid",
    "run_id": "kfp_run_id",
    "namespace": "k8s_namespace",
    "trial_name": "katib_trial_name",
    "experiment_name": "katib_experiment_name",
}


@dataclass(frozen=True)
class Identity:
    """Recorded on every execution, and never part of a cache key. What is unknown is None.

    Attributes:
        pod_name: The pod's name, from KFP_POD_NAME.
        pod_uid: The pod's uid, from KFP_POD_UID.
        run_id: The id of the KFP run, from KFP_RUN_ID.
        namespace: The Kubernetes namespace, from KFP_NAMESPACE.
        trial_name: The Katib trial, from KATIB_TRIAL_NAME. A run that has one is treated as a trial.
        experiment_name: The trial's experiment, from KATIB_EXPERIMENT_NAME.
    """

    pod_name: str | None = None
    pod_uid: str | None = None
    run_id: str | None = None
    namespace: str | None = None
    trial_name: str | None = None
    experiment_name: str | None = None

    @classmethod
    def from_environment(cls, environ: Mapping[str, str] = os.environ) -> "Identity":
        """Read it from `environ`, which is this process's environment by default."""
        return cls(**{field: environ.get(variable) or None for field, variable in _VARIABLE_OF.items()})

    def environment(self) -> dict[str, str]:
        """The known values, under the names of their variables."""
        return self._known(_VARIABLE_OF)

    def properties(self) -> dict[str, str]:
        """The known values, under the names that they have on an execution."""
        return self._known(PROPERTY_OF)

    def _known(self, naming: Mapping[str, str]) -> dict[str, str]:
        return {name: value for field, name in naming.items() if (value := getattr(self, field))}
