"""A compiled KFP pipeline as plain data, from a `@dsl.pipeline` or from the file that KFP's compiler wrote."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from google.protobuf.json_format import MessageToDict

from kubeflow_adapter.code_digest import Sources
from kubeflow_adapter.errors import BadInput, listing
from kubeflow_adapter.files import documents, read_text
from kubeflow_adapter.frontends.kfp.task import Json

_OUR_TFX_TASK = "kubeflow_adapter.kfp"  # The package that each task of a compiled TFX pipeline starts.


@dataclass(frozen=True)
class PipelineSpec:
    pipeline: Json
    platforms: Json = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.pipeline["pipelineInfo"]["name"]

    @property
    def executors(self) -> Json:
        return self.pipeline["deploymentSpec"]["executors"]

    @property
    def config(self) -> Json:
        """What its `dsl.PipelineConfig` says."""
        return self.platforms.get("kubernetes", {}).get("pipelineConfig", {})

    def kubernetes_of(self, executor_label: str) -> Json:
        return (
            self.platforms.get("kubernetes", {}).get("deploymentSpec", {}).get("executors", {}).get(executor_label, {})
        )


def is_pipeline(value: object) -> bool:
    """A single component counts too, since KFP can run one alone."""
    return isinstance(value, PipelineSpec) or any(
        kind.__name__ == "BaseComponent" and kind.__module__.startswith("kfp.") for kind in type(value).__mro__
    )


def of_object(pipeline: Any) -> PipelineSpec:
    if isinstance(pipeline, PipelineSpec):
        return pipeline
    platforms = MessageToDict(pipeline.platform_spec).get("platforms", {})
    return PipelineSpec(_normalized(MessageToDict(pipeline.pipeline_spec)), _normalized(platforms))


def of_file(path: str, sources: Sources) -> PipelineSpec:
    """The file is kept with the sources, so that every trial of a sweep sees it as it was."""
    if (absolute := os.path.abspath(path)) not in sources.files:
        sources.files[absolute] = read_text(path).encode()
    found = [d for d in documents.plain(documents.parse(sources.files[absolute].decode(), path)) if isinstance(d, dict)]
    # KFP can also write the pipeline inside a Kubernetes resource, and TFX inside a job for Vertex AI.
    holders = [inner for document in found if isinstance(inner := document.get("spec", document), dict)]
    pipelines = [p for h in holders if isinstance(p := h.get("pipelineSpec", h), dict) and "deploymentSpec" in p]
    if len(pipelines) != 1:
        raise BadInput(f"{path} is not one compiled KFP v2 pipeline. {_what_to_do(found)}")
    platforms = (holder.get("platformSpec", holder) for holder in holders)
    spec = PipelineSpec(pipelines[0], next((p["platforms"] for p in platforms if "platforms" in p), {}))
    if _OUR_TFX_TASK in str(spec.pipeline) and "katib_trial_name" in str(spec.pipeline.get("root")):
        raise BadInput(f"{path} was compiled from a TFX pipeline. Name that pipeline's source, as FILE.py:NAME.")
    return PipelineSpec(_normalized(spec.pipeline), _normalized(spec.platforms))


def only_pipeline_in(module: ModuleType, label: str) -> Any:
    """The `@dsl.pipeline` that a module defines and that none of its others calls, or None if it defines none."""
    graphs = {name: value for name, value in vars(module).items() if type(value).__name__ == "GraphComponent"}
    own = {name: value for name, value in graphs.items() if value.pipeline_func.__globals__ is vars(module)}
    called = {name for value in own.values() for name in value.pipeline_func.__code__.co_names}
    outermost = {id(value): name for name, value in own.items() if name not in called}
    if len(outermost) > 1:
        raise BadInput(f"{label} has several pipelines: {listing(outermost.values())}. Name one, as in {label}:NAME.")
    return next((own[name] for name in outermost.values()), None)


def _what_to_do(found: list[dict[str, Any]]) -> str:
    kinds = {str(document.get("kind")) for document in found}
    if "Workflow" in kinds:
        return "It is an Argo Workflow, as KFP v1 wrote. Compile the pipeline with kfp 2."
    if "Experiment" in kinds:
        return "It is an Experiment. Give the pipeline first, and the Experiment after it."
    return "Name the file that kfp.compiler.Compiler wrote, or the source as FILE.py:NAME."


def _normalized(value: Any) -> Any:
    """A spec has one kind of number, and its mappings have no order. KFP's backend hands 3.0 to a task as 3."""
    if isinstance(value, Mapping):
        return {key: _normalized(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [_normalized(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value
