"""Import what a reference such as `file.py:name` refers to, and call it with its arguments."""

import ast
import contextlib
import importlib
import inspect
import os
import sys
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from kubeflow_adapter.code_digest import EndEarly, Sources, import_root, is_main_block, is_source
from kubeflow_adapter.code_digest.libraries import is_editable
from kubeflow_adapter.code_digest.notebooks import is_notebook
from kubeflow_adapter.errors import BadInput, listing, suggest
from kubeflow_adapter.frontends import factories, import_path, pickling
from kubeflow_adapter.frontends.handover import Handover
from kubeflow_adapter.frontends.kfp import runners as kfp_runners, spec as kfp_spec
from kubeflow_adapter.frontends.kfp.calls import hearing
from kubeflow_adapter.frontends.scripts.launch import Script
from kubeflow_adapter.frontends.scripts.notebook import Notebook
from kubeflow_adapter.frontends.tfx import runners as tfx_runners
from kubeflow_adapter.pipeline import runners
from kubeflow_adapter.pipeline.reference import Pickled, is_compiled, is_file, split
from kubeflow_adapter.pipeline.user_code import users_code

NEEDS_TFX = "This needs TFX. Install it: pip install 'kubeflow-adapter[tfx]'"


@dataclass(frozen=True)
class Found:
    """What a reference names: a pipeline, a function that makes one, or the `Launch` of a KFP pipeline."""

    value: Any
    label: str  # What to call it in a message.
    folder: str  # The folder that its source is imported from.
    ran_here: bool  # False if the program had imported the module before, so that its top level did not run again.
    sources: Sources
    default_name: str = "pipeline"  # For a list of components, which has no name of its own.
    script: Script | None = None  # The file that it is from, which may give it values.

    def pipeline(self, arguments: Mapping[str, Any]) -> Any:
        if kfp_spec.is_pipeline(self.value):
            return self.value  # Its arguments are its inputs.
        if not callable(self.value):
            if arguments:
                raise BadInput(f"{self.label} is not a function, so it takes no arguments. Use --param, or drop them.")
            return self.value
        keywords, handover = factories.keywords(self.value, self.label, arguments), Handover(self.sources, "")
        returned = None
        with users_code(f"Calling {self.label}"), runners.held_back(handover), contextlib.suppress(EndEarly):
            returned = self.value(**keywords)
        return handover.pipeline if returned is None else returned


def find(given: Any, sources: Sources) -> Found:
    """Import a reference, or take an object as it is. Call this while `sources` is serving imports."""
    tfx_runners.hold_back()
    kfp_runners.hold_back()
    if isinstance(given, Pickled):
        with users_code(f"Loading {given}"):
            return Found(pickling.restored(given), str(given), given.folder, True, sources)
    if not isinstance(given, str):
        return Found(given, getattr(given, "__name__", "This"), callers_folder(), False, sources)
    where, name = split(given)
    if is_compiled(where):
        return Found(kfp_spec.of_file(where, sources), given, os.path.dirname(os.path.abspath(where)), True, sources)
    path, script, launch = os.path.abspath(where), None, None
    handover = Notebook(sources, name, path) if is_notebook(where) else Handover(sources, name)
    with _importing(where, handover):
        module = _import_file(path, sources, handover) if is_file(where) else _import(where, handover)
    value = getattr(module, name, None)
    if not name and handover.pipeline is None:
        value = kfp_spec.only_pipeline_in(module, where)
    if is_source(module.__file__ or "") and handover.pipeline is None:
        script = Script(module, where, sources, handover)
        launch = None if name and kfp_spec.is_pipeline(value) else script.launch_named(name, value)
    if not (name or launch) and value is None and handover.pipeline is None:
        with _importing(where, handover):
            _run_main_block(module, sources, handover)
    own = [name for name, value in vars(module).items() if _may_be_pipeline(value, module)]
    if name and not (launch or hasattr(module, name)):
        raise BadInput(f"{where} has no {name}. {suggest(name, own, 'It has')}")
    if (value := launch or value) is None and (value := handover.pipeline) is None and not name:
        raise BadInput(f"{where} gives no runner a pipeline. Name one, as in {where}:NAME. It has: {listing(own)}.")
    file = module.__file__ or os.path.abspath("pipeline.py")
    return Found(value, given, str(import_root(file)), sources.has_run(module), sources, Path(file).stem, script)


