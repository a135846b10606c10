"""What a run, a sweep or a question returns. The command line's JSON is these, field for field."""

import dataclasses
import importlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import TYPE_CHECKING, Any

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.objective import Objective
from kubeflow_adapter.values import Scalar

if TYPE_CHECKING:
    import pandas

EXECUTED, REUSED, SKIPPED, FAILED = "executed", "reused", "skipped", "failed"
SUCCEEDED, EARLY_STOPPED, RUNNING = "succeeded", "early_stopped", "running"
SILENT = "silent"  # A trial that never recorded an ending, and no longer shows that it is alive.

Metrics = Mapping[str, Sequence[str]]
"""Each metric's values as exact text, oldest first."""


class Answer:
    def to_json(self) -> Any:
        """Plain values for `json.dumps`. NaN and infinity become None."""
        return _plain(self)

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        """How a notebook displays it."""
        return importlib.import_module("kubeflow_adapter.render.notebook").forms_of(self)


@dataclass(frozen=True)
class Change:
    """One difference between two cache keys. `before` or `after` is None where that key lacks the name."""

    part: str
    name: str
    before: str | None
    after: str | None


@dataclass(frozen=True)
class Artifact(Answer):
    id: int
    uri: str
    type: str
    pushed_to: str | None = None
    gone: bool = False  # Its files were removed, as by `gc`.
    value: Any = field(default=None, compare=False)  # That of a KFP task's output parameter, which has no URI.
    metadata: Mapping[str, Any] = field(default_factory=dict, compare=False)  # That of a KFP task's artifact.


@dataclass(frozen=True)
class Author(Answer):
    """Who ran an execution."""

    execution_id: int
    pod: str | None = None
    trial: str | None = None
    run_id: str | None = None
    namespace: str | None = None
    log: str | None = None


@dataclass(frozen=True)
class Step(Answer):
    """One attempt at a node. An attempt that is still running, or that died, is `failed` and has no `ended`."""

    node: str
    state: str
    execution_id: int | None = None
    pod: str | None = None
    trial: str | None = None
    computed_by: Author | None = None
    outputs: Mapping[str, Sequence[Artifact]] = field(default_factory=dict)
    inputs: Mapping[str, Sequence[Artifact]] = field(default_factory=dict)
    reason: str = ""
    notes: Sequence[str] = ()
    metrics: Metrics = field(default_factory=dict)
    sources: Sequence[str] = ()
    error: str | None = None
    run_id: str | None = None
    kfp_run_id: str | None = None
    kfp_task: str | None = None
    namespace: str | None = None
    host: str | None = None
    log: str | None = None
    attempt: int = 1
    dead: bool = False
    started: float = 0
    waited: float = 0
    ended: float | None = None
    saved_seconds: float = 0
    earlier_attempts: Sequence["Step"] = ()
    reused_by: Sequence[Author] = ()
    why_source: Sequence[str] = ()
    watched_by: str = ""
    counts_for: Mapping[str, str] = field(default_factory=dict)  # What it calls each of its trial's metrics, if any.
    refused: bool = False  # It failed because it was about to do what a trial must not.

    @property
    def succeeded(self) -> bool:
        return self.state in (EXECUTED, REUSED)

    @property
    def seconds(self) -> float:
        """The time spent working, without the wait for another's lease."""
        return max(self.ended - self.started - self.waited, 0) if self.ended else 0

    def taken(self) -> list[Artifact]:
        """All of its inputs."""
        return [artifact for members in self.inputs.values() for artifact in members]

    def made(self) -> list[Artifact]:
        """Its outputs, without those that it only handed on, as a Resolver does."""
        return [a for members in self.outputs.values() for a in members if a not in self.taken()]


@dataclass(frozen=True)
class RunResult(Answer):
    run_id: str
    steps: Sequence[Step]
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()  # What happened beside its steps, such as that the model was served already.

    @property
    def failure(self) -> Step | None:
        return next((step for step in self.steps if step.state == FAILED), None)

    def __getitem__(self, node: str) -> Step:
        return {step.node: step for step in self.steps}[node]


