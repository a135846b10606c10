"""What Katib's webhook refuses, and what it admits and then fails on, in an Experiment for a cluster."""

import json
import math
import re
from collections.abc import Iterator

from kubeflow_adapter.cluster import workloads
from kubeflow_adapter.errors import suggest
from kubeflow_adapter.experiment import rules
from kubeflow_adapter.experiment.spec import Experiment, Fault, TrialTemplate
from kubeflow_adapter.katib import algorithms, collectors, job_fields, sampling
from kubeflow_adapter.katib.ranges import Range

PLACEHOLDER = re.compile(r"\$\{trialParameters\.([^{}]*)\}")

_OF_TRIAL = re.compile(r"\$\{trialSpec\.(Name|Namespace|Kind|APIVersion|(Labels|Annotations)\[(.+)\])\}")
_REFUSE_UNKNOWN_SETTINGS = ("random", "tpe", "multivariate-tpe", "grid", "bayesianoptimization", "medianstop")
_NEEDED_SETTINGS = {
    "hyperband": ("r_l", "resource_name"),
    "pbt": ("suggestion_trial_dir", "n_population", "truncation_threshold"),
}
_HAVE_DEFAULT_CONDITIONS = ("Job", "TrainJob", "PyTorchJob", "TFJob", "XGBoostJob", "MPIJob")
_COLLECTORS = ("StdOut", "File", "TensorFlowEvent", "PrometheusMetric", "Custom", "Push")
# A pbt trial is named after its Experiment, a dash and a UUID, and a Job's name holds 63 characters.
_LONGEST_PBT_NAME = 63 - 37


def search_faults(experiment: Experiment) -> Iterator[Fault]:
    """The faults of a search as its user wrote it. What `algorithms.adapted` mends is not among them."""
    spec, algorithm = experiment.spec, experiment.spec.algorithm
    most, parallel = spec.max_trial_count or math.inf, spec.parallel_trial_count or algorithms.DEFAULT_PARALLEL
    if parallel > most:
        default = "" if spec.parallel_trial_count else ", by default,"
        yield Fault("spec.parallelTrialCount", f"is{default} {parallel}, above maxTrialCount. Lower it.")
    if (spec.max_failed_trial_count or 0) > most:
        yield Fault("spec.maxFailedTrialCount", "is above maxTrialCount. Lower it.")
    yield from rules.choice("spec.resumePolicy", spec.resume_policy or "Never", ["Never", "LongRunning", "FromVolume"])
    if spec.parameters and spec.nas_config:
        yield Fault("spec.nasConfig", "cannot stand beside parameters. Keep one of the two.")
    points = math.prod(map(rules.grid_length, spec.parameters))
    if algorithm.algorithm_name == "grid" and 0 < points < (spec.max_trial_count or 0):
        yield Fault("spec.maxTrialCount", f"is above the grid's {points} points, which Katib refuses. Lower it.")
    for path, chosen, known in algorithms.named_in(experiment):
        name, settings = chosen.algorithm_name, chosen.settings
        if meant := rules.meant(name, known):
            yield Fault(f"{path}.algorithmName", f"Katib has no algorithm {name}. Did you mean {meant}?")
        for index, setting in enumerate(settings if name in _REFUSE_UNKNOWN_SETTINGS else ()):
            if setting not in rules.SETTINGS[name]:
                problem = f"{name} has no setting {setting}. {suggest(setting, rules.SETTINGS[name])}"
                yield Fault(f"{path}.algorithmSettings[{index}].name", problem)
        for setting in (setting for setting in _NEEDED_SETTINGS.get(name, ()) if setting not in settings):
            yield Fault(f"{path}.algorithmSettings", f"lacks {setting}, which {name} needs.")
    if algorithm.algorithm_name == "hyperband":
        yield from _hyperband(experiment, parallel)
    elif algorithm.algorithm_name == "multivariate-tpe":
        yield from _multivariate_tpe(experiment)
    elif algorithm.algorithm_name == "bayesianoptimization":
        yield from _bayesian(experiment)
    elif algorithm.algorithm_name == "cmaes":
        yield from _cmaes(experiment)
    elif algorithm.algorithm_name == "pbt":
        yield from _pbt(experiment)


