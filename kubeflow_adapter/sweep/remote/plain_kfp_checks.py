"""Look a plain KFP pipeline over before its manifest is written."""

import os
from collections.abc import Iterator, Sequence

from kubeflow_adapter.cluster import kfp_install
from kubeflow_adapter.cluster.kfp_install import KfpInstall
from kubeflow_adapter.cluster.settings import Cluster
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.experiment.spec import Experiment
from kubeflow_adapter.files import is_staged, is_within, scheme_of
from kubeflow_adapter.frontends.kfp import backend_key, backend_spec
from kubeflow_adapter.frontends.kfp.nodes import URI, takes_artifacts, task_of
from kubeflow_adapter.pipeline import Node, Plan, Role
from kubeflow_adapter.runtime.loaded import LoadedPipeline
from kubeflow_adapter.runtime.rules import TRIAL


def examined(loaded: LoadedPipeline, experiment: Experiment, cluster: Cluster, kfp: KfpInstall | None) -> list[str]:
    """Refuse what could not work on a cluster, and return warnings about what the cache cannot see there."""
    _check_options(loaded.plan, experiment, cluster)
    prepared = loaded.prepare(TRIAL)
    # The deploy tasks too, so that one that KFP cannot be given is refused now, and not when the sweep is over.
    nodes = loaded.with_code(prepared.plan, [node.id for node in prepared.plan.nodes]).nodes
    warnings = [note for node in nodes if node.id not in prepared.left_out for note in node.code.notes]
    if not kfp_install.may_write(namespace := experiment.metadata.namespace or "NAMESPACE", loaded.plan.root):
        closed = f"multi-user KFP lets no namespace write to {loaded.plan.root}"
        if kfp and kfp.is_multi_user:
            raise BadInput(f"This {closed}", fix=f"Give --root {kfp_install.root_for(namespace)}.")
        if cluster.service_account and not kfp:
            warnings.append(f"{closed}. If yours is one, give --root {kfp_install.root_for(namespace)}")
    for node in prepared.running:
        if node.role is Role.IMPORTER:
            warnings += _importer_warnings(node, loaded.plan.folder)
        elif reason := backend_key.why_never_reused(task_of(node)):
            warnings.append(f"every trial computes {node.id}, because {reason}")
    for node in (node for node in nodes if node.id in prepared.left_out and prepared.plan.may_deploy(node)):
        _check_claims(node, prepared.running, "promote could deploy the wrong model")
    varying = prepared.plan.with_descendants(loaded.reached())
    for node in (node for node in prepared.running if node.id in varying):
        before = varying & prepared.plan.with_ancestors(node.upstream)
        _check_claims(node, [n for n in prepared.running if n.id in before], "its score may be another trial's")
    return list(dict.fromkeys(warnings))


def _check_options(plan: Plan, experiment: Experiment, cluster: Cluster) -> None:
    if experiment.spec.early_stopping:
        raise BadInput(
            "On KFP, a task reports only as it ends, so no trial can be stopped early",
            fix="Remove earlyStopping from the Experiment, or give --trial-kind job.",
        )
    if any(node or "gpu" in wanted for node, wanted in cluster.resources.items()):
        raise BadInput(
            f"KFP runs each task of {plan.name} with the resources that the pipeline gives it",
            fix="Set them there, and drop --gpu and resources for one node. Or give --trial-kind job.",
        )
    if not is_staged(plan.root) or "?" in plan.root:
        raise BadInput(
            f"KFP and the trials' Jobs cannot share the root {plan.root.partition('?')[0]}",
            fix="Give a --root on s3://, minio:// or gs://, with no query, such as "
            f"{kfp_install.root_for(experiment.metadata.namespace or 'NAMESPACE')}. Or run `provision`.",
        )
    if "@" in cluster.kfp_endpoint:
        raise BadInput("The login in --kfp-endpoint would be readable in the manifest. Give the address alone.")


def _importer_warnings(node: Node, project: str) -> Iterator[str]:
    uri = node.parameters.get(URI)  # It is None if a task gives it.
    if uri and os.path.exists(str(uri)) and is_within(os.path.abspath(str(uri)), [project]):
        return  # It is in the image, and the Job uploads it.
    if uri and scheme_of(str(uri)) not in backend_spec.SCHEMES:
        raise BadInput(
            f"{node.id} imports {uri}, which KFP cannot fetch",
            fix="Copy it into the project, or to s3://, minio:// or gs://, and name it with --param.",
        )
    if uri and not is_staged(str(uri)):
        yield f"{uri} is in no bucket, where a Job could check it, so no result is reused beyond its experiment"


def _check_claims(reader: Node, writers: Sequence[Node], harm: str) -> None:
    """A task that is handed artifacts has no need of the claim, which has whatever the last trial wrote."""
    claims = backend_key.named_claims(task_of(reader))
    for node in (node for node in writers if claims & backend_key.named_claims(task_of(node))):
        if not takes_artifacts(reader):
            shared = f"{reader.id} mounts the same claim as {node.id}, where every trial writes over the others"
            raise BadInput(f"{shared}, so {harm}", fix="Pass the model as an artifact.")
