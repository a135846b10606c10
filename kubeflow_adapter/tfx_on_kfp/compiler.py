"""Build a KFP v2 pipeline from tasks, with the kfp SDK."""

import contextlib
import inspect
import keyword
import linecache
import re
import tempfile
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kfp import compiler, dsl, kubernetes
from kubernetes.utils import parse_quantity

from kubeflow_adapter.cluster import security
from kubeflow_adapter.cluster.settings import Cluster
from kubeflow_adapter.cluster.workloads import literal
from kubeflow_adapter.code_digest.libraries import version_of
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.pipeline.binding import TYPES, Binding
from kubeflow_adapter.redaction import SECRET_NAMES
from kubeflow_adapter.tfx_on_kfp import payload
from kubeflow_adapter.tfx_on_kfp.planning import Tasks
from kubeflow_adapter.values import as_text

TRIAL_INPUTS = ("katib_trial_name", "katib_experiment_name", "katib_assignment")

_MAX_TASK_BYTES = 100 * 1024  # Argo packs a task into one variable, and Linux stops at 128 KiB.
_MAX_PIPELINE_BYTES = 2**20  # etcd stops at 1.5 MiB, status included.
_SECONDS_IN_A_YEAR = 365 * 24 * 3600

# Each node has a function of its own, because KFP takes two identical containers for one component.
_SOURCE = """\
def {function}(task: str, run_id: str, trial: str, experiment: str, assignment: str, {declared}summary: Output[Markdown], metrics: Output[Metrics]):
    try:
        from kubeflow_adapter.kfp.task import main
    except ImportError as error:
        raise SystemExit(f"This image lacks kubeflow-adapter[tfx]: {{error}}")
    main(task, run_id, trial, experiment, assignment, {{{passed}}}, summary, metrics)
"""  # noqa: E501


@dataclass(frozen=True)
class Compiled:
    yaml: str
    parameters: Mapping[str, str]  # Each of our names, with the one that it has in KFP.
    warnings: Sequence[str]


def build(
    tasks: Tasks,
    cluster: Cluster,
    env: Mapping[str, str],
    operators: Iterable[Callable[[dsl.PipelineTask], object]] = (),
) -> Compiled:
    inputs = _identifiers((binding.name for binding in tasks.parameters), taken=TRIAL_INPUTS)
    functions = _identifiers(map(_snake_case, tasks.tasks), taken=("main",), numbered=True)
    function_of = dict(zip(tasks.tasks, functions.values(), strict=True))
    parameters = sorted(tasks.parameters, key=lambda binding: not _is_required(binding))

    def add_task(node_id: str, given: Mapping[str, Any]) -> dsl.PipelineTask:
        encoded, names = tasks.tasks[node_id].encode(), {b["name"] for b in tasks.tasks[node_id].bindings}
        if len(encoded) + len(payload.to_hex(env)) + len(str(env)) > _MAX_TASK_BYTES:
            raise BadInput(f"{node_id} and --env are over the 100 KiB that a KFP task can carry. Pass a file's path.")
        own = [binding for binding in parameters if binding.name in names]
        task = _component(function_of[node_id], own, cluster.image)(
            task=encoded,
            run_id=dsl.PIPELINE_JOB_ID_PLACEHOLDER,  # Also makes KFP's cache miss, if a run turns it on.
            **dict(zip(("trial", "experiment", "assignment"), map(given.get, TRIAL_INPUTS), strict=True)),
            **{f"value_{index}": given[inputs[binding.name]] for index, binding in enumerate(own)},
        )
        task.set_display_name(node_id).set_caching_options(False)
        if retries := tasks.tasks[node_id].retries:
            task.set_retry(retries)
        _set_pod(task, cluster, cluster.resources_of(node_id), env)
        for operator in operators:
            operator(task)
        return task

    def pipeline(*arguments: Any, **keywords: Any) -> None:
        given = signature.bind(*arguments, **keywords).arguments
        handler = tasks.exit_handler and dsl.ExitHandler(add_task(tasks.exit_handler, given))
        added: dict[str, dsl.PipelineTask] = {}
        with handler or contextlib.nullcontext():
            for node_id in (node_id for node_id in tasks.tasks if node_id != tasks.exit_handler):
                added[node_id] = add_task(node_id, given)
                added[node_id].after(*(added[upstream] for upstream in tasks.plan.node(node_id).upstream))

    declared = [(inputs[b.name], _kfp_type(b), _default(b)) for b in parameters] + [(n, str, "") for n in TRIAL_INPUTS]
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature([inspect.Parameter(n, kind, annotation=t, default=d) for n, t, d in declared])
    pipeline.__signature__ = signature  # type: ignore[attr-defined]
    name = re.sub("[^a-z0-9]+", "-", tasks.plan.name.lower()).strip("-")[:128] or "pipeline"
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        graph = dsl.pipeline(pipeline, name=name)
        _lift_time_limit_of_retries(graph.pipeline_spec)
        compiler.Compiler().compile(graph, f"{folder}/pipeline.yaml")
        written = Path(folder, "pipeline.yaml").read_text()
    if len(written) > _MAX_PIPELINE_BYTES:
        raise BadInput(f"{tasks.plan.name} compiles to over the 1 MiB that a cluster can store. Split the pipeline.")
    return Compiled(written, inputs, tasks.warnings)


