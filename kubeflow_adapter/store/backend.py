"""What a way to reach a store must do. `sql/` speaks to a database, and `mlmd/` goes through ML Metadata's client."""

import abc
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from kubeflow_adapter.store import (
    Context,
    EventType,
    Execution,
    Family,
    Record,
    RecordType,
    State,
    StoredArtifact,
    StoredEvent,
)
from kubeflow_adapter.store.location import Location
from kubeflow_adapter.store.notes import Subject
from kubeflow_adapter.store.records.base import Kind
from kubeflow_adapter.store.records.events import Place
from kubeflow_adapter.values import digest

Item = TypeVar("Item")
Group = TypeVar("Group", bound=Context)

HIGHEST_ID = 2**31 - 1  # In MySQL and PostgreSQL.

_BATCH = 500


class Conflict(Exception):
    """A record with the same name or external id is there already, and nothing was stored."""


@dataclass(frozen=True)
class Part:
    """An event that is to be stored. If its artifact has no id yet, that is stored too."""

    artifact: StoredArtifact
    type: EventType
    places: Sequence[Place]


@dataclass(frozen=True)
class StepWrite:
    """All that is stored when an execution begins or ends."""

    execution: Execution
    parts: Sequence[Part]
    groups: Sequence[Context]  # The execution and its artifacts become their members. None of them is rewritten.
    entries: Sequence[Context]  # New contexts. The execution becomes their member too.
    notes: Callable[[int, Sequence[int]], Sequence[Context]]  # Given the ids of the execution and of the artifacts.


@dataclass(frozen=True)
class History:
    """The artifacts of one type in a pipeline's or a node's context, as a Resolver searches them."""

    context_id: int
    type_name: str
    output: str | None = None  # Only the outputs of this name of the context's successful executions. "" is any name.
    up_to: int = HIGHEST_ID


def external_id(subject: Subject) -> str:
    return f"kubeflow-adapter/{digest(*subject)}"


def external_id_of_type(family: Family, kind: RecordType) -> str:
    """Without one, racers on PostgreSQL would each create the type."""
    return external_id(["type", family, kind.name, *filter(None, [kind.version])])


def batches(items: Iterable[Item], size: int = _BATCH) -> Iterator[list[Item]]:
    iterator = iter(items)
    while batch := list(itertools.islice(iterator, size)):
        yield batch


class Backend(abc.ABC):
    """It is given no more than a batch at a time, answers in any order, and changes none of its arguments.

    Each write lands whole or not at all. One whose reply is lost is sent again, and may then conflict with itself.
    """

    location: Location

    @abc.abstractmethod
    def with_ids(self, kind: type[Kind], ids: Sequence[int]) -> list[Kind]: ...

    @abc.abstractmethod
    def with_external_ids(self, kind: type[Kind], external_ids: Sequence[str]) -> list[Kind]: ...

    @abc.abstractmethod
    def of_type(self, kind: type[Kind], type_name: str) -> list[Kind]: ...

    @abc.abstractmethod
    def members(self, kind: type[Kind], context_id: int) -> list[Kind]:
        """A context's executions, its artifacts, or its children."""

    @abc.abstractmethod
    def contexts_around(self, kind: type[Group], member: Execution | Context) -> list[Group]:
        """The contexts of an execution, or the parents of a context."""

    @abc.abstractmethod
    def context_named(self, kind: type[Group], type_name: str, name: str) -> Group | None:
        """MySQL may give one whose name differs in case."""

    @abc.abstractmethod
    def artifacts_at(self, uri: str) -> list[StoredArtifact]: ...

    @abc.abstractmethod
    def last_execution_id(self) -> int: ...

    @abc.abstractmethod
    def events(self, of: Literal["artifact", "execution"], ids: Sequence[int]) -> list[StoredEvent]: ...

    @abc.abstractmethod
    def types(self) -> dict[Family, list[RecordType]]:
        """All of them. A store has a few dozen."""

    @abc.abstractmethod
    def type_named(self, family: Family, name: str, version: str = "") -> RecordType | None: ...

    @abc.abstractmethod
    def put_type(self, family: Family, kind: RecordType) -> None:
        """Create a type or, if it has an id, give it the properties that it lacks. Raises `Conflict`."""

    @abc.abstractmethod
    def insert(self, contexts: Sequence[Context]) -> list[int]:
        """Raises `Conflict`."""

    @abc.abstractmethod
    def update(self, records: Sequence[Record]) -> None:
        """Write records of one family over those with their ids. Their names and external ids must be the same."""

    @abc.abstractmethod
    def revise(self, notes: Sequence[Context]) -> None:
        """Write each context over the one that has its external id, if there is one."""

    @abc.abstractmethod
    def add_child(self, parent_id: int, child_id: int) -> None:
        """Doing so twice does no harm, and the same goes for `link`."""

    @abc.abstractmethod
    def link(self, context_ids: Sequence[int], execution_id: int, artifact_ids: Sequence[int]) -> None: ...

    @abc.abstractmethod
    def put_step(self, step: StepWrite) -> tuple[int, list[int]]:
        """Gives the id of the execution, and those of its parts' artifacts. Raises `Conflict`."""

    # The rest takes many calls here. A database does each in one query or one transaction.

    def every_execution(self) -> Iterator[Execution]:
        """Oldest first. ML Metadata's own paging is quadratic."""
        for batch in batches(range(1, self.last_execution_id() + 1)):
            yield from sorted(self.with_ids(Execution, batch), key=lambda execution: execution.id)

    def executions_with(self, name: str, text: str) -> list[Execution]:
        """Those whose property of this name is this text."""
        return [execution for execution in self.every_execution() if execution.text(name) == text]

    def history(self, search: History) -> Iterator[int]:
        """The ids that it finds, highest first."""
        return iter(sorted((artifact.id for artifact in self._found_by(search)), reverse=True))

    def blessings(self, search: History) -> Iterator[tuple[int, int]]:
        """For each verdict among them that blesses, the id of its model and its own, highest first."""
        return iter(sorted(((a.judged_id, a.id) for a in self._found_by(search) if a.verdict), reverse=True))

    def downstream(self, artifact_ids: Collection[int]) -> set[int]:
        """The executions that touch these artifacts, or anything that was computed from them, however indirectly."""
        touching: set[int] = set()
        reached, pending = set(artifact_ids), set(artifact_ids)
        while pending:
            events = list(self._events_of("artifact", pending))
            touching |= {event.execution_id for event in events}
            takers = batches({event.execution_id for event in events if event.side == "input"})
            computed = (e.id for batch in takers for e in self.with_ids(Execution, batch) if e.state is State.COMPLETE)
            pending = {e.artifact_id for e in self._events_of("execution", computed) if e.side == "output"} - reached
            reached |= pending
        return touching

    def _found_by(self, search: History) -> list[StoredArtifact]:
        if search.output is None:
            found = self.members(StoredArtifact, search.context_id)
        else:
            done = (execution.id for execution in self.members(Execution, search.context_id) if execution.has_succeeded)
            given = (event for event in self._events_of("execution", done) if event.side in ("output", "handed on"))
            ids = {event.artifact_id for event in given for name, _ in event.places if search.output in ("", name)}
            found = [artifact for batch in batches(ids) for artifact in self.with_ids(StoredArtifact, batch)]
        return [artifact for artifact in found if artifact.type == search.type_name and artifact.id <= search.up_to]

    def _events_of(self, of: Literal["artifact", "execution"], ids: Iterable[int]) -> Iterator[StoredEvent]:
        return (event for batch in batches(ids) for event in self.events(of, batch))
