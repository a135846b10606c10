"""Plain Python and plain KFP, in an environment that has no extra, and so neither TFX nor ML Metadata."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

from tests.support import kfp_local, plain, servers

TRAIN = """
    import importlib.util, pathlib, sys
    from kubeflow_adapter import record_step, report_metrics

    assert not importlib.util.find_spec("tensorflow") and not importlib.util.find_spec("tfx")
    rate = float(sys.argv[1])
    with record_step("clean", inputs={"raw": "raw.csv"}, outputs={"rows": f"rows-{rate}.csv"}):
        pathlib.Path(f"rows-{rate}.csv").touch()
    with record_step("train", inputs={"rows": f"rows-{rate}.csv"}, parameters={"rate": rate}) as step:
        report_metrics({"loss": 1 / rate})
        step.output("model", f"model-{rate}")
"""


@pytest.fixture
def base(empty):
    def run(*arguments, status=0, **variables):
        command = [servers.peer("base"), *map(str, arguments)]
        ended = subprocess.run(command, cwd=empty.folder, env=os.environ | variables, capture_output=True, text=True)
        assert ended.returncode == status, ended.stderr
        return ended.stdout or ended.stderr

    return run


def test_a_plain_script_shows_in_every_question(empty, base):
    empty.write("train.py", TRAIN)
    for rate, status in (("0.5", 0), ("0", 1)):
        trial = {"KATIB_EXPERIMENT_NAME": "plain", "KATIB_TRIAL_NAME": f"plain-{rate}", "KFP_POD_NAME": f"pod-{rate}"}
        base("train.py", rate, status=status, **trial)

    def ask(*question):
        return json.loads(base("-m", "kubeflow_adapter", *question, "--json"))

    trace = ask("trace", "model-0.5/weights.bin")
    assert [(step["node"], step["pod"]) for step in trace["steps"]] == [("clean", "pod-0.5"), ("train", "pod-0.5")]
    assert (trace["trial"]["parameters"], trace["trial"]["metrics"]) == ({"rate": 0.5}, {"loss": 2})
    assert trace["sources"] == [str(empty / "raw.csv")]
    failed = ask("trials", "plain")["trials"][1]
    assert (failed["state"], failed["failed_step"]) == ("failed", "train")
    assert "ZeroDivisionError" in failed["error"]
    assert [model["uri"] for model in ask("impact", "raw.csv")["models"]] == [str(empty / "model-0.5")]
    base("-m", "kubeflow_adapter", "report", "plain", "-o", "report.html")
    assert "plain-0.5" in (empty / "report.html").read_text()
    empty.write("needs_tfx.py", "from tfx import v1")
    assert "pip install 'kubeflow-adapter[tfx]'" in base("-m", "kubeflow_adapter", "run", "needs_tfx.py:a", status=2)


def test_plain_kfp_components_read_identity_and_report_a_metric(empty, base, db_manager):
    source = """
        from kfp import compiler, dsl
        from kubeflow_adapter.components import read_identity, report_metric

        @dsl.pipeline
        def plain(trial: str, manager: str) -> str:
            who = read_identity("team/light:1", trial_name=trial, experiment_name="plain")
            names = who.outputs["trial_name"], who.outputs["experiment_name"]
            report_metric("team/light:1", "loss", 0.25, *names, db_manager_address=manager)
            return who.outputs["pod_name"]

        compiler.Compiler().compile(plain, "plain.yaml")
    """
    empty.write("plain.py", textwrap.dedent(source))
    base("plain.py")
    parameters = {"trial": "plain-1", "manager": db_manager.address}
    pythons = servers.peer("kfp"), servers.peer("base")
    log = kfp_local.start(*pythons, empty / "plain.yaml", empty.folder, parameters, KFP_POD_NAME="pod-a").communicate()[
        0
    ]

    assert 'Outputs: {"Output": "pod-a"}' in log
    assert db_manager.values("plain-1") == [("loss", "0.25")]
    assert empty.lineage.trials("plain").trials[0].metrics == {"loss": 0.25}


def test_each_install_is_consistent():
    """Beside TFX and kfp, and alone."""
    for python in (sys.executable, servers.peer("base")):
        check = subprocess.run(
            [sys.executable, "-m", "pip", "--python", python, "check"], capture_output=True, text=True
        )
        assert check.returncode == 0, check.stdout + check.stderr


@pytest.mark.parametrize(
    ("options", "extra"),
    [
        (("--store", "postgresql://127.0.0.1:9/db"), "postgresql"),
        (("--store", "grpc://127.0.0.1:9"), "mlmd"),
        (("--root", "s3://bucket/root"), "s3"),
    ],
)
def test_what_needs_an_extra_is_refused_with_its_name(empty, base, options, extra):
    plain.with_toy(empty)
    refusal = base("-m", "kubeflow_adapter", "run", plain.PLAIN, *options, status=2)
    assert f"pip install 'kubeflow-adapter[{extra}]'" in refusal and "Traceback" not in refusal


def test_sobol_and_kfps_kubernetes_settings_name_their_extras_too(empty, base):
    plain.with_toy(empty).experiment(algorithm="sobol", maxTrialCount=2)
    assert "[sobol]" in base("-m", "kubeflow_adapter", "sweep", plain.PLAIN, "experiment.yaml", status=2)
    for line in ("from kfp import kubernetes", "import kfp.kubernetes"):
        empty.write("volumes.py", line)
        assert "[kubernetes]" in base("-m", "kubeflow_adapter", "run", "volumes.py:a", status=2)


def test_a_store_in_memory_needs_no_extra(empty, base):
    plain.with_toy(empty)
    script = f"""if True:
        from kubeflow_adapter import LocalDagRunner

        runner = LocalDagRunner(":memory:")
        print(*(runner.run({plain.PLAIN!r})["train"].state for _ in range(2)))
    """
    assert base("-c", script).split()[-2:] == ["executed", "reused"]
