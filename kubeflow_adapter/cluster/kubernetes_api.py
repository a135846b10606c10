"""The Kubernetes API, through the official client and the user's kubeconfig, with each refusal explained."""

import contextlib
import json
import os
from collections.abc import Callable, Collection, Iterator
from typing import Any

import urllib3
from kubernetes import client, config, watch

from kubeflow_adapter.cluster.workloads import EXPERIMENT_LABEL, KubeObject
from kubeflow_adapter.errors import AdapterError, BadInput, ServiceAway
from kubeflow_adapter.retrying import outlasting

_KATIB = ("kubeflow.org", "v1beta1")
_BATCH = ("batch", "v1")  # Read untyped too: the client that TFX pins cannot parse a podFailurePolicy.
_INJECTION = "katib.kubeflow.org/metrics-collector-injection"
_SECONDS = 30


class Unreachable(BadInput, ServiceAway):
    """The API server does not answer, or cannot do so now."""


_patiently = outlasting(Unreachable, seconds=300)


class Kubernetes:
    def __init__(self, namespace: str | None) -> None:
        settings, file = client.Configuration(), os.environ.get("KUBECONFIG")
        try:
            if (
                "KUBERNETES_SERVICE_HOST" in os.environ
                and not file
                and not os.path.exists(os.path.expanduser("~/.kube/config"))
            ):
                config.load_incluster_config(settings)
                with open("/var/run/secrets/kubernetes.io/serviceaccount/namespace") as own:
                    default = own.read().strip()
            else:
                config.load_kube_config(file, client_configuration=settings)
                default = config.list_kube_config_contexts(file)[1]["context"].get("namespace")
        except (config.ConfigException, OSError, TypeError) as error:
            raise BadInput(f"No cluster is configured ({error}). Set KUBECONFIG, as for kubectl.") from None
        settings.retries = 0
        self.namespace, self._api = namespace or default or "default", client.ApiClient(settings)
        self._objects, self._core = client.CustomObjectsApi(self._api), client.CoreV1Api(self._api)

    def create_experiment(self, document: KubeObject) -> None:
        with self._explained("list", "experiments"):
            self._objects.list_namespaced_custom_object(
                *_KATIB, self.namespace, "experiments", limit=1, _request_timeout=_SECONDS
            )
        self._check_namespace()
        with self._explained("create", "experiments", document["metadata"]["name"]):
            self._objects.create_namespaced_custom_object(
                *_KATIB, self.namespace, "experiments", document, _request_timeout=_SECONDS
            )

    def follow(self, name: str) -> Iterator[tuple[KubeObject, list[KubeObject]]]:
        """Give the Experiment and its Trials after each change. The watch only says when to look, so it may fail."""
        while True:
            experiment, trials = self._read(name)
            yield experiment, trials
            changes = watch.Watch().stream(
                self._objects.list_namespaced_custom_object,
                *_KATIB,
                self.namespace,
                "experiments",
                field_selector=f"metadata.name={name}",
                resource_version=experiment["metadata"]["resourceVersion"],
                timeout_seconds=3,
                _request_timeout=_SECONDS,
            )
            with contextlib.suppress(client.ApiException, urllib3.exceptions.HTTPError), contextlib.closing(changes):
                next(changes, None)

    def create_job(self, job: KubeObject) -> KubeObject:
        with self._explained("create", "jobs", job.get("metadata", {}).get("name", "")):
            return self._objects.create_namespaced_custom_object(
                *_BATCH, self.namespace, "jobs", job, _request_timeout=_SECONDS
            )

    @_patiently
    def job(self, name: str) -> KubeObject:
        with self._explained("get", "jobs", name):
            return self._objects.get_namespaced_custom_object(
                *_BATCH, self.namespace, "jobs", name, _request_timeout=_SECONDS
            )

    @_patiently
    def jobs(self, selector: str, name: str | None = None) -> dict[str, KubeObject]:
        """Those with these labels, by name."""
        query = {"label_selector": selector, "field_selector": f"metadata.name={name}" if name else ""}
        with self._explained("list", "jobs"):
            listed = self._objects.list_namespaced_custom_object(
                *_BATCH, self.namespace, "jobs", **query, _request_timeout=_SECONDS
            )
        return {job["metadata"]["name"]: job for job in listed["items"]}

    def delete_job(self, name: str, after_its_pods: bool = False) -> None:
        """It is no fault if the Job is gone already."""
        policy = "Foreground" if after_its_pods else "Background"
        with self._explained("delete", "jobs", name):
            try:
                self._objects.delete_namespaced_custom_object(
                    *_BATCH, self.namespace, "jobs", name, propagation_policy=policy, _request_timeout=_SECONDS
                )
            except client.ApiException as error:
                if error.status != 404:
                    raise

    def pods(self, selector: str) -> list[KubeObject] | None:
        """None if the cluster does not show them, as to a user whose role lacks the right."""
        listed = self._if_shown(self._core.list_namespaced_pod, self.namespace, label_selector=selector)
        return None if listed is None else json.loads(listed)["items"]

    def warnings_since(self, created: KubeObject) -> list[KubeObject]:
        """The namespace's warning events since an object was created, oldest first."""
        listed = self._if_shown(self._core.list_namespaced_event, self.namespace, field_selector="type=Warning")
        events = sorted(json.loads(listed)["items"] if listed else (), key=_time_of)
        return [event for event in events if _time_of(event) >= created["metadata"]["creationTimestamp"]]

    def last_log_line(self, pod: str, container: str) -> str:
        read = self._core.read_namespaced_pod_log
        return (self._if_shown(read, pod, self.namespace, container=container, tail_lines=1) or "").strip()

    def log_lines(self, pod: str, container: str) -> list[str]:
        """Only the whole ones."""
        read = self._core.read_namespaced_pod_log
        return (self._if_shown(read, pod, self.namespace, container=container) or "").split("\n")[:-1]

    @staticmethod
    def _if_shown(read: Callable[..., Any], *arguments: str, **query: Any) -> str | None:
        """For what only explains a wait, and so must never end one."""
        with contextlib.suppress(client.ApiException, urllib3.exceptions.HTTPError):
            reply = read(*arguments, **query, _preload_content=False, _request_timeout=_SECONDS)
            return reply.data.decode(errors="replace")
        return None

    @_patiently
    def _read(self, name: str) -> tuple[KubeObject, list[KubeObject]]:
        where = (*_KATIB, self.namespace)
        with self._explained("get", "experiments", name):
            experiment = self._objects.get_namespaced_custom_object(
                *where, "experiments", name, _request_timeout=_SECONDS
            )
        with self._explained("list", "trials"):
            selector = f"{EXPERIMENT_LABEL}={name}"
            trials = self._objects.list_namespaced_custom_object(
                *where, "trials", label_selector=selector, _request_timeout=_SECONDS
            )
        # Those of a deleted Experiment of the same name may still be there.
        uid = experiment["metadata"]["uid"]
        own = [t for t in trials["items"] if all(o["uid"] == uid for o in t["metadata"].get("ownerReferences", ()))]
        return experiment, sorted(own, key=lambda trial: trial["metadata"]["creationTimestamp"])

    def _check_namespace(self) -> None:
        try:
            found = self._core.read_namespace(self.namespace, _request_timeout=_SECONDS)
        except client.ApiException as error:
            if error.status == 404:
                raise BadInput(f"The cluster has no namespace {self.namespace}. Give another --namespace.") from None
            return  # Few users may read it. Katib's webhook will tell.
        if (found.metadata.labels or {}).get(_INJECTION) != "enabled":
            raise BadInput(
                f"Katib refuses Experiments in {self.namespace}, which lacks its label. "
                f"Run: kubectl label namespace {self.namespace} {_INJECTION}=enabled"
            )

    @contextlib.contextmanager
    def _explained(self, verb: str, kind: str, name: str = "") -> Iterator[None]:
        here, roles = f"-n {self.namespace}", f"kubeflow-adapter rbac -n {self.namespace}"
        try:
            yield
        except urllib3.exceptions.HTTPError:
            raise Unreachable(
                f"The cluster at {self._api.configuration.host} does not answer. Check KUBECONFIG."
            ) from None
        except client.ApiException as error:
            said = json.loads(error.body).get("message", "") if str(error.body).startswith("{") else error.reason
            if error.status == 404 and verb == "get":
                raise AdapterError(
                    f"{kind}/{name} was deleted. What its trials stored, `trials` still shows."
                ) from None
            if error.status in (0, 429) or error.status >= 500:
                raise Unreachable(f"The cluster cannot {verb} {kind} now: {said}. Try again.") from None
            messages = {
                401: "The cluster does not accept your credentials. Log in again, as for kubectl.",
                403: f"You may not {verb} {kind} in {self.namespace}. Have an admin apply: {roles}",
                404: f"The cluster has no {kind}.kubeflow.org CRD. Install Katib." if verb == "list" else said,
                409: f"{name} exists already. Rename yours, or run: kubectl delete {kind} {name} {here}",
            }
            known = None if "admission webhook" in said else messages.get(error.status)
            raise BadInput(known or f"The cluster refused to {verb} {kind}: {said}") from None


def condition_of(item: KubeObject, kinds: Collection[str]) -> dict[str, str]:
    """The latest of an object's conditions that holds and is of one of these kinds. It is empty if there is none."""
    conditions = (item.get("status") or {}).get("conditions") or ()
    return next((c for c in reversed(conditions) if c["type"] in kinds and c["status"] == "True"), {})


def _time_of(event: KubeObject) -> str:
    return event.get("lastTimestamp") or event["metadata"]["creationTimestamp"]
