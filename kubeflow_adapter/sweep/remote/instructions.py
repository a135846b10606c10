"""What the pod of a trial is to do. It reaches the pod in one variable, as JSON."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kubeflow_adapter.cluster.carried import Carried
from kubeflow_adapter.cluster.workloads import KubeObject
from kubeflow_adapter.code_digest import Sources
from kubeflow_adapter.errors import BadInput, listing
from kubeflow_adapter.values import digest_bytes

OTHER_CODE = "The image's code is not that which was submitted"


@dataclass(frozen=True)
class Instructions(Carried):
    """The work of one Job."""

    VARIABLE = "KUBEFLOW_ADAPTER_JOB"

    do: str  # ON_KFP for a trial that is one KFP run, and IN_ONE_POD for one whose steps the Job schedules itself.
    setup: Mapping[str, Any]  # The `Setup`, as its `record` gives it.
    store: str  # The store's URL, as pods reach it.
    env: Sequence[str] = ()  # The names of the pod's variables that came from `--env`.
    pod: KubeObject = field(default_factory=dict)  # With `primary` and `dropped`, the trial's `PodSettings`.
    primary: str = ""
    dropped: Sequence[str] = ()
    cluster: Mapping[str, Any] = field(default_factory=dict)  # The `Cluster` that a kfp trial compiles its run with.
    kfp_service_account: str | None = None
    code: Mapping[str, str] = field(default_factory=dict)  # From `submit`, the digests of the files that it loaded.

    def check_code(self, folder: str) -> None:
        """In the pod, whose image has the project in this folder."""
        here = code_in(folder, (os.path.join(folder, name) for name in self.code))
        if other := [name for name in self.code if here.get(name) != self.code[name]]:
            cause = f"{OTHER_CODE}: {listing(other, 5)} {'differs' if len(other) == 1 else 'differ'}"
            raise BadInput(cause, fix="Build and push the image again under a new tag, and give that to --image.")


def code_in(folder: str, files: Iterable[str]) -> dict[str, str]:
    """The digest of each of these files that is in the folder, by its path from there. Line endings do not count."""
    own = sorted(file for file in files if file.startswith(folder + "/") and os.path.isfile(file))
    texts = {os.path.relpath(file, folder): Sources().peek(file).replace(b"\r\n", b"\n") for file in own}
    return {name: digest_bytes(text)[:12] for name, text in texts.items()}
