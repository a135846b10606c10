"""The `TaskRunner` that is a KFP backend. Each task that has to be computed becomes a KFP run of its own."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kubeflow_adapter import redaction
from kubeflow_adapter.cache.external_data import DataSource
from kubeflow_adapter.cache.outputs import inventory
from kubeflow_adapter.cache.watching import events
from kubeflow_adapter.cluster import kfp_api
from kubeflow_adapter.cluster.kfp_backend import KfpBackend
from kubeflow_adapter.cluster.waiting import Stuck
from kubeflow_adapter.code_digest import Sources
from kubeflow_adapter.errors import AdapterError, BadInput
from kubeflow_adapter.files import exists, file_system_for
from kubeflow_adapter.frontends.kfp import backend_key, backend_spec, nodes
from kubeflow_adapter.frontends.kfp.backend_results import Results
from kubeflow_adapter.frontends.kfp.places import Places
from kubeflow_adapter.frontends.kfp.python import PythonComponent
from kubeflow_adapter.frontends.kfp.task import Json, Task, TaskArtifact, TaskCall, TaskResult
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.pipeline import Node
from kubeflow_adapter.store.facts import Facts


class _TaskFailed(AdapterError):
    """Its KFP run has ended without a result."""


@dataclass(frozen=True)
class BackendRunner:
    """Its methods are described in `TaskRunner`."""

    backend: KfpBackend
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)  # Those of `--env`, which every task gets.
    config: Json = field(default_factory=dict)  # The pipeline's own, with its deadline and its runs' lifetimes.
    sources: Sources = field(default_factory=Sources)

    def key_of(self, task: Task) -> tuple[Mapping[str, str], Sequence[str]]:
        backend_spec.check(task, self.variables)
        secrets = {name: source for name, source in self.backend.secrets.items() if name not in redaction.CREDENTIALS}
        task = backend_spec.with_variables(task, {}, secrets)  # The engine itself counts those of --env.
        return backend_key.entries_of(task), backend_key.warnings_of(task)

    def why_never_reused(self, task: Task) -> str:
        return backend_key.why_never_reused(task)

    def placed(self, node: Node, facts: Facts | None) -> Node:
        if "workspace" in self.config and nodes.uses_workspace(node):
            cause = (
                f"{node.id} uses the pipeline's workspace, and on a cluster each task of a trial is a run of its own"
            )
            raise BadInput(cause, fix="Pass the files as artifacts, or sweep on this machine.")
        return node

    def importing_as_in_image(self, task: Task) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def data_sources(self, node: Node) -> list[DataSource]:
        return []

    def final_status(self, status: Any) -> Any:
        """KFP 2 tells the name of ML Metadata's state, and no error."""
        identity = Identity.from_environment()
        with events.paused():
            if (
                not isinstance(status, dict)
                or kfp_api.KfpClient(self.backend.endpoint, identity.namespace).has_task_api()
            ):
                return status
        return status | {"state": "COMPLETE" if status["state"] == "SUCCEEDED" else status["state"], "error": {}}

    def run(self, call: TaskCall) -> TaskResult:
        if not backend_key.why_never_reused(call.task) and backend_key.may_fetch(call):
            events.tell(events.Kind.MAY_FETCH, "it runs on KFP, where we cannot see what it connects to")
        for cause in backend_key.warnings_of(call.task)[:1] if not backend_key.why_never_reused(call.task) else ():
            events.tell(events.Kind.MAY_FETCH, cause.partition(", so ")[0])
        with events.paused():  # What this process reads, such as its token, is nothing that the task depends on.
            return self._run_with_retries(_with_inputs_uploaded(call))

    def _run_with_retries(self, call: TaskCall) -> TaskResult:
        # Each try is a run of its own. As KFP 2.17 is installed, it retries a pod that is lost, but not one that fails.
        runs = _Runs(self, call)
        runs.terminate()  # An earlier attempt whose pod was killed has left its run going.
        for pause in call.task.pauses_before_retries():
            try:
                return runs.try_once()
            except _TaskFailed as failed:
                print(f"{call.task.name} is tried again in {pause:g} s, as {failed}", flush=True)
                time.sleep(pause)
        return runs.try_once()


