"""Compiled pipelines on a real KFP backend.

Single-user KFP runs every task in its own namespace, so each test's claim, store and Secret are made there.
"""

import json

import pytest

from kubeflow_adapter import Lineage
from tests.end_to_end.pods import project
from tests.end_to_end.pods.kfp import steps_of
from tests.end_to_end.pods.kubectl import until
from tests.support.workspace import choices

pytestmark = pytest.mark.upstream


@pytest.fixture
def site(kfp, new_site):
    return new_site(namespace=kfp.kube.namespace)


def test_a_second_run_computes_nothing_and_records_its_own_pods_in_kfps_own_store(kfp, site):
    options = [option for option in site.options(project.TINY) if option not in ("--store", site.pods_store)]
    more = ("--restricted", "--memory", "2000000k", "--env", f"NEW_KEYS={site.name}")
    compiled = site.folder.cli("compile", project.TINY, *options, *more).out
    first, second = kfp.run(compiled), kfp.run(compiled)

    with kfp.kube.forwarding("metadata-grpc-service", 8080) as address:
        computed, reused = (steps_of(f"grpc://{address}", run_id) for run_id in (first, second))
        explained = [Lineage(f"grpc://{address}").why(second, step.node).step for step in reused]
    assert [step.state for step in (*computed, *reused)] == ["executed"] * 4 + ["reused"] * 4
    assert [step.kfp_task for step in explained] == ["points", "clip", "fit", "pusher"]
    assert len({step.pod for step in reused} & kfp.pods(second)) == 4
    assert [step.computed_by.pod for step in reused] == [step.pod for step in computed]
    assert len({step.pod for step in computed} & kfp.pods(first)) == 4


def test_a_retry_a_secret_and_an_exit_handler(kfp, site):
    site.kube("create", "secret", "generic", site.name, "--from-literal=token=s3cret")
    options = ("--retries", "1", "--exit-handler", "Notify", "--secret", f"TOKEN={site.name}/token")
    compiled = site.folder.cli("compile", project.FLAKY, *site.options(project.FLAKY), *options).out

    steps = steps_of(site.store, kfp.run(compiled, failures=1))
    assert [(step.node, step.state) for step in steps] == [
        ("Flaky", "failed"),
        ("Flaky", "executed"),
        ("Notify", "executed"),
    ]
    assert steps[1].metrics == {"token_length": ["6"]}
    assert json.loads(site.shell("cat status"))["state"] == "SUCCEEDED"

    kfp.run(compiled, expect="FAILED", failures=9)
    assert "Flaky: ValueError: not yet" in json.loads(site.shell("cat status"))["error"]["message"]


def test_a_run_that_is_given_a_trials_name_pushes_nothing(kfp, site):
    compiled = site.folder.cli("compile", project.TINY, *site.options(project.TINY)).out
    kfp.run(compiled, katib_trial_name="own-1", katib_experiment_name=site.name)
    assert site.stored().trials[0].computed == 3
    assert "serving" not in site.shell("ls")


def test_the_two_plain_components(katib, kfp, site):
    script = f"""
        from kfp import compiler, dsl
        from kubeflow_adapter.components import read_identity, report_metric

        @dsl.pipeline
        def plain():
            who = read_identity({site.image!r}, trial_name="{site.name}-1", experiment_name={site.name!r})
            names = who.outputs["trial_name"], who.outputs["experiment_name"]
            task = report_metric({site.image!r}, who.outputs["pod_name"], 0.25, *names)
            task.set_env_variable("KUBEFLOW_ADAPTER_STORE", {site.pods_store!r})

        compiler.Compiler().compile(plain, "plain.yaml")
    """
    site.folder.write("plain.py", script)
    site.folder.python("import plain")
    pods = kfp.pods(kfp.run((site.folder / "plain.yaml").read_text()))

    (trial,) = site.stored().trials
    ((reader, value),) = trial.metrics.items()
    assert (value, {reader, trial.pod} < pods, reader != trial.pod) == (0.25, True, True)


def test_trials_of_the_kind_kfp_share_steps_and_one_that_is_deleted_resumes_its_run(katib, kfp, site):
    site.experiment(choices("rate", 0.2, 0.4))
    site.shell("touch hold-Train")
    submitted = site.submit("--trial-kind", "kfp", "--until", "Train", *kfp.option)
    until(lambda: site.calls()["Train"], 900)
    first = site.running_trial_pod()
    run_id = site.kube("logs", first).partition("KFP run ")[2].split()[0]
    site.kube("delete", "pod", first)
    until(lambda: kfp.state(run_id) == "FAILED" or site.calls()["Train"] == 2)
    site.shell("rm hold-Train")

    assert submitted.wait(0).json["best"] == site.stored().best
    assert site.calls() == {"Load": 1, "Prepare": 1, "Train": 3}
    assert kfp.state(run_id) == "SUCCEEDED"
    resumed = Lineage(site.store).trace(site.stored().trials[0].model).steps[-1]
    assert (resumed.kfp_run_id, resumed.pod in kfp.pods(run_id)) == (run_id, True)


def test_a_trial_whose_claim_is_not_in_kfps_namespace_says_so_and_ends(katib, kfp, new_site):
    site = new_site()
    impatient = {"name": "main", "env": [{"name": "KUBEFLOW_ADAPTER_CLUSTER_PATIENCE", "value": "60"}]}
    job = {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": {"spec": {"containers": [impatient]}}}}
    site.experiment(choices("rate", 0.2), trialTemplate={"trialSpec": job})
    told = site.submit("--trial-kind", "kfp", "--until", "Train", *kfp.option, KUBEFLOW_ADAPTER_CLUSTER_PATIENCE="60")

    missing = f'"{site.name}" not found'
    assert missing in told.wait(1).err
    (trial,) = site.stored().trials
    assert (trial.state, missing in trial.error, f"all tasks in {kfp.kube.namespace}" in trial.error) == (
        "failed",
        True,
        True,
    )
