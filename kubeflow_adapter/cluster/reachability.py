"""Whether pods can reach the store, the root and the paths that a pipeline names. None of them is opened."""

import os
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import psutil

from kubeflow_adapter.cluster.settings import Cluster
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.files import file_system_for, is_staged, is_within, names_files, scheme_of
from kubeflow_adapter.pipeline import Plan, env
from kubeflow_adapter.pipeline.binding import Binding, tunables
from kubeflow_adapter.store import names
from kubeflow_adapter.store.location import Location


def store_for_pods(given: Any, own: Any, cluster: Cluster, mounts: Collection[str]) -> Location | None:
    """None stands for the cluster's own service. So does a pipeline's SQLite file that no volume backs."""
    location = Location.of(given or own) if given or own else None
    if location is None:
        return None
    if location.kind == "memory":
        raise BadInput("Each pod would have an in-memory store of its own, and see no other's steps. Give a --store.")
    if not given and location.kind == "sqlite" and not is_within(str(location.path), mounts):
        return None
    if location.password and not cluster.store_password_secret:
        raise BadInput(
            f"The password of {location} would be readable in the YAML. "
            "Put it in a Secret, and give --store-password-secret SECRET/KEY."
        )
    if location.has_client_key:
        raise BadInput(f"Pods cannot be given the client key of {location}. Give a --store that needs none.")
    if location.authority and not cluster.store_ca_secret:
        raise BadInput(
            f"Pods would not know the certificate authority of {location}. "
            "Put it in a Secret, and give --store-ca-secret SECRET/KEY."
        )
    return location


def check_root(root: str, variables: Iterable[str] = ()) -> None:
    """`variables` are the names of those that the YAML will show."""
    if not names_files(root):
        cause = f"There is no file system for {scheme_of(root)}://"
        raise BadInput(cause, fix="Give a --root on a shared volume, s3:// or gs://.")
    if is_staged(root):
        env.refuse_credentials(variables)
    file_system_for(root).check_url(root)


def unshared(root: str, store: Location | None, mounts: Collection[str]) -> Iterator[str]:
    local = {"root": root} | ({"store": str(store.path)} if store and store.kind == "sqlite" else {})
    for what, path in local.items():
        if _is_local(path) and not is_within(path, mounts):
            yield f"no volume backs the {what} {path}, so pods cannot share it"


def check_shared(root: str, store: Location | None, mounts: Collection[str]) -> None:
    if problem := next(unshared(root, store, mounts), None):
        fix = "Run `provision`, add --volume CLAIM:PATH, or use s3:// or gs://, and a database."
        raise BadInput(f"{problem[0].upper()}{problem[1:]}", fix=fix)


def unbacked_destinations(plan: Plan, mounts: Collection[str]) -> Iterator[Binding]:
    """The folders that a Pusher would write to on its container's own disk."""
    for found in (binding for binding in tunables(plan) if binding.name.endswith("base_directory")):
        path = found.default
        if _is_local(path) and not (is_within(path, mounts) or is_within(os.path.realpath(path), mounts)):
            yield found


def check_destinations(plan: Plan, mounts: Collection[str]) -> None:
    for found in unbacked_destinations(plan, mounts):
        cause = f"No volume backs {found.default}, so what {found.nodes[0]} pushes there would be lost with its pod"
        raise BadInput(cause, fix="Add --volume CLAIM:PATH, or push to a volume or to a bucket.")


def own_mounts() -> list[str]:
    """Where this container has volumes. The cluster may have added some that the compiler did not know of."""
    return [found.mountpoint for found in psutil.disk_partitions(all=True) if found.mountpoint != "/"]


def unbacked(plan: Plan, mounts: Collection[str]) -> Iterator[str]:
    """Paths in the pipeline's folder are read from the image."""
    for found in tunables(plan):
        path = found.default
        is_path = any(name in found.path[-1:] for name in ("module_file", *names.SOURCE_PARAMETERS))
        if is_path and _is_local(path) and not is_within(os.path.abspath(path), [plan.folder, *mounts]):
            yield f"no volume backs {path}, so {found.nodes[0]} will find it only if the image has it"


def _is_local(value: object) -> bool:
    return isinstance(value, str) and file_system_for(value).is_local
