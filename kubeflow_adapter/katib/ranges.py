"""The values that an int or double parameter stands for, in exact arithmetic, as a local sweep reads them."""

import math
import statistics
from dataclasses import dataclass
from fractions import Fraction

from kubeflow_adapter.experiment import rules
from kubeflow_adapter.experiment.spec import Parameter

# Outside these sizes, floating point cannot hold a range's width or the number of its steps.
_SMALLEST, _LARGEST = Fraction(1, 10**150), 10**150


@dataclass(frozen=True)
class Range:
    low: Fraction
    high: Fraction
    step: Fraction  # It is 0 for a double without a step.
    is_int: bool
    distribution: str

    @classmethod
    def of(cls, parameter: Parameter) -> "Range | None":
        """Return None for a list, and for a range that has faults."""
        if not parameter.is_range or any(rules.parameter_faults("", parameter, on_grid=False)):
            return None
        space, is_int = parameter.feasible_space, parameter.parameter_type == "int"
        low, high, step = (Fraction(rules.number(text) or 0) for text in (space.min, space.max, space.step))
        if any(number and not _SMALLEST < abs(number) < _LARGEST for number in (low, high, step)):
            return None
        if is_int and not step:
            step = Fraction(1)
        distribution = "uniform" if space.distribution in ("", "unknown") else space.distribution
        return cls(low, high, step, is_int, distribution)

    @property
    def count(self) -> int:
        """The number of values on the step. A double without a step counts as one."""
        return int((self.high - self.low) / self.step) + 1 if self.step else 1

    @property
    def last(self) -> Fraction:
        """The highest value, which is below max if the step does not divide the range."""
        return self.low + self.step * (self.count - 1) if self.step else self.high

    @property
    def is_single(self) -> bool:
        return self.last == self.low

    @property
    def has_gaps(self) -> bool:
        """Whether the step rules out some values of the parameter's type."""
        return self.step > 1 if self.is_int else self.step > 0

    @property
    def rounds_past_max(self) -> bool:
        """Whether a number just below max is nearer to a step outside the range than to the last one inside."""
        return self.has_gaps and self.high - self.last >= self.step / 2

    def text(self, value: Fraction) -> str:
        return str(int(value)) if self.is_int else repr(float(value))

    def points(self) -> list[str]:
        """Every value on the step, in order."""
        return list(dict.fromkeys(self.text(self.low + self.step * index) for index in range(self.count)))

    def spread(self, count: int) -> list[str]:
        """At most `count` values on the step, in order. An even choice among them resembles the distribution."""
        inner = (self._nearest(self._quantile(index / (count - 1))) for index in range(1, count - 1))
        return list(dict.fromkeys(map(self.text, [self.low, *inner, self.last])))

    def _quantile(self, share: float) -> float:
        if self.distribution in ("normal", "logNormal"):
            # Katib centres a normal distribution in the range, with three standard deviations on either side.
            share = statistics.NormalDist(0.5, 1 / 6).inv_cdf(share)
        if self.distribution.startswith("log"):
            return math.exp(math.log(self.low) + share * math.log(self.high / self.low))
        return float(self.low) + share * float(self.high - self.low)

    def _nearest(self, number: float) -> Fraction:
        if self.step:
            value = self.low + self.step * round((Fraction(number) - self.low) / self.step)
        else:
            value = Fraction(f"{number:.6g}")
        return min(max(value, self.low), self.last)
