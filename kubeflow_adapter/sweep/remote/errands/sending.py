"""Make an errand's Job, wait for it, and give its answer as if the command had run here."""

import contextlib
import dataclasses
import functools
import itertools
import os
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from kubeflow_adapter.cluster import jobs, prerequisites, reachability, workloads
from kubeflow_adapter.cluster.job_status import JobWatch, ending_of
from kubeflow_adapter.cluster.kubernetes_api import Forbidden, Kubernetes, NoCluster
from kubeflow_adapter.cluster.namespace import NamespaceSettings
from kubeflow_adapter.cluster.settings import Cluster
from kubeflow_adapter.cluster.stores import folder_of
from kubeflow_adapter.cluster.waiting import LeftRunning, Stuck, Unfinished, wait_for
from kubeflow_adapter.cluster.workloads import KubeObject
from kubeflow_adapter.errors import AdapterError, BadInput, listing
from kubeflow_adapter.files import S3_ENDPOINTS, is_within
from kubeflow_adapter.katib import manifests
from kubeflow_adapter.lineage import trials
from kubeflow_adapter.lineage.logs import Part
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.results import Cleanup, RunResult
from kubeflow_adapter.runtime.provenance import PodSettings, RecordedSetup
from kubeflow_adapter.runtime.run import RunFailed
from kubeflow_adapter.store import StoredExperiment, notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.sweep.remote import plain_kfp
from kubeflow_adapter.sweep.remote.errands import CLEAN_UP, PROMOTE, READ_LOGS, ROLL_BACK, Errand
from kubeflow_adapter.sweep.watcher import Watcher

_ADDRESSES = (*S3_ENDPOINTS, "STORAGE_EMULATOR_HOST")


