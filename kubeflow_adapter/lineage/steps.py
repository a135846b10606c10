"""Turn executions into `Step`s, whether we, `record_step` or stock TFX wrote them."""

import re
from collections.abc import Iterable, Mapping, Sequence

from kubeflow_adapter.results import EXECUTED, FAILED, REUSED, Artifact, Author, Step
from kubeflow_adapter.store import Artifacts, ArtifactState, Execution, State, StepRecord, StoredArtifact, names, notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.steps import Links, links_of, outputs_among

_STATES = {State.COMPLETE: EXECUTED, State.CACHED: REUSED}


def artifact_of(stored: StoredArtifact) -> Artifact:
    pushed_to = stored.pushed_to or None
    value = stored.value if stored.type == names.PARAMETER else None
    is_gone, metadata = stored.state == ArtifactState.DELETED, stored.metadata
    saved_at = f"{stored.uri.rpartition('/')[0]}/{stored.saved_as}".removesuffix("/.") if stored.saved_as else None
    return Artifact(stored.id, stored.uri, stored.type, pushed_to, is_gone, value, metadata, saved_at)


def author_of(execution: Execution) -> Author:
    pod, trial = execution.pod, execution.trial_name
    record, namespace = execution.record, execution.namespace
    return Author(execution.id, pod or None, trial or None, record.run_id or None, namespace or None, record.log)


def step_of(execution: Execution, links: Links, computed: Execution | None, record: StepRecord | None = None) -> Step:
    """`computed` is the execution that made the outputs: this one, or the one that it reused."""
    record, author = record or execution.record, author_of(execution)
    state = _STATES.get(execution.state, FAILED)
    unfinished = execution.state in (State.NEW, State.RUNNING)
    original = computed.record if state == REUSED and computed is not None else StepRecord()
    return Step(
        node=record.node,
        state=state,
        execution_id=execution.id,
        pod=author.pod,
        trial=author.trial,
        computed_by=author_of(computed) if computed is not None and state != FAILED else None,
        outputs=_described(links.outputs),
        inputs=_described(links.inputs),
        reason=record.reason,
        notes=record.notes,
        metrics=execution.metrics,
        sources=record.sources,
        error="it is still running, or it died" if unfinished else record.error,
        run_id=record.run_id or None,
        kfp_run_id=execution.kfp_run_id or None,
        namespace=author.namespace,
        host=execution.host or None,
        log=record.log,
        attempt=record.attempt,
        dead=record.dead,
        started=record.started,
        waited=record.waited,
        ended=record.ended,
        saved_seconds=max((original.ended or 0) - original.started - original.waited, 0),
        why_source=record.why_source,
        watched_by=record.watched_by or original.watched_by,
        counts_for=record.counts_for,
        refused=record.refused,
        incidental=record.incidental,
        kept=record.kept,
    )


def read_steps(store: Store, executions: Iterable[Execution]) -> list[Step]:
    """The steps of executions, in a few calls however many there are.

    They are in the order of their pipeline, whichever ran first, and the attempts at one node are oldest first.
    """
    by_id = {execution.id: execution for execution in sorted(executions, key=lambda e: e.id)}
    links = links_of(store, by_id)
    records = {i: store.record_of(execution) for i, execution in by_id.items()}
    makers = {i: records[i].computed_by or _maker(store, e, links[i].outputs) for i, e in by_id.items()}
    known = by_id | store.executions(i for i in makers.values() if i and i not in by_id)
    ordered = sorted(by_id, key=lambda i: records[i].position)
    return [step_of(by_id[i], links[i], known.get(makers[i] or 0), records[i]) for i in ordered]


def producers_of(store: Store, artifact_ids: Sequence[int]) -> dict[int, int]:
    """The execution that computed each artifact, where one is known."""
    noted = store.notes(map(notes.producer, artifact_ids))
    found = {a: execution_id for a, execution_id in zip(artifact_ids, noted, strict=True) if execution_id}
    # A step that reuses an artifact also has it as an output, but only after the step that made it.
    for artifact_id, execution_id in outputs_among(store, set(artifact_ids) - set(found)):
        found.setdefault(artifact_id, execution_id)
    return found


def latest_attempts(steps: Iterable[Step]) -> list[Step]:
    """Each node's last attempt, from steps in the order that `read_steps` gives."""
    return list({step.node: step for step in steps}.values())


def metrics_of_run(steps: Iterable[Step]) -> dict[str, Sequence[str]]:
    """If several steps report one name, the last that counts gives it. For a loop, it is the mean over the items."""
    steps, by_node = list(steps), dict[tuple[str, str], list[Sequence[str]]]()
    # A trial that was stopped early has only the curve of a step that comes before the one that counts.
    is_whole = all(step.state != FAILED for step in steps)
    for step in steps:
        logged = {name: values for name, values in step.metrics.items() if name not in step.incidental}
        metrics = {name: values for name, values in logged.items() if step.counts_for.get(name, True) or not is_whole}
        metrics |= {name: step.metrics[own] for name, own in step.counts_for.items() if own in step.metrics}
        for name, values in metrics.items():
            by_node.setdefault((name, re.sub(r"(\.[0-9]+)+$", "", step.node)), []).append(values)
    return {name: _mean(items) for (name, _), items in by_node.items()}


def _mean(curves: Sequence[Sequence[str]]) -> Sequence[str]:
    """Report by report. If the items did not report equally often, their last reports count."""
    if len(curves) == 1:
        return curves[0]
    curves = curves if len(set(map(len, curves))) == 1 else [curve[-1:] for curve in curves]
    return [repr(sum(map(float, reports)) / len(curves)) for reports in zip(*curves, strict=True)]


def _maker(store: Store, execution: Execution, outputs: Artifacts) -> int | None:
    if execution.state != State.CACHED:
        return execution.id
    made = [artifact.id for members in outputs.values() for artifact in members]
    return next(iter(producers_of(store, made[:1]).values()), None)


def _described(artifacts: Artifacts) -> Mapping[str, list[Artifact]]:
    return {key: [artifact_of(artifact) for artifact in members] for key, members in sorted(artifacts.items())}
