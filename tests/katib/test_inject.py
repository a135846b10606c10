"""`inject`, on workloads as people write them."""

import json
import os
import re
import subprocess
import sys

import pytest
import yaml

from kubeflow_adapter import BadInput, inject
from kubeflow_adapter.experiment.objective import Assignment
from tests.support.katib import expand, substituted
from tests.support.workspace import choices, experiment

POD_IDENTITY = {"KFP_NAMESPACE", "KFP_POD_NAME", "KFP_POD_UID"}
VALUES = {"A": "x,y=z", "EMPTY": "", "N": "007", "ON": "true", "TEXT": 'say "hi"\n$(HOME) $$ \\ naïve 😀', "Y": "1e3"}

JOB = """\
# Trains nightly.
apiVersion: batch/v1
kind: Job
metadata:
  name: nightly
spec:
  template:
    spec:
      initContainers:
        - name: fetch
      containers:
        - name: main # The only one.
          args: ["--to", '$(OUT)']
          env:
            - name: BASE
              value: /old # Overridden below.
            - name: OUT
              value: $(BASE)/out
"""


def pod(*names):
    return {"spec": {"containers": [{"name": name, "image": "team/model:1"} for name in names]}}


def job(*names):
    return {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": pod(*names)}}


def job_set(**jobs):
    replicated = [{"name": name, "template": {"spec": {"template": pod(*names)}}} for name, names in jobs.items()]
    return {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "spec": {"replicatedJobs": replicated}}


def training_job(kind, field):
    replicas = {"Master": {"template": pod("main")}, "Worker": {"replicas": 2, "template": pod("main", "tail")}}
    return {"apiVersion": "kubeflow.org/v1", "kind": kind, "spec": {field: replicas}}


def train_job():
    spec = {"runtimeRef": {"name": "torch"}, "trainer": {"name": "node", "image": "team/model:1"}}
    return {"apiVersion": "trainer.kubeflow.org/v1alpha1", "kind": "TrainJob", "spec": spec}


def containers_in(value):
    """Every container of a document, found without the code under test."""
    if isinstance(value, dict) and "image" in value:
        return [value]
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [found for child in children for found in containers_in(child)]


def variables(container):
    return {entry["name"]: expand(entry.get("value", ""), {"HOME": "wrong"}) for entry in container.get("env") or ()}


def injected(document, env=VALUES):
    result = inject(yaml.safe_dump(document, sort_keys=False), env)
    assert inject(result.yaml, env).yaml == result.yaml
    return yaml.safe_load(result.yaml), result.warnings


def around(workload, primary="main", **more):
    """An Experiment whose workload takes one of two parameters, and the trial's name."""
    containers_in(workload)[0]["command"] = ["train", "--rate=${trialParameters.rate}", "${trialParameters.me}"]
    declared = [{"name": "rate", "reference": "lr"}, {"name": "me", "reference": "${trialSpec.Name}"}]
    template = {"primaryContainerName": primary, "trialParameters": declared, "trialSpec": workload}
    return experiment(choices("lr", 0.1, 0.2), choices("net.depth", 2, 3), trialTemplate=template, **more)


WORKLOADS = {
    "Pod": lambda: {"apiVersion": "v1", "kind": "Pod", **pod("main", "tail")},
    "Job": lambda: job("main", "tail"),
    "JobSet": lambda: job_set(leader=["main"], workers=["main", "tail"]),
    "PyTorchJob": lambda: training_job("PyTorchJob", "pytorchReplicaSpecs"),
    "TFJob": lambda: training_job("TFJob", "tfReplicaSpecs"),
    "MPIJob": lambda: training_job("MPIJob", "mpiReplicaSpecs"),
    "XGBoostJob": lambda: training_job("XGBoostJob", "xgbReplicaSpecs"),
    "TrainJob": train_job,
}


@pytest.mark.parametrize("kind", WORKLOADS)
def test_every_container_gets_exact_values_and_its_pod(kind):
    document, warnings = injected(WORKLOADS[kind]())
    assert not warnings
    for container in containers_in(document):
        assert list(variables(container).items())[: len(VALUES)] == list(VALUES.items())
        assert set(variables(container)) == set(VALUES) | POD_IDENTITY
        assert {"name": "EMPTY"} in container["env"]  # Katib's webhook refuses `value: ""`.
        assert {"name": "KFP_POD_UID", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}} in container["env"]


