"""Whether an earlier execution's outputs can still be handed on.

A step may also write files outside the root, and hand them on by their path. Any other run may write over those.
"""

import os
from collections.abc import Mapping

from kubeflow_adapter import redaction
from kubeflow_adapter.cache import data
from kubeflow_adapter.cache.outputs import first_changed
from kubeflow_adapter.files import is_staged, is_within, matching
from kubeflow_adapter.store import Artifacts, ArtifactState, Execution, StoredArtifact, all_of, names
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.steps import outputs_of
from kubeflow_adapter.values import texts_in

_MOST_TEXTS = 1000


def usable_outputs(store: Store, computed: Execution, may_have_more: bool = True) -> tuple[Artifacts, str | None]:
    """An execution's outputs, and the reason if they can no longer be handed on.

    Args:
        may_have_more: Whether files that have been added to them are put up with, since they cannot be made again.
    """
    outputs = outputs_of(store, computed)
    if not computed.has_succeeded:
        return outputs, f"execution {computed.id} is no longer marked complete"
    if deleted := next(filter(_is_deleted, all_of(outputs)), None):
        return (outputs, f"{deleted.uri} {'was removed by gc' if deleted.was_collected else 'is marked as deleted'}")
    if overwritten := first_overwritten(store, computed):
        return outputs, f"{overwritten} has been written over, or removed"
    if lost := _never_uploaded(computed, outputs):
        return outputs, f"{lost} was never uploaded"
    missing = first_changed(computed.files, store, may_have_more)
    return outputs, f"{missing} is missing or damaged" if missing else None


def _never_uploaded(computed: Execution, outputs: Artifacts) -> str:
    """Earlier releases left a local task's outputs for gs:// on its disk. Now at least their folder is stored."""
    if computed.files or computed.kfp_run_id or not is_staged(computed.root):
        return ""
    return next((a.uri for a in all_of(outputs) if a.is_without_files and is_within(a.uri, [computed.root])), "")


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


def handed_files_in(outputs: Artifacts, root: str, since_ns: int, hidden: Mapping[str, str]) -> dict[str, str]:
    """The digest of each file or folder that an output names, and that has been written since the step began."""
    values = (a.value if a.type == names.PARAMETER else a.uri for a in all_of(outputs))
    texts = [text for value in values for text in texts_in(value)][:_MOST_TEXTS]
    paths = {os.path.abspath(text) for text in texts if text.isprintable() and os.path.exists(text)}
    return {
        path: _handed_digest(path, None)
        for path in sorted(paths)
        if not (is_within(path, [root]) or is_within(os.getcwd(), [path]) or is_within(root, [path]))
        and redaction.redacted(path, hidden) == path
        and any(os.stat(file).st_ctime_ns >= since_ns for file in matching(path))
    }


def first_overwritten(store: Store, computed: Execution) -> str | None:
    then = computed.handed_files
    return next(
        (path for path, was in then.items() if not os.path.exists(path) or _handed_digest(path, store) != was), None
    )


def _handed_digest(path: str, store: Store | None) -> str:
    return data.folder_digest(path, store) if os.path.isdir(path) else data.content_digest(path, store)
