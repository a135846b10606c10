"""The values that an Experiment's parameters can take. Each is exact text."""

import decimal
import graphlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kubeflow_adapter.experiment import rules
from kubeflow_adapter.experiment.spec import Experiment, Parameter
from kubeflow_adapter.values import natural

Values = Mapping[str, str]
"""A value for each searched parameter whose condition holds."""


def points(parameter: Parameter) -> Iterator[str]:
    """A parameter's values on a grid. Decimal arithmetic keeps 0.1 + 0.2 at 0.3."""
    space = parameter.feasible_space
    if not parameter.is_range:
        return iter(space.values)
    low, step = decimal.Decimal(space.min), decimal.Decimal(space.step or 1)
    return (as_value(parameter, low + step * index) for index in range(rules.grid_length(parameter)))


def is_continuous(parameter: Parameter) -> bool:
    space = parameter.feasible_space
    return parameter.parameter_type == "double" and not space.step and float(space.min) < float(space.max)


def grid(parameters: Sequence[Parameter]) -> Iterator[Values]:
    """Each point once. The last parameter changes fastest, unless another's condition names it."""
    ordered, by_name = in_order(parameters), {parameter.name: parameter for parameter in parameters}

    def from_here(position: int, values: dict[str, str]) -> Iterator[Values]:
        if position == len(ordered):
            yield {name: values[name] for name in by_name if name in values}
        elif is_active(parameter := ordered[position], values, by_name):
            for value in points(parameter):
                yield from from_here(position + 1, {**values, parameter.name: value})
        else:
            yield from from_here(position + 1, values)

    return from_here(0, {})


def grid_size(parameters: Sequence[Parameter]) -> int | None:
    """None if the space has no end, or is too large to count."""
    at_most = math.prod(map(rules.grid_length, parameters))
    if any(map(is_continuous, parameters)) or at_most > rules.MAX_GRID:
        return None
    return sum(1 for _ in grid(parameters)) if any(parameter.when for parameter in parameters) else at_most


def in_order(parameters: Sequence[Parameter]) -> list[Parameter]:
    """Each comes after those that its condition names, and otherwise as it is written."""
    depths: dict[str, int] = {}
    conditions = {parameter.name: parameter.when for parameter in parameters}
    for name in graphlib.TopologicalSorter(conditions).static_order():
        depths[name] = max((depths[other] + 1 for other in conditions[name]), default=0)
    return sorted(parameters, key=lambda parameter: depths[parameter.name])


def is_active(parameter: Parameter, values: Values, by_name: Mapping[str, Parameter]) -> bool:
    return all(name in values and allows(parameter, by_name[name], values[name]) for name in parameter.when)


def allows(parameter: Parameter, other: Parameter, text: str) -> bool:
    """Whether a parameter's condition on another one holds, if that has this value."""
    return fitted(other, text) in (fitted(other, wanted) for wanted in parameter.when[other.name])


def examples_of(parameter: Parameter) -> list[str]:
    """All of its choices. Of a range, its two ends and its first step."""
    space = parameter.feasible_space
    if not parameter.is_range:
        return list(space.values)
    low, high = decimal.Decimal(space.min), decimal.Decimal(space.max)
    return [as_value(parameter, number) for number in (low, high, min(low + decimal.Decimal(space.step or 0), high))]


def sample(experiment: Experiment, searching: str | None = None) -> Values:
    """A value that a trial might get, for every parameter.

    Args:
        searching: A parameter whose conditions must hold. Without it, conditions hold unless they exclude each other.
    """
    by_name = {parameter.name: parameter for parameter in experiment.spec.parameters}
    values = {name: examples_of(parameter)[0] for name, parameter in by_name.items()}
    needed = {searching} if searching else set(by_name)
    for parameter in (p for p in reversed(in_order(experiment.spec.parameters)) if p.name in needed):
        for name, texts in parameter.when.items():
            values[name] = fitted(by_name[name], texts[0]) or values[name]
            needed.add(name)
    return values


def only_active(experiment: Experiment, values: Values) -> Values:
    """Without the parameters whose conditions do not hold."""
    by_name, found = {parameter.name: parameter for parameter in experiment.spec.parameters}, dict[str, str]()
    for parameter in in_order(experiment.spec.parameters):
        if is_active(parameter, found, by_name):
            found[parameter.name] = values[parameter.name]
    return found


def fitted(parameter: Parameter, text: str) -> str | None:
    """A value from elsewhere, as this space writes it. None if it lies outside."""
    space, number = parameter.feasible_space, _number(text)
    if not parameter.is_range:
        alike = (choice for choice in space.values if number is not None and _number(choice) == number)
        return text if text in space.values else next(alike, None)
    if number is None or not float(space.min) <= number <= float(space.max):
        return None
    return None if parameter.parameter_type == "int" and number % 1 else as_value(parameter, number)


def closest_point(experiment: Experiment, values: Values) -> Values:
    """The point of the space that is most like these values. Where they give no hint, it lies in the middle."""
    parameters = experiment.spec.parameters
    found = only_active(experiment, {p.name: _closest(p, values.get(p.name, "None")) for p in parameters})
    return {p.name: found[p.name] for p in parameters if p.name in found}


def _closest(parameter: Parameter, text: str) -> str:
    space, number = parameter.feasible_space, _number(text)
    if parameter.is_range:
        low, high = decimal.Decimal(space.min), decimal.Decimal(space.max)
        middle = (low * high).sqrt() if space.distribution.startswith("log") else (low + high) / 2
        return snapped(parameter, middle if number is None else min(max(decimal.Decimal(text), low), high))

    def distance(choice: str) -> float:
        own = _number(choice)
        return abs(own - number) if own is not None and number is not None else math.inf

    alike = (choice for choice in space.values if natural(choice) == natural(text))
    return next(alike, min(space.values, key=distance))


def is_point(parameter: Parameter, text: str) -> bool:
    """Like `fitted`, and it must also lie on one of the steps."""
    value = fitted(parameter, text)
    return value is not None and (not parameter.is_range or snapped(parameter, decimal.Decimal(value)) == value)


def within_space(experiment: Experiment, values: Values) -> Values:
    """The values of an earlier trial, if it set the same parameters and each fits. Otherwise it is empty."""
    by_name = {parameter.name: parameter for parameter in experiment.spec.parameters}
    found = {name: fitted(by_name[name], text) for name, text in values.items() if name in by_name}
    fitting = {name: text for name, text in found.items() if text is not None}
    active = {name for name, parameter in by_name.items() if is_active(parameter, fitting, by_name)}
    return fitting if fitting.keys() == active == values.keys() else {}


def snapped(parameter: Parameter, value: Any) -> str:
    """The nearest value that the parameter can take."""
    space = parameter.feasible_space
    if not parameter.is_range:
        return value
    if not space.step:
        return as_value(parameter, round(value) if parameter.parameter_type == "int" else value)
    low, step = decimal.Decimal(space.min), decimal.Decimal(space.step)
    index = min(round((decimal.Decimal(value) - low) / step), rules.grid_length(parameter) - 1)
    return as_value(parameter, low + step * index)


def as_value(parameter: Parameter, number: Any) -> str:
    return str(int(number)) if parameter.parameter_type == "int" else repr(float(number))


def _number(text: str) -> int | float | None:
    value = natural(text)
    return None if isinstance(value, str | bool) else value
