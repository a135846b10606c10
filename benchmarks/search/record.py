"""python -m benchmarks.search.record [TASK ...] writes the tables anew. `make bench-tables` installs their data."""

import dataclasses
import itertools
import json
import sys
import time
import warnings
from typing import Any

import threadpoolctl

from benchmarks.search.table import FOLDER
from benchmarks.search.tasks import TASKS, Task


def table_of(task: Task) -> dict[str, Any]:
    steps = list(task.steps.items())
    seconds: list[list[float]] = [[] for _ in steps]
    ends: list[tuple[float, float]] = []

    def run_from(depth: int, given: Any) -> None:
        if depth == len(steps):
            ends.append(given)
            return
        step, axes = steps[depth]
        for levels in itertools.product(*(axis.levels for axis in axes)):
            began = time.process_time()
            made = step(given, **{axis.name: level for axis, level in zip(axes, levels, strict=True)})
            seconds[depth].append(float(f"{time.process_time() - began:.3g}"))
            run_from(depth + 1, made)

    run_from(0, task.load())
    return {
        "steps": [
            {"name": step.__name__, "axes": list(map(dataclasses.asdict, axes)), "seconds": own}
            for (step, axes), own in zip(steps, seconds, strict=True)
        ],
        "loss": [float(f"{loss:.5g}") for loss, _ in ends],
        "size": [int(size) for _, size in ends],
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpoolctl.threadpool_limits(1):
        for name in sys.argv[1:] or TASKS:
            (FOLDER / f"{name}.json").write_text(json.dumps(table_of(TASKS[name]()), separators=(",", ":")) + "\n")
