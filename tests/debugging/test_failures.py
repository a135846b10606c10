"""What a user is told when a step fails, and what is left of it."""

import json
from pathlib import Path

import pytest

from tests.support import plain
from tests.support.plain import PLAIN
from tests.support.terminal import typing_at
from tests.support.workspace import choices

COMPONENTS = """\
from kfp import dsl


def made():
    @dsl.component(
        base_image="python:3.12",
    )
    def train(rate: float) -> float:
        EPOCHS = 1
        def inner():
            return {"a": rate}["b" * EPOCHS]
        return inner()

    return train


def train(rate):
    '''A namesake.
    '''
    return (
        rate)
"""
CALLING = """
from parts import made

@dsl.pipeline
def p(rate: float = 0.1):
    made()(rate=rate){more}
"""
REPORTING = """
@component
def check(report: Output[Dataset], unused: Output[Model], rate: float = 0.1) -> float:
    import os
    print("check", os.getpid(), file=open("calls.log", "a"), flush=True)
    open(report.path, "w").write("row 7 has no label")
    if rate > 0.15:
        open("notes.txt", "w").write("see row 7")
        raise ValueError("See the report.")
    return rate

@dsl.pipeline
def p(rate: float = 0.2):
    check(rate=rate)
"""
BREAKING = """
@component
def train(stop: bool) -> int:
    number = 1
    if stop:
        {call}
    print("went on")
    return number

@dsl.pipeline
def p(stop: bool = True):
    train(stop=stop){more}
"""
IN_A_NEW_PYTHON = ".set_env_variable('A', 'b')"


@pytest.mark.parametrize("more", ["", IN_A_NEW_PYTHON])
def test_the_error_and_the_log_name_the_users_file_and_line(light, more):
    light.write("parts.py", COMPONENTS)
    plain.write(light, CALLING.format(more=more))
    step = light.run("--param", "train.EPOCHS=2", pipeline=PLAIN, status=1).steps["train"]
    assert step["error"] == f"KeyError: 'bb' ({light / 'parts.py'}, line 11)"
    told = Path(step["log"]).read_text().partition("Traceback")[2]
    assert f'File "{light / "parts.py"}", line 12, in train' in told
    assert "ephemeral" not in told and "kubeflow_adapter" not in told and "executor" not in told


def test_so_do_a_warning_and_a_traceback_that_the_component_prints(light):
    flow = """
        @component
        def a():
            import logging, traceback, warnings
            warnings.warn("Few rows")
            try:
                1 / 0
            except ZeroDivisionError:
                traceback.print_exc()
                logging.exception("Going on")

        @dsl.pipeline
        def p():
            a()
    """
    plain.write(light, flow).run("--run-id", "r", pipeline=PLAIN)
    log, line = light.cli("logs", "r", "a").out, (light / PLAIN).read_text().split("\n").index("        1 / 0") + 1
    assert f"{light / PLAIN}:{line - 2}: UserWarning: Few rows" in log
    assert log.count(f'File "{light / PLAIN}", line {line}, in a') == 2 and "ephemeral" not in log
    assert light.run(pipeline=PLAIN).steps["a"]["state"] == "reused"


def test_an_error_in_a_module_of_the_users_is_placed_there(light):
    light.write("helpers.py", "import json\n\ndef parse():\n    return json.loads('{')\n")
    plain.write(
        light, "@component\ndef a():\n    import helpers\n    helpers.parse()\n@dsl.pipeline\ndef p():\n    a()"
    )
    assert light.run(pipeline=PLAIN, status=1).steps["a"]["error"].endswith(f"({light / 'helpers.py'}, line 4)")


def test_a_notebooks_error_names_its_cell_and_a_compiled_files_its_function(light):
    cells = [plain.PRELUDE, "x = 1\n@component\ndef a():\n    1 / 0", "@dsl.pipeline\ndef p():\n    a()"]
    light.write("flow.ipynb", json.dumps({"cells": [{"cell_type": "code", "source": cell} for cell in cells]}))
    assert light.run(pipeline="flow.ipynb", status=1).steps["a"]["error"].endswith("flow.ipynb, code cell 2, line 4)")
    light.cli("compile", "flow.ipynb", "-o", "flow.yaml")
    step = light.run(pipeline="flow.yaml", status=1).steps["a"]
    assert step["error"].endswith("(the source of a, line 2)") and "    1 / 0" in Path(step["log"]).read_text()


def test_a_component_that_the_program_has_imported_is_placed_too(light):
    plain.write(light, "@component\ndef a():\n    1 / 0\n@dsl.pipeline\ndef p():\n    a()")
    code = "import pipeline, kubeflow_adapter as k; k.LocalDagRunner().run(pipeline.p)"
    assert f"({light / PLAIN}, line 13)" in light.python(code, status=1).err


