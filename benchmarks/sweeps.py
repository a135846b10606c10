"""Whole sweeps, against a process for each trial under the stock runner."""

import json
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import psutil

from benchmarks.measure import HERE, IDLE, OURS, STOCK, Cost, cost_of, ratios, require_same, spread, versus
from kubeflow_adapter import Lineage
from kubeflow_adapter.lineage.steps import read_steps
from kubeflow_adapter.store.client import Store

RATES = (0.0003, 0.001, 0.002, 0.003, 0.005, 0.01, 0.02, 0.03)


def penguins(folder: Path, repeats: int) -> Iterator[str]:
    """8 learning rates, 2 at a time, on an empty store."""
    from kubeflow_adapter.frontends.tfx.evaluation import candidate_metrics

    ours, stock, floors = [], [], []
    for here in (folder / str(repeat) for repeat in range(repeats)):
        searched = grid("Trainer.custom_config.learning_rate", RATES)
        ours.append(sweep(here / "ours", f"{HERE}/penguins.py:create", searched, "accuracy"))
        stock.append(_stock_sweep(here / "stock", "penguins", RATES))
        theirs = [candidate_metrics(uri)[()]["accuracy"] for uri in _outputs(here / "stock", stock[-1], "evaluation")]
        require_same(_results(ours[-1], "accuracy"), theirs)
        store = Store.open(here / "ours/store.sqlite")
        floors.append(sum(step.seconds for step in read_steps(store, store.every_execution())))
    yield from _compared(ours, stock)
    yield f"time inside our steps, added up: {spread(floors, ' s')}"


def overhead(folder: Path, repeats: int) -> Iterator[str]:
    """What one more trial adds, 2 at a time. Each reuses two idle steps, and computes a third."""
    ours: dict[str, list[float]] = {"wall": [], "cpu": []}
    stock: dict[str, list[float]] = {"wall": [], "cpu": []}
    rates = [number / 1000 for number in range(1, 203)]
    for here in (folder / str(repeat) for repeat in range(repeats)):
        few, many = (sweep(here / f"ours-{n}", IDLE, grid("Train.rate", rates[:n]), "score") for n in (2, 202))
        _stock_sweep(here / "stock", "idle", [1.0])
        more = _stock_sweep(here / "stock", "idle", rates[:4])  # No trial shares a cost with another.
        scores = [float(Path(uri, "score").read_text()) for uri in _outputs(here / "stock", more, "model")]
        require_same(_results(many, "score")[:4], scores)
        for kind in ours:
            ours[kind].append((getattr(many, kind) - getattr(few, kind)) / 200 * 1000)
            stock[kind].append(getattr(more, kind) / 4 * 1000)
    yield versus("wall time", ours["wall"], stock["wall"], " ms")
    yield versus("CPU time", ours["cpu"], stock["cpu"], " ms")


def branches(folder: Path, repeats: int) -> Iterator[str]:
    """`run` of two equal branches that each keep a core busy, with --jobs 1 and with --jobs 2."""
    walls: dict[int, list[float]] = {1: [], 2: []}
    spans: dict[int, list[float]] = {1: [], 2: []}
    for repeat in range(repeats):
        results = []
        for jobs in walls:
            command = [*OURS, "run", f"{HERE}/branches.py:create", "--jobs", jobs, "--json"]
            cost = cost_of([command], folder / f"{repeat}-{jobs}")
            steps = json.loads(cost.printed[0])["steps"]
            walls[jobs].append(cost.wall)
            spans[jobs].append(max(step["ended"] for step in steps) - min(step["started"] for step in steps))
            results.append([step["metrics"] for step in steps])
        require_same(*results)
    for what, times in (("the whole command", walls), ("its steps alone", spans)):
        yield f"{what}: {spread(times[1], ' s')} and {spread(times[2], ' s')}; {ratios(times[1], times[2])}"