@dataclass(frozen=True)
class Trial(Answer):
    """
    Attributes:
        metrics: One number for each name, by Katib's rule.
        metrics_at_best: The numbers that belong with the objective's, such as those of the same epoch.
        earlier_code: Whether the sweep has since been continued with other code.
        unmet: The metrics whose constraints it does not meet.
        gone: Whether `gc` has removed its model, or if it has none, any of its files.
    """

    name: str
    state: str
    parameters: Mapping[str, Scalar] = field(default_factory=dict)
    metrics: Mapping[str, float] = field(default_factory=dict)
    experiment: str | None = None
    model: str | None = None
    error: str | None = None
    failed_step: str | None = None
    pod: str | None = None
    log: str | None = None
    computed: int = 0
    reused: int = 0
    saved_seconds: float = 0
    started: float = 0
    ended: float | None = None
    promoted: bool = False
    metrics_at_best: Mapping[str, float] = field(default_factory=dict)
    earlier_code: bool = False
    unmet: Sequence[str] = ()
    gone: bool = False


@dataclass(frozen=True)
class Sweep(Answer):
    """An experiment and its trials, in the order that they began."""

    experiment: str
    best: str | None
    trials: Sequence[Trial]
    objective: Objective | None = None
    namespace: str = ""
    instance: str = ""
    created: float = 0
    ended_because: str | None = None
    warnings: Sequence[str] = ()

    @property
    def best_trial(self) -> Trial | None:
        return next((trial for trial in self.trials if trial.name == self.best), None)

    def ranked(self) -> list[Trial]:
        return ranked(self.trials, self.objective)

    def metric_names(self) -> list[str]:
        """The objective's first, then the additional ones, then the rest by name."""
        declared = (
            [self.objective.metric, *self.objective.additional, *self.objective.constraints] if self.objective else []
        )
        return list(dict.fromkeys([*declared, *sorted({name for trial in self.trials for name in trial.metrics})]))

    def to_csv(self) -> str:
        return _export().to_csv(self)

    def to_dataframe(self) -> "pandas.DataFrame":
        """A row for each trial, with columns such as `parameters.learning_rate`."""
        return _dataframe(self.ranked())


@dataclass(frozen=True)
class Origin(Answer):
    """What an auditor asks of the run that computed a model. A field is empty if that run did not record it.

    Attributes:
        parameters: The values that the run was given, as exact text.
        arguments: The same for the pipeline's factory.
        step_parameters: All the values that each step ran with, by node.
        dirty: Whether the checkout had changes that were not committed. None if that is not known.
        data: For each file that its steps read, the first 32 digits of its SHA-256.
        libraries: Their versions, by name.
        command: It repeats the run in isolation, from `folder`.
        caveats: The ways in which that command may not get the same inputs.
    """

    run_id: str
    parameters: Mapping[str, str] = field(default_factory=dict)
    arguments: Mapping[str, str] = field(default_factory=dict)
    step_parameters: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    commit: str | None = None
    dirty: bool | None = None
    data: Mapping[str, str] = field(default_factory=dict)
    libraries: Mapping[str, str] = field(default_factory=dict)
    command: str | None = None
    folder: str | None = None
    caveats: Sequence[str] = ()


@dataclass(frozen=True)
class BestOf(Answer):
    """The trial whose parameters a run took, with `--best-of`."""

    experiment: str
    trial: str


@dataclass(frozen=True)
class Rollback(Answer):
    run_id: str
    to: str  # The run that had served the model before.
    user: str
    time: float


@dataclass(frozen=True)
class Trace(Answer):
    """How an artifact came to be. Each step follows those that fed it."""

    artifact: Artifact
    trial: Trial | None
    steps: Sequence[Step]
    sources: Sequence[str]
    origin: Origin | None = None
    best_of: BestOf | None = None
    rollback: Rollback | None = None

    def to_mermaid(self) -> str:
        return _export().to_mermaid(self)

    def to_dot(self) -> str:
        return _export().to_dot(self)

    def to_dataframe(self) -> "pandas.DataFrame":
        return _dataframe(self.steps)


