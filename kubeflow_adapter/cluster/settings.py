"""`Cluster`: how the pods that run a pipeline are set up, under KFP or under Katib."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.pipeline import env

ALL_STEPS = ""
KATIB, KUBERNETES = "katib", "kubernetes"
IN_ONE_POD, ON_KFP = "job", "kfp"

_NAME = r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?"
_LABEL_VALUE = r"([A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?)?"
_QUANTITIES = {
    "cpu": (r"[0-9]+(\.[0-9]+)?|[0-9]+m", "2 or 500m"),
    "memory": (r"[0-9]+(\.[0-9]+)?([kMGT]|[KMGT]i)?", "4Gi"),
    "gpu": (r"[0-9]+", "1"),
}


@dataclass(frozen=True)
class Cluster:
    """How the pods that run a pipeline are set up.

    Attributes:
        image: Has kubeflow-adapter and the pipeline's code in its working folder, and TFX for a TFX pipeline.
        volumes: Each PersistentVolumeClaim, with the path to mount it at.
        secrets: Each variable, with the `SECRET/KEY` that gives its value. These are in no cache key.
        store_password_secret: The `SECRET/KEY` that holds the store's password.
        store_ca_secret: The `SECRET/KEY` that holds the certificate authority of a `grpcs://` store.
        resources: `cpu`, `memory` and `gpu` by node, or under "" for every step.
        node_selector: Pods run only on nodes with these labels.
        labels: Labels for each pod.
        image_pull_secret: The Secret for a private registry.
        service_account: For each trial's Job, and for its KFP run.
        retries: How often a failed KFP task, or a killed trial pod, starts again.
        deadline: Seconds after which a trial is ended.
        retain: Keep a finished trial's Job and its pod.
        istio: Let Istio add its sidecar, which keeps a Job from finishing unless it is a native one.
        trial_kind: `job` runs a trial in one pod, and `kfp` hands its steps to KFP. By default it is `job`, but for
            a plain KFP pipeline on a cluster that has KFP.
        kfp_endpoint: KFP's API, as pods reach it.
        db_manager: Katib's DB manager as HOST:PORT, if it is not at its usual address.
        restricted: Write pods that the "restricted" pod security level admits.
        scheduler: Who runs a sweep's loop: `katib`, or `kubernetes` for a Job of ours. By default, Katib if it is
            installed and can run the Experiment.
        kfp_store: For a plain KFP pipeline, the URL of KFP's own ML Metadata, if it is not beside `kfp_endpoint`.
        kfp_object_store: The address of KFP's own S3 server, if it is not SeaweedFS beside `kfp_endpoint`.
        one_node_claims: Those that are ReadWriteOnce. All pods that mount one are kept on one node.
        volume_group: The group that Kubernetes hands the volumes over to, since a new one belongs to root.
    """

    image: str
    volumes: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict)
    store_password_secret: str | None = None
    resources: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    node_selector: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    image_pull_secret: str | None = None
    retries: int | None = None
    service_account: str | None = None
    deadline: int | None = None
    retain: bool | None = None
    istio: bool = False
    trial_kind: str | None = None
    kfp_endpoint: str = "http://ml-pipeline.kubeflow:8888"
    db_manager: str | None = None
    store_ca_secret: str | None = None
    restricted: bool = False
    scheduler: str | None = None
    kfp_store: str | None = None
    kfp_object_store: str | None = None
    one_node_claims: Sequence[str] = ()
    volume_group: int | None = None

    def __post_init__(self) -> None:
        require(self.image, r"[\w][-\w.:/@]*", "image", "registry/name:tag")
        require(self.trial_kind or IN_ONE_POD, f"{IN_ONE_POD}|{ON_KFP}", "trial kind", "job or kfp")
        require(self.scheduler or KATIB, f"{KATIB}|{KUBERNETES}", "scheduler", "katib or kubernetes")
        if self.kfp_store and not re.fullmatch(r"grpcs?://[^@/]+/?", self.kfp_store):  # It may have a password.
            raise BadInput("KFP's store is named as grpc://HOST:PORT or grpcs://HOST:PORT. Correct --kfp-store.")
        for claim, path in self.volumes.items():
            require(f"{claim}:{path}", rf"{_NAME}:/[^:$]+", "volume", "CLAIM:/absolute/path")
        env.checked(dict.fromkeys(self.secrets, ""))
        for secret in filter(None, [*self.secrets.values(), self.store_password_secret, self.store_ca_secret]):
            if not re.fullmatch(rf"{_NAME}/[-\w.]+", secret):  # It may be the password itself, so it is not shown.
                raise BadInput("A secret is named as SECRET/KEY, never given by its value.")
        for name in filter(None, [self.service_account, self.image_pull_secret]):
            require(name, _NAME, "Kubernetes name", "lowercase letters, digits and -")
        for key, value in [*self.node_selector.items(), *self.labels.items()]:
            require(f"{key}={value}", rf"({_NAME}/)?(?!=){_LABEL_VALUE}={_LABEL_VALUE}", "label", "key=value")
        for kind, amount in (pair for wanted in self.resources.values() for pair in wanted.items()):
            require(kind, "|".join(_QUANTITIES), "resource", "cpu, memory or gpu")
            require_amount(kind, str(amount), f"amount of {kind}")

    def resources_of(self, node: str) -> dict[str, str]:
        return {k: str(v) for k, v in {**self.resources.get(ALL_STEPS, {}), **self.resources.get(node, {})}.items()}

    def secret_variables(self) -> dict[str, list[str]]:
        """Each variable, with its Secret and key."""
        ours = {"STORE_PASSWORD": self.store_password_secret, "STORE_CA": self.store_ca_secret}
        secrets = {**self.secrets, **{env.OWN_PREFIX + name: secret for name, secret in ours.items() if secret}}
        return {name: secret.split("/") for name, secret in sorted(secrets.items())}


def require_amount(kind: str, amount: str, what: str) -> None:
    require(amount, _QUANTITIES[kind][0], what, _QUANTITIES[kind][1])


def require(text: str, pattern: str, what: str, form: str) -> None:
    if not re.fullmatch(pattern, text, re.ASCII):
        raise BadInput(f"{text!r} is no {what}. Write {form}.")
