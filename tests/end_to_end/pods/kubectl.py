"""kubectl, always with the suite's own kubeconfig."""

import contextlib
import json
import re
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tests.support.servers import program


def until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.5)
    return found


@dataclass(frozen=True)
class Kubectl:
    kubeconfig: str
    namespace: str = "default"

    def within(self, namespace):
        return Kubectl(self.kubeconfig, namespace)

    def __call__(self, *arguments, text=None, check=True):
        done = subprocess.run(self._command(*arguments), input=text, capture_output=True, text=True)
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout

    def items(self, *arguments):
        return json.loads(self("get", *arguments, "--output=json"))["items"]

    def one(self, kind, name):
        return json.loads(self("get", kind, name, "--output=json"))

    def create(self, *objects):
        self("create", "--filename=-", text=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))

    @contextlib.contextmanager
    def forwarding(self, service, port):
        """Gives the loopback address that leads to a Service's port."""
        command = self._command("port-forward", f"service/{service}", f":{port}", "--address=127.0.0.1")
        with tempfile.NamedTemporaryFile() as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
            try:
                yield until(lambda: re.search(r"from (127.0.0.1:\d+) ", Path(log.name).read_text()), 60)[1]
            finally:
                process.kill()

    def _command(self, *arguments):
        return [program("kubectl"), f"--kubeconfig={self.kubeconfig}", f"--namespace={self.namespace}", *arguments]


def condition_of(item, *kinds):
    """The first of these conditions that holds, or None."""
    holding = {c["type"] for c in item.get("status", {}).get("conditions", ()) if c["status"] == "True"}
    return next((kind for kind in kinds if kind in holding), None)


def server(name, image, port, command, **pod):
    """A pod that the "restricted" level admits, and a Service of the same name in front of it."""
    container = {
        "name": "server",
        "image": image,
        "command": command,
        "readinessProbe": {"tcpSocket": {"port": port}, "periodSeconds": 1, "failureThreshold": 30},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": pod.pop("volumeMounts", []),
    }
    user = {"runAsNonRoot": True, "runAsUser": 1000, "fsGroup": 1000, "seccompProfile": {"type": "RuntimeDefault"}}
    spec = {"containers": [container], "securityContext": user, "terminationGracePeriodSeconds": 0, **pod}
    metadata = {"name": name, "labels": {"server": name, "sidecar.istio.io/inject": "false"}}
    service = {"selector": {"server": name}, "ports": [{"port": port}]}
    return (
        {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec},
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": service},
    )
