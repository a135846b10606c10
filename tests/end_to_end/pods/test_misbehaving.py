"""A cluster that is full, evicts, queues or loses a node. Each trial is counted once, and no finished step is lost."""

import json

import pytest

from tests.end_to_end.pods import project
from tests.end_to_end.pods.kubectl import until
from tests.support.katib import TRIAL
from tests.support.workspace import choices

OURS = ("--scheduler", "kubernetes", "--trial-kind", "job", "--json")
HELD = ("--param", "seconds=900")


@pytest.fixture
def submit(team):
    team.provision()
    team.folder.experiment(choices("rate", 1))
    return lambda *options, **variables: team.submit(project.PACED, "experiment.yaml", *OURS, *options, **variables)


def check(team, submitted, rates):
    trials = submitted.wait(0).json["trials"]
    assert [(trial["parameters"]["rate"], trial["state"]) for trial in trials] == [(r, "succeeded") for r in rates]
    makers = {team.cli("trace", trial["model"], "--json").steps["prepare"]["computed_by"]["pod"] for trial in trials}
    assert len(makers) == 1
    return makers.pop()


def pod_in_training(team, other_than=()):
    pod = team.trial_pod(other_than=other_than)
    until(lambda: "training at" in team.admin("logs", pod))
    return pod


def test_trials_take_turns_under_a_quota_on_jobs_even_if_they_were_to_be_retained(team, submit):
    team.admin("create", "quota", "few", "--hard=count/jobs.batch=1")
    assert "count/jobs.batch=1, too little" in submit().wait(2).err
    team.admin("patch", "quota", "few", "--patch", json.dumps({"spec": {"hard": {"count/jobs.batch": "2"}}}))
    until(lambda: team.admin.one("quota", "few")["status"]["hard"] == {"count/jobs.batch": "2"})
    team.folder.experiment(choices("rate", 1, 2, 3))
    check(team, submitted := submit("--retain"), [1, 2, 3])
    assert "exceeded quota: few" in submitted.err


def test_a_quota_that_demands_limits_is_refused_at_once_and_passed_with_the_flags_that_it_names(team, submit):
    team.admin("create", "quota", "limits", "--hard=limits.cpu=4,limits.memory=8Gi")
    assert "Give --cpu and --memory" in submit().wait(2).err
    assert not team.admin.items("jobs")
    check(team, submit("--cpu", "0.5", "--memory", "1Gi"), [1])


def test_evictions_use_up_no_retry(team, submit):
    submitted = submit(*HELD, "--retries", "0")
    first = pod_in_training(team)
    team.shell("touch go")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": first}}
    url = f"/api/v1/namespaces/{team.name}/pods/{first}/eviction"
    team.admin("create", "--raw", url, "--filename=-", text=json.dumps(eviction))
    assert check(team, submitted, [1]) == first


def test_a_pod_that_is_stuck_in_terminating_is_replaced(team, submit):
    submitted = submit(*HELD, "--retries", "0")
    first = pod_in_training(team)
    team.shell("touch go")
    (node,) = (found["metadata"]["name"] for found in team.admin.items("nodes"))
    team.admin("cordon", node)
    try:  # The trial's next pod goes to a node that has no kubelet, and so will never confirm its end.
        team.admin.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": team.name}})
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": first}}
        pods = f"/api/v1/namespaces/{team.name}/pods"
        team.admin("create", "--raw", f"{pods}/{first}/eviction", "--filename=-", text=json.dumps(eviction))
        lost = team.trial_pod("Pending")
        binding = {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": lost}, "target": {"name": team.name}}
        team.admin("create", "--raw", f"{pods}/{lost}/binding", "--filename=-", text=json.dumps(binding))
        team.admin("patch", "pod", lost, "--subresource=status", "--patch", '{"status": {"phase": "Running"}}')
        team.admin("delete", "pod", lost, "--wait=false")
        team.admin("uncordon", node)
        assert check(team, submitted, [1]) == first
    finally:
        team.admin("uncordon", node)
        team.admin("delete", "node", team.name, "--ignore-not-found")
    assert f"the pod {lost} was stuck in Terminating" in submitted.err


def test_a_job_that_a_queue_holds_back_is_said_to_be_queued(team, submit):
    submitted = submit(*HELD, "--retries", "0", KUBEFLOW_ADAPTER_CLUSTER_PATIENCE="60")
    first = pod_in_training(team)
    team.shell("touch go")
    (job,) = team.admin("get", "jobs", f"--selector={TRIAL}", "--output=name").split()
    team.admin("patch", job, "--patch", '{"spec": {"suspend": true}}')
    until(lambda: "it is suspended, as by Kueue" in submitted.err)
    team.admin("patch", job, "--patch", '{"spec": {"suspend": false}}')
    assert check(team, submitted, [1]) == first
