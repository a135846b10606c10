"""Rewrite an Experiment that Katib's algorithms would fail on or misread. `admission` refuses what has no rewrite.

The meaning to keep is that of a local sweep. The behaviour described is that of Katib 0.19 with its stock katib-config.
"""

import math
import re
from dataclasses import dataclass
from typing import Any

from kubeflow_adapter.experiment import rules
from kubeflow_adapter.experiment.spec import AlgorithmSpec, Experiment, Parameter
from kubeflow_adapter.katib import sampling
from kubeflow_adapter.katib.ranges import Range

ALGORITHMS = (*sampling.BY_ALGORITHM, "enas", "darts")
EARLY_STOPPING = ("medianstop",)
DEFAULT_PARALLEL = 3

# Katib admits 0 for these settings, and the library behind the algorithm then raises.
_AT_LEAST_ONE = {"multivariate-tpe": "n_ei_candidates", "bayesianoptimization": "n_initial_points"}
# The first seed that each algorithm's random number generator refuses.
_SEED_LIMITS = {
    **dict.fromkeys(("random", "tpe", "grid", "multivariate-tpe", "bayesianoptimization"), 2**32),
    "cmaes": 2**63,
}


@dataclass(frozen=True)
class Difference:
    """One way in which Katib would depart from what an Experiment says."""

    path: str
    problem: str  # What Katib would do with the Experiment as written.
    rewrite: str | None = None  # What we wrote in its place, or None if we can only warn.

    def __str__(self) -> str:
        warning = f"{self.path}: {self.problem}"
        return f"{warning}, so we wrote {self.rewrite}" if self.rewrite else warning


Adapted = tuple[Experiment, list[Difference]]


def adapted(experiment: Experiment) -> Adapted:
    """Return the Experiment to give to Katib, and each difference, whether it was mended or not.

    A part that has faults is left as it is, and so is the search of an algorithm that we do not know.
    Apply this once, to what the user wrote: the step that pbt is given would be taken for the user's own.
    """
    differences = _custom_names(experiment)
    for adapt in (_parameters, _settings, _grid_end, _hyperband, _pbt):
        experiment, found = adapt(experiment)
        differences += found
    stopping = experiment.spec.early_stopping
    if stopping and stopping.algorithm_name == "medianstop":
        problem = (
            "Katib's medianstop compares a trial with the mean of the earlier trials, "
            "where a local sweep uses their median, so it can stop other trials"
        )
        differences.append(Difference("spec.earlyStopping", problem))
    return experiment, differences


def named_in(experiment: Experiment) -> list[tuple[str, AlgorithmSpec, tuple[str, ...]]]:
    """The search algorithm and any early stopping, each with its path and the names that stock Katib has there."""
    spec = experiment.spec
    named: list[tuple[str, AlgorithmSpec, tuple[str, ...]]] = [("spec.algorithm", spec.algorithm, ALGORITHMS)]
    if spec.early_stopping:
        named.append(("spec.earlyStopping", spec.early_stopping, EARLY_STOPPING))
    return named


def hyperband_rounds(limit: float, eta: float) -> int:
    """How often hyperband promotes its best trials. Like Katib, this lets floating point round 4.999... down."""
    return int(math.log(limit) / math.log(eta))


def hyperband_settings(experiment: Experiment) -> tuple[float, float] | None:
    """Return r_l and eta, or None if the algorithm is another one or either setting has a fault."""
    algorithm = experiment.spec.algorithm
    limit = float(rules.number(algorithm.settings.get("r_l", "")) or 0)
    eta = float(rules.number(algorithm.settings.get("eta", "3")) or 0)
    return (limit, eta) if algorithm.algorithm_name == "hyperband" and limit > 0 and eta > 1 else None


def _with_spec(experiment: Experiment, **fields: Any) -> Experiment:
    return experiment.model_copy(update={"spec": experiment.spec.model_copy(update=fields)})


def _custom_names(experiment: Experiment) -> list[Difference]:
    differences = []
    for path, chosen, known in named_in(experiment):
        name = chosen.algorithm_name
        if name and name not in known and not rules.meant(name, known):
            problem = (
                f"{name} is not one of Katib's own ({', '.join(known)}), "
                "and Katib refuses it unless the cluster's katib-config lists it"
            )
            differences.append(Difference(f"{path}.algorithmName", problem))
    return differences


