"""What a trial's Job runs, started here as a plain process. tests/end_to_end/pods has the same in real pods."""

import contextlib
import os
import signal
import subprocess
import sys

import psutil
import pytest

from kubeflow_adapter import Lineage
from tests.support import kfp_api, servers
from tests.support.katib import expand, parse_text, substituted
from tests.support.workspace import TOY, choices
from tests.support.zygote import eventually

pytestmark = pytest.mark.thorough


class Jobs:
    def __init__(self, toy, db_manager):
        self.toy, self.store = toy, toy / "store.sqlite"
        self._options = ("--image", "i", "--volume", f"shared:{toy.folder}", "--root", toy / "root")
        self._options += ("--store", self.store, "--db-manager", db_manager.address)

    def write(self, *options, **spec):
        self.toy.experiment(choices("rate", 0.2, 0.4), parallelTrialCount=1, **spec)
        written = self.toy.cli("manifest", TOY, "experiment.yaml", "--json", *self._options, *options).json
        self._template = written["spec"]["trialTemplate"]

    def container(self, trial, rate="0.2"):
        """The trial's container, and the variables that it would have."""
        (container,) = substituted(self._template, {"rate": rate})["spec"]["template"]["spec"]["containers"]
        variables = {entry["name"]: expand(entry.get("value", ""), {}) for entry in container["env"]}
        variables |= {"KATIB_TRIAL_NAME": trial, "KATIB_EXPERIMENT_NAME": "tuning", "KFP_NAMESPACE": "team"}
        return container, variables | {"KFP_POD_NAME": f"{trial}-pod", "TUNING_GRID_SERVICE_HOST": "first"}

    def start(self, trial, rate="0.2", **variables):
        return self.toy.start("job", **self.container(trial, rate)[1] | variables)

    def sweep(self):
        return Lineage(self.store).trials("tuning")


@pytest.fixture
def jobs(toy, db_manager):
    return Jobs(toy, db_manager)


@pytest.mark.parametrize(
    ("number", "cause"), [(signal.SIGKILL, "lack of memory"), (signal.SIGSEGV, "SIGSEGV"), (signal.SIGTERM, "143")]
)
def test_a_trial_whose_process_dies_is_stored_as_failed_and_a_new_pod_resumes_it_at_once(jobs, toy, number, cause):
    jobs.write()
    toy.write("hold-Train", "")
    first = jobs.start("a")
    os.kill(toy.pid_in("Train"), number)
    first.wait(128 + number)
    (trial,) = jobs.sweep().trials
    assert (trial.state, trial.failed_step, cause in trial.error) == ("failed", "Train", True)
    assert "stale" not in toy.cli("doctor", "--store", jobs.store).out

    (toy / "hold-Train").unlink()
    jobs.start("a", KFP_POD_NAME="second").wait(0)
    assert (jobs.sweep().best, jobs.sweep().best_trial.error) == ("a", None)


def test_a_trial_that_is_killed_whole_falls_silent_and_one_that_works_does_not(jobs, toy, monkeypatch):
    jobs.write()
    monkeypatch.setenv("KUBEFLOW_ADAPTER_LEASE_SECONDS", "1.5")
    toy.write("hold-Train", "")
    killed, _ = (jobs.start(*given, KUBEFLOW_ADAPTER_LEASE_SECONDS="1.5") for given in (("a", "0.2"), ("b", "0.4")))
    toy.pid_in("Train", 2)
    for process in (psutil.Process(killed.pid), *psutil.Process(killed.pid).children()):
        process.kill()
    eventually(lambda: {t.name: t.state for t in jobs.sweep().trials} == {"a": "silent", "b": "running"})
    shown = toy.cli("trials", "tuning", "--store", jobs.store, KUBEFLOW_ADAPTER_LEASE_SECONDS="1.5").out
    assert "a has fallen silent in Train (pod a-pod)" in shown
    (toy / "hold-Train").unlink()


def test_a_pipeline_that_does_not_load_fails_its_trial_with_the_cause(jobs, toy):
    jobs.write("--env", "TOKEN=s3cret")
    toy.edit("pipeline.py", "import helpers", "raise KeyError(os.environ['TOKEN'])")
    jobs.start("a").wait(2)
    assert (jobs.sweep().trials[0].state, "KeyError: '$TOKEN'" in jobs.sweep().trials[0].error) == ("failed", True)


def test_a_server_that_stays_away_gives_a_status_on_which_the_job_starts_a_new_pod(jobs):
    jobs.write("--store", f"grpc://127.0.0.1:{servers.free_port()}")
    assert "does not answer" in jobs.start("a", KUBEFLOW_ADAPTER_STORE_PATIENCE="1").wait(75).err


