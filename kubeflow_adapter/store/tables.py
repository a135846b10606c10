"""Each read and write that we make in a store, whichever backend reaches it."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from kubeflow_adapter import redaction
from kubeflow_adapter.errors import AdapterError
from kubeflow_adapter.identity import PROPERTY_OF
from kubeflow_adapter.store import (
    Artifacts,
    Context,
    EventType,
    Execution,
    Family,
    RecordType,
    StoredArtifact,
    StoredEvent,
    StoredExperiment,
    StoredTrial,
    fitting,
    waiting,
)
from kubeflow_adapter.store.backend import (
    Backend,
    Conflict,
    Group,
    History,
    Item,
    Part,
    StepWrite,
    batches,
    external_id,
)
from kubeflow_adapter.store.catalog import Catalog
from kubeflow_adapter.store.homes import Homes
from kubeflow_adapter.store.location import Location
from kubeflow_adapter.store.notes import Subject
from kubeflow_adapter.store.records.base import Kind
from kubeflow_adapter.store.records.events import Place

NotesOn = Callable[[int, Artifacts], Sequence[Context]]
"""Given an execution's id and its outputs with theirs, the notes to write along with it. It must not use the store."""

_MAY_HAVE_PASSWORD = re.compile(r"://[^\s\"]*(@|(?i:password|pwd)=)")


