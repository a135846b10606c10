"""Every question that we ask a database. Each is one statement, so it sees one moment, and each is built only once."""

import functools
from typing import Any, Literal

import sqlalchemy as sql
from sqlalchemy import bindparam

from kubeflow_adapter.store import EventType, Family, State
from kubeflow_adapter.store.records.artifacts import BLESSED, JUDGED_ID
from kubeflow_adapter.store.records.events import INPUTS, OUTPUTS
from kubeflow_adapter.store.sql.rows import VALUE_COLUMNS
from kubeflow_adapter.store.sql.schema import (
    ARTIFACT,
    ASSOCIATION,
    ATTRIBUTION,
    EVENT,
    EVENT_PATH,
    EXECUTION,
    PARENT_CONTEXT,
    PARENT_TYPE,
    SHELVES,
    TYPE,
    TYPE_KINDS,
    TYPE_PROPERTY,
)

By = Literal["ids", "external ids", "type", "type and name", "uri", "text", "context", "execution", "child"]

LAST_EXECUTION_ID = sql.select(sql.func.max(EXECUTION.c.id))

_IDS: Any = bindparam("ids", expanding=True)
_ID: Any = bindparam("id")
_MEMBERS = {  # The column that has the id of a context, and the one that has its member's.
    "artifact": (ATTRIBUTION.c.context_id, ATTRIBUTION.c.artifact_id),
    "execution": (ASSOCIATION.c.context_id, ASSOCIATION.c.execution_id),
    "context": (PARENT_CONTEXT.c.parent_context_id, PARENT_CONTEXT.c.context_id),
}


@functools.cache
def records(family: Family, by: By) -> sql.Select[Any]:
    """A row for each property of each record that is found."""
    shelf = SHELVES[family]
    row, joined = shelf.rows.c, shelf.rows.outerjoin(shelf.properties, shelf.owner == shelf.rows.c.id)
    own = [
        row.id,
        row.type_id,
        row.name,
        row.external_id,
        row.create_time_since_epoch,
        row.last_update_time_since_epoch,
    ]
    if family == "artifact":
        own, joined = [*own, row.state, row.uri, TYPE.c.name], joined.outerjoin(TYPE, TYPE.c.id == row.type_id)
    elif family == "execution":
        own.append(row.last_known_state)
    values = [shelf.properties.c[name] for name in ("name", "is_custom_property", *VALUE_COLUMNS)]
    return sql.select(*own, *values).select_from(joined).where(_condition(family, by))


def _condition(family: Family, by: By) -> sql.ColumnElement[bool]:
    row = SHELVES[family].rows.c
    if by == "ids":
        return row.id.in_(_IDS)
    if by == "external ids":
        return row.external_id.in_(_IDS)
    if by == "uri":
        return row.uri == bindparam("uri")
    if by == "type":
        return row.type_id.in_(_type_ids(family))
    if by == "type and name":
        return row.type_id.in_(_type_ids(family)) & (row.name == bindparam("name"))
    if by == "text":
        its = SHELVES[family].properties.alias().c
        named = (its.name == bindparam("name")) & its.is_custom_property.in_(
            [sql.false(), sql.true()]
        )  # So the index is used.
        return row.id.in_(sql.select(its[0]).where(named, its.string_value == bindparam("text")))
    if by == "context":
        context, member = _MEMBERS[family]
        return row.id.in_(sql.select(member).where(context == _ID))
    context, member = _MEMBERS["execution" if by == "execution" else "context"]
    return row.id.in_(sql.select(context).where(member == _ID))


def _type_ids(family: Family) -> sql.Select[Any]:
    """As in ML Metadata, a name alone means the type that has no version."""
    kind = TYPE.alias().c
    named = (kind.name == bindparam("type_name")) & (kind.type_kind == TYPE_KINDS[family])
    return sql.select(kind.id).where(named, kind.version.is_(None))


@functools.cache
def ids_of_contexts() -> sql.Select[Any]:
    row = SHELVES["context"].rows.c
    return sql.select(row.external_id, row.id).where(row.external_id.in_(_IDS))


@functools.cache
def types(only_named: bool) -> sql.Select[Any]:
    """A row for each property of each type, with the name of the type that it derives from."""
    base, kind = TYPE.alias(), TYPE.c
    joined = (
        TYPE.outerjoin(TYPE_PROPERTY, TYPE_PROPERTY.c.type_id == kind.id)
        .outerjoin(PARENT_TYPE, PARENT_TYPE.c.type_id == kind.id)
        .outerjoin(base, base.c.id == PARENT_TYPE.c.parent_type_id)
    )
    columns = (kind.id, kind.type_kind, kind.name, kind.version, base.c.name)
    query = sql.select(*columns, TYPE_PROPERTY.c.name, TYPE_PROPERTY.c.data_type).select_from(joined)
    named = (kind.name == bindparam("name")) & (sql.func.coalesce(kind.version, "") == bindparam("version"))
    return query.where(named) if only_named else query


