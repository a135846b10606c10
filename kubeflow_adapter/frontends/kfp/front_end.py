"""`KfpFrontEnd`, and loading one from a spec."""

import ast
import dataclasses
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kubeflow_adapter.cache.external_data import DataSource
from kubeflow_adapter.cluster.kfp_backend import KfpBackend
from kubeflow_adapter.code_digest import Code, Habit, Sources, Syntax, habits, libraries
from kubeflow_adapter.code_digest.modules import file_of
from kubeflow_adapter.code_digest.walk import Walk
from kubeflow_adapter.errors import AdapterError, BadInput, suggest
from kubeflow_adapter.files import S3_ENDPOINTS, absolute, nearest_existing, scheme_of
from kubeflow_adapter.frontends.kfp import execution, flattening, nodes, unrolling
from kubeflow_adapter.frontends.kfp.flattening import Flat
from kubeflow_adapter.frontends.kfp.local import InImage, InPython, LocalRunner, OnHost, Volumes
from kubeflow_adapter.frontends.kfp.metric_names import logged_by, with_signatures
from kubeflow_adapter.frontends.kfp.python import PythonComponent
from kubeflow_adapter.frontends.kfp.spec import PipelineSpec
from kubeflow_adapter.frontends.kfp.task import Task, TaskRunner
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.pipeline import Keyed, Node, Plan, Role
from kubeflow_adapter.pipeline.arguments import converted
from kubeflow_adapter.pipeline.binding import TYPES, Binding, ValueOf, type_of
from kubeflow_adapter.pipeline.dialect import Dialect
from kubeflow_adapter.pipeline.scoring import Evaluation, Gives
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.runtime.front_end import Produced, Progress, StepRequest
from kubeflow_adapter.store import Artifacts
from kubeflow_adapter.store.facts import Facts
from kubeflow_adapter.store.location import STATE_FOLDER
from kubeflow_adapter.values import digest

_SIGNS_OF_ACCESS = {
    "minio": S3_ENDPOINTS,
    "gs": ("GOOGLE_APPLICATION_CREDENTIALS", "STORAGE_EMULATOR_HOST"),
}
_LACKS_METRIC = ("Its tasks give: {known}", "Log it to a dsl.Metrics output, return it, or print it as NAME=VALUE.")
KFP = Dialect(
    stops_at_first_failure=False,
    numbers_calls=True,
    imports_code=False,
    has_typed_steps=False,
    hands_on_paths=True,
    runs_on_kfp=True,
    variable="the pipeline's input",
    variables="The inputs that its tasks use",
    cache_setting="set_caching_options({})",
    lacks_metric=_LACKS_METRIC,
    lacks_metrics=_LACKS_METRIC,
    metrics_hint="The tasks seem to give: {known}. Any name in a dsl.Metrics output works.",
)


