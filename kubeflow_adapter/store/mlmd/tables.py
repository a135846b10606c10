"""Each read and write that we make in ML Metadata, in our own records and in a fixed order."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import ml_metadata
from ml_metadata import errors
from ml_metadata.proto import metadata_store_pb2 as mlmd

from kubeflow_adapter.store import (
    Artifacts,
    Context,
    Execution,
    RecordType,
    StoredArtifact,
    StoredExperiment,
    StoredTrial,
)
from kubeflow_adapter.store.homes import Homes
from kubeflow_adapter.store.location import Location
from kubeflow_adapter.store.mlmd.client import Client
from kubeflow_adapter.store.mlmd.connection import Connection
from kubeflow_adapter.store.mlmd.protos import (
    artifact_from,
    execution_from,
    proto_of,
    proto_of_type,
    record_from,
    type_from,
)
from kubeflow_adapter.store.notes import Subject
from kubeflow_adapter.values import digest

Item = TypeVar("Item")
Group = TypeVar("Group", bound=Context)

Side = Literal["input", "output", "handed on", ""]

_SIDES: dict[int, Side] = {
    **dict.fromkeys((mlmd.Event.INPUT, mlmd.Event.DECLARED_INPUT, mlmd.Event.INTERNAL_INPUT), "input"),
    **dict.fromkeys((mlmd.Event.OUTPUT, mlmd.Event.DECLARED_OUTPUT), "output"),
    mlmd.Event.INTERNAL_OUTPUT: "handed on",
}
_BATCH = 500


class Conflict(Exception):
    """Another process was first with a record of the same external id, and nothing was stored."""


@dataclass(frozen=True)
class StoredEvent:
    """An artifact's part in an execution."""

    execution_id: int
    artifact_id: int
    side: Side  # A Resolver's outputs are only "handed on". It is empty for what is none of the three.
    places: Sequence[tuple[str, int]]  # Each name of an input or an output that it has, with its index there.


def external_id(subject: Subject) -> str:
    return f"kubeflow-adapter/{digest(*subject)}"


def batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    iterator = iter(items)
    while batch := list(itertools.islice(iterator, _BATCH)):
        yield batch


