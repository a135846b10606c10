"""Check that a database has ML Metadata's schema, or give an empty one that schema. None is ever migrated."""

import contextlib
import time

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.store.backend import Conflict
from kubeflow_adapter.store.sql import schema
from kubeflow_adapter.store.sql.cursor import Cursor
from kubeflow_adapter.store.sql.database import Again, Database, NoStore, no_store
from kubeflow_adapter.store.sql.drivers import Fault

_VERSIONS = "SELECT schema_version FROM MLMDEnv"
_SECONDS_FOR_A_RIVAL = 5


def prepare(database: Database, may_create: bool) -> None:
    try:
        versions = database.using(lambda cursor: _versions(database, cursor))
    except NoStore:
        if not may_create:
            raise
        versions = []
        _create_database(database)
    if not (versions or may_create):
        raise no_store(database.location)
    started = time.monotonic()
    while not versions:
        with contextlib.suppress(Conflict):  # With ML Metadata's own client, which takes no lock.
            versions = database.write(lambda cursor: _create_tables(database, cursor, started))
    if versions != [schema.VERSION]:
        found = " and ".join(map(str, versions))
        cause = f"The store {database.location} has ML Metadata's schema {found}, and this release knows only 10"
        older = "Upgrade it with ML Metadata's own client, or name another with --store."
        raise BadInput(cause, fix=older if max(versions) < schema.VERSION else "Upgrade kubeflow-adapter.")


def _versions(database: Database, cursor: Cursor) -> list[int]:
    try:
        return [version for (version,) in cursor.run(_VERSIONS)]
    except database.driver.error as error:
        if database.fault_of(error) is not Fault.OTHER:
            raise
        if "mlmdenv" in _tables(database, cursor):  # A rival has just made it, or it is not what it seems.
            return [version for (version,) in cursor.run(_VERSIONS)]
        return []


def _create_database(database: Database) -> None:
    try:
        with contextlib.suppress(Conflict):
            database.outlasting(database.driver.create_database)
    except BadInput as error:
        cause = f"There is no database {database.location.database}, and it cannot be created. {error.cause}"
        raise type(error)(cause, fix="Check its name, or have it created.") from None


def _create_tables(database: Database, cursor: Cursor, started: float) -> list[int]:
    """MySQL commits each table by itself. So the version's table comes first, and its row last.

    Whoever finds that table empty can then finish what a killed process began.
    """
    lock, unlock = database.driver.creating
    if lock:
        cursor.run(lock)
    try:
        present = _tables(database, cursor)
        if "mlmdenv" in present and (versions := [version for (version,) in cursor.run(_VERSIONS)]):
            return versions
        if "mlmdenv" not in present and (others := present & {name.lower() for name in schema.TABLES}):
            if database.location.kind == "mysql" and time.monotonic() < started + _SECONDS_FOR_A_RIVAL:
                raise Again("ML Metadata's own client is creating the tables")
            cause = (
                f"The database {database.location} has a table {min(others)}, but no version of ML Metadata's schema"
            )
            raise BadInput(cause, fix="Name an empty database, or a store of ML Metadata 1.14 or newer.")
        needs_keys = _needs_keys(cursor)
        for table in (table for table in schema.TABLES if table.lower() not in present):
            for statement in schema.statements_for(table, cursor.dialect, needs_keys):
                cursor.run(statement)
        _add_base_types(cursor)
        cursor.insert_all("MLMDEnv", [{"schema_version": schema.VERSION}])
        return [schema.VERSION]
    finally:
        if unlock:
            cursor.run(unlock)


def _needs_keys(cursor: Cursor) -> bool:
    """Managed MySQL servers often refuse a table that has no primary key."""
    asking = "SHOW VARIABLES WHERE variable_name = 'sql_require_primary_key' AND value = 'ON'"
    return cursor.dialect == "mysql" and bool(cursor.run(asking))


def _add_base_types(cursor: Cursor) -> None:
    present = {name for (name,) in cursor.run("SELECT name FROM Type")}
    for family, names in schema.BASE_TYPES.items():
        for name in (name for name in names if name not in present):
            cursor.insert("Type", {"name": name, "type_kind": schema.TYPE_KINDS[family]})


def _tables(database: Database, cursor: Cursor) -> set[str]:
    return {name.lower() for (name,) in cursor.run(database.driver.tables)}
