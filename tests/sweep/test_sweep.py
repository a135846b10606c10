"""Local sweeps: the search, its limits, failures and resuming."""

import os
import pty
import signal
import subprocess
import sys

import psutil
import pytest
import yaml

from tests.support import servers
from tests.support.workspace import TOY, choices, experiment
from tests.support.zygote import eventually

CURVES = """
    @component
    def Curve(points: Parameter[str]):
        for point in points.split("/"):
            report_metrics({"score": float(point), "other": float(point)})

    def create():
        return pipeline_of(Curve(points="0"))
"""


def by_parameters(result):
    return {tuple(trial["parameters"].values()): trial for trial in result.json["trials"]}


def test_a_grid_computes_each_shared_step_once(toy):
    result = toy.sweep(TOY_SECONDS="0.2")

    assert toy.calls() == {"Load": 1, "Prepare": 2, "Train": 6}
    best = by_parameters(result)[2, 0.2]
    assert (result.json["best"], best["metrics"]) == (best["name"], {"score": 14.0})
    assert "Trials skip Baseline, Judge, Pusher" in result.err
    assert toy.cli("trials", "tuning", "--json").json["trials"] == result.json["trials"]
    model = toy.cli("trials", "tuning").out.rpartition("Model: ")[2].strip()
    assert (toy / model / "Format-Serving/score").read_text() == "14.0"


def test_a_trial_that_reuses_a_step_reports_its_metrics(toy):
    first = toy.sweep()
    again = toy.sweep("--restart")
    assert toy.calls()["Train"] == 6
    assert {k: t["metrics"] for k, t in by_parameters(again).items()} == {
        k: t["metrics"] for k, t in by_parameters(first).items()
    }
    assert toy.cli("trials", "tuning", "--json").json["best"] == again.json["best"] != first.json["best"]
    assert toy.cli("trials", "tuning@local-1", "--json").json["best"] == first.json["best"]


def test_every_step_can_read_its_trial(empty):
    empty.pipeline("""
        from kubeflow_adapter.components import TrialContext, TrialInfo

        @component
        def Note(trial: InputArtifact[TrialInfo], model: OutputArtifact[Model], n: Parameter[int]):
            seen = [trial.read(), os.environ["KATIB_TRIAL_NAME"], os.environ["KATIB_EXPERIMENT_NAME"]]
            Path(model.uri, "seen").write_text(json.dumps(seen))
            report_metrics({"score": n})

        def create():
            context = TrialContext()
            return pipeline_of(context, Note(trial=context.outputs["trial"], n=0))
    """)
    empty.experiment(choices("Note.n", 7), algorithm="random", maxTrialCount=2)
    for trial in empty.sweep("--namespace", "ml").json["trials"]:
        info, name, experiment_name = yaml.safe_load((empty / trial["model"] / "seen").read_text())
        assert name == info["trial_name"] == trial["name"]
        assert len(name.removeprefix("tuning-")) == 8
        assert (experiment_name, info["namespace"], info["pod_name"]) == ("tuning", "ml", None)
        assert info["parameters"] == {"Note.n": 7}


def test_a_failed_trial_names_its_step_error_pod_and_log_and_the_rest_go_on(toy):
    toy.write("fail-Train-0.2", "")
    result = toy.sweep(KFP_POD_NAME="notebook-0")

    failed = by_parameters(result)[1, 0.2]
    assert (failed["state"], failed["failed_step"], failed["pod"]) == ("failed", "Train", "notebook-0")
    assert "Train was told to fail" in (toy / failed["log"]).read_text()
    assert f"{failed['name']} failed in Train (pod notebook-0): ValueError: Train was told" in result.err
    assert [trial["state"] for trial in result.json["trials"]].count("succeeded") == 4


