"""Plain KFP pipelines, swept on a real KFP backend.

The suite's image serves for the trials and for the tasks, unless TEST_LIGHT_IMAGE or TEST_TASK_IMAGE names another.
"""

import collections
import os

import pytest

from kubeflow_adapter import Lineage
from tests.end_to_end.pods.kubectl import until
from tests.support.workspace import choices

pytestmark = pytest.mark.upstream

OWN_LOOP = ("--scheduler", "kubernetes")


class PlainSite:
    def __init__(self, site, kfp):
        self.site, self._kfp = site, kfp
        self._image = os.environ.get("TEST_LIGHT_IMAGE") or site.image
        task_image = os.environ.get("TEST_TASK_IMAGE") or site.image
        self._shared = ("--image", self._image, "--env", f"TASK_IMAGE={task_image}", "--env", f"CLAIM={site.name}")

    def submit(self, pipeline, *options):
        site = self.site
        command = ("submit", f"plain/pipeline.py:{pipeline}", "experiment.yaml", "--wait", "--json", "--retain")
        places = ("-n", site.kube.namespace, "--root", f"minio://mlpipeline/{site.name}", "--store", site.pods_store)
        return site.folder.start(*command, *places, *self._kfp.option, *self._shared, *options)

    def promote(self, *options):
        command = ("promote", "plain/pipeline.py:grid", self.site.name, "--json", "--store", self.site.store)
        return self.site.folder.cli(*command, *self._shared, *options)

    def runs(self):
        return self._kfp.runs_in(self.site.name)


def tasks_in(runs):
    return collections.Counter(run["display_name"].split()[0] for run in runs)


@pytest.fixture
def plain(kfp, new_site):
    site = new_site(namespace=kfp.kube.namespace)
    site.kube("apply", "--filename=-", text=site.folder.cli("rbac", "-n", site.kube.namespace).out)
    yield PlainSite(site, kfp)
    for job in site.kube("get", "jobs", "--output=name").split():
        if site.name in job:
            site.kube("delete", job, "--ignore-not-found", "--wait=false")


def test_a_grid_runs_each_shared_task_once_and_promote_deploys_the_model_that_was_measured(kfp, plain):
    site = plain.site
    site.experiment(choices("scale", 1, 2), choices("rate", 0.25, 0.5, 1.0), parallelTrialCount=3)
    submitted = plain.submit("grid", *OWN_LOOP, "--deploy", "deploy").wait(0)

    assert tasks_in(plain.runs()) == {"load": 1, "prepare": 2, "train": 6}
    assert submitted.err.count("can change under its name") == 1
    swept = site.stored()
    assert {(t.parameters["scale"], t.parameters["rate"]): t.metrics["score"] for t in swept.trials} == {
        (scale, rate): 6 * scale - abs(rate - 0.5) for scale in (1, 2) for rate in (0.25, 0.5, 1.0)
    }
    assert (sum(t.computed for t in swept.trials), sum(t.reused for t in swept.trials)) == (9, 9)
    steps = Lineage(site.store).trace(swept.best_trial.model).steps
    assert [step.node for step in steps] == ["load", "prepare", "train"]
    task_of_pod = {pod: run["display_name"].split()[0] for run in plain.runs() for pod in kfp.pods(run["run_id"])}
    assert [task_of_pod[step.computed_by.pod] for step in steps] == ["load", "prepare", "train"]
    assert steps[-1].pod in kfp.pods(steps[-1].kfp_run_id)
    assert steps[-1].pod in site.folder.cli("trace", swept.best_trial.model, "--store", site.store).out
    impact = site.folder.cli("impact", steps[0].made()[0].uri, "--store", site.store).out
    assert all(trial.name in impact for trial in swept.trials)
    site.folder.cli("report", site.name, "--store", site.store, "-o", "report.html")
    assert swept.best in (site.folder / "report.html").read_text()
    assert "served" not in site.shell("ls")

    promoted = plain.promote().json
    assert site.shell("cat served") == f"12 2 0.5 {steps[-1].pod}"
    assert promoted["steps"][-1]["pod"] in kfp.pods(promoted["steps"][-1]["kfp_run_id"])

    loser = next(t for t in swept.trials if t.parameters == {"scale": 1, "rate": 1.0})
    plain.promote("--trial", loser.name)
    assert site.shell("cat served").startswith("6 1 1")
    assert tasks_in(plain.runs()) == {"load": 1, "prepare": 2, "train": 6}


def test_a_loop_is_shared_and_text_and_secrets_arrive_as_they_are(plain):
    site, text = plain.site, "$$ $(KFP_POD_NAME) {{ name }}"
    site.kube("create", "secret", "generic", site.name, "--from-literal=token=s3cret")
    site.experiment(choices("text", text, "fail"), parallelTrialCount=2, maxFailedTrialCount=2)
    options = ("--env", f"WORDS={text}", "--secret", f"TOKEN={site.name}/token", "--restricted")
    plain.submit("loop", *OWN_LOOP, *options, "--service-account", "kubeflow-adapter-trial").wait(0)

    assert tasks_in(plain.runs()) == {"fit.0": 1, "fit.1": 1, "gather": 2, "measure": 2}
    good, failed = sorted(site.stored().trials, key=lambda trial: trial.state == "failed")
    lengths = {"text_length": len(text), "variable_length": len(text), "token_length": 6}
    assert good.metrics.items() >= {"score": 3 + len(text) / 100, **lengths}.items()
    assert failed.failed_step == "measure"
    assert "ValueError: it was told to fail, and knows $TOKEN" in failed.error
    log = site.folder.cli("logs", failed.name, "--store", site.store).out
    assert "Traceback" in log and "s3cret" not in log


def test_under_katib_a_trial_has_a_claim_of_its_own_and_runs_no_exit_handler(katib, plain):
    site = plain.site
    storage_class = site.kube.one("persistentvolumeclaim", site.name)["spec"].get("storageClassName", "")
    site.experiment(choices("size", 3), metric="read.Output")
    submitted = plain.submit("claims", "--env", f"STORAGE_CLASS={storage_class}").wait(0)

    assert submitted.json["trials"][0]["metrics"] == {"read.Output": 3}
    assert "every trial computes write, because it mounts a volume claim" in submitted.err
    assert tasks_in(plain.runs()) == dict.fromkeys(("createpvc", "write", "read", "deletepvc"), 1)
    assert "status" not in site.shell("ls")


def test_deleting_the_sweep_ends_its_kfp_run(kfp, plain):
    site = plain.site
    site.experiment(choices("seconds", 3600), metric="sleep.Output")
    submitted = plain.submit("slow", *OWN_LOOP)
    (run,) = until(plain.runs, 600)
    until(lambda: any("container-impl" in pod for pod in kfp.pods(run["run_id"])))
    site.kube("delete", "job", site.name)
    submitted.wait(1)
    until(lambda: kfp.state(run["run_id"]) == "FAILED")
