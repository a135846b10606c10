"""Our sampler against Optuna's, on recorded tasks. Both start at today's values, and both reuse whatever repeats."""

import dataclasses
import json
import math
import os
import statistics
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy

from benchmarks.measure import HERE, spread
from benchmarks.search import peer
from benchmarks.search.table import HELD_OUT, TUNED_ON, Axis, Limits, Search, Table
from kubeflow_adapter import search as spaces
from kubeflow_adapter.experiment import rules
from kubeflow_adapter.experiment.space import Values
from kubeflow_adapter.sweep.samplers import Sampler, sampler_for
from kubeflow_adapter.sweep.samplers.tried import Tried

PEERS_TRIALS, MOST_TRIALS = 30, 100
_SEEDS, _GP_SEEDS = 32, 16
_FRONT_TRIALS = 40

Trials = Sequence[Sequence[float]]
"""As in `Search.trials`."""


def search(_folder: Path, _repeats: int) -> Iterator[str]:
    """How many times less compute reaches the median loss of Optuna's multivariate TPE after 30 trials."""
    python = os.environ.get("GP_PYTHON")
    for label, names in (("held out", HELD_OUT), ("tuned on", TUNED_ON)):
        gains = []
        for name in names:
            table = Table(name)
            theirs = [peer.searched(table, "TPESampler", seed, Limits(PEERS_TRIALS)).trials for seed in range(_SEEDS)]
            limits = limits_after(theirs)
            searches = [[_searched(table, seed, limits).trials for seed in range(_SEEDS)]]
            searches += [_by_gp_sampler(python, name, limits)] if python else []
            gains.append([gain(own, limits) for own in searches])
            shown = (f"{gain(own, limits):.1f}x, reached by {_reached(own, limits)} of {len(own)}" for own in searches)
            yield f"{name} ({label}, early steps {table.early_share:.0%}): {'; GPSampler '.join(shown)}"
        means = (f"{statistics.geometric_mean(column):.1f}x" for column in zip(*gains, strict=True))
        yield f"all that are {label}: {'; GPSampler '.join(means)}"


def front(_folder: Path, _repeats: int) -> Iterator[str]:
    """The hypervolume of loss and size after 40 trials, against TPE's for the same compute, and after its own 40."""
    for name in (*HELD_OUT, *TUNED_ON):
        table, rows = Table(name), []
        for seed in range(_SEEDS):
            ours = _searched(table, seed, Limits(_FRONT_TRIALS), weighs_size=True)
            alike = peer.searched(table, "TPESampler", seed, Limits(10 * _FRONT_TRIALS, ours.spent), objectives=2)
            longer = peer.searched(table, "TPESampler", seed, Limits(_FRONT_TRIALS), objectives=2)
            rows.append(
                [*(_hypervolume(table, own.trials) for own in (ours, alike, longer)), longer.spent / ours.spent]
            )
        ours, alike, longer, cost = numpy.mean(rows, axis=0)
        yield f"{name}: ours {ours:.3f}, TPE {alike:.3f}; after 40, at {cost:.1f}x our compute, {longer:.3f}"


def suggestion(_folder: Path, _repeats: int) -> Iterator[str]:
    """The time that `pipeline-bayes` takes to choose a trial, as a sweep grows."""
    table = Table(HELD_OUT[0])
    for label, weighs_size in (("one objective", False), ("two objectives", True)):
        sampler, search, tried, times = _sampler(table, 0, 10**4, weighs_size), Search(table), [], []
        while len(tried) < 1010:
            began = time.perf_counter()
            values = sampler.next(tried)
            times.append((time.perf_counter() - began) * 1000)
            tried.append(_tried(table, search, values))
        yield f"{label}: " + ", ".join(f"{spread(times[n - 10 : n + 10], ' ms')} at {n:,}" for n in (200, 1000))


def limits_after(peers: Sequence[Trials]) -> Limits:
    """A search is followed until it has the peer's median loss, or has spent twice the peer's mean."""
    goal = statistics.median(min(trial[1] for trial in own) for own in peers)
    return Limits(MOST_TRIALS, 2 * statistics.fmean(own[-1][0] for own in peers), goal)


def gain(searches: Sequence[Trials], limits: Limits) -> float:
    """The geometric mean. A search that never gets there counts as twice as costly as the peer."""
    spent = (next((trial[0] for trial in own if trial[1] <= limits.loss), math.inf) for own in searches)
    return statistics.geometric_mean(limits.seconds / 2 / min(own, limits.seconds) for own in spent)


def space_of(axis: Axis) -> dict[str, Any]:
    if axis.scale == "choice":
        return spaces.categorical(axis.levels)
    kind = spaces.int if axis.is_whole else spaces.double
    return kind(axis.levels[0], axis.levels[-1], distribution="logUniform" if axis.scale == "log" else None)


def _reached(searches: Sequence[Trials], limits: Limits) -> int:
    return sum(own[-1][1] <= limits.loss for own in searches)


def _sampler(table: Table, seed: int, trials: int, weighs_size: bool) -> Sampler:
    trade_offs = [{"name": "size", "type": "minimize"}] * weighs_size
    spec = {
        "objective": {"type": "minimize", "objectiveMetricName": "loss", "tradeOffs": trade_offs},
        "algorithm": {"algorithmName": "pipeline-bayes"},
        "parameters": [{"name": axis.name, **space_of(axis)} for axis in table.axes],
        "maxTrialCount": trials,
    }
    return sampler_for(rules.checked({"metadata": {"name": "bench"}, "spec": spec}, "The benchmark"), seed, table.reach)


def _tried(table: Table, search: Search, values: Values) -> Tried:
    (loss, size), seconds = search.run(values), {**table.seconds(values), "": table.overhead}
    return Tried(values, -loss, metrics={"size": size}, seconds=seconds, stored=list(table.reach))


def _searched(table: Table, seed: int, limits: Limits, weighs_size: bool = False) -> Search:
    sampler, search = _sampler(table, seed, limits.trials, weighs_size), Search(table)
    tried = [_tried(table, search, {name: str(value) for name, value in table.today.items()})]
    while not search.is_over(limits):
        tried.append(_tried(table, search, sampler.next(tried)))
    return search


def _by_gp_sampler(python: str, task: str, limits: Limits) -> list[Trials]:
    command = [python, "-m", peer.__name__, task, str(_GP_SEEDS), json.dumps(dataclasses.astuple(limits))]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    return json.loads(subprocess.run(command, cwd=HERE.parent, env=environment, capture_output=True, check=True).stdout)


def _hypervolume(table: Table, trials: Trials) -> float:
    """As a share of the box between the table's two corners."""
    points = ((numpy.array(trials)[:, 1:] - table.ideal) / (table.poor - table.ideal)).clip(0, 1)
    losses, sizes = points[numpy.argsort(points[:, 0])].T
    return float(numpy.diff(losses, append=1) @ (1 - numpy.minimum.accumulate(sizes)))
