"""A pipeline as plain data. A front end writes it, and the engine needs nothing more to decide what must run."""

import dataclasses
import enum
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kubeflow_adapter.code_digest import Code
from kubeflow_adapter.errors import BadInput, suggest
from kubeflow_adapter.files import absolute, is_within
from kubeflow_adapter.files.overlay.mounts import Mount
from kubeflow_adapter.pipeline.dialect import Dialect
from kubeflow_adapter.store import names
from kubeflow_adapter.values import Scalar, as_text


class Role(enum.Enum):
    COMPONENT = "runs code, and writes new outputs"
    IMPORTER = "records files that exist already as an artifact"
    RESOLVER = "chooses among earlier artifacts, and hands them on"


class Keyed(enum.Enum):
    """How a parameter counts in the cache key, if not by its value."""

    BY_FILE_NAME = "only the last part of the path counts"
    BY_RELATIVE_PATH = "the path counts from the pipeline's folder"
    NOT_AT_ALL = "it changes no result"


@dataclass(frozen=True)
class Declaration:
    """What `declare` has said of a step."""

    env: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    reuse: bool = True
    side_effects: bool = False
    max_age: float | None = None  # For how many seconds its result is trusted, even if it is a source.

    def stored(self) -> dict[str, Any]:
        """As compiled YAML holds it."""
        return {name: value for name, value in dataclasses.asdict(self).items() if value is not None}


@dataclass(frozen=True)
class Channel:
    """One source of an input's artifacts."""

    artifact_type: str
    producer: str = ""  # A node's id. A search of history may leave it empty, and then finds any node's outputs.
    output: str = ""
    searches_history: bool = False  # If False, it gives what the producer gave in the same run.
    pipeline: str = ""  # Whose history it searches, if not that of its own pipeline.


@dataclass(frozen=True)
class Input:
    channels: Sequence[Channel] = ()
    only_for_speed: bool = False  # Such as a cache of partial results. It is left out of the key.
    newest: int | None = None  # If a Resolver looks at no more than so many of its artifacts.
    blessed_by: str = ""  # If a Resolver takes only its newest blessed model, the input that has the blessings.

    @property
    def producers(self) -> list[str]:
        return sorted({channel.producer for channel in self.channels if channel.producer})


@dataclass(frozen=True)
class Output:
    artifact_type: str
    signature: str = ""  # A digest of all else that the front end knows of the output, for the key.


@dataclass(frozen=True)
class Variable:
    """A value that each run may set, such as a RuntimeParameter of TFX."""

    name: str
    type: str
    default: Any = None
    is_optional: bool = False  # It may be left without a value, though it has no default.


@dataclass(frozen=True)
class Printed:
    """The metrics that are read from what a step prints."""

    names: Sequence[str]
    formats: Sequence[str]  # Regular expressions, each with a group for a name and one for a value.


