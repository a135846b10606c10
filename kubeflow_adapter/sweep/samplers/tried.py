"""What a sampler knows of the trials so far, and of the pipeline."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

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
    stopped_at: tuple[int, float] | None = None  # If it was stopped early, how often it had reported, and its score.
    seconds: Mapping[str, float] = field(default_factory=dict)  # By step, whoever computed it. Under "" is the rest.
    stored: Collection[str] = ()  # The steps whose results later trials can reuse.

    @property
    def standing(self) -> tuple[float, ...] | None:
        """More is better. A trial that meets the constraints beats one that does not, and that beats a stopped one."""
        if self.stopped_at:
            return (0, *self.stopped_at)
        return None if self.score is None else (1, -self.violation, self.score)


def worth_learning_from(tried: Sequence[Tried]) -> list[Tried]:
    """The latest trials and the best before them, so that the cost of a suggestion does not grow."""
    earlier = sorted((t for t in tried[:-_LATEST_KEPT] if t.standing and t.values), key=lambda t: t.standing or ())
    return [*earlier[-_BEST_KEPT:], *(t for t in tried[-_LATEST_KEPT:] if t.values and (t.running or t.standing))]


def merits(tried: Sequence[Tried]) -> list[float | None]:
    """The rank of each trial's standing, from 0 for the worst. TPE needs only their order."""
    ranks = {standing: rank for rank, standing in enumerate(sorted({t.standing for t in tried if t.standing}))}
    return [ranks[trial.standing] if trial.standing else None for trial in tried]
