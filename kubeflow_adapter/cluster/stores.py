"""Find the store that `-n NAMESPACE` means."""

import contextlib
import os
import socket
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.location import STORE_VARIABLE, Location, StoreLike

if TYPE_CHECKING:  # A command that stays on this machine does not import Kubernetes' client.
    from kubeflow_adapter.cluster.namespace import NamespaceSettings

KFPS_STORE = "grpc://metadata-grpc-service.kubeflow:8080"


@dataclass(frozen=True)
class FoundStore:
    store: StoreLike  # As this process can open it.
    settings: "NamespaceSettings | None" = None  # If it is that of a provisioned namespace.


def find_store(
    given: StoreLike, namespace: str | None, password_secret: str | None = None, *, only_asks: bool = False
) -> FoundStore:
    """A store that is named wins. Next is the namespace's. If it has none, this folder's or KFP's may have its sweeps.

    Args:
        password_secret: The `SECRET/KEY` of the password, for a store that is named as pods reach it.
        only_asks: Whether this folder's store will also do where there is no cluster, or no provisioned namespace.
    """
    if not namespace or (given is None and os.environ.get(STORE_VARIABLE)):
        return FoundStore(given)
    if given is not None and not _may_be_for_pods(given):
        return FoundStore(given)

    from kubeflow_adapter.cluster import forwarding, roles
    from kubeflow_adapter.cluster.kubernetes_api import Kubernetes, NoCluster
    from kubeflow_adapter.cluster.namespace import NamespaceSettings

    if given is not None:
        with contextlib.suppress(NoCluster):
            return FoundStore(forwarding.reachable(Kubernetes(namespace), Location.of(given), password_secret, None))
        return FoundStore(given)
    try:
        kubernetes = Kubernetes(namespace)
    except NoCluster:
        if _is_here(namespace, only_asks):
            return FoundStore(None)
        raise
    roles.check_namespace(namespace)
    try:
        settings = NamespaceSettings.of(kubernetes)
    except BadInput as error:  # This folder's store may have a sweep of the same name, which was not meant.
        raise type(error)(error.cause, fix=f"{error.fix} To ask no cluster, give --store.".strip()) from None
    if settings is None:
        if _is_here(namespace, any_will_do=False):
            return FoundStore(None)
        if forwarding.service_of(kubernetes, kfps := Location.of(KFPS_STORE)):
            return FoundStore(forwarding.reachable(kubernetes, kfps, None, None))
        if _is_here(namespace, only_asks):
            return FoundStore(None)
        fix = f"Give --store, or run: kubeflow-adapter provision -n {namespace} --apply"
        raise BadInput(f"The namespace {namespace} has no settings of ours", fix=fix)
    secrets = (settings.store_password_secret, settings.store_ca_secret)
    return FoundStore(forwarding.reachable(kubernetes, Location.of(settings.store), *secrets), settings)


def folder_of(volume: str, pipeline: str) -> str:
    """Where, on a namespace's volume, a pipeline serves what it would serve from its own folder."""
    return f"{volume.rstrip('/')}/projects/{pipeline.replace('/', '-').lstrip('.') or 'pipeline'}"


def _may_be_for_pods(given: StoreLike) -> bool:
    """Whether its host is one that this machine does not know."""
    if not (isinstance(given, str) and (location := Location.of(given)).is_server and location.host):
        return False
    with contextlib.suppress(OSError, UnicodeError):
        return not socket.getaddrinfo(location.host, None)
    return True


def _is_here(namespace: str, any_will_do: bool) -> bool:
    """Whether this folder has a store, with a sweep of that namespace."""
    with contextlib.suppress(BadInput):
        store = Store.open(None, create=False)
        return any_will_do or any(own.namespace == namespace for own in store.experiments())
    return False
