"""Pipelines with their root, their data and their serving folder on a real SeaweedFS, or an emulator of gs://."""

import contextlib
import shutil
import signal
import threading

import psutil
import pytest

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.files import staging
from kubeflow_adapter.files.buckets import versions
from kubeflow_adapter.files.buckets.file_system import _upload
from kubeflow_adapter.files.buckets.place import Place
from tests.support import clouds, kfp_local, servers
from tests.support.katib import expand, substituted
from tests.support.workspace import TOY, choices
from tests.support.zygote import eventually

pytestmark = pytest.mark.xdist_group("s3")
bucket, relay = clouds.bucket, clouds.relay

STORE = ".kubeflow-adapter/metadata.sqlite"


@pytest.fixture
def remote(toy, bucket, relay):
    """The toy, with nothing on local disk but its code and its store."""
    bucket.write("data/numbers.txt", (toy / "data/numbers.txt").read_text())
    shutil.rmtree(toy / "data")
    toy.edit("pipeline.py", 'root: str = ""', f'root: str = "{bucket.url}/root"')
    toy.edit("pipeline.py", 'data: str = "data"', f'data: str = "{bucket.url}/data"')
    toy.edit("pipeline.py", "str(HERE / data)", "data")
    toy.edit("pipeline.py", 'os.path.abspath("serving")', f'"{bucket.url}/serving"')
    toy.edit(
        "pipeline.py", "    score =", '    Path(model.uri, "Format-Serving", "saved_model.pb").touch()\n    score ='
    )
    toy.variables = bucket.variables
    return toy


def uri_of(step, key):
    return step["outputs"][key][0]["uri"]


def served(bucket):
    """The score of each version that a model server would load, lowest version first."""
    entries = (key.split("/") for key in bucket.keys("serving/"))
    whole = (parts[1] for parts in entries if parts[1].isdigit() and parts[2:] == ["saved_model.pb"])
    return [float(bucket.read(f"serving/{version}/score")) for version in whole]


def killed_at(workspace, relay, is_the_moment, *command):
    """Kill a command when it makes a certain request, which then never arrives."""
    reached, killed = threading.Event(), threading.Event()

    def hold(request):
        if not is_the_moment(request):
            return None
        reached.set()
        killed.wait(60)
        return 0

    relay.interfere = hold
    process = workspace.start(*command)
    assert reached.wait(60), process.err
    family = psutil.Process(process.pid).children(recursive=True)
    process.signal(signal.SIGKILL)
    process.wait()
    for member in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()
    eventually(lambda: not any(map(_is_alive, family)))
    relay.interfere = lambda request: None
    killed.set()


def _is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


@pytest.mark.thorough
def test_a_reused_run_downloads_nothing_and_only_new_content_is_a_miss(remote, bucket, relay):
    plain = {"pipeline": "pipeline.py:plain"}
    first = remote.run(*(f"--env={name}={value}" for name, value in servers.S3_WRITER.items()), **plain)
    assert relay.downloads() == ["data/numbers.txt"] and len(served(bucket)) == 1
    assert uri_of(first.steps["Train"], "model").startswith(f"{bucket.url}/root/Train/model/")

    shutil.rmtree(bucket.staging)
    relay.requests.clear()
    second = remote.run(**plain, **servers.S3_ROTATED)
    assert (second.computed, relay.downloads()) == (set(), [])
    assert len(relay.requests) <= 2 * len(second.steps) + 7  # The rest check the three places.

    bucket.delete(uri_of(first.steps["Train"], "model") + "/Format-Serving/score")
    assert remote.run(**plain).computed == {"Train", "Pusher"}
    bucket.write("data/numbers.txt", bucket.read("data/numbers.txt").replace(b"1", b"7"))
    assert remote.run(**plain).computed == set(first.steps)

    kept = (remote / STORE).read_bytes() + (first.out + first.err).encode()
    for text in (*servers.S3_WRITER.values(), "AWS_", str(bucket.staging)):
        assert text.encode() not in kept


