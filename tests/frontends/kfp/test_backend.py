"""Plain KFP pipelines on a cluster, with a stand-in for the backend. tests/end_to_end/pods has them on the real one."""

import contextlib
import dataclasses
import json
import signal
from typing import List  # noqa: UP035  KFP 2.5 does not know list[Model].

import pytest
from google.protobuf import json_format
from kfp import dsl
from kfp.dsl import Model, Output
from kfp.pipeline_spec import pipeline_spec_pb2

from kubeflow_adapter import Lineage
from kubeflow_adapter.cluster.kfp_backend import KfpBackend
from kubeflow_adapter.errors import AdapterError, BadInput
from kubeflow_adapter.frontends.kfp import backend_key, backend_spec
from kubeflow_adapter.frontends.kfp.backend import BackendRunner
from kubeflow_adapter.frontends.kfp.task import Task, TaskArtifact, TaskCall, Values
from tests.support import clouds, kfp_api, servers
from tests.support.buckets import Relay
from tests.support.katib import expand, substituted
from tests.support.kfp_backend import OneTaskKfp
from tests.support.workspace import choices
from tests.support.zygote import eventually

bucket = clouds.bucket

TEXT = 'a $$ $(KFP_POD_NAME) $b {{ name }} "quoted" \\ é'
ROOT = "minio://bucket/root"
PLACE = BackendRunner(KfpBackend("http://kfp", "grpc://store:1"))

component = dsl.component(base_image="image:1", install_kfp_package=False)


@component
def echo(text: str, count: int, model: Output[Model]) -> list:
    import os

    assert count > 0
    model.metadata.update(is_good=True, sizes=[1, 2.5], nested={"list": 1}, text=text)
    return [text, os.environ.get("WORDS"), count]


@component
def gather(models: List[Model], text: str) -> list:  # noqa: UP006
    return [text, *([model.uri, model.metadata] for model in models)]


def task_of(made, **changes):
    spec = json_format.MessageToDict(made.pipeline_spec)
    (written,), (executor,) = spec["components"].values(), spec["deploymentSpec"]["executors"].values()
    container = executor["container"] | changes.pop("container", {})
    return Task("step.0", written, container, **changes)


def call_of(task, artifacts=(), **parameters):
    return TaskCall(task, Values(parameters, dict(artifacts)), "My pipeline", "run-1", ROOT, "7-0123abcd")


@pytest.fixture
def kfp(tmp_path, monkeypatch):
    (tmp_path / "token").write_text(kfp_api.TOKEN)
    monkeypatch.setenv("KF_PIPELINES_SA_TOKEN_PATH", str(tmp_path / "token"))
    monkeypatch.setenv("KFP_NAMESPACE", "team")
    with contextlib.closing(OneTaskKfp(tmp_path)) as started:
        started.place = BackendRunner(KfpBackend(started.url, started.store, "tuner"), {"WORDS": TEXT})
        yield started


def test_text_reaches_a_task_unchanged_and_its_results_come_back_as_it_gave_them(kfp):
    outcome = kfp.place.run(call_of(task_of(echo), text=TEXT, count=3))

    (run,), (model,) = kfp.stored["runs"], outcome.values.artifacts["model"]
    assert json.dumps(outcome.values.parameters) == json.dumps({"Output": [TEXT, TEXT, 3]})
    expected = {"is_good": True, "nested": {"list": 1}, "sizes": [1, 2.5], "text": TEXT}
    assert (model.schema, json.dumps(model.metadata)) == ("system.Model", json.dumps(expected))
    assert outcome.folders == [f"{ROOT}/step.0/kfp/7-0123abcd"]
    assert model.uri.startswith(outcome.folders[0])
    assert (
        outcome.ran_as.properties().items()
        >= {"kfp_pod_name": f"pod-{run['run_id']}", "kfp_run_id": run["run_id"]}.items()
    )
    assert run["service_account"] == "tuner"


def test_a_list_of_artifacts_keeps_its_order_and_its_metadata(kfp):
    models = [TaskArtifact("system.Model", f"{ROOT}/{name}", {"text": TEXT, "sizes": [1]}) for name in "ba"]
    outcome = kfp.place.run(call_of(task_of(gather), {"models": models}, text=TEXT))
    as_kfp_gives = {"text": TEXT, "sizes": {"list": [1]}}
    assert outcome.values.parameters["Output"] == [TEXT, [f"{ROOT}/b", as_kfp_gives], [f"{ROOT}/a", as_kfp_gives]]
    assert len(kfp.stored["runs"][0]["pipeline_spec"]["root"]["dag"]["tasks"]) == 3


