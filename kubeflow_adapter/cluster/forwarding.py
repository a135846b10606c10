"""Reach a store in a cluster from outside, as `kubectl port-forward` would."""

import base64
import contextlib
import dataclasses
import select
import socket
import ssl
import threading
from typing import Any

import websocket

from kubeflow_adapter.cluster import waiting
from kubeflow_adapter.cluster.job_status import is_deleted
from kubeflow_adapter.cluster.kubernetes_api import Kubernetes, condition_of
from kubeflow_adapter.cluster.workloads import KubeObject
from kubeflow_adapter.errors import AdapterError, BadInput, StoreUnavailable
from kubeflow_adapter.store.location import Location

_BYTES = b"\0"  # The channel.
_PORTS: dict[tuple[object, ...], int] = {}  # Each forward lasts as long as this process.


def reachable(kubernetes: Kubernetes, store: Location, password: str | None, authority: str | None) -> Location:
    """A store as pods name it, in the form in which this process can open it. The others are each a `SECRET/KEY`."""
    store = dataclasses.replace(
        store,
        password=_read(kubernetes, password) if password else store.password,
        authority=_read(kubernetes, authority) if authority else store.authority,
    )
    if (service := service_of(kubernetes, store)) is None:
        return store
    tunnel = _Tunnel(kubernetes.within(service["metadata"]["namespace"]), service, store.port)
    tunnel.open().shutdown()  # So that a refusal is told in its own words, and not as a database that hung up.
    key = (kubernetes.address, service["metadata"]["uid"], store.port)
    if key not in _PORTS:
        _PORTS[key] = tunnel.listen()
    return dataclasses.replace(store, host="127.0.0.1", port=_PORTS[key], known_as=repr(store))


def service_of(kubernetes: Kubernetes, store: Location) -> KubeObject | None:
    """The Service that a store's host names, if it is one with pods of its own."""
    name, *rest = store.host.split(".")
    if not (store.is_server and name) or (len(rest) > 1 and rest[1] != "svc"):
        return None
    with contextlib.suppress(BadInput):  # A name such as db.internal only looks like one.
        service = kubernetes.within(rest[0] if rest else kubernetes.namespace).find("Service", name)
        return service if service and service["spec"].get("selector") else None
    return None


def pods_behind(kubernetes: Kubernetes, service: KubeObject) -> list[KubeObject] | None:
    selector = ",".join(f"{name}={value}" for name, value in service["spec"]["selector"].items())
    pods = kubernetes.within(service["metadata"]["namespace"]).pods(selector)
    return pods and [pod for pod in pods if not is_deleted(pod)]


def _read(kubernetes: Kubernetes, reference: str) -> str:
    name, _, key = reference.partition("/")
    if (text := (kubernetes.find("Secret", name) or {}).get("data", {}).get(key)) is None:
        raise BadInput(f"{kubernetes.namespace} has no Secret {name} with the key {key}", fix="Create it.")
    return base64.b64decode(text).decode()


class _Tunnel:
    """Each connection looks for the Service's pod anew, so a database may be restarted meanwhile."""

    def __init__(self, kubernetes: Kubernetes, service: KubeObject, port: int) -> None:
        self._kubernetes, self._service = kubernetes, service
        self._target = next((own["targetPort"] for own in service["spec"]["ports"] if own["port"] == port), port)

    def open(self) -> websocket.WebSocket:
        pods = pods_behind(self._kubernetes, self._service) or []
        if (pod := next((pod for pod in pods if condition_of(pod, ["Ready"])), None)) is None:
            why = next((str(found) for pod in pods for found in waiting.of_pod(pod, [])), "it has no pod that is ready")
            name, namespace = self._service["metadata"]["name"], self._kubernetes.namespace
            raise StoreUnavailable(
                f"The store {name} does not answer, as {why}", fix=f"See: kubectl get pods -n {namespace}"
            )
        ports = (port for container in pod["spec"]["containers"] for port in container.get("ports", ()))
        number = next((port["containerPort"] for port in ports if port.get("name") == self._target), self._target)
        return self._kubernetes.port_forward(pod["metadata"]["name"], number)

    def listen(self) -> int:
        listener = socket.create_server(("127.0.0.1", 0))

        def accept() -> None:
            while True:
                threading.Thread(target=self._relay, args=[listener.accept()[0]], daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()
        return listener.getsockname()[1]

    def _relay(self, near: socket.socket) -> None:
        near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with near, contextlib.suppress(AdapterError, OSError, websocket.WebSocketException):
            far = self.open()
            try:
                _copy_both_ways(near, far)
            finally:
                far.shutdown()


def _copy_both_ways(near: socket.socket, far: Any) -> None:
    """Until either side hangs up. The client's own relay stalls if bytes come in one TLS record with the handshake."""
    opened = set[bytes]()  # The first message of each channel only names the port.
    while True:
        is_decrypted = isinstance(far.sock, ssl.SSLSocket) and far.sock.pending()
        ready = [far.sock] if is_decrypted else select.select([near, far.sock], [], [])[0]
        if near in ready:
            if not (data := near.recv(2**16)):
                return
            far.send_binary(_BYTES + data)
        if far.sock in ready:
            kind, message = far.recv_data(control_frame=True)
            if kind in (websocket.ABNF.OPCODE_PING, websocket.ABNF.OPCODE_PONG):
                continue
            if kind == websocket.ABNF.OPCODE_BINARY and message[:1] not in opened:
                opened.add(message[:1])
            elif kind == websocket.ABNF.OPCODE_BINARY and message[:1] == _BYTES:
                near.sendall(message[1:])
            else:
                return
