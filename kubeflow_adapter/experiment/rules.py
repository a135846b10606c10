"""What makes an Experiment's search unsound, wherever it runs. Katib admits much of it, and fails later."""

import collections
import decimal
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from kubeflow_adapter.errors import BadInput, listing, suggest
from kubeflow_adapter.experiment import spec
from kubeflow_adapter.experiment.spec import AlgorithmSpec, Experiment, Fault, Parameter

MAX_NAME = 40
MAX_PARAMETERS = 200
MAX_GRID = 1_000_000
PIPELINE_BAYES = ("pipeline-bayes", "pipeline-tpe")  # Two names of one algorithm.

Rule = Callable[[Experiment], Iterable[Fault]]
_Check = tuple[str, Callable[[str], bool]]


def number(text: str) -> decimal.Decimal | None:
    if not re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?", text.strip()):
        return None
    return decimal.Decimal(text) if math.isfinite(float(text)) else None


def _whole(least: int) -> _Check:
    return (
        f"a whole number of at least {least}",
        lambda text: text.isascii() and text.isdigit() and int(text) >= least,
    )


def _between(low: float, high: float = math.inf) -> _Check:
    wanted = f"a number above {low}" + (f" and below {high}" if high < math.inf else "")
    return wanted, lambda text: (found := number(text)) is not None and low < found < high


def _one_of(*choices: str) -> _Check:
    return f"one of {listing(choices)}", choices.__contains__


_SHARE: _Check = ("a number from 0 to 1", lambda text: (found := number(text)) is not None and 0 <= found <= 1)
_SEEDED = {"random_state": _whole(0)}
SETTINGS: Mapping[str, Mapping[str, _Check]] = {
    "random": _SEEDED,
    "grid": _SEEDED,
    "tpe": _SEEDED | {"gamma": _between(0, 1), "prior_weight": _between(0), "n_EI_candidates": _whole(1)},
    "multivariate-tpe": _SEEDED | {"n_startup_trials": _whole(0), "n_ei_candidates": _whole(0)},
    "bayesianoptimization": _SEEDED
    | {
        "base_estimator": _one_of("GP", "RF", "ET", "GBRT"),
        "n_initial_points": _whole(0),
        "acq_func": _one_of("gp_hedge", "LCB", "EI", "PI", "EIps", "PIps"),
        "acq_optimizer": _one_of("auto", "sampling", "lbfgs"),
    },
    "cmaes": _SEEDED | {"sigma": _between(0), "restart_strategy": _one_of("none", "ipop", "bipop")},
    "hyperband": {"r_l": _between(0), "eta": _between(1)},
    "pbt": {"n_population": _whole(5), "truncation_threshold": _SHARE},
    "medianstop": {"min_trials_required": _whole(1), "start_step": _whole(1)},
}
_WATCHED = {"metric": ("the name of a metric", bool), "type": _one_of("maximize", "minimize")}
OWN_SETTINGS: Mapping[str, Mapping[str, _Check]] = {
    **dict.fromkeys(PIPELINE_BAYES, SETTINGS["multivariate-tpe"]),
    "asha": _WATCHED | {"min_resource": _whole(1), "reduction_factor": _whole(2)},
    "medianstop": _WATCHED,
}
"""The algorithms and the settings that Katib lacks."""


def examined(document: Mapping[str, Any], *rules: Rule) -> tuple[Experiment, list[Fault]]:
    """The Experiment, and every fault by the rules here and by these."""
    experiment, malformed = spec.parse(document)
    found = [fault for rule in (_search, _formats, *rules) for fault in rule(experiment)]

    def is_told(fault: Fault) -> bool:  # What was dropped as malformed is not reported again as missing.
        field = fault.path.rpartition(".")[2]
        return any(fault.path.startswith(m.path) or field in m.problem.partition("mean")[2] for m in malformed)

    return experiment, [*malformed, *dict.fromkeys(fault for fault in found if not is_told(fault))]


def checked(document: Mapping[str, Any], source: str, *rules: Rule) -> Experiment:
    experiment, faults = examined(document, *rules)
    refuse(faults, source)
    return experiment


def refuse(faults: Sequence[Fault], source: str) -> None:
    if len(faults) == 1:
        raise BadInput(f"{source}: {faults[0]}")
    if faults:
        raise BadInput("\n  ".join([f"{source} has {len(faults)} faults:", *map(str, faults[:50])]))


