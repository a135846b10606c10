"""Write an attempt at a step as an ordinary TFX execution. Each write lands whole or not at all."""

import copy
import dataclasses
import math
import time
from collections.abc import Iterable, Mapping, Sequence

from kubeflow_adapter.files import absolute
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.store import (
    Artifacts,
    ArtifactState,
    Context,
    Execution,
    RecordType,
    State,
    StepRecord,
    StoredArtifact,
    Value,
    all_of,
    notes,
)
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.mlmd.tables import Conflict, batches, external_id
from kubeflow_adapter.store.notes import Subject
from kubeflow_adapter.store.stamping import stamps_of, unstamp


class ExecutionWriter:
    """Stores one execution, and stores it again each time that its state changes.

    Args:
        groups: The contexts that the execution and its artifacts belong to.
        subject: If given, only one execution with this subject can ever be stored.
    """

    def __init__(
        self,
        store: Store,
        kind: RecordType,
        identity: Identity,
        groups: Sequence[Context],
        subject: Subject | None = None,
    ) -> None:
        self._store, self._groups, self._subject = store, groups, subject
        name = "" if subject is None else external_id(subject)
        self.execution = Execution(type_id=store.type_id("execution", kind), name=name, external_id=name)
        self.identity = identity

    def set_parameters(self, parameters: Mapping[str, Value]) -> None:
        for name, value in parameters.items():
            # ML Metadata refuses NaN and infinity.
            if isinstance(value, str) or (isinstance(value, float) and not math.isfinite(value)):
                self.execution.set_texts({name: str(value)})
            else:
                self.execution.custom_properties[name] = value

    def write(
        self,
        state: State,
        record: StepRecord,
        inputs: Artifacts,
        outputs: Artifacts,
        entries: Sequence[Context] = (),
        *,
        is_resolver: bool = False,
    ) -> bool:
        """Store the execution with these artifacts and index entries. New artifacts get their ids.

        Returns False, having stored nothing, if another process was first with the execution or with an entry.
        """
        execution = copy.deepcopy(self.execution)
        execution.state, execution.record = state, record
        unstamp(execution)
        execution.set_texts(stamps_of(self.identity))
        try:
            self._store.put_step(execution, inputs, outputs, self._groups, entries, is_resolver)
        except Conflict:
            # If the store's reply is lost, the write is sent again, and then conflicts with itself.
            (stored,) = self._store.executions_for([self._subject or ()])
            if stored is None or (stored.record.token, stored.state) != (record.token, state):
                return False
            execution.id = stored.id
            self._store.link(self._groups, stored.id)
        self.execution = execution
        return True


def mark_dead(store: Store, execution: Execution | None, cause: str, last_seen: float | None = None) -> None:
    """Close an attempt whose process is gone, so that lineage does not show it running forever.

    Args:
        last_seen: When it last renewed its lease. It ends then, since its death may be noticed days later.
    """
    if execution is None or not execution.is_running:
        return
    execution = store.execution(execution.id)  # It may have ended since the caller read it.
    if execution.is_running:
        record = execution.record
        ended = max(last_seen or time.time(), record.started + record.waited)
        execution.record = dataclasses.replace(record, dead=True, error=cause, ended=ended)
        execution.state = State.FAILED
        store.update([execution])


def new_artifact(store: Store, uri: str, type_name: str) -> StoredArtifact:
    """An artifact that is not stored yet."""
    return StoredArtifact(type_id=store.type_id("artifact", RecordType(type_name)), uri=uri, type=type_name)


def change_states(store: Store, artifact_ids: Iterable[int], before: ArtifactState, after: ArtifactState) -> None:
    """For `gc`. Only the artifacts that have the state `before` are changed."""
    for batch in batches(artifact_ids):
        artifacts = [artifact for artifact in store.artifacts(batch).values() if artifact.state is before]
        for artifact in artifacts:
            artifact.state, artifact.was_collected = after, True
        store.update(artifacts)


def note_producer(store: Store, execution_id: int, outputs: Artifacts) -> None:
    """Let `trace` find an artifact's producer without reading the events of every step that reused it."""
    made = {artifact.id: artifact for artifact in all_of(outputs)}
    if made:
        store.insert(*(store.new_note(notes.producer(made_id), execution_id) for made_id in made))
    for artifact in made.values():
        if artifact.pushed_to:
            store.revise_note(notes.pushed(absolute(artifact.pushed_to)), artifact.id)
