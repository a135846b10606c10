"""How much each parameter matters: its share of the variation in a model of the score, if that model can be trusted.

The model is fitted to many resamplings of the trials. How well each predicts the trials that it has not seen decides
whether anything is shown, and how far their answers differ gives the uncertainty.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy
import threadpoolctl

from kubeflow_adapter import results
from kubeflow_adapter.experiment.gaussian_process import Array, GaussianProcess
from kubeflow_adapter.render.plotting import scale_of
from kubeflow_adapter.results import Sweep

_FEWEST_TRIALS, _FEWEST_FOR_EACH = 12, 5  # In all, and for each parameter.
_MOST_TRIALS = 150
_RESAMPLINGS, _POINTS = 20, 200
_LEAST_EXPLAINED = 0.5
_MOST_LEVELS = 10  # A number that takes no more values than this is looked at only there, and not between them.


@dataclass(frozen=True)
class Share:
    """The true one most likely lies between `low` and `high`."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Importance:
    shares: Mapping[str, Share] = field(default_factory=dict)  # They add up to 1.
    why_none: str = ""


def importance_of(sweep: Sweep) -> Importance:
    """A trial that was stopped early has no score that compares, and nor has one of earlier code."""
    ended = (t for t in sweep.trials if t.state == results.SUCCEEDED and not t.earlier_code)
    scored = [trial for trial in ended if results.score_of(trial, sweep.objective) is not None]
    names = dict.fromkeys(name for trial in scored for name in trial.parameters)
    taken = {name: [trial.parameters.get(name) for trial in scored] for name in names}
    columns = {name: _Column(values) for name, values in taken.items() if len(set(values) - {None}) > 1}
    if len(scored) < (needed := max(_FEWEST_TRIALS, _FEWEST_FOR_EACH * len(columns))):
        return Importance(
            why_none=f"There are too few trials to tell: {len(scored)} have a score, and it takes {needed}."
        )
    assert sweep.objective is not None
    scores = _places([trial.metrics[sweep.objective.metric] for trial in scored])
    if not (columns and scores.any()):
        return Importance(why_none="The trials are all alike, so nothing shows what matters.")
    with threadpoolctl.threadpool_limits(1):
        effects, explained, unexplored = _effects(list(columns.values()), scores)
    if not min(explained, 1 - unexplored) >= _LEAST_EXPLAINED:
        cause = "their values predict their scores poorly, as noise or a narrow search would have it"
        return Importance(why_none=f"There are too few trials to tell: so far, {cause}.")
    shares = effects / effects.sum(axis=1, keepdims=True)
    # Resamplings that share three quarters of their trials differ less than sweeps would, by the jackknife's factor.
    middle, margin = shares.mean(axis=0), 2 * 3**0.5 * shares.std(axis=0) + unexplored / 2
    found = zip(middle, (middle - margin).clip(0, 1), (middle + margin).clip(0, 1), strict=True)
    return Importance({name: Share(*map(float, own)) for name, own in zip(columns, found, strict=True)})


def _effects(columns: Sequence["_Column"], scores: Array) -> tuple[Array, float, float]:
    """Each parameter's total effect in each resampling, and two shares of the variance.

    The first is predicted for unseen trials. The second is what the model does not know, over the whole space.
    """
    chance, points = numpy.random.default_rng(0), numpy.hstack([column.features for column in columns])
    owners = numpy.repeat(range(len(columns)), [column.features.shape[1] for column in columns])
    effects, unknown, predictions = [], [], numpy.ma.masked_all((_RESAMPLINGS, len(scores)))
    for predicted in predictions:
        is_seen = chance.permutation(len(scores)) < min(len(scores) * 3 // 4, _MOST_TRIALS)
        model = GaussianProcess(points[is_seen], scores[is_seen], owners)
        predicted[~is_seen] = model.mean(points[~is_seen])
        first, second = (numpy.hstack([column.drawn(chance) for column in columns]) for _ in range(2))
        changed = (model.mean(numpy.where(owners == own, second, first)) for own in range(len(columns)))
        base, deviation = model.predict(first)
        unknown.append(numpy.mean(deviation**2) / (numpy.mean(deviation**2) + base.var()))
        effects.append([numpy.mean((other - base) ** 2) + 1e-12 for other in changed])  # Jansen's estimator.
    explained = 1 - ((predictions.mean(axis=0) - scores) ** 2).mean() / scores.var()
    return numpy.array(effects), float(explained), float(numpy.mean(unknown))


class _Column:
    """The store does not have the search space of every experiment, so it is read from the values."""

    def __init__(self, values: Sequence[Any]) -> None:
        given = [value for value in values if value is not None]
        is_set = numpy.array([value is not None for value in values])
        if scale_of(given) == "category":
            own = numpy.array([[value == level for level in dict.fromkeys(given)] for value in given]) * 0.5
        else:
            own = _places(given)[:, None] - 0.5
        self.features, self._levels = numpy.zeros((len(values), own.shape[1])), numpy.unique(own, axis=0)
        self.features[is_set] = own

    def drawn(self, chance: numpy.random.Generator) -> Array:
        """Evenly, though the search has dwelt on the good values."""
        if self._levels.shape[1] == 1 and len(self._levels) > _MOST_LEVELS:
            return chance.random((_POINTS, 1)) - 0.5
        return chance.choice(self._levels, _POINTS)


def _places(numbers: Sequence[float]) -> Array:
    """From 0 to 1, on the scale that the report's plots give them."""
    scaled = numpy.log(numpy.array(numbers, float)) if scale_of(numbers) == "log" else numpy.array(numbers, float) / 2
    return (scaled - scaled.min()) / (numpy.ptp(scaled) or 1)