@pytest.mark.parametrize("kind", WORKLOADS)
def test_in_an_experiment_the_primary_container_alone_is_told_of_its_trial(kind):
    primary, given = "node" if kind == "TrainJob" else "main", WORKLOADS[kind]()
    collector = {"collector": {"kind": "File"}, "source": {"fileSystemPath": {"kind": "File", "path": "/m.log"}}}
    document, _ = injected(around(given, primary, metricsCollectorSpec=collector))
    trial = substituted(document["spec"]["trialTemplate"], {"lr": "0.2", "net.depth": "3"})

    assert document["spec"]["metricsCollectorSpec"] == collector
    assert containers_in(trial)[0]["command"] == ["train", "--rate=0.2", "trial"]
    for container in containers_in(trial):
        told, is_primary = Assignment.from_environment(variables(container)), container["name"] == primary
        assert variables(container).items() >= VALUES.items()
        assert ("KATIB_TRIAL_NAME" in variables(container)) == is_primary
        assert told.parameters == ({"lr": "0.2", "net.depth": "3"} if is_primary else {})
        assert bool(told.digest and told.objective.metric == "score" and told.collector["path"]) == is_primary


def test_under_pathways_the_head_and_workers_get_it_and_the_servers_do_not():
    head = ["pathways-proxy", "pathways-rm", "workload-container"]
    document, _ = injected(
        job_set(head=head, worker=["pathways-worker"], more=["pathways-worker"]), {"XLA_FLAGS": "-x"}
    )
    assert [(c["name"], variables(c).get("XLA_FLAGS")) for c in containers_in(document)] == [
        ("pathways-proxy", None),
        ("pathways-rm", None),
        ("workload-container", "-x"),
        ("pathways-worker", "-x"),
        ("pathways-worker", "-x"),
    ]


def test_comments_quotes_order_and_references_survive():
    written = inject(JOB, {"BASE": "/new"}).yaml
    assert written.startswith(JOB.replace("/old #", '"/new" #'))
    assert "env" not in yaml.safe_load(written)["spec"]["template"]["spec"]["initContainers"][0]


@pytest.mark.parametrize("shared", ["{name: pathways-proxy, image: i, env: *env}", "{<<: *main, name: pathways-proxy}"])
def test_an_anchor_carries_nothing_to_another_container(shared):
    text = "kind: Pod\nspec:\n  containers:\n  - &main {name: main, image: i, env: &env [{name: A, value: a}]}\n"
    main, proxy = containers_in(yaml.safe_load(inject(f"{text}  - {shared}\n", {"A": "b"}).yaml))
    assert (variables(main)["A"], variables(proxy)) == ("b", {"A": "a"})


def test_a_comment_survives_wherever_it_stands():
    inner = JOB.replace('args: ["--to",', 'args: [ # In brackets.\n            "--to",')
    text = f"# Above the marker.\n--- # On the marker.\n{inner}# At the end.\n---\n# Alone in its document.\n---\n{JOB}"
    written = inject(text, {"A": "b"}).yaml
    assert sorted(re.findall("#.*", written)) == sorted(re.findall("#.*", text))


def test_a_cron_jobs_containers_get_it():
    document, _ = injected({"apiVersion": "batch/v1", "kind": "CronJob", "spec": {"jobTemplate": job("main", "tail")}})
    assert [set(variables(container)) for container in containers_in(document)] == [set(VALUES) | POD_IDENTITY] * 2


def test_a_compiled_kfp_pipeline_is_refused_with_what_to_do():
    with pytest.raises(BadInput, match=r"is a compiled KFP pipeline.*compile --env"):
        inject("pipelineInfo: {name: p}\nroot: {}\n")


def test_other_kinds_pass_through_and_alone_are_an_error():
    other = "kind: ConfigMap\nmetadata:\n  name: settings # Kept.\n"
    result = inject(f"{other}---\n{JOB}")
    assert result.yaml.startswith(other)
    assert result.warnings == ["ConfigMap settings is no workload that we know, and is unchanged"]
    with pytest.raises(BadInput, match=r"has no workload to inject into\. ConfigMap settings"):
        inject(other)


def test_an_experiments_faults_are_only_warned_of():
    faulty = around(job("main"), "mian", maxTrialCount=1)
    _, warnings = injected(faulty)
    assert any("spec.parallelTrialCount" in warning for warning in warnings)
    assert any("primaryContainerName: names no container. Did you mean main?" in warning for warning in warnings)


def test_an_architecture_search_gets_no_parameters_and_its_references_are_not_checked():
    search = around(job("main"), nasConfig={"graphConfig": {"numLayers": 2}}, algorithm="enas")
    del search["spec"]["parameters"]
    document, warnings = injected(search)
    assert not warnings
    assert len(document["spec"]["trialTemplate"]["trialParameters"]) == 2


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: f"---\n{text}...\n",
        lambda text: json.dumps(yaml.safe_load(text), indent="\t"),
    ],
    ids=["bom", "crlf", "markers", "json"],
)
def test_standard_input_as_people_save_it(saved):
    command = [sys.executable, "-m", "kubeflow_adapter", "inject", "-", "--env", "A=é"]
    printed = subprocess.run(command, input=saved(JOB).encode(), capture_output=True, check=True, env=os.environ).stdout
    assert yaml.safe_load(printed) == yaml.safe_load(inject(JOB, {"A": "é"}).yaml)
