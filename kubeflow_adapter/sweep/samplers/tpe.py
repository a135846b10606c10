"""Optuna's TPE, with Katib's names for its settings."""

from collections.abc import Sequence
from typing import Any

from kubeflow_adapter.experiment.space import Values
from kubeflow_adapter.experiment.spec import AlgorithmSpec, Experiment
from kubeflow_adapter.sweep.samplers.optuna_study import Asker, takes
from kubeflow_adapter.sweep.samplers.tried import Reach, Tried, merits, worth_learning_from
from kubeflow_adapter.values import digest


class Tpe:
    def __init__(self, experiment: Experiment, seed: int, reach: Reach) -> None:
        self._asker, self._seed = Asker(experiment.spec.parameters), seed
        self._options, self._objective = _options_of(experiment.spec.algorithm), experiment.objective

    def next(self, tried: Sequence[Tried]) -> Values:
        known = [trial for trial in worth_learning_from(tried, self._objective) if trial.running or trial.standing]
        data_points = zip((trial.values for trial in known), merits(known, self._objective), strict=True)
        return self._asker.by_tpe(seed_for(self._seed, len(tried)), data_points, **self._options)


def seed_for(*numbers: int) -> int:
    """Each trial has a seed of its own, so a resumed sweep equals an unbroken one."""
    return int(digest(*numbers)[:8], 16)


def _options_of(algorithm: AlgorithmSpec) -> dict[str, Any]:
    options: dict[str, Any] = {"multivariate": algorithm.algorithm_name != "tpe"}
    for name, text in algorithm.settings.items():
        if name == "gamma" and takes("TPESampler", name):
            options[name] = lambda count, share=float(text): min(max(round(share * count), 1), 25)
        elif name == "n_startup_trials":
            options[name] = max(int(text), 0)
        elif name in ("n_ei_candidates", "n_EI_candidates"):
            options["n_ei_candidates"] = max(int(text), 1)
    return options
