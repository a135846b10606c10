"""Stand-ins for what cannot run here: Katib's controller, webhook, sidecar and DB manager, and the kubelet."""

import collections
import contextlib
import itertools
import json
import os
import re
import secrets
import subprocess
import threading
from concurrent import futures

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from tests.support.kubernetes import KATIB

TRIAL, EXPERIMENT = "katib.kubeflow.org/trial", "katib.kubeflow.org/experiment"
_MESSAGES = {
    "Metric": {"name": None, "value": None},
    "MetricLog": {"time_stamp": None, "metric": "Metric"},
    "ObservationLog": {"metric_logs": "MetricLog"},
    "Request": {"trial_name": None, "observation_log": "ObservationLog"},
}


def parse_text(text):
    """What Katib's default pattern finds in a log."""
    return [found[:2] for found in re.findall(r"([\w|-]+)\s*=\s*([+-]?\d*(\.\d+)?([Ee][+-]?\d+)?)", text)]


def expand(text, variables):
    """Kubernetes' own treatment of `$(NAME)` and `$$`."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda found: variables.get(found[1], found[0]) if found[1] else "$", text)


def substituted(template, values, name="trial", namespace="default"):
    """Katib pastes each value into the template's JSON, unescaped."""
    text, known = json.dumps(template["trialSpec"]), {"${trialSpec.Name}": name, "${trialSpec.Namespace}": namespace}
    for entry in template["trialParameters"]:
        text = text.replace(f"${{trialParameters.{entry['name']}}}", (values | known)[entry["reference"]])
    job = json.loads(text)
    return job | {"metadata": job.get("metadata", {}) | {"name": name}}


class DbManager:
    """Reads requests with protobuf's own parser, so it shares no code with what wrote them."""

    def __init__(self):
        self.rows, self.refusals = collections.defaultdict(list), 0
        self._request = _request_class()
        handler = {"ReportObservationLog": grpc.unary_unary_rpc_method_handler(self._report)}
        methods = grpc.method_handlers_generic_handler("api.v1.beta1.DBManager", handler)
        self._server = grpc.server(futures.ThreadPoolExecutor(2), [methods])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def values(self, trial):
        return [(name, value) for _, name, value in sorted(self.rows[trial])]

    def close(self):
        self._server.stop(None)

    def _report(self, message, context):
        if self.refusals:
            self.refusals -= 1
            context.abort(grpc.StatusCode.UNAVAILABLE, "down")
        request = self._request.FromString(message)
        logs = request.observation_log.metric_logs
        assert logs and all(re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]+Z", log.time_stamp) for log in logs)
        self.rows[request.trial_name] += [(log.time_stamp, log.metric.name, log.metric.value) for log in logs]
        return b""


def _request_class():
    file, kinds = descriptor_pb2.FileDescriptorProto(name="katib.proto"), descriptor_pb2.FieldDescriptorProto
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (field, kind) in enumerate(fields.items(), 1):
            label = kinds.LABEL_REPEATED if field == "metric_logs" else kinds.LABEL_OPTIONAL
            form = {"type": kinds.TYPE_MESSAGE, "type_name": f".{kind}"} if kind else {"type": kinds.TYPE_STRING}
            message.field.add(name=field, number=number, label=label, **form)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    build = getattr(message_factory, "GetMessageClass", None) or message_factory.MessageFactory(pool).GetPrototype
    return build(pool.FindMessageTypeByName("Request"))


