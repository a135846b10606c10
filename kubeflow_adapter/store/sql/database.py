"""Reads and transactions that outlast a short loss of the database, and say why when they cannot."""

import contextlib
import os
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from kubeflow_adapter.errors import AdapterError, BadInput, StoreUnavailable
from kubeflow_adapter.retrying import Done
from kubeflow_adapter.store import waiting
from kubeflow_adapter.store.backend import Conflict
from kubeflow_adapter.store.location import CA_VARIABLE, PASSWORD_VARIABLE, Location
from kubeflow_adapter.store.sql.cursor import Cursor
from kubeflow_adapter.store.sql.drivers import Driver, Fault, driver_for


class Again(Exception):
    """Raised within a transaction that has met a rival's, and will succeed if it is made anew."""


class NoStore(StoreUnavailable):
    """The server answers, and lacks the database or its tables."""


class Database:
    """Threads may share it, and so may a process that is forked."""

    def __init__(self, location: Location, *, patient: bool) -> None:
        self.location, self.driver = location, driver_for(location)
        self._waits_for_server = patient  # It always does once the server has answered.
        self._process, self._lock = os.getpid(), threading.RLock()
        self._connection: Any = None

    def read(self, query: str, **values: Any) -> Sequence[Any]:
        return self.using(lambda cursor: cursor.run(query, **values))

    def write(self, work: Callable[[Cursor], Done]) -> Done:
        """Do some work in one transaction. It may be done again, also when it has landed and only its reply is lost."""

        def in_transaction(cursor: Cursor) -> Done:
            cursor.run(self.driver.begin)
            done = work(cursor)
            cursor.run("COMMIT")
            return done

        return self.using(in_transaction)

    def using(self, work: Callable[[Cursor], Done]) -> Done:
        return self.outlasting(lambda: self._once(work))

    def outlasting(self, work: Callable[[], Done]) -> Done:
        try:
            return waiting.outlast(self.location, work, self._may_pass, waiting.patience())
        except (self.driver.error, Again, UnicodeError, OverflowError) as error:
            raise self._explained(error) from None

    def fault_of(self, error: BaseException) -> Fault:
        if isinstance(error, self.driver.error):
            return self.driver.fault_of(error)
        return Fault.BUSY if isinstance(error, Again) else Fault.OTHER

    def _once(self, work: Callable[[Cursor], Done]) -> Done:
        if self._process != os.getpid():
            self._process, self._lock = os.getpid(), threading.RLock()
            if self.location.kind != "memory":  # A forked process must not use its parent's socket or file.
                self._connection = None
        callers_own = sys.exc_info()[1]
        with self.driver.turn(), self._lock:
            try:
                return work(Cursor((self._connection or self._connect()).cursor(), self.driver.dialect))
            except BaseException as error:
                interruption = _interruption_behind(error, callers_own)
                self._recover(interruption or error)
                if interruption:
                    raise interruption from None
                raise

    def _connect(self) -> Any:
        self._connection = connection = self.driver.connect()
        self._close = weakref.finalize(self, _close, connection, self.driver, os.getpid())
        self._waits_for_server = True
        for statement in self.driver.settings:
            connection.cursor().execute(statement)
        return connection

    def _recover(self, error: BaseException) -> None:
        """After anything but a lost race, a server may be in the middle of an answer. Then only a new start is safe."""
        if self._connection is None:
            return
        if self.fault_of(error) in (Fault.DUPLICATE, Fault.BUSY) or not self.location.is_server:
            with contextlib.suppress(self.driver.error):
                self._connection.rollback()
                return
        self._connection = None
        self._close()

    def _may_pass(self, error: Exception) -> bool:
        fault = self.fault_of(error)
        return fault is Fault.BUSY or (fault is Fault.AWAY and self._waits_for_server)

    def _explained(self, error: Exception) -> Exception:
        place, fault = self.location, self.fault_of(error)
        cause = place.shown(self.driver.words_of(error))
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
        fix = (
            "Check that it is a SQLite file, or choose another --store." if place.kind == "sqlite" else "Check its URL."
        )
        return BadInput(f"The store {place} cannot be used ({cause})", fix=fix)


def no_store(location: Location) -> NoStore:
    return NoStore(f"There is no store at {location}", fix="Name yours with --store.")


def _interruption_behind(error: BaseException, callers_own: BaseException | None) -> BaseException | None:
    """Ctrl-C in the middle of a call can make psycopg raise an error of its own, which would be retried."""
    behind = error.__context__
    while behind is not None and behind is not callers_own:
        if isinstance(behind, AdapterError) or not isinstance(behind, Exception):
            return behind
        behind = behind.__context__
    return None


def _close(connection: Any, driver: Driver, process: int) -> None:
    """A forked process would end its parent's session."""
    if process == os.getpid():
        with driver.turn(), contextlib.suppress(driver.error):
            connection.close()