@dataclass
class KfpFrontEnd:
    """The `FrontEnd` for a plain KFP pipeline. The methods are described there."""

    plan: Plan
    sources: Sources
    runner: TaskRunner
    spec: PipelineSpec
    formats: Sequence[str] = ()  # As in `Setup`.
    own_root: str = ""
    own_store: Any = None
    _codes: dict[str, tuple[Task, Code]] = dataclasses.field(default_factory=dict)  # By node. No value changes them.

    def binding_at(self, node: Node, target: str, parts: Sequence[str]) -> Binding:
        definition, (name, *keys) = node.definition, parts
        accepted = definition.task.inputs("parameters")
        if name not in accepted and (component := PythonComponent.of(definition.task)):
            if literal := component.literals.get(".".join(parts)):
                return Binding(target, target, literal.type, literal.value, [node.id], [literal.name])
            raise component.literals.refusal(node.id, ".".join(parts), list(accepted))
        if name not in accepted:
            raise BadInput(f"{node.id} has no input parameter {name}. {suggest(name, accepted, 'It has')}")
        if name in definition.parameters:
            given = (part for part in definition.parameters[name].parts() if hasattr(part, "variable"))
            fix = next(
                (f"Set the pipeline's input {part.variable.name}." for part in given), "Set what goes into that."
            )
            raise BadInput(f"{node.id}.{name} is no constant: the pipeline gives it its value. {fix}")
        value, path = nodes.values_of(node).get(name), list[str | int]([name])
        for key in keys:
            path.append(int(key) if isinstance(value, list) and key.isdecimal() else key)
            if path[-1] not in (
                range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ()
            ):
                raise BadInput(f"{'.'.join(map(str, [node.id, *path[:-1]]))} has no {key}. Check {target}.")
            value = value[path[-1]]  # type: ignore[index]
        # Within a list or a mapping, the spec does not tell whole numbers from others.
        kind = definition.type_of(name) if not keys else "any" if type(value) is int else type_of(value)
        return Binding(target, target, kind, value, [node.id], path)

    def literals_of(self, node: Node) -> Mapping[str, Any]:
        component = nodes.python_of(node)
        return {name: literal.value for name, literal in component.literals.found.items()} if component else {}

    def check_binding(self, binding: Binding) -> None:
        pass  # A component is given every one of its inputs.

    def evaluation_of(self, node: Node) -> Evaluation | None:
        if node.role is not Role.COMPONENT or not ((logged := logged_by(node)).values or logged.has_others):
            return None
        return Evaluation(dict.fromkeys(logged.values), may_give_more=logged.has_others, origins=logged.values)

    def gives(self, node: Node, metric: str) -> Gives:
        return logged_by(node).gives(metric, self.formats)

    def with_variables(self, node: Node, value_of: ValueOf) -> Node:
        return unrolling.with_variables(node, value_of)

    def code_of(self, node: Node, walk: Walk) -> Code:
        task: Task = node.definition.task
        if node.role is Role.IMPORTER:
            return Code({"metadata": digest(task.container.get("metadata", {}))})
        if node.id not in self._codes or self._codes[node.id][0] != task:
            self._codes[node.id] = task, self._code_of(node, task)
        self.runner.placed(node, None)  # So that what it lacks is refused before any step.
        return self._codes[node.id][1]

    def _code_of(self, node: Node, task: Task) -> Code:
        entries, notes = self.runner.key_of(task)
        if node.definition.cache_key:
            entries = {**entries, "cache key": digest(node.definition.cache_key)}
        if (component := PythonComponent.of(task)) is None:
            line = " ".join(task.words)
            return Code(
                entries, notes, texts=frozenset(task.words), habits=habits.of_shell(line) | habits.of_python(line)
            )
        with self.runner.importing_as_in_image(task):
            found = component.habits | (
                self._habits_of_modules(component) & {Habit.PUBLISHES, Habit.DRAWS, Habit.SEEDS}
            )
        return Code(entries, notes, texts=component.texts, habits=found, frameworks=component.frameworks)

    def _habits_of_modules(self, component: PythonComponent) -> frozenset[Habit]:
        """Those of the user's own functions that it imports. It may use a module that also has the code to deploy."""
        used = set(re.findall(r"\w+", component.source))
        files = (file_of(module, member) for module, member in component.imports)
        own = [file for file in files if file and file.endswith(".py") and libraries.is_users(file)]
        defined = {
            part.name: ast.unparse(part)
            for file in own
            for part in Syntax.of(self.sources.peek(file)).tree.body
            if isinstance(part, ast.FunctionDef | ast.ClassDef)
        }
        reached = []
        while name := next((name for name in defined if name in used), None):
            reached.append(defined.pop(name))
            used.update(re.findall(r"\w+", reached[-1]))
        return habits.of_python("\n".join(reached))

    def steps_of(self, node: Node, progress: Progress) -> list[Node]:
        return unrolling.steps_of(node, self.plan.root, progress)

    def resolve(self, node: Node, candidates: Artifacts, run_id: str, facts: Facts) -> tuple[Node, Artifacts]:
        if node.definition.obstacle:
            raise node.definition.obstacle
        if node.role is not Role.COMPONENT:
            return node, candidates
        if literals := nodes.literals_set_in(node):
            # The source counts as it is run, so it makes no difference whether a value was searched or typed in.
            changed, _ = self.runner.key_of(nodes.task_as_run(node))
            node = dataclasses.replace(node, late_code=changed, keyed=dict.fromkeys(literals, Keyed.NOT_AT_ALL))
        return self.runner.placed(node, facts), candidates

    def with_frozen_data(self, node: Node, facts: Facts) -> Node:
        return node

    def data_sources(self, node: Node, facts: Facts) -> list[DataSource]:
        if node.role is not Role.IMPORTER:
            return self.runner.data_sources(node)
        uri = node.parameters.get(nodes.URI)
        is_for_kfp = not isinstance(self.runner, LocalRunner)  # It has credentials of its own.
        return [DataSource.at(absolute(str(uri)), may_be_closed=is_for_kfp)] if uri else []

    def execute(self, request: StepRequest) -> Produced:
        return execution.execute(self.plan, self.runner, request)