@dataclass(frozen=True)
class Impact(Answer):
    """All that depends on something. `models` and `pushed_models` are among the `artifacts`."""

    subject: str
    trials: Sequence[Trial]
    models: Sequence[Artifact]
    pushed_models: Sequence[Artifact]
    artifacts: Sequence[Artifact]
    steps: Sequence[Step]

    def to_dataframe(self) -> "pandas.DataFrame":
        return _dataframe(self.artifacts)


@dataclass(frozen=True)
class Comparison(Answer):
    """Two trials. `changes` are what differs in the key of the first step that they do not share."""

    trials: Sequence[Trial]
    shared: Sequence[str]
    parts_at: str | None
    changes: Sequence[Change]

    def to_dataframe(self) -> "pandas.DataFrame":
        return _dataframe(self.trials)


@dataclass(frozen=True)
class Why(Answer):
    step: Step
    changes: Sequence[Change]
    compared_with: Author | None = None  # The earlier step that `changes` start from.

    def to_dataframe(self) -> "pandas.DataFrame":
        return _dataframe(self.changes)


@dataclass(frozen=True)
class Garbage(Answer):
    """One folder that nothing needs."""

    path: str
    bytes: int
    node: str
    reason: str
    trial: str | None = None


@dataclass(frozen=True)
class Cleanup(Answer):
    """What `gc` found. `removed` is False if it only listed them."""

    folders: Sequence[Garbage]
    bytes: int
    removed: bool
    warnings: Sequence[str] = ()

    def to_dataframe(self) -> "pandas.DataFrame":
        return _dataframe(self.folders)


@dataclass(frozen=True)
class ExportedRun(Answer):
    """A trial's run in MLflow. `action` is created, updated, replaced or unchanged."""

    trial: str
    run_id: str
    action: str


@dataclass(frozen=True)
class ModelVersion(Answer):
    """A version in MLflow's model registry. `created` is False if an earlier export registered it."""

    name: str
    version: str
    trial: str
    run_id: str
    source: str
    created: bool


@dataclass(frozen=True)
class Export(Answer):
    """What `export` did. `run_id` is the parent run's, and `uri` is without its credentials."""

    experiment: str
    uri: str
    mlflow_experiment: str
    mlflow_experiment_id: str
    run_id: str
    runs: Sequence[ExportedRun]
    model_version: ModelVersion | None = None
    warnings: Sequence[str] = ()

    def to_dataframe(self) -> "pandas.DataFrame":
        return _dataframe(self.runs)


def score_of(trial: Trial, objective: Objective | None) -> float | None:
    """Higher is better. None if the trial has no finite objective."""
    value = trial.metrics.get(objective.metric, math.nan) if objective else math.nan
    return objective.score(value) if objective and math.isfinite(value) else None


def ranked(trials: Sequence[Trial], objective: Objective | None) -> list[Trial]:
    """Best first. Those that ran to their end and meet the constraints lead, as does the earlier of two equals.

    Those of earlier code come after those of today's, whose scores they may not compare with.
    """
    scores = {trial.name: score_of(trial, objective) for trial in trials}
    return sorted(
        trials,
        key=lambda t: (
            t.state != SUCCEEDED,
            bool(t.unmet),
            scores[t.name] is None,
            t.earlier_code,
            -(scores[t.name] or 0),
        ),
    )


def best_of(trials: Sequence[Trial], objective: Objective | None) -> str | None:
    winners = (t for t in ranked(trials, objective) if t.state == SUCCEEDED and score_of(t, objective) is not None)
    return next((trial.name for trial in winners if not trial.unmet), None)


def _export() -> ModuleType:
    """`to_csv` and its like are shortcuts into the `render` floor, which is loaded only when one is called."""
    return importlib.import_module("kubeflow_adapter.render.export")


def import_pandas() -> ModuleType:
    try:
        import pandas
    except ImportError:
        raise BadInput("A DataFrame needs pandas. Install it: pip install pandas") from None
    return pandas


def _dataframe(rows: Sequence[Any]) -> "pandas.DataFrame":
    return import_pandas().json_normalize(list(map(_plain, rows)))


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {f.name: _plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
