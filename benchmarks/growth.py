"""One reused step, and one question, as the store grows."""

import itertools
import json
import os
import random
import shutil
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from benchmarks import sweeps
from benchmarks.counting import counted
from benchmarks.history import repeat_last_run, repeat_last_trial
from benchmarks.measure import HERE, IDLE, OURS, STOCK, cost_of, ratios, require_same, spread, versus
from kubeflow_adapter import Lineage, LocalDagRunner
from kubeflow_adapter.lineage.steps import read_steps
from kubeflow_adapter.results import Step
from kubeflow_adapter.runtime.run import Observer
from kubeflow_adapter.store.client import Store

PLACES = ("--store", "store.sqlite", "--root", "root")
THROUGH_MLMD = "f2d1148"


def reuse(folder: Path, repeats: int) -> Iterator[str]:
    """A reused step with one input, after so many earlier runs, on SQLite."""
    two_steps = [*STOCK, "idle", '{"steps": 2}']
    cost_of([[*two_steps, 2]], folder / "stock")
    repeat_last_run(Store.open(folder / "stock/store.sqlite"), 9_998)
    timed = [json.loads(line) for line in cost_of([[*two_steps, repeats]], folder / "stock").printed[0].splitlines()]
    store = Store.open(folder / "stock/store.sqlite")
    (theirs,) = read_steps(store, store.executions([timed[-1]["execution_id"]]).values())

    places = {runs: folder / str(runs) for runs in (10, 10_000, 100_000)}
    for runs, place in places.items():
        steps = [_timed_step(place, "Prepare", steps=2)[1] for _ in range(2)]
        repeat_last_run(Store.open(place / "store.sqlite"), runs - 2)
    require_same(*((step.state, Path(step.made()[0].uri, "rows").read_text()) for step in (steps[-1], theirs)))
    _timed_step(folder / "stock", "Prepare", steps=2)
    os.sync()  # Half of a reuse is its commit, which would wait for the histories to reach the disk.
    ours = _in_turns([*places, "stock"], lambda runs: _timed_step(folder / str(runs), "Prepare", steps=2)[0], repeats)
    yield versus("10,000 runs", ours[10_000], [run["seconds"] * 1000 for run in timed], " ms")
    yield f"10 runs: {spread(ours[10], ' ms')}"
    for label, runs in (("10,000 runs", 10_000), ("10,000 that stock wrote", "stock"), ("100,000 runs", 100_000)):
        yield f"{label} / 10 runs: {ratios(ours[runs], ours[10])}"
    yield from _traffic(places[10])


def task(folder: Path, repeats: int) -> Iterator[str]:
    """A reused step in a fresh process: the command of a compiled KFP task, and a stock run of that step."""
    compile_ = [*OURS, "compile", "idle.py:create", "--arg", "steps=1", "--image", "unused", "-o", "out.yaml"]
    folder.joinpath("ours").mkdir()
    shutil.copy(IDLE.rpartition(":")[0], folder / "ours")
    cost_of([[*compile_, "--store", folder / "store.sqlite", "--root", folder / "root"]], folder / "ours")
    compiled = next(yaml.safe_load_all((folder / "ours/out.yaml").read_text()))
    path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    ours, stock = [], []
    for run in range(repeats + 1):  # The first computes.
        ours.append(cost_of([_task_command(compiled, f"run-{run}", folder)], folder / "ours", PATH=path))
        stock.append(cost_of([[*STOCK, "idle", '{"steps": 1}']], folder / "stock"))
    stores = [Store.open(place / "store.sqlite") for place in (folder, folder / "stock")]
    require_same(*([step.state for step in read_steps(store, store.every_execution())] for store in stores))
    yield versus("wall time", *([cost.wall for cost in side[1:]] for side in (ours, stock)), " s")


def questions(folder: Path, repeats: int) -> Iterator[str]:
    """Each command's wall time over that of `import ml_metadata`, without and with 10,000 unrelated runs."""
    sweeps.sweep(folder / "new", IDLE, sweeps.grid("Train.rate", sweeps.RATES), "score")
    shutil.copytree(folder / "new", folder / "old")
    cost_of([[*OURS, "run", IDLE, *PLACES]], folder / "old")
    repeat_last_run(Store.open(folder / "old/store.sqlite"), 10_000)
    best = Lineage(folder / "new/store.sqlite").trials("bench").best_trial
    assert best is not None
    asked = [
        ["trace", best.model, *PLACES],
        ["why", best.name, "Train", *PLACES],
        ["trials", "bench", *PLACES],
        ["--help"],
    ]
    for question in asked:
        times: dict[str, list[float]] = {"floor": [], "new": [], "old": []}
        for _ in range(repeats * 2 + 1):
            times["floor"].append(cost_of([[sys.executable, "-c", "import ml_metadata"]], folder).wall)
            for age in ("new", "old"):
                times[age].append(cost_of([[*OURS, *question]], folder / age).wall)
        yield f"{question[0]}: {ratios(times['new'], times['floor'])} and {ratios(times['old'], times['floor'])}"