@pytest.mark.thorough
def test_a_sweep_is_promoted_rolled_back_traced_and_collected(remote, bucket, relay):
    remote.run("--param", "rate=0.05")
    (before,) = served(bucket)
    shutil.rmtree(bucket.staging)
    relay.requests.clear()
    remote.experiment(choices("buckets", 2, 3), choices("rate", 0.2, 0.4), parallelTrialCount=3)
    swept = remote.sweep().json
    assert len(relay.downloads()) == len(set(relay.downloads())) > 0
    assert not [request for request in relay.requests if "serving" in request.key + request.query]

    best = next(trial for trial in swept["trials"] if trial["name"] == swept["best"])
    remote.promote()
    assert served(bucket) == [before, best["metrics"]["score"]]
    assert "already served" in str(remote.promote().json)
    impact = remote.cli("impact", f"{bucket.url}/data/numbers.txt", "--json").json
    assert len(impact["pushed_models"]) == 2
    trace = remote.lineage.trace(f"{bucket.url}/serving")
    assert (trace.trial.name, trace.sources) == (best["name"], [f"{bucket.url}/data/numbers.txt"])
    remote.cli("rollback", TOY)
    assert served(bucket) == [before, best["metrics"]["score"], before]

    assert remote.cli("gc", "--keep-best", "1", "--yes", "--json").json["bytes"] > 0
    left = [t["name"] for t in swept["trials"] if bucket.keys(t["model"].removeprefix(f"{bucket.url}/") + "/")]
    assert (left, len(served(bucket)), bucket.keys("serving/.")) == ([best["name"]], 3, [])


@pytest.mark.thorough
def test_a_killed_upload_publishes_nothing_and_loses_nothing(remote, bucket, relay):
    remote.edit(
        "pipeline.py", "    score =", '    Path(model.uri, "weights").write_bytes(bytes(17 * 2**20))\n    score ='
    )
    killed_at(remote, relay, lambda request: request.is_later_part, "run", TOY)
    partial = next(request.key for request in relay.requests if request.is_later_part)
    assert bucket.unfinished_uploads() == [partial] * bucket.url.startswith("s3") and not bucket.keys(partial)
    assert not remote.store.artifacts_of_type("Model") and not served(bucket)

    again = remote.run()
    assert "Train" in again.computed and again.nodes("reused") >= {"Load", "Prepare"}
    assert len(bucket.read(uri_of(again.steps["Train"], "model") + "/weights")) == 17 * 2**20
    assert not list(bucket.staging.glob("scratch-*"))
    remote.cli("gc", "--yes")
    assert bucket.unfinished_uploads() == bucket.keys(partial.removesuffix("weights")) == []
    assert len(served(bucket)) == 1


@pytest.mark.thorough
def test_a_killed_push_leaves_no_version_that_could_be_served(remote, bucket, relay):
    remote.experiment(choices("rate", 0.4))
    (trial,) = remote.sweep().json["trials"]
    promote = ("promote", TOY, "tuning")
    killed_at(remote, relay, lambda request: "serving/.pushing" in request.key and "score" in request.key, *promote)
    assert bucket.keys("serving/") == bucket.keys("serving/.pushing")
    killed_at(remote, relay, lambda request: request.is_copy and request.key.endswith("score"), *promote)
    assert served(bucket) == []
    remote.promote()
    assert served(bucket) == [trial["metrics"]["score"]]
    newest = max(key.split("/")[1] for key in bucket.keys("serving/"))
    assert f"serving/{newest}/saved_model.pb" in bucket.keys("serving/")


@pytest.mark.thorough
def test_a_version_is_higher_than_all_others_and_abandoned_ones_go(bucket, relay, tmp_path, monkeypatch):
    for name in ("saved_model.pb", "score"):
        (tmp_path / "model").mkdir(exist_ok=True)
        (tmp_path / "model" / name).write_text("1")
    left = {
        "9000000001/score": "",
        ".claimed-9000000001": "2",
        "5/model.pkl": "",
        ".claimed-5": "1",
        ".pushing-a/x": "",
    }
    for key, content in left.items():
        bucket.write(f"serving/{key}", content)

    def publish():
        folder = Place.at(f"{bucket.url}/serving")
        return versions.publish(folder, lambda place: _upload(str(tmp_path / "model"), place), lambda _: True)

    def race(request):
        if request.key == "serving/.claimed-9000000002":
            bucket.write(request.key, "2")

    relay.interfere = race
    assert publish() == "9000000003" and set(bucket.keys()) > {f"serving/{key}" for key in left}
    relay.interfere = lambda request: 403 if request.is_copy and request.key.endswith(".pb") else None
    with pytest.raises(BadInput):
        publish()
    relay.interfere = lambda request: None
    monkeypatch.setattr(versions, "ABANDONED_AFTER", -5)
    assert (newest := publish()) > "9000000003"
    assert {key.split("/")[1] for key in bucket.keys("serving/")} == {"5", "9000000003", newest}


