"""The few calls to KFP's REST API that a trial needs."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import requests
import tenacity
import yaml

from kubeflow_adapter.errors import AdapterError

TOKEN_FOLDER = "/var/run/secrets/kubeflow/pipelines"
TOKEN_AUDIENCE = "pipelines.kubeflow.org"
FINISHED = ("SUCCEEDED", "FAILED", "SKIPPED", "CANCELED")


class _Unanswered(AdapterError):
    """The call may or may not have been carried out."""


_patiently = tenacity.retry(
    retry=tenacity.retry_if_exception_type(_Unanswered),
    stop=tenacity.stop_after_delay(120),
    wait=tenacity.wait_random_exponential(multiplier=0.2, max=10),
    reraise=True,
)


class Client:
    def __init__(self, endpoint: str, namespace: str | None) -> None:
        self._base, self._namespace = f"{endpoint.rstrip('/')}/apis/v2beta1", namespace

    @_patiently
    def ensure_run(
        self, experiment: str, name: str, compiled: str, parameters: Mapping[str, Any], service_account: str | None
    ) -> dict[str, Any]:
        """The run of this name, which is created if there is none. KFP itself would create a second."""
        scope = {"namespace": self._namespace} if self._call("GET", "healthz").get("multi_user") else {}
        group = self._named("experiments", experiment, scope)
        group = group or self._call("POST", "experiments", {"display_name": experiment, **scope})
        scope = {"experiment_id": group["experiment_id"]}
        pipeline, *platform = yaml.safe_load_all(compiled)
        run = {
            "display_name": name,
            "pipeline_spec": {"pipeline_spec": pipeline, "platform_spec": platform[0]} if platform else pipeline,
            "runtime_config": {"parameters": parameters},
            **({"service_account": service_account} if service_account else {}),
        }
        return self._named("runs", name, scope) or self._call("POST", "runs", run | scope)

    @_patiently
    def state(self, run_id: str) -> str:
        return self._call("GET", f"runs/{run_id}").get("state", "PENDING")

    @_patiently
    def tell(self, run_id: str, verb: str) -> None:
        """`terminate` or `retry`."""
        self._call("POST", f"runs/{run_id}:{verb}")

    def _named(self, kind: str, name: str, scope: Mapping[str, Any]) -> Any:
        wanted = {"predicates": [{"key": "display_name", "operation": "EQUALS", "string_value": name}]}
        found = self._call("GET", kind, query={"filter": json.dumps(wanted), **scope}).get(kind) or ()
        return next((item for item in found if item["display_name"] == name), None)

    def _call(self, method: str, path: str, body: Any = None, query: Any = None) -> Any:
        # Read each time, because Kubernetes renews it while a long run goes on.
        token = Path(os.environ.get("KF_PIPELINES_SA_TOKEN_PATH") or f"{TOKEN_FOLDER}/token")
        headers = {"Authorization": f"Bearer {token.read_text().strip()}"} if token.exists() else {}
        try:
            reply = requests.request(
                method, f"{self._base}/{path}", json=body, params=query, headers=headers, timeout=30
            )
        except requests.RequestException as error:
            raise _Unanswered(
                f"KFP does not answer at {self._base} ({type(error).__name__}). Check --kfp-endpoint."
            ) from None
        if reply.status_code in (401, 403):
            raise AdapterError(f"KFP refuses {method} {path}. Give a --service-account with the role from `rbac`.")
        if not reply.ok:
            # A conflict means that another trial has just created the experiment.
            kind = _Unanswered if reply.status_code >= 500 or reply.status_code in (409, 429) else AdapterError
            raise kind(f"KFP answered {method} {path} with {reply.status_code}: {reply.text[:300]}")
        return reply.json() if reply.content else {}
