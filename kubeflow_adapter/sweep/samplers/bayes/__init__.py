"""`pipeline-bayes`: choose the trial with the most expected improvement for each second that it would have to compute.

`gains.py` models the score, and `costs.py` each step's time. A step whose result is stored is free, so a trial that
changes only late steps is cheap, and many are made before an early step is computed again.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy
import threadpoolctl

from kubeflow_adapter.experiment import space
from kubeflow_adapter.experiment.gaussian_process import Array
from kubeflow_adapter.experiment.space import Values
from kubeflow_adapter.experiment.spec import Experiment
from kubeflow_adapter.sweep.samplers.bayes import candidates
from kubeflow_adapter.sweep.samplers.bayes.coordinates import Coordinates
from kubeflow_adapter.sweep.samplers.bayes.costs import Costs
from kubeflow_adapter.sweep.samplers.bayes.gains import Gains
from kubeflow_adapter.sweep.samplers.tried import Reach, Tried, merits, worth_learning_from

_LAST_TRIALS = 25  # Over these, or the last half, cost counts for less and less. It is trials that are running out.
# A model is least sure of the far corners, and they are seldom good. So candidates are drawn toward the best trial,
# and at first toward the middle of the ranges, where people expect good values to be. The second pull fades.
_TO_BEST, _TO_MIDDLE, _FADING_TRIALS = 1.5, 6, 10
_MOST_DRAWN = 1000


class PipelineBayes:
    def __init__(self, experiment: Experiment, seed: int, reach: Reach) -> None:
        self._spec, self._objective, self._seed, self._reach = experiment.spec, experiment.objective, seed, reach
        self._coordinates = Coordinates(experiment.spec.parameters)
        self._startup = int(experiment.spec.algorithm.settings.get("n_startup_trials", 0))
        self._libraries = threadpoolctl.ThreadpoolController()

    def next(self, tried: Sequence[Tried]) -> Values | None:
        taken = {frozenset(trial.values.items()) for trial in tried}
        with self._libraries.limit(limits=1):  # The trials have the cores, and threads would only wait for each other.
            return next((values for values in self._points(tried) if frozenset(values.items()) not in taken), None)

    def _points(self, tried: Sequence[Tried]) -> Iterator[Values]:
        """The most promising come first. They end only after every point of a finite space."""
        coordinates, chance = self._coordinates, numpy.random.default_rng([self._seed % 2**64, len(tried)])
        known = worth_learning_from(tried, self._objective)
        rows = coordinates.rows_of(trial.values for trial in known)
        can_model = len(tried) >= self._startup and any(trial.score is not None for trial in known)
        ranked = self._ranked(known, rows, len(tried), chance) if can_model else []
        seen, earlier = {row.tobytes() for row in rows}, list(zip(rows, (t.values for t in known), strict=True))
        for row in itertools.chain(ranked, coordinates.allowed(coordinates.drawn(_MOST_DRAWN, chance), chance)):
            if row.tobytes() not in seen:
                seen.add(row.tobytes())
                yield coordinates.values_of(row, earlier)
        if not any(map(space.is_continuous, self._spec.parameters)):
            yield from space.grid(self._spec.parameters)

    def _ranked(self, known: Sequence[Tried], rows: Array, count: int, chance: numpy.random.Generator) -> Array:
        coordinates, points = self._coordinates, self._coordinates.features(rows)
        gains = Gains(self._objective, known, points, coordinates.owners, chance)
        costs = Costs(coordinates, self._reach, known, rows)
        order = numpy.argsort([math.inf if m is None else -m for m in merits(known, self._objective)], kind="stable")
        most = self._spec.max_trial_count or math.inf
        thrift = min((most - count) / min(_LAST_TRIALS, most / 2), 1)
        to_best, to_middle = 0 if self._objective.trade_offs else _TO_BEST, _TO_MIDDLE / (1 + count / _FADING_TRIALS)

        def worth(others: Array) -> Array:
            features = coordinates.features(others)
            remoteness = (to_best * (features - points[order[0]]) ** 2 + to_middle * features**2).mean(axis=1)
            return gains.log_of(features) - thrift * numpy.log(costs.of(others)) - remoteness

        return candidates.best_first(coordinates, rows, order, costs.steps, worth, chance)
