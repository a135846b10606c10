"""How each of Katib 0.19's algorithms draws from a range, and what to write so that it draws the right values."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction

from kubeflow_adapter.experiment.spec import Parameter
from kubeflow_adapter.katib.ranges import Range

# Katib's multivariate-tpe raises the min of a logUniform double to this.
LOG_FLOOR = Fraction(1, 10**10)

_LONGEST_LIST = 1000
_LONGEST_GRID_LIST = 20_000  # Kubernetes stores an Experiment of up to about 1.5 MB.
_SHORT_LIST = 100  # For algorithms that a long list would slow down, or that gain little from it.
_SPREAD = 50  # This many values stand in for a distribution that Katib would ignore.


@dataclass(frozen=True)
class Misreading:
    """What goes wrong with one parameter. `problem` continues a sentence that the algorithm's name begins."""

    problem: str
    replacement: Parameter | None = None
    rewrite: str | None = None


def with_space(parameter: Parameter, **fields: str) -> Parameter:
    return parameter.model_copy(update={"feasible_space": parameter.feasible_space.model_copy(update=fields)})


def _as_list(
    parameter: Parameter, span: Range, problem: str, longest: int = _LONGEST_LIST, kind: str = "discrete"
) -> Misreading:
    is_uniform = span.distribution == "uniform"
    if span.is_single:
        values = span.points()
        rewrite = f"a list of its one value, {values[0]}"
    elif span.step and span.count <= (longest if is_uniform else _SPREAD):
        values = span.points()
        rewrite = f"a list of its {len(values)} values from {values[0]} to {values[-1]}"
        if not is_uniform:
            rewrite += f", which are equally likely and no longer {span.distribution}"
    else:
        values = span.spread(longest if is_uniform else _SPREAD)
        spacing = "evenly spaced" if is_uniform else f"spaced to resemble {span.distribution}"
        rewrite = f"a list of only {len(values)} of its values from {values[0]} to {values[-1]}, {spacing}"
    listed = {"name": parameter.name, "parameterType": kind, "feasibleSpace": {"list": values}}
    return Misreading(problem, Parameter.model_validate(listed), rewrite)


def _with_last_as_max(parameter: Parameter, span: Range) -> Misreading:
    problem = f"can round {parameter.name} up to {span.text(span.last + span.step)}, which is above max"
    last = span.text(span.last)
    return Misreading(problem, with_space(parameter, max=last), f"max {last}, the last value on the step")


def _stepped_in_floats(span: Range, stop: float) -> list[float]:
    """The values that NumPy's `arange` gives from the range's min to `stop`."""
    low, step = float(span.low), float(span.step)
    stride = (low + step) - low
    return [low + index * stride for index in range(math.ceil((stop - low) / step))]


def _overshoot(span: Range) -> float | None:
    """The last value as min + n * step gives it in floating point, if that is above max."""
    last = float(span.low) + (span.count - 1) * float(span.step)
    return last if not span.is_int and last > float(span.high) else None


def _grid(parameter: Parameter, span: Range) -> Misreading | None:
    if not span.is_int and span.step:
        high = float(span.high)
        theirs = _stepped_in_floats(span, high + float(span.step))
        if theirs and theirs[-1] > high:
            theirs.pop()
        ours = span.points()
        problem = None
        if len(theirs) != len(ours):
            problem = f"finds {len(theirs)} values of {parameter.name} in floating point, where there are {len(ours)}"
        if len(ours) > _LONGEST_GRID_LIST:
            if problem:
                beyond = span.text(span.last + span.step / 2)
                wider = with_space(parameter, max=beyond, distribution="")
                return Misreading(problem, wider, f"max {beyond}, half a step past the last value")
        elif problem or list(map(repr, theirs)) != ours:
            if not problem:
                wrong, right = next(pair for pair in zip(theirs, ours, strict=True) if repr(pair[0]) != pair[1])
                problem = f"gives {parameter.name} the value {wrong} in place of {right}"
            # A grid visits each value once, whatever the distribution.
            even = Range(span.low, span.high, span.step, span.is_int, "uniform")
            return _as_list(parameter, even, problem, _LONGEST_GRID_LIST)
    is_below_floor = span.distribution == "logUniform" and span.low < LOG_FLOOR
    if span.distribution in ("normal", "logNormal") or is_below_floor:
        problem = f"cannot give {parameter.name} its values under {span.distribution}"
        return Misreading(problem, with_space(parameter, distribution=""), "the same range without a distribution")
    return None


def _hyperopt(parameter: Parameter, span: Range) -> Misreading | None:
    """Katib's random and tpe draw a number, and round it to a multiple of the step that is counted from zero."""
    name = parameter.name
    if span.is_single:
        return _as_list(parameter, span, f"needs a range of more than one value for {name}")
    if span.step:
        first, step = span.low / span.step, float(span.step)
        if first.denominator != 1:
            problem = f"rounds {name} to multiples of {span.text(span.step)} counted from 0 and not from min"
            return _as_list(parameter, span, f"{problem}, even outside the range")
        for value in (int(first) * step, (int(first) + span.count - 1) * step):
            if not span.is_int and not float(span.low) <= value <= float(span.last):
                return _as_list(parameter, span, f"can give {name} the value {value}, which is past its range")
    if span.distribution in ("normal", "logNormal"):
        return Misreading(
            f"does not hold {span.distribution} to min and max, so a few values of {name} can fall outside"
        )
    return _with_last_as_max(parameter, span) if span.rounds_past_max else None


