"""Choose where a pipeline's tasks run."""

from kubeflow_adapter.cluster.kfp_backend import KfpBackend
from kubeflow_adapter.code_digest.sources import Sources
from kubeflow_adapter.frontends.kfp.local import LocalRunner
from kubeflow_adapter.frontends.kfp.task import TaskRunner
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.store.location import STATE_FOLDER


def runner_for(setup: Setup, sources: Sources) -> TaskRunner:
    """In the Job of a trial or a promotion, tasks go to KFP. Anywhere else they run on this machine."""
    if backend := KfpBackend.named_in():
        from kubeflow_adapter.frontends.kfp.backend import BackendRunner  # A local run need not import HTTP clients.

        return BackendRunner(backend, setup.env)
    return LocalRunner(sources, STATE_FOLDER.absolute() / "environments", setup.env)
