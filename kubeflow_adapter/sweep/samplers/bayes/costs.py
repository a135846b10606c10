"""What a trial would cost: its overhead, and the seconds of each step whose result is not stored."""

import statistics
from collections.abc import Collection, Iterable, Sequence

import numpy

from kubeflow_adapter.experiment.gaussian_process import Array
from kubeflow_adapter.sweep.samplers.bayes.coordinates import Coordinates
from kubeflow_adapter.sweep.samplers.tried import Reach, Tried

_RIDGE = 0.05
_LEAST_SECONDS = 1e-3


class Costs:
    def __init__(self, coordinates: Coordinates, reach: Reach, tried: Sequence[Tried], rows: Array) -> None:
        self._coordinates = coordinates
        # The middle one, since the first trials also wait for imports.
        self._overhead = statistics.median_low([trial.seconds[""] for trial in tried if "" in trial.seconds] or [0])
        self.steps = [StepCost(coordinates, step, names, tried, rows) for step, names in reach.items()]

    def of(self, rows: Array) -> Array:
        features = self._coordinates.features(rows)
        unstored = (step.seconds(features) * ~step.is_stored(rows) for step in self.steps)
        return sum(unstored, numpy.full(len(rows), self._overhead + _LEAST_SECONDS))


class StepCost:
    """Its logarithm is taken to be linear in the parameters that reach the step.

    Attributes:
        mask: The columns of those parameters.
        stored_by: For each trial, whether it has left a result of this step.
    """

    def __init__(
        self, coordinates: Coordinates, step: str, names: Collection[str], tried: Sequence[Tried], rows: Array
    ) -> None:
        self.mask = coordinates.mask_of(names)
        self.stored_by = numpy.array([bool(_items_of(step, trial.stored)) for trial in tried])
        keys, self._columns = self._keys(rows), self.mask[coordinates.owners]
        self._stored = {key for key, is_stored in zip(keys, self.stored_by, strict=True) if is_stored}
        seconds = [sum(trial.seconds[item] for item in _items_of(step, trial.seconds)) for trial in tried]
        # A result that many trials have reused was measured only once.
        measured = list({keys[number]: number for number, own in enumerate(seconds) if own}.values()) or [0]
        logs = numpy.log([max(seconds[number], _LEAST_SECONDS) for number in measured])
        features = coordinates.features(rows[measured])[:, self._columns]
        self._centre, self._mean = features.mean(axis=0), logs.mean()
        centred = features - self._centre
        likeness = centred @ centred.T + _RIDGE * numpy.eye(len(logs))
        self._slopes = centred.T @ numpy.linalg.solve(likeness, logs - self._mean)

    def seconds(self, features: Array) -> Array:
        return numpy.exp(self._mean + (features[:, self._columns] - self._centre) @ self._slopes)

    def is_stored(self, rows: Array) -> Array:
        return numpy.array([key in self._stored for key in self._keys(rows)])

    def _keys(self, rows: Array) -> list[bytes]:
        return [row.tobytes() for row in numpy.nan_to_num(rows[:, self.mask], nan=-1)]


def _items_of(step: str, names: Iterable[str]) -> list[str]:
    """In a loop, a step has a name for each item."""
    return [name for name in names if name == step or name.startswith(step + ".")]
