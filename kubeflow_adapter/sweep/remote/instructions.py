"""What the pod of a trial or of a promotion is to do. It reaches the pod in one variable, as JSON."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kubeflow_adapter.cluster.carried import Carried
from kubeflow_adapter.cluster.workloads import KubeObject

RUN_ON_KFP, PROMOTE = "kfp", "promote"


@dataclass(frozen=True)
class Instructions(Carried):
    """The work of one Job."""

    VARIABLE = "KUBEFLOW_ADAPTER_JOB"

    do: str  # PROMOTE, or the kind of trial: "job" or RUN_ON_KFP.
    setup: Mapping[str, Any]  # The `Setup`, as its `record` gives it.
    store: str  # The store's URL, as pods reach it.
    env: Sequence[str] = ()  # The names of the pod's variables that came from `--env`.
    pod: KubeObject = field(default_factory=dict)  # With `primary` and `dropped`, the trial's `PodSettings`.
    primary: str = ""
    dropped: Sequence[str] = ()
    cluster: Mapping[str, Any] = field(default_factory=dict)  # The `Cluster` that a kfp trial compiles its run with.
    kfp_service_account: str | None = None
    experiment: str = ""  # With `trial`, what a promotion is to promote.
    trial: str | None = None
    is_chosen: bool = True  # Whether the user named that trial.
    anyway: bool = False
    mounts: Sequence[str] | None = None  # Where the promotion's pod has volumes.

    def fields(self) -> dict[str, Any]:
        """A trial's are as in format 1, since Katib refuses an update that changes a trial's template."""
        of_promotions = () if self.do == PROMOTE else ("is_chosen", "anyway", "mounts")
        return {name: value for name, value in super().fields().items() if name not in of_promotions}

    def variables(self) -> dict[str, str]:
        """The values of `env`, in the pod."""
        return {name: os.environ.get(name, "") for name in self.env}
