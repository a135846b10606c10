"""The result of a sweep and of each of its trials, and how trials are ranked."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from kubeflow_adapter.errors import listing
from kubeflow_adapter.experiment.objective import Objective, unbeaten
from kubeflow_adapter.results.answer import Answer, Table
from kubeflow_adapter.results.confirmations import Confirmation
from kubeflow_adapter.results.steps import FAILED, logs_of
from kubeflow_adapter.results.text import (
    for_notebook,
    html_table,
    pairs,
    short_path,
    shown,
    table,
    tally,
    to_csv,
    warning_lines,
)
from kubeflow_adapter.values import Scalar, duration, one_line

SUCCEEDED, EARLY_STOPPED, RUNNING = "succeeded", "early_stopped", "running"
SILENT = "silent"  # A trial that never recorded an ending, and no longer shows that it is alive.
SWEEP_STOPPED = "it was stopped"  # After `stop`, a sweep's `ended_because`.
TRIAL_STOPPED = "it was stopped by hand, so it cannot win"  # After `stop --trial`, a trial's `error`.

_MOST_COLUMNS = 4
_CSV_COLUMNS = ("model", "computed", "reused", "saved_seconds", "promoted", "pod", "error")


@dataclass(frozen=True)
class Trial(Answer):
    """One set of values, and what came of trying it.

    Attributes:
        metrics: One number for each name, by Katib's rule.
        metrics_at_best: The numbers that belong with the objective's, such as those of the same epoch.
        earlier_code: Whether the sweep has since been continued with other code.
        unmet: The metrics whose constraints it does not meet.
        gone: Whether `gc` has removed its model, or if it has none, any of its files.
    """

    name: str
    state: str
    parameters: Mapping[str, Scalar] = field(default_factory=dict)
    metrics: Mapping[str, float] = field(default_factory=dict)
    experiment: str | None = None
    model: str | None = None
    error: str | None = None
    failed_step: str | None = None
    pod: str | None = None
    log: str | None = None
    computed: int = 0
    reused: int = 0
    saved_seconds: float = 0
    started: float = 0
    ended: float | None = None
    promoted: bool = False
    metrics_at_best: Mapping[str, float] = field(default_factory=dict)
    earlier_code: bool = False
    unmet: Sequence[str] = ()
    gone: bool = False

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return Sweep(self.experiment or "", None, [self])._repr_mimebundle_()


@dataclass(frozen=True)
class Sweep(Table):
    """An experiment and its trials, in the order that they began.

    Attributes:
        best: The trial with the best score in the search.
        tied: The other trials that have that very score.
        front: With trade-offs, the trials that no other beats in one objective without losing in another.
        today: The trial that had today's values, if any did.
        confirmation: What `confirm` found. None without it, and until it has ended.
    """

    experiment: str
    best: str | None
    trials: Sequence[Trial]
    objective: Objective | None = None
    namespace: str = ""
    instance: str = ""
    created: float = 0
    ended_because: str | None = None
    warnings: Sequence[str] = ()
    tied: Sequence[str] = ()
    front: Sequence[str] = ()
    today: str | None = None
    confirmation: Confirmation | None = None
    awaits_confirmation: bool = False

    @property
    def best_trial(self) -> Trial | None:
        return next((trial for trial in self.trials if trial.name == self.best), None)

    @property
    def winner(self) -> Trial | None:
        """The trial that `promote` takes: the confirmed one, or else the best."""
        confirmed = self.confirmation and self.confirmation.winner
        return next((trial for trial in self.trials if trial.name == confirmed), self.best_trial)

    def with_trials(self, trials: Sequence[Trial]) -> "Sweep":
        """The same with these trials, and with the `best`, the `tied` and the `front` among them."""
        leaders, objective = eligible(trials, self.objective), self.objective
        if not (leaders and objective):
            return dataclasses.replace(self, trials=trials, best=None, tied=[], front=[])
        best, *others = leaders = [trial for trial in leaders if trial.earlier_code == leaders[0].earlier_code]
        tied = [trial.name for trial in others if score_of(trial, objective) == score_of(best, objective)]
        front = unbeaten([_scores(trial, objective) for trial in leaders]) if objective.trade_offs else []
        names = [leaders[place].name for place in front]
        return dataclasses.replace(self, trials=trials, best=best.name, tied=tied, front=names)

    def roles_of(self, trial: Trial) -> list[str]:
        """What sets a trial apart, beside being the best."""
        roles = {
            "today's values": trial.name == self.today,
            "confirmed": self.confirmation is not None and trial.name == self.confirmation.winner,
            "front": trial.name in self.front,
        }
        return [role for role, holds in roles.items() if holds]

    def standing(self) -> Iterator[str]:
        """How far the best score can be trusted, as far as the search alone tells."""
        leaders = eligible(self.trials, self.objective)
        if not (leaders and self.objective):
            return
        metric = self.objective.metric
        if self.tied:
            yield f"{self.best} ties with {listing(self.tied, 5)} in {metric}."
        if today := next((trial for trial in self.trials if trial.name == self.today), None):
            yield f"In the search, today's values ({today.name}) {_place_of(today, leaders, self.objective)}."
        if len(leaders) > 1 and not (self.confirmation or self.awaits_confirmation):
            yield f"The best of {len(leaders)} scores is optimistic, since luck is part of it. `confirm` tests it anew."

    def ranked(self) -> list[Trial]:
        return ranked(self.trials, self.objective)

    def metric_names(self) -> list[str]:
        """The objective's first, then the others that the Experiment names, then the rest by name."""
        declared = self.objective.metrics if self.objective else []
        return list(dict.fromkeys([*declared, *sorted({name for trial in self.trials for name in trial.metrics})]))

    def to_csv(self) -> str:
        trials = self.ranked()
        parameters = list(dict.fromkeys(name for trial in trials for name in trial.parameters))
        metrics = self.metric_names()
        named = [*(f"metrics.{name}" for name in metrics), *(f"parameters.{name}" for name in parameters)]
        rows: list[list[object]] = [["name", "state", *named, *_CSV_COLUMNS, *["front"] * bool(self.front)]]
        for trial in trials:
            values = [*map(trial.metrics.get, metrics), *map(trial.parameters.get, parameters)]
            rest = [*(getattr(trial, name) for name in _CSV_COLUMNS), *[trial.name in self.front] * bool(self.front)]
            rows.append([trial.name, trial.state, *values, *rest])
        return to_csv(rows)

    def lines(self, models: bool = True, told: str = "") -> Iterator[str]:
        """A step's error is left out if it is `told` elsewhere."""
        trials = self.ranked()
        yield from table(sweep_rows(self, models)) if trials else [f"{self.experiment} has no trials yet."]
        yield ""
        for trial in trials:
            is_told = trial.failed_step and trial.error and one_line(trial.error).rstrip(".") in told
            if (trial.state in (FAILED, SILENT) and not is_told) or trial.error == TRIAL_STOPPED:
                yield trial_line(trial, "", self.namespace)
        yield from warning_lines(self.warnings)
        yield from self.standing()
        if self.confirmation:
            yield from ("", *self.confirmation.lines(), "")
        if (best := self.best_trial) and (winner := self.winner):
            yield f"Best: {best.name}" + (", promoted" if best.promoted else "")
            if winner is not best:
                yield f"Confirmed winner: {winner.name}" + (", promoted" if winner.promoted else "")
            if winner.model:
                yield f"Model: {winner.model}" + (" (gone)" if winner.gone else "")

    def _rows(self) -> Sequence[object]:
        return self.ranked()

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return for_notebook(sweep_table(self, self.experiment), self.lines(models=False))


