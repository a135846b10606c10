"""Importing this spares a load the two slowest things that KFP does. Neither changes a pipeline."""

import contextlib
import importlib
import importlib.util
import inspect
import os
import sys
import traceback
from types import ModuleType, SimpleNamespace
from typing import Any

import wrapt

from kubeflow_adapter.pipeline import env


def _import_without_client() -> None:
    """Most of `import kfp` goes to its client. So it is imported as in a pod, and gets its parts when they are used."""
    with env.applied({"_KFP_RUNTIME": "true"}):
        kfp: Any = importlib.import_module("kfp")

    def look_up(name: str) -> Any:
        if name in ("Client", "__all__"):  # `import *` asks for the second.
            del kfp.__getattr__
            return getattr(importlib.reload(kfp), name)
        if name.isidentifier() and name[0] != "_" and importlib.util.find_spec(f"kfp.{name}"):
            return importlib.import_module(f"kfp.{name}")
        raise AttributeError(f"module 'kfp' has no attribute {name!r}")

    kfp.__getattr__ = look_up


def _name_callers_cheaply(module: ModuleType) -> None:
    """Each setting of a task wants its own name from `inspect.stack`, which would look at every module."""

    def stack() -> list[inspect.FrameInfo]:
        frames = traceback.walk_stack(sys._getframe(1))
        return [inspect.FrameInfo(f, f.f_code.co_filename, line, f.f_code.co_name, None, None) for f, line in frames]

    vars(module)["inspect"] = SimpleNamespace(**vars(inspect) | {"stack": stack})


if "kfp" not in sys.modules and "_KFP_RUNTIME" not in os.environ:
    with contextlib.suppress(ImportError):  # The pipeline will say so, if it needs it.
        _import_without_client()
wrapt.register_post_import_hook(_name_callers_cheaply, "kfp.dsl.pipeline_task")