def _multivariate_tpe(parameter: Parameter, span: Range) -> Misreading | None:
    if span.distribution != "logUniform":
        return None
    if span.has_gaps:
        return _as_list(parameter, span, f"ignores the step of {parameter.name} under logUniform")
    if span.low < LOG_FLOOR:
        return Misreading(f"draws no value of {parameter.name} below 1e-10 under logUniform")
    return None


def _bayesian(parameter: Parameter, span: Range) -> Misreading | None:
    name, drawn = parameter.name, "uniform" if span.is_int else "logUniform"
    if span.is_single:
        return _as_list(parameter, span, f"needs a range of more than one value for {name}")
    if span.has_gaps:
        if not span.is_int and span.low <= 0:
            problem = f"draws every double on a log scale, and fails on {name}, whose min is not above 0"
            return _as_list(parameter, span, problem, _SHORT_LIST)
        return _as_list(parameter, span, f"ignores the step of {name}", _SHORT_LIST)
    if span.distribution != drawn and (span.is_int or span.low > 0):
        kind = parameter.parameter_type
        return Misreading(f"draws every {kind} as {drawn}, so the distribution of {name} is not {span.distribution}")
    return None


def _cmaes(parameter: Parameter, span: Range) -> Misreading | None:
    """CMA-ES learns nothing about a list, so a range stays a range wherever it can."""
    name = parameter.name
    if span.low == span.high or (span.is_single and span.rounds_past_max):
        return _as_list(parameter, span, f"needs a range of more than one value for {name}")
    if span.rounds_past_max:
        return _with_last_as_max(parameter, span)
    problems = []
    if span.distribution != "uniform":
        problems.append(f"ignores the distribution of {name}, and treats it as uniform in place of {span.distribution}")
    if span.step and (value := _overshoot(span)) is not None:
        problems.append(f"can give {name} the value {value}, a rounding error above max")
    return Misreading(", and ".join(problems)) if problems else None


def _sobol(parameter: Parameter, span: Range) -> Misreading | None:
    name = parameter.name
    if span.distribution != "uniform":
        return _as_list(parameter, span, f"ignores the distribution of {name}")
    if span.is_int and not span.is_single:
        problem = f"never gives {name} its last value, {span.text(span.last)}"
        return _as_list(parameter, span, problem) if span.count <= _SHORT_LIST else Misreading(problem)
    if not span.is_int and span.step and (span.rounds_past_max or _overshoot(span) is not None):
        return _as_list(parameter, span, f"can round {name} to a value above max")
    return None


def _hyperband(parameter: Parameter, span: Range) -> Misreading | None:
    """Its discrete parameters hold only whole numbers, so a list is written as categorical."""
    if span.has_gaps:
        return _as_list(parameter, span, f"ignores the step of {parameter.name}", kind="categorical")
    if span.distribution != "uniform":
        return _as_list(parameter, span, f"ignores the distribution of {parameter.name}", kind="categorical")
    return None


def _pbt(parameter: Parameter, span: Range) -> Misreading | None:
    """It starts from values on the step, and then multiplies a number by 0.8 or 1.2, or moves along a list."""
    name = parameter.name
    if span.is_int:
        problem = f"writes the int {name} with a decimal point once it reaches min or max, and then fails to read it"
        return _as_list(parameter, span, problem, _SHORT_LIST)
    if span.step:
        return _as_list(parameter, span, f"leaves the step of {name} after the first generation", _SHORT_LIST)
    problem = f"fails on {name}, a double without a step"
    if span.distribution == "uniform" and not span.is_single:
        for parts in (100, 128, 200, 250, 256):
            # Floating point can carry the last starting value past max. Another step then avoids that.
            stepped = Range(span.low, span.high, (span.high - span.low) / parts, False, "uniform")
            starts = _stepped_in_floats(stepped, float(span.high) + float(stepped.step) / 2)
            if starts and starts[-1] <= float(span.high):
                step = span.text(stepped.step)
                return Misreading(problem, with_space(parameter, step=step), f"step {step}, for its starting values")
    return _as_list(parameter, span, problem, _SHORT_LIST)


BY_ALGORITHM: Mapping[str, Callable[[Parameter, Range], Misreading | None]] = {
    "grid": _grid,
    "random": _hyperopt,
    "tpe": _hyperopt,
    "multivariate-tpe": _multivariate_tpe,
    "bayesianoptimization": _bayesian,
    "cmaes": _cmaes,
    "sobol": _sobol,
    "hyperband": _hyperband,
    "pbt": _pbt,
}
