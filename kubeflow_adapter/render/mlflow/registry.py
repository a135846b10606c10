"""Register a sweep's promoted model as a version that links back to its trial's run."""

import contextlib
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import yaml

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
    is_for_unity_catalog: bool = False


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


def for_unity_catalog(model: Promoted) -> Promoted:
    """Refuse what that registry would, which is only after the runs are written."""
    elsewhere = "or name another registry in MLFLOW_REGISTRY_URI"
    if len(parts := model.name.split(".")) != 3 or not all(parts):
        fix = f"Give --register CATALOG.SCHEMA.NAME, {elsewhere}."
        raise BadInput(f"Unity Catalog cannot name a model {model.name!r}", fix=fix)
    with (
        file_system_for(model.uri).local_copy(f"{model.uri}/MLmodel") as file,
        contextlib.suppress(OSError, yaml.YAMLError, LookupError, TypeError),
    ):
        if yaml.safe_load(Path(file).read_bytes())["signature"]["outputs"]:
            return replace(model, is_for_unity_catalog=True)
    cause = f"Unity Catalog takes only an MLflow model whose signature has outputs, and {model.uri} is none"
    raise BadInput(cause, fix=f"Save it with save_model(..., signature=...), drop --register, {elsewhere}.")


def register(client: "MlflowClient", model: Promoted, run_id: str, sweep_key: str) -> ModelVersion:
    tags = {SWEEP: sweep_key, TRIAL: model.trial, f"{PREFIX}model": model.uri}
    if model.is_for_unity_catalog:  # It keeps the dot for itself.
        tags = {name.replace(".", "_"): value for name, value in tags.items()}
    writing.create_unless_there(client.create_registered_model, model.name)
    quote = '"' if "'" in model.name else "'"
    for version in writing.pages(client.search_model_versions, f"name = {quote}{model.name}{quote}"):
        if model.is_for_unity_catalog:  # Its searches leave the tags out.
            version = client.get_model_version(model.name, version.version)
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
