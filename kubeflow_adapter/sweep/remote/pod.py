"""What the pod of a trial runs."""

import dataclasses
import math

from kubeflow_adapter import redaction, results
from kubeflow_adapter.cluster.carried import values_in_pod
from kubeflow_adapter.cluster.kfp_backend import KfpBackend
from kubeflow_adapter.cluster.settings import ON_KFP, Cluster
from kubeflow_adapter.errors import AdapterError, BadInput, ServiceAway
from kubeflow_adapter.experiment.objective import Assignment
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.katib.collectors import Collector
from kubeflow_adapter.lineage.steps import metrics_of_run
from kubeflow_adapter.pipeline import reference
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.pipeline.user_code import describe
from kubeflow_adapter.processes.forkserver import call_in_child
from kubeflow_adapter.results import RunResult, Trial
from kubeflow_adapter.runtime.preflight import check_places
from kubeflow_adapter.runtime.provenance import PodSettings
from kubeflow_adapter.runtime.run import Observer, Run
from kubeflow_adapter.runtime.schedule import run_plan
from kubeflow_adapter.store import instances
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.sweep import endings, trial
from kubeflow_adapter.sweep.remote import plain_kfp
from kubeflow_adapter.sweep.remote.instructions import Instructions
from kubeflow_adapter.tfx_on_kfp import payload


def run_pod(observer: Observer, collector: Collector) -> RunResult:
    """Carry out the instructions in the environment.

    Raises:
        Terminated, StepDied: A signal ended the work. The caller should exit as a killed pod does, so that the Job
            starts another.
    """
    instructions, identity = Instructions.from_environment(), Identity.from_environment()
    if not identity.trial_name:
        raise BadInput("This Job is a trial, and has no KATIB_TRIAL_NAME. Create its Experiment, and not the Job.")

    # The pod may die while it imports TensorFlow, so the trial is stored first, if its instance is known by now.
    # A child does that, because this process must be able to fork after loading, and a gRPC store starts threads.
    if not instances.is_in_doubt(identity, Assignment.from_environment()):
        call_in_child(lambda: _record_start(Store.open(instructions.store)))
    try:
        return _run_trial(instructions, observer, collector)
    except ServiceAway:
        raise
    except Exception as error:
        endings.record_failure(
            Store.open(instructions.store), redaction.scrubbed(describe(error), values_in_pod(instructions.env))
        )
        raise


def _record_start(store: Store) -> None:
    trial.record_running(store, endings.own_trial(store))


def _run_trial(instructions: Instructions, observer: Observer, collector: Collector) -> RunResult:
    pods = PodSettings(instructions.store, instructions.pod, instructions.primary, list(instructions.dropped))
    with trial.hosting(setup_of(instructions)) as host, host.opened(observer, pods) as (run, left_out):
        if instructions.do == ON_KFP:
            from kubeflow_adapter.sweep.remote.kfp_trial import KfpTrial

            cluster = Cluster(**instructions.cluster)
            result = KfpTrial(run, cluster, collector, instructions.kfp_service_account).perform(left_out)
        else:
            check_places(run.plan, (node for node in run.plan.nodes if node.id not in left_out))
            if KfpBackend.named_in():
                run.jobs = plain_kfp.TASKS_AT_ONCE
            result = run_plan(run, left_out)
    _report(endings.conclude(run, result), result, run, collector)
    return result


def setup_of(instructions: Instructions) -> Setup:
    """It refuses an image that has other code than was submitted."""
    instructions.check_code(folder := reference.folder_of(instructions.setup["pipeline"]))
    record = payload.located(instructions.setup, folder)
    return dataclasses.replace(Setup.from_record(record), store=instructions.store, env=values_in_pod(instructions.env))


def _report(ended: Trial, result: RunResult, run: Run, collector: Collector) -> None:
    if ended.state == results.FAILED:
        where = f" in {ended.failed_step}" if ended.failed_step else ""
        raise AdapterError(f"{ended.name} failed{where}: {ended.error}")
    collector.address = run.db_manager
    collector.send(metrics_of_run(result.steps))
    metric = run.assignment.objective.metric if run.assignment.objective else ""
    if not math.isfinite(ended.metrics.get(metric, 0)):  # Katib ignores a failed Job's numbers, also those sent live.
        raise AdapterError(f"{ended.name} ended with no finite {metric}.")
