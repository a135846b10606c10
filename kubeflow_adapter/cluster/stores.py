"""Find the store that `-n NAMESPACE` means."""

import contextlib
import os
import socket
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.location import STORE_VARIABLE, Location, StoreLike

if TYPE_CHECKING:  # A command that stays on this machine does not import Kubernetes' client.
    from kubeflow_adapter.cluster.namespace import NamespaceSettings


@dataclass(frozen=True)
class FoundStore:
    store: StoreLike  # As this process can open it.
    settings: "NamespaceSettings | None" = None  # If it is that of a provisioned namespace.


def find_store(
    given: StoreLike, namespace: str | None, password_secret: str | None = None, *, only_asks: bool = False
) -> FoundStore:
    """A store that is named wins. Otherwise it is the namespace's, unless this folder's store has sweeps in that.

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
        roles.check_namespace(namespace)
        settings = NamespaceSettings.of(kubernetes := Kubernetes(namespace))
        if settings is None:
            fix = f"Give --store, or run: kubeflow-adapter provision -n {namespace} --apply"
            raise NoCluster(f"The namespace {namespace} has no settings of ours", fix=fix)
    except BadInput as error:
        will_do = only_asks and isinstance(error, NoCluster)
        if _is_here(lambda store: will_do or any(own.namespace == namespace for own in store.experiments())):
            return FoundStore(None)
        raise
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


def _is_here(is_meant: Callable[[Store], bool]) -> bool:
    with contextlib.suppress(BadInput):
        return is_meant(Store.open(None, create=False))
    return False
