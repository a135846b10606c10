"""Whether an Experiment on a cluster is getting anywhere, and if not, why."""

import time
from collections.abc import Callable, Sequence

from kubeflow_adapter.cluster import waiting
from kubeflow_adapter.cluster.job_status import JobWatch, is_deleted, owned_by, unfinished_pods
from kubeflow_adapter.cluster.kubernetes_api import Kubernetes, Missing
from kubeflow_adapter.cluster.waiting import Unfinished
from kubeflow_adapter.cluster.workloads import EXPERIMENT_LABEL, KubeObject
from kubeflow_adapter.errors import BadInput

_SUGGESTION_LABEL = "katib.kubeflow.org/suggestion"


def is_installed(kubernetes: Kubernetes) -> bool:
    try:
        kubernetes.listed("Experiment", f"{EXPERIMENT_LABEL}=none")
    except Missing:
        return False
    return True


def trials_of(kubernetes: Kubernetes, experiment: KubeObject) -> list[KubeObject]:
    """Oldest first."""
    listed = kubernetes.listed("Trial", f"{EXPERIMENT_LABEL}={experiment['metadata']['name']}")
    return sorted(owned_by(experiment, listed), key=lambda trial: trial["metadata"]["creationTimestamp"])


def of_experiment(
    kubernetes: Kubernetes, watch: JobWatch, experiment: KubeObject, running: Sequence[str], read_logs: bool
) -> Unfinished:
    """What an Experiment that has not ended is waiting on.

    Args:
        running: The names of the trials that have not ended.
        read_logs: Also ask each trial's log, which is where a trial says that its KFP run is stuck.
    """
    name, events = experiment["metadata"]["name"], kubernetes.warnings_since(experiment)
    if not running:  # So Katib is waiting for its suggestion service.
        service = f"{name}-{experiment['spec']['algorithm']['algorithmName']}"
        own = unfinished_pods(kubernetes.pods(f"{_SUGGESTION_LABEL}={name}") or ())
        found = [obstacle for pod in own for obstacle in waiting.of_pod(pod, events)]
        reported = waiting.of_events(
            f"Katib's suggestion service {service}", events, lambda about: about == name or about.startswith(service)
        )
        return Unfinished(found or list(reported), is_working=False)
    jobs = {trial: kubernetes.find("Job", trial) for trial in running}
    # A quota may keep Katib from creating one.
    unmade = (waiting.of_events(f"the trial {trial}", events, trial.__eq__) for trial, job in jobs.items() if not job)
    container = experiment["spec"]["trialTemplate"]["primaryContainerName"] if read_logs else None
    now = watch.look([job for job in jobs.values() if job], container)
    return Unfinished([*now.obstacles, *(obstacle for found in unmade for obstacle in found)], now.is_working)


def wait_for_earlier_service(kubernetes: Kubernetes, name: str, tell: Callable[[str], None]) -> None:
    """Wait until the suggestion pod of a deleted Experiment of this name has ended.

    Until then it may be asked for the new Experiment's first trials, and a grid would repeat a point and miss another.
    """

    def ending() -> str | None:
        pods = unfinished_pods(kubernetes.pods(f"{_SUGGESTION_LABEL}={name}") or ())
        return next((pod["metadata"]["name"] for pod in pods if is_deleted(pod)), None)

    if pod := ending():
        tell(f"Waiting for the pod {pod} to end. It is the suggestion service of an earlier Experiment of this name.")
    deadline = time.monotonic() + waiting.patience_in_seconds()
    while pod and time.monotonic() < deadline:
        time.sleep(1)
        pod = ending()
    if pod:
        raise BadInput(f"The pod {pod} of an earlier Experiment does not end. Give yours another name than {name}.")
