"""Whole sweeps with `confirm`, `tradeOffs` and today's values."""

import signal

import pytest
import yaml

from kubeflow_adapter import search
from tests.support import browser, plain
from tests.support.plain import PLAIN
from tests.support.workspace import TOY, choices
from tests.support.zygote import eventually

pytestmark = pytest.mark.thorough

# `lucky` has the best score on the usual seed, and on no other.
NOISY = """
@component
def load(rows: Output[Dataset]):
    import os
    print("load", os.getpid(), file=open("calls.log", "a"), flush=True)
    open(rows.path, "w").write("rows")

@component
def split(rows: Input[Dataset], seed: int) -> int:
    import os
    print("split", os.getpid(), file=open("calls.log", "a"), flush=True)
    return seed

@component
def train(part: int, kind: str, model: Output[Model], metrics: Output[Metrics]):
    import os, random
    print("train", os.getpid(), file=open("calls.log", "a"), flush=True)
    noise = random.Random(f"{part} {kind}").uniform(0, 0.001)
    level = {"usual": 1, "good": 2, "lucky": 3 if part == 0 else 0.5, "poor": 0}[kind]
    open(model.path, "w").write(kind)
    metrics.log_metric("score", level + noise)
    metrics.log_metric("size", {"usual": 5, "good": 2, "lucky": 9, "poor": 1}[kind])

@component
def deploy(model: Input[Model]):
    import shutil
    shutil.copyfile(model.path, "served")

@dsl.pipeline
def noisy(kind: str = "usual", seed: int = 0):
    trained = train(part=split(rows=load().output, seed=seed).output, kind=kind)
    deploy(model=trained.outputs["model"])
"""
CONFIRM = {"vary": "seed", "top": 2, "repeats": 3}


@pytest.fixture
def noisy(empty):
    return plain.write(empty, NOISY)


def swept(workspace, *options, kinds=("lucky", "good", "usual"), status=0, **spec):
    workspace.experiment(choices("kind", *kinds), **{"parallelTrialCount": 2, **spec})
    return workspace.sweep(*options, pipeline=PLAIN, status=status).json


def kinds_of(sweep, *names):
    by_name = {trial["name"]: trial["parameters"]["kind"] for trial in sweep["trials"]}
    return [by_name[name] for name in names]


def test_added_to_a_finished_sweep_it_runs_only_the_repeats_and_the_real_winner_is_served(noisy):
    first = swept(noisy)
    assert first["confirmation"] is None and kinds_of(first, first["best"], first["today"]) == ["lucky", "usual"]
    listed = noisy.cli("trials", "tuning").out
    assert "2 of 3 trials did better" in listed and "The best of 3 scores is optimistic" in listed

    sweep = swept(noisy, "--continue", confirm=CONFIRM)
    found = sweep["confirmation"]
    assert [trial["name"] for trial in sweep["trials"]] == [trial["name"] for trial in first["trials"]]
    assert noisy.calls() == {"load": 1, "split": 1 + 3, "train": 3 + 3 * 3}
    assert (found["verdict"], kinds_of(sweep, found["winner"], sweep["best"])) == ("better", ["good", "lucky"])
    assert [own["gain"] for own in found["candidates"]] == pytest.approx([-0.5, 1], abs=0.001)
    assert all(own["low"] < own["gain"] < own["high"] for own in found["candidates"])
    assert swept(noisy, confirm=CONFIRM)["confirmation"] == found and noisy.calls()["train"] == 12
    assert f"{found['winner']} is better than today's values" in noisy.cli("trials", "tuning").out

    noisy.cli("gc", "--keep-best", "1", "--yes")
    noisy.promote(pipeline=PLAIN)
    assert (noisy / "served").read_text() == "good"
    repeat = next(t for t in noisy.store.trials_of(noisy.store.experiments()[0], with_repeats=True) if t.repeat)
    assert "only repeats" in noisy.refusal("promote", PLAIN, "--trial", repeat.given_name)