def _parameters(experiment: Experiment) -> Adapted:
    algorithm = experiment.spec.algorithm
    name = algorithm.algorithm_name
    if name not in sampling.BY_ALGORITHM:
        return experiment, []
    parameters, differences = [], []
    for index, parameter in enumerate(experiment.spec.parameters):
        findings = []
        span = Range.of(parameter)
        if span is None:
            if name == "hyperband" and (finding := _as_categorical(parameter)):
                findings.append(finding)
                parameter = finding.replacement or parameter
        else:
            if finding := _respelt(parameter, span):
                findings.append(finding)
                parameter = finding.replacement or parameter
            if finding := _drawn_wrongly(experiment, parameter, span):
                findings.append(finding)
                parameter = finding.replacement or parameter
                # A mended range can still have something to warn of, such as a distribution that is ignored.
                left = Range.of(parameter) if finding.replacement else None
                if left and (rest := _drawn_wrongly(experiment, parameter, left)) and not rest.replacement:
                    findings.append(rest)
        parameters.append(parameter)
        path = f"spec.parameters[{index}]"
        differences += [Difference(path, f"Katib's {name} {found.problem}", found.rewrite) for found in findings]
    return _with_spec(experiment, parameters=parameters), differences


def _drawn_wrongly(experiment: Experiment, parameter: Parameter, span: Range) -> sampling.Misreading | None:
    name, settings = experiment.spec.algorithm.algorithm_name, experiment.spec.algorithm.settings
    if name == "grid" and span.count > rules.MAX_GRID:
        return None  # This is refused, and listing its points would take too long.
    if name == "hyperband" and parameter.name == settings.get("resource_name"):
        return None  # Hyperband sets this parameter itself.
    if name == "cmaes" and span.low == span.high and "sigma" in settings:
        return None  # Only the sigma that Katib would derive from an empty range makes it fail.
    return sampling.BY_ALGORITHM[name](parameter, span)


def _respelt(parameter: Parameter, span: Range) -> sampling.Misreading | None:
    """Most algorithms read an int's bounds as plain digits, and some allow no space around a number."""
    space, fields, wrong = parameter.feasible_space, {}, []
    for field, text, value in (
        ("min", space.min, span.low),
        ("max", space.max, span.high),
        ("step", space.step, span.step),
    ):
        if text != text.strip() or (span.is_int and text and not re.fullmatch(r"[+-]?[0-9]+", text)):
            fields[field] = span.text(value)
            wrong.append(f"{field} {text!r}")
    if not fields:
        return None
    problem = f"may fail to read {' and '.join(wrong)} of the {parameter.parameter_type} {parameter.name}"
    return sampling.Misreading(problem, sampling.with_space(parameter, **fields), " and ".join(fields.values()))


def _as_categorical(parameter: Parameter) -> sampling.Misreading | None:
    others = [text for text in parameter.feasible_space.values if not re.fullmatch(r"0|-?[1-9][0-9]{0,14}", text)]
    if parameter.parameter_type != "discrete" or not others:
        return None
    problem = f"reads the discrete values of {parameter.name} as plain whole numbers, which {others[0]} is not"
    categorical = parameter.model_copy(update={"parameter_type": "categorical"})
    return sampling.Misreading(problem, categorical, "the same list as categorical")


def _settings(experiment: Experiment) -> Adapted:
    algorithm = experiment.spec.algorithm
    settings, differences = [], []
    for index, setting in enumerate(algorithm.algorithm_settings):
        if mended := _mended_setting(algorithm, setting.name, setting.value):
            value, reason = mended
            problem = f"Katib's {algorithm.algorithm_name} fails on {setting.name} {setting.value}, {reason}"
            differences.append(Difference(f"spec.algorithm.algorithmSettings[{index}].value", problem, value))
            setting = setting.model_copy(update={"value": value})
        settings.append(setting)
    return _with_spec(experiment, algorithm=algorithm.model_copy(update={"algorithm_settings": settings})), differences


def _mended_setting(algorithm: AlgorithmSpec, setting: str, value: str) -> tuple[str, str] | None:
    """The nearest value that works and the reason, for a setting that Katib admits and then fails on."""
    name = algorithm.algorithm_name
    number = int(value) if re.fullmatch(r"[0-9]{1,1000}", value) else None
    if number == 0 and setting == _AT_LEAST_ONE.get(name):
        return "1", "which is too few"
    if number and setting == "random_state" and name in _SEED_LIMITS and number >= _SEED_LIMITS[name]:
        return str(number % _SEED_LIMITS[name]), "which is too large"
    if name == "bayesianoptimization":
        if setting == "acq_func" and value in ("EIps", "PIps"):
            return value.removesuffix("ps"), "which needs the duration of each trial"
        estimator = algorithm.settings.get("base_estimator", "GP")
        if (setting, value) == ("acq_optimizer", "lbfgs") and estimator != "GP":
            return "sampling", f"which needs gradients that {estimator} lacks"
    return None


