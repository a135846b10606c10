"""Pods that the "restricted" pod security level admits, and that run on a read-only root file system."""

from kubeflow_adapter.cluster.workloads import KubeObject, mappings_at
from kubeflow_adapter.errors import BadInput

USER = 1000  # As in the Dockerfile of `init`.
TEMPORARY_FOLDER = "/tmp"
TEMPORARY_VOLUME = "kubeflow-adapter-tmp"

_ALLOWED_VOLUMES = {
    *("configMap", "csi", "downwardAPI", "emptyDir", "ephemeral", "image"),
    *("persistentVolumeClaim", "projected", "secret"),
}


def restrict(pod: KubeObject) -> None:
    """Change a pod's spec, but keep a user, group or seccomp profile that it names. What is forbidden is refused."""
    containers = [*mappings_at(pod, "initContainers", "*"), *mappings_at(pod, "containers", "*")]
    forbidden = [*_forbidden_in_pod(pod), *(setting for found in containers for setting in _forbidden_in(found))]
    if forbidden:
        raise BadInput(
            f'The trial template has {forbidden[0]}, which "restricted" forbids. Remove it, or --restricted.'
        )
    of_pod = {
        "runAsNonRoot": True,
        "runAsUser": USER,
        "runAsGroup": USER,
        # A new volume belongs to root. This has Kubernetes hand it over, once, if it is of a kind that allows that.
        "fsGroup": USER,
        "fsGroupChangePolicy": "OnRootMismatch",
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    pod["securityContext"] = of_pod | (pod.get("securityContext") or {})
    for container in containers:
        own = container.get("securityContext") or {}
        capabilities = {**(own.get("capabilities") or {}), "drop": ["ALL"]}
        container["securityContext"] = own | {"allowPrivilegeEscalation": False, "capabilities": capabilities}


def _forbidden_in_pod(pod: KubeObject) -> list[str]:
    found = [field for field in ("hostNetwork", "hostPID", "hostIPC") if pod.get(field)]
    for volume in mappings_at(pod, "volumes", "*"):
        found += [f"a {kind} volume" for kind in volume.keys() - _ALLOWED_VOLUMES - {"name"}]
    return found + _forbidden_in(pod)


def _forbidden_in(pod_or_container: KubeObject) -> list[str]:
    context = pod_or_container.get("securityContext") or {}
    added = (context.get("capabilities") or {}).get("add") or ()
    settings = {
        "privileged: true": context.get("privileged"),
        "allowPrivilegeEscalation: true": context.get("allowPrivilegeEscalation"),
        "runAsUser: 0": context.get("runAsUser") == 0,
        "runAsNonRoot: false": context.get("runAsNonRoot") is False,
        "an Unconfined seccomp profile": (context.get("seccompProfile") or {}).get("type") == "Unconfined",
        "an added capability": set(added) - {"NET_BIND_SERVICE"},
        "a hostPort": any(port.get("hostPort") for port in mappings_at(pod_or_container, "ports", "*")),
    }
    return [setting for setting, is_there in settings.items() if is_there]