def test_a_lucky_trial_is_served_only_with_anyway(noisy):
    sweep = swept(noisy, kinds=["lucky"], confirm=CONFIRM)
    assert (sweep["confirmation"]["verdict"], sweep["confirmation"]["winner"]) == ("not_shown_better", None)
    for command in (["promote", PLAIN, "tuning"], ["promote", PLAIN, "--trial", sweep["best"]]):
        assert "Not shown to be better than today's values" in noisy.refusal(*command)
    assert "--anyway" in noisy.refusal("run", PLAIN, "--best-of", "tuning")
    assert not (noisy / "served").exists()
    noisy.promote("--anyway", pipeline=PLAIN)
    assert (noisy / "served").read_text() == "lucky"


def test_new_trials_and_new_code_void_a_verdict(noisy):
    assert swept(noisy, kinds=["lucky"], confirm=CONFIRM)["confirmation"]["verdict"] == "not_shown_better"
    assert swept(noisy, "--continue", kinds=["lucky", "good"], confirm=CONFIRM)["confirmation"]["verdict"] == "better"
    assert noisy.calls()["train"] == 2 + 3 * 3
    plain.write(noisy, NOISY.replace('"good": 2,', '"good": 0,', 1))
    assert swept(noisy, "--continue", kinds=["lucky", "good"])["confirmation"] is None


def test_other_values_of_today_void_a_verdict(noisy):
    plain.write(noisy, NOISY.replace('str = "usual"', 'str = "poor"'))
    assert swept(noisy, kinds=["usual"], confirm=CONFIRM)["confirmation"]["verdict"] == "better"
    plain.write(noisy, NOISY.replace('str = "usual"', 'str = "good"'))
    found = swept(noisy, kinds=["usual"], confirm=CONFIRM)["confirmation"]
    assert (found["verdict"], found["today"]) == ("not_shown_better", pytest.approx(2, abs=0.001))
    assert noisy.calls()["train"] == 1 + 3 * 3


@pytest.mark.parametrize(("draw", "times"), [("random.random()", 1 + 2 * 3), ("random.Random(1).random()", 1 + 1)])
def test_a_searched_step_that_vary_does_not_reach_is_repeated_if_it_may_be_lucky(empty, draw, times):
    plain.write(
        empty,
        f"""
        @component
        def fit(kind: str) -> float:
            import os, random
            print("fit", os.getpid(), file=open("calls.log", "a"), flush=True)
            return {draw}

        @component
        def measure(quality: float, seed: int, metrics: Output[Metrics]):
            metrics.log_metric("score", quality + seed)

        @dsl.pipeline
        def p(kind: str = "usual", seed: int = 0):
            measure(quality=fit(kind=kind).output, seed=seed)
        """,
    )
    found = swept(empty, kinds=["good"], confirm=CONFIRM)["confirmation"]
    assert (found["verdict"], found["candidates"][0]["gain"], empty.calls()["fit"]) == ("not_shown_better", 0, times)


def test_a_confirmation_that_was_killed_serves_nothing_and_resumes(noisy):
    wait = '    while part and os.path.exists("hold"):\n        pass\n    noise = '
    plain.write(noisy, NOISY.replace("    noise = ", wait))
    noisy.write("hold", "")
    noisy.experiment(choices("kind", "good"), confirm=CONFIRM, parallelTrialCount=1)
    running = noisy.start("sweep", PLAIN, "experiment.yaml")
    eventually(lambda: noisy.calls()["train"] == 2)
    running.signal(signal.SIGKILL)
    running.wait(-signal.SIGKILL)
    assert "not confirmed yet" in noisy.refusal("promote", PLAIN, "tuning")
    (noisy / "hold").unlink()
    sweep = noisy.sweep(pipeline=PLAIN).json
    assert (sweep["confirmation"]["verdict"], sweep["confirmation"]["repeats"], sweep["warnings"]) == ("better", 3, [])
    assert len(noisy.store.trials_of(noisy.store.experiments()[0], with_repeats=True)) == 1 + 2 * 3


