"""`manifest`: the user's Experiment, with a trial template that runs their pipeline."""

import dataclasses
import os
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kubeflow_adapter.cluster import jobs, workloads
from kubeflow_adapter.cluster.kubernetes_api import Kubernetes, NoCluster
from kubeflow_adapter.cluster.namespace import NamespaceSettings
from kubeflow_adapter.cluster.settings import KUBERNETES, ON_KFP, Cluster
from kubeflow_adapter.cluster.workloads import KubeObject
from kubeflow_adapter.errors import BadInput, suggest
from kubeflow_adapter.experiment import extensions, rules, spec
from kubeflow_adapter.experiment.objective import Assignment
from kubeflow_adapter.experiment.spec import Experiment, Fault
from kubeflow_adapter.files import documents
from kubeflow_adapter.katib import admission, algorithms, collectors, manifests, sidecar
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.store import instances
from kubeflow_adapter.sweep import samplers
from kubeflow_adapter.sweep.options import SweepOptions
from kubeflow_adapter.sweep.preview import Preview
from kubeflow_adapter.sweep.remote.scheduler.loop_config import LoopConfig, loop_job
from kubeflow_adapter.sweep.remote.surroundings import Surroundings
from kubeflow_adapter.sweep.remote.trial_job import StoreAccess, TrialJob, for_pipeline
from kubeflow_adapter.values import Duration, digest


@dataclass(frozen=True)
class Manifest:
    document: dict[str, Any]
    warnings: Sequence[str]
    preview: Preview
    assignment: Assignment
    jobs: Sequence[KubeObject]  # Those that must be able to run side by side: a trial's, and any loop's.
    store: StoreAccess
    calls_kfp: bool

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

    It needs no cluster. Only with a `namespace`, and neither a store nor a root, does it ask one for its settings.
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
    around = Surroundings()
    if namespace and not (setup.store or setup.root):
        try:
            if NamespaceSettings.of(kubernetes := Kubernetes(namespace)):
                around = Surroundings.seen(kubernetes, cluster)
        except NoCluster:
            pass
        except BadInput as error:
            raise BadInput(f"{error} To ask no cluster for its settings, give --root or --store.") from None
    return manifest_for(setup, *spec.document_of(experiment), cluster, namespace, options, around, is_for_one_use=False)


def manifest_for(
    setup: Setup,
    document: dict[str, Any],
    source: str,
    cluster: Cluster,
    namespace: str | None,
    options: SweepOptions,
    around: Surroundings,
    is_for_one_use: bool,
) -> Manifest:
    """With `is_for_one_use`, it gets an instance that no other manifest has, and its pods insist on today's code."""
    setup, cluster = around.filled_in(setup.importable(), cluster)
    if around.scheduler_for(document, cluster, options) == KUBERNETES:
        given = samplers.checked(document, source, bool(options.time_limit)).within(namespace)
        job, primary, warnings = _trial_job(given, cluster, [], source)
        job["spec"].pop("ttlSecondsAfterFinished", None)  # The loop must see how each Job ended, and removes it then.
        trial = for_pipeline(job, primary, setup, given, cluster, around, is_for_one_use)
        return _with_own_loop(given, trial, cluster, options, warnings)
    for flag in options.flags():
        raise BadInput(f"Katib cannot do {flag}. Drop it, or use --scheduler kubernetes.")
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

    # A draft first, so that every fault of the file is reported at once, and before TensorFlow loads.
    working = manifests.with_work(job, primary, {}, setup.env)
    draft, _ = spec.parse(manifests.around(for_katib, working, primary, assignment, cluster.retain))
    rules.refuse([*faults, *admission.template_faults(draft), *admission.collector_faults(draft)], source)
    if admission.filters_of(given) and not given.objective.formats:
        warnings.append("the collector's filter was replaced by Katib's own format")
    if cluster.restricted and collector["kind"] != collectors.PUSH:
        warnings.append(
            f"Katib adds a sidecar for the {collector['kind']} collector, which is restricted only if "
            "its katib-config sets injectSecurityContext"
        )
    trial = for_pipeline(job, primary, setup, given, cluster, around, is_for_one_use)
    # The instance is in the trial template, and Katib refuses an update that changes the template.
    instance = digest(trial.instructions.environment(), given.digest())[:12] if service else secrets.token_hex(6)
    assignment = dataclasses.replace(assignment, instance=instance if is_for_one_use else instances.MANIFEST + instance)
    written = manifests.around(for_katib, trial.working(), primary, assignment, cluster.retain)
    return Manifest(
        written, [*warnings, *trial.warnings], trial.preview, assignment, [trial.job], trial.store, trial.calls_kfp
    )


def _with_own_loop(
    given: Experiment, trial: TrialJob, cluster: Cluster, options: SweepOptions, warnings: list[str]
) -> Manifest:
    template, searched = given.spec.trial_template, given.document()
    if template:  # Its Job may hold passwords, and the rest of the Experiment is stored.
        searched["spec"]["trialTemplate"] = {
            "trialParameters": searched["spec"]["trialTemplate"].get("trialParameters", [])
        }
    searched["metadata"].pop("annotations", None)
    retain = bool(template and template.retain) if cluster.retain is None else cluster.retain
    config = LoopConfig(
        searched, trial.working(), trial.instructions.primary, trial.store.url, dataclasses.asdict(options), retain
    )
    loop, assignment = loop_job(config, trial.job), Assignment("", given.digest(), given.objective)
    return Manifest(
        loop, [*warnings, *trial.warnings], trial.preview, assignment, [trial.job, loop], trial.store, trial.calls_kfp
    )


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
    if cluster.trial_kind != ON_KFP and any(cluster.resources):
        raise BadInput("One pod runs all of a trial's steps. Give resources without a node, or --trial-kind kfp.")
    return jobs.with_pod_settings(job, primary, cluster), primary, warnings


def _fits_a_pipeline(experiment: Experiment) -> list[Fault]:
    kind = admission.collector_of(experiment, default=collectors.PUSH)["kind"]
    faults = list(rules.choice("spec.metricsCollectorSpec.collector.kind", kind, collectors.KINDS))
    if experiment.spec.nas_config:
        faults.append(Fault("spec.nasConfig", "tunes no pipeline. Use `inject`."))
    return faults
