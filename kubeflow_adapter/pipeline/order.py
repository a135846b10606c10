"""Which steps must wait for which, so that running side by side gives what running in the plan's order would."""

from collections.abc import Sequence

from kubeflow_adapter.pipeline.plan import Node


def starts_after(nodes: Sequence[Node]) -> dict[str, set[str]]:
    """For each node, the nodes that must have ended before it starts."""
    waits = {}
    for position, node in enumerate(nodes):
        earlier = nodes[:position]
        waits[node.id] = {other.id for other in earlier if other.id in node.upstream or _must_not_overlap(other, node)}
    return waits


def publishes_after(nodes: Sequence[Node]) -> dict[str, set[str]]:
    """For each node, the nodes that must have ended before it stores its outputs. They may still run side by side.

    A Resolver takes the artifact with the highest id for the latest, in this run and in later ones. So artifacts of
    a type that Resolvers search for must get their ids in the plan's order.
    """
    searched = set().union(*map(_searched_types, nodes))
    waits = {}
    for position, node in enumerate(nodes):
        contested = _made_types(node) & searched
        waits[node.id] = {other.id for other in nodes[:position] if _made_types(other) & contested}
    return waits


def _must_not_overlap(earlier: Node, later: Node) -> bool:
    # Nothing is pushed if an earlier step fails, and what a step deploys may be what a later one reads.
    if later.touches_production or earlier.touches_production:
        return True
    # What a Resolver finds in history depends on whether the other step has added to it yet.
    return bool(_made_types(earlier) & _searched_types(later) or _searched_types(earlier) & _made_types(later))


def _searched_types(node: Node) -> set[str]:
    return {channel.artifact_type for channel in node.channels if channel.searches_history}


def _made_types(node: Node) -> set[str]:
    return set() if node.is_resolver else {output.artifact_type for output in node.outputs.values()}