SEEDED_ON_LOAD = """
    import random
    import numpy

    random.seed(0)
    numpy.random.seed(0)

    @component
    def Prepare(rows: OutputArtifact[Examples]):
        print("Prepare", os.getpid(), file=open("calls.log", "a"), flush=True)

    @component
    def Fit(rows: InputArtifact[Examples], level: Parameter[int]):
        report_metrics({"score": level + random.random() + numpy.random.random()})

    def create(level: int = 1):
        return pipeline_of(prepare := Prepare(), Fit(rows=prepare.outputs["rows"], level=level))
"""


def test_without_vary_the_searched_steps_are_seeded_anew_in_pairs(empty):
    empty.pipeline(SEEDED_ON_LOAD)
    empty.experiment(choices("level", 1, 2), confirm={"repeats": 2}, parallelTrialCount=2)
    sweep = empty.sweep().json
    (candidate,) = sweep["confirmation"]["candidates"]
    assert (sweep["confirmation"]["verdict"], empty.calls()) == ("better", {"Prepare": 1})
    assert (candidate["low"], candidate["high"]) == pytest.approx((1, 1))
    empty.run("--arg", "level=2", pipeline=TOY)
    assert empty.calls() == {"Prepare": 1}


def test_repeats_that_come_out_the_same_end_early_and_name_the_seed(noisy):
    found = swept(noisy, kinds=["good"], confirm=None, parallelTrialCount=1)["confirmation"]
    assert found["verdict"] == "not_shown_better" and found["candidates"][0]["low"] is None
    assert "no noise could be measured. Set confirm.vary to seed." in found["explanation"]
    assert noisy.calls() == {"load": 1, "split": 1, "train": 1 + 2 * 3}


def test_the_steps_that_give_the_score_of_todays_values_are_those_of_a_trial(noisy):
    baseline = '@component\ndef baseline(metrics: Output[Metrics]):\n    metrics.log_metric("score", 9)\n'
    plain.write(noisy, baseline + NOISY + "    baseline()\n")
    found = swept(noisy, kinds=["good"], confirm=CONFIRM)["confirmation"]
    assert (found["verdict"], found["today"]) == ("better", pytest.approx(1, abs=0.001))


@pytest.mark.parametrize(
    ("edit", "spec", "fault"),
    [
        ((), {"confirm": {"vary": "sead"}}, "spec.confirm.vary: The pipeline has no parameter sead. Did you mean seed"),
        (("seed=seed", "seed=0"), {"confirm": {"vary": "seed"}}, "seed cannot change score"),
        (('kind: str = "usual"', "kind: str"), {"confirm": {}}, "the pipeline has none for kind"),
        ((), {"objective": {"tradeOffs": [{"name": "sise", "type": "minimize"}]}}, "Did you mean size"),
    ],
)
def test_what_could_not_work_is_refused_before_any_step(noisy, edit, spec, fault):
    plain.write(noisy, NOISY.replace(*edit) if edit else NOISY)
    noisy.experiment(choices("kind", "good"), **spec)
    assert fault in noisy.refusal("sweep", PLAIN, "experiment.yaml") and not noisy.calls()


@pytest.mark.parametrize(
    ("field", "spec"),
    [
        ("spec.confirm", {"confirm": {}}),
        ("spec.objective.tradeOffs", {"objective": {"tradeOffs": [{"name": "size", "type": "minimize"}]}}),
    ],
)
def test_katib_is_not_sent_what_it_cannot_do(noisy, field, spec):
    noisy.experiment(choices("kind", "good"), **spec)
    assert f"{field}: Katib cannot do that" in noisy.refusal("manifest", PLAIN, "experiment.yaml", "--image", "i:1")