@functools.cache
def events(of: Literal["artifact", "execution"], on_postgresql: bool) -> sql.Select[Any]:
    """A row for each step of each event's path. No column orders the steps. They are in the order of their rows."""
    event, path = EVENT.c, EVENT_PATH.c
    columns = (event.id, event.execution_id, event.artifact_id, event.type, event.milliseconds_since_epoch)
    joined = EVENT.outerjoin(EVENT_PATH, path.event_id == event.id)
    query = sql.select(*columns, path.step_key, path.step_index).select_from(joined).where(event[f"{of}_id"].in_(_IDS))
    return query.order_by(sql.text("EventPath.ctid")) if on_postgresql else query


@functools.cache
def history(of_outputs: bool, on_mysql: bool) -> sql.Select[Any]:
    """A page of a `History`. All else is asked of each member in turn, so the database walks one index backwards."""
    member = ATTRIBUTION.c.artifact_id
    return _page(sql.select(member).where(ATTRIBUTION.c.context_id == _ID), member, of_outputs, on_mysql).order_by(
        member.desc()
    )


@functools.cache
def blessings(of_outputs: bool, on_mysql: bool) -> sql.Select[Any]:
    """The same, along the index that has the ids of the models that were judged."""
    judged, verdict = (SHELVES["artifact"].properties.alias().c for _ in range(2))
    member = judged.artifact_id
    number = sql.func.coalesce(verdict.int_value, verdict.double_value)
    blessed = sql.select(number).where(verdict.artifact_id == member, _is_custom(verdict, BLESSED))
    context = sql.select(ATTRIBUTION.c.id).where(ATTRIBUTION.c.context_id == _ID, ATTRIBUTION.c.artifact_id == member)
    query = sql.select(judged.int_value, member).where(_is_custom(judged, JUDGED_ID), judged.int_value.is_not(None))
    query = query.where(blessed.scalar_subquery() == 1, context.scalar_subquery().is_not(None))
    return _page(query, member, of_outputs, on_mysql).order_by(judged.int_value.desc(), member.desc())


def _is_custom(property_row: Any, name: str) -> sql.ColumnElement[bool]:
    return (property_row.name == name) & (property_row.is_custom_property == sql.literal_column("TRUE"))


def _page(query: sql.Select[Any], member: sql.Column[int], of_outputs: bool, on_mysql: bool) -> sql.Select[Any]:
    type_name = sql.select(TYPE.c.name).join(ARTIFACT, ARTIFACT.c.type_id == TYPE.c.id).where(ARTIFACT.c.id == member)
    query = query.where(member <= bindparam("up_to"), type_name.scalar_subquery() == bindparam("type_name"))
    if of_outputs:
        query = query.where(_output_of_member(member, on_mysql).limit(1).scalar_subquery().is_not(None))
    return query.limit(bindparam("most", type_=sql.Integer))


def _output_of_member(artifact_id: sql.Column[int], on_mysql: bool) -> sql.Select[Any]:
    event, output = EVENT.c, bindparam("output", type_=sql.Text)
    as_bytes: Any = sql.literal_column("CAST(CONVERT(EventPath.step_key USING latin1) AS BINARY)")  # Case counts.
    name = as_bytes if on_mysql else EVENT_PATH.c.step_key
    in_context = (ASSOCIATION.c.context_id == _ID) & (ASSOCIATION.c.execution_id == event.execution_id)
    joined = (
        EVENT.join(ASSOCIATION, in_context)
        .join(EXECUTION, EXECUTION.c.id == event.execution_id)
        .outerjoin(EVENT_PATH, EVENT_PATH.c.event_id == event.id)
    )
    return (
        sql.select(event.id)
        .select_from(joined)
        .where(event.artifact_id == artifact_id, _is_among(event.type, *OUTPUTS, EventType.INTERNAL_OUTPUT))
        .where(_is_among(EXECUTION.c.last_known_state, State.COMPLETE, State.CACHED))
        .where((output == "") | (name == output))
    )


@functools.cache
def downstream() -> sql.Select[Any]:
    """From artifacts to the executions that computed something from them, to what those gave, and so on."""
    reached = sql.select(ARTIFACT.c.id).where(ARTIFACT.c.id.in_(_IDS)).cte("reached", recursive=True)
    taken, given = EVENT.alias(), EVENT.alias()
    computed = (EXECUTION.c.id == taken.c.execution_id) & _is_among(EXECUTION.c.last_known_state, State.COMPLETE)
    onward = (
        reached.join(taken, (taken.c.artifact_id == reached.c.id) & _is_among(taken.c.type, *INPUTS))
        .join(EXECUTION, computed)
        .join(given, (given.c.execution_id == EXECUTION.c.id) & _is_among(given.c.type, *OUTPUTS))
    )
    reached = reached.union(sql.select(given.c.artifact_id).select_from(onward))
    return sql.select(EVENT.c.execution_id).where(EVENT.c.artifact_id.in_(sql.select(reached.c.id))).distinct()


def _is_among(column: sql.ColumnElement[int], *numbers: int) -> sql.ColumnElement[bool]:
    return column.in_([sql.literal_column(str(int(number))) for number in numbers])
