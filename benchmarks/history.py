"""Grow a store by copying its last run. Stock TFX would take days to write ten thousand."""

import copy
import dataclasses
import shutil
import uuid
from pathlib import Path
from typing import Any

from ml_metadata.proto import metadata_store_pb2 as mlmd

from kubeflow_adapter.store import StoredTrial, names
from kubeflow_adapter.store.backend import batches
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.mlmd.protos import proto_of


def repeat_last_run(store: Store, times: int) -> None:
    """Each copy has its own run, executions and events, and its own artifacts where the run computed any."""
    run = max(store.mlmd.get_contexts_by_type(names.RUN), key=lambda context: context.id)
    executions = store.mlmd.get_executions_by_context(run.id)[::-1]
    events = {e.id: store.mlmd.get_events_by_execution_ids([e.id]) for e in executions}
    shared = {e.id: [c.id for c in store.mlmd.get_contexts_by_execution(e.id) if c.id != run.id] for e in executions}
    computed = [e for e in executions if e.last_known_state == e.COMPLETE]
    outputs = (v.artifact_id for v in store.events_of_executions(e.id for e in computed) if v.side == "output")
    made = {artifact.id: artifact for artifact in store.mlmd.get_artifacts_by_id(set(outputs))}
    for batch in batches(range(times)):
        runs = store.mlmd.put_contexts([_copy_of(run) for _ in batch])
        copies = {e.id: store.mlmd.put_executions([_copy_of(e) for _ in batch]) for e in executions}
        artifacts = {a.id: store.mlmd.put_artifacts([_copy_of(a) for _ in batch]) for a in made.values()}
        new_events, attributions, associations = [], set(), []
        for at, execution in ((at, execution) for at in range(len(batch)) for execution in executions):
            groups, own = [runs[at], *shared[execution.id]], copies[execution.id][at]
            associations += [{"context_id": group, "execution_id": own} for group in groups]
            for event in map(copy.deepcopy, events[execution.id]):
                event.execution_id = own
                event.artifact_id = artifacts[event.artifact_id][at] if event.artifact_id in made else event.artifact_id
                new_events.append(event)
                attributions |= {(group, event.artifact_id) for group in groups}
        store.mlmd.put_events(new_events)
        store.mlmd.put_attributions_and_associations(
            [mlmd.Attribution(context_id=group, artifact_id=artifact) for group, artifact in attributions],
            [mlmd.Association(**association) for association in associations],
        )


def repeat_last_trial(store: Store, times: int) -> None:
    """Each copy has its own context and executions, and its own model with its files. It shares the other outputs."""
    trial = store.contexts_of_type(StoredTrial, names.TRIAL)[-1]
    experiment, executions = store.experiment_of(trial), store.executions_in(trial)
    events = {e.id: store.mlmd.get_events_by_execution_ids([e.id]) for e in executions}
    (model,) = (proto_of(artifact) for artifact in store.artifacts_in(trial) if artifact.type == names.MODEL)
    for batch in batches(range(times)):
        trials = [_copy_of(proto_of(trial)) for _ in batch]
        for twin in trials:
            twin.custom_properties["name"].string_value = twin.name
        trial_ids = store.mlmd.put_contexts(trials)
        store.mlmd.put_parent_contexts([mlmd.ParentContext(child_id=i, parent_id=experiment.id) for i in trial_ids])
        for execution in executions:
            twins = []
            for trial_id in trial_ids:
                execution.record = dataclasses.replace(execution.record, trial_id=trial_id)
                twins.append(_copy_of(proto_of(execution)))
            ids, models = store.mlmd.put_executions(twins), [_copy_of(model) for _ in batch]
            if any(event.artifact_id == model.id for event in events[execution.id]):
                for twin, own in zip(models, ids, strict=True):
                    twin.uri = str(shutil.copytree(model.uri, Path(model.uri).with_name(f"{own}-00000000")))
                for twin, model_id in zip(models, store.mlmd.put_artifacts(models), strict=True):
                    twin.id = model_id
            new_events = []
            for own, twin in zip(ids, models, strict=True):
                for event in map(copy.deepcopy, events[execution.id]):
                    event.execution_id = own
                    event.artifact_id = twin.id if event.artifact_id == model.id else event.artifact_id
                    new_events.append(event)
            store.mlmd.put_events(new_events)
            links = [mlmd.Association(context_id=c, execution_id=e) for c, e in zip(trial_ids, ids, strict=True)]
            store.mlmd.put_attributions_and_associations([], links)


def _copy_of(node: Any) -> Any:
    twin = copy.deepcopy(node)
    for field in ("id", "external_id"):
        twin.ClearField(field)
    twin.name = uuid.uuid4().hex
    return twin