def test_from_python_it_starts_at_todays_values_and_the_front_is_marked_kept_plotted_and_served(noisy):
    sweep = noisy.python("""
        import json
        from kubeflow_adapter import search, tune

        sweep = tune(
            "pipeline.py",
            name="tuning",
            parameters={"kind": search.categorical(["lucky", "good", "usual", "poor"])},
            objective_metric_name="score",
            algorithm_name="pipeline-bayes",
            trade_offs={"size": "minimize"},
            confirm={"vary": "seed", "top": 2, "repeats": 3},
            parallel_trial_count=2,
        )
        print(json.dumps(sweep.to_json()))
    """).json
    assert sweep["trials"][0]["name"] == sweep["today"]
    assert kinds_of(sweep, sweep["best"], *sweep["front"]) == ["lucky", "lucky", "good", "poor"]
    assert noisy.cli("trials", "tuning").out.count(" front\n") == 3
    noisy.cli("report", "tuning", "-o", "report.html")
    with browser.opened(noisy / "report.html") as page:
        assert f"Confirmed: {sweep['confirmation']['winner']} is better" in page.inner_text("#verdict")
        assert len(browser.texts(page, "#verdict tbody tr")) == 3
        assert page.evaluate("document.querySelector('#trade-off .plot').data.at(-1).x.length") == 3
        assert "too few trials" in page.inner_text("#importance") and not browser.overlaps(page)
    noisy.cli("gc", "--keep-best", "1", "--yes")
    noisy.promote("--trial", sweep["front"][-1], pipeline=PLAIN)
    assert (noisy / "served").read_text() == "poor"


def test_a_tie_is_shown_as_one_and_a_trade_off_breaks_it(noisy):
    plain.write(noisy, NOISY.replace("level + noise", "1"))
    trade_offs = {"tradeOffs": [{"name": "size", "type": "minimize"}]}
    sweep = swept(noisy, kinds=["lucky", "good"], objective=trade_offs)
    assert kinds_of(sweep, sweep["best"], *sweep["front"], *sweep["tied"]) == ["good", "good", "lucky"]
    assert f"{sweep['best']} ties with {sweep['tied'][0]} in score" in noisy.cli("trials", "tuning").out


def test_a_time_limit_leaves_time_for_the_repeats(noisy):
    plain.write(
        noisy, NOISY.replace("kind: str,", "kind: str, rate: float,").replace("kind=kind", "kind=kind, rate=0.5")
    )
    rate = {"name": "train.rate", **search.double(0, 1)}
    noisy.experiment(rate, algorithm="pipeline-bayes", confirm={"vary": "seed"}, parallelTrialCount=2)
    swept = noisy.sweep("--time-limit", "20s", pipeline=PLAIN)
    assert " on seed " in swept.err
    later = noisy.sweep("--time-limit", "5m", pipeline=PLAIN).json if not swept.json["confirmation"] else swept.json
    assert later["confirmation"] and len(later["trials"]) == len(swept.json["trials"])


@pytest.mark.parametrize(
    ("signature", "body", "vary"),
    [
        ("seed: int = 1", "Forest(max_depth=3, random_state=seed).fit(X)", "seed"),
        ("", "Forest(max_depth=3, random_state=1).fit(split(X, random_state=2))", "fit.split.random_state"),
        ("", "SEED = 4; Forest(max_depth=3, random_state=SEED).fit(X)", "fit.SEED"),
        ("", "Forest(max_depth=3).fit(X)", None),
    ],
)
def test_init_turns_it_on_where_it_finds_a_seed(empty, signature, body, vary):
    plain.write(
        empty,
        f"""
        @component
        def fit(metrics: Output[Metrics], {signature}):
            {body}
            metrics.log_metric("accuracy", 1)

        @dsl.pipeline
        def p({signature}):
            fit({"seed=seed" * bool(signature)})
        """,
    )
    assert "Next: " in empty.cli("init", "tuned", "--from", PLAIN).out
    spec = yaml.safe_load((empty / "tuned/experiment.yaml").read_text())["spec"]
    assert (spec["algorithm"]["algorithmName"], spec.get("confirm")) == ("pipeline-bayes", vary and {"vary": vary})
