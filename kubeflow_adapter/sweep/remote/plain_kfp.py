"""A plain KFP pipeline on a cluster that has KFP: a trial's Job only steers, and KFP runs the tasks."""

import copy
import dataclasses
from collections.abc import Mapping

from kubeflow_adapter.cluster import jobs, kfp_api, workloads
from kubeflow_adapter.cluster.kfp_backend import KFPS_SECRET, KfpBackend
from kubeflow_adapter.cluster.settings import Cluster
from kubeflow_adapter.cluster.workloads import KubeObject
from kubeflow_adapter.errors import listing
from kubeflow_adapter.files import S3_ENDPOINTS, scheme_of
from kubeflow_adapter.frontends.kfp.nodes import URI
from kubeflow_adapter.katib import manifests
from kubeflow_adapter.pipeline import Plan, Role

TASKS_AT_ONCE = 8  # In one trial. Each is a process of the Job that only waits for KFP.

_KFPS_KEYS = {"MINIO_ACCESS_KEY": "accesskey", "MINIO_SECRET_KEY": "secretkey"}


def backend_of(cluster: Cluster) -> KfpBackend:
    store = cluster.kfp_store or f"grpc://metadata-grpc-service.{_namespace_of(cluster.kfp_endpoint)}:8080"
    return KfpBackend(
        cluster.kfp_endpoint, store, kfp_api.account_for_tasks(cluster.service_account), dict(cluster.secrets)
    )


def with_object_store(
    backend: KfpBackend, cluster: Cluster, plan: Plan, job: KubeObject, primary: str, variables: Mapping[str, str]
) -> KfpBackend:
    """To KFP, minio:// is its own S3 server. So it is to the Job, unless the user has set up another.

    It gets variables of its own, so that s3:// is still Amazon, as it is to KFP.
    """
    given = [*variables, *_variables_of(job, primary)]
    is_set_up = not set(given).isdisjoint(S3_ENDPOINTS) or _container_of(job, primary).get("envFrom")
    places = [plan.root, *(str(node.parameters.get(URI)) for node in plan.nodes if node.role is Role.IMPORTER)]
    if "minio" not in map(scheme_of, places) or is_set_up:
        return backend
    usual = f"http://seaweedfs.{_namespace_of(backend.endpoint)}:9000"
    return dataclasses.replace(backend, object_store=cluster.kfp_object_store or usual)


def namespace_warnings(backend: KfpBackend, namespace: str, is_checked: bool) -> list[str]:
    """`is_checked` is whether the Job's own Secrets will be looked for."""
    own = kfp_api.namespace_of(backend.endpoint)
    if own in (None, namespace) or not (backend.secrets or (backend.object_store and not is_checked)):
        return []
    needed = sorted({secret.partition("/")[0] for secret in backend.secrets.values()})
    needed += [KFPS_SECRET] if backend.object_store and KFPS_SECRET not in needed else []
    return [
        f"a single-user KFP runs every task in {own}. If yours is one, sweep there with -n {own}, "
        f"or have these Secrets in both namespaces: {listing(needed)}"
    ]


def with_backend(job: KubeObject, primary: str, backend: KfpBackend) -> KubeObject:
    """A copy of the Job that hands its tasks to the backend."""
    job = copy.deepcopy(job)
    variables = backend.environment().items()
    jobs.set_primary(job, primary, [{"name": name, "value": manifests.inert(text)} for name, text in variables])
    if backend.object_store:
        secret = {name: {"secretKeyRef": {"name": KFPS_SECRET, "key": key}} for name, key in _KFPS_KEYS.items()}
        usual = [{"name": name, "valueFrom": source} for name, source in secret.items()]
        usual.append(workloads.literal("MINIO_ENDPOINT_URL", backend.object_store))
        jobs.set_primary(job, primary, [entry for entry in usual if entry["name"] not in _variables_of(job, primary)])
    add_token(job, primary)
    return job


def for_promotion(job: KubeObject, primary: str, cluster: Cluster) -> KubeObject:
    """The tasks of a promotion get its own Secrets too. The Job of a TFX pipeline is returned as it is."""
    backend = KfpBackend.named_in(_variables_of(job, primary))
    if backend is None:
        return job
    return with_backend(job, primary, dataclasses.replace(backend, secrets={**backend.secrets, **cluster.secrets}))


def uses_kfp(job: KubeObject, primary: str) -> bool:
    return KfpBackend.VARIABLE in _variables_of(job, primary)


def add_token(job: KubeObject, primary: str) -> None:
    """Multi-user KFP knows its callers by this token."""
    if kfp_api.TOKEN_FOLDER not in str(job):
        token = {"serviceAccountToken": {"audience": kfp_api.TOKEN_AUDIENCE, "path": "token"}}
        jobs.add_volume(job, primary, "kfp-token", {"projected": {"sources": [token]}}, kfp_api.TOKEN_FOLDER)


def _namespace_of(endpoint: str) -> str:
    return kfp_api.namespace_of(endpoint) or "kubeflow"


def _container_of(job: KubeObject, primary: str) -> KubeObject:
    return dict(workloads.containers(job))[primary]


def _variables_of(job: KubeObject, primary: str) -> Mapping[str, str]:
    entries = workloads.mappings_at(_container_of(job, primary), "env", "*")
    return {entry["name"]: entry.get("value", "") for entry in entries}
