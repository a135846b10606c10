"""Whether a stored result still stands, and how to explain it when a step has to be computed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from kubeflow_adapter.cache import data, key
from kubeflow_adapter.cache.watching.dependencies import changes_to, hold_without_loading
from kubeflow_adapter.cache.watching.loading import Loading
from kubeflow_adapter.cache.watching.record import Project
from kubeflow_adapter.files import absolute, exists
from kubeflow_adapter.pipeline import Node, Plan, Role
from kubeflow_adapter.results import Change
from kubeflow_adapter.store import Artifacts, Execution, Parts, all_of, notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.facts import Facts
from kubeflow_adapter.store.steps import computed_for

_WEAKER = "an earlier release computed it, whose key was weaker"


class NeedsCode(Exception):
    """The step cannot go on without the user's code, which this process has not loaded."""


@dataclass(frozen=True)
class Miss:
    """Why a stored result cannot be reused."""

    reason: str
    changes: Sequence[Change] = ()
    compared_with: int | None = None  # The id of the execution that `changes` start from.
    is_final: bool = False  # Whether it is the whole reason, whatever differs from other runs.


def outdated(
    computed: Execution,
    node: Node,
    inputs: Artifacts,
    project: Project,
    loading: Loading | str,
    facts: Facts,
    is_pinned: bool,
) -> Miss | None:
    """Why a result with the right key cannot be reused, or None if all that its step read and ran is unchanged.

    Args:
        loading: What loading the pipeline did. A compiled task that has not loaded it gives its arguments' digest.
        is_pinned: The experiment keeps to this result, so that a mere doubt is no reason to fetch other data.
    """
    if _is_weaker(computed):
        return None if is_pinned else Miss(_WEAKER, compared_with=computed.id)
    then = computed.dependencies
    if not {artifact.id for artifact in all_of(inputs)}.issuperset(then.bound_to):
        return Miss("its outputs name an input that has been made anew", compared_with=computed.id)
    if is_pinned:
        then = replace(then, record=project.essentials_of(then.record))
    if isinstance(loading, str):
        if not hold_without_loading(then, project, loading):
            raise NeedsCode
        changes = []
    else:
        changes = changes_to(then, node.code, loading, project)
    # The files are as the result needs them. In an experiment, they must also be as its other trials saw them.
    changes = changes or facts.changes_to(project.contents_in(then.record))
    return Miss(key.summary(changes), changes, computed.id) if changes else None


def _is_weaker(computed: Execution) -> bool:
    return not computed.dependencies.watcher


def explained(
    store: Store,
    plan: Plan,
    node: Node,
    parts: Parts,
    is_trial: bool,
    rejected: Miss | None,
    check: Callable[[Execution], Miss | None],
) -> Miss:
    """Compare with the step that the user has in mind. The reason is empty if there is none, or no difference.

    Args:
        rejected: What is wrong with the newest result for this very key, if there is one.
        check: Tells the same of another result.
    """
    last = _last_step(store, plan, node, is_trial)
    if last is None or (rejected and rejected.is_final):
        return rejected or Miss("")
    computed = computed_for(store, last)
    changes = key.changes(last.key_parts, parts)
    changes = [change for change in changes if not _is_only_left_behind(plan, change)] or changes
    if node.role is Role.COMPONENT and _is_weaker(computed):
        return Miss(_WEAKER, changes, last.id)
    if not changes and rejected and (miss := check(computed)):
        return Miss(miss.reason, miss.changes, last.id)
    return Miss(key.summary(changes), changes, last.id) if changes or not rejected else rejected


def _last_step(store: Store, plan: Plan, node: Node, is_trial: bool) -> Execution | None:
    """For a trial, whoever last computed the node. For any other run, its last step that was not a trial's."""
    subjects = [notes.last_ordinary(plan.name, node.id), notes.last_computed(plan.name, node.id)]
    ordinary, computed = store.notes(subjects)
    last_id = computed if is_trial else ordinary or computed
    last = store.execution(last_id) if last_id else None
    return None if last is None or (not is_trial and last.record.trial_id) else last


def _is_only_left_behind(plan: Plan, change: Change) -> bool:
    """Whether a data file is no longer read, as when a newer span has come, and yet is still there."""
    if change.part != "data" or change.after is not None:
        return False
    path = absolute(change.name.removesuffix(data.ALL_FILES), plan.folder)
    return exists(path)
