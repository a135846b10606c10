"""`manifest`: the user's Experiment, with a trial template that runs their pipeline."""

import dataclasses
import os
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kubeflow_adapter import frontends
from kubeflow_adapter.cluster import jobs, kfp_api, reachability, workloads
from kubeflow_adapter.cluster.settings import KUBERNETES, Cluster
from kubeflow_adapter.cluster.workloads import KubeObject
from kubeflow_adapter.errors import BadInput, suggest
from kubeflow_adapter.experiment import extensions, rules, spec
from kubeflow_adapter.experiment.objective import Assignment
from kubeflow_adapter.experiment.space import sample
from kubeflow_adapter.experiment.spec import Experiment, Fault
from kubeflow_adapter.files import documents, is_within
from kubeflow_adapter.katib import admission, algorithms, collectors, manifests, sidecar
from kubeflow_adapter.pipeline import Plan, env
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.runtime.rules import TRIAL
from kubeflow_adapter.store import instances
from kubeflow_adapter.sweep import samplers
from kubeflow_adapter.sweep.options import SweepOptions
from kubeflow_adapter.sweep.preview import Preview, for_experiment, preview
from kubeflow_adapter.sweep.preview.reloading import Variation, snapshot_at, variation_of
from kubeflow_adapter.sweep.remote import plain_kfp, plain_kfp_checks
from kubeflow_adapter.sweep.remote.instructions import Instructions
from kubeflow_adapter.sweep.remote.scheduler.loop_config import LoopConfig, loop_job
from kubeflow_adapter.tfx_on_kfp import payload
from kubeflow_adapter.values import Duration, digest

CLUSTER_STORE = "grpc://metadata-grpc-service.kubeflow:8080"

_NOT_FOR_TASKS = ("scheduler", "kfp_store")  # Fields of `Cluster` that the first release's images would refuse.


@dataclass(frozen=True)
class Manifest:
    document: dict[str, Any]
    warnings: Sequence[str]
    preview: Preview
    assignment: Assignment

    @property
    def yaml(self) -> str:
        return documents.dump(self.document)


def manifest(
    setup: Setup,
    experiment: str | os.PathLike[str] | Mapping[str, Any],
    cluster: Cluster,
    *,
    namespace: str | None = None,
    seed: int | None = None,
    restart: bool = False,
    continue_: bool = False,
    retry_failed: bool = False,
    learn_from: str | None = None,
    time_limit: Duration | None = None,
) -> Manifest:
    """Write an Experiment for Katib, or a Job that runs our own loop. It opens neither the store nor the root.

    The same input gives the same manifest, so one with a higher `maxTrialCount` can be applied over the last.
    If the scheduler is `kubernetes`, `seed`, `restart`, `continue_`, `retry_failed`, `learn_from` and `time_limit` are
    as for `run_sweep`.

    Args:
        setup: The pipeline, and how to run it.
        experiment: A Katib Experiment, as a file's path or as a mapping.
        cluster: How the pods are set up.
        namespace: In place of the Experiment's own.

    Raises:
        BadInput: With every fault that Katib would refuse or fail on, each with its field's path.
    """
    options = SweepOptions(seed, restart, continue_, retry_failed, learn_from, time_limit)  # type: ignore[arg-type]
    return manifest_for(setup, experiment, cluster, namespace, options, is_for_one_use=False)


