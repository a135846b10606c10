"""What is promoted or rolled back to is the model that is served, and is the baseline of the next run."""

import getpass
import os
import random
import signal
import time
from pathlib import Path

import pytest

from kubeflow_adapter.lineage.steps import read_steps
from tests.support.production import served, stock_baseline
from tests.support.workspace import PLAIN, TOY, choices, output_of

NOTIFY = """
@component
def Notify():
    probe.enter("Notify")


def create("""

OWN_PUSHER = """
from tfx.components.pusher.executor import Executor
from tfx.dsl.components.base.executor_spec import ExecutorClassSpec

class OwnExecutor(Executor):
    pass

class OwnPusher(tfx.components.Pusher):
    EXECUTOR_SPEC = ExecutorClassSpec(OwnExecutor)


def create("""


@pytest.fixture
def lenient(toy):
    """Its Judge blesses every model, as an Evaluator with only a fixed threshold may, and it has a side effect."""
    toy.edit("pipeline.py", "int(theirs is None or ours >= theirs)", "1")
    toy.edit("pipeline.py", "\ndef create(", NOTIFY)
    toy.edit("pipeline.py", "[*components, pusher]", "[*components, pusher, notify]")
    notify = "notify = declare(Notify(), side_effects=True)\n    notify.add_upstream_node(pusher)\n    config = "
    toy.edit("pipeline.py", "config = ", notify)
    toy.edit("pipeline.py", "import report_metrics", "import declare, report_metrics")
    return toy


def two_trials(toy):
    toy.experiment(choices("buckets", 1, 2), parallelTrialCount=1)
    return toy.sweep().json["trials"]


def test_promoting_one_two_and_one_again_serves_each_in_turn(lenient):
    first, second = two_trials(lenient)
    for count, trial in enumerate((first, second, first), 1):
        blessings = lenient.store.mlmd.get_artifacts_by_type("ModelBlessing")
        lenient.promote("--trial", trial["name"])
        assert (served(lenient)[-1], len(served(lenient))) == (str(trial["metrics"]["score"]), count)
        assert stock_baseline(lenient) == [trial["model"]]
        assert lenient.calls()["Notify"] == count
        assert all(blessing in lenient.store.mlmd.get_artifacts_by_type("ModelBlessing") for blessing in blessings)
    assert "served" in lenient.cli("promote", TOY, "--trial", first["name"]).out
    assert (len(served(lenient)), lenient.calls()["Notify"], lenient.calls()["Train"]) == (3, 3, 2)

    baseline = lenient.run("--until", "Baseline").steps["Baseline"]["outputs"]["model"][0]
    trace = lenient.lineage.trace(baseline["id"])
    assert (trace.trial.name, trace.steps[-1].taken()[0].uri) == (first["name"], first["model"])


def test_an_ordinary_run_that_reuses_an_older_model_serves_it_and_makes_it_the_baseline(lenient):
    first, *_ = (lenient.run("--param", f"buckets={buckets}") for buckets in (1, 2, 1))
    assert served(lenient) == ["12.7", "13.7", "12.7"]
    assert stock_baseline(lenient) == [str(output_of(first.steps["Train"]))]
    assert lenient.calls()["Notify"] == 3


def test_without_a_baseline_a_push_is_reused_only_while_it_is_the_newest(toy):
    pushes = ["Pusher" in toy.run("--param", f"buckets={n}", pipeline=PLAIN).computed for n in (1, 2, 1, 1)]
    assert (pushes, served(toy)) == ([True, True, True, False], ["12.7", "13.7", "12.7"])
    toy.write(f"serving/{2**40}/score", "by hand")
    assert toy.run("--param", "buckets=1", pipeline=PLAIN).steps["Pusher"]["reason"] == "a newer version is served"
    assert (toy / f"serving/{2**40 + 1}/score").read_text() == "12.7"


def test_a_pusher_with_an_executor_of_its_own_gives_each_model_a_version(toy):
    toy.edit("pipeline.py", "\ndef create(", OWN_PUSHER)
    toy.edit("pipeline.py", "pusher = tfx.components.Pusher(", "pusher = OwnPusher(")
    now = int(time.time())
    for taken in range(now, now + 6):  # TFX's executor copies nothing if this second's folder exists.
        toy.write(f"serving/{taken}/score", "by hand")
    toy.run(pipeline=PLAIN)
    assert served(toy) == ["by hand"] * 6 + ["12.7"]