def kfp_value(binding: Binding, value: Any) -> Any:
    """KFP refuses a value of another type than its parameter's."""
    return as_text(binding.typed(value)) if _kfp_type(binding) is str else binding.typed(value)


def _lift_time_limit_of_retries(spec: Any) -> None:
    """The SDK's limit of an hour counts from the first attempt, and Argo kills a retry that runs past it."""
    for component in (spec.root, *spec.components.values()):
        for task in component.dag.tasks.values():
            if task.retry_policy.backoff_max_duration.seconds == 3600:  # kfp 2.5 cannot be asked for more.
                task.retry_policy.backoff_max_duration.seconds = _SECONDS_IN_A_YEAR


def _component(function: str, bindings: Sequence[Binding], image: str) -> Callable[..., dsl.PipelineTask]:
    source = _SOURCE.format(
        function=function,
        declared="".join(f"value_{index}: {_kfp_type(b).__name__}, " for index, b in enumerate(bindings)),
        passed=", ".join(f"{_quoted(b.name)}: value_{index}" for index, b in enumerate(bindings)),
    )
    file, namespace = f"<{function}>", {"Output": dsl.Output, "Markdown": dsl.Markdown, "Metrics": dsl.Metrics}
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)  # The SDK reads it back.
    exec(compile(source, file, "exec", dont_inherit=True), namespace)
    return dsl.component(namespace[function], base_image=image, install_kfp_package=False)


