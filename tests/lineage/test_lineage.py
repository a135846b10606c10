"""Questions about a finished sweep."""

import csv
import io
import subprocess
import sys
from pathlib import Path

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
        "Judge": ("promoter", None),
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
    assert "Data: data/numbers.txt" in lines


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
    assert "It is in: red." in toy.refusal("why", best["red"], "Train", "-n", "blue")
    toy.sweep("-n", "red", "--restart")
    assert "from: tuning@local-1, tuning@local-2." in toy.refusal("trials", "tuning@local", "-n", "red")
    assert toy.lineage.trials("tuning@local-1", "red").best == best["red"]


def test_impact_of_the_data_reaches_every_model_through_reuse(swept):
    sweep, found = swept.lineage.trials("tuning"), swept.cli("impact", "data/numbers.txt", "--json").json
    assert [trial["name"] for trial in found["trials"]] == [trial.name for trial in sweep.trials]
    assert {trial.model for trial in sweep.trials} < {model["uri"] for model in found["models"]}
    assert [model["pushed_to"] for model in found["pushed_models"]] == sorted(map(str, swept.folder.glob("serving/*")))
    assert swept.lineage.impact(swept / "data").to_json() | {"subject": ""} == found | {"subject": ""}
    assert "Models (7)" in swept.cli("impact", "data/numbers.txt").out


def test_impact_of_an_artifact_leaves_out_what_did_not_use_it(swept):
    sweep = swept.lineage.trials("tuning")
    (prepared,) = swept.lineage.why(sweep.trials[0].name, "Prepare").step.made()
    found = swept.lineage.impact(prepared.id)
    assert [model.uri for model in found.models] == [trial.model for trial in sweep.trials[:3]]
    assert (found.trials, found.pushed_models) == (sweep.trials[:3], [])
    assert [step.state for step in found.steps if step.node == "Prepare"] == ["reused", "reused"]
    assert list(found.to_dataframe()["id"]) == [artifact.id for artifact in found.artifacts]
    assert swept.cli("impact", "serving").out == "Nothing depends on serving.\n"


def test_impact_of_a_pod_follows_what_it_computed_and_not_what_it_reused(swept):
    promoter = swept.lineage.impact(pod="promoter")
    assert ([artifact.type for artifact in promoter.artifacts], promoter.trials) == (
        ["ModelBlessing", "PushedModel"],
        [],
    )
    assert len(swept.cli("impact", "--pod", "earlier", "--json").json["trials"]) == 6
    assert "Did you mean sweeper?" in swept.refusal("impact", "--pod", "sweper")
    assert "and not both" in swept.refusal("impact")
    assert "read or wrote" in swept.refusal("impact", "experiment.yaml")


def test_impact_of_a_code_file_starts_at_the_steps_that_reach_it(swept):
    nodes = {step.node for step in swept.lineage.impact(swept / "helpers.py").steps}
    assert nodes == {"Prepare", "Train", "Baseline", "Judge", "Pusher"}


def test_two_trials_part_at_the_first_step_that_they_do_not_share(swept):
    names = [trial.name for trial in swept.lineage.trials("tuning").trials]
    found = swept.cli("compare", names[0], names[1], "--json").json
    assert (found["parts_at"], "Prepare" in found["shared"]) == ("Train", True)
    assert found["changes"] == [{"part": "parameters", "name": "rate", "before": "0.1", "after": "0.2"}]
    assert "They part at Prepare." in swept.cli("compare", names[0], names[3]).out
    assert swept.lineage.compare(names[0], names[0]).parts_at is None
    assert f"Did you mean {names[1]}" in swept.refusal("compare", names[0], names[1][:-1])


def test_trials_are_ranked_alike_as_text_csv_and_a_dataframe(swept):
    sweep = swept.lineage.trials("tuning")
    rows = list(csv.DictReader(io.StringIO(swept.cli("trials", "tuning", "--csv").out)))
    scores = [float(row["metrics.score"]) for row in rows]
    assert scores == sorted((trial.metrics["score"] for trial in sweep.trials), reverse=True)
    assert (rows[0]["name"], rows[0]["model"], rows[0]["parameters.rate"]) == (
        sweep.best,
        sweep.best_trial.model,
        "0.2",
    )
    assert list(sweep.to_dataframe()["metrics.score"]) == scores
    assert swept.cli("trials", "tuning").out.splitlines()[1].startswith(f"*  {sweep.best}")
    assert swept.cli("trials").out.splitlines()[1].split()[:3] == ["tuning", "-", "6"]


def test_a_reused_step_shows_the_log_of_the_attempt_that_computed_it(swept):
    sweep = swept.lineage.trials("tuning")
    assert f"log: .kubeflow-adapter/root/logs/tuning/{sweep.trials[3].name}.log" in swept.cli("trace", "serving").out


def test_no_question_loads_tensorflow(swept):
    best = swept.lineage.trials("tuning").best
    questions = [["trials"], ["trials", "tuning", "--csv"], ["trace", "serving", "--format", "dot"], ["impact", "data"]]
    questions += [["why", best, "Train"], ["compare", best, best], ["--help"]]
    assert heavy_libraries_loaded_by(questions, swept.folder) == set()


def test_the_report_loads_no_tensorflow(swept):
    assert heavy_libraries_loaded_by([["report", "tuning"]], swept.folder) == set()


def heavy_libraries_loaded_by(questions, folder):
    script = f"""
import sys
from kubeflow_adapter.cli import commands
for question in {questions}:
    commands.main(question, standalone_mode=False)
print(*{{"tensorflow", "tfx", "kfp", "pandas"}} & set(sys.modules), file=sys.stderr)
"""
    ended = subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return set(ended.stderr.split())


def test_bash_completes_commands_and_the_stores_names(swept):
    script = """
        eval "$(kubeflow-adapter completion bash)"
        offer() { COMP_WORDS=(kubeflow-adapter "$@"); COMP_CWORD=$#; COMPREPLY=()
                  _kubeflow_adapter_completion kubeflow-adapter; echo "${COMPREPLY[@]}"; }
        offer imp; offer report tu; offer why tuning-
    """
    variables = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}
    offered = subprocess.check_output(["bash", "-c", script], cwd=swept.folder, env=variables, text=True).splitlines()
    assert offered == ["impact", "tuning", " ".join(sorted(t.name for t in swept.lineage.trials("tuning").trials))]
