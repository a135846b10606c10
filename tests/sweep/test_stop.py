"""`stop`, for a sweep on this machine. Those on a cluster are in remote/ and in end_to_end/pods."""

import signal

import psutil
import pytest

from kubeflow_adapter import results
from kubeflow_adapter.cache.index import lease_of
from kubeflow_adapter.lineage import trials
from kubeflow_adapter.store import notes
from kubeflow_adapter.sweep import endings
from tests.support import plain
from tests.support.plain import PLAIN
from tests.support.sweeps import Recorder
from tests.support.workspace import choices
from tests.support.zygote import eventually

# A file `hold-NAME` keeps a step from ending. Training has reported its score by then, and at 9 it ignores SIGTERM.
HELD = """
@component
def prepare() -> int:
    import os, time
    print("prepare", os.getpid(), file=open("calls.log", "a"), flush=True)
    while os.path.exists("hold-prepare"):
        time.sleep(0.02)
    os.path.exists("hold-prepare")
    return 1

@component
def train(size: int, rate: int, seed: int, model: Output[Model]):
    import os, signal, time
    from kubeflow_adapter import report_metrics
    report_metrics({"score": rate + seed % 7 / 100, "size": rate})
    if rate == 9:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    name = "repeat" if seed else str(rate)
    print(name, os.getpid(), file=open("calls.log", "a"), flush=True)
    while os.path.exists(f"hold-{name}"):
        time.sleep(0.02)
    os.path.exists(f"hold-{name}")
    open(model.path, "w").write(str(rate))

@dsl.pipeline
def held(rate: int = 0, seed: int = 0):
    train(size=prepare().output, rate=rate, seed=seed)
"""


def started(light, rates, holding, **spec):
    plain.write(light, HELD).experiment(choices("rate", *rates), **spec)
    light.write(f"hold-{holding}", "")
    sweep = light.start("sweep", PLAIN, "experiment.yaml")
    light.pid_in(str(holding))
    return sweep


def by_rate(light):
    return {trial.parameters["rate"]: trial for trial in light.lineage.trials("tuning").trials}


def is_alive(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


@pytest.mark.thorough
def test_a_stopped_sweep_leaves_nothing_running_and_resumes(light):
    sweep = started(light, [1, 9, 2], holding=9, parallelTrialCount=1)
    children = psutil.Process(sweep.pid).children(recursive=True)
    assert "kubeflow-adapter stop tuning" in light.refusal("sweep", PLAIN, "experiment.yaml")

    assert "Stopped tuning. To resume" in light.cli("stop", "tuning").out
    said = sweep.wait(0).out
    assert "Ended because it was stopped" in said and "To resume it, run the same command again." in said
    assert not any(map(is_alive, children))
    store, before = light.store, by_rate(light)
    steps = store.executions_in(trials.find_experiment(store, "tuning"))
    assert not any(step.is_running or lease_of(store, step) for step in steps)
    assert {rate: trial.state for rate, trial in before.items()} == {1: "succeeded", 9: "early_stopped"}
    assert "is not running. It ended because it was stopped" in light.refusal("stop", "tuning")

    (light / "hold-9").unlink()
    assert light.sweep(pipeline=PLAIN).json["best"] == before[9].name
    assert light.calls() == {"prepare": 1, "1": 1, "9": 2, "2": 1}


def test_a_stopped_trial_cannot_win_is_no_failure_and_is_not_run_again(light):
    objective = {"tradeOffs": [{"name": "size", "type": "minimize"}]}
    sweep = started(light, [8, 1, 2], holding=8, parallelTrialCount=1, maxFailedTrialCount=1, objective=objective)
    name = by_rate(light)[8].name
    assert f"Did you mean {name}" in light.refusal("stop", "tuning", "--trial", name[:-1])
    assert light.cli("stop", "tuning", "--trial", name, "--json").json["trial"] == name
    assert f"{name}: it was stopped by hand" in sweep.wait(0).out

    result, found = light.sweep("--retry-failed", pipeline=PLAIN).json, by_rate(light)
    assert (found[8].state, found[8].metrics["score"], light.calls()["8"]) == ("early_stopped", 8, 1)
    assert (result["best"], set(result["front"])) == (found[2].name, {found[1].name, found[2].name})
    assert "cannot be promoted" in light.refusal("promote", PLAIN, "tuning", "--trial", name)
    assert "has ended already (stopped)" in light.refusal("stop", "tuning", "--trial", name)
    assert "has ended already (succeeded)" in light.refusal("stop", "tuning", "--trial", found[2].name)
    assert "no experiment other" in light.refusal("stop", "other")


def test_a_trial_that_comes_to_its_end_after_the_request_is_still_stopped(tmp_path):
    recorder = Recorder(tmp_path)
    recorder.trial("e-worse", {"rate": 1}, 1, state="succeeded")
    recorder.trial("e-late", {"rate": 2}, 2)
    store, late = recorder.store, trials.find_trial(recorder.store, "e-late")
    store.write_note(notes.stop_of_trial(late.id), True)
    ended = endings.end_trial(store, late, results.SUCCEEDED, trials.steps_of(store, late))
    assert (ended.state, endings.is_unfinished(ended)) == ("early_stopped", False)
    assert trials.read_sweep(store, trials.find_experiment(store, "e")).best == "e-worse"


def test_another_trial_takes_over_the_shared_step_of_a_stopped_one(light):
    sweep = started(light, [1, 2], holding="prepare")
    holder = eventually(lambda: sweep.err.partition("waiting for trial ")[2].partition(" ")[0])
    light.python(f"from kubeflow_adapter.sweep.stopping import stop; assert stop('tuning', trial={holder!r}).has_ended")
    light.pid_in("prepare", 2)
    (light / "hold-prepare").unlink()
    sweep.wait(0)
    states = {trial.name == holder: trial.state for trial in by_rate(light).values()}
    assert states == {True: "early_stopped", False: "succeeded"}


def test_a_sweep_whose_process_died_is_not_running_and_its_trial_can_be_kept_from_resuming(light):
    sweep = started(light, [8, 1], holding=8, parallelTrialCount=1)
    children = psutil.Process(sweep.pid).children(recursive=True)
    sweep.signal(signal.SIGSTOP)
    assert "is told to stop, and has not ended yet" in light.cli("stop", "tuning").out
    sweep.signal(signal.SIGKILL)
    sweep.wait()
    eventually(lambda: not any(map(is_alive, children)))
    assert "is not running. Its process has died" in light.refusal("stop", "tuning")
    light.cli("stop", "tuning", "--trial", by_rate(light)[8].name)
    # The request that the dead loop never heard is not for this one.
    assert [trial["state"] for trial in light.sweep(pipeline=PLAIN).json["trials"]] == ["early_stopped", "succeeded"]
    assert light.calls()["8"] == 1


@pytest.mark.thorough
def test_a_sweep_that_is_stopped_in_its_repeats_finishes_them_later(light):
    confirm = {"vary": "seed", "top": 1, "repeats": 3}
    sweep = started(light, [5], holding="repeat", confirm=confirm)
    light.cli("stop", "tuning")
    assert "Ended because it was stopped" in sweep.wait(0).out
    assert "not confirmed yet" in light.refusal("promote", PLAIN, "tuning")
    (light / "hold-repeat").unlink()
    result = light.sweep(pipeline=PLAIN).json
    assert result["confirmation"]["winner"] == result["best"] == by_rate(light)[5].name