def template_faults(experiment: Experiment) -> Iterator[Fault]:
    template, path = experiment.spec.trial_template, "spec.trialTemplate"
    if template is None or (template.trial_spec is None) == (template.config_map is None):
        yield Fault(path, "needs exactly one of trialSpec and configMap.")
        return
    workload, primary = template.trial_spec or {}, template.primary_container_name
    names = [name for name, _ in workloads.containers(json.loads(json.dumps(workload)))]
    if not primary or (names and primary not in names):
        yield Fault(f"{path}.primaryContainerName", f"names no container. {suggest(primary, names, 'Containers')}")
    if workload.get("kind") not in _HAVE_DEFAULT_CONDITIONS and not (
        template.success_condition and template.failure_condition
    ):
        yield Fault(f"{path}.successCondition", "and failureCondition have no default for this kind. Write both.")
    yield from _trial_parameters(experiment, template)
    if template.trial_spec is None:
        return
    if not (workload.get("apiVersion") and workload.get("kind")):
        yield Fault(f"{path}.trialSpec", "needs apiVersion and kind.")
    for metadata in workloads.mappings_at(workload, "metadata"):
        for field in (field for field in ("name", "namespace") if metadata.get(field)):
            yield Fault(f"{path}.trialSpec.metadata.{field}", "is Katib's to set. Remove it.")
    if (workload.get("apiVersion"), workload.get("kind")) == ("batch/v1", "Job"):
        yield from job_fields.faults(workload, f"{path}.trialSpec")


def collector_faults(experiment: Experiment) -> Iterator[Fault]:
    given, path = experiment.spec.metrics_collector_spec, "spec.metricsCollectorSpec"
    collector = collector_of(experiment, default=collectors.STDOUT)
    yield from rules.choice(f"{path}.collector.kind", kind := collector["kind"], _COLLECTORS)
    if kind == collectors.PUSH and experiment.spec.early_stopping:
        yield Fault(f"{path}.collector.kind", "is Push, under which earlyStopping does nothing. Use StdOut.")
    if kind == "Custom" and not (given and given.collector and given.collector.custom_collector):
        yield Fault(f"{path}.collector.customCollector", "is missing.")
    is_pbt = experiment.spec.algorithm.algorithm_name == "pbt"
    if is_pbt and kind != collectors.PUSH and algorithms.adapted(experiment)[0].spec.resume_policy != "FromVolume":
        yield Fault("spec.resumePolicy", f"must be FromVolume for pbt under {kind}, or its trials' volume is missing.")
    patterns = filters_of(experiment)
    if kind == collectors.FILE:
        if not collector["path"].startswith("/"):
            yield Fault(f"{path}.source.fileSystemPath.path", "must be absolute.")
        yield from rules.choice(f"{path}.source.fileSystemPath.format", collector["format"], ["TEXT", "JSON"])
        if patterns and collector["format"] == "JSON":
            yield Fault(f"{path}.source.filter", "cannot go with the JSON format. Remove it.")
    for index, pattern in enumerate(patterns):
        if len(re.findall(r"(?<!\\)\((?!\?[^P])", str(pattern))) < 2:
            yield Fault(f"{path}.source.filter.metricsFormat[{index}]", "needs two groups: a name and a value.")
    for name in (experiment.objective.metric, *experiment.objective.additional):
        if name and not patterns and collectors.is_misread(name, collector):
            yield Fault(
                "spec.objective", f"{kind} would misread the metric {name}. Use letters, digits, _ and -, or Push."
            )


def value_faults(experiment: Experiment) -> Iterator[Fault]:
    """Katib pastes a value into the trial's JSON unescaped, and Kubernetes then expands what looks like a variable."""
    for index, parameter in enumerate(experiment.spec.parameters):
        for value in parameter.feasible_space.values:
            if re.search(r'["\\\x00-\x1f]|\$[$({]', value):
                problem = (
                    f'{parameter.name} has {value!r}, which would not reach a trial whole. Avoid " \\ $( $$ and ${{.'
                )
                yield Fault(f"spec.parameters[{index}].feasibleSpace.list", problem)


RULES = (search_faults, template_faults, collector_faults, value_faults)


def collector_of(experiment: Experiment, default: str) -> dict[str, str]:
    """With Katib's defaults filled in."""
    given = experiment.spec.metrics_collector_spec
    kind = (given and given.collector and given.collector.kind) or default
    if kind != collectors.FILE:
        return {"kind": kind}
    file = workloads.mapping_at(given and given.source, "fileSystemPath")
    return {
        "kind": kind,
        "path": str(file.get("path") or "/var/log/katib/metrics.log"),
        "format": str(file.get("format") or "TEXT"),
    }


def filters_of(experiment: Experiment) -> list[str]:
    given = experiment.spec.metrics_collector_spec
    return given.filters() if given else []


