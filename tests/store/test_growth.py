"""A hit and a question make the same calls, and read the same rows, however long the history."""

import json

import pytest

from benchmarks.counting import counted
from benchmarks.history import repeat_last_run
from kubeflow_adapter import Identity, Lineage, LocalDagRunner
from kubeflow_adapter.pipeline import env
from tests.support.workspace import PLAIN

pytestmark = pytest.mark.thorough


def traffic_of(work):
    with counted() as traffic:
        work()
    return traffic


@pytest.mark.parametrize(("writer", "runs"), [("us", 2_000), ("stock", 10_000)])
def test_nothing_grows_with_history(toy, monkeypatch, writer, runs):
    monkeypatch.chdir(toy.folder)
    toy.experiment(maxTrialCount=2)
    best = json.loads(toy.sweep(pipeline=PLAIN).out)["best"]
    toy.run("--until", "Train", pipeline=PLAIN)
    model, trials = toy.lineage.trials("tuning").best_trial.model, iter(range(9))

    def hit():
        result = LocalDagRunner().run(PLAIN, until="Train")
        assert [step.state for step in result.steps] == ["reused"] * 4 + ["skipped"], result.steps[1].reason

    def hit_in_a_trial():
        with env.applied(Identity(trial_name=f"t{next(trials)}").environment()):
            hit()

    works = [hit_in_a_trial, hit, lambda: Lineage().trace(model), lambda: Lineage().why(best, "Prepare")]
    works.append(lambda: Lineage().trials("tuning"))
    if writer == "stock":
        toy.run_stock("plain()")  # It adds a few types, once.
    hit_in_a_trial()
    before = list(map(traffic_of, works))
    if writer == "stock":
        toy.run_stock("plain()")
        toy.run_stock("plain()")
    repeat_last_run(toy.store, runs)

    assert len(toy.store.mlmd.get_contexts_by_type("pipeline_run")) > runs
    assert list(map(traffic_of, works)) == before
    assert 0 < len(before[1].calls) <= 61
