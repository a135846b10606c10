"""Trials in real pods. These need little of Katib, so they also run on our own node, with a stand-in for it."""

import shlex

import pytest
import yaml

from kubeflow_adapter import Lineage
from tests.end_to_end.pods.kubectl import condition_of, until
from tests.end_to_end.pods.site import VOLUME
from tests.support.katib import TRIAL, as_katib_would_run
from tests.support.workspace import choices

pytestmark = pytest.mark.usefixtures("katib")

IMPATIENT = {"KUBEFLOW_ADAPTER_CLUSTER_PATIENCE": "20"}


def test_a_sweep_shares_its_steps_and_its_winner_is_promoted_and_traced_to_real_pods(site):
    site.experiment(choices("rate", 0.2, 0.4), parallelTrialCount=2)
    awkward = ("--env", 'MODE=$(A) "b"')
    swept = site.submit(*awkward).wait(0).json
    pods = {pod["metadata"]["labels"][TRIAL]: pod["metadata"]["name"] for pod in site.trial_pods()}

    assert site.calls() == {"Load": 1, "Prepare": 1, "Train": 2}
    assert "serving" not in site.shell("ls")
    stored = site.stored()
    assert (stored.best, stored.namespace) == (swept["best"], site.kube.namespace)
    assert (stored.best_trial.parameters, stored.best_trial.metrics) == ({"rate": 0.2}, {"score": 13 + len('$(A) "b"')})
    assert {trial["name"]: trial["metrics"] for trial in swept["trials"]} == {t.name: t.metrics for t in stored.trials}

    assert site.promote(*awkward).computed - {"Baseline"} == {"Judge", "Pusher"}
    traced = site.trace_of_served_model()
    assert traced.json["trial"]["name"] == swept["best"]
    assert traced.steps["Train"]["computed_by"]["pod"] == pods[swept["best"]]
    assert site.kube.one("pod", traced.steps["Pusher"]["pod"])["metadata"]["name"].startswith("promote-")


def test_a_failed_step_is_not_tried_again_and_the_hint_shows_its_log(site):
    site.experiment(choices("rate", 0.2))
    site.shell("touch fail-Train")
    assert site.submit().wait(1).json["trials"][0]["state"] == "failed"
    assert len(site.trial_pods()) == 1
    shown = site.folder.cli("trials", site.name, "--store", site.store).out
    site.delete_experiment()
    hint = shlex.split(shown.partition("Log: kubeflow-adapter ")[2].splitlines()[0])
    assert "ValueError: Train was told to fail" in site.folder.cli(*hint).out