def thousand(folder: Path, repeats: int) -> Iterator[str]:
    """TPE over idle steps, 2 at a time: one sweep of 100 trials and one of 1,000, and then its report."""
    space = {"name": "Train.rate", "parameterType": "double", "feasibleSpace": {"min": 0, "max": 1}}
    small, large = (sweep(folder / str(n), IDLE, space, "score", "tpe", maxTrialCount=n) for n in (100, 1000))
    stock = _stock_sweep(folder / "stock", "idle", [0.1]), _stock_sweep(folder / "stock", "idle", [0.2, 0.3])
    yield f"peak memory: {small.megabytes:.0f} MB at 100 trials, {large.megabytes:.0f} MB at 1,000"
    yield f"peak memory of stock: {stock[1].megabytes:.0f} MB; stock/ours {stock[1].megabytes / large.megabytes:.2f}x"
    starts = [trial["started"] for trial in json.loads(large.printed[0])["trials"]]
    early, late = ((starts[last] - starts[last - 100]) * 10 for last in (299, 999))
    yield f"wall time: {large.wall:.0f} s; {early:.0f} ms for each of trials 200-300, {late:.0f} ms for 900-1,000"
    report = [*OURS, "report", "bench", "--store", "store.sqlite"]
    seconds = [cost_of([report], folder / "1000").wall for _ in range(repeats)]
    yield f"report: {spread(seconds, ' s')}, {(folder / '1000/report.html').stat().st_size / 1e6:.1f} MB"


def workers(folder: Path, repeats: int) -> Iterator[str]:
    """320 idle trials on one database server on this machine, 2 at a time and 32 at a time."""
    from tests.support import servers

    searched = grid("Train.rate", [number / 1000 for number in range(1, 321)])
    for name, start in (("MariaDB", servers.mysql), ("PostgreSQL", servers.postgresql)):
        with start() as (server, url):
            walls, busy = [], []
            for parallel in (2, 32):
                store, process = f"{url}/bench_{parallel}", psutil.Process(server.process.pid)
                before = sum(process.cpu_times()[:4])
                cost = sweep(
                    folder / f"{name}{parallel}", IDLE, searched, "score", store=store, parallelTrialCount=parallel
                )
                time.sleep(1)  # PostgreSQL's time is counted when a connection's process has ended.
                busy.append((sum(process.cpu_times()[:4]) - before) / 320 / 3 * 1000)
                trials = Lineage(store).trials("bench").trials
                computed = sum(trial.computed for trial in trials)
                faults = {(trial.state, trial.error) for trial in trials if trial.state != "succeeded" or trial.error}
                if computed != 322 or faults:
                    raise RuntimeError(f"{computed} of 322 steps computed. Trials with faults: {faults}")
                walls.append(cost.wall)
            yield f"{name}: {walls[0]:.0f} s and {walls[1]:.0f} s, 32/2 {ratios(walls[1:], walls[:1])}; none twice"
            yield f"{name}: the server's CPU for each step: {busy[0]:.1f} ms and {busy[1]:.1f} ms"


def grid(name: str, values: Sequence[float]) -> dict[str, Any]:
    return {"name": name, "parameterType": "discrete", "feasibleSpace": {"list": list(values)}}


def sweep(
    folder: Path,
    pipeline: str,
    searched: Any,
    metric: str,
    algorithm: str = "grid",
    store: str = "store.sqlite",
    **spec: Any,
) -> Cost:
    objective = {"type": "maximize", "objectiveMetricName": metric}
    spec = {"objective": objective, "algorithm": {"algorithmName": algorithm}, "parallelTrialCount": 2, **spec}
    folder.mkdir(parents=True, exist_ok=True)
    document = {"kind": "Experiment", "metadata": {"name": "bench"}, "spec": {**spec, "parameters": [searched]}}
    (folder / "experiment.json").write_text(json.dumps(document))
    return cost_of(
        [[*OURS, "sweep", pipeline, "experiment.json", "--store", store, "--root", "root", "--json"]], folder
    )


def _stock_sweep(folder: Path, module: str, rates: Sequence[float]) -> Cost:
    folder.mkdir(parents=True, exist_ok=True)
    Store.open(folder / "store.sqlite")  # Two stock processes that each create the schema can fail.
    return cost_of([[*STOCK, module, json.dumps({"rate": rate})] for rate in rates], folder, parallel=2)


def _results(cost: Cost, metric: str) -> list[float]:
    return [trial["metrics"][metric] for trial in json.loads(cost.printed[0])["trials"]]


def _outputs(folder: Path, cost: Cost, key: str) -> list[str]:
    store = Store.open(folder / "store.sqlite")
    ids = [json.loads(printed.splitlines()[-1])["execution_id"] for printed in cost.printed]
    return [read_steps(store, store.executions([i]).values())[0].outputs[key][0].uri for i in ids]


def _compared(ours: Sequence[Cost], stock: Sequence[Cost]) -> Iterator[str]:
    for what, field, unit in (
        ("wall time", "wall", " s"),
        ("CPU time", "cpu", " s"),
        ("peak memory", "megabytes", " MB"),
    ):
        yield versus(what, *([getattr(cost, field) for cost in side] for side in (ours, stock)), unit)
