"""Whether an earlier execution's outputs can still be handed on."""

import dataclasses

from kubeflow_adapter import redaction
from kubeflow_adapter.cache.outputs import first_changed
from kubeflow_adapter.lineage.steps import read_steps
from kubeflow_adapter.results import REUSED, Step
from kubeflow_adapter.runtime import handed_files
from kubeflow_adapter.runtime.run import Run
from kubeflow_adapter.store import names
from kubeflow_adapter.store.client import Store, json_of, text_of
from kubeflow_adapter.store.queries import Execution, StoredArtifact
from kubeflow_adapter.store.steps import Artifacts, StepRecord, all_of, has_succeeded, outputs_of


def usable_outputs(store: Store, computed: Execution, may_have_more: bool = True) -> tuple[Artifacts, str | None]:
    """An execution's outputs, and the reason if they can no longer be handed on.

    Args:
        may_have_more: Whether files that have been added to them are put up with, since they cannot be made again.
    """
    outputs = outputs_of(store, computed)
    if not has_succeeded(computed):
        return outputs, f"execution {computed.id} is no longer marked complete"
    if deleted := next(filter(_is_deleted, all_of(outputs)), None):
        return (
            outputs,
            f"{deleted.uri} {'was removed by gc' if text_of(deleted, names.COLLECTED) else 'is marked as deleted'}",
        )
    if overwritten := handed_files.first_overwritten(store, computed):
        return outputs, f"{overwritten} has been written over, or removed"
    missing = first_changed(json_of(computed, names.FILES, {}), store, may_have_more)
    return outputs, f"{missing} is missing or damaged" if missing else None


def secret_lacking_in(outputs: Artifacts) -> str:
    values = (value.string_value for artifact in all_of(outputs) for value in artifact.custom_properties.values())
    return redaction.lacking_in([*values, *(artifact.uri for artifact in all_of(outputs))])


def is_being_removed(store: Store, computed: Execution, outputs: Artifacts) -> bool:
    """Ask this after a reuse has been stored.

    `gc` first marks a trial's outputs and then looks for their users. We do it the other way round, so at least one
    of the two sees the other.
    """
    ids = [artifact.id for artifact in all_of(outputs)] if StepRecord.of(computed).trial_id else []
    return any(map(_is_deleted, store.artifacts(ids).values()))


def _is_deleted(artifact: StoredArtifact) -> bool:
    return artifact.state not in (artifact.LIVE, artifact.UNKNOWN)


def computed_for(store: Store, execution: Execution) -> Execution:
    """The execution that computed this one's outputs: itself, or the one that it reused."""
    original = StepRecord.of(execution).computed_by
    return store.execution(original) if original else execution


def resumed(run: Run, execution: Execution, outputs: Artifacts) -> Step:
    """A step that this run finished before it was interrupted. Nothing is written."""
    (step,) = read_steps(run.store, [execution])
    run.outputs[step.node] = outputs
    run.db_manager = StepRecord.of(computed_for(run.store, execution)).db_manager or run.db_manager
    return dataclasses.replace(step, state=REUSED, reason="this run had already finished it")
