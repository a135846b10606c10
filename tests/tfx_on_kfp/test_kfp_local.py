"""Compiled pipelines, run by `kfp.local` 2.18. On the TFX 1.16 line, kfp 2.5 wrote them and runs inside each task."""

import dataclasses
import json
import shutil
import sys

import pytest

from kubeflow_adapter import Lineage
from kubeflow_adapter.code_digest.libraries import version_of
from kubeflow_adapter.experiment.objective import Assignment, Objective
from kubeflow_adapter.lineage.steps import read_steps
from kubeflow_adapter.runtime.step.early_stopping import StoppingRule
from kubeflow_adapter.store import Execution, RecordType
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.tfx_on_kfp import payload
from tests.support import kfp_local, servers
from tests.support.workspace import PLAIN, TOY

pytestmark = pytest.mark.thorough

AWKWARD = {
    "S3_ENDPOINT": "minio:9000",
    "OPTS": "a=b,c",
    "EMPTY": "",
    "ODD": 'it\'s "$(OPTS)" $$ {{$}}\npython3 \\ naïve',
    "FLAG": "true",
    "AGENT": "007",
}


class Kfp:
    def __init__(self, project, python3):
        self._project, self.python, self._image = project, python3, None
        self.store, self.root = project.folder.with_name("store.sqlite"), project.folder.with_name("root")
        self.shared = ("--store", self.store, "--root", self.root)
        self.file = project.folder.with_name("compiled.yaml")

    @property
    def image(self):
        self._image = self._image or self._project.image()
        return self._image

    def compile(self, *options, pipeline=TOY):
        self._project.cli("compile", pipeline, "--image", "team/model:1", "-o", self.file, *self.shared, *options)

    def run(self, pod, status=0, variables=(), **parameters):
        """The steps that the pod recorded."""
        variables = {"KFP_POD_NAME": pod, **dict(variables)}
        process = kfp_local.start(
            servers.peer("kfp"), self.python, self.file, self.image.folder, parameters, **variables
        )
        self.log = process.communicate()[0]
        assert process.returncode == status, self.log[-6000:]
        store = Store.open(self.store)
        own = [execution for execution in store.every_execution() if execution.text("kfp_pod_name") == pod]
        return {step.node: step for step in read_steps(store, own)}


@pytest.fixture
def kfp(empty, python3):
    return Kfp(empty, python3)


def computed(steps):
    return {node for node, step in steps.items() if step.state == "executed"}


@pytest.mark.penguins
@pytest.mark.skipif(version_of("tfx") < "1.21", reason="The smaller pipelines here cover this line.")
def test_the_penguins_run_and_another_pod_computes_nothing(empty, kfp):
    empty.cli("init", ".")
    kfp.compile(pipeline="pipeline.py:create_pipeline")
    # As trials, so that the first run's model does not become the second's baseline.
    first = kfp.run("pod-a", katib_experiment_name="birds", katib_trial_name="birds-a")
    second = kfp.run("pod-b", katib_experiment_name="birds", katib_trial_name="birds-b")

    assert len(computed(first)) == 7
    assert float(first["Evaluator"].metrics["accuracy"][0]) > 0.9
    assert {node: (s.state, s.computed_by.pod, s.trial) for node, s in second.items()} == dict.fromkeys(
        first, ("reused", "pod-a", "birds-b")
    )
    assert not (kfp.image / "serving").exists()


def test_a_laptops_steps_are_reused_and_the_rest_is_recorded_for_kfp(toy, kfp):
    data = ("--arg", f"data={shutil.move(toy / 'data', kfp.root.with_name('volume'))}")
    toy.run(*kfp.shared, *data, "--until", "Prepare", "--param", "buckets=3", KFP_POD_NAME="laptop")
    kfp.compile(*data)
    steps = kfp.run("pod-a", buckets=3, rate=0.2)

    assert computed(steps) == {"Train", "Baseline", "Judge", "Pusher"}
    assert steps["Prepare"].computed_by.pod == "laptop"
    assert len({step.kfp_run_id for step in steps.values()} - {None}) == 1
    outputs = kfp.file.with_name("compiled.yaml.outputs")
    summary = next(outputs.glob("*/prepare/summary")).read_text()
    assert summary.startswith("# Prepare: reused")
    assert all(fact in summary for fact in ("pod-a", "in pod laptop", steps["Prepare"].outputs["prepared"][0].uri))
    reported = json.loads(next(outputs.glob("*/train/executor_output.json")).read_text())
    assert reported["artifacts"]["metrics"]["artifacts"][0]["metadata"] == {
        "score": float(steps["Train"].metrics["score"][0])
    }

    # What KFP's backend writes of the same task, when it shares the store.
    store = Store.open(kfp.store)
    task = Execution(type_id=store.type_id("execution", RecordType("system.ContainerExecution")))
    task.set_texts({"pod_name": "pod-a", "task_name": "pusher"})
    store.put_step(task, {}, {}, [store.group("system.PipelineRun", steps["Pusher"].kfp_run_id)])
    traced = toy.cli("trace", kfp.image / "serving", "--store", kfp.store).out
    assert f"KFP run {steps['Pusher'].kfp_run_id}, task pusher" in traced
    assert "kubectl logs pod-a" in traced


