"""From an artifact, a file or a pod forward, to all that depends on it."""

import os
from collections.abc import Iterable

from kubeflow_adapter.errors import NotFound, suggest
from kubeflow_adapter.files import absolute, is_within, local_among
from kubeflow_adapter.lineage import backward, trials
from kubeflow_adapter.lineage.steps import read_steps
from kubeflow_adapter.results import EXECUTED, Impact, Step
from kubeflow_adapter.store import Execution, StoredTrial, names
from kubeflow_adapter.store.client import Store

_PARTS_WITH_CONTENT = ("file", "module", "script")


def of_artifact(store: Store, reference: int | str | os.PathLike[str]) -> Impact:
    """An id stands for one artifact. A path stands for every version of what was ever there."""
    text = str(reference)
    if backward.is_id(text) and not os.path.exists(text):
        return _spread(store, text, [], {backward.find_artifact(store, text).id})
    path = absolute(text).rstrip("/") or "/"
    forms = {path, *map(os.path.realpath, local_among([path]))}
    readers = [execution for execution in store.every_execution() if _read_any(execution, forms)]
    try:
        found = backward.find_artifact(store, text)
    except NotFound:
        if not readers:
            raise NotFound(f"No step in {store.location} read or wrote {text}. Check the path, and --store.") from None
        return _spread(store, path, readers, set())
    return _spread(store, path, readers, {artifact.id for artifact in store.artifacts_at(found.uri)})


def of_pod(store: Store, pod: str, namespace: str | None) -> Impact:
    """What the pod computed is followed. What it only reused is not its work."""
    ran = [execution for execution in store.executions_of_pod(pod) if pod and namespace in (None, execution.namespace)]
    if not ran:
        known = {execution.pod for execution in store.every_execution() if namespace in (None, execution.namespace)}
        raise NotFound(f"No step in {store.location} ran in the pod {pod}. {suggest(pod, known - {''}, 'Pods')}")
    return _spread(store, f"pod {pod}", ran, set())


def _spread(store: Store, subject: str, first: Iterable[Execution], artifacts: set[int]) -> Impact:
    executions = {execution.id: execution for execution in first}
    steps = read_steps(store, executions.values())
    reached = artifacts | _computed_by(steps)
    # These are the steps that took an artifact, and also those that reused the step that made it.
    around = store.executions_downstream(reached)
    others = read_steps(store, (execution for execution in around.values() if execution.id not in executions))
    for step in _dependent(others, reached):
        executions[step.execution_id or 0] = around[step.execution_id or 0]
        steps.append(step)
    reached |= _computed_by(steps)
    made = {a.id: a for step in steps for a in step.made() if a.id in reached - artifacts}
    dependent = [artifact for _, artifact in sorted(made.items())]
    trial_ids = {store.record_of(execution).trial_id for execution in executions.values()}
    contexts = store.contexts(StoredTrial, filter(None, trial_ids))
    return Impact(
        subject=subject,
        trials=[trials.read_trial(store, context) for context in contexts],
        models=[artifact for artifact in dependent if artifact.type == names.MODEL],
        pushed_models=[artifact for artifact in dependent if artifact.pushed_to],
        artifacts=dependent,
        steps=sorted(steps, key=lambda step: step.execution_id or 0),
    )


def _computed_by(steps: Iterable[Step]) -> set[int]:
    return {artifact.id for step in steps if step.state == EXECUTED for artifact in step.made()}


def _dependent(steps: Iterable[Step], artifacts: set[int]) -> list[Step]:
    """Those that depend on these artifacts, however indirectly. The step that made one does not depend on it."""
    users: dict[int, list[Step]] = {}
    for step in steps:
        for artifact in [*step.taken(), *(step.made() if step.state != EXECUTED else ())]:
            users.setdefault(artifact.id, []).append(step)
    found: dict[int | None, Step] = {}
    pending = set(artifacts)
    while pending:
        new = users.pop(pending.pop(), [])
        found |= {step.execution_id: step for step in new}
        pending |= _computed_by(new) & users.keys()
    return list(found.values())


def _read_any(execution: Execution, paths: set[str]) -> bool:
    """Whether it read a path as data, or ran code from it."""
    seen = execution.dependencies
    read = (name for part in _PARTS_WITH_CONTENT for name in seen.record.get(part, ()))
    sources = [*execution.sources, *(absolute(os.path.expanduser(name), seen.folder) for name in read)]
    if any(is_within(source, paths) or any(is_within(path, [source]) for path in paths) for source in sources):
        return True
    if not any(path.endswith(".py") for path in paths):
        return False
    # A key names code from its import root, so any checkout's copy of the file counts.
    code = [*execution.key_parts.get("code", ()), *seen.code]
    return any(path.endswith("/" + label.partition(":")[0].partition("#")[0]) for label in code for path in paths)