def test_a_task_that_fails_is_tried_again_and_its_error_names_its_pod(kfp):
    with pytest.raises(AdapterError) as raised:
        kfp.place.run(call_of(task_of(echo, retry_policy={"maxRetryCount": 1}), text="", count=0))
    _, last = kfp.stored["runs"]
    assert f"kubectl logs -n tasks pod-{last['run_id']}" in str(raised.value)


def test_the_spec_is_one_that_kfp_parses_with_its_cache_off():
    mount = {"mountPath": "/data", "runtimeValue": {"constant": "made-by-a-task"}}
    task = task_of(echo, kubernetes={"pvcMount": [mount]}, container={"env": [{"name": "OWN", "value": "kept"}]})
    call = call_of(task, {"rows": [TaskArtifact("system.Dataset", "s3://b/rows", {"gap": None})]}, text="a", count=None)
    pipeline, platform = backend_spec.spec_of(call, {"OWN": "lost", "NEW": "1"}, {"TOKEN": "api/key"})

    parsed = json_format.ParseDict(pipeline, pipeline_spec_pb2.PipelineSpec())
    assert parsed.pipeline_info.name == "kubeflow-adapter-my-pipeline"
    assert {name: task.caching_options.enable_cache for name, task in parsed.root.dag.tasks.items()} == {
        "step-0": False,
        "step-0-input-1": False,
    }
    assert list(parsed.root.dag.tasks["step-0"].inputs.parameters) == ["text"]
    executors = pipeline["deploymentSpec"]["executors"]
    assert executors["exec-step-0-input-1"]["importer"]["metadata"] == {}
    assert [tuple(entry.values()) for entry in executors["exec-step-0"]["container"]["env"]] == [
        ("OWN", "kept"),
        ("NEW", "1"),
    ]
    assert platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]["exec-step-0"] == {
        "pvcMount": [{"mountPath": "/data", "constant": "made-by-a-task"}],
        "secretAsEnv": [{"secretName": "api", "keyToEnv": [{"secretKey": "key", "envVar": "TOKEN"}]}],
    }


@pytest.mark.parametrize("text", ["{{workflow.uid}}", "a {{$.pipeline_job_name}}", "{{= 1 + 1}}", "{{ inputs.x }}"])
def test_text_that_kfp_would_replace_is_refused(text):
    with pytest.raises(BadInput, match=r"The input text of step\.0 .* which KFP would replace"):
        backend_spec.spec_of(call_of(task_of(echo), text={"key": [text]}), {}, {})


def test_a_container_component_cannot_take_a_list_of_artifacts():
    with pytest.raises(BadInput, match="only a Python component"):
        PLACE.key_of(task_of(gather, container={"args": ["--all"]}))


@pytest.mark.parametrize(
    ("changes", "counts"),
    [
        ({"container": {"image": "image:2"}}, True),
        ({"container": {"command": ["other"]}}, True),
        ({"container": {"args": ["other"]}}, True),
        ({"container": {"env": [{"name": "MODE", "value": "s3cret"}]}}, True),
        ({"kubernetes": {"secretAsEnv": [{"secretName": "other"}]}}, True),
        ({"kubernetes": {"settingOfALaterKfp": 1}}, True),
        ({"container": {"resources": {"cpuLimit": 2}}}, False),
        ({"kubernetes": {"nodeSelector": {"labels": {"a": "b"}}, "podMetadata": {"labels": {"a": "b"}}}}, False),
        ({"retry_policy": {"maxRetryCount": 3}}, False),
    ],
)
def test_what_can_change_a_result_changes_the_key(changes, counts):
    (plain, _), (changed, _) = PLACE.key_of(task_of(echo)), PLACE.key_of(task_of(echo, **changes))
    assert (plain != changed) == counts
    assert "s3cret" not in str(changed)


def test_a_secret_of_the_command_line_counts_by_name_unless_it_has_the_keys_to_s3():
    def key(**secrets):
        return BackendRunner(dataclasses.replace(PLACE.backend, secrets=secrets)).key_of(task_of(echo))[0]

    assert key() == key(AWS_SECRET_ACCESS_KEY="s3/key") != key(TOKEN="a/key") != key(TOKEN="b/key")


def test_labels_count_for_a_task_that_reads_them():
    def key(label):
        settings = {"fieldPathAsEnv": [{"name": "A"}], "podMetadata": {"labels": {"a": label}}}
        return PLACE.key_of(task_of(echo, kubernetes=settings))

    assert key("b") != key("c")


def test_only_what_counts_by_name_gets_a_warning():
    packages = ["numpy==2.0", "pandas>=2", "torch==2.*", "git+https://user:s3cret@host/code"]
    made = dsl.component(echo.python_func, base_image="image@sha256:0", packages_to_install=packages)
    task = task_of(made, kubernetes={"secretAsVolume": [{"secretName": "api"}]})
    assert backend_key.warnings_of(task) == [
        "pandas>=2, torch==2.*, git+https://host/code can get a new release, so no result is reused beyond its "
        "experiment. Pin each package as NAME==VERSION",
        "the Secret api can change under its name, so no result is reused beyond its experiment",
    ]


