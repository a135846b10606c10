"""Every question that we ask a database. Each is one statement, so it sees one moment."""

import functools
from typing import Literal

from kubeflow_adapter.store import EventType, Family, State
from kubeflow_adapter.store.records.artifacts import BLESSED, JUDGED_ID
from kubeflow_adapter.store.records.events import INPUTS, OUTPUTS
from kubeflow_adapter.store.sql.rows import VALUE_COLUMNS
from kubeflow_adapter.store.sql.schema import TYPE_KINDS

By = Literal["ids", "external ids", "type", "type and name", "uri", "text", "context", "execution", "child"]

LAST_EXECUTION_ID = "SELECT max(id) FROM Execution"
IDS_OF_CONTEXTS = "SELECT external_id, id FROM Context WHERE external_id IN (:ids)"

_MEMBERS = {
    "artifact": "SELECT artifact_id FROM Attribution WHERE context_id = :id",
    "execution": "SELECT execution_id FROM Association WHERE context_id = :id",
    "context": "SELECT context_id FROM ParentContext WHERE parent_context_id = :id",
}


@functools.cache
def records(family: Family, by: By) -> str:
    """A row for each property of each record that is found."""
    table = family.title()
    own = {"artifact": "r.state, r.uri, t.name,", "execution": "r.last_known_state,", "context": ""}[family]
    # As in ML Metadata, a name alone means the type that has no version.
    of_type = f"""r.type_id IN (
        SELECT id FROM Type WHERE name = :type_name AND type_kind = {TYPE_KINDS[family]} AND version IS NULL)"""
    conditions = {
        "ids": "r.id IN (:ids)",
        "external ids": "r.external_id IN (:ids)",
        "uri": "r.uri = :uri",
        "type": of_type,
        "type and name": f"{of_type} AND r.name = :name",
        # Asking for both kinds of property lets it use the index.
        "text": f"""r.id IN (SELECT {family}_id FROM {table}Property
            WHERE name = :name AND is_custom_property IN (FALSE, TRUE) AND string_value = :text)""",
        "context": f"r.id IN ({_MEMBERS[family]})",
        "execution": "r.id IN (SELECT context_id FROM Association WHERE execution_id = :id)",
        "child": "r.id IN (SELECT parent_context_id FROM ParentContext WHERE context_id = :id)",
    }
    return f"""
        SELECT r.id, r.type_id, r.name, r.external_id, r.create_time_since_epoch, r.last_update_time_since_epoch,
            {own} p.name, p.is_custom_property, {", ".join(f"p.{column}" for column in VALUE_COLUMNS)}
        FROM {table} r LEFT JOIN {table}Property p ON p.{family}_id = r.id
        {"LEFT JOIN Type t ON t.id = r.type_id" * (family == "artifact")}
        WHERE {conditions[by]}"""


def types(only_named: bool) -> str:
    """A row for each property of each type, with the name of the type that it derives from."""
    return f"""
        SELECT t.id, t.type_kind, t.name, t.version, base.name, p.name, p.data_type
        FROM Type t LEFT JOIN TypeProperty p ON p.type_id = t.id
        LEFT JOIN ParentType link ON link.type_id = t.id LEFT JOIN Type base ON base.id = link.parent_type_id
        {"WHERE t.name = :name AND coalesce(t.version, '') = :version" * only_named}"""


def events(of: Literal["artifact", "execution"], on_postgresql: bool) -> str:
    """A row for each step of each event's path. No column orders the steps. They are in the order of their rows."""
    return f"""
        SELECT e.id, e.execution_id, e.artifact_id, e.type, e.milliseconds_since_epoch, p.step_key, p.step_index
        FROM Event e LEFT JOIN EventPath p ON p.event_id = e.id
        WHERE e.{of}_id IN (:ids) {"ORDER BY p.ctid" * on_postgresql}"""


def history(of_outputs: bool, on_mysql: bool) -> str:
    """A page of a `History`. All else is asked of each member in turn, so the database walks one index backwards."""
    return f"""
        SELECT m.artifact_id FROM Attribution m WHERE m.context_id = :id AND {_is_wanted(of_outputs, on_mysql)}
        ORDER BY m.artifact_id DESC LIMIT :most"""


def blessings(of_outputs: bool, on_mysql: bool) -> str:
    """The same, along the index that has the ids of the models that were judged."""
    return f"""
        SELECT m.int_value, m.artifact_id FROM ArtifactProperty m
        WHERE m.name = '{JUDGED_ID}' AND m.is_custom_property = TRUE AND m.int_value IS NOT NULL
        AND (SELECT coalesce(v.int_value, v.double_value) FROM ArtifactProperty v
            WHERE v.artifact_id = m.artifact_id AND v.name = '{BLESSED}' AND v.is_custom_property = TRUE) = 1
        AND (SELECT c.id FROM Attribution c WHERE c.context_id = :id AND c.artifact_id = m.artifact_id) IS NOT NULL
        AND {_is_wanted(of_outputs, on_mysql)}
        ORDER BY m.int_value DESC, m.artifact_id DESC LIMIT :most"""


def _is_wanted(of_outputs: bool, on_mysql: bool) -> str:
    """A condition on `m.artifact_id`."""
    name = "CAST(CONVERT(p.step_key USING latin1) AS BINARY)" if on_mysql else "p.step_key"  # Case counts.
    is_output = f"""AND (
        SELECT e.id FROM Event e JOIN Association s ON s.context_id = :id AND s.execution_id = e.execution_id
        JOIN Execution x ON x.id = e.execution_id LEFT JOIN EventPath p ON p.event_id = e.id
        WHERE e.artifact_id = m.artifact_id AND e.type IN {_among(*OUTPUTS, EventType.INTERNAL_OUTPUT)}
        AND x.last_known_state IN {_among(State.COMPLETE, State.CACHED)} AND (:output = '' OR {name} = :output)
        LIMIT 1) IS NOT NULL"""
    return f"""m.artifact_id <= :up_to
        AND (SELECT t.name FROM Type t JOIN Artifact a ON a.type_id = t.id WHERE a.id = m.artifact_id) = :type_name
        {is_output * of_outputs}"""


def downstream() -> str:
    """From artifacts to the executions that computed something from them, to what those gave, and so on."""
    return f"""
        WITH RECURSIVE reached(id) AS (
            SELECT id FROM Artifact WHERE id IN (:ids)
            UNION SELECT given.artifact_id FROM reached
            JOIN Event taken ON taken.artifact_id = reached.id AND taken.type IN {_among(*INPUTS)}
            JOIN Execution x ON x.id = taken.execution_id AND x.last_known_state IN {_among(State.COMPLETE)}
            JOIN Event given ON given.execution_id = x.id AND given.type IN {_among(*OUTPUTS)})
        SELECT DISTINCT execution_id FROM Event WHERE artifact_id IN (SELECT id FROM reached)"""


def _among(*numbers: int) -> str:
    return f"({', '.join(str(int(number)) for number in numbers)})"
