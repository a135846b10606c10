"""Load a pipeline, and give a trial's Job all that this kind of pipeline needs in a pod."""

import dataclasses
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kubeflow_adapter import frontends
from kubeflow_adapter.cluster import jobs, kfp_api, reachability
from kubeflow_adapter.cluster.settings import IN_ONE_POD, ON_KFP, Cluster
from kubeflow_adapter.cluster.stores import KFPS_STORE
from kubeflow_adapter.cluster.workloads import KubeObject
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.experiment.space import sample
from kubeflow_adapter.experiment.spec import Experiment
from kubeflow_adapter.files import is_within
from kubeflow_adapter.katib import manifests
from kubeflow_adapter.pipeline import Plan, env, reference
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.runtime.rules import TRIAL
from kubeflow_adapter.sweep.preview import Preview, for_experiment, preview
from kubeflow_adapter.sweep.preview.reloading import Variation, snapshot_at, variation_of
from kubeflow_adapter.sweep.remote import one_pod, plain_kfp, plain_kfp_checks
from kubeflow_adapter.sweep.remote.instructions import Instructions, code_in
from kubeflow_adapter.sweep.remote.surroundings import Surroundings
from kubeflow_adapter.tfx_on_kfp import payload

# Fields of `Cluster` that a compiled task has no use for.
_NOT_FOR_TASKS = ("scheduler", "kfp_store", "kfp_object_store", "one_node_claims", "volume_group")


@dataclass(frozen=True)
class StoreAccess:
    url: str  # As pods reach it.
    password_secret: str | None
    ca_secret: str | None


@dataclass(frozen=True)
class TrialJob:
    job: KubeObject  # Without its command.
    instructions: Instructions
    env: Mapping[str, str]
    store: StoreAccess
    preview: Preview
    warnings: Sequence[str]

    @property
    def calls_kfp(self) -> bool:
        return self.instructions.do == ON_KFP or plain_kfp.uses_kfp(self.job, self.instructions.primary)

    def working(self) -> KubeObject:
        """A copy of the Job that runs the trial."""
        job = manifests.with_work(self.job, self.instructions.primary, self.instructions.environment(), self.env)
        if self.calls_kfp:
            plain_kfp.add_token(job, self.instructions.primary)
        return job


@dataclass(frozen=True)
class _Loaded:
    instructions: Instructions
    preview: Preview
    plan: Plan
    warnings: list[str]


def for_pipeline(
    job: KubeObject,
    primary: str,
    setup: Setup,
    experiment: Experiment,
    cluster: Cluster,
    around: Surroundings,
    checks_code: bool,
) -> TrialJob:
    """With `checks_code`, its pod refuses an image whose code differs from that which is loaded here."""
    setup, mounts, backend = for_experiment(setup, experiment), jobs.mounts_of(job, primary), None
    with (
        env.applied(plain_kfp.backend_of(cluster).environment()),
        frontends.load(setup, searched=sample(experiment)) as first,
    ):
        plan = first.plan  # With a backend, loading asks nothing of this machine.
    if not plan.dialect.runs_on_kfp:
        cluster = around.with_account(cluster) if cluster.trial_kind == ON_KFP else cluster
        loaded = _loaded(setup, experiment, cluster, mounts, around)
    elif around.kind_for_plain_kfp(setup, cluster) == IN_ONE_POD:
        loaded = _for_one_pod(plan, setup, experiment, cluster, mounts, around)
    else:
        setup, cluster = around.for_kfp(setup, dataclasses.replace(cluster, trial_kind=None))
        backend = plain_kfp.backend_of(cluster)
        with env.applied(backend.environment()):
            loaded = _loaded(setup, experiment, cluster, mounts, around, has_backend=True)
    job = jobs.with_pod_settings(job, primary, cluster)  # The account may be known only now.
    pod, dropped = manifests.without_values(job, primary)
    if backend:
        backend = plain_kfp.with_object_store(backend, cluster, loaded.plan, job, primary, setup.env)
        loaded.warnings.extend(
            plain_kfp.namespace_warnings(backend, experiment.metadata.namespace, around.kfp is not None)
        )
        job, pod = (plain_kfp.with_backend(each, primary, backend) for each in (job, pod))
    code = loaded.instructions.code if checks_code else {}
    instructions = dataclasses.replace(loaded.instructions, pod=pod, primary=primary, dropped=dropped, code=code)
    store = StoreAccess(instructions.store, cluster.store_password_secret, cluster.store_ca_secret)
    return TrialJob(job, instructions, setup.env, store, loaded.preview, loaded.warnings)


