"""`report`: a sweep's plots, lineage and trials, as one page that needs no network."""

import functools
import math
import re
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import resources
from typing import Any

import jinja2

from kubeflow_adapter import results
from kubeflow_adapter.lineage import backward, trials
from kubeflow_adapter.lineage.steps import latest_attempts, metrics_of_run
from kubeflow_adapter.render import plotting
from kubeflow_adapter.render.figures import Figures
from kubeflow_adapter.render.graph import box_id, graph_of
from kubeflow_adapter.render.log_ends import LogEnds, clipped
from kubeflow_adapter.render.timeline import timeline
from kubeflow_adapter.render.verdict import verdict_of
from kubeflow_adapter.results import Step, Sweep, Trial, commands, text
from kubeflow_adapter.results.steps import logs_of
from kubeflow_adapter.results.sweeps import metrics_for_people
from kubeflow_adapter.store import StoredExperiment, StoredTrial, notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.trials import metrics_of_trial
from kubeflow_adapter.values import digest_bytes, duration

_MOST_METRICS = 8
_LONGEST_ERROR, _LETTERS_OF_ALL_ERRORS = 4000, 300_000
_LESS_IS_BETTER = re.compile(
    r"(?i)loss|err|size|bytes|_[kmg]b|time|latency|_ms|seconds|cost|param|flops|mse|mae|perplex"
)
_PAGE = resources.files(__package__) / "page"


@dataclass(frozen=True)
class Content:
    """All of the page that depends on the store."""

    title: str
    body: str
    has_trials: bool
    running: Sequence[str]  # The trials that are at work, or may be.

    @functools.cached_property
    def version(self) -> str:
        return digest_bytes(self.body.encode(errors="replace"))


def page(store: Store, experiment: StoredExperiment) -> str:
    return page_of(content_of(store, experiment, LogEnds()), is_live=False)


def page_of(content: Content, is_live: bool) -> str:
    plotly = _PAGE.joinpath("plotly.min.js").read_text(encoding="utf-8")  # `setup.py` puts it there.
    return _templates().get_template("report.html").render(content=content, is_live=is_live, plotly=plotly)


