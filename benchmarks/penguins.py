"""The penguin example, cut to what a trial runs, so that both sides do the same work."""

import json

from kubeflow_adapter.examples.penguins import pipeline
from tfx import v1 as tfx


def create(rate: float = 0.01) -> tfx.dsl.Pipeline:
    nodes = {node.id: node for node in pipeline.create_pipeline().components}
    nodes["Trainer"].exec_properties["custom_config"] = json.dumps({"learning_rate": rate})
    # Under stock TFX each trial would also evaluate an earlier one, as its baseline.
    del nodes["Pusher"], nodes["Evaluator"].spec.inputs["baseline_model"]
    nodes["Evaluator"].remove_upstream_node(nodes.pop("Baseline"))
    nodes["Evaluator"].remove_downstream_node(*nodes["Evaluator"].downstream_nodes)
    nodes["Trainer"].remove_downstream_node(*nodes["Trainer"].downstream_nodes - {nodes["Evaluator"]})
    return tfx.dsl.Pipeline("penguins", "", components=list(nodes.values()), enable_cache=True)