def test_an_error_with_line_breaks_and_colours_is_shown_as_one_plain_line(toy):
    failing = r'raise TypeError("In Dense.call().\n\n\x1b[1mBad shape\x1b[0m\n  Got 3")'
    toy.edit("helpers.py", "    return total -", f"    {failing}\n    return total -")
    toy.experiment(maxTrialCount=1, parallelTrialCount=1)
    for printed in (toy.sweep(status=1).err, toy.cli("run", TOY, status=1).err):
        assert "TypeError: In Dense.call(). Bad shape Got 3 (" in printed
        assert "[1m" not in printed


def test_a_trial_that_crashes_its_process_fails_alone(toy):
    toy.edit("helpers.py", "    return total -", "    import os\n    rate == 0.4 and os.abort()\n    return total -")
    crashed = by_parameters(toy.sweep())[1, 0.4]
    assert (crashed["state"], crashed["failed_step"]) == ("failed", "Train")
    assert "SIGABRT" in crashed["error"]


def test_too_many_failures_end_the_sweep(toy):
    toy.write("fail-Train", "")
    toy.experiment(parallelTrialCount=1, maxFailedTrialCount=2)
    result = toy.sweep(status=1)
    assert (len(result.json["trials"]), result.json["best"]) == (2, None)
    assert "maxFailedTrialCount is 2" in result.err


@pytest.mark.thorough
def test_the_goal_and_the_count_end_the_sweep(toy):
    toy.experiment(parallelTrialCount=1, objective={"goal": 13})
    assert len(toy.sweep().json["trials"]) == 2
    toy.experiment(maxTrialCount=4)
    assert len(toy.sweep("--restart").json["trials"]) == 4
    toy.experiment(maxTrialCount=5)
    assert len(toy.sweep().json["trials"]) == 5


def test_no_more_trials_run_at_once_than_asked(toy):
    toy.experiment(parallelTrialCount=2)
    trials = toy.sweep(TOY_SECONDS="0.1").json["trials"]
    assert max(sum(other["started"] <= t["started"] < other["ended"] for other in trials) for t in trials) == 2


def test_a_misspelled_objective_stops_the_sweep_and_lists_what_was_reported(toy):
    toy.experiment(metric="scroe", parallelTrialCount=1)
    result = toy.sweep(status=1)
    assert len(result.json["trials"]) == 1
    assert "did not report scroe. It reported: score." in result.err


@pytest.mark.parametrize(
    ("objective", "best", "numbers"),
    [
        ({}, "1/9/2", {"score": 9, "other": 2}),
        ({"type": "minimize", "additionalMetricNames": ["other"]}, "1/9/2", {"score": 1, "other": 1}),
        ({"metricStrategies": [{"name": "score", "value": "latest"}]}, "nan/3/5", {"score": 5, "other": 5}),
    ],
)
def test_strategies_reduce_a_curve_and_nan_never_wins(empty, objective, best, numbers):
    empty.pipeline(CURVES)
    empty.experiment(choices("Curve.points", "nan/inf", "1/9/2", "nan/3/5"), objective=objective)
    result = empty.sweep()
    trials = by_parameters(result)
    assert (result.json["best"], trials[best,]["metrics"]) == (trials[best,]["name"], numbers)
    assert trials["nan/inf",]["metrics"]["score"] is None


