"""Metrics on their way to Katib."""

import json
import os
import subprocess

import pytest

from kubeflow_adapter import AdapterError, BadInput, Identity, Lineage, record_step, report_metrics
from kubeflow_adapter.experiment.objective import Assignment, Objective
from kubeflow_adapter.katib import collectors
from tests.support import servers
from tests.support.katib import parse_text

TRIAL = Identity(trial_name="t-1", experiment_name="t")
AWKWARD = ["1e-05", "-7.53e-05", "1.2e+20", "3", "0.30000000000000004"]


@pytest.fixture
def in_a_trial(tmp_path, monkeypatch):
    for name, value in (TRIAL.environment() | {"KUBEFLOW_ADAPTER_STORE": str(tmp_path / "store")}).items():
        monkeypatch.setenv(name, value)
    return lambda: Lineage().trials("t").trials[0]


def collector(objective=None, **told):
    return collectors.Collector(TRIAL, Assignment(objective=objective, collector=told))


def test_our_request_is_the_one_that_katibs_sdk_sends():
    sdk = "0a03742d3112240a220a14323032362d31322d32355431373a32343a33355a120a0a036163631203302e35"
    assert collectors.request("t-1", [("2026-12-25T17:24:35Z", "acc", "0.5")]).hex() == sdk


@pytest.mark.thorough
def test_katibs_own_sdk_and_we_report_alike(db_manager, in_a_trial):
    script = f"""if True:
        import kubeflow.katib as katib
        from kubeflow.katib.utils import utils
        utils.get_current_k8s_namespace = lambda: "team"
        katib.report_metrics({{"acc": 0.5}}, {db_manager.address!r})
    """
    subprocess.run([servers.peer("katib"), "-c", script], env=os.environ | {"KATIB_TRIAL_NAME": "sdk"}, check=True)
    report_metrics({"acc": 0.5}, db_manager.address)
    assert db_manager.values("sdk") == db_manager.values("t-1") == [("acc", "0.5")]


def test_a_push_outlasts_a_short_outage_and_keeps_the_order(db_manager, in_a_trial):
    db_manager.refusals = 2
    with record_step("train"):
        for epoch in range(6000):
            report_metrics({"loss": epoch}, db_manager.address)
    assert db_manager.values("t-1") == [("loss", str(epoch)) for epoch in range(6000)]


def test_when_the_manager_stays_down_the_failure_shows_and_the_value_is_stored(db_manager, in_a_trial):
    db_manager.refusals = 1000
    with pytest.raises(AdapterError, match="did not take the metrics of t-1"):
        report_metrics({"acc": 0.5}, db_manager.address, timeout=1)
    assert 2 <= 1000 - db_manager.refusals <= 8
    assert in_a_trial().metrics == {"acc": 0.5}


@pytest.mark.parametrize(("strategy", "sent"), [("max", [("acc", "0.5")]), ("latest", [])])
def test_nothing_is_sent_that_could_make_a_nan_trial_the_best(db_manager, strategy, sent):
    objective = Objective("acc", strategies={"acc": strategy})
    collector(objective, kind="Push", address=db_manager.address).send({"acc": ["nan", "0.5", "inf"]})
    assert db_manager.values("t-1") == sent


def test_katibs_parsers_read_back_the_same_names_and_values(tmp_path, capfd):
    objective, metrics = Objective("val_loss-2"), {"val_loss-2": AWKWARD, "other/val_loss-2": ["9"]}
    print("an open progress bar", end="")
    collector(objective, kind="StdOut").send(metrics)
    collector(objective, kind="File", format="TEXT", path=tmp_path / "text").send(metrics)
    collector(objective, kind="File", format="JSON", path=tmp_path / "json").send(metrics)

    expected = [("val_loss-2", value) for value in AWKWARD]
    assert parse_text(capfd.readouterr().out) == parse_text((tmp_path / "text").read_text()) == expected
    assert [json.loads(line)["val_loss-2"] for line in (tmp_path / "json").read_text().splitlines()] == AWKWARD


def test_a_name_that_katib_would_misread_is_refused():
    with pytest.raises(BadInput, match="misread the metric val/loss"):
        collector(kind="StdOut").send({"val/loss": ["1"]})
