"""What it costs to watch steps and to digest their outputs. The peer is our own code with both taken out."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import sweeps
from benchmarks.measure import HERE, OURS, Cost, cost_of, ratios, require_same, spread
from kubeflow_adapter.pipeline import env
from kubeflow_adapter.sweep.scaffold import init

FILES, GIGABYTES = 50_000, 2

_STEP = """
from kfp import dsl

@dsl.component(base_image="python:3.12")
def step(out: dsl.Output[dsl.Dataset]):
    import os
    {body}

@dsl.pipeline
def p():
    step()
"""


def penguins(folder: Path, repeats: int) -> Iterator[str]:
    """The sweep of `penguins`."""
    searched = sweeps.grid("Trainer.custom_config.learning_rate", sweeps.RATES)
    yield from _shares(folder, repeats, lambda at: sweeps.sweep(at, f"{HERE}/penguins.py:create", searched, "accuracy"))


def digits(folder: Path, repeats: int) -> Iterator[str]:
    """The sweep of `kfp`."""

    def sweep(here: Path) -> Cost:
        init(here, "kfp")
        return cost_of([[*OURS, "sweep", "pipeline.py", "experiment.yaml", "--json"]], here)

    yield from _shares(folder, repeats, sweep)


def many_files(folder: Path, repeats: int) -> Iterator[str]:
    """A step that reads 50,000 files of 1 KB, which are not among its inputs."""
    for number in range(FILES):
        (path := folder / f"data/{number % 100}/{number}").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.urandom(1000))
    body = f"[open(f'{{top}}/{{name}}', 'rb').read() for top, _, names in os.walk('{folder}/data') for name in names]"
    yield from _each(folder, repeats, body, "file", 1e6 / FILES, " µs")


def large_output(folder: Path, repeats: int) -> Iterator[str]:
    """A step that writes 2 GB."""
    body = f"open(out.path, 'wb').writelines([os.urandom(10**6)] * {GIGABYTES * 1000})"
    yield from _each(folder, repeats, body, "GB", 1 / GIGABYTES, " s")


def _shares(folder: Path, repeats: int, sweep: Callable[[Path], Cost]) -> Iterator[str]:
    watched, blind = _both(folder, repeats, sweep)
    scores = (sorted(t["metrics"]["accuracy"] for t in json.loads(s[0].printed[0])["trials"]) for s in (watched, blind))
    require_same(*scores)
    for kind in ("wall", "cpu"):
        ours, peer = ([getattr(cost, kind) for cost in side] for side in (watched, blind))
        yield f"{kind} time: {spread(ours, ' s')}, and without {spread(peer, ' s')}; with/without {ratios(ours, peer)}"


def _each(folder: Path, repeats: int, body: str, what: str, scale: float, unit: str) -> Iterator[str]:
    hits: dict[str, list[float]] = {"watched": [], "blind": []}

    def run(here: Path) -> Cost:
        here.mkdir(parents=True)
        (here / "pipeline.py").write_text(_STEP.format(body=body))
        computed, reused = (cost_of([[*OURS, "run", "pipeline.py", "--json"]], here) for _ in range(2))
        require_same(json.loads(reused.printed[0])["steps"][0]["state"], "reused")
        hits[here.name].append(reused.wall)
        shutil.rmtree(here)
        return computed

    computed = [[cost.wall for cost in side] for side in _both(folder, repeats, run)]
    for kind, (ours, peer) in (("computed", computed), ("reused", hits.values())):
        more = spread(((a - b) * scale for a, b in zip(ours, peer, strict=True)), unit)
        yield f"{kind}: {more} more for each {what}; the whole command, with/without {ratios(ours, peer)}"


def _both(folder: Path, repeats: int, work: Callable[[Path], Cost]) -> tuple[list[Cost], list[Cost]]:
    """The two sides take turns at going first."""
    costs: dict[str, list[Cost]] = {"watched": [], "blind": []}
    path = os.pathsep.join(filter(None, [f"{HERE}/unobserved", os.environ.get("PYTHONPATH")]))
    for repeat in range(repeats):
        for side in sorted(costs, reverse=bool(repeat % 2)):
            with env.applied({"PYTHONPATH": path} if side == "blind" else {}):
                costs[side].append(work(folder / str(repeat) / side))
    return costs["watched"], costs["blind"]
