"""Steps as they are stored: an execution, its events, and our record of how it went."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from ml_metadata.proto import metadata_store_pb2 as mlmd

from kubeflow_adapter.store import names
from kubeflow_adapter.store.client import Store, batches, json_of, text_of
from kubeflow_adapter.values import to_json

Artifacts = Mapping[str, Sequence[Any]]
"""MLMD artifacts by input or output key."""

Metrics = Mapping[str, Sequence[str]]
"""Each metric's values as exact text, oldest first."""

INPUT_EVENTS = (mlmd.Event.INPUT, mlmd.Event.DECLARED_INPUT, mlmd.Event.INTERNAL_INPUT)
OUTPUT_EVENTS = (mlmd.Event.OUTPUT, mlmd.Event.DECLARED_OUTPUT)
HANDED_ON_EVENTS = (*OUTPUT_EVENTS, mlmd.Event.INTERNAL_OUTPUT)
SUCCEEDED = (mlmd.Execution.COMPLETE, mlmd.Execution.CACHED)


@dataclass(frozen=True)
class Change:
    """One difference from the node's previous computation. None stands for absent."""

    part: str
    name: str
    before: str | None
    after: str | None


@dataclass(frozen=True)
class StepRecord:
    """What we know of an attempt beyond MLMD's own fields. Times are seconds since the epoch."""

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
    notes: Sequence[str] = ()
    sources: Sequence[str] = ()
    started: float = 0
    waited: float = 0
    ended: float | None = None
    error: str | None = None
    dead: bool = False
    log: str | None = None
    db_manager: str | None = None  # Where the step asked for its metrics to be pushed.

    @classmethod
    def of(cls, execution: Any) -> "StepRecord":
        stored = json_of(execution, names.STEP, {})
        stored["changes"] = [Change(**change) for change in stored.get("changes", ())]
        return cls(**{name: value for name, value in stored.items() if name in cls.__dataclass_fields__})

    def text(self) -> str:
        return to_json(asdict(self))


@dataclass(frozen=True)
class Links:
    inputs: dict[str, list[Any]] = field(default_factory=dict)
    outputs: dict[str, list[Any]] = field(default_factory=dict)


def attempts_of(pipeline: str, run_id: str, node: str) -> list[str]:
    """The series of a node's executions within one run."""
    return ["attempt", pipeline, run_id, node]


def metrics_of(execution: Any) -> dict[str, list[str]]:
    return json.loads(text_of(execution, names.METRICS) or "{}")


def artifacts_by_id(store: Store, ids: Iterable[int]) -> dict[int, Any]:
    """Artifacts with their type's name filled in, which older servers leave out."""
    found = {a.id: a for batch in batches(set(ids)) for a in store.get_artifacts_by_id(batch)}
    if untyped := {artifact.type_id for artifact in found.values() if not artifact.type}:
        type_names = {kind.id: kind.name for kind in store.get_artifact_types_by_id(untyped)}
        for artifact in found.values():
            artifact.type = artifact.type or type_names[artifact.type_id]
    return found


def executions_by_id(store: Store, ids: Iterable[int]) -> dict[int, Any]:
    return {e.id: e for batch in batches(set(ids)) for e in store.get_executions_by_id(batch)}


def links_of(store: Store, execution_ids: Iterable[int]) -> Mapping[int, Links]:
    """The inputs and outputs of executions. Joined by id: PostgreSQL returns rows in any order."""
    events = [e for batch in batches(set(execution_ids)) for e in store.get_events_by_execution_ids(batch)]
    artifacts = artifacts_by_id(store, (event.artifact_id for event in events))
    placed = [(index, event.artifact_id, key, event) for event in events for key, index in _places(event)]
    links: dict[int, Links] = defaultdict(Links)
    for _, artifact_id, key, event in sorted(placed, key=lambda place: place[:3]):
        if event.type in INPUT_EVENTS + HANDED_ON_EVENTS:
            of_execution = links[event.execution_id]
            side = of_execution.inputs if event.type in INPUT_EVENTS else of_execution.outputs
            side.setdefault(key, []).append(artifacts[artifact_id])
    for resolver in {event.execution_id for event in events if event.type == mlmd.Event.INTERNAL_OUTPUT}:
        links[resolver].inputs.update(links[resolver].outputs)  # Stock TFX records only what one hands on.
    return links


def _places(event: Any) -> list[tuple[str, int]]:
    keys = [step.key for step in event.path.steps if step.HasField("key")] or [""]
    indexes = [step.index for step in event.path.steps if step.HasField("index")]
    return list(zip(keys, indexes + [0] * len(keys), strict=False))


def events_for(artifacts: Artifacts, event_type: int) -> list[tuple[Any, Any]]:
    """Pairs for `put_execution`, in TFX's form. An artifact that is already stored is never rewritten."""
    pairs: dict[Any, tuple[Any, Any]] = {}
    for key, members in artifacts.items():
        for index, artifact in enumerate(members):
            stored = (None, mlmd.Event(type=event_type, artifact_id=artifact.id))
            new = (artifact, mlmd.Event(type=event_type))
            _, event = pairs.setdefault(artifact.id or (key, index), stored if artifact.id else new)
            event.path.steps.add(key=key)
            event.path.steps.add(index=index)
    return list(pairs.values())


def note_producer(store: Store, execution_id: int, outputs: Artifacts) -> None:
    """Let `trace` find an artifact's producer without reading the events of all who reused it."""
    made = {artifact.id: artifact for members in outputs.values() for artifact in members}
    if made:
        store.insert(*(store.new_record(names.NOTE, ["producer", i], execution_id) for i in made))
    for artifact in made.values():
        if destination := text_of(artifact, names.PUSHED_DESTINATION):
            store.revise_note(
                ["pushed", destination if "://" in destination else os.path.abspath(destination)], artifact.id
            )
