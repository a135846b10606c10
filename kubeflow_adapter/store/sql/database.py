"""Reads and transactions that outlast a short loss of the database, and say why when they cannot."""

import functools
import os
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import sqlalchemy as sql
from sqlalchemy.exc import DBAPIError, StatementError

from kubeflow_adapter.errors import BadInput, StoreUnavailable
from kubeflow_adapter.retrying import Done
from kubeflow_adapter.store import waiting
from kubeflow_adapter.store.backend import Conflict
from kubeflow_adapter.store.location import CA_VARIABLE, PASSWORD_VARIABLE, Location
from kubeflow_adapter.store.sql.drivers import Fault, driver_for

_engines: weakref.WeakSet[sql.Engine] = weakref.WeakSet()


class Again(Exception):
    """Raised within a transaction that has met a rival's, and will succeed if it is made anew."""


class NoStore(StoreUnavailable):
    """The server answers, and lacks the database or its tables."""


class Database:
    """Threads may share it, and so may a process that is forked."""

    def __init__(self, location: Location) -> None:
        self.location, self.driver = location, driver_for(location)
        self.waits_for_server = True
        if location.kind == "memory":
            self.engine = sql.create_engine("sqlite://", creator=self.driver.connect, poolclass=sql.StaticPool)
            return
        self.engine = _shared_engine(location)
        with self.driver.turn():
            self.engine.dispose()  # The file or the database may have been replaced since it was last opened.

    def read(self, query: sql.Executable, **values: Any) -> Sequence[sql.Row[Any]]:
        return self.using(lambda connection: connection.execute(query, values).all())

    def write(self, work: Callable[[sql.Connection], Done]) -> Done:
        """Do some work in one transaction. It may be done again, also when it has landed and only its reply is lost."""

        def in_transaction(connection: sql.Connection) -> Done:
            connection.exec_driver_sql(self.driver.begin)
            done = work(connection)
            connection.commit()
            return done

        return self.using(in_transaction)

    def using(self, work: Callable[[sql.Connection], Done]) -> Done:
        def once() -> Done:
            with self.driver.turn(), self.engine.connect() as connection:
                return work(connection)

        return self.outlasting(once)

    def outlasting(self, work: Callable[[], Done]) -> Done:
        try:
            return waiting.outlast(self.location, work, self._may_pass, waiting.patience())
        except (StatementError, Again, UnicodeError, self.engine.dialect.loaded_dbapi.Error) as error:
            raise self._explained(error) from None

    def fault_of(self, error: Exception) -> Fault:
        if isinstance(error, Again):
            return Fault.BUSY
        original = error.orig if isinstance(error, DBAPIError) else error
        is_of_driver = isinstance(original, self.engine.dialect.loaded_dbapi.Error)
        return self.driver.fault_of(original) if is_of_driver else Fault.OTHER

    def _may_pass(self, error: Exception) -> bool:
        fault = self.fault_of(error)
        return fault is Fault.BUSY or (fault is Fault.AWAY and self.waits_for_server)

    def _explained(self, error: Exception) -> Exception:
        """SQLAlchemy's own message would quote the statement and its values."""
        place, fault, original = self.location, self.fault_of(error), getattr(error, "orig", error)
        cause = place.shown(str(original.args[-1] if place.kind == "mysql" and original.args else original))
        if fault is Fault.DUPLICATE:
            return Conflict(cause)
        if fault is Fault.NO_DATABASE:
            return no_store(place)
        if fault is Fault.BUSY:
            return waiting.silent(place, cause, "End the process that holds its lock.")
        if fault is Fault.AWAY:
            return waiting.silent(place, cause, "Check that the server is up, and its host and port.")
        if fault is Fault.UNWRITABLE:
            return waiting.unwritable(place, cause)
        if fault is Fault.LOGIN:
            is_of_tls = any(word in cause.lower() for word in ("ssl", "certificate", "insecure transport"))
            tls = f"Check the TLS options in its URL, or set {CA_VARIABLE}."
            fix = tls if is_of_tls else f"Check the user, its rights, and {PASSWORD_VARIABLE}."
            return BadInput(f"The login to the store {place} failed ({cause})", fix=fix)
        if fault is Fault.RIGHTS:
            fix = "Questions need the right to read its tables, and runs the right to write them too."
            return BadInput(f"The store {place} does not let this user do that ({cause})", fix=fix)
        return BadInput(f"The store {place} cannot be used for this ({cause})", fix="Check that, and --store.")


def no_store(location: Location) -> NoStore:
    return NoStore(f"There is no store at {location}", fix="Name yours with --store.")


@functools.lru_cache(maxsize=8)
def _shared_engine(location: Location) -> sql.Engine:
    """An engine keeps the SQL that it has compiled, and a process may open one store many times."""
    driver = driver_for(location)
    more = {"use_native_hstore": False} if location.kind == "postgresql" else {}
    engine = sql.create_engine(
        f"{driver.dialect}://", creator=driver.connect, poolclass=sql.QueuePool, max_overflow=-1, **more
    )

    @sql.event.listens_for(engine, "connect")  # This comes after SQLAlchemy's own settings.
    def apply_settings(connection: Any, _: object) -> None:
        for statement in driver.settings:
            connection.cursor().execute(statement)

    _engines.add(engine)
    return engine


def _leave_connections_to_parent() -> None:
    for engine in _engines:
        engine.dispose(close=False)


os.register_at_fork(after_in_child=_leave_connections_to_parent)
