"""Take the steps of a run to their ends, computing up to `run.jobs` of them at once.

A step that waits for another process's lease takes up no place. Meanwhile the run goes on with any other step that is
ready. That is how the trials of a sweep divide the steps that they share among themselves.
"""

import contextlib
import math
import time
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import wait

from kubeflow_adapter.errors import AdapterError, StoreUnavailable
from kubeflow_adapter.pipeline import Node, Plan, deploy_steps, order
from kubeflow_adapter.processes.signals import Stopped
from kubeflow_adapter.results import FAILED, RunResult, Step
from kubeflow_adapter.runtime import provenance, sharing
from kubeflow_adapter.runtime.front_end import Progress
from kubeflow_adapter.runtime.run import Run
from kubeflow_adapter.runtime.safety import publishing, rolled_back
from kubeflow_adapter.runtime.step.pending import PendingStep, begin_step, skip
from kubeflow_adapter.values import duration

Begin = Callable[[Run, Node], Step | PendingStep]


def run_plan(run: Run, left_out: Mapping[str, str], begin: Begin = begin_step) -> RunResult:
    """Run a whole plan. `left_out` has the nodes to skip, each with the reason."""
    run.store.homes.check_root(run.plan.root)
    run.log = run.observer.began(run.run_id, run.plan.root, run.store.location)
    with run.cleanup, run.stopping_on_sigterm():
        if not run.changes_served:  # A promotion has settled which steps deploy already.
            deploy_steps.remember_marks(run.store, run.front_end.plan, run.setup.deploy_steps)
            marked = deploy_steps.with_remembered_marks(run.store, run.front_end.plan)
            run.plan = run.plan.with_deploy_steps(node.id for node in marked.nodes if node.declared.side_effects)
            left_out = {**left_out, **({} if run.rules.touches_production else run.plan.held_back())}
        if not run.rules.touches_production:
            publishing.refuse_publishers(node for node in run.plan.nodes if node.id not in left_out)
        provenance.record_run(run)
        sharing.check_namespace(run)
        sharing.freeze_inputs(run, [node for node in run.plan.nodes if node.id not in left_out])
        steps = _Schedule(run, run.plan.nodes, left_out, begin).run()
    return RunResult(run.run_id, steps, run.warnings, run.notes)


def run_step(run: Run, node: Node) -> Step:
    """Reuse or compute one node, whose upstream nodes have ended. A fault in it is returned, as a failed `Step`."""
    return _Schedule(run, [node], {}, begin_step).run()[0]


def _is_guarded(plan: Plan, node: Node) -> bool:
    return node.deploys or (node.is_later and plan.may_deploy(node) and not deploy_steps.only_checks(plan, node))


def _check_before_deploying(run: Run, step: Node) -> None:
    if not (run.anyway or run.changes_served):  # A promotion has been checked before it began.
        resolvers = {node.id for node in run.plan.nodes if node.is_resolver}
        makers = (run.attempt_at(other) for other in run.steps_before(step) if other not in resolvers)
        rolled_back.check(run.store, run.plan.name, filter(None, makers))
    if run.check_model:
        run.check_model(run)


