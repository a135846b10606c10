"""Run SQLAlchemy's statements on a driver's own cursor. Each is compiled once in a process.

SQLAlchemy's engine would take several times as long over each call as SQLite takes to answer it.
"""

import functools
import importlib
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sql


class Cursor:
    """A value named `ids` is a list, for an `IN`."""

    def __init__(self, own: Any, dialect: str) -> None:
        self._own, self.dialect = own, dialect

    def run(self, statement: sql.Executable | str, **values: Any) -> Sequence[Any]:
        """Gives its rows, if it has any."""
        if isinstance(statement, str):
            self._own.execute(statement)
        else:
            ids = _padded(values.pop("ids", ()))
            text, constants = _compiled(statement, self.dialect, tuple(values), len(ids))
            self._own.execute(text, {**constants, **values, **{f"ids_{n}": i for n, i in enumerate(ids, 1)}})
        return list(self._own.fetchall()) if self._own.description else []

    def run_for_each(self, statement: sql.Executable, rows: Sequence[Mapping[str, Any]]) -> None:
        if rows:
            self._own.executemany(_compiled(statement, self.dialect, tuple(rows[0]), 0)[0], rows)

    def insert(self, table: sql.Table, row: Mapping[str, Any]) -> int:
        """Gives the new row's id."""
        returned = self.run(_inserting(table, self.dialect), **row)
        return returned[0][0] if returned else self._own.lastrowid

    def create(self, table: sql.Table) -> None:
        indexes = sorted(table.indexes, key=lambda index: index.name)
        for part in (sql.schema.CreateTable(table), *map(sql.schema.CreateIndex, indexes)):
            self.run(str(part.compile(dialect=_dialect(self.dialect))))


def _padded(ids: Sequence[object]) -> list[object]:
    """To a power of two, so that a statement has few forms."""
    return [*ids, *ids[-1:] * (2 ** (len(ids) - 1).bit_length() - len(ids))]


@functools.cache
def _inserting(table: sql.Table, dialect: str) -> sql.Executable:
    return sql.insert(table).returning(table.c.id) if dialect == "postgresql" else sql.insert(table).inline()


@functools.cache
def _compiled(statement: Any, dialect: str, names: tuple[str, ...], ids: int) -> tuple[str, Mapping[str, Any]]:
    """Its text, and the values that it has in itself."""
    if not isinstance(statement, sql.Select):
        return str(statement.compile(dialect=_dialect(dialect), column_keys=list(names))), {}
    given = dict.fromkeys(names) | {"ids": [None] * ids}
    expanded = statement.compile(dialect=_dialect(dialect)).construct_expanded_state(given)
    return expanded.statement, expanded.parameters


@functools.cache
def _dialect(name: str) -> Any:
    """Placeholders have names, in the form that the driver takes."""
    driver = {"sqlite": "pysqlite", "mysql": "pymysql", "postgresql": "psycopg"}[name]
    module = importlib.import_module(f"sqlalchemy.dialects.{name}.{driver}")
    return module.dialect(paramstyle="named" if name == "sqlite" else "pyformat")
