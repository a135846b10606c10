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
from kubeflow_adapter.store.steps import executions_touching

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
    ran, known = [], set()
    for execution in store.every_execution():
        if namespace in (None, execution.namespace):
            known.add(name := execution.pod)
            if pod and name == pod:
                ran.append(execution)
    if not ran:
        raise NotFound(f"No step in {store.location} ran in the pod {pod}. {suggest(pod, known - {''}, 'Pods')}")
    return _spread(store, f"pod {pod}", ran, set())


def _spread(store: Store, subject: str, first: Iterable[Execution], artifacts: set[int]) -> Impact:
    executions = {execution.id: execution for execution in first}
    steps = read_steps(store, executions.values())
    reached = set(artifacts)
    pending = artifacts | _computed_by(steps)
    while pending:
        reached |= pending
        # These are the steps that took an artifact, and also those that reused the step that made it.
        new = store.executions(executions_touching(store, pending) - set(executions))
        found = [step for step in read_steps(store, new.values()) if _depends(step, reached)]
        executions |= {step.execution_id: new[step.execution_id] for step in found if step.execution_id}
        steps += found
        pending = _computed_by(found) - reached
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


def _depends(step: Step, artifacts: set[int]) -> bool:
    """The step that made an artifact does not depend on it."""
    return any(a.id in artifacts for a in [*step.taken(), *(step.made() if step.state != EXECUTED else ())])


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
