"""What a sampler knows of the trials so far, and of the pipeline."""

import math
import random
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from kubeflow_adapter.experiment.objective import Objective, unbeaten
from kubeflow_adapter.experiment.space import Values

Reach = Mapping[str, Collection[str]]
"""For each step that is not shared by all trials, the searched parameters that can change its result."""

_BEST_KEPT, _LATEST_KEPT = 50, 150


@dataclass(frozen=True)
class Tried:
    """One trial, as a sampler sees it."""

    values: Values  # It is empty for a trial that lies outside the search space, since that was changed.
    score: float | None = None  # Higher is better. None while it runs, or if it gave no number.
    running: bool = False
    violation: float = 0  # How far it is from meeting the constraints. It is 0 if it meets them.
    metrics: Mapping[str, float] = field(default_factory=dict)  # For the constraints and the trade-offs.
    stopped_at: tuple[int, float] | None = None  # If it was stopped early, how often it had reported, and its score.
    seconds: Mapping[str, float] = field(default_factory=dict)  # By step, whoever computed it. Under "" is the rest.
    stored: Collection[str] = ()  # The steps whose results later trials can reuse.
    is_void: bool = False  # Whether it failed for a cause that says nothing of its values.

    @property
    def standing(self) -> tuple[float, ...] | None:
        """More is better. A trial that meets the constraints beats one that does not, and that beats a stopped one."""
        if self.stopped_at:
            return (0, *self.stopped_at)
        return None if self.score is None else (1, -self.violation, self.score)

    def scores(self, objective: Objective) -> tuple[float, ...]:
        """Its score, and then that of each trade-off. One that it lacks is the worst there is."""
        return -math.inf if self.score is None else self.score, *objective.trade_off_scores(self.metrics)


def worth_learning_from(tried: Sequence[Tried], objective: Objective) -> list[Tried]:
    """The latest trials and the best before them, so that the cost of a suggestion does not grow."""
    earlier = sorted((t for t in tried[:-_LATEST_KEPT] if t.standing and t.values), key=lambda t: t.standing or ())
    if objective.trade_offs:
        front = set(unbeaten([trial.scores(objective) for trial in earlier]))
        earlier = [earlier[place] for place in sorted(range(len(earlier)), key=front.__contains__)]
    return [*earlier[-_BEST_KEPT:], *(t for t in tried[-_LATEST_KEPT:] if t.values and not t.is_void)]


def merits(tried: Sequence[Tried], objective: Objective) -> list[float | None]:
    """The rank of each trial's standing, from 0 for the worst. With trade-offs, those nearer to the front lead."""
    standings, chance = [trial.standing for trial in tried], random.Random(len(tried))
    left = [
        n for n, trial in enumerate(tried) if objective.trade_offs and trial.score is not None and not trial.violation
    ]
    while left:
        for number in (front := [left[place] for place in unbeaten([tried[n].scores(objective) for n in left])]):
            standings[number] = (2, len(left), chance.random())  # Each part of the front gets its turn.
        left = [number for number in left if number not in front]
    ranks = {standing: rank for rank, standing in enumerate(sorted(set(filter(None, standings))))}
    return [ranks[standing] if standing else None for standing in standings]
