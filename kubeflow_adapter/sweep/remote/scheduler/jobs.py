"""Start trials as Kubernetes Jobs."""

import json
import time
from collections.abc import Collection, Mapping

from kubeflow_adapter import results
from kubeflow_adapter.cluster import jobs, workloads
from kubeflow_adapter.cluster.job_status import ending_of
from kubeflow_adapter.cluster.workloads import TRIAL_LABEL, KubeObject
from kubeflow_adapter.experiment.objective import Assignment
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.katib import admission, manifests
from kubeflow_adapter.lineage import trials
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.sweep.remote.scheduler.loop_config import LoopConfig
from kubeflow_adapter.sweep.remote.scheduler.owned_jobs import OwnedJobs
from kubeflow_adapter.sweep.starter import Event, TrialExited

_PAUSE = 0.5


class JobTrials:
    """The `TrialStarter` of a loop on a cluster. Its methods are described there."""

    def __init__(self, owned: OwnedJobs, config: LoopConfig, store: Store, namespace: str) -> None:
        self._owned, self._config, self._store, self._namespace = owned, config, store, namespace
        self._running: set[str] = set()
        self._counted: list[str] = []
        owned.free_one = self._remove_oldest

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
        time.sleep(_PAUSE)  # Even past the timeout, since each look is a request to the API server.
        return None

    def remove_counted(self) -> None:
        """A Job is removed only once the store has how its trial ended, so that no later loop starts it again."""
        while not self._config.retain and self._remove_oldest():
            pass

    def _remove_oldest(self) -> bool:
        """Even one that was to be retained has to go if the next has no room. Its log is under the root."""
        if not self._counted:
            return False
        self._owned.delete(self._counted.pop(0), has_ended=True)
        return True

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
