"""`submit` and what `manifest` writes, against a real API server. Real pods are in tests/end_to_end/pods."""

import contextlib

import pytest
import yaml
from kubernetes import client

from kubeflow_adapter.cluster.kubernetes_api import Exists, Kubernetes
from kubeflow_adapter.sweep.remote.scheduler.loop_config import LoopConfig
from tests.support import kubernetes
from tests.support.katib import EXPERIMENT, substituted
from tests.support.workspace import TOY, choices
from tests.support.zygote import eventually

pytestmark = [pytest.mark.thorough, pytest.mark.xdist_group("cluster")]


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with kubernetes.api_server(tmp_path_factory.mktemp("cluster")) as started:
        yield started


SUBMIT = ("submit", TOY, "experiment.yaml", "--image", "i")
OWN_PLACES = ("--root", "gs://bucket/root", "--store", "mysql://ml@db.example.org/mlmd")


def remove_katib(api):
    api("DELETE", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/experiments.kubeflow.org", expect=None)
    eventually(lambda: not api("GET", f"{kubernetes.KATIB}/experiments", expect=None).ok)


def provisioned(api, folder, *options):
    """A new namespace. The folder's commands then run as a user who has only our role there."""
    team = api.new_namespace(labels={})
    folder.cli("provision", "-n", team, "--apply", "--user", "user", *options, KUBECONFIG=api.kubeconfig())
    folder.variables["KUBECONFIG"] = api.kubeconfig("user")
    return team


def jobs_in(team):
    return f"/apis/batch/v1/namespaces/{team}/jobs"


def test_each_obstacle_to_submitting_names_its_fix(api, toy):
    command = (*SUBMIT, *OWN_PLACES, "-n")
    admin, user = ({"KUBECONFIG": api.kubeconfig(name)} for name in ("admin", "user"))
    team, unlabelled = api.new_namespace(), api.new_namespace(labels={})
    remove_katib(api)

    assert "Set KUBECONFIG" in toy.refusal(*command, team)
    assert "has no namespace nowhere" in toy.refusal(*command, "nowhere", **admin)
    assert "Install Katib" in toy.refusal(*command, team, "--scheduler", "katib", **admin)
    assert f"kubeflow-adapter provision -n {team} --apply" in toy.refusal(*command, team, **admin)
    api.install_katib()
    assert f"kubectl label namespace {unlabelled}" in toy.refusal(*command, unlabelled, **admin)
    assert f"kubeflow-adapter provision -n {team}" in toy.refusal(*command, team, **user)
    assert "no store that they could share" in toy.refusal(*SUBMIT, *OWN_PLACES[:2], "-n", team, **admin)
    assert "has no KFP" in toy.refusal(*command, team, "--trial-kind", "kfp", **admin)
    api("POST", f"/api/v1/namespaces/{team}/secrets", {"metadata": {"name": "db"}, "stringData": {"pw": "s3cret"}})
    lacking = (
        "--volume",
        "v:/v",
        "--secret",
        "A=api/a",
        "--store-password-secret",
        "db/password",
        "--service-account",
        "me",
    )
    said = toy.refusal(*command, team, *lacking, **admin)
    assert all(cause in said for cause in ("no claim v", "no Secret api", "no key password", "no service account me"))
    assert api.items(f"{kubernetes.KATIB}/namespaces/{team}/experiments") == api.items(jobs_in(team)) == []

    roles = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{team}"
    for shipped in yaml.safe_load_all(toy.cli("rbac", "-n", team).out):
        group = f"/api/v1/namespaces/{team}" if shipped["apiVersion"] == "v1" else roles
        api("POST", f"{group}/{shipped['kind'].lower()}s", shipped, fieldValidation="Strict")
    binding = {"roleRef": {"kind": "Role", "name": "kubeflow-adapter"}, "subjects": [{"kind": "User", "name": "user"}]}
    api("POST", f"{roles}/rolebindings", {"metadata": {"name": "user"}, **binding})
    assert f"Created tuning in {team}" in toy.cli(*command, team, **user).out
    assert f"kubectl delete experiments tuning -n {team}" in toy.refusal(*command, team, **user)


def test_provisioning_again_changes_nothing_and_moves_no_store(api, empty):
    team = provisioned(api, empty, "--root", "/mnt/kubeflow-adapter/own", "--database-image", "mirror/mariadb:11")
    empty.variables["KUBECONFIG"], again = api.kubeconfig(), ("provision", "-n", team, "--apply", "--json")
    core = ("secrets", "configmaps", "persistentvolumeclaims", "services")
    paths = [*(f"/api/v1/namespaces/{team}/{kind}" for kind in core), f"/apis/apps/v1/namespaces/{team}/deployments"]
    before = list(map(api.items, paths))
    done = empty.cli(*again)
    assert set(done.json["changes"].values()) == {"unchanged"}
    assert "would be left behind" in empty.refusal(*again, "--root", "s3://bucket/root")
    changes = empty.cli(*again, "--user", "other").json["changes"]
    assert [name for name, change in changes.items() if change != "unchanged"] == ["rolebinding/kubeflow-adapter"]
    (binding, *_) = api.items(f"/apis/rbac.authorization.k8s.io/v1/namespaces/{team}/rolebindings")
    assert [subject["name"] for subject in binding["subjects"]] == ["user", "other"]
    assert list(map(api.items, paths)) == before
    assert before[0][0]["data"]["password"] not in done.out + done.err


def test_the_scheduler_is_katib_if_it_is_there_and_can_run_the_experiment(api, toy):
    api.install_katib()
    team = provisioned(api, toy)
    assert "Scheduler: katib" in toy.cli(*SUBMIT, "-n", team).err
    assert "since Katib cannot do --time-limit" in toy.cli(*SUBMIT, "-n", team, "--time-limit", "1h").err
    assert "is still running" in toy.refusal(*SUBMIT, "-n", team, "--continue")
    (job,) = api.items(jobs_in(team))
    pod = job["spec"]["template"]["spec"]
    trial = LoopConfig.from_environment({e["name"]: e.get("value") for e in pod["containers"][0]["env"]}).trial
    own = trial["spec"]["template"]["spec"]
    assert own["securityContext"]["fsGroup"] == 1000 and own["affinity"]["podAffinity"] and own["volumes"]
    assert not (pod["affinity"]["podAffinity"] or pod.get("volumes"))  # The loop must not choose the trials' node.

    failed = [{"type": kind, "status": "True"} for kind in ("FailureTarget", "Failed")]
    api(
        "PATCH",
        f"{jobs_in(team)}/tuning/status",
        {"status": {"conditions": failed, "startTime": "2026-01-01T00:00:00Z"}},
    )
    remove_katib(api)
    assert "since the cluster has no Katib" in toy.cli(*SUBMIT, "-n", team, "--continue").err
    assert [new["metadata"]["uid"] != job["metadata"]["uid"] for new in api.items(jobs_in(team))] == [True]


def test_a_kfp_is_seen_for_a_user_who_may_not_look_at_it(api, empty):
    api.install_katib()
    api("POST", "/api/v1/namespaces", {"metadata": {"name": "kubeflow"}})
    services = "/api/v1/namespaces/kubeflow/services"
    names = ("ml-pipeline", "minio-service", "kubeflow-pipelines-profile-controller")
    for name in names:
        api("POST", services, {"metadata": {"name": name}, "spec": {"ports": [{"port": 9000}]}})
    try:
        team = provisioned(api, empty)
    finally:
        for name in names:
            api("DELETE", f"{services}/{name}")
    empty.cli("init", ".", "--example", "kfp")
    command = ("manifest", "pipeline.py", "experiment.yaml", "--image", "i", "-n", team)
    written = empty.cli(*command).out
    assert (
        f"minio://mlpipeline/private-artifacts/{team}/" in written and "http://minio-service.kubeflow:9000" in written
    )
    assert "serviceAccountName: kubeflow-adapter-trial" in written and '"service_account": null' in written
    assert "lets no namespace write" in empty.refusal("submit", *command[1:], "--root", "minio://mlpipeline/tuning")


def test_a_login_that_has_expired_never_leads_to_this_folders_sweep(api, toy):
    toy.experiment(choices("rate", 0.2))
    toy.sweep("-n", "team")
    for command in (("promote", TOY, "tuning"), ("gc", "--yes"), ("trials", "tuning")):
        assert "Log in again" in toy.refusal(*command, "-n", "team", KUBECONFIG=api.kubeconfig("expired"))
    toy.promote("-n", "team", KUBECONFIG=api.kubeconfig())  # That namespace has no settings.


@pytest.mark.parametrize("is_carried_out", [False, True])
def test_a_write_outlasts_a_429_and_a_lost_reply_and_is_made_once(api, monkeypatch, is_carried_out):
    monkeypatch.setenv("KUBECONFIG", api.kubeconfig())
    send, faults = client.rest.RESTClientObject.request, [429, 500]

    def unreliable(self, method, *arguments, **options):
        if method == "POST" and faults:
            with contextlib.suppress(client.ApiException):
                is_carried_out and send(self, method, *arguments, **options)
            raise client.ApiException(faults.pop(), "Try later")
        return send(self, method, *arguments, **options)

    monkeypatch.setattr(client.rest.RESTClientObject, "request", unreliable)
    cluster, wanted = (
        Kubernetes(api.new_namespace()),
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}},
    )
    assert [cluster.create(wanted)["metadata"]["uid"]] == [
        found["metadata"]["uid"] for found in cluster.listed("ConfigMap")
    ]
    assert not faults
    with pytest.raises(Exists):
        cluster.create(wanted)


