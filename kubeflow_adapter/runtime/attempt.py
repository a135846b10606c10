"""One attempt at a step, from the moment that it is stored as running to its result."""

import dataclasses
import secrets
import time
from collections.abc import Mapping, Sequence
from typing import Any

from kubeflow_adapter import redaction
from kubeflow_adapter.cache import key
from kubeflow_adapter.cache.index import lease_of
from kubeflow_adapter.cache.key import Parts
from kubeflow_adapter.cache.outputs import Inventory
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.lineage.steps import step_of
from kubeflow_adapter.observation.dependencies import Dependencies
from kubeflow_adapter.pipeline.plan import Node
from kubeflow_adapter.results import Metrics, Step
from kubeflow_adapter.runtime.run import Run
from kubeflow_adapter.runtime.scoring import counts_for
from kubeflow_adapter.store import names, notes
from kubeflow_adapter.store.attempts import ExecutionWriter, mark_dead
from kubeflow_adapter.store.client import Store, set_texts, text_of
from kubeflow_adapter.store.queries import Context, Execution, PropertyValue
from kubeflow_adapter.store.steps import SUCCEEDED, Artifacts, Links, StepRecord
from kubeflow_adapter.values import to_json

_LONGEST_ERROR = 2000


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
            commit=run.commit,
            counts_for=counts_for(run.plan, node.id, run.metrics),
            is_later=node.is_later,
            may_deploy=run.plan.may_deploy(node),
            was_private=not run.rules.touches_production,
            **known,
        )
        groups = run.contexts(node)
        self._writer = ExecutionWriter(run.store, node.type_name, node.base_type, run.identity, groups, self.subject)
        self._writer.set_parameters(redaction.hidden(node.stored_parameters()))
        if node.hyperparameters:
            set_texts(self.execution, {names.HYPERPARAMETERS: to_json(redaction.hidden(node.hyperparameters))})
        set_texts(self.execution, {names.KEY: key.of(run.store.homes.as_first(parts)), names.KEY_PARTS: to_json(parts)})

    @property
    def execution(self) -> Execution:
        return self._writer.execution

    def take_parameters_of(self, other: Execution) -> None:
        """A step that is taken over from a trial has the values that it ran with, whatever the pipeline says now."""
        for name in (*self._node.parameters, *self._node.open_parameters):
            if name in other.custom_properties:
                self.execution.custom_properties[name].CopyFrom(other.custom_properties[name])

    def begin(self, lease: Context) -> bool:
        """Store the execution as running, along with its lease."""
        return self._write(Execution.RUNNING, {}, [lease])

    def publish(
        self,
        outputs: Artifacts,
        metrics: Metrics,
        files: Inventory,
        properties: Mapping[str, PropertyValue],
        dependencies: Dependencies,
        entry: Context,
    ) -> bool:
        """Store the outputs, along with the index entry that follows the lease."""
        own = {field: properties[name].string_value for field, name in names.IDENTITY.items() if name in properties}
        self._writer.identity = dataclasses.replace(self._writer.identity, **own)  # It may have had a pod of its own.
        for name, value in properties.items():
            self.execution.custom_properties[name].CopyFrom(value)
            if value.string_value and name not in (*names.IDENTITY.values(), names.HANDED_FILES):
                set_texts(self.execution, {name: redaction.hidden(value.string_value)})
        set_texts(self.execution, {names.METRICS: to_json(metrics), names.FILES: to_json(files)})
        set_texts(self.execution, {names.DEPENDENCIES: dependencies.text()})
        return self._write(Execution.COMPLETE, outputs, [entry], ended=time.time())

    def reuse(self, computed: Execution, outputs: Artifacts, reason: str) -> bool:
        """Store that another execution's outputs and metrics are this one's too."""
        set_texts(self.execution, {names.METRICS: text_of(computed, names.METRICS) or "{}"})
        known = {"computed_by": computed.id, "reason": reason, "why_source": StepRecord.of(computed).why_source}
        return self._write(Execution.CACHED, outputs, [], **known, ended=time.time())

    def fail(self, error: str, metrics: Metrics, entries: Sequence[Context] = (), dead: bool = False) -> bool:
        error = redaction.scrubbed(error, self._run.setup.env)
        if len(error) > _LONGEST_ERROR:
            error = f"{error[: _LONGEST_ERROR // 2]} ... {error[-_LONGEST_ERROR // 2 :]}"
        set_texts(self.execution, {names.METRICS: to_json(metrics), names.FILES: "{}"})
        return self._write(Execution.FAILED, {}, entries, error=error, ended=time.time(), dead=dead)

    def step(self, outputs: Artifacts, computed: Execution | None = None) -> Step:
        links = Links({key: list(v) for key, v in self._inputs.items()}, {key: list(v) for key, v in outputs.items()})
        return step_of(self.execution, links, computed or self.execution, self.record)

    def _write(self, state: int, outputs: Artifacts, entries: Sequence[Context], **known: Any) -> bool:
        record = dataclasses.replace(self.record, **known)
        inputs = {} if self.execution.id else self._inputs  # They are stored with the first write.
        if not self._writer.write(state, record, inputs, outputs, entries, is_resolver=self._node.is_resolver):
            return False
        self.record = record
        self._run.attempts[record.node] = self.execution
        if state in SUCCEEDED and self._run.rules.joins_history:
            self._run.store.revise_note(notes.last_ordinary(record.pipeline, record.node), self.execution.id)
        return True


def close_abandoned(store: Store, execution: Execution | None, cause: str) -> None:
    """Close an earlier attempt at a step of this run, unless a second runner of the run may yet complete it."""
    if execution is None or execution.last_known_state != Execution.RUNNING:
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
        if execution.last_known_state == Execution.RUNNING and text_of(execution, names.POD_NAME) == pod:
            mark_dead(store, execution, cause)
            if held := lease_of(store, execution):
                index, lease = held
                index.release(lease)
