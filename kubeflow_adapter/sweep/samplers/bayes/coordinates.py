"""A search space as a unit cube. A point is a row, with a column for each parameter, and NaN where one is not set."""

import decimal
import sys
from collections.abc import Collection, Iterable, Sequence

import numpy

from kubeflow_adapter.experiment import rules, space
from kubeflow_adapter.experiment.gaussian_process import Array
from kubeflow_adapter.experiment.space import Values
from kubeflow_adapter.experiment.spec import Parameter


class Coordinates:
    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self._parameters = space.in_order(parameters)
        self._written = [parameter.name for parameter in parameters]
        self._axes = {p.name: _Range(p) if p.is_range else _List(p) for p in self._parameters}
        self._columns = {name: column for column, name in enumerate(self._axes)}
        # For each column of `features`, the column of the parameter that it belongs to.
        self.owners = numpy.repeat(range(len(self._axes)), [axis.width for axis in self._axes.values()])

    def mask_of(self, names: Collection[str]) -> Array:
        return numpy.array([name in names for name in self._axes])

    def rows_of(self, points: Iterable[Values]) -> Array:
        axes = self._axes.items()
        rows = [[axis.place_of(point[name]) if name in point else numpy.nan for name, axis in axes] for point in points]
        return self._on_steps(numpy.reshape(rows, (-1, len(axes))))

    def values_of(self, row: Array, known: Iterable[tuple[Array, Values]]) -> Values:
        """A place that a `known` point has keeps that point's very text, or the cache would not recognise it."""
        found = {
            name: axis.text_at(place)
            for (name, axis), place in zip(self._axes.items(), row, strict=True)
            if not numpy.isnan(place)
        }
        for other, values in known:
            same = (self._parameters[column] for column in numpy.flatnonzero(other == row))
            found |= {p.name: values[p.name] for p in same if space.is_continuous(p)}
        return {name: found[name] for name in self._written if name in found}

    def drawn(self, count: int, chance: numpy.random.Generator) -> Array:
        """By each parameter's distribution. Pass them through `allowed`."""
        rows = chance.random((count, len(self._axes)))
        for column, parameter in enumerate(self._parameters):
            if parameter.feasible_space.distribution in ("normal", "logNormal"):
                rows[:, column] = chance.normal(0.5, 1 / 6, count)
        return rows

    def allowed(self, rows: Array, chance: numpy.random.Generator) -> Array:
        """The nearest points of the space. Each has exactly the parameters whose conditions hold."""
        rows = self._on_steps(numpy.where(numpy.isnan(rows), chance.random(rows.shape), rows).clip(0, 1))
        for column, parameter in enumerate(self._parameters):
            for name, texts in parameter.when.items():
                other = self._parameters[self._columns[name]]
                wanted = self.rows_of({name: space.fitted(other, text) or text} for text in texts)
                holds = numpy.isin(rows[:, self._columns[name]], wanted[:, self._columns[name]])
                rows[~holds, column] = numpy.nan
        return rows

    def features(self, rows: Array) -> Array:
        """What the models see: numbers around 0, and for a choice among words, a column for each word."""
        own = (axis.features(rows[:, column]) for column, axis in enumerate(self._axes.values()))
        return numpy.nan_to_num(numpy.hstack(list(own)))

    def _on_steps(self, rows: Array) -> Array:
        return numpy.column_stack([axis.on_steps(rows[:, column]) for column, axis in enumerate(self._axes.values())])


class _Range:
    width = 1

    def __init__(self, parameter: Parameter) -> None:
        feasible = parameter.feasible_space
        self._parameter, self._is_log = parameter, feasible.distribution.startswith("log")
        self._low, self._high = float(feasible.min), float(feasible.max)
        self._step = float(feasible.step or parameter.parameter_type == "int")
        self._last = float(min(rules.grid_length(parameter) - 1, sys.float_info.max))
        self._start, end = self._scaled(self._low), self._scaled(self._high)
        self._half_span = (end / 2 - self._start / 2) or 1  # The whole span may be too large for a float.

    def place_of(self, text: str) -> float:
        return float(self._place(float(text)))

    def text_at(self, place: float) -> str:
        number = {0.0: self._low, 1.0: self._high}.get(place, float(self._number(place)))
        text = space.snapped(self._parameter, decimal.Decimal(number))
        return space.fitted(self._parameter, text) or space.examples_of(self._parameter)[place > 0.5]

    def on_steps(self, places: Array) -> Array:
        if not self._step:
            return places if self._low < self._high else places * 0
        steps = numpy.rint((self._number(places) - self._low) / self._step).clip(0, self._last)
        return self._place(self._low + steps * self._step)

    def features(self, places: Array) -> Array:
        return places[:, None] - 0.5

    def _scaled(self, numbers: Array) -> Array:
        return numpy.log(numbers) if self._is_log else numbers

    def _place(self, numbers: Array) -> Array:
        return (self._scaled(numbers) / 2 - self._start / 2) / self._half_span

    def _number(self, places: Array) -> Array:
        scaled = 2 * (self._start / 2 + places * self._half_span)
        return numpy.clip(numpy.exp(scaled) if self._is_log else scaled, self._low, self._high)


class _List:
    """Numbers are put in order, even if the Experiment calls them categorical."""

    def __init__(self, parameter: Parameter) -> None:
        texts = parameter.feasible_space.values
        self._is_ordered = all(rules.number(text) is not None for text in texts)
        self._texts = sorted(texts, key=float) if self._is_ordered else texts
        self._places = {text: (index + 0.5) / len(texts) for index, text in enumerate(self._texts)}
        self.width = 1 if self._is_ordered else len(texts)

    def place_of(self, text: str) -> float:
        return self._places[text]

    def text_at(self, place: float) -> str:
        return self._texts[int(self._index(place))]

    def on_steps(self, places: Array) -> Array:
        return (self._index(places) + 0.5) / len(self._texts)

    def features(self, places: Array) -> Array:
        if self._is_ordered:
            return places[:, None] - 0.5
        return (self._index(places)[:, None] == numpy.arange(self.width)) * 0.5

    def _index(self, places: Array) -> Array:
        return numpy.minimum(numpy.floor(places * len(self._texts)), len(self._texts) - 1)