def _set_pod(task: dsl.PipelineTask, cluster: Cluster, resources: Mapping[str, str], env: Mapping[str, str]) -> None:
    for name, value in env.items():
        if "{{" not in value:  # Argo would take it for a template. The task sets every value itself, below.
            task.set_env_variable(name, literal(name, value).get("value", ""))
    if env:
        task.set_env_variable(payload.ENV_VARIABLE, payload.to_hex(env))
    if cpu := resources.get("cpu"):
        task.set_cpu_request(cpu).set_cpu_limit(cpu)
    if memory := resources.get("memory"):
        # The SDK refuses fractions and Kubernetes' `k`, and Kubernetes refuses the SDK's `K`. Both take bytes.
        amount = str(int(parse_quantity(memory))) if re.search("[k.]", memory) else memory
        task.set_memory_request(amount).set_memory_limit(amount)
    if gpus := int(resources.get("gpu", 0)):
        try:
            task.set_accelerator_type("nvidia.com/gpu").set_accelerator_limit(gpus)
        except ValueError as error:
            raise BadInput(f"kfp cannot ask for {gpus} GPUs: {error}") from None
    for claim, path in sorted(cluster.volumes.items()):
        kubernetes.mount_pvc(task, pvc_name=claim, mount_path=path)
    if cluster.secrets:
        task.set_env_variable(SECRET_NAMES, ",".join(sorted(cluster.secrets)))
    for name, (secret, key) in cluster.secret_variables().items():
        kubernetes.use_secret_as_env(task, secret_name=secret, secret_key_to_env={key: name})
    for key, value in sorted(cluster.node_selector.items()):
        kubernetes.add_node_selector(task, label_key=key, label_value=value)
    for key, value in sorted(cluster.labels.items()):
        _newer("add_pod_label", "A pod label")(task, label_key=key, label_value=value)
    if cluster.image_pull_secret:
        _newer("set_image_pull_secrets", "An image pull secret")(task, [cluster.image_pull_secret])
    for secret_variable in task.platform_config.get("kubernetes", {}).get("secretAsEnv", ()):
        secret_variable.pop("optional", None)  # It is false, as by default, and backends before 2.15 refuse the field.
    if cluster.restricted:
        _restrict(task, env)


def _restrict(task: dsl.PipelineTask, env: Mapping[str, str]) -> None:
    """KFP 2.16 sets the rest of what the level asks. We write the fields ourselves, since kfp 2.5 lacks them."""
    user = {"runAsUser": str(security.USER), "runAsGroup": str(security.USER), "runAsNonRoot": True}
    temporary = {"volumeName": security.TEMPORARY_VOLUME, "mountPath": security.TEMPORARY_FOLDER}
    task.platform_config.setdefault("kubernetes", {}).update(securityContext=user, emptyDirMounts=[temporary])
    if "HOME" not in env:
        task.set_env_variable("HOME", security.TEMPORARY_FOLDER)


def _newer(function: str, option: str) -> Callable[..., object]:
    if not hasattr(kubernetes, function):
        raise BadInput(
            f"{option} needs kfp-kubernetes 1.2.0, with kfp 2.7.0, and this is {version_of('kfp-kubernetes')}. "
            "Use the TFX 1.21 line, or drop the option."
        )
    return getattr(kubernetes, function)


def _identifiers(names: Iterable[str], taken: Sequence[str], numbered: bool = False) -> dict[Any, str]:
    found: dict[Any, str] = {}
    for position, name in enumerate(names):
        identifier = re.sub("[^a-z0-9]+", "_", name.lower()).strip("_")
        identifier = (
            identifier if identifier[:1].isalpha() and not keyword.iskeyword(identifier) else f"the_{identifier}"
        )
        if identifier in (*taken, *found.values()):
            if not numbered:
                raise BadInput(f"KFP would call two parameters {identifier}. Rename {name}, with --bind.")
            identifier += f"_{position}"
        found[position if numbered else name] = identifier
    return found


def _snake_case(name: str) -> str:
    return re.sub("(?<=[a-z0-9])(?=[A-Z])", "_", name)


def _quoted(name: str) -> str:
    """A Python literal with nothing in it for a shell, Kubernetes or Argo to expand."""
    return '"' + "".join(c if re.fullmatch(r"[-\w. ]", c, re.ASCII) else f"\\U{ord(c):08x}" for c in name) + '"'


def _is_required(binding: Binding) -> bool:
    return binding.default is None and not binding.path


def _kfp_type(binding: Binding) -> type:
    """A path that the pipeline leaves unset takes text, so that empty text can leave it unset."""
    return str if binding.type == "any" or (binding.path and binding.default is None) else TYPES[binding.type]


def _default(binding: Binding) -> Any:
    if binding.default is None:
        return inspect.Parameter.empty if _is_required(binding) else ""
    return kfp_value(binding, binding.default)
