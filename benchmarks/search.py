"""The compute that a search needs to reach what Optuna's multivariate TPE has after 30 trials.

Our sampler and our pruning rule are the real ones. The steps run in this process, one at a time, so the cost of
starting a trial is left out on both sides. Both sides reuse an early step whenever its values repeat.
"""

import collections
import functools
import random
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy
import threadpoolctl

from benchmarks.measure import spread
from benchmarks.search_problems import EPOCHS, Diabetes, Digits, Problem, Synthetic
from kubeflow_adapter.experiment import rules
from kubeflow_adapter.experiment.space import Values
from kubeflow_adapter.experiment.spec import Experiment
from kubeflow_adapter.runtime.step.early_stopping import StoppingRule, is_pruned
from kubeflow_adapter.sweep.samplers import sampler_for
from kubeflow_adapter.sweep.samplers.optuna_study import Asker, quiet_optuna
from kubeflow_adapter.sweep.samplers.tried import Tried

TRIALS = 30
_SEEDS = 100  # With 20, two sets of runs of one algorithm have ended 40% apart.
_ASHA = StoppingRule("loss", is_higher_better=False, reports=1, reduction_factor=3)
_SHARES = numpy.arange(1, 241) / 200  # Of the baseline's compute. A search is followed up to 1.2 times that.


def search(_folder: Path, _repeats: int) -> Iterator[str]:
    """How many times less compute reaches the final loss of Optuna's TPE. In brackets, 80% of resampled seeds."""
    with threadpoolctl.threadpool_limits(1):
        for share, most in ((0.9, 0.45), (0.75, 0.65), (0.1, 1.2)):
            row = _Row(functools.partial(Synthetic, early_share=share), seeds=_SEEDS)
            yield f"pipeline-tpe, early steps {share:.0%} of a trial: {row.gain(row.ours('pipeline-tpe', False, most))}"
        row = _Row(functools.partial(Synthetic, early_share=0.02), seeds=_SEEDS)
        yield f"ASHA, training 98% of a trial: {row.gain(row.ours('multivariate-tpe', True, 0.6))}"
        for problem in (Digits, Diabetes):
            row = _Row(problem, seeds=5)
            ours, pruned = row.ours("pipeline-tpe", True, 1.2), row.optunas_with_pruner()
            yield f"both, {problem.__name__} (early step {row.early_share:.0%}): {row.gain(ours)}"
            yield f"  Optuna's TPE with its own pruner: {row.gain(pruned)}"
            yield f"  both, against TPE with that pruner: {row.gain(ours, pruned)}"
    yield f"a suggestion at 1,000 trials: {spread(_suggestion_times(), ' ms')}"