def _hyperband(experiment: Experiment, parallel: int) -> Iterator[Fault]:
    settings, names = experiment.spec.algorithm.settings, [parameter.name for parameter in experiment.spec.parameters]
    if (resource := settings.get("resource_name")) and resource not in names:
        yield Fault("spec.algorithm.algorithmSettings", f"resource_name is no parameter. {suggest(resource, names)}")
    numbers = algorithms.hyperband_settings(experiment)
    if numbers is None:
        return
    limit, eta = numbers
    if eta < 2:
        yield Fault(
            "spec.algorithm.algorithmSettings", "has an eta below 2, on which Katib's hyperband fails. Raise it."
        )
    elif algorithms.hyperband_rounds(limit, eta) < 0:
        yield Fault("spec.algorithm.algorithmSettings", "has an r_l too small for any trial. Raise it to at least 1.")
    else:
        needed = int(eta) ** algorithms.hyperband_rounds(limit, int(eta))  # Katib's own check drops eta's fraction.
        if parallel < needed:
            yield Fault("spec.parallelTrialCount", f"must be at least {needed} for this hyperband.")


def _ranges(experiment: Experiment) -> Iterator[tuple[str, Range]]:
    """Each sound range, with the path of its feasibleSpace."""
    for index, parameter in enumerate(experiment.spec.parameters):
        if span := Range.of(parameter):
            yield f"spec.parameters[{index}].feasibleSpace", span


def _multivariate_tpe(experiment: Experiment) -> Iterator[Fault]:
    for path, span in _ranges(experiment):
        if span.distribution in ("normal", "logNormal"):
            problem = f"is {span.distribution}, for which Katib's multivariate-tpe gives no value, so no trial is made."
            yield Fault(f"{path}.distribution", f"{problem} Use uniform or logUniform, or the algorithm tpe.")
        elif span.distribution == "logUniform" and not span.step and span.high < sampling.LOG_FLOOR:
            yield Fault(f"{path}.max", "is below 1e-10, where Katib's multivariate-tpe fails on logUniform. Use tpe.")


def _bayesian(experiment: Experiment) -> Iterator[Fault]:
    for path, span in _ranges(experiment):
        if not span.step and not span.is_single and span.low <= 0:
            problem = "must be above 0, because Katib's bayesianoptimization draws every double on a log scale."
            yield Fault(f"{path}.min", f"{problem} Raise it, add a step, or use tpe.")


def _cmaes(experiment: Experiment) -> Iterator[Fault]:
    written = sum(parameter.is_range for parameter in experiment.spec.parameters)
    left = sum(parameter.is_range for parameter in algorithms.adapted(experiment)[0].spec.parameters)
    if left < 2 <= written:
        problem = "Katib's cmaes needs two int or double parameters that each have more than one value."
        yield Fault("spec.parameters", f"{problem} Widen a range, or use tpe.")


def _pbt(experiment: Experiment) -> Iterator[Fault]:
    if "resample_probability" in experiment.spec.algorithm.settings:
        problem = "has resample_probability, which Katib's pbt refuses whatever its value. Remove it."
        yield Fault("spec.algorithm.algorithmSettings", problem)
    if len(experiment.metadata.name) > _LONGEST_PBT_NAME:
        problem = (
            f"is too long for the Jobs of pbt, which adds a UUID to it. Use at most {_LONGEST_PBT_NAME} characters."
        )
        yield Fault("metadata.name", problem)


def _trial_parameters(experiment: Experiment, template: TrialTemplate) -> Iterator[Fault]:
    path, declared = "spec.trialTemplate.trialParameters", template.trial_parameters
    searched = [parameter.name for parameter in experiment.spec.parameters]
    used = set(PLACEHOLDER.findall(json.dumps(template.trial_spec, ensure_ascii=False)))
    metadata = workloads.mapping_at(template.trial_spec, "metadata")
    for field in ("name", "reference"):
        for twice in rules.repeated(getattr(entry, field) for entry in declared):
            yield Fault(path, f"has the {field} {twice} twice. Keep one.")
    for index, entry in enumerate(declared):
        if not entry.name or re.search("[{}]", entry.name):
            yield Fault(f"{path}[{index}].name", "must be a name, without braces.")
        elif template.trial_spec and entry.name not in used:
            yield Fault(f"{path}[{index}]", f"{entry.name} is used nowhere in trialSpec. Use it, or remove it.")
        of_trial = _OF_TRIAL.fullmatch(entry.reference)
        if (
            of_trial
            and of_trial[2]
            and template.trial_spec
            and of_trial[3] not in (metadata.get(of_trial[2].lower()) or ())
        ):
            yield Fault(f"{path}[{index}].reference", f"{of_trial[3]} is not in trialSpec's metadata. Add it there.")
        elif not (of_trial or entry.reference in searched or experiment.spec.nas_config):
            yield Fault(f"{path}[{index}].reference", f"is no parameter. {suggest(entry.reference, searched)}")
    for name in sorted(used - {entry.name for entry in declared}):
        yield Fault(path, f"lacks {name}, which trialSpec uses. Add it.")
    for name in (name for name in searched if name not in {entry.reference for entry in declared}):
        yield Fault(path, f"no trial receives {name}, so Katib would create none. Add it.")
