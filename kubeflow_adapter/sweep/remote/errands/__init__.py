"""Commands that need the root, and so run in a pod: `promote`, `rollback`, `gc` and `logs`.

Each is one Job with the pod settings of a sweep. Its answer goes through the store, which both sides must share.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kubeflow_adapter.cluster.carried import Carried

PROMOTE, ROLL_BACK, CLEAN_UP, READ_LOGS = "promote", "rollback", "gc", "logs"


@dataclass(frozen=True)
class Errand(Carried):
    """What one such Job is to do. It reaches the pod in one variable, as JSON."""

    VARIABLE = "KUBEFLOW_ADAPTER_ERRAND"

    do: str
    arguments: Mapping[str, Any]
    setup: Mapping[str, Any] = field(default_factory=dict)  # The `Setup`, as its `record` gives it.
    env: Sequence[str] = ()  # The names of the pod's variables that came from `--env`.
    name: str = ""  # The Job's.
    store: str = ""  # The store's URL, as pods reach it.
    root: str = ""
    mounts: Sequence[str] = ()  # Where the pod has volumes.
    kept_in: str = ""  # The folder on a volume that is to stand in for the image's working folder.
