"""Between our records and the rows in which ML Metadata keeps them."""

import base64
import collections
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from google.protobuf import any_pb2, struct_pb2

from kubeflow_adapter.store import (
    ArtifactState,
    Execution,
    Family,
    Packed,
    Record,
    RecordType,
    State,
    StoredArtifact,
    Value,
    structs,
)
from kubeflow_adapter.store.fitting import BACKSLASH, STAND_IN, STRUCT_PREFIX
from kubeflow_adapter.store.records.base import Kind
from kubeflow_adapter.store.sql.schema import BASE_TYPES, TYPE_KINDS
from kubeflow_adapter.values import to_json

Row = dict[str, Any]

VALUE_COLUMNS = ("int_value", "double_value", "string_value", "proto_value", "bool_value")

_FAMILIES = {number: family for family, number in TYPE_KINDS.items()}
_NO_VALUE = dict.fromkeys(VALUE_COLUMNS)


class Rows:
    """On PostgreSQL, ML Metadata has a proto's own bytes. Elsewhere it has them in base64."""

    def __init__(self, on_postgresql: bool) -> None:
        self._on_postgresql = on_postgresql

    def stored_name(self, name: str) -> str:
        """For whatever is looked up by its text, so that ML Metadata's client can look it up too."""
        return name.replace(BACKSLASH, STAND_IN) if self._on_postgresql else name

    def text_from(self, stored: str | None) -> str:
        return (stored or "").replace(STAND_IN, BACKSLASH) if self._on_postgresql else stored or ""

    def row_of(self, record: Record, now: int) -> Row:
        """The columns that can change. Setting any other would rewrite its indexes for nothing."""
        row: Row = {"last_update_time_since_epoch": now}
        if isinstance(record, StoredArtifact):
            return row | {"uri": self.stored_name(record.uri) or None, "state": int(record.state) or None}
        return row | {"last_known_state": int(record.state)} if isinstance(record, Execution) else row

    def new_row_of(self, record: Record, now: int) -> Row:
        names = {"name": self.stored_name(record.name) or None, "external_id": record.external_id or None}
        return self.row_of(record, now) | names | {"type_id": record.type_id, "create_time_since_epoch": now}

    def property_rows_of(self, record: Record, record_id: int) -> Iterator[Row]:
        for is_custom, values in ((False, record.properties), (True, record.custom_properties)):
            for name, value in values.items():
                key = {
                    f"{record.family}_id": record_id,
                    "name": self.stored_name(name),
                    "is_custom_property": is_custom,
                }
                yield key | _NO_VALUE | self._columns_of(value)

    def records_from(self, kind: type[Kind], rows: Iterable[Sequence[Any]]) -> list[Kind]:
        """From the rows of `queries.records`, which gives one for each property."""
        found: dict[int, Kind] = {}
        for *own, name, is_custom, number, double, text, proto, truth in rows:
            if (record := found.get(own[0])) is None:
                record = found[own[0]] = self._record_from(kind, *own)
            if name is not None:
                values = record.custom_properties if is_custom else record.properties
                values[self.text_from(name)] = self._value_from(number, double, text, proto, truth)
        return list(found.values())

    def types_from(self, rows: Iterable[Sequence[Any]]) -> dict[Family, list[RecordType]]:
        """From the rows of `queries.types`, oldest first."""
        heads, properties = {}, collections.defaultdict[int, dict[str, int]](dict)
        for type_id, *head, name, data_type in rows:
            heads[type_id] = head
            if name is not None:
                properties[type_id][self.text_from(name)] = data_type
        found: dict[Family, list[RecordType]] = {family: [] for family in TYPE_KINDS}
        for type_id, (type_kind, name, version, base) in sorted(heads.items()):
            family = _FAMILIES[type_kind]
            number = BASE_TYPES[family].index(base) + 1 if base in BASE_TYPES[family] else 0
            found[family].append(RecordType(self.text_from(name), properties[type_id], number, version or "", type_id))
        return found

    def _record_from(self, kind: type[Kind], *columns: Any) -> Kind:
        record_id, type_id, name, external_id, created, updated, *own = columns
        record = kind(record_id, type_id, self.text_from(name), external_id or "", {}, {}, created, updated)
        if isinstance(record, Execution):
            record.state = State(own[0] or 0)
        elif isinstance(record, StoredArtifact):
            record.state, record.uri, record.type = ArtifactState(own[0] or 0), *map(self.text_from, own[1:])
        return record

    def _columns_of(self, value: Value) -> Row:
        if isinstance(value, Packed):
            content = any_pb2.Any(type_url=value.type_url, value=value.content).SerializeToString()
            return {"proto_value": content if self._on_postgresql else base64.b64encode(content)}
        if isinstance(value, dict):
            struct = struct_pb2.Struct()
            struct.update(value)
            return {"string_value": STRUCT_PREFIX + base64.b64encode(struct.SerializeToString()).decode()}
        if isinstance(value, bool):
            return {"bool_value": value}
        if isinstance(value, int):
            return {"int_value": int(value)}
        return {"double_value": float(value)} if isinstance(value, float) else {"string_value": value}

    def _value_from(self, number: Any, double: Any, text: str | None, proto: Any, truth: Any) -> Value:
        if text is not None and text.startswith(STRUCT_PREFIX):
            found = structs.mapping_of(struct_pb2.Struct.FromString(base64.b64decode(text[len(STRUCT_PREFIX) :])))
            return json.loads(to_json(found).replace(STAND_IN, BACKSLASH * 2)) if self._on_postgresql else found
        if text is not None:
            return self.text_from(text)
        if proto is not None:
            packed = any_pb2.Any.FromString(proto if self._on_postgresql else base64.b64decode(proto))
            return Packed(packed.type_url, packed.value)
        return next((value for value in (number, double) if value is not None), None if truth is None else bool(truth))