def test_a_task_that_touches_a_claim_or_asks_for_its_run_is_never_reused():
    plain = task_of(echo)
    others = (
        dataclasses.replace(plain, kubernetes={"pvcMount": [{"constant": "shared"}]}),
        *(dataclasses.replace(plain, container={"image": f"argostub/{verb}pvc"}) for verb in ("create", "delete")),
        task_of(echo, container={"args": ["{{workflow.uid}}"]}),
    )
    assert [bool(PLACE.why_never_reused(task)) for task in (plain, *others)] == [False, True, True, True, True]


PIPELINE = """
    from kfp import dsl, kubernetes
    from kfp.dsl import Dataset, Input, Metrics, Model, Output

    component = dsl.component(base_image="image:1", install_kfp_package=False)

    @component
    def prepare(rows: Output[Dataset]):
        rows.metadata["count"] = 3

    @component
    def train(rows: Input[Dataset], rate: float, model: Output[Model], metrics: Output[Metrics]):
        model.metadata["rate"] = rate
        metrics.log_metric("score", rows.metadata["count"] * rate)

    @component
    def deploy(model: Input[Model] = None):
        pass

    @dsl.pipeline
    def usual(rate: float = 0.1):
        deploy(model=train(rows=prepare().output, rate=rate).outputs["model"])

    @dsl.pipeline
    def imports(rate: float = 0.1, data: str = "rows.csv"):
        deploy(model=train(rows=dsl.importer(data, Dataset).output, rate=rate).outputs["model"])

    @dsl.pipeline
    def through_a_claim(rate: float = 0.1):
        trained = kubernetes.mount_pvc(train(rows=prepare().output, rate=rate), "shared", "/data")
        kubernetes.mount_pvc(deploy().after(trained), "shared", "/data")
"""
MANIFEST = ("manifest", "pipeline.py:usual", "experiment.yaml", "--image", "light", "--deploy", "deploy")


@pytest.fixture
def project(empty):
    empty.write("pipeline.py", PIPELINE)
    empty.experiment(choices("rate", 0.5, 2.0))
    return empty


def variables_of(pod):
    return {entry["name"]: entry.get("valueFrom") or entry.get("value") for entry in pod["containers"][0]["env"]}


def test_a_manifest_gives_trials_kfps_own_object_store_and_warns_once(project):
    written = project.cli(*MANIFEST, "--root", ROOT, "--kfp-endpoint", "http://ml-pipeline.kfp:8888", "--json")
    pod = written.json["spec"]["trialTemplate"]["trialSpec"]["spec"]["template"]["spec"]
    variables = variables_of(pod)
    assert KfpBackend.named_in(variables).store == "grpc://metadata-grpc-service.kfp:8080"
    assert variables["MINIO_ENDPOINT_URL"] == "http://seaweedfs.kfp:9000"
    assert not [name for name in variables if name.startswith("AWS_")]  # So s3:// is still Amazon.
    assert variables["MINIO_SECRET_KEY"]["secretKeyRef"]["name"] == "mlpipeline-minio-artifact"
    assert pod["volumes"][0]["name"] == "kfp-token"
    assert written.err.count("the image image:1 can change under its name") == 1
    assert "sweep there with -n kfp, or have these Secrets in both namespaces: mlpipeline-minio-artifact" in written.err

    for_promotion = json.loads(variables["KUBEFLOW_ADAPTER_JOB"])
    assert variables_of(for_promotion["pod"]["spec"]["template"]["spec"]).items() <= variables.items()
    assert "KUBEFLOW_ADAPTER_KFP_BACKEND" in variables_of(for_promotion["pod"]["spec"]["template"]["spec"])
    assert for_promotion["dropped"] == []


def test_a_root_at_google_needs_kfps_object_store_only_for_data_that_is_there(project):
    def variables(data):
        options = ("--root", "gs://bucket/root", "--param", f"data={data}", "--json")
        written = project.cli(MANIFEST[0], "pipeline.py:imports", *MANIFEST[2:], *options)
        return variables_of(written.json["spec"]["trialTemplate"]["trialSpec"]["spec"]["template"]["spec"])

    assert not [name for name in variables("gs://bucket/rows.csv") if name.startswith(("AWS_", "MINIO_"))]
    assert "MINIO_ENDPOINT_URL" in variables("minio://mlpipeline/rows.csv")


def test_an_endpoint_for_every_aws_service_is_warned_of(project):
    for name, is_broad in (("AWS_ENDPOINT_URL", True), ("AWS_ENDPOINT_URL_S3", False)):
        written = project.cli(*MANIFEST, "--root", ROOT, "--env", f"{name}=http://store:9000")
        assert ("For S3 alone, use AWS_ENDPOINT_URL_S3" in written.err) is is_broad
        assert "seaweedfs" not in written.out


