"""`Store`: ML Metadata's client, with the few writes that are safe when several processes race.

The only write that has exactly one winner on every database is an insert with an external id. So each
operation here is such an insert. Whoever loses the race then reads what the winner wrote, and may have to
look more than once: MariaDB reports a conflict with a row a moment before it lets anyone read that row.
"""

import contextlib
import copy
import itertools
import json
import os
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from google.protobuf.message import Message
from ml_metadata import errors
from ml_metadata.proto import metadata_store_pb2 as mlmd
from ml_metadata.proto import metadata_store_service_pb2 as service

from kubeflow_adapter import redaction
from kubeflow_adapter.errors import BadInput, StoreUnavailable
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.store import names, notes
from kubeflow_adapter.store.connection import Connection
from kubeflow_adapter.store.homes import Homes
from kubeflow_adapter.store.location import Location
from kubeflow_adapter.store.notes import Subject
from kubeflow_adapter.store.queries import Context, Execution, Queries, Record, StoredArtifact, batches
from kubeflow_adapter.store.texts import replace_text
from kubeflow_adapter.values import digest, to_json

_MAY_HAVE_PASSWORD = re.compile(rb"://[^\s\"]*(@|(?i:password|pwd)=)")
_MAX_NAME = 200  # MySQL and PostgreSQL stop at 255.


def external_id(subject: Subject) -> str:
    return f"kubeflow-adapter/{digest(*subject)}"


def scalar_of(record: Record, name: str) -> int | float | str | None:
    """A custom property, such as a step's parameter, in the type that it was stored with."""
    kind = record.custom_properties[name].WhichOneof("value") if name in record.custom_properties else None
    return getattr(record.custom_properties[name], kind) if kind and kind != "struct_value" else None


def text_of(record: Record, name: str) -> str:
    """A text property of an execution, artifact or context. Empty if it has none."""
    for properties in (record.custom_properties, record.properties):
        if name in properties:
            return properties[name].string_value
    return ""


def json_of(record: Record, name: str, default: Any = None) -> Any:
    text = text_of(record, name)
    return json.loads(text) if text else default


def set_texts(record: Record, texts: Mapping[str, str]) -> None:
    for name, text in texts.items():
        record.custom_properties[name].string_value = text.encode(errors="replace").decode()


