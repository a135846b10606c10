"""What one test has on the cluster: a shared volume and a store, and on this machine, the project's folder."""

import collections
import contextlib
import secrets

import yaml

from kubeflow_adapter import Lineage
from tests.end_to_end.pods import kubectl, project
from tests.end_to_end.pods.kubectl import condition_of, until
from tests.support.katib import EXPERIMENT, TRIAL
from tests.support.servers import METADATA_SERVER
from tests.support.workspace import experiment

VOLUME = "/mnt/shared"
SERVING = f"{VOLUME}/serving"

TOY_OPTIONS = (
    *("--env", f"TOY_FOLDER={VOLUME}", "--arg", f"data={VOLUME}/data"),
    *("--param", f"Pusher.push_destination.filesystem.base_directory={SERVING}"),
)
OPTIONS = {
    project.TOY: TOY_OPTIONS,
    project.TINY: ("--arg", f"serving={SERVING}"),
    project.PENGUINS: ("--arg", f"serving={SERVING}"),
    project.PACED: (),
    project.FLAKY: ("--env", f"TOY_FOLDER={VOLUME}"),
}


class Site:
    """Its claim, its store, and its Experiment all have its `name`, which is new for each test."""

    def __init__(self, kube, image, folder):
        self.kube, self.image, self.folder = kube, image, folder
        self.name = f"test-{secrets.token_hex(4)}"
        self.pods_store, self.store = f"grpc://{self.name}.{kube.namespace}:8080", None
        folder.variables["KUBECONFIG"] = kube.kubeconfig

    @contextlib.contextmanager
    def set_up(self):
        # On one node, as under kind, several pods can share a volume of any kind.
        mode = "ReadWriteOnce" if len(self.kube.items("nodes")) == 1 else "ReadWriteMany"
        wanted = {"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}}
        claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": self.name}, "spec": wanted}
        serve = ["python3", "-c", METADATA_SERVER.read_text(), "0.0.0.0:8080", "/tmp/store.sqlite"]
        mounted = {
            "volumes": [{"name": "shared", "persistentVolumeClaim": {"claimName": self.name}}],
            "volumeMounts": [{"name": "shared", "mountPath": VOLUME}],
        }
        self.kube.create(claim, *kubectl.server(self.name, self.image, 8080, serve, **mounted))
        self.kube("wait", "--for=condition=Ready", f"pod/{self.name}", "--timeout=600s")
        self.shell("cp -r /app/toy/data data && touch calls.log && chmod -R a+rwX data calls.log")
        with self.kube.forwarding(self.name, 8080) as address:
            self.store = f"grpc://{address}"
            yield self

    def remove(self):
        """For a site in a namespace that has to stay."""
        for kind in ("experiments.kubeflow.org", "service,pod,secret,persistentvolumeclaim"):
            self.kube("delete", kind, self.name, "--ignore-not-found", "--wait=false", check=False)

    def shell(self, script):
        """Run commands in the shared volume."""
        return self.kube("exec", self.name, "--", "sh", "-c", f"cd {VOLUME} && {script}")

    def calls(self):
        """How often each step of the toy has been entered."""
        return collections.Counter(line.split()[0] for line in self.shell("cat calls.log").splitlines())

    def experiment(self, *parameters, **spec):
        written = experiment(*parameters, name=self.name, **{"parallelTrialCount": 1, **spec})
        self.folder.write("experiment.yaml", yaml.safe_dump(written))

    def options(self, pipeline):
        places = ("--volume", f"{self.name}:{VOLUME}", "--root", f"{VOLUME}/root", "--store", self.pods_store)
        return ("--image", self.image, *places, *OPTIONS[pipeline])

    def submit(self, *options, pipeline=project.TOY, **variables):
        """Start `submit --wait`."""
        command = ("submit", pipeline, "experiment.yaml", "--wait", "--json", "--retain", "-n", self.kube.namespace)
        return self.folder.start(*command, *self.options(pipeline), *options, **variables)

    def manifest(self, *options, pipeline=project.TOY):
        return self.folder.cli("manifest", pipeline, "experiment.yaml", *self.options(pipeline), *options).out

    def wait_for_experiment(self):
        until(lambda: condition_of(self.kube.one("experiments.kubeflow.org", self.name), "Succeeded", "Failed"), 900)

    def delete_experiment(self):
        """As the manual says to do before the same name is applied again."""
        self.kube("delete", "experiments.kubeflow.org", self.name, "--cascade=foreground")
        self.kube("wait", "--for=delete", "pod", "-l", f"katib.kubeflow.org/suggestion={self.name}", "--timeout=2m")

    def promote(self, *options, pipeline=project.TOY, **rest):
        command = ("promote", pipeline, self.name, "--json", "--store", self.store, "--image", self.image)
        return self.folder.cli(*command, *OPTIONS[pipeline], *options, **rest)

    def stored(self):
        return Lineage(self.store).trials(self.name)

    def trace_of_served_model(self):
        return self.folder.cli(
            "trace", f"{SERVING}/{self.shell('ls serving').split()[-1]}", "--store", self.store, "--json"
        )

    def trial_pods(self):
        """Oldest first."""
        pods = self.kube.items("pods", f"--selector={EXPERIMENT}={self.name},{TRIAL}")
        return sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"])

    def running_trial_pod(self, other_than=()):
        def running():
            names = [pod["metadata"]["name"] for pod in self.trial_pods() if pod["status"]["phase"] == "Running"]
            return next((name for name in names if name not in other_than), None)

        return until(running)

    def print_logs(self):
        """pytest shows them if the test fails."""
        print(self.kube("get", "pods", check=False))
        ours = f"--selector={EXPERIMENT}={self.name}"
        print(self.kube("logs", ours, "--all-containers", "--prefix", "--tail=25", "--ignore-errors", check=False))
