"""Load today's pipeline with the values that a candidate was measured with."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

from kubeflow_adapter import frontends, redaction
from kubeflow_adapter.cache.key_parts import parameters_of
from kubeflow_adapter.cache.watching import record
from kubeflow_adapter.cluster.kfp_backend import KfpBackend
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.pipeline import Node, Plan, component_of, deploy_steps, scoring
from kubeflow_adapter.pipeline.arguments import as_typed
from kubeflow_adapter.pipeline.binding import tunables, variables_of, with_pinned
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.production import matching, servings
from kubeflow_adapter.production.candidates import Candidate
from kubeflow_adapter.production.deployment import Deployment
from kubeflow_adapter.runtime.loaded import LoadedPipeline
from kubeflow_adapter.runtime.preflight import check_places
from kubeflow_adapter.runtime.provenance import RecordedSetup
from kubeflow_adapter.runtime.rules import ORDINARY
from kubeflow_adapter.store import Execution
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.runs import RunRecord
from kubeflow_adapter.store.steps import computed_for

_NO_OTHER_VALUE = "Leave that option out, or measure another value with `run --isolated`."


@contextlib.contextmanager
def loaded_for(
    store: Store, candidate: Candidate, given: Setup, executions: Sequence[Execution], restores: bool = False
) -> Iterator[Deployment]:
    """Give the candidate's `Deployment` for the length of a block. It refuses other values than the measured ones.

    Args:
        executions: Those of the candidate, oldest first.
        restores: Whether the steps that deploy are to get the values that they had, and not today's.
    """
    records = {execution.id: store.record_of(execution) for execution in executions}
    measuring = (computed_for(store, execution) for execution in executions if not records[execution.id].is_later)
    spare = set() if restores or not candidate.recorded else _settings_read_by(measuring, candidate.recorded)
    if candidate.recorded:
        candidate.recorded.check_secrets(given, but_for=spare)
    for name in (name for name in given.parameters if name in candidate.values):
        if as_typed(given.parameters[name]) != candidate.values[name]:
            raise BadInput(f"{candidate.name} was measured with {name}={candidate.values[name]}", fix=_NO_OTHER_VALUE)
    has_values = bool(given.parameters or given.arguments)
    without = _as_measured(store, candidate, given, executions, restores) if has_values else None
    with loaded_as_then(store, candidate, given, executions, restores) as (loaded, plan, left_out):
        ran = servings.succeeded_in(store, plan, executions)
        needed = [step for step, execution in ran.items() if not deploy_steps.is_later(plan, records[execution.id])]
        # A rollback is often urgent, so it does not mind the loss of a call that nothing depended on.
        essential = matching.with_consequences(store, ran).intersection(needed) if restores else needed
        done = matching.matched(store, without or plan, candidate.name, ran, essential)
        measured = {plan.node_id_of(step): e for step, e in done.items() if records[e.id].node in needed}
        plan = plan.with_needed(node.id for node in plan.nodes if node.id in measured)
        if restores:
            matching.check_same_inputs(store, plan, candidate.name, done)
            plan = _with_literals_of(done, plan, without if has_values else plan, given)
        for node in plan.nodes:
            if has_values and not node.is_later:
                _check_as_measured(candidate.name, plan, node, measured.get(node.id), without)
        if candidate.recorded and spare - given.env.keys():
            later = [node.id for node in plan.nodes if node.is_later and node.id not in left_out]
            texts = (text for node in loaded.with_code(plan, later).nodes for text in node.code.texts)
            wanted = " ".join([*texts, *loaded.loading.variables])
            candidate.recorded.check_secrets(given, but_for=[name for name in spare if name not in wanted])
        check_places(plan, (node for node in plan.nodes if node.touches_production and node.id not in left_out))
        yield Deployment(store, candidate, loaded, plan, left_out, done)


@contextlib.contextmanager
def loaded_as_then(
    store: Store, candidate: Candidate, given: Setup, executions: Sequence[Execution], restores: bool
) -> Iterator[tuple[LoadedPipeline, Plan, Mapping[str, str]]]:
    """Gives the pipeline, its plan with the candidate's values, and the nodes that an ordinary run leaves out."""
    setup = candidate.recorded.under(given) if candidate.recorded else given
    setup = dataclasses.replace(setup, store=store.location, searched=list(candidate.values))
    records = [store.record_of(execution) for execution in executions]
    then = (RunRecord.of(store, records[-1].pipeline, records[-1].run_id) if records else None) or RunRecord()
    ran = {component_of(own.node) for own in records if restores or not own.is_later}
    with frontends.load(setup, searched=candidate.values) as loaded:
        loaded.front_end.plan = deploy_steps.with_remembered_marks(store, loaded.plan)
        # A default may have been edited since. The deploy step must get the value that the model was made with.
        inputs = [name for name, b in variables_of(loaded.plan).items() if ran.intersection(map(component_of, b.nodes))]
        defaults = {name: redaction.revealed(then.defaults.get(name)) for name in inputs}
        pinned = {
            name: value for name, value in defaults.items() if value is not None and not redaction.lacking_in(value)
        }
        loaded.setup = dataclasses.replace(loaded.setup, pinned={**pinned, **loaded.setup.pinned})
        values, left_out = loaded.setup.parameters, ORDINARY.left_out(loaded.plan, setup.until)
        plan = loaded.bound(loaded.bindings(values), values, ignoring=left_out)
        plan = scoring.with_later_steps(plan, loaded.front_end)
        yield loaded, _onto_volume(plan, setup) if setup.kept_in else plan, left_out


