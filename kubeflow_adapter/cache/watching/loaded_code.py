"""All of the user's modules and functions that exist in this process."""

import collections
import gc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType, ModuleType

from kubeflow_adapter.code_digest import libraries
from kubeflow_adapter.code_digest.code import CodeLocation
from kubeflow_adapter.code_digest.sources import Sources


@dataclass(frozen=True)
class LoadedCode:
    modules: Mapping[str, ModuleType]  # By file.
    functions: Mapping[CodeLocation, Sequence[FunctionType]]  # Closures and lambdas can share a name.

    @classmethod
    def take(cls, sources: Sources) -> "LoadedCode":
        """Call this before `gc.freeze`, which hides objects. Only the garbage collector knows of every function."""
        modules = dict(sources.modules)  # Two steps' modules may have one name, and then `sys.modules` has only one.
        for file, module in libraries.users_modules():
            modules.setdefault(file, module)
        namespaces = {id(vars(module)) for module in modules.values()}
        functions = collections.defaultdict(list)
        for thing in gc.get_objects():
            if type(thing) is FunctionType and id(thing.__globals__) in namespaces:
                functions[CodeLocation.of_function(thing)].append(thing)
        return cls(modules, dict(functions))
