"""Have TFX execute one node, in new folders of its own."""

import contextlib
import copy
import os
import sys
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

from tfx import types
from tfx.components.util import udf_utils
from tfx.dsl.components.common import importer
from tfx.dsl.io import fileio
from tfx.orchestration import data_types_utils
from tfx.orchestration.portable import inputs_utils, merge_utils, outputs_utils
from tfx.utils import import_utils

from kubeflow_adapter.adapter import KubeflowMetadataAdapter
from kubeflow_adapter.cache.watching.events import paused_around
from kubeflow_adapter.code_digest import LIBRARY
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.files import file_system_for, staging
from kubeflow_adapter.frontends.tfx import hyperparameters, nodes, shortcuts
from kubeflow_adapter.frontends.tfx.launcher import NodeLauncher, TfxArtifacts, as_tfx_artifacts
from kubeflow_adapter.frontends.tfx.pushing import DESTINATION, pushing
from kubeflow_adapter.frontends.tfx.staged import data_of, is_copied, staged
from kubeflow_adapter.pipeline import Node, Plan, Role, env
from kubeflow_adapter.pipeline.binding import HYPERPARAMETERS
from kubeflow_adapter.processes import flags
from kubeflow_adapter.runtime.front_end import Produced, StepRequest
from kubeflow_adapter.runtime.metrics import exact_texts
from kubeflow_adapter.store import RecordType, StoredArtifact, all_of, names
from kubeflow_adapter.store.mlmd.protos import artifact_from, type_from, values_from

_OFFLINE_RUNNER = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"
_GOOGLES_CLIENTS = (
    "google-cloud-aiplatform",
    "google-cloud-bigquery",
    "google-cloud-storage",
    "google-api-python-client",
)
_LOCAL_RUNNERS = ("direct", "directrunner", "fnapirunner")


def execute(plan: Plan, request: StepRequest, module: ModuleType | None) -> Produced:
    """Run a node, with its imported `module` if TFX would have packaged one."""
    node, handle = request.node, KubeflowMetadataAdapter(request.store)
    with_schemas = inputs_utils.resolve_parameters_with_schema(nodes.ir_of(node).parameters)
    parameters = data_types_utils.build_parsed_value_dict(with_schemas)
    if node.role is Role.IMPORTER:
        return Produced(_published(_import(handle, node, parameters)))
    executor, is_local = _with_offline_beam(node.definition.executor)
    if not is_local:
        _refuse_copies(plan, request)
    keeps_urls = not is_local or _hands_on_urls(node)
    if module is not None:
        parameters.pop("module_file")
        parameters["module_path"] = module.__name__
        if not is_local:  # Remote workers get the code as TFX sends it, in a wheel.
            parameters["module_path"] = udf_utils.package_user_module_file(node.id, module.__file__, plan.root)[1]

    launcher = NodeLauncher(plan, request.run_id, node, handle, executor)
    inputs = as_tfx_artifacts(request.inputs, request.input_types)
    outputs = launcher.new_outputs(request.execution_id)
    with (
        paused_around(_folders(plan, request, outputs, keeps_urls)) as scratch,
        _like_a_plain_script(),
        shortcuts.taken(),
        flags.deaf_to(set(_beam_arguments(executor)) - set(_beam_arguments(node.definition.executor))),
        paused_around(pushing(request, parameters, outputs)),
        staged(keeps_urls) as local,  # It ends first, so a model is pushed only when the step's outputs are safe.
    ):
        local.take_inputs(inputs)
        local.take_data(node, parameters)
        local.take_outputs(outputs, plan.root)
        if node.hyperparameters:
            given, folder = inputs.get(HYPERPARAMETERS, ()), os.path.join(scratch, HYPERPARAMETERS)
            inputs[HYPERPARAMETERS] = [hyperparameters.with_values(given, node.hyperparameters, folder)]
        result = launcher.run(request.execution_id, inputs, outputs, parameters, scratch)
        updated = data_types_utils.unpack_executor_output_artifacts(result.output_artifacts)
        outputs.update(merge_utils.merge_updated_output_artifacts(outputs, updated))
        metrics = _evaluated_metrics(outputs)
        local.restore(outputs, result.execution_properties)
    outputs_utils.tag_output_artifacts_with_version(outputs)
    properties = values_from(result.execution_properties)
    if node.serving_folder:  # The executor may have been given a folder of ours, and the node's own is stored already.
        properties.pop(DESTINATION, None)
    return Produced(_published(outputs), properties, metrics)


def _hands_on_urls(node: Node) -> bool:
    """Whether it may give its artifacts' URIs to a service of Google's, which cannot see this machine's copies."""
    kinds = import_utils.import_class_by_path(node.definition.executor_path).__mro__
    is_googles = any(kind.__module__.startswith("tfx.extensions.google_cloud_") for kind in kinds)
    return is_googles or any(LIBRARY + name in node.code.entries for name in _GOOGLES_CLIENTS)


