"""Calls into the parts of TFX that are not public, and may change with any release.

`Launcher.launch` is not called, because it scans the pipeline's whole history three times, and consults TFX's own
cache. Its parts are called instead. The only other private names of TFX that we use are the members of `Metadata`
that `adapter.py` overrides.
"""

import os
from collections.abc import Mapping
from typing import Any

from tfx import types
from tfx.components.example_gen import utils as example_gen_utils
from tfx.components.util import udf_utils
from tfx.dsl.compiler import placeholder_utils
from tfx.orchestration.portable import data_types, inputs_utils, outputs_utils
from tfx.orchestration.portable.input_resolution import exceptions as resolution
from tfx.orchestration.portable.launcher import Launcher
from tfx.proto import example_gen_pb2, range_config_pb2
from tfx.proto.orchestration import execution_result_pb2, pipeline_pb2
from tfx.types import artifact_utils
from tfx.types.value_artifact import ValueArtifact
from tfx.utils import proto_utils

from kubeflow_adapter.adapter import KubeflowMetadataAdapter
from kubeflow_adapter.errors import AdapterError
from kubeflow_adapter.files import file_system_for, is_staged
from kubeflow_adapter.frontends.tfx import nodes
from kubeflow_adapter.pipeline import Node, Plan
from kubeflow_adapter.store import Artifacts, RecordType, all_of
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.mlmd.protos import proto_of, proto_of_type

TfxArtifacts = dict[str, list[types.Artifact]]


class NodeLauncher:
    """TFX's Launcher for one node, without its use of the store."""

    def __init__(self, plan: Plan, run_id: str, node: Node, handle: KubeflowMetadataAdapter, executor: Any) -> None:
        spec = pipeline_pb2.PipelineRuntimeSpec()
        spec.pipeline_root.field_value.string_value, spec.pipeline_run_id.field_value.string_value = plan.root, run_id
        info = pipeline_pb2.PipelineInfo(id=plan.name)
        self._launcher = Launcher(
            nodes.ir_of(node), handle, info, spec, executor, custom_driver_spec=node.definition.driver
        )

    def new_outputs(self, execution_id: int) -> TfxArtifacts:
        return self._launcher._output_resolver.generate_output_artifacts(execution_id)

    def run(
        self, execution_id: int, inputs: TfxArtifacts, outputs: TfxArtifacts, parameters: dict[str, Any], scratch: str
    ) -> execution_result_pb2.ExecutorOutput:
        """Run the node's driver, if it has one, and then its executor."""
        launcher = self._launcher
        given = {"input_dict": inputs, "output_dict": outputs, "exec_properties": parameters}
        if launcher._driver_operator:
            info = launcher._build_execution_info(**given, execution_output_uri=os.path.join(scratch, "driver.pb"))
            launcher._update_with_driver_output(launcher._driver_operator.run_driver(info), parameters, outputs)
        info = launcher._build_execution_info(
            **given,
            execution_id=execution_id,
            execution_output_uri=os.path.join(scratch, "executor.pb"),
            stateful_working_dir=os.path.join(scratch, "work"),
            tmp_dir=os.path.join(scratch, "tmp", ""),
        )
        outputs_utils.make_output_dirs(outputs)
        answer = launcher._executor_operator.run_executor(info)  # The Launcher would remove a failed step's outputs.
        if (result := answer.execution_result).code:
            raise AdapterError(f"Its executor gave the error code {result.code}: {result.result_message}")
        return answer


def packages_module_file(component: Any) -> bool:
    dependencies = getattr(component, "_pip_dependencies", ())
    waiting = any(isinstance(dependency, udf_utils.UserModuleFilePipDependency) for dependency in dependencies)
    spec = getattr(component, "spec", None)
    # A component of the user's may have parameters of these names, and mean something else by them.
    is_standard = any(kind.__module__.startswith("tfx.types.standard_") for kind in type(spec).__mro__)
    return waiting or (is_standard and {"module_file", "module_path"} <= set(getattr(spec, "PARAMETERS", ())))


def choose_inputs(store: Store, node: Node, candidates: Artifacts) -> dict[str, list[int]]:
    """Run a node's Resolver strategies on the candidates that we offer. Empty if they find nothing."""
    ir = nodes.ir_of(node)
    ir.inputs.ClearField("conditionals")
    for key, spec in ir.inputs.inputs.items():
        spec.hidden, spec.min_count = False, 0
        if spec.channels:
            spec.ClearField("channels")
            spec.static_inputs.SetInParent()
            spec.static_inputs.artifact_ids.extend(artifact.id for artifact in candidates[key])
    try:
        with KubeflowMetadataAdapter(store) as handle:
            chosen = inputs_utils.resolve_input_artifacts(pipeline_node=ir, metadata_handle=handle)
    except resolution.InputResolutionError as error:
        # A strategy that finds nothing returns None, for which TFX raises this very class, with no cause.
        original = error.__cause__ or error
        if type(original) is not resolution.InputResolutionError or original.__cause__:
            raise original from None
        return {}
    return {key: [artifact.id for artifact in found] for key, found in (chosen[0] if chosen else {}).items()}


def evaluate(store: Store, pipeline: str, run_id: str, node: Node, expression: Any, inputs: Artifacts) -> Any:
    """The value of a placeholder, such as a condition."""
    given = as_tfx_artifacts(inputs, store.types_of(all_of(inputs)))
    for artifact in (artifact for members in given.values() for artifact in members):
        if isinstance(artifact, ValueArtifact) and is_staged(url := artifact.uri):
            with file_system_for(url).local_copy(url) as path:
                artifact.uri = path
                artifact.read()  # It keeps the value.
            artifact.uri = url
    info = data_types.ExecutionInfo(
        input_dict=given,
        exec_properties=node.stored_parameters(),
        pipeline_node=nodes.ir_of(node),
        pipeline_info=pipeline_pb2.PipelineInfo(id=pipeline),
        pipeline_run_id=run_id,
    )
    value = placeholder_utils.resolve_placeholder_expression(expression, placeholder_utils.ResolutionContext(info))
    return proto_utils.proto_to_json(value) if hasattr(value, "DESCRIPTOR") else value


def find_span(base: str, input_config: str, range_config: str | None) -> dict[str, Any]:
    """The span that ExampleGen's driver would choose now, and the patterns that it would read."""
    splits = proto_utils.json_to_proto(input_config, example_gen_pb2.Input()).splits
    chosen = proto_utils.json_to_proto(range_config, range_config_pb2.RangeConfig()) if range_config else None
    _, span, _ = example_gen_utils.calculate_splits_fingerprint_span_and_version(base, splits, chosen)
    return {"span": span, "patterns": [split.pattern for split in splits]}


def as_tfx_artifacts(artifacts: Artifacts, artifact_types: Mapping[int, RecordType]) -> TfxArtifacts:
    return {
        key: [
            artifact_utils.deserialize_artifact(proto_of_type(artifact_types[a.type_id]), proto_of(a)) for a in members
        ]
        for key, members in artifacts.items()
    }