def content_of(store: Store, experiment: StoredExperiment, logs: LogEnds) -> Content:
    sweep, contexts = trials.read_sweep(store, experiment), store.trials_of(experiment)
    contexts = contexts[: len(sweep.trials)]  # Another may have begun since.
    # A step that has not ended is stored as failed, which is no error of a trial that is running.
    sweep = replace(sweep, trials=[replace(t, error=None) if t.state == results.RUNNING else t for t in sweep.trials])
    by_trial = defaultdict(list)
    for step in trials.steps_of(store, experiment):
        by_trial[step.trial].append(step)
    attempts = [_with_its_stop(trial, by_trial[trial.name]) for trial in sweep.trials]
    whole = [own + _promotion(store, context) for own, context in zip(attempts, contexts, strict=True)]
    series = [
        metrics_of_run(latest_attempts(own)) | metrics_of_trial(store, c)
        for own, c in zip(attempts, contexts, strict=True)
    ]
    metrics = sweep.metric_names()[:_MOST_METRICS]
    figures = Figures(sweep, metrics[0] if metrics else "")
    plots = {
        "over-time": figures.over_time(),
        "over-compute": figures.over_compute(attempts),
        "importance": figures.importance(),
        "parallel": figures.parallel(),
        "curves": figures.curves(series),
        "by-parameter": figures.by_parameter(),
        "timeline": timeline(sweep, attempts),
    }
    numbers = {trial.name: number for number, trial in enumerate(sweep.trials)}
    ranked = [(numbers[trial.name], trial) for trial in sweep.ranked()]
    command, winner = _PromoteCommand.of(store, experiment, sweep), sweep.winner
    store_options = _store_options(store, sweep)
    ends = logs.of([trial for trial in sweep.trials if trial.state in (results.FAILED, results.SILENT)])
    room = min(_LONGEST_ERROR, _LETTERS_OF_ALL_ERRORS // max(sum(bool(trial.error) for trial in sweep.trials), 1))
    data = {
        "plots": plots,
        "trials": [
            _details(trial, steps, room)
            | {"promote": command and command.for_trial(trial)}
            | _log(trial, ends.get(trial.name), store_options)
            for trial, steps in zip(sweep.trials, whole, strict=True)
        ],
        "first": numbers[winner.name] if winner else ranked[0][0] if ranked else None,
        "objective": {
            "metric": metrics[0] if metrics else "",
            "sign": sweep.objective.score(1) if sweep.objective else None,
        },
        "constraints": sweep.objective.constraints if sweep.objective else {},
        "tradeOffs": list(sweep.objective.trade_offs.items()) if sweep.objective else [],
        "front": [numbers[name] for name in sweep.front],
        "metrics": [_metric(sweep, name) for name in sweep.metric_names()],
        "marks": plotting.MARKS,
        "blank": plotting.figure([], "", "", showlegend=True),
    }
    body = (
        _templates()
        .get_template("body.html")
        .render(
            sweep=sweep,
            verdict=verdict_of(store, experiment, sweep),
            ranked=ranked,
            metrics=metrics,
            labels=list(map(sweep.objective.label, metrics)) if sweep.objective else metrics,
            parameters=list(dict.fromkeys(name for trial in sweep.trials for name in trial.parameters)),
            promote=command.for_trial(winner) if command and winner else None,
            pushed=[a.pushed_to for s in whole[numbers[winner.name]] for a in s.made() if a.pushed_to]
            if winner
            else [],
            why_no_importance=figures.why_no_importance,
            graph=graph_of(whole),
            plots=plots,
            data=data,
        )
    )
    running = [trial.name for trial in sweep.trials if trial.state in (results.RUNNING, results.SILENT)]
    return Content(sweep.experiment, body, bool(sweep.trials), running)


@functools.cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: _PAGE.joinpath(name).read_text(encoding="utf-8")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {"shown": text.shown, "duration": duration, "for_people": metrics_for_people}
    environment.tests["finite"] = lambda value: type(value) in (int, float) and math.isfinite(value)
    return environment


def _with_its_stop(trial: Trial, attempts: list[Step]) -> list[Step]:
    """A step that was stopped early is stored as failed, so that it is never reused. To a reader it is no failure."""
    last = {step.execution_id for step in latest_attempts(attempts) if step.state == results.FAILED}
    stopped = last if trial.state == results.EARLY_STOPPED else set()
    return [replace(step, state=results.EARLY_STOPPED) if step.execution_id in stopped else step for step in attempts]


def _promotion(store: Store, trial: StoredTrial) -> list[Step]:
    """What `promote` added to a trial."""
    run_id = trial.promoted_by
    steps = backward.run_steps(store, run_id) if run_id else []
    return [step for step in steps if step.state != results.REUSED]


def _metric(sweep: Sweep, name: str) -> dict[str, Any]:
    """What the page needs to put a metric on an axis."""
    values = [value for trial in sweep.trials if math.isfinite(value := metrics_for_people(trial).get(name, math.nan))]
    axis = plotting.axis_for(values)
    return {"name": name, "title": plotting.wrapped(name), "axis": axis, "direction": _direction(sweep, name)}


def _direction(sweep: Sweep, name: str) -> int:
    """1 if more is better, or else -1. If the Experiment gives no hint, it is a guess from the name."""
    if objective := sweep.objective:
        least, most = objective.constraints.get(name, (None, None))
        if declared := {**objective.trade_offs, objective.metric: objective.type}.get(name):
            return 1 if declared == "maximize" else -1
        if (least is None) != (most is None):
            return 1 if most is None else -1
        if (strategy := objective.strategies.get(name)) in ("min", "max"):
            return 1 if strategy == "max" else -1
    return -1 if _LESS_IS_BETTER.search(name) else 1


def _details(trial: Trial, steps: Sequence[Step], longest_error: int) -> dict[str, Any]:
    def row(step: Step) -> list[object]:
        state = (
            "computed" if step.state == results.EXECUTED else step.state.replace("_", " ") if step.ended else "running"
        )
        why = f"promote: {step.reason}" if step.trial is None else step.reason
        why = clipped(step.error, longest_error) if step.error and step.ended else why
        took = "" if step.state == results.REUSED or not step.ended else duration(step.seconds)
        return [box_id(step), step.node, state, took, step.pod or step.host or "", why]

    # A path is whole, so that it works from any folder.
    logs = dict.fromkeys(filter(None, (logs_of(step) if step.pod else step.log for step in steps)))
    facts = {
        "Out of bounds on": ", ".join(trial.unmet),
        "Model": trial.model and trial.model + (" (gone)" if trial.gone else ""),
        "Log": "\n".join(logs),
    }
    return {
        "name": trial.name,
        "state": trial.state,
        "isEligible": trial.state == results.SUCCEEDED and not trial.unmet,
        "parameters": _as_pairs(trial.parameters),
        "metrics": _as_pairs(metrics_for_people(trial)),
        "error": clipped(trial.error or "", longest_error),
        "saved": [round(trial.saved_seconds, 2), duration(trial.saved_seconds)],
        "facts": [pair for pair in facts.items() if pair[1]],
        "steps": list(map(row, steps)),
    }


def _log(trial: Trial, end: str | None, store_options: Sequence[str]) -> dict[str, str]:
    """For a trial that failed: the end of its log, and the command that prints more of it, or prints it from afar."""
    if end is None or not trial.log:
        return {}
    return {"logEnd": end, "logCommand": shlex.join(["kubeflow-adapter", "logs", trial.name, *store_options])}


def _store_options(store: Store, sweep: Sweep) -> list[str]:
    named = commands.STORE_OPTIONS.get() if store.location.known_as else ["--store", repr(store.location)]
    return [*named, *(["--namespace", sweep.namespace] if sweep.namespace else [])]


def _as_pairs(values: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """JSON has no NaN. Pairs keep their order, and a name such as `constructor` means nothing to JavaScript."""
    return [(name, str(v) if isinstance(v, float) and not math.isfinite(v) else v) for name, v in values.items()]


@dataclass(frozen=True)
class _PromoteCommand:
    before: str  # The trial's name goes between these two.
    after: str
    sweep: Sweep

    @classmethod
    def of(cls, store: Store, experiment: StoredExperiment, sweep: Sweep) -> "_PromoteCommand | None":
        """None for a workload of the user's own, or a pipeline that no file defines."""
        setup = store.note(notes.setup(experiment.id))
        if not (setup and setup["pipeline"]):
            return None
        is_newest = trials.experiments_named(store, sweep.experiment)[-1].id == experiment.id
        name = sweep.experiment if is_newest else f"{sweep.experiment}@{sweep.instance}"
        words = _store_options(store, sweep)
        if pods := setup.get("job"):
            (container,) = pods["pod"]["spec"]["template"]["spec"]["containers"]  # Only the primary one is stored.
            words += ["--image", container["image"]]
        # The pipeline's own paths, such as where it pushes to, may start from the folder that the sweep ran in.
        move = f"cd {shlex.quote(folder)} && " if (folder := setup.get("working_folder")) else ""
        variables = "".join(f" --env {commands.from_the_shell(name)}" for name in setup.get("env_digests", ()))
        before = move + shlex.join(["kubeflow-adapter", "promote", setup["pipeline"], name])
        return cls(before, shlex.join(words) + variables, sweep)

    def for_trial(self, trial: Trial) -> str | None:
        if trial.state != results.SUCCEEDED or trial.unmet or trial.gone:
            return None
        found = self.sweep.confirmation
        anyway = " --anyway" if found and not found.winner and trial.name != self.sweep.today else ""
        return f"{self.before} --trial {shlex.quote(trial.name)} {self.after}{anyway}"
