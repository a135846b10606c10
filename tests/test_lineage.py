"""Questions about a finished sweep."""

import pytest

from kubeflow_adapter.errors import NotFound
from tests.support.workspace import Workspace


@pytest.fixture(scope="module")
def swept(tmp_path_factory, zygote):
    toy = Workspace(tmp_path_factory.mktemp("swept"), zygote).with_toy()
    toy.experiment(parallelTrialCount=1)
    toy.run("--param", "buckets=0", KFP_POD_NAME="earlier")
    toy.sweep(KFP_POD_NAME="sweeper")
    toy.promote(KFP_POD_NAME="promoter")
    return toy


def test_a_served_file_traces_to_its_trial_parameters_pods_and_data(swept):
    served = sorted(swept.folder.glob("serving/*/score"))[-1]
    sweep, found = swept.lineage.trials("tuning"), swept.cli("trace", served.relative_to(swept.folder), "--json")

    assert found.json["artifact"]["type"] == "PushedModel"
    assert (found.json["trial"]["name"], found.json["trial"]["parameters"]) == (sweep.best, {"buckets": 2, "rate": 0.2})
    assert found.json["sources"] == [str(swept / "data/numbers.txt")]
    assert {node: (s["computed_by"]["pod"], s["computed_by"]["trial"]) for node, s in found.steps.items()} == {
        "Source": ("earlier", None),
        "Load": ("earlier", None),
        "Prepare": ("sweeper", sweep.trials[3].name),
        "Train": ("sweeper", sweep.best),
        "Judge": ("sweeper", sweep.best),
        "Pusher": ("promoter", None),
    }


def test_an_id_a_folder_and_a_file_name_one_artifact(swept):
    lineage = swept.lineage
    model = lineage.trials("tuning").best_trial.model
    found = lineage.trace(model)
    assert found == lineage.trace(found.artifact.id) == lineage.trace(f"{model}/Format-Serving/score")
    assert found == lineage.trace(f"{model}/")
    assert [step.state for step in found.steps] == ["reused", "reused", "reused", "executed"]


def test_reusers_are_listed_on_request(swept):
    sweep = swept.lineage.trials("tuning")
    prepare = swept.cli("trace", sweep.best_trial.model, "--reusers", "--json").steps["Prepare"]
    assert [(a["trial"], a["pod"]) for a in prepare["reused_by"]] == [
        (sweep.trials[4].name, "sweeper"),
        (sweep.trials[5].name, "sweeper"),
        (None, "promoter"),
    ]


def test_the_tree_reads_from_the_model_down_to_the_data(swept):
    sweep = swept.lineage.trials("tuning")
    lines = swept.cli("trace", sweep.best_trial.model).out.splitlines()
    assert lines[1] == f"Trial {sweep.best}: buckets=2, rate=0.2"
    assert lines[3] == f"Train  computed by trial {sweep.best} in pod sweeper"
    assert f"└─ Prepare  reused in pod sweeper; computed by trial {sweep.trials[3].name} in pod sweeper" in lines
    assert lines[-1] == "Data: data/numbers.txt"


def test_unknown_names_are_refused_with_the_near_ones(swept):
    assert "Did you mean tuning?" in swept.refusal("trials", "tunnig")
    assert "Did you mean Train?" in swept.refusal("why", swept.lineage.trials("tuning").best, "Trian")
    assert "is in no artifact" in swept.refusal("trace", "helpers.py")
    assert "There is no store at" in swept.refusal("trace", "1", "--store", "nothing.sqlite")
    assert not (swept / "nothing.sqlite").exists()
    with pytest.raises(NotFound, match="no artifact 9999"):
        swept.lineage.trace(9999)


def test_one_name_in_two_namespaces_is_ambiguous(toy):
    toy.experiment(maxTrialCount=1)
    best = {namespace: toy.sweep("-n", namespace).json["best"] for namespace in ("red", "blue")}
    assert "in blue, red. Add --namespace" in toy.refusal("trials", "tuning")
    assert toy.cli("trials", "tuning", "-n", "red", "--json").json["best"] == best["red"]