@dataclass(frozen=True)
class Node:
    """One step of a pipeline."""

    id: str
    role: Role = Role.COMPONENT
    type_name: str = ""  # With `base_type`, the ML Metadata type of its executions.
    base_type: int = 0
    position: int = 0  # Its place in the whole plan.
    upstream: Sequence[str] = ()  # The nodes that must have ended before it starts.
    tolerates: Sequence[str] = ()  # Those of `upstream` whose failure does not keep it from starting.
    is_conditional: bool = False  # Whether it is inside a condition or a loop, and so may never run.
    is_exit_handler: bool = False  # Whether it runs at the end of any run that it is part of, a trial too.
    tidies_up: bool = False  # It only removes what its run has made, such as a claim. A trial runs it if it can.
    is_later: bool = False  # Whether the score does not need it. It then waits for `promote`, and may be what deploys.
    is_allowed: bool = False  # Whether trials run it, and let it write where it likes.
    at_once: int = 0  # For a node in a loop, how many of its copies may run at once. 0 sets no limit.
    inputs: Mapping[str, Input] = field(default_factory=dict)
    outputs: Mapping[str, Output] = field(default_factory=dict)
    parameters: Mapping[str, Scalar] = field(default_factory=dict)  # Those known. A structured value is JSON text.
    json_parameters: Sequence[str] = ()  # The parameters that hold JSON text, or would if they were set.
    open_parameters: Sequence[str] = ()  # The parameters that have no value until a variable or an input gives one.
    keyed: Mapping[str, Keyed] = field(default_factory=dict)  # The parameters that do not count by their value.
    variables: Sequence[Variable] = ()  # The variables that it uses anywhere, until they are given values.
    hyperparameters: Mapping[str, Scalar] = field(default_factory=dict)  # Its code gets these as from a tuner.
    cache: bool = True
    retries: int = 0
    declared: Declaration = field(default_factory=Declaration)
    reads_data: bool = False  # Whether the front end knows of files that it reads from outside the pipeline.
    reads_query: bool = False  # Whether it reads the result of a query, which cannot be checked for changes.
    is_uncached: bool = False  # Its own caching is off, in a pipeline that has it on. It is then a source.
    reads_code_from_disk: bool = False  # It may run its files as they are on disk, and not as they were loaded.
    code: Code = field(default_factory=Code)  # The digest of its code. It is empty until a run asks for it.
    late_code: Mapping[str, str] = field(default_factory=dict)  # Entries that win over those, once it is resolved.
    mounts: Sequence[Mount] = ()  # The folders that stand for its volumes, once it is resolved.
    is_unwatched: bool = False  # It runs in a container, where we cannot see what it does.
    printed: Printed | None = None
    secret_variables: Sequence[str] = ()  # Those that it gets from Secrets on a cluster.
    definition: Any = None  # Whatever else its front end needs. No other code looks inside, and it must pickle.

    @property
    def is_resolver(self) -> bool:
        return self.role is Role.RESOLVER

    @property
    def channels(self) -> list[Channel]:
        return [channel for given in self.inputs.values() for channel in given.channels]

    @property
    def searches_models(self) -> bool:
        return any(channel.searches_history and channel.artifact_type == names.MODEL for channel in self.channels)

    @property
    def touches_production(self) -> bool:
        return self.declared.side_effects or self.makes(names.PUSHED_MODEL)

    @property
    def deploys(self) -> bool:
        """Whether its success means that a model is served. An exit handler succeeds after a failure too."""
        return self.touches_production and not self.is_exit_handler

    @property
    def serving_folder(self) -> str | None:
        """The folder that it pushes a model into, if it does."""
        destination = self.parsed_parameters().get("push_destination") if self.makes(names.PUSHED_MODEL) else None
        filesystem = destination.get("filesystem", {}) if isinstance(destination, dict) else {}
        folder = filesystem.get("base_directory") or filesystem.get("baseDirectory")
        return folder if isinstance(folder, str) else None

    @property
    def makes_files(self) -> bool:
        return any(output.artifact_type != names.PARAMETER for output in self.outputs.values())

    def makes(self, artifact_type: str) -> bool:
        return not self.is_resolver and any(output.artifact_type == artifact_type for output in self.outputs.values())

    def has_parameter(self, name: str) -> bool:
        return name in self.parameters or name in self.open_parameters

    def stored_parameters(self) -> dict[str, Any]:
        """The parameters as ML Metadata holds them, which has no booleans."""
        return {n: as_text(value) if isinstance(value, bool) else value for n, value in sorted(self.parameters.items())}

    def parsed_parameters(self) -> dict[str, Any]:
        """The parameters, with JSON text parsed."""
        values = self.stored_parameters()
        for name in self.json_parameters:
            if isinstance(values.get(name), str):
                values[name] = json.loads(values[name] or "null")
        return values

    def with_parameters(self, values: Mapping[str, object]) -> "Node":
        plain = {name: v if isinstance(v, int | float) else str(as_text(v)) for name, v in values.items()}
        still_open = [name for name in self.open_parameters if name not in values]
        return dataclasses.replace(self, parameters={**self.parameters, **plain}, open_parameters=still_open)


def component_of(step: str) -> str:
    """KFP numbers the calls of a component in the order of their lines, as in `train` and `train-2`."""
    return re.sub(r"(\.[0-9]+)+$|-[0-9]+(?=\.|$)", "", step)