@clouds.only("gs")
def test_data_that_only_kfp_may_read_is_unchecked_in_a_job_and_refused_elsewhere(project, bucket):
    backend = KfpBackend("http://127.0.0.1:9", "grpc://127.0.0.1:9").environment()
    options = ("run", "pipeline.py:imports", "--until", "importer", "--param", f"data={bucket.url}/rows.csv", "--json")
    with contextlib.closing(Relay("")) as closed:
        closed.interfere = lambda request: 403
        project.variables = bucket.variables | {bucket.endpoint: closed.url}
        assert "may not list" in project.refusal(*options)
        assert [project.cli(*options, **backend).computed for _ in range(2)] == [{"importer"}] * 2


def test_what_cannot_work_on_a_cluster_is_refused(project):
    def refusal(*options, pipeline="usual"):
        return project.refusal(MANIFEST[0], f"pipeline.py:{pipeline}", *MANIFEST[2:], "--root", ROOT, *options)

    assert "Give a --root on s3://, minio:// or gs://" in refusal(
        "--root", "/mnt/root", "--volume", "shared:/mnt", "--trial-kind", "kfp"
    )
    assert "Set them there" in refusal("--gpu", "1")
    assert "s3cret" not in (message := refusal("--env", "AWS_SECRET_ACCESS_KEY=s3cret"))
    assert "--secret AWS_SECRET_ACCESS_KEY=" in message
    assert "imports rows.csv, which KFP cannot fetch" in refusal(pipeline="imports")
    assert "could deploy the wrong model" in refusal(pipeline="through_a_claim")
    assert "is a KFP pipeline already" in project.refusal("compile", "pipeline.py:usual", "--image", "light")
    project.experiment(choices("rate", 0.5, 2.0), earlyStopping={"algorithmName": "medianstop"})
    assert "Remove earlyStopping" in refusal("--scheduler", "kubernetes")


@pytest.mark.thorough
def test_trials_share_a_task_store_its_pod_and_leave_no_run_behind(project, kfp, bucket, db_manager, tmp_path):
    def start(trial, rate):
        pod = substituted(template, {"rate": rate})["spec"]["template"]["spec"]
        own = {name: expand(value, {}) for name, value in variables_of(pod).items() if isinstance(value, str)}
        own |= {"KATIB_TRIAL_NAME": trial, "KATIB_EXPERIMENT_NAME": "tuning", "KFP_POD_NAME": f"{trial}-pod"}
        own |= {"KFP_NAMESPACE": "team", "KF_PIPELINES_SA_TOKEN_PATH": str(tmp_path / "token")}
        return project.start("job", TUNING_GRID_SERVICE_HOST="first", **bucket.variables | own)

    with servers.grpc_store(kfp.store) as (_, url):
        options = ("--root", f"{bucket.url}/root", "--kfp-endpoint", kfp.url, "--kfp-store", url, "--json")
        options += ("--store", project / "store.sqlite", "--volume", f"shared:{project.folder}")
        options += ("--env", f"{bucket.endpoint}={bucket.variables[bucket.endpoint]}")
        written = project.cli(*MANIFEST, *options, "--db-manager", db_manager.address)
        template = written.json["spec"]["trialTemplate"]

        kfp.is_holding = True
        evicted = start("a", "0.5")
        eventually(kfp.tasks)
        evicted.signal(signal.SIGTERM)
        evicted.wait(143)
        assert [run["state"] for run in kfp.stored["runs"]] == ["FAILED"]

        kfp.is_holding, kfp.stored["runs"][0]["state"] = False, "RUNNING"  # As a pod that was killed leaves it.
        start("a", "0.5").wait(0)
        start("b", "2.0").wait(0)

    promote = ("promote", "pipeline.py:usual", "tuning", "--image", "light", "--store", project / "store.sqlite")
    assert f"The trials had {bucket.endpoint}" in project.refusal(*promote)

    assert kfp.tasks() == ["prepare", "prepare", "train", "train"]
    assert kfp.stored["runs"][0]["state"] == "FAILED"
    assert (db_manager.values("a"), db_manager.values("b")) == ([("score", "1.5")], [("score", "6")])
    lineage = Lineage(project / "store.sqlite")
    steps = lineage.trace(lineage.trials("tuning").best_trial.model).steps
    prepared, trained = (run["run_id"] for run in kfp.stored["runs"][1::2])
    assert [(step.computed_by.trial, step.computed_by.pod) for step in steps] == [
        ("a", f"pod-{prepared}"),
        ("b", f"pod-{trained}"),
    ]
    assert (steps[-1].kfp_run_id, steps[-1].namespace) == (trained, "tasks")