def _formats(experiment: Experiment) -> Iterator[Fault]:
    collector = experiment.spec.metrics_collector_spec
    for index, pattern in enumerate(collector.formats() if collector else ()):
        path = f"spec.metricsCollectorSpec.source.filter.metricsFormat[{index}]"
        try:
            if re.compile(pattern).groups < 2:
                yield Fault(path, "needs two groups: a name and a value.")
        except (re.error, RecursionError, OverflowError) as error:
            yield Fault(path, f"is no regular expression: {error}.")


def grid_length(parameter: Parameter) -> int:
    space = parameter.feasible_space
    if not parameter.is_range:
        return len(space.values)
    low, high, step = number(space.min), number(space.max), number(space.step or "1")
    return int((high - low) / step) + 1 if low is not None and high is not None and step and step > 0 else 1


def repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in collections.Counter(names).items() if count > 1]


def choice(path: str, value: str, choices: Sequence[str]) -> Iterator[Fault]:
    if value not in choices:
        yield Fault(path, f"{f'cannot be {value}' if value else 'is missing'}. {suggest(value, choices, 'Use one of')}")


def meant(name: str, known: Iterable[str]) -> str | None:
    """The known name that this one is a slip for. None if it is known, or far enough off to be a name of its own."""
    names = {_letters(other): other for other in known}
    typed = _letters(name)
    # A final digit marks a variant, such as pb2 or tpe-v2.
    if name in names.values() or not typed or typed[-1].isdigit():
        return None
    for letters, other in sorted(names.items(), key=lambda item: _edits(typed, item[0])):
        is_cut_short = len(typed) >= 5 and letters.startswith(typed)
        if is_cut_short or _edits(typed, letters) <= (2 if len(letters) >= 9 else 1):
            return other
    return None


def _letters(name: str) -> str:
    return re.sub(r"[-_. ]", "", name.lower())


def _edits(first: str, second: str) -> int:
    """How many letters must be added, dropped, changed or swapped with a neighbour to turn one text into the other."""
    rows = [list(range(len(second) + 1))]
    for i, letter in enumerate(first, 1):
        row = [i]
        for j, other in enumerate(second, 1):
            costs = [row[j - 1] + 1, rows[-1][j] + 1, rows[-1][j - 1] + (0 if letter == other else 1)]
            if i > 1 and j > 1 and (letter, other) == (second[j - 2], first[i - 2]):
                costs.append(rows[-2][j - 2] + 1)
            row.append(min(costs))
        rows.append(row)
    return rows[-1][-1]


def _search(experiment: Experiment) -> Iterator[Fault]:
    given, name = experiment.spec, experiment.metadata.name
    yield from choice("apiVersion", experiment.api_version, [spec.API_VERSION])
    if not re.fullmatch(r"[a-z]([-a-z0-9]*[a-z0-9])?", name) or len(name) > MAX_NAME:
        yield Fault("metadata.name", f"needs at most {MAX_NAME} of a-z, 0-9 and -, with a letter first and no - last.")
    counts = {"maxTrialCount": (given.max_trial_count, 1), "parallelTrialCount": (given.parallel_trial_count, 1)}
    for field, (count, least) in (counts | {"maxFailedTrialCount": (given.max_failed_trial_count, 0)}).items():
        if count is not None and count < least:
            yield Fault(f"spec.{field}", f"must be at least {least}.")
    yield from _objective(given.objective)
    yield from _algorithm("spec.algorithm", given.algorithm)
    if given.early_stopping:
        yield from _algorithm("spec.earlyStopping", given.early_stopping)
    if not given.parameters and not given.nas_config:
        yield Fault("spec.parameters", "is empty, so there is nothing to search. Add a parameter.")
    if len(given.parameters) > MAX_PARAMETERS:
        yield Fault("spec.parameters", f"has more than the limit of {MAX_PARAMETERS}. Search fewer.")
    for twice in repeated(parameter.name for parameter in given.parameters):
        yield Fault("spec.parameters", f"has two named {twice}. Keep one.")
    on_grid = given.algorithm.algorithm_name == "grid"
    for index, parameter in enumerate(given.parameters):
        yield from parameter_faults(f"spec.parameters[{index}]", parameter, on_grid)
    if on_grid and math.prod(map(grid_length, given.parameters)) > MAX_GRID:
        yield Fault("spec.parameters", f"make a grid over the limit of {MAX_GRID:,} points. Use larger steps, or tpe.")
    if given.algorithm.algorithm_name == "cmaes" and sum(p.is_range for p in given.parameters) < 2:
        yield Fault("spec.algorithm.algorithmName", "cmaes needs two int or double parameters. Add one, or use tpe.")


