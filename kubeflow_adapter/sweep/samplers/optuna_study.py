"""Ask one of Optuna's samplers for values. This is the only place that knows how it describes a search."""

import contextlib
import decimal
import inspect
import math
import statistics
import warnings
from collections.abc import Iterable, Iterator, Sequence
from types import MappingProxyType, ModuleType
from typing import TYPE_CHECKING, Any

from kubeflow_adapter.experiment import space
from kubeflow_adapter.experiment.space import Values
from kubeflow_adapter.experiment.spec import Parameter

if TYPE_CHECKING:
    import optuna

DataPoint = tuple[Values, float | None]
"""A trial's values and its merit, where more is better. That is None while it runs."""

# As in Katib, a normal distribution is centred on its range, whose ends are three standard deviations away.
_NORMAL = statistics.NormalDist(0.5, 1 / 6)
_TAIL = _NORMAL.cdf(0)


@contextlib.contextmanager
def quiet_optuna() -> Iterator[ModuleType]:
    import optuna  # It is slow to import, and a grid does not need it.

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield optuna


def takes(sampler: str, argument: str) -> bool:
    """Optuna 6 is to drop some of its samplers' arguments."""
    with quiet_optuna() as optuna:
        return argument in inspect.signature(getattr(optuna.samplers, sampler)).parameters


class Asker:
    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self._by_name, self._ordered = {p.name: p for p in parameters}, space.in_order(parameters)
        self._distributions = {parameter.name: _distribution(parameter) for parameter in parameters}

    def at_random(self, seed: int, fixed: Values = MappingProxyType({})) -> Values:
        with quiet_optuna() as optuna:
            return self.values_of(optuna.create_study(sampler=optuna.samplers.RandomSampler(seed)).ask(), fixed)

    def by_tpe(self, seed: int, data_points: Iterable[DataPoint], **options: Any) -> Values:
        if options.get("multivariate") and any(parameter.when for parameter in self._ordered):
            options["group"] = True  # Otherwise it would model together only the parameters that every trial has.
        with quiet_optuna() as optuna:
            sampler = optuna.samplers.TPESampler(seed=seed, constant_liar=True, **options)
            study = optuna.create_study(direction="maximize", sampler=sampler)
            study.add_trials(self._as_trial(values, merit) for values, merit in data_points)
            return self.values_of(study.ask())

    def values_of(self, asked: "optuna.Trial", fixed: Values = MappingProxyType({})) -> Values:
        """Only the parameters whose conditions hold are asked for, and none of the `fixed` ones."""
        found: dict[str, str] = {}
        for parameter in self._ordered:
            if space.is_active(parameter, found, self._by_name):
                found[parameter.name] = (
                    fixed[parameter.name] if parameter.name in fixed else self._ask(asked, parameter)
                )
        return {name: found[name] for name in self._by_name if name in found}

    def completed(self, seed: int, values: Values) -> Values:
        """A point of the space that has as many of these values as fit. The others are drawn at random."""
        known = ((self._by_name[name], text) for name, text in values.items() if name in self._by_name)
        fitting = ((parameter, space.fitted(parameter, text)) for parameter, text in known)
        fixed = {p.name: space.snapped(p, decimal.Decimal(t) if p.is_range else t) for p, t in fitting if t is not None}
        return self.at_random(seed % 2**32, fixed)

    def _ask(self, asked: "optuna.Trial", parameter: Parameter) -> str:
        name, known = parameter.name, self._distributions[parameter.name]
        if not parameter.is_range:
            return str(asked.suggest_categorical(name, known.choices))
        if _is_normal(parameter):
            return space.snapped(parameter, _from_quantile(parameter, asked.suggest_float(name, 0, 1)))
        suggest: Any = asked.suggest_int if parameter.parameter_type == "int" else asked.suggest_float
        return space.snapped(parameter, suggest(name, known.low, known.high, step=known.step, log=known.log))

    def _as_trial(self, values: Values, merit: float | None) -> "optuna.trial.FrozenTrial":
        import optuna

        params = {name: self._as_parameter(self._by_name[name], text) for name, text in values.items()}
        state = optuna.trial.TrialState.RUNNING if merit is None else optuna.trial.TrialState.COMPLETE
        distributions = {name: self._distributions[name] for name in params}
        return optuna.trial.create_trial(state=state, params=params, distributions=distributions, value=merit)

    def _as_parameter(self, parameter: Parameter, text: str) -> Any:
        if not parameter.is_range:
            return text
        if _is_normal(parameter):
            return _to_quantile(parameter, float(text))
        known = self._distributions[parameter.name]
        number = int(text) if parameter.parameter_type == "int" else float(text)
        if known.step and not known.log:  # A trial from before `--continue` may lie between two of today's steps.
            number = known.low + round((number - known.low) / known.step) * known.step
        return min(max(number, known.low), known.high)


def _distribution(parameter: Parameter) -> Any:
    with quiet_optuna() as optuna:
        feasible, log = parameter.feasible_space, parameter.feasible_space.distribution == "logUniform"
        if not parameter.is_range:
            return optuna.distributions.CategoricalDistribution(feasible.values)
        if _is_normal(parameter):  # The sampler searches the quantiles, which are uniform.
            return optuna.distributions.FloatDistribution(0, 1)
        if parameter.parameter_type == "int":
            low, high, step = (
                int(decimal.Decimal(text)) for text in (feasible.min, feasible.max, feasible.step or "1")
            )
            return optuna.distributions.IntDistribution(low, high, log, 1 if log else step)
        spacing = float(feasible.step) if feasible.step and not log else None
        return optuna.distributions.FloatDistribution(float(feasible.min), float(feasible.max), log, spacing)


def _is_normal(parameter: Parameter) -> bool:
    return parameter.feasible_space.distribution in ("normal", "logNormal")


def _from_quantile(parameter: Parameter, quantile: float) -> float:
    low, high = float(parameter.feasible_space.min), float(parameter.feasible_space.max)
    share = _NORMAL.inv_cdf(_TAIL + quantile * (1 - 2 * _TAIL))
    is_log = parameter.feasible_space.distribution == "logNormal"
    return min(max(low * (high / low) ** share if is_log else low + (high - low) * share, low), high)


def _to_quantile(parameter: Parameter, number: float) -> float:
    scale = math.log if parameter.feasible_space.distribution == "logNormal" else float
    low, high = scale(float(parameter.feasible_space.min)), scale(float(parameter.feasible_space.max))
    share = (scale(number) - low) / (high - low) if high > low else 0.5
    return min(max((_NORMAL.cdf(share) - _TAIL) / (1 - 2 * _TAIL), 0), 1)
