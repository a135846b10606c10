"""Find out whether a cluster has KFP, and of which kind, from its Services."""

from dataclasses import dataclass

from kubeflow_adapter.cluster.kubernetes_api import Kubernetes

USUAL_NAMESPACE = "kubeflow"


@dataclass(frozen=True)
class KfpInstall:
    namespace: str
    object_store: str | None = None  # The address of its own S3 server.
    has_mlmd: bool = False  # KFP 3 has none.
    is_multi_user: bool = False

    @classmethod
    def seen(cls, kubernetes: Kubernetes, namespace: str = USUAL_NAMESPACE) -> "KfpInstall | None":
        """None if there is none. It raises `Forbidden` for a user who may not look into that namespace."""

        def has(service: str) -> bool:
            return kubernetes.within(namespace).find("Service", service) is not None

        if not has("ml-pipeline"):
            return None
        server = next(filter(has, ("seaweedfs", "minio-service")), None)  # It was MinIO up to KFP 2.14.
        address = server and f"http://{server}.{namespace}:9000"
        return cls(namespace, address, has("metadata-grpc-service"), has("kubeflow-pipelines-profile-controller"))


def root_for(namespace: str) -> str:
    """A place in KFP's own bucket that the key of a namespace may write to, even under multi-user KFP."""
    return f"minio://mlpipeline/private-artifacts/{namespace}/kubeflow-adapter"


def may_write(namespace: str, root: str) -> bool:
    """Whether multi-user KFP's key for a namespace may. We know its rules only for its own bucket."""
    own = (f"private-artifacts/{namespace}/", f"private/{namespace}/", "shared/", "artifacts/")
    _, is_in_its_bucket, key = f"{root}/".partition("minio://mlpipeline/")
    return not is_in_its_bucket or key.startswith(own)
