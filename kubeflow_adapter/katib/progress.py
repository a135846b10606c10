"""Whether an Experiment on a cluster is getting anywhere, and if not, why."""

import time
from collections.abc import Callable, Sequence

from kubeflow_adapter.cluster import waiting
from kubeflow_adapter.cluster.job_status import logged_obstacles, of_pods, unfinished_pods
from kubeflow_adapter.cluster.kubernetes_api import Kubernetes
from kubeflow_adapter.cluster.waiting import Unfinished
from kubeflow_adapter.cluster.workloads import EXPERIMENT_LABEL, TRIAL_LABEL, KubeObject
from kubeflow_adapter.errors import BadInput

_SUGGESTION_LABEL = "katib.kubeflow.org/suggestion"


def of_experiment(
    kubernetes: Kubernetes, experiment: KubeObject, running: Sequence[str], read_logs: bool
) -> Unfinished:
    """What an Experiment that has not ended is waiting on.

    Args:
        running: The names of the trials that have not ended.
        read_logs: Also ask each trial's log, which is where a trial says that its KFP run is stuck.
    """
    name = experiment["metadata"]["name"]
    pods, events = kubernetes.pods(f"{EXPERIMENT_LABEL}={name}"), kubernetes.warnings_since(experiment)
    if pods is None:
        return Unfinished([], is_working=bool(running))
    pods = unfinished_pods(pods)
    if not running:  # So Katib is waiting for its suggestion service.
        service = f"{name}-{experiment['spec']['algorithm']['algorithmName']}"
        own = [pod for pod in pods if _SUGGESTION_LABEL in pod["metadata"]["labels"]]
        found = [obstacle for pod in own for obstacle in waiting.of_pod(pod, events)]
        reported = waiting.of_events(
            f"Katib's suggestion service {service}", events, lambda about: about == name or about.startswith(service)
        )
        return Unfinished(found or list(reported), is_working=False)
    found, is_working = [], False
    for trial in running:
        own = [pod for pod in pods if pod["metadata"]["labels"].get(TRIAL_LABEL) == trial]
        progress = of_pods(f"the trial {trial}", trial, own, events)
        found += progress.obstacles
        is_working |= progress.is_working
        if read_logs and progress.is_working:
            found += logged_obstacles(
                kubernetes, trial, own[0], experiment["spec"]["trialTemplate"]["primaryContainerName"]
            )
    return Unfinished(found, is_working)


def wait_for_earlier_service(kubernetes: Kubernetes, name: str, tell: Callable[[str], None]) -> None:
    """Wait until the suggestion pod of a deleted Experiment of this name has ended.

    Until then it may be asked for the new Experiment's first trials, and a grid would repeat a point and miss another.
    """

    def ending() -> str | None:
        pods = unfinished_pods(kubernetes.pods(f"{_SUGGESTION_LABEL}={name}") or ())
        return next((pod["metadata"]["name"] for pod in pods if "deletionTimestamp" in pod["metadata"]), None)

    if pod := ending():
        tell(f"Waiting for the pod {pod} to end. It is the suggestion service of an earlier Experiment of this name.")
    deadline = time.monotonic() + waiting.patience_in_seconds()
    while pod and time.monotonic() < deadline:
        time.sleep(1)
        pod = ending()
    if pod:
        raise BadInput(f"The pod {pod} of an earlier Experiment does not end. Give yours another name than {name}.")
