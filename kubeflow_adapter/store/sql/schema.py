"""The tables and indexes of ML Metadata's schema 10, which every release from 1.14 to 1.21 has."""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sql
from sqlalchemy import Boolean, Column, Index, Integer, String, Text, UniqueConstraint

from kubeflow_adapter.store import Family

VERSION = 10
TABLES = sql.MetaData()

# The types that others derive from, in the order of ML Metadata's numbers for them, from 1.
BASE_TYPES: dict[Family, tuple[str, ...]] = {
    "artifact": ("mlmd.Dataset", "mlmd.Model", "mlmd.Metrics", "mlmd.Statistics"),
    "execution": ("mlmd.Train", "mlmd.Transform", "mlmd.Process", "mlmd.Evaluate", "mlmd.Deploy"),
    "context": (),
}
TYPE_KINDS: dict[Family, int] = {"execution": 0, "artifact": 1, "context": 2}

_NAME = String(255)
_MEDIUM = 2**24 - 1  # Given a length, MySQL picks the kind of TEXT or BLOB that holds it, in its widest encoding.
_LONG_TEXT = Text().with_variant(Text(_MEDIUM // 4), "mysql")
_BYTES = sql.LargeBinary().with_variant(sql.LargeBinary(_MEDIUM), "mysql")
_TEXT_PREFIX = 255  # MySQL indexes only the start of a text.


def _table(name: str, *parts: Any) -> sql.Table:
    """Names are not quoted, so PostgreSQL has them in lower case."""
    has_id = isinstance(parts[0], Column) and parts[0].name == "id"
    return sql.Table(name, TABLES, *parts, quote=False, sqlite_autoincrement=has_id, mysql_engine="InnoDB")


def _id() -> Column[int]:
    return Column("id", Integer, primary_key=True)


def _number(name: str, **how: Any) -> Column[int]:
    return Column(name, Integer, nullable=False, autoincrement=False, **how)


def _records(family: Family, *own: Any) -> sql.Table:
    times = [f"{event}_time_since_epoch" for event in ("create", "last_update")]
    return _table(
        family.title(),
        _id(),
        _number("type_id"),
        *own,
        Column("name", _NAME, nullable=family != "context"),
        Column("external_id", _NAME, unique=True),
        *(Column(name, sql.BigInteger, nullable=False, server_default=sql.text("0")) for name in times),
        UniqueConstraint("type_id", "name"),
        *(Index(f"idx_{family}_{name}", name) for name in (*times, "external_id")),
    )


def _properties(family: Family) -> sql.Table:
    def index(kind: str) -> Index:
        column = f"{kind}_value"
        how = {"sqlite_where": sql.text(f"{column} IS NOT NULL"), "mysql_length": {"string_value": _TEXT_PREFIX}}
        return Index(f"idx_{family}_property_{kind}", "name", "is_custom_property", column, **how)

    return _table(
        f"{family.title()}Property",
        _number(f"{family}_id", primary_key=True),
        Column("name", _NAME, primary_key=True),
        Column("is_custom_property", Boolean, primary_key=True),
        Column("int_value", Integer),
        Column("double_value", sql.Double),
        Column("string_value", _LONG_TEXT),
        Column("byte_value", _BYTES),
        Column("proto_value", _BYTES),
        Column("bool_value", Boolean),
        *map(index, ("int", "double", "string")),
    )


def _members(name: str, family: Family) -> sql.Table:
    pair = ("context_id", f"{family}_id")
    return _table(name, _id(), *map(_number, pair), UniqueConstraint(*pair))


ENVIRONMENT = _table("MLMDEnv", _number("schema_version", primary_key=True))
TYPE = _table(
    "Type",
    _id(),
    Column("name", _NAME, nullable=False),
    Column("version", _NAME),
    Column("type_kind", sql.SmallInteger, nullable=False),
    *(Column(name, Text) for name in ("description", "input_type", "output_type")),
    Column("external_id", _NAME, unique=True),
    Index("idx_type_name", "name"),
    Index("idx_type_external_id", "external_id"),
)
TYPE_PROPERTY = _table(
    "TypeProperty",
    _number("type_id", primary_key=True),
    Column("name", _NAME, primary_key=True),
    Column("data_type", Integer),
)
PARENT_TYPE = _table("ParentType", _number("type_id", primary_key=True), _number("parent_type_id", primary_key=True))
ARTIFACT = _records(
    "artifact",
    Column("uri", Text),
    Column("state", Integer),
    Index("idx_artifact_uri", "uri", mysql_length=_TEXT_PREFIX),
)
EXECUTION = _records("execution", Column("last_known_state", Integer))
CONTEXT = _records("context")
PARENT_CONTEXT = _table(
    "ParentContext",
    _number("context_id", primary_key=True),
    _number("parent_context_id", primary_key=True),
    Index("idx_parentcontext_parent_context_id", "parent_context_id"),
)
EVENT = _table(
    "Event",
    _id(),
    *map(_number, ("artifact_id", "execution_id", "type")),
    Column("milliseconds_since_epoch", sql.BigInteger),
    UniqueConstraint("artifact_id", "execution_id", "type"),
    Index("idx_event_execution_id", "execution_id"),
)
EVENT_PATH = _table(
    "EventPath",
    _number("event_id"),
    Column("is_index_step", Boolean, nullable=False),
    Column("step_index", Integer),
    Column("step_key", Text),
    Index("idx_eventpath_event_id", "event_id"),
)
ASSOCIATION = _members("Association", "execution")
ATTRIBUTION = _members("Attribution", "artifact")


@dataclass(frozen=True)
class Shelf:
    """Where the records of one family are."""

    rows: sql.Table
    properties: sql.Table

    @property
    def owner(self) -> Column[int]:
        """The column that says whose a property is."""
        return self.properties.c[0]


SHELVES: dict[Family, Shelf] = {
    "artifact": Shelf(ARTIFACT, _properties("artifact")),
    "execution": Shelf(EXECUTION, _properties("execution")),
    "context": Shelf(CONTEXT, _properties("context")),
}