class Tables:
    """The part of `Store` that speaks to a backend. Every list is oldest first.

    It writes no password that is in a URL, and reads the paths of a moved project as they are now.
    """

    def __init__(self, backend: Backend) -> None:
        self.backend, self.homes = backend, Homes()
        self.catalog = Catalog(backend)

    @property
    def location(self) -> Location:
        return self.backend.location

    # Contexts. `kind` is the class that they are read as.

    def contexts(self, kind: type[Group], ids: Iterable[int]) -> list[Group]:
        return self._with_ids(kind, ids)

    def contexts_of_type(self, kind: type[Group], type_name: str) -> list[Group]:
        return self._read(self.backend.of_type(kind, type_name))

    def context_named(self, kind: type[Group], type_name: str, name: str) -> Group | None:
        found = self.backend.context_named(kind, type_name, name)
        return found and self._as_read(found)

    def contexts_for(self, kind: type[Group], subjects: Iterable[Subject]) -> list[Group | None]:
        """The context of each subject, with None for a subject that has none."""
        return self._by_subjects(kind, subjects)

    def contexts_like(self, contexts: Sequence[Context]) -> list[Context]:
        """The stored ones that have the external ids of these."""
        wanted = batches(context.external_id for context in contexts)
        return self._read(found for batch in wanted for found in self.backend.with_external_ids(Context, batch))

    def contexts_of(self, execution: Execution) -> dict[str, Context]:
        """The contexts that an execution belongs to, by the names of their types."""
        contexts = self._read(self.backend.contexts_around(Context, execution))
        types = self.catalog.of(contexts)
        return {types[context.type_id].name: context for context in contexts}

    def experiment_of(self, trial: Context) -> StoredExperiment | None:
        return next(iter(self._read(self.backend.contexts_around(StoredExperiment, trial))), None)

    def trials_of(self, experiment: Context, with_repeats: bool = False) -> list[StoredTrial]:
        members = self._read(self.backend.members(StoredTrial, experiment.id))
        return [trial for trial in members if with_repeats or not trial.repeat]

    # Executions.

    def execution(self, execution_id: int) -> Execution:
        return self.executions([execution_id])[execution_id]

    def executions(self, ids: Iterable[int]) -> dict[int, Execution]:
        return {execution.id: execution for execution in self._with_ids(Execution, ids)}

    def executions_for(self, subjects: Iterable[Subject]) -> list[Execution | None]:
        return self._by_subjects(Execution, subjects)

    def executions_in(self, context: Context) -> list[Execution]:
        return self._read(self.backend.members(Execution, context.id))

    def executions_of_pod(self, pod: str) -> list[Execution]:
        found = self._read(self.backend.executions_with(PROPERTY_OF["pod_name"], pod))
        return [execution for execution in found if execution.pod == pod]  # MySQL ignores case.

    def executions_downstream(self, artifact_ids: Collection[int]) -> dict[int, Execution]:
        """Those that touch these artifacts, or anything that was computed from them."""
        return self.executions(found for batch in batches(artifact_ids) for found in self.backend.downstream(batch))

    def every_execution(self) -> Iterator[Execution]:
        """They are read a batch at a time."""
        return map(self._as_read, self.backend.every_execution())

    def type_name_of(self, execution: Execution) -> str:
        return self.catalog.of([execution])[execution.type_id].name

    # Artifacts, and the events that tie them to executions.

    def artifacts(self, ids: Iterable[int]) -> dict[int, StoredArtifact]:
        return {artifact.id: artifact for artifact in self._with_ids(StoredArtifact, ids)}

    def artifacts_in(self, context: Context) -> list[StoredArtifact]:
        return self._read(self.backend.members(StoredArtifact, context.id))

    def artifacts_at(self, uri: str) -> list[StoredArtifact]:
        forms = self.homes.forms_of(uri)
        return self._read(found for form in forms for found in self.backend.artifacts_at(form) if found.uri == form)

    def artifacts_of_type(self, type_name: str) -> list[StoredArtifact]:
        return self._read(self.backend.of_type(StoredArtifact, type_name))

    def history(self, search: History) -> Iterator[int]:
        """The ids of artifacts, newest first. On a database, taking the first few costs the same in any history."""
        return self.backend.history(search)

    def blessings(self, search: History) -> Iterator[tuple[int, int]]:
        """The same for the verdicts that bless: the id of each one's model and its own, by the newest model first."""
        return self.backend.blessings(search)

    def types_of(self, artifacts: Iterable[StoredArtifact]) -> dict[int, RecordType]:
        return self.catalog.of(list(artifacts))

    def events_of_executions(self, ids: Iterable[int]) -> Iterator[StoredEvent]:
        return (event for batch in batches(ids) for event in self.backend.events("execution", batch))

    def events_of_artifacts(self, ids: Iterable[int]) -> list[StoredEvent]:
        found = (event for batch in batches(ids) for event in self.backend.events("artifact", batch))
        return sorted(found, key=lambda event: (event.time_ms, event.execution_id))

    # Writes.

    def type_id(self, family: Family, wanted: RecordType) -> int:
        """The id of a type, which is created or widened as needed."""
        return self.settled(lambda: self.catalog.id_of(family, wanted), f"the type {wanted.name}")

    def insert(self, *contexts: Context) -> bool:
        """Store new contexts, all or none. False if one of them exists."""
        with contextlib.suppress(Conflict):
            ids = self.backend.insert([*map(self._as_written, contexts)])
            for context, stored_id in zip(contexts, ids, strict=True):
                context.id = stored_id
            return True
        return False

    def update(self, records: Iterable[Kind]) -> None:
        """Write records of one kind over those that are stored under their ids."""
        for batch in batches(map(self._as_written, records)):
            self.backend.update(batch)

    def revise(self, notes: Iterable[Context]) -> None:
        """Write contexts over any that have their external ids."""
        self.backend.revise([*map(self._as_written, notes)])

    def add_trial(self, experiment: Context, trial: Context) -> None:
        self.backend.add_child(experiment.id, trial.id)

    def put_step(
        self,
        execution: Execution,
        inputs: Artifacts,
        outputs: Artifacts,
        groups: Sequence[Context],
        entries: Sequence[Context] = (),
        is_resolver: bool = False,
        notes_on: NotesOn = lambda *_: (),
    ) -> None:
        """Store an execution with its artifacts, link it to its `groups`, and insert the new contexts in `entries`.

        No group is ever rewritten, nor is an artifact that is stored already. New records get their ids.

        Raises:
            Conflict: The execution or an entry exists.
        """
        taken = _parts(inputs, EventType.INTERNAL_INPUT if is_resolver else EventType.INPUT)
        parts = taken + _parts(outputs, EventType.INTERNAL_OUTPUT if is_resolver else EventType.OUTPUT)

        def notes(execution_id: int, artifact_ids: Sequence[int]) -> list[Context]:
            made: dict[str, list[StoredArtifact]] = {}
            for part, artifact_id in zip(parts[len(taken) :], artifact_ids[len(taken) :], strict=True):
                made.setdefault(part.places[0][0], []).append(dataclasses.replace(part.artifact, id=artifact_id))
            return [*map(self._as_written, notes_on(execution_id, made))]

        written = [p if p.artifact.id else dataclasses.replace(p, artifact=self._as_written(p.artifact)) for p in parts]
        step = StepWrite(self._as_written(execution), written, groups, [*map(self._as_written, entries)], notes)
        execution.id, artifact_ids = self.backend.put_step(step)
        for part, artifact_id in zip(parts, artifact_ids, strict=True):
            part.artifact.id = artifact_id

    def link(self, groups: Sequence[Context], execution_id: int, artifact_ids: Sequence[int] = ()) -> None:
        """Make an execution and its artifacts members of groups. Linking twice does no harm."""
        if groups:
            self.backend.link([group.id for group in groups], execution_id, artifact_ids)

    def settled(self, look: Callable[[], Item], what: str) -> Item:
        """Look again after each `Conflict`, since MariaDB reports one with a row a moment before it shows that row.

        If nothing shows, no rival was there: the write conflicts with itself, and always will.
        """
        try:
            return waiting.outlast(self.location, look, lambda error: isinstance(error, Conflict), seconds=4)
        except Conflict as conflict:
            cause = f"The store {self.location} refuses {what} as a duplicate ({conflict})"
            raise AdapterError(cause, fix="Rename whatever differs from another only in case or in accents.") from None

    def _with_ids(self, kind: type[Kind], ids: Iterable[int]) -> list[Kind]:
        return self._read(found for batch in batches(set(ids)) for found in self.backend.with_ids(kind, batch))

    def _by_subjects(self, kind: type[Kind], subjects: Iterable[Subject]) -> list[Kind | None]:
        wanted = [external_id(self.homes.as_first(subject)) for subject in subjects]
        found = self._read(
            record for batch in batches(wanted) for record in self.backend.with_external_ids(kind, batch)
        )
        return list(map({record.external_id: record for record in found}.get, wanted))

    def _read(self, records: Iterable[Kind]) -> list[Kind]:
        return sorted(map(self._as_read, records), key=lambda record: record.id)

    def _as_read(self, record: Kind) -> Kind:
        record = fitting.restore(record)
        return record.with_texts(self.homes.here) if self.homes.has_moved else record

    def _as_written(self, record: Kind) -> Kind:
        self.catalog.check(record)
        if _MAY_HAVE_PASSWORD.search(repr(record)):
            record = record.with_texts(redaction.without_passwords)
        return fitting.fitted(record, self.location.kind)


def _parts(artifacts: Artifacts, event_type: EventType) -> list[Part]:
    """As in TFX, a stored artifact has one event however many places it has."""
    places: dict[object, tuple[StoredArtifact, list[Place]]] = {}
    for name, members in artifacts.items():
        for index, artifact in enumerate(members):
            places.setdefault(artifact.id or (name, index), (artifact, []))[1].append((name, index))
    return [Part(artifact, event_type, its_places) for artifact, its_places in places.values()]
