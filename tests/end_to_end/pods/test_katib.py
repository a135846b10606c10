"""Sweeps under the real Katib: its webhooks, suggestion services, sidecar and early stopping."""

import json

import pytest
import yaml

from tests.end_to_end.pods import project
from tests.end_to_end.pods.kubectl import condition_of, until
from tests.support.katib import EXPERIMENT, TRIAL
from tests.support.workspace import choices

pytestmark = pytest.mark.upstream

LOSS = {"metric": "loss", "objective": {"type": "minimize"}}
RATES = {"name": "learning_rate", "parameterType": "double", "feasibleSpace": {"min": "0.01", "max": "0.2"}}
STATES = {"Succeeded": "succeeded", "EarlyStopped": "early_stopped", "Failed": "failed"}


def collector(kind, file_format=None):
    file = {"kind": "File", "path": "/var/log/katib/tiny.log", "format": file_format}
    return {"collector": {"kind": kind}, **({"source": {"fileSystemPath": file}} if file_format else {})}


def katibs_view(site):
    """Each trial's state, and the best trial."""
    trials = site.kube.items("trials.kubeflow.org", f"--selector={EXPERIMENT}={site.name}")
    best = site.kube.one("experiments.kubeflow.org", site.name)["status"]["currentOptimalTrial"]["bestTrialName"]
    return {trial["metadata"]["name"]: STATES.get(condition_of(trial, *STATES)) for trial in trials}, best


def our_view(site):
    stored = site.stored()
    return {trial.name: trial.state for trial in stored.trials}, stored.best


def test_the_penguins_are_tuned_promoted_and_traced(site):
    site.folder.edit("experiment.yaml", "name: penguins", f"name: {site.name}")
    swept = site.submit(pipeline=project.PENGUINS).wait(0).json
    stored, (states, best) = site.stored(), katibs_view(site)
    pods = {pod["metadata"]["labels"][TRIAL]: pod["metadata"]["name"] for pod in site.trial_pods()}

    assert states == our_view(site)[0] == dict.fromkeys(pods, "succeeded")
    assert len(pods) == 6
    assert (sum(t.computed for t in stored.trials), sum(t.reused for t in stored.trials)) == (18, 24)
    # Of trials that tie, we choose the earliest, and Katib the first by name.
    scores = {trial.name: trial.metrics["accuracy"] for trial in stored.trials}
    assert scores[best] == scores[stored.best] == scores[swept["best"]] == max(scores.values())

    assert site.promote("--trial", best, pipeline=project.PENGUINS).computed == {"Pusher"}
    traced = site.trace_of_served_model()
    assert traced.steps["Trainer"]["computed_by"]["pod"] == pods[best]
    assert traced.steps["CsvExampleGen"]["computed_by"]["pod"] in pods.values()


@pytest.mark.parametrize(
    ("algorithm", "collecting"),
    [
        ("random", collector("Push")),
        ("grid", collector("StdOut")),
        ("tpe", collector("File", "TEXT")),
        ("multivariate-tpe", collector("File", "JSON")),
    ],
    ids=["random-Push", "grid-StdOut", "tpe-File", "multivariate-tpe-JSON"],
)
def test_katib_gets_the_numbers_that_we_stored(site, algorithm, collecting):
    # Katib's own grid drops the last of these three points, and never ends without a maxTrialCount.
    steps = RATES | {"feasibleSpace": {"min": "0.1", "max": "0.3", "step": "0.1"}}
    search = {"parameters": [steps]} if algorithm == "grid" else {"parameters": [RATES], "maxTrialCount": 3}
    site.experiment(**LOSS, **search, algorithm=algorithm, metricsCollectorSpec=collecting, parallelTrialCount=2)
    swept = site.submit(pipeline=project.TINY).wait(0).json

    assert {t["name"]: t["metrics"] for t in swept["trials"]} == {t.name: t.metrics for t in site.stored().trials}
    assert katibs_view(site) == our_view(site)
    assert (
        [trial.state for trial in site.stored().trials] == ["succeeded"] * len(site.trial_pods()) == ["succeeded"] * 3
    )
    assert sum(trial.computed for trial in site.stored().trials) == 2 + 3
    assert "Fit  computed" in site.kube("logs", site.stored().best_trial.pod)


