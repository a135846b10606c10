"""Read what a task gave, and where it ran: from the task API of KFP 3, or from the ML Metadata of KFP 2."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kubeflow_adapter.cluster.kfp_api import KfpClient
from kubeflow_adapter.errors import AdapterError, StoreUnavailable
from kubeflow_adapter.files import file_system_for
from kubeflow_adapter.frontends.kfp import printed
from kubeflow_adapter.frontends.kfp.task import Json, Task, TaskArtifact, TaskResult, Values
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.pipeline.plan import Printed
from kubeflow_adapter.store import State, names
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.steps import links_of

_LOG = "executor-logs"
_LONGEST_LOG = 2**24  # A longer one is not fetched.
_OWN_TITLE = "_kfp_schema_title"  # KFP 3 keeps it here if the artifact's type is not one of its own.


@dataclass(frozen=True)
class EndedTask:
    """The one task of a run, as either version of KFP has it."""

    has_succeeded: bool
    ran_as: Identity
    parameters: Mapping[str, Any] = field(default_factory=dict)
    artifacts: Mapping[str, TaskArtifact] = field(default_factory=dict)
    message: str = ""  # The launcher's or the driver's error.

    def log(self) -> str:
        """It is empty if KFP kept none that we can fetch."""
        with contextlib.suppress(AdapterError, OSError, KeyError):
            if (system := file_system_for(uri := self.artifacts[_LOG].uri)).version(uri)[0] <= _LONGEST_LOG:
                with system.local_copy(uri) as copy, open(copy, errors="replace") as file:
                    return file.read()
        return ""

    def result(self, task: Task, log: str, wanted: Printed | None) -> TaskResult:
        parameters = {n: _as_kfp_passes(self.parameters[n]) for n in task.outputs("parameters") if n in self.parameters}
        made = {name: self.artifacts[name] for name in task.outputs("artifacts") if name in self.artifacts}
        artifacts = {name: [dataclasses.replace(a, metadata=_as_kfp_passes(a.metadata))] for name, a in made.items()}
        heard = [found for line in log.splitlines() if wanted and (found := printed.wanted_in(line, wanted))]
        return TaskResult(Values(parameters, artifacts), self.ran_as, printed=heard)

    def failure(self, log: str) -> str:
        """For a Python component, the last line of its log is its error."""
        said = (log.strip().rpartition("\n")[2] or self.message)[-500:].rstrip(".")
        pod = f"See: kubectl logs -n {self.ran_as.namespace} {self.ran_as.pod_name}" if self.ran_as.pod_name else ""
        return said if log else ". ".join(filter(None, [said, pod]))


class Results:
    """Those of one run. Create it as the run starts, so that a wrong address is found before much is spent.

    Args:
        url: That of KFP 2's ML Metadata.
        namespace: Where the run's pods are.
        folder: The run's root.
    """

    def __init__(self, kfp: KfpClient, run_id: str, url: str, namespace: str | None, folder: str) -> None:
        self._kfp, self._run_id, self._url, self._namespace, self._folder = kfp, run_id, url, namespace, folder
        if kfp.tasks(run_id) is None:
            with self._explained():
                Store.open(url, create=False)

    def ended(self, task: Task, has_succeeded: bool) -> EndedTask | None:
        """None if a run that failed did not get as far as its task."""
        tasks = self._kfp.tasks(self._run_id)
        own = [found for found in tasks or () if found.get("type") == "RUNTIME"]
        if own:
            ended: EndedTask | None = self._of_task_api(max(own, key=lambda found: found.get("create_time", "")), task)
        else:
            ended = self._of_mlmd() if tasks is None or has_succeeded else None
        if has_succeeded and not (ended and ended.has_succeeded):
            raise AdapterError(f"KFP has no result of its run {self._run_id}", fix="Check --kfp-store.")
        return ended

    def _of_task_api(self, found: Json, task: Task) -> EndedTask:
        outputs = found.get("outputs") or {}
        pod: Json = next((pod for pod in reversed(found.get("pods") or ()) if pod.get("type") == "EXECUTOR"), {})
        ran_as = Identity(
            pod_name=pod.get("name"), pod_uid=pod.get("uid"), namespace=self._namespace, run_id=self._run_id
        )
        parameters = {output["parameter_key"]: output.get("value") for output in outputs.get("parameters") or ()}
        members: dict[str, list[Json]] = {}
        for output in outputs.get("artifacts") or ():
            members.setdefault(output["artifact_key"], []).extend(output.get("artifacts") or ())
        schemas = {name: own["artifactType"].get("schemaTitle", "") for name, own in task.outputs("artifacts").items()}
        # A `dsl.Metrics` output with no metric leaves no artifact.
        given = [name for name in {*members, *schemas} if members.get(name) or schemas.get(name) == "system.Metrics"]
        artifacts = {name: self._artifact(name, schemas.get(name, ""), members.get(name, ())) for name in given}
        message = (found.get("status_metadata") or {}).get("message", "")
        return EndedTask(found.get("state") in ("SUCCEEDED", "CACHED"), ran_as, parameters, artifacts, message)

    def _artifact(self, name: str, schema: str, members: Sequence[Json]) -> TaskArtifact:
        """Each metric is an artifact of its own. Of others, each pod may have stored one, and the last succeeded."""
        metrics = {one["name"]: one.get("number_value", 0) for one in members if one.get("type") == "Metric"}
        last = members[-1] if members and not metrics else {}
        metadata = {key: value for key, value in (last.get("metadata") or {}).items() if key != _OWN_TITLE}
        # Metrics have no URI, and an importer needs one to hand them on. As under KFP 2, no file is there.
        return TaskArtifact(schema, last.get("uri") or f"{self._folder}/{name}", metadata | metrics, name)

    def _of_mlmd(self) -> EndedTask | None:
        with self._explained():
            store = Store.open(self._url, create=False)
            run = store.find_group(names.KFP_RUN, self._run_id)
            # If KFP's driver is tried again, it stores the task a second time.
            tasks = [e for e in (store.executions_in(run) if run else ()) if store.type_name_of(e) == names.KFP_TASK]
            if not tasks or tasks[-1].state not in (State.COMPLETE, State.FAILED):
                return None
            made = links_of(store, [tasks[-1].id])[tasks[-1].id].outputs
        artifacts = {}
        for name, (*_, last) in made.items():  # Each of the task's pods may have stored its outputs.
            metadata = {
                key: value for key, value in last.metadata_from_kfp().items() if (key, value) != ("display_name", name)
            }
            artifacts[name] = TaskArtifact(last.type, last.uri, metadata, name)
        ran_as = tasks[-1].kfp_identity(self._run_id)
        return EndedTask(tasks[-1].state == State.COMPLETE, ran_as, tasks[-1].kfp_outputs(), artifacts)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        """The engine would take `StoreUnavailable` for a fault of our own store, and leave the step's lease taken."""
        try:
            yield
        except StoreUnavailable:
            raise AdapterError(f"KFP's ML Metadata does not answer at {self._url}", fix="Check --kfp-store.") from None


def _as_kfp_passes(value: Any) -> Any:
    """KFP stores every number as a double, and hands a whole one to the next task with no decimal point."""
    if isinstance(value, Mapping):
        return {key: _as_kfp_passes(value[key]) for key in sorted(value)}  # The stored order is random.
    if isinstance(value, list):
        return list(map(_as_kfp_passes, value))
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value