class Tables:
    """The part of `Store` that speaks to ML Metadata. Every list is oldest first."""

    def __init__(self, connection: Connection) -> None:
        self.mlmd = Client(connection)
        self._type_ids: dict[str, int] = {}

    @property
    def location(self) -> Location:
        return self.mlmd.connection.location

    @property
    def homes(self) -> Homes:
        return self.mlmd.homes

    # Contexts. `kind` is the class that they are read as.

    def contexts(self, kind: type[Group], ids: Iterable[int]) -> list[Group]:
        return _contexts(kind, (found for batch in batches(set(ids)) for found in self.mlmd.get_contexts_by_id(batch)))

    def contexts_of_type(self, kind: type[Group], type_name: str) -> list[Group]:
        return _contexts(kind, self.mlmd.get_contexts_by_type(type_name))

    def context_named(self, kind: type[Group], type_name: str, name: str) -> Group | None:
        found = self.mlmd.get_context_by_type_and_name(type_name, name)
        return None if found is None else record_from(kind, found)

    def contexts_for(self, kind: type[Group], subjects: Iterable[Subject]) -> list[Group | None]:
        """The context of each subject, with None for a subject that has none."""
        return [found and record_from(kind, found) for found in self._by_subjects("context", subjects)]

    def contexts_of(self, execution: Execution) -> dict[str, Context]:
        """The contexts that an execution belongs to, by the names of their types."""
        contexts = _contexts(Context, self.mlmd.get_contexts_by_execution(execution.id))
        types = {kind.id: kind.name for kind in self.mlmd.get_context_types_by_id({c.type_id for c in contexts})}
        return {types[context.type_id]: context for context in contexts}

    def experiment_of(self, trial: Context) -> StoredExperiment | None:
        return next(iter(_contexts(StoredExperiment, self.mlmd.get_parent_contexts_by_context(trial.id))), None)

    def trials_of(self, experiment: Context) -> list[StoredTrial]:
        return _contexts(StoredTrial, self.mlmd.get_children_contexts_by_context(experiment.id))

    # Executions.

    def execution(self, execution_id: int) -> Execution:
        return self.executions([execution_id])[execution_id]

    def executions(self, ids: Iterable[int]) -> dict[int, Execution]:
        found = (proto for batch in batches(set(ids)) for proto in self.mlmd.get_executions_by_id(batch))
        return {proto.id: execution_from(proto) for proto in found}

    def executions_for(self, subjects: Iterable[Subject]) -> list[Execution | None]:
        return [found and execution_from(found) for found in self._by_subjects("execution", subjects)]

    def executions_in(self, context: Context) -> list[Execution]:
        return list(map(execution_from, _oldest_first(self.mlmd.get_executions_by_context(context.id))))

    def every_execution(self) -> Iterator[Execution]:
        """Read them a batch at a time. ML Metadata cannot search by a property, and its own paging is quadratic."""
        newest = ml_metadata.ListOptions(limit=1, order_by=ml_metadata.OrderByField.ID, is_asc=False)
        for last in self.mlmd.get_executions(newest):
            for batch in batches(range(1, last.id + 1)):
                yield from map(execution_from, _oldest_first(self.mlmd.get_executions_by_id(batch)))

    def type_name_of(self, execution: Execution) -> str:
        return self.mlmd.get_execution_types_by_id([execution.type_id])[0].name

    # Artifacts, and the events that tie them to executions.

    def artifacts(self, ids: Iterable[int]) -> dict[int, StoredArtifact]:
        found = (artifact for batch in batches(set(ids)) for artifact in self.mlmd.get_artifacts_by_id(batch))
        return {artifact.id: artifact for artifact in self._artifacts(found)}

    def artifacts_in(self, context: Context) -> list[StoredArtifact]:
        return self._artifacts(self.mlmd.get_artifacts_by_context(context.id))

    def artifacts_at(self, uri: str) -> list[StoredArtifact]:
        forms = self.homes.forms_of(uri)
        return [artifact for form in forms for artifact in self._artifacts(self.mlmd.get_artifacts_by_uri(form))]

    def artifacts_of_type(self, type_name: str) -> list[StoredArtifact]:
        try:
            return self._artifacts(self.mlmd.get_artifacts_by_type(type_name))
        except errors.NotFoundError:
            return []

    def types_of(self, artifacts: Iterable[StoredArtifact]) -> dict[int, RecordType]:
        ids = {artifact.type_id for artifact in artifacts}
        return {kind.id: type_from(kind) for kind in self.mlmd.get_artifact_types_by_id(ids)} if ids else {}

    def events_of_executions(self, ids: Iterable[int]) -> Iterator[StoredEvent]:
        return (_event(found) for batch in batches(ids) for found in self.mlmd.get_events_by_execution_ids(batch))

    def events_of_artifacts(self, ids: Iterable[int]) -> list[StoredEvent]:
        found = (event for batch in batches(ids) for event in self.mlmd.get_events_by_artifact_ids(batch))
        return list(map(_event, sorted(found, key=lambda event: (event.milliseconds_since_epoch, event.execution_id))))

    # Writes.

    def type_id(self, of: Literal["artifact", "execution", "context"], wanted: RecordType) -> int:
        """The id of a type, which is created or widened as needed."""
        known_as = f"{of} {wanted}"
        while known_as not in self._type_ids:
            try:
                stored = getattr(self.mlmd, f"get_{of}_type")(wanted.name)
            except errors.NotFoundError:
                stored = proto_of_type(wanted, getattr(mlmd, f"{of.title()}Type"))
                stored.ClearField("id")
                # Without an external id, racers on PostgreSQL each create the type.
                stored.external_id = external_id(["type", of, wanted.name])
            if stored.id and set(wanted.properties) <= set(stored.properties):
                self._type_ids[known_as] = stored.id
                break
            stored.properties.update({k: v for k, v in wanted.properties.items() if k not in stored.properties})
            with contextlib.suppress(errors.AlreadyExistsError):
                getattr(self.mlmd, f"put_{of}_type")(stored, can_add_fields=True, can_omit_fields=True)
        return self._type_ids[known_as]

    def insert(self, *contexts: Context) -> bool:
        """Store new contexts, all or none. False if one of them exists."""
        try:
            for context, stored_id in zip(contexts, self.mlmd.put_contexts([*map(proto_of, contexts)]), strict=True):
                context.id = stored_id
        except errors.AlreadyExistsError:
            return False
        return True

    def update(self, records: Iterable[Context] | Iterable[Execution] | Iterable[StoredArtifact]) -> None:
        """Write records over those that are stored under their ids."""
        for batch in batches(map(proto_of, records)):
            getattr(self.mlmd, f"put_{type(batch[0]).__name__.lower()}s")(batch)

    def add_trial(self, experiment: Context, trial: Context) -> None:
        with contextlib.suppress(errors.AlreadyExistsError):
            self.mlmd.put_parent_contexts([mlmd.ParentContext(child_id=trial.id, parent_id=experiment.id)])

    def put_step(
        self,
        execution: Execution,
        inputs: Artifacts,
        outputs: Artifacts,
        groups: Sequence[Context],
        entries: Sequence[Context] = (),
        is_resolver: bool = False,
    ) -> None:
        """Store an execution with its artifacts, link it to its `groups`, and insert the new contexts in `entries`.

        No group is ever rewritten, nor is an artifact that is stored already. New records get their ids.

        Raises:
            Conflict: The execution or an entry exists.
        """
        pairs = _events_for(inputs, mlmd.Event.INTERNAL_INPUT if is_resolver else mlmd.Event.INPUT)
        pairs += _events_for(outputs, mlmd.Event.INTERNAL_OUTPUT if is_resolver else mlmd.Event.OUTPUT)
        events = [(artifact and proto_of(artifact), event) for artifact, event in pairs]
        contexts, later, options = [*groups, *entries], [], {"force_reuse_context": True}
        # The server that KFP ships, 1.14, ignores that option. It would write our copy of a trial over whatever has
        # been stored there since. It does leave alone a context that is given only by name.
        if self.location.kind == "grpc" and not entries:
            contexts = [Context(type_id=group.type_id, name=group.name) for group in groups]
            options = {"reuse_context_if_already_exist": True}
        elif self.location.kind == "grpc":  # That would hide an entry's conflict.
            later = [group for group in groups if group.custom_properties]
            contexts = [context for context in contexts if context not in later]
        try:
            ids = self.mlmd.put_execution(proto_of(execution), events, [*map(proto_of, contexts)], **options)
        except errors.AlreadyExistsError:
            raise Conflict from None
        execution.id, artifact_ids = ids[:2]
        self.link(later, execution.id, artifact_ids)
        for (artifact, _), artifact_id in zip(pairs, artifact_ids, strict=True):
            if artifact is not None:
                artifact.id = artifact_id

    def link(self, groups: Sequence[Context], execution_id: int, artifact_ids: Sequence[int] = ()) -> None:
        """Make an execution and its artifacts members of groups. Linking twice does no harm."""
        if groups:
            self.mlmd.put_attributions_and_associations(
                [mlmd.Attribution(context_id=group.id, artifact_id=i) for group in groups for i in artifact_ids],
                [mlmd.Association(context_id=group.id, execution_id=execution_id) for group in groups],
            )

    def _by_subjects(self, of: str, subjects: Iterable[Subject]) -> list[Any]:
        wanted = [external_id(self.homes.as_first(subject)) for subject in subjects]
        found: dict[str, Any] = {}
        for batch in batches(wanted):
            with contextlib.suppress(errors.NotFoundError):
                found |= {proto.external_id: proto for proto in getattr(self.mlmd, f"get_{of}s_by_external_ids")(batch)}
        return list(map(found.get, wanted))

    def _artifacts(self, protos: Iterable[mlmd.Artifact]) -> list[StoredArtifact]:
        """Older servers leave the name of an artifact's type out."""
        found = list(map(artifact_from, _oldest_first(protos)))
        types = self.types_of(artifact for artifact in found if not artifact.type)
        for artifact in found:
            artifact.type = artifact.type or types[artifact.type_id].name
        return found


