"""The next values to try. All that a sampler knows comes from the trials in the store.

To add an algorithm, write a class that keeps the contract of `Sampler`, and give it a line in `ALGORITHMS`.
"""

import importlib.util
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Protocol

from kubeflow_adapter.experiment import extensions, rules, space
from kubeflow_adapter.experiment.space import Values
from kubeflow_adapter.experiment.spec import Experiment, Fault
from kubeflow_adapter.sweep.samplers.optuna_study import Asker, quiet_optuna, takes
from kubeflow_adapter.sweep.samplers.tpe import Tpe, seed_for
from kubeflow_adapter.sweep.samplers.tried import Reach, Tried

if TYPE_CHECKING:
    import optuna

_WORST = -1e300


class Sampler(Protocol):
    """It is made from the Experiment, a seed and the pipeline's `Reach`, and made again when a sweep resumes."""

    def next(self, tried: Sequence[Tried]) -> Values | None:
        """Values for trial number `len(tried)`, or None if there is nothing left to try.

        `tried` has every earlier trial in the order that they began, those of an earlier command included.
        The same seed and the same trials must give the same values.
        """


class Grid:
    def __init__(self, experiment: Experiment, seed: int, reach: Reach) -> None:
        self._points = space.grid(experiment.spec.parameters)
        self._taken: set[frozenset[tuple[str, str]]] = set()
        self._seen = 0

    def next(self, tried: Sequence[Tried]) -> Values | None:
        self._taken.update(frozenset(trial.values.items()) for trial in tried[self._seen :])
        self._seen = len(tried)
        return next((point for point in self._points if frozenset(point.items()) not in self._taken), None)


class Random:
    def __init__(self, experiment: Experiment, seed: int, reach: Reach) -> None:
        self._asker, self._seed = Asker(experiment.spec.parameters), seed

    def next(self, tried: Sequence[Tried]) -> Values:
        return self._asker.at_random(seed_for(self._seed, len(tried)))


class Stateful:
    """CMA-ES and Sobol. They keep state, which a resumed sweep rebuilds by asking again from the start."""

    def __init__(self, experiment: Experiment, seed: int, reach: Reach) -> None:
        self._asker, algorithm = Asker(experiment.spec.parameters), experiment.spec.algorithm
        self._unfinished: dict[int, tuple[optuna.Trial, Values]] = {}
        self._seen = 0
        with quiet_optuna() as library:
            options: dict[str, Any] = {"seed": seed % 2**32, "warn_independent_sampling": False}
            if algorithm.algorithm_name == "sobol":
                sampler = library.samplers.QMCSampler(scramble=True, **options)
            else:
                if "sigma" in algorithm.settings and takes(*_DEPRECATED["sigma"]):
                    options["sigma0"] = float(algorithm.settings["sigma"])
                sampler = library.samplers.CmaEsSampler(**options)
            self._study = library.create_study(direction="maximize", sampler=sampler)

    def next(self, tried: Sequence[Tried]) -> Values:
        with quiet_optuna() as optuna:
            while self._seen <= len(tried):
                for number in [number for number in self._unfinished if not tried[number].running]:
                    (asked, values), trial = self._unfinished.pop(number), tried[number]
                    if trial.standing and values == trial.values:
                        self._study.tell(asked, _WORST if trial.score is None or trial.violation else trial.score)
                    else:
                        self._study.tell(asked, state=optuna.trial.TrialState.FAIL)
                asked = self._study.ask()
                self._unfinished[self._seen] = asked, self._asker.values_of(asked)
                self._seen += 1
        return self._unfinished[len(tried)][1]


@dataclass(frozen=True)
class Algorithm:
    sampler: Callable[[Experiment, int, Reach], Sampler]
    settings: Sequence[str] = ()  # Those of Katib's settings that it honours, beside random_state.


_DEPRECATED = {"sigma": ("CmaEsSampler", "sigma0"), "gamma": ("TPESampler", "gamma")}  # By Optuna, under these names.
_TPE_SETTINGS = ("n_startup_trials", "n_ei_candidates", "n_EI_candidates", "gamma")


