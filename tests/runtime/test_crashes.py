"""Leases, kills and a store that goes away."""

import contextlib
import os
import random
import signal
import sqlite3
import threading
import time
from pathlib import Path

import psutil
import pytest

from kubeflow_adapter.cache import index
from kubeflow_adapter.cache.index import LEASE, Holder, Index, LeaseWait
from kubeflow_adapter.lineage.steps import read_steps
from kubeflow_adapter.store.client import Store
from tests.support import plain, servers
from tests.support.workspace import PLAIN, TOY, choices, output_of
from tests.support.zygote import eventually

pytestmark = pytest.mark.thorough

QUICK = {"KUBEFLOW_ADAPTER_LEASE_SECONDS": "1"}


def holding(toy, step, *options, **variables):
    toy.write(f"hold-{step}", "")
    process = toy.start("run", PLAIN, "--json", *options, **variables)
    toy.pid_in(step)
    return process


def attempts(toy, node):
    return [step for step in read_steps(toy.store, toy.store.every_execution()) if step.node == node]


def test_a_killed_step_is_retried_under_its_run_id_with_clean_files(toy):
    first = holding(toy, "Load", "--run-id", "nightly", KFP_POD_NAME="pod-a")
    first.signal(signal.SIGKILL)
    first.wait()
    killed_by = time.time()
    doctor = toy.cli("doctor", status=1).out
    assert "stale: Load of nightly is held by pod pod-a, which is dead" in doctor
    assert "--run-id nightly" in doctor

    (toy / "hold-Load").unlink()
    second = toy.run("--run-id", "nightly", pipeline=PLAIN, KFP_POD_NAME="pod-b")
    assert second.computed == {"Load", "Prepare", "Train", "Pusher"}
    assert [path.name for path in output_of(second.steps["Load"]).iterdir()] == ["numbers"]
    load = toy.cli("trace", "serving", "--json").steps["Load"]
    assert (load["pod"], [(a["pod"], a["dead"]) for a in load["earlier_attempts"]]) == ("pod-b", [("pod-a", True)])
    assert load["earlier_attempts"][0]["ended"] <= killed_by  # The time until it was noticed is no compute.
    assert "1 died" in toy.cli("doctor").out


def test_a_run_id_resumes_only_with_the_same_values(toy):
    toy.run("--run-id", "r", "--param", "rate=0.50")
    count = len(toy.store.mlmd.get_executions())
    assert not toy.run("--run-id", "r", "--until", "Train").computed
    assert len(toy.store.mlmd.get_executions()) == count
    assert "rate: 0.5 -> 0.6" in toy.refusal("run", TOY, "--run-id", "r", "--param", "rate=0.6")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_waiter_names_the_holder_and_takes_over_when_it_ends(toy, number):
    holder = holding(toy, "Load", KFP_POD_NAME="pod-a")
    waiter = toy.start("run", PLAIN, "--json", KUBEFLOW_ADAPTER_LEASE_SECONDS="9999")
    eventually(lambda: "Load: waiting for pod pod-a" in waiter.err)
    holder.signal(number)
    assert holder.wait().status == {signal.SIGTERM: 1, signal.SIGINT: 130, signal.SIGKILL: -9}[number]
    (toy / "hold-Load").unlink()

    assert "Load" in waiter.wait(0).computed
    ended, _ = attempts(toy, "Load")
    assert (ended.state, ended.dead, ended.outputs) == ("failed", number == signal.SIGKILL, {})


def test_a_paused_holder_is_replaced_and_then_adopts_the_newer_result(toy):
    paused = holding(toy, "Load", **QUICK)
    with contextlib.closing(sqlite3.connect(toy / ".kubeflow-adapter/metadata.sqlite")) as database:
        database.execute("BEGIN EXCLUSIVE")  # So that it is not paused in mid-write.
        paused.signal(signal.SIGSTOP)
    (toy / "hold-Load").unlink()
    newer = toy.run(pipeline=PLAIN, **QUICK)
    paused.signal(signal.SIGCONT)

    woken = paused.wait(0)
    assert not woken.computed - {"Source"}
    assert woken.steps["Load"]["outputs"] == newer.steps["Load"]["outputs"]
    assert [step.state for step in attempts(toy, "Load")] == ["failed", "executed", "reused"]


@pytest.mark.parametrize("clock", [-86400, 86400])
def test_on_another_host_a_renewing_holder_keeps_its_lease_whatever_its_clock(tmp_path, monkeypatch, clock):
    monkeypatch.setenv(index.LEASE_VARIABLE, "1")
    monkeypatch.setattr(index.time, "time", lambda real=time.time: real() + clock)
    theirs, ours = (Store.open(tmp_path / "store.sqlite") for _ in range(2))
    held = Index(theirs, ["key"])
    lease, entry = held.after(held.head(), LEASE, holder=Holder(host="elsewhere"))
    assert theirs.insert(entry)
    wait = LeaseWait(Index(ours, ["key"]), lease, patience=1)
    waiter = threading.Thread(target=eventually, args=[wait.is_over])
    with held.renewing(lease):
        waiter.start()
        waiter.join(2.5)
        assert waiter.is_alive()
    waiter.join(30)
    assert not waiter.is_alive()