@pytest.mark.thorough
def test_spans_values_and_declared_files(empty, bucket, relay):
    for key in ("span-1/a.csv", "span-2/a.csv", "span-2/ignored.txt"):
        bucket.write(f"data/day/{key}", "x\n1\n2\n")
    bucket.write("words/list.txt", "a")
    empty.variables = bucket.variables
    empty.pipeline(f"""
        @component
        def Count(examples: InputArtifact[Examples]) -> OutputDict(span=int):
            assert list(Path(examples.uri).glob("Split-*/*.gz"))
            return {{"span": examples.get_int_custom_property("span")}}

        @component
        def Late(span: int):
            report_metrics({{"span": span}})

        def create():
            config = tfx.proto.Input(splits=[dict(name="all", pattern="span-{{SPAN}}/*.csv")])
            examples = tfx.components.CsvExampleGen(input_base="{bucket.url}/data/d*", input_config=config)
            count = declare(Count(examples=examples.outputs["examples"]), files=["{bucket.url}/words/*.txt"])
            with tfx.dsl.Cond(count.outputs["span"].future()[0].value > 1):
                late = Late(span=count.outputs["span"])
            return pipeline_of(examples, count, late)
    """)
    root = ("--root", bucket.url.replace("s3:", "minio:"))
    assert empty.run(*root).steps["Late"]["metrics"] == {"span": ["2"]}
    assert relay.downloads() == ["data/day/span-2/a.csv"]
    bucket.write("data/day/span-1/a.csv", "x\n3\n4\n")
    bucket.write("words/list.txt", "b")
    assert empty.run(*root).computed == {"Count"}


@pytest.mark.thorough
def test_a_plain_kfp_pipeline_keeps_its_files_there(empty, bucket, relay):
    bucket.write("data/words.txt", "a b c")
    empty.variables = bucket.variables
    empty.write(
        "pipeline.py",
        """
        from kfp import dsl

        @dsl.component(base_image="python")
        def split(text: dsl.Input[dsl.Dataset], words: dsl.Output[dsl.Dataset]):
            open(words.path, "w").write("\\n".join(open(text.path).read().split()))

        @dsl.component(base_image="python")
        def count(words: dsl.Input[dsl.Dataset], rate: float, metrics: dsl.Output[dsl.Metrics]):
            metrics.log_metric("score", rate * len(open(words.path).readlines()))

        @dsl.pipeline
        def create(data: str, rate: float = 1.0, has_more: bool = False):
            count(words=split(text=dsl.importer(data, dsl.Dataset).output).output, rate=rate)
            with dsl.Condition(has_more == True):
                dsl.importer("ROOT/absent", dsl.Dataset)
        """.replace("ROOT", bucket.url),
    )
    root, data = ("--root", f"{bucket.url}/root"), f"data={bucket.url}/data/words.txt"
    first = empty.run(*root, "--param", data)
    assert bucket.read(uri_of(first.steps["split"], "words")) == b"a\nb\nc"
    shutil.rmtree(bucket.staging)
    second = empty.run(*root, "--param", data, "--param", "rate=2", **servers.S3_ROTATED)
    assert (second.computed, float(second.steps["count"]["metrics"]["score"][0])) == ({"count"}, 6)
    assert len(relay.downloads()) == 2
    bucket.write("data/words.txt", "a bcd")
    assert float(empty.run(*root, "--param", data).steps["count"]["metrics"]["score"][0]) == 2
    assert "nothing is there" in empty.refusal("run", TOY, *root, "--param", f"{data}x")


@clouds.only("s3")
def test_a_wrong_place_is_refused_before_any_step(remote, bucket):
    assert "There is no bucket absent" in remote.refusal("run", TOY, "--root", "s3://absent/root")
    wrong_data = ("--arg", f"data={bucket.url}/dta")
    assert f"{bucket.url}/dta, and nothing is there" in remote.refusal("sweep", TOY, "experiment.yaml", *wrong_data)
    assert f"may not write to {bucket.url}/serving" in remote.refusal("run", TOY, "--root", "root", **servers.S3_READER)
    assert not remote.calls()
    findings = remote.cli("doctor", "--root", bucket.url, "--json").json
    assert "copies from buckets" in str(findings)
    assert "may not write" in remote.cli("doctor", "--root", bucket.url, status=1, **servers.S3_READER).out


