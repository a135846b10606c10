"""One attempt at a step, from the moment that it is stored as running to its result."""

import dataclasses
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kubeflow_adapter import redaction
from kubeflow_adapter.cache import key
from kubeflow_adapter.cache.index import lease_of
from kubeflow_adapter.cache.outputs import Inventory
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.lineage.steps import read_steps, step_of
from kubeflow_adapter.pipeline import Node
from kubeflow_adapter.pipeline.scoring import counts_for
from kubeflow_adapter.results import REUSED, Metrics, Step
from kubeflow_adapter.runtime.run import Run
from kubeflow_adapter.store import (
    Artifacts,
    Context,
    Dependencies,
    Execution,
    Parts,
    RecordType,
    State,
    StepRecord,
    Value,
    notes,
)
from kubeflow_adapter.store.attempts import ExecutionWriter, mark_dead
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.notes import Subject
from kubeflow_adapter.store.steps import Links, computed_for

_LONGEST_ERROR = 2000


@dataclass(frozen=True)
class Result:
    """All that computing a step has given and shown."""

    outputs: Artifacts
    dependencies: Dependencies
    files: Inventory = field(default_factory=dict)
    properties: Mapping[str, Value] = field(default_factory=dict)
    ran_as: Identity = field(default_factory=Identity)  # It may have had a pod of its own.
    handed_files: Mapping[str, str] = field(default_factory=dict)
    why_not_reusable: Sequence[str] = ()  # If there is any reason, the result is kept out of the index.
    notes: Sequence[str] = ()
    written: Sequence[str] = ()  # The files outside its outputs that it was seen to write.
    watched_by: str = ""
    why_source: Sequence[str] = ()
    day: str = ""
    shared_file: str = ""
    acted: bool = False
    took: Sequence[str] = ()
    traffic: Mapping[str, Sequence[str]] = field(default_factory=dict)
    incidental: Sequence[str] = ()


