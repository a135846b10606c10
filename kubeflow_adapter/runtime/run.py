"""`Run`: what the steps of one run share."""

import contextlib
import datetime
import functools
import logging
import secrets
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from kubeflow_adapter.cache import heartbeat
from kubeflow_adapter.cache.watching.loading import Loading
from kubeflow_adapter.cache.watching.record import Project
from kubeflow_adapter.errors import AdapterError
from kubeflow_adapter.experiment.objective import Assignment
from kubeflow_adapter.files import absolute
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.pipeline import Node, Plan, git
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.processes.debugger import Debugging
from kubeflow_adapter.processes.signals import StepDied, Stopped, Terminated, on_sigterm
from kubeflow_adapter.results import FAILED, RunResult, Step
from kubeflow_adapter.runtime.front_end import FrontEnd
from kubeflow_adapter.runtime.isolation import StepExecutor
from kubeflow_adapter.runtime.rules import Rules, rules_for
from kubeflow_adapter.store import Artifacts, Context, Execution, StoredTrial, names, notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.facts import Facts
from kubeflow_adapter.store.location import Location
from kubeflow_adapter.store.steps import outputs_of
from kubeflow_adapter.store.trials import Groups, add_warning, ensure_groups
from kubeflow_adapter.values import digest, one_line


def new_run_id() -> str:
    return f"{datetime.datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def trial_run_id(identity: Identity, assignment: Assignment) -> str:
    # Katib's trial names can recur, in another namespace or another instance.
    return f"{identity.trial_name}.{digest(identity.namespace, identity.experiment_name, assignment.instance)[:6]}"


class Observer:
    """Subclass it to follow a run. Its methods are called in the run's own process, and here they do nothing."""

    def began(self, run_id: str, root: str, store: Location) -> str | None:
        """The run `run_id` is about to start, with this `root` and `store`.

        Return the file that its output goes to, if there is one, so that lineage can name it.
        """

    def computing(self, node: str, reason: str) -> None:
        """The `node` could not be reused, for this `reason`, and starts now."""

    def waiting(self, node: str, holder: str) -> None:
        """The run needs the result of a `node` that another process, the `holder`, is computing."""

    def reported(self, node: str, metrics: Mapping[str, str]) -> None:
        """The `node` has reported these `metrics`, and waits for this to return. Raising `Stopped` ends the step."""

    def finished(self, step: Step) -> None:
        """A `step` was computed, reused or skipped, or has failed."""


