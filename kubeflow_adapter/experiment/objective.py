"""What an experiment optimises, and what each of its trials is to try."""

import json
import math
import operator
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.values import Scalar, from_fields, natural, to_json

EXPERIMENT_VARIABLE = "KUBEFLOW_ADAPTER_EXPERIMENT"
PARAMETER_VARIABLE = "KUBEFLOW_ADAPTER_PARAMETER_{}"
KATIBS_FORMAT = r"([\w|-]+)\s*=\s*([+-]?\d*(\.\d+)?([Ee][+-]?\d+)?)"  # As in `accuracy=0.9`.


@dataclass(frozen=True)
class Objective:
    """The metric that ranks trials, its direction, and the other metrics that matter.

    Attributes:
        constraints: For a metric, the least and the most that the best trial may have. Either may be None.
        formats: The patterns that read printed metrics, if the Experiment has a StdOut collector or a filter.
        trade_offs: Further objectives, each with its type. They break ties, and span the Pareto front.
    """

    metric: str
    type: str = "maximize"
    goal: float | None = None
    additional: Sequence[str] = ()
    strategies: Mapping[str, str] = field(default_factory=dict)
    constraints: Mapping[str, Sequence[float | None]] = field(default_factory=dict)
    formats: Sequence[str] = ()
    trade_offs: Mapping[str, str] = field(default_factory=dict)

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys([self.metric, *self.trade_offs, *self.additional, *self.constraints]))

    def stored(self) -> dict[str, Any]:
        """A field that format 1 lacks is left out unless it is set, so that a manifest stays as it was."""
        added = ("constraints", "formats", "trade_offs")
        return {name: value for name, value in asdict(self).items() if value or name not in added}

    def violations(self, metrics: Mapping[str, float]) -> dict[str, float]:
        """For each constraint that is not met, how far off the metric is, as a share of the limit.

        That is infinite for a metric that was not reported, or is NaN.
        """
        found = {}
        for name, (least, most) in self.constraints.items():
            value = metrics.get(name, math.nan)
            if math.isnan(value):
                found[name] = math.inf
            elif least is not None and value < least:
                found[name] = (least - value) / (abs(least) or 1)
            elif most is not None and value > most:
                found[name] = (value - most) / (abs(most) or 1)
        return found

    def strategy(self, name: str) -> str:
        by_direction = "max" if self.type == "maximize" else "min"
        return self.strategies.get(name, by_direction if name in (self.metric, *self.additional) else "latest")

    def reduce(self, name: str, values: Sequence[float]) -> float:
        """One number for all that a trial reported under a name: its min, max or latest."""
        strategy = self.strategy(name)
        numbers = [value for value in values if math.isfinite(value)]
        if strategy == "latest" or not numbers:
            return values[-1]
        return max(numbers) if strategy == "max" else min(numbers)

    def at_best(self, series: Mapping[str, Sequence[float]]) -> dict[str, float]:
        """For each name, the value that belongs with the objective's.

        A metric that was reported as often as the objective gives its value of the same report, and any other its last.
        A strategy that the Experiment names is followed, and `label` says so.
        """
        own = list(series.get(self.metric, ()))
        is_latest = not own or self.strategy(self.metric) == "latest"
        place = -1 if is_latest else own.index(self.reduce(self.metric, own))
        paired = {name: values[place if len(values) == len(own) else -1] for name, values in series.items()}
        return paired | {name: self.reduce(name, series[name]) for name in self.strategies if name in series}

    def label(self, name: str) -> str:
        return f"{name} ({self.strategies[name]})" if name in self.strategies and name != self.metric else name

    def score(self, value: float) -> float:
        """The value, turned so that more is better."""
        return value if self.type == "maximize" else -value

    def trade_off_scores(self, metrics: Mapping[str, float]) -> tuple[float, ...]:
        """Each turned so that more is better. One that was not reported as a number is the worst there is."""
        signs = ((name, 1 if kind == "maximize" else -1) for name, kind in self.trade_offs.items())
        scores = (sign * metrics.get(name, math.nan) for name, sign in signs)
        return tuple(score if math.isfinite(score) else -math.inf for score in scores)

    def reached_by(self, value: float) -> bool:
        return self.goal is not None and self.score(value) >= self.score(self.goal)


def unbeaten(points: Sequence[Sequence[float]]) -> list[int]:
    """The places of those that no other point beats on one axis without losing on another. More is better."""
    front: list[int] = []
    for place in sorted(range(len(points)), key=lambda place: [-score for score in points[place]]):
        rivals = (points[other] for other in front if points[other] != points[place])
        if not any(all(map(operator.ge, rival, points[place])) for rival in rivals):
            front.append(place)
    return front


@dataclass(frozen=True)
class Repeat:
    """What makes a trial one of the runs that confirm a sweep's winner."""

    of: str  # The trial whose values it has. It is empty for today's values.
    seed: int
    vary: str  # The parameter that takes the seed, if any.
    steps: Sequence[str]  # Those that the searched parameters reach.
    reseeded: Sequence[str]  # Those of them that are computed anew, with their generators seeded.
    today: str  # For today's values, their digest. Its parameters do not tell them.


@dataclass(frozen=True)
class Assignment:
    """What one trial is to try. It reaches the trial in its environment, on a laptop as on a cluster."""

    instance: str = ""  # Tells this experiment from earlier ones of the same name.
    digest: str = ""  # Of the Experiment's objective and search space.
    objective: Objective | None = None
    parameters: Mapping[str, str] = field(default_factory=dict)  # The values to try, as exact text.
    collector: Mapping[str, Any] = field(default_factory=dict)  # Its `kind`, and any `path`, `format` or `address`.
    early_stopping: bool = False  # Whether Katib needs each value as soon as it is reported.
    suggestion_service: str = ""  # Its address tells one Experiment from the next that the same manifest makes.
    stopping: Mapping[str, Any] | None = None  # Under our own loop, the fields of the trial's `StoppingRule`.
    repeat: Repeat | None = None

    @classmethod
    def from_environment(cls, environ: Mapping[str, str] = os.environ) -> "Assignment":
        try:
            written = json.loads(environ.get(EXPERIMENT_VARIABLE) or "{}")
            objective, repeat = written.pop("objective", None), written.pop("repeat", None)
            names = enumerate(written.pop("parameters", []))
            return from_fields(
                cls,
                written,
                objective=Objective(**objective) if objective else None,
                repeat=from_fields(Repeat, repeat) if repeat else None,
                parameters={name: environ[PARAMETER_VARIABLE.format(index)] for index, name in names},
            )
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise BadInput(
                f"{EXPERIMENT_VARIABLE} is damaged ({error!r}). Write the manifest again, or unset it."
            ) from None

    def environment(self) -> dict[str, str]:
        # Katib substitutes values without escaping them, so each has a variable of its own.
        values = enumerate(self.parameters.values())
        written = {name: value for name, value in asdict(self).items() if value or name not in ("stopping", "repeat")}
        written |= {"parameters": list(self.parameters), "objective": self.objective and self.objective.stored()}
        return {
            EXPERIMENT_VARIABLE: to_json(written),
            **{PARAMETER_VARIABLE.format(index): value for index, value in values},
        }

    def seed_of(self, node_id: str) -> int | None:
        """For a step that a repeat has to compute anew, though none of its values has changed."""
        return self.repeat.seed if self.repeat and node_id in self.repeat.reseeded else None

    def typed_parameters(self) -> dict[str, Scalar]:
        return {name: natural(text) for name, text in self.parameters.items()}
