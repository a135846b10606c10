"""Early stopping under our own loop. A trial judges each of its reports itself, so it stops within `report_metrics`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kubeflow_adapter.processes.signals import Stopped
from kubeflow_adapter.runtime.run import Run
from kubeflow_adapter.store import notes


@dataclass(frozen=True)
class StoppingRule:
    """It reaches a trial within its `Assignment`."""

    metric: str
    is_higher_better: bool
    reports: int  # How many reports of the metric come before the first decision.
    median: float | None = None  # For medianstop, the score that a trial must have reached by then.
    reduction_factor: int = 0  # For ASHA, one trial in so many goes on. Its rungs are that many times apart.

    def score(self, text: str) -> float:
        return float(text) if self.is_higher_better else -float(text)

    def is_rung(self, count: int) -> bool:
        rung = self.reports
        while rung < count:
            rung *= self.reduction_factor
        return rung == count


class Pruner:
    """Follows the reports of one step."""

    def __init__(self, run: Run, node_id: str) -> None:
        self._run, self._node_id = run, node_id
        self._rule = StoppingRule(**run.assignment.stopping) if run.assignment.stopping and run.trial else None
        self._scores: list[float] = []

    def judge(self, values: Mapping[str, str]) -> None:
        """Raises `Stopped` if the step should end here."""
        rule = self._rule
        if rule is None or rule.metric not in values:
            return
        self._scores.append(rule.score(values[rule.metric]))
        count = len(self._scores)
        if rule.median is not None and count >= rule.reports and not any(s >= rule.median for s in self._scores):
            self._stop(f"its {rule.metric} was worse than the median")
        if rule.reduction_factor and self._falls_behind(rule, count):
            self._stop(f"after {count} of its reports, its {rule.metric} was not among the best")

    def _falls_behind(self, rule: StoppingRule, count: int) -> bool:
        run, store = self._run, self._run.store
        assert run.trial is not None
        where = (run.sweep_context.id, run.facts.round_number, self._node_id)
        if rule.is_rung(count - 1):
            store.write_note(notes.beyond_rung(*where, count - 1), True)
        if not rule.is_rung(count):
            return False
        own = self._scores[-1] if not math.isnan(self._scores[-1]) else -math.inf
        store.append_note(notes.rung(*where, count), [run.trial.id, repr(own)])
        others = {trial: float(text) for trial, text in store.appended_notes(notes.rung(*where, count))}
        others.pop(run.trial.id)
        # Unless some trial has gone on from here, this may be the last report, and a stop would only lose the model.
        has_more = store.note(notes.beyond_rung(*where, count))
        return bool(has_more) and is_pruned(own, list(others.values()), rule.reduction_factor)

    def _stop(self, cause: str) -> None:
        self._run.store.revise_note(notes.stopped_early(self._run.run_id), cause)
        raise Stopped(cause)


def is_pruned(score: float, others: Sequence[float], reduction_factor: int) -> bool:
    """ASHA's rule for one rung: one trial in so many goes on, and at least the best. A NaN comes as minus infinity."""
    ranked = sorted([score, *others], reverse=True)
    return score == -math.inf or score < ranked[max(len(ranked) // reduction_factor, 1) - 1]
