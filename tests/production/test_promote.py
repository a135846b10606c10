"""A sweep never touches production, and `promote` pushes what was measured."""

import shutil

from tests.support.production import best_of, served, stock_baseline
from tests.support.workspace import TOY, choices, output_of


def test_production_moves_only_on_promote(toy):
    toy.run_stock()
    before = stock_baseline(toy)
    best = best_of(toy.sweep())
    assert served(toy) == ["12.7"]
    assert stock_baseline(toy) == before != []

    result = toy.promote()
    assert result.computed == {"Baseline", "Judge", "Pusher"}
    assert served(toy) == ["12.7", "14.0"]
    assert stock_baseline(toy) == [best["model"]]
    assert toy.lineage.trials("tuning").best_trial.promoted


def test_our_own_runs_do_not_see_trials_either(toy):
    toy.sweep()
    assert not toy.run().steps["Baseline"]["outputs"]


def test_a_run_under_trial_variables_pushes_nothing(toy):
    result = toy.run(KATIB_TRIAL_NAME="t1", KATIB_EXPERIMENT_NAME="e")
    assert result.steps["Pusher"]["reason"] == "it pushes a model, so it waits for promote"
    assert served(toy) == stock_baseline(toy) == []


def test_side_effects_and_what_follows_them_wait_for_promote(empty):
    empty.pipeline("""
        @component
        def Score(model: OutputArtifact[Model], n: Parameter[int]):
            report_metrics({"score": n})

        @component
        def Mail(model: InputArtifact[Model], sent: OutputArtifact[Examples]):
            Path("mail").write_text(model.uri)

        @component
        def After(sent: InputArtifact[Examples]):
            Path("after").touch()

        def create():
            score = Score(n=0)
            mail = declare(Mail(model=score.outputs["model"]), side_effects=True)
            return pipeline_of(score, mail, After(sent=mail.outputs["sent"]))
    """)
    empty.experiment(choices("Score.n", 1, 2))
    result = empty.sweep()
    assert "Trials skip Mail, After" in result.err
    assert not (empty / "mail").exists()
    assert not (empty / "after").exists()
    assert empty.promote().computed == {"Mail", "After"}
    assert (empty / "mail").read_text() == best_of(result)["model"]


def test_a_step_that_the_score_does_not_need_waits_for_promote_unmarked(empty):
    empty.pipeline("""
        @component
        def Score(model: OutputArtifact[Model], n: Parameter[int]):
            report_metrics({"score": n})

        @component
        def Deploy(model: InputArtifact[Model]):
            open("served", "a").write(model.uri)

        def create():
            score = Score(n=0)
            return pipeline_of(score, Deploy(model=score.outputs["model"]))
    """)
    empty.experiment(choices("Score.n", 1))
    best = best_of(empty.sweep())
    assert not (empty / "served").exists()
    assert (empty.promote().computed, (empty / "served").read_text()) == ({"Deploy"}, best["model"])


def test_after_edits_promote_pushes_the_files_that_were_measured(toy):
    best = best_of(toy.sweep())
    toy.edit("helpers.py", "FACTOR = 2", "FACTOR = 5")
    toy.write("data/numbers.txt", "9")
    result = toy.promote()
    assert str(output_of(result.steps["Train"])) == best["model"]
    assert served(toy) == ["14.0"]
    assert toy.calls()["Train"] == 6


def test_promoting_what_is_served_changes_nothing_and_says_so(toy):
    toy.experiment(choices("rate", 0.1))
    toy.sweep()
    first = toy.promote()
    assert toy.run("--param", "buckets=0").steps["Pusher"]["outputs"]["pushed_model"][0]["pushed_to"] is None
    before = toy.store.mlmd.get_executions(), toy.store.mlmd.get_artifacts(), served(toy)

    again = toy.promote()
    assert not again.computed
    assert "is already served" in again.json["notes"][0]
    assert again.steps["Pusher"]["outputs"] == first.steps["Pusher"]["outputs"]
    assert (toy.store.mlmd.get_executions(), toy.store.mlmd.get_artifacts(), served(toy)) == before


