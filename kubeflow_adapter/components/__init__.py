"""Companion components. Each is imported when first used, since TFX's need TensorFlow."""

import importlib
from typing import TYPE_CHECKING, Any

_HOMES = {
    "ReportEvaluation": "tfx",
    "TrialContext": "tfx",
    "TrialInfo": "tfx",
    "read_identity": "kfp",
    "report_metric": "kfp",
}

__all__ = [*_HOMES]

if TYPE_CHECKING:
    from kubeflow_adapter.components.kfp import read_identity as read_identity, report_metric as report_metric
    from kubeflow_adapter.components.tfx import (
        ReportEvaluation as ReportEvaluation,
        TrialContext as TrialContext,
        TrialInfo as TrialInfo,
    )


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
