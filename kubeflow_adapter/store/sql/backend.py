"""A store that is reached through its database. ML Metadata's own client can use the same one at the same time."""

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, Literal

from kubeflow_adapter.retrying import Done
from kubeflow_adapter.store import Context, Execution, Family, Record, RecordType, StoredArtifact, StoredEvent
from kubeflow_adapter.store.backend import HIGHEST_ID, Backend, Group, History, StepWrite
from kubeflow_adapter.store.location import Location
from kubeflow_adapter.store.records.base import Kind
from kubeflow_adapter.store.records.events import places_of
from kubeflow_adapter.store.sql import creation, queries
from kubeflow_adapter.store.sql.cursor import Cursor
from kubeflow_adapter.store.sql.database import Again, Database
from kubeflow_adapter.store.sql.drivers import Fault
from kubeflow_adapter.store.sql.rows import Rows
from kubeflow_adapter.store.sql.schema import BASE_TYPES
from kubeflow_adapter.store.sql.transaction import Transaction

_FIRST_PAGE = 4
_LIMITS_OF_RECURSION = ("cte_max_recursion_depth", "max_recursive_iterations")


class SqlBackend(Backend):
    """With `patient`, it waits for a server that is away at the start. With `create`, it makes what is missing."""

    def __init__(self, location: Location, *, create: bool = True, patient: bool = False) -> None:
        self.location, self._database = location, Database(location, patient=patient)
        self._rows = Rows(on_postgresql=location.kind == "postgresql")
        creation.prepare(self._database, may_create=create or location.kind == "memory")

    def with_ids(self, kind: type[Kind], ids: Sequence[int]) -> list[Kind]:
        possible = [found for found in ids if abs(found) <= HIGHEST_ID]  # A user may ask for any number.
        return self._records(kind, "ids", ids=possible) if possible else []

    def with_external_ids(self, kind: type[Kind], external_ids: Sequence[str]) -> list[Kind]:
        return self._records(kind, "external ids", ids=external_ids)

    def of_type(self, kind: type[Kind], type_name: str) -> list[Kind]:
        return self._records(kind, "type", type_name=type_name)

    def members(self, kind: type[Kind], context_id: int) -> list[Kind]:
        return self._records(kind, "context", id=context_id)

    def contexts_around(self, kind: type[Group], member: Execution | Context) -> list[Group]:
        return self._records(kind, "child" if isinstance(member, Context) else "execution", id=member.id)

    def context_named(self, kind: type[Group], type_name: str, name: str) -> Group | None:
        return next(iter(self._records(kind, "type and name", type_name=type_name, name=name)), None)

    def artifacts_at(self, uri: str) -> list[StoredArtifact]:
        return self._records(StoredArtifact, "uri", uri=uri)

    def executions_with(self, name: str, text: str) -> list[Execution]:
        return self._records(Execution, "text", name=name, text=text)

    def last_execution_id(self) -> int:
        return self._read(queries.LAST_EXECUTION_ID)[0][0] or 0

    def events(self, of: Literal["artifact", "execution"], ids: Sequence[int]) -> list[StoredEvent]:
        paths: dict[tuple[int, ...], list[str | int]] = {}
        for *event, key, index in self._read(queries.events(of, self.location.kind == "postgresql"), ids=ids):
            path = paths.setdefault(tuple(event), [])
            path += [step for step in (key and self._rows.text_from(key), index) if step is not None]
        return [
            StoredEvent(execution_id, artifact_id, kind, places_of(path), time or 0)
            for (_, execution_id, artifact_id, kind, time), path in paths.items()
        ]

    def history(self, search: History) -> Iterator[int]:
        return (row[0] for row in self._paged(queries.history, search))

    def blessings(self, search: History) -> Iterator[tuple[int, int]]:
        return map(tuple, self._paged(queries.blessings, search))

    def downstream(self, artifact_ids: Collection[int]) -> set[int]:
        def ask(cursor: Cursor) -> set[int] | None:
            if cursor.dialect == "mysql":
                # Past 1,000 levels MySQL would fail, and MariaDB would leave some out. MySQL 5.7 has no recursion.
                if not (limits := cursor.run(f"SHOW VARIABLES WHERE variable_name IN {_LIMITS_OF_RECURSION}")):
                    return None
                cursor.run(f"SET SESSION {limits[0][0]} = {HIGHEST_ID}")
            return {found for (found,) in cursor.run(queries.downstream(), ids=list(artifact_ids))}

        found = self._database.using(ask)
        return super().downstream(artifact_ids) if found is None else found

    def types(self) -> dict[Family, list[RecordType]]:
        return self._rows.types_from(self._read(queries.types(only_named=False)))

    def type_named(self, family: Family, name: str, version: str = "") -> RecordType | None:
        found = self._rows.types_from(self._read(queries.types(only_named=True), name=name, version=version))
        return next(iter(found[family]), None)

    def put_type(self, family: Family, kind: RecordType) -> None:
        known = next((found.properties for found in self.types()[family] if found.id == kind.id), {})
        bases = dict(enumerate(BASE_TYPES[family], 1))
        base = self.type_named(family, bases[kind.base_type]) if kind.base_type in bases and not kind.id else None

        def put(transaction: Transaction) -> None:
            type_id = kind.id or transaction.add_type(family, kind, base.id if base else None)
            transaction.add_type_properties(type_id, (pair for pair in kind.properties.items() if pair[0] not in known))

        self._write(put)

    def insert(self, contexts: Sequence[Context]) -> list[int]:
        return self._write(lambda transaction: list(map(transaction.insert, contexts)))

    def update(self, records: Sequence[Record]) -> None:
        self._write(lambda transaction: transaction.overwrite([(record.id, record) for record in records]))

    def revise(self, notes: Sequence[Context]) -> None:
        if notes:
            self._write(lambda transaction: transaction.revise(notes))

    def add_child(self, parent_id: int, child_id: int) -> None:
        self._write(lambda transaction: transaction.add_child(parent_id, child_id))

    def link(self, context_ids: Sequence[int], execution_id: int, artifact_ids: Sequence[int]) -> None:
        self._write(lambda transaction: transaction.link(context_ids, execution_id, artifact_ids))

    def put_step(self, step: StepWrite) -> tuple[int, list[int]]:
        return self._write(functools.partial(_put_step, step))

    def _records(self, kind: type[Kind], by: queries.By, **values: Any) -> list[Kind]:
        return self._rows.records_from(kind, self._read(queries.records(kind.family, by), **values))

    def _paged(self, build: Callable[[bool, bool], str], search: History) -> Iterator[Any]:
        """Each page is far longer than the last, and starts from the top again. Rows descend, so the rest are lower."""
        query = build(search.output is not None, self.location.kind == "mysql")
        wanted = {"id": search.context_id, "type_name": search.type_name, "output": search.output}
        last: tuple[int, ...] = ()
        most = _FIRST_PAGE
        while True:
            page = self._read(query, **wanted, up_to=search.up_to, most=most)
            yield from (row for row in page if not last or tuple(row) < last)
            if len(page) < most:
                return
            last, most = tuple(page[-1]), most * 32

    def _read(self, query: str, **values: Any) -> Sequence[Any]:
        texts = {name: self._rows.stored_name(value) for name, value in values.items() if isinstance(value, str)}
        return self._database.read(query, **values | texts)

    def _write(self, work: Callable[[Transaction], Done]) -> Done:
        def with_flush(cursor: Cursor) -> Done:
            transaction = Transaction(cursor, self._rows)
            try:
                done = work(transaction)
            except self._database.driver.error as error:
                if transaction.is_revising and self._database.fault_of(error) is Fault.DUPLICATE:
                    raise Again("another is writing the same note") from None
                raise
            transaction.flush()
            return done

        return self._database.write(with_flush)


def _put_step(step: StepWrite, transaction: Transaction) -> tuple[int, list[int]]:
    entry_ids = list(map(transaction.insert, step.entries))  # First, since this is where a race is lost.
    if execution_id := step.execution.id:
        transaction.overwrite([(execution_id, step.execution)])
    else:
        execution_id = transaction.insert(step.execution)
    artifact_ids = [part.artifact.id or transaction.insert(part.artifact) for part in step.parts]
    for part, artifact_id in zip(step.parts, artifact_ids, strict=True):
        transaction.add_event(execution_id, artifact_id, part)
    transaction.link([*(group.id for group in step.groups), *entry_ids], execution_id, artifact_ids)
    transaction.revise(step.notes(execution_id, artifact_ids))
    return execution_id, artifact_ids
