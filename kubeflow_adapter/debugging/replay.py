"""Run one step again on its stored inputs. Its store and its root are temporary, so nothing is left of it."""

import contextlib
import dataclasses
import os
import tempfile
import time
from collections.abc import Sequence
from multiprocessing.connection import wait

from kubeflow_adapter import frontends, redaction
from kubeflow_adapter.cluster.stores import find_store
from kubeflow_adapter.code_digest import Habit
from kubeflow_adapter.errors import BadInput, Harmful, listing
from kubeflow_adapter.experiment.objective import Assignment
from kubeflow_adapter.files import exists, file_system_for, is_staged
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.lineage import trials
from kubeflow_adapter.pipeline import Node, Plan, Role, runners
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.pipeline.user_code import describe, users_code
from kubeflow_adapter.processes.debugger import Debugging
from kubeflow_adapter.production import candidates
from kubeflow_adapter.production.best_of import setup_of_trial
from kubeflow_adapter.production.candidates import Candidate
from kubeflow_adapter.production.loading import loaded_as_then
from kubeflow_adapter.results import EXECUTED, FAILED, SKIPPED, Step
from kubeflow_adapter.runtime import inputs
from kubeflow_adapter.runtime.front_end import Progress, Skip
from kubeflow_adapter.runtime.isolation import step_executor
from kubeflow_adapter.runtime.run import Run
from kubeflow_adapter.runtime.safety import publishing
from kubeflow_adapter.runtime.step.attempt import Attempt
from kubeflow_adapter.runtime.step.computation import Computation
from kubeflow_adapter.store import Artifacts, Context, Execution, StoredArtifact, StoredTrial, all_of, names
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.steps import links_of

_MAY_SEND = {Habit.NETWORK, Habit.NATIVE_CLIENT, Habit.SENDS}


def replay(given: Setup, name: str, step: str, namespace: str | None) -> Step:
    if runners.hand_over():
        return Step(step, SKIPPED)
    given = dataclasses.replace(given, store=find_store(given.store, namespace, only_asks=True).store)
    store, context = frontends.in_store_of(given, lambda store: trials.find_run_or_trial(store, name, namespace))
    subject = _as_it_ran(store, context, name)
    subject = dataclasses.replace(
        subject, values={n: v for n, v in subject.values.items() if n not in given.parameters}
    )
    if subject.recorded:
        subject.recorded.check_secrets(given)
    executions = store.executions_in(subject.context)
    with contextlib.ExitStack() as stack:
        folder = os.path.realpath(stack.enter_context(tempfile.TemporaryDirectory(prefix="debug-")))
        given = dataclasses.replace(given, root=f"{folder}/root")
        loaded, plan, _ = stack.enter_context(loaded_as_then(store, subject, given, executions, restores=True))
        plan = loaded.with_code(plan, [plan.node(step).id])
        _refuse_harm(plan, plan.node(step), subject.trial is not None and _was_needed(executions, plan, step))
        executor = stack.enter_context(step_executor(loaded))
        run_id = store.record_of(executions[-1]).run_id if executions else name
        assignment = Assignment(repeat=subject.trial.repeat if subject.trial else None)
        run = Run(
            loaded.setup, loaded.front_end, plan, Store.open(":memory:"), run_id, executor, Identity(), assignment
        )
        run.loading, run.isolated, run.debugging = loaded.loading, True, Debugging(True, stops_at_failure=True)
        stack.enter_context(run.cleanup)
        _take_outputs(run, store, executions, plan.node(step))
        node = _step_named(run, subject, step)
        try:
            with users_code(f"Finding the inputs of {step}"):
                node, chosen = run.front_end.resolve(node, inputs.candidates(run, node), run_id, run.facts)
        except BadInput as error:
            if isinstance(error.__cause__, Skip):
                raise BadInput(f"{step} would be skipped: {error.__cause__}", fix="Name a step that ran.") from None
            raise
        chosen = {key: [_at_hand(run, artifact, name) for artifact in members] for key, members in chosen.items()}
        return _computed(run, node, chosen)


def _as_it_ran(store: Store, context: Context, name: str) -> Candidate:
    """Unlike `promote`, this takes a repeat too."""
    if not isinstance(context, StoredTrial):
        return candidates.of_run(store, context, name)
    experiment = store.experiment_of(context)
    return Candidate(
        name, context, setup_of_trial(store, experiment, context) if experiment else None, context.parameters
    )


def _was_needed(executions: Sequence[Execution], plan: Plan, step: str) -> bool:
    """By the score. A later step that ran in a trial was allowed to, and that held for its sweep alone."""
    needed = (execution.record.node for execution in executions if not execution.record.is_later)
    return plan.node_id_of(step) in map(plan.node_id_of, needed)


