"""`pipeline-tpe`: TPE that knows which steps each parameter reaches, what they cost, and what is stored.

The parameters are grouped into stages. Each trial takes the best trial so far, and changes one stage. A change to a
late stage reuses all the earlier steps, so it is cheap, and is made more often.

Because one stage changes at a time, the scores show what each stage's values have added. Each stage is searched by
a TPE of its own, on those numbers. So good late values are not forgotten because they were tried on poor early ones.
"""

import itertools
import math
import random
import statistics
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy

from kubeflow_adapter.experiment import space
from kubeflow_adapter.experiment.space import Values
from kubeflow_adapter.experiment.spec import Experiment
from kubeflow_adapter.sweep.samplers.optuna_study import Asker, DataPoint
from kubeflow_adapter.sweep.samplers.tpe import Tpe, options_of, seed_for
from kubeflow_adapter.sweep.samplers.tried import Reach, Tried, merits, worth_learning_from

_LEAST_SAVING = 0.4  # Stages whose changes cost nearly the same are searched as one.
_STARTUP = 3  # How many random values a stage gets before its TPE takes over.
_TPE_TRIES, _RANDOM_TRIES = 2, 8
_LEAST_STEP = 0.15
_NOISE = 0.01

Part = frozenset[tuple[str, str]]
"""The values of one stage's parameters."""


@dataclass(frozen=True)
class Stage:
    """The parameters that reach the same steps."""

    names: frozenset[str]
    cost: float  # The seconds that a trial takes if it changes these parameters.
    reused: frozenset[str]  # The steps that such a trial does not have to compute.

    def part_of(self, values: Values) -> Part:
        return frozenset(item for item in values.items() if item[0] in self.names)


class PipelineTpe:
    def __init__(self, experiment: Experiment, seed: int, reach: Reach) -> None:
        self._parameters, self._seed, self._reach = experiment.spec.parameters, seed, reach
        self._asker, self._plain = Asker(self._parameters), Tpe(experiment, seed, reach)
        self._options = options_of(experiment.spec.algorithm)

    def next(self, tried: Sequence[Tried]) -> Values | None:
        taken = {frozenset(trial.values.items()) for trial in tried}
        return next((values for values in self._candidates(tried) if frozenset(values.items()) not in taken), None)

    def _candidates(self, tried: Sequence[Tried]) -> Iterator[Values]:
        """The most promising come first. They end only after every point of a finite space."""
        known, seeds = worth_learning_from(tried), (seed_for(self._seed, len(tried), n) for n in itertools.count())
        stages = self._stages(known)
        if len(stages) > 1 and any(trial.standing for trial in known):
            data_points = _data_points(known, stages)
            for stage in _neediest_first(stages, tried):
                yield from self._changes_of(stage, known, data_points[stage], seeds, is_last=stage == stages[-1])
        yield self._plain.next(tried)
        yield from (self._asker.at_random(next(seeds)) for _ in range(_RANDOM_TRIES))
        if not any(map(space.is_continuous, self._parameters)):
            yield from space.grid(self._parameters)
        else:  # A condition may keep most draws from reaching the continuous parameter.
            yield from (self._asker.at_random(next(seeds)) for _ in range(_RANDOM_TRIES**2))

    def _stages(self, tried: Sequence[Tried]) -> list[Stage]:
        """The costliest to change comes first."""
        measured = [trial.seconds for trial in tried if trial.seconds]
        steps = {step for seconds in measured for step in seconds if step in self._reach or not step}
        costs = {step: statistics.fmean(s[step] for s in measured if step in s) for step in steps}

        def stage_of(names: Collection[str]) -> Stage:
            reused = frozenset(step for step in self._reach if not set(names).intersection(self._reach[step]))
            return Stage(frozenset(names), sum(cost for step, cost in costs.items() if step not in reused), reused)

        stages: list[Stage] = []
        for own in sorted((stage_of([p.name]) for p in self._parameters), key=lambda stage: -stage.cost):
            if stages and own.cost >= stages[-1].cost * (1 - _LEAST_SAVING):
                own = stage_of(stages.pop().names | own.names)
            stages.append(own)
        return stages

    def _changes_of(
        self,
        stage: Stage,
        known: Sequence[Tried],
        data_points: Sequence[DataPoint],
        seeds: Iterator[int],
        is_last: bool,
    ) -> Iterator[Values]:
        """New values for one stage, beside those of the best trial whose earlier results are stored."""
        bases = [trial for trial in known if trial.standing and stage.reused.issubset(trial.stored)]
        if not bases:
            return
        best = max(bases, key=lambda trial: trial.standing or ())
        fixed = {name: text for name, text in best.values.items() if name not in stage.names}
        # Another trial that is computing the same costly steps would only make this one wait.
        busy = {stage.part_of(trial.values) for trial in known if trial.running and not is_last}
        for values in self._proposals(best.values, fixed, data_points, seeds):
            if stage.part_of(values) not in busy:
                yield values

    def _proposals(
        self, best: Values, fixed: Values, data_points: Sequence[DataPoint], seeds: Iterator[int]
    ) -> Iterator[Values]:
        options = {"n_startup_trials": _STARTUP} | self._options
        for seed in itertools.islice(seeds, _TPE_TRIES):
            values = self._asker.by_tpe(seed, data_points, fixed, **options)
            if len(data_points) >= options["n_startup_trials"]:
                # A stage has few data points, and so TPE's steps away from the best are too long.
                yield self._asker.part_way(seed, best, values, random.Random(seed).uniform(_LEAST_STEP, 1))
            yield values
        for seed in itertools.islice(seeds, _RANDOM_TRIES):
            yield self._asker.at_random(seed, fixed)


def _neediest_first(stages: Sequence[Stage], tried: Sequence[Tried]) -> list[Stage]:
    """A stage gets more trials the more parameters it has, and the less it costs to change."""

    def supply(stage: Stage) -> float:
        count = len({stage.part_of(trial.values) for trial in tried})
        return count * math.sqrt(max(stage.cost, 1e-3) / len(stage.names))

    return sorted(stages, key=supply)


def _data_points(tried: Sequence[Tried], stages: Sequence[Stage]) -> dict[Stage, list[DataPoint]]:
    """For each stage, each set of its values that has been tried, with what it adds to a trial's merit."""
    ended = [trial for trial in tried if trial.standing]
    scores = numpy.array(merits(ended), dtype=float)
    parts = [[stage.part_of(trial.values) for trial in ended] for stage in stages]
    numbers = [numpy.array([own.index(part) for part in own]) for own in parts]
    # Ridge regression of the merits on which parts each trial has, in its dual form, which has a row for each trial.
    alike = sum((own[:, None] == own[None, :]).astype(float) for own in numbers)
    weights = numpy.linalg.solve(alike + _NOISE * numpy.eye(len(ended)), scores - scores.mean())
    found: dict[Stage, list[DataPoint]] = {}
    for stage, own, numbered in zip(stages, parts, numbers, strict=True):
        effects = numpy.bincount(numbered, weights)
        added: dict[Part, float | None] = {stage.part_of(t.values): None for t in tried if t.running}
        added |= {part: float(effects[number]) for part, number in zip(own, numbered, strict=True)}
        found[stage] = [(dict(sorted(part)), effect) for part, effect in added.items()]
    return found
