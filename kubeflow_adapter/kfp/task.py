"""What a KFP task runs: the one step function, for one node."""

import contextlib
import dataclasses
import functools
import json
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kubeflow_adapter import redaction, results
from kubeflow_adapter.cache.misses import NeedsCode
from kubeflow_adapter.cache.watching.loading import Loading
from kubeflow_adapter.cluster import reachability
from kubeflow_adapter.code_digest import Sources
from kubeflow_adapter.errors import AdapterError, BadInput
from kubeflow_adapter.experiment.objective import Objective
from kubeflow_adapter.files.local import check_temporary_folder
from kubeflow_adapter.frontends import importing
from kubeflow_adapter.frontends.tfx import nodes
from kubeflow_adapter.frontends.tfx.front_end import TFX, TfxFrontEnd
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.pipeline import Node, Plan, env, reference
from kubeflow_adapter.pipeline.binding import bind
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.processes.forkserver import call_in_child
from kubeflow_adapter.production import baseline
from kubeflow_adapter.results import Step
from kubeflow_adapter.results.steps import step_line
from kubeflow_adapter.runtime import provenance, sharing
from kubeflow_adapter.runtime.front_end import FrontEnd, Load
from kubeflow_adapter.runtime.isolation import StepExecutor, step_executor
from kubeflow_adapter.runtime.loaded import loading
from kubeflow_adapter.runtime.preflight import check_places
from kubeflow_adapter.runtime.rules import rules_for
from kubeflow_adapter.runtime.run import Observer, Run, trial_run_id
from kubeflow_adapter.runtime.schedule import run_step
from kubeflow_adapter.runtime.step.pending import skip
from kubeflow_adapter.store import notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.location import Location
from kubeflow_adapter.tfx_on_kfp import memo, payload
from kubeflow_adapter.tfx_on_kfp.payload import CompiledTask
from kubeflow_adapter.tfx_on_kfp.summary import markdown
from kubeflow_adapter.values import digest, finite, printable, texts_in

_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def main(
    task: str,
    run_id: str,
    trial: str,
    experiment: str,
    assignment: str,
    values: Mapping[str, Any],
    summary: Any,
    metrics: Any,
) -> None:
    """Compiled pipelines call this, so its arguments never change."""
    os.environ.pop("_KFP_RUNTIME", None)  # It would leave half of kfp out of the step's own imports.
    try:
        if "{{" in run_id:
            raise BadInput("KFP gave this task no run id. Its backend must be 2.5.0 or newer.")
        identity = {"KFP_RUN_ID": run_id, "KATIB_TRIAL_NAME": trial, "KATIB_EXPERIMENT_NAME": experiment}
        if not os.environ.get("KFP_NAMESPACE") and _NAMESPACE_FILE.exists():
            identity["KFP_NAMESPACE"] = _NAMESPACE_FILE.read_text().strip()
        os.environ.update(
            {n: v for n, v in identity.items() if v} | (payload.from_hex(assignment) if assignment else {})
        )
        check_temporary_folder()
        step = run_task(CompiledTask.decode(task), values)
    except AdapterError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    print(printable(step_line(step)), *step.notes, sep="\n", flush=True)
    Path(summary.path).parent.mkdir(parents=True, exist_ok=True)
    Path(summary.path).write_text(markdown(step), encoding="utf-8")
    for name, texts in step.metrics.items():
        if (value := finite(Objective("").reduce(name, [float(text) for text in texts]))) is not None:
            metrics.log_metric(name, value)
    if step.state == results.FAILED:
        sys.exit(1)


def run_task(task: CompiledTask, values: Mapping[str, Any]) -> Step:
    """Reuse the step without importing the user's code if that is possible, and otherwise load the pipeline."""
    folder = reference.folder_of(task.setup["pipeline"])
    setup = _setup(task, folder)
    # An empty value for a path that the pipeline does not set leaves it unset.
    unset = {b.name for b in task.bound() if b.path and b.default is None and values.get(b.name) == ""}
    given = {**setup.parameters, **payload.located(values, folder)}
    setup = dataclasses.replace(setup, parameters={name: value for name, value in given.items() if name not in unset})
    plan = _plan(task, folder, setup.parameters)
    if "KUBERNETES_SERVICE_HOST" in os.environ and Identity.from_environment().pod_name and not _is_skipped(task):
        reachability.check_destinations(plan, reachability.own_mounts())
    with env.applied(setup.env), redaction.hiding(setup.env, texts_in(list(setup.parameters.values()))):
        has_same_code = task.memo and memo.holds(task.memo, plan.nodes[-1].code, folder, setup.env)
        # A child tries that, because this process must be able to fork after loading, and a gRPC store starts threads.
        if (has_same_code or _is_skipped(task)) and (step := call_in_child(lambda: _without_code(task, setup, plan))):
            return step
    with loading(setup, functools.partial(_load, plan)) as loaded:
        try:  # The key is made from the code in this image, whatever the compiler saw.
            plan = loaded.with_code(plan, [plan.nodes[-1].id])
        except BadInput as error:
            raise BadInput(f"{error} Does the image have this step's code?") from None
        check_places(plan, [] if _is_skipped(task) else plan.nodes[-1:])
        with step_executor(loaded) as executor:
            return _run(task, setup, loaded.front_end, plan, executor, loaded.loading)


