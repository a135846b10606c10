"""`gc` frees what only losing trials and dead attempts have, and nothing else."""

import os
import shutil
import signal
import time
from pathlib import Path

import pytest

from kubeflow_adapter import gc
from kubeflow_adapter.files.local import LocalFiles
from kubeflow_adapter.lineage.steps import read_steps
from kubeflow_adapter.production import cleanup
from kubeflow_adapter.production.cleanup.usage import Usage
from kubeflow_adapter.store.client import Store
from tests.support.production import served
from tests.support.workspace import PLAIN, TOY, choices, output_of


@pytest.fixture
def swept(toy):
    """Five trials that share only their first two steps. The last is the best."""
    toy.experiment(choices("buckets", 1, 2, 3, 4, 5), parallelTrialCount=2)
    toy.trials = toy.sweep(pipeline=PLAIN).json["trials"]
    return toy


def models_left(toy):
    return [trial["parameters"]["buckets"] for trial in toy.trials if os.path.exists(trial["model"])]


def files_of(toy):
    return {file: file.read_bytes() for file in toy.folder.rglob("*") if file.is_file()}


def test_it_lists_and_then_frees_the_losers_files_and_keeps_their_lineage(swept):
    before, loser = files_of(swept), swept.trials[0]
    listed = swept.cli("gc", "--json").json
    assert sorted(folder["node"] for folder in listed["folders"]) == ["Prepare", "Prepare", "Train", "Train"]
    assert "There is nothing to free" in swept.cli("gc", "--older-than", "1h", "--yes").out
    assert "is no duration" in swept.refusal("gc", "--older-than", "3")
    assert "Add --yes" in swept.cli("gc").out
    assert files_of(swept) == before

    assert swept.cli("gc", "--yes", "--json").json == listed | {"removed": True}
    assert listed["bytes"] == sum(len(content) for file, content in before.items() if not file.exists()) > 0
    assert models_left(swept) == [3, 4, 5]
    assert [(t.gone, t.metrics) for t in swept.lineage.trials("tuning").trials] == [
        (trial["parameters"]["buckets"] < 3, trial["metrics"]) for trial in swept.trials
    ]
    assert swept.cli("trials", "tuning").out.count("(gone)") == 2
    assert swept.cli("trace", loser["model"]).out.count("its files are gone") == 2
    assert swept.lineage.report("tuning").count(", files gone") == 2
    assert "was removed by gc" in swept.cli("promote", PLAIN, "--trial", loser["name"], status=1).err
    assert swept.run("--param", "buckets=1", pipeline=PLAIN).computed == {"Prepare", "Train", "Pusher"}


def test_what_was_served_or_used_by_a_run_stays_with_all_that_it_was_made_from(swept, tmp_path):
    first, _, third, fourth, _ = swept.trials
    swept.promote("--trial", first["name"], pipeline=PLAIN)
    swept.run("--param", "buckets=2", "--isolated", pipeline=PLAIN)
    swept.run("--arg", f"data={third['model']}/Format-Serving", "--until", "Source")
    outside = shutil.move(fourth["model"], tmp_path / "outside")
    os.symlink(outside, fourth["model"])

    freed = swept.cli("gc", "--yes", "--keep-best", "0", "--json").json["folders"]
    assert sorted(folder["node"] for folder in freed) == ["Prepare", "Prepare", "Train"]
    assert models_left(swept) == [1, 2, 3, 4]
    assert (Path(outside, "Format-Serving/score").exists(), served(swept)) == (True, ["12.7"])
    for trial in swept.trials[:3]:
        assert all(os.path.exists(a.uri) for step in swept.lineage.trace(trial["model"]).steps for a in step.made())


def test_a_dead_attempts_files_go_and_a_living_ones_stay(toy):
    toy.write("hold-Load", "")
    run = toy.start("run", PLAIN)
    toy.pid_in("Load")
    assert toy.cli("gc", "--yes", "--json").json["folders"] == []
    run.signal(signal.SIGKILL)
    run.wait()
    assert {folder["reason"] for folder in toy.cli("gc", "--yes", "--json").json["folders"]} == {
        "of an attempt that died"
    }
    assert list(toy.folder.glob(".kubeflow-adapter/root/Load/*/*")) == []


