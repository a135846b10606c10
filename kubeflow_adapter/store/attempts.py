"""Write an attempt at a step as an ordinary TFX execution. Each write lands whole or not at all."""

import copy
import dataclasses
import functools
import math
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence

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
    names,
    notes,
)
from kubeflow_adapter.store.backend import Conflict, batches, external_id
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.notes import Subject
from kubeflow_adapter.store.stamping import stamps_of, unstamp
from kubeflow_adapter.store.steps import links_of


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
        self._store, self._groups, self._token = store, groups, secrets.token_hex(8)
        self._subject = subject or notes.unnamed_step(self._token)
        name = external_id(self._subject)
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
        is_resolver: bool = False,
        pointers: Sequence[Subject] = (),
    ) -> bool:
        """Store the execution with these artifacts and index entries. New artifacts get their ids.

        Returns False, having stored nothing, if another process was first with the execution or with an entry.

        Args:
            pointers: The notes that are to hold the execution's id from now on. A database stores all in one go.
        """
        store, execution = self._store, copy.deepcopy(self.execution)
        record = dataclasses.replace(record, token=record.token or self._token)
        execution.state, execution.record = state, record
        unstamp(execution)
        execution.set_texts(stamps_of(self.identity))
        old_ids = {artifact.id for artifact in (*all_of(inputs), *all_of(outputs))}  # With 0 if any is new.
        if 0 in old_ids and execution.id and not entries:
            entries = [store.new_note(notes.receipt(record.token, state), None)]
        store.type_id("context", RecordType(names.NOTE))  # It must be known before the transaction begins.

        def notes_on(execution_id: int, made: Artifacts) -> list[Context]:
            pairs = [(subject, execution_id) for subject in pointers]
            pairs += _on_producer(execution_id, [artifact for artifact in all_of(made) if artifact.id not in old_ids])
            return [store.new_note(subject, value) for subject, value in pairs]

        try:
            store.put_step(execution, inputs, outputs, self._groups, entries, is_resolver, notes_on)
        except Conflict as conflict:
            landed = store.settled(functools.partial(self._landed, execution, entries, conflict), "an execution")
            if not landed:
                return False
            execution.id = landed
            self._take_ids(landed, inputs, outputs)
            store.link(self._groups, landed, [artifact.id for artifact in (*all_of(inputs), *all_of(outputs))])
            store.revise(notes_on(landed, outputs))
        self.execution = execution
        return True

    def _landed(self, written: Execution, entries: Sequence[Context], conflict: Conflict) -> int:
        """If the store's reply is lost, the write is sent again, and conflicts with itself. Then this is its id.

        It is 0 if a rival was first. While neither shows, the conflict is raised again.
        """
        (stored,) = self._store.executions_for([self._subject])
        if stored and (stored.record.token, stored.state) == (written.record.token, written.state):
            return stored.id
        if (stored and not written.id) or self._store.contexts_like(entries):
            return 0
        raise conflict

    def _take_ids(self, execution_id: int, inputs: Artifacts, outputs: Artifacts) -> None:
        links = links_of(self._store, [execution_id])[execution_id]
        for given, stored in ((inputs, links.inputs), (outputs, links.outputs)):
            for name, members in given.items():
                for artifact, found in zip(reversed(members), reversed(stored.get(name, ())), strict=False):
                    artifact.id = artifact.id or found.id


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


def _on_producer(execution_id: int, outputs: Iterable[StoredArtifact]) -> Iterator[tuple[Subject, int]]:
    """Let `trace` find an artifact's producer without reading the events of every step that reused it."""
    for artifact in outputs:
        yield notes.producer(artifact.id), execution_id
        if artifact.pushed_to:
            yield notes.pushed(absolute(artifact.pushed_to)), artifact.id
