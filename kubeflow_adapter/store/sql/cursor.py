"""Run our statements on a driver's own cursor. They name their values as SQLite does: `:name`."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any


class Cursor:
    """A value named `ids` is a list, for an `IN (:ids)`."""

    def __init__(self, own: Any, dialect: str) -> None:
        self._own, self.dialect = own, dialect

    def run(self, statement: str, **values: Any) -> Sequence[Any]:
        """Gives its rows, if it has any."""
        if values:
            ids = _padded(values.pop("ids", ()))
            values |= {f"ids_{n}": found for n, found in enumerate(ids)}
            self._own.execute(_for_driver(statement, self.dialect, len(ids)), values)
        else:
            self._own.execute(statement)
        return list(self._own.fetchall()) if self._own.description else []

    def run_for_each(self, statement: str, rows: Sequence[Mapping[str, Any]]) -> None:
        if rows:
            self._own.executemany(_for_driver(statement, self.dialect, 0), rows)

    def insert(self, table: str, row: Mapping[str, Any]) -> int:
        """Gives the new row's id."""
        returned = self.run(_inserting(table, row) + " RETURNING id" * (self.dialect == "postgresql"), **row)
        return returned[0][0] if returned else self._own.lastrowid

    def insert_all(self, table: str, rows: Sequence[Mapping[str, Any]], unless_there: bool = False) -> None:
        statement = _inserting(table, rows[0]) if rows else ""
        if unless_there and self.dialect == "postgresql":
            statement += " ON CONFLICT DO NOTHING"
        elif unless_there:
            statement = statement.replace("INSERT", "INSERT IGNORE" if self.dialect == "mysql" else "INSERT OR IGNORE")
        self.run_for_each(statement, rows)


def _inserting(table: str, columns: Iterable[str]) -> str:
    return f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join(f':{name}' for name in columns)})"


def _padded(ids: Sequence[object]) -> list[object]:
    """To a power of two, so that a statement has few forms."""
    return [*ids, *ids[-1:] * (2 ** (len(ids) - 1).bit_length() - len(ids))]


@functools.cache
def _for_driver(statement: str, dialect: str, ids: int) -> str:
    statement = statement.replace(":ids", ", ".join(f":ids_{n}" for n in range(ids)) or "NULL")
    return statement if dialect == "sqlite" else re.sub(r":(\w+)", r"%(\1)s", statement)
