"""What TFX's two usual Resolver strategies look at. They still choose, but need not be offered a whole history."""

import collections
import dataclasses
from collections.abc import Mapping
from typing import Any

from kubeflow_adapter.pipeline import Input
from kubeflow_adapter.store import names

_PACKAGE = "tfx.dsl.input_resolution.strategies"
_LATEST = f"{_PACKAGE}.latest_artifact_strategy.LatestArtifactStrategy"
_LATEST_BLESSED = f"{_PACKAGE}.latest_blessed_model_strategy.LatestBlessedModelStrategy"


def narrowed(inputs: Mapping[str, Input], spec: Any) -> dict[str, Input]:
    """An input is narrowed only if it goes straight into one of those, and nowhere else. `spec` is a `NodeInputs`."""
    result = dict(inputs)
    graphs = spec.input_graphs.values()
    uses = collections.Counter(node.input_node.input_key for graph in graphs for node in graph.nodes.values())
    for graph in () if spec.conditionals else graphs:
        operations = [node.op_node for node in graph.nodes.values() if node.HasField("op_node")]
        keys = [node.input_node.input_key for node in graph.nodes.values() if node.HasField("input_node")]
        if len(operations) == 1 and all(uses[key] == 1 and spec.inputs[key].hidden for key in keys):
            result |= _for(operations[0], {key: inputs[key] for key in keys})
    return result


def _for(operation: Any, inputs: Mapping[str, Input]) -> dict[str, Input]:
    if operation.op_type == _LATEST:
        given = operation.kwargs.get("desired_num_of_artifacts")
        count = given.value.field_value.int_value if given else 1
        return {key: dataclasses.replace(inputs[key], newest=count) for key in inputs if count > 0}
    searches = {key: given.channels[0] for key, given in inputs.items() if len(given.channels) == 1}
    by_type = {channel.artifact_type: key for key, channel in searches.items() if channel.searches_history}
    if (
        operation.op_type == _LATEST_BLESSED
        and len(inputs) == 2
        and set(by_type) == {names.MODEL, names.MODEL_BLESSING}
    ):
        models = by_type[names.MODEL]
        return {models: dataclasses.replace(inputs[models], blessed_by=by_type[names.MODEL_BLESSING])}
    return {}
