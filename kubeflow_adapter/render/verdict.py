"""What the report says first: whether the best trial beats today's values, and whether that could be noise."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from kubeflow_adapter import results
from kubeflow_adapter.errors import listing
from kubeflow_adapter.lineage.trials import has_values
from kubeflow_adapter.results import Sweep, Trial, text
from kubeflow_adapter.results.confirmations import BETTER
from kubeflow_adapter.store import StoredExperiment, StoredTrial, notes
from kubeflow_adapter.store.client import Store

_UNKNOWN = "Not known to beat today's values"
_WITHOUT_A_SCORE = {
    results.RUNNING: "is still running",
    results.SILENT: "has fallen silent",
    results.FAILED: "failed",
    results.EARLY_STOPPED: "was stopped early",
}


@dataclass(frozen=True)
class Verdict:
    headline: str
    remarks: Sequence[str]
    is_confirmed: bool = False


def verdict_of(store: Store, experiment: StoredExperiment, sweep: Sweep) -> Verdict | None:
    """None if there is no best trial."""
    if (best := sweep.best_trial) is None:
        return None
    contexts = store.trials_of(experiment, with_repeats=True)
    values, stage = store.notes([notes.todays_values(experiment.id), notes.confirmation(experiment.id)])
    today = next((trial for trial in sweep.trials if trial.name == sweep.today), None)
    if found := sweep.confirmation:
        remarks = ["In the search too, today's values did best."] * (today is best and not found.winner)
        if found.winner:
            remarks.append("That is unlikely to be noise: on fresh seeds, the whole interval lies above 0.")
        if found.winner not in (None, best.name):
            remarks.append(f"{best.name} had the best score in the search, but the repeats decide.")
        return Verdict(found.explanation, remarks, found.verdict == BETTER)
    headline = _against(sweep, best, today) if today else _untried(best, values or {}, contexts)
    repeats = [context for context in contexts if context.repeat and not context.earlier_code]
    noise = _progress(sweep, stage or {}, repeats) if sweep.awaits_confirmation else _noise(sweep, today)
    return Verdict(headline, [noise, *_caveats(sweep)])


def _against(sweep: Sweep, best: Trial, today: Trial) -> str:
    assert sweep.objective is not None
    metric, theirs = sweep.objective.metric, results.score_of(today, sweep.objective)
    if today is best:
        return f"No trial beats today's values: the best one, {best.name}, has them."
    if today.state != results.SUCCEEDED or theirs is None:
        lack = _WITHOUT_A_SCORE.get(today.state, f"has no number for {metric}")
        return f"{_UNKNOWN}: their trial, {today.name}, {lack}."
    lead = sweep.objective.score(best.metrics[metric]) - theirs
    scores = f"{text.shown(best.metrics[metric])} against {text.shown(today.metrics[metric])}"
    how = f"beats today's values by {lead:.3g}" if lead > 0 else "ties with today's values"
    how = f"trails today's values by {-lead:.3g}" if lead < 0 else how
    missed = f" But they miss the constraint on {listing(today.unmet)}, which it meets." if today.unmet else ""
    return f"The best trial {how} in {metric}: {scores} ({today.name}).{missed}"


def _untried(best: Trial, values: Mapping[str, str], contexts: Sequence[StoredTrial]) -> str:
    if not values:
        return f"{_UNKNOWN}: the store has no record of them."
    if lacking := [name for name in best.parameters if name not in values]:
        return f"{_UNKNOWN}: the pipeline has none for {listing(lacking, 5)}."
    if any(context.earlier_code and has_values(context.parameters, values) for context in contexts):
        return f"{_UNKNOWN}: they were tried only with earlier code."
    return f"{_UNKNOWN}: no trial has tried them ({listing((f'{n}={v}' for n, v in values.items()), 5)})."


def _noise(sweep: Sweep, today: Trial | None) -> str:
    count = len(results.eligible(sweep.trials, sweep.objective))
    test = "Add confirm to the Experiment to run the best trials and today's values on fresh seeds."
    if today and today.name in (sweep.best, *sweep.tied):
        return f"Not confirmed: nothing was repeated, so the order could be noise. {test}"
    luck = f"the best of {count} scores is partly luck" if count > 1 else "one score may be luck"
    return f"Not confirmed, so any lead could be noise: nothing was repeated, and {luck}. {test}"


def _progress(sweep: Sweep, stage: Mapping[str, object], repeats: Sequence[StoredTrial]) -> str:
    doubt, ended = "Not confirmed yet, so any lead could be noise.", sum(bool(own.outcome) for own in repeats)
    if sweep.ended_because:
        return f"{doubt} The sweep ended before its repeats did. Run it again to finish them."
    if stage.get("has_begun"):
        return f"{doubt} The repeats on fresh seeds are still running, or were interrupted. So far, {ended} ended."
    return f"{doubt} The repeats on fresh seeds follow the search."


def _caveats(sweep: Sweep) -> Iterator[str]:
    if sweep.tied:
        yield f"{sweep.best} ties with {listing(sweep.tied, 5)}."
    if running := sum(trial.state == results.RUNNING for trial in sweep.trials):
        yield f"This may change: {running} {'trial is' if running == 1 else 'trials are'} still running."
