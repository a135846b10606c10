"""A namespace that `provision` has set up, as seen by a user who has only our role."""

import json
import os
import shlex
from pathlib import Path

from tests.end_to_end.pods.kubectl import Kubectl, until
from tests.support.katib import EXPERIMENT, TRIAL

VOLUME = "/mnt/kubeflow-adapter"


class Team:
    """`admin` may do anything there. `folder` and `kube` are the user's."""

    def __init__(self, admin, image, folder):
        self.admin, self.image, self.folder, self.name = admin, image, folder, admin.namespace
        self.here = ("-n", self.name)
        self.kube = Kubectl(str(folder.folder.with_name("user.kubeconfig")), self.name)

    def provision(self, *options):
        # The node reaches no registry, and its images have this machine's programs.
        image = self.image if os.environ.get("TEST_ON_NODE") else os.environ.get("TEST_DATABASE_IMAGE")
        options += ("--database-image", image) if image else ()
        account = f"system:serviceaccount:{self.name}:user"
        done = self.folder.cli(
            "provision", *self.here, "--apply", "--user", account, *options, KUBECONFIG=self.admin.kubeconfig
        )
        self.admin("create", "serviceaccount", "user", check=False)
        config = json.loads(self.admin("config", "view", "--raw", "--flatten", "--minify", "--output=json"))
        config["users"][0]["user"] = {"token": self.admin("create", "token", "user", "--duration=2h").strip()}
        Path(self.kube.kubeconfig).write_text(json.dumps(config))
        self.folder.variables["KUBECONFIG"] = self.kube.kubeconfig
        return done

    def cli(self, *arguments, **rest):
        return self.folder.cli(*arguments, *self.here, **rest)

    def submit(self, pipeline, experiment, *options, **variables):
        """Start `submit --wait`."""
        command = ("submit", pipeline, experiment, *self.here, "--image", self.image, "--wait")
        return self.folder.start(*command, *options, **variables)

    def run_printed(self, text, after, **rest):
        """Run the command that ends a line of our own output."""
        program, *words = shlex.split(text.partition(after)[2].splitlines()[0])
        return self.folder.cli(*words, **rest) if program == "kubeflow-adapter" else self.kube(*words)

    def shell(self, script):
        """Run commands in the volume."""
        if not self.admin("get", "pod", "shell", "--ignore-not-found"):
            amounts = {"cpu": "50m", "memory": "64Mi"}
            container = {"name": "shell", "image": self.image, "command": ["sleep", "9999"]}
            container |= {"volumeMounts": [{"name": "v", "mountPath": VOLUME}], "resources": {"limits": amounts}}
            volumes = [{"name": "v", "persistentVolumeClaim": {"claimName": "kubeflow-adapter"}}]
            spec = {"containers": [container], "volumes": volumes, "terminationGracePeriodSeconds": 0}
            self.admin.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "shell"}, "spec": spec})
            self.admin("wait", "--for=condition=Ready", "pod/shell", "--timeout=300s")
        return self.admin("exec", "shell", "--", "sh", "-c", f"cd {VOLUME} && {script}")

    def trial_pod(self, phase="Running", other_than=()):
        def found():
            pods = self.admin.items("pods", f"--selector={TRIAL}", f"--field-selector=status.phase={phase}")
            return next((name for pod in pods if (name := pod["metadata"]["name"]) not in other_than), None)

        return until(found)

    def print_logs(self):
        """pytest shows them if the test fails."""
        print(self.admin("get", "jobs,pods", check=False))
        for ours in (EXPERIMENT, "app=kubeflow-adapter-db"):
            print(self.admin("logs", f"--selector={ours}", "--prefix", "--tail=25", "--ignore-errors", check=False))
