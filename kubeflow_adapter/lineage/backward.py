"""From an artifact back to the steps, the trial and the data that made it."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence

from kubeflow_adapter.errors import NotFound, suggest
from kubeflow_adapter.files.paths import spellings, with_folders_above
from kubeflow_adapter.lineage import origins, trials
from kubeflow_adapter.lineage.steps import artifact_of, author_of, producers_of, read_steps
from kubeflow_adapter.results import EXECUTED, SKIPPED, Author, Step, Trace, Why
from kubeflow_adapter.store import State, StepRecord, StoredArtifact, names, notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.steps import outputs_among


def find_artifact(store: Store, reference: int | str | os.PathLike[str]) -> StoredArtifact:
    """By id, or by a path in or under an artifact or a pushed model. Of several at one path, the newest."""
    text = str(reference)
    if is_id(text):
        if found := store.artifacts([int(text)]):
            return found[int(text)]
        if not os.path.exists(text):
            raise NotFound(f"There is no artifact {text} in {store.location}. `trials` lists models' paths.")
    versions = [name for name in os.listdir(text) if name.isdigit()] if os.path.isdir(text) else []
    # A serving folder stands for its highest version, as it does for TensorFlow Serving.
    newest = os.path.abspath(os.path.join(text, max(versions, key=int))) if versions else None
    if newest and (pushed := store.note(notes.pushed(newest))):
        return store.artifacts([pushed])[pushed]
    paths = list(enclosing(text))
    for path, pushed in zip(paths, store.notes(map(notes.pushed, paths)), strict=True):
        if pushed:
            return store.artifacts([pushed])[pushed]
        if stored := [artifact for form in (path, path + "/") for artifact in store.artifacts_at(form)]:
            return max(stored, key=lambda artifact: artifact.id)
    for folder in paths:  # A KFP task may have saved beside ROOT/TASK/OUTPUT/ATTEMPT/OUTPUT.
        own = store.artifacts_at(f"{folder}/{os.path.basename(os.path.dirname(folder))}")
        if beside := [artifact for artifact in own if artifact.schema]:
            return max(beside, key=lambda artifact: artifact.id)
    # Stock TFX leaves no note of a destination.
    for artifact in reversed(store.artifacts_of_type(names.PUSHED_MODEL)):
        destination = artifact.pushed_to
        if destination and (destination in paths or os.path.dirname(destination) == paths[0]):
            return artifact
    raise NotFound(f"{text} is in no artifact of {store.location}. Check the path, and --store.")


def is_id(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 19


def enclosing(path: str) -> Iterable[str]:
    """A path and the folders above it, innermost first, in each way that it may have been stored."""
    return dict.fromkeys(folder for form in spellings(path) for folder in with_folders_above(form)) or {path: None}


def trace(store: Store, artifact: StoredArtifact, reusers: bool) -> Trace:
    steps: dict[int, Step] = {}
    runs: dict[str, list[Step]] = {}
    records: dict[int, StepRecord] = {}
    # Each artifact is followed within the run that used it, so that the trace shows what that run reused.
    pending: list[tuple[int, str | None]] = [(artifact.id, None)]
    seen = set()
    while pending:
        artifact_id, run_id = pending.pop(0)
        if artifact_id in seen:
            continue
        seen.add(artifact_id)
        in_run = [s for s in runs.get(run_id or "", ()) if any(a.id == artifact_id for a in s.made())]
        step = in_run[-1] if in_run else _producing_step(store, artifact_id)
        if step is None or step.execution_id is None:
            continue
        if step.run_id and step.run_id not in runs:
            runs[step.run_id] = run_steps(store, step.run_id)
        if step.execution_id not in steps:
            steps[step.execution_id] = _with_history(store, step, runs.get(step.run_id or "", []), reusers)
            records[step.execution_id] = store.record_of(store.execution(step.execution_id))
        pending += [(a.id, step.run_id) for a in step.made_from()]
    last = next(iter(records.values()), StepRecord())
    trial_id = last.trial_id or last.promoted_trial_id or _trial_of_model(store, steps.values())
    ordered = _fed_first(steps, records)
    taken = {a.id: a.uri for s in ordered for a in s.made_from()}
    made = {a.id for step in ordered for a in step.made()}
    sources = [uri for step in ordered for uri in step.sources] + [u for i, u in taken.items() if i not in made]
    trial = trials.read_trial(store, store.trial(trial_id)) if trial_id else None
    return origins.added_to(Trace(artifact_of(artifact), trial, ordered, list(dict.fromkeys(sources))), store)


def why(store: Store, run_or_trial: str, node: str, namespace: str | None) -> Why:
    steps = trials.steps_of(store, trials.find_run_or_trial(store, run_or_trial, namespace))
    attempts = [step for step in steps if step.node == node]
    if not attempts:
        run_ids = {step.run_id for step in steps if step.run_id} | {run_or_trial}
        if reason := next(filter(None, store.notes(notes.skipped(run_id, node) for run_id in run_ids)), None):
            return Why(Step(node, SKIPPED, reason=reason), [])
        raise NotFound(f"{run_or_trial} has no step {node}. {suggest(node, (s.node for s in steps), 'Its steps')}")
    step = _with_history(store, attempts[-1], steps, reusers=False)
    record = store.execution(step.execution_id or 0).record
    return Why(step, record.changes, author_of(store.execution(record.compared_with)) if record.compared_with else None)


def run_steps(store: Store, run_id: str) -> list[Step]:
    context = store.find_group(names.RUN, run_id)
    return trials.steps_of(store, context) if context else []


def _producing_step(store: Store, artifact_id: int) -> Step | None:
    executions = store.executions(producers_of(store, [artifact_id]).values())
    return next(iter(read_steps(store, executions.values())), None)


def _trial_of_model(store: Store, steps: Iterable[Step]) -> int | None:
    """An ordinary run may push a model that a trial computed."""
    for step in steps:
        if step.computed_by and origins.makes_model(step):
            return store.record_of(store.execution(step.computed_by.execution_id)).trial_id
    return None


def _with_history(store: Store, step: Step, run: Sequence[Step], reusers: bool) -> Step:
    author = step.computed_by
    if step.state != EXECUTED and author:  # Those who failed before the one who computed it count too.
        original = store.record_of(store.execution(author.execution_id))
        run = [*(run_steps(store, original.run_id) if original.attempt > 1 else ()), *run]
    earlier = {s.execution_id: s for s in run if s.node == step.node and not s.succeeded}
    earlier.pop(step.execution_id, None)
    return dataclasses.replace(
        step,
        earlier_attempts=list(earlier.values()),
        reused_by=_reusers(store, step) if reusers else (),
        kfp_task=_kfp_task(store, step),
    )


def _reusers(store: Store, step: Step) -> list[Author]:
    outputs = outputs_among(store, [artifact.id for artifact in step.made()[:1]])
    executions = store.executions(execution_id for _, execution_id in outputs)
    return [author_of(e) for _, e in sorted(executions.items()) if e.state == State.CACHED]


def _kfp_task(store: Store, step: Step) -> str | None:
    """KFP records each task as an execution of its own, in its run's context, with the pod's name."""
    context = store.find_group(names.KFP_RUN, step.kfp_run_id) if step.kfp_run_id else None
    tasks = reversed(store.executions_in(context)) if context else ()
    return next((task.kfp_task for task in tasks if task.kfp_identity("").pod_name == step.pod), None)


def _fed_first(steps: Mapping[int, Step], records: Mapping[int, StepRecord]) -> list[Step]:
    """Each step after those that fed it, and otherwise in the pipeline's order, whichever ran first."""

    def place(execution_id: int) -> tuple[int, int]:
        return records[execution_id].position, min((made.id for made in steps[execution_id].made()), default=0)

    makers = {artifact.id: execution_id for execution_id, step in steps.items() for artifact in step.made()}
    feeders = {i: {makers[taken.id] for taken in step.taken() if taken.id in makers} for i, step in steps.items()}
    waiting, ordered = sorted(steps, key=place), []
    while waiting:
        ready = next((i for i in waiting if feeders[i].isdisjoint(waiting)), waiting[0])
        waiting.remove(ready)
        ordered.append(steps[ready])
    return ordered