def test_rollback_goes_back_one_model_at_a_time_without_judging_also_to_stock_tfxs(toy):
    assert "no store" in toy.refusal("rollback", TOY)
    toy.run_stock()
    (oldest,) = stock_baseline(toy)
    second = toy.run("--param", "buckets=2", "--run-id", "second")
    toy.run("--param", "buckets=3", "--run-id", "third")
    judged, began = toy.calls()["Judge"], time.time()

    assert toy.cli("rollback", TOY, "--json").computed == {"Pusher"}
    assert (served(toy)[-1], stock_baseline(toy)) == ("13.7", [str(output_of(second.steps["Train"]))])
    rollback = toy.lineage.trace(toy / "serving").rollback
    assert (rollback.to, rollback.user.partition("@")[0], rollback.time > began) == ("second", getpass.getuser(), True)
    assert f"Rolled back by {rollback.user} at 20" in toy.cli("trace", "serving").out

    toy.cli("rollback", TOY)
    assert (served(toy)[-1], stock_baseline(toy)) == ("12.7", [oldest])
    assert "no model before this one" in toy.refusal("rollback", TOY)
    toy.cli("rollback", TOY, "--to", "third")
    assert "already served" in toy.cli("rollback", TOY, "--to", "third").out
    assert (served(toy), toy.calls()["Judge"]) == (["12.7", "13.7", "14.7", "13.7", "12.7", "14.7"], judged)


def test_rollback_does_not_judge_again_a_model_that_was_judged_at_its_promotion(toy):
    for trial in two_trials(toy):
        toy.promote("--trial", trial["name"])
    assert toy.cli("rollback", TOY, "--json").computed == {"Pusher"}
    assert served(toy) == ["12.7", "13.7", "12.7"]


def test_a_model_that_was_blessed_and_then_refused_does_not_become_the_baseline(lenient):
    best = lenient.run("--param", "buckets=5")
    two_trials(lenient)
    assert "--anyway" in lenient.refusal("run", TOY, "--best-of", "tuning", "--param", "rate=0.1", "--force", "Train")
    assert (len(served(lenient)), stock_baseline(lenient)) == (1, [str(output_of(best.steps["Train"]))])


@pytest.mark.thorough
def test_rollback_takes_only_a_model_that_was_served_and_the_options_that_it_was_served_with(toy):
    toy.edit("pipeline.py", "def create(cache", "def create(place: str, cache")
    toy.edit("pipeline.py", 'abspath("serving")', "abspath(place)")
    toy.experiment(choices("buckets", 1, 2, 3), parallelTrialCount=1)
    first, second, third = (trial["name"] for trial in toy.sweep("--arg", "place=serving").json["trials"])
    for name in (first, second):
        toy.promote("--trial", name)
    assert "has never served the model" in toy.refusal("rollback", TOY, "--to", third)
    toy.cli("rollback", TOY, "--to", first)
    assert served(toy) == ["12.7", "13.7", "12.7"]
    assert toy.run("--best-of", "tuning", "--isolated", "--arg", "place=serving").steps["Train"]["metrics"] == {
        "score": ["12.7"]
    }

    toy.run("--arg", "place=moved", "--param", "buckets=9")
    assert "no model before this one" in toy.refusal("rollback", TOY)
    toy.cli("rollback", TOY, "--to", first, "--arg", "place=moved")
    assert [file.read_text() for file in sorted(toy.folder.glob("moved/*/score"))] == ["20.7", "12.7"]


def test_a_rollback_that_failed_is_finished_by_the_next_and_a_side_effect_that_failed_runs_again(lenient):
    for buckets in (1, 2):
        lenient.run("--param", f"buckets={buckets}", pipeline=PLAIN)
    for command in (["run", PLAIN, "--param", "buckets=3"], ["rollback", PLAIN]):
        lenient.write("fail-Notify", "")
        lenient.cli(*command, status=1)
        (lenient / "fail-Notify").unlink()
        assert "Notify" in lenient.cli(*command, "--json").computed
    assert served(lenient)[-1] == "13.7"


def test_without_a_pusher_a_model_that_was_refused_stays_refused(toy):
    toy.edit("pipeline.py", "[*components, pusher]", "components")
    toy.edit("pipeline.py", "    pusher = tfx.components.Pusher(", "    dict(")
    first, second = two_trials(toy)
    toy.promote("--trial", second["name"])
    for _ in range(2):
        assert "it was not blessed by Judge" in toy.promote("--trial", first["name"], status=1).err
    assert stock_baseline(toy) == [second["model"]]


def test_rollback_does_not_guess_where_stock_tfx_pushed(toy):
    toy.edit("pipeline.py", "def create(cache", "def create(place: str = 'serving', cache")
    toy.edit("pipeline.py", 'abspath("serving")', "abspath(place)")
    toy.run_stock("create(place='elsewhere')")
    toy.edit("pipeline.py", "default=0.5", "default=0.2")
    toy.run_stock("create(place='elsewhere')")
    assert "is served from" in toy.refusal("rollback", TOY)


