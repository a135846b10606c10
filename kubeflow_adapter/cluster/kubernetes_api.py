"""The Kubernetes API, through the official client and the user's kubeconfig, with each refusal explained."""

import contextlib
import copy
import functools
import json
import logging
import os
import re
import secrets
from collections.abc import Callable, Collection, Iterator
from typing import Any

import urllib3
import websocket
from kubernetes import client, config, watch
from kubernetes.stream import ws_client

from kubeflow_adapter.cluster.waiting import patience_in_seconds
from kubeflow_adapter.cluster.workloads import KubeObject
from kubeflow_adapter.errors import AdapterError, BadInput, ServiceAway
from kubeflow_adapter.retrying import patiently

# These are read untyped: the client that TFX pins cannot parse a podFailurePolicy. All other kinds are core ones.
_GROUPS = {
    "Job": ("batch", "v1"),
    "Deployment": ("apps", "v1"),
    **dict.fromkeys(("Role", "RoleBinding"), ("rbac.authorization.k8s.io", "v1")),
    **dict.fromkeys(("Experiment", "Trial"), ("kubeflow.org", "v1beta1")),
}
_REQUEST = "kubeflow-adapter/request"  # An annotation that tells our own object from a namesake, if a reply is lost.
_SECONDS = 30
_SILENT_SECONDS = 3


class NoCluster(BadInput):
    """There is no kubeconfig."""


class Unreachable(BadInput, ServiceAway):
    """The API server does not answer."""


class Busy(Unreachable):
    """It answers, and cannot do the work now."""


class Forbidden(BadInput):
    """A role is missing."""


class Missing(BadInput):
    """There is no such object, or no such kind."""


class Exists(BadInput):
    """The name is taken."""


class QuotaFull(BadInput):
    """It may be created once something else is gone."""


