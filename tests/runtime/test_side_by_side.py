"""Independent steps run at once, and give what they would have given in turn."""

import shutil
from pathlib import Path

import pytest

from kubeflow_adapter.lineage.steps import read_steps
from tests.support.servers import REPOSITORY
from tests.support.workspace import TOY, choices, output_of
from tests.support.zygote import eventually

BRANCHES = """
    import probe

    @component
    def Branch(model: OutputArtifact[Model], name: Parameter[str]):
        probe.enter(name)
        Path(model.uri, "Format-Serving").mkdir()
        Path(model.uri, "Format-Serving", "name").write_text(name)
        report_metrics({"score": ord(name)})

    @component
    def Join(
        a: InputArtifact[Model], b: InputArtifact[Model], c: InputArtifact[Model], out: OutputArtifact[Examples],
        n: Parameter[int],
    ):
        probe.enter("Join")
        Path(out.uri, "names").write_text("".join(Path(m.uri, "Format-Serving/name").read_text() for m in (a, b, c)))

    def create(extra: str = ""):
        a, b, c = branches = [Branch(name=name).with_id(name) for name in "ABC"]
        steps = [*branches, Join(a=a.outputs["model"], b=b.outputs["model"], c=c.outputs["model"], n=0)]
        if extra == "latest":
            latest = tfx.dsl.Resolver(tfx.dsl.experimental.LatestArtifactStrategy, model=tfx.dsl.Channel(type=Model))
            steps.append(latest.with_id("Latest"))
        if extra == "pusher":
            where = tfx.proto.PushDestination(filesystem={"base_directory": os.path.abspath("serving")})
            steps.append(tfx.components.Pusher(model=a.outputs["model"], push_destination=where))
        return pipeline_of(*steps)
"""


@pytest.fixture
def branches(empty):
    shutil.copy(REPOSITORY / "tests/support/toy/probe.py", empty.folder)
    empty.pipeline(BRANCHES)
    for name in "ABC":
        empty.write(f"hold-{name}", "")
    return empty


def release(workspace, name):
    """Let a step go on, and wait until its process has ended."""
    pid = workspace.pid_in(name)
    (workspace / f"hold-{name}").unlink()
    eventually(lambda: not Path(f"/proc/{pid}").exists())


def most_at_once(workspace):
    steps = [s for s in read_steps(workspace.store, workspace.store.every_execution()) if s.state == "executed"]
    spans = [(step.started + step.waited, step.ended) for step in steps]
    return max(sum(start <= moment < end for start, end in spans) for moment, _ in spans)


def test_up_to_so_many_steps_run_at_once_and_the_order_of_their_ends_changes_nothing(branches):
    run = branches.start("run", TOY, "--json", "--jobs", "2")
    branches.pid_in("A")
    for name in "BCA":
        release(branches, name)
    together = run.wait(0)
    assert most_at_once(branches) == 2
    in_turn = branches.run("--store", "other.sqlite", "--root", "other")

    for result, store in ((together, ()), (in_turn, ("--store", "other.sqlite"))):
        joined = output_of(result.steps["Join"])
        traced = branches.cli("trace", joined, "--json", *store)
        assert list(result.steps) == list(traced.steps) == ["A", "B", "C", "Join"]
        assert (joined / "names").read_text() == "ABC"


def test_a_resolver_finds_the_same_latest_model_whichever_ends_last(branches):
    run = branches.start("run", TOY, "--json", "--jobs", "4", "--arg", "extra=latest")
    for name in "CBA":
        release(branches, name)
    steps = run.wait(0).steps
    assert output_of(steps["Latest"]) == output_of(steps["C"])


def test_after_a_failure_running_steps_are_finished_and_nothing_is_pushed(branches):
    branches.write("fail-B", "")
    run = branches.start("run", TOY, "--json", "--jobs", "3", "--arg", "extra=pusher")
    for name in "ABC":
        branches.pid_in(name)
    for name in "ABC":
        release(branches, name)
    result = run.wait(1)
    assert (result.computed, result.nodes("skipped")) == ({"A", "C"}, {"Join", "Pusher"})
    assert not (branches / "serving").exists()


def test_sigterm_ends_every_running_step_and_frees_its_lease(branches):
    run = branches.start("run", TOY, "--json", "--jobs", "3")
    for name in "ABC":
        branches.pid_in(name)
    run.signal(15)
    assert run.wait(1).nodes("failed") == {"A", "B", "C"}
    assert "stale" not in branches.cli("doctor").out


def test_trials_divide_shared_steps_among_themselves_and_never_compute_more_than_their_number(branches):
    branches.experiment(choices("Join.n", 1, 2, 3), metric="C.score", parallelTrialCount=2)
    sweep = branches.start("sweep", TOY, "experiment.yaml", "--json", "--until", "Join")
    branches.pid_in("A")
    for name in "BCA":
        release(branches, name)
    trials = sweep.wait(0).json["trials"]
    assert branches.calls() == {"A": 1, "B": 1, "C": 1, "Join": 3}
    assert most_at_once(branches) == 2
    assert [trial["metrics"]["C.score"] for trial in trials] == [ord("C")] * 3


def test_steps_without_processes_run_in_turn_and_the_run_says_so(toy):
    assert "one at a time" in toy.run("--jobs", "2", "--store", ":memory:").json["warnings"][0]
    assert "1 to 256" in toy.refusal("run", TOY, "--jobs", "999")
