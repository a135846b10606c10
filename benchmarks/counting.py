"""Count the calls to a store, and the rows that they read."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

from kubeflow_adapter.store.mlmd.connection import Connection


@dataclass
class Traffic:
    calls: list[str] = field(default_factory=list)
    rows: int = 0

    @property
    def writes(self) -> int:
        return sum(call.startswith("Put") for call in self.calls)


@contextlib.contextmanager
def counted() -> Iterator[Traffic]:
    traffic, plain = Traffic(), Connection.call

    def call(self: Connection, method: str, request: Any, response: Any, **options: Any) -> None:
        traffic.calls.append(method)
        plain(self, method, request, response, **options)
        traffic.rows += sum(len(value) if hasattr(value, "extend") else 1 for _, value in response.ListFields())

    with mock.patch.object(Connection, "call", call):
        yield traffic
