"""The `TaskRunner` that is this machine. It runs Python components."""

import ast
import contextlib
import dataclasses
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kubeflow_adapter.cache.watching import audit, events, fingerprints
from kubeflow_adapter.code_digest import LIBRARY, Sources, libraries
from kubeflow_adapter.code_digest.modules import file_of
from kubeflow_adapter.code_digest.ownership import Ownership
from kubeflow_adapter.code_digest.walk import Walk
from kubeflow_adapter.errors import AdapterError, BadInput, Harmful
from kubeflow_adapter.files import file_system_for, is_closed, local_among, matching, removed_on_failure
from kubeflow_adapter.frontends.kfp.environments import Environment
from kubeflow_adapter.frontends.kfp.exchange import Exchange
from kubeflow_adapter.frontends.kfp.python import PythonComponent
from kubeflow_adapter.frontends.kfp.task import Task, TaskCall, TaskResult
from kubeflow_adapter.processes import interpreter, reports
from kubeflow_adapter.runtime.step_process import log_error
from kubeflow_adapter.values import digest

_VOLUMES = ("pvcMount", "secretAsVolume", "configMapAsVolume", "genericEphemeralVolume", "emptyDirMounts")
_ON_A_CLUSTER = "Run the pipeline on a cluster with `submit`"


@dataclass(frozen=True)
class LocalRunner:
    """Runs each task in the step's own process, or in a new interpreter if it needs one."""

    sources: Sources
    environments: Path  # The folder that keeps those which are made for `packages_to_install`.
    hidden: Mapping[str, str] = dataclasses.field(repr=False)  # The variables of `--env`, to keep out of the log.

    def key_of(self, task: Task) -> tuple[Mapping[str, str], Sequence[str]]:
        component = _component_of(task)
        entries = {
            "where it runs": "locally",
            f"component {component.function}": digest(ast.dump(component.tree), component.arguments),
            "image": digest(task.container.get("image")),
            "packages": digest(component.packages, component.pip_options),
            **{f"variable {name}": digest(name, value) for name, value in _variables_of(task).items()},
        }
        for requirement in filter(None, component.requirements()):
            entries[LIBRARY + requirement.name] = libraries.version_of(requirement.name)
        walk, owners = Walk(self.sources), Ownership()
        for module, member in component.imports():
            if (file := file_of(module, member)) and owners.is_users(file) and file.endswith(".py"):
                walk.add_file(file)
        return entries | dict(walk.finish().entries) | owners.libraries, ()

    def why_never_reused(self, task: Task) -> str:
        return ""

    def run(self, call: TaskCall) -> TaskResult:
        component = _component_of(call.task)
        environment = self._environment_for(component)
        for pause in call.task.pauses_before_retries():
            try:
                return self._attempt(call, component, environment)
            except Harmful:
                raise
            except AdapterError as error:
                log_error(error, self.hidden)
                print(f"{call.task.name} is tried again in {pause:g} s", flush=True)
                reports.forget_reports()
                time.sleep(pause)
        return self._attempt(call, component, environment)

    def _attempt(self, call: TaskCall, component: PythonComponent, environment: Environment | None) -> TaskResult:
        with tempfile.TemporaryDirectory(prefix="task-") as scratch, events.paused_around(_staged(call)) as places:
            exchange, variables = Exchange(call, scratch, places), _variables_of(call.task)
            unwatched = [scratch, *places.values(), *([str(environment.folder)] if environment else [])]
            events.ignore(unwatched)
            program = _program(component, exchange)
            # This process has libraries imported already, and cannot be started over for a retry.
            if not (environment or variables or component.sets_variables or call.task.pauses_before_retries()):
                interpreter.run_here(program)
                return _outcome(exchange)
            assert call.watch is not None
            watch = dataclasses.replace(call.watch, keyed=[*call.watch.keyed, *unwatched])
            python = str(environment.python) if environment else sys.executable
            path = os.pathsep.join([os.path.dirname(python), os.environ.get("PATH", os.defpath)])
            variables = {"_KFP_RUNTIME": "true", "PATH": path, **variables}
            interpreter.run_anew(program, python, variables, self.sources.files, watch)
            return _outcome(exchange)

    def _environment_for(self, component: PythonComponent) -> Environment | None:
        with events.paused():
            if environment := Environment.for_component(component, self.environments):
                environment.make(component)
        if environment:
            # The result depends on the versions that pip chose. If they are installed anew, they may be others.
            audit.depends_on(str(environment.contents))
        return environment