@pytest.mark.parametrize("kind", ["mysql", "postgresql", "grpc"])
def test_a_finished_step_outlasts_a_restart_of_the_store(toy, tmp_path, kind):
    started = servers.grpc_store(tmp_path / "served") if kind == "grpc" else getattr(servers, kind)()
    with started as (server, url):
        running = holding(toy, "Train", "--store", url + "/db" * (kind != "grpc"))
        server.stop(signal.SIGINT if kind == "postgresql" else signal.SIGTERM)
        (toy / "hold-Train").unlink()
        eventually(lambda: list(toy.folder.glob(".kubeflow-adapter/root/Train/model/*/Format-Serving/score")))
        time.sleep(0.5)
        server.start()
        assert "Pusher" in running.wait(0).computed
    assert toy.calls()["Train"] == 1


def test_patience_with_a_lost_store_is_bounded(toy, tmp_path):
    with servers.grpc_store(tmp_path / "served") as (server, url):
        running = holding(toy, "Train", "--store", url, KUBEFLOW_ADAPTER_STORE_PATIENCE="1")
        server.stop()
        (toy / "hold-Train").unlink()
        assert "does not answer" in running.wait(2).err


def test_a_write_that_lands_but_whose_reply_is_lost_is_not_made_twice(toy):
    toy.python("""
        from ml_metadata import errors
        from kubeflow_adapter import LocalDagRunner
        from kubeflow_adapter.store import client
        from kubeflow_adapter.store.mlmd.backend import MlmdBackend
        from kubeflow_adapter.store.mlmd.connection import Connection

        client._backend_for = lambda location, **_: MlmdBackend(location)  # `tests/store` loses a database's replies.

        once, lost = Connection._call_once, set()

        def losing(self, method, request, response):
            once(self, method, request, response)
            if method.startswith("Put") and str(request) not in lost:
                lost.add(str(request))
                raise errors.UnavailableError("the reply was lost")

        Connection._call_once = losing
        assert [step.state for step in LocalDagRunner().run("pipeline.py:plain").steps] == ["executed"] * 5
        assert [step.state for step in LocalDagRunner().run("pipeline.py:plain").steps] == ["reused"] * 5
        assert lost
    """)
    assert (len(toy.store.mlmd.get_executions()), len(toy.store.mlmd.get_artifacts())) == (10, 5)


@pytest.mark.parametrize("kind", ["tfx", "kfp"])
def test_sweeps_survive_workers_killed_at_random(request, kind):
    """The long form: KILLS=200 .venv/bin/pytest tests/runtime/test_crashes.py -k random --timeout 0"""
    if kind == "tfx":
        toy, pipeline, steps_each = request.getfixturevalue("toy"), TOY, ["Source", "Load", "Prepare", "Train"]
    else:
        toy, pipeline = plain.with_toy(request.getfixturevalue("light")), plain.PLAIN
        steps_each = ["importer", "load", "prepare", "train"]
    chance, kills, sweeps = random.Random(1), 0, 0
    toy.experiment(choices("buckets", 1, 2, 3), choices("rate", 0.1, 0.2, 0.3, 0.4), parallelTrialCount=8)
    while kills < int(os.environ.get("KILLS", 8)):
        sweeps += 1
        options = ["--json", "--until", steps_each[-1], "--store", f"{sweeps}.sqlite", "--root", f"root-{sweeps}"]
        sweep, victims = toy.start("sweep", pipeline, "experiment.yaml", *options, TOY_SECONDS="0.3"), []
        eventually(lambda sweep=sweep: "started" in sweep.err)
        for _ in range(8):
            time.sleep(chance.uniform(0, 0.5))
            with contextlib.suppress(psutil.NoSuchProcess, IndexError, OSError):
                everyone = [psutil.Process(sweep.pid), *psutil.Process(sweep.pid).children(recursive=True)]
                workers = [p for p in everyone[2:] if p.status() != psutil.STATUS_ZOMBIE]
                # A trial that is killed three times fails for good, as it should.
                patient = [p for p in workers if victims.count(trial_of(p)) < 2]
                victim = chance.choice(everyone[:2] if workers and chance.random() < 0.05 else patient)
                victims.append(trial_of(victim))
                victim.kill()
                kills += 1
        sweep.wait()
        trials = toy.sweep(*options[1:], pipeline=pipeline).json["trials"]

        assert [trial["state"] for trial in trials] == ["succeeded"] * 12
        for trial in trials:
            buckets, rate = trial["parameters"].values()
            assert trial["metrics"]["score"] == 12 + buckets - abs(rate - 0.2)
            model = Path(trial["model"])
            assert (
                float((model / "Format-Serving/score" if kind == "tfx" else model).read_text())
                == trial["metrics"]["score"]
            )
            assert len(list(model.glob("by-*") if kind == "tfx" else model.parent.iterdir())) == 1
        store = Store.open(toy / f"{sweeps}.sqlite")
        steps = read_steps(store, store.every_execution())
        assert sorted(step.node for step in steps if step.state == "executed") == sorted(
            name for name, count in zip(steps_each, (1, 1, 3, 12), strict=True) for _ in range(count)
        )
        assert len(store.mlmd.get_artifacts()) == (17 if kind == "tfx" else 29)
        assert all(step.ended for step in steps)
    print(f"{kills} kills in {sweeps} sweeps")


def trial_of(process):
    return os.readlink(f"/proc/{process.pid}/fd/1") if process.is_running() else None
