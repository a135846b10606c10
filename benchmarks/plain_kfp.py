"""A plain KFP pipeline: our sweep against a loop over `kfp.local`, and the cost of a reused task."""

import itertools
import json
import statistics
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from benchmarks.measure import HERE, OURS, cost_of, ratios, require_same, spread, versus
from benchmarks.sweeps import grid, sweep
from kubeflow_adapter import LocalDagRunner
from kubeflow_adapter.sweep.scaffold import init


def example(folder: Path, repeats: int) -> Iterator[str]:
    """The 12 trials of `init --example kfp`, 2 at a time, on an empty store."""
    ours, stock = [], []
    for here in (folder / str(repeat) for repeat in range(repeats)):
        init(here, "kfp")
        searched = yaml.safe_load((here / "experiment.yaml").read_text())["spec"]["parameters"]
        grid = list(itertools.product(*(parameter["feasibleSpace"]["list"] for parameter in searched)))
        ours.append(cost_of([[*OURS, "sweep", "pipeline.py", "experiment.yaml", "--json"]], here))
        # Each side limits its libraries to one thread a trial.
        commands = [[sys.executable, HERE / "stock_kfp.py", *values] for values in grid]
        stock.append(cost_of(commands, here, parallel=2, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1"))
        scores = [trial["metrics"]["accuracy"] for trial in json.loads(ours[-1].printed[0])["trials"]]
        require_same(scores, [float(printed.splitlines()[-1]) for printed in stock[-1].printed])
    yield versus("wall time", [cost.wall for cost in ours], [cost.wall for cost in stock], " s")
    yield versus("CPU time", [cost.cpu for cost in ours], [cost.cpu for cost in stock], " s")


def reused_task(folder: Path, repeats: int) -> Iterator[str]:
    """A reused task of that example, from the end of one to the end of the next."""
    init(folder, "kfp")
    runner, costs = LocalDagRunner(folder / "store.sqlite", folder / "root"), []
    places = ["--store", folder / "store.sqlite", "--root", folder / "root"]
    cost_of([[*OURS, "run", folder / "pipeline.py", "--isolated", *places]], Path.cwd())
    for _ in range(repeats + 1):  # The first has to read what is installed.
        steps = runner.run(f"{folder}/pipeline.py", isolated=True).steps
        ends = [step.ended for step in steps if step.ended]
        costs.append((ends[-1] - ends[0]) / (len(ends) - 1) * 1000)
    require_same({step.state for step in steps}, {"reused", "skipped"})
    yield spread(costs[1:], " ms")


def overhead(folder: Path, repeats: int) -> Iterator[str]:
    """What one more plain KFP trial adds, 2 at a time. Each reuses two idle steps, and computes a third."""
    rates, ours, imports = [number / 1000 for number in range(1, 203)], [], []
    for here in (folder / str(repeat) for repeat in range(repeats)):
        few, many = (sweep(here / str(n), f"{HERE}/idle_kfp.py", grid("rate", rates[:n]), "score") for n in (2, 202))
        require_same(
            [trial["metrics"]["score"] for trial in json.loads(many.printed[0])["trials"]], [3 * r for r in rates]
        )
        ours.append((many.wall - few.wall) / 200 * 1000)
        imports.append(_usual_time([sys.executable, "-c", "import kfp"], here))
    yield f"ours {spread(ours, ' ms')}, import kfp {spread(imports, ' ms')}; ours/import {ratios(ours, imports)}"


def reused_run(folder: Path, repeats: int) -> Iterator[str]:
    """`run` of the digits example with every step reused, against `python -c "import kfp"`."""
    init(folder, "kfp")
    command, ours, imports = [*OURS, "run", "pipeline.py", "--json"], [], []
    cost_of([command], folder)
    require_same({step["state"] for step in json.loads(cost_of([command], folder).printed[0])["steps"]}, {"reused"})
    for _ in range(repeats):
        ours.append(_usual_time(command, folder))
        imports.append(_usual_time([sys.executable, "-c", "import kfp"], folder))
    yield f"ours {spread(ours, ' ms')}, import kfp {spread(imports, ' ms')}; ours/import {ratios(ours, imports)}"


def _usual_time(command: Sequence[Any], folder: Path) -> float:
    """The median of five, in milliseconds."""
    return statistics.median(cost_of([command], folder).wall for _ in range(5)) * 1000
