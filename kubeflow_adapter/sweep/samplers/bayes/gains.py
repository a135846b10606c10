"""What a trial is expected to add: to the best score, or with trade-offs, to the volume behind the front."""

import math
from collections.abc import Sequence

import numpy

from kubeflow_adapter.experiment.gaussian_process import Array, GaussianProcess
from kubeflow_adapter.experiment.objective import Objective, unbeaten
from kubeflow_adapter.sweep.samplers.tried import Tried

_BOLDNESS = 1.35  # A model that was fitted to a few trials is surer than it should be.
_DIRECTIONS = 96

_erfc = numpy.vectorize(math.erfc, otypes=[float])


class Gains:
    """At least one of the trials must have a score."""

    def __init__(
        self, objective: Objective, tried: Sequence[Tried], points: Array, owners: Array, chance: numpy.random.Generator
    ) -> None:
        running = points[[trial.running for trial in tried]]
        scores = numpy.array([trial.scores(objective) for trial in tried])
        self._scores = [_Score(scores[:, 0], points, owners, running, _below_all(tried))]
        self._scores += [_Score(own, points, owners, running) for own in scores.T[1:] if numpy.isfinite(own).any()]
        self._limits = [
            _Limit(values, ends, points, owners)
            for name, ends in objective.constraints.items()
            if numpy.isfinite(values := numpy.array([trial.metrics.get(name, math.nan) for trial in tried])).any()
        ]
        is_fit = numpy.array([trial.score is not None and not (self._limits and trial.violation) for trial in tried])
        hopeful = running[self._log_fit(running) > math.log(0.5)] if len(running) else running
        # What the models believe, and not what was measured, since a lucky score is hard to beat.
        self._rivals = numpy.vstack([points[is_fit], hopeful])
        if len(self._rivals):
            self._believed = numpy.column_stack([score.model.mean(self._rivals) for score in self._scores])
            self._volume = _Volume(self._scores, self._believed, chance) if len(self._scores) > 1 else None

    def log_of(self, points: Array) -> Array:
        """Until a trial meets the constraints, all that counts is to find one."""
        if not len(self._rivals):
            return self._log_fit(points)
        if self._volume:
            return self._log_fit(points) + numpy.log(self._volume.added_by(points) + 1e-12)
        mean, deviation = self._scores[0].predict(points)
        lead = numpy.maximum((mean - self._believed.max()) / deviation, -30)
        improvement = deviation * (lead * _normal_below(lead) + numpy.exp(-(lead**2) / 2) / math.sqrt(2 * math.pi))
        return self._log_fit(points) + numpy.log(improvement)

    def _log_fit(self, points: Array) -> Array:
        return sum((limit.log_chance(points) for limit in self._limits), numpy.zeros(len(points)))


class _Score:
    """A model of one objective. It sees the logarithm of the gap to the best, so that disasters drown nothing."""

    def __init__(self, scores: Array, points: Array, owners: Array, running: Array, below: Array | None = None) -> None:
        """`below` says how far under the worst score a trial lies that ended without one, from 0 to 1."""
        is_known = numpy.isfinite(scores)
        gaps = scores[is_known].max() / 2 - scores / 2  # Whole ones may be too large for a float.
        gaps /= gaps[is_known].max() or 1
        self._offset = min(gaps[is_known].std(), 3 * numpy.median(gaps[is_known]) or 1) or 1
        self.gaps = numpy.minimum(gaps[is_known], 30 * self._offset)
        warped = numpy.full(len(scores), math.nan)
        warped[is_known] = known = -numpy.log(self.gaps + self._offset)
        if below is not None:
            warped = numpy.where(is_known, warped, known.min() - below * (known.std() or 1) / 2)
        self.model = GaussianProcess(points[numpy.isfinite(warped)], warped[numpy.isfinite(warped)], owners)
        self.model.expect(running)

    def predict(self, points: Array) -> tuple[Array, Array]:
        mean, deviation = self.model.predict(points)
        return mean, deviation * _BOLDNESS

    def gap_at(self, warped: Array) -> Array:
        return numpy.exp(-warped) - self._offset


class _Limit:
    """A model of a metric that has a constraint."""

    def __init__(self, values: Array, ends: Sequence[float | None], points: Array, owners: Array) -> None:
        known = values[is_known := numpy.isfinite(values)]
        is_positive = min([*known, *(end for end in ends if end is not None)]) > 0
        scale = numpy.log if is_positive else numpy.arcsinh
        self._least = -math.inf if ends[0] is None else scale(ends[0])
        self._most = math.inf if ends[1] is None else scale(ends[1])
        self._model = GaussianProcess(points[is_known], scale(known), owners)

    def log_chance(self, points: Array) -> Array:
        mean, deviation = self._model.predict(points)
        inside = numpy.minimum(self._most - mean, mean - self._least) / deviation  # The nearer end decides.
        # Far outside, the chance is too small for a float, and must still point the way.
        return numpy.log(_normal_below(numpy.maximum(inside, -8))) + numpy.minimum(inside + 8, 0)


class _Volume:
    """The volume between the front and a poor corner, as the mean of its reach in random directions.

    That is the hypervolume scalarisation of Golovin and Zhang (ICML 2020). Each direction also has one draw of luck.
    """

    def __init__(self, scores: Sequence[_Score], believed: Array, chance: numpy.random.Generator) -> None:
        self._scores = scores
        gaps = numpy.column_stack([score.gap_at(own) for score, own in zip(scores, believed.T, strict=True)])
        ends = 1.1 * gaps[unbeaten((-gaps).tolist())].max(axis=0)
        self._corner = numpy.maximum(ends, [numpy.quantile(score.gaps, 0.75) for score in scores]).clip(1e-3)
        directions = numpy.abs(chance.normal(size=(_DIRECTIONS, len(scores))))
        self._directions = directions / numpy.linalg.norm(directions, axis=1, keepdims=True)
        self._luck = chance.normal(size=directions.shape)
        self._reached = self._reach(gaps[:, None, :]).max(axis=0)

    def added_by(self, points: Array) -> Array:
        gaps = []
        for score, luck in zip(self._scores, self._luck.T, strict=True):
            mean, deviation = score.predict(points)
            gaps.append(score.gap_at(mean[:, None] + deviation[:, None] * luck))
        return numpy.maximum(self._reach(numpy.stack(gaps, axis=2)) - self._reached, 0).mean(axis=1)

    def _reach(self, gaps: Array) -> Array:
        return ((1 - gaps / self._corner).clip(0) / self._directions).min(axis=2) ** len(self._scores)


def _below_all(tried: Sequence[Tried]) -> Array:
    """A trial that failed is the worst. One that was stopped early is worse the sooner that was."""
    stops = sorted({trial.stopped_at for trial in tried if trial.stopped_at}, reverse=True)
    places = {stop: (rank + 1) / (len(stops) + 1) for rank, stop in enumerate(stops)}
    return numpy.array([math.nan if t.running else places[t.stopped_at] if t.stopped_at else 1 for t in tried])


def _normal_below(numbers: Array) -> Array:
    return _erfc(-numbers / math.sqrt(2)) / 2
