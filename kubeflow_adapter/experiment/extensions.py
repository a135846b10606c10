"""The fields that we add to Katib's Experiment: conditions, constraints, trade-offs, `confirm`, starts and ASHA."""

import graphlib
from collections.abc import Iterator, Mapping

from kubeflow_adapter.errors import listing, suggest
from kubeflow_adapter.experiment import rules, space
from kubeflow_adapter.experiment.spec import Experiment, Fault, Parameter, number_advice

_MOST_STARTS = 1000
_MOST_TRADE_OFFS = 4
_CONFIRM_RANGES = {"top": (1, 20), "repeats": (2, 100)}
_INSTEAD = "Katib cannot do that. Remove it, or use --scheduler kubernetes."


def faults(experiment: Experiment) -> Iterator[Fault]:
    """For a sweep that our own loop runs."""
    parameters = experiment.spec.parameters
    yield from _constraints(experiment)
    yield from _trade_offs(experiment)
    yield from _confirm(experiment)
    yield from _watched_metric(experiment)
    if any(next(rules.parameter_faults("", parameter, on_grid=False), None) for parameter in parameters):
        return  # The rest compares values with spaces, which must be sound first.
    by_name = {parameter.name: parameter for parameter in parameters}
    conditions = [
        fault for index, p in enumerate(parameters) for fault in _when(f"spec.parameters[{index}].when", p, by_name)
    ]
    yield from conditions or _circle(experiment) or _start_with(experiment, by_name)


def beyond_katib(experiment: Experiment) -> Iterator[Fault]:
    spec, stopping = experiment.spec, experiment.spec.early_stopping
    used: dict[str, object] = {
        "spec.objective.constraints": spec.objective.constraints,
        "spec.objective.tradeOffs": spec.objective.trade_offs,
        "spec.confirm": spec.confirm,
        "spec.startWith": spec.start_with,
    }
    used |= {f"spec.parameters[{index}].when": parameter.when for index, parameter in enumerate(spec.parameters)}
    yield from (Fault(path, _INSTEAD) for path, value in used.items() if value)
    if stopping and stopping.algorithm_name == "asha":
        yield Fault("spec.earlyStopping.algorithmName", f"is asha. {_INSTEAD}")
    elif stopping and stopping.algorithm_name == "medianstop":
        for index, setting in enumerate(stopping.algorithm_settings):
            if setting.name in rules.OWN_SETTINGS["medianstop"]:
                yield Fault(f"spec.earlyStopping.algorithmSettings[{index}].name", f"is {setting.name}. {_INSTEAD}")


def _constraints(experiment: Experiment) -> Iterator[Fault]:
    constraints = experiment.spec.objective.constraints
    for index, constraint in enumerate(constraints):
        path, ends = f"spec.objective.constraints[{index}]", {"min": constraint.min, "max": constraint.max}
        if not constraint.name:
            yield Fault(f"{path}.name", "is missing. Name the metric to limit.")
        if not any(ends.values()):
            yield Fault(path, "needs min, max or both.")
        for field, text in ends.items():
            if text and rules.number(text) is None:
                yield Fault(f"{path}.{field}", f"must be a number, not {text}.{number_advice(text)}")
        least, most = map(rules.number, ends.values())
        if least is not None and most is not None and least > most:
            yield Fault(f"{path}.min", f"is above max ({least} > {most}). Swap them.")
    for twice in rules.repeated(constraint.name for constraint in constraints):
        yield Fault("spec.objective.constraints", f"has two for {twice}. Give one, with both min and max.")


def _trade_offs(experiment: Experiment) -> Iterator[Fault]:
    objective, path = experiment.spec.objective, "spec.objective.tradeOffs"
    for index, trade_off in enumerate(objective.trade_offs):
        if not trade_off.name:
            yield Fault(f"{path}[{index}].name", "is missing. Name the metric, such as size_mb.")
        elif trade_off.name == objective.objective_metric_name:
            yield Fault(f"{path}[{index}].name", "is the objective itself. Name another metric.")
        yield from rules.choice(f"{path}[{index}].type", trade_off.type, ["maximize", "minimize"])
    for twice in rules.repeated(trade_off.name for trade_off in objective.trade_offs):
        yield Fault(path, f"has two for {twice}. Keep one.")
    if len(objective.trade_offs) > _MOST_TRADE_OFFS:
        yield Fault(path, f"has more than the limit of {_MOST_TRADE_OFFS}. Make the others constraints.")


def _confirm(experiment: Experiment) -> Iterator[Fault]:
    if (confirm := experiment.spec.confirm) is None:
        return
    for field, (least, most) in _CONFIRM_RANGES.items():
        if not least <= getattr(confirm, field) <= most:
            yield Fault(f"spec.confirm.{field}", f"must be from {least} to {most}, not {getattr(confirm, field)}.")
    if any(parameter.name == confirm.vary for parameter in experiment.spec.parameters if parameter.name):
        problem = (
            f"is {confirm.vary}, which is searched. A search for the best seed finds only luck, so remove it there."
        )
        yield Fault("spec.confirm.vary", problem)


def _watched_metric(experiment: Experiment) -> Iterator[Fault]:
    """To guess the direction of another metric would stop the best trials."""
    settings = experiment.spec.early_stopping.settings if experiment.spec.early_stopping else {}
    objective = experiment.spec.objective.objective_metric_name
    if settings.get("metric", objective) != objective and "type" not in settings:
        problem = f"names the metric {settings['metric']}, and lacks its type. Add it: maximize or minimize."
        yield Fault("spec.earlyStopping.algorithmSettings", problem)


def _when(path: str, parameter: Parameter, by_name: Mapping[str, Parameter]) -> Iterator[Fault]:
    for name, texts in parameter.when.items():
        other = by_name.get(name)
        if other is None:
            yield Fault(path, f"names {name}, which is not searched. {suggest(name, by_name)}")
        elif other.parameter_type == "double" and not other.feasible_space.step:
            yield Fault(path, f"names {name}, a double with no step, which will never have exactly those values.")
        elif not texts:
            yield Fault(f"{path}.{name}", f"is empty. List the values of {name} for which this one is searched.")
        elif impossible := [text for text in texts if not space.is_point(other, text)]:
            yield Fault(f"{path}.{name}", f"has {listing(impossible)}, which {name} cannot take. Check its space.")


def _circle(experiment: Experiment) -> list[Fault]:
    try:
        space.in_order(experiment.spec.parameters)
    except graphlib.CycleError as error:
        circle = error.args[1]
        index = [parameter.name for parameter in experiment.spec.parameters].index(circle[0])
        return [
            Fault(f"spec.parameters[{index}].when", f"makes a circle: {' -> '.join(circle)}. Remove one condition.")
        ]
    return []


def _start_with(experiment: Experiment, by_name: Mapping[str, Parameter]) -> Iterator[Fault]:
    if len(experiment.spec.start_with) > _MOST_STARTS:
        yield Fault("spec.startWith", f"has more than the limit of {_MOST_STARTS:,}. Give fewer.")
        return
    for index, values in enumerate(experiment.spec.start_with):
        for name, text in values.items():
            path = f"spec.startWith[{index}].{name}"
            if name not in by_name:
                yield Fault(path, f"is not searched. {suggest(name, by_name)}")
            elif not space.is_point(own := by_name[name], text):
                problem = f"is {text}, which is outside its space.{number_advice(text)}"
                yield Fault(path, f"{problem} Widen that, or change it.")
            elif not all(other in values and space.allows(own, by_name[other], values[other]) for other in own.when):
                yield Fault(path, f"is searched only for some values of {listing(own.when)}. Give one of those too.")