class Attempt:
    """Each method that stores returns False if another process was first, and has then stored nothing.

    Args:
        number: 1 for the node's first attempt in this run.
        known: The fields of the `StepRecord` that are known so far.
    """

    def __init__(self, run: Run, node: Node, inputs: Artifacts, parts: Parts, number: int, **known: Any) -> None:
        self._run, self._node, self._inputs = run, node, inputs
        self.subject = [*notes.attempts(run.plan.name, run.run_id, node.id), number]
        self.record = StepRecord(
            pipeline=run.plan.name,
            run_id=run.run_id,
            node=node.id,
            position=node.position,
            attempt=number,
            token=secrets.token_hex(8),
            trial_id=run.trial.id if run.trial else None,
            promoted_trial_id=run.promoted_trial_id,
            log=run.log,
            marks_log=run.log is not None,
            commit=run.commit,
            counts_for=counts_for(run.plan, node.id, run.metrics),
            is_later=node.is_later,
            may_deploy=run.plan.may_deploy(node),
            was_private=not run.rules.touches_production,
            **known,
        )
        groups = run.contexts(node)
        self._writer = ExecutionWriter(
            run.store, RecordType(node.type_name, base_type=node.base_type), run.identity, groups, self.subject
        )
        self._writer.set_parameters(redaction.hidden(node.stored_parameters()))
        if node.hyperparameters:
            self.execution.hyperparameters = redaction.hidden(node.hyperparameters)
        self.execution.key, self.execution.key_parts = key.of(run.store.homes.as_first(parts)), parts

    @property
    def execution(self) -> Execution:
        return self._writer.execution

    def take_parameters_of(self, other: Execution) -> None:
        """A step that is taken over from a trial has the values that it ran with, whatever the pipeline says now."""
        own = {*self._node.parameters, *self._node.open_parameters}
        self._writer.set_parameters({name: value for name, value in other.parameters.items() if name in own})

    def begin(self, lease: Context) -> bool:
        """Store the execution as running, along with its lease."""
        return self._write(State.RUNNING, {}, [lease])

    def publish(self, result: Result, metrics: Metrics, entry: Context) -> bool:
        """Store the outputs, along with the index entry that follows the lease."""
        own = {name: value for name, value in vars(result.ran_as).items() if value}
        self._writer.identity = dataclasses.replace(self._writer.identity, **own)
        properties = result.properties.items()
        self._writer.set_parameters({n: redaction.hidden(v) if isinstance(v, str) else v for n, v in properties})
        self.execution.metrics, self.execution.files = metrics, result.files
        self.execution.dependencies = result.dependencies
        if result.handed_files:
            self.execution.handed_files = result.handed_files
        return self._write(State.COMPLETE, result.outputs, [entry], ended=time.time())

    def reuse(self, computed: Execution, outputs: Artifacts, reason: str) -> bool:
        """Store that another execution's outputs and metrics are this one's too."""
        self.execution.metrics = computed.metrics
        known = {"computed_by": computed.id, "reason": reason, "why_source": computed.record.why_source}
        known["incidental"] = computed.record.incidental
        return self._write(State.CACHED, outputs, [], **known, ended=time.time())

    def fail(self, error: str, metrics: Metrics, entries: Sequence[Context] = (), dead: bool = False) -> bool:
        error = redaction.scrubbed(error, self._run.setup.env)
        if len(error) > _LONGEST_ERROR:
            error = f"{error[: _LONGEST_ERROR // 2]} ... {error[-_LONGEST_ERROR // 2 :]}"
        self.execution.metrics, self.execution.files = metrics, {}
        return self._write(State.FAILED, {}, entries, error=error, ended=time.time(), dead=dead)

    def step(self, outputs: Artifacts, computed: Execution | None = None) -> Step:
        links = Links({key: list(v) for key, v in self._inputs.items()}, {key: list(v) for key, v in outputs.items()})
        return step_of(self.execution, links, computed or self.execution, self.record)

    def _write(self, state: State, outputs: Artifacts, entries: Sequence[Context], **known: Any) -> bool:
        record = dataclasses.replace(self.record, **known)
        inputs = {} if self.execution.id else self._inputs  # They are stored with the first write.
        subjects = self._pointers(state)
        if not self._writer.write(state, record, inputs, outputs, entries, self._node.is_resolver, subjects):
            return False
        self.record = record
        self._run.attempts[record.node] = self.execution
        return True

    def _pointers(self, state: State) -> list[Subject]:
        """The notes that are to name this execution once it has this state."""
        run, node, found = self._run, self._node.id, []
        if state in (State.COMPLETE, State.CACHED) and run.rules.joins_history:
            found.append(notes.last_ordinary(run.plan.name, node))
        if state is State.COMPLETE:
            nodes = {node, run.plan.node_id_of(node) if self.record.may_deploy else node}
            found += [notes.last_computed(run.plan.name, name) for name in sorted(nodes)]
        return found


def close_abandoned(store: Store, execution: Execution | None, cause: str) -> None:
    """Close an earlier attempt at a step of this run, unless a second runner of the run may yet complete it."""
    if not (execution and execution.is_running):
        return
    if held := lease_of(store, execution):
        index, lease = held
        # Once its lease is gone it cannot publish, so what `mark_dead` then reads is final.
        if lease.holder.status() in ("alive", "paused") or not index.release(lease):
            return
    mark_dead(store, execution, cause, last_seen=held[1].renewed if held else None)


def close_own_attempts(store: Store, group: Context, cause: str) -> None:
    """Close what this pod's dead process left running in a run or a trial. Its leases are free at once."""
    pod = Identity.from_environment().pod_name or ""
    for execution in store.executions_in(group):
        if execution.is_running and execution.pod == pod:
            mark_dead(store, execution, cause)
            if held := lease_of(store, execution):
                index, lease = held
                index.release(lease)


def resumed(run: Run, execution: Execution, outputs: Artifacts) -> Step:
    """A step that this run finished before it was interrupted. Nothing is written."""
    (step,) = read_steps(run.store, [execution])
    run.outputs[step.node] = outputs
    run.db_manager = computed_for(run.store, execution).record.db_manager or run.db_manager
    return dataclasses.replace(step, state=REUSED, reason="this run had already finished it")
