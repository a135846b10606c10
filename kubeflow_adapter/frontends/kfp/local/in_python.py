"""Run a Python component. The user's environment stands in for its image."""

import ast
import contextlib
import dataclasses
import importlib.util
import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from kubeflow_adapter.cache.watching import audit, events, variables as watched_variables
from kubeflow_adapter.code_digest import LIBRARY, Sources, libraries
from kubeflow_adapter.code_digest.modules import file_of
from kubeflow_adapter.code_digest.ownership import Ownership
from kubeflow_adapter.code_digest.walk import Walk
from kubeflow_adapter.frontends.kfp.local import dockerfiles
from kubeflow_adapter.frontends.kfp.local.environments import Environment, environment_for
from kubeflow_adapter.frontends.kfp.local.exchange import Exchange
from kubeflow_adapter.frontends.kfp.places import COPY, Places
from kubeflow_adapter.frontends.kfp.python import PythonComponent
from kubeflow_adapter.frontends.kfp.task import Task
from kubeflow_adapter.processes import commands, debugger, interpreter, log_filter
from kubeflow_adapter.processes.commands import CommandFailed
from kubeflow_adapter.processes.interpreter import ProgramFailed
from kubeflow_adapter.values import digest

_BREAKS = re.compile(r"\b(breakpoint|set_trace)\(")


@dataclass(frozen=True)
class InPython:
    """In the step's own process, or in a new interpreter if it needs one."""

    sources: Sources
    environments: Path  # The folder that keeps those which are made for `packages_to_install`.
    project: Sequence[str]  # The pipeline's folder and the working folder.

    def key_of(self, task: Task) -> dict[str, str]:
        component = _component_of(task)
        entries = {
            "where it runs": "locally",
            f"component {component.function}": digest(ast.dump(component.tree), component.arguments),
            "image": digest(task.container.get("image")),
            "packages": digest(component.packages, component.pip_options),
        }
        for requirement in filter(None, component.requirements()):
            entries[LIBRARY + requirement.name] = libraries.version_of(requirement.name)
        walk, owners = Walk(self.sources), Ownership()
        with self.importing_as_in_image(task):
            for module, member in component.imports:
                if (file := file_of(module, member)) and owners.is_users(file) and file.endswith(".py"):
                    walk.add_file(file)
            return entries | dict(walk.finish().entries) | owners.libraries

    @contextlib.contextmanager
    def importing_as_in_image(self, task: Task) -> Iterator[None]:
        """The folders of the modules that only a Dockerfile copies in come last, after all that is installed."""
        component, before = _component_of(task), list(sys.path)
        installed = {canonicalize_name(requirement.name) for requirement in component.requirements() if requirement}
        tops = {module.partition(".")[0] for module, _ in component.imports} - sys.stdlib_module_names
        with events.paused():
            missing = [top for top in sorted(tops) if canonicalize_name(top) not in installed and _is_missing(top)]
            folders = [dockerfiles.import_folder(self.project, task.image, top) for top in missing]
        sys.path += dict.fromkeys(filter(None, folders))
        try:
            yield
        finally:
            sys.path[:] = before

    def run(self, exchange: Exchange) -> None:
        task = exchange.call.task
        with events.paused():
            environment = environment_for(_component_of(task), task.image, self.environments)
        if environment:
            # The result depends on the versions that pip chose. If they are installed anew, they may be others.
            audit.depends_on(str(environment.contents))
            events.ignore([str(environment.folder)])
        places = Places(_component_of(task), self.sources)
        try:
            with self.importing_as_in_image(task):
                self._execute(exchange, environment, places)
        except (ProgramFailed, CommandFailed) as error:
            lacks_module = "ModuleNotFoundError: No module named" in str(error)
            fix = f"If its image {task.image} has that, install it here too, or add its folder to PYTHONPATH."
            told, unlogged = (error.traceback,) * 2 if isinstance(error, ProgramFailed) else (error.errors, "")
            with events.paused():
                failure = ProgramFailed(
                    places.placed(str(error), told), places.in_users_terms(unlogged), fix * lacks_module
                )
            raise failure from None

    def _execute(self, exchange: Exchange, environment: Environment | None, places: Places) -> None:
        task, watch = exchange.call.task, exchange.call.watch
        component, variables = _component_of(task), exchange.moved(task.variables)
        program = _program(places, exchange)
        # This process has libraries imported already, and cannot be started over for a retry.
        if not (environment or variables or component.sets_variables or task.pauses_before_retries()):
            with log_filter.for_python(places.in_users_terms):
                interpreter.run_here(program)
            return
        python = str(environment.python) if environment else sys.executable
        path = os.pathsep.join([os.path.dirname(python), os.environ.get("PATH", os.defpath)])
        variables = {"_KFP_RUNTIME": "true", "PATH": path, **variables}
        if environment and not environment.is_ours:
            _run_as_child(program, python, variables, places)
            return
        assert watch is not None
        unwatched = [exchange.scratch, *exchange.places.values(), *([str(environment.folder)] if environment else [])]
        watch = dataclasses.replace(watch, keyed=[*watch.keyed, *unwatched])
        interpreter.run_anew(program, python, variables, self.sources.files, watch)


def _run_as_child(program: interpreter.Program, python: str, variables: dict[str, str], places: Places) -> None:
    """Another Python cannot import our watcher, so it is watched as any program is that a step starts."""
    for name in watched_variables.mentioned_in([places.component.source]):
        events.tell(events.Kind.VARIABLE, name)
    with events.paused():
        own = [folder for folder in sys.path if os.path.isdir(folder) and libraries.is_editable(f"{folder}/module.py")]
        variables = {**os.environ, **variables, "PYTHONPATH": os.pathsep.join(own), "PYTHONUNBUFFERED": "1"}

    def reword(errors: bytes) -> bytes:
        return os.fsencode(places.in_users_terms(os.fsdecode(errors)))

    commands.run([python, "-m", program.module, *program.arguments], variables, reword=reword)


def _component_of(task: Task) -> PythonComponent:
    component = PythonComponent.of(task)
    assert component is not None
    return component


def _is_missing(module: str) -> bool:
    return module not in sys.modules and importlib.util.find_spec(module) is None


def _program(places: Places, exchange: Exchange) -> interpreter.Program:
    """What the task's command does in a pod, once its packages are installed."""
    component, file, debugging = places.component, Path(exchange.scratch, COPY), debugger.current()
    source = exchange.moved(component.source)
    if debugging.stops_at_failure or (debugging.has_keyboard and _BREAKS.search(source)):
        with events.paused():
            source += places.moving(source)
    file.write_text(source + exchange.mount(), encoding="utf-8")
    told = json.dumps(exchange.moved(exchange.executor_input()))
    arguments = [told if word == "{{$}}" else word for word in component.arguments]
    # They are only for KFP's UI, and to make them each task with a model would import PyTorch and XGBoost.
    arguments.append("--disable_artifact_previews")
    return interpreter.Program("kfp.dsl.executor_main", ["--component_module_path", str(file), *arguments])