def test_what_a_failed_step_wrote_is_shown_never_reused_and_kept_until_gc(light):
    plain.write(light, REPORTING)
    first = light.run(pipeline=PLAIN, status=1).steps["check"]
    (folder,) = map(Path, first["kept"])
    assert (folder / "report").read_text() == "row 7 has no label"
    assert not list(light.folder.glob(".kubeflow-adapter/root/check/unused/*"))
    second = light.cli("run", PLAIN, "--run-id", "second", status=1)
    assert "kept until gc: .kubeflow-adapter/root/check/report/" in second.out and light.calls()["check"] == 2
    assert "kubeflow-adapter debug pipeline.py second check" in second.err
    assert "kept until gc" in light.cli("why", "second", "check").out
    assert folder.exists() and len(light.cli("gc", "--yes", "--json").json["folders"]) == 2 and not folder.exists()


def test_a_failed_trial_keeps_its_private_files_too(light):
    plain.write(light, REPORTING).experiment(choices("rate", 0.1, 0.2), metric="Output")
    (failed,) = (trial for trial in light.sweep(pipeline=PLAIN).json["trials"] if trial["state"] == "failed")
    kept = light.lineage.why(failed["name"], "check").step.kept
    assert {file.read_text() for folder in kept for file in Path(folder).rglob("*") if file.is_file()} == {
        "row 7 has no label",
        "see row 7",
    }
    assert (
        not (light / "notes.txt").exists()
        and kept[0].removeprefix(f"{light.folder}/") in light.cli("logs", failed["name"], "check").err
    )


@pytest.mark.thorough
@pytest.mark.xdist_group("s3")
def test_it_is_kept_in_a_bucket_too(light, bucket):
    light.variables = bucket.variables
    (folder,) = (
        plain.write(light, REPORTING)
        .run("--root", f"{bucket.url}/root", pipeline=PLAIN, status=1)
        .steps["check"]["kept"]
    )
    assert [file["path"] for file in light.cli("gc", "--json").json["folders"]] == [folder]
    assert light.cli("gc", "--json").json["bytes"] == len("row 7 has no label")


def test_a_tfx_step_keeps_its_outputs_and_stops_in_the_debugger(empty):
    empty.pipeline("""
        @component
        def Check(report: OutputArtifact[Examples], limit: Parameter[int]):
            Path(report.uri, "report").write_text("row 7")
            json.loads("{" * limit)

        def create():
            return pipeline_of(Check(limit=3))
    """)
    (folder,) = empty.run("--run-id", "r", status=1).steps["Check"]["kept"]
    assert Path(folder, "report").read_text() == "row 7"
    screen = typing_at(empty, "debug", "pipeline.py:create", "r", "Check", keys=["p limit * 1001", "q"], status=1)
    assert "3003" in screen and "Check  failed: JSONDecodeError" in screen


@pytest.mark.parametrize("call", ["breakpoint()", "import pdb; pdb.set_trace()"])
@pytest.mark.parametrize("more", ["", IN_A_NEW_PYTHON])
def test_a_breakpoint_stops_on_a_terminal_and_its_result_is_not_trusted(light, call, more):
    plain.write(light, BREAKING.format(call=call, more=more))
    screen = typing_at(light, "run", PLAIN, "--run-id", "r", keys=["!number = 42", "c"])
    assert f"{light / PLAIN}(1" in screen and "Output = 42" in screen and "\nwent on" not in screen
    assert "went on" in light.cli("logs", "r", "train").out
    error = light.run("--run-id", "again", pipeline=PLAIN, status=1).steps["train"]["error"]
    assert "kubeflow-adapter debug pipeline.py again train" in error and error.endswith("line 16)")


def test_a_breakpoint_fails_a_trial_even_on_a_terminal_and_can_be_turned_off(light):
    plain.write(light, BREAKING.format(call="breakpoint()", more=""))
    light.experiment(choices("stop", "true", "false"), metric="Output")
    assert "kubeflow-adapter debug pipeline.py tuning-" in typing_at(light, "sweep", PLAIN, "experiment.yaml")
    assert light.run(pipeline=PLAIN, PYTHONBREAKPOINT="0").computed == {"train"}


def test_a_step_that_asks_a_question_does_not_wait_and_loading_can_stop(light):
    plain.write(light, "breakpoint()\n" + BREAKING.format(call="input('Sure?')", more=""))
    assert "EOFError" in typing_at(light, "run", PLAIN, keys=["c"], status=1)
    assert "kubeflow-adapter debug" in light.refusal("run", PLAIN)


@pytest.mark.thorough
def test_a_step_that_loads_the_pipeline_again_gets_the_terminal_too(light):
    threaded = "import threading, time\nthreading.Thread(target=time.sleep, args=[99], daemon=True).start()\n"
    plain.write(light, threaded + BREAKING.format(call="breakpoint()", more=""))
    assert "Output = 7" in typing_at(light, "run", PLAIN, keys=["!number = 7", "c"])
