"""Register a sweep's promoted model as a version that links back to its trial's run."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.files import file_system_for
from kubeflow_adapter.lineage import backward, trials
from kubeflow_adapter.render.mlflow import limits, writing
from kubeflow_adapter.render.mlflow.contents import PREFIX, SWEEP, TRIAL
from kubeflow_adapter.results import ModelVersion
from kubeflow_adapter.store import StoredExperiment
from kubeflow_adapter.store.client import Store

if TYPE_CHECKING:
    from mlflow import MlflowClient

_FOLDER = "model"


@dataclass(frozen=True)
class Promoted:
    """A trial's model, and the `name` to register it under."""

    name: str
    trial: str
    uri: str


def promoted_model(store: Store, experiment: StoredExperiment, name: str) -> Promoted:
    """That of the trial that was last promoted, or rolled back to."""
    limits.check_model_name(name)
    if (context := trials.last_promoted(store, experiment)) is None:
        cause = f"No trial of {experiment.given_name} has been promoted, so there is no model to register"
        raise BadInput(cause, fix="Run `kubeflow-adapter promote` first, or drop --register.")
    trial = trials.read_trial(store, context)
    # A trial stops once it has its objective, so the model may have been made only when it was promoted.
    uri = trials.summary_of(backward.run_steps(store, context.promoted_by)).model or trial.model
    if not uri:
        raise BadInput(f"The promoted trial {trial.name} has no output of the type Model", fix="Drop --register.")
    if file_system_for(uri).is_local and not os.path.exists(uri):
        fix = "Export from a machine that has it, or drop --register."
        raise BadInput(f"The model of {trial.name} is not at {uri}, so it cannot be copied to MLflow", fix=fix)
    return Promoted(name, trial.name, uri)


def register(client: "MlflowClient", model: Promoted, run_id: str, sweep_key: str) -> ModelVersion:
    tags = {SWEEP: sweep_key, TRIAL: model.trial, f"{PREFIX}model": model.uri}
    writing.create_unless_there(client.create_registered_model, model.name)
    quote = '"' if "'" in model.name else "'"
    for version in writing.pages(client.search_model_versions, f"name = {quote}{model.name}{quote}"):
        if tags.items() <= version.tags.items():
            return ModelVersion(model.name, str(version.version), model.trial, version.run_id, version.source, False)
    system = file_system_for(model.uri)
    source = _upload(client, run_id, model.uri) if system.is_local else system.resolved(model.uri)  # Not minio://.
    version = client.create_model_version(model.name, source, run_id, tags)
    return ModelVersion(model.name, str(version.version), model.trial, run_id, source, True)


def _upload(client: "MlflowClient", run_id: str, path: str) -> str:
    """An MLflow server refuses a version whose local files are not among its run's own."""
    if os.path.isdir(path):
        client.log_artifacts(run_id, path, _FOLDER)
    else:
        client.log_artifact(run_id, path, _FOLDER)
    return f"{client.get_run(run_id).info.artifact_uri}/{_FOLDER}"
