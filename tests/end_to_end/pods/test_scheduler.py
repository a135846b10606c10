"""`--scheduler kubernetes`: our own loop in a Job, with real pods, and nothing of Katib's."""

import pytest

from kubeflow_adapter import search
from tests.end_to_end.pods.kubectl import condition_of, until
from tests.support.katib import TRIAL
from tests.support.workspace import choices

OWN_LOOP = ("--scheduler", "kubernetes")


@pytest.fixture
def plain_site(new_site):
    site = new_site(labels={"pod-security.kubernetes.io/enforce": "restricted"})
    site.kube("apply", "--filename=-", text=site.folder.cli("rbac", "-n", site.kube.namespace).out)
    return site


def loop_pod(site, other_than=None):
    def running():
        pods = site.kube.items("pods", f"--selector=job-name={site.name}")
        names = [pod["metadata"]["name"] for pod in pods if pod["status"]["phase"] == "Running"]
        return next((name for name in names if name != other_than), None)

    return until(running)


def test_the_loop_confirms_its_winner_in_pods(plain_site):
    plain_site.experiment(choices("buckets", 2), confirm={"top": 1, "repeats": 2})
    swept = plain_site.submit(*OWN_LOOP, "--restricted").wait(0).json
    (candidate,) = swept["confirmation"]["candidates"]
    assert (len(swept["trials"]), candidate["gain"], candidate["low"]) == (1, pytest.approx(1), None)
    assert plain_site.calls() == {"Load": 1, "Prepare": 1 + 2 * 2, "Train": 1 + 2 * 2}


def test_a_sweep_outlasts_the_loss_of_its_loop_and_of_a_trial(plain_site):
    site = plain_site
    stopping = {
        "algorithmName": "asha",
        "algorithmSettings": [{"name": "metric", "value": "curve"}, {"name": "type", "value": "maximize"}],
    }
    rate = {"name": "rate", **search.when({"buckets": [2]}, search.discrete([0.2, 0.9]))}
    starts = [{"buckets": 2, "rate": 0.2}]
    site.experiment(
        choices("buckets", 1, 2), rate, algorithm="pipeline-bayes", earlyStopping=stopping, startWith=starts
    )
    site.shell("touch hold-Train")
    submitted = site.submit(*OWN_LOOP, "--restricted", "--env", "TOY_EPOCHS=3")
    until(lambda: site.calls()["Train"])

    first_loop, first_pod = loop_pod(site), site.running_trial_pod()
    mapped = site.kube("exec", first_loop, "--", "cat", "/proc/1/maps")
    assert "ml_metadata" in mapped
    assert "tensorflow" not in mapped
    site.kube("delete", "pod", first_loop, first_pod, "--timeout=120s")
    loop_pod(site, other_than=first_loop)
    site.shell("rm hold-Train")

    swept = submitted.wait(0).json
    assert {tuple(trial["parameters"].values()): trial["state"] for trial in swept["trials"]} == {
        (2, 0.2): "succeeded",
        (2, 0.9): "early_stopped",
        (1,): "early_stopped",
    }
    assert swept["best"] == site.stored().best == swept["trials"][0]["name"]
    jobs = site.kube.items("jobs", f"--selector={TRIAL}")
    assert sorted(job["metadata"]["name"] for job in jobs) == sorted(trial["name"] for trial in swept["trials"])
    assert site.calls() == {"Load": 1, "Prepare": 2, "Train": 4}

    site.kube("delete", "job", site.name)
    until(lambda: not site.kube.items("jobs"))


def test_deleting_the_job_ends_its_running_trial_which_the_next_job_resumes(plain_site):
    site = plain_site
    site.experiment(choices("rate", 0.2), maxFailedTrialCount=1)
    site.shell("touch hold-Train")
    site.kube("apply", "--filename=-", text=site.manifest(*OWN_LOOP, "--restricted"))
    until(lambda: site.calls()["Train"])
    site.kube("delete", "job", site.name)
    until(lambda: [trial.state for trial in site.stored().trials] == ["failed"])
    site.shell("rm hold-Train")
    assert [trial["state"] for trial in site.submit(*OWN_LOOP, "--restricted").wait(0).json["trials"]] == ["succeeded"]
    assert site.calls() == {"Load": 1, "Prepare": 1, "Train": 2}


def test_a_manifest_goes_on_with_a_sweep_whose_store_is_reached_by_the_pods_address(plain_site):
    site, options = plain_site, (*OWN_LOOP, "--restricted")
    site.experiment(choices("rate", 0.2))
    site.shell("touch fail-Train")
    assert [trial["state"] for trial in site.submit(*options).wait(1).json["trials"]] == ["failed"]
    site.kube("delete", "job", site.name)
    site.shell("rm fail-Train")
    site.experiment(choices("rate", 0.2, 0.4))
    site.kube("apply", "--filename=-", text=site.manifest(*options, "--continue", "--retry-failed"))
    assert until(lambda: condition_of(site.kube.one("job", site.name), "Complete", "Failed"), 600) == "Complete"
    # As the printed commands do, this names the store by the pods' address.
    asked = site.folder.cli("trials", site.name, "-n", site.kube.namespace, "--store", site.pods_store, "--json")
    assert [(t["parameters"]["rate"], t["state"]) for t in asked.json["trials"]] == [
        (0.2, "succeeded"),
        (0.4, "succeeded"),
    ]
    assert [job["metadata"]["name"] for job in site.kube.items("jobs")] == [site.name]
