"""Whether a namespace has what some Jobs need. What the user may not look at is taken to be there."""

import contextlib
from collections.abc import Iterator, Sequence
from decimal import Decimal

from kubernetes.utils import parse_quantity

from kubeflow_adapter.cluster import roles
from kubeflow_adapter.cluster.kubernetes_api import Forbidden, Kubernetes
from kubeflow_adapter.cluster.workloads import KubeObject, mapping_at, mappings_at
from kubeflow_adapter.errors import BadInput, listing

_COMPUTE = ("cpu", "memory")


def check(kubernetes: Kubernetes, jobs: Sequence[KubeObject], beside: Sequence[KubeObject] = ()) -> None:
    """Refuse, with every cause at once, Jobs that could never run there side by side, and `beside` these pods."""
    pods = [job["spec"]["template"]["spec"] for job in jobs]
    causes = []
    for lacking in (_accounts, _secrets, _claims):
        causes += [cause for pod in pods for cause in lacking(kubernetes, pod)]
    with contextlib.suppress(Forbidden):
        causes += _quotas(kubernetes, [*pods, *(pod["spec"] for pod in beside)], len(jobs))
    if causes:
        raise BadInput("\n".join(dict.fromkeys(causes)))


def _look(kubernetes: Kubernetes, kind: str, name: str) -> KubeObject | None:
    """It is None if there is none, and empty if we may not know."""
    with contextlib.suppress(Forbidden):
        return kubernetes.find(kind, name)
    return {}


def _accounts(kubernetes: Kubernetes, pod: KubeObject) -> Iterator[str]:
    name, namespace = pod.get("serviceAccountName", "default"), kubernetes.namespace
    if name != "default" and _look(kubernetes, "ServiceAccount", name) is None:
        is_ours = name in (roles.SWEEP_ACCOUNT, roles.TRIAL_ACCOUNT)
        fix = f"Run: kubeflow-adapter provision -n {namespace} --apply" if is_ours else "Check --service-account."
        yield f"{namespace} has no service account {name}. {fix}"


def _secrets(kubernetes: Kubernetes, pod: KubeObject) -> Iterator[str]:
    wanted = [
        *mappings_at(pod, "containers", "*", "env", "*", "valueFrom", "secretKeyRef"),
        *mappings_at(pod, "containers", "*", "envFrom", "*", "secretRef"),
        *mappings_at(pod, "imagePullSecrets", "*"),
        *mappings_at(pod, "volumes", "*", "secret"),
    ]
    for source in (source for source in wanted if not source.get("optional")):
        name, key = source.get("name") or source.get("secretName", ""), source.get("key")
        if (found := _look(kubernetes, "Secret", name)) is None:
            yield f"{kubernetes.namespace} has no Secret {name}. Create it, or name another."
        elif found and key and key not in found.get("data", {}):
            yield f"The Secret {name} has no key {key}. It has: {listing(found.get('data', {}))}."


def _claims(kubernetes: Kubernetes, pod: KubeObject) -> Iterator[str]:
    for name in (source["claimName"] for source in mappings_at(pod, "volumes", "*", "persistentVolumeClaim")):
        if (found := _look(kubernetes, "PersistentVolumeClaim", name)) is None:
            yield f"{kubernetes.namespace} has no claim {name}. Create it, or give another --volume."
        elif found and found["spec"]["accessModes"] == ["ReadWriteOncePod"]:
            yield f"Only one pod at a time can mount the claim {name}. Give a --volume that trials can share."


def _quotas(kubernetes: Kubernetes, pods: Sequence[KubeObject], jobs: int) -> Iterator[str]:
    """The first pods are those of the `jobs`. One that is only full for now is a reason to wait."""
    quotas = [q for q in kubernetes.listed("ResourceQuota") if not q["spec"].keys() & {"scopes", "scopeSelector"}]
    ranges = mappings_at(kubernetes.listed("LimitRange") if quotas else [], "*", "spec", "limits", "*")
    defaults = next((found for found in ranges if found["type"] == "Container"), {})
    containers = [container for pod in pods for container in pod["containers"]]
    counts, own = (
        {"pods": len(pods), "count/pods": len(pods), "count/jobs.batch": jobs},
        sum(len(pod["containers"]) for pod in pods[:jobs]),
    )
    for quota in quotas:
        name, unsaid = quota["metadata"]["name"], []
        for key, most in quota["spec"].get("hard", {}).items():
            bound, _, resource = (
                key.partition(".") if key.startswith(("requests.", "limits.")) else ("requests", "", key)
            )
            amounts = [_amount(container, bound, resource, defaults) for container in containers]
            if resource in _COMPUTE and None in amounts[:own]:
                unsaid.append(resource)
            if counts.get(key, sum(filter(None, amounts))) > parse_quantity(most):
                yield f"The quota {name} allows {key}={most}, too little for the sweep and one trial. Have it raised."
        if unsaid:
            flags = " and ".join(f"--{resource}" for resource in _COMPUTE if resource in unsaid)
            yield f"The quota {name} admits only pods that say what they need. Give {flags}."


def _amount(container: KubeObject, bound: str, resource: str, defaults: KubeObject) -> Decimal | None:
    own = mapping_at(container, "resources")
    sources = [own.get(bound), own.get("limits"), defaults.get("default" if bound == "limits" else "defaultRequest")]
    return next((parse_quantity(source[resource]) for source in sources if source and resource in source), None)
