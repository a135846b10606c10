"""Keep a model from replacing one that scores better on the same data."""

import contextlib
import dataclasses
import math
from collections.abc import Collection, Iterator

from kubeflow_adapter.cache import contents
from kubeflow_adapter.cache.watching import record
from kubeflow_adapter.cache.watching.zones import is_in_home_cache
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.experiment.objective import Objective
from kubeflow_adapter.files import absolute
from kubeflow_adapter.lineage.steps import metrics_of_run, read_steps
from kubeflow_adapter.pipeline import Plan, Role, component_of
from kubeflow_adapter.pipeline.scoring import counts_for
from kubeflow_adapter.production import baseline, matching, servings
from kubeflow_adapter.production.destinations import Relation
from kubeflow_adapter.production.servings import Executions, Serving
from kubeflow_adapter.runtime.run import Run
from kubeflow_adapter.runtime.safety import private_files
from kubeflow_adapter.store import StoredExperiment, all_of, names
from kubeflow_adapter.store.steps import computed_for, links_of

_MOST_COMPARED = 10  # Of the destinations that may be the one.


def guard(run: Run, experiment: StoredExperiment, reached: Collection[str]) -> None:
    """Have a run that retrains an experiment's winner stop before it deploys a worse model."""
    objective = experiment.objective

    def check(run: Run) -> None:
        assert objective is not None
        run.check_model = None  # Once the first deploy step has run, the served model is this one.
        done = servings.succeeded_in(run.store, run.plan, filter(None, run.attempts.values()))
        if cause := why_worse(run, run.plan, objective, run.plan.with_descendants(reached), done):
            raise BadInput(f"The new model was not served: {cause}", fix="To serve it, add --anyway.")

    if objective and run.rules.touches_production:
        run.plan = run.plan.with_nodes(sorted(run.plan.nodes, key=lambda node: node.is_later))
        run.check_model = check


@contextlib.contextmanager
def keeping_baseline(run: Run) -> Iterator[None]:
    """A model that is refused on its way to production is in the store by then, where a Resolver would find it."""
    try:
        yield
    except BadInput:
        if run.rules.touches_production and run.outputs and any(node.searches_models for node in run.plan.nodes):
            history = servings.servings(run.store, run.plan)
            if served := next((one for one in history if one.has_succeeded and not one.was_refused), None):
                steps = read_steps(run.store, served.executions.values())
                baseline.reinstate(run, steps, baseline.served_models(run.plan, steps))
        raise


def why_worse(run: Run, scored: Plan, objective: Objective, varying: Collection[str], measured: Executions) -> str:
    """It is empty unless the model is known to be worse than the one that its destination last got.

    Args:
        scored: The plan with its `givers`.
        varying: The nodes that the searched parameters reach.
    """
    planned, last = servings.planned_destination(run, measured), list[Serving]()
    others = {component_of(node.id) for node in run.plan.nodes} - planned.components
    for serving in (serving for serving in servings.servings(run.store, run.plan) if serving.has_succeeded):
        there = serving.destination
        if planned.relation_to(there) is Relation.OTHER or (planned.components and there.components <= others):
            continue
        if all(there.relation_to(newer.destination) is not Relation.SAME for newer in last):
            last.append(serving)
        if planned.relation_to(there) is Relation.SAME or len(last) == _MOST_COMPARED:
            break
    return next(filter(None, (_why_worse_than(run, scored, objective, varying, measured, one) for one in last)), "")


def _why_worse_than(
    run: Run, scored: Plan, objective: Objective, varying: Collection[str], measured: Executions, served: Serving
) -> str:
    then = matching.matched(run.store, scored, served.run_id, served.executions, ())
    # The calls that took other values then are the same calls, unless a line has moved.
    then = {**{step: e for step, e in served.executions.items() if e not in then.values()}, **then}
    ours, theirs = (_score(run, scored, objective, steps) for steps in (measured, then))
    if not objective.score(ours) < objective.score(theirs):
        return ""
    needed = {node.id for node in scored.nodes if not node.is_later}
    sides = ({s: e for s, e in steps.items() if scored.node_id_of(s) in needed} for steps in (measured, then))
    if len({_data_of(run, scored, varying, steps) for steps in sides}) > 1:
        return ""
    return (
        f"its {objective.metric} is {ours:.6g}, and on the same data, {served.run_id} has served one with {theirs:.6g}"
    )


def _score(run: Run, plan: Plan, objective: Objective, executions: Executions) -> float:
    steps = {step.execution_id: step for step in read_steps(run.store, executions.values())}
    known = {node.id: position for position, node in enumerate(plan.nodes)}
    named = (
        dataclasses.replace(steps[execution.id], node=name, counts_for=counts_for(plan, name, [objective.metric]))
        for name, execution in sorted(executions.items(), key=lambda entry: known.get(plan.node_id_of(entry[0]), -1))
    )
    values = metrics_of_run(named).get(objective.metric)
    return objective.reduce(objective.metric, list(map(float, values))) if values else math.nan


def _data_of(run: Run, plan: Plan, varying: Collection[str], executions: Executions) -> frozenset[str]:
    """The digests of the files that the steps read, and of what the sources and the first steps gave."""
    links = links_of(run.store, (execution.id for execution in executions.values()))
    computed = {step: computed_for(run.store, execution) for step, execution in executions.items()}
    seen = [execution.dependencies for execution in computed.values()]
    written = {name for own in seen for name in own.record.get(record.EFFECT, {})}
    private = private_files.view_of(
        run, [a for link in links.values() for a in link.outputs.get(private_files.OUTPUT, ())]
    )
    found = set[str]()
    for own, (step, execution) in zip(seen, computed.items(), strict=True):
        found.update(execution.key_parts.get("data", {}).values())
        for name, digest in own.files_read().items():
            path = absolute(name, own.folder)
            if not (name in written or name.startswith("~/.") or is_in_home_cache(path) or private.is_private(path)):
                found.add(digest)
        node = plan.node(step)
        is_first = node.role is Role.COMPONENT and not node.upstream and node.id not in varying
        if is_first or execution.record.why_source:
            made = (a for a in all_of(links[executions[step].id].outputs) if a.type != names.PRIVATE_FILES)
            found.update(a.content if a.has_files else contents.of_artifact(a) for a in made)
    return frozenset(found)