def test_restricted_pods_run_on_a_root_that_another_user_has_written_to(new_site):
    site = new_site(labels={"pod-security.kubernetes.io/enforce": "restricted"})
    site.experiment(choices("rate", 0.2, 0.4))
    written = yaml.safe_load(site.manifest("--restricted"))
    for user, rate in ((2000, "0.4"), (1000, "0.2")):
        # Without Katib, whose suggestion pod is restricted only if the cluster's admin has made it so.
        job = as_katib_would_run(written, {"rate": rate}, f"{site.name}-{user}")
        pod = job["spec"]["template"]["spec"]
        assert pod["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
        pod["securityContext"] |= {"runAsUser": user, "runAsGroup": user}
        site.kube.create(job)
        name = job["metadata"]["name"]
        assert until(lambda name=name: condition_of(site.kube.one("job", name), "Complete", "Failed")) == "Complete"

    assert site.calls() == {"Load": 1, "Prepare": 1, "Train": 2}
    said = site.folder.cli("why", f"{site.name}-1000", "Train", "--store", site.store).out
    assert "It was watched by its system calls" in said or "It was watched by the coarse rule, since" in said
    assert "Pusher" in site.promote().computed


def test_a_trial_resumes_after_its_pods_are_deleted_during_imports_and_in_a_step(site):
    site.experiment(choices("rate", 0.2))
    site.shell("touch hold-Train")
    submitted = site.submit()
    first = site.running_trial_pod()
    until(lambda: any(sweep.trials for sweep in Lineage(site.store).experiments()))
    site.kube("delete", "pod", first, "--grace-period=600", "--timeout=120s")  # It must end by itself.
    (trial,) = site.stored().trials
    assert (trial.state, trial.pod, site.calls()) == ("failed", first, {})
    assert "deleted, evicted, or past its deadline" in trial.error

    second = site.running_trial_pod(other_than=[first])
    until(lambda: site.calls()["Train"])
    assert site.stored().trials[0].state == "running"
    site.kube("delete", "pod", second, "--grace-period=600", "--timeout=120s")
    site.shell("rm hold-Train")

    assert submitted.wait(0).json["best"] == site.stored().best == trial.name
    assert site.calls() == {"Load": 1, "Prepare": 1, "Train": 2}
    assert "waiting for" not in site.kube("logs", site.stored().best_trial.pod)  # The lease was freed.


def test_a_trial_that_runs_out_of_memory_is_stored_as_failed(site):
    site.experiment(choices("rate", 0.2))
    site.shell("touch swell-Train")
    site.submit("--memory", "2Gi", "--retries", "0").wait(1)
    # Where the kernel kills every process of the container, as under cgroup v2, none is left to say so.
    (trial,) = until(lambda: [trial for trial in site.stored().trials if trial.state != "running"])
    assert trial.failed_step == "Train"
    assert (trial.state, "lack of memory" in trial.error) in (("failed", True), ("silent", False))


def test_a_trial_past_its_deadline_is_stored_as_failed(site):
    site.experiment(choices("rate", 0.2))
    site.shell("touch hold-Load")
    site.submit("--deadline", "20").wait(1)
    (trial,) = until(lambda: [trial for trial in site.stored().trials if trial.state != "running"], 60)
    assert (trial.state, "past its deadline" in trial.error) == ("failed", True)


def test_a_store_that_is_away_as_the_pod_starts_does_not_fail_the_trial(site):
    site.experiment(choices("rate", 0.2))
    site.kube("label", "pod", site.name, "server=away", "--overwrite")
    submitted = site.submit("--retries", "0")
    until(lambda: "Waiting for the store" in site.kube("logs", site.running_trial_pod()))
    site.kube("label", "pod", site.name, f"server={site.name}", "--overwrite")
    assert submitted.wait(0).json["best"] == site.stored().best


def test_a_wait_that_is_stuck_says_on_what_and_ends(site):
    site.experiment(choices("rate", 0.2))
    *_, warning, error = site.submit("--image", image := "localhost/absent:1", **IMPATIENT).wait(1).err.splitlines()
    assert (warning.startswith("Warning"), image in warning) == (True, True)
    assert (f"kubectl delete experiment {site.name}" in error, image in error) == (True, True)


def test_what_the_namespace_lacks_is_refused_before_anything_is_made(site):
    site.experiment(choices("rate", 0.2))
    lacking = ("--volume", "absent:/mnt/absent", "--secret", "TOKEN=absent/token", "--service-account", "absent")
    said = site.submit(*lacking).wait(2).err
    assert all(f"has no {kind} absent" in said for kind in ("claim", "Secret", "service account"))
    assert not site.kube.items("experiments.kubeflow.org")


def test_a_manifest_can_be_applied_over_itself_and_once_deleted_it_begins_anew_on_new_data(site):
    site.shell("touch hold-Judge")
    for count in (1, 2):
        site.experiment(choices("rate", 0.2, 0.4), maxTrialCount=count)
        site.kube("apply", "--filename=-", text=(written := site.manifest("--until", "Judge")))
        until(lambda: site.calls()["Judge"])
    site.shell("rm hold-Judge")
    site.wait_for_experiment()
    before = site.stored()

    site.delete_experiment()
    site.shell(f"echo 100 >> {VOLUME}/data/numbers.txt")
    site.kube("apply", "--filename=-", text=written)
    site.wait_for_experiment()
    after = site.stored()
    assert (len(before.trials), len(after.trials)) == (2, 2)
    assert (before.best_trial.metrics, after.best_trial.metrics) == ({"score": 13}, {"score": 213})