def _pipeline_bayes(experiment: Experiment, seed: int, reach: Reach) -> Sampler:
    from kubeflow_adapter.sweep.samplers.bayes import PipelineBayes  # NumPy would slow down every fork.

    return PipelineBayes(experiment, seed, reach)


ALGORITHMS = {
    "random": Algorithm(Random),
    "grid": Algorithm(Grid),
    "tpe": Algorithm(Tpe, _TPE_SETTINGS),
    "multivariate-tpe": Algorithm(Tpe, _TPE_SETTINGS),
    **dict.fromkeys(rules.PIPELINE_BAYES, Algorithm(_pipeline_bayes, ["n_startup_trials"])),
    "cmaes": Algorithm(Stateful, ["sigma"]),
    "sobol": Algorithm(Stateful),
}


def sampler_for(experiment: Experiment, seed: int, reach: Reach = MappingProxyType({})) -> Sampler:
    return ALGORITHMS[experiment.spec.algorithm.algorithm_name].sampler(experiment, seed, reach)


def checked(document: Mapping[str, Any], source: str, has_time_limit: bool) -> Experiment:
    """An Experiment for our own loop. One that has faults is refused."""
    return rules.checked(document, source, runs_here, *([] if has_time_limit else [has_an_end]))


def runs_here(experiment: Experiment) -> Iterator[Fault]:
    """The parts of an Experiment that only a Katib cluster can run."""
    spec, instead = experiment.spec, "Use submit, with Katib as the scheduler."
    name = spec.algorithm.algorithm_name
    if name and name not in ALGORITHMS:
        yield Fault("spec.algorithm.algorithmName", f"{name} cannot run here; {', '.join(ALGORITHMS)} can. {instead}")
    if name == "sobol" and not importlib.util.find_spec("scipy"):
        yield Fault(
            "spec.algorithm.algorithmName", "sobol needs SciPy. Install it: pip install 'kubeflow-adapter[sobol]'"
        )
    if spec.early_stopping and spec.early_stopping.algorithm_name not in ("medianstop", "asha", ""):
        problem = f"{spec.early_stopping.algorithm_name} cannot run here; medianstop and asha can."
        yield Fault("spec.earlyStopping.algorithmName", problem)
    if spec.nas_config:
        yield Fault("spec.nasConfig", "is an architecture search, which tunes no pipeline. Use parameters.")
    yield from extensions.faults(experiment)


def has_an_end(experiment: Experiment) -> Iterator[Fault]:
    """For a sweep that has no time limit."""
    spec = experiment.spec
    if spec.max_trial_count is None and spec.objective.goal is None and not uses_up_its_space(experiment):
        yield Fault("spec.maxTrialCount", "is missing, and so is a goal: the sweep would never end. Set it.")


def uses_up_its_space(experiment: Experiment) -> bool:
    name, parameters = experiment.spec.algorithm.algorithm_name, experiment.spec.parameters
    is_finite = all(p.parameter_type != "double" or p.feasible_space.step for p in parameters)
    return name == "grid" or (name in rules.PIPELINE_BAYES and is_finite)


def unused_settings(experiment: Experiment) -> list[str]:
    spec, name = experiment.spec, experiment.spec.algorithm.algorithm_name
    gone = {
        setting for setting in spec.algorithm.settings if setting in _DEPRECATED and not takes(*_DEPRECATED[setting])
    }
    honoured = {"random_state", *ALGORITHMS[name].settings} - gone
    unused = [(name, setting) for setting in spec.algorithm.settings if setting not in honoured]
    if stopping := spec.early_stopping:
        known = {**rules.SETTINGS.get(stopping.algorithm_name, {}), **rules.OWN_SETTINGS[stopping.algorithm_name]}
        unused += [(stopping.algorithm_name, setting) for setting in stopping.settings if setting not in known]
    is_blind = name == "cmaes" and spec.objective.trade_offs
    blind = ["cmaes follows only the main objective. pipeline-bayes explores the front"] * bool(is_blind)
    return [f"{owner} has no setting {setting} here, so it is ignored" for owner, setting in unused] + blind