@pytest.mark.thorough
def test_a_trial_that_an_outage_has_cut_off_runs_again(remote, bucket, relay):
    remote.experiment(choices("rate", 0.4))
    relay.interfere = lambda request: 503 if request.key.startswith("root/Train/") else None
    cut_off = remote.start("sweep", TOY, "experiment.yaml", KUBEFLOW_ADAPTER_S3_PATIENCE="0").wait(1)
    name = "The S3 store" if bucket.url.startswith("s3") else "Google Cloud Storage"
    assert f"{name} does not answer" in cut_off.out + cut_off.err
    relay.interfere = lambda request: None
    assert [trial["state"] for trial in remote.sweep().json["trials"]] == ["succeeded"]


@pytest.mark.thorough
@clouds.only("s3")
def test_a_steps_own_client_does_not_tie_it_to_its_credentials(empty, bucket, tmp_path):
    bucket.write("code/schema.pbtxt", 'feature {name: "x"}')
    empty.pipeline(f"""
        @component
        def Peek(schema: InputArtifact[Schema]):
            import boto3

            assert "x" in Path(schema.uri, "schema.pbtxt").read_text()
            boto3.client("s3").list_objects_v2(Bucket="{bucket.name}")

        def create():
            schema = tfx.components.ImportSchemaGen("{bucket.url}/code/schema.pbtxt")
            return pipeline_of(schema, Peek(schema=schema.outputs["schema"]))
    """)
    file, computed = tmp_path / "credentials", []
    empty.variables = (
        bucket.variables | dict.fromkeys(servers.S3_WRITER, "") | {"AWS_SHARED_CREDENTIALS_FILE": str(file)}
    )
    for keys in (servers.S3_WRITER, servers.S3_ROTATED):
        file.write_text("[default]\n" + "".join(f"{name.lower()} = {value}\n" for name, value in keys.items()))
        computed.append(empty.run("--reuse", "Peek").computed)
    assert computed == [{"ImportSchemaGen", "Peek"}, set()]
    assert not empty.run("--reuse", "Peek", **servers.S3_WRITER).computed
    assert empty.run(**servers.S3_WRITER).computed == {"Peek"}


@pytest.mark.thorough
@clouds.only("s3")
def test_a_steps_error_does_not_quote_the_credentials(remote):
    remote.edit("pipeline.py", '    probe.enter("Load")', '    raise ValueError(os.environ["AWS_SECRET_ACCESS_KEY"])')
    failed = remote.run(status=1)
    assert "$AWS_SECRET_ACCESS_KEY" in failed.out
    assert b"s3cret" not in (remote / STORE).read_bytes() + (failed.out + failed.err).encode()


@pytest.mark.thorough
def test_a_trials_pod_and_compiled_tasks_share_steps_without_a_volume(remote, bucket, db_manager, python3, tmp_path):
    secrets = [f"--secret={name}=s3/{name.lower()}" for name in servers.S3_WRITER]
    endpoint = f"--env={bucket.endpoint}={bucket.variables[bucket.endpoint]}"
    remote.variables = {}  # Whoever writes the YAML needs no access to the bucket.
    remote.experiment(choices("rate", 0.2, 0.4))
    with servers.grpc_store(tmp_path / "served.sqlite") as (_, store):
        options = ("--image", "i", "--store", store, endpoint, *secrets)
        manifest = remote.cli(
            "manifest", TOY, "experiment.yaml", "--json", "--db-manager", db_manager.address, *options
        )
        remote.cli("compile", TOY, "-o", tmp_path / "compiled.yaml", *options)

        job = substituted(manifest.json["spec"]["trialTemplate"], {"rate": "0.2"})
        (container,) = job["spec"]["template"]["spec"]["containers"]
        variables = {entry["name"]: expand(entry.get("value", ""), {}) for entry in container["env"]}
        variables |= {"KATIB_TRIAL_NAME": "a", "KATIB_EXPERIMENT_NAME": "tuning", "KFP_POD_NAME": "trial"}
        remote.cli("job", **variables | bucket.variables)
        assert not served(bucket)

        other_pod = bucket.variables | servers.S3_ROTATED | {staging.FOLDER_VARIABLE: str(tmp_path / "other")}
        tasks = kfp_local.start(
            servers.peer("kfp"), python3, tmp_path / "compiled.yaml", remote.folder, {"rate": 0.2}, **other_pod
        )
        log = tasks.communicate()[0]
    assert tasks.returncode == 0, log[-6000:]
    assert (remote.calls()["Train"], len(served(bucket))) == (1, 1)


