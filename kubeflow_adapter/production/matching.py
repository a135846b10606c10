"""Find each step that a trial ran in the pipeline as it is now. KFP numbers calls by their lines."""

import collections
from collections.abc import Collection

from kubeflow_adapter.cache.key_parts import parameters_of
from kubeflow_adapter.errors import BadInput, listing
from kubeflow_adapter.pipeline import Node, Plan, component_of
from kubeflow_adapter.production.servings import Executions
from kubeflow_adapter.store import Execution, all_of, names
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.steps import computed_for, links_of

_CHECK_OUT = "Check out the code that it ran."


def matched(store: Store, plan: Plan, source: str, done: Executions, needed: Collection[str]) -> Executions:
    """The executions under the names that their steps have now. One whose component is gone keeps its own.

    Args:
        needed: The steps that must be told apart. Any other is left out if it cannot be.
    """
    if not plan.dialect.numbers_calls:
        return done
    matcher = _Matcher(store, plan, done)
    names_now = matcher.by_values()
    for component in sorted({component_of(step) for step in done if plan.node_id_of(step) not in names_now}):
        old = sorted(then for then in matcher.steps if component_of(then) == component and then not in names_now)
        new = [n.id for n in plan.nodes if component_of(n.id) == component and n.id not in names_now.values()]
        if len(old) == len(new) == 1:  # It has been edited, and can be no other.
            names_now[old[0]] = new[0]
        elif not any(component_of(node.id) == component for node in plan.nodes):
            names_now |= {then: then for then in old}
        elif any(plan.node_id_of(step) in old for step in needed):
            cause = f"The calls of {component} have changed since {source} ran, and {listing(old)} cannot be told apart"
            raise BadInput(cause, fix=_CHECK_OUT)
    return {
        names_now[then] + step.removeprefix(then): execution
        for step, execution in done.items()
        if (then := plan.node_id_of(step)) in names_now
    }


def with_consequences(store: Store, done: Executions) -> set[str]:
    """The steps that another took an output from, or that left something outside their outputs."""
    links = links_of(store, (execution.id for execution in done.values()))
    taken = {artifact.id for link in links.values() for artifact in all_of(link.inputs)}
    return {
        step
        for step, execution in done.items()
        if computed_for(store, execution).record.acted
        or any(a.id in taken or a.type == names.PRIVATE_FILES for a in all_of(links[execution.id].outputs))
    }


def check_same_inputs(store: Store, plan: Plan, source: str, done: Executions) -> None:
    """Refuse if a later step is now connected to other outputs than those that it took then."""
    links = links_of(store, (execution.id for execution in done.values()))
    made: dict[tuple[str, str], set[int]] = collections.defaultdict(set)
    for step, execution in done.items():
        for key, artifacts in links[execution.id].outputs.items():
            made[plan.node_id_of(step), key].update(artifact.id for artifact in artifacts)
    later = {node.id: node for node in plan.nodes if node.is_later and not (node.is_resolver or node.is_exit_handler)}
    for step, execution in done.items():
        if not (node := later.get(plan.node_id_of(step))):
            continue
        offered = {
            name: {found for channel in given.channels for found in made[channel.producer, channel.output]}
            for name, given in node.inputs.items()
        }
        for name, artifacts in links[execution.id].inputs.items():
            if name in offered and any(channel.searches_history for channel in node.inputs[name].channels):
                continue
            # An input that is gone has been renamed, or was not the model and is no longer needed.
            wanted = {a.id for a in artifacts if name in offered or a.type == names.MODEL}
            if not wanted <= offered.get(name, set().union(*offered.values())):
                cause = f"{node.id} would not get the {name} that it took in {source}, since its inputs have changed"
                raise BadInput(cause, fix=_CHECK_OUT)


class _Matcher:
    def __init__(self, store: Store, plan: Plan, done: Executions) -> None:
        self._plan, self._links = plan, links_of(store, (execution.id for execution in done.values()))
        self.steps: dict[str, list[Execution]] = collections.defaultdict(list)
        for step, execution in done.items():
            self.steps[plan.node_id_of(step)].append(execution)
        self._names_then: dict[str, str] = {}

    def by_values(self) -> dict[str, str]:
        """For each node then, the node now that has the same component, parameters and inputs."""
        nodes = {node.id: node for node in self._plan.nodes}
        for node in self._plan.nodes:
            free = [then for then in self.steps if then not in self._names_then.values()]
            fitting = [then for then in free if component_of(then) == component_of(node.id) and self._fits(node, then)]
            # Of calls that are alike, each keeps its name.
            others = [then for then in fitting if then not in nodes or not self._fits(nodes[then], then)]
            if node.id in fitting or others:
                self._names_then[node.id] = node.id if node.id in fitting else others[0]
        return {then: now for now, then in self._names_then.items()}

    def _fits(self, node: Node, then: str) -> bool:
        execution = self.steps[then][0]
        values = execution.key_parts.get("parameters", {})
        if any(values.get(name) != value for name, value in parameters_of(self._plan, node)):
            return False
        for name, taken in self._links[execution.id].inputs.items():
            producers = node.inputs[name].producers if name in node.inputs else []
            if any(producer in self._names_then for producer in producers):
                makers = (maker for p in producers for maker in self.steps.get(self._names_then.get(p, ""), ()))
                made = {artifact.id for maker in makers for artifact in all_of(self._links[maker.id].outputs)}
                if not made.issuperset(artifact.id for artifact in taken):
                    return False
        return True
