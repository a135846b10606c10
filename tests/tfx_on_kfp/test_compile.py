"""What `compile` writes, checked against the rules of KFP's backend that `kfp.local` does not enforce."""

import json
import os
import re

import pytest
import yaml

from kubeflow_adapter.code_digest.libraries import version_of
from kubeflow_adapter.tfx_on_kfp import payload
from tests.support.katib import expand
from tests.support.servers import REPOSITORY
from tests.support.workspace import TOY

ON_A_VOLUME = ("--image", "team/model:1", "--volume", "shared:/mnt/shared", "--root", "/mnt/shared/root")
IS_OLD_KFP = version_of("kfp").startswith("2.5.")


class Compiled:
    def __init__(self, text):
        self.text, (self.spec, *platform) = text, yaml.safe_load_all(text)
        self.pods = platform[0]["platforms"]["kubernetes"]["deploymentSpec"]["executors"] if platform else {}
        self.containers = {n: e["container"] for n, e in self.spec["deploymentSpec"]["executors"].items()}
        dags = [c["dag"]["tasks"] for c in (self.spec["root"], *self.spec["components"].values()) if "dag" in c]
        self.tasks = {t["taskInfo"]["name"]: t for dag in dags for t in dag.values() if "task" in _inputs(t)}
        self.parameters = self.spec["root"]["inputDefinitions"]["parameters"]


def _inputs(task):
    return task.get("inputs", {}).get("parameters", {})


def payload_of(task):
    return _inputs(task)["task"]["runtimeValue"]["constant"]


def compiled(folder, *options, pipeline=TOY, **variables):
    return Compiled(folder.cli("compile", pipeline, *ON_A_VOLUME, *options, **variables).out)


@pytest.mark.parametrize("example", ["penguins", "tiny"])
def test_an_example_compiles_to_its_golden_file(empty, example):
    """Set UPDATE_GOLDEN=1 to write the files again, and read the diff."""
    empty.cli("init", ".", "--example", example)
    written = compiled(empty, "--arg", "serving=/mnt/shared/serving", pipeline="pipeline.py:create_pipeline")
    for task in written.tasks.values():
        # Digests follow library versions, and the IR is TFX's own. The rest is ours.
        carried = payload.from_hex(payload_of(task))
        shown = {name: value for name, value in carried.items() if name not in ("node", "memo")}
        _inputs(task)["task"] = json.dumps(shown | {"files": sorted(carried["memo"]["loading"]["source"])})
    actual = yaml.safe_dump_all([written.spec, written.pods], width=120)
    golden = REPOSITORY / "tests" / "golden" / f"{example}-kfp-{version_of('kfp')}.yaml"
    if os.environ.get("UPDATE_GOLDEN"):
        golden.write_text(actual)
    assert actual == golden.read_text()


def test_the_backends_own_rules_hold(toy):
    toy.edit("pipeline.py", 'Pipeline("toy"', 'Pipeline("_My Toy.v2"')
    written = compiled(toy, "--bind", "folder=Source.artifact_uri", "--env", "A={{workflow.uid}}", "--env", "B=$(A)")

    assert written.spec["schemaVersion"] == "2.1.0"
    assert written.spec["pipelineInfo"]["name"] == "my-toy-v2"
    assert set(written.tasks) == {"Source", "Load", "Prepare", "Train", "Baseline", "Judge", "Pusher"}
    assert written.tasks["Judge"]["dependentTasks"] == ["baseline", "train"]
    assert len({json.dumps(container) for container in written.containers.values()}) == 7  # Equal ones would merge.
    assert len(written.text) < 2**20
    for task in written.tasks.values():
        assert not task["cachingOptions"].get("enableCache")
        # A placeholder works only as a whole input. This one also defeats a cache that a run turns on.
        constants = [given["runtimeValue"]["constant"] for given in _inputs(task).values() if "runtimeValue" in given]
        assert [text for text in constants if "{{" in text] == ["{{$.pipeline_job_uuid}}"]
        assert re.fullmatch("[0-9a-f]+", payload_of(task))
    for container in written.containers.values():
        command = " ".join(container["command"] + container["args"])
        variables = {entry["name"]: entry["value"] for entry in container["env"]}
        assert set(re.findall(r"{{.*?}}", command)) == {"{{$}}"}
        assert "pip install" not in command
        assert "{{" not in json.dumps(variables)
        assert expand(variables["B"], {"A": "wrong"}) == "$(A)"
        assert not any(name.startswith("KFP_POD") for name in variables)


def test_parameters_are_typed_and_have_their_defaults(toy):
    written = compiled(toy, "--bind", "serving=Pusher.push_destination.filesystem.base_directory", "--param", "rate=1")
    assert {name: (p["parameterType"], p["defaultValue"]) for name, p in written.parameters.items()} == {
        "buckets": ("NUMBER_INTEGER", 1),
        "rate": ("NUMBER_DOUBLE", 1.0),
        "serving": ("STRING", "<project>/serving"),
        **dict.fromkeys(("katib_trial_name", "katib_experiment_name", "katib_assignment"), ("STRING", "")),
    }


