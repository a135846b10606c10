"""`KfpBackend`: the KFP that a Job hands the tasks of a plain KFP pipeline to. It reaches the pod in one variable."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from kubeflow_adapter.cluster.carried import Carried
from kubeflow_adapter.pipeline.env import OWN_PREFIX

KFPS_SECRET = "mlpipeline-minio-artifact"  # It has the keys to KFP's own S3 server.


@dataclass(frozen=True)
class KfpBackend(Carried):
    """Where a Job finds KFP. It holds no password, so it may be stored."""

    VARIABLE = OWN_PREFIX + "KFP_BACKEND"

    endpoint: str  # KFP's API, as pods reach it.
    store: str  # KFP's own ML Metadata, as pods reach it.
    service_account: str | None = None  # For the tasks, if they run in the Job's namespace. By default, KFP's own.
    secrets: Mapping[str, str] = field(default_factory=dict)  # The `SECRET/KEY` of each variable that every task gets.
    object_store: str | None = None  # KFP's own S3 server, if the Job is to use it and was told of no other.

    @classmethod
    def named_in(cls, environ: Mapping[str, str] = os.environ) -> "KfpBackend | None":
        """None outside such a Job, where tasks run on this machine."""
        return cls.from_environment(environ) if environ.get(cls.VARIABLE) else None