def _onto_volume(plan: Plan, setup: Setup) -> Plan:
    """In a pod, the project's folder is the image's. A path in it that only later steps get moves to the volume."""
    if plan.dialect.runs_on_kfp and KfpBackend.named_in():  # Its tasks have images of their own.
        return plan
    later = {node.id for node in plan.nodes if node.is_later}
    texts = {b.target: b.default for b in tunables(plan) if later.issuperset(b.nodes) and isinstance(b.default, str)}
    moved = {name: setup.as_kept(text) for name, text in texts.items() if not os.path.isfile(text)}
    return with_pinned(plan, {name: path for name, path in moved.items() if path != texts[name]})


def _settings_read_by(executions: Iterable[Execution], recorded: RecordedSetup) -> set[str]:
    """Those of `--env` that were for the training. Unless a later step names one too, it need not be given again."""
    seen = (execution.dependencies.record for execution in executions)
    read = {name for own in seen for name in own.get(record.ENVIRONMENT, ())} if recorded.env_digests else set()
    return {name for name in recorded.env_digests if name in read and not redaction.NAMES_A_SECRET.search(name)}


def _as_measured(
    store: Store, candidate: Candidate, given: Setup, executions: Sequence[Execution], restores: bool
) -> Plan | None:
    """The plan without the values that are given now, unless it does not load without them."""
    plain = dataclasses.replace(given, parameters={}, arguments={})
    with contextlib.suppress(BadInput), loaded_as_then(store, candidate, plain, executions, restores) as (_, plan, _):
        return plan
    return None


def _with_literals_of(done: servings.Executions, plan: Plan, without: Plan | None, given: Setup) -> Plan:
    """A value in a deploy step's call may have been edited for the newer model. One that is given now stands."""
    ran = {plan.node_id_of(step): e for step, e in done.items() if e.key_parts}
    named = {target for name in given.parameters for target in given.targets_of(name)}
    plain = {node.id: node.parameters for node in without.nodes} if without else {}

    def as_it_was(node: Node) -> Node:
        values: dict[str, object] = {}
        for name, now in node.stored_parameters().items():
            then = ran[node.id].parameters.get(name)
            is_literal = name not in node.keyed and plain.get(node.id, {}).get(name) == node.parameters[name]
            is_edited = type(then) is type(now) and then != redaction.hidden(now)
            if is_literal and is_edited and f"{node.id}.{name}" not in named and not redaction.lacking_in(then):
                values[name] = then == "true" if isinstance(node.parameters[name], bool) else redaction.revealed(then)
        return node.with_parameters(values)

    return plan.with_nodes(as_it_was(node) if node.is_later and node.id in ran else node for node in plan.nodes)


def _check_as_measured(name: str, plan: Plan, node: Node, ran: Execution | None, without: Plan | None) -> None:
    then = ran.key_parts.get("parameters", {}) if ran else {}
    plain = next((dict(parameters_of(plan, n)) for n in (without.nodes if without else ()) if n.id == node.id), then)
    for parameter, value in parameters_of(plan, node):
        if value != plain.get(parameter, value) and value != then.get(parameter):
            was = then.get(parameter, plain[parameter])
            raise BadInput(f"{name} was measured with {node.id}.{parameter}={was}", fix=_NO_OTHER_VALUE)
