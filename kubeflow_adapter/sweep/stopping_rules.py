"""Choose the rule for early stopping that each new trial gets. `runtime/step/early_stopping.py` applies it."""

import dataclasses
import math
import statistics
from collections.abc import Sequence

from kubeflow_adapter.experiment.spec import Experiment
from kubeflow_adapter.runtime.step.early_stopping import StoppingRule


class EarlyStopping:
    """Works out each new trial's rule from the curves of those that have succeeded.

    Attributes:
        watched: The metric and its direction, without any threshold. None if the Experiment stops no trial.
    """

    def __init__(self, experiment: Experiment) -> None:
        given, objective = experiment.spec.early_stopping, experiment.objective
        settings = given.settings if given else {}
        self._is_asha = given is not None and given.algorithm_name == "asha"
        self._factor = int(settings.get("reduction_factor", 3)) if self._is_asha else 0
        self._trials_required = 0 if self._is_asha else int(settings.get("min_trials_required", 3))
        reports = int(settings.get("min_resource", 1) if self._is_asha else settings.get("start_step", 4))
        is_higher_better = settings.get("type", objective.type) == "maximize"
        self.watched = (
            StoppingRule(settings.get("metric", objective.metric), is_higher_better, reports) if given else None
        )
        self._early_scores: list[float] = []

    def learn(self, curve: Sequence[str]) -> None:
        """Take in the reports of a trial that has succeeded."""
        early = list(map(self.watched.score, curve[: self.watched.reports])) if self.watched else []
        if early and all(map(math.isfinite, early)):
            self._early_scores.append(statistics.fmean(early))

    def rule(self) -> StoppingRule | None:
        if self.watched is None or len(self._early_scores) < self._trials_required:
            return None
        if self._is_asha:
            return dataclasses.replace(self.watched, reduction_factor=self._factor)
        return dataclasses.replace(self.watched, median=statistics.median(self._early_scores))

    def warning_about(self, curve: Sequence[str]) -> str | None:
        """If a trial that ran to its end has reported too seldom for any to be stopped."""
        if self.watched is None or len(curve) > (self.watched.reports if self._is_asha else 1):
            return None
        times = {0: "never", 1: "only once"}.get(len(curve), f"only {len(curve)} times")
        return f"{self.watched.metric} is reported {times}, so no trial can stop early. Report it at each epoch"
