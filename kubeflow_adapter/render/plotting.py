"""What the report's Plotly figures share. A point's `customdata` is its trial's number, so the page can light it."""

import html
import math
import re
import statistics
import textwrap
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

from kubeflow_adapter import results
from kubeflow_adapter.results import text

Figure = dict[str, Any]

BLUE, PALE, GREY, RED, AMBER = "#2456a6", "#b4c7e4", "#6b7280", "#b42318", "#b26a00"
OUT_OF_BOUNDS = "out_of_bounds"
MARKS = {
    results.SUCCEEDED: ("circle", BLUE),
    OUT_OF_BOUNDS: ("circle-open", BLUE),
    results.EARLY_STOPPED: ("square-open", AMBER),
    results.RUNNING: ("triangle-right-open", GREY),
    results.SILENT: ("diamond-open", GREY),
    results.FAILED: ("x", RED),
}

_LETTERS_IN_A_LINE = 32  # So many fit beside the lowest plot, and under the narrowest.


def figure(traces: Iterable[dict[str, Any]], x: str, y: str, **layout: Any) -> Figure:
    axis = {"automargin": True, "zeroline": False, "gridcolor": "#eceef2", "exponentformat": "e"}
    common = {
        "height": 320,
        "margin": {"l": 8, "r": 16, "t": 8, "b": 8},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#374151"},
        "showlegend": False,
        "hovermode": "closest",
        "legend": {
            "orientation": "h",
            "x": 0,
            "y": 1,
            "yanchor": "bottom",
            "itemclick": False,
            "itemdoubleclick": False,
        },
        "xaxis": axis | {"title": {"text": wrapped(x), "standoff": 8}},
        "yaxis": axis | {"title": {"text": wrapped(y), "standoff": 8}},
    }
    return {"data": list(traces), "layout": common | layout}


def lines(paths: Iterable[tuple[int, Sequence[tuple[Any, Any]]]], **style: Any) -> dict[str, Any]:
    """Many lines as one trace, with a gap between them. A thousand traces would take seconds to draw."""
    rows = [(*point, number) for number, path in paths for point in [*path, (None, None)]]
    return {**dict(zip(("x", "y", "customdata"), zip(*rows, strict=True), strict=True)), "mode": "lines", **style}


def scale_of(values: Sequence[Any]) -> str:
    if not all(type(value) in (int, float) for value in values):
        return "category"
    spans_decades = bool(values) and min(values) > 0 and max(values) / min(values) >= 50
    return "log" if spans_decades and statistics.median(values) < max(values) / 5 else "linear"


def axis_for(values: Sequence[Any]) -> dict[str, Any]:
    """Left to itself, Plotly labels a log axis with a mix of 0.01, 1e-4 and a bare 2 or 5."""
    scale = scale_of(values)
    if scale == "category":
        return {"type": scale, "categoryorder": "category ascending"}
    return {"type": scale} | ({"tickformat": ".4~e" if _needs_exponents(values) else ".6~r"} if scale == "log" else {})


def tick_texts(values: Sequence[Any]) -> dict[Any, str]:
    """Each value as an axis shows it, all in one notation."""
    if scale_of(values) == "category":
        return {value: text.shown(value) for value in values}
    digits = digits_for(values, fewest=3)
    if _needs_exponents(values):
        return {value: re.sub(r"\.?0*e([-+])0?", r"e\1", f"{value:.{digits - 1}e}") for value in values}
    return {value: f"{Decimal(value if type(value) is int else f'{value:.{digits}g}'):f}" for value in values}


def digits_for(values: Sequence[float], fewest: int) -> int:
    """How many significant digits to round to. Values that lie close together, as 0.9996 and 0.9999 do, need more."""
    finite = [value for value in values if math.isfinite(value)] or [0]
    largest = max(map(abs, finite)) or 1
    spread = max(finite) / largest - min(finite) / largest
    return fewest + (max(math.floor(-math.log10(spread)) - 1, 0) if spread else 0)


def label(value: object) -> str:
    """Plotly reads tags and entities in any text."""
    return html.escape(text.shown(value), quote=False)


def wrapped(name: str) -> str:
    """Plotly cuts off a name that is longer than its axis. A line ends after a dot or a space, where it can."""
    pieces = (
        piece
        for word in re.split(r"(?<=[. ])", name)
        for piece in textwrap.wrap(word, _LETTERS_IN_A_LINE, drop_whitespace=False)
    )
    rows = [""]
    for piece in pieces:
        if len(rows[-1] + piece) > _LETTERS_IN_A_LINE:
            rows.append("")
        rows[-1] += piece
    return "<br>".join(map(label, rows))


def time_unit(seconds: float) -> tuple[str, int]:
    return ("seconds", 1) if seconds < 600 else ("minutes", 60) if seconds < 36_000 else ("hours", 3600)


def _needs_exponents(values: Sequence[float]) -> bool:
    return any(value and not 1e-4 <= abs(value) < 1e6 for value in values)
