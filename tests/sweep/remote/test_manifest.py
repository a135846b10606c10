"""The Experiment that `manifest` writes, and the faults that it finds before a cluster would."""

import json

import pytest
import yaml
from kubeflow_katib_api.models import V1beta1Experiment

from kubeflow_adapter.experiment import rules
from kubeflow_adapter.experiment.objective import Assignment
from kubeflow_adapter.katib import admission
from tests.support.katib import expand, substituted
from tests.support.workspace import TOY, choices, experiment

SHARED = ("--image", "team/model:1", "--volume", "shared:/mnt", "--root", "/mnt/root", "--store", "mysql://ml@db/mlmd")
STOPPING = {"algorithmName": "medianstop"}


def own_template(**container):
    main = {"name": "main", "image": "old", "command": ["train", "${trialParameters.old}"], **container}
    return {
        "primaryContainerName": "main",
        "trialParameters": [{"name": "old", "reference": "rate"}, {"name": "me", "reference": "${trialSpec.Name}"}],
        "trialSpec": {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": {"spec": {"containers": [main]}}}},
    }


def written(folder, *options):
    result = folder.cli("manifest", TOY, "experiment.yaml", *SHARED, *options)
    document = yaml.safe_load(result.out)
    assert V1beta1Experiment.from_dict(document).to_dict() == document
    assert not rules.examined(document, *admission.RULES)[1]
    return document["spec"], result.err


def pod_of(spec):
    return substituted(spec["trialTemplate"], {"buckets": "2", "rate": "0.1"})["spec"]["template"]


def variables_of(container):
    return {entry["name"]: expand(entry.get("value", ""), {}) for entry in container["env"]}


def test_a_trial_is_told_its_values_objective_and_instance(toy):
    (spec, _), (again, _) = written(toy, "--env", 'A=$(B) "c"', "--env", "EMPTY="), written(toy, "--until", "Train")
    variables = variables_of(pod_of(spec)["spec"]["containers"][0])
    told, told_again = (
        Assignment.from_environment(variables_of(pod_of(s)["spec"]["containers"][0])) for s in (spec, again)
    )

    assert (variables["A"], variables["EMPTY"]) == ('$(B) "c"', "")
    assert (told.parameters, told.objective.metric) == ({"buckets": "2", "rate": "0.1"}, "score")
    assert (told.digest == told_again.digest, told.instance == told_again.instance) == (True, False)
    assert spec["metricsCollectorSpec"] == {"collector": {"kind": "Push"}}
    assert pod_of(spec)["metadata"]["labels"] == {"sidecar.istio.io/inject": "false"}
    assert not (toy / ".kubeflow-adapter").exists()


def test_only_the_counts_differ_when_they_are_raised_so_that_katib_takes_the_update(toy):
    first, _ = written(toy)
    toy.experiment(maxTrialCount=5, parallelTrialCount=2)
    assert written(toy)[0] == first | {"maxTrialCount": 5, "parallelTrialCount": 2}


def test_what_katib_would_misread_is_rewritten_with_a_warning(toy):
    steps = {"min": "0.1", "max": "0.3", "step": "0.1"}
    toy.experiment({"name": "rate", "parameterType": "double", "feasibleSpace": steps})
    spec, warnings = written(toy)
    assert (spec["parameters"][0]["feasibleSpace"], spec["maxTrialCount"]) == ({"list": ["0.1", "0.2", "0.3"]}, 3)
    assert "spec.parameters[0]" in warnings


def test_a_read_only_root_file_system_gets_a_temporary_folder(toy):
    toy.experiment(trialTemplate=own_template(securityContext={"readOnlyRootFilesystem": True}))
    (container,) = pod_of(written(toy)[0])["spec"]["containers"]
    assert [mount["mountPath"] for mount in container["volumeMounts"]] == ["/mnt", "/tmp"]
    assert variables_of(container)["HOME"] == "/tmp"


def test_options_set_up_the_pod(toy):
    options = "--istio --retain --deadline 600 --service-account tuner --gpu 1 --memory 4Gi --secret TOKEN=keys/token"
    spec, _ = written(toy, *options.split())
    pod, (container,) = pod_of(spec), pod_of(spec)["spec"]["containers"]
    assert (pod["metadata"]["labels"]["sidecar.istio.io/inject"], pod["spec"]["serviceAccountName"]) == (
        "true",
        "tuner",
    )
    assert spec["trialTemplate"]["retain"]
    assert spec["trialTemplate"]["trialSpec"]["spec"]["activeDeadlineSeconds"] == 600
    assert container["resources"]["limits"] == {"memory": "4Gi", "nvidia.com/gpu": "1"}
    assert {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "token"}}} in container["env"]


def test_the_users_own_job_keeps_its_pod_settings(toy):
    template = own_template(resources={"limits": {"cpu": 2}}, env=[{"name": "ME", "value": "${trialParameters.me}"}])
    pod = template["trialSpec"]["spec"]["template"]["spec"]
    pod["tolerations"] = [{"key": "gpu", "operator": "Exists"}]
    pod["containers"].append({"name": "proxy", "image": "proxy:1"})
    toy.experiment(trialTemplate=template)
    spec, warnings = written(toy)
    main, proxy = pod_of(spec)["spec"]["containers"]

    assert pod_of(spec)["spec"]["tolerations"] == pod["tolerations"]
    assert (main["image"], main["resources"], variables_of(main)["ME"]) == (
        "team/model:1",
        {"limits": {"cpu": 2}},
        "trial",
    )
    assert ("KATIB_TRIAL_NAME" in variables_of(main), "KATIB_TRIAL_NAME" in variables_of(proxy)) == (True, False)
    assert "the command of the container main was replaced" in warnings


