"""What `export` has written to MLflow."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kubeflow_adapter.results.answer import Answer, Table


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
class Export(Table):
    """What `export` did. `run_id` is the parent run's, and `uri` is without its credentials."""

    experiment: str
    uri: str
    mlflow_experiment: str
    mlflow_experiment_id: str
    run_id: str
    runs: Sequence[ExportedRun]
    model_version: ModelVersion | None = None
    warnings: Sequence[str] = ()

    def lines(self) -> Iterator[str]:
        yield f"Exported {self.experiment} to the MLflow experiment {self.mlflow_experiment} at {self.uri}"
        counts = Counter(run.action for run in self.runs)
        tally = ", ".join(f"{count} {action}" for action, count in sorted(counts.items()))
        yield f"Parent run {self.run_id}. Runs of trials: {tally or 'none yet'}."
        if version := self.model_version:
            verb = "is now" if version.created else "was already"
            yield f"The model of {version.trial} {verb} version {version.version} of {version.name}."

    def _rows(self) -> Sequence[object]:
        return self.runs