def score_of(trial: Trial, objective: Objective | None) -> float | None:
    """Higher is better. None if the trial has no finite objective."""
    value = trial.metrics.get(objective.metric, math.nan) if objective else math.nan
    return objective.score(value) if objective and math.isfinite(value) else None


def ranked(trials: Sequence[Trial], objective: Objective | None) -> list[Trial]:
    """Best first. Those that ran to their end and meet the constraints lead, as does the earlier of two equals.

    Those of earlier code come after those of today's, whose scores they may not compare with. Trade-offs break ties.
    """
    scores = {trial.name: score_of(trial, objective) for trial in trials}
    flaws = {t.name: (t.state != SUCCEEDED, bool(t.unmet), scores[t.name] is None, t.earlier_code) for t in trials}
    return sorted(trials, key=lambda trial: (flaws[trial.name], [-score for score in _scores(trial, objective)]))


def eligible(trials: Sequence[Trial], objective: Objective | None) -> list[Trial]:
    """Those that could be the best, best first."""
    scored = (t for t in ranked(trials, objective) if t.state == SUCCEEDED and score_of(t, objective) is not None)
    return [trial for trial in scored if not trial.unmet]


def best_of(trials: Sequence[Trial], objective: Objective | None) -> str | None:
    return next((trial.name for trial in eligible(trials, objective)), None)


def _scores(trial: Trial, objective: Objective | None) -> tuple[float, ...]:
    further = objective.trade_off_scores(metrics_for_people(trial)) if objective else ()
    return score_of(trial, objective) or 0, *further


