"""The digits example through the command line, by the clock."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from benchmarks.measure import HERE, OURS, cost_of, spread
from benchmarks.search.on_tables import MOST_TRIALS, PEERS_TRIALS, Trials, gain, limits_after
from kubeflow_adapter import search

_SEEDS = 8
_SPACES = {
    "strokes": (search.int(8, 64, distribution="logUniform"), 32),
    "learn-features.MiniBatchDictionaryLearning.alpha": (search.double(0.1, 2, distribution="logUniform"), 0.5),
    "strength": (search.double(0.01, 1000, distribution="logUniform"), 1),
}


def sweep(folder: Path, _repeats: int) -> Iterator[str]:
    """As `search`, but each side is a real `sweep` of the digits example, and all of its wall time counts."""
    tpe = {"maxTrialCount": PEERS_TRIALS, "startWith": [{name: today for name, (_, today) in _SPACES.items()}]}
    theirs = [_swept(folder / f"tpe-{seed}", seed, "multivariate-tpe", tpe) for seed in range(_SEEDS)]
    limits = limits_after(theirs)
    how = ({"maxTrialCount": MOST_TRIALS}, -limits.loss, "--time-limit", f"{limits.seconds:.0f}s")
    ours = [_swept(folder / f"bayes-{seed}", seed, "pipeline-bayes", *how) for seed in range(_SEEDS)]
    yield f"TPE reached an accuracy of {-limits.loss:.4f} in {spread((own[-1][0] for own in theirs), ' s')}"
    yield f"ours took {spread((own[-1][0] for own in ours), ' s')} and {spread(map(len, ours))} trials"
    yield f"{gain(ours, limits):.1f}x less, reached by {sum(own[-1][1] <= limits.loss for own in ours)} of {_SEEDS}"


def _swept(
    folder: Path, seed: int, algorithm: str, more: dict[str, Any], goal: float | None = None, *options: str
) -> Trials:
    """When each trial had ended, and its loss. What the command took before its first trial counts too."""
    shutil.copytree(HERE.parent / "pipelines/kfp", folder)
    spec = {
        "objective": {"type": "maximize", "objectiveMetricName": "accuracy", "goal": goal},
        "algorithm": {"algorithmName": algorithm},
        "parameters": [{"name": name, **space} for name, (space, _) in _SPACES.items()],
        "parallelTrialCount": 1,
    }
    (folder / "experiment.yaml").write_text(yaml.safe_dump({"metadata": {"name": "bench"}, "spec": spec | more}))
    command = [*OURS, "sweep", "pipeline.py", "experiment.yaml", "--seed", seed, "--json", *options]
    cost = cost_of([command], folder, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    trials = [trial for trial in json.loads(cost.printed[0])["trials"] if trial["state"] == "succeeded"]
    return [(cost.wall - trials[-1]["ended"] + trial["ended"], -trial["metrics"]["accuracy"]) for trial in trials]
