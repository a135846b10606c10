"""Count a SQL store's queries and transactions, the records that they read, and the time that is spent in any store."""

import contextlib
import inspect
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.mlmd.backend import MlmdBackend
from kubeflow_adapter.store.sql.backend import SqlBackend
from kubeflow_adapter.store.sql.database import Database
from kubeflow_adapter.store.tables import Tables


@dataclass
class Traffic:
    calls: list[str] = field(default_factory=list)
    rows: int = 0

    @property
    def writes(self) -> int:
        return self.calls.count("write")


@contextlib.contextmanager
def counted() -> Iterator[Traffic]:
    traffic, plain = Traffic(), Database.using

    def using(self: Database, work: Callable[..., Any]) -> Any:
        traffic.calls.append("write" if work.__name__ == "in_transaction" else "read")
        done = plain(self, work)
        if traffic.calls[-1] == "read":  # A record has a row for each property, and its id comes first in each.
            traffic.rows += len({row if isinstance(row, int) else row[0] for row in done or ()})
        return done

    with mock.patch.object(Database, "using", using):
        yield traffic


@dataclass
class Clock:
    seconds: float = 0
    depth: int = 0


@contextlib.contextmanager
def time_in_store() -> Iterator[Clock]:
    """It runs within any method of a store or of its backend, so turning rows into records counts too."""
    clock = Clock()

    def timed(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            clock.depth, started = clock.depth + 1, time.perf_counter()
            try:
                return method(*arguments, **keywords)
            finally:
                clock.depth -= 1
                clock.seconds += 0 if clock.depth else time.perf_counter() - started

        return call

    with contextlib.ExitStack() as stack:
        for kind in (Store, Tables, SqlBackend, MlmdBackend):
            for name, method in list(vars(kind).items()):
                if inspect.isfunction(method) and not name.startswith("_"):
                    stack.enter_context(mock.patch.object(kind, name, timed(method)))
        yield clock
