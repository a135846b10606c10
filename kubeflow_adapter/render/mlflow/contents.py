"""What each MLflow run should hold, as plain data that is read from the store."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from kubeflow_adapter import results
from kubeflow_adapter.cache.watching.fingerprints import ABSENT
from kubeflow_adapter.files import absolute, is_within
from kubeflow_adapter.files.paths import without_secrets
from kubeflow_adapter.lineage import curves
from kubeflow_adapter.lineage.steps import latest_attempts, read_steps
from kubeflow_adapter.results import Step, Sweep, Trial
from kubeflow_adapter.results.steps import origin_of
from kubeflow_adapter.store import Execution, StoredExperiment
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.values import as_text, digest

# These names outlive a release, because the next export finds its runs by them.
PREFIX = "kubeflow_adapter."
SWEEP, TRIAL, OBJECTIVE = f"{PREFIX}sweep", f"{PREFIX}trial", f"{PREFIX}objective"
PARENT, COMMIT = "mlflow.parentRunId", "mlflow.source.git.commit"

RUNNING, FINISHED = "RUNNING", "FINISHED"
_STATUSES = {results.RUNNING: RUNNING, results.SUCCEEDED: FINISHED, results.EARLY_STOPPED: "KILLED"}


@dataclass(frozen=True)
class DatasetInput:
    name: str
    digest: str
    uri: str


@dataclass(frozen=True)
class RunContents:
    """One run. Its times are in milliseconds."""

    name: str
    status: str
    started: int
    ended: int
    tags: Mapping[str, str]
    parameters: Mapping[str, str] = field(default_factory=dict)
    metrics: Mapping[str, Sequence[float]] = field(default_factory=dict)
    inputs: Sequence[DatasetInput] = ()


def key_of(experiment: StoredExperiment) -> str:
    """The time tells apart the sweeps of one name in two stores, and stays the same when a store is moved."""
    return digest(experiment.name, experiment.created_ms)


def of_sweep(sweep: Sweep, key: str) -> RunContents:
    objective, best = sweep.objective, sweep.best_trial
    tags = _own_tags(
        experiment=sweep.experiment,
        namespace=sweep.namespace,
        instance=sweep.instance,
        objective=objective and f"{objective.type} {objective.metric}",
        best_trial=sweep.best,
        best_objective=best.metrics[objective.metric] if best and objective else None,
        ended_because=sweep.ended_because,
        verdict=sweep.confirmation and sweep.confirmation.verdict,
        confirmed_trial=sweep.confirmation and sweep.confirmation.winner,
    )
    return RunContents(
        name=f"{sweep.experiment}@{sweep.instance}" if sweep.instance else sweep.experiment,
        status=RUNNING if any(trial.state == results.RUNNING for trial in sweep.trials) else FINISHED,
        started=_milliseconds(sweep.created),
        ended=_milliseconds(max([sweep.created, *(trial.ended or trial.started for trial in sweep.trials)])),
        tags={SWEEP: key, **tags},
    )


def of_trials(store: Store, experiment: StoredExperiment, sweep: Sweep, parent_id: str) -> Iterator[RunContents]:
    contexts = {context.given_name: context for context in store.trials_of(experiment)}
    executions = {execution.id: execution for execution in store.executions_in(experiment)}
    steps, attempts = read_steps(store, executions.values()), defaultdict(list)
    executions |= store.executions({s.computed_by.execution_id for s in steps if s.computed_by} - set(executions))
    for step in steps:
        attempts[step.trial].append(step)
    for trial in sweep.trials:
        context, own = contexts[trial.name], attempts[trial.name]
        metrics = curves.of_trial(store, context)
        # MLflow's table shows a metric's last value, but a trial is ranked by its best.
        if sweep.objective and sweep.objective.metric in trial.metrics and trial.state == results.SUCCEEDED:
            metrics.setdefault(OBJECTIVE, [trial.metrics[sweep.objective.metric]])
        links = {SWEEP: key_of(experiment), PARENT: parent_id}
        yield RunContents(
            name=trial.name,
            status=_STATUSES.get(trial.state, "FAILED"),
            started=_milliseconds(trial.started),
            ended=_milliseconds(max(trial.ended or 0, trial.started)),
            tags=links | _tags_of(trial, sweep, own) | _commit_of(own, executions),
            parameters=context.parameters,
            metrics=metrics,
            inputs=_inputs_of(latest_attempts(own), executions),
        )


def _tags_of(trial: Trial, sweep: Sweep, attempts: Sequence[Step]) -> dict[str, str]:
    pods = dict.fromkeys(filter(None, [*(step.pod for step in attempts), trial.pod]))
    return _own_tags(
        trial=trial.name,
        state=trial.state,
        error=trial.error if trial.state != results.RUNNING else None,
        failed_step=trial.failed_step if trial.state != results.RUNNING else None,
        namespace=sweep.namespace,
        pods=", ".join(pods),
        kfp_runs=", ".join(dict.fromkeys(step.kfp_run_id for step in attempts if step.kfp_run_id)),
        steps="\n".join(f"{step.node}: {origin_of(step)}" for step in latest_attempts(attempts) if step.succeeded),
        model=trial.model,
        unmet=", ".join(trial.unmet),
        best=trial.name == sweep.best or None,
        front=trial.name in sweep.front or None,
        promoted=trial.promoted or None,
        earlier_code=trial.earlier_code or None,
        gone=trial.gone or None,
    )


def _commit_of(attempts: Sequence[Step], executions: Mapping[int, Execution]) -> dict[str, str]:
    """That of the step that began last, since a trial may be retried with newer code."""
    last = max((step.execution_id for step in attempts if step.execution_id), default=None)
    commit, _, state = (executions[last].record.commit if last else "").partition("-")
    return {COMMIT: commit, **_own_tags(git_dirty={"": False, "dirty": True}.get(state))} if commit else {}


def _inputs_of(steps: Sequence[Step], executions: Mapping[int, Execution]) -> list[DatasetInput]:
    """The data that came from outside the pipeline. One that is recorded as a folder has a digest of its files."""
    made = {artifact.id for step in steps for artifact in step.made()}
    done = [step for step in steps if step.computed_by]  # What a step read is known only once it has succeeded.
    sources = [source for step in done for source in step.sources]
    for step in done:
        sources += [artifact.uri for artifact in step.made_from() if artifact.uri and artifact.id not in made]
    files = _files_read([executions[step.computed_by.execution_id] for step in done if step.computed_by])
    folders = {}
    for source in dict.fromkeys(source.rstrip("/") or source for source in sources if source not in files):
        within = {file.removeprefix(source): was for file, was in files.items() if is_within(file, [source])}
        # MLflow takes inputs of one name and one digest for the same, so even an unknown digest has to differ.
        folders[source] = digest(within) if within else f"unknown-{digest(without_secrets(source))[:8]}"
    digests = folders | {file: was for file, was in files.items() if not is_within(file, folders)}
    shown = {uri: without_secrets(uri) for uri in digests}
    return [DatasetInput(posixpath.basename(shown[uri]) or shown[uri], was, shown[uri]) for uri, was in digests.items()]


def _files_read(computed: Sequence[Execution]) -> dict[str, str]:
    """The digest of each, by its absolute path. A step that runs no code does not record the pipeline's folder."""
    seen = [execution.dependencies for execution in computed]
    usual_folder = next((own.folder for own in seen if own.folder), "/")
    files: dict[str, str] = {}
    for execution, own in zip(computed, seen, strict=True):
        read = {**own.files_read(), **execution.key_parts.get("data", {})}
        folder = own.folder or usual_folder
        files |= {absolute(os.path.expanduser(name), folder): was for name, was in read.items() if was != ABSENT}
    return files


def _own_tags(**values: object) -> dict[str, str]:
    return {PREFIX + name: as_text(value) for name, value in values.items() if value not in (None, "")}


def _milliseconds(seconds: float) -> int:
    return round(seconds * 1000)
