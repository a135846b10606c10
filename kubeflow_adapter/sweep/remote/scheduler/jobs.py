"""Start trials as Kubernetes Jobs. The loop's own Job owns them, so deleting it removes them."""

import copy
import json
import time
from collections.abc import Collection, Mapping

from kubeflow_adapter import results
from kubeflow_adapter.cluster import jobs, workloads
from kubeflow_adapter.cluster.job_status import ending_of
from kubeflow_adapter.cluster.kubernetes_api import Kubernetes
from kubeflow_adapter.cluster.workloads import EXPERIMENT_LABEL, TRIAL_LABEL, KubeObject
from kubeflow_adapter.experiment.objective import Assignment
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.katib import admission, manifests
from kubeflow_adapter.lineage import trials
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.sweep.remote.scheduler.loop_config import OWNER_LABEL, LoopConfig
from kubeflow_adapter.sweep.starter import Event, TrialExited

_PAUSE = 1


class OwnedJobs:
    """The Jobs that one loop has made."""

    def __init__(self, kubernetes: Kubernetes, owner: KubeObject) -> None:
        self._kubernetes, self._name, self.uid = kubernetes, owner["metadata"]["name"], owner["metadata"]["uid"]

    def listed(self) -> dict[str, KubeObject]:
        return self._kubernetes.jobs(f"{OWNER_LABEL}={self.uid}")

    def ensure(self, name: str, job: KubeObject, labels: Mapping[str, str]) -> None:
        """Create the Job, unless this loop has done so. One of that name that an earlier loop has left is removed."""
        while found := self._kubernetes.jobs(f"{EXPERIMENT_LABEL}={self._name}", name).get(name):
            if found["metadata"]["labels"].get(OWNER_LABEL) == self.uid:
                return
            self.delete(name)
            time.sleep(_PAUSE)
        job, labels = copy.deepcopy(job), {EXPERIMENT_LABEL: self._name, OWNER_LABEL: self.uid, **labels}
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": self._name, "uid": self.uid}
        own = job.get("metadata", {})
        job["metadata"] = own | {"name": name, "labels": own.get("labels", {}) | labels, "ownerReferences": [owner]}
        job["spec"]["template"]["metadata"]["labels"] |= labels
        self._kubernetes.create_job(job)

    def delete(self, name: str) -> None:
        self._kubernetes.delete_job(name, after_its_pods=True)


class JobTrials:
    """The `TrialStarter` of a loop on a cluster. Its methods are described there."""

    def __init__(self, owned: OwnedJobs, config: LoopConfig, store: Store, namespace: str) -> None:
        self._owned, self._config, self._store, self._namespace = owned, config, store, namespace
        self._running: set[str] = set()
        self._counted: list[str] = []

    def running(self) -> Collection[str]:
        listed = self._owned.listed().items()
        return {name for name, job in listed if TRIAL_LABEL in job["metadata"]["labels"] and not ending_of(job)}

    def start(self, identity: Identity, assignment: Assignment) -> None:
        name, job = str(identity.trial_name), self._substituted(assignment.parameters)
        variables = [workloads.literal(*item) for item in assignment.environment().items()]
        jobs.set_primary(job, self._config.primary, [*workloads.trial_identity(), *variables])
        self._owned.ensure(name, manifests.plain(job), {TRIAL_LABEL: name})
        self._running.add(name)

    def stop(self, name: str) -> None:
        self._owned.delete(name)

    def next_event(self, timeout: float | None) -> tuple[str, Event] | None:
        self.remove_counted()
        listed = self._owned.listed()
        for name in sorted(self._running):
            if name not in listed or ending_of(listed[name]):
                self._running.remove(name)
                self._counted += [name] if name in listed else []
                return name, self._exit_of(name, listed.get(name))
        time.sleep(min(_PAUSE, _PAUSE if timeout is None else timeout))
        return None

    def remove_counted(self) -> None:
        """A Job is removed only once the store has how its trial ended, so that no later loop starts it again."""
        while self._counted and not self._config.retain:
            self._owned.delete(self._counted.pop())

    def _exit_of(self, name: str, job: KubeObject | None) -> TrialExited:
        trial = trials.find_trial(self._store, name, self._namespace)
        state, ending = trial.state, ending_of(job) if job else {}
        is_cut_short = job is None or ending.get("reason") == "DeadlineExceeded"
        if trial.outcome and (state != results.FAILED or not is_cut_short):
            return TrialExited()
        if job is None:
            return TrialExited("its Job was deleted", may_recover=True)
        return TrialExited(f"its Job ended: {ending.get('message') or ending.get('reason')}")

    def _substituted(self, values: Mapping[str, str]) -> KubeObject:
        """The user's own template may have placeholders, as it does for Katib."""
        declared = self._config.experiment["spec"].get("trialTemplate", {}).get("trialParameters", ())
        texts = {entry.get("name"): json.dumps(values.get(entry.get("reference"), ""))[1:-1] for entry in declared}
        return json.loads(
            admission.PLACEHOLDER.sub(lambda found: texts.get(found[1], ""), json.dumps(self._config.trial))
        )
