"""From a TFX `Pipeline` to a `Plan`, by way of TFX's compiler."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

from tfx.components.example_gen.component import FileBasedExampleGen, QueryBasedExampleGen
from tfx.components.schema_gen.import_schema_gen.component import ImportSchemaGen
from tfx.dsl.compiler.compiler import Compiler
from tfx.dsl.components.base.base_node import BaseNode
from tfx.orchestration import pipeline as pipelines
from tfx.proto.orchestration import executable_spec_pb2, pipeline_pb2

from kubeflow_adapter.code_digest import Sources
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.files import absolute
from kubeflow_adapter.frontends.tfx import launcher, nodes
from kubeflow_adapter.frontends.tfx.front_end import TFX, TfxFrontEnd
from kubeflow_adapter.frontends.tfx.paths import signature_of
from kubeflow_adapter.pipeline import Node, Plan
from kubeflow_adapter.pipeline.declare import declaration_of, declare
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.pipeline.user_code import users_code
from kubeflow_adapter.store import names
from kubeflow_adapter.store.location import STATE_FOLDER

_PYTHON_SPECS = (executable_spec_pb2.PythonClassExecutableSpec, executable_spec_pb2.BeamExecutableSpec)


def as_pipeline(value: object, default_name: str) -> pipelines.Pipeline | None:
    """None if it is neither a pipeline nor its components."""
    if isinstance(value, pipelines.Pipeline):
        return value
    components = list(value.values()) if isinstance(value, dict) else value
    if not (components and isinstance(components, list | tuple) and all(isinstance(c, BaseNode) for c in components)):
        return None
    with users_code("Making a pipeline of the components"):
        return pipelines.Pipeline(default_name[:63], "", components=list(components), enable_cache=True)


def front_end_of(pipeline: pipelines.Pipeline, folder: str, setup: Setup, sources: Sources) -> TfxFrontEnd:
    with _as_set_up(pipeline, setup):
        plan = plan_of(pipeline, folder, os.fspath(setup.root) if setup.root else None)
    own_root = pipeline.pipeline_info.pipeline_root
    return TfxFrontEnd(
        plan,
        sources,
        own_store=pipeline.metadata_connection_config,
        own_root=own_root if isinstance(own_root, str) else "",
        components={component.id: component for component in pipeline.components},
    )


def exit_handler_of(plan: Plan, component: BaseNode) -> tuple[Node, list[str]]:
    """A component as a node that stands alone, and those of its parameters that take the run's final status."""
    if component.upstream_nodes or component.downstream_nodes or component.inputs:
        raise BadInput(f"The exit handler {component.id} is connected to other nodes. It may take only parameters.")
    (node,) = plan_of(pipelines.Pipeline(plan.name, plan.root, components=[component]), plan.folder, None).nodes
    properties = component.exec_properties
    return node, [name for name, value in properties.items() if type(value).__name__ == "FinalStatusStr"]


def plan_of(pipeline: pipelines.Pipeline, folder: str, root: str | None) -> Plan:
    name = pipeline.pipeline_info.pipeline_name
    if pipeline.execution_mode != pipelines.ExecutionMode.SYNC:
        raise BadInput(f"{name} is an asynchronous pipeline, which has no end to measure. Use ExecutionMode.SYNC.")
    components = {component.id: component for component in pipeline.components}
    for component in components.values():
        if isinstance(component, pipelines.Pipeline):
            raise BadInput(f"{component.id} is a subpipeline, which cannot run here. List its components instead.")
    with users_code(f"Compiling {name}"):
        ir = Compiler().compile(pipeline)
    config = pipeline_pb2.IntermediateDeploymentConfig()
    ir.deployment_config.Unpack(config)
    compiled = [entry.pipeline_node for entry in ir.nodes]
    plain = [_node(node, position, components[node.node_info.id], config) for position, node in enumerate(compiled)]
    own_root = pipeline.pipeline_info.pipeline_root
    root = root or (own_root if isinstance(own_root, str) else "") or str(STATE_FOLDER / "root")
    root = absolute(os.path.expanduser(root)).rstrip("/") or "/"
    return Plan(name, root, folder, plain, TFX)


@contextlib.contextmanager
def _as_set_up(pipeline: pipelines.Pipeline, setup: Setup) -> Iterator[None]:
    """TFX's compiler writes both of these into every node. The object may be the caller's, so they are put back."""
    info = pipeline.pipeline_info
    own = info.pipeline_name, pipeline.enable_cache
    info.pipeline_name, pipeline.enable_cache = setup.name or own[0], setup.enable_cache or own[1]
    try:
        yield
    finally:
        info.pipeline_name, pipeline.enable_cache = own


def _node(
    ir: pipeline_pb2.PipelineNode, position: int, component: BaseNode, config: pipeline_pb2.IntermediateDeploymentConfig
) -> Node:
    node_id = ir.node_info.id
    for graph in ir.inputs.input_graphs.values():
        if graph.nodes[graph.result_node].output_data_type == pipeline_pb2.InputGraph.ARTIFACT_MULTIMAP_LIST:
            raise BadInput(f"{node_id} is inside a ForEach, which cannot run here. Write one node for each item.")
    if any(c.HasField("metadata_connection_config") for spec in ir.inputs.inputs.values() for c in spec.channels):
        raise BadInput(f"{node_id} reads another pipeline's store, which cannot be done here. Use an Importer.")
    driver = _unpacked(config.custom_driver_specs, node_id)
    declared = declaration_of(component)
    if driver and not driver.class_path.startswith("tfx."):
        declared = declaration_of(declare(component, reuse=False))  # It may bring in anything from outside.
    executor = _unpacked(config.executor_specs, node_id)
    definition = nodes.Definition(ir, executor, driver, _reads(component, ir), launcher.packages_module_file(component))
    json_parameters = [name for name, kind in signature_of(component).items() if _is_json(ir, name, kind)]
    return nodes.node_of(definition, position=position, declared=declared, json_parameters=json_parameters)


def _unpacked(specs: Mapping[str, Any], node_id: str) -> Any:
    if node_id not in specs:
        return None
    for kind in _PYTHON_SPECS:
        if specs[node_id].Unpack(spec := kind()):
            return spec
    raise BadInput(f"{node_id} is a container component, which cannot run here. Write it as a Python component.")


def _reads(component: BaseNode, ir: pipeline_pb2.PipelineNode) -> str:
    if isinstance(component, FileBasedExampleGen):
        return nodes.EXAMPLES
    if isinstance(component, QueryBasedExampleGen):
        return nodes.QUERY
    if isinstance(component, ImportSchemaGen):
        return nodes.SCHEMA_FILE
    return nodes.IMPORTED if ir.node_info.type.name == names.IMPORTER else ""


def _is_json(ir: pipeline_pb2.PipelineNode, name: str, kind: Any) -> bool:
    holder = ir.parameters.parameters.get(name)
    if hasattr(kind, "DESCRIPTOR") or (holder is not None and holder.HasField("schema")):
        return True
    if name != "custom_config":
        return False
    try:
        return holder is None or isinstance(json.loads(holder.field_value.string_value or "null"), dict | None)
    except ValueError:
        return False