@dataclass(frozen=True)
class Courier:
    """Sends errands to the pods of one experiment.

    Attributes:
        changes: Fields of `Cluster` that are to go over the sweep's.
    """

    store: Store
    experiment: StoredExperiment
    recorded: RecordedSetup
    changes: Mapping[str, Any]
    watcher: Watcher

    def promote(self, setup: Setup, trial: str, is_chosen: bool, anyway: bool) -> RunResult:
        experiment = f"{self.experiment.given_name}@{self.experiment.instance}"
        return self._serve(PROMOTE, setup, experiment=experiment, trial=trial, is_chosen=is_chosen, anyway=anyway)

    def roll_back(self, setup: Setup, to: str | None) -> RunResult:
        return self._serve(ROLL_BACK, setup, to=to)

    def clean_up(self, env: Mapping[str, str], **how: Any) -> Cleanup:
        return TypeAdapter(Cleanup).validate_python(self._send(Errand(CLEAN_UP, how), env)[0]["result"])

    def read_logs(self, parts: Sequence[Part], env: Mapping[str, str]) -> str:
        """They come through the pod's own log, since what a step prints does not belong in the store."""
        return self._send(Errand(READ_LOGS, {"parts": list(map(dataclasses.asdict, parts))}), env)[1]

    def _serve(self, do: str, setup: Setup, **arguments: Any) -> RunResult:
        self.recorded.check_secrets(setup, but_for=self.recorded.env_digests)  # Only the pod knows which it needs.
        answer, _ = self._send(Errand(do, arguments, setup.importable().for_pods(os.getcwd()).record()), setup.env)
        result = TypeAdapter(RunResult).validate_python(answer["result"])
        if lacking := [name for name in self._pods.dropped if name not in self._variables(setup.env)]:
            warning = f"the Job had no {listing(lacking)}: values are never stored, so give them with --env"
            result = dataclasses.replace(result, warnings=[warning, *result.warnings])
        if "error" in answer:
            raise RunFailed(result, answer["error"])
        return result

    @functools.cached_property
    def _kubernetes(self) -> Kubernetes:
        return Kubernetes(self.experiment.namespace, self.watcher.warn)

    @functools.cached_property
    def _settings(self) -> NamespaceSettings | None:
        with contextlib.suppress(Forbidden, NoCluster):
            return NamespaceSettings.of(self._kubernetes)
        return None

    @property
    def _pods(self) -> PodSettings:
        assert self.recorded.pods is not None
        return self.recorded.pods

    def _variables(self, given: Mapping[str, str]) -> dict[str, str]:
        return {**(self._settings.env if self._settings else {}), **given}

    def _send(self, errand: Errand, env: Mapping[str, str]) -> tuple[Mapping[str, Any], str]:
        """Gives its answer and its log. An answer with no result is raised."""
        job = self._job_for(errand, self._variables(env))
        kubernetes, name = self._kubernetes, job["metadata"]["name"]
        prerequisites.check(kubernetes, [job])
        self.store.write_note(notes.errand(name), {})
        kubernetes.create(job)
        self.watcher.said(f"Running {errand.do} in {kubernetes.namespace}, as the Job {name}.")
        self._wait(kubernetes, job, errand.do)
        pods = kubernetes.pods(f"job-name={name}") or ()
        log = "".join(kubernetes.log(pod["metadata"]["name"], self._pods.primary) or "" for pod in pods)
        if not (answer := self.store.note(notes.errand(name))):
            raise AdapterError(
                f"{errand.do} failed{_cause_in(log)}", fix=f"See: kubectl logs -n {kubernetes.namespace} job/{name}"
            )
        self.store.revise_note(notes.errand(name), {})
        if errand.do in (CLEAN_UP, READ_LOGS) or "result" not in answer:  # Lineage names the pods of the others.
            kubernetes.delete("Job", name)
        if "result" not in answer:
            raise (BadInput if answer["is_refusal"] else AdapterError)(answer["error"])
        return answer, log

    def _job_for(self, errand: Errand, env: Mapping[str, str]) -> KubeObject:
        recorded, pods = self.recorded, self._pods
        root, primary = str(recorded.setup.root), pods.primary
        reachability.check_root(root, env)
        for name in (n for n in _ADDRESSES if n in (*recorded.env_digests, *pods.dropped) and n not in env):
            cause = f"The trials had {name}, and without it the Job would ask another server"
            raise BadInput(cause, fix="Give it with --env.")
        cluster = Cluster(**{"image": dict(workloads.containers(pods.pod))[primary]["image"], **self.changes})
        job = plain_kfp.for_promotion(jobs.with_pod_settings(pods.pod, primary, cluster), primary, cluster)
        job["spec"]["ttlSecondsAfterFinished"] = 3600  # Until then it counts against a quota.
        if not cluster.deadline:
            job["spec"].pop("activeDeadlineSeconds", None)  # That was the limit for a trial.
        if errand.do == ROLL_BACK:  # A second pod could go back by a second model.
            job["spec"]["backoffLimit"] = 0
            del job["spec"]["podFailurePolicy"]
        if errand.do in (CLEAN_UP, READ_LOGS):
            for bound in workloads.mappings_at(job, "spec", "template", "spec", "containers", "*", "resources", "*"):
                bound.pop("nvidia.com/gpu", None)
        name, mounts = (
            f"{errand.do}-{self.experiment.given_name[:40]}-{secrets.token_hex(3)}",
            jobs.mounts_of(job, primary),
        )
        job["metadata"] = {"name": name, "labels": workloads.mapping_at(job, "metadata", "labels")}
        places = {"store": pods.store, "root": root, "mounts": list(mounts), "kept_in": self._kept_in(root, mounts)}
        errand = dataclasses.replace(errand, name=name, env=list(env), **places)  # type: ignore[arg-type]
        return manifests.with_work(job, primary, errand.environment(), env, "errand")

    def _kept_in(self, root: str, mounts: Mapping[str, object]) -> str:
        """On the namespace's own volume, each pipeline has a folder."""
        volumes = [path for path in (self._settings.volumes.values() if self._settings else ()) if path in mounts]
        volume = next((path for path in volumes if is_within(root, [path])), next(iter(volumes), None))
        return folder_of(volume, trials.pipeline_of(self.store, self.experiment)) if volume else ""

    def _wait(self, kubernetes: Kubernetes, job: KubeObject, do: str) -> None:
        name, watch = job["metadata"]["name"], JobWatch(kubernetes, self.watcher.warn)
        container = self._pods.primary if plain_kfp.uses_kfp(job, self._pods.primary) else None
        remove = f"kubectl delete job {name} -n {kubernetes.namespace}"

        def look() -> dict[str, str] | Unfinished:
            return ending_of(found := kubernetes.get("Job", name)) or watch.look([found], container)

        try:
            wait_for(f"The Job {name}", look, self.watcher.warn, itertools.repeat(0.5))
        except KeyboardInterrupt:
            raise LeftRunning(f"Stopped waiting, but {do} goes on. To stop it, run: {remove}") from None
        except Stuck as stuck:
            try:
                kubernetes.delete("Job", name)  # Otherwise it would act at some later time that nobody chose.
            except AdapterError:
                raise Stuck(f"{stuck} Remove it with: {remove}") from None
            raise Stuck(f"{stuck} Its Job was deleted. Mend that, and run {do} again.") from None


def _cause_in(log: str) -> str:
    if "No such command 'errand'" in log:
        return ", since its image has an older kubeflow-adapter. Build one with this release, and give it with --image"
    last = log.strip().rpartition("\n")[2].removeprefix("Error: ").rstrip(".")
    return f": {last[:400]}" if last else ", and its pod did not say why"
