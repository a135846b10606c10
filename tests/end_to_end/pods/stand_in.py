"""A stand-in for Katib's controller, webhook and DB manager, for where Katib cannot be installed. Its pods are real.

It knows only grids over lists, and the Push collector. What it does, Katib 0.19 was seen to do.
"""

import contextlib
import itertools
import json
import secrets
import threading
from concurrent import futures

from tests.end_to_end.pods import kubectl
from tests.end_to_end.pods.kubectl import condition_of
from tests.support.katib import EXPERIMENT, as_katib_would_run
from tests.support.kubernetes import katib_definitions
from tests.support.servers import REPOSITORY

_DB_MANAGER = "katib-db-manager"
_API = {"apiVersion": "kubeflow.org/v1beta1"}


@contextlib.contextmanager
def katib(kube, image):
    own = kube.within("kubeflow")
    kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": own.namespace}}, *katib_definitions())
    kubectl.until(lambda: own("get", "serviceaccount", "default", "--ignore-not-found"))
    serve = ["python3", str(REPOSITORY / "tests/support/katib.py"), "0.0.0.0:6789"]  # The node mounts this checkout.
    own.create(*kubectl.server(_DB_MANAGER, image, 6789, serve))
    own("wait", "--for=condition=Ready", f"pod/{_DB_MANAGER}", "--timeout=120s")
    done = threading.Event()
    with futures.ThreadPoolExecutor(1) as pool:
        loop = pool.submit(_reconcile, own, done)
        try:
            yield
        finally:
            done.set()
    loop.result()


def _reconcile(own, done):
    while not done.wait(1):
        everything = own.items("experiments,trials,jobs", "--all-namespaces")
        for experiment in (item for item in everything if item["kind"] == "Experiment"):
            with contextlib.suppress(AssertionError):  # Its namespace may be on its way out.
                _advance(own, experiment, everything)


def _advance(own, experiment, everything):
    metadata, spec = experiment["metadata"], experiment["spec"]
    kube = own.within(metadata["namespace"])
    if "status" not in experiment:
        service = {"name": f"{metadata['name']}-{spec['algorithm']['algorithmName']}", **_owned_by(experiment)}
        kube.create({"apiVersion": "v1", "kind": "Service", "metadata": service, "spec": {"ports": [{"port": 6789}]}})
        _set_status(kube, experiment, "Running")
        return
    trials = _children(experiment, everything)
    running = [trial for trial in trials if not condition_of(trial, "Succeeded", "Failed", "MetricsUnavailable")]
    for trial in running:
        for job in _children(trial, everything):
            _conclude(own, trial, job, spec)
    spaces = {parameter["name"]: parameter["feasibleSpace"]["list"] for parameter in spec["parameters"]}
    grid = list(itertools.product(*spaces.values()))[: spec["maxTrialCount"]]
    if len(trials) < len(grid) and len(running) < spec["parallelTrialCount"]:
        _create_trial(kube, experiment, dict(zip(spaces, grid[len(trials)], strict=True)))
    elif not running and condition_of(experiment, "Running"):
        _set_status(kube, experiment, "Succeeded")


def _create_trial(kube, experiment, values):
    owner = experiment["metadata"]["name"]
    name = f"{owner}-{secrets.token_hex(4)}"
    metadata = {"name": name, "labels": {EXPERIMENT: owner}, **_owned_by(experiment)}
    spec = {"parameterAssignments": [{"name": key, "value": value} for key, value in values.items()]}
    kube.create(_API | {"kind": "Trial", "metadata": metadata, "spec": spec})
    job = as_katib_would_run(experiment, values, name)
    job["metadata"] |= _owned_by(kube.one("trial", name))
    kube.create(job)


def _conclude(own, trial, job, spec):
    kube, metric = own.within(trial["metadata"]["namespace"]), spec["objective"]["objectiveMetricName"]
    if not (ending := condition_of(job, "Complete", "Failed")):
        return
    rows = map(json.loads, own("logs", _DB_MANAGER).splitlines())
    values = [value for name, _, found, value in rows if (name, found) == (trial["metadata"]["name"], metric)]
    if ending == "Complete" and values:
        reduced = {"name": metric, "min": min(values, key=float), "max": max(values, key=float), "latest": values[-1]}
        _set_status(kube, trial, "Succeeded", observation={"metrics": [reduced]})
    else:
        _set_status(kube, trial, "Failed" if ending == "Failed" else "MetricsUnavailable")
    if not spec["trialTemplate"].get("retain"):
        kube("delete", "job", job["metadata"]["name"], "--wait=false")


def _set_status(kube, item, condition, **more):
    patch = json.dumps({"status": {"conditions": [{"type": condition, "status": "True"}], **more}})
    kube("patch", item["kind"], item["metadata"]["name"], "--subresource=status", "--type=merge", f"--patch={patch}")


def _owned_by(owner):
    reference = {"kind": owner["kind"], "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"]}
    return {"ownerReferences": [_API | reference]}


def _children(owner, everything):
    uid = owner["metadata"]["uid"]
    return [item for item in everything if uid in (o["uid"] for o in item["metadata"].get("ownerReferences", ()))]
