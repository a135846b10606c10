"""`KubeflowMetadataAdapter` under TFX's own two launchers, in memory."""

import copy
from pathlib import Path

import pytest
from ml_metadata.proto import metadata_store_pb2 as mlmd
from tfx import v1 as tfx
from tfx.dsl.compiler import compiler
from tfx.dsl.component.experimental.annotations import OutputArtifact, Parameter
from tfx.orchestration import data_types
from tfx.orchestration.launcher.in_process_component_launcher import InProcessComponentLauncher
from tfx.orchestration.local import runner_utils
from tfx.orchestration.portable import runtime_parameter_utils
from tfx.orchestration.portable.launcher import Launcher
from tfx.types.standard_artifacts import Model

from kubeflow_adapter import Identity, KubeflowMetadataAdapter, Lineage, LocalDagRunner
from kubeflow_adapter.components import TrialContext
from kubeflow_adapter.store.mlmd.protos import execution_from


@tfx.dsl.components.component
def Make(model: OutputArtifact[Model], log: Parameter[str], size: Parameter[int]):
    with open(log, "a") as file:
        file.write("ran\n")
    if size < 0:
        raise ValueError("negative")


def legacy(adapter, component, root, run_id):
    InProcessComponentLauncher.create(
        component=component,
        pipeline_info=data_types.PipelineInfo("p", root, run_id),
        driver_args=data_types.DriverArgs(enable_cache=True),
        metadata_connection=adapter,
        beam_pipeline_args=[],
        additional_pipeline_args={},
    ).launch()


def portable(adapter, component, root, run_id):
    ir = compiler.Compiler().compile(tfx.dsl.Pipeline("p", root, components=[component], enable_cache=True))
    runtime_parameter_utils.substitute_runtime_parameter(ir, {"pipeline-run-id": run_id})
    config = runner_utils.extract_local_deployment_config(ir)
    Launcher(
        ir.nodes[0].pipeline_node,
        adapter,
        ir.pipeline_info,
        ir.runtime_spec,
        executor_spec=runner_utils.extract_executor_spec(config, component.id),
        custom_driver_spec=runner_utils.extract_custom_driver_spec(config, component.id),
    ).launch()


def ours(adapter, component, root, run_id):
    LocalDagRunner(adapter).run(tfx.dsl.Pipeline("p", root, components=[component], enable_cache=True), run_id=run_id)


@pytest.fixture
def adapter():
    return KubeflowMetadataAdapter(mlmd.ConnectionConfig(fake_database={}))


@pytest.fixture(params=[legacy, portable, ours])
def launch(request, adapter, tmp_path, monkeypatch):
    def launch(size=1, component=None, **variables):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            component = component or Make(log=str(tmp_path / "log"), size=size)
            request.param(adapter, component, str(tmp_path / "root"), f"run-{len(executions(adapter))}")

    launch.count = lambda: len((tmp_path / "log").read_text().split())
    return launch


def text_of(execution, name):
    return execution_from(execution).text(name)


def executions(adapter):
    with adapter:
        return sorted(adapter.store.get_executions(), key=lambda execution: execution.id)


@pytest.mark.parametrize("pods", [("pod-a", "pod-b", ""), ("", "pod-a", "pod-b")])
def test_pods_share_one_computation_and_each_is_recorded(adapter, launch, pods):
    for pod in pods:
        launch(**{"KFP_POD_NAME": pod} if pod else {})

    assert launch.count() == 1
    assert tuple(text_of(execution, "kfp_pod_name") for execution in executions(adapter)) == pods
    (step,) = Lineage(adapter).trace(1, reusers=True).steps
    assert step.computed_by.pod == (pods[0] or None)
    assert [author.pod for author in step.reused_by] == [pod or None for pod in pods[1:]]


def test_a_parameter_still_changes_the_decision(launch):
    launch(size=1, KFP_POD_NAME="pod-a")
    launch(size=2, KFP_POD_NAME="pod-a")
    assert launch.count() == 2


def test_whole_identity_is_recorded_and_grouped(adapter, launch):
    for trial in ("t1", "t2"):
        identity = Identity("pod", "uid", "kfp-run", "ml", trial, "exp")
        launch(**identity.environment())
        assert {name: text_of(executions(adapter)[-1], name) for name in identity.properties()} == {
            "kfp_pod_name": "pod",
            "kfp_pod_uid": "uid",
            "kfp_run_id": "kfp-run",
            "k8s_namespace": "ml",
            "katib_trial_name": trial,
            "katib_experiment_name": "exp",
        }

    assert launch.count() == 1
    with adapter:
        (experiment,) = adapter.store.get_contexts_by_type("katib_experiment")
        trials = adapter.store.get_children_contexts_by_context(experiment.id)
        assert sorted(trial.name for trial in trials) == ["t1", "t2"]
        assert [len(adapter.store.get_executions_by_context(c.id)) for c in (experiment, *trials)] == [2, 1, 1]


def test_a_failed_execution_is_recorded_too(adapter, launch):
    with pytest.raises(Exception, match="negative"):
        launch(size=-1, KFP_POD_NAME="pod-a")
    assert [text_of(execution, "kfp_pod_name") for execution in executions(adapter)] == ["pod-a"]


def test_off_a_cluster_host_and_process_stand_in_for_the_pod(adapter, launch):
    launch(KFP_POD_NAME="", KATIB_TRIAL_NAME="")
    (execution,) = executions(adapter)
    assert {"host_name", "process_id"} <= set(execution.custom_properties)
    assert not {"kfp_pod_name", "katib_trial_name"} & {*execution.custom_properties, *execution.properties}


def test_trial_context_is_never_reused(adapter, launch):
    for trial in ("t1", "t2"):
        launch(component=TrialContext(), KATIB_TRIAL_NAME=trial)
    with adapter:
        texts = [Path(artifact.uri, "trial.json").read_text() for artifact in adapter.store.get_artifacts()]
    assert sorted('"t1"' in text for text in texts) == [False, True]


def test_legacy_hooks_change_nothing_of_the_callers(adapter, monkeypatch):
    monkeypatch.setenv("KFP_POD_NAME", "pod-a")
    pipeline = data_types.PipelineInfo("p", "root", "run")
    component, properties = data_types.ComponentInfo("Type", "id", pipeline), {"size": 1}
    with adapter:
        current = adapter._prepare_execution("complete", properties, pipeline, component)
        monkeypatch.setenv("KFP_POD_NAME", "pod-b")
        target = adapter._prepare_execution("complete", properties, pipeline, component)
        target.id = 7
        before = copy.deepcopy([current, target])
        assert adapter._is_eligible_previous_execution(current, target)
        adapter.store.put_executions([current])

    assert [current, target] == before
    assert current.properties["kfp_pod_name"].string_value == "pod-a"
    assert properties == {"size": 1}


def test_editing_a_finished_execution_keeps_its_pod(adapter, tmp_path, monkeypatch):
    monkeypatch.setenv("KFP_POD_NAME", "pod-a")
    ours(adapter, Make(log=str(tmp_path / "log"), size=1), str(tmp_path), "run")
    monkeypatch.setenv("KFP_POD_NAME", "pod-b")
    with adapter:
        adapter.store.put_executions(executions(adapter))
    assert text_of(executions(adapter)[0], "kfp_pod_name") == "pod-a"
