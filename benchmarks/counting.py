"""Count a SQL store's queries and transactions, and the records that they read."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

from kubeflow_adapter.store.sql.database import Database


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