@dataclass
class Run:
    """One run of a plan. A trial, a promotion and a KFP task each make one too."""

    setup: Setup
    front_end: FrontEnd
    plan: Plan
    store: Store
    run_id: str
    executor: StepExecutor | None = None  # Starts the steps to compute. With None, such a step raises `NeedsCode`.
    identity: Identity = field(default_factory=Identity.from_environment)
    assignment: Assignment = field(default_factory=Assignment.from_environment)
    observer: Observer = field(default_factory=Observer)
    loading: Loading | None = None  # What loading read and did. A compiled task that has not loaded has None.
    force: Collection[str] = ()  # The nodes to compute even if their results are stored.
    jobs: int = 1  # How many steps may be computed at once.
    isolated: bool = False  # Whether it keeps away from production, as a trial does.
    values: Mapping[str, object] = field(default_factory=dict)  # A trial's or a KFP run's, over the setup's.
    changes_served: bool = False  # Whether it is to serve another model. It then reuses no other run's side effects.
    anyway: bool = False  # Whether it may serve a model that was rolled back.
    check_model: Callable[["Run"], None] | None = None  # May refuse before each deploy step, once the score is known.
    check_lock: Callable[[], None] | None = None  # Raises if another process may now change what is served.
    restores: str | None = None  # For a rollback, the id of the run whose model it serves again.
    promoted_trial_id: int | None = None
    hidden_history: Collection[int] = ()  # The ids of artifacts that its Resolvers must not find.
    log: str | None = None
    debugging: Debugging | None = None  # Only `debug` sets it.
    db_manager: str | None = None  # Where a step asked for its metrics to be pushed.
    stopped: Stopped | None = None  # Set once the run has been told to stop, in case the step catches the exception.
    death: StepDied | None = None  # Set if a step's process was killed.
    outputs: dict[str, Artifacts | None] = field(default_factory=dict)  # By node that has ended.
    attempts: dict[str, Execution | None] = field(default_factory=dict)  # The last known at each step.
    repeats: dict[str, list[str]] = field(default_factory=dict)  # By key, the steps of a loop that have it.
    logs: set[str] = field(default_factory=set)  # The real files that its private steps have appended to.
    stale: dict[str, str] = field(default_factory=dict)  # Real files that its steps must not read, with the reasons.
    cleanup: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)  # What its steps need until it ends.
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def rules(self) -> Rules:
        return rules_for(self.identity, self.isolated)

    @property
    def metrics(self) -> Sequence[str]:
        """Those of its Experiment, if it is a trial."""
        return self.assignment.objective.metrics if self.assignment.objective and self.identity.trial_name else []

    @functools.cached_property
    def scratch(self) -> str:
        return self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="run-"))

    @functools.cached_property
    def commit(self) -> str:
        return git.state_of(self.plan.folder, self.front_end.sources.files)

    @functools.cached_property
    def groups(self) -> Groups:
        return ensure_groups(self.store, self.identity, self.assignment)

    @property
    def trial(self) -> StoredTrial | None:
        return self.groups.trial if self.identity.trial_name else None

    @property
    def sweep_context(self) -> Context:
        """What a trial shares with others is kept under its experiment. One that has none shares only with itself."""
        return self.groups.contexts[0]

    @property
    def facts(self) -> Facts:
        if not self.rules.freezes_inputs:
            return Facts(self.store)
        experiment = self.groups.experiment
        return Facts.of(self.store, experiment) if experiment else Facts(self.store, self.sweep_context.id)

    @property
    def project(self) -> Project:
        served = [absolute(folder) for node in self.plan.nodes if (folder := node.serving_folder)]
        return Project(self.plan.folder, self.front_end.sources, self.store, self.setup.env, self.plan.root, served)

    def contexts(self, node: Node) -> list[Context]:
        """The contexts that a node's executions belong to."""
        if not self.rules.joins_history:
            return self._shared_contexts
        own = self.store.group(names.NODE, f"{self.plan.name}.{self.plan.node_id_of(node.id)}")
        return [*self._shared_contexts, own]

    def last_attempt(self, node_id: str) -> tuple[int, Execution | None]:
        """The number of attempts at a node so far, and the last of them."""
        return self.store.last_execution(notes.attempts(self.plan.name, self.run_id, node_id))

    def outputs_of(self, node_id: str) -> Artifacts | None:
        """What a node gave in this run, whether in this process or in another."""
        if node_id not in self.outputs:
            _, execution = self.last_attempt(node_id)
            self.outputs[node_id] = outputs_of(self.store, execution) if execution and execution.has_succeeded else None
        return self.outputs[node_id]

    def attempt_at(self, step: str) -> Execution | None:
        if step not in self.attempts:
            self.attempts[step] = self.last_attempt(step)[1]
        return self.attempts[step]

    def steps_before(self, step: Node) -> list[str]:
        """Those that it comes after, in the plan's order. Of a loop that it is in, only those of its own item."""
        known = {node.id for node in self.plan.nodes}
        before = self.plan.with_ancestors(known.intersection(step.upstream)) | set(step.upstream)
        order = {node.id: position for position, node in enumerate(self.plan.nodes)}
        ended = [other for other in self.outputs if self.plan.node_id_of(other) in before]
        item = step.id.removeprefix(self.plan.node_id_of(step.id)) + "."
        items = {other: other.removeprefix(self.plan.node_id_of(other)) + "." for other in ended}
        own = [other for other in ended if item.startswith(items[other]) or items[other].startswith(item)]
        elsewhere = before.difference(map(self.plan.node_id_of, ended))  # A compiled task is alone in its process.
        return sorted([*own, *elsewhere], key=lambda other: (order.get(self.plan.node_id_of(other), -1), other))

    def sources_through(self, node_ids: Collection[str]) -> Iterator[str]:
        """The keys of those of these nodes' steps that are sources, and what stands for the sources before each."""
        steps = [step for step in self.outputs if self.plan.node_id_of(step) in node_ids]
        for step in {*steps, *set(node_ids).difference(map(self.plan.node_id_of, steps))}:
            if execution := self.attempt_at(step):
                record = execution.record
                yield from (record.after, execution.key if record.why_source else "")

    def warn(self, warning: str) -> None:
        logging.getLogger(__name__).warning("%s.", warning)
        self.warnings.append(warning)
        if self.trial is not None:
            add_warning(self.store, self.sweep_context, warning)

    def showing_life(self) -> contextlib.AbstractContextManager[None]:
        """Keep the heartbeat of the run's trial going, if it has one."""
        return heartbeat.beating(self.store, self.trial)

    def stopping_on_sigterm(self) -> contextlib.AbstractContextManager[None]:
        return on_sigterm(lambda: self.stop(Terminated()))

    def stop(self, stopped: Stopped) -> None:
        self.stopped = stopped
        raise stopped

    @functools.cached_property
    def _shared_contexts(self) -> list[Context]:
        pipeline = [self.store.group(names.PIPELINE, self.plan.name)] if self.rules.joins_history else []
        return [*pipeline, self.store.group(names.RUN, self.run_id), *self.groups.contexts]


class RunFailed(AdapterError, RuntimeError):
    """A step failed, or a promotion did not serve its model. `result` has every step."""

    def __init__(self, result: RunResult, cause: str = "") -> None:
        failures = (one_line(f"{step.node} failed: {step.error}") for step in result.steps if step.state == FAILED)
        super().__init__(cause or next(failures))
        self.result = result
