"""A step that all trials share gets one try, and its failure ends the sweep."""

import signal

import psutil
import pytest

from tests.support import plain
from tests.support.plain import PLAIN
from tests.support.workspace import choices

SHARED = """
@component
def fetch() -> str:
    import os, time
    print("fetch", os.getpid(), file=open("calls.log", "a"), flush=True)
    time.sleep(float(os.environ.get("TOY_SECONDS", 0)))
    return open("number").read()

@component
def parse(text: str) -> int:
    import os, time
    print("parse", os.getpid(), file=open("calls.log", "a"), flush=True)
    time.sleep(0.3)
    return int(text)

@component
def divide(number: int, by: int) -> float:
    return number / by

@component
def train(size: float, rate: int, metrics: Output[Metrics]):
    metrics.log_metric("score", size * rate)

@dsl.pipeline
def shared(by: int = 1, rate: int = 1):
    parsed = parse(text=fetch().output)
    train(size=divide(number=parsed.output, by=by).output, rate=rate)
"""


@pytest.fixture
def shared(light):
    light.write("number", "twelve")
    light.experiment(choices("rate", 1, 2, 3, 4), parallelTrialCount=3, maxTrialCount=4, maxFailedTrialCount=1)
    return plain.write(light, SHARED)


@pytest.mark.parametrize(("file", "old", "new"), [("number", "twelve", "12"), (PLAIN, "int(text)", "len(text) * 2")])
def test_it_runs_once_is_told_once_and_the_same_command_works_after_the_fix(shared, file, old, new):
    failed = shared.cli("sweep", PLAIN, "experiment.yaml", status=1)
    assert shared.calls() == {"fetch": 1, "parse": 1}
    assert (failed.out + failed.err).count("invalid literal") == 1
    assert "parse, which all trials share, failed: ValueError: invalid literal" in failed.err.splitlines()[-1]
    states = sorted(trial.state for trial in shared.lineage.trials("tuning").trials)
    assert states == ["early_stopped", "early_stopped", "failed"]
    assert shared.cli("trials", "tuning").out.count("invalid literal") == 1

    shared.edit(file, old, new)
    assert [trial["metrics"]["score"] for trial in shared.sweep(pipeline=PLAIN).json["trials"]] == [12, 24, 36, 48]


@pytest.mark.thorough
def test_its_own_retries_are_within_the_one_try(shared):
    shared.edit(PLAIN, "fetch().output)", "fetch().output).set_retry(1)")
    shared.sweep(pipeline=PLAIN, status=1)
    assert shared.calls()["parse"] == 2


@pytest.mark.thorough
def test_a_sweep_that_has_results_keeps_them_and_resumes_the_trials_that_were_held_up(shared):
    shared.write("number", "12")
    shared.experiment(choices("rate", 1, 2, 3), maxTrialCount=1, maxFailedTrialCount=1)
    shared.sweep(pipeline=PLAIN)
    shared.experiment(choices("rate", 1, 2, 3), maxFailedTrialCount=1)
    shared.edit(PLAIN, "int(text)", "int(txet)")
    before = shared.sweep("--continue", pipeline=PLAIN, status=1).json["trials"]
    shared.edit(PLAIN, "int(txet)", "int(text) + 1")
    after = shared.sweep("--continue", pipeline=PLAIN).json["trials"]
    assert [(t["name"], t["state"]) for t in after] == [(trial["name"], "succeeded") for trial in before]


def test_a_step_that_only_some_trials_share_ends_nothing(shared):
    shared.write("number", "12")
    shared.experiment(choices("by", 0, 1), choices("rate", 1, 2))
    states = {(t["parameters"]["by"], t["state"]) for t in shared.sweep(pipeline=PLAIN).json["trials"]}
    assert states == {(0, "failed"), (1, "succeeded")}


def test_a_shared_step_that_is_killed_is_started_again(shared):
    shared.write("number", "12")
    shared.experiment(choices("rate", 1, 2))
    sweep = shared.start("sweep", PLAIN, "experiment.yaml", "--json", TOY_SECONDS="0.7")
    psutil.Process(shared.pid_in("fetch")).send_signal(signal.SIGKILL)
    assert [trial["state"] for trial in sweep.wait(0).json["trials"]] == ["succeeded"] * 2
    assert shared.calls()["fetch"] == 2
