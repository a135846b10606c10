"""What a sweep has tried so far, and whether that ends it."""

import math
from dataclasses import dataclass

from kubeflow_adapter import results
from kubeflow_adapter.experiment.space import Values
from kubeflow_adapter.experiment.spec import Experiment
from kubeflow_adapter.lineage import trials
from kubeflow_adapter.results import Trial
from kubeflow_adapter.store import Outcome, StoredTrial
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.trials import metrics_of_trial
from kubeflow_adapter.sweep.samplers.tried import Tried
from kubeflow_adapter.sweep.stopping_rules import EarlyStopping


@dataclass(frozen=True)
class Ending:
    because: str
    is_failure: bool = False
    is_refusal: bool = False


class History:
    """The trials of one experiment, as the loop and its sampler see them."""

    def __init__(self, store: Store, experiment: Experiment) -> None:
        self._store, self._experiment, self._objective = store, experiment, experiment.objective
        self.tried: list[Tried] = []  # Every trial, in the order that they began.
        self.stopping = EarlyStopping(experiment)
        self.warnings: dict[str, None] = {}  # What the trials have shown to be wrong with the Experiment.
        self._cut_off: Trial | None = None  # A trial that lost its store or its disk. No trial should start after that.
        self._refusal = ""  # Why a trial was stopped from doing harm. Nor should any start after that.
        self._failures, self._has_seen_objective = 0, False
        self._goal_reached_by: str | None = None
        self._lacked_objective: Trial | None = None

    def add(self, values: Values) -> int:
        """Take in a trial that is running, and return its number."""
        self.tried.append(Tried(values, running=True))
        return len(self.tried) - 1

    def count(self, number: int, context: StoredTrial) -> Trial:
        """Take in a trial that has ended."""
        trial = trials.read_trial(self._store, context, self._experiment.metadata.name, self._objective)
        watched, metric = self.stopping.watched, self._objective.metric
        curve = metrics_of_trial(self._store, context).get(watched.metric, []) if watched else []
        self.tried[number] = self._as_tried(self.tried[number].values, trial, context, curve)
        if trial.state == results.FAILED and (trial.earlier_code or not self.tried[number].values):
            return trial  # What made it fail may have been mended since.
        self._has_seen_objective |= metric in trial.metrics
        if trial.state == results.FAILED:
            self._failures += 1
            self.heed(trial, context)
            if context.outcome and context.outcome.lacked_objective:
                self._lacked_objective = trial
        elif trial.state == results.SUCCEEDED and self.tried[number].score is not None and not trial.earlier_code:
            if self._objective.reached_by(trial.metrics[metric]) and not trial.unmet:
                self._goal_reached_by = self._goal_reached_by or trial.name
            self.stopping.learn(curve)
            roles = dict.fromkeys(self._objective.trade_offs, "is a trade-off")
            roles |= dict.fromkeys(trial.unmet, "has a constraint")
            lacking = (name for name in roles if name not in trial.metrics)
            unreported = (f"{name} {roles[name]}, and a trial did not report it" for name in lacking)
            self.warnings |= dict.fromkeys(filter(None, [self.stopping.warning_about(curve), *unreported]))
        return trial

    def heed(self, trial: Trial, context: StoredTrial) -> None:
        """Take in whatever says that no more may start, even from a repeat."""
        if trial.state == results.FAILED:
            self._refusal = self._refusal or context.refusal
            self._cut_off = trial if context.was_cut_off else self._cut_off

    def reason_to_halt(self) -> Ending | None:
        if self._refusal:
            return Ending(self._refusal.rstrip("."), is_failure=True, is_refusal=True)
        if self._cut_off:
            cause = f"{self._cut_off.name} lost its store or its disk ({str(self._cut_off.error).rstrip('.')})"
            return Ending(f"{cause}. Mend that, and run the command again to resume", is_failure=True)
        return None

    def reason_to_end(self) -> Ending | None:
        spec, lacking = self._experiment.spec, self._lacked_objective
        if halt := self.reason_to_halt():
            return halt
        if self._goal_reached_by:
            return Ending(f"{self._goal_reached_by} reached the goal")
        if lacking and not self._has_seen_objective:
            cause = f"no trial has reported {self._objective.metric}. {lacking.name}: {lacking.error}"
            return Ending(f"{cause} Check objectiveMetricName", is_failure=True)
        if spec.max_failed_trial_count is not None and self._failures >= max(spec.max_failed_trial_count, 1):
            cause = f"{self._failures} failed, and maxFailedTrialCount is {spec.max_failed_trial_count}"
            return Ending(cause, is_failure=True)
        if len(self.tried) >= (spec.max_trial_count or math.inf):
            return Ending("it reached maxTrialCount")
        return None

    def _as_tried(self, values: Values, trial: Trial, context: StoredTrial, curve: list[str]) -> Tried:
        outcome, watched = context.outcome or Outcome(), self.stopping.watched
        if trial.earlier_code and trial.state == results.FAILED:
            return Tried(values, is_void=True)
        stored = () if trial.gone or trial.earlier_code else outcome.stored
        if trial.state == results.SUCCEEDED:
            violation = sum(self._objective.violations(trial.metrics_at_best).values())
            score = results.score_of(trial, self._objective)
            metrics = trial.metrics_at_best
            return Tried(values, score, violation=violation, metrics=metrics, seconds=outcome.seconds, stored=stored)
        if trial.state == results.EARLY_STOPPED and watched and curve:
            last = watched.score(curve[-1])
            stopped_at = (len(curve), -math.inf if math.isnan(last) else last)
            return Tried(values, stopped_at=stopped_at, seconds=outcome.seconds, stored=stored)
        return Tried(values, stored=stored)
