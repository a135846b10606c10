"""`confirm`: after the search, run its best trials and today's values on the same fresh seeds.

The search's own scores are not used again. A trial is among the best partly because it was lucky.
"""

import dataclasses
import random
from collections.abc import Callable, Iterator, Sequence

from kubeflow_adapter import results
from kubeflow_adapter.experiment.objective import Repeat
from kubeflow_adapter.experiment.space import Values
from kubeflow_adapter.experiment.spec import Confirm, Experiment
from kubeflow_adapter.lineage import trials
from kubeflow_adapter.results import Confirmation, Sweep, Trial
from kubeflow_adapter.store import StoredExperiment, StoredTrial
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.sweep.confirming.verdict import is_steady, verdict
from kubeflow_adapter.sweep.preview.today import Today

_SEEDS = range(10_000, 1_000_000)  # Above any that people type, and far below what any library refuses.
_ENOUGH_IF_STEADY = 3
_TODAY = ""


class Repeats:
    """Those that one confirmation needs. They follow from the store, so a sweep that resumes needs the same ones."""

    def __init__(
        self,
        store: Store,
        experiment: Experiment,
        confirm: Confirm,
        sweep: Sweep,
        today: Today,
        context: StoredExperiment,
    ) -> None:
        self._store, self._objective, self._confirm, self._today = store, experiment.objective, confirm, today
        current = [trial for trial in store.trials_of(context, with_repeats=True) if not trial.earlier_code]
        self._values = {_TODAY: today.without_default} | _candidates(sweep, current, today, confirm.top)
        chance = random.Random(context.created_ms)
        self._seeds = chance.sample(_SEEDS, confirm.repeats) if len(self._values) > 1 else []
        earlier = ((repeat, trial) for trial in current if (repeat := trial.repeat))
        self._stored = {(r.of, r.seed): trial for r, trial in earlier if self._is_as_wanted(r)}
        self._ended: dict[tuple[str, int], Trial] = {}

    def take_in(self, is_unfinished: Callable[[StoredTrial], bool]) -> int:
        """Count those that had ended before, and return how many are left at most."""
        for _, _, stored in list(self):
            if stored and not is_unfinished(stored):
                self.count(stored)
        return len(list(self))

    def __iter__(self) -> Iterator[tuple[Repeat, Values, StoredTrial | None]]:
        """Those that are left, each with its context if it has begun before. They end early if no seed matters."""
        vary = self._confirm.vary
        for seed in self._seeds:
            for name, values in self._values.items():
                if (name, seed) in self._ended or ((name, seed) not in self._stored and self._are_steady()):
                    continue
                seeded = {**values, vary: str(seed)} if vary else values
                yield self._repeat(name, seed), seeded, self._stored.get((name, seed))

    def count(self, context: StoredTrial) -> Trial:
        """Take in one that has ended."""
        assert context.repeat is not None
        trial = trials.read_trial(self._store, context, objective=self._objective)
        if not (context.was_cut_off or context.refusal):
            self._ended[context.repeat.of, context.repeat.seed] = trial
        return trial

    def verdict(self) -> Confirmation | None:
        """None unless all have ended. To judge whenever it looks good would let luck decide again."""
        seeds = self._seeds[:_ENOUGH_IF_STEADY] if self._are_steady() else self._seeds
        if (ended := self._on(seeds)) is None:
            return None
        return verdict(self._objective, ended.pop(_TODAY), ended, self._confirm.vary, self._today.seeds)

    def _repeat(self, of: str, seed: int) -> Repeat:
        today = self._today
        return Repeat(of, seed, self._confirm.vary, today.steps, today.reseeded, today.digest if of == _TODAY else "")

    def _is_as_wanted(self, earlier: Repeat) -> bool:
        """A wider search space may reach more steps, which changes no repeat unless they are seeded anew."""
        return dataclasses.replace(earlier, steps=self._today.steps) == self._repeat(earlier.of, earlier.seed)

    def _are_steady(self) -> bool:
        seeds = self._seeds[:_ENOUGH_IF_STEADY]
        so_far = {name: [trial for (of, _), trial in self._ended.items() if of == name] for name in self._values}
        return bool(seeds and self._on(seeds)) and all(is_steady(self._objective, own) for own in so_far.values())

    def _on(self, seeds: Sequence[int]) -> dict[str, list[Trial]] | None:
        if any((name, seed) not in self._ended for name in self._values for seed in seeds):
            return None
        return {name: [self._ended[name, seed] for seed in seeds] for name in self._values}


def _candidates(sweep: Sweep, current: Sequence[StoredTrial], today: Today, most: int) -> dict[str, Values]:
    """The best trials whose values differ from today's, and from each other's."""
    values, found = {trial.given_name: trial.parameters for trial in current}, dict[str, Values]()
    for trial in results.eligible(sweep.trials, sweep.objective):
        own = values.get(trial.name)
        if own and len(found) < most and own not in found.values() and not trials.has_values(own, today.values):
            found[trial.name] = own
    return found
