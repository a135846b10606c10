"""The few calls to KFP's REST API that a trial needs."""

import contextlib
import itertools
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
import yaml

from kubeflow_adapter.cluster.roles import TRIAL_ACCOUNT
from kubeflow_adapter.cluster.waiting import LOG_PREFIX, Obstacle, Unfinished, of_pod, wait_for
from kubeflow_adapter.cluster.workloads import KubeObject
from kubeflow_adapter.errors import AdapterError, ServiceAway
from kubeflow_adapter.retrying import outlasting
from kubeflow_adapter.values import printable

TOKEN_FOLDER = "/var/run/secrets/kubeflow/pipelines"
TOKEN_AUDIENCE = "pipelines.kubeflow.org"
FINISHED = ("SUCCEEDED", "FAILED", "SKIPPED", "CANCELED")


class Unanswered(ServiceAway):
    """The call may or may not have been carried out."""


class _NoSuchCall(AdapterError):
    """This KFP does not have the route, or the object."""


_patiently = outlasting(Unanswered, seconds=120)


class KfpClient:
    def __init__(self, endpoint: str, namespace: str | None) -> None:
        self._endpoint, self._namespace = endpoint.rstrip("/"), namespace

    @_patiently
    def other_namespace(self) -> str | None:
        """Where the tasks of our runs go, if not to our namespace. Single-user KFP keeps them all in its own."""
        own = None if self._call("GET", "healthz").get("multi_user") else namespace_of(self._endpoint)
        return None if own == self._namespace else own

    def ensure_run(
        self, experiment: str, name: str, compiled: str, parameters: Mapping[str, Any], service_account: str | None
    ) -> dict[str, Any]:
        """The run of this name, which is created from compiled YAML if there is none."""
        pipeline, *platform = yaml.safe_load_all(compiled)
        request = run_request(name, pipeline, next(iter(platform), None), {"parameters": parameters}, service_account)
        return self.submit(self.experiment_id(experiment), request)

    @_patiently
    def experiment_id(self, name: str) -> str:
        """That of KFP's experiment of this name, which is created if there is none."""
        scope = self._scope()
        found = self._named("experiments", name, scope)
        experiment = found[0] if found else self._call("POST", "experiments", {"display_name": name, **scope})
        return experiment["experiment_id"]

    @_patiently
    def submit(self, experiment_id: str, request: Mapping[str, Any]) -> dict[str, Any]:
        """Create a run, unless one has its name and its description. KFP itself would create a second."""
        scope = {"experiment_id": experiment_id}
        for run in self._named("runs", request["display_name"], scope):
            if run.get("description") == request.get("description"):
                return run
        return self._call("POST", "runs", {**request, **scope})

    @_patiently
    def unfinished_runs(self, experiment_id: str, name: str) -> list[dict[str, Any]]:
        runs = self._named("runs", name, {"experiment_id": experiment_id})
        return [run for run in runs if run.get("state") not in (*FINISHED, "CANCELING")]

    def follow(self, run_id: str, meanwhile: Callable[[], None] = lambda: None) -> str:
        """A run's last state, once it has ended. It prints each obstacle, and raises `Stuck` if one lasts."""
        shown: list[str] = []

        def show(obstacle: str) -> None:
            shown.append(obstacle)
            print(LOG_PREFIX + printable(obstacle), flush=True)

        def look() -> str | Unfinished:
            if (state := self.state(run_id)) in FINISHED:
                return state
            now = self.progress(run_id)
            if shown and now.is_working and not now.obstacles:
                shown.clear()
                print("The run goes on.", flush=True)
            meanwhile()
            return now

        pauses = itertools.accumulate(itertools.repeat(0.55), lambda pause, _: min(pause * 1.1, 5))
        return wait_for(f"The KFP run {run_id}", look, show, pauses)

    @_patiently
    def state(self, run_id: str) -> str:
        return self._call("GET", f"runs/{run_id}").get("state", "PENDING")

    @_patiently
    def retry(self, run_id: str) -> None:
        self._call("POST", f"runs/{run_id}:retry")

    @_patiently
    def terminate(self, run_id: str) -> None:
        """KFP refuses to terminate a run that has ended, which is no fault."""
        try:
            self._call("POST", f"runs/{run_id}:terminate")
        except AdapterError:
            if self.state(run_id) not in (*FINISHED, "CANCELING"):
                raise

    def progress(self, run_id: str) -> Unfinished:
        """What keeps a run's tasks from starting, and whether any is running. If KFP does not say, one may be."""
        pods = self._pods(run_id)
        if pods is None:
            return self._progress_without_argo(run_id)
        waiting = [pod for pod in pods if pod.get("phase") == "Pending"]
        obstacles = [Obstacle(f"its task {_task_of(pod)}", pod.get("message") or "it is Pending") for pod in waiting]
        return Unfinished(obstacles, any(pod.get("phase") == "Running" for pod in pods))

    @_patiently
    def tasks(self, run_id: str) -> list[dict[str, Any]] | None:
        """None on KFP 2, which has no such call. Its version cannot tell it from KFP 3, and this does."""
        tasks: list[dict[str, Any]] = []
        page: dict[str, Any] = {"next_page_token": ""}
        try:
            while not tasks or page.get("next_page_token"):
                query = {"page_size": 200, "page_token": page["next_page_token"]}
                page = self._call("GET", f"runs/{run_id}/tasks", query=query)
                if not page.get("tasks"):
                    break
                tasks += page["tasks"]
        except _NoSuchCall:
            return None
        return tasks

    @_patiently
    def has_task_api(self) -> bool:
        """It can tell only once there is a run."""
        runs = self._call("GET", "runs", query={"page_size": 1, **self._scope()}).get("runs") or ()
        return any(self.tasks(run["run_id"]) is not None for run in runs)

    @_patiently
    def _progress_without_argo(self, run_id: str) -> Unfinished:
        """From the run's pods, if our account may list them. Otherwise, from the little that the newer API says."""
        if "KUBERNETES_SERVICE_HOST" in os.environ:
            from kubeflow_adapter.cluster.kubernetes_api import Kubernetes  # It is slow to import.

            with contextlib.suppress(AdapterError):
                pods = Kubernetes(self.other_namespace() or self._namespace).pods(f"pipeline/runid={run_id}")
                if pods is not None:
                    found = [obstacle for pod in pods for obstacle in of_pod(pod, [])]
                    return Unfinished(found, any(pod["status"].get("phase") == "Running" for pod in pods))
        run = self._call("GET", f"runs/{run_id}")
        tasks = run.get("run_details", {}).get("task_details") or ()
        pending = [task.get("display_name") for task in tasks if task.get("state") == "PENDING"]
        found = [Obstacle(f"its task {name}", "KFP says that it is Pending, and not why") for name in pending]
        if run.get("state", "PENDING") == "PENDING":
            found.append(Obstacle("it", "KFP has not started it"))
        return Unfinished(found, is_working=not found)

    def failure_of(self, run_id: str) -> str:
        """Why a run failed, for one whose tasks did not get as far as the store."""
        for pod in self._pods(run_id) or ():
            if pod.get("phase") in ("Failed", "Error"):
                return f"Its task {_task_of(pod)}: {pod.get('message')}"
        return "See it in KFP's UI"

    def _pods(self, run_id: str) -> list[KubeObject] | None:
        """Argo's record of each pod of a run. Only KFP's older API shows it, so it may not be there."""
        with contextlib.suppress(AdapterError, KeyError, ValueError):
            run = self._call("GET", f"runs/{run_id}", version="v1beta1")
            nodes = json.loads(run["pipeline_runtime"]["workflow_manifest"])["status"].get("nodes", {})
            return [node for node in nodes.values() if node["type"] == "Pod"]
        return None

    def _scope(self) -> dict[str, Any]:
        return {"namespace": self._namespace} if self._call("GET", "healthz").get("multi_user") else {}

    def _named(self, kind: str, name: str, scope: Mapping[str, Any]) -> list[dict[str, Any]]:
        wanted = {"predicates": [{"key": "display_name", "operation": "EQUALS", "string_value": name}]}
        found = self._call("GET", kind, query={"filter": json.dumps(wanted), "page_size": 100, **scope})
        # KFP's database ignores case, so it would refuse the experiment `digits` beside `Digits`.
        as_compared = str.lower if kind == "experiments" else str
        return [item for item in found.get(kind) or () if as_compared(item["display_name"]) == as_compared(name)]

    def _call(self, method: str, path: str, body: Any = None, query: Any = None, version: str = "v2beta1") -> Any:
        # Read each time, because Kubernetes renews it while a long run goes on.
        token = Path(os.environ.get("KF_PIPELINES_SA_TOKEN_PATH") or f"{TOKEN_FOLDER}/token")
        headers = {"Authorization": f"Bearer {token.read_text().strip()}"} if token.exists() else {}
        try:
            reply = requests.request(
                method, f"{self._endpoint}/apis/{version}/{path}", json=body, params=query, headers=headers, timeout=30
            )
        except requests.RequestException as error:
            raise Unanswered(
                f"KFP does not answer at {self._endpoint} ({type(error).__name__}). Check --kfp-endpoint."
            ) from None
        if reply.status_code in (401, 403):
            raise AdapterError(f"KFP refuses {method} {path}. Give a --service-account with the role from `rbac`.")
        if not reply.ok:
            # A conflict means that another trial has just created the experiment.
            kind = Unanswered if reply.status_code >= 500 or reply.status_code in (409, 429) else AdapterError
            kind = _NoSuchCall if reply.status_code in (404, 405, 501) else kind
            raise kind(f"KFP answered {method} {path} with {reply.status_code}: {reply.text[:300]}")
        return reply.json() if reply.content else {}