class Kubernetes:
    """The objects of one namespace. Each call outlasts a server that is busy, or that has stopped answering.

    Args:
        tell: Is given the reason for a wait.
    """

    def __init__(self, namespace: str | None, tell: Callable[[str], None] | None = None) -> None:
        self._settings, own = _configuration()
        self.namespace, self._tell = namespace or own or "default", tell or logging.getLogger(__name__).warning
        api = client.ApiClient(self._settings)
        self._objects, self._core = client.CustomObjectsApi(api), client.CoreV1Api(api)
        # A person should hear of a wrong address at once. A pod has the right one.
        self._has_answered = "KFP_POD_NAME" in os.environ

    @property
    def address(self) -> str:
        return self._settings.host

    def within(self, namespace: str) -> "Kubernetes":
        other = copy.copy(self)
        other.namespace = namespace
        return other

    def find(self, kind: str, name: str) -> KubeObject | None:
        """None if there is none."""
        with contextlib.suppress(Missing):
            return self._call("get", kind, name)
        return None

    def get(self, kind: str, name: str) -> KubeObject:
        """For what is being followed."""
        if found := self.find(kind, name):
            return found
        raise AdapterError(f"{_plural(kind)}/{name} was deleted. What its trials stored, `trials` still shows.")

    def listed(self, kind: str, selector: str = "") -> list[KubeObject]:
        return self._call("list", kind, label_selector=selector)["items"]

    def create(self, wanted: KubeObject) -> KubeObject:
        wanted, request = copy.deepcopy(wanted), secrets.token_hex(8)
        kind, metadata = wanted["kind"], wanted["metadata"]
        metadata["annotations"] = {**(metadata.get("annotations") or {}), _REQUEST: request}
        try:
            return self._call("create", kind, body=wanted)
        except Exists:
            found = self.find(kind, metadata["name"])
            if found and found["metadata"].get("annotations", {}).get(_REQUEST) == request:
                return found
            raise

    def patch(self, kind: str, name: str, changes: KubeObject, part: str = "") -> None:
        """`part` names a subresource, such as `status`."""
        self._call("patch", kind, name, part, body=changes)

    def delete(self, kind: str, name: str, after_its_pods: bool = False, **options: Any) -> None:
        """It is no fault if it is gone already."""
        with contextlib.suppress(Missing):
            policy = "Foreground" if after_its_pods else "Background"
            self._call("delete", kind, name, propagation_policy=policy, **options)

    def await_change(self, found: KubeObject) -> None:
        """Wait a few seconds, or until an object that is not of a core kind changes. It never fails."""
        changes = watch.Watch().stream(
            self._objects.list_namespaced_custom_object,
            *_GROUPS[found["kind"]],
            self.namespace,
            _plural(found["kind"]),
            field_selector=f"metadata.name={found['metadata']['name']}",
            resource_version=found["metadata"]["resourceVersion"],
            timeout_seconds=3,
            _request_timeout=_SECONDS,
        )
        with contextlib.suppress(client.ApiException, urllib3.exceptions.HTTPError), contextlib.closing(changes):
            next(changes, None)

    def pods(self, selector: str) -> list[KubeObject] | None:
        """None if the cluster does not show them, as to a user whose role lacks the right."""
        listed = self._if_shown(self._core.list_namespaced_pod, self.namespace, label_selector=selector)
        return None if listed is None else json.loads(listed)["items"]

    def warnings_since(self, created: KubeObject) -> list[KubeObject]:
        """The namespace's warning events since an object was created, oldest first."""
        listed = self._if_shown(self._core.list_namespaced_event, self.namespace, field_selector="type=Warning")
        events = sorted(json.loads(listed)["items"] if listed else (), key=_time_of)
        return [event for event in events if _time_of(event) >= created["metadata"]["creationTimestamp"]]

    def log(self, pod: str, container: str, **query: Any) -> str | None:
        """None if the cluster does not show it."""
        return self._if_shown(self._core.read_namespaced_pod_log, pod, self.namespace, container=container, **query)

    def port_forward(self, pod: str, port: int) -> websocket.WebSocket:
        """Each message begins with its channel: 0 for the port's bytes, and 1 for an error."""
        url = f"ws{self.address.removeprefix('http')}/api/v1/namespaces/{self.namespace}/pods/{pod}/portforward"
        login = {auth["key"]: auth["value"] for auth in self._settings.auth_settings().values()}
        with self._explained("create", "pods/portforward"):
            try:
                return ws_client.create_websocket(self._settings, f"{url}?ports={port}", login)
            except (websocket.WebSocketException, OSError) as error:
                status = getattr(error, "status_code", 0)
                raise client.ApiException(
                    status, "cannot create resource" if status == 403 else str(error)[:200]
                ) from None

    @staticmethod
    def _if_shown(read: Callable[..., Any], *arguments: str, **query: Any) -> str | None:
        """For what only explains a wait, and so must never end one."""
        with contextlib.suppress(client.ApiException, urllib3.exceptions.HTTPError):
            reply = read(*arguments, **query, _preload_content=False, _request_timeout=_SECONDS)
            return reply.data.decode(errors="replace")
        return None

    def _call(self, verb: str, kind: str, name: str = "", part: str = "", **options: Any) -> KubeObject:
        method = functools.partial(self._method(verb, kind, name, part), **options)
        subject = name or options.get("body", {}).get("metadata", {}).get("name", "")
        causes, has_told = list[str](), False

        def once() -> KubeObject:
            with self._explained(verb, "/".join(filter(None, [_plural(kind), part])), subject):
                return json.loads(method(_preload_content=False, _request_timeout=_SECONDS).data)

        def may_pass(error: Exception) -> bool:
            causes.append(getattr(error, "cause", ""))
            return isinstance(error, Unreachable if self._has_answered else Busy)

        def say_why(waited: float) -> None:
            nonlocal has_told
            if waited > _SILENT_SECONDS and not has_told:
                has_told = True
                self._tell(f"{causes[-1][0].lower()}{causes[-1][1:]}. Trying again")

        return patiently(once, may_pass, patience_in_seconds(), pauses=(0.2, 10), on_pause=say_why)

    def _method(self, verb: str, kind: str, name: str, part: str) -> Callable[..., Any]:
        named = [name] if name else []
        if kind in _GROUPS:
            method = getattr(self._objects, f"{verb}_namespaced_custom_object{f'_{part}' if part else ''}")
            return functools.partial(method, *_GROUPS[kind], self.namespace, _plural(kind), *named)
        action, words = (
            "read" if verb == "get" else verb,
            re.sub(r"(?<=.)[A-Z]", r"_\g<0>", kind + part.title()).lower(),
        )
        if kind == "Namespace":
            return functools.partial(getattr(self._core, f"{action}_namespace"), *named)
        return functools.partial(getattr(self._core, f"{action}_namespaced_{words}"), *named, self.namespace)

    @contextlib.contextmanager
    def _explained(self, verb: str, kinds: str, name: str = "") -> Iterator[None]:
        try:
            yield
        except urllib3.exceptions.HTTPError:
            raise Unreachable(f"The cluster at {self.address} does not answer", fix="Check KUBECONFIG.") from None
        except client.ApiException as error:
            self._has_answered = True
            raise self._refusal(error, verb, kinds, name) from None
        self._has_answered = True

    def _refusal(self, error: Any, verb: str, kinds: str, name: str) -> BadInput:
        body = error.body.decode(errors="replace") if isinstance(error.body, bytes) else str(error.body)
        said = json.loads(body).get("message", "") if body.startswith("{") else error.reason
        here = f"-n {self.namespace}"
        if error.status == 403 and "exceeded quota" in said:
            return QuotaFull(f"There is no room for {name}: {said[said.index('exceeded quota') :]}", fix="Free some.")
        # Rivals for a quota are told of a conflict, and so is a client that comes before the quota is counted.
        is_about_quota = ("resourcequotas" in said and error.status == 409) or "status unknown for quota" in said
        if error.status in (0, 429) or error.status >= 500 or is_about_quota:
            return Busy(f"The cluster cannot {verb} {kinds} now: {said}", fix="Try again.")
        if error.status == 401:
            return BadInput("The cluster does not accept your credentials", fix="Log in again, as for kubectl.")
        if error.status == 403 and re.search(r"cannot \w+ resource", said):
            fix = f"Have an admin run: kubeflow-adapter provision {here} --apply --user YOUR_NAME"
            return Forbidden(f"You may not {verb} {kinds} in {self.namespace}", fix=fix)
        if error.status == 404:
            return Missing(f"The cluster refused to {verb} {kinds}: {said}")
        if error.status == 409 and verb == "create":
            return Exists(f"{name} exists already", fix=f"Rename yours, or run: kubectl delete {kinds} {name} {here}")
        return BadInput(f"The cluster refused to {verb} {kinds}: {said}")


