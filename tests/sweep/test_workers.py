"""A worker runs many trials on one load of the pipeline. None may see anything of another's."""

import itertools
import os

import psutil
import pytest

from kubeflow_adapter.processes import devices
from tests.support import plain
from tests.support.plain import PLAIN
from tests.support.workspace import choices

FLOW = """
import os
print("load", os.getpid(), file=open("calls.log", "a"), flush=True)
{top}

@component
def train(rate: float, given: str) -> float:
    import os, time
    told = given
    {body}
    print(os.environ.get("KATIB_TRIAL_NAME"), "saw", told)
    return rate

@dsl.pipeline
def p(rate: float = 0.1):
    train(rate=rate, given={given})
"""
RATES = choices("rate", *range(1, 7))


def swept(workspace, *options, top="", body="pass", given="''", at_once=1, **variables):
    """What the step of each trial saw, by the trial's name."""
    plain.write(workspace, FLOW.format(top=top, body=body, given=given))
    workspace.experiment(RATES, metric="Output", parallelTrialCount=at_once)
    trials = workspace.sweep(*options, pipeline=PLAIN, **variables).json["trials"]
    assert [trial["metrics"]["Output"] for trial in trials] == [1, 2, 3, 4, 5, 6]
    logs = {t["name"]: (workspace / f".kubeflow-adapter/root/logs/tuning/{t['name']}.log").read_text() for t in trials}
    assert all(log.count(" saw ") == 1 for log in logs.values())
    return {name: log.partition(f"{name} saw ")[2].partition("\n")[0] for name, log in logs.items()}


def test_trials_share_a_load_and_each_has_its_own_identity_and_log(light):
    seen = swept(light, body="told = os.environ['KATIB_TRIAL_NAME']")
    assert all(name == told for name, told in seen.items())
    assert light.calls()["load"] <= 4  # Two to look it over, and one more once the steps' libraries are known.


@pytest.mark.parametrize(
    "given",
    [
        "os.environ.get('KATIB_TRIAL_NAME', '')",
        "dict(os.environ).get('KATIB_TRIAL_NAME', '')",
        "__import__('kubeflow_adapter').Identity.from_environment().trial_name or ''",
        "__import__('subprocess').getoutput('echo $KATIB_TRIAL_NAME')",
    ],
)
def test_a_pipeline_that_asks_for_its_trial_as_it_loads_is_loaded_for_each(light, given):
    assert all(name == told for name, told in swept(light, given=given).items())


def test_what_a_step_takes_from_a_loaded_module_is_not_carried_over(light):
    light.write("helpers.py", "import random\nDRAWN = random.Random().random()\n")
    assert len(set(swept(light, top="import helpers", body="import helpers; told = helpers.DRAWN").values())) == 6


def test_a_process_that_a_trial_leaves_ends_with_it(light):
    body = "import psutil, subprocess; kin = [p.pid for p in psutil.process_iter(['cmdline']) if p.info['cmdline'] == "
    body += f"['sleep', '600.{os.getpid()}']]; told = (len(kin), subprocess.Popen(['sleep', '600.{os.getpid()}']).pid)"
    seen = [eval(told) for told in swept(light, body=body).values()]
    assert [others for others, _ in seen] == [0] * 6
    assert not any(psutil.pid_exists(pid) and psutil.Process(pid).status() != "zombie" for _, pid in seen)


def test_a_module_file_that_is_searched_gets_a_load_of_its_own(empty):
    for name in "ab":
        empty.write(f"{name}.py", f"import os\nos.environ['SEEN'] = os.environ.get('SEEN', '') + '{name}'\n" + TRAINING)
    empty.pipeline("""
        def create():
            rows = tfx.dsl.Importer("a.py", Examples, properties={"split_names": '["train", "eval"]'}).with_id("Rows")
            return pipeline_of(rows, tfx.components.Trainer(examples=rows.outputs["result"], module_file="a.py"))
    """)
    empty.experiment(choices("Trainer.module_file", "a.py", "b.py"), parallelTrialCount=1)
    assert [trial["metrics"]["score"] for trial in empty.sweep().json["trials"]] == [1, 1]


TRAINING = """
from kubeflow_adapter import report_metrics

def run_fn(arguments):
    os.makedirs(arguments.serving_model_dir)
    report_metrics({"score": len(os.environ["SEEN"])})
"""

USING = (
    "began = time.time(); time.sleep(0.1 * (rate % 3)); told = (os.environ['CUDA_VISIBLE_DEVICES'], began, time.time())"
)


@pytest.mark.parametrize("way", ["environment", "option", "file", "found"])
def test_no_two_running_trials_have_the_same_gpu(light, way):
    light.write("bin/nvidia-smi", "#!/bin/sh\necho 'GPU 0: A'; echo '  MIG 1g Device 0:'; echo 'GPU 1: A'\n")
    (light / "bin/nvidia-smi").chmod(0o755)
    options = ["--env", "CUDA_VISIBLE_DEVICES=2,5"] * (way == "option")
    variables = {"PATH": f"{light / 'bin'}:{os.environ['PATH']}"}
    variables |= {"CUDA_VISIBLE_DEVICES": "2,5"} if way == "environment" else {}
    top = "os.environ['CUDA_VISIBLE_DEVICES'] = '2,5'" * (way == "file")
    seen = [eval(told) for told in swept(light, *options, top=top, body=USING, at_once=2, **variables).values()]
    assert {gpu for gpu, *_ in seen} == ({"0", "1"} if way == "found" else {"2", "5"})
    for (gpu, began, ended), (other, then, until) in itertools.combinations(seen, 2):
        assert gpu != other or ended <= then or until <= began


def test_which_gpu_a_step_had_changes_no_key_unless_it_had_none(light):
    swept(light, body=USING, at_once=2, CUDA_VISIBLE_DEVICES="2,5")
    again = light.sweep("--restart", pipeline=PLAIN, CUDA_VISIBLE_DEVICES="7,8").json["trials"]
    assert [trial["computed"] for trial in again] == [0] * 6
    run = light.run("--isolated", "--param", "rate=1", pipeline=PLAIN, CUDA_VISIBLE_DEVICES="")
    assert run.steps["train"]["reason"] == "variable CUDA_VISIBLE_DEVICES changed"


@pytest.mark.parametrize(
    ("listed", "trials", "shares"),
    [
        ("0,1,2,3", 2, ["0,1", "2,3"]),
        ("0,1,2", 2, ["0", "1"]),
        ("3, 1", 3, ["3", "1", "3"]),
        ("GPU-a1,MIG-b2,", 2, ["GPU-a1", "MIG-b2"]),
        ("0,2,-1,1", 3, ["0", "2", "0"]),
        ("0,1", 1, []),
        ("4", 2, []),
        ("", 2, []),
        ("-1", 2, []),
    ],
)
def test_shares_are_equal_and_within_the_list(listed, trials, shares):
    assert devices.shares(listed, trials) == shares