def test_early_stopping_reads_standard_output_and_katibs_own_algorithms_pass(toy):
    toy.experiment(earlyStopping=STOPPING, algorithm="bayesianoptimization")
    spec, _ = written(toy)
    assert (spec["metricsCollectorSpec"]["collector"]["kind"], spec["earlyStopping"]) == ("StdOut", STOPPING)
    assert spec["trialTemplate"]["retain"]  # Without it, Katib never reads a stopped trial's numbers.


def test_a_queue_is_named_on_the_job_and_a_preemption_is_no_failure(toy):
    job = written(toy, "--label", "kueue.x-k8s.io/queue-name=gpus")[0]["trialTemplate"]["trialSpec"]
    assert job["metadata"]["labels"] == {"kueue.x-k8s.io/queue-name": "gpus"}
    assert [rule["action"] for rule in job["spec"]["podFailurePolicy"]["rules"]] == ["Ignore", "FailJob"]


@pytest.mark.parametrize(
    ("spec", "options", "cause"),
    [
        ({"earlyStopping": STOPPING, "metricsCollectorSpec": {"collector": {"kind": "Push"}}}, "", "does nothing"),
        ({"earlyStopping": STOPPING, "metric": "val/loss"}, "", "would misread the metric val/loss"),
        ({"trialTemplate": {"trialSpec": {"kind": "PyTorchJob"}}}, "", "is a PyTorchJob"),
        ({"parameters": [choices("rate", 'a"b')]}, "", "would not reach a trial whole"),
        ({"parameters": [choices("raet", 1)]}, "", "Did you mean rate?"),
        ({"trialTemplate": own_template(securityContext={"runAsUser": 0})}, "--restricted", "has runAsUser: 0"),
        ({}, "--root /tmp/root", "No volume backs the root /tmp/root"),
        ({}, "--store /tmp/store.sqlite", "No volume backs the store"),
        ({}, "--store :memory:", "in-memory store"),
        ({}, "--env A=${trialParameters.rate}", "for a placeholder"),
    ],
)
def test_what_would_fail_on_a_cluster_is_refused(toy, spec, options, cause):
    toy.experiment(**spec)
    assert cause in toy.refusal("manifest", TOY, "experiment.yaml", *SHARED, *options.split())


def test_all_faults_are_told_at_once_with_their_paths(toy):
    upside_down = {"name": "rate", "parameterType": "double", "feasibleSpace": {"min": "2", "max": "1"}}
    algorithm = {"algorithmName": "tpe", "algorithmSettings": [{"name": "gama", "value": "0.1"}]}
    toy.experiment(upside_down, choices("buckets"), choices("rate", 1), algorithm=algorithm, maxTrialCount=2, name="A")
    lines = toy.refusal("manifest", TOY, "experiment.yaml", *SHARED).splitlines()[1:]
    assert {line.split(":")[0].strip() for line in lines} == {
        "metadata.name",
        "spec.parameters",
        "spec.parameters[0].feasibleSpace.min",
        "spec.parameters[1].feasibleSpace.list",
        "spec.parallelTrialCount",
        "spec.algorithm.algorithmSettings[0].name",
    }


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ('"primaryContainerName": "main"', '"primaryContainerName": "mian"', "primaryContainerName: names no"),
        ('"reference": "rate"', '"reference": "raet"', "trialParameters: no trial receives rate"),
        ("${trialParameters.me}", "nobody", "trialParameters[1]: me is used nowhere"),
        ("${trialParameters.me}", "${trialParameters.you}", "trialParameters: lacks you"),
        ("${trialSpec.Name}", "${trialSpec.Labels[team]}", "team is not in trialSpec's metadata"),
        ('"kind": "Job"', '"kind": "Job", "metadata": {"name": "x"}', "trialSpec.metadata.name: is Katib's"),
        ('"kind": "Job"', '"kind": "JobSet"', "successCondition: and failureCondition"),
        ('"image": "old"', '"image": "old", "env": [{"name": "A", "value": ""}]', "env[0].value: is empty"),
        ('"maxTrialCount": 3', '"maxTrialCount": 4', "above the grid's 3 points"),
        ('"maxTrialCount": 3', '"maxTrialCount": 3, "maxFailedTrialCount": 4', "maxFailedTrialCount: is above"),
        ('"maxTrialCount": 3', '"resumePolicy": "Always"', "resumePolicy: cannot be Always"),
        ('"grid"', '"hyperband"', "lacks r_l"),
    ],
)
def test_katibs_admission_rules(old, new, fault):
    template = own_template(args=["${trialParameters.me}"])
    sound = json.dumps(experiment(choices("rate", 1, 2, 3), trialTemplate=template, maxTrialCount=3))
    assert not rules.examined(json.loads(sound), *admission.RULES)[1]
    assert fault in "\n".join(map(str, rules.examined(json.loads(sound.replace(old, new)), *admission.RULES)[1]))
