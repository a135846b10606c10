"""One call of a KFP component as plain data, and the contract with whatever carries it out."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from kubeflow_adapter.cache.external_data import DataSource
from kubeflow_adapter.cache.watching.step import Watch
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.pipeline.plan import Node, Printed
from kubeflow_adapter.store.facts import Facts

Json = Mapping[str, Any]

MAX_RETRIES = 1000
CREATE_CLAIM, DELETE_CLAIM = "argostub/createpvc", "argostub/deletepvc"  # In place of an image.
WORKSPACE = "/kfp-workspace"  # Where KFP mounts the pipeline's workspace.

_LONGEST_PAUSE = 3600
_ONLY_FOR_LOST_PODS = ("POLICY_ON_ERROR", "POLICY_ON_TRANSIENT_ERROR")


@dataclass(frozen=True)
class Task:
    """A task that has a container. Each part is as the compiled YAML has it, with keys such as `inputDefinitions`."""

    name: str  # The id of its node.
    component: Json
    container: Json  # Its executor's `container`, with the image, the command and the variables.
    kubernetes: Json = field(default_factory=dict)  # Its entry in the platform spec, with its Secrets and volumes.
    retry_policy: Json = field(default_factory=dict)  # Empty if it has none.
    found_image: Any = None  # For a container on this machine, the very image that its key has.

    def inputs(self, kind: str) -> Json:
        """The definitions of its input "parameters" or "artifacts", by name."""
        return self.component.get("inputDefinitions", {}).get(kind, {})

    def outputs(self, kind: str) -> Json:
        return self.component.get("outputDefinitions", {}).get(kind, {})

    @property
    def image(self) -> str:
        return str(self.container.get("image", ""))

    @property
    def variables(self) -> dict[str, str]:
        return {entry["name"]: str(entry["value"]) for entry in self.container.get("env", ())}

    def variables_from(self, *settings: str) -> list[str]:
        """Those that Secrets or ConfigMaps give it, by their Kubernetes settings, such as `secretAsEnv`."""
        sources = (source for setting in settings for source in self.kubernetes.get(setting, ()))
        return [pair["envVar"] for source in sources for pair in source.get("keyToEnv", ())]

    @property
    def words(self) -> list[str]:
        """Its command line, with its placeholders."""
        return list(map(str, [*self.container.get("command", ()), *self.container.get("args", ())]))

    @property
    def retries_only_lost_pods(self) -> bool:
        return self.retry_policy.get("policy") in _ONLY_FOR_LOST_PODS

    def pauses_before_retries(self) -> list[float]:
        """In seconds, one for each retry after its code has failed."""
        policy, pauses = {} if self.retries_only_lost_pods else self.retry_policy, []
        pause, longest = (float(policy.get(name, "0s")[:-1]) for name in ("backoffDuration", "backoffMaxDuration"))
        for _ in range(min(policy.get("maxRetryCount", 0), MAX_RETRIES)):
            pauses.append(pause := min(pause, longest or _LONGEST_PAUSE))
            pause *= policy.get("backoffFactor", 2)
        return pauses


@dataclass(frozen=True)
class TaskArtifact:
    schema: str  # Such as system.Model.
    uri: str
    metadata: Json = field(default_factory=dict)
    name: str = ""


@dataclass(frozen=True)
class Values:
    """All that goes into a task, or comes out of it."""

    parameters: Json = field(default_factory=dict)
    artifacts: Mapping[str, Sequence[TaskArtifact]] = field(default_factory=dict)


@dataclass(frozen=True)
class TaskCall:
    """One task with its inputs, ready to run."""

    task: Task
    given: Values  # Its parameters also have those that only its image or its resources name.
    pipeline: str
    run_id: str
    root: str  # The pipeline's root. The outputs go under ROOT/TASK.
    folder_name: str  # A name that no other attempt has, for the folders of the outputs.
    watch: Watch | None = None
    printed: Printed | None = None  # The metrics to read from what it prints.


@dataclass(frozen=True)
class TaskResult:
    values: Values
    ran_as: Identity = field(default_factory=Identity)  # If it had a pod of its own.
    folders: Sequence[str] = ()  # Those that were made for its artifacts.
    printed: Sequence[Mapping[str, float]] = ()  # Line by line, the printed metrics that are not reported yet.


class TaskRunner(Protocol):
    """Where tasks run: on this machine, or on a KFP backend. It must pickle."""

    def key_of(self, task: Task) -> tuple[Mapping[str, str], Sequence[str]]:
        """What of the task's code and surroundings counts in its key, by label, and warnings about what cannot.

        No two places may give the same entries, so that a local result never stands in for an image's.

        Raises:
            BadInput: The task cannot run in this place.
        """

    def why_never_reused(self, task: Task) -> str:
        """Empty if the task's result may be reused."""

    def placed(self, node: Node, facts: Facts | None) -> Node:
        """The node with its volumes and its image, as they are in this place. Before a run, there are no `facts`.

        Raises:
            BadInput: This place lacks one of them.
        """

    def importing_as_in_image(self, task: Task) -> contextlib.AbstractContextManager[None]:
        """Within the block, the modules that a Python component imports can be found, if the project has them."""

    def data_sources(self, node: Node) -> list[DataSource]:
        """The files that the task may read unseen."""

    def final_status(self, status: Any) -> Any:
        """What an exit handler is told in this place. `status` is as `kfp.local` has it."""

    def run(self, call: TaskCall) -> TaskResult:
        """Run a task to its end, with its retries. It is called in the step's own process, and raises on failure."""
