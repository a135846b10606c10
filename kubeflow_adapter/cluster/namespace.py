"""`NamespaceSettings`: what `provision` leaves in a namespace, so that `-n` is all that later commands need."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from kubeflow_adapter.cluster.carried import Carried
from kubeflow_adapter.cluster.kubernetes_api import Kubernetes
from kubeflow_adapter.cluster.workloads import KubeObject
from kubeflow_adapter.errors import BadInput

NAME = "kubeflow-adapter"  # That of the ConfigMap, and of the claim.
DATABASE = "kubeflow-adapter-db"  # That of its Deployment, Service, claim and Secret.
MOUNT = "/mnt/kubeflow-adapter"

_KEY = "settings.json"


@dataclass(frozen=True)
class NamespaceSettings(Carried):
    """The defaults of a namespace's sweeps. They hold no password."""

    store: str  # Its URL, as pods reach it.
    root: str
    volumes: Mapping[str, str] = field(default_factory=dict)  # This and the next three are as in `Cluster`.
    secrets: Mapping[str, str] = field(default_factory=dict)
    store_password_secret: str | None = None
    store_ca_secret: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    # The `KfpInstall` that an admin saw, as a user may not. It is empty for none, and None if nobody has looked.
    kfp: Mapping[str, object] | None = None

    @classmethod
    def of(cls, kubernetes: Kubernetes) -> "NamespaceSettings | None":
        """None if the namespace has not been provisioned."""
        if (found := kubernetes.find("ConfigMap", NAME)) is None:
            return None
        try:
            return cls.from_fields(json.loads(found["data"][_KEY]))
        except BadInput:
            raise BadInput(f"A newer kubeflow-adapter has provisioned {kubernetes.namespace}. Upgrade yours.") from None
        except (KeyError, ValueError, TypeError, AttributeError):
            cause = f"The ConfigMap {NAME} in {kubernetes.namespace} is not as `provision` wrote it"
            raise BadInput(cause, fix="Delete it, and provision again with the same options.") from None

    def config_map(self) -> KubeObject:
        data = {_KEY: json.dumps(self.fields(), indent=2, sort_keys=True) + "\n"}
        return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": NAME}, "data": data}