def condition_of(item: KubeObject, kinds: Collection[str]) -> dict[str, str]:
    """The latest of an object's conditions that holds and is of one of these kinds. It is empty if there is none."""
    conditions = (item.get("status") or {}).get("conditions") or ()
    return next((c for c in reversed(conditions) if c["type"] in kinds and c["status"] == "True"), {})


def _configuration() -> tuple[Any, str | None]:
    """The client's settings, and the namespace that they name."""
    settings, file = client.Configuration(), os.environ.get("KUBECONFIG")
    settings.retries = 0
    try:
        if "KUBERNETES_SERVICE_HOST" in os.environ and not (
            file or os.path.exists(os.path.expanduser("~/.kube/config"))
        ):
            config.load_incluster_config(settings)
            with open("/var/run/secrets/kubernetes.io/serviceaccount/namespace") as own:
                return settings, own.read().strip()
        config.load_kube_config(file, client_configuration=settings)
        return settings, config.list_kube_config_contexts(file)[1]["context"].get("namespace")
    except (config.ConfigException, OSError, TypeError) as error:
        raise NoCluster(f"No cluster is configured ({error})", fix="Set KUBECONFIG, as for kubectl.") from None


def _plural(kind: str) -> str:
    return f"{kind.lower()}s"


def _time_of(event: KubeObject) -> str:
    return event.get("lastTimestamp") or event["metadata"]["creationTimestamp"]
