"""All that differs between the three databases' drivers: how to connect, and what their errors mean.

Each connection commits every statement by itself, so a read is one round trip. A write begins its own transaction.
"""

import abc
import configparser
import contextlib
import enum
import os
import re
import sqlite3
import ssl
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any
from urllib.parse import urlencode

from kubeflow_adapter.errors import BadInput, needing
from kubeflow_adapter.store import sqlite_turns
from kubeflow_adapter.store.location import Location
from kubeflow_adapter.store.mysql_options import Options

_CONNECT_SECONDS = 10


class Fault(enum.Enum):
    """What an error of a driver's comes to."""

    DUPLICATE = enum.auto()
    BUSY = enum.auto()  # A lock, a deadlock or another's creating the tables. Going again soon will do.
    AWAY = enum.auto()  # The server is down, full or cut off, which may pass.
    NO_DATABASE = enum.auto()
    LOGIN = enum.auto()
    RIGHTS = enum.auto()
    UNWRITABLE = enum.auto()
    OTHER = enum.auto()


class Driver(abc.ABC):
    dialect: str
    error: type[Exception]
    tables: str  # What lists the database's tables.
    begin = "BEGIN"
    settings: tuple[str, ...] = ()  # The first statements on each connection.
    creating = ("", "")  # What takes a lock on the creation of the tables, and what gives it back.

    def __init__(self, location: Location) -> None:
        self.location = location

    @abc.abstractmethod
    def connect(self) -> Any: ...

    @abc.abstractmethod
    def create_database(self) -> None:
        """Unless it is there."""

    @abc.abstractmethod
    def fault_of(self, error: Any) -> Fault: ...

    def words_of(self, error: Exception) -> str:
        return str(error)

    def turn(self) -> AbstractContextManager[None]:
        """To be held for as long as a connection is in use."""
        return contextlib.nullcontext()


class Sqlite(Driver):
    dialect, error, tables = "sqlite", sqlite3.Error, "SELECT name FROM sqlite_master WHERE type = 'table'"
    begin = "BEGIN IMMEDIATE"  # Otherwise two that have both read could not both go on to write.
    settings = ("PRAGMA page_size = 1024",)  # For a new file. A step adds a little to each of forty tables and indexes.

    def connect(self) -> sqlite3.Connection:
        place = self.location
        uri = ":memory:" if place.kind == "memory" else f"{place.path.as_uri()}?{urlencode(place.options)}"
        return sqlite3.connect(uri, uri=True, timeout=0.5, isolation_level=None, check_same_thread=False)

    def create_database(self) -> None:
        self.connect().close()

    def fault_of(self, error: sqlite3.Error) -> Fault:
        words = {"UNIQUE constraint": Fault.DUPLICATE, "is locked": Fault.BUSY}
        words |= dict.fromkeys(("is full", "readonly", "disk I/O error", "unable to open"), Fault.UNWRITABLE)
        return next((fault for text, fault in words.items() if text in str(error)), Fault.OTHER)

    def turn(self) -> AbstractContextManager[None]:
        return sqlite_turns.turn()


class MySql(Driver):
    dialect, tables = "mysql", "SELECT table_name FROM information_schema.tables WHERE table_schema = database()"
    settings = (
        # ML Metadata's client sends UTF-8 and calls it latin1. Only by doing the same do we see the same texts.
        "SET NAMES latin1",
        "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",  # It locks no gaps between rows.
    )
    creating = ("SELECT GET_LOCK('kubeflow-adapter', 60)", "SELECT RELEASE_LOCK('kubeflow-adapter')")
    _FAULTS = (
        (Fault.DUPLICATE, (1062,)),
        (Fault.BUSY, (1020, 1050, 1061, 1205, 1213, 1412)),
        (Fault.AWAY, (0, 1040, 1047, 1053, 1203, 1317, 1927, 2002, 2003, 2006, 2013, 4031)),
        (Fault.NO_DATABASE, (1049,)),
        (Fault.LOGIN, (1044, 1045, 1129, 1130, 1524, 1698, 1820, 1862, 2026, 2059, 3118, 3159, 4151)),
        (Fault.RIGHTS, (1142, 1143, 1227)),
        (Fault.UNWRITABLE, (3, 1021, 1030, 1036, 1114, 1290, 1792, 1836)),
    )

    def __init__(self, location: Location) -> None:
        import pymysql

        super().__init__(location)
        self._connect, self.error = pymysql.connect, pymysql.Error
        self._options = Options.of(location.options, location.authority)

    def connect(self) -> Any:
        return self._log_in(self.location.database)

    def create_database(self) -> None:
        with self._log_in(None) as connection, connection.cursor() as cursor:
            cursor.execute("CREATE DATABASE IF NOT EXISTS `{}`".format(self.location.database.replace("`", "``")))

    def _log_in(self, database: str | None) -> Any:
        place = self.location
        login = {"user": place.user or None, "password": place.password.encode(), "database": database}
        options = {"connect_timeout": _CONNECT_SECONDS, "read_timeout": 120} | self._options.for_pymysql()
        try:
            return self._connect(host=place.host or None, port=place.port, autocommit=True, **login, **options)
        except configparser.Error:  # Its message quotes the file, which may hold a password.
            raise BadInput("The store's read_default_file cannot be read", fix="Begin it with [client].") from None

    def fault_of(self, error: Any) -> Fault:
        if _is_refusal_of_tls(error.__context__):
            return Fault.LOGIN
        return next((fault for fault, numbers in self._FAULTS if error.args and error.args[0] in numbers), Fault.OTHER)

    def words_of(self, error: Exception) -> str:
        return str(error.args[-1]) if isinstance(error, self.error) and error.args else str(error)


