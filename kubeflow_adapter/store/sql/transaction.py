"""Every change that we make to a database. There are no foreign keys, so the rules are kept here."""

import time
from collections.abc import Iterable, Sequence

from kubeflow_adapter.store import Context, Family, Record, RecordType
from kubeflow_adapter.store.backend import Part, external_id_of_type
from kubeflow_adapter.store.sql import queries, schema
from kubeflow_adapter.store.sql.cursor import Cursor
from kubeflow_adapter.store.sql.rows import Row, Rows

_LINKS = ("Association", "Attribution", "ParentContext")  # To add one twice is no fault.


class Transaction:
    """Rows whose own ids nobody needs are held back, and sent together by `flush`."""

    def __init__(self, cursor: Cursor, rows: Rows) -> None:
        self._cursor, self._rows, self._now = cursor, rows, time.time_ns() // 10**6
        self._held: dict[str, list[Row]] = {}  # By table.
        self.is_revising = False  # While it is, a duplicate is a rival's note, which a new transaction will overwrite.

    def insert(self, record: Record) -> int:
        record_id = self._cursor.insert(record.family.title(), self._rows.new_row_of(record, self._now))
        self._add_properties(record, record_id)
        return record_id

    def overwrite(self, records: Sequence[tuple[int, Record]]) -> None:
        """Each has the id that it is stored under. Its row is changed first, so that rivals queue for that."""
        family, records = records[0][1].family, sorted(records, key=lambda pair: pair[0])
        rows = [self._rows.row_of(record, self._now) | {"own": record_id} for record_id, record in records]
        changes = ", ".join(f"{column} = :{column}" for column in rows[0] if column != "own")
        self._cursor.run_for_each(f"UPDATE {family.title()} SET {changes} WHERE id = :own", rows)
        clear = f"DELETE FROM {family.title()}Property WHERE {family}_id = :own"
        self._cursor.run_for_each(clear, [{"own": record_id} for record_id, _ in records])
        for record_id, record in records:
            self._add_properties(record, record_id)

    def revise(self, notes: Iterable[Context]) -> None:
        if not (wanted := {note.external_id: note for note in notes}):
            return
        known = dict(self._cursor.run(queries.IDS_OF_CONTEXTS, ids=list(wanted)))
        if known:
            self.overwrite([(note_id, wanted[external_id]) for external_id, note_id in known.items()])
        self.is_revising = True
        for external_id in sorted(wanted.keys() - known.keys()):
            self.insert(wanted[external_id])
        self.is_revising = False

    def add_event(self, execution_id: int, artifact_id: int, part: Part) -> None:
        event = {"execution_id": execution_id, "artifact_id": artifact_id, "type": int(part.type)}
        event_id = self._cursor.insert("Event", event | {"milliseconds_since_epoch": self._now})
        for name, index in part.places:
            steps = (
                {"step_key": self._rows.stored_name(name), "step_index": None},
                {"step_key": None, "step_index": index},
            )
            rows = ({"event_id": event_id, "is_index_step": step["step_key"] is None, **step} for step in steps)
            self._hold("EventPath", rows)

    def link(self, context_ids: Sequence[int], execution_id: int, artifact_ids: Iterable[int]) -> None:
        """In one order, so that two who link the same pairs cannot wait for each other."""
        groups, artifacts = sorted(set(context_ids)), sorted(set(artifact_ids))
        self._hold("Association", ({"context_id": c, "execution_id": execution_id} for c in groups))
        self._hold("Attribution", ({"context_id": c, "artifact_id": a} for c in groups for a in artifacts))

    def add_child(self, parent_id: int, child_id: int) -> None:
        self._hold("ParentContext", [{"context_id": child_id, "parent_context_id": parent_id}])

    def add_type(self, family: Family, kind: RecordType, base_id: int | None) -> int:
        own = {"name": self._rows.stored_name(kind.name), "version": kind.version or None}
        own |= {"external_id": external_id_of_type(family, kind)}
        type_id = self._cursor.insert("Type", {**own, "type_kind": schema.TYPE_KINDS[family]})
        if base_id:
            self._hold("ParentType", [{"type_id": type_id, "parent_type_id": base_id}])
        return type_id

    def add_type_properties(self, type_id: int, properties: Iterable[tuple[str, int]]) -> None:
        rows = ({"type_id": type_id, "name": self._rows.stored_name(name), "data_type": n} for name, n in properties)
        self._hold("TypeProperty", rows)

    def flush(self) -> None:
        for table, rows in self._held.items():
            self._cursor.insert_all(table, rows, unless_there=table in _LINKS)

    def _add_properties(self, record: Record, record_id: int) -> None:
        self._hold(f"{record.family.title()}Property", self._rows.property_rows_of(record, record_id))

    def _hold(self, table: str, rows: Iterable[Row]) -> None:
        self._held.setdefault(table, []).extend(rows)
