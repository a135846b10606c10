"""The inputs and outputs of stored steps."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from kubeflow_adapter.store import Artifacts, Execution, StoredArtifact, all_of
from kubeflow_adapter.store.client import Store


@dataclass(frozen=True)
class Links:
    inputs: dict[str, list[StoredArtifact]] = field(default_factory=dict)
    outputs: dict[str, list[StoredArtifact]] = field(default_factory=dict)


def outputs_of(store: Store, execution: Execution) -> Artifacts:
    return links_of(store, [execution.id])[execution.id].outputs


def as_stored(store: Store, outputs: Artifacts) -> Artifacts:
    """Outputs that have just been written, as a step that reuses them will find them."""
    stored = store.artifacts(artifact.id for artifact in all_of(outputs))
    return {name: [stored[artifact.id] for artifact in members] for name, members in outputs.items() if members}


def links_of(store: Store, execution_ids: Iterable[int]) -> Mapping[int, Links]:
    """The inputs and outputs of executions. They are joined by id, since PostgreSQL returns rows in any order."""
    events = [event for event in store.events_of_executions(set(execution_ids)) if event.side]
    artifacts = store.artifacts(event.artifact_id for event in events)
    placed = [(index, event.artifact_id, key, event) for event in events for key, index in event.places]
    links: dict[int, Links] = defaultdict(Links)
    for _, artifact_id, key, event in sorted(placed, key=lambda place: place[:3]):
        own = links[event.execution_id]
        (own.inputs if event.side == "input" else own.outputs).setdefault(key, []).append(artifacts[artifact_id])
    for resolver in {event.execution_id for event in events if event.side == "handed on"}:
        links[resolver].inputs.update(links[resolver].outputs)  # Stock TFX records only what one hands on.
    return links


def outputs_among(store: Store, artifact_ids: Iterable[int]) -> list[tuple[int, int]]:
    """Each time that one of these artifacts was an output, as its id and the execution's."""
    return [(e.artifact_id, e.execution_id) for e in store.events_of_artifacts(artifact_ids) if e.side == "output"]


def executions_touching(store: Store, artifact_ids: Iterable[int]) -> set[int]:
    """The ids of the executions that have one of these artifacts as an input or an output."""
    return {event.execution_id for event in store.events_of_artifacts(artifact_ids)}


def computed_for(store: Store, execution: Execution) -> Execution:
    """The execution that computed this one's outputs: itself, or the one that it reused."""
    original = execution.record.computed_by
    return store.execution(original) if original else execution