def _outcome(exchange: Exchange) -> TaskResult:
    """KFP uploads an output to wherever the task has pointed it. Production may read there, so a trial must not."""
    call, result = exchange.call, exchange.outcome()
    with events.paused():
        elsewhere = exchange.written_elsewhere(result)
    for uri, path in elsewhere.items():
        if call.watch and call.watch.privacy.policy.is_private:
            step = call.watch.privacy.node
            cause = f"{step} would write its output to {uri}, where a trial must not"
            refusal = Harmful(cause, fix=f"Leave the output's uri as it is given, or add --allow {step}.")
            events.tell(events.Kind.REFUSED, str(refusal))
            raise refusal
        with events.paused():
            file_system_for(uri).write_over(path, uri)
    return result


@contextlib.contextmanager
def _staged(call: TaskCall) -> Iterator[dict[str, str]]:
    """The folder of each input and output, with its path on this machine. After a failure no output is left."""
    inputs = {Exchange.home_of(artifact.uri, call.root) for some in call.given.artifacts.values() for artifact in some}
    outputs = [Exchange.folder_for(call, name) for name in call.task.outputs("artifacts")]
    with contextlib.ExitStack() as stack:
        stack.enter_context(removed_on_failure(outputs))
        stack.enter_context(_left_as_they_are([uri for uri in inputs if uri.startswith(call.root + "/")]))
        # As another task has named it, this one may have its own way there, or only pass the name on.
        for uri in (closed := {uri for uri in inputs if not uri.startswith(call.root + "/") and is_closed(uri)}):
            print(f"{uri} cannot be read with this machine's credentials, so nothing is at its path", flush=True)
        places = {uri: stack.enter_context(file_system_for(uri).local_copy(uri)) for uri in sorted(inputs - closed)}
        for folder in outputs:
            file_system_for(folder).make_shared(os.path.dirname(folder))
            places[folder] = stack.enter_context(file_system_for(folder).written_to(folder))
            os.makedirs(places[folder])
        yield places


@contextlib.contextmanager
def _left_as_they_are(inputs: Sequence[str]) -> Iterator[None]:
    """A pod has its own copy of each input. Here it is the stored result itself, which other trials share."""
    shared = (file for uri in local_among(inputs) for file in matching(uri))
    before = {file: fingerprints.version(file) for file in shared}
    try:
        yield
    finally:
        edited = [file for file, was in before.items() if fingerprints.version(file) != was]
        for file in filter(os.path.exists, edited):
            os.rename(file, f"{file}.edited")  # Its step is computed again, since a file of its output is missing.
    if edited:
        raise AdapterError(
            f"Its input {edited[0]} was changed while it ran. Have each task change only a copy of its inputs."
        )


def _component_of(task: Task) -> PythonComponent:
    component = PythonComponent.of(task)
    if component is None:
        raise BadInput(
            f"{task.name} is a container component, which cannot run on this machine. "
            f"{_ON_A_CLUSTER}, or write it as a Python component."
        )
    if any(task.kubernetes.get(kind) for kind in _VOLUMES):
        raise BadInput(f"{task.name} mounts a volume, which this machine does not have. {_ON_A_CLUSTER}.")
    return component


def _variables_of(task: Task) -> dict[str, str]:
    return {entry["name"]: str(entry["value"]) for entry in task.container.get("env", ())}


def _program(component: PythonComponent, exchange: Exchange) -> interpreter.Program:
    """What the task's command does in a pod, once its packages are installed."""
    file = Path(exchange.scratch, "ephemeral_component.py")
    file.write_text(component.source + exchange.mount(), encoding="utf-8")
    arguments = [json.dumps(exchange.executor_input()) if word == "{{$}}" else word for word in component.arguments]
    return interpreter.Program("kfp.dsl.executor_main", ["--component_module_path", str(file), *arguments], str(file))
