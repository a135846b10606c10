"""The code that each step will run: importing it, and digesting it."""

import contextlib
import importlib
import inspect
import os
import sys
from collections.abc import Iterator, Sequence
from types import ModuleType

from tfx.dsl.io import fileio
from tfx.types import Artifact
from tfx.utils import import_utils

from kubeflow_adapter.code_digest import Code, Sources
from kubeflow_adapter.code_digest.walk import Walk
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.files import absolute, exists, file_system_for
from kubeflow_adapter.frontends.tfx.nodes import Definition, names_python_file
from kubeflow_adapter.pipeline import Node
from kubeflow_adapter.pipeline.user_code import users_code
from kubeflow_adapter.values import digest_bytes

# What each of TFX's executors calls in a module file. Each may also be a parameter, naming a function.
_ENTRY_POINTS = {
    "transform": ("preprocessing_fn", "stats_options_updater_fn"),
    "trainer": ("run_fn", "trainer_fn"),
    "tuner": ("tuner_fn",),
    "evaluator": ("custom_eval_shared_model", "custom_extractors"),
}
_FUNCTION_PARAMETERS = tuple(name for names in _ENTRY_POINTS.values() for name in names)
CODE_PARAMETERS = ("module_file", "module_path", *_FUNCTION_PARAMETERS)  # The parameters that name code.


class Codebase:
    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self._downloads: dict[str, str] = {}

    @contextlib.contextmanager
    def module_file(self, node: Node) -> Iterator[ModuleType | None]:
        """The node's module file, imported, if TFX would have packaged it."""
        path = node.stored_parameters().get("module_file")
        if not (path and node.definition.packages_module_file):
            yield None
            return
        with contextlib.ExitStack() as stack:
            with users_code(f"Importing {node.id}'s module_file"):
                module = stack.enter_context(self.sources.module_file(self._local_copy(node, path)))
            yield module

    def check_receives_config(self, node: Node, parameter: str) -> None:
        """Transform passes `custom_config` only to a function that asks for it."""
        with self.module_file(node) as module, users_code(f"Reading {node.id}'s code"):
            module_name, _, name = node.stored_parameters().get("preprocessing_fn", "").rpartition(".")
            module = importlib.import_module(module_name) if module_name else module
            function = getattr(module, name or "preprocessing_fn", None)
        if function and "custom_config" not in inspect.signature(function).parameters:
            raise BadInput(
                f"{parameter} would change nothing: {node.id}'s preprocessing_fn has no custom_config argument. "
                "Write it as preprocessing_fn(inputs, custom_config)."
            )

    def code_of(self, node: Node, walk: Walk) -> Code:
        definition: Definition = node.definition
        if definition.executor is None:
            return Code()
        parameters, is_packaged = node.stored_parameters(), definition.packages_module_file
        with self.module_file(node) as module, users_code(f"Reading {node.id}'s code"):
            executor = import_utils.import_class_by_path(definition.executor_path)
            walk.add_executor(executor)
            path = parameters.get("module_file")
            if module is None and names_python_file(path) and self._exists(str(path)):
                walk.add_file(self._local_copy(node, str(path)))
            if module is None and is_packaged and (name := parameters.get("module_path")):
                module = self._module_at(name, walk)
            if module is not None:
                walk.add_module(module, _entry_points(executor) or [n for n in vars(module) if n[:2] != "__"])
            for dotted in filter(None, map(parameters.get, _FUNCTION_PARAMETERS if is_packaged else ())):
                module_name, _, function = dotted.rpartition(".")
                walk.add_module(importlib.import_module(module_name), [function])
            for kind in _artifact_classes(node):
                walk.add_class(kind)
            return walk.finish()

    def _module_at(self, module_path: str, walk: Walk) -> ModuleType | None:
        """Stock TFX leaves `module@wheel` in a component that it has run."""
        name, _, wheel = module_path.partition("@")
        if wheel:
            with fileio.open(wheel, "rb") as file:
                walk.add_opaque(os.path.basename(wheel), digest_bytes(file.read()))
            return None
        return importlib.import_module(name)

    def _exists(self, path: str) -> bool:
        return os.path.abspath(path) in self.sources.files or exists(path)

    def _local_copy(self, node: Node, path: str) -> str:
        if not self._exists(path):
            raise BadInput(f"{node.id}'s module_file {path} does not exist. Check the path.")
        path = absolute(path)
        if path not in self._downloads:
            self._downloads[path] = file_system_for(path).download(path)
        return self._downloads[path]


def _artifact_classes(node: Node) -> Iterator[type]:
    """TFX finds the class of each input and output by its type's name, among all the subclasses of Artifact."""
    wanted = {channel.artifact_type for channel in node.channels} | {o.artifact_type for o in node.outputs.values()}
    pending = Artifact.__subclasses__()
    while pending:
        kind = pending.pop()
        pending += kind.__subclasses__()
        # A class can outlive its module, in a program that has loaded the pipeline before.
        is_current = getattr(sys.modules.get(kind.__module__), kind.__name__, kind) is kind
        if is_current and kind.__module__ in sys.modules and kind.TYPE_NAME in wanted:
            yield kind


def _entry_points(executor: type) -> Sequence[str]:
    """Empty for an executor that is not TFX's, which may call anything."""
    parts = executor.__module__.split(".")
    return _ENTRY_POINTS.get(parts[2], ()) if parts[:2] == ["tfx", "components"] else ()