def test_in_a_copy_of_the_project_it_leaves_the_originals_files(swept):
    copy = swept.image()
    copy.cli("gc", "--yes")
    assert (models_left(swept), len(list(copy.folder.glob(".kubeflow-adapter/root/Train/model/*")))) == (
        [1, 2, 3, 4, 5],
        3,
    )

    shutil.rmtree(copy / ".kubeflow-adapter")
    shutil.copytree(swept / ".kubeflow-adapter", copy / ".kubeflow-adapter", ignore=shutil.ignore_patterns("root"))
    assert "this store is a copy" in copy.cli("gc", "--yes").err
    assert models_left(swept) == [1, 2, 3, 4, 5]


def test_a_run_that_takes_a_result_at_any_moment_of_a_gc_is_never_handed_one_that_goes(swept, monkeypatch):
    runs = {}

    def run_before(owner, name, buckets):
        original = getattr(owner, name)

        def hooked(*arguments):
            if buckets not in runs:
                runs[buckets] = swept.run("--param", f"buckets={buckets}", "--isolated", pipeline=PLAIN)
            return original(*arguments)

        monkeypatch.setattr(owner, name, hooked)

    run_before(cleanup, "change_states", buckets=1)
    run_before(Usage, "look_again", buckets=2)
    run_before(LocalFiles, "remove", buckets=3)
    gc(swept.store, keep_best=0, yes=True)
    assert {buckets: run.computed for buckets, run in runs.items()} == {
        1: set(),
        2: {"Load", "Prepare", "Train"},
        3: {"Prepare", "Train"},
    }
    assert all(output_of(run.steps[node]).exists() for run in runs.values() for node in ("Load", "Prepare", "Train"))
    assert models_left(swept) == [1]


def test_a_step_that_has_chosen_a_result_just_as_gc_removes_it_computes_it_again(swept):
    printed = swept.python("""
        from kubeflow_adapter import LocalDagRunner, gc
        from kubeflow_adapter.runtime.step.attempt import Attempt

        reuse = Attempt.reuse

        def late(attempt, *arguments):
            if attempt.record.node == "Prepare":
                gc(yes=True)
            return reuse(attempt, *arguments)

        Attempt.reuse = late
        result = LocalDagRunner().run("pipeline.py:plain", {"buckets": 1})
        print(result["Prepare"].state, result["Prepare"].reason)
    """)
    assert printed.out.startswith("executed")
    assert printed.out.endswith("was removed by gc\n")
    assert served(swept) == ["12.7"]


@pytest.mark.parametrize(("owner", "name"), [(Usage, "look_again"), (LocalFiles, "remove")], ids=["marked", "deleted"])
def test_a_gc_that_was_cut_short_is_finished_or_undone_by_the_next(swept, monkeypatch, owner, name):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(owner, name, lambda *_: 1 / 0)
        gc(swept.store, keep_best=1, yes=True)
    gc(swept.store, yes=True)
    assert models_left(swept) == ([3, 4, 5] if name == "look_again" else [5])
    made = [artifact for step in read_steps(swept.store, swept.store.every_execution()) for artifact in step.made()]
    assert all(artifact.gone != os.path.exists(artifact.uri) for artifact in made)
    assert not swept.run("--param", f"buckets={models_left(swept)[0]}", "--isolated", pipeline=PLAIN).computed


@pytest.mark.thorough
def test_racing_eight_parallel_trials_it_fails_none(toy):
    toy.experiment(choices("rate", 0.1, 0.2, 0.3, 0.4, 0.5, 0.6), choices("buckets", 1, 2, 3), parallelTrialCount=8)
    sweep = toy.start("sweep", TOY, "experiment.yaml", "--until", "Train", "--json")
    toy.pid_in("Train")
    store, freed = Store.open(toy / ".kubeflow-adapter/metadata.sqlite"), 0
    while not toy.lineage.trials("tuning").ended_because:
        freed += len(gc(store, keep_best=0, yes=True).folders)
        time.sleep(0.1)
    trials = sweep.wait(0).json["trials"]
    assert [trial["metrics"]["score"] for trial in trials] == [
        12 + trial["parameters"]["buckets"] - abs(trial["parameters"]["rate"] - 0.2) for trial in trials
    ]
    assert (len(trials), freed > 0) == (18, True)


def test_with_a_namespace_only_its_trials_can_lose(toy):
    for namespace, rates in (("a", (0.1, 0.2)), ("b", (0.3, 0.4))):
        toy.experiment(choices("rate", *rates))
        toy.sweep("-n", namespace)
    toy.cli("gc", "-n", "a", "--keep-best", "1", "--yes")
    gone = {
        namespace: sum(trial.gone for trial in toy.lineage.trials("tuning", namespace).trials) for namespace in "ab"
    }
    assert gone == {"a": 1, "b": 0}
