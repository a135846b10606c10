"""Companion components. Each is imported when first used, since TFX's need TensorFlow."""

import importlib
from typing import TYPE_CHECKING, Any

_HOMES = {"ReportEvaluation": "tfx", "TrialContext": "tfx", "TrialInfo": "tfx"}

__all__ = ["ReportEvaluation", "TrialContext", "TrialInfo"]

if TYPE_CHECKING:
    from kubeflow_adapter.components.tfx import ReportEvaluation, TrialContext, TrialInfo


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
