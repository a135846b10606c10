"""What an earlier release stored, wrote or documented keeps working."""

import contextlib
import importlib
import json
import shutil
import sqlite3
import sys

import pytest
import yaml

import kubeflow_adapter
from kubeflow_adapter import Lineage
from tests.format_1 import HERE, PLACES, WRITTEN
from tests.support import kfp_local, servers
from tests.support.katib import expand, substituted

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The stored paths lead through /proc.")


@pytest.fixture
def old(empty):
    shutil.copytree(HERE / "project", empty.folder, dirs_exist_ok=True)
    shutil.copytree(WRITTEN / "root", empty / "root")
    with contextlib.closing(sqlite3.connect(empty / "store.sqlite")) as store:
        store.executescript((WRITTEN / "store.sql").read_text())
    return empty


def without_new_fields(now, before):
    """JSON may gain fields, at any depth."""
    if isinstance(before, dict):
        return {name: without_new_fields(now[name], value) for name, value in before.items()}
    return [without_new_fields(*pair) for pair in zip(now, before, strict=True)] if isinstance(before, list) else now


def test_its_sweep_reads_the_same_and_is_resumed_and_promoted(old):
    before = json.loads((WRITTEN / "trials.json").read_text())
    assert without_new_fields(old.cli("trials", "tuning", "--json", *PLACES).json, before) == before

    old.edit("experiment.yaml", "maxTrialCount: 2", "maxTrialCount: 3")
    *earlier, new = old.sweep(*PLACES).json["trials"]
    assert without_new_fields(earlier, before["trials"]) == before["trials"]
    assert (new["metrics"], new["computed"], new["reused"]) == ({"score": 30}, 2, 1)
    assert "an earlier release computed it" in old.cli("why", new["name"], "Prepare", *PLACES).out

    assert old.promote("--trial", before["best"], *PLACES).computed == {"Pusher"}
    traced = old.cli("trace", "/proc/self/cwd/serving", "--json", *PLACES)
    assert list(traced.steps) == ["Source", "Prepare", "Train", "Pusher"]
    assert traced.steps["Prepare"]["computed_by"]["trial"] == earlier[0]["name"]


def test_its_sweep_is_not_resumed_after_an_edit(old):
    old.edit("pipeline.py", "number * 2", "number * 3")
    assert "pipeline.py:Prepare of Prepare changed" in old.refusal(
        "sweep", "pipeline.py:create", "experiment.yaml", *PLACES
    )


def test_its_compiled_pipeline_runs_on_its_store(old, python3):
    compiled = shutil.copy(WRITTEN / "compiled.yaml", old.folder)
    process = kfp_local.start(servers.peer("kfp"), python3, compiled, old.folder, {"rate": 2.0})
    log = process.communicate()[0]
    assert process.returncode == 0, log[-6000:]
    steps = old.cli("trace", "/proc/self/cwd/serving", "--json", *PLACES).steps
    assert [step["state"] for step in steps.values()] == ["reused", "executed", "executed", "executed"]
    assert next(old.folder.glob("serving/*/score")).read_text() == "20.0"


def test_the_job_of_its_manifest_runs_a_trial(old, db_manager):
    template = yaml.safe_load((WRITTEN / "katib.yaml").read_text())["spec"]["trialTemplate"]
    (container,) = substituted(template, {"rate": "3"})["spec"]["template"]["spec"]["containers"]
    variables = {entry["name"]: expand(entry.get("value", ""), {}) for entry in container["env"]}
    variables |= {"KATIB_TRIAL_NAME": "tuning-a", "KATIB_EXPERIMENT_NAME": "tuning", "KFP_NAMESPACE": "team"}
    assignment = json.loads(variables["KUBEFLOW_ADAPTER_EXPERIMENT"])
    assignment["collector"]["address"] = db_manager.address
    old.cli(container["command"][-1], **variables | {"KUBEFLOW_ADAPTER_EXPERIMENT": json.dumps(assignment)})

    (trial,) = Lineage(old / "store.sqlite").trials("tuning", "team").trials
    assert (trial.state, trial.reused, db_manager.values("tuning-a")) == ("succeeded", 1, [("score", "30.0")])


def test_a_job_from_a_later_release_is_refused(empty):
    instructions = {"do": "job", "setup": {}, "store": "store.sqlite", "version": 2}
    assert "newer kubeflow-adapter" in empty.refusal("job", KUBEFLOW_ADAPTER_JOB=json.dumps(instructions))


@pytest.mark.parametrize(
    "path",
    [
        *(
            "sweep.local.preview_sweep",
            "sweep.remote.promote_on_cluster",
            "sweep.scaffold.init",
            "katib.manifests.rbac",
        ),
        *("runtime.doctor.doctor", "runtime.run.Observer", "sweep.watcher.Watcher"),
        *("kfp.task.main", "identity.Identity", "runtime.metrics.report_metrics", "runtime.recording.record_step"),
    ],
)
def test_the_paths_in_its_manual_and_its_yaml_are_the_homes_of_their_names(path):
    module, _, name = path.rpartition(".")
    found = getattr(importlib.import_module(f"kubeflow_adapter.{module}"), name)
    assert (found.__module__, found.__name__) == (f"kubeflow_adapter.{module}", name)
    assert name not in kubeflow_adapter.__all__ or found is getattr(kubeflow_adapter, name)
