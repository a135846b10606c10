"""`Store`: the one way to a store, with the few writes that are safe when several processes race.

The only write that has exactly one winner on every database is an insert with an external id. So each
operation here is such an insert. Whoever loses the race then reads what the winner wrote, and may have to
look more than once: MariaDB reports a conflict with a row a moment before it lets anyone read that row.
"""

import contextlib
import functools
import importlib.util
import itertools
import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from kubeflow_adapter.errors import BadInput, StoreUnavailable, needing
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.store import (
    Context,
    Execution,
    RecordType,
    StepRecord,
    StoredExperiment,
    StoredTrial,
    names,
    notes,
)
from kubeflow_adapter.store.backend import Backend, Conflict, Group, external_id
from kubeflow_adapter.store.homes import Homes
from kubeflow_adapter.store.location import Location
from kubeflow_adapter.store.notes import Subject
from kubeflow_adapter.store.tables import Tables
from kubeflow_adapter.values import digest

Member = TypeVar("Member")

_MAX_NAME = 200  # In bytes. MySQL and PostgreSQL stop at 255.


class Store(Tables):
    """An open store. It gives and takes the types in `records/`."""

    @classmethod
    def open(cls, where: Any = None, *, create: bool = True) -> "Store":
        """Open a URL, path, MLMD configuration or adapter. Without `create`, a missing store is refused."""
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
        store = cls(_backend_for(location, create=create, patient=bool(identity.pod_name or identity.trial_name)))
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

    @functools.cached_property
    def mlmd(self) -> Any:
        """ML Metadata's own client on the same store, for TFX."""
        from kubeflow_adapter.store.mlmd.backend import Client, Connection, MlmdBackend

        if isinstance(self.backend, MlmdBackend):
            return self.backend.client
        return Client(Connection(self.location, exists=True))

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
        for first in self.executions([1]).values() if path.parent.name == state else ():
            if (folder := first.root.removesuffix(f"/{state}/root")) not in (first.root, str(path.parents[1])):
                return {"store": f"{state}/{path.name}", "root": f"{state}/root", "folders": [folder]}
        return None

    def reconnected(self) -> "Store":
        """The same store on a connection of its own, as for another thread."""
        return Store(_backend_for(self.location, create=False))

    def trial(self, trial_id: int) -> StoredTrial:
        return self.contexts(StoredTrial, [trial_id])[0]

    def experiment(self, experiment_id: int) -> StoredExperiment:
        return self.contexts(StoredExperiment, [experiment_id])[0]

    def experiments(self) -> list[StoredExperiment]:
        return self.contexts_of_type(StoredExperiment, names.EXPERIMENT)

    @contextlib.contextmanager
    def editing(self, context: Group) -> Iterator[Group]:
        """Gives a trial or an experiment as it is stored now, and stores what the block has made of it."""
        (fresh,) = self.contexts(type(context), [context.id])
        yield fresh
        self.update([fresh])

    def record_of(self, execution: Execution) -> StepRecord:
        """Our record of an execution. For one that another launcher wrote, as much as its contexts can give."""
        if execution.is_ours:
            return execution.record
        groups = self.contexts_of(execution)
        pipeline, run, node = (groups[k].name if k in groups else "" for k in (names.PIPELINE, names.RUN, names.NODE))
        node = node.removeprefix(pipeline + ".") or execution.text("component_id") or execution.kfp_task
        return StepRecord(
            pipeline=pipeline,
            run_id=run or execution.text("run_id"),
            node=node or self.type_name_of(execution),
            trial_id=groups[names.TRIAL].id if names.TRIAL in groups else None,
            sources=execution.sources,
            started=execution.created,
            ended=execution.updated,
        )

    def last_execution(self, series: Subject) -> tuple[int, Execution | None]:
        """The last number and member of a gapless series `(*series, 1)`, `(*series, 2)`... or else `(0, None)`."""
        return _last_of(self.executions_for, series, 0)

    def last_note(self, series: Subject, known: int = 0) -> tuple[int, Any]:
        """The same for a series of notes or of index entries, and its value. `known` is a number that it has."""
        number, last = _last_of(lambda subjects: self.contexts_for(Context, subjects), series, known)
        return number, last and last.value

    def new_note(self, subject: Subject, value: object, type_name: str = names.NOTE) -> Context:
        """A context that holds a JSON value. It is not stored yet."""
        name = external_id(self.homes.as_first(subject))
        context = Context(type_id=self.type_id("context", RecordType(type_name)), name=name, external_id=name)
        context.value = value
        return context

    def note(self, subject: Subject) -> Any:
        """The value of a note, or None if there is none. `notes.py` lists the subjects."""
        return self.notes([subject])[0]

    def notes(self, subjects: Iterable[Subject]) -> list[Any]:
        return [context and context.value for context in self.contexts_for(Context, subjects)]

    def write_note(self, subject: Subject, value: object) -> Any:
        """Write a note unless there is one, and return the value that stands."""
        note = self.new_note(subject, value)
        return value if self.insert(note) else self.value_in_place_of(note)

    def value_in_place_of(self, note: Context) -> Any:
        """For a note that could not be inserted, the value of the one that is there."""

        def read() -> Any:
            if stored := self.contexts_like([note]):
                return stored[0].value
            raise Conflict(note.name)

        return self.settled(read, "a note")

    def revise_note(self, subject: Subject, value: object, type_name: str = names.NOTE) -> None:
        """Write a note over any earlier one. If several processes do so at once, any of them may win."""
        self.revise([self.new_note(subject, value, type_name)])

    def append_note(self, series: Subject, value: object) -> None:
        """Add a note to the end of a series. Racers each get a place of their own, and none is lost."""
        # The token tells our own note from a rival's, if a lost reply makes the insert conflict with itself.
        ours, last = {"token": secrets.token_hex(8), "value": value}, 0
        while True:
            last, _ = self.last_note(series, last)
            if self.write_note([*series, last + 1], ours)["token"] == ours["token"]:
                return

    def appended_notes(self, series: Subject) -> list[Any]:
        """All that `append_note` added to a series, oldest first."""
        last, _ = self.last_note(series)
        return [note["value"] for note in self.notes([*series, number] for number in range(1, last + 1))]

    def namesakes(self, kind: type[Group], type_name: str, name: str) -> Iterator[tuple[str, Group | None]]:
        """Each context that asked for this name, with the name that it got. Last comes the next free name, with None.

        Names recur across namespaces and restarts, and MySQL ignores their case.
        The first context gets the plain name, and later ones `name~2`, `name~3`...
        """
        written = name.encode()
        start = written[: _MAX_NAME - 33].decode(errors="ignore")
        stem = name if len(written) <= _MAX_NAME else f"{start}~{digest(name)}"
        for count in itertools.count(1):
            stored_name = stem if count == 1 else f"{stem}~{count}"
            context = self.context_named(kind, type_name, stored_name)
            yield stored_name, context
            if context is None:
                return

    def find_group(self, type_name: str, name: str) -> Context | None:
        """The pipeline, run or node context of exactly this name, whether we or stock TFX made it."""
        context = self.context_named(Context, type_name, name[:255])
        return context if context and context.name == name else self.contexts_for(Context, [[type_name, name]])[0]

    def group(self, type_name: str, name: str) -> Context:
        """The same, but it is created if there is none."""
        return self.find_group(type_name, name) or self.ensure_context(type_name, name, [type_name, name], Context())

    def ensure_context(self, type_name: str, name: str, subject: Subject, new: Group) -> Group:
        """The one context of a subject. If there is none, `new` becomes it."""
        while True:
            *_, (new.name, _) = self.namesakes(Context, type_name, name)
            if stored := self.contexts_for(type(new), [subject])[0]:
                return stored
            new.type_id, new.external_id = self.type_id("context", RecordType(type_name)), external_id(subject)
            if self.insert(new):
                return new


def _backend_for(location: Location, *, create: bool = True, patient: bool = False) -> Backend:
    """A store in memory is ML Metadata's if that is installed, since TFX could reach no other."""
    if location.kind == "grpc" or (location.kind == "memory" and importlib.util.find_spec("ml_metadata")):
        with needing("mlmd", f"The store {location}"):
            from kubeflow_adapter.store.mlmd.backend import MlmdBackend
        return MlmdBackend(location, patient=patient)
    from kubeflow_adapter.store.sql.backend import SqlBackend

    return SqlBackend(location, create=create, patient=patient)


def _last_of(
    find: Callable[[list[Subject]], list[Member | None]], series: Subject, known: int
) -> tuple[int, Member | None]:
    """A short series takes one call, and a long one a few."""
    floor, last = max(known - 1, 0), None
    while True:
        steps = (1, 2, 3, 4, 8, 16, 64, 256) if last is not None else (1, 2, 3, 4)
        members = find([[*series, floor + step] for step in steps])
        found = [(floor + step, m) for step, m in zip(steps, members, strict=True) if m is not None]
        if not found:
            return floor, last
        start, (floor, last) = floor, found[-1]
        if floor - start < 4:
            return floor, last