def _with_inputs_uploaded(call: TaskCall) -> TaskCall:
    """An importer may name a file of the Job's image, where KFP cannot fetch it. Equal files share one URL."""

    def uploaded(artifact: TaskArtifact) -> TaskArtifact:
        if not (artifact.uri and file_system_for(artifact.uri).is_local and os.path.exists(artifact.uri)):
            return artifact
        path = os.path.abspath(artifact.uri)
        url = f"{call.root}/imported/{inventory([path])[path]['content']}/{os.path.basename(path)}"
        if not (os.path.isfile(path) and exists(url)):  # A folder that is there may not be whole.
            file_system_for(url).write_over(path, url)
        return dataclasses.replace(artifact, uri=url)

    artifacts = {name: list(map(uploaded, members)) for name, members in call.given.artifacts.items()}
    return dataclasses.replace(call, given=dataclasses.replace(call.given, artifacts=artifacts))


class _Runs:
    """The KFP runs of one call. They are found by name, since SIGTERM may come before KFP's reply with the id."""

    def __init__(self, runner: BackendRunner, call: TaskCall) -> None:
        backend, identity = runner.backend, Identity.from_environment()
        pipeline, platform = backend_spec.spec_of(call, runner.variables, backend.secrets, runner.config)
        self._task, self._printed, self._tries = call.task, call.printed, 0
        self._places = (component := PythonComponent.of(call.task)) and Places(component, runner.sources)
        self._hidden = {name: os.environ.get(name, "") for name in backend.secrets} | dict(runner.variables)
        self._kfp, self._mlmd = kfp_api.KfpClient(backend.endpoint, identity.namespace), backend.store
        self._elsewhere = self._kfp.other_namespace()
        self._namespace = self._elsewhere or identity.namespace
        self._experiment_id = self._kfp.experiment_id(identity.experiment_name or call.pipeline)
        # KFP adds folders of its own below the attempt's, which is where `gc` looks for it.
        self._of_task = f"{call.root}/{call.task.name}/kfp/"
        self._folder = self._of_task + call.folder_name
        self._request = kfp_api.run_request(
            f"{call.task.name} of {call.run_id}",
            pipeline,
            platform,
            {"pipeline_root": self._folder},
            None if self._elsewhere else backend.service_account,
        )

    def try_once(self) -> TaskResult:
        self._tries += 1
        request = self._request | {"description": f"{self._folder}, try {self._tries}"}
        try:
            run_id = self._kfp.submit(self._experiment_id, request)["run_id"]
            print(f"{self._task.name} is the KFP run {run_id}", flush=True)
            results = Results(self._kfp, run_id, self._mlmd, self._namespace, self._folder)
            state = self._kfp.follow(run_id)
        except Stuck as stuck:
            self.terminate(only_own=True)
            raise Stuck(f"{stuck}{kfp_api.namespace_advice(self._elsewhere)}") from None
        except kfp_api.Unanswered:
            raise
        except BaseException:
            self.terminate(only_own=True)
            raise
        ended = results.ended(self._task, state == "SUCCEEDED")
        if log := ended.log() if ended else "":  # So that it is kept with the trial's own.
            shown = self._places.in_users_terms(log) if self._places else log
            print(redaction.scrubbed(shown.rstrip("\n"), self._hidden), flush=True)
        if state != "SUCCEEDED" or ended is None:
            said = ended.failure(log) if ended and not ended.has_succeeded else ""
            said = self._places.placed(said, log) if said and self._places else said
            message = f"the KFP run {run_id} ended as {state}. {said or self._kfp.failure_of(run_id)}"
            raise _TaskFailed(redaction.scrubbed(message, self._hidden))
        outcome = ended.result(self._task, log, self._printed)
        return dataclasses.replace(outcome, folders=[self._folder] if outcome.values.artifacts else [])

    def terminate(self, only_own: bool = False) -> None:
        """End the step's unfinished runs. The root in their description tells them from another team's."""
        for run in self._kfp.unfinished_runs(self._experiment_id, self._request["display_name"]):
            if run.get("description", "").startswith(self._folder if only_own else self._of_task):
                self._kfp.terminate(run["run_id"])
