"""A full disk, a store that goes away, a copied project: each ends with a message, and with nothing half done."""

import contextlib
import os
import shutil
import subprocess

import pytest

from tests.support import servers
from tests.support.workspace import PLAIN, TOY, choices


@pytest.fixture
def disk(toy):
    """A small file system of its own, in the project's folder."""
    folder = toy / "disk"
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", folder], capture_output=True).returncode:
        servers.missing("Only root can mount a small disk")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def fill(disk, leaving=0):
    with contextlib.suppress(OSError):
        (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - leaving))


@pytest.mark.parametrize("place", [("--store", "disk/store.sqlite"), ("--root", "disk/root")], ids=["store", "root"])
@pytest.mark.parametrize("fault", ["full", "read-only"])
def test_a_disk_that_cannot_be_written_gives_a_message(toy, disk, place, fault):
    toy.run(*place, "--until", "Source")
    if fault == "full":
        fill(disk)
    else:
        subprocess.run(["mount", "-o", "remount,ro", disk], check=True)
    result = toy.start("run", TOY, *place).wait()
    assert result.status in (1, 2)
    assert "Traceback" not in result.err
    assert any(words in result.err for words in ("No space left", "cannot be written", "no writable folder"))


def test_a_failed_push_leaves_no_version_and_can_be_tried_again(toy, disk):
    toy.edit("pipeline.py", 'abspath("serving")', 'abspath("disk/serving")')
    weights = '    Path(model.uri, "Format-Serving", "weights").write_bytes(bytes(2**20))\n'
    toy.edit("pipeline.py", '    report_metrics({"score"', weights + '    report_metrics({"score"')
    fill(disk, leaving=2**19)
    assert toy.run(pipeline=PLAIN, status=1).nodes("failed") == {"Pusher"}
    assert os.listdir(disk / "serving") == []
    (disk / "filler").unlink()
    assert toy.run(pipeline=PLAIN).computed == {"Pusher"}
    assert [file.stat().st_size for file in disk.glob("serving/*/weights")] == [2**20]


def test_a_trial_that_met_a_full_disk_runs_again_on_resume(toy, disk):
    toy.experiment(choices("rate", 0.1, 0.2), parallelTrialCount=1)
    toy.write("hold-Train", "")
    sweep = toy.start("sweep", TOY, "experiment.yaml", "--root", "disk/root")
    toy.pid_in("Train")
    fill(disk)
    (toy / "hold-Train").unlink()
    assert "lost its store or its disk" in sweep.wait(1).err
    (disk / "filler").unlink()
    assert [trial["state"] for trial in toy.sweep("--root", "disk/root").json["trials"]] == ["succeeded"] * 2


@pytest.mark.thorough
def test_a_trial_that_lost_its_store_runs_again_on_resume(toy, tmp_path):
    toy.experiment(choices("rate", 0.1, 0.2), parallelTrialCount=1)
    toy.write("hold-Train", "")
    with servers.grpc_store(tmp_path / "served") as (server, url):
        sweep = toy.start("sweep", TOY, "experiment.yaml", "--store", url, KUBEFLOW_ADAPTER_STORE_PATIENCE="1")
        toy.pid_in("Train")
        server.stop()
        (toy / "hold-Train").unlink()
        assert "Traceback" not in sweep.wait(2).err
        server.start()
        assert [trial["state"] for trial in toy.sweep("--store", url).json["trials"]] == ["succeeded"] * 2


def test_a_copied_project_uses_its_own_store_and_root(toy):
    toy.experiment(choices("rate", 0.1))
    toy.sweep("--arg", "store=own.sqlite", "--arg", "root=outputs")
    before = {file: file.read_bytes() for file in toy.folder.rglob("*") if file.is_file()}
    copy = toy.image()
    assert "Pusher" in copy.promote().computed
    assert copy.cli("trace", "serving", "--json").json["trial"]["parameters"] == {"rate": 0.1}
    assert {file: file.read_bytes() for file in toy.folder.rglob("*") if file.is_file()} == before


def test_doctor_checks_the_root_that_the_pipeline_uses(toy, disk):
    toy.run("--arg", "root=disk/root", "--until", "Load")
    findings = toy.cli("doctor", "--json", status=1).json["findings"]
    (problem,) = (finding for finding in findings if finding["level"] == "problem")
    assert f"{disk}/root has only 3 MiB free" in str(problem)


@pytest.mark.parametrize(
    "command",
    [["run"], ["compile", "--image", "i", "-o", "out.yaml"], ["sweep", "experiment.yaml"]],
    ids=lambda c: c[0],
)
def test_an_env_value_is_in_no_message(toy, command):
    toy.edit("pipeline.py", "    source = ", "    raise KeyError(os.environ['TOKEN'])\n    source = ")
    message = toy.refusal(command[0], TOY, *command[1:], "--env", "TOKEN=hunter2secret")
    assert "KeyError" in message
    assert "hunter2secret" not in message


def test_a_run_under_a_trials_variables_hides_no_sweep_and_its_ending_is_stored(toy):
    toy.experiment(choices("rate", 0.1))
    swept = toy.sweep().json
    toy.run(KATIB_TRIAL_NAME="by-hand", KATIB_EXPERIMENT_NAME="tuning")
    read = toy.cli("trials", "tuning", "--json").json
    assert (read["best"], read["ended_because"]) == (swept["best"], swept["ended_because"])
    assert read["ended_because"]


def test_tune_warns_of_each_argument_that_it_cannot_honour(toy):
    printed = toy.python("""
        from kubeflow_adapter import search, tune
        from kubeflow_adapter.sweep.watcher import Watcher

        class Printing(Watcher):
            warn = staticmethod(print)

        options = {"name": "t", "objective_metric_name": "score", "max_trial_count": 1, "watcher": Printing()}
        tune("pipeline.py:create", parameters={"rate": search.discrete([1])}, retain_trials=True, wait=False, **options)
    """)
    assert printed.out.splitlines() == [
        f"{name} applies only on a cluster, so it is ignored" for name in ("retain_trials", "wait=False")
    ]
