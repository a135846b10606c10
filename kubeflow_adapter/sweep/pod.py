"""What the Job of a trial or of a promotion runs. Its orders are in its environment."""

import dataclasses
import json
import math
import os
import time
from collections.abc import Mapping
from typing import Any

from kubeflow_adapter.cluster import Cluster
from kubeflow_adapter.errors import AdapterError, BadInput
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.katib import collectors
from kubeflow_adapter.katib.collectors import Collector
from kubeflow_adapter.katib.manifests import JOB_VARIABLE
from kubeflow_adapter.kfp import client, payload
from kubeflow_adapter.lineage import answers, backward
from kubeflow_adapter.lineage.answers import RunResult, Step, Trial
from kubeflow_adapter.lineage.steps import latest_attempts, metrics_of_run
from kubeflow_adapter.runtime import load
from kubeflow_adapter.runtime.run import Observer, Run
from kubeflow_adapter.runtime.runner import Terminated, pin_experiment, run_nodes, stopping_on_sigterm
from kubeflow_adapter.runtime.setup import Setup
from kubeflow_adapter.sweep import promotion, trial


def run_job(observer: Observer, collector: Collector) -> RunResult:
    """Raises `Terminated` on SIGTERM, so that the caller can exit as a killed pod does, and be started again."""
    if JOB_VARIABLE not in os.environ:
        raise BadInput("This command is for the Jobs that `manifest` writes. To run a pipeline, use `run`.")
    orders = json.loads(os.environ[JOB_VARIABLE])
    setup = Setup.from_record(payload.located(orders["setup"], load.project_of(orders["setup"]["pipeline"])))
    setup = dataclasses.replace(
        setup, store=orders["store"], env={name: os.environ.get(name, "") for name in orders["env"]}
    )
    if orders["do"] == "promote":
        which = {"trial": orders["trial"], "namespace": Identity.from_environment().namespace}
        return promotion.promote(**vars(setup), experiment=orders["experiment"], observer=observer, **which)
    if not Identity.from_environment().trial_name:
        raise BadInput("This Job is a trial, and has no KATIB_TRIAL_NAME. Create its Experiment, and not the Job.")

    kept = {name: orders[name] for name in ("store", "pod", "primary", "dropped")}
    with trial.opened(setup, observer, job=kept) as (run, left_out):
        if orders["do"] == "kfp":
            result = _through_kfp(run, left_out, setup, Cluster(**orders["cluster"]), collector)
        else:
            result = run_nodes(run, left_out)
    ended = trial.conclude(run, result)
    if run.stopped:
        raise run.stopped
    _report(ended, result, run, collector)
    return result


def _report(ended: Trial, result: RunResult, run: Run, collector: Collector) -> None:
    if ended.state == answers.FAILED:
        raise AdapterError(
            f"{ended.name} failed{f' in {ended.failed_step}' if ended.failed_step else ''}: {ended.error}"
        )
    collector.address = run.db_manager
    collector.send(metrics_of_run(result.steps))
    metric = run.assignment.objective.metric if run.assignment.objective else ""
    if not math.isfinite(ended.metrics.get(metric, 0)):  # Katib ignores a failed Job's numbers, also those sent live.
        raise AdapterError(f"{ended.name} ended with no finite {metric}.")


def _through_kfp(
    run: Run, left_out: Mapping[str, str], setup: Setup, cluster: Cluster, collector: Collector
) -> RunResult:
    kfp = client.Client(cluster.kfp_endpoint, run.identity.namespace)
    pin_experiment(run, [node for node in run.plan.nodes if node.id not in left_out])
    name, (compiled, parameters) = run.identity.experiment_name or run.plan.name, _compiled(run, setup, cluster)
    found: dict[str, Any] = {}
    reported: set[int | None] = set()
    try:
        with stopping_on_sigterm(run):
            found = kfp.ensure_run(name, run.run_id, compiled, parameters, None)
            print(f"KFP run {found['run_id']}", flush=True)
            if run.store.note(subject := ["terminated", found["run_id"]]):  # By an earlier pod, as it was evicted.
                while kfp.state(found["run_id"]) == "CANCELING":
                    time.sleep(1)
                if kfp.state(found["run_id"]) != "SUCCEEDED":
                    kfp.tell(found["run_id"], "retry")
                run.store.revise_note(subject, False)
            pause = 0.5
            while (state := kfp.state(found["run_id"])) not in client.FINISHED:
                for step in _steps(run) if run.assignment.early_stopping else ():
                    if step.succeeded and step.execution_id not in reported:
                        reported.add(step.execution_id)
                        for metric, text in ((m, t) for m, texts in step.metrics.items() for t in texts):
                            collector.send_live({metric: text})
                time.sleep(pause := min(pause * 1.2, 10))
    except Terminated:
        if found:
            run.store.revise_note(["terminated", found["run_id"]], True)
            kfp.tell(found["run_id"], "terminate")
        return RunResult(run.run_id, _steps(run))
    steps = _steps(run)
    if state != "SUCCEEDED" and all(step.succeeded for step in steps):
        steps.append(
            Step("KFP", answers.FAILED, error=f"the run {found['run_id']} ended as {state}. See it in KFP's UI")
        )
    return RunResult(run.run_id, steps)


def _compiled(run: Run, setup: Setup, cluster: Cluster) -> tuple[str, dict[str, Any]]:
    from kubeflow_adapter.kfp.compiler import TRIAL_INPUTS, build, kfp_value
    from kubeflow_adapter.kfp.tasks import tasks_of

    identity, values = run.identity, run.assignment.parameters
    tasks = tasks_of(setup, cluster, searched=list(values))
    compiled = build(tasks, cluster, setup.env)
    # This Job speaks to Katib for them all.
    told = dataclasses.replace(run.assignment, collector={"kind": collectors.NONE}).environment()
    orders = payload.to_hex(told | Identity(namespace=identity.namespace).environment())
    parameters = {
        compiled.parameters[b.name]: kfp_value(b, values[b.name]) for b in tasks.parameters if b.name in values
    }
    return compiled.yaml, parameters | dict(
        zip(TRIAL_INPUTS, (identity.trial_name, identity.experiment_name or "", orders), strict=True)
    )


def _steps(run: Run) -> list[Step]:
    order = [node.id for node in run.plan.nodes]
    return sorted(latest_attempts(backward.run_steps(run.store, run.run_id)), key=lambda step: order.index(step.node))