def test_pod_options_reach_the_tasks_and_no_password_does(toy):
    options = "--cpu 500m --cpu Train=4 --memory Train=8Gi --gpu Train=1 --node-selector pool=fast --retries 2"
    options += " --secret TOKEN=keys/token --store mysql://ml:hunter2@db/mlmd --store-password-secret db/password"
    written = compiled(toy, *options.split())
    train, pod = written.containers["exec-train"]["resources"], written.pods["exec-train"]

    assert (train["cpuLimit"], train["accelerator"]["count"], round(train["memoryLimit"], 1)) == (4, "1", 8.6)
    assert written.containers["exec-load"]["resources"]["cpuLimit"] == 0.5
    assert written.tasks["Train"]["retryPolicy"]["maxRetryCount"] == 2
    assert (pod["nodeSelector"]["labels"], pod["pvcMount"][0]["mountPath"]) == ({"pool": "fast"}, "/mnt/shared")
    assert {(s["secretName"], s["keyToEnv"][0]["envVar"]) for s in pod["secretAsEnv"]} == {
        ("keys", "TOKEN"),
        ("db", "KUBEFLOW_ADAPTER_STORE_PASSWORD"),
    }
    carried = payload.from_hex(payload_of(written.tasks["Train"]))
    assert carried["store"] == "mysql://ml@db:3306/mlmd"
    assert "hunter2" not in written.text + json.dumps(carried)


def test_what_real_backends_refuse_or_cut_short_is_not_written(toy):
    options = "--retries 1 --exit-handler Notify --secret A=keys/a --memory 1.5Gi --memory Train=2000000k --restricted"
    toy.edit("pipeline.py", "[*components, pusher]", "[*components, pusher, Notify()]")
    toy.edit("pipeline.py", "def create(", "@component\ndef Notify():\n    pass\n\n\ndef create(")
    written = compiled(toy, *options.split())
    assert {task["retryPolicy"]["backoffMaxDuration"] for task in written.tasks.values()} == {"31536000s"}
    assert "optional" not in written.pods["exec-train"]["secretAsEnv"][0]
    assert [written.containers[name]["resources"]["memoryLimit"] for name in ("exec-load", "exec-train")] == [
        1.610612736,
        2,
    ]
    assert written.pods["exec-train"]["securityContext"]["runAsNonRoot"]


def test_an_option_that_this_kfp_cannot_express_is_refused_with_the_version(toy):
    if IS_OLD_KFP:
        assert "needs kfp-kubernetes 1.2.0" in toy.refusal("compile", TOY, *ON_A_VOLUME, "--label", "team=ml")
    else:
        assert compiled(toy, "--label", "team=ml").pods["exec-load"]["podMetadata"]["labels"] == {"team": "ml"}


def test_the_same_input_gives_the_same_bytes_from_any_checkout(toy):
    first = compiled(toy, "--env", "B=2", "--env", "A=1")
    assert first.text == compiled(toy.image(), "--env", "A=1", "--env", "B=2", KFP_POD_NAME="other").text
    assert not (toy / ".kubeflow-adapter").exists()


def test_fifty_nodes_stay_small_and_too_much_is_refused(empty):
    empty.pipeline("""
        @component
        def Step(out: OutputArtifact[Examples], text: Parameter[str], before: InputArtifact[Examples] = None):
            pass

        def create(size: int = 1):
            steps = [Step(text=os.urandom(size).hex()).with_id("Step0")]
            for number in range(1, 50):
                steps.append(Step(text="", before=steps[-1].outputs["out"]).with_id(f"Step{number}"))
            return pipeline_of(*steps)
    """)
    sizes = [len(payload_of(task)) for task in compiled(empty).tasks.values()]
    assert len(sizes) == 50
    assert max(sizes) < 32 * 1024
    assert "Step0 and --env are over" in empty.refusal("compile", TOY, *ON_A_VOLUME, "--arg", "size=100000")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--root hdfs://server/root", "no file system for hdfs://"),
        ("--root s3://ml:hunter2@bucket/root", "has credentials in it"),
        ("--root s3://ml/root --env AWS_SECRET_ACCESS_KEY=hunter2", "--secret AWS_SECRET_ACCESS_KEY=SECRET/KEY"),
        ("--store :memory:", "in-memory store of its own"),
        ("--store mysql://ml:hunter2@db/mlmd", "--store-password-secret"),
        ("--secret TOKEN=hunter2", "never given by its value"),
        ("--env 1BAD=hunter2", "'1BAD' is not a variable name"),
        ("--cpu Trian=2", "Did you mean Train?"),
        ("--memory 4GB", "Write 4Gi"),
        ("--volume shared", "CLAIM:/absolute/path"),
        ("--exit-handler Train", "is connected to other nodes"),
    ],
)
def test_what_cannot_work_on_a_cluster_is_refused(toy, options, cause):
    message = toy.refusal("compile", TOY, *ON_A_VOLUME, "-o", "out.yaml", *options.split())
    assert cause in message
    assert "hunter2" not in message
    assert not (toy / "out.yaml").exists()


def test_a_root_or_a_destination_that_no_volume_backs_is_warned_of(toy):
    warnings = toy.cli("compile", TOY, "--image", "team/model:1", "--root", "/data/root").err
    assert "no volume backs the root /data/root" in warnings
    assert f"no volume backs {toy / 'serving'}, so Pusher will refuse to push there" in warnings


def test_the_removed_runners_names_still_compile(toy):
    toy.python("""
        import pipeline
        from kubeflow_adapter import KubeflowDagRunner, KubeflowDagRunnerConfig

        config = KubeflowDagRunnerConfig(
            tfx_image="team/model:1",
            kubeflow_metadata_config="grpc://metadata:8080",
            pipeline_operator_funcs=[lambda task: task.set_memory_limit("2G")],
        )
        KubeflowDagRunner(output_dir="out", config=config).run(pipeline.create(root="gs://bucket/root"))
    """)
    written = Compiled((toy / "out/toy.yaml").read_text())
    assert written.containers["exec-train"]["resources"]["memoryLimit"] == 2
    assert payload.from_hex(payload_of(written.tasks["Train"]))["root"] == "gs://bucket/root"