def test_medianstop_and_trials_whose_steps_are_all_reused(site):
    """Fit reports all ten epochs at once, so it has ended by the time that Katib's sidecar decides to stop it."""
    stopping = {"algorithmName": "medianstop", "algorithmSettings": [{"name": "min_trials_required", "value": "1"}]}
    rates = choices("learning_rate", 0.2, 0.0001, 0.0002, 0.1)
    finished = []  # Katib's grid has a new order each time, so it may stop other trials in the second round.
    for _ in range(2):
        site.experiment(rates, **LOSS, earlyStopping=stopping)
        site.submit(pipeline=project.TINY).wait(0)
        states = until(lambda: katibs_view(site)[0] == our_view(site)[0] and our_view(site)[0], 30)
        assert set(states.values()) == {"succeeded", "early_stopped"}
        assert len(site.trial_pods()) == 4  # No pod failed and was started again.
        trials = site.stored().trials
        assert [trial.computed for trial in trials if trial.parameters in finished] == [0] * len(finished)
        finished = [trial.parameters for trial in trials if trial.state == "succeeded"]
        site.kube("delete", "experiments.kubeflow.org", site.name, "--cascade=foreground")


def test_under_the_sidecar_a_trial_resumes_after_deletion_and_after_running_out_of_memory(site):
    stopping = {"algorithmName": "medianstop", "algorithmSettings": [{"name": "min_trials_required", "value": "1"}]}
    site.experiment(choices("rate", 0.1, 0.3), earlyStopping=stopping)
    site.shell("touch hold-Judge")
    submitted = site.submit("--memory", "2Gi", "--until", "Judge")
    until(lambda: site.calls()["Judge"])
    # The second trial has stopping rules, under which Katib's wrapper would turn any death into status 1.
    site.shell("touch hold-Train && rm hold-Judge")
    until(lambda: site.calls()["Train"] == 2)
    site.kube("delete", "pod", site.trial_pods()[-1]["metadata"]["name"], "--grace-period=600", "--timeout=120s")
    assert (site.stored().trials[1].state, site.stored().trials[1].failed_step) == ("failed", "Train")
    site.shell("touch swell-Train && rm hold-Train")
    until(lambda: "lack of memory" in (site.stored().trials[1].error or "") or site.calls()["Train"] > 3)
    site.shell("rm swell-Train")

    submitted.wait(0)
    assert list(our_view(site)[0].values()) == list(katibs_view(site)[0].values()) == ["succeeded"] * 2
    assert site.calls()["Train"] == 4


def test_a_suggestion_service_that_fails_is_named(site):
    """Katib admits a range whose min is above its max, and its service then always raises."""
    site.experiment(RATES, **LOSS, algorithm="multivariate-tpe", maxTrialCount=1)
    command = ["submit", project.TINY, "experiment.yaml", "--wait", "-n", site.kube.namespace]
    script = f"""
        from kubeflow_adapter.cli import main
        from kubeflow_adapter.cluster.kubernetes_api import Kubernetes

        def create(self, document, create=Kubernetes.create):
            document["spec"]["parameters"][0]["feasibleSpace"] |= {{"min": "1"}}
            create(self, document)

        Kubernetes.create = create
        main({[*command, *site.options(project.TINY)]})
    """
    failed = site.folder.python(script, status=1, KUBEFLOW_ADAPTER_CLUSTER_PATIENCE="60")
    assert "suggestion service" in failed.err.splitlines()[-1]
    assert "Exception calling application" in failed.err.splitlines()[-1]


def test_an_injected_experiment_that_is_applied_again_trains_on_the_new_data(site):
    site.experiment(choices("rate", 0.2), maxTrialCount=1, metricsCollectorSpec=collector("Push"))
    own = yaml.safe_load((site.folder / "experiment.yaml").read_text())
    command = ["python3", "-m", "kubeflow_adapter", "run", project.TOY, "--root", "/mnt/shared/root"]
    command += ["--arg", "data=/mnt/shared/data", "--param", "rate=${trialParameters.rate}"]
    container = {"name": "main", "image": site.image, "command": command}
    container["volumeMounts"] = [{"name": "shared", "mountPath": "/mnt/shared"}]
    volumes = [{"name": "shared", "persistentVolumeClaim": {"claimName": site.name}}]
    pod = {"containers": [container], "volumes": volumes, "restartPolicy": "Never"}
    own["spec"]["trialTemplate"] = {
        "primaryContainerName": "main",
        "trialParameters": [{"name": "rate", "reference": "rate"}],
        "trialSpec": {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": {"spec": pod}}},
    }
    site.folder.write("own.yaml", json.dumps(own))
    injected = site.folder.cli("inject", "own.yaml", "--store", site.pods_store, "--env", "TOY_FOLDER=/mnt/shared").out
    scores = []
    for _ in range(2):
        site.kube("apply", "--filename=-", text=injected)
        site.wait_for_experiment()
        scores += [trial.metrics["score"] for trial in site.stored().trials]
        site.delete_experiment()
        site.shell("echo 100 >> data/numbers.txt")
    assert scores == [13, 213]