def _for_one_pod(
    plan: Plan,
    setup: Setup,
    experiment: Experiment,
    cluster: Cluster,
    mounts: Mapping[str, str | None],
    around: Surroundings,
) -> _Loaded:
    claims = one_pod.stand_ins(plan, setup, cluster, mounts)
    with tempfile.TemporaryDirectory() as empty, one_pod.asking_for_volumes():  # This machine has no claim to look at.
        here = dataclasses.replace(setup, mounts={**setup.mounts, **dict.fromkeys(claims, empty)})
        loaded = _loaded(here, experiment, cluster, mounts, around)
    record = {
        **loaded.instructions.setup,
        **({"mounts": {**loaded.instructions.setup["mounts"], **claims}} if claims else {}),
    }
    return dataclasses.replace(loaded, instructions=dataclasses.replace(loaded.instructions, setup=record))


def _loaded(
    setup: Setup,
    experiment: Experiment,
    cluster: Cluster,
    mounts: Mapping[str, str | None],
    around: Surroundings,
    has_backend: bool = False,
) -> _Loaded:
    if cluster.trial_kind == ON_KFP:  # Its tasks are pods of their own, and can mount only claims.
        cluster = dataclasses.replace(cluster, volumes={claim: path for path, claim in mounts.items() if claim})
        mounts = {path: claim for claim, path in cluster.volumes.items()}
    found, warnings = _with_variation(setup, experiment), []
    setup = found.pinned(setup)
    with frontends.load(setup, searched=sample(experiment)) as loaded:
        if has_backend:
            warnings += plain_kfp_checks.examined(loaded, experiment, cluster, around.kfp)
        plan = loaded.prepare(TRIAL).plan if loaded.plan.dialect.runs_on_kfp else loaded.plan  # Importers get URLs.
        shown = preview(loaded, experiment, found)
        store = reachability.store_for_pods(setup.store, loaded.front_end.own_store, cluster, mounts)
        files = [*loaded.front_end.sources.files, os.path.abspath(reference.split(setup.pipeline)[0])]
    if plan.dialect.runs_on_kfp and not has_backend:
        one_pod.check_data(plan, mounts)
    reachability.check_root(plan.root, setup.env)
    reachability.check_shared(plan.root, store, mounts)
    warnings += [*shown.warnings, *reachability.unbacked(plan, mounts), *env.endpoint_warnings(setup.env)]
    if store is None:
        around.check_kfps_store()
        warnings.append(f"trials will use KFP 2's own store, {KFPS_STORE}. KFP 3 has none, and `provision` makes one")
    elif store.kind == "sqlite":
        warnings.append("SQLite on a volume is safe only if its locks work")
    folder = "/" if is_within(plan.folder, mounts) else plan.folder
    record = payload.portable(setup.for_pods(folder).record(), folder) | {"root": plan.root}
    url, code = repr(store) if store else KFPS_STORE, code_in(folder, files)
    instructions = Instructions(cluster.trial_kind or IN_ONE_POD, record, url, list(setup.env), code=code)
    if cluster.trial_kind == ON_KFP:
        from kubeflow_adapter.tfx_on_kfp.compiler import build
        from kubeflow_adapter.tfx_on_kfp.planning import tasks_of

        # Each trial will do this, so it must work.
        build(tasks_of(setup, cluster, searched=sample(experiment)), cluster, setup.env)
        for_tasks = {name: value for name, value in dataclasses.asdict(cluster).items() if name not in _NOT_FOR_TASKS}
        account = kfp_api.account_for_tasks(cluster.service_account)
        instructions = dataclasses.replace(instructions, cluster=for_tasks, kfp_service_account=account)
        warnings += _single_user_warnings(cluster, experiment.metadata.namespace)
    return _Loaded(instructions, shown, plan, warnings)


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