def front_end_of(
    spec: PipelineSpec, label: str, folder: str, setup: Setup, sources: Sources, arguments: Mapping[str, Any]
) -> KfpFrontEnd:
    """The front end of a compiled pipeline, with `arguments` for its defaults. One that cannot run is `BadInput`."""
    try:
        flat = flattening.flattened(spec, _defaults(spec, label, arguments))
        made = list(map(with_signatures, nodes.nodes_of(spec, flat, setup.enable_cache)))
        runner = _runner_for(spec, flat, made, [folder, os.getcwd()], setup, sources)
        deadline = float(spec.config.get("activeDeadlineSeconds", 0))
        name, own_root = setup.name or spec.name, str(spec.pipeline.get("defaultPipelineRoot", ""))
    except AdapterError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else f"{error!s:.200}"
        raise BadInput(f"{label} is not as KFP's compiler writes a pipeline: {cause}. Compile it again.") from None
    if not made:
        raise BadInput(f"{label} has no task. Name another pipeline.")
    never = {node.id for node in made if node.role is Role.COMPONENT and runner.why_never_reused(node.definition.task)}
    made = [nodes.never_reused(node) if node.id in never else node for node in made]
    root = os.fspath(setup.root) if setup.root else own_root if _can_write(own_root) else str(STATE_FOLDER / "root")
    root = absolute(os.path.expanduser(root)).rstrip("/") or "/"
    return KfpFrontEnd(
        Plan(name, root, folder, made, KFP, inputs=flat.inputs, deadline=deadline),
        sources,
        runner,
        spec,
        setup.formats,
        own_root,
    )


def _can_write(root: str) -> bool:
    """A root that the pipeline names is for its cluster, and may be out of this machine's reach."""
    if (scheme := scheme_of(root)) in _SIGNS_OF_ACCESS:
        return bool(KfpBackend.named_in()) or any(map(os.environ.get, _SIGNS_OF_ACCESS[scheme]))
    return bool(root) and scheme in ("", "s3")


def _defaults(spec: PipelineSpec, label: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    accepted = spec.pipeline["root"].get("inputDefinitions", {}).get("parameters", {})
    for name in arguments:
        if name not in accepted:
            raise BadInput(f"{label} has no input {name}. {suggest(name, accepted, 'It takes')}")
    kinds = {name: TYPES[flattening.TYPES.get(accepted[name].get("parameterType", ""), "any")] for name in arguments}
    return {name: converted(value, kinds[name], f"The argument {name}") for name, value in arguments.items()}


def _runner_for(
    spec: PipelineSpec, flat: Flat, made: Sequence[Node], project: Sequence[str], setup: Setup, sources: Sources
) -> TaskRunner:
    """In a Job that was given a backend, tasks go to KFP. Anywhere else they run on this machine."""
    if backend := KfpBackend.named_in():
        from kubeflow_adapter.frontends.kfp.backend import BackendRunner  # A local run need not import HTTP clients.

        return BackendRunner(backend, setup.env, spec.config, sources)
    volumes = Volumes(flat.leaves, made, "workspace" in spec.config, {n: str(f) for n, f in setup.mounts.items()})
    is_read_only = Identity.from_environment().pod_name and not os.access(
        nearest_existing(STATE_FOLDER.absolute()), os.W_OK
    )
    state = Path(tempfile.gettempdir(), STATE_FOLDER) if is_read_only else STATE_FOLDER.absolute()
    python = InPython(sources, state / "environments", project)
    containers = OnHost(sources, project) if setup.on_host else InImage(list(setup.env))
    return LocalRunner(volumes, python, containers, setup.env)
