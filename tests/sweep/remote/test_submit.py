"""`submit` and what `manifest` writes, against a real API server. Real pods are in tests/end_to_end/pods."""

import pytest
import yaml

from tests.support import kubernetes
from tests.support.katib import EXPERIMENT, substituted
from tests.support.workspace import TOY
from tests.support.zygote import eventually

pytestmark = [pytest.mark.thorough, pytest.mark.xdist_group("cluster")]


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with kubernetes.api_server(tmp_path_factory.mktemp("cluster")) as started:
        yield started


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
            root="gs://bucket/root", cluster=Cluster("team/model:1"), metrics_collector_config={{"kind": "Push"}},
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
    command = ("submit", TOY, "experiment.yaml", "--image", "i", "--root", "gs://bucket/root", "--wait")
    assert "the cluster gives no reason" in toy.cli(*command, status=1, **variables).err


def test_submit_waits_for_the_suggestion_pod_of_an_earlier_experiment_of_its_name(api, toy):
    api.install_katib()
    team = api.new_namespace()
    pods, experiments = f"/api/v1/namespaces/{team}/pods", f"{kubernetes.KATIB}/namespaces/{team}/experiments"
    metadata = {"name": "old", "labels": {"katib.kubeflow.org/suggestion": "tuning"}, "finalizers": ["tests/hold"]}
    api("POST", pods, {"metadata": metadata, "spec": {"containers": [{"name": "main", "image": "i"}]}})
    api("DELETE", f"{pods}/old")
    command = ("submit", TOY, "experiment.yaml", "--image", "i", "--root", "gs://bucket/root")
    admin = {"KUBECONFIG": api.kubeconfig(namespace=team)}

    refused = toy.cli(*command, status=2, KUBEFLOW_ADAPTER_CLUSTER_PATIENCE="0.05", **admin)
    assert "The pod old of an earlier Experiment does not end" in refused.err
    waiting = toy.start(*command, **admin)
    eventually(lambda: "Waiting for the pod old" in waiting.err)
    assert api.items(experiments) == []
    api("PATCH", f"{pods}/old", {"metadata": {"finalizers": None}})
    waiting.wait(0)
    assert len(api.items(experiments)) == 1
