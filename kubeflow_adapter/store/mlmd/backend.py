"""A store that is reached through ML Metadata's own client."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, get_args

import ml_metadata
from ml_metadata import errors
from ml_metadata.proto import metadata_store_pb2 as mlmd

from kubeflow_adapter.store import Context, Execution, Family, Record, RecordType, StoredArtifact, StoredEvent
from kubeflow_adapter.store.backend import Backend, Conflict, Group, Part, StepWrite, external_id_of_type
from kubeflow_adapter.store.fitting import ON_MYSQL, look_of
from kubeflow_adapter.store.location import Location
from kubeflow_adapter.store.mlmd.client import Client
from kubeflow_adapter.store.mlmd.connection import Connection, cause_of
from kubeflow_adapter.store.mlmd.protos import proto_of, proto_of_type, record_from, type_from
from kubeflow_adapter.store.records.base import Kind
from kubeflow_adapter.store.records.events import places_of


class MlmdBackend(Backend):
    """With `patient`, it waits for a server that is away at the start."""

    def __init__(self, location: Location, *, patient: bool = False) -> None:
        self.location, self.client = location, Client(Connection(location, patient=patient))
        self.client.check_answers(patient)

    def with_ids(self, kind: type[Kind], ids: Sequence[int]) -> list[Kind]:
        return self._get(kind, "by_id", ids)

    def with_external_ids(self, kind: type[Kind], external_ids: Sequence[str]) -> list[Kind]:
        return self._get(kind, "by_external_ids", external_ids)

    def of_type(self, kind: type[Kind], type_name: str) -> list[Kind]:
        return self._get(kind, "by_type", type_name)

    def members(self, kind: type[Kind], context_id: int) -> list[Kind]:
        if kind.family == "context":
            return self._records(kind, self.client.get_children_contexts_by_context(context_id))
        return self._get(kind, "by_context", context_id)

    def contexts_around(self, kind: type[Group], member: Execution | Context) -> list[Group]:
        if isinstance(member, Context):
            return self._records(kind, self.client.get_parent_contexts_by_context(member.id))
        return self._get(kind, "by_execution", member.id)

    def context_named(self, kind: type[Group], type_name: str, name: str) -> Group | None:
        found = self.client.get_context_by_type_and_name(type_name, name)
        return None if found is None else record_from(kind, found)

    def artifacts_at(self, uri: str) -> list[StoredArtifact]:
        return self._get(StoredArtifact, "by_uri", uri)

    def last_execution_id(self) -> int:
        newest = ml_metadata.ListOptions(limit=1, order_by=ml_metadata.OrderByField.ID, is_asc=False)
        return max((execution.id for execution in self.client.get_executions(newest)), default=0)

    def events(self, of: Literal["artifact", "execution"], ids: Sequence[int]) -> list[StoredEvent]:
        return list(map(_event_from, getattr(self.client, f"get_events_by_{of}_ids")(ids)))

    def types(self) -> dict[Family, list[RecordType]]:
        return {family: [*map(type_from, getattr(self.client, f"get_{family}_types")())] for family in get_args(Family)}

    def type_named(self, family: Family, name: str, version: str = "") -> RecordType | None:
        with contextlib.suppress(errors.NotFoundError):
            return type_from(getattr(self.client, f"get_{family}_type")(name, version or None))
        return None

    def put_type(self, family: Family, kind: RecordType) -> None:
        if kind.id:
            (proto,) = getattr(self.client, f"get_{family}_types_by_id")([kind.id])
            proto.properties.update(kind.properties)
        else:
            proto = proto_of_type(kind, getattr(mlmd, f"{family.title()}Type"))
            proto.external_id = external_id_of_type(family, kind)
        with _conflicts():
            getattr(self.client, f"put_{family}_type")(proto, can_add_fields=True, can_omit_fields=True)

    def insert(self, contexts: Sequence[Context]) -> list[int]:
        with _conflicts():
            return list(self.client.put_contexts([*map(proto_of, contexts)]))

    def update(self, records: Sequence[Record]) -> None:
        if self.location.kind in ON_MYSQL:
            stored = {found.id: found for found in self.with_ids(type(records[0]), [record.id for record in records])}
            for record in records:
                self._make_room(record, stored.get(record.id, record))
        self._put(records)

    def revise(self, notes: Sequence[Context]) -> None:
        for note in notes:
            while not (stored := self.with_external_ids(Context, [note.external_id])):
                with contextlib.suppress(Conflict):
                    self.insert([note])
                    break
            else:  # A note's property never changes its name, so it needs no room.
                self._put([dataclasses.replace(note, id=stored[0].id)])

    def add_child(self, parent_id: int, child_id: int) -> None:
        with contextlib.suppress(errors.AlreadyExistsError):
            self.client.put_parent_contexts([mlmd.ParentContext(child_id=child_id, parent_id=parent_id)])

    def link(self, context_ids: Sequence[int], execution_id: int, artifact_ids: Sequence[int]) -> None:
        self.client.put_attributions_and_associations(
            [mlmd.Attribution(context_id=group, artifact_id=i) for group in context_ids for i in artifact_ids],
            [mlmd.Association(context_id=group, execution_id=execution_id) for group in context_ids],
        )

    def put_step(self, step: StepWrite) -> tuple[int, list[int]]:
        contexts, later, options = [*step.groups, *step.entries], [], {"force_reuse_context": True}
        # The server that KFP ships, 1.14, ignores that option. It would write our copy of a trial over whatever has
        # been stored there since. It does leave alone a context that is given only by name.
        if self.location.kind == "grpc" and not step.entries:
            contexts = [Context(type_id=group.type_id, name=group.name) for group in step.groups]
            options = {"reuse_context_if_already_exist": True}
        elif self.location.kind == "grpc":  # That would hide an entry's conflict.
            later = [group for group in step.groups if group.custom_properties]
            contexts = [context for context in contexts if context not in later]
        with _conflicts():
            execution_id, artifact_ids, _ = self.client.put_execution(
                proto_of(step.execution), [*map(_pair_of, step.parts)], [*map(proto_of, contexts)], **options
            )
        if later:
            self.link([group.id for group in later], execution_id, artifact_ids)
        self.revise(step.notes(execution_id, artifact_ids))
        return execution_id, list(artifact_ids)

    def _put(self, records: Sequence[Record]) -> None:
        getattr(self.client, f"put_{records[0].family}s")([*map(proto_of, records)])

    def _make_room(self, record: Record, stored: Record) -> None:
        """ML Metadata adds new properties before it deletes old ones, and MySQL takes no `c` while `C` is there."""
        now, before = record.custom_properties, stored.custom_properties
        lost = set(map(look_of, before.keys() - now.keys()))
        kept = {name: value for name, value in now.items() if name in before or look_of(name) not in lost}
        if len(kept) < len(now):
            self._put([dataclasses.replace(record, custom_properties=kept)])

    def _get(self, kind: type[Kind], by: str, wanted: object) -> list[Kind]:
        with contextlib.suppress(errors.NotFoundError):
            return self._records(kind, getattr(self.client, f"get_{kind.family}s_{by}")(wanted))
        return []

    def _records(self, kind: type[Kind], protos: Iterable[Any]) -> list[Kind]:
        """Older servers leave the name of an artifact's type out."""
        found = [record_from(kind, proto) for proto in protos]
        if nameless := [record for record in found if isinstance(record, StoredArtifact) and not record.type]:
            types = self.client.get_artifact_types_by_id({artifact.type_id for artifact in nameless})
            names = {found.id: found.name for found in types}
            for artifact in nameless:
                artifact.type = names[artifact.type_id]
        return found


@contextlib.contextmanager
def _conflicts() -> Iterator[None]:
    try:
        yield
    except errors.AlreadyExistsError as error:
        raise Conflict(cause_of(error)[:100]) from None


def _event_from(event: mlmd.Event) -> StoredEvent:
    places = places_of([step.key if step.HasField("key") else step.index for step in event.path.steps])
    return StoredEvent(event.execution_id, event.artifact_id, event.type, places, event.milliseconds_since_epoch)


def _pair_of(part: Part) -> tuple[mlmd.Artifact | None, mlmd.Event]:
    """An artifact that is stored already is only named by its event, so that it is not rewritten."""
    event = mlmd.Event(type=int(part.type), artifact_id=part.artifact.id or None)
    for name, index in part.places:
        event.path.steps.add(key=name)
        event.path.steps.add(index=index)
    return None if part.artifact.id else proto_of(part.artifact), event
