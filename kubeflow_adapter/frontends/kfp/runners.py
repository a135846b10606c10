"""Keep KFP from running or submitting anything while a pipeline is loading. This imports nothing of KFP's."""

import contextlib
import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import wrapt

from kubeflow_adapter.files.in_memory import MemoryFiles
from kubeflow_adapter.frontends.kfp.calls import FORMS, Verb, heard_now
from kubeflow_adapter.frontends.stand_in import StandIn
from kubeflow_adapter.pipeline import runners

_VERTEX = "google.cloud.aiplatform."
# Other clients are stopped as they connect, once the pipeline is defined. These are held back wherever they are used.
_SUBMITTERS = {
    "kfp.client.client": ("Client", ("",)),
    "kfp.registry.registry_client": ("RegistryClient", ("upload_", "create_", "update_", "delete_")),
    _VERTEX + "pipeline_jobs": ("PipelineJob", ("run", "submit", "create_schedule", "from_pipeline_func")),
    _VERTEX + "pipeline_job_schedules": ("PipelineJobSchedule", ("create",)),
}


@functools.cache
def hold_back() -> None:
    """Each class is changed as it is imported. Outside of loading, it goes on working as it did."""
    for module in _SUBMITTERS:
        wrapt.register_post_import_hook(_change_submitter, module)
    wrapt.register_post_import_hook(_change_task, "kfp.dsl.pipeline_task")
    wrapt.register_post_import_hook(_change_graph, "kfp.dsl.graph_component")
    wrapt.register_post_import_hook(_change_compiler, "kfp.compiler.compiler")


def _change_submitter(module: ModuleType) -> None:
    name, verbs = _SUBMITTERS[module.__name__]
    for verb, method in list(vars(client := getattr(module, name)).items()):
        is_function = inspect.isfunction(getattr(method, "__func__", method))
        if verb.startswith(verbs) and not verb.startswith("_") and is_function:
            wrapt.wrap_function_wrapper(client, verb, functools.partial(_submit, verb))
    if name != "RegistryClient":  # The others call a server or look for credentials, often before the pipeline is made.
        wrapt.wrap_function_wrapper(client, "__init__", functools.partial(_make_client, name))


def _make_client(name: str, plain: Callable[..., None], _: object, arguments: Any, keywords: Any) -> None:
    if not runners.is_held_back():
        plain(*arguments, **keywords)
    elif form := FORMS.get(name):
        heard_now().add(form.verb, *form.parts(arguments, keywords))
        runners.hand_over()


def _submit(name: str, plain: Callable[..., Any], _: object, arguments: Any, keywords: Any) -> Any:
    if not runners.is_held_back():
        return plain(*arguments, **keywords)
    form, heard = FORMS.get(name), heard_now()
    call = form and heard.add(form.verb, *form.parts(arguments, keywords))
    runners.hand_over()
    if call and call.verb is Verb.SUBMIT and not (heard.is_notebook or heard.is_rehearsal):
        return None  # What uses the run may go on to deploy its model, and nothing would stop that here.
    return StandIn(call and call.pipeline)


def _change_task(module: ModuleType) -> None:
    def execute(plain: Callable[..., None], task: Any, arguments: Any, keywords: Any) -> None:
        if not runners.is_held_back():
            plain(*arguments, **keywords)
            return
        heard = heard_now()
        for pipeline in (made for made in heard.made if made.component_spec is task.component_spec):
            heard.add(Verb.RUN_LOCALLY, pipeline, None, task.inputs)
        runners.hand_over()

    if hasattr(module.PipelineTask, "_execute_locally"):  # Not every kfp 2 has it.
        wrapt.wrap_function_wrapper(module.PipelineTask, "_execute_locally", execute)


def _change_graph(module: ModuleType) -> None:
    def make(plain: Callable[..., None], pipeline: Any, arguments: Any, keywords: Any) -> None:
        plain(*arguments, **keywords)
        heard_now().made.append(pipeline)

    wrapt.wrap_function_wrapper(module.GraphComponent, "__init__", make)


def _change_compiler(module: ModuleType) -> None:
    def compile_(plain: Callable[..., None], _: object, arguments: Any, keywords: Any) -> None:
        heard, given = heard_now(), inspect.signature(plain).bind(*arguments, **keywords).arguments
        heard.add(Verb.COMPILE, *FORMS["compile"].parts((), given))
        with MemoryFiles(heard.written, keeps_writes=True).serving() if heard.is_notebook else contextlib.nullcontext():
            plain(*arguments, **keywords)

    wrapt.wrap_function_wrapper(module.Compiler, "compile", compile_)