@dataclass(frozen=True)
class Plan:
    """A whole pipeline."""

    name: str
    root: str  # The folder or URL that outputs are written under.
    folder: str  # Where the pipeline's source is. Paths within it count as relative.
    nodes: Sequence[Node]  # Each comes after all of the nodes that it depends on.
    dialect: Dialect
    givers: Mapping[str, Sequence[str]] = field(default_factory=dict)  # By metric, the nodes whose values of it count.
    inputs: Sequence[Variable] = ()  # Those that the pipeline declares, even if no node uses them.
    deadline: float = 0  # The seconds that a run may take, if the pipeline limits that.
    argument_defaults: Mapping[str, Any] = field(default_factory=dict)  # Those of its factory that are plain values.

    def node_id_of(self, step: str) -> str:
        """A loop's steps are copies of a node, with the number of their item after its id, as in `train.0`."""
        return re.sub(r"(\.[0-9]+)+$", "", step) if self.dialect.numbers_calls else step

    def node(self, node_id: str) -> Node:
        wanted = self.node_id_of(node_id)
        for node in self.nodes:
            if node.id == wanted:
                return node
        raise BadInput(f"The pipeline has no node {node_id}. {suggest(node_id, (n.id for n in self.nodes))}")

    def with_nodes(self, nodes: Iterable[Node]) -> "Plan":
        return dataclasses.replace(self, nodes=list(nodes))

    def with_deploy_steps(self, node_ids: Iterable[str]) -> "Plan":
        """The same, with these nodes declared to have side effects."""
        return self._declaring("side_effects", {self.node(node_id).id: True for node_id in node_ids if node_id})

    def _declaring(self, what: str, by_node: Mapping[str, Any]) -> "Plan":
        own = {n.id: dataclasses.replace(n.declared, **{what: by_node[n.id]}) for n in self.nodes if n.id in by_node}
        return self.with_nodes(dataclasses.replace(n, declared=own.get(n.id, n.declared)) for n in self.nodes)

    def with_allowed(self, node_ids: Iterable[str]) -> "Plan":
        allowed = {self.node(node_id).id for node_id in node_ids}
        return self.with_nodes(dataclasses.replace(node, is_allowed=node.id in allowed) for node in self.nodes)

    def with_needed(self, node_ids: Iterable[str]) -> "Plan":
        """The same, where every node is later but these and their ancestors."""
        needed = self.with_ancestors(node_ids)
        needed |= {node.id for node in self.nodes if node.tidies_up and needed.issuperset(node.upstream)}
        return self.with_nodes(dataclasses.replace(node, is_later=node.id not in needed) for node in self.nodes)

    def may_deploy(self, node: Node) -> bool:
        """Whether it is marked, or is a later step that takes a model or follows one that the score needs."""
        if node.touches_production or not node.is_later or node.is_exit_handler or node.role is not Role.COMPONENT:
            return node.deploys
        if any(channel.artifact_type == names.MODEL for channel in node.channels):
            return True
        before = self.with_ancestors(other.id for other in self.nodes if other.id in node.upstream)
        return any(other.id in before and not other.is_later for other in self.nodes)

    def held_back(self) -> dict[str, str]:
        """The nodes that are known to touch production, and those that need them, each with the reason."""
        reasons: dict[str, str] = {}
        first: dict[str, str] = {}
        for node in self.nodes:
            # An exit handler can run without the others, unless it is a pipeline that holds them.
            needed = set(node.upstream).difference(node.tolerates if node.is_exit_handler else ())
            if node.touches_production and not node.is_allowed:
                does = "it has side effects" if node.declared.side_effects else "it pushes a model"
                first[node.id], reasons[node.id] = node.id, f"{does}, so it waits for promote"
            elif leaders := [first[other] for other in first if other in needed]:
                first[node.id], reasons[node.id] = leaders[0], f"it follows {leaders[0]}, so it waits for promote"
        return reasons

    def with_max_ages(self, seconds: Mapping[str, float]) -> "Plan":
        """The same, with the results of these nodes trusted for so long."""
        ages = {self.node(node_id).id: age for node_id, age in seconds.items()}
        if never := [node.id for node in self.nodes if node.id in ages and not (node.declared.reuse and node.cache)]:
            raise BadInput(f"{never[0]} is never reused, so --reuse cannot apply. Leave it out, or see --cache.")
        return self._declaring("max_age", ages)

    def with_ancestors(self, node_ids: Iterable[str]) -> set[str]:
        found = {self.node(node_id).id for node_id in node_ids}
        for node in reversed(self.nodes):
            if node.id in found:
                found.update(node.upstream)
        return found

    def with_descendants(self, node_ids: Iterable[str]) -> set[str]:
        found = set(node_ids)
        for node in self.nodes:
            if found.intersection(node.upstream):
                found.add(node.id)
        return found

    def relative(self, path: str) -> str:
        """How a path is named in a key, so that moving the checkout changes nothing."""
        whole = absolute(path)
        return os.path.relpath(whole, self.folder) if is_within(whole, [self.folder]) else whole
