"""What the pod of a trial or of a promotion is to do. It reaches the pod in one variable, as JSON."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kubeflow_adapter.cluster.carried import Carried
from kubeflow_adapter.cluster.workloads import KubeObject

RUN_HERE, RUN_ON_KFP, PROMOTE = "job", "kfp", "promote"


@dataclass(frozen=True)
class Instructions(Carried):
    """The work of one Job.

    Attributes:
        do: RUN_HERE and RUN_ON_KFP are the two kinds of trial. The third choice is PROMOTE.
        setup: The `Setup`, as its `record` gives it.
        store: The store's URL, as pods reach it.
        env: The names of the pod's variables that came from `--env`.
        pod: With `primary` and `dropped`, the `PodSettings` that a trial stores for `promote --image`.
        cluster: The fields of the `Cluster` that a trial of the kind kfp compiles its run with.
        experiment: With `trial`, what a promotion is to promote.
        is_chosen: Whether the user named that trial.
        mounts: Where the promotion's pod has volumes.
    """

    VARIABLE = "KUBEFLOW_ADAPTER_JOB"

    do: str
    setup: Mapping[str, Any]
    store: str
    env: Sequence[str] = ()
    pod: KubeObject = field(default_factory=dict)
    primary: str = ""
    dropped: Sequence[str] = ()
    cluster: Mapping[str, Any] = field(default_factory=dict)
    kfp_service_account: str | None = None
    experiment: str = ""
    trial: str | None = None
    is_chosen: bool = True
    anyway: bool = False
    mounts: Sequence[str] | None = None

    def fields(self) -> dict[str, Any]:
        """A trial's are as in format 1, since Katib refuses an update that changes a trial's template."""
        of_promotions = () if self.do == PROMOTE else ("is_chosen", "anyway", "mounts")
        return {name: value for name, value in super().fields().items() if name not in of_promotions}

    def variables(self) -> dict[str, str]:
        """The values of `env`, in the pod."""
        return {name: os.environ.get(name, "") for name in self.env}
