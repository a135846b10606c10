"""What the pod of a trial or of a promotion is to do. It reaches the pod in one variable, as JSON."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.kube import carried
from kubeflow_adapter.kube.workloads import KubeObject

VARIABLE = "KUBEFLOW_ADAPTER_JOB"
VERSION = 1

RUN_HERE, RUN_ON_KFP, PROMOTE = "job", "kfp", "promote"


@dataclass(frozen=True)
class Instructions:
    """Manifests outlive a release, so add fields with defaults, and never rename one.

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
    version: int = VERSION

    @classmethod
    def from_environment(cls) -> "Instructions":
        if VARIABLE not in os.environ:
            raise BadInput("This command is for the Jobs that `manifest` writes. To run a pipeline, use `run`.")
        return carried.read(cls, os.environ, VARIABLE, VERSION)

    def environment(self) -> dict[str, str]:
        of_promotions = () if self.do == PROMOTE else ("is_chosen", "anyway", "mounts")
        fields = {name: value for name, value in asdict(self).items() if name not in of_promotions}
        return {VARIABLE: json.dumps(fields, sort_keys=True)}

    def variables(self) -> dict[str, str]:
        """The values of `env`, in the pod."""
        return {name: os.environ.get(name, "") for name in self.env}
