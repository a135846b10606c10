"""Sweeps on a real API server and job controller, with stand-ins for Katib, the kubelet and KFP's API."""

import contextlib
import os
import shutil

import pytest
import yaml

from kubeflow_adapter.lineage import Lineage
from tests.support import kfp_api, kubernetes, servers
from tests.support.katib import Katib, substituted
from tests.support.workspace import TOY, choices
from tests.support.zygote import eventually

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with kubernetes.control_plane(tmp_path_factory.mktemp("cluster")) as started:
        yield started


class Cluster:
    """A namespace, a database, a shared volume, and an image of the toy."""

    def __init__(self, api, toy, python3, db_manager, store, stack):
        api.install_katib()
        self.api, self.toy, self.store, self.namespace = api, toy, store, api.new_namespace()
        self.volume, token = toy.folder.with_name("volume"), toy.folder.with_name("token")
        shutil.copytree(toy / "data", self.volume / "data")
        token.write_text(kfp_api.TOKEN)
        self.image = toy.image()
        variables = {"PATH": f"{python3.parent}:{os.environ['PATH']}", "KF_PIPELINES_SA_TOKEN_PATH": str(token)}
        started = Katib(api, self.namespace, db_manager, self.image.folder, variables)
        self.katib = stack.enter_context(contextlib.closing(started))
        self.kfp = kfp_api.KfpApi(servers.peer("kfp"), python3, self.image.folder)
        stack.callback(self.kfp.close)
        self.places = ("--store", store, "--root", self.volume / "root", "--arg", f"data={self.volume / 'data'}")
        self.options = (
            *(*self.places, "--image", "team/model:1", "--volume", f"shared:{self.volume}"),
            *("--db-manager", db_manager.address, "--kfp-endpoint", self.kfp.url, "--service-account", "tuner"),
        )
        toy.variables["KUBECONFIG"] = api.kubeconfig(namespace=self.namespace)

    def submit(self, *options):
        return self.toy.start("submit", TOY, "experiment.yaml", "--wait", "--json", *self.options, *options)

    def pods(self):
        return [pod["metadata"] for pod in self.api.items(self.katib.pods)]


@pytest.fixture
def cluster(api, toy, python3, db_manager, postgresql, tmp_path):
    with contextlib.ExitStack() as stack:
        yield Cluster(api, toy, python3, db_manager, f"{postgresql[1]}/{tmp_path.name.lower()}", stack)