@pytest.mark.thorough
@pytest.mark.penguins
@pytest.mark.parametrize("bucket", ["s3", pytest.param("gs", marks=pytest.mark.slow)], indirect=True)
def test_the_penguins_are_swept_promoted_and_traced(empty, bucket):
    empty.cli("init", ".")
    bucket.write("data/penguins.csv", (empty / "data/penguins.csv").read_text())
    shutil.rmtree(empty / "data")
    empty.variables = bucket.variables
    empty.edit("experiment.yaml", '["2", "12"]', '["12"]')
    empty.edit("experiment.yaml", '"0.0003", ', "")
    places = [f"--arg={name}={bucket.url}/{name}" for name in ("data", "serving", "root")]
    swept = empty.sweep(*places, pipeline="pipeline.py:create_pipeline")
    assert [swept.err.count(f" {node}: computed") for node in ("CsvExampleGen", "Transform", "Trainer")] == [1, 1, 2]

    shutil.rmtree(bucket.staging)  # As on another machine.
    empty.cli("promote", "pipeline.py:create_pipeline", "penguins")
    trace = empty.lineage.trace(f"{bucket.url}/serving")
    assert (trace.trial.name, trace.sources) == (swept.json["best"], [f"{bucket.url}/data/penguins.csv"])
    assert trace.trial.metrics["accuracy"] > 0.9
    judged = {blessing.text("current_model") for blessing in empty.store.artifacts_of_type("ModelBlessing")}
    assert judged == {trial["model"] for trial in swept.json["trials"]}
    (version,) = {key.split("/")[1] for key in bucket.keys("serving/")}
    with bucket.files.local_copy(f"{bucket.url}/serving/{version}") as model:
        empty.python(f"import tensorflow as tf; tf.saved_model.load({model!r}).signatures['serving_default']")


@clouds.only("gs")
def test_a_wrong_place_at_google_is_refused_before_any_step(remote, bucket, relay):
    assert "There is no bucket absent" in remote.refusal("run", TOY, "--root", "gs://absent/root")
    assert f"{bucket.url}/dta, and nothing is there" in remote.refusal("run", TOY, "--arg", f"data={bucket.url}/dta")
    relay.interfere = lambda request: 403 if request.is_upload else None
    assert f"may not write to {bucket.url}/serving" in remote.refusal("run", TOY, "--root", "root")
    assert "may not write" in remote.cli("doctor", "--root", bucket.url, status=1).out
    relay.interfere = lambda request: 503
    away = remote.cli("run", TOY, status=1, KUBEFLOW_ADAPTER_S3_PATIENCE="0")
    assert "Google Cloud Storage does not answer" in away.err and not remote.calls()


FOR_OTHER_MACHINES = """
    from apache_beam import Pipeline
    from tfx.dsl.component.experimental.annotations import BeamComponentParameter
    from tfx.dsl.io import filesystem, filesystem_registry

    class Nothing(filesystem.Filesystem):
        "TensorFlow would ask Google itself."
        SUPPORTED_SCHEMES = ["gs://"]
        makedirs = rmtree = staticmethod(lambda path: None)
        exists = isdir = staticmethod(lambda path: False)

    filesystem_registry.DEFAULT_FILESYSTEM_REGISTRY.register(Nothing, priority=-1)

    @component
    def Make(model: OutputArtifact[Model]):
        Path(model.uri, "weights").write_text("1")

    @component(use_beam=True)
    def Remote(model: InputArtifact[Model], out: OutputArtifact[Model], p: BeamComponentParameter[Pipeline] = None):
        out.set_string_custom_property("seen", model.uri[:5] + out.uri[:5])

    @component
    def Upload(model: InputArtifact[Model], out: OutputArtifact[Model]):
        if model.uri == "":
            from google.cloud import aiplatform
        out.set_string_custom_property("seen", model.uri[:5] + out.uri[:5])

    def create():
        made = Make()
        remote = Remote(model=made.outputs["model"]).with_beam_pipeline_args(["--runner=FlinkRunner"])
        return pipeline_of(made, remote, Upload(model=made.outputs["model"]))
"""


def test_a_step_that_works_with_other_machines_gets_googles_urls_and_refuses_s3(empty, bucket):
    empty.variables = bucket.variables
    empty.pipeline(FOR_OTHER_MACHINES)
    if bucket.url.startswith("s3"):
        assert "Use the direct runner, or gs://" in empty.run("--root", bucket.url, status=1).out
    else:
        empty.run("--root", bucket.url)
        seen = [model.text("seen") for model in empty.store.artifacts_of_type("Model")]
        assert sorted(filter(None, seen)) == ["gs://gs://"] * 2