def _oldest_first(protos: Iterable[Any]) -> list[Any]:
    return sorted(protos, key=lambda proto: proto.id)


def _contexts(kind: type[Group], protos: Iterable[mlmd.Context]) -> list[Group]:
    return [record_from(kind, proto) for proto in _oldest_first(protos)]


def _event(event: mlmd.Event) -> StoredEvent:
    keys = [step.key for step in event.path.steps if step.HasField("key")] or [""]
    indexes = [step.index for step in event.path.steps if step.HasField("index")]
    places = list(zip(keys, indexes + [0] * len(keys), strict=False))
    return StoredEvent(event.execution_id, event.artifact_id, _SIDES.get(event.type, ""), places)


def _events_for(artifacts: Artifacts, event_type: int) -> list[tuple[StoredArtifact | None, mlmd.Event]]:
    """Pairs for `put_execution`, in TFX's form. An artifact that is stored already is named by its event."""
    pairs: dict[object, tuple[StoredArtifact | None, mlmd.Event]] = {}
    for key, members in artifacts.items():
        for index, artifact in enumerate(members):
            if artifact.id:
                _, event = pairs.setdefault(artifact.id, (None, mlmd.Event(type=event_type, artifact_id=artifact.id)))
            else:
                _, event = pairs[key, index] = artifact, mlmd.Event(type=event_type)
            event.path.steps.add(key=key)
            event.path.steps.add(index=index)
    return list(pairs.values())
