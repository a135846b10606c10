"""`logs`, for runs and trials on this machine."""

import pytest

from kubeflow_adapter.lineage.logs import Part, text_of
from tests.support import plain
from tests.support.plain import PLAIN
from tests.support.workspace import choices
from tests.support.zygote import eventually

TALKING = """
@component
def talk(word: str, then: str = "") -> str:
    import os, subprocess, sys, time
    print(word, "begins", flush=True)
    while then and not os.path.exists(then):
        time.sleep(0.02)
    subprocess.run(["echo", word, "from a child"])
    print(word, "ends", end="", file=sys.stderr)
    return word

@component
def score(word: str, rate: float) -> float:
    print("scoring", rate)
    return rate

@dsl.pipeline
def p(rate: float = 0.1, then: str = ""):
    first = talk(word="apple", then=then)
    with dsl.ParallelFor(["pear", "plum"]) as word:
        talk(word=word, then=then)
    score(word=first.output, rate=rate)
"""


def said(text):
    return [line for line in text.splitlines() if line.startswith(("apple", "pear", "plum", "scoring"))]


@pytest.mark.parametrize("jobs", [1, 3])
def test_a_step_has_only_its_own_output_and_a_reused_one_that_of_its_maker(light, jobs):
    plain.write(light, TALKING).run("--run-id", "first", "--jobs", jobs, pipeline=PLAIN)
    light.run("--run-id", "second", "--param", "rate=0.2", pipeline=PLAIN)
    for run in ("first", "second"):
        log = light.cli("logs", run, "talk").out
        assert said(log)[:2] == ["apple begins", "apple from a child"] and "apple ends" in log
        assert not any(other in log for other in ("pear", "plum", "scoring", "---"))
    assert said(light.cli("logs", "second", "score").out) == ["scoring 0.2"]
    assert "plum" not in light.cli("logs", "second", "talk-2.0").out
    assert {"pear begins", "plum begins"} < set(said(light.cli("logs", "second", "talk-2", "--json").json["log"]))
    assert {"apple begins", "plum begins", "scoring 0.1"} < set(said(light.cli("logs", "first").out))
    assert light.cli("logs", "first", "talk", "-f").out == light.cli("logs", "first", "talk").out


def test_each_trial_shows_the_shared_steps_output(light):
    plain.write(light, TALKING).experiment(choices("rate", 0.1, 0.2), metric="score.Output")
    for trial in light.sweep(pipeline=PLAIN).json["trials"]:
        assert "apple begins" in light.cli("logs", trial["name"], "talk").out
        assert said(light.cli("logs", trial["name"], "score").out) == [f"scoring {trial['parameters']['rate']}"]


@pytest.mark.parametrize("ending", ["finished", "killed"])
def test_following_ends_with_the_run(light, ending):
    run = plain.write(light, TALKING).start("run", PLAIN, "--run-id", "r", "--param", f"then={light / 'go'}")
    eventually(lambda: "computing" in run.err)
    whole, later = light.start("logs", "r", "-f"), light.start("logs", "r", "score", "-f")
    eventually(lambda: "pear begins" in whole.out)
    if ending == "killed":
        run.signal(9)
        assert "scoring" not in whole.wait(0).out and "r has not run score" in later.wait(2).err
    else:
        light.write("go", "")
        assert whole.wait(0).out == light.cli("logs", "r").out and said(later.wait(0).out) == ["scoring 0.1"]


def test_following_a_running_trials_step(light):
    plain.write(light, TALKING).experiment(choices("rate", 0.1), metric="score.Output")
    sweep = light.start("sweep", PLAIN, "experiment.yaml", "--param", f"then={light / 'go'}")
    name = eventually(lambda: next((line.split()[0] for line in sweep.err.splitlines() if " started: " in line), ""))
    follower = light.start("logs", name, "talk", "-f")
    eventually(lambda: "apple begins" in follower.out)
    light.write("go", "")
    assert said(follower.wait(0).out)[:2] == ["apple begins", "apple from a child"]
    sweep.wait()


def test_what_has_no_log_says_why(light):
    plain.write(light, TALKING).run("--run-id", "shown", "-v", pipeline=PLAIN)
    assert "as with -v" in light.refusal("logs", "shown", "talk")
    assert "Did you mean score?" in light.refusal("logs", "shown", "scor", "-f")


def test_only_the_end_of_a_long_output_is_given():
    log = b"--- 0123abcd begins a ---\n" + b"x" * 2**22 + b"y--- 0123abcd ends ---\nother"
    assert (
        text_of(Part("a", "f.log", token="0123abcd"), log, 1) == f"[1 earlier bytes are in f.log]\n{'x' * (2**22 - 1)}y"
    )
