"""The report's plots of the objective, the parameters and the curves. The page adds what hovering shows."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

from kubeflow_adapter import results
from kubeflow_adapter.render import plotting
from kubeflow_adapter.render.importance import importance_of
from kubeflow_adapter.render.plotting import BLUE, GREY, MARKS, OUT_OF_BOUNDS, PALE, Figure, label
from kubeflow_adapter.results import Metrics, Step, Sweep

MOST_PARAMETERS, MOST_CURVES, MOST_CURVE_POINTS = 12, 4, 20_000

_SHADES = ("#d3dbe8", "#b4c7e4", "#86a5d4", "#547fc0", BLUE)
_PINK = "#e8948c"
_LETTERS_IN_AN_AXIS = 44  # Of the parallel coordinates, on a phone.
_ROOM_FOR_UNSET = 0.35  # As a share of such an axis. It holds two labels.


class Figures:
    """Each method gives a list, which is empty if there is nothing to plot. Trials go by their numbers."""

    def __init__(self, sweep: Sweep, metric: str) -> None:
        self._sweep, self._trials, self._metric = sweep, sweep.trials, metric
        self._sign = sweep.objective.score(1) if sweep.objective else 1
        self._pen = 1.5 if len(sweep.trials) < 50 else 1 if len(sweep.trials) < 200 else 0.4
        values = {number: trial.metrics.get(metric, math.nan) for number, trial in enumerate(sweep.trials)}
        self._values = {number: value for number, value in values.items() if math.isfinite(value)}
        # Those that ended without a number. They show where training diverges.
        ended = (n for n, trial in enumerate(sweep.trials) if trial.state not in (results.RUNNING, results.SILENT))
        self._lost = [number for number in ended if number not in self._values]
        names = dict.fromkeys(name for n in (*self._values, *self._lost) for name in self._trials[n].parameters)
        found = importance_of(sweep)
        self._shares, self.why_no_importance = found.shares, found.why_none
        kept = sorted(names, key=lambda name: -self._shares[name].value if name in self._shares else 0)[
            :MOST_PARAMETERS
        ]
        self._parameters = [name for name in names if name in kept]

    def over_time(self) -> list[Figure]:
        start = min((trial.started for trial in self._trials), default=0)
        ended = {number: max((trial.ended or trial.started) - start, 0) for number, trial in enumerate(self._trials)}
        return self._progress(ended, "since the start")

    def over_compute(self, paths: Sequence[Sequence[Step]]) -> list[Figure]:
        """Failed and stopped trials count too, and a reused step costs nothing."""
        in_order = sorted(range(len(paths)), key=lambda n: self._trials[n].ended or math.inf)
        own = (sum(step.seconds for step in paths[n] if step.state != results.REUSED) for n in in_order)
        return self._progress(dict(zip(in_order, itertools.accumulate(own), strict=True)), "of compute")

    def by_parameter(self) -> list[Figure]:
        figures = []
        for name in self._parameters:
            values = self._values_of(name)
            axis = plotting.axis_for(list(values.values()))
            x = {number: label(value) if axis["type"] == "category" else value for number, value in values.items()}
            figure = self._against_objective(list(self._marks(x)), name, height=280)
            figure["layout"]["xaxis"] |= axis | _ticks_for(sorted(set(x.values())), axis["type"])
            if lost := [number for number in self._lost if number in x]:
                marks = self._trace(results.FAILED, lost, [x[number] for number in lost], [0] * len(lost))
                figure["data"].append(marks | {"yaxis": "y2"})
                figure["layout"]["yaxis"] |= {"domain": [0.14, 1]}
                strip = {"domain": [0, 0.08], "range": [-1, 1], "fixedrange": True}
                strip |= {"tickvals": [0], "ticktext": ["no result"]}
                figure["layout"]["yaxis2"] = strip | {"zeroline": False, "automargin": True, "gridcolor": "#f6c9c4"}
                figure["layout"]["xaxis"] |= {"anchor": "y2"}
            figures.append(figure | {"name": name})
        return figures

    def parallel(self) -> list[Figure]:
        """Drawn as lines, since Plotly's own needs WebGL. Each axis is a row, so its name has room at any width."""
        if not self._parameters:
            return []
        columns = {name: self._values_of(name) for name in self._parameters}
        named = [*columns.items(), *([(self._metric, self._values)] if self._values else [])]
        axes = [_axis(values, {*self._values, *self._lost} - values.keys()) for values in columns.values()]
        axes += [_axis(self._values)] if self._values else []
        worst_first, shaded = sorted(self._values, key=lambda n: self._sign * self._values[n]), defaultdict(list)
        shaded[_PINK] = list(self._lost)
        for rank, number in enumerate(worst_first, 1):
            shade = math.ceil(rank * len(_SHADES) / len(worst_first)) - 1
            shaded[_SHADES[shade] if self._sweep.objective else BLUE].append(number)
        traces = [
            plotting.lines(
                ((n, [(places[n], row) for row, (places, _) in enumerate(axes) if n in places]) for n in numbers),
                line={"color": shade, "width": self._pen, "dash": "dot" if shade == _PINK else "solid"},
                mode="lines" if len(axes) > 1 else "markers",
            )
            for shade, numbers in shaded.items()
            if numbers
        ]
        plain = {"showarrow": False, "bgcolor": "rgba(255,255,255,.85)", "borderpad": 0, "align": "left"}
        above = plain | {"x": 0, "xanchor": "left", "yanchor": "bottom", "yshift": 3}
        below = plain | {"yanchor": "top", "yshift": -3, "font": {"size": 11}}
        notes = [above | {"y": row, "text": f"<b>{plotting.wrapped(name)}</b>"} for row, (name, _) in enumerate(named)]
        for row, (_, ticks) in enumerate(axes):
            notes += [below | {"x": x, "y": row, "text": shown, "xanchor": _anchor(x)} for x, shown in ticks]
        figure = plotting.figure(traces, "", "", annotations=notes, height=max(320, 76 * len(axes)))
        figure["layout"]["xaxis"] |= {"visible": False, "range": [-0.02, 1.02], "fixedrange": True}
        rows = {"tickvals": list(range(len(axes))), "showticklabels": False, "gridcolor": GREY, "fixedrange": True}
        figure["layout"]["yaxis"] |= rows | {"range": [len(axes) - 0.7, -0.55]}
        return [figure]

    def importance(self) -> list[Figure]:
        named = ((self._shares[name], name) for name in self._parameters if name in self._shares)
        shares = sorted(named, key=lambda pair: pair[0].value)
        texts = [f"<b>{share.value:.0%}</b> ({share.low:.0%} to {share.high:.0%})" for share, _ in shares]
        bars = {"type": "bar", "orientation": "h", "width": 0.22, "hoverinfo": "skip"}
        bars |= {"x": [share.value for share, _ in shares], "y": list(range(len(shares)))}
        whiskers = {"array": [s.high - s.value for s, _ in shares], "arrayminus": [s.value - s.low for s, _ in shares]}
        bars |= {"error_x": whiskers | {"color": "#1b2230", "thickness": 1.5, "width": 4}, "marker": {"color": PALE}}
        labels = [
            {"x": 0, "y": y + 0.11, "text": f"{plotting.wrapped(name)}:<br>{texts[y]}", "showarrow": False}
            | {"xanchor": "left", "yanchor": "bottom", "align": "left"}
            for y, (_, name) in enumerate(shares)
        ]
        figure = plotting.figure(
            [bars], "share of the importance", "", annotations=labels, height=max(320, 84 * len(shares))
        )
        in_percent = {"range": [0, 1], "tickformat": ".0%", "ticklabeloverflow": "allow"}
        figure["layout"]["xaxis"] |= in_percent | {"fixedrange": True}
        figure["layout"]["yaxis"] |= {"visible": False, "range": [-0.4, len(shares) - 0.2], "fixedrange": True}
        figure["layout"]["margin"] |= {"l": 16, "r": 20}
        return [figure] if shares else []

    def curves(self, series: Sequence[Metrics]) -> list[Figure]:
        """A metric that never moves within any trial, such as a model's size, is no curve."""
        names = [name for name in self._sweep.metric_names() if any(len(set(of.get(name, ()))) > 1 for of in series)]
        each, figures = max(MOST_CURVE_POINTS // max(len(series) * len(names[:MOST_CURVES]), 1), 5), []
        for name in names[:MOST_CURVES]:
            digits = plotting.digits_for([float(value) for of in series for value in of.get(name, ())], fewest=5)
            paths = [
                (number, [(at + 1, _rounded(of[name][at], digits)) for at in _evenly(len(of[name]), each)])
                for number, of in enumerate(series)
                if name in of
            ]
            traces = [plotting.lines((p for p in paths if len(p[1]) > 1), line={"color": PALE, "width": self._pen})]
            if points := [p for p in paths if len(p[1]) == 1]:  # A line through one point would not show.
                traces.append(plotting.lines(points, mode="markers", marker={"color": PALE, "size": 5}))
            figure = plotting.figure(traces, "epoch or report", name)
            figure["layout"]["yaxis"] |= plotting.axis_for([y for _, path in paths for _, y in path if y is not None])
            if max(len(of.get(name, ())) for of in series) <= 8:
                figure["layout"]["xaxis"] |= {"dtick": 1}
            figures.append(figure | {"name": name, "metric": name})
        return figures

    def _progress(self, seconds: Mapping[int, float], what: str) -> list[Figure]:
        if not self._values:
            return []
        unit, size = plotting.time_unit(max(seconds.values()))
        x = {number: round(spent / size, 3) for number, spent in seconds.items()}
        eligible = (n for n in self._values if self._trials[n].state == results.SUCCEEDED and not self._trials[n].unmet)
        in_order = sorted(eligible, key=seconds.__getitem__)
        best = list(itertools.accumulate((self._values[n] for n in in_order), max if self._sign > 0 else min))
        line = {"x": [*(x[n] for n in in_order), max(x.values())], "y": best + best[-1:], "name": "best so far"}
        style = {"mode": "lines", "line": {"shape": "hv", "color": PALE}, "hoverinfo": "skip"}
        so_far = [line | style] if self._sweep.objective else []
        figure = self._against_objective([*so_far, *self._marks(x)], f"{unit} {what}", showlegend=True)
        return [figure | {"seconds": size}]

    def _against_objective(self, traces: list[dict[str, Any]], x: str, **layout: Any) -> Figure:
        figure = plotting.figure(traces, x, self._metric, **layout)
        figure["layout"]["yaxis"] |= plotting.axis_for(list(self._values.values()))
        return figure

    def _values_of(self, parameter: str) -> dict[int, Any]:
        shown = sorted([*self._values, *self._lost])
        return {n: self._trials[n].parameters[parameter] for n in shown if parameter in self._trials[n].parameters}

    def _marks(self, x: Mapping[int, Any]) -> Iterator[dict[str, Any]]:
        states = [OUT_OF_BOUNDS if trial.unmet else trial.state for trial in self._trials]
        for state in MARKS:
            if numbers := [n for n in self._values if states[n] == state and n in x]:
                yield self._trace(state, numbers, [x[n] for n in numbers], [self._values[n] for n in numbers])

    def _trace(self, state: str, numbers: list[int], x: list[Any], y: Sequence[float]) -> dict[str, Any]:
        symbol, colour = MARKS[state]
        marker = {"symbol": symbol, "color": colour, "size": 8 if len(self._trials) < 100 else 5, "opacity": 0.75}
        name = state.replace("_", " ")
        return {"x": x, "y": y, "customdata": numbers, "name": name, "mode": "markers", "marker": marker}


def _axis(values: Mapping[int, Any], unset: Set[int] = frozenset()) -> tuple[dict[int, float], list[tuple[float, str]]]:
    """Each trial's place on an axis that runs from 0 to 1, and as many of the axis's labels as have room.

    Args:
        unset: The trials that lack this parameter. They get a place apart, or their lines would cross at some value.
    """
    scale = plotting.scale_of(list(values.values()))
    distinct = sorted(set(values.values()), key=str if scale == "category" else float)
    measure = {v: at if scale == "category" else math.log(v) if scale == "log" else v for at, v in enumerate(distinct)}
    low, high = measure[distinct[0]], measure[distinct[-1]]
    start = _ROOM_FOR_UNSET if unset else 0
    shares = {v: (measure[v] - low) / (high - low) if high > low else 0.5 for v in distinct}
    places = {v: round(start + share * (1 - start), 3) for v, share in shares.items()}
    texts = {
        value: shown if len(shown) <= 20 else f"{shown[:19]}…" for value, shown in plotting.tick_texts(distinct).items()
    }
    ticks, taken = [(0.0, "not set")] if unset else [], list[tuple[float, float]]()
    for value in dict.fromkeys([distinct[0], distinct[-1], *distinct]):
        width = (len(texts[value]) + (2 if len(distinct) <= 12 else 6)) / _LETTERS_IN_AN_AXIS
        left = places[value] - width * {"left": 0, "center": 0.5, "right": 1}[_anchor(places[value])]
        if all(left >= end or left + width <= start for start, end in taken):
            taken.append((left, left + width))
            ticks.append((places[value], label(texts[value])))
    return dict.fromkeys(unset, 0.0) | {number: places[value] for number, value in values.items()}, ticks


def _ticks_for(distinct: Sequence[Any], scale: str) -> dict[str, Any]:
    """The ticks of a narrow axis: at the values themselves, if they are few and their labels have room."""
    if scale == "category":
        return {}
    places = [math.log10(value) if scale == "log" else value for value in distinct]
    length = places[-1] - places[0]
    has_room = len(places) <= 6 and all(right - left >= length / 9 for left, right in itertools.pairwise(places))
    return {"tickvals": distinct} if has_room else {}


def _anchor(place: float) -> str:
    return "left" if place == 0 else "right" if place == 1 else "center"


def _rounded(number: str, digits: int) -> float | None:
    return float(f"{float(number):.{digits}g}") if math.isfinite(float(number)) else None


def _evenly(count: int, most: int) -> list[int]:
    return sorted({round(at * (count - 1) / (most - 1)) for at in range(most)}) if count > most else list(range(count))