def manifest_for(
    setup: Setup,
    experiment: str | os.PathLike[str] | Mapping[str, Any],
    cluster: Cluster,
    namespace: str | None,
    options: SweepOptions,
    is_for_one_use: bool,
) -> Manifest:
    """With `is_for_one_use`, it gets an instance that no other manifest has."""
    setup, (document, source) = setup.importable(), spec.document_of(experiment)
    if cluster.scheduler == KUBERNETES:
        return _with_own_loop(setup, document, source, cluster, namespace, options)
    if unusable := [name for name, value in vars(options).items() if value is not None and value is not False]:
        raise BadInput(
            f"Katib cannot do --{unusable[0].strip('_').replace('_', '-')}. Drop it, or use --scheduler kubernetes."
        )
    document, renamed = _with_katibs_algorithm(document)
    checks = (extensions.beyond_katib, admission.search_faults, admission.value_faults, _fits_a_pipeline)
    given, faults = rules.examined(document, *checks)
    if any(extensions.beyond_katib(given)):  # The rest would take these for Katib's own fields.
        rules.refuse(faults, source)
    given = given.within(namespace)
    job, primary, warnings = _trial_job(given, cluster, faults, source)
    warnings += renamed
    usual = collectors.STDOUT if given.spec.early_stopping else collectors.PUSH
    collector: dict[str, Any] = admission.collector_of(given, default=usual)
    collector |= {"address": cluster.db_manager} if cluster.db_manager else {}
    if collector["kind"] == collectors.STDOUT:
        collector["descriptor"] = sidecar.METRICS_DESCRIPTOR
    for_katib, differences = algorithms.adapted(given)
    warnings += map(str, differences)
    service = "" if is_for_one_use else manifests.suggestion_service(for_katib, job)
    assignment = Assignment(
        "", given.digest(), given.objective, {}, collector, bool(given.spec.early_stopping), service
    )

    def written(instructions: Mapping[str, str], assignment: Assignment) -> dict[str, Any]:
        working = _with_work(job, primary, instructions, setup, cluster)
        return manifests.around(for_katib, working, primary, assignment, cluster.retain)

    # A draft first, so that every fault of the file is reported at once, and before TensorFlow loads.
    draft, _ = spec.parse(written({}, assignment))
    rules.refuse([*faults, *admission.template_faults(draft), *admission.collector_faults(draft)], source)
    if admission.filters_of(given) and not given.objective.formats:
        warnings.append("the collector's filter was replaced by Katib's own format")
    if cluster.restricted and collector["kind"] != collectors.PUSH:
        warnings.append(
            f"Katib adds a sidecar for the {collector['kind']} collector, which is restricted only if "
            "its katib-config sets injectSecurityContext"
        )
    job, instructions, shown = _for_pipeline(job, primary, setup, given, cluster, warnings)
    variables = instructions.environment()
    # The instance is in the trial template, and Katib refuses an update that changes the template.
    instance = digest(variables, given.digest())[:12] if service else secrets.token_hex(6)
    assignment = dataclasses.replace(assignment, instance=instance if is_for_one_use else instances.MANIFEST + instance)
    return Manifest(written(variables, assignment), warnings, shown, assignment)


def _with_own_loop(
    setup: Setup, document: dict[str, Any], source: str, cluster: Cluster, namespace: str | None, options: SweepOptions
) -> Manifest:
    given = samplers.checked(document, source, bool(options.time_limit)).within(namespace)
    job, primary, warnings = _trial_job(given, cluster, [], source)
    job["spec"].pop("ttlSecondsAfterFinished", None)  # The loop must see how each Job ended, and removes it then.
    job, instructions, shown = _for_pipeline(job, primary, setup, given, cluster, warnings)
    variables = instructions.environment()
    template, searched = given.spec.trial_template, given.document()
    if template:  # Its Job may hold passwords, and the rest of the Experiment is stored.
        searched["spec"]["trialTemplate"] = {
            "trialParameters": searched["spec"]["trialTemplate"].get("trialParameters", [])
        }
    searched["metadata"].pop("annotations", None)
    retain = bool(template and template.retain) if cluster.retain is None else cluster.retain
    trial = _with_work(job, primary, variables, setup, cluster)
    config = LoopConfig(searched, trial, primary, instructions.store, dataclasses.asdict(options), retain)
    assignment = Assignment("", given.digest(), given.objective)
    return Manifest(loop_job(config, job), warnings, shown, assignment)