def run_request(
    name: str,
    pipeline: Mapping[str, Any],
    platform: Mapping[str, Any] | None,
    runtime: Mapping[str, Any],
    service_account: str | None,
) -> dict[str, Any]:
    """What `KfpClient.submit` takes. `pipeline` and `platform` are the two documents of compiled YAML."""
    return {
        "display_name": name,
        "pipeline_spec": {"pipeline_spec": pipeline, "platform_spec": platform} if platform else pipeline,
        "runtime_config": runtime,
        **({"service_account": service_account} if service_account else {}),
    }


def account_for_tasks(of_jobs: str | None) -> str | None:
    """Our own account may only start runs. Tasks keep KFP's, with the Secrets and the cloud roles that it has."""
    return None if of_jobs == TRIAL_ACCOUNT else of_jobs


def namespace_advice(elsewhere: str | None) -> str:
    """What to add to the message of a run that is stuck. `elsewhere` is what `KfpClient.other_namespace` gave."""
    return f" This KFP runs all tasks in {elsewhere}, so claims and Secrets must be there." if elsewhere else ""


def namespace_of(endpoint: str) -> str | None:
    """The namespace in an address such as http://ml-pipeline.kubeflow:8888. None for an address of another form."""
    _, *rest = (urlsplit(endpoint).hostname or "").split(".")
    return rest[0] if len(rest) == 1 or rest[1:2] == ["svc"] else None


def _task_of(pod: KubeObject) -> str:
    """Argo's name for a pod is a path, such as `run.root.fit.executor(0)`."""
    return str(pod.get("name")).partition(".root.")[2].partition(".executor")[0] or str(pod.get("displayName"))