def test_each_obstacle_to_submitting_names_its_fix(api, toy):
    command = ("submit", TOY, "experiment.yaml", "--image", "i", "--root", "gs://bucket/root", "-n")
    admin, user = ({"KUBECONFIG": api.kubeconfig(name)} for name in ("admin", "user"))
    team, unlabelled = api.new_namespace(), api.new_namespace(labels={})
    api("DELETE", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/experiments.kubeflow.org", expect=None)
    eventually(lambda: not api("GET", f"{kubernetes.KATIB}/experiments", expect=None).ok)

    assert "Set KUBECONFIG" in toy.refusal(*command, team)
    assert "Install Katib" in toy.refusal(*command, team, **admin)
    api.install_katib()
    assert f"kubectl label namespace {unlabelled}" in toy.refusal(*command, unlabelled, **admin)
    assert f"kubeflow-adapter rbac -n {team}" in toy.refusal(*command, team, **user)

    roles = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{team}"
    for shipped in yaml.safe_load_all(toy.cli("rbac", "-n", team).out):
        group = f"/api/v1/namespaces/{team}" if shipped["apiVersion"] == "v1" else roles
        api("POST", f"{group}/{shipped['kind'].lower()}s", shipped, fieldValidation="Strict")
    binding = {"roleRef": {"kind": "Role", "name": "kubeflow-adapter"}, "subjects": [{"kind": "User", "name": "user"}]}
    api("POST", f"{roles}/rolebindings", {"metadata": {"name": "user"}, **binding})
    assert f"Created tuning in {team}" in toy.cli(*command, team, **user).out
    assert f"kubectl delete experiments tuning -n {team}" in toy.refusal(*command, team, **user)


@pytest.mark.parametrize("kind", ["job", "kfp"])
def test_a_job_with_every_option_passes_the_api_servers_validation(api, toy, kind):
    options = f"--trial-kind {kind} --image i --volume shared:/mnt --root /mnt/root --env EMPTY= --env N=007 --gpu 1"
    options += " --cpu 2 --secret A=keys/a --store-password-secret db/password --node-selector a=b --label c=d"
    options += " --image-pull-secret pull --service-account tuner --deadline 60 --retries 0"
    options = options.replace(" --label c=d --image-pull-secret pull", "") if kind == "kfp" else options
    template = toy.cli("manifest", TOY, "experiment.yaml", "--json", *options.split()).json["spec"]["trialTemplate"]
    job = substituted(template, {"buckets": "1", "rate": "0.1"})
    api("POST", "/apis/batch/v1/namespaces/default/jobs", job, dryRun="All", fieldValidation="Strict")


@pytest.mark.parametrize("kind", ["job", "kfp"])
def test_a_sweep_runs_shares_its_steps_and_is_promoted_on_the_cluster(cluster, toy, db_manager, kind):
    toy.experiment(choices("buckets", 1, 2), choices("rate", 0.2, 0.4))
    rehearsal = toy.sweep("--store", cluster.store, "--until", "Train").json
    swept = cluster.submit("--trial-kind", kind, "--env", 'MODE=$(A) "b"').wait(0).json
    pods = {pod["labels"]["job-name"]: pod["name"] for pod in cluster.pods()}
    if kind == "kfp":
        pods = {r["display_name"].split(".")[0]: f"kfp-pod-{r['run_id']}" for r in cluster.kfp.stored["runs"]}

    assert cluster.image.calls() == {"Load": 1, "Prepare": 2, "Train": 4, "Judge": 4}
    assert {line.split()[2] for line in (cluster.image / "calls.log").read_text().splitlines()} == set(pods)
    assert not (cluster.image / "serving").exists()
    cluster.api("DELETE", f"{cluster.katib.experiments}/tuning")
    stored = Lineage(cluster.store).trials("tuning")
    assert (stored.best, stored.namespace) == (swept["best"], cluster.namespace)
    assert stored.best_trial.parameters == {"buckets": 2, "rate": 0.2}
    assert stored.best_trial.metrics["score"] == max(t["metrics"]["score"] for t in rehearsal["trials"]) + len(
        '$(A) "b"'
    )
    assert [db_manager.values(t.name) for t in stored.trials] == [
        [("score", repr(t.metrics["score"]))] for t in stored.trials
    ]
    assert [sweep.best for sweep in Lineage(cluster.store).experiments()] == [rehearsal["best"], swept["best"]]

    promoted = toy.promote("--store", cluster.store, "--image", "team/model:1", "--env", 'MODE=$(A) "b"')
    traced = toy.cli("trace", cluster.image / "serving", "--store", cluster.store, "--json")
    assert promoted.computed <= {"Baseline", "Pusher"}
    assert traced.steps["Train"]["computed_by"]["pod"] == pods[swept["best"]]
    assert traced.steps["Pusher"]["pod"] in {pod["name"] for pod in cluster.pods()} - set(pods.values())
    assert traced.json["trial"]["name"] == swept["best"]


def test_a_manifest_applied_by_hand_reports_through_standard_output(cluster, toy):
    """Its trials reuse every step of the rehearsal, and report that step's metrics."""
    toy.experiment(choices("rate", 0.2, 0.4), earlyStopping={"algorithmName": "medianstop"})
    rehearsal = toy.sweep(*cluster.places).json
    written = toy.cli("manifest", TOY, "experiment.yaml", *cluster.options).out
    cluster.api("POST", cluster.katib.experiments, yaml.safe_load(written))
    eventually(lambda: "status" in cluster.api.items(cluster.katib.experiments)[0])

    observed = [trial["status"]["observation"]["metrics"][0] for trial in cluster.api.items(cluster.katib.trials)]
    assert {float(metric["latest"]) for metric in observed} == {t["metrics"]["score"] for t in rehearsal["trials"]}
    assert not cluster.image.calls()
    assert Lineage(cluster.store).trials("tuning", cluster.namespace).best_trial.parameters == {"rate": 0.2}


def test_if_every_trial_fails_the_status_is_1_whatever_katib_says(cluster, toy):
    toy.experiment(choices("rate", 0.2))
    (cluster.image / "fail-Train").touch()
    assert cluster.submit().wait(1).json["trials"][0]["state"] == "failed"
    (pod,) = cluster.pods()  # A step that failed is not tried again.
    shown = toy.cli("trials", "tuning", "--store", cluster.store).out
    assert "Train was told to fail" in shown
    assert f"kubectl logs -n {cluster.namespace} {pod['name']}" in shown


@pytest.mark.parametrize("kind", ["job", "kfp"])
def test_an_evicted_trial_resumes_and_waiting_outlasts_the_api_server(cluster, toy, kind):
    toy.experiment(choices("rate", 0.2))
    (cluster.image / "hold-Train").touch()
    submitted = cluster.submit("--trial-kind", kind)
    cluster.image.pid_in("Train")
    if kind == "job":
        cluster.api.server.stop()
        cluster.api.server.start()
        eventually(cluster.api.is_ready)
    cluster.katib.evict(cluster.pods()[0]["name"])
    cluster.image.pid_in("Train", 2)
    (cluster.image / "hold-Train").unlink()

    assert submitted.wait(0).json["best"]
    assert cluster.image.calls() == {"Load": 1, "Prepare": 1, "Train": 2, "Judge": 1}
    assert (len(cluster.kfp.stored["runs"]), cluster.kfp.told) == (
        (1, ["terminate", "retry"]) if kind == "kfp" else (0, [])
    )


def test_tune_submits_when_it_is_given_a_cluster(cluster, toy, db_manager):
    printed = toy.python(f"""
        from kubeflow_adapter import Cluster, search, tune

        pods = Cluster("team/model:1", {{"shared": "{cluster.volume}"}}, db_manager="{db_manager.address}")
        sweep = tune(
            "{TOY}", name="tuned", parameters={{"rate": search.discrete([0.2])}}, objective_metric_name="score",
            store="{cluster.store}", root="{cluster.volume}/root", cluster=pods,
            metrics_collector_config={{"kind": "Push"}},
        )
        print(sweep.best)
    """)
    assert db_manager.values(printed.out.strip())