def _with_katibs_algorithm(document: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    if (name := workloads.mapping_at(document, "spec", "algorithm").get("algorithmName")) not in rules.PIPELINE_BAYES:
        return document, []
    algorithm = {**document["spec"]["algorithm"], "algorithmName": "multivariate-tpe"}
    warning = f"Katib has no {name}, so we wrote multivariate-tpe, which shares less. --scheduler kubernetes has it"
    return {**document, "spec": {**document["spec"], "algorithm": algorithm}}, [warning]


def _trial_job(
    experiment: Experiment, cluster: Cluster, faults: Sequence[Fault], source: str
) -> tuple[KubeObject, str, list[str]]:
    """A trial's Job without its command, the name of its primary container, and warnings."""
    job, primary, warnings = manifests.base_job(experiment)
    if primary not in (names := [name for name, _ in workloads.containers(job)]):
        problem = f"names no container. {suggest(primary, names, 'Containers')}"
        rules.refuse([*faults, Fault("spec.trialTemplate.primaryContainerName", problem)], source)
    if cluster.trial_kind == "job" and any(cluster.resources):
        raise BadInput("One pod runs all of a trial's steps. Give resources without a node, or --trial-kind kfp.")
    return jobs.with_pod_settings(job, primary, cluster), primary, warnings


def _with_work(
    job: KubeObject, primary: str, instructions: Mapping[str, str], setup: Setup, cluster: Cluster
) -> KubeObject:
    working = manifests.with_work(job, primary, instructions, setup.env)
    if cluster.trial_kind == "kfp":
        plain_kfp.add_token(working, primary)
    return working


def _for_pipeline(
    job: KubeObject, primary: str, setup: Setup, experiment: Experiment, cluster: Cluster, warnings: list[str]
) -> tuple[KubeObject, Instructions, Preview]:
    """Load the pipeline. Returns the trial's Job with all that this kind of pipeline needs, and its instructions."""
    backend = plain_kfp.backend_of(cluster)
    with env.applied(backend.environment()):  # A plain KFP pipeline is to load as it will in a trial's pod.
        instructions, shown, plan = _instructions(setup, experiment, cluster, jobs.mounts_of(job, primary), warnings)
    pod, dropped = manifests.without_values(job, primary)
    if plan.dialect.runs_on_kfp:
        backend = plain_kfp.with_object_store(backend, plan, job, primary, setup.env)
        warnings += plain_kfp.namespace_warnings(backend, experiment.metadata.namespace)
        job, pod = (plain_kfp.with_backend(each, primary, backend) for each in (job, pod))
    return job, dataclasses.replace(instructions, pod=pod, primary=primary, dropped=dropped), shown


def _instructions(
    setup: Setup, experiment: Experiment, cluster: Cluster, mounts: Mapping[str, str | None], warnings: list[str]
) -> tuple[Instructions, Preview, Plan]:
    if cluster.trial_kind == "kfp":  # Its tasks are pods of their own, and can mount only claims.
        cluster = dataclasses.replace(cluster, volumes={claim: path for path, claim in mounts.items() if claim})
        mounts = {path: claim for claim, path in cluster.volumes.items()}
    setup = for_experiment(setup, experiment)
    found = _with_variation(setup, experiment)
    setup = found.pinned(setup)
    with frontends.load(setup, searched=sample(experiment)) as loaded:
        if (plan := loaded.plan).dialect.runs_on_kfp:
            warnings += plain_kfp_checks.examined(loaded, experiment, cluster)
            plan = loaded.prepare(TRIAL).plan  # Its importers have their URLs.
        shown = preview(loaded, experiment, found)
        store = reachability.store_for_pods(setup.store, loaded.front_end.own_store, cluster, mounts)
    reachability.check_root(plan.root, setup.env)
    if problem := next(reachability.unshared(plan.root, store, mounts), None):
        raise BadInput(
            f"{problem[0].upper()}{problem[1:]}. Add --volume CLAIM:PATH, or use s3:// or gs://, and a database."
        )
    warnings += [*shown.warnings, *reachability.unbacked(plan, mounts), *env.endpoint_warnings(setup.env)]
    if store is None:
        warnings.append(f"trials will use the cluster's store, {CLUSTER_STORE}")
    elif store.kind == "sqlite":
        warnings.append("SQLite on a volume is safe only if its locks work")
    folder = "/" if is_within(plan.folder, mounts) else plan.folder
    record = payload.portable(setup.for_pods(folder).record(), folder) | {"root": plan.root}
    instructions = Instructions(cluster.trial_kind, record, repr(store) if store else CLUSTER_STORE, list(setup.env))
    if cluster.trial_kind == "kfp":
        from kubeflow_adapter.tfx_on_kfp.compiler import build
        from kubeflow_adapter.tfx_on_kfp.planning import tasks_of

        # Each trial will do this, so it must work.
        build(tasks_of(setup, cluster, searched=sample(experiment)), cluster, setup.env)
        for_tasks = {name: value for name, value in dataclasses.asdict(cluster).items() if name not in _NOT_FOR_TASKS}
        instructions = dataclasses.replace(instructions, cluster=for_tasks, kfp_service_account=cluster.service_account)
        warnings += _single_user_warnings(cluster, experiment.metadata.namespace)
    return instructions, shown, plan


def _with_variation(setup: Setup, experiment: Experiment) -> Variation:
    found = variation_of(setup, experiment, snapshot_at(setup, sample(experiment)), snapshot_at, {})
    if setup.cache and (paths := sorted(found.pinned(setup).pinned)):  # What this machine gave may mean nothing there.
        raise BadInput(
            f"{paths[0]} differs each time that the pipeline loads, as {found.pins[paths[0]]!r} now, so pods "
            f"could not share its step. Fix it with --param {paths[0]}=VALUE."
        )
    return found


def _single_user_warnings(cluster: Cluster, namespace: str) -> list[str]:
    own = kfp_api.namespace_of(cluster.kfp_endpoint)
    if own in (None, namespace) or not (cluster.volumes or cluster.secret_variables()):
        return []
    return [f"a single-user KFP runs every task in {own}. If yours is one, the claims and Secrets must be there too"]


def _fits_a_pipeline(experiment: Experiment) -> list[Fault]:
    kind = admission.collector_of(experiment, default=collectors.PUSH)["kind"]
    faults = list(rules.choice("spec.metricsCollectorSpec.collector.kind", kind, collectors.KINDS))
    if experiment.spec.nas_config:
        faults.append(Fault("spec.nasConfig", "tunes no pipeline. Use `inject`."))
    return faults
