"""Bring MLflow's runs in line with their contents. Only what is missing is written, so a kill does no harm."""

import json
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.files.paths import scheme_of
from kubeflow_adapter.lineage.curves import FIRST_EPOCH
from kubeflow_adapter.render.mlflow import limits
from kubeflow_adapter.render.mlflow.contents import COMMIT, PREFIX, RUNNING, SWEEP, TRIAL, DatasetInput, RunContents
from kubeflow_adapter.results import ExportedRun
from kubeflow_adapter.values import digest

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

# A digest of the run's metrics. It is there only while MLflow has exactly those, and saves reading them back.
_HISTORY = f"{PREFIX}history"
_OUR_INPUT = f"{PREFIX}exported"

Point = tuple[str, int, float]
"""A metric's name, a step and a value."""


def ensure_experiment(client: "MlflowClient", name: str) -> str:
    if client.get_experiment_by_name(name) is None:
        create_unless_there(client.create_experiment, name)
    experiment = client.get_experiment_by_name(name)
    if experiment.lifecycle_stage != "active":
        fix = "Restore it, or name another with --mlflow-experiment."
        raise BadInput(f"The MLflow experiment {name} was deleted, and still holds its name", fix=fix)
    return experiment.experiment_id


def create_unless_there(create: Callable[[str], object], name: str) -> None:
    from mlflow import MlflowException

    try:
        create(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise


def pages(search: Callable[..., Any], *arguments: object) -> Iterator[Any]:
    """All that one of the client's searches finds."""
    page = search(*arguments)
    yield from page
    while page.token:
        page = search(*arguments, page_token=page.token)
        yield from page


class Writer:
    """Writes the runs of one sweep."""

    def __init__(self, client: "MlflowClient", experiment_id: str, key: str) -> None:
        self._client, self.experiment_id = client, experiment_id
        self.warnings: list[str] = []
        found = defaultdict(list)
        for run in pages(client.search_runs, [experiment_id], f"tags.`{SWEEP}` = '{key}'"):
            found[run.data.tags.get(TRIAL)].append(run)
        self._runs: dict[str | None, Run] = {trial: self._only_one(runs) for trial, runs in found.items()}

    def begin(self, contents: RunContents) -> str:
        """The id of a run, which is created if MLflow lacks it."""
        trial = contents.tags.get(TRIAL)
        if trial not in self._runs:
            # The tags that find a run again go in with it, so that a kill leaves none that the next export misses.
            tags = {name: contents.tags[name] for name in (SWEEP, TRIAL) if name in contents.tags}
            self._runs[trial] = self._client.create_run(self.experiment_id, contents.started, tags, contents.name)
        return self._runs[trial].info.run_id

    def write(self, contents: RunContents) -> ExportedRun:
        trial, action = contents.tags.get(TRIAL), "created"
        missing = _points(contents.metrics)
        if run := self._runs.get(trial):
            held = self._points_in(run, contents)
            if _can_grow_into(run, held, contents):
                action, there = "updated", set(map(_as_stored, held))
                missing = [point for point in missing if _as_stored(point) not in there]
            else:
                action = "replaced"
                self._client.delete_run(self._runs.pop(trial).info.run_id)
                self.warnings.append(
                    f"{contents.name} has other results than when it was exported. MLflow cannot take values back, "
                    f"so its run {run.info.run_id} was deleted, and a new one written"
                )
        run_id = self.begin(contents)
        run = self._runs[trial]
        changes = [
            self._add_parameters(run, contents),
            self._add_inputs(run, contents),
            self._add_points(run, missing, contents.started),
            self._set_tags(run, {**contents.tags, _HISTORY: digest(contents.metrics)}),
            self._set_status(run, contents),
        ]
        is_unchanged = action == "updated" and not any(changes)
        return ExportedRun(trial or "", run_id, "unchanged" if is_unchanged else action)

    def _only_one(self, runs: Sequence["Run"]) -> "Run":
        """MLflow has no unique keys, so two exports at once may each create a run. Every export keeps the same one."""
        kept, *others = sorted(runs, key=lambda run: (_HISTORY not in run.data.tags, run.info.run_id))
        for run in others:
            self._client.delete_run(run.info.run_id)
            self.warnings.append(f"{run.info.run_name} had a second run, {run.info.run_id}, which was deleted")
        return kept

    def _points_in(self, run: "Run", contents: RunContents) -> list[Point]:
        """The points that exports have written. Those that the user added are left out."""
        if run.data.tags.get(_HISTORY) == digest(contents.metrics):
            return _points(contents.metrics)
        histories = (self._client.get_metric_history(run.info.run_id, name) for name in run.data.metrics)
        # Our points have the trial's start as their time, because we do not record when each was reported.
        return [(m.key, m.step, m.value) for history in histories for m in history if m.timestamp == contents.started]

    def _add_parameters(self, run: "Run", contents: RunContents) -> bool:
        from mlflow.entities import Param

        new = [Param(name, value) for name, value in contents.parameters.items() if name not in run.data.params]
        for batch in limits.batches(new, limits.PARAMETERS_PER_BATCH):
            self._client.log_batch(run.info.run_id, params=batch, synchronous=True)
        return bool(new)

    def _add_inputs(self, run: "Run", contents: RunContents) -> bool:
        held = _inputs_in(run)
        new = [_dataset_input(data) for data in contents.inputs if (data.name, data.digest) not in held]
        for start in range(0, len(new), limits.INPUTS_PER_BATCH):
            self._client.log_inputs(run.info.run_id, new[start : start + limits.INPUTS_PER_BATCH])
        return bool(new)

    def _add_points(self, run: "Run", points: Sequence[Point], time: int) -> bool:
        from mlflow.entities import Metric

        if points and run.data.tags.pop(_HISTORY, None):
            self._client.delete_tag(run.info.run_id, _HISTORY)
        metrics = [Metric(name, value, time, step) for name, step, value in points]
        for batch in limits.batches(metrics, limits.METRICS_PER_BATCH):
            self._client.log_batch(run.info.run_id, metrics=batch, synchronous=True)
        return bool(points)

    def _set_tags(self, run: "Run", tags: Mapping[str, str]) -> bool:
        from mlflow.entities import RunTag

        stale = [name for name in run.data.tags if name not in tags and (name.startswith(PREFIX) or name == COMMIT)]
        for name in stale:
            self._client.delete_tag(run.info.run_id, name)
        new = [RunTag(name, value) for name, value in tags.items() if run.data.tags.get(name) != value]
        for batch in limits.batches(new, limits.TAGS_PER_BATCH):
            self._client.log_batch(run.info.run_id, tags=batch, synchronous=True)
        return bool(stale or new)

    def _set_status(self, run: "Run", contents: RunContents) -> bool:
        if run.info.status == contents.status and (contents.status == RUNNING or run.info.end_time == contents.ended):
            return False
        if contents.status == RUNNING:
            self._client.update_run(run.info.run_id, RUNNING)
        else:
            self._client.set_terminated(run.info.run_id, contents.status, contents.ended)
        return True


def _can_grow_into(run: "Run", held: Sequence[Point], contents: RunContents) -> bool:
    """Whether adding to a run is enough. MLflow can neither change nor remove a parameter, a point or an input."""
    ours = {data for data, is_ours in _inputs_in(run).items() if is_ours}
    return (
        all(run.data.params.get(name, value) == value for name, value in contents.parameters.items())
        and set(map(_as_stored, held)) <= set(map(_as_stored, _points(contents.metrics)))
        and ours <= {(data.name, data.digest) for data in contents.inputs}
    )


def _points(metrics: Mapping[str, Sequence[float]]) -> list[Point]:
    return [(name, step, value) for name, values in metrics.items() for step, value in enumerate(values, FIRST_EPOCH)]


def _as_stored(point: Point) -> tuple[str, int, float | None]:
    """For comparing. NaN equals nothing, and MLflow's databases turn infinity into the largest number."""
    name, step, value = point
    return name, step, None if math.isnan(value) else max(-sys.float_info.max, min(value, sys.float_info.max))


def _inputs_in(run: "Run") -> dict[tuple[str, str], bool]:
    """The name and digest of each of a run's inputs, and whether an export wrote it."""
    inputs = run.inputs.dataset_inputs if run.inputs else ()
    return {(i.dataset.name, i.dataset.digest): any(tag.key == _OUR_INPUT for tag in i.tags) for i in inputs}


def _dataset_input(data: DatasetInput) -> Any:
    from mlflow.entities import Dataset, DatasetInput, InputTag

    dataset = Dataset(data.name, data.digest, scheme_of(data.uri) or "local", json.dumps({"uri": data.uri}))
    return DatasetInput(dataset, [InputTag(_OUR_INPUT, "true")])
