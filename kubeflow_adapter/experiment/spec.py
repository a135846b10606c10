"""Katib's `Experiment`, as its users write it. These models check shape; `rules` checks meaning."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import pydantic
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from kubeflow_adapter.errors import BadInput, listing, suggest
from kubeflow_adapter.experiment.objective import KATIBS_FORMAT, Objective
from kubeflow_adapter.files import documents, read_text
from kubeflow_adapter.values import as_text, digest, natural

API_VERSION = "kubeflow.org/v1beta1"

# Katib wants its numbers in quotes. Without them they mean the same.
Text = Annotated[str, pydantic.BeforeValidator(lambda v: str(as_text(v)) if isinstance(v, str | int | float) else v)]
_NO_BOOLEAN = pydantic.BeforeValidator(lambda v: as_text(v) if isinstance(v, bool) else v)  # It would count as 1.
_ONE_OR_MORE = pydantic.BeforeValidator(lambda v: [v] if isinstance(v, str | int | float) else v)
Count = Annotated[int, _NO_BOOLEAN]
Free = Annotated[dict[str, Any], pydantic.BeforeValidator(documents.plain)]


@dataclass(frozen=True)
class Fault:
    path: str
    problem: str

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}"


class _Model(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", alias_generator=to_camel, frozen=True, defer_build=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: Any) -> Any:
        known = {field.alias for field in cls.model_fields.values()}
        return {k: v for k, v in given.items() if v is not None or k not in known} if isinstance(given, dict) else given


class Setting(_Model):
    name: Text = ""
    value: Text = ""


class Constraint(_Model):
    name: Text = ""
    min: Text = ""
    max: Text = ""


class TradeOff(_Model):
    name: Text = ""
    type: Text = ""


class ObjectiveSpec(_Model):
    type: Text = ""
    goal: Annotated[pydantic.FiniteFloat, _NO_BOOLEAN] | None = None
    objective_metric_name: Text = ""
    additional_metric_names: list[Text] = []
    metric_strategies: list[Setting] = []
    constraints: list[Constraint] = []
    trade_offs: list[TradeOff] = []


class Confirm(_Model):
    vary: Text = ""
    top: Count = 3
    repeats: Count = 8


class AlgorithmSpec(_Model):
    algorithm_name: Text = ""
    algorithm_settings: list[Setting] = []

    @property
    def settings(self) -> dict[str, str]:
        return {setting.name: setting.value for setting in self.algorithm_settings}


class FeasibleSpace(_Model):
    min: Text = ""
    max: Text = ""
    step: Text = ""
    values: list[Text] = pydantic.Field([], alias="list")
    distribution: Text = ""


class Parameter(_Model):
    name: Text = ""
    parameter_type: Text = ""
    feasible_space: FeasibleSpace = pydantic.Field(default_factory=lambda: FeasibleSpace.model_validate({}))
    when: dict[str, Annotated[list[Text], _ONE_OR_MORE]] = {}

    @property
    def is_range(self) -> bool:
        return self.parameter_type in ("int", "double")


class TrialParameter(_Model):
    name: Text = ""
    reference: Text = ""
    description: Text = ""


class TrialTemplate(_Model):
    retain: bool | None = None
    primary_container_name: Text = ""
    primary_pod_labels: dict[str, Text] = {}
    success_condition: Text = ""
    failure_condition: Text = ""
    trial_parameters: list[TrialParameter] = []
    trial_spec: Free | None = None
    config_map: Free | None = None


class CollectorSpec(_Model):
    kind: Text = ""
    custom_collector: Free | None = None


class MetricsCollector(_Model):
    collector: CollectorSpec | None = None
    source: Free = {}

    def filters(self) -> list[str]:
        given = self.source.get("filter")
        patterns = given.get("metricsFormat") if isinstance(given, dict) else None
        return list(map(str, patterns if isinstance(patterns, list) else [patterns] if patterns else []))

    def formats(self) -> list[str]:
        """Those by which printed metrics are read."""
        kind = self.collector.kind if self.collector else ""
        return self.filters() or [KATIBS_FORMAT] * (kind == "StdOut") if kind in ("", "StdOut") else []


class Spec(_Model):
    objective: ObjectiveSpec = pydantic.Field(default_factory=lambda: ObjectiveSpec.model_validate({}))
    algorithm: AlgorithmSpec = pydantic.Field(default_factory=lambda: AlgorithmSpec.model_validate({}))
    parameters: list[Parameter] = []
    start_with: list[dict[str, Text]] = []
    early_stopping: AlgorithmSpec | None = None
    confirm: Confirm | None = None
    max_trial_count: Count | None = None
    parallel_trial_count: Count | None = None
    max_failed_trial_count: Count | None = None
    trial_template: TrialTemplate | None = None
    metrics_collector_spec: MetricsCollector | None = None
    nas_config: Free | None = None
    resume_policy: Text = ""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: Any) -> Any:
        """Each field of `confirm` is optional, so its name alone turns it on."""
        is_bare = isinstance(given, dict) and given.get("confirm", "") is None
        return super()._without_blanks({**given, "confirm": {}} if is_bare else given)  # type: ignore[operator]


class Metadata(_Model):
    # `kubectl get -o yaml` adds the server's own fields.
    model_config = pydantic.ConfigDict(extra="ignore")

    name: Text = ""
    namespace: Text = ""
    labels: dict[str, Text] = {}
    annotations: dict[str, Text] = {}


class Experiment(_Model):
    api_version: Text = API_VERSION
    kind: Text = "Experiment"
    metadata: Metadata = pydantic.Field(default_factory=lambda: Metadata.model_validate({}))
    spec: Spec = pydantic.Field(default_factory=lambda: Spec.model_validate({}))
    status: Any = pydantic.Field(None, exclude=True)

    @property
    def objective(self) -> Objective:
        given = self.spec.objective
        strategies = {strategy.name: strategy.value for strategy in given.metric_strategies}
        limits = {c.name: [float(end) if end else None for end in (c.min, c.max)] for c in given.constraints}
        named = (given.objective_metric_name, given.type, given.goal, given.additional_metric_names)
        collector = self.spec.metrics_collector_spec
        trade_offs = {trade_off.name: trade_off.type for trade_off in given.trade_offs}
        return Objective(*named, strategies, limits, collector.formats() if collector else (), trade_offs)

    def question(self) -> dict[str, dict[str, str]]:
        """The objective and the search space, by name. Trials that answer other questions cannot be compared."""
        objective = self.objective
        # What Katib fills in by default is the same question.
        usual = {"maximize": "max", "minimize": "min"}.get(objective.type)
        declared = (objective.metric, *objective.additional)
        asked = {"metric": objective.metric, "type": objective.type, "goal": as_text(objective.goal)}
        asked |= {f"strategy of {name}": objective.strategies.get(name) or usual or "" for name in declared}
        asked |= {f"constraint on {name}": as_text(ends) for name, ends in objective.constraints.items()}
        asked |= {f"trade-off with {name}": direction for name, direction in objective.trade_offs.items()}
        return {
            "objective": asked,
            "search space": {p.name: _space_text(p) + _when_text(p) for p in self.spec.parameters},
        }

    def within(self, namespace: str | None) -> "Experiment":
        metadata = self.metadata.model_copy(update={"namespace": namespace or self.metadata.namespace})
        return self.model_copy(update={"metadata": metadata})

    def digest(self) -> str:
        return digest(self.question())

    def document(self) -> dict[str, Any]:
        whole = self.model_dump(by_alias=True, exclude_defaults=True)
        return {"apiVersion": self.api_version, "kind": self.kind, **whole}


def document_of(experiment: Any) -> tuple[dict[str, Any], str]:
    """An Experiment given as a file or as a mapping, and what to call it in a message."""
    if isinstance(experiment, Mapping):
        return dict(experiment), "The experiment"
    return _read_document(experiment), str(experiment)


def _read_document(path: str | Path) -> dict[str, Any]:
    """The one Experiment in a file, which may hold other objects too."""
    found = [d for d in documents.parse(read_text(path), path) if isinstance(d, dict)]
    found = [item for d in found for item in (d["items"] if isinstance(d.get("items"), list) else [d])]
    experiments = [
        d for d in found if isinstance(d, dict) and d.get("kind", "spec" in d and "Experiment") == "Experiment"
    ]
    if len(experiments) != 1:
        kinds = listing(str(d.get("kind", "one without a kind")) for d in found if isinstance(d, dict))
        raise BadInput(f"{path} must hold one object with `kind: Experiment`. It holds: {kinds}.")
    return experiments[0]


def parse(document: Mapping[str, Any]) -> tuple[Experiment, list[Fault]]:
    """As much of an Experiment as is well formed, and what is not."""
    remaining = copy.deepcopy(dict(document))
    faults: list[Fault] = []
    while True:
        try:
            return Experiment.model_validate(remaining), faults
        except pydantic.ValidationError as error:
            for problem in error.errors():
                faults.append(_fault(problem))
                holder: Any = remaining
                for key in problem["loc"][:-1]:
                    holder = holder[key]
                if isinstance(holder, dict):
                    holder.pop(problem["loc"][-1], None)
                else:
                    holder[problem["loc"][-1]] = "" if problem["type"] == "string_type" else {}


def number_advice(text: object) -> str:
    return " Write a decimal point, and no comma." if "," in str(text) else ""


def _fault(problem: ErrorDetails) -> Fault:
    *parents, last = problem["loc"]
    path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in problem["loc"]).lstrip(".")
    if problem["type"] == "extra_forbidden":
        if str(last).isdigit():
            return Fault(path, "is no field. It looks like the end of a number: write a decimal point, and no comma.")
        whose = "ours" if {"confirm", "constraints", "tradeOffs"}.intersection(parents) else "Katib's"
        return Fault(path, f"is no field of {whose}. {suggest(str(last), _fields_at(parents), 'Fields here')}")
    wanted = {"int": "a whole number", "float": "a number", "finite": "a number", "bool": "true or false"}
    wanted |= {"string": "one value", "list": "a list"}
    kind = problem["type"].partition("_")[0]
    advice = number_advice(problem["input"]) if kind in ("int", "float") else ""
    return Fault(path, f"must be {wanted.get(kind, 'a mapping')}, not {as_text(problem['input'])[:60]}.{advice}")


def _fields_at(path: list[Any]) -> list[str]:
    model: Any = Experiment
    for key in (key for key in path if isinstance(key, str)):
        hint = next(field.annotation for field in model.model_fields.values() if field.alias == key)
        model = next(iter(getattr(hint, "__args__", [hint])))
    return [field.alias for field in model.model_fields.values()]


def _when_text(parameter: Parameter) -> str:
    return f" when {as_text(parameter.when)}" if parameter.when else ""


def _space_text(parameter: Parameter) -> str:
    space = parameter.feasible_space
    if not parameter.is_range:
        return f"[{', '.join(space.values)}]"
    low, high, step = (
        as_text(float(n) if isinstance(n := natural(t), int) else n).removesuffix(".0")
        for t in (space.min, space.max, space.step)
    )
    details = [f"step {step}" if step else "", space.distribution if space.distribution != "uniform" else ""]
    return " ".join(filter(None, [parameter.parameter_type, f"{low}..{high}", *details]))
