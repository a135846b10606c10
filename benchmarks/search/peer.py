"""python -m benchmarks.search.peer TASK SEEDS LIMITS prints, as JSON, the searches of Optuna's `GPSampler`.

It needs only Optuna, so that it can run from an environment of its own, which has PyTorch.
"""

import json
import sys
import warnings
from typing import Any

import optuna

from benchmarks.search.table import Axis, Limits, Search, Table


def searched(table: Table, sampler: str, seed: int, limits: Limits, objectives: int = 1) -> Search:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        options = {"multivariate": True} if sampler == "TPESampler" else {}
        chooser, search = getattr(optuna.samplers, sampler)(seed=seed, **options), Search(table)
        study = optuna.create_study(directions=["minimize"] * objectives, sampler=chooser)
        study.enqueue_trial(table.today)  # Ours starts there too.
        while not (search.trials and search.is_over(limits)):
            trial = study.ask()
            study.tell(trial, search.run({axis.name: _asked(trial, axis) for axis in table.axes})[:objectives])
    return search


def _asked(trial: optuna.Trial, axis: Axis) -> Any:
    if axis.scale == "choice":
        return trial.suggest_categorical(axis.name, axis.levels)
    suggest = trial.suggest_int if axis.is_whole else trial.suggest_float
    return suggest(axis.name, axis.levels[0], axis.levels[-1], log=axis.scale == "log")


if __name__ == "__main__":
    table, seeds, limits = Table(sys.argv[1]), range(int(sys.argv[2])), Limits(*json.loads(sys.argv[3]))
    print(json.dumps([searched(table, "GPSampler", seed, limits).trials for seed in seeds]))