def test_medianstop_ends_a_poor_trial_and_caches_nothing_of_it(empty):
    empty.pipeline(CURVES)
    settings = [{"name": "min_trials_required", "value": "2"}, {"name": "start_step", "value": "2"}]
    empty.experiment(
        choices("Curve.points", "4/4/4", "6/6/6", "1/2/99", "1/7/8"),
        parallelTrialCount=1,
        earlyStopping={"algorithmName": "medianstop", "algorithmSettings": settings},
    )
    trials = empty.sweep().json["trials"]
    assert [trial["state"] for trial in trials] == ["succeeded", "succeeded", "early_stopped", "succeeded"]
    assert trials[2]["metrics"]["score"] == 2
    assert empty.run("--param", "Curve.points=1/2/99").steps["Curve"]["metrics"]["score"] == ["1.0", "2.0", "99.0"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.thorough
def test_stopping_a_sweep_ends_every_child_and_running_it_again_resumes(toy, number):
    toy.write("hold-Train-0.4", "")
    sweep = toy.start("sweep", TOY, "experiment.yaml")
    toy.pid_in("Train", 6)
    children = psutil.Process(sweep.pid).children(recursive=True)
    assert "is being run by process" in toy.refusal("sweep", TOY, "experiment.yaml")
    sweep.signal(number)
    assert "Traceback" not in sweep.wait().err
    eventually(lambda: not any(c.is_running() and c.status() != psutil.STATUS_ZOMBIE for c in children))
    before = toy.lineage.trials("tuning").trials

    (toy / "hold-Train-0.4").unlink()
    after = toy.sweep().json["trials"]
    assert "running" in {trial.state for trial in before}
    assert [(t["name"], t["state"]) for t in after] == [(trial.name, "succeeded") for trial in before]
    assert (toy.calls()["Load"], toy.calls()["Prepare"]) == (1, 2)


@pytest.mark.thorough
def test_a_seed_repeats_its_suggestions_across_a_resume(toy):
    rate = {"name": "rate", "parameterType": "double", "feasibleSpace": {"min": "0", "max": "1"}}
    found = []
    for count, options in ((4, []), (2, ["--restart"]), (4, [])):
        toy.experiment(rate, algorithm="random", maxTrialCount=count)
        found.append(list(by_parameters(toy.sweep("--seed", "5", *options))))
    assert found[0] == found[2]
    assert len(set(found[0])) == 4


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("helpers.py", "FACTOR = 2", "FACTOR = 3", "helpers.py:FACTOR of Prepare changed"),
        ("data/numbers.txt", "3", "4", "data/numbers.txt changed"),
        ("experiment.yaml", "maximize", "minimize", "type: maximize -> minimize"),
        ("experiment.yaml", "'0.4'", "'0.5'", "the search space of rate"),
    ],
)
def test_a_sweep_resumes_only_if_nothing_changed(toy, file, old, new, named):
    toy.experiment(maxTrialCount=1)
    toy.sweep()
    toy.edit(file, old, new)
    message = toy.refusal("sweep", TOY, "experiment.yaml")
    assert named in message
    assert "--restart" in message
    assert len(toy.sweep("--restart").json["trials"]) == 1
    assert len(toy.lineage.experiments()) == 2


def test_an_edit_in_mid_sweep_changes_no_trial(toy):
    toy.experiment(parallelTrialCount=1)
    toy.write("hold-Train", "")
    sweep = toy.start("sweep", TOY, "experiment.yaml", "--json")
    toy.pid_in("Train")
    toy.edit("helpers.py", "FACTOR = 2", "FACTOR = 9")
    (toy / "hold-Train").unlink()
    assert by_parameters(sweep.wait(0))[2, 0.2]["metrics"] == {"score": 14.0}
    assert toy.run("--param", "buckets=2", "--param", "rate=0.2").steps["Train"]["metrics"] == {"score": ["56.0"]}


def test_data_that_changes_in_mid_sweep_changes_no_trial(toy):
    toy.experiment(parallelTrialCount=1)
    toy.write("hold-Train", "")
    sweep = toy.start("sweep", TOY, "experiment.yaml", "--json")
    toy.pid_in("Train")
    toy.write("data/numbers.txt", "100")
    (toy / "hold-Train").unlink()
    assert by_parameters(sweep.wait(0))[2, 0.2]["metrics"] == {"score": 14.0}


