"""Read what a task gave, and where it ran, from KFP's own ML Metadata.

KFP 2's API returns none of this. KFP 3 has no ML Metadata and does return it, so this is the one module to change.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from kubeflow_adapter.errors import AdapterError, StoreUnavailable
from kubeflow_adapter.files import file_system_for
from kubeflow_adapter.frontends.kfp import printed
from kubeflow_adapter.frontends.kfp.task import Task, TaskArtifact, TaskResult, Values
from kubeflow_adapter.pipeline.plan import Printed
from kubeflow_adapter.store import Artifacts, Execution, State, StoredArtifact, names
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.steps import links_of

_LOG = "executor-logs"
_LONGEST_LOG = 2**24  # A longer one is not fetched.


class Results:
    """Create it before the run, so that a wrong address is found before anything is spent."""

    def __init__(self, url: str) -> None:
        self._url = url
        with self._explained():
            self._store = Store.open(url, create=False)

    def outcome_of(self, run_id: str, task: Task, wanted: Printed | None = None) -> TaskResult:
        """Of the one task of a run that has succeeded."""
        execution, made = self._task_of(run_id)
        if execution is None or execution.state != State.COMPLETE:
            raise AdapterError(f"{self._url} has no result of the KFP run {run_id}", fix="Check --kfp-store.")
        values = execution.kfp_outputs()
        parameters = {name: _as_kfp_passes(values[name]) for name in task.outputs("parameters") if name in values}
        # Each of the task's pods may have stored its outputs. The last one is the one that succeeded.
        artifacts = {name: [_artifact_of(made[name][-1], name)] for name in task.outputs("artifacts") if name in made}
        lines = _text_of(made[_LOG][-1].uri).splitlines() if wanted and _LOG in made else []
        heard = [found for line in lines if wanted and (found := printed.wanted_in(line, wanted))]
        return TaskResult(Values(parameters, artifacts), execution.kfp_identity(run_id), printed=heard)

    def failure_of(self, run_id: str) -> str:
        """Why a run's task failed. It is empty if the task did not get as far as saying so."""
        execution, made = self._task_of(run_id)
        if execution is None or execution.state != State.FAILED:
            return ""
        ran_as = execution.kfp_identity(run_id)
        # For a Python component, the last line is its error.
        said = _text_of(made[_LOG][-1].uri).strip().rpartition("\n")[2][-500:] if _LOG in made else ""
        hint = f"See: kubectl logs -n {ran_as.namespace} {ran_as.pod_name}"
        return f"{said.rstrip('.')}. {hint}" if said else hint

    def _task_of(self, run_id: str) -> tuple[Execution | None, Artifacts]:
        store = self._store
        with self._explained():
            run = store.find_group(names.KFP_RUN, run_id)
            # If KFP's driver is tried again, it stores the task a second time.
            for execution in reversed(store.executions_in(run) if run else ()):
                if store.type_name_of(execution) == names.KFP_TASK:
                    return execution, links_of(store, [execution.id])[execution.id].outputs
        return None, {}

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        """The engine would take `StoreUnavailable` for a fault of our own store, and leave the step's lease taken."""
        try:
            yield
        except StoreUnavailable:
            raise AdapterError(f"KFP's ML Metadata does not answer at {self._url}", fix="Check --kfp-store.") from None


def _as_kfp_passes(value: Any) -> Any:
    """KFP stores every number as a double, and hands a whole one to the next task with no decimal point."""
    if isinstance(value, dict):
        return {key: _as_kfp_passes(value[key]) for key in sorted(value)}  # The stored order is random.
    if isinstance(value, list):
        return list(map(_as_kfp_passes, value))
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def _artifact_of(stored: StoredArtifact, name: str) -> TaskArtifact:
    metadata = _as_kfp_passes(stored.metadata_from_kfp())
    if metadata.get("display_name") == name:  # KFP adds that for its own use.
        del metadata["display_name"]
    return TaskArtifact(stored.type, stored.uri, metadata, name)


def _text_of(log: str) -> str:
    with contextlib.suppress(AdapterError, OSError):
        if file_system_for(log).version(log)[0] <= _LONGEST_LOG:
            with file_system_for(log).local_copy(log) as copy, open(copy, errors="replace") as file:
                return file.read()
    return ""
