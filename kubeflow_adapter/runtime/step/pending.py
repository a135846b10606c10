"""The one way to run a step, for a local run, a trial and a KFP task alike.

    inputs -> key -> is there a result in the index, and is it fresh, with all that it read and ran unchanged?
        yes: record the reuse
        no:  take the lease, or wait for its holder -> the front end executes, and is watched -> publish

Nothing here blocks. `schedule.py` calls `advance` on each pending step, and does the waiting for all of them.
"""

import contextlib
import dataclasses
import time
from collections.abc import Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from kubeflow_adapter.cache import key
from kubeflow_adapter.cache.freshness import FORCED, Freshness
from kubeflow_adapter.cache.index import FREE, LEASE, RESULT, Entry, Holder, Index, LeaseWait, lease_seconds
from kubeflow_adapter.cache.key_parts import parts_of
from kubeflow_adapter.cache.misses import Miss, NeedsCode, explained, outdated
from kubeflow_adapter.cache.reuse import is_being_removed, secret_lacking_in, usable_outputs
from kubeflow_adapter.errors import AdapterError, BadInput, Harmful, StoreUnavailable
from kubeflow_adapter.lineage.steps import author_of
from kubeflow_adapter.pipeline import Node, Role
from kubeflow_adapter.pipeline.user_code import describe
from kubeflow_adapter.processes.signals import StepDied, Stopped
from kubeflow_adapter.results import SKIPPED, Step
from kubeflow_adapter.results.steps import who
from kubeflow_adapter.runtime import inputs
from kubeflow_adapter.runtime.front_end import Skip
from kubeflow_adapter.runtime.inputs import data_of
from kubeflow_adapter.runtime.run import Run
from kubeflow_adapter.runtime.safety import bucket_paths, private_files, shared_volumes
from kubeflow_adapter.runtime.safety.deployed import note_deployed_files, why_undone
from kubeflow_adapter.runtime.step import shared_failure
from kubeflow_adapter.runtime.step.attempt import Attempt, Result, close_abandoned, resumed
from kubeflow_adapter.runtime.step.computation import Computation
from kubeflow_adapter.runtime.step_process import StepFailed, log_error
from kubeflow_adapter.store import Artifacts, Execution, Parts, all_of, names, notes
from kubeflow_adapter.store.attempts import mark_dead
from kubeflow_adapter.store.steps import as_stored, computed_for

_RESULTS_KEPT = 8


def begin_step(run: Run, node: Node) -> "Step | PendingStep":
    """Find a node's inputs and its key. If it is skipped, or if that fails, the result is a finished `Step`."""
    started = time.time()
    try:
        node, chosen = run.front_end.resolve(node, inputs.candidates(run, node), run.run_id, run.facts)
        return PendingStep(run, node, chosen, started)
    except Skip as skipped:
        return skip(run, node, str(skipped))
    except (StoreUnavailable, NeedsCode):
        raise
    except Exception as error:
        log_error(error, run.setup.env)
        if not isinstance(error, Harmful):
            shared_failure.record(run, node.id, describe(error))
        attempt = Attempt(run, node, {}, {}, run.last_attempt(node.id)[0] + 1, started=started)
        attempt.fail(describe(error), {})
        run.outputs[node.id] = None
        return attempt.step({})


def skip(run: Run, node: Node, reason: str) -> Step:
    run.outputs[node.id] = None
    run.store.revise_note(notes.skipped(run.run_id, node.id), reason)
    return Step(node.id, SKIPPED, reason=reason, run_id=run.run_id)


@dataclass
class _Holding:
    """What a step has while it holds the lease on its key."""

    lease: Entry
    attempt: Attempt
    computation: Computation
    renewal: contextlib.ExitStack
    finished: float | None = None  # When its code ended, if its result is not published yet.


