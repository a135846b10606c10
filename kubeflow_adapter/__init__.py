"""Tune a whole KFP or TFX pipeline, compute shared steps once, and trace every model."""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Each name is imported when first used, so that asking about lineage never loads TensorFlow.
_HOMES = {
    "AdapterError": "errors",
    "BadInput": "errors",
    "Cluster": "cluster.settings",
    "Identity": "identity",
    "KubeflowDagRunner": "tfx_on_kfp.dag_runner",
    "KubeflowDagRunnerConfig": "tfx_on_kfp.dag_runner",
    "KubeflowMetadataAdapter": "adapter",
    "Lineage": "questions",
    "LocalDagRunner": "runner",
    "Setup": "pipeline.setup",
    "debug": "debugging",
    "declare": "pipeline.declare",
    "follow_logs": "debugging",
    "gc": "shipping",
    "inject": "katib.injection",
    "logs": "debugging",
    "manifest": "sweep.remote.manifest",
    "promote": "shipping",
    "provision": "cluster.provisioning",
    "record_step": "runtime.recording",
    "report_each_epoch": "components.keras",
    "report_metrics": "runtime.metrics",
    "rollback": "shipping",
    "run_sweep": "sweep.local",
    "stop": "sweep.stopping",
    "submit": "sweep.remote.submission",
    "tune": "sweep.tuning",
}

__all__ = [*_HOMES, "search"]

if TYPE_CHECKING:
    from kubeflow_adapter import search as search
    from kubeflow_adapter.adapter import KubeflowMetadataAdapter as KubeflowMetadataAdapter
    from kubeflow_adapter.cluster.provisioning import provision as provision
    from kubeflow_adapter.cluster.settings import Cluster as Cluster
    from kubeflow_adapter.components.keras import report_each_epoch as report_each_epoch
    from kubeflow_adapter.debugging import debug as debug, follow_logs as follow_logs, logs as logs
    from kubeflow_adapter.errors import AdapterError as AdapterError, BadInput as BadInput
    from kubeflow_adapter.identity import Identity as Identity
    from kubeflow_adapter.katib.injection import inject as inject
    from kubeflow_adapter.pipeline.declare import declare as declare
    from kubeflow_adapter.pipeline.setup import Setup as Setup
    from kubeflow_adapter.questions import Lineage as Lineage
    from kubeflow_adapter.runner import LocalDagRunner as LocalDagRunner
    from kubeflow_adapter.runtime.metrics import report_metrics as report_metrics
    from kubeflow_adapter.runtime.recording import record_step as record_step
    from kubeflow_adapter.shipping import gc as gc, promote as promote, rollback as rollback
    from kubeflow_adapter.sweep.local import run_sweep as run_sweep
    from kubeflow_adapter.sweep.remote.manifest import manifest as manifest
    from kubeflow_adapter.sweep.remote.submission import submit as submit
    from kubeflow_adapter.sweep.stopping import stop as stop
    from kubeflow_adapter.sweep.tuning import tune as tune
    from kubeflow_adapter.tfx_on_kfp.dag_runner import (
        KubeflowDagRunner as KubeflowDagRunner,
        KubeflowDagRunnerConfig as KubeflowDagRunnerConfig,
    )


if importlib.util.find_spec("tfx") is None:  # The base install has no TFX, and `import *` has to work there too.
    for _name in ("KubeflowDagRunner", "KubeflowDagRunnerConfig", "KubeflowMetadataAdapter"):
        __all__.remove(_name)


def __getattr__(name: str) -> Any:
    if name == "search":
        return importlib.import_module(f"{__name__}.search")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
