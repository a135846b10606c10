"""`promote --image`: run a promotion as a Job, and follow it from here."""

import dataclasses
import itertools
import os

from kubeflow_adapter import results
from kubeflow_adapter.cluster import jobs, reachability
from kubeflow_adapter.cluster.job_status import ending_of, of_job
from kubeflow_adapter.cluster.kubernetes_api import Kubernetes
from kubeflow_adapter.cluster.settings import Cluster
from kubeflow_adapter.cluster.waiting import Stuck, Unfinished, wait_for
from kubeflow_adapter.cluster.workloads import KubeObject
from kubeflow_adapter.errors import AdapterError, BadInput, listing
from kubeflow_adapter.files import S3_ENDPOINTS
from kubeflow_adapter.katib import manifests
from kubeflow_adapter.lineage import backward, trials
from kubeflow_adapter.lineage.steps import latest_attempts
from kubeflow_adapter.pipeline import runners
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.production import candidates, deployment, promotion
from kubeflow_adapter.results import RunResult
from kubeflow_adapter.runtime import sharing
from kubeflow_adapter.runtime.provenance import RecordedSetup
from kubeflow_adapter.runtime.run import RunFailed
from kubeflow_adapter.store import notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.sweep.remote import plain_kfp
from kubeflow_adapter.sweep.remote.instructions import PROMOTE, Instructions
from kubeflow_adapter.sweep.watcher import Watcher


def promote_in_job(
    setup: Setup,
    experiment: str,
    cluster: Cluster,
    trial: str | None,
    anyway: bool,
    namespace: str | None,
    watcher: Watcher | None,
) -> RunResult:
    """`promote_on_cluster` describes it."""
    if runners.hand_over():
        return RunResult("", [])
    store = Store.open(setup.store, create=False)
    context = trials.find_experiment(store, experiment, namespace)
    chosen, recorded = candidates.choose(store, context, trial), RecordedSetup.of(store, context)
    if chosen.trial:
        candidates.check_succeeded(store, chosen, but_for={})
    if not anyway:
        candidates.check_confirmed(store, chosen, trial is not None)
    if recorded is None or (pods := recorded.pods) is None:
        raise BadInput(f"{experiment} was not made by `manifest` or `submit`, so it has no pod settings. Drop --image.")
    reachability.check_root(str(recorded.setup.root), setup.env)
    for name in (*S3_ENDPOINTS, "STORAGE_EMULATOR_HOST"):
        if name in (*recorded.env_digests, *pods.dropped) and name not in setup.env:
            cause = f"The trials had {name}, and without it the Job would ask another server"
            raise BadInput(cause, fix="Give it with --env.")
    recorded.check_secrets(setup, but_for=recorded.env_digests)  # Only the pod can tell which of those it needs.
    kubernetes = Kubernetes(context.namespace)
    instructions = Instructions(
        PROMOTE,
        setup.importable().for_pods(os.getcwd()).record(),
        pods.store,
        env=list(setup.env),
        experiment=f"{context.given_name}@{context.instance}",
        trial=chosen.name,
        is_chosen=trial is not None,
        anyway=anyway,
    )
    job = plain_kfp.for_promotion(jobs.with_pod_settings(pods.pod, pods.primary, cluster), pods.primary, cluster)
    instructions = dataclasses.replace(instructions, mounts=list(jobs.mounts_of(job, pods.primary)))
    if not cluster.deadline:
        job["spec"].pop("activeDeadlineSeconds", None)  # That was the limit for a trial.
    job = manifests.with_work(job, pods.primary, instructions.environment(), setup.env)
    job["metadata"] = {"generateName": f"promote-{context.given_name}-"}
    run_id = promotion.next_run_id(store, chosen)
    before = {step.execution_id for step in backward.run_steps(store, run_id)}
    store.revise_note(notes.promotion_refusal(run_id), "")
    name, succeeded = _run_job(kubernetes, job, pods.primary, watcher or Watcher())

    steps, said = latest_attempts(backward.run_steps(store, run_id)), []
    ending = store.note(notes.promotion_ending(run_id)) or {}
    succeeded = succeeded and bool(steps or ending)
    if succeeded and not steps:
        run_id, said = ending["served_by"], [deployment.served_already(chosen.name)]
        steps = latest_attempts(backward.run_steps(store, run_id))
        before = {step.execution_id for step in steps}
    steps = [
        dataclasses.replace(s, state=results.REUSED) if s.execution_id in before and s.succeeded else s for s in steps
    ]
    warnings = []
    if missing := [variable for variable in pods.dropped if variable not in setup.env]:
        warnings.append(f"the Job had no {listing(missing)}: values are never stored, so give them with --env")
    for execution in store.executions_in(chosen.context)[:1]:
        warnings += sharing.namespace_warnings(store, execution.record.pipeline, kubernetes.namespace)
    result = RunResult(run_id, steps, [*warnings, *deployment.warnings_of(recorded, setup)], said)
    if not succeeded and (refusal := store.note(notes.promotion_refusal(run_id))):
        raise BadInput(refusal)
    if not succeeded and (refusal := ending.get("refusal")):
        raise deployment.not_served(result, chosen.name, refusal)
    if not succeeded and result.failure and result.failure.execution_id not in before:
        raise RunFailed(result)
    if not succeeded:
        raise AdapterError(f"The promotion failed. See: kubectl logs -n {kubernetes.namespace} job/{name}")
    return result


def _run_job(kubernetes: Kubernetes, job: KubeObject, primary: str, watcher: Watcher) -> tuple[str, bool]:
    """Create a promotion's Job and wait for it. Returns its name, and whether it succeeded."""
    name = kubernetes.create_job(job)["metadata"]["name"]
    container = primary if plain_kfp.uses_kfp(job, primary) else None

    def look() -> dict[str, str] | Unfinished:
        return ending_of(found := kubernetes.job(name)) or of_job(kubernetes, found, container)

    try:
        return name, wait_for("The promotion", look, watcher.warn, itertools.repeat(1))["type"] == "Complete"
    except Stuck as stuck:
        try:
            kubernetes.delete_job(name)  # Otherwise it would push a model at some later time that nobody chose.
        except AdapterError:
            raise Stuck(f"{stuck} Remove it with: kubectl delete job {name} -n {kubernetes.namespace}") from None
        raise Stuck(f"{stuck} Its Job was deleted. Mend that, and promote again.") from None
