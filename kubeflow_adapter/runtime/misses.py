"""Whether a stored result still stands, and how to explain it when a step has to be computed."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kubeflow_adapter import storage
from kubeflow_adapter.cache import data, key
from kubeflow_adapter.observation.dependencies import Dependencies
from kubeflow_adapter.pipeline.plan import Node, Role
from kubeflow_adapter.results import Change
from kubeflow_adapter.runtime import private_files
from kubeflow_adapter.runtime.frontend import NeedsCode
from kubeflow_adapter.runtime.reuse import computed_for
from kubeflow_adapter.runtime.run import Run
from kubeflow_adapter.store import names, notes
from kubeflow_adapter.store.client import json_of, text_of
from kubeflow_adapter.store.queries import Execution
from kubeflow_adapter.store.steps import Artifacts, StepRecord, all_of, outputs_of

_WEAKER = "an earlier release computed it, whose key was weaker"


@dataclass(frozen=True)
class Miss:
    """
    Attributes:
        compared_with: The id of the execution that `changes` start from.
        is_final: Whether it is the whole reason, whatever differs from other runs.
    """

    reason: str
    changes: Sequence[Change] = ()
    compared_with: int | None = None
    is_final: bool = False


def outdated(run: Run, node: Node, inputs: Artifacts, computed: Execution, is_pinned: bool = False) -> Miss | None:
    """Why a result with the right key cannot be reused, or None if all that its step read and ran is unchanged.

    Args:
        is_pinned: The experiment keeps to this result, so that a mere doubt is no reason to fetch other data.
    """
    if node.role is not Role.COMPONENT:
        return None
    if (node.touches_production or _has_deployed(run, node, computed)) and (cause := _undone(run, node, computed)):
        return Miss(cause, compared_with=computed.id)
    if deployer := _deployed_since(run, node, computed):
        return Miss(f"it follows {deployer}, which has run since", compared_with=computed.id)
    if _is_weaker(computed):
        return None if is_pinned else Miss(_WEAKER, compared_with=computed.id)
    then = Dependencies.parse(text_of(computed, names.DEPENDENCIES))
    if not {artifact.id for artifact in all_of(inputs)}.issuperset(then.bound_to):
        return Miss("its outputs name an input that has been made anew", compared_with=computed.id)
    project = replace(run.project, view=private_files.view_for(run, node))
    if is_pinned:
        then = replace(then, record=project.essentials_of(then.record))
    if run.loading is None:
        if not then.hold_without_loading(project, run.setup.arguments_digest):
            raise NeedsCode
        changes = []
    else:
        changes = then.changes(node.code, run.loading, project)
    # The files are as the result needs them. In an experiment, they must also be as its other trials saw them.
    changes = changes or run.memory.changes_to(project.contents_in(then.record))
    return Miss(key.summary(changes), changes, computed.id) if changes else None


def _has_deployed(run: Run, node: Node, computed: Execution) -> bool:
    """For a step that is not marked. One that only turns its inputs into files is a step like any other."""
    if not (run.rules.touches_production and run.plan.may_deploy(node)):
        return False
    return StepRecord.of(computed).acted or (run.changes_served and not node.makes_files)


def _is_weaker(computed: Execution) -> bool:
    return not json_of(computed, names.DEPENDENCIES, {}).get("watcher")


def _undone(run: Run, node: Node, computed: Execution) -> str | None:
    """What a step did to production stands only until something else is done there."""
    if run.rules.touches_production and StepRecord.of(computed).was_private:
        return "it last ran away from production"
    if (run.store.note(notes.last_computed(run.plan.name, node.id)) or 0) > computed.id:
        return "it has run with other inputs since"
    push_id, position = run.store.note(notes.last_push(run.plan.name)) or (0, 0)
    predates_push = computed.id < push_id and node.position > position and not node.makes(names.PUSHED_MODEL)
    if predates_push or (run.changes_served and StepRecord.of(computed).run_id != run.run_id):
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
    folder, pushed = node.serving_folder, [text_of(artifact, names.PUSHED_DESTINATION) for artifact in all_of(outputs)]
    if folder is None or not any(pushed):
        return True
    newest = storage.absolute(os.path.join(folder, str(max(storage.versions_in(folder), default=0))))
    return any(storage.is_within(storage.absolute(place), [newest]) for place in filter(None, pushed))


def explained(run: Run, node: Node, inputs: Artifacts, parts: key.Parts, rejected: Miss | None) -> Miss:
    """Compare with the step that the user has in mind. The reason is empty if there is none, or no difference.

    Args:
        rejected: What is wrong with the newest result for this very key, if there is one.
    """
    last = _last_step(run, node)
    if last is None:
        return rejected or Miss("")
    computed = computed_for(run.store, last)
    if rejected and rejected.is_final:
        return rejected
    changes = key.changes(json_of(last, names.KEY_PARTS), parts)
    changes = [change for change in changes if not _is_only_left_behind(run, change)] or changes
    if node.role is Role.COMPONENT and _is_weaker(computed):
        return Miss(_WEAKER, changes, last.id)
    if not changes and rejected and (miss := outdated(run, node, inputs, computed)):
        return Miss(miss.reason, miss.changes, last.id)
    return Miss(key.summary(changes), changes, last.id) if changes or not rejected else rejected


def _last_step(run: Run, node: Node) -> Execution | None:
    """For a trial, whoever last computed the node. For any other run, its last step that was not a trial's."""
    subjects = [notes.last_ordinary(run.plan.name, node.id), notes.last_computed(run.plan.name, node.id)]
    ordinary, computed = run.store.notes(subjects)
    last_id = computed if run.trial else ordinary or computed
    last = run.store.execution(last_id) if last_id else None
    return None if last is None or (not run.trial and StepRecord.of(last).trial_id) else last


def _is_only_left_behind(run: Run, change: Change) -> bool:
    """Whether a data file is no longer read, as when a newer span has come, and yet is still there."""
    if change.part != "data" or change.after is not None:
        return False
    path = storage.absolute(change.name.removesuffix(data.ALL_FILES), run.plan.folder)
    return storage.exists(path)