class _Schedule:
    """A node becomes one step, or one for each item of a loop. It has ended when all of its steps have."""

    def __init__(self, run: Run, nodes: Sequence[Node], left_out: Mapping[str, str], begin: Begin) -> None:
        self._run, self._nodes, self._left_out, self._begin = run, nodes, left_out, begin
        running = [node for node in nodes if node.id not in left_out]
        self._starts_after, self._publishes_after = order.starts_after(running), order.publishes_after(running)
        self._deployers = {node.id for node in running if run.rules.touches_production and _is_guarded(run.plan, node)}
        for node in (node for node in running if node.id in self._deployers and run.check_model):
            self._starts_after[node.id] |= {other.id for other in running[: running.index(node)] if not other.is_later}
        self._steps_of: dict[str, list[Node]] = {}  # By node, once it is ready.
        self._pending: dict[str, PendingStep] = {}  # These two are by step.
        self._ended: dict[str, Step] = {}
        self._ended_nodes: set[str] = set()
        self._failures: dict[str, str] = {}  # By node, its own error or the failure that held it back.
        self._first_failure: str | None = None
        self._ends_at = time.monotonic() + run.plan.deadline if run.plan.deadline else math.inf

    def run(self) -> list[Step]:
        """Returns every step, in the plan's order."""
        while len(self._ended_nodes) < len(self._nodes):
            try:
                if time.monotonic() >= self._ends_at:
                    self._abort_all(
                        AdapterError(f"the run took longer than its deadline of {duration(self._run.plan.deadline)}")
                    )
                if not self._advance_all():
                    self._wait()
            except BaseException as error:
                if not self._abort_all(error) or not isinstance(error, Stopped):
                    raise
        return [self._ended[step.id] for node in self._nodes for step in self._steps_of[node.id]]

    def _advance_all(self) -> bool:
        """Go through the nodes in order. Returns True as soon as a step ends or frees its place."""
        for node in (node for node in self._nodes if node.id not in self._ended_nodes):
            for step in (step for step in self._ready_steps(node) if step.id not in self._ended):
                was_computing = step.id in self._pending and self._pending[step.id].is_computing
                if ended := self._advance(node, step):
                    self._end(ended)
                    if self._run.stopped:
                        self._abort_all(self._run.stopped)
                    return True
                if was_computing and not self._pending[step.id].is_computing:
                    return True
        return False

    def _ready_steps(self, node: Node) -> list[Node]:
        if node.id not in self._steps_of:
            if node.id in self._left_out or self._obstacle(node):
                self._steps_of[node.id] = [node]
            elif self._starts_after[node.id] <= self._ended_nodes:
                progress = Progress(self._run.run_id, self._run.outputs_of, self._failures)
                self._steps_of[node.id] = self._run.front_end.steps_of(node, progress)
        return self._steps_of.get(node.id, [])

    def _advance(self, node: Node, step: Node) -> Step | None:
        pending = self._pending.get(step.id)
        if pending is None or not pending.holds_lease:
            if obstacle := self._obstacle(node):
                if node.id not in self._left_out:
                    self._failures.setdefault(node.id, obstacle)
                return skip(self._run, step, self._left_out.get(node.id) or obstacle)
            if not self._has_free_place():
                return None
        if node.id in self._left_out:
            return skip(self._run, step, self._left_out[node.id])
        if pending is None:
            if self._is_at_limit(node):
                return None
            if self._run.check_lock:
                self._run.check_lock()
            begun = self._begin(self._run, step)
            if isinstance(begun, Step):
                return begun
            if node.id in self._deployers:
                _check_before_deploying(self._run, step)
            pending = self._pending[step.id] = begun
        return pending.advance(may_publish=self._publishes_after[node.id] <= self._ended_nodes)

    def _obstacle(self, node: Node) -> str | None:
        """The failure that keeps a node from starting, if there is one."""
        if self._first_failure is None:
            return None
        run, has_failed = self._run, node.id in self._failures
        was_killed = run.stopped is not None or (run.trial is not None and run.death and run.death.status < 0)
        is_blocked = not self._failures.keys().isdisjoint(set(node.upstream).difference(node.tolerates))
        is_late = time.monotonic() >= self._ends_at
        stops_all = run.plan.dialect.stops_at_first_failure or was_killed or run.changes_served or is_late
        stops = stops_all or has_failed or is_blocked or node.deploys
        return f"{self._first_failure} failed" if stops else None

    def _has_free_place(self) -> bool:
        return sum(pending.is_computing for pending in self._pending.values()) < self._run.jobs

    def _is_at_limit(self, node: Node) -> bool:
        limit = 1 if node.touches_production else node.at_once
        return 0 < limit <= sum(self._run.plan.node_id_of(step) == node.id for step in self._pending)

    def _wait(self) -> None:
        """Sleep until a step's process has news, or it is time to look at a lease again."""
        connections = [connection for pending in self._pending.values() for connection in pending.connections]
        looks = [pending.next_look for pending in self._pending.values() if pending.next_look]
        until = min([self._ends_at, *(looks if self._has_free_place() else ())])
        wait(connections, max(until - time.monotonic(), 0) if until < math.inf else None)

    def _abort_all(self, error: BaseException) -> bool:
        """End every step that holds a lease. Returns whether there was any."""
        holders = [pending for pending in self._pending.values() if pending.holds_lease]
        for pending in holders:
            with contextlib.suppress(KeyboardInterrupt, StoreUnavailable):  # The caller raises these itself.
                self._end(pending.abort(error))
        return bool(holders)

    def _end(self, step: Step) -> None:
        node_id = self._run.plan.node_id_of(step.node)
        self._pending.pop(step.node, None)
        self._ended[step.node] = step
        if all(other.id in self._ended for other in self._steps_of[node_id]):
            self._ended_nodes.add(node_id)
        if step.state == FAILED:
            self._first_failure = self._first_failure or step.node
            self._failures.setdefault(node_id, f"{step.node} failed: {step.error}")
        self._run.observer.finished(step)