class PostgreSql(Driver):
    dialect, tables = "postgresql", "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    begin = "BEGIN; SET LOCAL lock_timeout = '5s'"  # By itself it would wait for a paused rival for ever.
    creating = ("SELECT pg_advisory_xact_lock(hashtext('kubeflow-adapter'))", "")
    _FAULTS = (  # By how its SQLSTATE begins.
        (Fault.DUPLICATE, ("23505",)),
        (Fault.BUSY, ("40", "42P04", "42P07", "42710", "55006", "55P03")),
        (Fault.AWAY, ("08", "53300", "57P")),
        (Fault.RIGHTS, ("42501",)),
        (Fault.UNWRITABLE, ("25006", "53100")),
    )
    # An error in connecting has no SQLSTATE, only words.
    _NO_DATABASE = re.compile(r'database ".*" does not exist')
    _REFUSED = re.compile(
        r"FATAL|password|certificate|SSL (error|was required)|key file|invalid |missing |must be"
        r"|sslmode|service|authentication|GSSAPI"
    )
    _PASSING = re.compile(
        r"starting up|shutting down|recovery|not (yet )?accepting|too many|slots|unexpected eof", re.I
    )

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        with needing("postgresql", f"The store {location}"), _apart_from_tensorflow():
            import psycopg
        self._connect, self.error = psycopg.connect, psycopg.Error

    def connect(self) -> Any:
        return self._log_in(self.location.database)

    def create_database(self) -> None:
        name = self.location.database
        with self._log_in("postgres") as connection:
            if not connection.execute("SELECT 1 FROM pg_database WHERE datname = %s", [name]).rowcount:
                connection.execute('CREATE DATABASE "{}"'.format(name.replace('"', '""')))

    def _log_in(self, database: str) -> Any:
        from psycopg.conninfo import make_conninfo

        place = self.location
        login = {"host": place.host, "port": place.port, "user": place.user, "password": place.password}
        usual = {"connect_timeout": _CONNECT_SECONDS, "keepalives_idle": 30, "application_name": "kubeflow-adapter"}
        fixed = {"dbname": database, "client_encoding": "utf8"}
        with self._trusting() as tls:
            given = {**usual, **login, **place.options, **tls, **fixed}
            options = {name: str(value) for name, value in given.items() if value}
            # A pooler such as PgBouncer may lose prepared statements.
            return self._connect(make_conninfo(**options), autocommit=True, prepare_threshold=None)

    def fault_of(self, error: Any) -> Fault:
        if error.sqlstate:
            return next((fault for fault, starts in self._FAULTS if error.sqlstate.startswith(starts)), Fault.OTHER)
        if type(error).__name__ in ("DataError", "ProgrammingError"):  # A value or an option that psycopg refuses.
            return Fault.OTHER
        if self._NO_DATABASE.search(text := str(error)):
            return Fault.NO_DATABASE
        return Fault.LOGIN if self._REFUSED.search(text) and not self._PASSING.search(text) else Fault.AWAY

    def words_of(self, error: Exception) -> str:
        """Without the statement and the values that follow."""
        return re.split(r"\n(LINE|DETAIL|CONTEXT)|Multiple connection attempts", str(error))[0]

    @contextlib.contextmanager
    def _trusting(self) -> Iterator[dict[str, str]]:
        """libpq reads an authority only from a file, and the one in psycopg's wheel cannot find the system's."""
        options = self.location.options
        mode = options.get("sslmode", "")
        if options.get("sslrootcert") == "system":
            import certifi

            roots = ssl.get_default_verify_paths().cafile or certifi.where()
            yield {"sslmode": "verify-full", "sslrootcert": roots}
        elif self.location.authority and mode != "disable" and "sslrootcert" not in options:
            with tempfile.NamedTemporaryFile("w", suffix=".pem") as file:
                print(self.location.authority, file=file, flush=True)
                yield {"sslmode": mode if mode == "verify-ca" else "verify-full", "sslrootcert": file.name}
        else:
            yield {}


def driver_for(location: Location) -> Driver:
    kinds: dict[str, type[Driver]] = {"mysql": MySql, "postgresql": PostgreSql}
    return kinds.get(location.kind, Sqlite)(location)


@contextlib.contextmanager
def _apart_from_tensorflow() -> Iterator[None]:
    """TensorFlow shows its own TLS library to all that is loaded later. libpq would call a mix of two, and abort."""
    flags = sys.getdlopenflags()
    if "tensorflow" in sys.modules and sys.platform == "linux":
        sys.setdlopenflags(flags | os.RTLD_DEEPBIND)
    try:
        yield
    finally:
        sys.setdlopenflags(flags)


def _is_refusal_of_tls(error: BaseException | None) -> bool:
    return isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError | ssl.SSLSyscallError)
