"""`promote --image`: run a promotion as a Job, and follow it from here."""

import dataclasses
import os
import time

from kubeflow_adapter import results
from kubeflow_adapter.errors import AdapterError, BadInput, listing
from kubeflow_adapter.katib import manifests, progress
from kubeflow_adapter.kfp import places
from kubeflow_adapter.kube import jobs
from kubeflow_adapter.kube.client import Kubernetes, condition_of
from kubeflow_adapter.kube.cluster import Cluster
from kubeflow_adapter.kube.obstacles import Patience, Stuck
from kubeflow_adapter.kube.workloads import KubeObject
from kubeflow_adapter.lineage import backward, trials
from kubeflow_adapter.lineage.steps import latest_attempts
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.results import RunResult
from kubeflow_adapter.runner import RunFailed
from kubeflow_adapter.runtime import runners, sharing
from kubeflow_adapter.runtime.recorded import RecordedSetup
from kubeflow_adapter.store import names, notes
from kubeflow_adapter.store.client import Store, text_of
from kubeflow_adapter.store.steps import StepRecord
from kubeflow_adapter.sweep import promotion
from kubeflow_adapter.sweep.production import candidates, shipping
from kubeflow_adapter.sweep.remote import plain_kfp
from kubeflow_adapter.sweep.remote.instructions import PROMOTE, Instructions
from kubeflow_adapter.sweep.watcher import Watcher

_ENDPOINT = "AWS_ENDPOINT_URL"


def promote_on_cluster(
    setup: Setup,
    experiment: str,
    cluster: Cluster,
    *,
    trial: str | None = None,
    anyway: bool = False,
    namespace: str | None = None,
    watcher: Watcher | None = None,
) -> RunResult:
    """Run `promote` as a Job with the sweep's pod settings, and wait for it.

    Args:
        setup: As for `promote`. Its store must answer from here, and its root need not.
        experiment: The experiment's name, or `name@instance` for an earlier one.
        cluster: The image, and any pod settings that are to go over the sweep's.
        trial: The trial to promote, in place of the best.
        anyway: As for `promote`.
        namespace: It is needed only if several namespaces have an experiment of that name.
        watcher: Hears what the Job is stuck on.
    """
    if runners.hand_over():
        return RunResult("", [])
    store = Store.open(setup.store, create=False)
    context = trials.find_experiment(store, experiment, namespace)
    chosen, recorded = candidates.choose(store, context, trial), RecordedSetup.of(store, context)
    if chosen.is_trial:
        candidates.check_succeeded(store, chosen, but_for={})
    if recorded is None or (pods := recorded.pods) is None:
        raise BadInput(f"{experiment} was not made by `manifest` or `submit`, so it has no pod settings. Drop --image.")
    places.check_root(str(recorded.setup.root), setup.env)
    if _ENDPOINT in (*recorded.env_digests, *pods.dropped) and _ENDPOINT not in setup.env:
        raise BadInput(f"The trials had {_ENDPOINT}, and without it the Job would ask Amazon. Give it with --env.")
    recorded.check_secrets(setup, but_for=recorded.env_digests)  # Only the pod can tell which of those it needs.
    kubernetes = Kubernetes(text_of(context, names.NAMESPACE))
    instructions = Instructions(
        PROMOTE,
        setup.importable().for_pods(os.getcwd()).record(),
        pods.store,
        env=list(setup.env),
        experiment=f"{text_of(context, names.NAME)}@{text_of(context, names.INSTANCE)}",
        trial=chosen.name,
        is_chosen=trial is not None,
        anyway=anyway,
    )
    job = plain_kfp.for_promotion(jobs.with_pod_settings(pods.pod, pods.primary, cluster), pods.primary, cluster)
    instructions = dataclasses.replace(instructions, mounts=list(jobs.mounts_of(job, pods.primary)))
    if not cluster.deadline:
        job["spec"].pop("activeDeadlineSeconds", None)  # That was the limit for a trial.
    job = manifests.with_work(job, pods.primary, instructions.environment(), setup.env)
    job["metadata"] = {"generateName": f"promote-{text_of(context, names.NAME)}-"}
    run_id = promotion.next_run_id(store, chosen)
    before = {step.execution_id for step in backward.run_steps(store, run_id)}
    store.revise_note(notes.promotion_refusal(run_id), "")
    name, succeeded = _run_job(kubernetes, job, pods.primary, watcher or Watcher())

    steps, said = latest_attempts(backward.run_steps(store, run_id)), []
    ending = store.note(notes.promotion_ending(run_id)) or {}
    if succeeded and not steps:
        if not ending:
            raise AdapterError(f"Nothing was pushed. The kubeflow-adapter in {cluster.image} is too old: upgrade it.")
        run_id, said = ending["served_by"], [shipping.served_already(chosen.name)]
        steps = latest_attempts(backward.run_steps(store, run_id))
        before = {step.execution_id for step in steps}
    steps = [
        dataclasses.replace(s, state=results.REUSED) if s.execution_id in before and s.succeeded else s for s in steps
    ]
    warnings = []
    if missing := [variable for variable in pods.dropped if variable not in setup.env]:
        warnings.append(f"the Job had no {listing(missing)}: values are never stored, so give them with --env")
    for execution in store.executions_in(chosen.context)[:1]:
        warnings += sharing.namespace_warnings(store, StepRecord.of(execution).pipeline, kubernetes.namespace)
    result = RunResult(run_id, steps, [*warnings, *shipping.warnings_of(recorded, setup)], said)
    if not succeeded and (refusal := store.note(notes.promotion_refusal(run_id))):
        raise BadInput(refusal)
    if not succeeded and (refusal := ending.get("refusal")):
        raise shipping.not_served(result, chosen.name, refusal)
    if not succeeded and result.failure and result.failure.execution_id not in before:
        raise RunFailed(result)
    if not succeeded:
        raise AdapterError(f"The promotion failed. See: kubectl logs -n {kubernetes.namespace} job/{name}")
    return result


def _run_job(kubernetes: Kubernetes, job: KubeObject, primary: str, watcher: Watcher) -> tuple[str, bool]:
    """Create a promotion's Job and wait for it. Returns its name, and whether it succeeded."""
    name, patience = kubernetes.create_job(job)["metadata"]["name"], Patience("The promotion", watcher.warn)
    while not (ending := condition_of(found := kubernetes.job(name), ("Complete", "Failed"))):
        now = progress.of_job(kubernetes, found, primary if plain_kfp.uses_kfp(job, primary) else None)
        try:
            patience.check(now.obstacles, now.is_working)
        except Stuck as stuck:
            try:
                kubernetes.delete_job(name)  # Otherwise it would push a model at some later time that nobody chose.
            except AdapterError:
                raise Stuck(f"{stuck} Remove it with: kubectl delete job {name} -n {kubernetes.namespace}") from None
            raise Stuck(f"{stuck} Its Job was deleted. Mend that, and promote again.") from None
        time.sleep(1)
    return name, ending["type"] == "Complete"
