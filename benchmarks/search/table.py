"""A recorded task: its loss, its model's size and each step's seconds, at every point of a grid.

It needs only NumPy, so that a peer can read it from an environment of its own.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy

FOLDER = Path(__file__).parent / "tables"
TUNED_ON = ("digits", "diamonds", "patches", "bikes", "visits", "photo")
HELD_OUT = ("languages", "leaves", "caravans", "volumes", "clusters", "wages")
_OVERHEAD = 0.02  # What any trial pays to start, as a share of a mean trial's steps.

Values = Mapping[str, Any]


@dataclass(frozen=True)
class Axis:
    name: str
    scale: str  # log, linear or choice.
    levels: Sequence[Any]  # Any number between two of them may be tried: a whole one, if they are whole.
    today: Any

    @property
    def is_whole(self) -> bool:
        return isinstance(self.levels[0], int)

    def place_of(self, value: Any) -> float:
        if self.scale == "choice":
            return self.levels.index(value)
        scale = math.log if self.scale == "log" else float
        return float(numpy.interp(scale(float(value)), list(map(scale, self.levels)), range(len(self.levels))))


class Table:
    def __init__(self, name: str) -> None:
        written = json.loads((FOLDER / f"{name}.json").read_text())
        self.axes = [Axis(**axis) for step in written["steps"] for axis in step["axes"]]
        self.reach: dict[str, list[str]] = {}  # For each step, its parameters and those of the steps before it.
        self._seconds = {}
        names: list[str] = []
        for step in written["steps"]:
            self.reach[step["name"]] = names = [*names, *(axis["name"] for axis in step["axes"])]
            self._seconds[step["name"]] = self._shaped(step["seconds"], len(names))
        self._loss, self._size = (self._shaped(written[column], len(names)) for column in ("loss", "size"))
        means = [float(seconds.mean()) for seconds in self._seconds.values()]
        self.overhead, self.early_share = _OVERHEAD * sum(means), 1 - means[-1] / sum(means)
        # For a hypervolume: the corner that no point beats, and that beyond which a point is worth nothing.
        self.ideal = numpy.array([self._loss.min(), self._size.min()])
        self.poor = numpy.array([numpy.median(self._loss), self._size.max()])

    @property
    def today(self) -> dict[str, Any]:
        return {axis.name: axis.today for axis in self.axes}

    def loss(self, values: Values) -> float:
        return self._between(self._loss, values)

    def size(self, values: Values) -> float:
        return self._between(self._size, values)

    def seconds(self, values: Values) -> dict[str, float]:
        return {step: self._between(seconds, values) for step, seconds in self._seconds.items()}

    def _shaped(self, cells: Sequence[float], axes: int) -> numpy.ndarray:
        return numpy.reshape(cells, [len(axis.levels) for axis in self.axes[:axes]])

    def _between(self, cells: numpy.ndarray, values: Values) -> float:
        """Linear along each axis."""
        for axis in self.axes[: cells.ndim]:
            place = axis.place_of(values[axis.name])
            cells = cells[math.floor(place)] * (1 - place % 1) + cells[math.ceil(place)] * (place % 1)
        return float(cells)


class Search:
    """One search of a table. A step is charged once for each set of values that reaches it."""

    def __init__(self, table: Table) -> None:
        self._table, self._stored = table, set[tuple[Any, ...]]()
        self.spent = 0.0
        self.trials: list[tuple[float, float, float]] = []  # What had been spent when each ended, its loss and size.

    def run(self, values: Values) -> tuple[float, float]:
        self.spent += self._table.overhead
        for step, seconds in self._table.seconds(values).items():
            if (key := (step, *(values[name] for name in self._table.reach[step]))) not in self._stored:
                self._stored.add(key)
                self.spent += seconds
        self.trials.append((self.spent, self._table.loss(values), self._table.size(values)))
        return self.trials[-1][1:]

    def is_over(self, limits: "Limits") -> bool:
        return len(self.trials) >= limits.trials or self.spent >= limits.seconds or self.trials[-1][1] <= limits.loss


@dataclass(frozen=True)
class Limits:
    """A search ends at the first of these."""

    trials: int
    seconds: float = math.inf
    loss: float = -math.inf
