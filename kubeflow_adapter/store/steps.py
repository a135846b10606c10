"""Steps as they are stored: an execution, its inputs and outputs, and our record of how it went."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field

from ml_metadata.proto import metadata_store_pb2 as mlmd

from kubeflow_adapter.results import Change
from kubeflow_adapter.store import names
from kubeflow_adapter.store.client import Store, json_of
from kubeflow_adapter.store.queries import INPUT_EVENTS, OUTPUT_EVENTS, Execution, StoredArtifact, batches
from kubeflow_adapter.values import to_json

Artifacts = Mapping[str, Sequence[StoredArtifact]]
"""Artifacts by the name of an input or an output."""

SUCCEEDED = (Execution.COMPLETE, Execution.CACHED)

_HANDED_ON_EVENTS = (*OUTPUT_EVENTS, mlmd.Event.INTERNAL_OUTPUT)


@dataclass(frozen=True)
class StepRecord:
    """What we know of an attempt beyond ML Metadata's own fields. Times are seconds since the epoch."""

    pipeline: str = ""
    run_id: str = ""
    node: str = ""
    attempt: int = 1
    token: str = ""  # Tells our own write from a rival's, when a retried insert conflicts.
    trial_id: int | None = None
    promoted_trial_id: int | None = None
    computed_by: int | None = None  # The execution whose outputs were reused.
    reason: str = ""
    changes: Sequence[Change] = ()
    compared_with: int | None = None  # The execution that `changes` start from.
    notes: Sequence[str] = ()
    sources: Sequence[str] = ()
    started: float = 0
    waited: float = 0
    ended: float | None = None
    error: str | None = None
    dead: bool = False
    log: str | None = None
    db_manager: str | None = None  # Where the step asked for its metrics to be pushed.
    position: int = 0  # The node's place in its plan. Steps are listed by it, whichever ran first.
    commit: str = ""  # The state of the git checkout, as `runtime/git.py` writes it.
    watched_by: str = ""
    why_source: Sequence[str] = ()  # This and the next four are for `runtime/freshness.py`.
    scope: str = ""
    after: str = ""
    day: str = ""  # When it ran, if it asks for the date.
    shared_file: str = ""  # One outside its outputs that a trial's step wrote, and then read.
    counts_for: Mapping[str, str] = field(default_factory=dict)
    refused: bool = False
    is_later: bool | None = None  # As its node was. Format 1 does not tell.
    may_deploy: bool = False  # It is marked, or it is later and follows the model.
    was_private: bool = False  # It ran in a trial, or in an isolated run.
    acted: bool = False  # It changed a file outside its outputs, or connected to a service.
    took: Sequence[str] = ()  # The outputs of other steps that it used or linked to by their paths.
    traffic: Mapping[str, Sequence[str]] = field(default_factory=dict)  # For `runtime/bucket_paths.py`.

    @classmethod
    def of(cls, execution: Execution) -> "StepRecord":
        stored = json_of(execution, names.STEP, {})
        stored["changes"] = [Change(**change) for change in stored.get("changes", ())]
        return cls(**{name: value for name, value in stored.items() if name in cls.__dataclass_fields__})

    def folder_name(self, execution_id: int) -> str:
        """That of the attempt's outputs. The token keeps apart two stores that share a root."""
        return f"{execution_id}-{self.token[:8]}"

    def text(self) -> str:
        return to_json(asdict(self))


@dataclass(frozen=True)
class Links:
    inputs: dict[str, list[StoredArtifact]] = field(default_factory=dict)
    outputs: dict[str, list[StoredArtifact]] = field(default_factory=dict)


def has_succeeded(execution: Execution | None) -> bool:
    return execution is not None and execution.last_known_state in SUCCEEDED


def is_declined_push(artifact: StoredArtifact) -> bool:
    """A Pusher has an output even if it pushed nothing."""
    pushed = artifact.custom_properties.get(names.PUSHED)
    return artifact.type == names.PUSHED_MODEL and pushed is not None and not pushed.int_value


def has_files(artifact: StoredArtifact) -> bool:
    """Whether there was anything at its URI when it was made. A KFP artifact may hold only metadata."""
    return bool(artifact.uri) and names.WITHOUT_FILES not in artifact.custom_properties


def metrics_of(execution: Execution) -> dict[str, list[str]]:
    return json_of(execution, names.METRICS, {})


def all_of(artifacts: Artifacts) -> list[StoredArtifact]:
    return [artifact for members in artifacts.values() for artifact in members]


def outputs_of(store: Store, execution: Execution) -> Artifacts:
    return links_of(store, [execution.id])[execution.id].outputs


def links_of(store: Store, execution_ids: Iterable[int]) -> Mapping[int, Links]:
    """The inputs and outputs of executions. They are joined by id, since PostgreSQL returns rows in any order."""
    events = [e for batch in batches(set(execution_ids)) for e in store.get_events_by_execution_ids(batch)]
    artifacts = store.artifacts(event.artifact_id for event in events)
    placed = [(index, event.artifact_id, key, event) for event in events for key, index in _places(event)]
    links: dict[int, Links] = defaultdict(Links)
    for _, artifact_id, key, event in sorted(placed, key=lambda place: place[:3]):
        if event.type in INPUT_EVENTS + _HANDED_ON_EVENTS:
            of_execution = links[event.execution_id]
            side = of_execution.inputs if event.type in INPUT_EVENTS else of_execution.outputs
            side.setdefault(key, []).append(artifacts[artifact_id])
    for resolver in {event.execution_id for event in events if event.type == mlmd.Event.INTERNAL_OUTPUT}:
        links[resolver].inputs.update(links[resolver].outputs)  # Stock TFX records only what one hands on.
    return links


def _places(event: mlmd.Event) -> list[tuple[str, int]]:
    keys = [step.key for step in event.path.steps if step.HasField("key")] or [""]
    indexes = [step.index for step in event.path.steps if step.HasField("index")]
    return list(zip(keys, indexes + [0] * len(keys), strict=False))