def _place_of(trial: Trial, leaders: Sequence[Trial], objective: Objective) -> str:
    if trial not in leaders:
        return f"are outside the constraint on {listing(trial.unmet)}" if trial.unmet else "have no result"
    own, best = (one.metrics[objective.metric] for one in (trial, leaders[0]))
    ahead = sum(objective.score(other.metrics[objective.metric]) > objective.score(own) for other in leaders)
    place = (
        f"{ahead} of {len(leaders)} trials did better, by up to {abs(best - own):.3g}" if ahead else "none did better"
    )
    return f"gave {objective.metric}={shown(own)}: {place}"


def trial_line(trial: Trial, metric: str, namespace: str | None = None) -> str:
    if trial.state in (FAILED, SILENT):
        ending = "failed" if trial.state == FAILED else "has fallen silent"
        step = f" in {trial.failed_step}" if trial.failed_step else ""
        pod = f" (pod {trial.pod})" if trial.pod else ""
        log = logs_of(trial, namespace)
        return f"{trial.name} {ending}{step}{pod}: {one_line(str(trial.error))}{f' Log: {log}' if log else ''}"
    if trial.error == TRIAL_STOPPED:
        return f"{trial.name}: {trial.error}."
    result = f": {metric}={shown(trial.metrics[metric])}" if metric in trial.metrics else ""
    counts = f" ({tally(trial.computed, trial.reused)})" if trial.computed or trial.reused else ""
    return f"{trial.name} {trial.state.replace('_', ' ')}{result}{counts}"


def metrics_for_people(trial: Trial) -> Mapping[str, float]:
    """By Katib's rule, a loss beside an accuracy would show its worst epoch."""
    return {**trial.metrics, **trial.metrics_at_best}


def sweep_rows(sweep: Sweep, models: bool) -> list[list[object]]:
    trials, objective = sweep.ranked(), sweep.objective
    metrics = objective.metrics if objective else sweep.metric_names()[:_MOST_COLUMNS]
    parameters = list(dict.fromkeys(name for trial in trials for name in trial.parameters))
    labels = map(objective.label, metrics) if objective else metrics
    rows: list[list[object]] = [["", "trial", "state", *labels, *parameters, "saved", "model"]]
    for trial in trials:
        numbers = [metrics_for_people(trial).get(name, "-") for name in metrics]
        values = [trial.parameters.get(name, "-") for name in parameters]
        rest = [duration(trial.saved_seconds), "(gone)" if trial.gone else short_path(trial.model or "-")]
        marks = (["earlier code"] if trial.earlier_code else []) + [f"{name} out of bounds" for name in trial.unmet]
        state = trial.state + (f" ({', '.join(marks)})" if marks else "")
        sign = "*" if trial.name == sweep.best else "=" if trial.name in sweep.tied else ""
        rows.append([sign, trial.name, state, *numbers, *values, *rest])
    rows = rows if models else [row[:-1] for row in rows]
    roles = ["", *(", ".join(sweep.roles_of(trial)) for trial in trials)]  # Last, so that no other column moves.
    return [[*row, own] for row, own in zip(rows, roles, strict=True)] if any(roles) else rows


def experiment_lines(sweeps: Sequence[Sweep]) -> Iterator[str]:
    rows: list[list[object]] = [["experiment", "namespace", "trials", "best", "objective"]]
    for sweep in sweeps:
        namesakes = [s for s in sweeps if (s.experiment, s.namespace) == (sweep.experiment, sweep.namespace)]
        superseded = sorted(namesakes, key=lambda s: s.objective is not None)[-1] is not sweep
        best, metric = sweep.best_trial, sweep.objective.metric if sweep.objective else ""
        name = f"{sweep.experiment}@{sweep.instance}" if superseded else sweep.experiment
        value = pairs({metric: best.metrics[metric]}) if best else "-"
        rows.append([name, sweep.namespace or "-", len(sweep.trials), sweep.best or "-", value])
    yield from table(rows) if sweeps else ["This store has no experiments."]


def sweep_table(sweep: Sweep, title: str) -> str:
    failed = (trial for trial in sweep.trials if trial.state in (FAILED, SILENT))
    notes = [*(trial_line(trial, "", sweep.namespace) for trial in failed), *warning_lines(sweep.warnings)]
    ending = [f"Ended because {sweep.ended_because}."] if sweep.ended_because else []
    verdict = [*sweep.standing(), sweep.confirmation.explanation if sweep.confirmation else ""] if ending else []
    return html_table(title, sweep_rows(sweep, models=False), [*notes, *ending, *verdict])
