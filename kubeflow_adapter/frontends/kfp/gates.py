"""The metrics that a pipeline holds against a limit: in a condition, or in a task's source."""

import ast
from collections.abc import Iterator, Sequence

from kubeflow_adapter.frontends.kfp import expressions as e
from kubeflow_adapter.frontends.kfp.metric_names import logged_by
from kubeflow_adapter.frontends.kfp.nodes import python_of
from kubeflow_adapter.pipeline import Node


def gates_of(node: Node, pipeline: Sequence[Node]) -> dict[str, bool | None]:
    """Those of the node's metrics, each with whether the gate wants it high, if that shows."""
    gating = (gate for other in pipeline for gate in _outputs_gating(other))
    outputs = {key: wants_high for (producer, key), wants_high in gating if producer == node.id}
    found = {
        name: outputs[key] for key, names in node.definition.metric_names.items() if key in outputs for name in names
    }
    logged = logged_by(node)
    # A metric that is logged from the very variable which is returned is the same, under a better name.
    words = _compared_in(node) | {
        word: wants_high for name, wants_high in found.items() for word in logged.values[name][:1]
    }
    for name, origins in {**logged.stored, **logged.values}.items():
        for word in (word for word in (name, *origins[:1]) if word in words):
            found.setdefault(name, words[word])
    return found


def _outputs_gating(node: Node) -> Iterator[tuple[tuple[str, str], bool | None]]:
    """The outputs that decide whether it runs, each with whether that takes a high value."""
    for condition in (part for part in node.definition.within if isinstance(part, e.Condition)):
        for clause in (clause for clause in condition.comparisons if clause.sign[0] in "<>" and not clause.is_negated):
            for operand, is_left in ((clause.left, True), (clause.right, False)):
                parts = condition.operands[operand.name].parts() if operand.name else ()
                for channel in (part.channel for part in parts if isinstance(part, e.TaskOutput)):
                    yield (channel.producer, channel.output), (clause.sign[0] == ">") == is_left
    for name in _compared_in(node).keys() & node.definition.parameters.keys():
        outputs = (part for part in node.definition.parameters[name].parts() if isinstance(part, e.TaskOutput))
        yield from (((output.channel.producer, output.channel.output), None) for output in outputs)


def _compared_in(node: Node) -> dict[str, bool | None]:
    """The variables and the keys that its source holds against a limit. The source does not tell which side is good."""
    component = python_of(node)
    comparisons = (part for part in ast.walk(component.tree) if isinstance(part, ast.Compare)) if component else ()
    ordered = (part for part in comparisons if isinstance(part.ops[0], ast.Gt | ast.GtE | ast.Lt | ast.LtE))
    parts = (inner for part in ordered for inner in ast.walk(part))
    words = (getattr(part, "id", None) or getattr(part, "value", None) for part in parts)
    return dict.fromkeys(word for word in words if isinstance(word, str))
