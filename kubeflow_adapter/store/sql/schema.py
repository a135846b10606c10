"""The tables and indexes of ML Metadata's schema 10, which every release from 1.14 to 1.21 has.

No name is quoted, so PostgreSQL has them in lower case.
"""

from collections.abc import Iterator

from kubeflow_adapter.store import Family

VERSION = 10

# The types that others derive from, in the order of ML Metadata's numbers for them, from 1.
BASE_TYPES: dict[Family, tuple[str, ...]] = {
    "artifact": ("mlmd.Dataset", "mlmd.Model", "mlmd.Metrics", "mlmd.Statistics"),
    "execution": ("mlmd.Train", "mlmd.Transform", "mlmd.Process", "mlmd.Evaluate", "mlmd.Deploy"),
    "context": (),
}
TYPE_KINDS: dict[Family, int] = {"execution": 0, "artifact": 1, "context": 2}

_TIMES = ("create_time_since_epoch", "last_update_time_since_epoch")
_OF_RECORDS = (
    f"external_id VARCHAR(255), {_TIMES[0]} BIGINT NOT NULL DEFAULT 0, {_TIMES[1]} BIGINT NOT NULL DEFAULT 0,"
    " UNIQUE (type_id, name), UNIQUE (external_id)"
)

TABLES = {
    "MLMDEnv": "schema_version INTEGER NOT NULL, PRIMARY KEY (schema_version)",
    "Type": """id {key}, name VARCHAR(255) NOT NULL, version VARCHAR(255), type_kind SMALLINT NOT NULL,
        description TEXT, input_type TEXT, output_type TEXT, external_id VARCHAR(255), UNIQUE (external_id)""",
    "TypeProperty": """type_id INTEGER NOT NULL, name VARCHAR(255) NOT NULL, data_type INTEGER,
        PRIMARY KEY (type_id, name)""",
    "ParentType": "type_id INTEGER NOT NULL, parent_type_id INTEGER NOT NULL, PRIMARY KEY (type_id, parent_type_id)",
    "Artifact": "id {key}, type_id INTEGER NOT NULL, uri TEXT, state INTEGER, name VARCHAR(255), " + _OF_RECORDS,
    "Execution": "id {key}, type_id INTEGER NOT NULL, last_known_state INTEGER, name VARCHAR(255), " + _OF_RECORDS,
    "Context": "id {key}, type_id INTEGER NOT NULL, name VARCHAR(255) NOT NULL, " + _OF_RECORDS,
    "ParentContext": """context_id INTEGER NOT NULL, parent_context_id INTEGER NOT NULL,
        PRIMARY KEY (context_id, parent_context_id)""",
    "Event": """id {key}, artifact_id INTEGER NOT NULL, execution_id INTEGER NOT NULL, type INTEGER NOT NULL,
        milliseconds_since_epoch BIGINT, UNIQUE (artifact_id, execution_id, type)""",
    "EventPath": "event_id INTEGER NOT NULL, is_index_step BOOLEAN NOT NULL, step_index INTEGER, step_key TEXT",
    "Association": """id {key}, context_id INTEGER NOT NULL, execution_id INTEGER NOT NULL,
        UNIQUE (context_id, execution_id)""",
    "Attribution": """id {key}, context_id INTEGER NOT NULL, artifact_id INTEGER NOT NULL,
        UNIQUE (context_id, artifact_id)""",
    **{
        f"{family.title()}Property": f"""{family}_id INTEGER NOT NULL, name VARCHAR(255) NOT NULL,
        is_custom_property BOOLEAN NOT NULL, int_value INTEGER, double_value {{double}}, string_value {{text}},
        byte_value {{bytes}}, proto_value {{bytes}}, bool_value BOOLEAN,
        PRIMARY KEY ({family}_id, name, is_custom_property)"""
        for family in BASE_TYPES
    },
}

_INDEXED = {
    "Type": ("external_id", "name"),
    "Artifact": (*_TIMES, "external_id", "uri"),
    "Execution": (*_TIMES, "external_id"),
    "Context": (*_TIMES, "external_id"),
    "ParentContext": ("parent_context_id",),
    "Event": ("execution_id",),
    "EventPath": ("event_id",),
}
_COLUMN_TYPES = {
    "sqlite": ("INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT", "DOUBLE", "TEXT", "BLOB"),
    # Given a length, MySQL picks the kind of TEXT or BLOB that holds it, in its widest encoding.
    "mysql": ("INTEGER NOT NULL AUTO_INCREMENT PRIMARY KEY", "DOUBLE", "TEXT(4194303)", "BLOB(16777215)"),
    "postgresql": ("SERIAL NOT NULL PRIMARY KEY", "DOUBLE PRECISION", "TEXT", "BYTEA"),
}


def statements_for(table: str, dialect: str, needs_key: bool = False) -> Iterator[str]:
    """Those that create it. With `needs_key`, one that has no key gets a column that ML Metadata never names."""
    columns = TABLES[table].format_map(
        dict(zip(("key", "double", "text", "bytes"), _COLUMN_TYPES[dialect], strict=True))
    )
    columns += ", row_id BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY" * (needs_key and "PRIMARY KEY" not in columns)
    yield f"CREATE TABLE {table} ({' '.join(columns.split())})" + " ENGINE=InnoDB" * (dialect == "mysql")

    def indexed(column: str) -> str:  # MySQL indexes only the start of a text.
        return column + "(255)" * (dialect == "mysql" and column in ("uri", "string_value"))

    for column in _INDEXED.get(table, ()):
        yield f"CREATE INDEX idx_{table.lower()}_{column} ON {table} ({indexed(column)})"
    if (family := table.removesuffix("Property").lower()) in BASE_TYPES and table.endswith("Property"):
        for kind in ("double", "int", "string"):
            columns = f"name, is_custom_property, {indexed(f'{kind}_value')}"
            only = f" WHERE {kind}_value IS NOT NULL" * (dialect == "sqlite")
            yield f"CREATE INDEX idx_{family}_property_{kind} ON {table} ({columns}){only}"