class _Search:
    """One search of one problem, which keeps count of what it has spent."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._prepared = problem, dict[Any, Any]()
        self.spent = self.spent_early = 0.0
        self.results: list[tuple[float, float]] = []  # What was spent, and the loss, at the end of each whole trial.

    def experiment(self, algorithm: str) -> Experiment:
        parameters = [{"name": name, **space} for name, space in {**self._problem.early, **self._problem.late}.items()]
        objective = {"type": "minimize", "objectiveMetricName": "loss"}
        spec = {"objective": objective, "algorithm": {"algorithmName": algorithm}, "parameters": parameters}
        return rules.checked({"metadata": {"name": "bench"}, "spec": spec}, "the benchmark")

    def trial(self, values: Values, should_stop: Callable[[int, float], bool]) -> Tried:
        numbers = {name: float(text) for name, text in values.items()}
        if (key := tuple(numbers[name] for name in self._problem.early)) not in self._prepared:
            self._prepared[key] = self._problem.prepare(numbers)
            self.spent, self.spent_early = (
                self.spent + self._prepared[key][1],
                self.spent_early + self._prepared[key][1],
            )
        prepared, seconds = self._prepared[key][0], {"early": self._prepared[key][1], "late": 0.0}
        for epoch, (loss, cost) in enumerate(self._problem.train(prepared, numbers), 1):
            self.spent, seconds["late"] = self.spent + cost, seconds["late"] + cost
            if epoch < EPOCHS and should_stop(epoch, loss):
                return Tried(values, stopped_at=(epoch, -loss), seconds=seconds, stored=["early"])
        self.results.append((self.spent, loss))
        return Tried(values, -loss, seconds=seconds, stored=["early", "late"])

    def by_optuna(self, seed: int, prunes: bool, goes_on: Callable[[int], bool]) -> "_Search":
        asker = Asker(self.experiment("multivariate-tpe").spec.parameters)
        with quiet_optuna() as optuna:
            pruner = optuna.pruners.SuccessiveHalvingPruner(1, 3) if prunes else optuna.pruners.NopPruner()
            study = optuna.create_study(sampler=optuna.samplers.TPESampler(multivariate=True, seed=seed), pruner=pruner)
            while goes_on(len(study.get_trials(deepcopy=False))):
                asked = study.ask()
                tried = self.trial(
                    asker.values_of(asked), lambda n, loss, t=asked: t.report(loss, n) or t.should_prune()
                )
                if tried.score is None:
                    study.tell(asked, state=optuna.trial.TrialState.PRUNED)
                else:
                    study.tell(asked, -tried.score)
        return self

    def by_us(self, seed: int, algorithm: str, prunes: bool, budget: float) -> "_Search":
        early, late = list(self._problem.early), list(self._problem.late)
        sampler = sampler_for(self.experiment(algorithm), seed, {"early": early, "late": early + late})
        tried, rungs = list[Tried](), collections.defaultdict(list)

        def should_stop(epoch: int, loss: float) -> bool:
            if not (prunes and _ASHA.is_rung(epoch)):
                return False
            rungs[epoch].append(-loss)
            return is_pruned(-loss, rungs[epoch][:-1], _ASHA.reduction_factor)

        while self.spent < budget and (values := sampler.next(tried)):
            tried.append(self.trial(values, should_stop))
        return self


class _Row:
    """One kind of problem, at several seeds. A curve has a seed's best loss at each share of the peer's compute."""

    def __init__(self, problem: Callable[[int], Problem], seeds: int) -> None:
        self._problem = problem
        baselines = [
            _Search(problem(seed)).by_optuna(seed, False, lambda count: count < TRIALS) for seed in range(seeds)
        ]
        self._budgets = [baseline.spent for baseline in baselines]
        self.early_share = statistics.fmean(baseline.spent_early / baseline.spent for baseline in baselines)
        self._baseline = self._curves(baselines)

    def ours(self, algorithm: str, prunes: bool, most: float) -> numpy.ndarray:
        runs = enumerate(self._budgets)
        return self._curves(
            [_Search(self._problem(s)).by_us(s, algorithm, prunes, budget * most) for s, budget in runs]
        )

    def optunas_with_pruner(self) -> numpy.ndarray:
        searches = [_Search(self._problem(seed)) for seed in range(len(self._budgets))]
        for seed, (own, budget) in enumerate(zip(searches, self._budgets, strict=True)):
            own.by_optuna(seed, True, lambda _, own=own, budget=budget: own.spent < budget)
        return self._curves(searches)

    def gain(self, curves: numpy.ndarray, peers: numpy.ndarray | None = None) -> str:
        """The peer's whole compute, over that at which the geometric mean of our losses reaches the peer's."""
        goals = (self._baseline if peers is None else peers)[:, _SHARES <= 1][:, -1]

        def ratio(seeds: Sequence[int]) -> float:
            reached = numpy.log(curves[seeds]).mean(axis=0) <= numpy.log(goals[seeds]).mean()
            return 1 / _SHARES[reached.argmax()] if reached.any() else 0

        chance, seeds = random.Random(0), list(range(len(goals)))
        low, high = numpy.quantile([ratio(chance.choices(seeds, k=len(seeds))) for _ in range(1000)], [0.1, 0.9])
        shown = [f"{number:.2f}" if number else "not reached" for number in (ratio(seeds), low, high)]
        return f"{shown[0]} [{shown[1]} - {shown[2]}]"

    def _curves(self, searches: Sequence[_Search]) -> numpy.ndarray:
        def best_by(own: _Search, spent: float) -> float:
            return min((loss for then, loss in own.results if then <= spent * (1 + 1e-9)), default=numpy.inf)

        pairs = zip(searches, self._budgets, strict=True)
        return numpy.array([[best_by(own, share * budget) for share in _SHARES] for own, budget in pairs])


def _suggestion_times() -> list[float]:
    own = _Search(Synthetic(0, early_share=0.9))
    experiment, reach = own.experiment("pipeline-tpe"), {"early": "ab", "late": "abcdef"}
    sampler, asker = sampler_for(experiment, 0, reach), Asker(experiment.spec.parameters)
    tried, times = [own.trial(asker.at_random(seed), lambda *_: False) for seed in range(1000)], []
    for _ in range(21):
        began = time.perf_counter()
        values = sampler.next(tried)
        times.append((time.perf_counter() - began) * 1000)
        tried.append(own.trial(values, lambda *_: False))
    return times
