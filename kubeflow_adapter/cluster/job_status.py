"""Whether Jobs are getting anywhere, and if not, why."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from kubeflow_adapter.cluster import waiting
from kubeflow_adapter.cluster.kubernetes_api import Forbidden, Kubernetes, Missing, condition_of
from kubeflow_adapter.cluster.waiting import Obstacle, Unfinished
from kubeflow_adapter.cluster.workloads import KubeObject

_LOST = {
    "type": "DisruptionTarget",
    "status": "True",
    "reason": "NodeLost",
    "message": "Its node did not end it, so kubeflow-adapter gave it up.",
}


class JobWatch:
    """Looks at the same Jobs again and again.

    A pod on a dead node stays Terminating until the node is deleted, and until then its Job starts no other. So once
    such a pod is overdue, this marks it as failed, as Kubernetes does for a node that is known to be out of service.

    Args:
        tell: Hears of each pod that is given up. With None, they are left to someone else.
    """

    def __init__(self, kubernetes: Kubernetes, tell: Callable[[str], None] | None) -> None:
        self._kubernetes, self._tell = kubernetes, tell
        self._ending_since: dict[str, float] = {}  # By this machine's clock, which may not be the cluster's.

    def look(self, jobs: Sequence[KubeObject], logging_container: str | None = None) -> Unfinished:
        """`logging_container` is the one whose log says what it is stuck on."""
        if not jobs:
            return Unfinished([], is_working=False)
        pods = self._kubernetes.pods(f"job-name in ({','.join(job['metadata']['name'] for job in jobs)})")
        if pods is None:
            return Unfinished([], is_working=True)
        events = self._kubernetes.warnings_since(min(jobs, key=lambda job: job["metadata"]["creationTimestamp"]))
        return waiting.together(self._of_job(job, pods_of(job, pods), events, logging_container) for job in jobs)

    def _of_job(
        self, job: KubeObject, pods: Sequence[KubeObject], events: Sequence[KubeObject], container: str | None
    ) -> Unfinished:
        name, pods = job["metadata"]["name"], unfinished_pods(pods)
        ending = [obstacle for pod in pods if is_deleted(pod) for obstacle in self._of_ending(pod)]
        if job["spec"].get("suspend"):
            queued = Obstacle(
                f"the Job {name}", "it is suspended, as by Kueue until its queue has room", is_queued=True
            )
            return Unfinished([queued, *ending], is_working=False)
        if not pods:  # The Job may be unable to create one.
            return Unfinished(list(waiting.of_events(f"the Job {name}", events, name.__eq__)), is_working=False)
        live = [pod for pod in pods if not is_deleted(pod)]
        found = [*ending, *(obstacle for pod in live for obstacle in waiting.of_pod(pod, events))]
        running = [pod for pod in live if pod["status"].get("phase") == "Running"]
        logged = [obstacle for pod in running if container for obstacle in self._logged_by(name, pod, container)]
        return Unfinished([*found, *logged], is_working=bool(running))

    def _logged_by(self, job: str, pod: KubeObject, container: str) -> Iterator[Obstacle]:
        line = (self._kubernetes.log(pod["metadata"]["name"], container, tail_lines=1) or "").strip()
        if line.startswith(waiting.LOG_PREFIX):
            yield Obstacle(f"the Job {job}", line.removeprefix(waiting.LOG_PREFIX))

    def _of_ending(self, pod: KubeObject) -> Iterator[Obstacle]:
        name, node = pod["metadata"]["name"], pod["spec"].get("nodeName")
        lasted = time.monotonic() - self._ending_since.setdefault(pod["metadata"]["uid"], time.monotonic())
        if lasted < pod["spec"].get("terminationGracePeriodSeconds", 30) + waiting.patience_in_seconds() / 10:
            return
        if self._tell:
            with contextlib.suppress(Forbidden, Missing):
                self._kubernetes.patch("Pod", name, {"status": {"phase": "Failed", "conditions": [_LOST]}}, "status")
                self._kubernetes.delete("Pod", name, grace_period_seconds=0)
                self._tell(f"the pod {name} was stuck in Terminating on the node {node}, and is given up")
                return
        yield Obstacle(f"the pod {name}", f"it is stuck in Terminating. If the node {node} is dead, delete that node")


def pods_of(job: KubeObject, pods: Iterable[KubeObject]) -> list[KubeObject]:
    return [pod for pod in owned_by(job, pods) if pod["metadata"]["labels"]["job-name"] == job["metadata"]["name"]]


def owned_by(owner: KubeObject, items: Iterable[KubeObject]) -> list[KubeObject]:
    """Without those that an earlier owner of the same name has left."""
    return [
        item
        for item in items
        if all(o["uid"] == owner["metadata"]["uid"] for o in item["metadata"].get("ownerReferences", ()))
    ]


def unfinished_pods(pods: Iterable[KubeObject]) -> list[KubeObject]:
    return [pod for pod in pods if pod["status"].get("phase") not in ("Succeeded", "Failed")]


def is_deleted(item: KubeObject) -> bool:
    return "deletionTimestamp" in item["metadata"]


def ending_of(job: KubeObject) -> dict[str, str]:
    return condition_of(job, ("Complete", "Failed"))
