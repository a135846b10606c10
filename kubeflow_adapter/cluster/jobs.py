"""Set up the pod of a Kubernetes Job: its image, volumes, resources, Secrets and retries."""

import copy
from collections.abc import Sequence

from kubeflow_adapter.cluster import security, workloads
from kubeflow_adapter.cluster.settings import ALL_STEPS, ON_KFP, Cluster
from kubeflow_adapter.cluster.workloads import Entry, KubeObject
from kubeflow_adapter.redaction import SECRET_NAMES
from kubeflow_adapter.values import digest

HOME = {"name": "HOME", "value": security.TEMPORARY_FOLDER}

KUEUE = "kueue.x-k8s.io/"

_ISTIO = "sidecar.istio.io/inject"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def with_pod_settings(job: KubeObject, primary: str, cluster: Cluster) -> KubeObject:
    """A copy of the Job with the cluster's settings. `primary` names the container that runs the pipeline."""
    job = copy.deepcopy(dict(job))
    template = job["spec"]["template"]
    pod, container = template["spec"], dict(workloads.containers(job))[primary]
    metadata = template["metadata"] = template.get("metadata") or {}
    metadata["labels"] = {**(metadata.get("labels") or {}), **cluster.labels, _ISTIO: str(cluster.istio).lower()}
    if _ISTIO in (metadata.get("annotations") or ()):
        metadata["annotations"][_ISTIO] = metadata["labels"][_ISTIO]
    container["image"], pod["restartPolicy"] = cluster.image, "Never"
    for index, (claim, path) in enumerate(sorted(cluster.volumes.items())):
        if path not in mounts_of(job, primary):
            add_volume(job, primary, f"kubeflow-adapter-{index}", {"persistentVolumeClaim": {"claimName": claim}}, path)
    if queue := {name: metadata["labels"].pop(name) for name in cluster.labels if name.startswith(KUEUE)}:
        own = job["metadata"] = job.get("metadata") or {}  # Kueue looks for these on the Job.
        own["labels"] = {**(own.get("labels") or {}), **queue}
    for claim in cluster.one_node_claims:
        _keep_together(template, claim)
    if cluster.volume_group is not None:
        handing_over = {"fsGroup": cluster.volume_group, "fsGroupChangePolicy": "OnRootMismatch"}
        pod["securityContext"] = handing_over | (pod.get("securityContext") or {})
    if cluster.trial_kind != ON_KFP:
        for kind, amount in cluster.resources_of(ALL_STEPS).items():
            asked = container["resources"] = container.get("resources") or {}
            for bound in ("requests", "limits"):
                asked[bound] = {**(asked.get(bound) or {}), "nvidia.com/gpu" if kind == "gpu" else kind: amount}
    secrets = cluster.secret_variables().items()
    set_primary(
        job, primary, [{"name": n, "valueFrom": {"secretKeyRef": {"name": s, "key": k}}} for n, (s, k) in secrets]
    )
    if cluster.secrets:  # A promotion's Job starts from that of the trials, and so may name some already.
        named = (entry["value"].split(",") for entry in container["env"] if entry["name"] == SECRET_NAMES)
        set_primary(
            job, primary, [{"name": SECRET_NAMES, "value": ",".join(sorted(set(cluster.secrets).union(*named)))}]
        )
    optional = {
        "serviceAccountName": cluster.service_account,
        "nodeSelector": {**(pod.get("nodeSelector") or {}), **cluster.node_selector},
        "imagePullSecrets": cluster.image_pull_secret and [{"name": cluster.image_pull_secret}],
    }
    pod |= {field: value for field, value in optional.items() if value}
    if cluster.restricted:
        security.restrict(pod)
        container["securityContext"]["readOnlyRootFilesystem"] = True
    if (container.get("securityContext") or {}).get("readOnlyRootFilesystem"):
        _add_temporary_folder(job, primary)
    job["spec"]["backoffLimit"] = job["spec"].get("backoffLimit", 2) if cluster.retries is None else cluster.retries
    # A pod that was killed resumes its trial. A step that failed would only fail again.
    failed = {"containerName": primary, "operator": "In", "values": [1, 2]}
    # Preemption and draining are no fault of the trial's, and so use up none of its retries.
    disrupted = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
    job["spec"].setdefault("podFailurePolicy", {"rules": [disrupted, {"action": "FailJob", "onExitCodes": failed}]})
    job["spec"] |= {"activeDeadlineSeconds": cluster.deadline} if cluster.deadline else {}
    return job


