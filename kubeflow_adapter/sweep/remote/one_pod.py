"""Look a plain KFP pipeline over for `--trial-kind job`, where one pod runs all of a trial's tasks."""

import contextlib
import os
from collections.abc import Collection, Iterator, Mapping

from kubeflow_adapter.cluster.settings import Cluster
from kubeflow_adapter.errors import BadInput, listing
from kubeflow_adapter.files import is_within, local_among
from kubeflow_adapter.frontends.kfp import backend_key
from kubeflow_adapter.frontends.kfp.local.volumes import NoFolder
from kubeflow_adapter.frontends.kfp.nodes import URI, task_of
from kubeflow_adapter.frontends.kfp.python import PythonComponent
from kubeflow_adapter.frontends.kfp.task import CREATE_CLAIM, DELETE_CLAIM, Task
from kubeflow_adapter.pipeline import Plan, Role
from kubeflow_adapter.pipeline.setup import Setup

_INSTEAD = "use --trial-kind kfp on a cluster that has KFP"


def stand_ins(plan: Plan, setup: Setup, cluster: Cluster, mounts: Mapping[str, str | None]) -> dict[str, str]:
    """Refuse what such a pod could not run. Gives each claim that a task mounts, with the pod's path for it.

    The tasks that wait for `promote` count too, so that nothing is refused only when the sweep is over.
    """
    tasks = {node.id: task_of(node) for node in plan.nodes if node.role is Role.COMPONENT}
    foreign = [name for name, task in tasks.items() if _is_container(task)]
    if foreign and not setup.on_host:
        what = "is a container component" if len(foreign) == 1 else "are container components"
        cause = f"{listing(foreign)} {what}, and a trial's one pod cannot run {tasks[foreign[0]].image}"
        raise BadInput(cause, fix=f"If your --image has the programs, add --on-host. Otherwise {_INSTEAD}.")
    for name, task in tasks.items():
        for variable in task.variables_from("secretAsEnv", "configMapAsEnv"):
            if variable not in {*cluster.secrets, *setup.env}:
                cause = f"{name} takes {variable} from the cluster, and a trial's one pod would not have it"
                raise BadInput(cause, fix=f"Give --secret {variable}=SECRET/KEY or --env, or {_INSTEAD}.")
    paths = {claim: path for path, claim in mounts.items() if claim}
    named = {claim for task in tasks.values() for claim in backend_key.named_claims(task)}
    may_be_any = any(name.startswith("pipelinechannel--") for name in named)  # An input gives the name.
    return {claim: path for claim, path in paths.items() if claim in named or may_be_any}


@contextlib.contextmanager
def asking_for_volumes() -> Iterator[None]:
    """For a block that loads the pipeline as this machine would run it."""
    try:
        yield
    except NoFolder as lacking:
        cause = lacking.cause.replace("this machine does not have", "a trial's one pod would not have")
        raise BadInput(cause, fix=f"For a claim, give --volume CLAIM:PATH. Otherwise {_INSTEAD}.") from None


def check_data(plan: Plan, mounts: Collection[str]) -> None:
    """A file that is here, and neither in the project nor on a volume, will not be there."""
    for node in (node for node in plan.nodes if node.role is Role.IMPORTER):
        for path in map(os.path.abspath, local_among(filter(None, [str(node.parameters.get(URI) or "")]))):
            if os.path.exists(path) and not is_within(path, [plan.folder, os.getcwd(), *mounts]):
                cause = f"{node.id} imports {path}, which is outside the project, and so not in the image"
                raise BadInput(cause, fix="Copy it into the project, a volume or a bucket, and name it with --param.")


def _is_container(task: Task) -> bool:
    return not PythonComponent.of(task) and task.image not in (CREATE_CLAIM, DELETE_CLAIM)
