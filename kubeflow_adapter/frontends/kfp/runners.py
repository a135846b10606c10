"""Keep KFP from running or submitting anything while a pipeline is loading. This imports nothing of KFP's."""

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import wrapt

from kubeflow_adapter.pipeline import runners

# Other clients are stopped as they connect, once the pipeline is defined. These are held back wherever they are used.
_SUBMITTERS = {
    "kfp.registry.registry_client": ("RegistryClient", ("upload_", "create_", "update_", "delete_")),
    "google.cloud.aiplatform.pipeline_jobs": ("PipelineJob", ("run", "submit", "create_schedule")),
    "google.cloud.aiplatform.pipeline_job_schedules": ("PipelineJobSchedule", ("create",)),
}


@functools.cache
def hold_back() -> None:
    """Each class is changed as it is imported. Outside of loading, it goes on working as it did."""
    wrapt.register_post_import_hook(_change_client, "kfp.client.client")
    for module in _SUBMITTERS:
        wrapt.register_post_import_hook(_change_submitter, module)
    wrapt.register_post_import_hook(_change_task, "kfp.dsl.pipeline_task")


def _change_client(module: ModuleType) -> None:
    for name, method in list(vars(module.Client).items()):
        if name == "__init__":  # It calls the server. A file often makes its client before its pipeline.
            module.Client.__init__ = _unless(runners.is_held_back, method)
        elif callable(method) and not name.startswith("_"):
            setattr(module.Client, name, _unless(runners.hand_over, method))


def _change_submitter(module: ModuleType) -> None:
    name, verbs = _SUBMITTERS[module.__name__]
    for verb, method in list(vars(client := getattr(module, name)).items()):
        if verb.startswith(verbs) and inspect.isfunction(method):
            setattr(client, verb, _unless(runners.hand_over, method))


def _change_task(module: ModuleType) -> None:
    if method := getattr(module.PipelineTask, "_execute_locally", None):  # kfp 2.5 lacks it.
        module.PipelineTask._execute_locally = _unless(runners.hand_over, method)


def _unless(is_loading: Callable[[], bool], method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call_unless_loading(*arguments: Any, **keywords: Any) -> Any:
        return None if is_loading() else method(*arguments, **keywords)

    return call_unless_loading