def resolver(folder: Path, repeats: int) -> Iterator[str]:
    """A Resolver that takes the latest of so many models."""
    sizes = (10, 1000, 10_000)
    for models in sizes:
        _timed_step(folder / str(models), "Train")
        repeat_last_run(Store.open(folder / str(models) / "store.sqlite"), models - 1)
    os.sync()
    times = _in_turns(
        sizes, lambda models: _timed_step(folder / str(models), "Latest", resolver=True)[0], repeats, turns=7
    )
    for models in sizes:
        yield f"{models:,} models: {spread(times[models], ' ms')}; over 10 models: {ratios(times[models], times[10])}"


def store(folder: Path, repeats: int) -> Iterator[str]:
    """The time that a computed idle step spends in a SQLite store, beside the last commit that used MLMD's client."""
    cost_of([["sh", "-c", f"git -C '{HERE.parent}' archive {THROUGH_MLMD} kubeflow_adapter | tar -x"]], folder / "old")
    times: dict[Path, list[float]] = {HERE.parent: [], folder / "old": []}
    for _, code in itertools.product(range(repeats), times):
        cost = cost_of([[sys.executable, HERE / "store_time.py", IDLE]], folder, PYTHONPATH=str(code))
        times[code].append(float(cost.printed[0]))
    ours, old = times.values()
    yield f"in the store: {spread(ours, ' ms')}; through MLMD's client: {spread(old, ' ms')}; {ratios(ours, old)}"


def _in_turns(
    sides: Sequence[Any], measure: Callable[[Any], float], repeats: int, turns: int = 31
) -> dict[Any, list[float]]:
    """Each repeat is the median of its turns. They are shuffled, so that a busy moment hits each side alike."""
    chance, medians = random.Random(0), {side: [] for side in sides}
    for _ in range(repeats):
        rounds = [{side: measure(side) for side in chance.sample(sides, len(sides))} for _ in range(turns)]
        for side in sides:
            medians[side].append(statistics.median(times[side] for times in rounds))
    return medians


class _Stopwatch(Observer):
    def __init__(self) -> None:
        self.milliseconds: dict[str, float] = {}
        self._last = 0.0

    def began(self, *_: Any) -> None:
        self._last = time.perf_counter()

    def finished(self, step: Step) -> None:
        self.milliseconds[step.node] = (time.perf_counter() - self._last) * 1000
        self._last = time.perf_counter()


def _timed_step(folder: Path, node: str, **arguments: Any) -> tuple[float, Step]:
    watch = _Stopwatch()
    result = LocalDagRunner(folder / "store.sqlite", folder / "root", observer=watch).run(IDLE, arguments=arguments)
    return watch.milliseconds[node], result[node]


def _traffic(folder: Path) -> Iterator[str]:
    """What a third step adds to a run of two."""
    with counted() as two:
        _timed_step(folder, "Load", steps=2)
    _timed_step(folder, "Train", rate=1)
    for state in ("computed", "reused"):
        with counted() as three:
            _timed_step(folder, "Train")
        calls, writes = len(three.calls) - len(two.calls), three.writes - two.writes
        yield f"a {state} step: {calls} store calls, {writes} of them writes"


def _task_command(compiled: Any, run_id: str, folder: Path) -> list[str]:
    """The container's command, with what KFP's launcher would fill in."""
    ((_, executor),), ((_, task),) = (
        compiled["deploymentSpec"]["executors"].items(),
        compiled["root"]["dag"]["tasks"].items(),
    )
    given = task["inputs"]["parameters"]
    values = {name: value.get("runtimeValue", {}).get("constant", "") for name, value in given.items()} | {
        "run_id": run_id
    }
    outputs = {
        name: {"artifacts": [{"name": name, "uri": f"{folder}/{name}", "type": {"schemaTitle": f"system.{kind}"}}]}
        for name, kind in (("summary", "Markdown"), ("metrics", "Metrics"))
    }
    told = {
        "inputs": {"parameterValues": values},
        "outputs": {"artifacts": outputs, "outputFile": f"{folder}/out.json"},
    }
    words = [*executor["container"]["command"], *executor["container"]["args"]]
    return [json.dumps(told) if word == "{{$}}" else word for word in words]


def cleanup(folder: Path, repeats: int) -> Iterator[str]:
    """`gc --yes` over 10,000 trials, beside `rm -r` of the same folders. Each trial has a model of its own."""
    sweeps.sweep(folder, IDLE, sweeps.grid("Train.rate", [1.0, 0.5, 0.25]), "score")
    repeat_last_trial(Store.open(folder / "store.sqlite"), 9_997)
    for name in ("store.sqlite", "root"):
        cost_of([["cp", "-a", name, f"{name}.kept"]], folder)
    ours, floor = [], []
    for _ in range(repeats):
        ours.append(cost_of([[*OURS, "gc", "--yes", "--json", *PLACES]], folder))
        freed = [found["path"] for found in json.loads(ours[-1].printed[0])["folders"]]
        require_same([len(freed), len(list(folder.glob("root/Train/model/*")))], [9_997, 3])
        cost_of([["sh", "-c", "rm -r root && cp -a root.kept root"]], folder)
        floor.append(cost_of([["rm", "-r", "root"]], folder).wall)
        cost_of([["sh", "-c", "cp -a root.kept root && cp store.sqlite.kept store.sqlite"]], folder)
    walls = [cost.wall for cost in ours]
    yield f"gc: {spread(walls, ' s')}; rm: {spread(floor, ' s')}; gc/rm {ratios(walls, floor)}"