@pytest.mark.parametrize(
    ("document", "options", "message"),
    [
        (experiment(maxTrailCount=3), [], "spec.maxTrailCount: is no field of Katib's. Did you mean maxTrialCount"),
        (experiment(parameters=[]), [], "nothing to search"),
        (experiment(algorithm="hyperband", maxTrialCount=1), [], "hyperband cannot run here"),
        (experiment(algorithm="random"), [], "would never end"),
        (experiment(choices("unused", 1)), [], "has no parameter unused"),
        (experiment(choices("buckets", 1, "x")), [], "takes a whole number, not 'x'"),
        (experiment(metric="Prepare.rows"), [], "rate reaches only Train"),
        (experiment(choices("Pusher.push_destination.filesystem.base_directory", "a")), [], "which trials skip"),
        (experiment(), ["--param", "rate=1"], "searched, and also fixed"),
        (experiment(), ["--arg", "cache=false"], "enable_cache=True, or accept that with --no-cache"),
        (experiment(), ["--store", ":memory:"], "cannot share an in-memory store"),
        (None, [], "Cannot read experiment.yaml"),
    ],
)
def test_a_sweep_that_cannot_work_is_refused_with_no_trial(toy, document, options, message):
    (toy / "experiment.yaml").unlink()
    if document:
        toy.write("experiment.yaml", yaml.safe_dump(document))
    assert message in toy.refusal("sweep", TOY, "experiment.yaml", *options)
    assert not toy.calls()
    assert not (toy / ".kubeflow-adapter").exists()


@pytest.mark.parametrize("scheme", ["grpc", "mysql", "postgresql"])
def test_an_unreachable_store_is_refused_without_its_password(toy, scheme):
    login, database = ("", "") if scheme == "grpc" else ("me:hunter2@", "/db")
    url = f"{scheme}://{login}127.0.0.1:{servers.free_port()}{database}"
    message = toy.refusal("sweep", TOY, "experiment.yaml", "--store", url)
    assert "does not answer" in message
    assert "hunter2" not in message


def test_no_cache_is_accepted_and_unknown_settings_are_named(toy):
    algorithm = {"algorithmName": "tpe", "algorithmSettings": [{"name": "prior_weight", "value": "1"}]}
    toy.experiment(algorithm=algorithm, maxTrialCount=2, trialTemplate={"anything": "at all"})
    assert "tpe has no setting prior_weight here" in toy.sweep("--arg", "cache=false", "--no-cache").err
    assert toy.calls()["Load"] == 2


@pytest.mark.thorough
def test_tune_works_from_a_process_that_has_used_tensorflow(toy):
    """Also the one place where a sweep's server is really spawned from Python."""
    toy.write(
        "script.py",
        """
        import tensorflow as tf
        import pipeline
        from kubeflow_adapter import promote, search, tune

        tf.matmul([[1.0]], [[2.0]])
        sweep = tune(
            pipeline.create,
            name="tuning",
            parameters={"rate": search.double(0.1, 0.3, step=0.1), "buckets": 2},
            objective_metric_name="score",
            algorithm_name="grid",
            env_per_trial={"MODE": "abc"},
        )
        print(sweep.best_trial.parameters, sweep.best_trial.metrics, promote(pipeline.create, "tuning")["Pusher"].state)
    """,
    )
    printed = subprocess.run([sys.executable, "script.py"], cwd=toy.folder, capture_output=True, text=True)
    assert printed.stdout.strip() == "{'rate': 0.2} {'score': 17.0} executed", printed.stderr


def test_a_terminal_shows_live_progress_and_a_pipe_does_not(toy):
    ours, theirs = pty.openpty()
    script = f"""
        import os
        os.dup2(os.open({os.ttyname(theirs)!r}, os.O_WRONLY | os.O_NONBLOCK), 2)
        from kubeflow_adapter.cli.progress import SweepProgress
        from kubeflow_adapter.experiment.objective import Objective
        from kubeflow_adapter.sweep.preview import Preview
        with SweepProgress(False) as progress:
            progress.began(Preview("tuning", [], [], {{}}, {{}}), Objective("score"), 6, [], None)
            progress.trial_is("tuning-a", "[red]Train", "computing")
            progress._live.refresh()
    """
    toy.python(script, TERM="xterm")
    screen = os.read(ours, 65536).decode()
    assert "0 of 6 trials" in screen
    assert "tuning-a  [red]Train: computing" in screen
    assert "\x1b" not in toy.sweep().err
