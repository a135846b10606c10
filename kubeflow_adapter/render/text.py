"""Answers as lines for a person."""

import datetime
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence

from kubeflow_adapter import results
from kubeflow_adapter.errors import listing
from kubeflow_adapter.results import Author, Change, Cleanup, Comparison, Impact, Origin, Step, Sweep, Trace, Trial, Why
from kubeflow_adapter.store import names
from kubeflow_adapter.values import duration, natural, one_line, printable, to_json

_MOST_COLUMNS = 4
_MOST_DIGESTS = 10


def shown(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def pairs(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={shown(value)}" for name, value in values.items())


def value(given: object) -> str:
    """A task's output parameter, on one short line."""
    text = printable(to_json(given))
    return text if len(text) <= 100 else f"{text[:97]}..."


def path(uri: str) -> str:
    return uri.removeprefix(os.getcwd() + os.sep)


def table(rows: Sequence[Sequence[object]]) -> Iterator[str]:
    cells = [[printable(shown(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()


def who(author: Author | Step) -> str:
    run = f"run {author.run_id}" if author.run_id else f"execution {author.execution_id}"
    return (f"trial {author.trial}" if author.trial else run) + (f" in pod {author.pod}" if author.pod else "")


def origin(step: Step) -> str:
    reuse = f"reused in pod {step.pod}; " if step.pod else "reused; "
    maker = f"computed by {who(step.computed_by)}" if step.computed_by else "origin unknown"
    return reuse + maker if step.state == results.REUSED else maker


def logs(step: Step | Trial | Author, namespace: str | None = None) -> str | None:
    """A file, or the command that shows a pod's output."""
    if step.log or not step.pod:
        return step.log and path(step.log)
    namespace = getattr(step, "namespace", namespace)
    command = ["kubectl", "logs", *(["-n", namespace] if namespace else []), step.pod]
    if isinstance(step, Trial) or step.trial:  # Katib may have sent the output to its sidecar's log.
        command.append("--all-containers")
    return shlex.join(command)


def verb(step: Step) -> str:
    return "computed" if step.state == results.EXECUTED else step.state


def step_line(step: Step, width: int = 0) -> str:
    timing = f" in {duration(step.seconds)}" if step.state == results.EXECUTED else ""
    return f"{step.node:{width}}  {verb(step)}{timing}: {one_line(step.error or '') or step.reason}".removesuffix(": ")


def tally(computed: int, reused: int) -> str:
    return f"{computed} step{'' if computed == 1 else 's'} computed, {reused} reused"


def trial_line(trial: Trial, metric: str, namespace: str | None = None) -> str:
    if trial.state in (results.FAILED, results.SILENT):
        ending = "failed" if trial.state == results.FAILED else "has fallen silent"
        step = f" in {trial.failed_step}" if trial.failed_step else ""
        pod = f" (pod {trial.pod})" if trial.pod else ""
        log = logs(trial, namespace)
        return f"{trial.name} {ending}{step}{pod}: {one_line(str(trial.error))}{f' Log: {log}' if log else ''}"
    result = f": {metric}={shown(trial.metrics[metric])}" if metric in trial.metrics else ""
    counts = f" ({tally(trial.computed, trial.reused)})" if trial.computed or trial.reused else ""
    return f"{trial.name} {trial.state.replace('_', ' ')}{result}{counts}"


def metrics_for_people(trial: Trial) -> Mapping[str, float]:
    """By Katib's rule, a loss beside an accuracy would show its worst epoch."""
    return {**trial.metrics, **trial.metrics_at_best}


def sweep_rows(sweep: Sweep, models: bool) -> list[list[object]]:
    trials, objective = sweep.ranked(), sweep.objective
    metrics = sweep.metric_names()[
        : len({objective.metric, *objective.additional, *objective.constraints}) if objective else _MOST_COLUMNS
    ]
    parameters = list(dict.fromkeys(name for trial in trials for name in trial.parameters))
    labels = map(objective.label, metrics) if objective else metrics
    rows: list[list[object]] = [["", "trial", "state", *labels, *parameters, "saved", "model"]]
    for trial in trials:
        numbers = [metrics_for_people(trial).get(name, "-") for name in metrics]
        values = [trial.parameters.get(name, "-") for name in parameters]
        rest = [duration(trial.saved_seconds), "(gone)" if trial.gone else path(trial.model or "-")]
        marks = ["earlier code"] * trial.earlier_code + [f"{name} out of bounds" for name in trial.unmet]
        state = trial.state + (f" ({', '.join(marks)})" if marks else "")
        rows.append(["*" if trial.name == sweep.best else "", trial.name, state, *numbers, *values, *rest])
    return rows if models else [row[:-1] for row in rows]


def sweep_lines(sweep: Sweep, models: bool = True) -> Iterator[str]:
    trials = sweep.ranked()
    yield from table(sweep_rows(sweep, models)) if trials else [f"{sweep.experiment} has no trials yet."]
    yield ""
    for trial in trials:
        if trial.state in (results.FAILED, results.SILENT):
            yield trial_line(trial, "", sweep.namespace)
    for warning in sweep.warnings:
        yield f"Warning: {warning}."
    if best := sweep.best_trial:
        yield f"Best: {best.name}" + (", promoted" if best.promoted else "")
        if best.model:
            yield f"Model: {best.model}" + (" (gone)" if best.gone else "")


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


def trace_lines(trace: Trace) -> Iterator[str]:
    artifact = trace.artifact
    yield f"{artifact.type} {artifact.id}  {path(artifact.pushed_to or artifact.uri)}" + " (gone)" * artifact.gone
    if rollback := trace.rollback:
        when = datetime.datetime.fromtimestamp(rollback.time).astimezone().isoformat(" ", "seconds")
        yield f"Rolled back by {rollback.user} at {when}, to what {rollback.to} had served"
    if best_of := trace.best_of:
        yield f"Tuned by the sweep {best_of.experiment}, whose trial {best_of.trial} gave its parameters"
    if trial := trace.trial:
        yield f"Trial {trial.name}" + (f": {pairs(trial.parameters)}" if trial.parameters else "")
    if trace.steps:
        yield ""
        yield from _tree(trace, trace.steps[-1], "", "", set())
    yield ""
    yield f"Data: {listing(map(path, trace.sources))}"
    yield from _origin_lines(trace.origin) if trace.origin else ()


def _origin_lines(origin: Origin) -> Iterator[str]:
    digests = list(origin.data.items())
    yield from (f"  {digest}  {name}" for name, digest in digests[:_MOST_DIGESTS])
    if len(digests) > _MOST_DIGESTS:
        yield f"  and {len(digests) - _MOST_DIGESTS} more, which --json lists"
    given = {**origin.arguments, **origin.parameters}
    yield f"Parameters: {pairs(given) or 'those that the pipeline sets'}"
    for node, values in origin.step_parameters.items():
        if numbers := {name: value for name, value in values.items() if not isinstance(natural(value), str)}:
            yield f"  {node}: {pairs(numbers)}"
    state = {True: "dirty", False: "clean", None: "not checked for changes"}[origin.dirty]
    yield f"Commit: {origin.commit} ({state})" if origin.commit else "Commit: none was recorded"
    installed = (f"{name} {version}" for name, version in sorted(origin.libraries.items()) if version != "absent")
    yield f"Libraries: {', '.join(installed)}"
    if origin.command:
        yield from [f"To repeat it, with that code and data, in {origin.folder}:", f"  {origin.command}"]
        yield from (f"Note: {caveat}." for caveat in origin.caveats)


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if count < 1024 or unit == "TiB":
            break
        count /= 1024
    return f"{count:.{0 if unit == 'B' else 1}f} {unit}"


def cleanup_lines(cleanup: Cleanup) -> Iterator[str]:
    yield from table([[size(f.bytes), path(f.path), f.reason] for f in cleanup.folders])
    amount = f"{size(cleanup.bytes)} in {len(cleanup.folders)} folder{'' if len(cleanup.folders) == 1 else 's'}"
    if not cleanup.folders:
        yield "There is nothing to free."
    else:
        yield f"Freed {amount}." if cleanup.removed else f"This would free {amount}. Add --yes to remove them."


def why_lines(why: Why) -> Iterator[str]:
    step = why.step
    yield step_line(step).replace("  ", " was " if step.state != results.FAILED else " ", 1)
    if why.compared_with:
        yield f"It was compared with {step.node} of {who(why.compared_with)}."
    yield from _change_lines(why.changes, "before", "after")
    yield from (f"Note: {note}" for note in step.notes)
    if step.watched_by:
        yield f"It was watched by {step.watched_by}."
    yield from _history(step)


def impact_lines(impact: Impact) -> Iterator[str]:
    states = [step.state for step in impact.steps]
    if not states:
        yield f"Nothing depends on {path(impact.subject)}."
        return
    counts = tally(states.count(results.EXECUTED), states.count(results.REUSED))
    failures = f", {states.count(results.FAILED)} failed" if results.FAILED in states else ""
    yield f"Depending on {path(impact.subject)}: {counts}{failures}"
    makers = {artifact.id: step for step in reversed(impact.steps) for artifact in step.made()}
    others = [artifact for artifact in impact.artifacts if artifact.type != names.MODEL and not artifact.pushed_to]
    sections: dict[str, list[list[object]]] = {
        "Pushed models": [[a.id, path(a.pushed_to or ""), who(makers[a.id])] for a in impact.pushed_models],
        "Models": [[a.id, path(a.uri), who(makers[a.id])] for a in impact.models],
        "Trials": [[trial.name, trial.state, pairs(trial.parameters)] for trial in impact.trials],
        "Other artifacts": [[a.id, a.type, path(a.uri)] for a in others],
    }
    for heading, rows in sections.items():
        if rows:
            yield from ["", f"{heading} ({len(rows)})", *(f"  {line}" for line in table(rows))]


def comparison_rows(comparison: Comparison) -> list[list[object]]:
    first, second = comparison.trials
    rows: list[list[object]] = [["", "", first.name, second.name], ["", "state", first.state, second.state]]
    for ours, theirs in (
        (first.parameters, second.parameters),
        (metrics_for_people(first), metrics_for_people(second)),
    ):
        for name in {**ours, **theirs}:
            mark = "" if ours.get(name) == theirs.get(name) else "*"
            rows.append([mark, name, ours.get(name, "-"), theirs.get(name, "-")])
    return rows


def comparison_lines(comparison: Comparison) -> Iterator[str]:
    first, second = comparison.trials
    yield from table(comparison_rows(comparison))
    yield ""
    yield f"They share: {listing(comparison.shared)}."
    if comparison.parts_at:
        yield f"They part at {comparison.parts_at}."
    yield from _change_lines(comparison.changes, first.name, second.name)


def change_rows(changes: Sequence[Change], *sides: str) -> list[list[str]]:
    def value(change: Change, text: str | None) -> str:
        return "-" if text is None else "(hidden)" if change.part == "environment" else text

    return [["part", "name", *sides], *([c.part, c.name, value(c, c.before), value(c, c.after)] for c in changes)]


def _change_lines(changes: Sequence[Change], *sides: str) -> Iterator[str]:
    if changes:
        yield ""
        yield from table(change_rows(changes, *sides))


def _tree(trace: Trace, step: Step, first: str, rest: str, seen: set[int | None]) -> Iterator[str]:
    seen.add(step.execution_id)
    yield f"{first}{step.node}  {origin(step)}"
    taken = {artifact.id for artifact in step.taken()}
    feeders = [s for s in reversed(trace.steps) if any(artifact.id in taken for artifact in s.made())]
    # Each step shows once, under the nearest step that it fed.
    feeders = [
        s for s in feeders if s.execution_id not in seen and not any(_feeds(trace, s, other) for other in feeders)
    ]
    seen.update(feeder.execution_id for feeder in feeders)
    details = [*_history(step), *(f"read {path(source)}" for source in step.sources[:5])]
    yield from (f"{rest}{'│' if feeders else ' '}   {detail}" for detail in details)
    for feeder in feeders:
        branch, trunk = ("└─ ", "   ") if feeder is feeders[-1] else ("├─ ", "│  ")
        yield from _tree(trace, feeder, rest + branch, rest + trunk, seen)


def _feeds(trace: Trace, step: Step, other: Step) -> bool:
    reached = {artifact.id for artifact in step.made()}
    for later in trace.steps:
        if later is not step and any(artifact.id in reached for artifact in later.taken()):
            if later is other:
                return True
            reached.update(artifact.id for artifact in later.made())
    return False


def _history(step: Step) -> Iterator[str]:
    if step.kfp_run_id:
        yield f"KFP run {step.kfp_run_id}" + (f", task {step.kfp_task}" if step.kfp_task else "")
    if any(artifact.gone for artifact in step.made()):
        yield "its files are gone"
    if log := logs(step.computed_by or step):
        yield f"log: {log}"
    for attempt in step.earlier_attempts:
        ending = "died" if attempt.dead else f"failed ({one_line(str(attempt.error))})"
        yield f"attempt {attempt.attempt} by {who(attempt)} {ending}; log: {logs(attempt) or 'none'}"
    if step.reused_by:
        yield f"reused by {', '.join(map(who, step.reused_by))}"
