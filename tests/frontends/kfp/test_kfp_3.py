"""KFP 3, against a stand-in that follows its published API. No real one has run this."""

import contextlib
import dataclasses
import json

import pytest
from kfp.dsl import Input, Metrics, Output

from kubeflow_adapter.cluster.kfp_api import KfpClient
from kubeflow_adapter.cluster.kfp_backend import KfpBackend
from kubeflow_adapter.errors import AdapterError
from kubeflow_adapter.frontends.kfp.backend import BackendRunner
from tests.frontends.kfp.test_backend import TEXT, call_of, component, echo, task_of
from tests.support import kfp_api
from tests.support.kfp_3 import Kfp3
from tests.support.kfp_backend import OneTaskKfp


@component
def measure(metrics: Output[Metrics], none: Output[Metrics]):
    metrics.log_metric("accuracy", 0.75)
    metrics.log_metric("loss", 0)


@component
def judge(metrics: Input[Metrics]) -> float:
    return metrics.metadata["accuracy"] * 2


@pytest.fixture
def started(tmp_path, monkeypatch):
    (tmp_path / "token").write_text(kfp_api.TOKEN)
    monkeypatch.setenv("KF_PIPELINES_SA_TOKEN_PATH", str(tmp_path / "token"))
    monkeypatch.setenv("KFP_NAMESPACE", "team")
    with contextlib.ExitStack() as stack:

        def start(kind):
            kfp = stack.enter_context(contextlib.closing(kind(tmp_path)))
            return kfp, BackendRunner(KfpBackend(kfp.url, str(tmp_path / "no-store.sqlite")))

        yield start


def test_results_and_the_pod_come_from_the_task_api(started):
    kfp, runner = started(Kfp3)
    outcome = runner.run(call_of(task_of(echo), text=TEXT, count=3))
    (run,), (model,) = kfp.stored["runs"], outcome.values.artifacts["model"]
    assert json.dumps(outcome.values.parameters) == json.dumps({"Output": [TEXT, None, 3]})
    expected = {"is_good": True, "nested": {"list": 1}, "sizes": [1, 2.5], "text": TEXT}
    assert (model.schema, json.dumps(model.metadata)) == ("system.Model", json.dumps(expected))
    assert (outcome.ran_as.pod_name, outcome.ran_as.namespace) == (f"pod-{run['run_id']}", "team")
    assert runner.final_status({"state": "SUCCEEDED"}) == {"state": "SUCCEEDED"}


def test_metrics_are_one_artifact_again_which_the_next_task_can_take(started):
    _, runner = started(Kfp3)
    made = runner.run(call_of(task_of(measure))).values.artifacts
    assert {name: [one.metadata for one in members] for name, members in made.items()} == {
        "metrics": [{"accuracy": 0.75, "loss": 0}],
        "none": [{}],
    }
    judging = dataclasses.replace(task_of(judge), name="judge")
    assert runner.run(call_of(judging, {"metrics": made["metrics"]})).values.parameters == {"Output": 1.5}


def test_a_failure_has_the_launchers_words(started):
    with pytest.raises(AdapterError, match=r"exit status 1\. See: kubectl logs -n team pod-"):
        started(Kfp3)[1].run(call_of(task_of(echo), text="", count=0))


def test_a_kfp_with_no_task_api_needs_its_store_and_its_run_is_ended_without_one(started):
    kfp, runner = started(OneTaskKfp)
    kfp.is_holding = True
    with pytest.raises(AdapterError, match="Check --kfp-store"):
        runner.run(call_of(task_of(echo), text="", count=1))
    assert [run["state"] for run in kfp.stored["runs"]] == ["FAILED"]


def test_a_handler_on_kfp_2_is_told_what_that_backend_tells(started):
    told = started(OneTaskKfp)[1].final_status
    assert told({"state": "SUCCEEDED", "error": {}}) == {"state": "COMPLETE", "error": {}}
    assert told({"state": "FAILED", "error": {"code": 1}}) == {"state": "FAILED", "error": {}}


def test_an_experiment_that_differs_only_in_case_is_the_same_one(started):
    client = KfpClient(started(Kfp3)[0].url, "team")
    assert client.experiment_id("Digits") == client.experiment_id("digits") != client.experiment_id("wine")


def test_without_the_older_api_a_run_that_does_not_start_is_not_taken_for_working(started):
    kfp, _ = started(OneTaskKfp)
    client, run = KfpClient(kfp.url, "team"), {"run_id": "a", "state": "RUNNING"}
    kfp.stored["runs"].append(run)
    assert client.progress("a").is_working
    run["run_details"] = {"task_details": [{"display_name": "fit", "state": "PENDING"}]}
    now = client.progress("a")
    assert not now.is_working and "its task fit is waiting" in str(now.obstacles[0])
