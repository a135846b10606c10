"""Whole sweeps with pipeline-bayes, ASHA, conditions, constraints and limits on time."""

import pytest
import yaml

from kubeflow_adapter import BadInput, search, tune
from kubeflow_adapter.runtime.step.early_stopping import is_pruned
from tests.support.workspace import PLAIN, TOY, choices
from tests.support.zygote import eventually

CURVES = """
    @component
    def Fit(model: OutputArtifact[Model], level: Parameter[int], epochs: Parameter[int] = 9):
        for epoch in range(1, epochs + 1):
            report_metrics({"val_loss": level + 1 / epoch})
            Path(f"reached-{level}").write_text(str(epoch))

    @component
    def Measure(model: InputArtifact[Model], level: Parameter[int]):
        report_metrics({"score": -level})

    def create(level: int = 0, epochs: int = 9):
        fit = Fit(level=level, epochs=epochs)
        return pipeline_of(fit, Measure(model=fit.outputs["model"], level=level))
"""
ASHA = {
    "algorithmName": "asha",
    "algorithmSettings": [{"name": "metric", "value": "val_loss"}, {"name": "type", "value": "minimize"}],
}


def states(result):
    return [(*trial["parameters"].values(), trial["state"]) for trial in result.json["trials"]]


def test_asha_stops_inside_the_report_of_one_metric_and_keeps_nothing_of_the_step(empty):
    empty.pipeline(CURVES)
    empty.experiment(choices("level", 2, 3, 1), parallelTrialCount=1, earlyStopping=ASHA)
    swept = empty.sweep()
    assert states(swept) == [(2, "succeeded"), (3, "early_stopped"), (1, "succeeded")]
    assert not (empty / "reached-3").exists()
    assert "no trial can stop early" not in swept.err
    assert empty.run("--arg", "level=3").computed == {"Fit", "Measure"}


def test_asha_compares_with_trials_that_are_still_running(toy):
    epochs = '    for _ in range(3):\n        report_metrics({"val_loss": rate})\n    probe.enter("Train", rate)\n'
    wait = '    probe.enter("Start", rate)\n'
    toy.edit("pipeline.py", '    probe.enter("Train", rate)\n', wait + epochs)
    toy.experiment(choices("rate", 0.1, 0.2), earlyStopping=ASHA)
    for name in ("hold-Start-0.2", "hold-Train"):
        toy.write(name, "")
    sweep = toy.start("sweep", PLAIN, "experiment.yaml", "--json")
    toy.pid_in("Train")
    (toy / "hold-Start-0.2").unlink()
    eventually(lambda: "early stopped" in sweep.err)
    (toy / "hold-Train").unlink()
    assert states(sweep.wait(0)) == [(0.1, "succeeded"), (0.2, "early_stopped")]


def test_a_metric_that_is_reported_once_stops_nothing_and_gets_a_warning(empty):
    empty.pipeline(CURVES)
    empty.experiment(choices("level", 1, 2), parallelTrialCount=1, earlyStopping=ASHA)
    swept = empty.sweep("--arg", "epochs=1")
    assert states(swept) == [(1, "succeeded"), (2, "succeeded")]
    assert swept.err.count("val_loss is reported only once, so no trial can stop early") == 1


def test_one_trial_in_three_goes_on_from_a_rung():
    assert [is_pruned(score, [1, 2, 3, 4, 5], 3) for score in (6, 4.5, 3.5, float("-inf"))] == [
        False,
        False,
        True,
        True,
    ]


def test_pipeline_bayes_shares_a_costly_step_whose_parameter_is_continuous(empty):
    empty.pipeline("""
        import time

        @component
        def Prepare(rows: OutputArtifact[Examples], width: Parameter[float]):
            time.sleep(3)

        @component
        def Fit(rows: InputArtifact[Examples], rate: Parameter[float]):
            report_metrics({"score": rate})

        def create():
            prepare = Prepare(width=0.0)
            return pipeline_of(prepare, Fit(rows=prepare.outputs["rows"], rate=0.0))
    """)
    spaces = [{"name": name, **search.double(0, 1)} for name in ("Prepare.width", "Fit.rate")]
    empty.experiment(*spaces, algorithm="tpe", maxTrialCount=3)
    assert "no two trials will share Prepare" in empty.sweep("--dry-run").err
    empty.experiment(*spaces, algorithm="pipeline-bayes", maxTrialCount=3, parallelTrialCount=1)
    assert "Warning" not in empty.sweep("--dry-run").err
    assert sum(trial["reused"] for trial in empty.sweep().json["trials"]) >= 1


def test_conditions_starting_values_and_constraints_from_python(toy):
    toy.edit("pipeline.py", '{"score": score}', '{"score": score, "size": score}')
    printed = toy.python("""
        import json
        from kubeflow_adapter import search, tune

        rate = search.when({"buckets": [2]}, search.discrete([0.2, 0.9]))
        sweep = tune(
            "pipeline.py:plain",
            name="tuning",
            parameters={"buckets": search.int(1, 2), "rate": rate},
            objective_metric_name="score",
            algorithm_name="pipeline-bayes",
            constraints={"size": {"max": 13.5}},
            start_with=[{"buckets": 2, "rate": 0.2}],
            objective_goal=14,
            parallel_trial_count=1,
        )
        print(json.dumps(sweep.to_json()))
    """).json
    first, *rest = ((trial["parameters"], trial["metrics"]["score"], trial["unmet"]) for trial in printed["trials"])
    assert first == ({"buckets": 2, "rate": 0.2}, 14, ["size"])
    assert sorted(rest, key=str) == [({"buckets": 1}, 12.7, []), ({"buckets": 2, "rate": 0.9}, 13.3, [])]
    assert toy.lineage.trials("tuning").best_trial.metrics["score"] == 13.3
    assert printed["ended_because"] == "every point has been tried"
    assert "outside the constraint on size" in toy.refusal("promote", PLAIN, "--trial", printed["trials"][0]["name"])


