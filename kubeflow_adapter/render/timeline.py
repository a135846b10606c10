"""The report's plot of when each trial computed, waited or reused."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from kubeflow_adapter import results
from kubeflow_adapter.render import plotting
from kubeflow_adapter.render.plotting import AMBER, BLUE, GREY, RED, Figure, label
from kubeflow_adapter.results import Step, Sweep
from kubeflow_adapter.values import duration

_MOST_NAMED = 24
_SHORTEST_WAIT = 0.1  # Every step takes a moment to get its lease, and that is no waiting for another.
_KINDS = {results.EXECUTED: "computed", results.REUSED: "reused", results.EARLY_STOPPED: "stopped early"}


def timeline(sweep: Sweep, paths: Sequence[Sequence[Step]]) -> list[Figure]:
    timed = [(number, step) for number, path in enumerate(paths) for step in path if step.started]
    if not timed:
        return []
    first, now = min(trial.started for trial in sweep.trials), max(step.ended or step.started for _, step in timed)
    now = max(now, time.time()) if any(trial.state == results.RUNNING for trial in sweep.trials) else now
    unit, size = plotting.time_unit(now - first)
    spans, texts = defaultdict(list), defaultdict[str, list[str]](list)
    for number, step in timed:
        for kind, start, end in _spans(step, now, sweep.trials[number].state == results.RUNNING):
            moments = [start] if kind == "reused" else [start, end]
            spans[kind].append((number, [(round((at - first) / size, 3), number) for at in moments]))
            took = duration(end - start) if end - start >= 0.1 else "under 0.1 s"
            has_length = kind == "waited" or (step.ended and kind != "reused")
            texts[kind] += [f"{step.node}: {kind}" + (f", {took}" if has_length else "")] * len(moments) + [""]
    thick = min(max(300 / len(paths), 2), 12)
    styles: dict[str, Any] = {
        "computed": {"line": {"color": BLUE, "width": thick}},
        "waited": {"line": {"color": AMBER, "width": min(thick, 2), "dash": "dot"}},
        "running": {"line": {"color": GREY, "width": thick}},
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
    return [figure | {"seconds": size}]


def _spans(step: Step, now: float, is_running: bool) -> Iterator[tuple[str, float, float]]:
    if step.waited >= _SHORTEST_WAIT:
        yield "waited", step.started, step.started + step.waited
    kind = "running" if is_running and not step.ended else _KINDS.get(step.state, "failed or unfinished")
    yield kind, step.started + step.waited, step.ended or now