def test_a_moved_baseline_means_the_same_model_is_judged_again_and_may_be_refused(toy):
    toy.experiment(choices("rate", 0.1))
    best = best_of(toy.sweep("--until", "Judge"))
    toy.run("--param", "buckets=9")
    assert "--anyway" in toy.refusal("promote", TOY, "tuning")
    result = toy.promote("--anyway", status=1)
    assert result.computed == {"Baseline", "Judge", "Pusher"}
    assert result.steps["Judge"]["inputs"]["model"][0]["uri"] == best["model"]
    assert "pushed nothing, because the model was not blessed" in result.err
    assert served(toy) == ["20.7"]
    assert not toy.lineage.trials("tuning").best_trial.promoted
    printed = toy.python("""
        from kubeflow_adapter import AdapterError, promote

        try:
            promote("pipeline.py:create", "tuning", anyway=True)
        except AdapterError as error:
            print(error.result["Judge"].state)
    """)
    assert printed.out == "reused\n"


def test_a_promotion_that_failed_resumes_without_meeting_itself(toy):
    toy.sweep()
    toy.write("serving", "a file in the way")
    assert toy.promote(status=1).nodes("failed") == {"Pusher"}
    (toy / "serving").unlink()
    result = toy.promote()
    assert result.computed == {"Pusher"}
    assert not result.steps["Baseline"]["outputs"]


def test_promote_refuses_when_the_measured_files_are_gone(toy):
    best = best_of(toy.sweep())
    shutil.rmtree(best["model"])
    count = len(toy.store.mlmd.get_executions())
    assert best["model"] in toy.cli("promote", TOY, "tuning", status=1).err
    assert len(toy.store.mlmd.get_executions()) == count


def test_promote_takes_a_named_trial_only_if_it_succeeded(toy):
    toy.write("fail-Train-0.4", "")
    trials = toy.sweep().json["trials"]
    assert "is failed" in toy.refusal("promote", TOY, "tuning", "--trial", trials[2]["name"])
    assert "has no trial nope" in toy.refusal("promote", TOY, "tuning", "--trial", "nope")
    assert "Did you mean tuning?" in toy.refusal("promote", TOY, "tunin")
    toy.promote("--trial", trials[0]["name"])
    assert served(toy) == ["12.9"]


def test_promote_runs_what_until_left_out_with_the_sweeps_arguments(toy):
    toy.sweep("--until", "Train", "--arg", "store=own.sqlite", "--arg", "root=own", "--env", "MODE=x")
    toy.edit("pipeline.py", 'probe.enter("Judge")', 'probe.enter("Judge", os.environ.get("MODE"))')
    assert "Give --env MODE=VALUE again" in toy.refusal("promote", TOY, "tuning")
    result = toy.promote("--env", "MODE=y")
    assert result.computed == {"Baseline", "Judge", "Pusher"}
    assert output_of(result.steps["Judge"]).is_relative_to(toy / "own")
    assert "ran with --env MODE, which is different now" in result.err


def test_the_order_of_trials_and_runs_in_between_change_no_trials_inputs(toy):
    toy.run()
    inputs = []
    for rates in ((0.1, 0.2, 0.4), (0.4, 0.2, 0.1)):
        toy.experiment(choices("rate", *rates), parallelTrialCount=1)
        toy.write(f"hold-Train-{rates[0]}", "")
        sweep = toy.start(
            "sweep", TOY, "experiment.yaml", "--restart", "--json", "--until", "Judge", "--env", f"ROUND={len(inputs)}"
        )
        toy.pid_in("Train", 2 + 3 * len(inputs))
        if inputs:
            toy.run("--param", "buckets=9")
        (toy / f"hold-Train-{rates[0]}").unlink()
        judged = [toy.lineage.why(trial["name"], "Judge").step for trial in sweep.wait(0).json["trials"]]
        inputs.append([step.inputs["baseline_model"] for step in judged])
    assert inputs[0] == inputs[1] == [inputs[0][0]] * 3