def test_a_factory_may_use_each_conditional_argument_only_when_its_condition_holds(empty):
    empty.pipeline("""
        @component
        def Fit(model: OutputArtifact[Model], level: Parameter[int]):
            report_metrics({"score": level})

        def create(kind: str, width: int = 0, depth: int = 0):
            return pipeline_of(Fit(level={"none": 0, "wide": width, "deep": 10 * depth}[kind]))
    """)
    width, depth = choices("width", 1, 2), choices("depth", 1, 2)
    kind = {"name": "kind", **search.categorical(["none", "wide", "deep"])}
    empty.experiment(kind, width | {"when": {"kind": ["wide"]}}, depth | {"when": {"kind": ["deep"]}})
    assert sorted(trial["metrics"]["score"] for trial in empty.sweep().json["trials"]) == [0, 1, 2, 10, 20]

    empty.edit("pipeline.py", "width: int = 0", "width: int")
    assert "width" in empty.sweep("--dry-run", status=2).err


@pytest.mark.parametrize("given", [{"constraints": {"size": 5}}, {"start_with": {"rate": 1}}])
def test_a_slip_in_the_form_of_an_argument_names_it(given):
    rate = search.when({"layers": 2}, search.double(0, 1))
    assert rate["when"] == {"layers": [2]}
    with pytest.raises(BadInput, match=next(iter(given))):
        tune("pipeline.py:create", name="tuning", parameters={"rate": rate}, objective_metric_name="score", **given)


def test_if_no_trial_meets_the_constraints_it_says_so_and_promotes_nothing(toy):
    toy.experiment(choices("rate", 0.2), objective={"constraints": [{"name": "score", "max": 1}]})
    assert "no trial meets the constraints" in toy.sweep(status=1).err
    assert "meets the constraints" in toy.cli("promote", TOY, "tuning", status=1).err
    assert not (toy / "serving").exists()


@pytest.mark.thorough
def test_a_trial_past_its_deadline_fails_and_one_at_the_time_limit_is_stopped_and_resumes(toy):
    toy.experiment(choices("rate", 0.1, 0.2), parallelTrialCount=2)
    toy.write("hold-Train", "")
    late = toy.sweep("--deadline", "1", pipeline=PLAIN, status=1).json["trials"]
    assert [(t["state"], t["error"]) for t in late] == [("failed", "it ran past its deadline of 1.0 s")] * 2

    (toy / "hold-Train").unlink()
    toy.experiment(choices("rate", 0.1), name="timed")
    toy.sweep(pipeline=PLAIN)
    toy.write("hold-Train", "")
    toy.experiment(choices("rate", 0.1, 0.2), name="timed")
    limited = toy.sweep("--continue", "--time-limit", "0.15m", pipeline=PLAIN)
    assert (states(limited), limited.json["ended_because"]) == (
        [(0.1, "succeeded"), (0.2, "early_stopped")],
        "it reached its time limit",
    )
    (toy / "hold-Train").unlink()
    assert states(toy.sweep(pipeline=PLAIN)) == [(0.1, "succeeded"), (0.2, "succeeded")]
    assert "is no duration" in toy.refusal("sweep", TOY, "experiment.yaml", "--time-limit", "10")


def test_the_keras_callback_reports_each_epoch(empty):
    empty.pipeline("""
        from kubeflow_adapter import report_each_epoch

        @component
        def Fit():
            import numpy
            from tensorflow import keras

            model, rows = keras.Sequential([keras.layers.Dense(1)]), numpy.ones((4, 1))
            model.compile("sgd", "mse")
            model.fit(rows, rows, validation_split=0.5, epochs=3, verbose=0, callbacks=[report_each_epoch()])

        def create():
            return pipeline_of(Fit())
    """)
    assert {name: len(curve) for name, curve in empty.run().steps["Fit"]["metrics"].items()} == {
        "loss": 3,
        "val_loss": 3,
    }


POD_OPTIONS = ("--image", "team/toy:1", "--volume", "shared:/mnt/shared", "--root", "/mnt/shared/root")


@pytest.mark.parametrize(
    ("fields", "options"),
    [({"earlyStopping": ASHA}, []), ({"startWith": [{"rate": 0.1}]}, []), ({}, ["--time-limit", "1h"])],
    ids=["asha", "startWith", "time limit"],
)
def test_what_katib_cannot_do_is_refused_with_the_scheduler_that_can(toy, fields, options):
    toy.experiment(**fields)
    assert "--scheduler kubernetes" in toy.refusal("manifest", TOY, "experiment.yaml", *POD_OPTIONS, *options)
    written = toy.cli(
        "manifest", TOY, "experiment.yaml", *POD_OPTIONS, *options, "--scheduler", "kubernetes", "--gpu", 1
    )
    job = yaml.safe_load(written.out)
    assert (job["kind"], job["metadata"]["name"]) == ("Job", "tuning")
    assert "gpu" not in str(job["spec"]["template"]["spec"]["containers"][0]["resources"])


def test_for_katib_pipeline_bayes_becomes_multivariate_tpe_with_a_warning(toy):
    toy.experiment(algorithm="pipeline-bayes", maxTrialCount=4)
    written = toy.cli("manifest", TOY, "experiment.yaml", *POD_OPTIONS)
    assert yaml.safe_load(written.out)["spec"]["algorithm"]["algorithmName"] == "multivariate-tpe"
    assert "Katib has no pipeline-bayes" in written.err
