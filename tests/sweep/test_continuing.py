"""A sweep goes on after a change, and its winner reaches production on new data."""

import pytest
import yaml

from kubeflow_adapter.experiment.space import fitted as fitted_one
from kubeflow_adapter.experiment.spec import Parameter
from tests.support.production import served
from tests.support.workspace import PLAIN, TOY, choices

TO_TRAIN = ("--until", "Train")


def table(result, *fields):
    return [(*trial["parameters"].values(), *map(trial.get, fields)) for trial in result.json["trials"]]


def test_a_narrowed_sweep_keeps_its_trials_and_counts_them_and_new_code_marks_them(toy):
    toy.experiment(choices("rate", 0.9, 0.2), parallelTrialCount=1)
    toy.sweep(*TO_TRAIN)
    toy.experiment(choices("rate", 0.3, "0.20", 0.4, 0.5), parallelTrialCount=1, maxTrialCount=3)
    assert "--continue" in toy.refusal("sweep", TOY, "experiment.yaml", *TO_TRAIN)
    narrowed = toy.sweep("--continue", *TO_TRAIN)
    assert table(narrowed, "earlier_code") == [(0.9, False), (0.2, False), (0.3, False)]
    assert "Warning" not in narrowed.err

    toy.edit("helpers.py", "PEAK = 0.2", "PEAK = 0.8")
    toy.experiment(choices("rate", 0.3, 0.2, 0.4, 0.5), parallelTrialCount=1, maxTrialCount=4)
    mended = toy.sweep("--continue", *TO_TRAIN)
    assert table(mended, "earlier_code") == [(0.9, True), (0.2, True), (0.3, True), (0.4, False)]
    shown = toy.cli("trials", "tuning").out
    assert shown.count("succeeded (earlier code)") == 3
    assert mended.json["best"] == mended.json["trials"][-1]["name"]
    assert "was made by earlier code" in toy.refusal("promote", TOY, "tuning")
    assert toy.sweep(*TO_TRAIN).json["trials"] == mended.json["trials"]


def test_a_change_to_a_module_that_a_step_imports_by_itself_can_be_continued_and_marks_its_trials(toy):
    toy.write("extra.py", "BONUS = 0")
    toy.edit("pipeline.py", '{"score": score}', '{"score": score + __import__("ext" + "ra").BONUS}')
    toy.experiment(choices("rate", 0.2, 0.3), maxTrialCount=1)
    toy.sweep(*TO_TRAIN)
    toy.write("extra.py", "BONUS = 100")
    toy.experiment(choices("rate", 0.2, 0.3))
    assert table(toy.sweep("--continue", *TO_TRAIN), "earlier_code", "metrics") == [
        (0.2, True, {"score": 13}),
        (0.3, False, {"score": 112.9}),
    ]


def test_only_the_failed_trials_run_again_after_a_fix(toy):
    toy.edit("helpers.py", "    return total -", "    assert rate != 0.3\n    return total -")
    toy.experiment(choices("rate", 0.2, 0.3, 0.4), parallelTrialCount=1, maxFailedTrialCount=1)
    assert table(toy.sweep(*TO_TRAIN, status=1), "state") == [(0.2, "succeeded"), (0.3, "failed")]
    toy.edit("helpers.py", "assert rate != 0.3", "pass")
    retried = toy.sweep("--retry-failed", *TO_TRAIN)
    assert table(retried, "state", "earlier_code") == [(0.2, "succeeded", True), (0.3, "succeeded", False)]
    assert toy.calls()["Train"] == 3
    assert "Keep one of them" in toy.refusal("sweep", TOY, "experiment.yaml", "--retry-failed", "--restart")


def test_a_trial_that_is_being_retried_shows_no_metrics_of_its_failed_attempt(toy):
    toy.edit("pipeline.py", 'report_metrics({"score": score})', 'report_metrics({"score": score})\n    assert False')
    toy.experiment(choices("rate", 0.2))
    assert table(toy.sweep(*TO_TRAIN, status=1), "state", "metrics") == [(0.2, "failed", {"score": 13})]
    toy.edit("pipeline.py", "    assert False", "")
    toy.write("hold-Train", "")
    retry = toy.start("sweep", TOY, "experiment.yaml", "--retry-failed", *TO_TRAIN)
    toy.pid_in("Train", 2)
    assert [(trial.state, trial.metrics) for trial in toy.lineage.trials("tuning").trials] == [("running", {})]
    (toy / "hold-Train").unlink()
    retry.wait(0)


@pytest.mark.thorough
def test_after_new_data_a_sweep_starts_from_the_old_ones_best_values_and_none_of_its_scores(toy):
    toy.experiment(choices("rate", 0.9, 0.4, 0.2), parallelTrialCount=1)
    toy.sweep(*TO_TRAIN)
    toy.write("data/numbers.txt", "1")
    assert "--learn-from tuning" in toy.refusal("sweep", TOY, "experiment.yaml", "--continue", *TO_TRAIN)
    toy.experiment(choices("rate", 0.9, 0.4, 0.2), parallelTrialCount=1, maxTrialCount=2)
    for _ in range(2):  # The same command again resumes.
        learnt = toy.sweep("--learn-from", "tuning", *TO_TRAIN)
        assert table(learnt, "metrics") == [(0.2, {"score": 3}), (0.4, {"score": 2.8})]
    assert len(toy.lineage.experiments()) == 2


def test_a_value_of_another_search_space_fits_by_its_meaning():
    def fitted(kind, space, *texts):
        parameter = Parameter.model_validate({"name": "a", "parameterType": kind, "feasibleSpace": space})
        return [fitted_one(parameter, text) for text in texts]

    assert fitted("int", {"min": "1", "max": "4"}, "2", "4.0", "2.5", "5", "true") == ["2", "4", None, None, None]
    assert fitted("double", {"min": "0", "max": "1"}, "1", "1e-4", "-0.1", "x") == ["1.0", "0.0001", None, None]
    assert fitted("categorical", {"list": ["0.10", "true", "a"]}, "0.1", "a", "1", "b") == ["0.10", "a", None, None]


def test_a_retrained_model_has_the_winners_exact_values_and_leads_back_to_its_sweep(toy):
    toy.experiment(choices("b", 3), choices("rate", "0.30000000000000004", 0.9))
    best = toy.sweep("--bind", "b=buckets", pipeline=PLAIN).json["best"]
    assert not toy.run("--best-of", "tuning", "--isolated", pipeline=PLAIN).computed
    toy.write("data/numbers.txt", "1")
    toy.run("--best-of", "tuning", pipeline=PLAIN)
    trace = toy.lineage.trace(toy / "serving")
    assert (trace.best_of.experiment, trace.best_of.trial) == ("tuning", best)
    assert trace.origin.parameters == {"b": "3", "rate": "0.30000000000000004"}
    toy.run("--best-of", "tuning", "--param", "buckets=8", pipeline=PLAIN)
    assert served(toy) == ["4.9", "9.9"]

    compiled = toy.cli("compile", PLAIN, "--image", "team/model:1", "--best-of", "tuning").out
    inputs = next(yaml.safe_load_all(compiled))["root"]["inputDefinitions"]["parameters"]
    assert (inputs["b"]["defaultValue"], inputs["rate"]["defaultValue"]) == (3, 0.30000000000000004)
    assert "Did you mean tuning?" in toy.refusal("run", PLAIN, "--best-of", "tunin")