class Katib:
    """Runs the grid of each Experiment in one namespace, and the real command of each pod there."""

    def __init__(self, api, namespace, database, image, variables):
        self._api, self._namespace, self._database, self._image = api, namespace, database, image
        self._variables, self._processes, self._done = variables, {}, threading.Event()
        self.experiments, self.trials = (f"{KATIB}/namespaces/{namespace}/{k}" for k in ("experiments", "trials"))
        self.jobs, self.pods = f"/apis/batch/v1/namespaces/{namespace}/jobs", f"/api/v1/namespaces/{namespace}/pods"
        self._loop = futures.ThreadPoolExecutor(1).submit(self._reconcile)

    def log(self, pod):
        return (self._image.parent / f"{pod}.log").read_text()

    def evict(self, pod):
        self._processes[pod].terminate()

    def close(self):
        self._done.set()
        for pod, process in self._processes.items():
            process.kill()
            print(pod, self.log(pod)[-3000:])
        self._loop.result()

    def _reconcile(self):
        while not self._done.wait(0.2):
            with contextlib.suppress(OSError):  # A test may restart the API server.
                for pod in self._api.items(self.pods) if self._api.is_ready() else ():
                    self._run(pod)
                for experiment in self._api.items(self.experiments) if self._api.is_ready() else ():
                    self._advance(experiment)

    def _advance(self, experiment):
        name, spec = experiment["metadata"]["name"], experiment["spec"]
        trials = [t for t in self._api.items(self.trials) if t["metadata"]["labels"][EXPERIMENT] == name]
        running = [trial for trial in trials if "status" not in trial and not self._conclude(trial, spec)]
        spaces = {parameter["name"]: parameter["feasibleSpace"]["list"] for parameter in spec["parameters"]}
        grid = list(itertools.product(*spaces.values()))[: spec.get("maxTrialCount")]
        if len(trials) < len(grid) and len(running) < spec["parallelTrialCount"]:
            self._create_trial(experiment, dict(zip(spaces, grid[len(trials)], strict=True)))
        elif not running and "status" not in experiment:
            ending = _condition("Succeeded", reason="ExperimentMaxTrialsReached")
            self._api("PATCH", f"{self.experiments}/{name}/status", {"status": ending})

    def _create_trial(self, experiment, values):
        owner, template = experiment["metadata"], experiment["spec"]["trialTemplate"]
        name = f"{owner['name']}-{secrets.token_hex(4)}"
        job = substituted(template, values, name, self._namespace)
        pod = job["spec"]["template"]
        pod.setdefault("metadata", {}).setdefault("labels", {}).update({TRIAL: name, EXPERIMENT: owner["name"]})
        (primary,) = (c for c in pod["spec"]["containers"] if c["name"] == template["primaryContainerName"])
        label = {"fieldRef": {"fieldPath": f"metadata.labels['{TRIAL}']"}}
        primary.setdefault("env", []).append({"name": "KATIB_TRIAL_NAME", "valueFrom": label})
        if experiment["spec"]["metricsCollectorSpec"]["collector"]["kind"] == "StdOut":
            words = [*primary["command"], *primary.pop("args", ()), f"1>{self._image.parent}/{name}.metrics 2>&1"]
            primary["command"] = ["sh", "-c", " ".join([*words, "&& echo completed"])]
        self._api("POST", self.jobs, job)
        owners = [{"apiVersion": experiment["apiVersion"], "kind": "Experiment", "name": owner["name"]}]
        metadata = {"name": name, "labels": {EXPERIMENT: owner["name"]}}
        metadata["ownerReferences"] = [reference | {"uid": owner["uid"]} for reference in owners]
        spec = {"parameterAssignments": [{"name": key, "value": value} for key, value in values.items()]}
        trial = {"apiVersion": experiment["apiVersion"], "kind": "Trial", "metadata": metadata, "spec": spec}
        self._api("POST", self.trials, trial)

    def _conclude(self, trial, spec):
        name, metric = trial["metadata"]["name"], spec["objective"]["objectiveMetricName"]
        conditions = self._api("GET", f"{self.jobs}/{name}").json()["status"].get("conditions", ())
        if not (ended := {c["type"] for c in conditions if c["status"] == "True"} & {"Complete", "Failed"}):
            return False
        log = self._image.parent / f"{name}.metrics"
        rows = parse_text(log.read_text()) if log.exists() else self._database.values(name)
        values = [value for found, value in rows if found == metric]
        status = _condition("Failed" if "Failed" in ended else "Succeeded" if values else "MetricsUnavailable")
        if values and "Complete" in ended:
            reduced = {"min": min(values, key=float), "max": max(values, key=float), "latest": values[-1]}
            status["observation"] = {"metrics": [{"name": metric, **reduced}]}
        self._api("PATCH", f"{self.trials}/{name}/status", {"status": status})
        return True

    def _run(self, pod):
        name, container = pod["metadata"]["name"], pod["spec"]["containers"][0]
        if name not in self._processes:
            variables = self._resolved(pod, container)
            command = [expand(word, variables) for word in (*container["command"], *container.get("args", ()))]
            with open(self._image.parent / f"{name}.log", "w") as log:
                self._processes[name] = subprocess.Popen(
                    command, cwd=self._image, env=os.environ | self._variables | variables, stdout=log, stderr=log
                )
        elif pod["status"]["phase"] == "Pending" and (code := self._processes[name].poll()) is not None:
            ended = {"name": container["name"], "state": {"terminated": {"exitCode": code % 256}}}
            status = {"phase": "Failed" if code else "Succeeded", "containerStatuses": [ended]}
            self._api("PATCH", f"{self.pods}/{name}/status", {"status": status})

    def _resolved(self, pod, container):
        metadata, variables = pod["metadata"], {}
        fields = {f"metadata.{field}": metadata[field] for field in ("name", "namespace", "uid")}
        fields |= {f"metadata.labels['{label}']": value for label, value in metadata["labels"].items()}
        for entry in container.get("env", ()):
            source = entry.get("valueFrom")
            value = fields[source["fieldRef"]["fieldPath"]] if source else expand(entry.get("value", ""), variables)
            variables[entry["name"]] = value
        return variables


def _condition(kind, **more):
    return {"conditions": [{"type": kind, "status": "True", **more}]}
