"""What a deploy step has left in production, and whether that still stands."""

import os
from collections.abc import Mapping, Sequence

from kubeflow_adapter import redaction
from kubeflow_adapter.files import absolute, file_system_for, is_within
from kubeflow_adapter.pipeline import Node
from kubeflow_adapter.runtime.run import Run
from kubeflow_adapter.store import Artifacts, Execution, all_of, names, notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.steps import outputs_of

_MOST_FILES = 200


def why_undone(run: Run, node: Node, computed: Execution) -> str | None:
    """Why a step has to run again for production's sake, though nothing that it depends on has changed."""
    if (node.touches_production or _has_deployed(run, node, computed)) and (cause := _undone(run, node, computed)):
        return cause
    deployer = _deployed_since(run, node, computed)
    return f"it follows {deployer}, which has run since" if deployer else None


def _has_deployed(run: Run, node: Node, computed: Execution) -> bool:
    """For a step that is not marked. One that only turns its inputs into files is a step like any other."""
    if not (run.rules.touches_production and run.plan.may_deploy(node)):
        return False
    return computed.record.acted or (run.changes_served and not node.makes_files)


def _undone(run: Run, node: Node, computed: Execution) -> str | None:
    """What a step did to production stands only until something else is done there."""
    if run.rules.touches_production and computed.record.was_private:
        return "it last ran away from production"
    if (run.store.note(notes.last_computed(run.plan.name, node.id)) or 0) > computed.id:
        return "it has run with other inputs since"
    push_id, position = run.store.note(notes.last_push(run.plan.name)) or (0, 0)
    predates_push = computed.id < push_id and node.position > position and not node.makes(names.PUSHED_MODEL)
    if predates_push or (run.changes_served and computed.record.run_id != run.run_id):
        return "the served model changes"
    return None if is_newest_version(node, outputs_of(run.store, computed)) else "a newer version is served"


def _deployed_since(run: Run, node: Node, computed: Execution) -> str | None:
    """A step that follows a deploy step, as to restart a server, may take no input from it."""
    before = run.plan.with_ancestors(other.id for other in run.plan.nodes if other.id in node.upstream)
    deployers = [other.id for other in run.plan.nodes if other.id in before and other.touches_production]
    latest = run.store.notes(notes.last_computed(run.plan.name, other) for other in deployers) if deployers else []
    return next((other for other, last in zip(deployers, latest, strict=True) if (last or 0) > computed.id), None)


def is_newest_version(node: Node, outputs: Artifacts) -> bool:
    """Whether what a node pushed is what a model server takes from its folder. True if it pushed to no folder."""
    folder, pushed = node.serving_folder, [artifact.pushed_to for artifact in all_of(outputs)]
    if folder is None or not any(pushed):
        return True
    newest = absolute(os.path.join(folder, str(max(file_system_for(folder).versions_in(folder), default=0))))
    return any(is_within(absolute(place), [newest]) for place in filter(None, pushed))


def note_deployed_files(store: Store, written: Sequence[str], inputs: Artifacts, hidden: Mapping[str, str]) -> None:
    """So that `trace` can start from the served file.

    With several models, or too many files, we cannot tell which is which, and no path leads to a model any more.
    """
    with_files = [artifact for artifact in all_of(inputs) if artifact.uri]
    models = [artifact for artifact in with_files if artifact.type == names.MODEL] or with_files
    files = [path for path in written if os.path.isfile(path) and redaction.redacted(path, hidden) == path]
    model_id = models[0].id if len(models) == 1 and len(files) <= _MOST_FILES else None
    for path, earlier in zip(files, store.notes(map(notes.pushed, files)), strict=True):
        if earlier != model_id:
            store.revise_note(notes.pushed(path), model_id)
