"""Every change that we make to a database. There are no foreign keys, so the rules are kept here."""

import functools
import time
from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sql

from kubeflow_adapter.store import Context, Family, Record, RecordType
from kubeflow_adapter.store.backend import Part, external_id_of_type
from kubeflow_adapter.store.sql import queries, schema
from kubeflow_adapter.store.sql.cursor import Cursor
from kubeflow_adapter.store.sql.rows import Row, Rows
from kubeflow_adapter.store.sql.schema import SHELVES


class Transaction:
    """Rows whose own ids nobody needs are held back, and sent together by `flush`."""

    def __init__(self, cursor: Cursor, rows: Rows) -> None:
        self._cursor, self._rows, self._now = cursor, rows, time.time_ns() // 10**6
        self._held: dict[sql.Executable, list[Row]] = {}
        self.is_revising = False  # While it is, a duplicate is a rival's note, which a new transaction will overwrite.

    def insert(self, record: Record) -> int:
        record_id = self._cursor.insert(SHELVES[record.family].rows, self._rows.new_row_of(record, self._now))
        self._add_properties(record, record_id)
        return record_id

    def overwrite(self, records: Sequence[tuple[int, Record]]) -> None:
        """Each has the id that it is stored under. Its row is changed first, so that rivals queue for that."""
        family, records = records[0][1].family, sorted(records, key=lambda pair: pair[0])
        update, clear = _overwriting(family)
        self._cursor.run_for_each(update, [self._rows.row_of(record, self._now) | {"own": i} for i, record in records])
        self._cursor.run_for_each(clear, [{"own": record_id} for record_id, _ in records])
        for record_id, record in records:
            self._add_properties(record, record_id)

    def revise(self, notes: Iterable[Context]) -> None:
        if not (wanted := {note.external_id: note for note in notes}):
            return
        known = dict(self._cursor.run(queries.ids_of_contexts(), ids=list(wanted)))
        if known:
            self.overwrite([(note_id, wanted[external_id]) for external_id, note_id in known.items()])
        self.is_revising = True
        for external_id in sorted(wanted.keys() - known.keys()):
            self.insert(wanted[external_id])
        self.is_revising = False

    def add_event(self, execution_id: int, artifact_id: int, part: Part) -> None:
        event = {"execution_id": execution_id, "artifact_id": artifact_id, "type": int(part.type)}
        event_id = self._cursor.insert(schema.EVENT, event | {"milliseconds_since_epoch": self._now})
        for name, index in part.places:
            steps = (
                {"step_key": self._rows.stored_name(name), "step_index": None},
                {"step_key": None, "step_index": index},
            )
            rows = ({"event_id": event_id, "is_index_step": step["step_key"] is None, **step} for step in steps)
            self._hold(_inserting(schema.EVENT_PATH), rows)

    def link(self, context_ids: Sequence[int], execution_id: int, artifact_ids: Iterable[int]) -> None:
        """In one order, so that two who link the same pairs cannot wait for each other."""
        groups, artifacts = sorted(set(context_ids)), sorted(set(artifact_ids))
        self._unless_there(schema.ASSOCIATION, ({"context_id": c, "execution_id": execution_id} for c in groups))
        self._unless_there(schema.ATTRIBUTION, ({"context_id": c, "artifact_id": a} for c in groups for a in artifacts))

    def add_child(self, parent_id: int, child_id: int) -> None:
        self._unless_there(schema.PARENT_CONTEXT, [{"context_id": child_id, "parent_context_id": parent_id}])

    def add_type(self, family: Family, kind: RecordType, base_id: int | None) -> int:
        own = {"name": self._rows.stored_name(kind.name), "version": kind.version or None}
        own |= {"external_id": external_id_of_type(family, kind)}
        type_id = self._cursor.insert(schema.TYPE, {**own, "type_kind": schema.TYPE_KINDS[family]})
        if base_id:
            self._hold(_inserting(schema.PARENT_TYPE), [{"type_id": type_id, "parent_type_id": base_id}])
        return type_id

    def add_type_properties(self, type_id: int, properties: Iterable[tuple[str, int]]) -> None:
        rows = ({"type_id": type_id, "name": self._rows.stored_name(name), "data_type": n} for name, n in properties)
        self._hold(_inserting(schema.TYPE_PROPERTY), rows)

    def flush(self) -> None:
        for statement, rows in self._held.items():
            self._cursor.run_for_each(statement, rows)

    def _add_properties(self, record: Record, record_id: int) -> None:
        self._hold(_inserting(SHELVES[record.family].properties), self._rows.property_rows_of(record, record_id))

    def _unless_there(self, table: sql.Table, rows: Iterable[Row]) -> None:
        self._hold(_inserting_unless_there(table, self._cursor.dialect), rows)

    def _hold(self, statement: sql.Executable, rows: Iterable[Row]) -> None:
        self._held.setdefault(statement, []).extend(rows)


_inserting = functools.cache(sql.insert)


@functools.cache
def _inserting_unless_there(table: sql.Table, dialect: str) -> sql.Executable:
    if dialect == "postgresql":
        from sqlalchemy.dialects import postgresql

        return postgresql.insert(table).on_conflict_do_nothing().inline()
    return sql.insert(table).prefix_with("IGNORE" if dialect == "mysql" else "OR IGNORE").inline()


@functools.cache
def _overwriting(family: Family) -> tuple[sql.Executable, sql.Executable]:
    shelf = SHELVES[family]
    own: Any = sql.bindparam("own")
    return sql.update(shelf.rows).where(shelf.rows.c.id == own), sql.delete(shelf.properties).where(shelf.owner == own)