def _refuse_copies(plan: Plan, request: StepRequest) -> None:
    places = (plan.root, data_of(request.node) or "", *(artifact.uri for artifact in all_of(request.inputs)))
    if url := next((url for url in places if is_copied(url, keeps_urls=True)), None):
        cause = f"It runs on a remote Beam runner, whose workers cannot see this machine's copy of {url}"
        raise BadInput(cause, fix="Use the direct runner, or gs://.")


@contextlib.contextmanager
def _folders(plan: Plan, request: StepRequest, outputs: TfxArtifacts, keeps_urls: bool) -> Iterator[str]:
    """Prepare the folders of the outputs. Gives a scratch folder, which is removed afterwards."""
    folder, number, name = os.path.join(plan.root, request.node.id), request.execution_id, request.folder_name
    for key, members in outputs.items():
        file_system_for(folder).make_shared(os.path.join(folder, key))
        for artifact in members:
            if artifact.uri.startswith(usual := os.path.join(folder, key, str(number))):
                artifact.uri = os.path.join(folder, key, name) + artifact.uri.removeprefix(usual)
    if is_copied(folder, keeps_urls):
        with staging.scratch() as scratch:
            yield _with_working_folders(scratch)
        return
    scratch = os.path.join(folder, ".system", name)
    file_system_for(folder).make_shared(os.path.dirname(scratch))
    try:
        yield _with_working_folders(scratch)
    finally:
        with contextlib.suppress(Exception):
            fileio.rmtree(scratch)


def _with_working_folders(scratch: str) -> str:
    for name in ("work", "tmp"):
        fileio.makedirs(os.path.join(scratch, name))
    return scratch


def _import(handle: KubeflowMetadataAdapter, node: Node, parameters: Mapping[str, Any]) -> TfxArtifacts:
    key = parameters.get("output_key") or importer.IMPORT_RESULT_KEY
    spec = node.definition.ir.outputs.outputs[key].artifact_spec
    with handle:
        return importer.generate_output_dict(
            metadata_handle=handle,
            uri=str(parameters["artifact_uri"]),
            properties=data_types_utils.build_value_dict(
                {n: v.field_value for n, v in spec.additional_properties.items()}
            ),
            custom_properties=data_types_utils.build_value_dict(
                {name: value.field_value for name, value in spec.additional_custom_properties.items()}
            ),
            reimport=True,
            output_artifact_class=types.Artifact(spec.type).type,
            mlmd_artifact_type=spec.type,
            output_key=key,
        )


def _published(outputs: TfxArtifacts) -> dict[str, list[tuple[StoredArtifact, RecordType]]]:
    published: dict[str, list[tuple[StoredArtifact, RecordType]]] = {}
    for key, members in outputs.items():
        for artifact in members:
            if artifact.state != types.artifact.ArtifactState.REFERENCE:
                artifact.state = types.artifact.ArtifactState.PUBLISHED
                published.setdefault(key, []).append(
                    (artifact_from(artifact.mlmd_artifact), type_from(artifact.artifact_type))
                )
    return published


def _evaluated_metrics(outputs: TfxArtifacts) -> dict[str, str]:
    """An Evaluator's metrics for the candidate model, on the overall slice."""
    found: dict[str, str] = {}
    for artifact in (artifact for members in outputs.values() for artifact in members):
        if artifact.type_name == names.MODEL_EVALUATION:
            from kubeflow_adapter.frontends.tfx.evaluation import candidate_metrics

            found = exact_texts(candidate_metrics(artifact.uri).get((), {})) | found
    return found


def _beam_arguments(spec: Any) -> list[str]:
    return list(getattr(spec, "beam_pipeline_args", ()))


def _with_offline_beam(spec: Any) -> tuple[Any, bool]:
    """The spec, and whether it runs on this host. If so, Beam neither downloads Prism nor builds an sdist."""
    if not hasattr(spec, "beam_pipeline_args"):
        return spec, True
    from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions, WorkerOptions

    literal = [held.value.string_value for held in spec.beam_pipeline_args_placeholders]
    options = PipelineOptions([*spec.beam_pipeline_args, *filter(None, literal)])
    if (options.view_as(StandardOptions).runner or "direct").rpartition(".")[2].lower() not in _LOCAL_RUNNERS:
        return spec, False
    spec, workers = copy.deepcopy(spec), options.view_as(WorkerOptions)
    added = [f"--runner={_OFFLINE_RUNNER}"]
    if not workers.sdk_container_image:  # Beam refuses this flag beside its older name, unless the two agree.
        added.append(f"--sdk_container_image={workers.worker_harness_container_image or 'unused'}")
    for flag in added:
        spec.beam_pipeline_args.append(flag)
        spec.beam_pipeline_args_placeholders.add().value.string_value = flag
    return spec, True


@contextlib.contextmanager
def _like_a_plain_script() -> Iterator[None]:
    """Executors hand our flags to Beam unless they are hidden, and Beam's workers import by path."""
    arguments, sys.argv = sys.argv, sys.argv[:1]
    try:
        with env.applied({"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}):
            yield
    finally:
        sys.argv = arguments
