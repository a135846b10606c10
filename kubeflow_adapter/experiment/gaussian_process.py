"""A model of a score over a search space: a Gaussian process, for points in a cube of side 1 around 0.

Its kernel is a sum. One part gives each column an effect of its own, which a few trials can show. The other lets the
parameters act together, with a length for each. Both are Matérn 5/2.
"""

import functools
import math
from typing import TypeAlias

import numpy

Array: TypeAlias = numpy.ndarray

# Log-normal priors, each as its median and the deviation of its logarithm. With few trials they decide the fit.
# They were tuned on half of the benchmark's tasks.
_LENGTH, _APART, _TOGETHER, _NOISE = (0.32, 0.45), (1.3, 0.6), (0.8, 0.7), (0.004, 2.0)
_OWN_LENGTH = 0.42  # Of a column's own effect.
_KNOTS = numpy.linspace(-0.5, 0.5, 11)
_LEAST_NOISE = 1e-6
_FITTING_STEPS = 14
_MOST_FITTED = 80  # The kernel is fitted to so many points. Predictions use them all.


class GaussianProcess:
    def __init__(self, points: Array, values: Array, owners: Array) -> None:
        """`owners` has, for each column of `points`, the number of the parameter that it belongs to."""
        self._centre, self._spread = values.mean(), values.std() or 1.0
        self._points, self._values, self._count = points, (values - self._centre) / self._spread, owners.max() + 1
        some = numpy.linspace(0, len(points) - 1, min(len(points), _MOST_FITTED)).round().astype(int)
        *lengths, self._apart, self._together, self._noise = _fitted(points[some], self._values[some], owners)
        self._lengths = numpy.array(lengths)[owners]
        self._solve()

    def mean(self, points: Array) -> Array:
        return self._covariance(points)[0] @ self._weights * self._spread + self._centre

    def predict(self, points: Array) -> tuple[Array, Array]:
        """The mean and the deviation of the value at each point, without the noise."""
        covariance, own = self._covariance(points)
        variance = numpy.maximum(own - ((covariance @ self._whitening.T) ** 2).sum(axis=1), 1e-12)
        return covariance @ self._weights * self._spread + self._centre, variance**0.5 * self._spread

    def expect(self, points: Array) -> None:
        """Take it that trials at these points will give what is predicted, so that nothing is left to learn there."""
        if len(points):
            self._values = numpy.append(self._values, (self.mean(points) - self._centre) / self._spread)
            self._points = numpy.vstack([self._points, points])
            self._solve()

    def _covariance(self, points: Array) -> tuple[Array, Array]:
        """With each known point, and with itself."""
        basis, together = _basis(points, self._count), _matern(points / self._lengths, self._points / self._lengths)[0]
        own = self._apart * (basis**2).sum(axis=1) + self._together
        return self._apart * basis @ self._basis.T + self._together * together, own

    def _solve(self) -> None:
        self._basis = _basis(self._points, self._count)
        noise = (self._noise + _LEAST_NOISE) * numpy.eye(len(self._points))
        self._whitening = numpy.linalg.inv(numpy.linalg.cholesky(self._covariance(self._points)[0] + noise))
        self._weights = self._whitening.T @ (self._whitening @ self._values)


def _matern(first: Array, second: Array) -> tuple[Array, Array]:
    """The correlation of each pair, and how fast it falls with half of their squared distance."""
    squared = (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * first @ second.T
    distance = numpy.sqrt(5 * numpy.maximum(squared, 0))
    decay = numpy.exp(-distance)
    return (1 + distance + distance**2 / 3) * decay, 5 / 3 * (1 + distance) * decay


def _basis(points: Array, count: int) -> Array:
    """Features whose products give the kernel of the columns' own effects, by Nyström's method."""
    knots, whitening = _whitened_knots()
    near = _matern(points.reshape(-1, 1) / _OWN_LENGTH, knots)[0]
    return (near @ whitening.T).reshape(len(points), -1) / math.sqrt(count)


@functools.cache
def _whitened_knots() -> tuple[Array, Array]:
    knots = _KNOTS[:, None] / _OWN_LENGTH
    return knots, numpy.linalg.inv(numpy.linalg.cholesky(_matern(knots, knots)[0]))


def _fitted(points: Array, values: Array, owners: Array) -> Array:
    """The most probable lengths, weights of the two parts, and noise. Rprop needs only the signs of the gradient."""
    count, identity = owners.max() + 1, numpy.eye(len(points))
    own_effects = (basis := _basis(points, count)) @ basis.T
    length = (_LENGTH[0] * math.sqrt(count), _LENGTH[1])  # Points lie further apart in more dimensions.
    medians, deviations = numpy.array([*[length] * count, _APART, _TOGETHER, _NOISE]).T
    logs, strides, before = numpy.log(medians), numpy.full(len(medians), 0.3), numpy.zeros(len(medians))
    for _ in range(_FITTING_STEPS):
        scaled, (apart, together, noise) = points / numpy.exp(logs[owners]), numpy.exp(logs[-3:])
        correlation, slope = _matern(scaled, scaled)
        parts = [apart * own_effects, together * correlation, noise * identity]
        inverse = numpy.linalg.inv(sum(parts, _LEAST_NOISE * identity))
        weights = inverse @ values
        pull = (numpy.outer(weights, weights) - inverse) / 2  # The likelihood's gradient in each covariance.
        on_pairs = pull * together * slope
        on_columns = 2 * (on_pairs.sum(axis=1) @ scaled**2 - (scaled * (on_pairs @ scaled)).sum(axis=0))
        gradient = [*numpy.bincount(owners, on_columns), *((pull * part).sum() for part in parts)]
        signs = numpy.sign(gradient - (logs - numpy.log(medians)) / deviations**2)
        strides = numpy.minimum(strides * numpy.where(signs * before < 0, 0.5, 1.2), 1)
        logs, before = logs + signs * strides, signs
    return numpy.exp(logs)
