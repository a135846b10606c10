"""Print the milliseconds that a computed idle step spends in its store: `python store_time.py PIPELINE`.

It also runs on the commit that `growth.store` compares us with. The clock runs within any public method of the store or
of what reaches the database, so turning rows into records counts too.
"""

import inspect
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

from kubeflow_adapter import LocalDagRunner
from kubeflow_adapter.results import Step
from kubeflow_adapter.runtime.run import Observer
from kubeflow_adapter.store.client import Store

RUNS = 21


class Clock(Observer):
    def __init__(self) -> None:
        self.by_step: dict[str, float] = {}
        self._seconds, self._depth = 0.0, 0

    def finished(self, step: Step) -> None:
        self.by_step[step.node], self._seconds = self._seconds * 1000, 0

    def watch(self, kind: type) -> None:
        for name, method in inspect.getmembers(kind, inspect.isfunction):
            if not name.startswith("_"):
                setattr(kind, name, self._timed(method))

    def _timed(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            self._depth, started = self._depth + 1, time.perf_counter()
            try:
                return method(*arguments, **keywords)
            finally:
                self._depth -= 1
                self._seconds += 0 if self._depth else time.perf_counter() - started

        return call


if __name__ == "__main__":
    clock, times = Clock(), []
    with tempfile.TemporaryDirectory() as folder:
        store = Store.open(f"{folder}/store.sqlite")
        clock.watch(type(store.backend if hasattr(store, "backend") else store.mlmd.connection))
        clock.watch(Store)
        for run in range(RUNS):
            runner = LocalDagRunner(f"{folder}/store.sqlite", f"{folder}/root", observer=clock)
            assert runner.run(sys.argv[1], arguments={"rate": 1 / (run + 1)})["Train"].state == "executed"
            times.append(clock.by_step["Train"])
    print(statistics.median(times))