@contextlib.contextmanager
def _importing(where: str, handover: Handover) -> Iterator[None]:
    with (
        _needing_extras(),
        users_code(f"Importing {where}"),
        runners.held_back(handover),
        hearing(handover.heard),
        handover.ending_before_requests(),
    ):
        yield


def callers_folder() -> str:
    """Stands in for the pipeline's folder when we are handed the `Pipeline` itself."""
    files = (os.path.abspath(frame.f_code.co_filename) for frame, _ in traceback.walk_stack(inspect.currentframe()))
    theirs = next((file for file in files if os.path.isfile(file) and is_editable(file)), None)
    return str(import_root(theirs)) if theirs else os.getcwd()


@contextlib.contextmanager
def _needing_extras() -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        missing = str(error.__cause__) if isinstance(error.__cause__, ImportError) else ""
        if missing == "No module named 'tfx'":
            raise BadInput(NEEDS_TFX) from None
        if missing.startswith(("No module named 'kfp.kubernetes'", "cannot import name 'kubernetes' from 'kfp'")):
            fix = "Install the one that suits your kfp: pip install 'kubeflow-adapter[kubernetes]'"
            raise BadInput("The pipeline imports kfp.kubernetes, which is not installed", fix=fix) from None
        raise


def _import(name: str, handover: Handover) -> ModuleType:
    sys.path.insert(0, os.getcwd())
    handover.module = name
    return importlib.import_module(name)


def _import_file(path: str, sources: Sources, handover: Handover) -> ModuleType:
    place = import_path.place_of(path, sources.read(path))
    sys.path[:] = [*place.before, *sys.path, *place.after]
    parts = Path(path).relative_to(place.root).with_suffix("").parts
    execute = handover.execute if isinstance(handover, Notebook) else None  # A flow.ipynb may import a flow.py.
    is_importable = not execute and all(part.isidentifier() for part in parts) and _is_free_for(parts[0], place.root)
    name = ".".join(parts) if is_importable else "pipeline_" + "".join(c if c.isalnum() else "_" for c in parts[-1])
    handover.module = name
    if is_importable and len(parts) > 1:
        sys.path.insert(0, str(place.root))  # A neighbour may have the package's name.
        importlib.import_module(".".join(parts[:-1]))
        sys.path.remove(str(place.root))
    module = sys.modules.get(name)
    return module if module is not None and module.__file__ == path else sources.load(path, name, execute)


def _run_main_block(module: ModuleType, sources: Sources, handover: Handover) -> None:
    """The module keeps its own name, so its classes can be found as they are in any other load."""
    file = str(module.__file__)
    blocks = filter(is_main_block, ast.parse(sources.read(file)).body)
    body = [statement for block in blocks for statement in block.body]  # type: ignore[attr-defined]
    try:
        exec(compile(ast.Module(body, []), file, "exec", dont_inherit=True), vars(module))
    except (EndEarly, SystemExit):
        if handover.pipeline is None:
            raise BadInput(f"{file} ended before it gave a runner a pipeline. Name one, as FILE.py:NAME.") from None


def _is_free_for(top: str, root: Path) -> bool:
    if top not in sys.modules:
        return True
    module = sys.modules[top]
    places = [getattr(module, "__file__", None), *getattr(module, "__path__", ())]
    return any(place and Path(place).with_suffix("") == root / top for place in places)


def _may_be_pipeline(value: object, module: ModuleType) -> bool:
    is_own_function = inspect.isfunction(value) and value.__module__ == module.__name__
    return is_own_function or type(value).__name__ in ("Pipeline", "GraphComponent")