ONE_STEP = """
    import helper

    @component
    def Only(out: OutputArtifact[Examples], label: Parameter[str]):
        Path(out.uri, "seen").write_text(json.dumps({**os.environ, "label": label + helper.SUFFIX}))

    def create(label: str, cache: bool = True):
        return pipeline_of(Only(label=label), enable_cache=cache)
"""


def seen(step):
    with open(f"{step.outputs['out'][0].uri}/seen") as file:
        return json.load(file)


def test_in_a_fresh_interpreter_values_arrive_exactly_and_a_hit_loads_no_tensorflow(empty, kfp):
    empty.pipeline(ONE_STEP)
    empty.write("helper.py", "SUFFIX = '!'")
    kfp.compile("--arg", "label=python3", *(f"--env={name}={value}" for name, value in AWKWARD.items()))
    kfp.python = sys.executable
    assert seen(kfp.run("pod-a")["Only"]).items() >= {**AWKWARD, "label": "python3!"}.items()

    assert kfp.run("pod-b", variables={"PYTHONPROFILEIMPORTTIME": "1"})["Only"].state == "reused"
    assert "| kubeflow_adapter.kfp.task" in kfp.log
    assert "tensorflow" not in kfp.log


def test_the_code_in_the_image_decides_and_not_the_code_that_was_compiled(empty, kfp):
    empty.pipeline(ONE_STEP)
    empty.write("helper.py", "SUFFIX = '!'")
    kfp.compile("--arg", "label=a")
    kfp.run("pod-a")
    kfp.image.write("helper.py", "SUFFIX = '?'")
    assert seen(kfp.run("pod-b")["Only"])["label"] == "a?"

    (kfp.image / "pipeline.py").unlink()
    kfp.run("pod-c", status=1)
    assert "This image lacks the pipeline's code" in kfp.log


def test_in_a_pod_a_push_to_the_containers_own_disk_is_refused(toy, kfp):
    kfp.compile("--bind", "serving=Pusher.push_destination.filesystem.base_directory", pipeline=PLAIN)
    steps = kfp.run("pod", status=1, variables={"KUBERNETES_SERVICE_HOST": "127.0.0.1"}, serving="/nowhere/serving")
    assert "No volume backs /nowhere/serving" in kfp.log
    assert (steps["Train"].state, "Pusher" in steps) == ("executed", False)


def test_without_the_cache_every_executor_runs_on_the_store_that_kfp_names(empty, kfp):
    empty.pipeline(ONE_STEP)
    empty.write("helper.py", "SUFFIX = ''")
    kfp.shared = ("--root", kfp.root)
    kfp.compile("--arg", "label=a", "--arg", "cache=false")
    with servers.grpc_store(kfp.store) as (server, _):
        told = {"METADATA_GRPC_SERVICE_HOST": "127.0.0.1", "METADATA_GRPC_SERVICE_PORT": str(server.port)}
        assert [computed(kfp.run(pod, variables=told)) for pod in ("pod-a", "pod-b")] == [{"Only"}, {"Only"}]


def test_conditions_retries_and_an_exit_handler(empty, kfp):
    empty.pipeline("""
        from tfx.orchestration.kubeflow.decorators import FinalStatusStr

        @component
        def Measure(size: Parameter[int]) -> OutputDict(value=int):
            if size < 0 or not Path("tried").exists():
                Path("tried").touch()
                raise ValueError("not yet")
            return {"value": size}

        @component
        def Act():
            pass

        @component
        def Notify(status: Parameter[str]):
            Path("status").write_text(status)

        def create():
            measure = Measure(size=RuntimeParameter("size", default=5, ptype=int))
            with tfx.dsl.Cond(measure.outputs["value"].future()[0].value > 3):
                large = Act().with_id("Large")
            with tfx.dsl.Cond(measure.outputs["value"].future()[0].value <= 3):
                small = Act().with_id("Small")
            return pipeline_of(measure, large, small, Notify(status=FinalStatusStr()))
    """)
    kfp.compile("--retries", "1", "--exit-handler", "Notify")
    steps = kfp.run("pod-a")
    assert (computed(steps), steps["Measure"].attempt) == ({"Measure", "Large", "Notify"}, 2)
    assert Lineage(kfp.store).why(steps["Large"].run_id, "Small").step.reason == "its condition is false"
    assert json.loads((kfp.image / "status").read_text())["state"] == "SUCCEEDED"

    assert computed(kfp.run("pod-b", status=1, size=-1)) == {"Notify"}
    assert "Measure: ValueError: not yet" in json.loads((kfp.image / "status").read_text())["error"]["message"]


def test_a_task_that_stopped_its_trial_early_does_not_train_again_when_it_is_retried(kfp, toy):
    rule = dataclasses.asdict(StoppingRule("curve", is_higher_better=True, reports=1, median=1e9))
    assignment = payload.to_hex(Assignment("1", "", Objective("score"), stopping=rule).environment())
    trial = {"katib_experiment_name": "birds", "katib_trial_name": "birds-a", "katib_assignment": assignment}
    kfp.compile("--env", "TOY_EPOCHS=3")
    assert "worse than the median" in kfp.run("pod-a", status=1, **trial)["Train"].error
    assert "Train" not in kfp.run("pod-b", status=1, **trial)
    assert "the trial was stopped early" in kfp.log