class Store(Queries):
    _hides_passwords = True

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._config = connection.location.config
        self._using_db_connection = connection.location.kind != "grpc"
        self.homes = Homes()
        self._type_ids: dict[bytes, int] = {}

    @classmethod
    def open(cls, where: Any = None, *, create: bool = True) -> "Store":
        """Open a URL, path, MLMD configuration or adapter. Without `create`, a missing file is refused."""
        if isinstance(where, Store):
            return where
        if hasattr(where, "open_store"):
            return where.open_store()
        location = Location.of(where)
        if location.kind == "sqlite" and not location.path.exists():
            if not create:
                raise StoreUnavailable(f"There is no store at {location}", fix="Name yours with --store.")
            try:
                location.path.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise StoreUnavailable(
                    f"Cannot create the store {location}: {error.strerror}", fix="Choose another --store."
                ) from None
        # A person should hear of a wrong address at once. A pod or a trial should outlast a restart of the store.
        identity = Identity.from_environment()
        patient = bool(identity.pod_name or identity.trial_name)
        store = cls(Connection(location, patient=patient))
        probe = service.GetContextTypeRequest(type_name=names.NOTE)
        with contextlib.suppress(errors.NotFoundError):
            store.connection.call("GetContextType", probe, service.GetContextTypeResponse(), patient=patient)
        stored, home = store.notes([notes.format_version(), notes.homes()])
        if stored is None and create:
            stored = store.write_note(notes.format_version(), names.FORMAT_VERSION)
        if stored and stored > names.FORMAT_VERSION:
            raise BadInput(
                f"The store {location} has format {stored}, and this release reads up to {names.FORMAT_VERSION}",
                fix="Upgrade kubeflow-adapter.",
            )
        if location.kind == "sqlite":
            store._find_home(home or store._first_home(), may_write=create)
        return store

    def note_home(self, root: str) -> None:
        """If the working folder has both the store and this root, they can be moved with it."""
        here = os.getcwd().rstrip("/") + "/"
        path = str(self.location.path) if self.location.kind == "sqlite" else ""
        if not self.homes.folders and here != "/" and path.startswith(here) and root.startswith(here):
            home = {"store": path.removeprefix(here), "root": root.removeprefix(here), "folders": [here[:-1]]}
            self._find_home(self.write_note(notes.homes(), home), may_write=True)

    def _find_home(self, home: Mapping[str, Any] | None, may_write: bool) -> None:
        homes = Homes.of(str(self.location.path), home)
        if home and homes.folders and homes.folders != home["folders"]:
            # Unless it is noted, what is written here would not be found after another move.
            with contextlib.suppress(*(() if may_write else (StoreUnavailable,))):
                self.revise_note(notes.homes(), {**home, "folders": homes.folders})
        self.homes = homes

    def _first_home(self) -> dict[str, Any] | None:
        """An earlier release noted none. Its first step tells where the default root was."""
        state, path = names.STATE_FOLDER_NAME, self.location.path
        for first in self.get_executions_by_id([1]) if path.parent.name == state else ():
            root = json_of(first, names.KEY_PARTS, {}).get("pipeline", {}).get("root", "")
            if (folder := root.removesuffix(f"/{state}/root")) not in (root, str(path.parents[1])):
                return {"store": f"{state}/{path.name}", "root": f"{state}/root", "folders": [folder]}
        return None

    def artifacts_at(self, uri: str) -> list[StoredArtifact]:
        return [artifact for form in self.homes.forms_of(uri) for artifact in Queries.artifacts_at(self, form)]

    @property
    def location(self) -> Location:
        return self.connection.location

    def _call(self, method_name: str, request: Message, response: Message, extra_options: Any = None) -> None:
        if (
            method_name.startswith("Put")
            and self._hides_passwords
            and _MAY_HAVE_PASSWORD.search(request.SerializeToString())
        ):
            replace_text(request := copy.deepcopy(request), redaction.without_passwords)
        self.connection.call(method_name, request, response)
        if self.homes.has_moved:
            replace_text(response, self.homes.here)

    def _call_method_with_list_options(
        self, method_name: str, entity_field_name: str, request: Message, list_options: Any = None, **rest: Any
    ) -> list[Any]:
        if list_options is not None:
            return super()._call_method_with_list_options(method_name, entity_field_name, request, list_options, **rest)
        # MLMD's pages of 100 make a long list quadratic, and our replies have no size limit.
        response = getattr(service, f"{method_name}Response")()
        self._call(method_name, request, response)
        return sorted(getattr(response, entity_field_name), key=lambda record: -record.id)

    def type_id(self, wanted: Any) -> int:
        """The id of an artifact, execution or context type, which is created or widened as needed."""
        kind = type(wanted).__name__.removesuffix("Type").lower()
        known_as = kind.encode() + wanted.SerializeToString(deterministic=True)
        while known_as not in self._type_ids:
            try:
                stored = getattr(self, f"get_{kind}_type")(wanted.name)
            except errors.NotFoundError:
                stored = type(wanted)()
                stored.CopyFrom(wanted)
                stored.ClearField("id")
                # Without an external id, racers on PostgreSQL each create the type.
                stored.external_id = external_id(["type", kind, wanted.name])
            if stored.id and set(wanted.properties) <= set(stored.properties):
                self._type_ids[known_as] = stored.id
                break
            stored.properties.update({k: v for k, v in wanted.properties.items() if k not in stored.properties})
            with contextlib.suppress(errors.AlreadyExistsError):
                getattr(self, f"put_{kind}_type")(stored, can_add_fields=True, can_omit_fields=True)
        return self._type_ids[known_as]

    def put_step(
        self, execution: Execution, events: Sequence[Any], groups: Sequence[Context], entries: Sequence[Context] = ()
    ) -> tuple[int, list[int]]:
        """Store an execution with its events, link it to its `groups`, and insert the new contexts in `entries`.

        No group is ever rewritten. Returns the id of the execution, and of each event's artifact.

        Raises:
            AlreadyExistsError: The execution or an entry exists, and nothing was stored.
        """
        if self.location.kind != "grpc":
            return self.put_execution(execution, events, [*groups, *entries], force_reuse_context=True)[:2]
        # The server that KFP ships, 1.14, ignores `force_reuse_context`. It would write our copy of a trial
        # over whatever has been stored there since. It does leave alone a context that is given only by name.
        if not entries:
            named = [mlmd.Context(type_id=group.type_id, name=group.name) for group in groups]
            return self.put_execution(execution, events, named, reuse_context_if_already_exist=True)[:2]
        # That option would hide an entry's conflict. So groups that have properties to lose are linked afterwards.
        bare = [group for group in groups if not group.custom_properties]
        execution_id, artifact_ids, _ = self.put_execution(
            execution, events, [*bare, *entries], force_reuse_context=True
        )
        self.link([group for group in groups if group.custom_properties], execution_id, artifact_ids)
        return execution_id, artifact_ids

    def link(self, groups: Sequence[Context], execution_id: int, artifact_ids: Sequence[int] = ()) -> None:
        """Make an execution and its artifacts members of groups. Linking twice does no harm."""
        if groups:
            self.put_attributions_and_associations(
                [mlmd.Attribution(context_id=group.id, artifact_id=i) for group in groups for i in artifact_ids],
                [mlmd.Association(context_id=group.id, execution_id=execution_id) for group in groups],
            )

    def find(self, kind: Literal["context", "execution"], subjects: Iterable[Subject]) -> list[Any]:
        """The context or execution of each subject, with None for a subject that has none."""
        wanted = [external_id(self.homes.as_first(subject)) for subject in subjects]
        found: dict[str, Any] = {}
        for batch in batches(wanted):
            with contextlib.suppress(errors.NotFoundError):
                found |= {n.external_id: n for n in getattr(self, f"get_{kind}s_by_external_ids")(batch)}
        return [found.get(name) for name in wanted]

    def last_of(self, kind: Literal["context", "execution"], series: Subject, known: int = 0) -> tuple[int, Any]:
        """The last number and member of a gapless series `(*series, 1)`, `(*series, 2)`...

        A short series takes one call, and a long one a few. An empty one gives `(0, None)`.
        """
        floor, last = max(known - 1, 0), None
        while True:
            steps = (1, 2, 3, 4, 8, 16, 64, 256) if last is not None else (1, 2, 3, 4)
            members = self.find(kind, ([*series, floor + step] for step in steps))
            found = [(floor + step, m) for step, m in zip(steps, members, strict=True) if m is not None]
            if not found:
                return floor, last
            start, (floor, last) = floor, found[-1]
            if floor - start < 4:
                return floor, last

    def new_record(self, type_name: str, subject: Subject, value: object) -> Context:
        """A context that holds a JSON value. It is not stored yet."""
        name = external_id(self.homes.as_first(subject))
        context = mlmd.Context(type_id=self.type_id(mlmd.ContextType(name=type_name)), name=name, external_id=name)
        set_texts(context, {names.VALUE: to_json(value)})
        return context

    def insert(self, *contexts: Context) -> bool:
        """Store new contexts, all or none. False if one of them exists."""
        try:
            for context, stored_id in zip(contexts, self.put_contexts(contexts), strict=True):
                context.id = stored_id
        except errors.AlreadyExistsError:
            return False
        return True

    def rewrite(self, subject: Subject, value: object) -> None:
        """Replace the JSON value of a context that exists."""
        (context,) = self.find("context", [subject])
        set_texts(context, {names.VALUE: to_json(value)})
        self.put_contexts([context])

    def note(self, subject: Subject) -> Any:
        """The value of a note, or None if there is none. `notes.py` lists the subjects."""
        return self.notes([subject])[0]

    def notes(self, subjects: Iterable[Subject]) -> list[Any]:
        found = self.find("context", subjects)
        return [None if context is None else json_of(context, names.VALUE) for context in found]

    def write_note(self, subject: Subject, value: object) -> Any:
        """Write a note unless there is one, and return the value that stands."""
        record = self.new_record(names.NOTE, subject, value)
        while not self.insert(record):
            if (stored := self.find("context", [subject])[0]) is not None:
                return json_of(stored, names.VALUE)
        return value

    def revise_note(self, subject: Subject, value: object) -> None:
        """Write a note over any earlier one. If several processes do so at once, any of them may win."""
        record = self.new_record(names.NOTE, subject, value)
        while (stored := self.find("context", [subject])[0]) is None:
            if self.insert(record):
                return
        record.id = stored.id
        self.put_contexts([record])

    def append_note(self, series: Subject, value: object) -> None:
        """Add a note to the end of a series. Racers each get a place of their own, and none is lost."""
        # The token tells our own note from a rival's, if a lost reply makes the insert conflict with itself.
        ours, last = {"token": secrets.token_hex(8), "value": value}, 0
        while True:
            last, _ = self.last_of("context", series, last)
            if self.write_note([*series, last + 1], ours)["token"] == ours["token"]:
                return

    def appended_notes(self, series: Subject) -> list[Any]:
        """All that `append_note` added to a series, oldest first."""
        last, _ = self.last_of("context", series)
        return [note["value"] for note in self.notes([*series, number] for number in range(1, last + 1))]

    def namesakes(self, type_name: str, name: str) -> Iterator[tuple[str, Context | None]]:
        """Each context that asked for this name, with the name that it got. Last comes the next free name, with None.

        Names recur across namespaces and restarts, and MySQL ignores their case.
        The first context gets the plain name, and later ones `name~2`, `name~3`...
        """
        stem = name if len(name) <= _MAX_NAME else f"{name[: _MAX_NAME - 33]}~{digest(name)}"
        for count in itertools.count(1):
            stored_name = stem if count == 1 else f"{stem}~{count}"
            context = self.get_context_by_type_and_name(type_name, stored_name)
            yield stored_name, context
            if context is None:
                return

    def find_group(self, type_name: str, name: str) -> Context | None:
        """The pipeline, run or node context of exactly this name, whether we or stock TFX made it."""
        context = self.get_context_by_type_and_name(type_name, name[:255])
        if context is not None and context.name == name:
            return context
        return self.find("context", [[type_name, name]])[0]

    def group(self, type_name: str, name: str) -> Context:
        """The same, but it is created if there is none."""
        return self.find_group(type_name, name) or self.ensure_context(type_name, name, [type_name, name], {})

    def ensure_context(self, type_name: str, name: str, subject: Subject, texts: Mapping[str, str]) -> Context:
        """The one context of a subject. If we create it, it has these properties."""
        while True:
            *_, (free_name, _) = self.namesakes(type_name, name)
            if (stored := self.find("context", [subject])[0]) is not None:
                return stored
            type_id = self.type_id(mlmd.ContextType(name=type_name))
            context = mlmd.Context(type_id=type_id, name=free_name, external_id=external_id(subject))
            set_texts(context, texts)
            if self.insert(context):
                return context
