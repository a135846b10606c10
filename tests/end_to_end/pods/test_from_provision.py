"""`provision`, `submit` and the weeks after, with `-n` and no other flag, as a user who has only our role."""

import os
import signal

import pytest
import yaml

from tests.end_to_end.pods import project
from tests.end_to_end.pods.kubectl import condition_of, until
from tests.support.workspace import choices

# A node of our own has neither Katib nor KFP, and another cluster may have both.
BARE = () if os.environ.get("TEST_ON_NODE") else ("--scheduler", "kubernetes", "--trial-kind", "job")


def test_two_commands_sweep_the_digits_and_the_rest_needs_only_the_namespace(team):
    experiment = yaml.safe_load((team.folder / "digits/experiment.yaml").read_text())
    if os.environ.get("CI"):
        experiment["spec"]["parameters"] = [choices("strokes", 8), choices("strength", 0.1, 100, 1000)]
    team.folder.write("experiment.yaml", yaml.safe_dump(experiment))
    team.provision()
    submitted = team.submit(project.DIGITS, "experiment.yaml", *BARE).wait(0)
    assert BARE or ("the cluster has no Katib" in submitted.err and "the cluster has no KFP" in submitted.err)

    trials = team.cli("trials", "digits", "--json").json["trials"]
    trials.sort(key=lambda trial: -trial["metrics"]["accuracy"])
    best, worst, strokes = trials[0], trials[-1], {trial["parameters"]["strokes"] for trial in trials}
    assert {trial["state"] for trial in trials} == {"succeeded"}
    assert sum(trial["computed"] for trial in trials) == 2 + len(strokes) + 2 * len(trials)
    team.cli("report", "digits")
    assert best["name"] in (team.folder / "report.html").read_text()

    def served():
        steps = team.cli("trace", "serving/model.joblib", "--json").steps
        assert (
            team.shell(f"cmp projects/digits/serving/model.joblib {steps['train']['outputs']['model'][0]['uri']}") == ""
        )
        return steps["train"]["trial"]

    assert "is served now" in team.run_printed(submitted.out, "Next: ").out
    assert served() == best["name"]
    team.cli("promote", project.DIGITS, "--trial", trials[1]["name"])
    assert served() == trials[1]["name"]
    team.folder.write("other/digits/pipeline.py", (team.folder / project.PACED).read_text())
    assert "has not been swept" in team.cli("rollback", "other/digits/pipeline.py", status=2).err
    team.cli("rollback", project.DIGITS)
    assert served() == best["name"]

    assert team.cli("gc", "--keep-best", "1", "--yes", "--json").json["bytes"] > 0
    assert team.shell(f"ls {worst['model']} {best['model']} 2>/dev/null || true").split() == [best["model"]]
    assert not (team.folder / ".kubeflow-adapter").exists()


def test_a_failed_trials_log_outlasts_its_pod_and_a_finished_sweep_goes_on(team):
    team.provision()
    team.folder.experiment(choices("rate", -1, 2), maxFailedTrialCount=2)
    team.submit(project.PACED, "experiment.yaml", *BARE).wait(0)
    until(lambda: len(team.admin.items("pods", "--selector=job-name")) == 1)
    log = team.run_printed(team.cli("trials", "tuning").out, "Log: ").out
    assert "training at -1" in log and "ValueError: the rate is negative" in log

    team.folder.experiment(choices("rate", -1, 2, 3), maxFailedTrialCount=2)
    assert "--continue" in team.submit(project.PACED, "experiment.yaml", *BARE).wait(2).err
    swept = team.submit(project.PACED, "experiment.yaml", *BARE, "--continue", "--json").wait(0).json
    assert [trial["parameters"]["rate"] for trial in swept["trials"]] == [-1, 2, 3]

    # The trial wrote notes.txt in private, and the deploy task reads it.
    team.cli("promote", project.PACED, "tuning")
    assert team.shell("cat projects/paced/serving/model projects/paced/serving/notes.txt") == "3.0rate 3.0"
    lost = team.cli("promote", project.PACED, "tuning", "--param", "serving=/tmp/elsewhere", status=1)
    assert "/tmp/elsewhere/model is on no volume" in lost.err

    team.folder.edit(project.PACED, "OFFSET = 0.5", "OFFSET = 0.6")
    assert "pipeline.py differs" in team.submit(project.PACED, "experiment.yaml", *BARE, "--continue").wait(2).err


def test_literals_confirm_and_our_own_search_work_in_one_pod(team):
    team.provision()
    offset = {"name": "train.OFFSET", "parameterType": "double", "feasibleSpace": {"min": "0.5", "max": "9"}}
    confirm = {"vary": "seed", "top": 1, "repeats": 3}
    team.folder.experiment(offset, algorithm="pipeline-bayes", maxTrialCount=3, confirm=confirm)
    swept = team.submit(project.PACED, "experiment.yaml", "--trial-kind", "job", "--json").wait(0).json
    scores = {trial["parameters"]["train.OFFSET"]: trial["metrics"]["score"] for trial in swept["trials"]}
    assert len(scores) == 3 and scores == {offset: pytest.approx(10 + offset) for offset in {0.5, *scores}}
    assert (swept["confirmation"]["verdict"], swept["confirmation"]["winner"]) == ("better", swept["best"])


def test_ending_the_wait_says_how_to_end_the_sweep(team):
    team.provision()
    team.folder.experiment(choices("rate", 1))
    waiting = team.submit(project.PACED, "experiment.yaml", *BARE, "--param", "seconds=900")
    team.trial_pod()
    waiting.signal(signal.SIGTERM)
    said = waiting.wait(130).err
    assert "the sweep tuning goes on" in said
    assert "is still running" in team.submit(project.PACED, "experiment.yaml", *BARE).wait(2).err
    team.run_printed(said, "To stop it, run: ")
    until(lambda: [condition_of(job, "Complete") for job in team.admin.items("jobs")] == ["Complete"])


@pytest.mark.upstream
def test_the_same_commands_sweep_tfx_under_katib(katib, team):
    team.provision()
    submitted = team.submit(project.TINY, "tiny/experiment.yaml").wait(0)
    assert "Scheduler: katib" in submitted.err
    assert team.kube.items("trials.kubeflow.org")
    best = team.cli("trials", "tiny", "--json").json["best"]
    team.run_printed(submitted.out, "Next: ")
    assert team.cli("trace", "tiny/serving", "--json").steps["Fit"]["computed_by"]["trial"] == best


@pytest.mark.upstream
def test_the_same_commands_sweep_the_digits_on_kfp(kfp, team):
    team.provision()
    team.folder.experiment(choices("strokes", 8), choices("strength", 0.1, 1000), metric="accuracy", name=team.name)
    assert "KFP runs the tasks" in team.submit(project.DIGITS, "experiment.yaml").wait(0).err
    tasks = sorted(run["display_name"].split()[0] for run in kfp.runs_in(team.name))
    assert tasks == ["evaluate", "evaluate", "learn-features", "split", "train", "train"]
    best = max(team.cli("trials", team.name, "--json").json["trials"], key=lambda trial: trial["metrics"]["accuracy"])
    assert best["metrics"]["accuracy"] > 0.8
    assert "KFP Executor" in team.cli("logs", best["name"], "train").out
