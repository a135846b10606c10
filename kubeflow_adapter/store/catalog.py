"""A store's types. All are read at once, and again only when one is lacking. A type never changes, but for widening."""

import dataclasses
from collections.abc import Collection, Iterable

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.store import Family, Packed, Record, RecordType
from kubeflow_adapter.store.backend import Backend

# ML Metadata's number for the type of a property.
_DATA_TYPES: dict[type, int] = {int: 1, float: 2, str: 3, dict: 4, Packed: 5, bool: 6}


class Catalog:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._known: dict[Family, dict[int, RecordType]] = {}

    def of(self, records: Collection[Record]) -> dict[int, RecordType]:
        """By their ids. Another process may have widened one, and given a record the new property."""
        if not all(map(self._covers, records)):
            self._read()
        return {record.type_id: self._known[record.family][record.type_id] for record in records}

    def id_of(self, family: Family, wanted: RecordType) -> int:
        """The type is created or widened as needed. Raises `Conflict` if another process does so at the same time."""
        if not self._known:
            self._read()
        stored = next(
            (t for t in self._known[family].values() if (t.name, t.version) == (wanted.name, wanted.version)), None
        )
        if not (stored and _has_all(stored, wanted.properties)):
            stored = self._backend.type_named(family, wanted.name, wanted.version)  # To MySQL, case does not count.
        if not (stored and _has_all(stored, wanted.properties)):
            widened = stored and dataclasses.replace(stored, properties={**wanted.properties, **stored.properties})
            self._backend.put_type(family, widened or dataclasses.replace(wanted, id=0))
            return self.id_of(family, wanted)
        self._known[family][stored.id] = stored
        return stored.id

    def check(self, record: Record) -> None:
        """ML Metadata would never again change a record that has a property which its type does not declare."""
        for name, value in record.properties.items():
            kind = self.of([record])[record.type_id]
            declared = (number for held, number in reversed(_DATA_TYPES.items()) if isinstance(value, held))
            if kind.properties.get(name) != next(declared, None):
                cause = (
                    f"In {self._backend.location}, the type {kind.name} has no {type(value).__name__} property {name}"
                )
                raise BadInput(cause, fix="Give the property its stored type, or give the type a new name.")

    def _covers(self, record: Record) -> bool:
        kind = self._known.get(record.family, {}).get(record.type_id)
        return kind is not None and _has_all(kind, record.properties)

    def _read(self) -> None:
        self._known = {family: {kind.id: kind for kind in kinds} for family, kinds in self._backend.types().items()}


def _has_all(kind: RecordType, names: Iterable[str]) -> bool:
    return kind.properties.keys() >= set(names)
