"""The report's plot of when each trial computed, waited or reused."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from kubeflow_adapter import results
from kubeflow_adapter.render import plotting
from kubeflow_adapter.render.plotting import AMBER, BLUE, RED, Figure, label
from kubeflow_adapter.results import Step, Sweep
from kubeflow_adapter.values import duration

_MOST_NAMED = 24
_KINDS = {results.EXECUTED: "computed", results.REUSED: "reused", results.EARLY_STOPPED: "stopped early"}


def timeline(sweep: Sweep, paths: Sequence[Sequence[Step]]) -> list[Figure]:
    timed = [(number, step) for number, path in enumerate(paths) for step in path if step.started]
    if not timed:
        return []
    first, now = min(trial.started for trial in sweep.trials), max(step.ended or step.started for _, step in timed)
    unit, size = plotting.time_unit(now - first)
    spans, texts = defaultdict(list), defaultdict[str, list[str]](list)
    for number, step in timed:
        for kind, start, end in _spans(step, now):
            moments = [start] if kind == "reused" else [start, end]
            spans[kind].append((number, [(round((at - first) / size, 2), number) for at in moments]))
            texts[kind] += [f"{label(step.node)}: {kind}, {duration(end - start)}"] * len(moments) + [""]
    thick = min(max(300 / len(paths), 2), 12)
    styles: dict[str, Any] = {
        "computed": {"line": {"color": BLUE, "width": thick}},
        "waited": {"line": {"color": AMBER, "width": min(thick, 2), "dash": "dot"}},
        "stopped early": {"line": {"color": AMBER, "width": thick}},
        "failed or unfinished": {"line": {"color": RED, "width": thick / 2}, "mode": "lines+markers"}
        | {"marker": {"symbol": "x", "size": max(thick * 0.8, 4)}},
        "reused": {"mode": "markers", "marker": {"symbol": "diamond", "size": max(thick * 0.8, 2), "color": "#0f8a6a"}},
    }
    traces = [plotting.lines(spans[k], name=k, text=texts[k], **style) for k, style in styles.items() if spans[k]]
    is_named, height = len(paths) <= _MOST_NAMED, min(160 + 30 * len(paths), 560)
    figure = plotting.figure(
        traces, f"{unit} since the start", "trial" if is_named else "trial number", showlegend=True, height=height
    )
    figure["layout"]["yaxis"] |= {"range": [len(paths) - 0.5, -0.5]}
    if is_named:
        short = [label(trial.name.removeprefix(f"{sweep.experiment}-")) for trial in sweep.trials]
        figure["layout"]["yaxis"] |= {"tickvals": list(range(len(paths))), "ticktext": short}
    return [figure]


def _spans(step: Step, now: float) -> Iterator[tuple[str, float, float]]:
    if step.waited:
        yield "waited", step.started, step.started + step.waited
    yield _KINDS.get(step.state, "failed or unfinished"), step.started + step.waited, step.ended or now