def _setup(task: CompiledTask, folder: str) -> Setup:
    variables = payload.from_hex(os.environ[payload.ENV_VARIABLE]) if payload.ENV_VARIABLE in os.environ else {}
    if digest(variables) != task.env_digest:
        raise BadInput("The task's --env variables did not arrive. Under kfp.local, that needs kfp 2.17 or newer.")
    location = Location.of(task.store) if task.store else Location.named_by_environment()
    if location is None:
        raise BadInput("This pod has no METADATA_GRPC_SERVICE_HOST, so KFP names no store. Compile with --store.")
    setup = Setup.from_record(payload.located(task.setup, folder))
    return dataclasses.replace(setup, store=location, env=variables, reuse=())  # Its node has its own limit of age.


def _plan(task: CompiledTask, folder: str, values: Mapping[str, Any]) -> Plan:
    """The task's node comes last. Its ancestors are there only by name, for a Resolver to look up their outputs."""
    node = nodes.from_json(payload.located(task.node, folder))
    node = dataclasses.replace(node, upstream=[*node.upstream, *task.ancestors], position=task.position)
    plan = Plan(task.name, task.root, folder, [*map(Node, task.ancestors), node], TFX)
    return bind(plan, nodes.with_variables, task.bound(), values)


def _load(plan: Plan, setup: Setup, sources: Sources) -> Load:
    sys.path.insert(0, plan.folder)
    if setup.pipeline:
        importing.find(setup.pipeline, sources).pipeline(setup.arguments)
    return Load(TfxFrontEnd(plan, sources))


def _without_code(task: CompiledTask, setup: Setup, plan: Plan) -> Step | None:
    with contextlib.suppress(NeedsCode):
        return _run(task, setup, TfxFrontEnd(plan, Sources(), has_code=False), plan)
    return None


def _run(
    task: CompiledTask,
    setup: Setup,
    front_end: FrontEnd,
    plan: Plan,
    executor: StepExecutor | None = None,
    loading: Loading | None = None,
) -> Step:
    run = Run(setup, front_end, plan, Store.open(setup.store), os.environ["KFP_RUN_ID"], executor, observer=_Printer())
    run.loading = loading
    if run.identity.trial_name:
        run.run_id = trial_run_id(run.identity, run.assignment)
    node = plan.nodes[-1]
    provenance.record_task(run, [binding.name for binding in task.bound()])
    if not run.assignment.suggestion_service:  # Otherwise the trial's Job has settled which data it uses.
        sharing.check_data(run, [node])
    sharing.check_namespace(run)
    sharing.check_loaded_files(run)
    if _is_skipped(task):
        return skip(run, node, str(task.skipped_in_trials))
    if run.assignment.stopping and not task.final_status and (cause := run.store.note(notes.stopped_early(run.run_id))):
        return Step(node.id, results.FAILED, error=f"the trial was stopped early: {cause}")  # KFP retries such a task.
    if task.final_status:
        status = _final_status(run, task.final_status["nodes"])
        node = node.with_parameters(dict.fromkeys(task.final_status["parameters"], status))
    # Backends that set this variable start a new pod only for one that was lost, and not for one that failed.
    retries = task.retries if os.environ.get("KFP_RETRY_INDEX") == "0" else 0
    with run.stopping_on_sigterm(), run.showing_life():
        step = run_step(run, node)
        while step.state == results.FAILED and retries > 0 and not run.stopped:
            print(printable(f"{step_line(step)}. Trying again."), flush=True)
            step, retries = run_step(run, node), retries - 1
    if step.state == results.EXECUTED:  # A task cannot tell if there is a baseline, so it seldom reads the history.
        baseline.follow_push(run, step, only_if_reused=True)
    return dataclasses.replace(step, notes=[*step.notes, *run.warnings, *run.notes])


def _is_skipped(task: CompiledTask) -> bool:
    return task.skipped_in_trials is not None and not rules_for(Identity.from_environment()).touches_production


def _final_status(run: Run, node_ids: Sequence[str]) -> str:
    """In the form that TFX's exit handlers parse. It is read from the store, since older backends cannot give it."""
    status: dict[str, Any] = {"state": "SUCCEEDED", "pipelineJobResourceName": run.identity.run_id}
    for node_id in node_ids:
        _, execution = run.last_attempt(node_id)
        was_skipped = execution is None and run.store.note(notes.skipped(run.run_id, node_id))
        if not ((execution and execution.has_succeeded) or was_skipped):
            cause = execution.record.error if execution else None
            status |= {"state": "FAILED", "error": {"message": f"{node_id}: {cause or 'it did not finish'}"}}
            break
    return json.dumps(status)


class _Printer(Observer):
    def computing(self, node: str, reason: str) -> None:
        print(printable(f"{node}: computing ({reason})"), flush=True)

    def waiting(self, node: str, holder: str) -> None:
        print(printable(f"{node}: waiting for {holder}"), flush=True)
