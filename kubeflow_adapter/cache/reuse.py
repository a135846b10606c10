"""Whether an earlier execution's outputs can still be handed on."""

from kubeflow_adapter.cache import handed_files
from kubeflow_adapter.cache.outputs import first_changed
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.records import Artifacts, ArtifactState, Execution, StoredArtifact, all_of
from kubeflow_adapter.store.steps import outputs_of


def usable_outputs(store: Store, computed: Execution, may_have_more: bool = True) -> tuple[Artifacts, str | None]:
    """An execution's outputs, and the reason if they can no longer be handed on.

    Args:
        may_have_more: Whether files that have been added to them are put up with, since they cannot be made again.
    """
    outputs = outputs_of(store, computed)
    if not computed.has_succeeded:
        return outputs, f"execution {computed.id} is no longer marked complete"
    if deleted := next(filter(_is_deleted, all_of(outputs)), None):
        return (
            outputs,
            f"{deleted.uri} {'was removed by gc' if deleted.was_collected else 'is marked as deleted'}",
        )
    if overwritten := handed_files.first_overwritten(store, computed):
        return outputs, f"{overwritten} has been written over, or removed"
    missing = first_changed(computed.files, store, may_have_more)
    return outputs, f"{missing} is missing or damaged" if missing else None


def secret_lacking_in(outputs: Artifacts) -> str:
    return next(filter(None, (artifact.lacking_secret() for artifact in all_of(outputs))), "")


def is_being_removed(store: Store, computed: Execution, outputs: Artifacts) -> bool:
    """Ask this after a reuse has been stored.

    `gc` first marks a trial's outputs and then looks for their users. We do it the other way round, so at least one
    of the two sees the other.
    """
    ids = [artifact.id for artifact in all_of(outputs)] if computed.record.trial_id else []
    return any(map(_is_deleted, store.artifacts(ids).values()))


def _is_deleted(artifact: StoredArtifact) -> bool:
    return artifact.state not in (ArtifactState.LIVE, ArtifactState.UNKNOWN)
