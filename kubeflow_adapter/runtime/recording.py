"""`record_step`: lineage for work that uses no TFX."""

import contextlib
import dataclasses
import functools
import os
import signal
import time
from collections.abc import Iterator, Mapping
from typing import Any

from kubeflow_adapter.cache import heartbeat
from kubeflow_adapter.experiment.objective import Assignment
from kubeflow_adapter.files import absolute
from kubeflow_adapter.files.paths import without_password
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.katib.collectors import Collector
from kubeflow_adapter.katib.sidecar import Sidecar
from kubeflow_adapter.pipeline.user_code import describe
from kubeflow_adapter.processes.reports import Reports, reporting_to
from kubeflow_adapter.processes.signals import Terminated, on_sigterm, raise_terminated
from kubeflow_adapter.results import EARLY_STOPPED
from kubeflow_adapter.runtime import metrics
from kubeflow_adapter.runtime.run import new_run_id, trial_run_id
from kubeflow_adapter.store import Artifacts, Context, RecordType, State, StepRecord, StoredArtifact, names
from kubeflow_adapter.store.attempts import ExecutionWriter, new_artifact
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.location import Location, StoreLike
from kubeflow_adapter.store.trials import ensure_groups
from kubeflow_adapter.values import as_text

Place = str | os.PathLike[str]

_this_process_run_id = functools.cache(new_run_id)


class RecordedStep:
    """What `record_step` gives its block. Add to it whatever was not known at the start."""

    def __init__(self) -> None:
        self.inputs: dict[str, str] = {}
        self.outputs: dict[str, tuple[str, str]] = {}

    def input(self, name: str, path: Place) -> None:
        """Record that the step read the file, folder or URL at `path`, under the given `name`."""
        self.inputs[name] = _as_stored(path)

    def output(self, name: str, path: Place, type: str | None = None) -> None:
        """Record that the step wrote `path`, under the given `name`.

        Without a `type`, an output named `model` is a Model, and so becomes the trial's model. Others are Datasets.
        """
        usual = names.MODEL if name == "model" else names.DATASET
        self.outputs[name] = _as_stored(path), type or usual

    def report_metrics(self, values: Mapping[str, Any]) -> None:
        """The same as the function `report_metrics`: `values` has each name, with one number."""
        metrics.report_metrics(values)


def _as_stored(path: Place) -> str:
    return without_password(absolute(os.fspath(path)))


@contextlib.contextmanager
def record_step(
    name: str,
    *,
    inputs: Mapping[str, Place] | None = None,
    outputs: Mapping[str, Place] | None = None,
    parameters: Mapping[str, Any] | None = None,
    store: StoreLike = None,
) -> Iterator[RecordedStep]:
    """Record a block as a step of the trial, pod and KFP run in the environment. Nothing is ever reused.

        with record_step("train", inputs={"data": "rows.csv"}, outputs={"model": "out"}, parameters={"rate": 0.1}):
            report_metrics({"loss": train()})

    An input that an earlier step gave as an output links the two. If the block raises, the step is recorded as failed.

    Args:
        name: The step's name in lineage.
        inputs: The files, folders or URLs that it reads, each under a name. A URL's password is not recorded.
        outputs: Those that it writes. One named `model` becomes the trial's model.
        parameters: Values to record with it. They also stand for the trial's, if the trial was given none.
        store: By default, KUBEFLOW_ADAPTER_STORE, or the store that KFP names, or the working folder's.
    """
    opened = Store.open(store or Location.named_by_environment())
    identity, assignment = Identity.from_environment(), Assignment.from_environment()
    texts = {key: as_text(value) for key, value in (parameters or {}).items()}
    groups = ensure_groups(opened, identity, assignment)
    if (trial := groups.trial) and texts and not assignment.parameters:
        with opened.editing(trial) as edited:
            edited.parameters = {**edited.parameters, **texts}
    run_id = trial_run_id(identity, assignment) if trial else identity.run_id or _this_process_run_id()
    run = opened.group(names.RUN, run_id)
    writer = ExecutionWriter(opened, RecordType(names.RECORDED_STEP), identity, [run, *groups.contexts])
    writer.set_parameters(texts)
    reason = "it was recorded by record_step"
    record = StepRecord(
        run_id=run_id, node=name, trial_id=trial.id if trial else None, reason=reason, started=time.time()
    )

    step, collector = RecordedStep(), Collector(identity, assignment)
    reports = Reports(collector.send_live)
    for key, path in (inputs or {}).items():
        step.input(key, path)
    for key, path in (outputs or {}).items():
        step.output(key, path)

    def end(state: State, made: Artifacts, error: str | None = None) -> None:
        writer.execution.metrics = reports.metrics
        taken = {key: [_input(opened, uri, run)] for key, uri in step.inputs.items()}
        writer.write(state, dataclasses.replace(record, error=error, ended=time.time()), taken, made)

    writer.write(State.RUNNING, record, {}, {})
    try:
        with (
            _raising_on_sigterm(),
            heartbeat.beating(opened, trial),
            contextlib.closing(reports),
            reporting_to(reports.file, reports.listener),
        ):
            yield step
    except Terminated as error:
        end(State.FAILED, {}, str(error))
        sidecar = Sidecar(identity.trial_name, assignment.collector)
        if trial and sidecar.stopped_the_trial():
            with opened.editing(trial) as edited:
                edited.state = EARLY_STOPPED
            sidecar.hand_marker_to_shell()
        signal.raise_signal(signal.SIGTERM)  # The program ends as it would have without us.
        raise
    except BaseException as error:
        end(State.FAILED, {}, describe(error))
        raise
    end(State.COMPLETE, {key: [new_artifact(opened, uri, kind)] for key, (uri, kind) in step.outputs.items()})
    collector.address = reports.db_manager
    collector.send(reports.metrics)


def _raising_on_sigterm() -> contextlib.AbstractContextManager[None]:
    """So that the step's end is recorded when its pod is deleted. A handler of the program's own is left alone."""
    has_own_handler = signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
    return contextlib.nullcontext() if has_own_handler else on_sigterm(raise_terminated)


def _input(store: Store, uri: str, run: Context) -> StoredArtifact:
    """The newest artifact at a path. This run's own come first, since each trial's pod may have a /tmp/data."""
    known = store.artifacts_at(uri)
    if len(known) > 1:
        own = {artifact.id for artifact in store.artifacts_in(run)}
        known = [artifact for artifact in known if artifact.id in own] or known
    return known[-1] if known else new_artifact(store, uri, names.DATASET)