def _ending_at(experiment: Experiment, count: int, problem: str) -> Adapted:
    """Set maxTrialCount, and lower the two counts that Katib does not allow above it."""
    spec = experiment.spec
    fields, written = {"max_trial_count": count}, [f"maxTrialCount {count}"]
    if (spec.parallel_trial_count or DEFAULT_PARALLEL) > count:
        fields["parallel_trial_count"] = count
        written.append(f"parallelTrialCount {count}")
    if (spec.max_failed_trial_count or 0) > count:
        fields["max_failed_trial_count"] = count
        written.append(f"maxFailedTrialCount {count}")
    return _with_spec(experiment, **fields), [Difference("spec.maxTrialCount", problem, " and ".join(written))]


def _grid_end(experiment: Experiment) -> Adapted:
    spec = experiment.spec
    if spec.algorithm.algorithm_name != "grid" or spec.max_trial_count is not None or not spec.parameters:
        return experiment, []
    points = math.prod(map(rules.grid_length, spec.parameters))
    if not 0 < points <= rules.MAX_GRID:
        return experiment, []
    return _ending_at(experiment, points, "Katib's grid fails after its last point, and the Experiment never ends")


def _hyperband(experiment: Experiment) -> Adapted:
    """Katib's controller drops a reply that has fewer trials than it asked for, as hyperband's later rounds do."""
    settings = hyperband_settings(experiment)
    if settings is None or (rounds := hyperband_rounds(*settings)) < 0:
        return experiment, []
    spec, (limit, eta) = experiment.spec, settings
    differences: list[Difference] = []
    # The first round fills every parallel place. A second round gets through only if it is asked for one trial.
    most = (spec.parallel_trial_count or DEFAULT_PARALLEL) + min(rounds, 1)
    if spec.max_trial_count is None or spec.max_trial_count > most:
        problem = (
            "Katib's hyperband offers fewer trials after its first round than the controller asks for, "
            "and the Experiment then waits forever"
        )
        experiment, differences = _ending_at(experiment, most, problem)
    first = int(limit * eta**-rounds)
    budgets = [first, int(first * eta)] if experiment.spec.max_trial_count == most and rounds else [first]
    for index, parameter in enumerate(spec.parameters):
        if parameter.name == spec.algorithm.settings.get("resource_name"):
            outside = [str(budget) for budget in budgets if not _allows(parameter, budget)]
            if outside:
                problem = (
                    f"Katib's hyperband derives {parameter.name} from r_l and eta, "
                    f"and gives it {' and '.join(outside)}, outside its feasibleSpace"
                )
                differences.append(Difference(f"spec.parameters[{index}]", problem))
    return experiment, differences


def _allows(parameter: Parameter, value: int) -> bool:
    span = Range.of(parameter)
    if span is None:
        return parameter.is_range or any(rules.number(text) == value for text in parameter.feasible_space.values)
    return span.low <= value <= span.high and not (span.step and (value - span.low) % span.step)


def _pbt(experiment: Experiment) -> Adapted:
    spec = experiment.spec
    if spec.algorithm.algorithm_name != "pbt":
        return experiment, []
    problem = (
        "Katib's pbt expects a trial to go on from its parent's checkpoint in suggestion_trial_dir, "
        "but that volume is not mounted under the Push collector and the step cache does not see what it holds, "
        "so a pipeline's trials start afresh or reuse an earlier result"
    )
    differences = [Difference("spec.algorithm", problem)]
    population = int(rules.number(spec.algorithm.settings.get("n_population", "")) or 0)
    parallel = spec.parallel_trial_count or DEFAULT_PARALLEL
    if 0 < population < parallel < (spec.max_trial_count or math.inf):
        problem = "Katib's pbt can run out of trials to offer when more than n_population run at once, and then hangs"
        differences.append(Difference("spec.parallelTrialCount", problem, str(population)))
        experiment = _with_spec(experiment, parallel_trial_count=population)
    collector = spec.metrics_collector_spec and spec.metrics_collector_spec.collector
    kind = collector.kind if collector else ""
    has_sidecar = kind != "Push" if kind else spec.early_stopping is not None
    if has_sidecar and spec.resume_policy in ("", "Never", "LongRunning"):
        problem = "Katib's pbt gives each trial a volume that exists only under FromVolume, and no pod would start"
        differences.append(Difference("spec.resumePolicy", problem, "FromVolume"))
        experiment = _with_spec(experiment, resume_policy="FromVolume")
    return experiment, differences
