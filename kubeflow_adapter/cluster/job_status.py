"""Whether a Job is getting anywhere, and if not, why."""

from collections.abc import Iterator, Sequence

from kubeflow_adapter.cluster import waiting
from kubeflow_adapter.cluster.kubernetes_api import Kubernetes, condition_of
from kubeflow_adapter.cluster.waiting import Obstacle, Unfinished
from kubeflow_adapter.cluster.workloads import KubeObject


def of_job(kubernetes: Kubernetes, job: KubeObject, logging_container: str | None = None) -> Unfinished:
    name = job["metadata"]["name"]
    pods = kubernetes.pods(f"job-name={name}")
    if pods is None:
        return Unfinished([], is_working=True)
    pods = unfinished_pods(pods)
    found = of_pods(f"the Job {name}", name, pods, kubernetes.warnings_since(job))
    if logging_container and found.is_working:
        return Unfinished([*found.obstacles, *logged_obstacles(kubernetes, name, pods[0], logging_container)], True)
    return found


def of_pods(subject: str, job: str, pods: Sequence[KubeObject], events: Sequence[KubeObject]) -> Unfinished:
    if not pods:  # The Job may be unable to create one.
        return Unfinished(list(waiting.of_events(subject, events, lambda about: about == job)), is_working=False)
    found = [obstacle for pod in pods for obstacle in waiting.of_pod(pod, events)]
    return Unfinished(found, is_working=any(pod["status"].get("phase") == "Running" for pod in pods))


def unfinished_pods(pods: Sequence[KubeObject]) -> list[KubeObject]:
    return [pod for pod in pods if pod["status"].get("phase") not in ("Succeeded", "Failed")]


def logged_obstacles(kubernetes: Kubernetes, trial: str, pod: KubeObject, container: str) -> Iterator[Obstacle]:
    line = kubernetes.last_log_line(pod["metadata"]["name"], container)
    if line.startswith(waiting.LOG_PREFIX):
        yield Obstacle(f"the trial {trial}", line.removeprefix(waiting.LOG_PREFIX))


def ending_of(job: KubeObject) -> dict[str, str]:
    return condition_of(job, ("Complete", "Failed"))
