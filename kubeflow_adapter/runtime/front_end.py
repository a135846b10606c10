"""The contract between the engine and a front end, which knows one kind of pipeline.

The engine works on `Plan` and `Node`, and decides what runs. The front end wrote them, and is asked for whatever
takes knowledge of its own system. `frontends/tfx/` and `frontends/kfp/` each have one.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from kubeflow_adapter.cache.external_data import DataSource
from kubeflow_adapter.cache.watching.step import Watch
from kubeflow_adapter.code_digest import Code, Sources
from kubeflow_adapter.code_digest.walk import Walk
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.pipeline import Node, Plan
from kubeflow_adapter.pipeline.binding import Binding, ValueOf
from kubeflow_adapter.pipeline.scoring import Measuring
from kubeflow_adapter.processes.debugger import Debugging
from kubeflow_adapter.store import Artifacts, RecordType, StoredArtifact, Value
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.facts import Facts
from kubeflow_adapter.store.location import Location


class Skip(Exception):
    """The step is not to run. The message says why."""


@dataclass(frozen=True)
class Progress:
    """How far a run has come."""

    run_id: str
    outputs_of: Callable[[str], Artifacts | None]  # What a step gave, or None if it failed or was skipped.
    failures: Mapping[str, str]  # By node, why it failed, or which failure kept it from running.


@dataclass(frozen=True)
class StepRequest:
    """All that `execute` is given. It is sent to the step's process."""

    node: Node
    run_id: str
    execution_id: int
    folder_name: str  # For the folders that it writes, so that `gc` finds them if it dies.
    inputs: Artifacts
    input_types: Mapping[int, RecordType]
    store: Store | Location  # Few steps need it, so a step's own process is given only where it is.
    watch: Watch | None = None  # It is for the engine, which watches what `execute` reads and runs.
    seed: int | None = None  # For its random generators, in place of the states that loading left.
    variables: Mapping[str, str] = field(default_factory=dict)  # Those that have changed since loading.
    debugging: Debugging = field(default_factory=Debugging)


@dataclass(frozen=True)
class Produced:
    """All that `execute` returns. It is sent back from the step's process."""

    outputs: Mapping[str, Sequence[tuple[StoredArtifact, RecordType]]]  # They are not stored yet.
    properties: Mapping[str, Value] = field(default_factory=dict)  # For the execution.
    metrics: Mapping[str, str] = field(default_factory=dict)  # Read from its outputs, beside those that it reported.
    folders: Sequence[str] = ()  # Those that hold its outputs, where they may hold more than the artifacts' own paths.
    ran_as: Identity = field(default_factory=Identity)  # If it had a pod of its own.
    incidental: Sequence[str] = ()  # Those of `metrics` that a trial has only if its Experiment names them.


class FrontEnd(Measuring, Protocol):
    """One loaded pipeline.

    No method changes a node that it is given. Only `code_of`, `check_binding`, `resolve` and `execute` may run the
    user's code. A reused step calls only `with_variables`, `steps_of`, `resolve`, `with_frozen_data` and
    `data_sources`, so those should import nothing slow unless they must.

    Attributes:
        plan: The pipeline as it was loaded, before any value is put into it.
        own_store: The store that the pipeline itself names, or None.
        own_root: The root that the pipeline itself names, or an empty text.
        sources: The user's source files, as they were when they were first read.
    """

    plan: Plan
    own_store: Any
    own_root: str
    sources: Sources

    def binding_at(self, node: Node, target: str, parts: Sequence[str]) -> Binding:
        """Where a path leads. `parts` are those of `target` after the node's id. A wrong path is `BadInput`."""

    def literals_of(self, node: Node) -> Mapping[str, Any]:
        """The values in the node's source that a path can set, each by the rest of that path."""

    def check_binding(self, binding: Binding) -> None:
        """Raise `BadInput` if the step's code would never see a value that is put there."""

    def with_variables(self, node: Node, value_of: ValueOf) -> Node:
        """The node with a value in place of each of its variables."""

    def code_of(self, node: Node, walk: Walk) -> Code:
        """Import the code that the node will run, add it to `walk`, and finish that. Missing code is `BadInput`."""

    def steps_of(self, node: Node, progress: Progress) -> list[Node]:
        """What a node stands for, now that its upstream nodes have ended: itself, or a copy for each item of a loop.

        It gives at least one, and raises nothing. A step that cannot run says so when it is resolved.
        """

    def resolve(self, node: Node, candidates: Artifacts, run_id: str, facts: Facts) -> tuple[Node, Artifacts]:
        """Choose the node's inputs from what its channels offer, and fill in the parameters that depend on them.

        Raises:
            Skip: A condition is false, or a required input is empty.
            NeedsCode: The choice is made by the user's code, and that is not loaded.
        """

    def with_frozen_data(self, node: Node, facts: Facts) -> Node:
        """A node that would look for the newest data, changed to read what `facts` has frozen."""

    def data_sources(self, node: Node, facts: Facts) -> list[DataSource]:
        """The files that the node is known to read from outside the pipeline."""

    def execute(self, request: StepRequest) -> Produced:
        """Run one node that is not a Resolver. It is called in the step's own process, and raises if the step fails.

        Outputs go into new folders under the plan's root, which no other attempt uses. Nothing is stored here.
        """


@dataclass(frozen=True)
class OwnValues:
    """The values that the pipeline's file gives to its own run. They are the defaults of its inputs."""

    values: Mapping[str, Any] = field(default_factory=dict, repr=False)
    notes: Sequence[str] = ()  # They tell the user that these are used.
    doubts: Sequence[str] = ()  # Where a run here may differ from the file's own.
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    files: Sequence[str] = ()  # Those that they were read from, apart from what loading read.

    @property
    def lines(self) -> list[str]:
        return [*self.notes, *self.doubts]


@dataclass(frozen=True)
class Load:
    """What a `Loader` returns."""

    front_end: FrontEnd
    ran_here: bool = True  # Whether the pipeline's module ran just now, and not earlier in the user's program.
    arguments: Mapping[str, Binding] = field(default_factory=dict)  # Those that the pipeline's factory accepts.
    passed: Collection[str] = ()  # The names of those that it was given from the setup's `parameters`.
    own: OwnValues = field(default_factory=OwnValues)


Loader = Callable[..., Load]
"""Takes a `Setup` and `Sources`, and loads the pipeline.

It must pickle, because a step may have to load the pipeline again in another process.
"""
