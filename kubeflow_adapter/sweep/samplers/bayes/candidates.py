"""Look for the most worthwhile point: at random, near the best trials, and where it would extend what is stored."""

from collections.abc import Callable, Sequence

import numpy

from kubeflow_adapter.experiment.gaussian_process import Array
from kubeflow_adapter.sweep.samplers.bayes.coordinates import Coordinates
from kubeflow_adapter.sweep.samplers.bayes.costs import StepCost

_FIRST, _IN_EACH_ROUND = 600, 200
_STRIDES = (0.15, 0.1, 0.03)  # Around the best trials, and then in each round around the best candidates.
_LEADERS = 3  # Of each kind of candidate.


def best_first(
    coordinates: Coordinates,
    rows: Array,
    order: Array,
    steps: Sequence[StepCost],
    worth: Callable[[Array], Array],
    chance: numpy.random.Generator,
) -> Array:
    """`rows` are the trials so far, and `order` has their numbers from the best to the worst."""
    near = _moved(rows[_mostly_first(order, _FIRST // 2, chance)], _STRIDES[0], chance)
    found = numpy.vstack([coordinates.drawn(_FIRST // 2, chance), near])
    # A candidate's kind is the step whose stored result it builds on. The last kind builds on none.
    bases = [step for step in steps if step.stored_by.any() and not step.mask.all()]
    kinds, kept = chance.integers(len(bases) + 1, size=_FIRST), numpy.zeros(found.shape, dtype=bool)
    for kind, step in enumerate(bases):
        # Some also take another step's result, which lets the results of two branches meet.
        own = (kinds == kind) | ((kinds > kind) & (kinds < len(bases)) & (chance.random(_FIRST) < 0.2))
        stored = rows[_mostly_first(order[step.stored_by[order]], own.sum(), chance)]
        found[own], kept[own] = numpy.where(step.mask, stored, found[own]), kept[own] | step.mask
    found = coordinates.allowed(found, chance)
    worths = worth(found)
    for stride in _STRIDES[1:]:
        ranking = numpy.argsort(-worths)
        leaders = numpy.concatenate([ranking[kinds[ranking] == kind][:_LEADERS] for kind in range(len(bases) + 1)])
        leaders = numpy.resize(leaders, _IN_EACH_ROUND)
        more = numpy.where(kept[leaders], found[leaders], _moved(found[leaders], stride, chance))
        more = coordinates.allowed(more, chance)
        found, worths = numpy.vstack([found, more]), numpy.append(worths, worth(more))
        kinds, kept = numpy.append(kinds, kinds[leaders]), numpy.vstack([kept, kept[leaders]])
    return found[numpy.argsort(-worths, kind="stable")]


def _mostly_first(numbers: Array, count: int, chance: numpy.random.Generator) -> Array:
    return numbers[(chance.geometric(0.25, count) - 1) % len(numbers)]


def _moved(rows: Array, stride: float, chance: numpy.random.Generator) -> Array:
    strides = stride * chance.lognormal(0, 0.7, (len(rows), 1)) * (chance.random(rows.shape) < 0.7)
    return rows + strides * chance.normal(size=rows.shape)