def _refuse_harm(plan: Plan, node: Node, trials_need_it: bool) -> None:
    """What it writes is kept private. What it sends cannot be, so this goes by what a trial would leave out."""
    if node.role is not Role.COMPONENT:
        raise BadInput(f"{node.id} runs none of your code", fix="Name a component.")
    waits = node.is_later or node.is_exit_handler or node.deploys
    may_send = (waits and node.code.habits & _MAY_SEND) or (plan.may_deploy(node) and not node.makes_files)
    if not node.is_allowed and (node.touches_production or (may_send and not trials_need_it)):
        cause = (
            f"{node.id} {'deploys' if node.touches_production else 'may deploy'}, and debug is as harmless as a trial"
        )
        raise Harmful(cause, fix=f"To run it for real, add --allow {node.id}.")
    publishing.refuse_publishers([node])


def _take_outputs(run: Run, store: Store, executions: Sequence[Execution], node: Node) -> None:
    """Give the run what the steps before this one gave then."""
    latest = {store.record_of(execution).node: execution for execution in sorted(executions, key=lambda e: e.id)}
    links = links_of(store, [execution.id for execution in latest.values()])
    for step, execution in latest.items():
        run.outputs[step] = links[execution.id].outputs if execution.has_succeeded else None
    artifacts = [artifact for outputs in run.outputs.values() for artifact in all_of(outputs or {})]
    types = store.types_of(artifacts)
    for artifact, kind in [(artifact, types[artifact.type_id]) for artifact in artifacts]:
        artifact.type_id = run.store.type_id("artifact", kind)
    for layer in (a for step in run.steps_before(node) for a in all_of(run.outputs.get(step) or {})):
        if layer.type == names.PRIVATE_FILES:
            _check_is_there(layer, run.run_id)


def _step_named(run: Run, subject: Candidate, step: str) -> Node:
    node = run.plan.node(step)
    ran = {run.plan.node_id_of(other) for other, outputs in run.outputs.items() if outputs is not None}
    needed = [channel.producer for channel in node.channels if not channel.searches_history]
    failed = {run.plan.node_id_of(other): f"{other} failed" for other, gave in run.outputs.items() if gave is None}
    if lacking := [other for other in (*needed, *node.upstream) if other in failed and other not in node.tolerates]:
        raise BadInput(f"{step} has no inputs, since {failed[lacking[0]]} in {subject.name}", fix="Debug that step.")
    steps = run.front_end.steps_of(node, Progress(run.run_id, run.outputs_of, failed))
    if named := [found for found in steps if step == found.id or (len(steps) == 1 and step == node.id)]:
        absent = [c.producer for c in named[0].channels if not c.searches_history and c.producer]
        for other in (other for other in absent if run.plan.node_id_of(other) not in ran):
            raise BadInput(f"{step} needs {other}, which {subject.name} did not run", fix="Run the pipeline first.")
        return named[0]
    raise BadInput(f"{node.id} is in a loop", fix=f"Name one of its steps: {listing(found.id for found in steps)}.")


def _check_is_there(artifact: StoredArtifact, name: str) -> None:
    # A task may have written beside its artifact's path, and not to it.
    if artifact.has_files and not (artifact.is_live and exists(os.path.dirname(artifact.uri.rstrip("/")))):
        cause = "was removed by gc" if not artifact.is_live else "cannot be reached from here"
        raise BadInput(f"The input {artifact.uri} of {name} {cause}", fix="Run the pipeline here with its values.")


def _at_hand(run: Run, artifact: StoredArtifact, name: str) -> StoredArtifact:
    _check_is_there(artifact, name)
    if artifact.saved_as and is_staged(folder := os.path.dirname(artifact.uri)):
        local = run.cleanup.enter_context(file_system_for(folder).local_copy(folder))
        return artifact.with_texts(lambda text: text.replace(folder, local))
    return artifact


def _computed(run: Run, node: Node, chosen: Artifacts) -> Step:
    started, data = time.time(), inputs.data_of(run, node, chosen, run.facts)
    computation = Computation(run, node, chosen, data, Attempt(run, node, chosen, {}, 1))
    try:
        computation.start()
        while computation.poll() is None:
            wait(computation.connections)
        state, error = EXECUTED, None
    except Harmful:
        raise
    except Exception as failure:
        state, error = FAILED, redaction.scrubbed(describe(failure), run.setup.env)
    finally:
        computation.stop()
        computation.close()
    return Step(node.id, state, metrics=computation.reports.metrics, error=error, started=started, ended=time.time())