def _objective(objective: spec.ObjectiveSpec) -> Iterator[Fault]:
    yield from choice("spec.objective.type", objective.type, ["maximize", "minimize"])
    if not objective.objective_metric_name:
        yield Fault("spec.objective.objectiveMetricName", "is missing. Name the metric to optimise.")
    elif objective.objective_metric_name in objective.additional_metric_names:
        yield Fault("spec.objective.additionalMetricNames", "repeats the objective. Remove it here.")
    for index, strategy in enumerate(objective.metric_strategies):
        path = f"spec.objective.metricStrategies[{index}]"
        yield from choice(f"{path}.value", strategy.value, ["min", "max", "latest"])
    for twice in repeated(strategy.name for strategy in objective.metric_strategies):
        yield Fault("spec.objective.metricStrategies", f"has two for {twice}. Keep one.")


def _algorithm(path: str, algorithm: AlgorithmSpec) -> Iterator[Fault]:
    if not algorithm.algorithm_name:
        yield Fault(f"{path}.algorithmName", "is missing. Name one, such as random.")
    known = {**SETTINGS.get(algorithm.algorithm_name, {}), **OWN_SETTINGS.get(algorithm.algorithm_name, {})}
    for index, setting in enumerate(algorithm.algorithm_settings):
        if setting.name in known and not known[setting.name][1](setting.value):
            problem = f"{setting.name} must be {known[setting.name][0]}.{spec.number_advice(setting.value)}"
            yield Fault(f"{path}.algorithmSettings[{index}].value", problem)
    for twice in repeated(setting.name for setting in algorithm.algorithm_settings):
        yield Fault(f"{path}.algorithmSettings", f"has two named {twice}. Keep one.")


def parameter_faults(path: str, parameter: Parameter, on_grid: bool) -> Iterator[Fault]:
    if not parameter.name:
        yield Fault(f"{path}.name", "is missing. Name a RuntimeParameter, or a path.")
    yield from choice(f"{path}.parameterType", parameter.parameter_type, ["int", "double", "categorical", "discrete"])
    space, path = parameter.feasible_space, f"{path}.feasibleSpace"
    distributions = ["uniform", "logUniform", "normal", "logNormal", "unknown"]
    yield from choice(f"{path}.distribution", space.distribution or "uniform", distributions)
    if parameter.is_range:
        yield from _range(path, parameter, on_grid)
    elif parameter.parameter_type in ("categorical", "discrete"):
        if space.min or space.max or space.step:
            yield Fault(
                path, f"takes only a list for a {parameter.parameter_type} parameter. Remove min, max and step."
            )
        if not space.values:
            yield Fault(f"{path}.list", "is empty. List the values to try.")
        for twice in repeated(space.values):
            advice = " If it holds decimal commas, write points." if twice.isdigit() else ""
            yield Fault(f"{path}.list", f"has {twice} twice. Keep one.{advice}")
        for text in (text for text in space.values if re.fullmatch(r"-?\d+,\d+", text)):
            if parameter.parameter_type == "discrete":
                yield Fault(f"{path}.list", f"has {text}, which is no number.{spec.number_advice(text)}")


def _range(path: str, parameter: Parameter, on_grid: bool) -> Iterator[Fault]:
    space, whole = parameter.feasible_space, parameter.parameter_type == "int"
    if space.values:
        yield Fault(f"{path}.list", "is for categorical and discrete parameters. Change the type, or remove it.")
    found = {}
    for field, text in (("min", space.min), ("max", space.max), ("step", space.step or "1")):
        value = number(text)
        if value is None or (whole and (value != int(value) or abs(value) >= 2**63)):
            wanted = f"must be a {'whole ' if whole else ''}number, not {text}.{spec.number_advice(text)}"
            yield Fault(f"{path}.{field}", wanted if text else "is missing. A range needs min and max.")
        else:
            found[field] = value
    if "min" in found and "max" in found and found["min"] > found["max"]:
        yield Fault(f"{path}.min", f"is above max ({space.min} > {space.max}). Swap them.")
    if found.get("step", 1) <= 0:
        yield Fault(f"{path}.step", "must be above 0.")
    if space.distribution.startswith("log") and found.get("min", 1) <= 0:
        yield Fault(f"{path}.min", f"must be above 0 for {space.distribution}.")
    if on_grid and not whole and not space.step:
        yield Fault(f"{path}.step", "is missing. A grid over a double needs one.")
