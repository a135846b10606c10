"""What `export` has written to MLflow."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kubeflow_adapter.results.answer import Answer, dataframe_of

if TYPE_CHECKING:
    import pandas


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
        return dataframe_of(self.runs)
