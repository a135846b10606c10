"""Plain KFP tasks whose artifacts are in a bucket, or that name one themselves."""

import os
import subprocess

import pytest

from tests.support import clouds, plain, servers
from tests.support.plain import PLAIN
from tests.support.workspace import choices

pytestmark = pytest.mark.xdist_group("s3")
bucket, relay = clouds.bucket, clouds.relay

POINTING = """
@component
def fit(x: int, url: str, model: Output[Model]):
    import os
    model.uri = url
    os.makedirs(os.path.dirname(model.path), exist_ok=True)
    open(model.path, "w").write(str(x))

@component
def judge(model: Input[Model]) -> float:
    import os
    return float(open(model.path).read()) if os.path.exists(model.path) else len(model.uri)

@dsl.pipeline
def p(url: str, x: int = 1):
    judge(model=fit(x=x, url=url).output)
"""
NAMING = POINTING.replace("    os.makedirs(", "    # (").replace('    open(model.path, "w")', "    # ()")


@pytest.fixture
def project(light, bucket, relay):
    light.variables = bucket.variables
    return light


def uri_of(step):
    return step["outputs"]["model"][0]["uri"]


@clouds.only("gs")
def test_without_tfx_a_sweep_in_the_pipelines_own_root_is_promoted(project, bucket):
    def command(*arguments):
        program = [servers.peer("base"), "-m", "kubeflow_adapter", *arguments]
        done = subprocess.run(program, cwd=project.folder, env=os.environ | bucket.variables, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()

    plain.with_toy(project).experiment(choices("rate", 0.2, 0.4))
    project.edit(PLAIN, "@dsl.pipeline\n", f"@dsl.pipeline(pipeline_root='{bucket.url}/root')\n")
    project.edit(PLAIN, '"data/number"', f'"{bucket.url}/number"')
    bucket.write("number", "12")
    command("sweep", PLAIN, "experiment.yaml")
    assert bucket.read(project.lineage.trials("tuning").best_trial.model) == b"13.0"
    command("promote", PLAIN, "tuning")
    assert (project / "served").read_text() == "13.0" and not (project / "gs:").exists()
    assert project.calls() == {"load": 1, "prepare": 1, "train": 2, "deploy": 1}


def test_with_no_sign_of_access_the_pipelines_own_root_at_google_is_left_to_its_cluster(light):
    plain.with_toy(light).edit(PLAIN, "@dsl.pipeline\n", "@dsl.pipeline(pipeline_root='gs://a b/root')\n")
    ran = light.run(pipeline=PLAIN, STORAGE_EMULATOR_HOST="", GOOGLE_APPLICATION_CREDENTIALS="")
    assert uri_of(ran.steps["train"]).startswith(str(light / ".kubeflow-adapter/root"))


def test_an_output_that_is_pointed_at_a_bucket_is_uploaded_but_not_by_a_trial(project, bucket):
    plain.write(project, POINTING).experiment(choices("x", 2, 3), metric="judge.Output")
    url = ("--param", f"url={bucket.url}/models/live")
    first = project.run(*url, pipeline=PLAIN)
    assert (uri_of(first.steps["fit"]), plain.value_of(first.steps["judge"])) == (f"{bucket.url}/models/live", 1)
    assert not project.run(*url, pipeline=PLAIN).computed  # Our own traffic has made no source of it.
    bucket.write("models/live", "7")
    assert "fit" in project.run(*url, pipeline=PLAIN).computed

    assert "where a trial must not" in project.cli("sweep", PLAIN, "experiment.yaml", *url, status=2).err
    assert bucket.read("models/live") == b"1"
    project.run(*url, "--isolated", "--allow", "fit", "--param", "x=5", pipeline=PLAIN)
    assert bucket.read("models/live") == b"5"


def test_an_output_may_name_a_bucket_that_we_cannot_look_into_and_is_then_never_trusted(project, bucket, relay):
    plain.write(project, NAMING)
    url = f"{bucket.url}/models/theirs"
    relay.interfere = lambda request: 403
    for _ in range(2):
        ran = project.run("--param", f"url={url}", pipeline=PLAIN)
        assert (ran.computed, plain.value_of(ran.steps["judge"])) == ({"fit", "judge"}, len(url))
    relay.interfere = lambda request: None
    bucket.write("models/theirs", "4")
    assert plain.value_of(project.run("--param", f"url={url}", pipeline=PLAIN).steps["judge"]) == 4


@clouds.only("gs")
def test_a_path_under_gcs_names_the_bucket_as_in_a_pod(project, bucket):
    plain.write(project, NAMING.replace("model.uri = url", "model.path = url"))
    bucket.write("theirs", "4")
    ran = project.run("--param", f"url=/gcs/{bucket.name}/theirs", pipeline=PLAIN)
    assert (uri_of(ran.steps["fit"]), plain.value_of(ran.steps["judge"])) == (f"{bucket.url}/theirs", 4)


@clouds.only("gs")
def test_a_result_that_an_earlier_release_never_uploaded_is_not_reused(project, bucket):
    plain.write(project, POINTING.replace("    model.uri = url\n", ""))
    options = ("--root", f"{bucket.url}/root", "--param", "url=")
    project.python(f"""
        from kubeflow_adapter import LocalDagRunner
        from kubeflow_adapter.files.buckets import file_system
        from kubeflow_adapter.frontends.kfp import records

        file_system._upload, records._has_files = lambda *_: None, lambda _: False
        LocalDagRunner(root="{bucket.url}/root").run("pipeline.py", {{"url": ""}}, until="fit")
    """)
    assert not bucket.keys() and not project.store.artifacts_of_type("Model")[0].has_files
    ran = project.run(*options, pipeline=PLAIN)
    assert (ran.computed, plain.value_of(ran.steps["judge"])) == ({"fit", "judge"}, 1)


@clouds.only("gs")
def test_an_output_within_an_input_is_uploaded_only_if_it_is_new(project, bucket, relay):
    plain.write(project, POINTING.replace("model: Output[Model]", "rows: Input[Dataset], model: Output[Model]"))
    project.edit(PLAIN, "x=x, ", f"x=x, rows=dsl.importer('{bucket.url}/data', Dataset).output, ")
    project.edit(PLAIN, '    open(model.path, "w")', '    x and open(model.path, "w")')
    bucket.write("data/rows", "4")
    handed_on = project.run("--isolated", "--param", f"url={bucket.url}/data/rows", "--param", "x=0", pipeline=PLAIN)
    assert plain.value_of(handed_on.steps["judge"]) == 4 and not any(request.is_upload for request in relay.requests)
    project.run("--param", f"url={bucket.url}/data/more", pipeline=PLAIN)
    assert bucket.read("data/more") == b"1"


OWN_CLIENT = """
@component
def fit(x: int, bucket: str, key: str, model: Output[Model]) -> str:
    from google.cloud import storage
    open(model.path, "w").write(str(x))
    storage.Client().bucket(bucket).blob(key := key.format(x)).upload_from_string(str(x))
    return key

@component
def judge(model: Input[Model], bucket: str, key: str) -> float:
    from google.cloud import storage
    return float(storage.Client().bucket(bucket).blob(key).download_as_bytes())

@dsl.pipeline
def p(bucket: str, key: str, x: int = 0):
    fitted = fit(x=x, bucket=bucket, key=key)
    judge(model=fitted.outputs["model"], bucket=bucket, key=fitted.outputs["Output"])
"""


@clouds.only("gs")
def test_trials_that_hand_a_model_over_at_one_path_with_googles_client_are_refused(project, bucket):
    plain.write(project, OWN_CLIENT).experiment(choices("x", 1, 2), metric="judge.Output", parallelTrialCount=1)
    options = ("sweep", PLAIN, "experiment.yaml", "--allow", "fit", "--json", "--param", f"bucket={bucket.name}")
    assert "judge reads what fit wrote" in project.cli(*options, "--param", "key=a/é b", status=2).err
    trials = project.cli(*options, "--param", "key=a/{}", "--restart").json["trials"]
    assert [trial["metrics"]["judge.Output"] for trial in trials] == [1, 2]
