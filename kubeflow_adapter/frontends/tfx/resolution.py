"""Settle a node's inputs as TFX would: its Resolver strategies, its conditions and its placeholders."""

import functools
import re
from typing import Any

from kubeflow_adapter.errors import AdapterError
from kubeflow_adapter.pipeline import Node
from kubeflow_adapter.runtime.front_end import Skip
from kubeflow_adapter.store import Artifacts, notes
from kubeflow_adapter.store.facts import Facts

_READS_MORE_THAN_INPUTS = re.compile("RUNTIME_INFO|EXEC_INVOCATION|EXEC_PROPERTY|ENVIRONMENT_VARIABLE")


def uses_strategies(node: Node) -> bool:
    return bool(node.definition.ir.inputs.input_graphs)


def resolve(pipeline: str, run_id: str, node: Node, candidates: Artifacts, facts: Facts) -> tuple[Node, Artifacts]:
    ir, inputs = node.definition.ir, dict(candidates)
    if uses_strategies(node):
        from kubeflow_adapter.frontends.tfx import launcher

        chosen = launcher.choose_inputs(facts.store, node, candidates)
        found = facts.store.artifacts(artifact_id for ids in chosen.values() for artifact_id in ids)
        for key in (key for key, given in node.inputs.items() if not given.channels):
            inputs[key] = [found[artifact_id] for artifact_id in chosen.get(key, ())]

    conditions = [condition.placeholder_expression for _, condition in sorted(ir.inputs.conditionals.items())]
    for key, given in node.inputs.items():
        is_tested = any(f'key: "{key}"' in str(condition) for condition in conditions)
        is_short = len(inputs[key]) < ir.inputs.inputs[key].min_count and not node.is_resolver
        if is_short or (is_tested and not inputs[key]):
            raise Skip(f"{' and '.join(given.producers) or 'its Resolver'} gave nothing for its input {key}")
    evaluate = functools.partial(_evaluate, pipeline, run_id, node, inputs, facts)
    if not all(map(evaluate, conditions)):
        raise Skip("its condition is false")

    values = {}
    for name in node.open_parameters:
        if ir.parameters.parameters[name].HasField("placeholder"):
            values[name] = evaluate(ir.parameters.parameters[name].placeholder)
            if values[name] is None:
                raise AdapterError(f"The placeholder for its parameter {name} gave no value.")
    visible = {key: artifacts for key, artifacts in inputs.items() if not ir.inputs.inputs[key].hidden}
    return node.with_parameters(values), visible


def _evaluate(pipeline: str, run_id: str, node: Node, inputs: Artifacts, facts: Facts, expression: Any) -> Any:
    def work_out() -> Any:
        from kubeflow_adapter.frontends.tfx import launcher

        return launcher.evaluate(facts.store, pipeline, run_id, node, expression, inputs)

    text = str(expression)
    if _READS_MORE_THAN_INPUTS.search(text):
        return work_out()
    # The value is remembered, so that a reused step needs no TensorFlow. Editing an artifact changes its update time.
    versions = {
        key: [(artifact.id, artifact.updated_ms) for artifact in artifacts]
        for key, artifacts in inputs.items()
        if key in text
    }
    return facts.remembered(notes.placeholder_value(text, versions), work_out)
