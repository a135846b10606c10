"""`report`: a sweep's plots, lineage and trials, as one page that needs no network."""

import math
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
from kubeflow_adapter.render.timeline import timeline
from kubeflow_adapter.results import Step, Sweep, Trial, commands, text
from kubeflow_adapter.results.steps import logs_of
from kubeflow_adapter.results.sweeps import metrics_for_people
from kubeflow_adapter.store import StoredExperiment, StoredTrial, notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.trials import metrics_of_trial
from kubeflow_adapter.values import duration

_MOST_METRICS = 8
_PAGE = resources.files(__package__) / "page"


def page(store: Store, experiment: StoredExperiment) -> str:
    sweep, contexts = trials.read_sweep(store, experiment), store.trials_of(experiment)
    contexts = contexts[: len(sweep.trials)]  # Another may have begun since.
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
    data = {
        "plots": plots,
        "trials": [_details(trial, steps, command) for trial, steps in zip(sweep.trials, whole, strict=True)],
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
    return _template().render(
        sweep=sweep,
        ranked=ranked,
        metrics=metrics,
        labels=list(map(sweep.objective.label, metrics)) if sweep.objective else metrics,
        parameters=list(dict.fromkeys(name for trial in sweep.trials for name in trial.parameters)),
        promote=command.for_trial(winner) if command and winner else None,
        pushed=[a.pushed_to for s in whole[numbers[winner.name]] for a in s.made() if a.pushed_to] if winner else [],
        why_no_importance=figures.why_no_importance,
        graph=graph_of(whole),
        plots=plots,
        data=data,
        plotly=_PAGE.joinpath("plotly.min.js").read_text(encoding="utf-8"),  # `setup.py` puts it there.
    )


def _template() -> jinja2.Template:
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
    return environment.get_template("report.html")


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
    return {"name": name, "title": plotting.wrapped(name), "axis": plotting.axis_for(values)}


def _details(trial: Trial, steps: Sequence[Step], command: "_PromoteCommand | None") -> dict[str, Any]:
    def row(step: Step) -> list[object]:
        state = (
            "computed" if step.state == results.EXECUTED else step.state.replace("_", " ") if step.ended else "running"
        )
        why = f"promote: {step.reason}" if step.trial is None else step.reason
        why = step.error if step.error and step.ended else why
        took = "" if step.state == results.REUSED else duration(step.seconds)
        return [box_id(step), step.node, state, took, step.pod or step.host or "", why]

    # A path is whole, so that it works from any folder.
    logs = dict.fromkeys(filter(None, (logs_of(step) if step.pod else step.log for step in steps)))
    facts = {
        "Error": trial.error,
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
        "promote": command and command.for_trial(trial),
        "facts": [pair for pair in facts.items() if pair[1]],
        "steps": list(map(row, steps)),
    }


def _as_pairs(values: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """JSON has no NaN. Pairs keep their order, and a name such as `constructor` means nothing to JavaScript."""
    return [(name, str(v) if isinstance(v, float) and not math.isfinite(v) else v) for name, v in values.items()]


@dataclass(frozen=True)
class _PromoteCommand:
    before: str  # The trial's name goes between these two.
    after: str

    @classmethod
    def of(cls, store: Store, experiment: StoredExperiment, sweep: Sweep) -> "_PromoteCommand | None":
        """None for a workload of the user's own, or a pipeline that no file defines."""
        setup = store.note(notes.setup(experiment.id))
        if not (setup and setup["pipeline"]):
            return None
        is_newest = trials.experiments_named(store, sweep.experiment)[-1].id == experiment.id
        name = sweep.experiment if is_newest else f"{sweep.experiment}@{sweep.instance}"
        named = commands.STORE_OPTIONS.get() if store.location.known_as else ["--store", repr(store.location)]
        words = [*named, *(["--namespace", sweep.namespace] if sweep.namespace else [])]
        if pods := setup.get("job"):
            (container,) = pods["pod"]["spec"]["template"]["spec"]["containers"]  # Only the primary one is stored.
            words += ["--image", container["image"]]
        words += ["--anyway"] * bool(sweep.confirmation and not sweep.confirmation.winner)
        # The pipeline's own paths, such as where it pushes to, may start from the folder that the sweep ran in.
        move = f"cd {shlex.quote(folder)} && " if (folder := setup.get("working_folder")) else ""
        # Their values were never stored, so the shell supplies them.
        variables = "".join(f' --env {name}="${name}"' for name in setup.get("env_digests", ()))
        return cls(
            move + shlex.join(["kubeflow-adapter", "promote", setup["pipeline"], name]), shlex.join(words) + variables
        )

    def for_trial(self, trial: Trial) -> str | None:
        can_be_served = trial.state == results.SUCCEEDED and not (trial.unmet or trial.gone)
        return f"{self.before} --trial {shlex.quote(trial.name)} {self.after}" if can_be_served else None