class PendingStep:
    """A node whose key is known, on its way to a result."""

    def __init__(self, run: Run, node: Node, chosen: Artifacts, started: float) -> None:
        self._run, self._inputs, self._started = run, chosen, started
        self._node = run.front_end.with_frozen_data(node, run.facts)
        self._data = data_of(run, self._node, chosen, run.facts)
        # The key has the node as it was written. Which data was frozen shows in the digests of that data.
        parts = parts_of(run.plan, run.setup, node, chosen, self._data)
        if (seed := run.assignment.seed_of(run.plan.node_id_of(node.id))) is not None:
            parts = {**parts, "parameters": {**parts["parameters"], "the seed of its generators": str(seed)}}
        self._parts = _told_apart(run, node, {**parts, **shared_volumes.key_parts_of(run, node)})
        self._key = key.of(run.store.homes.as_first(self._parts))
        self._is_forced = run.plan.node_id_of(node.id) in run.force
        self._freshness = Freshness(
            run.setup, run.facts, run.run_id, run.plan, node, self._key, run.sources_through(node.upstream)
        )
        self._index = Index(run.store, self._freshness.series(None))
        self._is_common = True  # Whether other runs may wait for its lease.
        self._patience = lease_seconds()
        self._wait: LeaseWait | None = None
        self._waiting_since = self._waited = 0.0
        self._holding: _Holding | None = None

    @property
    def holds_lease(self) -> bool:
        return self._holding is not None

    @property
    def is_computing(self) -> bool:
        return self._holding is not None and self._holding.finished is None

    @property
    def connections(self) -> list[Connection]:
        """While it is computing, `advance` has work to do when one of these can be read."""
        return self._holding.computation.connections if self._holding else []

    @property
    def next_look(self) -> float | None:
        """While it waits for another's lease, when to call `advance` again, by `time.monotonic`."""
        return self._wait.next_look if self._wait else None

    def advance(self, may_publish: bool = True) -> Step | None:
        """Go as far as is possible without waiting. Returns the step once it has ended, even if it failed."""
        while True:
            try:
                step = None if self._holding else self._look_up()
                if self._holding:
                    step = self._finish(self._holding, may_publish)
            except BaseException as error:
                if self._holding is None:
                    raise
                return self.abort(error, is_its_own=True)
            if step or self._wait or self._holding:  # Otherwise a race was lost, and we look again.
                return step

    def abort(self, error: BaseException, is_its_own: bool = False) -> Step:
        """End the step's process, store the step as failed, and free its lease. Call it only if it `holds_lease`.

        An error that must end the whole run, such as Ctrl-C, is raised again afterwards.

        Args:
            is_its_own: Whether the error came from this step, and not from elsewhere in the run.
        """
        assert self._holding is not None
        run, holding, self._holding = self._run, self._holding, None
        with holding.renewal, contextlib.suppress(BadInput):
            holding.computation.stop()
            holding.computation.close()
        if isinstance(error, StoreUnavailable):
            raise error
        error = run.stopped or error
        if isinstance(error, Stopped):
            run.stopped = error
        elif isinstance(error, StepDied):
            run.death = error
        elif not isinstance(error, StepFailed | Harmful | KeyboardInterrupt):
            log_error(error, run.setup.env)
        is_interrupted = isinstance(error, Stopped | KeyboardInterrupt)
        message = (str(error) or "it was interrupted") if is_interrupted else describe(error)

        attempt, metrics, is_dead = holding.attempt, holding.computation.reports.metrics, isinstance(error, StepDied)
        if run.store.execution(attempt.execution.id).has_succeeded:
            raise error  # A signal came just after the result was published.
        attempt.record = dataclasses.replace(attempt.record, refused=isinstance(error, Harmful))
        if is_its_own and self._is_common and not (is_interrupted or isinstance(error, Harmful)):
            shared_failure.record(run, self._node.id, message)
        _, freed = self._index.after(holding.lease, FREE)
        if not attempt.fail(message, metrics, [freed], is_dead):  # The lease has been taken over.
            attempt.fail(message, metrics, [], is_dead)
        run.outputs[self._node.id] = None
        if isinstance(error, KeyboardInterrupt):
            raise error
        return attempt.step({})

    def _look_up(self) -> Step | None:
        """Reuse a result, begin to wait for one, or take the lease."""
        run, abandoned = self._run, None
        if self._wait:
            if not self._wait.is_over():
                return None
            abandoned = self._wait.lease.generation  # If that lease is still the last entry, its holder is gone.
            self._wait, self._waited = None, self._waited + time.time() - self._waiting_since

        (count, previous), pinned = run.last_attempt(self._node.id), self._freshness.pinned()
        if previous and previous.has_succeeded and previous.key == self._key and not self._is_forced:
            outputs, unusable = usable_outputs(run.store, computed := computed_for(run.store, previous))
            if not (unusable or self._miss(computed, pinned)):
                return resumed(run, previous, outputs)

        if self._freshness.why_never_reused:
            self._index = Index(run.store, series := self._freshness.series(pinned))
            self._is_common = series != notes.results_of(self._key, run.run_id)
        head, cause = self._index.head(), FORCED if self._is_forced else self._freshness.why_never_reused
        if head.state == LEASE and head.generation != abandoned and head.holder.status() != "dead":
            self._wait, self._waiting_since = LeaseWait(self._index, head, self._patience), time.time()
            run.observer.waiting(self._node.id, str(head.holder))
            return None
        rejected: dict[int, Miss] = {}
        for execution_id in () if self._is_forced else dict.fromkeys(filter(None, [pinned, *head.results])):
            computed = run.store.execution(execution_id)
            if miss := self._miss(computed, pinned):
                rejected[execution_id] = miss
                continue
            outputs, cause = usable_outputs(run.store, computed, may_have_more=execution_id == pinned)
            if not cause and (lacking := secret_lacking_in(outputs)):
                cause = f"its outputs had {lacking}, which is never stored"
            if not cause:
                return self._reuse(count + 1, previous, computed, outputs)
            if execution_id != pinned:
                break
        has_failed = head.state == FREE and head.generation and self._is_common
        if has_failed and (failure := shared_failure.holding_up(run, self._node.id)):
            attempt = self._attempt(count + 1)
            attempt.fail(f"{failure.step} has failed in {failure.trial}: {failure.error}", {})
            run.outputs[self._node.id] = None
            return attempt.step({})
        if run.executor is None:
            raise NeedsCode
        self._take_lease(count + 1, previous, head, cause, rejected)
        return None

    def _miss(self, computed: Execution, pinned: int | None) -> Miss | None:
        if objection := self._freshness.objection(computed.record, computed.id == pinned):
            return Miss(objection, compared_with=computed.id, is_final=True)
        return self._outdated(computed, computed.id == pinned)

    def _outdated(self, computed: Execution, is_pinned: bool = False) -> Miss | None:
        run, node = self._run, self._node
        if node.role is not Role.COMPONENT:
            return None
        if cause := why_undone(run, node, computed):
            return Miss(cause, compared_with=computed.id)
        project = dataclasses.replace(run.project, view=private_files.view_for(run, node))
        loading = run.loading or run.setup.arguments_digest
        return outdated(computed, node, self._inputs, project, loading, run.facts, is_pinned)

    def _reuse(self, number: int, previous: Execution | None, computed: Execution, outputs: Artifacts) -> Step | None:
        then = computed.record
        attempt = self._attempt(number, notes=self._freshness.notes_on(then))
        try:
            self._freshness.check_same(then, outputs)
            if self._run.trial:
                bucket_paths.check(self._run, self._node, self._key, self._inputs, then.traffic)
        except AdapterError as error:
            attempt.record = dataclasses.replace(attempt.record, refused=isinstance(error, Harmful))
            attempt.fail(describe(error), {})
            self._run.outputs[self._node.id] = None
            return attempt.step({})
        if not attempt.reuse(computed, outputs, f"computed by {who(author_of(computed))}"):
            return None
        if is_being_removed(self._run.store, computed, outputs):
            attempt.fail("the result that it took was being removed", {})
            return None
        close_abandoned(self._run.store, previous, "it never ended, and the run went on without it")
        if self._run.rules.touches_production:
            private_files.write_for_real(self._run, outputs.get(private_files.OUTPUT, ()), is_checked=True)
        self._run.outputs[self._node.id] = outputs
        self._run.db_manager = then.db_manager or self._run.db_manager
        self._freshness.pin(computed.id, then)
        return attempt.step(outputs, computed)

    def _take_lease(
        self, number: int, previous: Execution | None, head: Entry, cause: str | None, rejected: Mapping[int, Miss]
    ) -> None:
        run, node, store = self._run, self._node, self._run.store
        newest = next(iter(rejected.values()), None)
        miss = explained(store, run.plan, node, self._parts, run.trial is not None, newest, self._outdated)
        if head.state == LEASE:
            cause = f"{head.holder} died while computing it"
        reason = cause or miss.reason or _why_no_result(head)
        known = {"changes": miss.changes, "compared_with": miss.compared_with, "notes": node.code.notes}
        attempt = self._attempt(number, reason=reason, **known)
        holder, token = Holder.here(run.identity), attempt.record.token
        # The rejected results become right again if an edit is undone, or for another checkout.
        earlier = list(rejected)[:_RESULTS_KEPT]
        lease, entry = self._index.after(
            head, LEASE, token=token, attempt=attempt.subject, holder=holder, earlier=earlier
        )
        if not attempt.begin(entry):
            return

        computation = Computation(run, node, self._inputs, self._data, attempt)
        self._holding = _Holding(lease, attempt, computation, contextlib.ExitStack())
        self._holding.renewal.enter_context(self._index.renewing(lease))
        if head.state == LEASE:
            (dead,) = store.executions_for([head.attempt])
            mark_dead(store, dead, f"it died, and {holder} took over", last_seen=head.renewed)
        close_abandoned(store, previous, "it never ended")
        run.observer.computing(node.id, reason)
        computation.start()

    def _finish(self, holding: _Holding, may_publish: bool) -> Step | None:
        result = holding.computation.poll()
        if result is None:
            return None
        holding.finished = holding.finished or time.time()
        return self._publish(holding, result, time.time() - holding.finished) if may_publish else None

    def _publish(self, holding: _Holding, result: Result, seconds_held_back: float) -> Step | None:
        run, node, attempt, reports = self._run, self._node, holding.attempt, holding.computation.reports
        holding.computation.close()
        attempt.record = dataclasses.replace(
            attempt.record,
            watched_by=result.watched_by,
            why_source=result.why_source,
            day=result.day,
            shared_file=result.shared_file,
            acted=result.acted,
            took=result.took,
            traffic=result.traffic,
            incidental=result.incidental,
            db_manager=reports.db_manager,
            waited=attempt.record.waited + seconds_held_back,
        )
        said = [*self._freshness.notes_on(attempt.record), *node.code.notes, *result.notes, *result.why_not_reusable]
        attempt.record = dataclasses.replace(attempt.record, notes=list(dict.fromkeys(said)))
        self._freshness.check_same(attempt.record, result.outputs)
        run.db_manager = reports.db_manager or run.db_manager
        state = FREE if result.why_not_reusable else RESULT
        _, entry = self._index.after(holding.lease, state, execution_id=attempt.execution.id)
        is_published = attempt.publish(result, reports.metrics, entry)
        self._holding = None
        holding.renewal.close()
        if not is_published:
            attempt.fail("it fell silent, and another took over", reports.metrics, dead=True)
            # Two holders that are both too busy to renew would otherwise replace each other forever.
            self._patience, self._is_forced = self._patience * 10, False
            return None

        outputs = run.outputs[node.id] = as_stored(run.store, result.outputs)
        if node.makes(names.PUSHED_MODEL) and not any(a.is_declined_push for a in all_of(outputs)):
            run.store.revise_note(notes.last_push(run.plan.name), [attempt.execution.id, node.position])
        if node.declared.side_effects or (attempt.record.may_deploy and run.rules.touches_production):
            note_deployed_files(run.store, result.written, self._inputs, run.setup.env)
        bucket_paths.note_uploads(run, attempt.execution.id, result.traffic if node.is_allowed else {})
        if state == RESULT:
            self._freshness.pin(attempt.execution.id, attempt.record)
        return attempt.step(outputs)

    def _attempt(self, number: int, **known: Any) -> Attempt:
        known |= {"started": self._started, "waited": self._waited, "sources": self._data.uris}
        known |= {"scope": self._freshness.scope, "after": self._freshness.after}
        return Attempt(self._run, self._node, self._inputs, self._parts, number, **known)


def _why_no_result(head: Entry) -> str:
    if head.execution_id:
        return "its last result could not be kept"
    return "its last attempt failed" if head.generation else "first run"


def _told_apart(run: Run, node: Node, parts: Parts) -> Parts:
    """A loop's step counts by its item, and not by its place. Equal items are repeats, as of an unseeded training."""
    if run.plan.node_id_of(node.id) == node.id:
        return parts
    steps = run.repeats.setdefault(key.of(parts), [])
    steps += [] if node.id in steps else [node.id]
    number = steps.index(node.id)
    return {**parts, "pipeline": {**parts["pipeline"], "repeat": str(number)}} if number else parts
