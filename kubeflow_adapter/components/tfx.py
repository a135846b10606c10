"""TFX components that know about trials. They also run under stock TFX."""

import dataclasses
import json
import os
import secrets
from collections.abc import Mapping
from typing import Any

from tfx import types
from tfx.dsl.component.experimental.annotations import InputArtifact, OutputArtifact, Parameter
from tfx.dsl.component.experimental.decorators import component
from tfx.dsl.components.base import base_driver as legacy_driver
from tfx.dsl.io import fileio
from tfx.orchestration.portable import base_driver
from tfx.proto.orchestration import driver_output_pb2
from tfx.types import standard_artifacts

from kubeflow_adapter.errors import BadInput, suggest
from kubeflow_adapter.experiment.objective import Assignment
from kubeflow_adapter.frontends.tfx.evaluation import candidate_metrics
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.runtime.metrics import report_metrics


class TrialInfo(types.Artifact):
    """A folder with `trial.json`: the fields of `Identity`, and the trial's `parameters`."""

    TYPE_NAME = "TrialInfo"

    def read(self) -> dict[str, Any]:
        with fileio.open(os.path.join(self.uri, "trial.json")) as file:
            return json.load(file)


@component
def TrialContext(trial: OutputArtifact[TrialInfo]) -> None:
    """Outputs who is running. It is never reused, so a step that takes its output runs in every trial."""
    info = dataclasses.asdict(Identity.from_environment())
    with fileio.open(os.path.join(trial.uri, "trial.json"), "w") as file:
        file.write(json.dumps(info | {"parameters": Assignment.from_environment().typed_parameters()}, indent=2))


class _NeverCached(legacy_driver.BaseDriver, base_driver.BaseDriver):
    """Stock TFX has no such switch for one node, but what a driver returns joins its key."""

    def run(self, execution_info: Any) -> Any:
        output = driver_output_pb2.DriverOutput()
        output.exec_properties["nonce"].string_value = secrets.token_hex(8)
        return output

    def pre_execution(
        self, input_dict: Any, output_dict: Any, exec_properties: Any, driver_args: Any, *rest: Any, **named: Any
    ) -> Any:
        uncached = type(driver_args)(enable_cache=False, interactive_resolution=driver_args.interactive_resolution)
        return super().pre_execution(input_dict, output_dict, exec_properties, uncached, *rest, **named)


TrialContext.DRIVER_CLASS = _NeverCached


@component
def EvaluationReporter(evaluation: InputArtifact[standard_artifacts.ModelEvaluation], request: Parameter[str]) -> None:
    asked, slices = json.loads(request), candidate_metrics(evaluation.uri)
    wanted = tuple(sorted(asked["slice"].items()))
    if wanted not in slices:
        known = (_slice_name(found) for found in slices)
        raise BadInput(f"The Evaluator has no slice {_slice_name(wanted)}. {suggest(_slice_name(wanted), known)}")
    found = slices[wanted]
    suffix = "".join(f"-{feature}_{value}" for feature, value in wanted)
    names = asked["metrics"] or {name + suffix: name for name in found}
    for name in names.values():
        if name not in found:
            raise BadInput(f"The Evaluator has no metric {name}. {suggest(name, found)}")
    report_metrics({reported: found[name] for reported, name in names.items()})


def ReportEvaluation(
    evaluation: Any, metrics: Mapping[str, str] | None = None, slice: Mapping[str, Any] | None = None
) -> Any:
    """A component that reports an Evaluator's metrics for another slice, or under other names.

        ReportEvaluation(evaluator.outputs["evaluation"], {"biscoe_accuracy": "accuracy"}, {"island": "Biscoe"})

    Args:
        evaluation: The Evaluator's output `evaluation`.
        metrics: Each name to report, with TFMA's name for it. By default all, as `accuracy-island_Biscoe`.
        slice: Each feature of the slice, with its value. By default the overall slice.
    """
    request = {"metrics": dict(metrics or {}), "slice": {name: str(value) for name, value in (slice or {}).items()}}
    return EvaluationReporter(evaluation=evaluation, request=json.dumps(request, sort_keys=True)).with_id(
        "ReportEvaluation"
    )


def _slice_name(pairs: Any) -> str:
    return ", ".join(f"{feature}={value}" for feature, value in pairs) or "overall"