@pytest.mark.parametrize("marker", ["early-stopped", None], ids=["stopped early", "evicted"])
def test_under_katibs_wrapper_sigterm_reaches_the_trial_and_means_early_stopping_only_with_the_marker(
    jobs, toy, marker
):
    jobs.write("--until", "Judge", earlyStopping={"algorithmName": "medianstop"})
    container, variables = jobs.container("a")
    # How Katib ends the script, if it has stopping rules.
    ending = "1>metrics.log 2>&1 || grep -q early-stopped $$.pid || exit 1 && echo completed > $$.pid"
    script = f"{expand(container['args'][0], {})} {ending}"
    variables["PATH"] = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    toy.write("hold-Judge", "")
    options = {"cwd": toy.folder, "env": os.environ | variables, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*container["command"], script], **options) as shell:
        eventually(lambda: toy.calls()["Judge"], 200)
        (child,) = psutil.Process(shell.pid).children()  # The sidecar insists that there is only one.
        if marker:
            toy.write(f"{shell.pid}.pid", marker)
        (child if marker else shell).terminate()
        log = shell.communicate()[0]

    assert (shell.returncode, jobs.sweep().trials[0].state) == ((0, "early_stopped") if marker else (143, "failed"))
    assert parse_text((toy / "metrics.log").read_text()) == [("score", "13.0")]
    assert "Train  computed" in log


def test_the_same_manifest_is_a_new_instance_under_a_new_suggestion_service(jobs, toy):
    jobs.write()
    jobs.start("a").wait(0)
    toy.write("data/numbers.txt", "100")
    jobs.start("b").wait(0)
    assert [trial.metrics["score"] for trial in jobs.sweep().trials] == [13, 13]  # One sweep sees one data set.
    jobs.start("c", TUNING_GRID_SERVICE_HOST="second").wait(0)
    jobs.start("a", TUNING_GRID_SERVICE_HOST="second").wait(0)  # A trial stays where it began.
    assert [(trial.name, trial.metrics["score"]) for trial in jobs.sweep().trials] == [("c", 201)]


@pytest.mark.parametrize("is_running", [False, True])
def test_with_no_address_to_tell_by_changed_data_is_never_ignored_quietly(toy, is_running):
    def trial(name):
        return {"KATIB_TRIAL_NAME": name, "KATIB_EXPERIMENT_NAME": "tuning"}

    toy.run(**trial("a"))
    if is_running:
        toy.write("hold-Train-0.3", "")
        toy.start("run", TOY, "--param", "rate=0.3", **trial("slow"))
        toy.pid_in("Train", 2)
    toy.write("data/numbers.txt", "100")
    later = toy.run(**trial("b"))

    assert later.steps["Train"]["metrics"] == {"score": ["12.7" if is_running else "200.7"]}
    assert ("keep the old data" if is_running else "use the new data") in later.err
    assert "data/numbers.txt changed" in toy.cli("trials", "tuning").out
    assert len(toy.lineage.trials("tuning").trials) == (3 if is_running else 1)


def test_a_pipeline_name_that_another_namespace_has_used_is_warned_of(jobs, toy):
    warning = "the pipeline toy has also run in the namespace red"
    for _ in range(2):
        assert "Warning" not in toy.run("--store", jobs.store, KFP_NAMESPACE="red").err
    assert warning in toy.run("--store", jobs.store, KFP_NAMESPACE="blue").json["warnings"][0]
    jobs.write()
    jobs.start("a").wait(0)
    assert "has also run in the namespace blue, red" in toy.cli("trials", "tuning", "--store", jobs.store).out


def test_a_recorded_step_that_gets_sigterm_is_stored_as_failed_and_its_program_still_ends(empty):
    script = """
        import os, signal, time
        from kubeflow_adapter import record_step

        with record_step("train"):
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(60)
    """
    empty.python(script, status=-signal.SIGTERM, KATIB_TRIAL_NAME="a", KATIB_EXPERIMENT_NAME="tuning")
    (trial,) = empty.lineage.trials("tuning").trials
    assert (trial.state, trial.error) == ("failed", "it was ended by SIGTERM")


def test_a_trial_of_the_kind_kfp_terminates_its_run_when_evicted_and_the_next_pod_retries_it(
    jobs, toy, python3, db_manager
):
    toy.write("token", kfp_api.TOKEN)
    token = {"KF_PIPELINES_SA_TOKEN_PATH": str(toy / "token")}
    with contextlib.closing(kfp_api.KfpApi(servers.peer("kfp"), python3, toy.folder)) as kfp:
        jobs.write("--trial-kind", "kfp", "--kfp-endpoint", kfp.url, "--service-account", "tuner")
        toy.write("hold-Train", "")
        first = jobs.start("a", **token)
        toy.pid_in("Train")
        first.signal(signal.SIGTERM)
        first.wait(143)
        (toy / "hold-Train").unlink()
        jobs.start("a", **token).wait(0)

    (run,) = kfp.stored["runs"]
    assert (run["service_account"], kfp.told) == ("tuner", ["terminate", "retry"])
    assert toy.calls() == {"Load": 1, "Prepare": 1, "Train": 2}
    assert (jobs.sweep().best_trial.pod, db_manager.values("a")) == (f"kfp-pod-{run['run_id']}", [("score", "13.0")])
    assert not (toy / "serving").exists()