@pytest.mark.parametrize("kind", ["job", "kfp"])
def test_a_job_with_every_option_passes_the_api_servers_validation(api, toy, kind):
    options = f"--trial-kind {kind} --image i --volume shared:/mnt --root /mnt/root --env EMPTY= --env N=007 --gpu 1"
    options += " --cpu 2 --secret A=keys/a --store-password-secret db/password --node-selector a=b --label c=d"
    options += " --image-pull-secret pull --service-account tuner --deadline 60 --retries 0"
    options = options.replace(" --label c=d --image-pull-secret pull", "") if kind == "kfp" else options
    template = toy.cli("manifest", TOY, "experiment.yaml", "--json", *options.split()).json["spec"]["trialTemplate"]
    job = substituted(template, {"buckets": "1", "rate": "0.1"})
    api("POST", "/apis/batch/v1/namespaces/default/jobs", job, dryRun="All", fieldValidation="Strict")


@pytest.mark.parametrize(("option", "status"), [("--restricted", 201), ("--retain", 403)])
def test_the_restricted_level_admits_only_the_restricted_pod(api, toy, option, status):
    containers = [{"name": "main"}, {"name": "proxy", "image": "proxy"}]
    own = {"containers": containers, "initContainers": [{"name": "first", "image": "first"}]}
    job = {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": {"spec": own}}}
    toy.experiment(trialTemplate={"primaryContainerName": "main", "trialSpec": job})
    options = ("--image", "i", "--volume", "shared:/mnt", "--root", "/mnt/root", "--trial-kind", "kfp", option)
    template = toy.cli("manifest", TOY, "experiment.yaml", "--json", *options).json["spec"]["trialTemplate"]
    pod = substituted(template, {"buckets": "1", "rate": "0.1"})["spec"]["template"] | {"metadata": {"name": "pod"}}
    pod["spec"].setdefault("serviceAccountName", "default")  # This API server runs without the plugin that fills it in.
    strict = api.new_namespace({"pod-security.kubernetes.io/enforce": "restricted"})
    api("POST", f"/api/v1/namespaces/{strict}/pods", pod, expect=[status], dryRun="All", fieldValidation="Strict")


def test_tune_submits_when_it_is_given_a_cluster_and_its_wait_outlasts_the_api_server(api, toy):
    api.install_katib()
    team = api.new_namespace()
    script = f"""
        from kubeflow_adapter import Cluster, search, tune

        sweep = tune(
            "{TOY}", name="tuned", parameters={{"rate": search.discrete([0.2])}}, objective_metric_name="score",
            root="gs://bucket/root", store="mysql://ml@db.example.org/mlmd",
            cluster=Cluster("team/model:1"), metrics_collector_config={{"kind": "Push"}},
        )
        print(sweep.best, sweep.best_trial.metrics)
    """
    waiting = toy.start_python(script, KUBECONFIG=api.kubeconfig(namespace=team))
    experiments, trials = (f"{kubernetes.KATIB}/namespaces/{team}/{kind}" for kind in ("experiments", "trials"))
    eventually(lambda: api.items(experiments))
    api.server.stop()
    api.server.start()
    eventually(lambda: api.is_ready() and api("GET", trials, expect=None).ok)

    done = {"conditions": [{"type": "Succeeded", "status": "True"}]}
    metadata = {"name": "tuned-a", "labels": {EXPERIMENT: "tuned"}}
    api("POST", trials, {"apiVersion": "kubeflow.org/v1beta1", "kind": "Trial", "metadata": metadata, "spec": {}})
    observed = {"observation": {"metrics": [{"name": "score", "max": "13"}]}}
    api("PATCH", f"{trials}/tuned-a/status", {"status": done | observed})
    api("PATCH", f"{experiments}/tuned/status", {"status": done})
    assert waiting.wait(0).out.strip() == "tuned-a {'score': 13.0}"


def test_a_wait_on_a_katib_that_does_nothing_ends(api, toy):
    api.install_katib()
    variables = {
        "KUBECONFIG": api.kubeconfig(namespace=api.new_namespace()),
        "KUBEFLOW_ADAPTER_CLUSTER_PATIENCE": "0.05",
    }
    command = (*SUBMIT, *OWN_PLACES, "--wait")
    assert "the cluster gives no reason" in toy.cli(*command, status=1, **variables).err


def test_submit_waits_for_the_suggestion_pod_of_an_earlier_experiment_of_its_name(api, toy):
    api.install_katib()
    team = api.new_namespace()
    pods, experiments = f"/api/v1/namespaces/{team}/pods", f"{kubernetes.KATIB}/namespaces/{team}/experiments"
    metadata = {"name": "old", "labels": {"katib.kubeflow.org/suggestion": "tuning"}, "finalizers": ["tests/hold"]}
    api("POST", pods, {"metadata": metadata, "spec": {"containers": [{"name": "main", "image": "i"}]}})
    api("DELETE", f"{pods}/old")
    command = (*SUBMIT, *OWN_PLACES)
    admin = {"KUBECONFIG": api.kubeconfig(namespace=team)}

    refused = toy.cli(*command, status=2, KUBEFLOW_ADAPTER_CLUSTER_PATIENCE="0.05", **admin)
    assert "The pod old of an earlier Experiment does not end" in refused.err
    waiting = toy.start(*command, **admin)
    eventually(lambda: "Waiting for the pod old" in waiting.err)
    assert api.items(experiments) == []
    api("PATCH", f"{pods}/old", {"metadata": {"finalizers": None}})
    waiting.wait(0)
    assert len(api.items(experiments)) == 1