def test_an_isolated_run_touches_nothing_and_can_be_compared_and_promoted(toy):
    toy.run("--run-id", "old")
    before = stock_baseline(toy)
    tried = toy.run("--isolated", "--run-id", "new", "--param", "buckets=2")
    assert (tried.nodes("skipped"), served(toy), stock_baseline(toy)) == ({"Pusher"}, ["12.7"], before)
    assert "--isolated" in toy.refusal("run", TOY, "--run-id", "new", "--param", "buckets=2")

    compared = toy.cli("compare", "old", "new", "--json").json
    assert [(t["name"], t["parameters"]["buckets"], t["metrics"]) for t in compared["trials"]] == [
        ("old", 1, {"score": 12.7}),
        ("new", 2, {"score": 13.7}),
    ]
    assert toy.cli("promote", TOY, "--trial", "new", "--json").computed == {"Pusher"}
    assert (served(toy), stock_baseline(toy)) == (["12.7", "13.7"], [str(output_of(tried.steps["Train"]))])


def test_a_resolver_that_would_choose_another_model_is_warned_of(lenient):
    oldest = """
class Oldest(tfx.dsl.experimental.ResolverStrategy):
    def resolve_artifacts(self, store, found):
        return {key: sorted(artifacts, key=lambda artifact: artifact.id)[:1] for key, artifacts in found.items()}


def create("""
    lenient.edit("pipeline.py", "\ndef create(", oldest)
    lenient.edit("pipeline.py", "tfx.dsl.experimental.LatestBlessedModelStrategy", "Oldest")
    first, second = two_trials(lenient)
    assert "Warning" not in lenient.promote("--trial", first["name"]).err
    assert f"Baseline will choose {first['model']}" in lenient.promote("--trial", second["name"]).err


class Team:
    """Does things at random, and works out by itself which score must be served after each."""

    def __init__(self, toy, chance):
        self._toy, self._chance = toy, chance
        self.stack, self._servings, self._trials = [], {}, {}

    def do(self, *words, status=0):
        """At times the command is killed first. Running it again must then come to the same end."""
        if self._chance.random() < 0.4:
            process = self._toy.start(*words)
            time.sleep(self._chance.uniform(0.1, 1.2))
            if os.path.exists(f"/proc/{process.pid}"):
                process.signal(signal.SIGKILL)
            process.wait()
        return self._toy.cli(*words, "--json", status=status)

    def sweep(self):
        buckets = self._chance.sample(range(9), 3)
        self._toy.experiment(choices("buckets", *buckets), name=f"sweep-{len(self._trials)}")
        self._trials |= {
            t["name"]: t["metrics"]["score"] for t in self.do("sweep", TOY, "experiment.yaml").json["trials"]
        }

    def run(self):
        result = self.do("run", TOY, "--param", f"buckets={(buckets := self._chance.randrange(9))}")
        self._offer(round(11.7 + buckets, 1), result.json["run_id"])

    def promote(self):
        trials = [t for sweep in self._toy.lineage.experiments() for t in sweep.trials if not t.gone]
        if not trials:
            return self.sweep()
        name = self._chance.choice(trials).name
        is_blessed = self._trials[name] >= max(self.stack[-1:], default=0)
        self.do("promote", TOY, "--trial", name, status=0 if is_blessed else 1)
        return self._offer(self._trials[name], name)

    def rollback(self):
        if not self._servings:
            return self.run()
        score, name = self._chance.choice(sorted(self._servings.items()))
        self.do("rollback", TOY, "--to", name)
        return self.stack.append(score)

    def gc(self):
        self.do("gc", "--yes", "--keep-best", self._chance.randrange(3))

    def _offer(self, score, name):
        if score >= max(self.stack[-1:], default=0):
            self.stack.append(score)
            self._servings[score] = name


@pytest.mark.thorough
def test_in_any_order_and_with_kills_the_model_last_chosen_is_served_and_nothing_kept_loses_a_file(toy):
    """The long form: ACTIONS=300 .venv/bin/pytest tests/production/test_serving.py -k any_order --timeout 0"""
    chance = random.Random(int(os.environ.get("SEED", 4)))
    team, actions = Team(toy, chance), []
    while len(actions) < int(os.environ.get("ACTIONS", 10)):
        actions += chance.sample(["sweep", "run", "promote", "promote", "rollback", "gc"], 6)
    team.run()
    for action in actions:
        getattr(team, action)()
        assert served(toy)[-1] == str(team.stack[-1]), action
        assert Path(*stock_baseline(toy), "Format-Serving/score").read_text() == str(team.stack[-1]), action
        for step in filter(lambda step: step.succeeded, read_steps(toy.store, toy.store.every_execution())):
            assert [
                a for a in (*step.taken(), *step.made()) if not ((a.gone and step.trial) or os.path.exists(a.uri))
            ] == []