def without_one_node_claims(job: KubeObject, primary: str) -> KubeObject:
    """A copy, for a small pod that needs no files. If it came first, it would choose the node for all the others."""
    job = copy.deepcopy(job)
    template, container = job["spec"]["template"], dict(workloads.containers(job))[primary]
    pod, labels = template["spec"], template["metadata"]["labels"]
    claims = {
        volume["name"]: volume.get("persistentVolumeClaim", {}).get("claimName") for volume in pod.get("volumes", ())
    }
    for name, claim in ((name, claim) for name, claim in claims.items() if claim and _label_of(claim) in labels):
        del labels[_label_of(claim)]
        pod["affinity"]["podAffinity"][_REQUIRED].remove(_beside(claim))
        container["volumeMounts"] = [mount for mount in container["volumeMounts"] if mount["name"] != name]
        if not any(
            mount["name"] == name for mount in workloads.mappings_at(list(pod.values()), "*", "*", "volumeMounts", "*")
        ):
            pod["volumes"] = [volume for volume in pod["volumes"] if volume["name"] != name]
    return job


def _label_of(claim: str) -> str:
    return f"kubeflow-adapter/claim-{digest(claim)[:12]}"


def _beside(claim: str) -> KubeObject:
    return {"labelSelector": {"matchLabels": {_label_of(claim): "mounted"}}, "topologyKey": "kubernetes.io/hostname"}


def _keep_together(template: KubeObject, claim: str) -> None:
    """The first such pod may go anywhere, and the others follow it."""
    template["metadata"]["labels"][_label_of(claim)], beside = "mounted", _beside(claim)
    affinity = template["spec"].setdefault("affinity", {}).setdefault("podAffinity", {})
    terms = affinity.setdefault(_REQUIRED, [])
    terms += [] if beside in terms else [beside]


def _add_temporary_folder(job: KubeObject, primary: str) -> None:
    """Python, Beam and TensorFlow all need one. Keras also writes to the home folder."""
    container = dict(workloads.containers(job))[primary]
    if security.TEMPORARY_FOLDER not in (
        m.get("mountPath") for m in workloads.mappings_at(container, "volumeMounts", "*")
    ):
        add_volume(job, primary, security.TEMPORARY_VOLUME, {"emptyDir": {}}, security.TEMPORARY_FOLDER)
    if "HOME" not in (entry.get("name") for entry in workloads.mappings_at(container, "env", "*")):
        set_primary(job, primary, [dict(HOME)])


def mounts_of(job: KubeObject, primary: str) -> dict[str, str | None]:
    """The paths that outlive the pod, each with its PersistentVolumeClaim if it is a whole one."""
    private = {"emptyDir", "ephemeral", "configMap", "secret", "projected", "downwardAPI"}
    volumes = {v.get("name"): v for v in workloads.mappings_at(job, "spec", "template", "spec", "volumes", "*")}
    mounts = workloads.mappings_at(dict(workloads.containers(job)).get(primary), "volumeMounts", "*")
    return {
        mount.get("mountPath", ""): None
        if "subPath" in mount
        else volume.get("persistentVolumeClaim", {}).get("claimName")
        for mount in mounts
        if (volume := volumes.get(mount.get("name"))) and not private & set(volume)
    }


def add_volume(job: KubeObject, primary: str, name: str, source: KubeObject, path: str) -> None:
    pod, container = job["spec"]["template"]["spec"], dict(workloads.containers(job))[primary]
    pod["volumes"] = [*(pod.get("volumes") or ()), {"name": name, **source}]
    container["volumeMounts"] = [*(container.get("volumeMounts") or ()), {"name": name, "mountPath": path}]


def set_primary(job: KubeObject, primary: str, entries: Sequence[Entry]) -> None:
    if entries:
        workloads.set_variables(job, [], {primary: list(entries)})
