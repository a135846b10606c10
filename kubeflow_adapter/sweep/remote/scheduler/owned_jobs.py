"""The Jobs that one loop has made. Its own Job owns them, so deleting that removes them."""

import copy
import time
from collections.abc import Callable, Mapping

from kubeflow_adapter.cluster.job_status import JobWatch, ending_of, is_deleted, pods_of, unfinished_pods
from kubeflow_adapter.cluster.kubernetes_api import Exists, Kubernetes, QuotaFull
from kubeflow_adapter.cluster.waiting import LOG_PREFIX, Obstacle, Patience, Stuck
from kubeflow_adapter.cluster.workloads import EXPERIMENT_LABEL, KubeObject
from kubeflow_adapter.sweep.remote.scheduler.loop_config import OWNER_LABEL
from kubeflow_adapter.sweep.watcher import Watcher

_SECONDS_BETWEEN_CHECKS = 3


class OwnedJobs:
    """A Job that the cluster has no room for is held back, and `listed` tries it again."""

    def __init__(self, kubernetes: Kubernetes, owner: KubeObject, watcher: Watcher) -> None:
        self._kubernetes, self._name, self.uid = kubernetes, owner["metadata"]["name"], owner["metadata"]["uid"]
        self._watcher, self._watch = watcher, JobWatch(kubernetes, watcher.warn)
        self._patience = Patience(f"The sweep {self._name}", lambda told: watcher.said(LOG_PREFIX + told), True)
        self._held: dict[str, KubeObject] = {}
        self._no_room, self._has_warned, self._checked = "", False, time.monotonic()
        self.free_one: Callable[[], bool] = lambda: False  # Removes a Job that is only kept, if there is one.

    def listed(self) -> dict[str, KubeObject]:
        """By name, with those that are held back.

        Raises:
            Stuck: None has been able to run for minutes, for a cause that will not pass.
        """
        for name in list(self._held):
            if not self._create(name):
                break
        made = {job["metadata"]["name"]: job for job in self._kubernetes.listed("Job", f"{OWNER_LABEL}={self.uid}")}
        if time.monotonic() - self._checked > _SECONDS_BETWEEN_CHECKS:
            self._check(made)
            self._checked = time.monotonic()
        return made | self._held

    def ensure(self, name: str, job: KubeObject, labels: Mapping[str, str]) -> None:
        """Create the Job, unless this loop has done so. One of that name that an earlier loop has left is removed."""
        job, labels = copy.deepcopy(job), {EXPERIMENT_LABEL: self._name, OWNER_LABEL: self.uid, **labels}
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": self._name, "uid": self.uid}
        own = job.get("metadata", {})
        job["metadata"] = own | {"name": name, "labels": own.get("labels", {}) | labels, "ownerReferences": [owner]}
        job["spec"]["template"]["metadata"]["labels"] |= labels
        self._held[name] = job
        self._create(name)

    def delete(self, name: str, has_ended: bool = False) -> None:
        """One that is running stays until its pod has ended, which first stores how its trial did."""
        self._held.pop(name, None)
        self._kubernetes.delete("Job", name, after_its_pods=not has_ended)

    def _create(self, name: str) -> bool:
        """Returns False if it has to wait."""
        try:
            self._kubernetes.create(self._held[name])
        except Exists:
            found = self._kubernetes.find("Job", name)
            labels = found["metadata"].get("labels", {}) if found else {}
            if found and labels.get(EXPERIMENT_LABEL) != self._name:
                raise
            if labels.get(OWNER_LABEL) != self.uid:
                self._no_room = "an earlier Job of that name has not ended"
                self._watch.look([found] if found else [])
                self._kubernetes.delete("Job", name, after_its_pods=bool(found and self._has_live_pods(found)))
                return False
        except QuotaFull as full:
            if self._kubernetes.find("Job", name) is None:  # A quota is asked before the name is.
                self._no_room = full.cause.partition(": ")[2]
                if not (self.free_one() or self._has_warned):
                    self._has_warned = True
                    self._watcher.warn(f"Jobs wait their turn, as the namespace has {self._no_room}")
                return False
        del self._held[name]
        return True

    def _has_live_pods(self, job: KubeObject) -> bool:
        pods = self._kubernetes.pods(f"job-name={job['metadata']['name']}")
        return pods is None or bool(unfinished_pods(pods_of(job, pods)))

    def _check(self, made: Mapping[str, KubeObject]) -> None:
        for name, job in made.items():
            if is_deleted(job) and not self._has_live_pods(job):  # A finalizer may keep a pod that has ended.
                self._kubernetes.delete("Job", name)
        now = self._watch.look([job for job in made.values() if not ending_of(job)])
        held = [Obstacle(f"the Job {name}", self._no_room) for name in self._held]
        try:
            self._patience.check([*now.obstacles, *held[:1]], now.is_working or not (now.obstacles or held))
        except Stuck:
            for name in made:  # Otherwise they would run at some later time, with no loop to count them.
                self.delete(name)
            raise
