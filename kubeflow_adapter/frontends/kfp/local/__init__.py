"""The `TaskRunner` that is this machine."""

import contextlib
import dataclasses
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from kubeflow_adapter.cache.external_data import DataSource
from kubeflow_adapter.cache.watching import events
from kubeflow_adapter.errors import AdapterError, Harmful
from kubeflow_adapter.files import file_system_for
from kubeflow_adapter.files.overlay.mounts import is_virtual
from kubeflow_adapter.frontends.kfp import nodes, printed, scores
from kubeflow_adapter.frontends.kfp.local import staging
from kubeflow_adapter.frontends.kfp.local.environments import environment_for
from kubeflow_adapter.frontends.kfp.local.exchange import Exchange
from kubeflow_adapter.frontends.kfp.local.in_image import InImage
from kubeflow_adapter.frontends.kfp.local.in_python import InPython
from kubeflow_adapter.frontends.kfp.local.on_host import OnHost
from kubeflow_adapter.frontends.kfp.local.volumes import Volumes, claim_made_by
from kubeflow_adapter.frontends.kfp.python import PythonComponent
from kubeflow_adapter.frontends.kfp.task import CREATE_CLAIM, DELETE_CLAIM, Task, TaskCall, TaskResult, Values
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.pipeline import Node
from kubeflow_adapter.processes import debugger, reports
from kubeflow_adapter.runtime.metrics import report_metrics
from kubeflow_adapter.runtime.step_process import log_error
from kubeflow_adapter.store.facts import Facts
from kubeflow_adapter.values import digest


class Way(Protocol):
    """One way to run a task here."""

    def key_of(self, task: Task) -> dict[str, str]:
        """As for a `TaskRunner`."""

    def run(self, exchange: Exchange) -> None:
        """One try. It raises if the task fails."""


@dataclass(frozen=True)
class LocalRunner:
    """Its methods are described in `TaskRunner`."""

    volumes: Volumes
    python: InPython
    containers: InImage | OnHost
    hidden: Mapping[str, str] = field(repr=False)  # The variables of `--env`, to keep out of the log.

    def key_of(self, task: Task) -> tuple[Mapping[str, str], Sequence[str]]:
        variables = {f"variable {name}": digest(name, value) for name, value in task.variables.items()}
        own = {"where it runs": "locally"} if _is_for_claim(task) else self._way_of(task).key_of(task)
        return own | variables, ()

    def why_never_reused(self, task: Task) -> str:
        return ""

    def placed(self, node: Node, facts: Facts | None) -> Node:
        node = dataclasses.replace(node, mounts=self.volumes.mounts_of(node))
        way = self._way_of(task := nodes.task_of(node))
        if facts and (component := PythonComponent.of(task)) and Identity.from_environment().pod_name:
            # A stored result stands only if pip chooses the same versions, and a new pod has to ask it.
            environment_for(component, task.image, self.python.environments)
        return way.placed(node, facts) if isinstance(way, InImage) and not _is_for_claim(nodes.task_of(node)) else node

    def importing_as_in_image(self, task: Task) -> contextlib.AbstractContextManager[None]:
        return self.python.importing_as_in_image(task)

    def data_sources(self, node: Node) -> list[DataSource]:
        """We cannot see what a container reads of a claim, so all of it counts."""
        mounts = self.volumes.mounts_of(node) if isinstance(self._way_of(nodes.task_of(node)), InImage) else ()
        return [DataSource(mount.folder) for mount in mounts if not is_virtual(mount.folder)]

    def final_status(self, status: Any) -> Any:
        return status

    def run(self, call: TaskCall) -> TaskResult:
        if _is_for_claim(call.task):  # The engine gives each run its own folders, and removes none of the user's.
            return claim_made_by(call) if call.task.image == CREATE_CLAIM else TaskResult(Values())
        for pause in () if debugger.current().stops_at_failure else call.task.pauses_before_retries():
            try:
                return self._attempt(call)
            except Harmful:
                raise
            except AdapterError as error:
                log_error(error, self.hidden)
                print(f"{call.task.name} is tried again in {pause:g} s", flush=True)
                reports.forget_reports()
                with events.paused():
                    for folder in (Exchange.folder_for(call, name) for name in call.task.outputs("artifacts")):
                        file_system_for(folder).remove(folder)
                time.sleep(pause)
        return self._attempt(call)

    def _attempt(self, call: TaskCall) -> TaskResult:
        with (
            tempfile.TemporaryDirectory(prefix="task-") as scratch,
            events.paused_around(staging.staged(call)) as places,
            _hearing(call) as heard,
        ):
            events.ignore([scratch, *places.values()])
            exchange = Exchange(call, scratch, places)
            self._way_of(call.task).run(exchange)
            result = staging.outcome_of(exchange)
        return dataclasses.replace(result, printed=heard)

    def _way_of(self, task: Task) -> Way:
        return self.python if PythonComponent.of(task) else self.containers


def _is_for_claim(task: Task) -> bool:
    return task.image in (CREATE_CLAIM, DELETE_CLAIM)


@contextlib.contextmanager
def _hearing(call: TaskCall) -> Iterator[list[Mapping[str, float]]]:
    """What it prints is reported at once, so that it can be stopped early. But an output for metrics would win."""
    heard: list[Mapping[str, float]] = []
    hear = heard.append if scores.outputs_for_metrics(call.task) else report_metrics
    with printed.listening(call.printed, hear) if call.printed else contextlib.nullcontext():
        yield heard
