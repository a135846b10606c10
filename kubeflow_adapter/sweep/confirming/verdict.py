"""Judge a sweep's best trials by their repeats: a paired t-test of each against today's values."""

import math
import statistics
from collections.abc import Mapping, Sequence

from kubeflow_adapter import results
from kubeflow_adapter.errors import listing
from kubeflow_adapter.experiment.objective import Objective
from kubeflow_adapter.results import Challenger, Confirmation, Trial
from kubeflow_adapter.results.confirmations import BETTER, NOT_SHOWN_BETTER, signed
from kubeflow_adapter.results.sweeps import metrics_for_people
from kubeflow_adapter.values import one_line

# The chance that any candidate is called better though none is. We promise 5%, and real noise is not quite normal.
_RISK = 0.04
_ROUNDING = 1e-9  # Sums in another order, as on other threads, differ by less than this share.
_NO_NOISE = "no noise could be measured"


def verdict(
    objective: Objective,
    today: Sequence[Trial],
    candidates: Mapping[str, Sequence[Trial]],
    vary: str = "",
    seeds: Sequence[str] = (),
) -> Confirmation:
    """`today` and each of the `candidates` have a repeat for each seed, in one order. `seeds` may be worth varying."""
    judged = [_judged(objective, name, own, today, _RISK / len(candidates)) for name, own in candidates.items()]
    better = [own for own in judged if own.low is not None and own.low > 0 and not own.obstacle]
    winner = max(better, key=lambda own: own.gain or 0, default=None)
    if winner:
        words = f"Confirmed: {winner.trial} is better than today's values. It {_by_how_much(winner, objective)}."
    else:
        words = f"Not shown to be better than today's values: {_why_not(objective, judged, today, vary, seeds)}"
    outcome, mean = BETTER if winner else NOT_SHOWN_BETTER, _mean(today, objective.metric)
    return Confirmation(outcome, winner.trial if winner else None, judged, words, mean, len(today), vary or None)


def is_steady(objective: Objective, repeats: Sequence[Trial]) -> bool:
    """Whether all have one and the same score."""
    scores = [results.score_of(repeat, objective) for repeat in repeats]
    numbers = [score for score in scores if score is not None]
    return len(numbers) == len(scores) and math.isclose(min(numbers), max(numbers), rel_tol=_ROUNDING)


def t_quantile(tail: float, freedom: int) -> float:
    """The value that Student's t exceeds with this chance. The base install has no SciPy."""
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        angle = (low + high) / 2
        low, high = (angle, high) if _t_within(angle, freedom) < 1 - 2 * tail else (low, angle)
    return math.sqrt(freedom) * math.tan(low)


def _t_within(angle: float, freedom: int) -> float:
    """The chance that |t| is below sqrt(freedom) tan(angle): Abramowitz and Stegun, 26.7.3 and 26.7.4."""
    is_odd, cosine = freedom % 2, math.cos(angle)
    term, total = cosine if is_odd else 1.0, 0.0
    for power in range(is_odd, freedom - 1, 2):
        total, term = total + term, term * cosine**2 * (power + 1) / (power + 2)
    return (angle + math.sin(angle) * total) * 2 / math.pi if is_odd else math.sin(angle) * total


def _judged(objective: Objective, name: str, own: Sequence[Trial], today: Sequence[Trial], risk: float) -> Challenger:
    pairs = [pair for pair in zip(own, today, strict=True) if all(_has_result(side, objective) for side in pair)]
    scores = ([objective.score(side.metrics[objective.metric]) for side in pair] for pair in pairs)
    gains = [0.0 if math.isclose(ours, theirs, rel_tol=_ROUNDING) else ours - theirs for ours, theirs in scores]
    gain, mean = statistics.fmean(gains) if gains else None, _mean(own, objective.metric)
    obstacle = _obstacle(objective, own)
    if gain is None or len(gains) < 2:
        return Challenger(name, gain, mean=mean, obstacle=obstacle)
    if all(is_steady(objective, side) for side in zip(*pairs, strict=True)):
        return Challenger(name, gain, mean=mean, obstacle=obstacle or _NO_NOISE)
    error = t_quantile(risk, len(gains) - 1) * statistics.stdev(gains) / math.sqrt(len(gains))
    return Challenger(name, gain, gain - error, gain + error, mean, obstacle)


def _obstacle(objective: Objective, own: Sequence[Trial]) -> str:
    """To leave out the seeds on which it fails would flatter it."""
    if lost := [repeat for repeat in own if not _has_result(repeat, objective)]:
        return f"it gave no result on {len(lost)} of {len(own)} seeds"
    means = {name: mean for name in objective.constraints if (mean := _mean(own, name)) is not None}
    unmet = objective.violations(means)
    return f"on average, {listing(unmet)} is out of bounds" if unmet else ""


def _why_not(
    objective: Objective, judged: Sequence[Challenger], today: Sequence[Trial], vary: str, seeds: Sequence[str]
) -> str:
    if not judged:
        return "there is no candidate. That takes a trial with other values, a result, and the code as it is now."
    if sum(_has_result(repeat, objective) for repeat in today) < 2:
        lost = next(repeat for repeat in today if not _has_result(repeat, objective))
        cause = one_line(lost.error or f"its {objective.metric} is no number").rstrip(".")
        return f"they gave too few results to compare with. {lost.name}: {cause}."
    if all(own.obstacle == _NO_NOISE for own in judged):
        others = [seed for seed in seeds if seed != vary]
        which = " or ".join(others[:3]) or "a parameter that seeds the split of the data, or the training"
        same = f"the repeats came out the same{f' whatever {vary} was' * bool(vary)}"
        return f"{same}, so {_NO_NOISE}. Set confirm.vary to {which}."
    best = max(judged, key=lambda own: -math.inf if own.gain is None else own.gain)
    if best.obstacle or best.high is None:
        return f"for {best.trial}, {best.obstacle or 'too few seeds gave a result on both sides'}."
    if best.low == best.high == 0:
        return f"the best candidate, {best.trial}, ties with them on every seed."
    if best.high < 0:
        return f"on fresh seeds, they beat every candidate. The closest, {best.trial}, {_by_how_much(best, objective)}."
    return f"the best candidate, {best.trial}, {_by_how_much(best, objective)}, which could be noise."


def _by_how_much(own: Challenger, objective: Objective) -> str:
    return f"gains {signed(own.gain)} in {objective.metric} ({signed(own.low)} to {signed(own.high)})"


def _has_result(repeat: Trial, objective: Objective) -> bool:
    return repeat.state == results.SUCCEEDED and results.score_of(repeat, objective) is not None


def _mean(repeats: Sequence[Trial], metric: str) -> float | None:
    values = (metrics_for_people(own).get(metric, math.nan) for own in repeats if own.state == results.SUCCEEDED)
    numbers = list(filter(math.isfinite, values))
    return statistics.fmean(numbers) if numbers else None
